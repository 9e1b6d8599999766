"""Suites on PyTorch's own harnesses. A test's name starts with the verdict that it has there."""

_IMPORTS = """
import os, pathlib, sys, time, unittest, warnings
import torch
import torch.distributed as dist
from torch.testing._internal import common_distributed as harness, common_utils

def join(test):
    dist.init_process_group(
        "gloo", init_method=f"file://{test.file_name}", rank=test.rank, world_size=test.world_size
    )

def total(value):
    tensor = torch.tensor(value)
    dist.all_reduce(tensor)
    return tensor.item()

class Base(harness.MultiProcessTestCase):
    world_size = 2

    def setUp(self):
        super().setUp()
        self._spawn_processes()
"""

VERDICTS = f"""{_IMPORTS}
from unittest import mock
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard
from torch.testing._internal import common_fsdp
from torch.testing._internal.distributed._tensor.common_dtensor import DTensorTestBase, with_comms
from combinations import combine, generate

SEEN = []

@common_utils.instantiate_parametrized_tests
class PerTest(Base):
    @common_utils.parametrize("value", [1, 2])
    def test_passed_in_new_processes(self, value):
        SEEN.append(value)
        join(self)
        self.assertEqual((SEEN, total(value)), ([value], 2 * value))

    @generate(combine(value=[3]))
    def test_passed_generated(self, value):
        join(self)
        self.assertEqual(total(value), 6)

    def test_failed_on_rank_1(self):
        join(self)
        assert self.rank == 0, "only rank 0 has a loss"
        dist.barrier()

    @unittest.expectedFailure
    def test_expected_failure(self):
        self.assertEqual(self.rank, 0)

    @harness.skip_if_lt_x_gpu(8)
    def test_skipped_by_exit_code(self):
        raise AssertionError

    def test_passed_though_rank_1_skips(self):
        if self.rank:
            self.skipTest("The harness asks only rank 0.")

    def test_passed_with_the_error_of_torchs_own_check(self):
        dist.set_debug_level(dist.DebugLevel.DETAIL)
        join(self)
        with self.assertRaisesRegex(RuntimeError, "SequenceNumber"):
            total([1.0] * (self.rank + 1))

    def test_passed_with_the_harnesss_settings_of_the_compiler(self):
        is_on = getattr(torch._dynamo.config, "nested_graph_breaks", False)
        self.assertEqual(is_on, hasattr(harness, "_run_with_nested_graph_breaks"))

    def test_passed_after_a_peer_has_exited(self):
        join(self)
        dist.barrier()
        if self.rank:
            time.sleep(0.2)
            os._exit(0)
        with self.assertRaises(RuntimeError):
            total(1)

class SetUp(harness.DistributedTestBase):
    world_size = 3

    def setUp(self):
        self.is_set_up = True
        torch.set_default_dtype(torch.float64)
        self.addCleanup(torch.set_default_dtype, torch.float32)
        with mock.patch.dict(os.environ, AT_SPAWN="1"):
            super().setUp()

    def test_passed_with_only_the_variables_of_the_main_process(self):
        warnings.warn("No error in a rank.", FutureWarning)
        self.assertEqual(self.create_pg("cpu").size(), 3)
        self.assertEqual(os.environ["AT_SPAWN"], "1")
        self.assertIs(torch.get_default_dtype(), torch.float32)
        self.assertFalse(hasattr(self, "is_set_up"))

class Sharded(DTensorTestBase):
    world_size = 2

    def init_pg(self, *args):
        SEEN.append("init_pg")
        super().init_pg(*args)

    @with_comms
    def test_passed(self):
        part = DTensor.from_local(torch.tensor([self.rank]), self.build_device_mesh(), [Shard(0)])
        self.assertEqual((part.full_tensor().tolist(), SEEN), ([0, 1], ["init_pg"]))

class Fsdp(common_fsdp.FSDPTest):
    world_size = 2

    @classmethod
    def _run(cls, *args, **kwargs):
        # The harness skips without an accelerator for each rank, though it runs well on gloo.
        with mock.patch.object(torch.accelerator, "device_count", lambda: cls.world_size):
            super()._run(*args, **kwargs)

    def test_passed(self):
        layer = fully_shard(torch.nn.Linear(3, 4), mesh=init_device_mesh("cpu", (2,)))
        if torch.__version__ < "2.9":  # Its gloo sums, whatever op it is given.
            layer.set_force_sum_reduction_for_comms(True)
        layer(torch.full((1, 3), float(self.rank))).sum().backward()
        self.assertEqual(layer.weight.grad.to_local(), torch.full((2, 3), 0.5))

    @harness.skip_if_lt_x_gpu(8)
    def test_skipped(self):
        raise AssertionError

class Exits(Base):
    world_size = 1

    def setUp(self):
        super().setUp()
        self.special_return_code_checks[self.test_passed.__wrapped__] = 3

    def test_passed(self):
        os._exit(3)

if hasattr(harness, "MultiProcContinuousTest"):
    class Continuous(harness.MultiProcContinuousTest):
        world_size = 2

        @classmethod
        def backend_str(cls, *device_type):
            return "gloo"

        def test_1_passed(self):
            SEEN.append(total(1))

        @harness.skip_if_lt_x_gpu(8)
        def test_2_skipped(self):
            raise AssertionError

        def test_3_passed_in_the_same_processes(self):
            self.assertEqual((SEEN, self.pg.size()), ([2], 2))
            self.assertEqual(os.environ["LOCAL_RANK"], str(self.rank))

        def test_4_failed(self):
            self.assertEqual(self.rank, 0)

        def test_5_skipped_after_a_failure(self):
            pass
"""

# PyTorch's own harness would wait for its timeout, or pass by luck.
GAINS = f"""{_IMPORTS}
import combinations
from strategies import strategy_combinations

class Gains(Base):
    def test_failed_deadlock(self):
        join(self)
        dist.recv(torch.zeros(1), 1 - self.rank)

    def test_failed_mismatch(self):
        join(self)
        total([1.0] * (self.rank + 1))

    def test_failed_race(self):
        file = pathlib.Path(self.file_name)
        if self.rank == 0:
            file.write_text("saved")
        self.assertEqual(file.read_text(), "saved")

    @combinations.generate(combinations.combine(strategy=[strategy_combinations.topology(2)]))
    def test_failed_with_a_strategy(self, strategy):
        pass

if __name__ == "__main__":
    common_utils.run_tests()
"""
