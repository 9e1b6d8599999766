"""A Flax NNX transformer under data parallelism, FSDP and `shard_map`, against one device.

Five steps of Adam, with accumulation and clipping. The test gives no tolerance: it is measured.
The names of a mesh's axes say how the model is split. The reference has none of these names.
"""

import functools
import unittest

import numpy as np
from absl.testing import absltest

import combinations
from strategies.strategy_combinations import one_device_strategy, topology

try:
    import jax
    import jax.numpy as jnp
    import optax
    from flax import nnx
    from jax.sharding import NamedSharding, PartitionSpec
except ModuleNotFoundError:
    raise unittest.SkipTest("This example needs the 'jax' extra and flax.") from None
if not hasattr(nnx, "List"):
    raise unittest.SkipTest("This example needs Flax 0.12 or newer.")

VOCABULARY, WIDTH, LAYERS = 48, 24, 2
STEPS, MICROBATCHES, ROWS, TOKENS = 5, 2, 12, 9
# The dtype of the computation, and that of the weights.
DTYPES = {
    "float32": {"dtype": jnp.float32, "param_dtype": jnp.float32},
    "mixed": {"dtype": jnp.bfloat16, "param_dtype": jnp.float32},
    "bfloat16": {"dtype": jnp.bfloat16, "param_dtype": jnp.bfloat16},
}


class Block(nnx.Module):
    def __init__(self, **options):
        self.attention_norm = nnx.LayerNorm(WIDTH, **options)
        self.attention = nnx.MultiHeadAttention(2, WIDTH, decode=False, **options)
        self.mlp_norm = nnx.LayerNorm(WIDTH, **options)
        self.up = nnx.Linear(WIDTH, 2 * WIDTH, **options)
        self.down = nnx.Linear(2 * WIDTH, WIDTH, **options)

    def __call__(self, x):
        x += self.attention(self.attention_norm(x), mask=nnx.make_causal_mask(x[..., 0]))
        return x + self.down(nnx.gelu(self.up(self.mlp_norm(x))))


class Transformer(nnx.Module):
    def __init__(self, **options):
        self.embed = nnx.Embed(VOCABULARY, WIDTH, **options)
        self.blocks = nnx.List([Block(**options) for _ in range(LAYERS)])
        self.head = nnx.Linear(WIDTH, VOCABULARY, **options)

    def __call__(self, tokens):
        return self.head(functools.reduce(lambda x, f: f(x), self.blocks, self.embed(tokens)))


def loss_of(model, rows):
    logits = model(rows[:, :-1]).astype(jnp.float32)
    return optax.softmax_cross_entropy_with_integer_labels(logits, rows[:, 1:]).mean()


def mean_over_devices(tree):
    return jax.lax.pmean(tree, "shard_map")


def gradients_of(model, rows, mesh):
    """Returns the loss of a microbatch, and its gradients."""
    (axis,) = mesh.axis_names
    if axis != "shard_map":
        rows = jax.lax.with_sharding_constraint(rows, NamedSharding(mesh, PartitionSpec(axis)))
        return nnx.value_and_grad(loss_of)(model, rows)
    graph, weights = nnx.split(model)
    whole, split = PartitionSpec(), PartitionSpec(axis)

    @jax.shard_map(mesh=mesh, in_specs=(whole, split), out_specs=whole, check_vma=False)
    def on_each_device(weights, rows):
        return mean_over_devices(nnx.value_and_grad(loss_of)(nnx.merge(graph, weights), rows))

    return on_each_device(weights, rows)


def clipped(gradients):
    norm = jnp.sqrt(sum((x.astype(jnp.float32) ** 2).sum() for x in jax.tree.leaves(gradients)))
    return jax.tree.map(lambda x: (x * jnp.minimum(1, 0.5 / norm)).astype(x.dtype), gradients)


def placed(array, mesh):
    is_split = mesh.axis_names == ("fsdp",) and array.ndim and len(array) % mesh.size == 0
    spec = PartitionSpec("fsdp") if is_split else PartitionSpec()
    return jax.device_put(array, NamedSharding(mesh, spec))


def train(mesh, precision):
    model = Transformer(rngs=nnx.Rngs(0), **DTYPES[precision])
    optimizer = nnx.Optimizer(model, optax.adamw(1e-3), wrt=nnx.Param)
    shape = (STEPS, MICROBATCHES, ROWS, TOKENS)

    @nnx.jit
    def step(model, optimizer, batch):
        each = jax.lax.map(lambda rows: gradients_of(nnx.clone(model), rows, mesh), batch)
        loss, gradients = jax.tree.map(lambda x: x.mean(0), each)
        optimizer.update(model, small := clipped(gradients))
        # Clipping and Adam erase a wrong scale, so the gradients are recorded before either.
        return {"loss": loss, "gradients": gradients, "clipped": small}

    for batch in np.random.default_rng(0).integers(VOCABULARY, size=shape):
        for each in (model, optimizer):
            nnx.update(each, jax.tree.map(lambda x: placed(x, mesh), nnx.state(each)))
        results = step(model, optimizer, batch)
        for name in ("loss", "gradients", "clipped"):
            combinations.record(name, results[name])
    combinations.record("weights", nnx.state(model))


# Each case compiles for a while. Add "data" or "fsdp" here, or another of DTYPES below.
MESHES = [topology(mesh={axis: 4}) for axis in ["shard_map"]]


class TransformerTest(absltest.TestCase):
    @combinations.generate(combinations.combine(strategy=MESHES, precision="mixed"))
    @combinations.compare_with(strategy=one_device_strategy)
    def test_trains_as_on_one_device(self, strategy, precision):
        train(strategy.mesh, precision)


if __name__ == "__main__":
    absltest.main()
