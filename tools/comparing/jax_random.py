"""Correct random models on JAX: five steps of Adam, with accumulation and clipping."""

import random
import unittest

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import NamedSharding, PartitionSpec

import combinations
from strategies.strategy_combinations import one_device_strategy, topology
from tools.comparing.planting import RANDOM_MODELS

VOCABULARY = 31


def normalized(x):
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt(jnp.square(wide).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype)


def attention(x, first, second):
    return jax.nn.softmax(x @ first @ x.mT / x.shape[-1] ** 0.5) @ x @ second


def perceptron(activation):
    return lambda x, first, second: activation(x @ first) @ second


BLOCKS = [attention, attention, *map(perceptron, [jax.nn.relu, jax.nn.gelu, jnp.tanh])]


def train(mesh, seed):
    chance, numbers = random.Random(seed), np.random.default_rng(seed)
    width, blocks = chance.choice([8, 16, 32]), chance.choices(BLOCKS, k=chance.randint(1, 3))
    computed, kept = chance.choice([("float32",) * 2, ("bfloat16", "float32"), ("bfloat16",) * 2])
    shapes = {"embed": (VOCABULARY, width), "head": (width, VOCABULARY)}
    shapes |= {f"{i}.{k}": (width, width) for i in range(len(blocks)) for k in "ab"}
    weights = {
        k: (numbers.normal(size=v) / width**0.5).astype(jnp.dtype(kept)) for k, v in shapes.items()
    }
    batches = numbers.integers(VOCABULARY, size=(5, chance.randint(1, 2), 12, chance.randint(4, 9)))
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adamw(1e-3))
    whole, split = PartitionSpec(), PartitionSpec("replicas")

    def loss_of(weights, rows):
        own = jax.tree.map(lambda x: x.astype(computed), weights)
        x = own["embed"][rows[:, :-1]]
        for i, block in enumerate(blocks):
            x += block(normalized(x), own[f"{i}.a"], own[f"{i}.b"])
        logits = (x @ own["head"]).astype(jnp.float32)
        return optax.softmax_cross_entropy_with_integer_labels(logits, rows[:, 1:]).mean()

    @jax.shard_map(mesh=mesh, in_specs=(whole, split), out_specs=whole, check_vma=False)
    def by_hand(weights, rows):
        return jax.lax.pmean(jax.value_and_grad(loss_of)(weights, rows), "replicas")

    def automatic(weights, rows):
        rows = jax.lax.with_sharding_constraint(rows, NamedSharding(mesh, split))
        return jax.value_and_grad(loss_of)(weights, rows)

    gradients_of = chance.choice([by_hand, automatic])

    @jax.jit
    def step(weights, state, batch):
        each = jax.lax.map(lambda rows: gradients_of(weights, rows), batch)
        loss, gradients = jax.tree.map(lambda x: x.mean(0), each)
        updates, state = optimizer.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state, loss, gradients

    weights, state = jax.device_put((weights, optimizer.init(weights)), NamedSharding(mesh, whole))
    for batch in batches:
        weights, state, loss, gradients = step(weights, state, batch)
        combinations.record("loss", loss)
        combinations.record("gradients", gradients)
    combinations.record("weights", weights)


class Random(unittest.TestCase):
    @combinations.generate(
        combinations.combine(strategy=topology(devices=4), seed=[*RANDOM_MODELS[::2]])
        + combinations.combine(strategy=topology(devices=3), seed=[*RANDOM_MODELS[1::2]])
    )
    @combinations.compare_with(strategy=one_device_strategy)
    def test(self, strategy, seed):
        train(strategy.mesh, seed)
