"""Bugs to plant in the example Flax transformer."""

import contextlib
import unittest
from unittest import mock

import jax
import jax.numpy as jnp

import combinations
from examples import jax_flax_test as example
from strategies.strategy_combinations import one_device_strategy, topology
from tools.comparing.planting import around, rows

DATA, FSDP, SHARD_MAP = (topology(mesh={axis: 4}) for axis in ("data", "fsdp", "shard_map"))
PRECISIONS = list(example.DTYPES)
LEAF = "['blocks'][0]['mlp_norm']['scale']"


def with_leaf_of(other, tree, leaf=LEAF):
    def pick(path, own, theirs):
        return theirs if leaf in jax.tree_util.keystr(path) else own

    return jax.tree.map_with_path(pick, tree, other)


def zeroed(gradients_of, *args):
    found = gradients_of(*args)
    return with_leaf_of(jax.tree.map(jnp.zeros_like, found), found)


def summed_norm(clipped, gradients):
    """As if four devices had added up equal squares."""
    return jax.tree.map(lambda x: x / 2, clipped(gradients))


def same_data(gradients_of, model, rows, mesh):
    return gradients_of(model, jnp.tile(rows[: len(rows) // 4], (4, 1)), mesh)


BUGS = {
    "none": contextlib.nullcontext,
    "zeroed": lambda: around(example, "gradients_of", zeroed),
    "norm": lambda: around(example, "clipped", summed_norm),
    "loss": lambda: around(example, "loss_of", lambda f, *args: f(*args) * 1.05),
    "data": lambda: around(example, "gradients_of", same_data),
    "unreduced": lambda: around(example, "mean_over_devices", lambda f, x: with_leaf_of(x, f(x))),
}
ANYWHERE = ["zeroed", "norm", "loss", "data"]


class Verdicts(unittest.TestCase):
    @combinations.generate(
        rows([DATA, FSDP], PRECISIONS, ANYWHERE)
        + rows(SHARD_MAP, PRECISIONS, [*ANYWHERE, "unreduced"])
    )
    @combinations.compare_with(strategy=one_device_strategy, bug="none")
    def test(self, strategy, precision, bug, steps):
        with BUGS[bug](), mock.patch.object(example, "STEPS", steps):
            example.train(strategy.mesh, precision)
