"""Where a pytest fixture runs when its test is in workers, and what the test then sees."""

import functools

from absl.testing import absltest, parameterized

from tests.test_combinations.test_parity import runs

TOOLS = """
import fcntl, os, pathlib, random, socket, tempfile, threading, unittest
from unittest import mock
import numpy as np, pytest
from combinations import multi_process_runner, shared_tempdir
import library

def assert_same_in_all(value):
    pathlib.Path(shared_tempdir(), str(process_index())).write_text(repr(value))
    multi_process_runner.get_barrier().wait()
    assert len({path.read_text() for path in pathlib.Path(shared_tempdir()).iterdir()}) == 1

def count(name):
    with open(os.path.join(os.environ["SCRATCH"], name), "a") as file:
        file.write("x")

def counted(name):
    return len(pathlib.Path(os.environ["SCRATCH"], name).read_text())
"""
LIBRARY = """
MODE, EVENTS = "plain", []
def answer(): return 42
def switch(to):
    global MODE
    MODE = to

class Settings:
    is_strict = False
    def tighten(self): self.is_strict = True

SETTINGS = Settings()
"""

# Each of these passed when fixtures ran in the main process alone, and still must.
RELEASED = """
@pytest.fixture
def batch():
    count("batch")
    return np.random.rand(3)

@two
def test_random_data(batch, tmp_path):
    assert_same_in_all((batch, tmp_path))
    assert counted("batch") == 1

@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.settimeout(0)
        yield listening
        listening.accept()[0].close()  # It raises if the test never called.

@pytest.fixture
def port(server): return server.getsockname()[1]

@two
def test_one_server(port):
    assert_same_in_all(port)
    socket.create_connection(("127.0.0.1", port)).close()

@pytest.fixture(scope="session")
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]

@pytest.fixture
def fixed_server(free_port):
    with socket.create_server(("127.0.0.1", free_port)) as listening:
        yield listening

@pytest.fixture
def address(fixed_server): return fixed_server.getsockname()

@two
def test_a_server_that_can_start_only_once(address): socket.create_connection(address).close()

@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory() as name:
        yield name

@two
def test_temporary_directory(folder): assert_same_in_all((folder, os.listdir(folder)))

@pytest.fixture
def token(monkeypatch): monkeypatch.setenv("TOKEN", os.urandom(8).hex())

@pytest.mark.usefixtures("token")
@two
def test_variable(): assert_same_in_all(os.environ["TOKEN"])

@pytest.fixture
def ranks(): return multi_process_runner.run(
    lambda: count("task"), multi_process_runner.create_cluster_spec(num_workers=2)
).return_value or None

@two
def test_runner_in_a_fixture(ranks): assert counted("task") == 2

NAMES = ["a", "b"] if "PYTEST_XDIST_WORKER" in os.environ else None  # xdist compares them.

@pytest.mark.parametrize("number", [random.random(), random.random()], ids=NAMES)
@two
def test_random_parameter(number): assert_same_in_all(number)

@pytest.fixture
def card():
    with open(os.path.join(os.environ["SCRATCH"], "card"), "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield

@pytest.mark.usefixtures("card")
@two
def test_file_lock(): pass

@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setenv("WEIGHTS", str(tmp_path / "weights.npy"))
    np.save(os.environ["WEIGHTS"], np.random.rand(3))
    with open(tmp_path / "log", "a") as log:
        log.write("saved")
    yield np.load(os.environ["WEIGHTS"])

@pytest.fixture
def collected(tmp_path, monkeypatch):
    yield
    assert (tmp_path / "log").exists()
    (tmp_path / "log").rename(tmp_path / "old log")

@two
def test_files_match_the_value(saved, collected, tmp_path):
    assert (np.load(os.environ["WEIGHTS"]) == saved).all()
    assert (tmp_path / "log").read_text() == "saved"

@pytest.fixture(scope="module", params=[1, 2])
def settings(request):
    library.SIZE = request.param
    given = {"size": request.param}
    yield given
    assert given["size"] == request.param

@two
def test_wide_fixture_with_parameters(settings): pass

class TestTeardownThatAPeerWaitsFor:
    def teardown_method(self):
        if not combinations.in_main_process() and not is_last():
            multi_process_runner.get_barrier().wait()

    @two
    def test_waits_for_a_teardown(self):
        if is_last():
            multi_process_runner.get_barrier().wait()

class TestFiles:
    @pytest.fixture(autouse=True)
    def layout(self, tmp_path):
        (tmp_path / "sub").mkdir()
        (tmp_path / "file").write_text("data")
        yield
        (tmp_path / "file").unlink()

    @pytest.fixture(autouse=True)
    def inside(self, tmp_path, monkeypatch):
        (tmp_path / "work").mkdir()
        monkeypatch.chdir(tmp_path / "work")
        monkeypatch.setattr(library, "MODE", "inside")
        yield
        (tmp_path / "work").rmdir()

    @two
    def test_files(self, tmp_path):
        assert (tmp_path / "file").read_text() == "data" and os.getcwd().endswith("work")
        assert library.MODE == "inside"
"""

NEW = """
@pytest.fixture
def patched():
    with mock.patch("library.answer", lambda: 0):
        yield 0

@both
def test_patch_that_gives_data(patched): assert library.answer() == 42

@pytest.fixture
def mode(request):
    library.switch("fast")
    request.addfinalizer(lambda: library.switch("plain"))
    return "fast"

@both
def test_setting_made_by_a_call(mode): assert library.MODE == "plain"

@pytest.fixture
def seed():
    np.random.seed(7)
    return 7

@both
def test_seed(seed): assert np.random.rand() == np.random.RandomState(seed).rand()

class SelfTest(unittest.TestCase):
    @pytest.fixture(autouse=True)
    def choose(self): self.impl = lambda: 0

    @both
    def test_attribute_of_self(self): self.assertEqual(self.impl(), 42)

@pytest.fixture
def errors():
    found = []
    yield found
    assert not found

@both
def test_list_at_teardown(errors): errors += [ValueError("noticed")] * is_last()

@pytest.fixture
def inputs():
    array = np.zeros(2)
    yield array
    assert not array.any(), "changed in place"

@both
def test_array_at_teardown(inputs): inputs[0] = is_last()

SETTINGS = {}

@pytest.fixture
def aliased():
    settings = SETTINGS
    settings["on"] = True
    return 1

@both
def test_setting_made_through_an_alias(aliased): assert SETTINGS.pop("on")

@pytest.fixture
def frozen(monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 5.0)
    monkeypatch.setattr("time.sleep", lambda seconds: None)

@both
def test_frozen_clock(frozen):
    assert is_last() or threading.Event().wait()
    assert False, "told"

@pytest.fixture
def calls():
    made = {"order": []}
    yield made
    assert made == {"order": ["a"], "done": True}

@both
def test_what_all_add_is_added_once(calls):
    calls["order"].append("a")
    calls["done"] = True

@pytest.fixture
def spy():
    called = mock.Mock()
    yield called
    called.assert_called_once()

@both
def test_live_object_checked_at_teardown(spy): spy()

@both
def test_live_object_that_was_not_used(spy): pass

@pytest.fixture(scope="session")
def model():
    count(f"model in {os.getpid()}")
    return threading.Lock()

@generate(combine(num_workers=[1, 2], step=[1, 2]))
def test_session_model(model, step): assert counted(f"model in {os.getpid()}") == 1

@pytest.fixture
def doubled(size): return size * 2

@generate(combine(num_workers=[1, 2], size=3))
def test_key(doubled, size): assert doubled == 6

@pytest.fixture
def replicas(strategy): return strategy, strategy.num_replicas_in_sync

from strategies.strategy_combinations import topology

@generate(combine(strategy=[topology(1), topology(3)]))
def test_strategy_key(replicas, strategy): assert replicas == (strategy, process_count())

@pytest.fixture
def rank(): return process_index()

@both
def test_fixture_that_asks_its_rank(rank): assert rank == process_index()

@pytest.fixture
@combinations.per_worker
def pid(): return os.getpid()

@both
def test_per_worker(pid): assert pid == os.getpid()

@combinations.once
@pytest.fixture
def prepared(monkeypatch): count(f"prepared {os.environ['PYTEST_CURRENT_TEST'][-12:]}")

@two
def test_once(prepared): assert counted("prepared s_2] (setup)") == 1

@pytest.fixture
def barrier(): multi_process_runner.get_barrier().wait()

@two
def test_fixture_that_works_only_in_workers(barrier): pass

@pytest.fixture
def broken(): raise KeyError("everywhere")

@both
def test_broken_fixture(broken): pass

@pytest.fixture
def absent(): pytest.skip("not here")

@both
def test_fixture_that_skips(absent): pass

@pytest.fixture
def exclusive(): assert combinations.in_main_process()

@two
def test_fixture_that_raises_in_workers(exclusive): pass

@pytest.fixture
def strict(tmp_path):
    with np.errstate(all="ignore"):
        yield

@both
def test_setting_made_by_a_with(strict): assert np.geterr()["divide"] == "ignore"

@pytest.fixture
def events(): return library.EVENTS

@both
def test_fixture_that_gives_a_global(events): assert events is library.EVENTS

@pytest.fixture
def weights(): return random.Random()

@pytest.fixture
def first_state(weights): return weights.getstate()

@pytest.fixture
def noise(weights): return np.random.rand()

@both
def test_data_about_a_live_argument(weights, first_state, noise):
    assert weights.getstate() == first_state
    if process_count() > 1:
        assert_same_in_all(noise)

@pytest.fixture
def pathless(monkeypatch):
    monkeypatch.delenv("PATH")
    monkeypatch.setattr(library, "MODE", "pathless")

@both
def test_removed_variable(pathless): assert "PATH" not in os.environ and library.MODE == "pathless"

@pytest.fixture
def config():
    given = {"optimizer": {"rate": 1}, "todo": [1, 2], "by_rank": [None, None], "last": None}
    yield given
    assert 9 in given["todo"] and given["by_rank"][0] == 0 and given["last"] is not None
    assert given["by_rank"][1] == (1 if given["size"] == 2 else None)

@pytest.fixture
def optimizer(config): return config["optimizer"]

@both
def test_shared_and_merged_containers(config, optimizer):
    optimizer["rate"] = 2
    assert config["optimizer"]["rate"] == 2
    config["todo"][1:] = [9] * is_last()
    config["by_rank"][process_index()] = process_index()
    config.update(last=is_last(), size=process_count())

@pytest.fixture
def tight():
    library.SETTINGS.tighten()
    return 1

@both
def test_setting_made_by_a_method(tight): assert library.SETTINGS.is_strict

STRAYS = {}

@pytest.fixture
def finalized(request, tmp_path):
    def leave(): assert not STRAYS.pop("final", None), "finalized"
    request.addfinalizer(leave)

@pytest.fixture
def no_strays(tmp_path):
    yield
    assert not STRAYS.pop("left", None), "stray"

@pytest.fixture
def longer_path(monkeypatch):
    monkeypatch.setenv("PATH", "tools", prepend=os.pathsep)
    yield
    assert not STRAYS.pop("tool", None), "tool"

@pytest.fixture
def sample(spy): return np.random.rand()

@both
def test_teardowns_that_count_in_workers(no_strays, finalized, longer_path, spy, sample):
    STRAYS.update(left=True, tool=True, final=True)

@pytest.fixture
def cache_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(library, "MODE", tmp_path_factory.mktemp("cache"))
    return library.MODE

@two
def test_value_that_differs_from_the_patch(cache_folder): pass

@pytest.fixture
def last_only():
    if not is_last() or process_count() == 1:
        pytest.skip("not the last of several")

@two
def test_failure_after_a_skip_in_set_up(last_only): assert False, "late"

@two
def test_peer_that_waits_after_a_skip_in_set_up(last_only):
    multi_process_runner.get_barrier().wait()

@pytest.fixture
def late_start():
    if process_index() == 0:
        multi_process_runner.get_barrier().wait()

@two
def test_fixture_that_waits_for_a_peers_test(late_start):
    count(f"called in {process_index()}")
    if is_last():
        multi_process_runner.get_barrier().wait()
    assert counted(f"called in {process_index()}") == 1

@pytest.fixture(scope="class")
def unused():
    yield (called := mock.Mock())
    called.assert_not_called()

@pytest.fixture(scope="class")
def download():
    path = pathlib.Path(os.environ["SCRATCH"], "download")
    path.touch()
    yield
    path.unlink()

@pytest.mark.usefixtures("download")
class TestWideTeardown:
    @two
    def test_use(self, unused): unused()

    @pytest.mark.xfail
    @two
    def test_xfail(self, unused): assert False

    @generate(combine(num_workers=1))
    def test_zero(self): assert counted("download") == 0
"""


@functools.cache
def report_of(scenarios, runner):
    return runs.run(TOOLS + scenarios, runner, ["-W", "error"], {"library.py": LIBRARY})


class FixturesTest(parameterized.TestCase):
    @parameterized.parameters("pytest", "xdist")
    def test_what_was_released_keeps_working(self, runner):
        report = report_of(RELEASED, runner)
        self.assertEqual(report.code, 0, report.output)
        self.assertEqual([case.outcome for case in report.cases.values()], ["passed"] * 12)

    def test_a_fixtures_effect_reaches_the_workers(self):
        passing = (
            "seed what_all_add_is_added_once live_object_checked_at_teardown session_model key "
            "strategy_key fixture_that_asks_its_rank per_worker once "
            "fixture_that_works_only_in_workers fixture_that_raises_in_workers "
            "setting_made_by_a_with fixture_that_gives_a_global data_about_a_live_argument "
            "value_that_differs_from_the_patch use zero removed_variable "
            "shared_and_merged_containers setting_made_by_a_method "
            "fixture_that_waits_for_a_peers_test"
        )
        expected = {
            **{name: ["passed"] for name in passing.split()},
            "patch_that_gives_data": ["failed", "assert 0 == 42"],
            "setting_made_by_a_call": ["failed", "'fast' == 'plain'"],
            "attribute_of_self": ["failed", "0 != 42"],
            "array_at_teardown": ["error", "changed in place"],
            "frozen_clock": ["failed", "told"],
            "setting_made_through_an_alias": ["passed"],
            "list_at_teardown": ["error", "ValueError('noticed')"],
            "live_object_that_was_not_used": ["error", "Called 0 times"],
            "broken_fixture": ["error", "KeyError: 'everywhere'"],
            "fixture_that_skips": ["skipped", "not here"],
            "teardowns_that_count_in_workers": [
                "error",
                "stray",
                "tool",
                "finalized",
                "Called 0 times",
            ],
            "failure_after_a_skip_in_set_up": ["failed", "late"],
            "peer_that_waits_after_a_skip_in_set_up": ["skipped", "not the last"],
            "xfail": ["error", "to not have been called"],
        }
        runs.check_parity(self, report_of(NEW, "pytest"), expected)

    def test_a_guess_is_noted_with_both_marks(self):
        report = report_of(NEW, "pytest")
        for name in ("errors", "exclusive", "cache_folder", "download"):
            self.assertRegex(report.output, rf"fixture {name} (.|\n)*per_worker(.|\n)*once")
        self.assertIn("fixture config saw what all workers did", report.notes)
        for name in ("seed", "pid", "prepared", "model", "doubled"):
            self.assertNotIn(f"fixture {name} ", report.notes)


if __name__ == "__main__":
    absltest.main()
