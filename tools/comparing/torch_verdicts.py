"""Bugs to plant in the example Llama."""

import contextlib
import unittest
from unittest import mock

import torch

import combinations
from examples import torch_llama_test as example
from strategies.strategy_combinations import one_device_strategy, topology
from tools.comparing.planting import around, rows

DDP, FSDP = (topology(3, mesh={axis: 3}) for axis in ("ddp", "fsdp"))
TP, PIPELINE = (topology(2, mesh={axis: 2}) for axis in ("tp", "pp"))
BOTH = topology(4, mesh={"fsdp": 2, "tp": 2})
PRECISIONS = ["float32", "autocast", "bfloat16"]
LEAF = "model.layers.1.post_attention_layernorm.weight"


def unreduced(parallelize, llama, mesh, precision):
    llama._ddp_params_and_buffers_to_ignore = [LEAF]
    if precision == "fsdp_mixed":  # FSDP does not cast what it ignores.
        llama.get_submodule(LEAF.removesuffix(".weight")).bfloat16()
    ignored = {llama.get_parameter(LEAF)}
    with around(example.fsdp, "fully_shard", lambda f, x, **k: f(x, ignored_params=ignored, **k)):
        return parallelize(llama, mesh, precision)


def zeroed(parallelize, llama, mesh, precision):
    backward = parallelize(llama, mesh, precision)

    def then_zero(batch):
        backward(batch)
        if LEAF in dict(llama.named_parameters()):
            llama.get_parameter(LEAF).grad.zero_()

    return then_zero


def local_norm(norm_of, gradients, mesh):
    """Each rank takes the norm of its own shards. Under DDP it adds up equal squares."""
    parts = [x.to_local() if hasattr(x, "to_local") else x for x in gradients]
    copies = mesh.size() if "ddp" in mesh.mesh_dim_names else 1
    return torch.sqrt(copies * sum(x.float().square().sum() for x in parts))


BUGS = {
    "none": contextlib.nullcontext,
    "zeroed": lambda: around(example, "parallelize", zeroed),
    "norm": lambda: around(example, "norm_of", local_norm),
    "loss": lambda: around(example, "loss_of", lambda f, *args: f(*args) * 1.05),
    "data": lambda: around(example, "share_of", lambda f, x, mesh: x[: len(f(x, mesh))]),
    "unreduced": lambda: around(example, "parallelize", unreduced),
}
ANYWHERE = ["zeroed", "norm", "loss"]
OF_DATA = [*ANYWHERE, "data", "unreduced"]


class Verdicts(unittest.TestCase):
    @combinations.generate(
        rows([TP, PIPELINE], PRECISIONS, ANYWHERE)
        + rows([DDP, FSDP, BOTH], PRECISIONS, OF_DATA)
        + rows([FSDP, BOTH], "fsdp_mixed", OF_DATA)
    )
    @combinations.compare_with(strategy=one_device_strategy, bug="none")
    def test(self, strategy, precision, bug, steps):
        with BUGS[bug](), mock.patch.object(example, "STEPS", steps):
            example.train(strategy.mesh, precision)
