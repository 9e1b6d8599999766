"""On PyTorch, deadlocks and mismatches are named, and correct programs are left alone."""

import datetime
import threading
import unittest
from unittest import mock

from absl.testing import absltest, parameterized

from combinations._workers._deadlock import _kernel
from strategies import strategy_combinations as fixtures
from tests import deadlocks, frameworks, user_runs
from tests.deadlocks import PAUSE_SECONDS, after, barrier, finish, place, summary

torch = frameworks.need("torch")
dist = torch.distributed

PAUSE = datetime.timedelta(seconds=PAUSE_SECONDS)
check = unittest.TestCase()


def run(*bodies, **options):
    return deadlocks.run("torch", *bodies, **options)


def all_reduce(strategy):
    dist.all_reduce(torch.ones(3))


def receive(strategy):
    dist.recv(torch.zeros(1), src=0)


def send(strategy):
    dist.send(torch.ones(1), dst=1)


def pass_on(strategy):
    dist.isend(torch.ones(1), (dist.get_rank() + 1) % dist.get_world_size()).wait()


def reduce_over_model(strategy):
    dist.all_reduce(torch.ones(1), group=strategy.mesh.get_group("model"))


def train(strategy):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    for _ in range(dist.get_rank() + 2):
        model(torch.ones(1)).backward()


def make_group(strategy):
    dist.new_group([0, 1])


class Case(parameterized.TestCase):
    def assert_passes(self, *bodies, **options):
        outcome = run(*bodies, **options)
        self.assertEqual(outcome.counts, {"passed": 1}, outcome.text)

    def assert_next_case_passes(self):
        def exchange(strategy):
            value = torch.tensor([dist.get_rank() + 5.0])
            (dist.recv if dist.get_rank() else dist.send)(value, 1 - dist.get_rank())
            dist.all_reduce(value)
            assert value.item() == 10

        self.assert_passes(exchange, exchange)


@deadlocks.needs_linux
class DeadlockTest(Case):
    def test_a_receive_with_no_send(self):
        outcome = run(finish, receive, finish, finish)
        self.assertEqual(
            summary(outcome),
            [f"rank 1 waits in recv(src=0) at {place(receive)}", "ranks 0, 2 and 3 have finished"],
        )

    def test_a_ring_in_which_all_send_first(self):
        lines = summary(run(pass_on, pass_on, pass_on))
        self.assertEqual(lines[0], f"rank 0 waits in send(dst=1) at {place(pass_on)}")
        self.assertEqual(
            lines[-1],
            "a cycle: rank 0 waits for rank 1, which waits for rank 2, which waits for rank 0",
        )

    def test_a_collective_left_out_on_one_dimension_of_a_mesh(self):
        fixture = fixtures.topology(4, mesh={"data": 2, "model": 2})
        call = "all_reduce(float32[1]) in group 'mesh_model' of ranks [2, 3]"
        self.assertEqual(
            summary(run(*[reduce_over_model] * 3, finish, fixture=fixture)),
            [
                f"rank 2 waits in {call} at {place(reduce_over_model)}",
                "ranks 0, 1 and 3 have finished",
                f"rank 3 left out {call}",
            ],
        )

    def test_a_collective_left_out_whose_future_nobody_waits_for(self):
        lines = summary(run(finish, lambda _: dist.barrier(async_op=True).get_future()))
        self.assertEqual(lines[-1], "rank 0 left out barrier()")

    def test_a_barrier_against_a_collective(self):
        self.assertEqual(
            summary(run(all_reduce, barrier))[:2],
            [
                f"rank 0 waits in all_reduce(float32[3]) at {place(all_reduce)}",
                f"rank 1 waits in get_barrier().wait() at {place(barrier)}",
            ],
        )
        self.assert_next_case_passes()

    def test_ddp_with_uneven_inputs(self):
        self.assertEqual(
            summary(run(train, train))[0],
            f"rank 1 waits in all_reduce(float32[2]) at {place(train, 3)}",
        )

    def test_a_group_that_a_member_does_not_make(self):
        self.assertEqual(
            summary(run(make_group, barrier))[0],
            f"rank 0 waits in new_group([0, 1]) for group '1' at {place(make_group)}",
        )

    def test_a_skip_excuses_only_those_that_wait_for_it(self):
        def skip(strategy):
            check.skipTest("not today")

        def from_rank(source):
            return lambda _: dist.recv(torch.zeros(1), source)

        outcome = run(skip, from_rank(0), from_rank(1))
        self.assertEqual(outcome.counts, {"skipped": 1}, outcome.text)
        self.assertIn(
            "a cycle: rank 1 waits for rank 2, which waits for rank 1",
            summary(run(skip, from_rank(2), from_rank(1))),
        )

    def test_without_linuxs_view_of_threads(self):
        def blind(body):
            def run_blind(strategy):
                # The file is there and cannot be read. These workers end with the case.
                _kernel.open_descriptor = mock.Mock(side_effect=PermissionError)
                body(strategy)

            return run_blind

        self.assertEqual(
            summary(run(*map(blind, [all_reduce, receive, finish])))[:2],
            [
                f"rank 0 waits in all_reduce(float32[3]) at {place(all_reduce)}",
                f"rank 1 waits in recv(src=0) at {place(receive)}",
            ],
        )

    def test_a_short_run_of_random_programs(self):
        # The limit only tells a verdict from the timeout: a busy machine must not fail this.
        arguments = ["--programs=10", "--backends=torch", "--limit=30"]
        done = user_runs.python(["tools/random_deadlocks.py", *arguments], user_runs.ROOT)
        self.assertEqual(done.code, 0, done.output)
        self.assertRegex(done.output, r"torch: \d+ deadlock")


class NoFalseAlarmTest(Case):
    def test_a_slow_peer(self):
        self.assert_passes(after("computes", all_reduce), all_reduce)

    def test_a_send_from_a_timer_that_outlives_its_test(self):
        self.assert_passes(lambda _: threading.Timer(PAUSE_SECONDS, send, [None]).start(), receive)

    def test_a_group_with_a_short_timeout_gets_to_raise(self):
        def leave_out(strategy):
            # Long enough to connect on a busy machine.
            group = dist.new_group(timeout=PAUSE * 2)
            dist.barrier()
            if dist.get_rank():
                with check.assertRaisesRegex(RuntimeError, "Timed out"):
                    dist.all_reduce(torch.ones(1), group=group)

        self.assert_passes(leave_out, leave_out)
        self.assert_next_case_passes()

    @parameterized.parameters(
        lambda: dist.irecv(torch.zeros(1), 0).wait(PAUSE),
        lambda: dist.all_reduce(torch.ones(1), async_op=True).wait(PAUSE),
        lambda: dist.monitored_barrier(timeout=PAUSE),
    )
    def test_a_call_with_a_short_timeout_gets_to_raise(self, call):
        def give_up(strategy):
            check.assertRaises(RuntimeError, call)

        bodies = (
            [give_up, finish]
            if "monitored_barrier" in call.__code__.co_names
            else [finish, give_up]
        )
        self.assert_passes(*bodies)
        self.assert_next_case_passes()

    def test_a_message_that_is_left_over_does_not_reach_the_next_case(self):
        def leave_over(strategy):
            vars(check).update(work=dist.group.WORLD.send([torch.ones(1)], 1, 0))

        self.assert_passes(leave_over, finish)
        self.assert_next_case_passes()


class MismatchTest(Case):
    @parameterized.parameters(
        (lambda _: dist.broadcast(torch.ones(3), 0), "broadcast(float32[3], src=0)"),
        (lambda _: dist.all_reduce(torch.ones(4)), "all_reduce(float32[4])"),
        (lambda _: dist.all_reduce(torch.ones(3).int()), "all_reduce(int32[3])"),
        (
            lambda _: dist.all_reduce(torch.ones(3), dist.ReduceOp.MAX),
            "all_reduce(float32[3], op=MAX)",
        ),
        (lambda _: dist.barrier(), "barrier()"),
    )
    def test_each_ranks_call_and_line_are_named(self, other, text):
        if "op=" in text and torch.__version__ < "2.9":
            self.skipTest("This PyTorch does not tell a collective's reduction.")
        outcome = run(all_reduce, other)
        self.assertEqual(outcome.counts, {"errors": 1}, outcome.text)
        self.assertIn(
            f"rank 0 called all_reduce(float32[3]) at {place(all_reduce)}; "
            f"rank 1 called {text} at {place(other, 0)}",
            outcome.text,
        )

    def test_it_raises_on_every_rank_and_the_next_case_passes(self):
        def disagree(strategy):
            with check.assertRaisesRegex(RuntimeError, "Detected mismatch between collectives"):
                dist.all_reduce(torch.ones(dist.get_rank() + 1))

        self.assert_passes(disagree, disagree)
        self.assert_next_case_passes()

    def test_a_call_from_dtensor_is_compared(self):
        def gather(strategy):
            from torch.distributed.tensor import DTensor, Partial

            DTensor.from_local(
                torch.ones(dist.get_rank() + 1), strategy.mesh, [Partial()]
            ).full_tensor()

        self.assertIn(
            "rank 1 called all_reduce(float32[2]) at deadlock_torch_test.py",
            run(gather, gather).text,
        )

    def test_a_rank_that_leaves_out_a_collective_and_closes_its_group_is_named(self):
        def body(strategy):
            group = dist.new_group()
            dist.barrier()
            if dist.get_rank():
                dist.barrier(group)
            dist.destroy_process_group(group)

        self.assertRegex(run(body, body).text, r"rank 0 left out barrier\(\) in group")

    def test_an_async_collective_that_one_rank_leaves_out_fails(self):
        outcome = run(finish, lambda _: dist.all_reduce(torch.ones(1), async_op=True))
        self.assertEqual(outcome.counts, {"errors": 1}, outcome.text)
        self.assertIn("Never awaited: all_reduce(float32[1]) at deadlock_torch", outcome.text)


if __name__ == "__main__":
    absltest.main()
