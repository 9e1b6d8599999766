import gc
import os
import time

import numpy as np
from absl.testing import absltest, parameterized

import combinations
from combinations import multi_process_runner
from strategies import runtime, strategy_combinations, test_util
from strategies.runtime import _resources
from tests import user_runs

WRAPS = combinations.combine(wrap=[combinations.tf_function, combinations.no_tf_function])


def slow_pid():
    time.sleep(0.02)
    return os.getpid()


def forget_a_failure():
    strategy = runtime.ParameterServerStrategyV2()
    runtime.ClusterCoordinator(strategy).schedule(divmod, (1, 0))


def served_keys():
    return list(_resources.served)


@combinations.generate(
    combinations.combine(strategy=strategy_combinations.parameter_server_strategy_3worker_2ps_cpu)
)
class ParameterServerTest(test_util.TestCase, parameterized.TestCase):
    def test_functions_run_in_the_workers(self, strategy):
        self.assertEqual(strategy.cluster_resolver.task_type, "chief")
        coordinator = runtime.ClusterCoordinator(strategy)
        pids = set(coordinator.fetch([coordinator.schedule(slow_pid) for _ in range(12)]))
        self.assertLen(pids - {os.getpid()}, 3)

    @combinations.generate(combinations.combine(mode=["graph", "eager"]))
    def test_variables_take_turns_among_the_servers(self, strategy):
        with strategy.scope():
            variables = [runtime.Variable(n) for n in range(3)]
        self.evaluate([v.initializer for v in variables])
        devices = [f"/job:ps/replica:0/task:{index}/device:CPU:0" for index in (0, 1, 0)]
        self.assertEqual([v.device for v in variables], devices)
        self.assertEqual(self.evaluate(variables), [0, 1, 2])

    def test_a_server_holds_a_variable_until_it_is_dropped(self, strategy):
        with strategy.scope():
            v = runtime.Variable(1)
        server, key = v._cell.task, v._cell.key
        self.assertIn(key, server.call(served_keys))
        del v
        gc.collect()
        self.assertNotIn(key, server.call(served_keys))

    @combinations.generate(combinations.times(WRAPS, combinations.combine(mode=["graph", "eager"])))
    def test_no_update_is_lost(self, strategy, wrap):
        with strategy.scope():
            self.counter = runtime.Variable(0)
        self.evaluate(self.counter.initializer)
        coordinator = runtime.ClusterCoordinator(strategy)
        step = wrap(
            lambda n: {"seen": [strategy.run(self.counter.assign_add, (n,)) for _ in "abcd"]}
        )
        results = [coordinator.schedule(step, args=(np.int32(1),)) for _ in range(50)]
        coordinator.join()
        self.assertTrue(coordinator.done())
        seen = [n for result in coordinator.fetch(results) for n in result["seen"]]
        self.assertCountEqual(seen, range(1, 201))
        self.assertEqual(self.evaluate(self.counter), 200)

    @combinations.generate(WRAPS)
    def test_workers_share_an_optimizer(self, strategy, wrap):
        with strategy.scope():
            v = runtime.Variable(0.0)
            optimizer = strategy_combinations.adagrad_optimizer_keras_v2_fn()
        coordinator = runtime.ClusterCoordinator(strategy)
        step = wrap(lambda: strategy.run(lambda: optimizer.apply_gradients([(2.0, v)])))
        for _ in range(5):
            coordinator.schedule(step).fetch()
        self.assertEqual(optimizer.iterations, 5)
        self.assertAllClose(optimizer.get_slot(v, "accumulator"), 20.1)

    def test_an_error_is_raised_once_and_cancels_the_rest(self, strategy):
        coordinator = runtime.ClusterCoordinator(strategy)
        failed = coordinator.schedule(lambda: (time.sleep(0.2), {}["missing"]))
        rest = [coordinator.schedule(time.sleep, (0.1,)) for _ in range(30)]
        for call in (coordinator.join, failed.fetch):
            with self.assertRaisesRegex(KeyError, "missing"):
                call()
        with self.assertRaisesRegex(runtime.OpError, "Cancelled"):
            rest[-1].fetch()
        self.assertEqual(coordinator.schedule(abs, (-1,)).get(), 1)
        coordinator.join()

    def test_misuse_names_the_fix(self, strategy):
        coordinator, local = runtime.ClusterCoordinator(strategy), runtime.Variable(0)
        with self.assertRaisesRegex(ValueError, "fetch"):
            coordinator.schedule(abs, (coordinator.schedule(abs, (1,)),))
        with self.assertRaisesRegex(runtime.InvalidArgumentError, "strategy's scope"):
            coordinator.schedule(lambda: local.assign_add(1)).fetch()
        with self.assertRaisesRegex(ValueError, "ParameterServerStrategyV2"):
            runtime.ClusterCoordinator(runtime.get_strategy())


class UnjoinedTest(absltest.TestCase):
    def test_an_error_that_nobody_asked_for_fails_its_case(self):
        source = """
            import time
            from absl.testing import absltest
            from combinations import combine, generate
            from strategies import runtime, strategy_combinations

            def fail(seconds=0.2):
                time.sleep(seconds)
                raise KeyError("lost")

            CLUSTER = strategy_combinations.parameter_server_strategy_1worker_2ps_cpu

            @generate(combine(strategy=CLUSTER))
            class Unjoined(absltest.TestCase):
                def test_a_forgotten(self, strategy):
                    runtime.ClusterCoordinator(strategy).schedule(fail, (11,))

                def test_b_fetched(self, strategy):
                    value = runtime.ClusterCoordinator(strategy).schedule(fail)
                    self.assertRaises(KeyError, value.fetch)

                def test_c_joined_in_a_cleanup(self, strategy):
                    coordinator = runtime.ClusterCoordinator(strategy)
                    coordinator.schedule(fail)
                    self.addCleanup(self.assertRaises, KeyError, coordinator.join)

            if __name__ == "__main__":
                absltest.main()
        """
        done = user_runs.run(source)
        self.assertIn("2 passed, 1 failed", done.output)
        self.assertRegex(done.output, "(?s)FAIL: test_a_forgotten.*raised KeyError..lost")

    def test_it_fails_a_function_of_the_runner_too(self):
        spec = multi_process_runner.create_cluster_spec(has_chief=True, num_workers=1, num_ps=1)
        runner = multi_process_runner.MultiProcessRunner(forget_a_failure, spec)
        runner.start()
        self.assertRaisesRegex(AssertionError, "ZeroDivisionError.*never asked", runner.join)


if __name__ == "__main__":
    absltest.main()
