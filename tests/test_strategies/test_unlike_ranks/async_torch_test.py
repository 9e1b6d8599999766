"""Asynchronous calls that are not awaited. On plain gloo, a short pause hides each bug."""

import threading
import time
import unittest

from absl.testing import absltest, parameterized

import combinations
from strategies import strategy_combinations as fixtures
from tests import frameworks, suites
from tests.test_strategies.test_unlike_ranks import catalogue
from tests.test_strategies.test_unlike_ranks.catalogue import bug, correct

torch = frameworks.need("torch")
dist = torch.distributed

EARLY, CHANGED, NEVER = "uses the result of", "was changed before", "Never awaited"
check = unittest.TestCase()


def pause():
    time.sleep(0.05)


def neighbours():
    rank, size = dist.get_rank(), dist.get_world_size()
    return (rank - 1) % size, rank, (rank + 1) % size


def layer_with_gradient():
    layer = torch.nn.Linear(2, 1, bias=False)
    layer(torch.ones(2)).backward()
    return layer


@bug(EARLY)
def gradients_are_clipped_while_they_are_reduced(strategy, broken):
    layer = layer_with_gradient()
    work = dist.all_reduce(layer.weight.grad, async_op=True)  # named
    pause() if broken else work.wait()
    norm = torch.nn.utils.clip_grad_norm_(layer.parameters(), 100)
    work.wait()
    assert abs(norm - 3 * 2**0.5) < 1e-5


@bug(EARLY)
def a_token_count_is_read_from_a_view_too_early(strategy, broken):
    counts = torch.tensor([5, 1])
    work = dist.all_reduce(counts, async_op=True)  # named
    tokens = counts[0]
    pause() if broken else work.wait()
    assert tokens.item() == 15
    work.wait()


@bug(EARLY)
def only_the_last_bucket_is_awaited(strategy, broken):
    buckets = [torch.ones(2), torch.ones(2)]
    works = [dist.all_reduce(each, async_op=True) for each in buckets]  # named
    pause()
    for work in works[-1:] if broken else works:
        work.wait()
    assert torch.cat(buckets).tolist() == [3] * 4


@bug("NaN until they are awaited")
def a_flat_buffer_is_read_through_an_older_view(strategy, broken):
    bucket = torch.ones(4, dtype=torch.bfloat16)
    gradient = bucket[:2]
    work = dist.all_reduce(bucket, async_op=True)  # named
    pause() if broken else work.wait()
    total = gradient.sum().item()
    work.wait()
    check.assertEqual(total, 6)


@bug(CHANGED)
def gradients_are_averaged_before_their_sum_arrives(strategy, broken):
    layer = layer_with_gradient()
    work = dist.all_reduce(layer.weight.grad.data, async_op=True)  # named
    pause() if broken else work.wait()
    layer.weight.grad.data /= 3
    work.wait()
    assert layer.weight.grad.tolist() == [[1, 1]]


@bug(CHANGED)
def ring_attention_reuses_its_send_buffer(strategy, broken):
    before, rank, after = neighbours()
    keys, received = torch.tensor([float(rank)]), torch.zeros(1)
    sending = dist.isend(keys, after)  # named
    dist.irecv(received, before).wait()
    pause() if broken else sending.wait()
    keys.copy_(received)
    if broken:
        sending.wait()
    assert keys.item() == before


@bug(CHANGED)
def a_shard_is_freed_while_it_is_gathered(strategy, broken):
    shard, whole = torch.ones(2), [torch.empty(2) for _ in range(3)]
    work = dist.all_gather(whole, shard, async_op=True)  # named
    pause() if broken else work.wait()
    shard.untyped_storage().resize_(0)
    work.wait()
    assert torch.cat(whole).tolist() == [1] * 6


@bug(NEVER)
def a_metric_is_reduced_and_never_awaited(strategy, broken):
    work = dist.all_reduce(torch.ones(1), async_op=True)  # named
    pause() if broken else work.wait()


@bug(EARLY)
def a_loss_is_logged_too_early_under_a_default_device(strategy, broken):
    with strategy.scope():
        loss = torch.ones(())
        work = dist.all_reduce(loss, async_op=True)  # named
        pause() if broken else work.wait()
        assert loss.item() == 3


@bug(NEVER)
def a_ddp_hook_returns_before_its_call_has_ended(strategy, broken):
    def add_up(state, bucket):
        work = dist.all_reduce(bucket.buffer(), async_op=True)  # named
        pause() if broken else work.wait()
        future = torch.futures.Future()
        future.set_result(bucket.buffer())
        return future

    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    model.register_comm_hook(None, add_up)
    model(torch.ones(1)).backward()


@bug(NEVER)
def the_handle_of_a_send_is_dropped(strategy, broken):
    if dist.get_rank() == 0:
        pause()
        (dist.isend if broken else dist.send)(torch.ones(1), 1)  # named
    elif dist.get_rank() == 1:
        dist.recv(torch.zeros(1), 0)
    dist.barrier()


@bug(EARLY)
def a_barrier_of_another_group_stands_for_a_wait(strategy, broken):
    group, total = dist.new_group(), torch.ones(1)
    dist.all_reduce(total, group=group, async_op=True)  # named
    pause()
    dist.barrier(None if broken else group)
    assert total.item() == 3
    dist.destroy_process_group(group)


@correct()
def polling(strategy):
    total = torch.ones(1)
    work = dist.all_reduce(total, async_op=True)
    while not work.is_completed():
        time.sleep(0.001)
    assert total.item() == 3
    assert work.result()[0] is total


@correct()
def futures(strategy):
    totals = [torch.ones(1), torch.ones(1)]
    first, second = (dist.all_reduce(each, async_op=True).get_future() for each in totals)
    torch.futures.wait_all([first, second.then(lambda done: done.value()[0].div_(3))])
    assert torch.cat(totals).tolist() == [3, 1]


@correct()
def a_barrier_after_messages_and_a_collective(strategy):
    before, rank, after = neighbours()
    for is_async in (False, True):
        total, own, received = torch.ones(1), torch.tensor([rank]), torch.tensor([-1])
        works = [dist.isend(own, after), dist.irecv(received, before)]
        dist.all_reduce(total, async_op=True)
        dist.barrier(async_op=True).wait() if is_async else dist.barrier()
        own.zero_()
        assert (total.item(), received.item(), len(works)) == (3, before, 2)


@correct()
def a_receive_that_is_posted_before_a_barrier_and_answered_after_it(strategy):
    before, rank, after = neighbours()
    received = torch.zeros(1)
    work = dist.irecv(received, before)
    dist.barrier()
    dist.send(torch.tensor([float(rank)]), after)
    work.wait()
    assert received.item() == before


@correct()
def a_token_that_has_come_round_the_ring_was_sent(strategy):
    before, rank, after = neighbours()
    token, sends = torch.zeros(1), []
    for _ in range(3):
        if rank == 0:
            sends.append(dist.isend(token, after))
            dist.recv(back := torch.zeros(1), before)
            token.copy_(back)
        else:
            assert dist.recv(token) == before
            dist.send(token + 1, after)
    assert rank or token.item() == 6


@correct()
def what_a_call_only_sends_may_be_read(strategy):
    rank = dist.get_rank()
    weights, whole = torch.full((2,), float(rank)), torch.full((3,), float(rank))
    works = [
        dist.broadcast(weights, 1, async_op=True),
        dist.all_gather(list(whole.split(1)), whole[rank : rank + 1], async_op=True),
    ]
    assert whole[rank] == rank
    assert rank != 1 or weights.sum() == 2
    for work in works:
        work.wait()
    assert (weights.tolist(), whole.tolist()) == ([1, 1], [0, 1, 2])


@correct()
def buckets_of_one_buffer_overlap_with_backward(strategy):
    flat, weight = torch.zeros(6), torch.ones(1, requires_grad=True)
    loss, works = weight.exp(), []
    works.append(dist.all_reduce(loss.detach(), dist.ReduceOp.MAX, async_op=True))
    for bucket in flat.split(2):
        works.append(dist.all_reduce(bucket.fill_(1), async_op=True))
        assert torch.zeros_like(bucket).type_as(bucket).shape == bucket.view(-1).shape
    for work in works:
        work.wait()
    loss.backward()  # It has saved the tensor that was reduced.
    assert (flat.tolist(), weight.grad) == ([3] * 6, loss)


@correct()
def every_collective_gives_what_its_blocking_form_gives(strategy):
    def results(dtype, **how):
        rank, found = dist.get_rank(), []
        for call in (
            lambda x, y: dist.all_reduce(x, **how),
            lambda x, y: dist.broadcast(x, 2, **how),
            lambda x, y: dist.reduce(x, 2, **how),
            lambda x, y: dist.all_gather(list(y.split(1)), x[:1], **how),
            lambda x, y: dist.gather(x[:1], list(y.split(1)) if rank == 1 else None, 1, **how),
            lambda x, y: dist.scatter(y[:1], list(x.split(1)) if rank == 1 else None, 1, **how),
            lambda x, y: dist.reduce_scatter(y[:1], list(x.split(1)), **how),
            lambda x, y: dist.all_to_all_single(y, x, **how),
        ):
            pair = (torch.arange(3) + rank).to(dtype), torch.zeros(3, dtype=dtype)
            if work := call(*pair):
                work.wait()
            found.append([(type(each), each.tolist()) for each in pair])
        return found

    for dtype in (torch.float64, torch.bfloat16, torch.int32):
        with torch.inference_mode(dtype == torch.bfloat16), strategy.scope():
            assert results(dtype, async_op=True) == results(dtype)


@correct()
def threads_that_each_wait_for_their_own(strategy):
    before, _, after = neighbours()
    received = torch.zeros(2, 20)

    def exchange(tag):
        for slot in received[tag].split(1):
            for work in (
                dist.isend(torch.ones(1), after, tag=tag),
                dist.irecv(slot, before, tag=tag),
            ):
                work.wait()

    threads = [threading.Thread(target=exchange, args=(tag,)) for tag in (0, 1)]
    for method in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            method(thread)
    assert received.sum() == 40


@correct()
def ddp_with_its_own_hooks_and_the_programs(strategy):
    from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

    def average(state, bucket):
        future = dist.all_reduce(bucket.buffer(), async_op=True).get_future()
        return future.then(lambda done: done.value()[0] / 3)

    for hook in (average, default_hooks.fp16_compress_hook):
        layer = torch.nn.Linear(1, 1, bias=False)
        model = torch.nn.parallel.DistributedDataParallel(layer, gradient_as_bucket_view=True)
        model.register_comm_hook(None, hook)
        for _ in range(3):
            model.zero_grad()
            model(torch.tensor([dist.get_rank() * 3.0])).backward()
            assert layer.weight.grad.item() == 3


@correct()
def a_compiled_function_that_overlaps_a_call(strategy):
    @torch.compile(backend="aot_eager")
    def step(x):
        total = x * 2
        work = dist.all_reduce(total, async_op=True)
        other = x.cos() * total.shape[0]
        work.wait()
        return total + other

    for _ in range(2):
        assert step(torch.zeros(1)).item() == 1


class AsyncTest(parameterized.TestCase):
    @parameterized.named_parameters(catalogue.entries(globals()))
    def test_a_correct_program_passes(self, entry):
        catalogue.check_passes(self, entry, "torch")

    @parameterized.named_parameters(catalogue.entries(globals(), bugs_only=True))
    def test_the_bug_fails(self, entry):
        catalogue.check_fails(self, entry, "torch")

    def test_a_comparison_names_the_call_and_not_the_numbers(self):
        class Case(unittest.TestCase):
            @combinations.generate(combinations.combine(strategy=fixtures.topology(3)))
            @combinations.compare_with(strategy=fixtures.one_device_strategy)
            def test(self, strategy):
                total = torch.ones(1) / dist.get_world_size()
                work = dist.all_reduce(total, async_op=True)
                pause()
                combinations.record("total", total)
                work.wait()

        text = suites.run(Case, backend="torch").text
        self.assertRegex(text, rf"{EARLY} all_reduce\(float32\[1\]\) at async_torch_test.py:\d+")
        self.assertNotIn("differs from its reference", text)

    def test_a_body_that_skips_need_not_wait_and_a_teardown_may(self):
        class Case(unittest.TestCase):
            @combinations.generate(
                combinations.combine(strategy=fixtures.topology(3), skips=[True, False])
            )
            def test(self, strategy, skips):
                work = dist.all_reduce(torch.ones(1), async_op=True)
                self.skipTest("not today") if skips else self.addCleanup(work.wait)

        outcome = suites.run(Case, backend="torch")
        self.assertEqual(outcome.counts, {"passed": 1, "skipped": 1}, outcome.text)


if __name__ == "__main__":
    absltest.main()
