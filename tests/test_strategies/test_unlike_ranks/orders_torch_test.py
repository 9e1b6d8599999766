"""Bugs that need ranks to differ in hash seed, in speed or in machine, on PyTorch."""

import glob
import os
import pathlib
import shutil
import tempfile
import time

from absl.testing import absltest, parameterized

from combinations import process_count, process_index, shared_tempdir
from tests import frameworks
from tests.test_strategies.test_unlike_ranks import catalogue
from tests.test_strategies.test_unlike_ranks.catalogue import bug, correct

frameworks.check_installed("torch")

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

TWICE = {"options": {"explore": 2}}
TWO_NODES = {"ranks": 4, "topology": {"nodes": 2}}


def shared(name):
    return pathlib.Path(shared_tempdir(), name)


def gathered(value):
    values = [None] * process_count()
    dist.all_gather_object(values, value)
    return values


@bug("metrics are mixed up")
def reduces_in_the_order_of_a_set(strategy, broken):
    metrics = {f"metric{number}": torch.tensor(float(number)) for number in range(20)}
    for name in set(metrics) if broken else sorted(metrics):
        dist.all_reduce(metrics[name])
    assert [int(x) for x in metrics.values()] == list(range(0, 60, 3)), "metrics are mixed up"


@bug("splits differ")
def splits_data_by_hash(strategy, broken):
    digest = hash if broken else lambda name: sum(name.encode())
    split = [digest(f"row{number}") % 2 for number in range(40)]
    assert gathered(split) == [split] * 3, "splits differ"


@bug("(?s)FileNotFoundError.*when rank 2 runs before rank 0; passes otherwise", **TWICE)
def loads_with_no_barrier_after_the_save(strategy, broken):
    path = shared("model.pt")
    dist.barrier()
    if process_index() == 0:
        torch.save(torch.ones(2), path)
    time.sleep(0.1 * bool(process_index())) if broken else dist.barrier()
    assert torch.load(path).sum() == 2


@bug("(?s)FileNotFoundError.*when rank 2 runs before rank 0", **TWICE)
def loads_straight_after_a_ddp_step(strategy, broken):
    path, model = shared("model.pt"), nn_parallel()
    model(torch.ones(2)).sum().backward()
    if process_index() == 0:
        torch.save(model.state_dict(), path)
    time.sleep(0.1 * bool(process_index())) if broken else dist.barrier()
    model.load_state_dict(torch.load(path))


def nn_parallel():
    return torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))


@bug("(?s)FileNotFoundError.*when rank 0 runs before rank 2; passes otherwise", **TWICE)
def deletes_a_checkpoint_that_others_read(strategy, broken):
    path = shared("old.pt")
    if process_index() == 0:
        torch.save(1, path)
    dist.barrier()
    assert torch.load(path) == 1
    time.sleep(0.1) if broken else dist.barrier()
    if process_index() == 0:
        path.unlink()


@bug("(?s)shards are missing.*when rank 0 runs before", **TWICE)
def merges_shards_before_all_are_written(strategy, broken):
    shared(f"shard{process_index()}").touch()
    if not broken:
        dist.barrier()
    if process_index() == 0:
        time.sleep(0.1)
        assert len(os.listdir(shared_tempdir())) == 3, "shards are missing"


@bug("FileNotFoundError", **TWICE)
def writes_into_a_folder_that_rank_0_makes(strategy, broken):
    folder = shared("logs")
    if process_index() == 0 or not broken:
        folder.mkdir(exist_ok=True)
    time.sleep(0.1)
    (folder / str(process_index())).touch()


@bug("ranks resume from different steps", **TWICE)
def each_rank_decides_whether_to_resume(strategy, broken):
    path = shared("latest")
    resumes = path.exists()
    time.sleep(0.1) if broken else dist.barrier()
    if process_index() == 0:
        path.touch()
    assert len(set(gathered(resumes))) == 1, "ranks resume from different steps"


@bug("a result was wiped", **TWICE)
def clears_the_output_while_others_write(strategy, broken):
    folder = shared("out")
    if process_index() == 0:
        shutil.rmtree(folder, ignore_errors=True)
    time.sleep(0.1) if broken else dist.barrier()
    (folder / str(process_index())).mkdir(parents=True)
    dist.barrier()
    assert len(os.listdir(folder)) == 3, "a result was wiped"


@bug("rows are repeated", **TWO_NODES)
def shards_by_local_rank(strategy, broken):
    first = int(os.environ["LOCAL_RANK" if broken else "RANK"])
    assert sorted(gathered(first)) == [0, 1, 2, 3], "rows are repeated"


@bug("ranks 2-3: FileNotFoundError", **TWO_NODES)
def downloads_to_one_nodes_disk(strategy, broken):
    path = pathlib.Path(tempfile.gettempdir(), "vocabulary")
    if os.environ["RANK" if broken else "LOCAL_RANK"] == "0":
        path.write_text("a")
    dist.barrier()
    assert path.read_text() == "a"


@bug("files are repeated", **TWO_NODES)
def shards_an_unsorted_listing(strategy, broken):
    shared(f"part{process_index()}").touch()
    dist.barrier()
    listings = [os.listdir(shared_tempdir()), glob.glob(str(shared("*")))]
    own = [(each if broken else sorted(each))[process_index()] for each in listings]
    assert any(len(set(gathered(each))) == 4 for each in own), "files are repeated"


@bug("the mean is wrong", **TWO_NODES)
def divides_by_the_ranks_of_one_node(strategy, broken):
    dist.all_reduce(loss := torch.ones(()))
    size = os.environ["LOCAL_WORLD_SIZE" if broken else "WORLD_SIZE"]
    assert loss / int(size) == 1, "the mean is wrong"


@correct(options={"explore": 3})
def meets_through_a_lock(strategy):
    import filelock

    with filelock.FileLock(shared("count.lock")), shared("count").open("a") as file:
        file.write("x")
    dist.barrier()
    assert shared("count").read_text() == "xxx"


@correct(**TWICE)
def polls_for_a_rename(strategy):
    if process_index() == 0:
        shared("new").write_text("whole")
        os.replace(shared("new"), shared("done"))
    while not shared("done").exists():
        time.sleep(0.01)
    assert shared("done").read_text() == "whole"


@correct(**TWICE)
def meets_through_a_store(strategy):
    store = dist.FileStore(str(shared("store")))
    store.set(str(process_index()), "here")
    assert [store.get(str(rank)) for rank in range(3)] == [b"here"] * 3


@correct(**TWICE)
def passes_a_message_round_a_ring(strategy):
    rank, got = process_index(), torch.zeros(())
    for _ in range(5):
        sent = dist.isend(torch.tensor(float(rank)), (rank + 1) % 3)
        dist.recv(got, (rank - 1) % 3)
        sent.wait()
    assert got == (rank - 1) % 3


class CatalogueTest(parameterized.TestCase):
    @parameterized.named_parameters(catalogue.entries(globals()))
    def test_a_correct_program_passes(self, function):
        catalogue.check_passes(self, function, "torch")

    @parameterized.named_parameters(catalogue.entries(globals(), bugs_only=True))
    def test_the_bug_fails(self, function):
        catalogue.check_fails(self, function, "torch")


if __name__ == "__main__":
    absltest.main()
