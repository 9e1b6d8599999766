"""Bugs in one seeded random block of the example Flax transformer."""

import contextlib
import random
import unittest
from unittest import mock

import jax
from flax import nnx

import combinations
from examples import jax_flax_test as example
from strategies.strategy_combinations import one_device_strategy
from tools.comparing.jax_verdicts import DATA, FSDP, SHARD_MAP, with_leaf_of
from tools.comparing.planting import around

# What a Linear with each bug does to its input, and to its output.
CHANGES = {
    "scaled_output": (lambda x: x, lambda y: y * 1.25),
    "needless_psum": (lambda x: x, lambda y: jax.lax.psum(y, "shard_map")),
    "doubled_backward": (lambda x: 2 * x - jax.lax.stop_gradient(x), lambda y: y),
}


class Linear(nnx.Linear):
    def __call__(self, x):
        before, after = CHANGES[self.bug]
        return after(super().__call__(before(x)))


def planted(bug, module):
    _, block, name = module.split(".")
    if bug == "unreduced":
        leaf = f"['blocks'][{block}]['{name}']"
        return around(example, "mean_over_devices", lambda f, x: with_leaf_of(x, f(x), leaf))

    def build(transformer, **options):
        model = transformer(**options)
        layer = getattr(model.blocks[int(block)], name)
        if bug == "wrong_epsilon":
            layer.epsilon = 0.1
        elif bug == "stale_weights":
            layer.kernel[...] *= 0.8
        else:
            layer.__class__, layer.bug = Linear, bug
        return model

    return around(example, "Transformer", build)


BUGS = [
    ("scaled_output", "up", DATA, "mixed"),
    ("needless_psum", "down", SHARD_MAP, "mixed"),
    ("doubled_backward", "up", SHARD_MAP, "mixed"),
    ("wrong_epsilon", "mlp_norm", FSDP, "mixed"),
    ("unreduced", "attention_norm", SHARD_MAP, "mixed"),
    ("stale_weights", "down", FSDP, "float32"),
    ("doubled_backward", "down", DATA, "float32"),
    ("wrong_epsilon", "attention_norm", SHARD_MAP, "float32"),
]


def rows():
    for seed, (bug, name, strategy, precision) in enumerate(BUGS):
        module = f"blocks.{random.Random(seed).randrange(example.LAYERS)}.{name}"
        yield from combinations.combine(
            precision=precision, bug=bug, module=module, strategy=strategy
        )


class Layers(unittest.TestCase):
    @combinations.generate(list(rows()))
    @combinations.compare_with(strategy=one_device_strategy, bug=None, module=None)
    def test(self, strategy, precision, bug, module):
        planting = planted(bug, module) if bug else contextlib.nullcontext()
        with planting, mock.patch.object(example, "STEPS", 1):
            example.train(strategy.mesh, precision)
