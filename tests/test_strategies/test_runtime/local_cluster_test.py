import gc
import os

import numpy as np
from absl.testing import absltest, parameterized

import combinations
from strategies import runtime, strategy_combinations, test_util
from strategies.runtime import Dataset

TASKS = [f"/job:worker/replica:0/task:{index}/device:CPU:0" for index in range(4)]


def pid_where_computed(x):
    # NumPy calls back when the operation runs, not when it is traced.
    return np.apply_along_axis(lambda _: os.getpid(), 0, np.reshape(x, [1]))


def pids():
    return Dataset.range(2).map(pid_where_computed)


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


class EagerTest(test_util.DatasetTestBase, parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.workers, _ = runtime.create_local_cluster(2, 0)
        runtime.connect_to_cluster(self.workers)
        self.addCleanup(runtime.connect_to_cluster, None)

    def test_a_copy_is_computed_in_its_task(self):
        expected = [os.getpid(), *(worker.pid for worker in self.workers)]
        self.assertLen(set(expected), 3)
        for pid, copy in zip(expected, runtime.replicate(pids(), TASKS[:3]).values(), strict=True):
            self.assertDatasetProduces(copy, [pid, pid])

    @parameterized.parameters(0, 1)
    def test_a_counter_is_copied_across_processes(self, home):
        with runtime.device(TASKS[home]):
            counter = runtime.Variable(0)
            original = Dataset.range(100).map(lambda _: counter.assign_add(1))
        for dataset in [original, *runtime.replicate(original, TASKS[:3]).values()]:
            self.assertDatasetProduces(dataset, range(1, 101))
        self.assertEqual(int(counter), 100)

    def test_the_fixtures_run_on_worker_1(self):
        for strategy in [
            strategy_combinations.one_device_strategy_on_worker_1.strategy,
            runtime.OneDeviceStrategy("/job:worker/replica:0/task:1/gpu:0"),
        ]:
            for step in (pid_where_computed, runtime.function(pid_where_computed)):
                self.assertEqual(strategy.run(step, (runtime.constant(0),)), self.workers[0].pid)

    def test_a_later_call_replaces_the_cluster(self):
        runtime.connect_to_cluster([self.workers[1].target], job_name="other")
        copy = runtime.replicate(pids(), ["/job:other/task:1"])["/job:other/task:1"]
        self.assertDatasetProduces(copy, [self.workers[1].pid] * 2)
        with self.assertRaisesRegex(runtime.InvalidArgumentError, "(?s)unknown.*other.*task:1"):
            runtime.replicate(pids(), [TASKS[1]])

    def test_an_unknown_device_lists_the_known(self):
        with self.assertRaises(runtime.InvalidArgumentError) as caught, runtime.device(TASKS[3]):
            runtime.constant(1)
        self.assertContainsInOrder([TASKS[3], *TASKS[:3]], str(caught.exception))

    def test_a_dead_task_is_unavailable(self):
        copies = runtime.replicate(Dataset.range(5), TASKS[1:3])
        iterator = iter(copies[TASKS[1]])
        self.assertEqual(next(iterator), 0)
        self.workers[0].stop()
        for _ in range(2):
            with self.assertRaisesRegex(runtime.UnavailableError, "worker-0"):
                next(iterator)
        self.assertDatasetProduces(copies[TASKS[2]], range(5))

    def test_a_task_that_dies_during_a_call_is_unavailable(self):
        with self.assertRaises(runtime.UnavailableError), runtime.device(TASKS[1]):
            np.apply_along_axis(lambda _: os._exit(1), 0, runtime.identity([1]))

    def test_a_remote_error_keeps_its_type_and_its_stack(self):
        with self.assertRaises(np.linalg.LinAlgError) as caught, runtime.device(TASKS[1]):
            np.linalg.inv(runtime.constant([[0.0]]))
        self.assertRegex(str(caught.exception.__cause__), "(?s)worker-0.*in inv")

    def test_a_variable_is_never_copied_silently(self):
        counter = runtime.Variable(0)
        with runtime.device(TASKS[1]):
            dataset = Dataset.range(1).map(lambda _: counter.assign_add(1))
        self.assertDatasetProduces(dataset, expected_error=(runtime.OpError, "replicate"))


@combinations.generate(combinations.combine(mode="graph"))
class GraphTest(test_util.DatasetTestBase, parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.workers, self.ps = runtime.create_local_cluster(num_workers=2, num_ps=1)

    def test_a_copy_is_computed_in_its_task(self):
        copies = runtime.replicate(pids(), [*TASKS[:2], "/job:ps/task:0"])
        elements = [self.getNext(copy)() for copy in copies.values()]
        with runtime.Session(self.workers[0].target) as session:
            for _ in range(2):
                self.assertEqual(session.run(elements), [x.pid for x in self.workers + self.ps])
            with self.assertRaises(runtime.OutOfRangeError):
                session.run(elements)

    def test_the_fixture_runs_on_worker_1(self):
        strategy = strategy_combinations.one_device_strategy_on_worker_1.strategy
        pid = strategy.run(lambda: pid_where_computed(runtime.constant(0)))
        with runtime.Session(self.workers[0].target) as session:
            self.assertEqual(session.run(pid), self.workers[1].pid)

    def test_a_variable_is_copied_only_within_its_task(self):
        with runtime.device(TASKS[0]):
            counter = runtime.Variable(0)
            dataset = Dataset.range(3).map(lambda _: counter.assign_add(1))
        copies = runtime.replicate(dataset, TASKS[:2])
        near, far = map(runtime.make_initializable_iterator, copies.values())
        with runtime.Session(self.workers[0].target) as session:
            session.run(counter.initializer)
            with self.assertRaisesRegex(runtime.OpError, "another task"):
                session.run(far.initializer)
            session.run(near.initializer)
            self.assertEqual([session.run(near.get_next()) for _ in range(3)], [1, 2, 3])
            self.assertEqual(session.run(counter), 0)

    def test_sessions_share_the_variables_of_a_cluster(self):
        with runtime.device("/job:ps"):
            v = runtime.Variable(1)
        runtime.Session(self.workers[0].target).run(v.initializer)
        self.assertEqual(runtime.Session(self.workers[1].target).run(v.assign_add(1)), 2)
        self.ps[0].stop()
        with self.assertRaisesRegex(runtime.UnavailableError, "ps-0"):
            runtime.Session(self.workers[1].target).run(v)

    def test_an_unknown_device_lists_the_known(self):
        with runtime.device(TASKS[2]):
            value = runtime.constant(1)
        with self.assertRaisesRegex(runtime.InvalidArgumentError, "(?s)unknown.*/job:ps/"):
            runtime.Session(self.workers[0].target).run(value)


class LifetimeTest(absltest.TestCase):
    def test_a_cluster_lives_as_long_as_a_target_is_held(self):
        (worker,), _ = runtime.create_local_cluster(1, 0)
        pid, target, folder = worker.pid, worker.target, os.path.dirname(worker.address)
        del worker
        gc.collect()
        self.assertEqual(os.stat(folder).st_mode & 0o777, 0o700)
        with runtime.Session(target) as session, runtime.device(TASKS[0]):
            self.assertEqual(session.run(pid_where_computed(runtime.constant(0))), pid)
        del target, session
        gc.collect()
        self.assertFalse(is_running(pid) or os.path.exists(folder))

    def test_bad_arguments_name_the_fix(self):
        with self.assertRaisesRegex(ValueError, "create_local_cluster"):
            runtime.Session("not a target")
        with self.assertRaisesRegex(ValueError, "at least one task"):
            runtime.create_local_cluster(0, 0)


if __name__ == "__main__":
    absltest.main()
