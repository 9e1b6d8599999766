"""Every GPU fixture computes on a GPU. `make test-gpu` runs this once for each backend.

Its name keeps it out of `make test`, where each case would import a framework only to skip.
"""

import os

import numpy as np
from absl.testing import absltest

from combinations import NamedDistribution, backend, combine, generate, process_index
from strategies import runtime, test_util
from strategies import strategy_combinations as fixtures

NAMED = [
    fixture
    for fixture in vars(fixtures).values()
    if isinstance(fixture, NamedDistribution)
    and (fixture.required_gpus or fixture.required_physical_gpus)
]
SERVERS = [fixture for fixture in NAMED if fixture.num_ps]
# This one names a device of a cluster that the test would have to start.
REMOTE = [fixtures.one_device_strategy_gpu_on_worker_1]
OTHERS = [fixture for fixture in NAMED if fixture not in SERVERS + REMOTE]
SIZES = [fixtures.topology(*size, device_type="gpu") for size in ((1, 1), (2, 1), (1, 2))]
IS_SIMULATED = os.environ.get("COMBINATIONS_SIMULATE") == "1"


def square(block):
    if backend.current().name == "tensorflow":  # Its `run` leaves a NumPy array as it is.
        import tensorflow as tf

        return tf.square(block)
    return block * block


class GpuTest(test_util.TestCase):
    @generate(combine(strategy=OTHERS + SIZES, mode="eager"))
    def test_a_step_runs_on_the_gpu_and_is_reduced(self, strategy):
        blocks = [np.full((2, 3), n + 1, np.float32) for n in range(strategy.num_replicas_in_sync)]
        values = strategy.experimental_distribute_values_from_function(
            lambda context: blocks[context.replica_id_in_sync_group]
        )
        result = strategy.run(square, args=(values,))
        self.assertAllClose(strategy.reduce("SUM", result, axis=None), np.square(blocks).sum(0))
        self.assertAllClose(strategy.gather(result, axis=0), np.square(np.concatenate(blocks)))
        is_torch = backend.current().name == "torch"  # Its local results are copied to the CPU.
        local = [result] if is_torch else strategy.experimental_local_results(result)
        devices = " ".join(str(getattr(each, "device", "cpu")) for each in local)
        # On PyTorch, the second replica of this fixture is a process that has only a CPU.
        is_cpu_rank = "CPUAndGPU" in self.id() and process_index() > 0
        self.assertRegex(devices.lower(), "cpu" if IS_SIMULATED or is_cpu_rank else "gpu|cuda")

    @generate(combine(strategy=SERVERS, mode="eager"))
    def test_a_scheduled_step_updates_a_variable(self, strategy):
        if backend.current().name == "tensorflow":
            import tensorflow as tf

            library, coordinator = tf, tf.distribute.coordinator.ClusterCoordinator(strategy)
        else:
            library, coordinator = runtime, runtime.ClusterCoordinator(strategy)
        with strategy.scope():
            total = library.Variable(1.0)
        coordinator.schedule(library.function(lambda: strategy.run(lambda: total.assign_add(2.0))))
        coordinator.join()
        self.assertEqual(strategy.num_replicas_in_sync, 1)
        self.assertAllClose(total.read_value(), 3.0)

    @generate(combine(strategy=REMOTE, mode="eager"))
    def test_a_remote_device(self, strategy):
        self.assertEqual(strategy.num_replicas_in_sync, 1)


if __name__ == "__main__":
    absltest.main()
