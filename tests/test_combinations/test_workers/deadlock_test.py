"""Deadlocks between workers are named, and a worker that may yet act is not accused."""

import queue
import threading
from concurrent import futures

from absl.testing import absltest, parameterized

from combinations import multi_process_runner
from combinations._adapters._task import Task
from combinations._workers._deadlock import _message, _snapshot, _waits
from tests import deadlocks, user_runs
from tests.deadlocks import all_reduce, barrier, place, summary

LOOKS_AT_A_RUNNING_THREAD = """
import gc, time
from concurrent import futures
from combinations._workers._deadlock import _snapshot

def descend(depth):
    return descend(depth - 1) if depth else time.sleep(1e-4)

gc.set_threshold(20)
gc.callbacks.append(lambda *_: time.sleep(1e-3))
looks = futures.ThreadPoolExecutor().submit(lambda: [_snapshot.take(False, 9) for _ in range(50)])
while not looks.done():
    descend(800)
print(set(looks.result()))
"""


def run(*bodies, **options):
    return deadlocks.run("numpy", *bodies, **options)


class DeadlockTest(parameterized.TestCase):
    def test_a_barrier_against_a_collective_is_named(self):
        outcome = run(all_reduce, barrier, all_reduce)
        self.assertEqual(
            summary(outcome),
            [
                f"ranks 0 and 2 wait in reduce(SUM) of float32[] at {place(all_reduce, 2)}",
                f"rank 1 waits in get_barrier().wait() at {place(barrier)}",
                "rank 1 left out reduce(SUM) of float32[]",
                "ranks 0 and 2 left out get_barrier().wait()",
                "a cycle: rank 0 waits for rank 1, which waits for rank 0",
            ],
        )
        self.assertRegex(outcome.text, r"Stack of rank 1, MainThread.*\n(.*\n)*.* in barrier\n")
        self.assertEqual(run(all_reduce, all_reduce, all_reduce).counts, {"passed": 1})

    def test_a_look_survives_a_garbage_collector_that_lets_other_threads_run(self):
        done = user_runs.python(["-c", LOOKS_AT_A_RUNNING_THREAD], user_runs.ROOT)
        self.assertEqual((done.code, done.output), (0, "{None}\n"))

    @deadlocks.needs_linux
    def test_idle_threads_do_not_hide_it(self):
        def in_a_pool(strategy):
            threading.Thread(target=queue.Queue().get, daemon=True).start()
            futures.ThreadPoolExecutor(2).submit(barrier, strategy).result()

        self.assertIn(
            f"rank 1 waits in get_barrier().wait() at {place(barrier)}",
            summary(run(all_reduce, in_a_pool)),
        )

    def test_a_barrier_with_a_timeout_gets_to_raise(self):
        def give_up(strategy):
            with self.assertRaises(threading.BrokenBarrierError):
                multi_process_runner.get_barrier().wait(deadlocks.PAUSE_SECONDS)
            all_reduce(strategy)

        outcome = run(all_reduce, give_up)
        self.assertEqual(outcome.counts, {"passed": 1}, outcome.text)

    def test_a_timer_thread_may_end_the_wait(self):
        def from_a_timer(strategy):
            threading.Timer(deadlocks.PAUSE_SECONDS, barrier, [strategy]).start()
            all_reduce(strategy)

        outcome = run(from_a_timer, lambda strategy: (barrier(strategy), all_reduce(strategy)))
        self.assertEqual(outcome.counts, {"passed": 1}, outcome.text)

    def test_a_short_run_of_random_programs(self):
        # The limit only tells a verdict from the timeout: a busy machine must not fail this.
        arguments = ["--programs=8", "--backends=numpy", "--limit=30"]
        done = user_runs.python(["tools/random_deadlocks.py", *arguments], user_runs.ROOT)
        self.assertEqual(done.code, 0, done.output)
        self.assertRegex(done.output, r"numpy: \d+ passed")


# Prints whether the process is still, while one of its threads is in each of these.
_STILLNESS = """
import math, multiprocessing, os, queue, signal, subprocess, sys, threading, time
from combinations._workers._deadlock import _snapshot as snapshot

def spin(lock):
    while lock.locked():
        pass

def locked(lock):
    lock.acquire()
    return lock

def look():
    found = []
    looking = threading.Thread(target=lambda: found.append(snapshot.take(True, 300)))
    looking.start()
    looking.join()
    time.sleep(0.02)
    return found[0] and found[0].progress

# As the watch does, it looks again: a thread that waits for the GIL looks blocked, once.
def is_still():
    return (first := look()) is not None and first == look() == look()

def eventually_still(seconds):
    deadline = time.monotonic() + seconds
    while not (found := is_still()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return found

if os.fork() == 0:
    signal.alarm(100)
    print("alarm", is_still(), flush=True)
    os._exit(0)
os.wait()
for name, expected, call in [
    ("lock", True, locked(threading.Lock()).acquire),
    ("queue", True, queue.SimpleQueue().get),
    ("timer after the case's timeout", True, lambda: threading.Event().wait(1000)),
    ("timer", False, lambda: threading.Event().wait(100)),
    ("sleep", False, lambda: time.sleep(1000)),
    ("computing", False, lambda: spin(locked(threading.Lock()))),
    ("reading", False, lambda: os.read(os.pipe()[0], 1)),
    ("lock of several processes", False, locked(multiprocessing.Lock()).acquire),
]:
    if os.fork() == 0:
        threading.Thread(target=call, daemon=True).start()
        print(name, eventually_still(30 if expected else 0.1), flush=True)
        os._exit(0)
    os.wait()
"""


class SnapshotTest(absltest.TestCase):
    @deadlocks.needs_linux
    def test_only_a_thread_that_nothing_outside_can_wake_is_still(self):
        done = user_runs.run(_STILLNESS, env={"PYTHONWARNINGS": "ignore"})
        found = dict(line.rsplit(" ", 1) for line in done.output.splitlines())
        still = ["lock", "queue", "timer after the case's timeout"]
        active = ["alarm", "timer", "sleep", "computing", "reading", "lock of several processes"]
        self.assertEqual(found, dict.fromkeys(still, "True") | dict.fromkeys(active, "False"))


class MessageTest(absltest.TestCase):
    def lines(self, *calls):
        def rank(number, wait):
            task = Task("worker", number, {"worker": [""] * len(calls)}, "")
            waiters = (_snapshot.Waiter(wait, "a.py:1"),) if wait else ()
            return _message.Participant(task, _snapshot.Snapshot(waiters, None, ()), bool(wait))

        return _message.summary([*map(rank, range(len(calls)), calls)], 1.44).splitlines()

    def recv(self, source):
        return _waits.PeerWait(f"recv(src={source})", (source,), is_collective=False)

    def test_finished_ranks_share_a_line(self):
        self.assertEqual(
            self.lines(None, self.recv(0), None, None),
            [
                "Deadlock after 1.4 s:",
                "  rank 1 waits in recv(src=0) at a.py:1",
                "  ranks 0, 2 and 3 have finished",
            ],
        )

    def test_a_cycle_leaves_out_those_that_only_wait_for_it(self):
        self.assertEqual(
            self.lines(*map(self.recv, [1, 2, 3, 1]))[-1],
            "  a cycle: rank 1 waits for rank 2, which waits for rank 3, which waits for rank 1",
        )


if __name__ == "__main__":
    absltest.main()
