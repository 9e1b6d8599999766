import numpy as np
from absl.testing import absltest

from strategies import strategy_combinations as fixtures
from strategies.test_util import assert_close
from tests import frameworks
from tests.test_strategies.assertions import Case, on

jax, optax = map(frameworks.need, ["jax", "optax"])
frameworks.check_installed("flax")
struct = frameworks.need("flax.struct")
train_state = frameworks.need("flax.training.train_state")
nnx = frameworks.need("flax.nnx")
P = jax.sharding.PartitionSpec


@struct.dataclass
class Layer:
    weight: object
    width: int = struct.field(pytree_node=False, default=1)


@jax.tree_util.register_pytree_node_class
class Scaled:
    def __init__(self, value, scale):
        self.value, self.scale = value, scale

    def tree_flatten(self):
        return (self.value,), self.scale

    @classmethod
    def tree_unflatten(cls, scale, children):
        return cls(*children, scale)


class JaxTest(Case):
    @on(fixtures.jax_backend)
    def test_states(self, strategy):
        def state(weight):
            params = {"w": jax.numpy.full(2, weight)}
            return train_state.TrainState.create(apply_fn=abs, params=params, tx=optax.adam(0.1))

        self.same(state(1.0), state(1.0))
        self.assertAllClose(state(1.0), state(1.001), rtol=0.01)
        self.differ(state(1.0), state(1.001), r"at \.params\['w'\]")
        stepped = state(1.0).apply_gradients(grads={"w": jax.numpy.ones(2)})
        with self.assertRaisesRegex(AssertionError, r"(?s)\.step.*\.opt_state\[0\]\.mu\['w'\]"):
            assert_close(stepped, state(1.0))
        self.assertAllClose(Layer(1.0), Layer(1.001), atol=0.01)
        self.differ(Layer(1.0, width=1), Layer(1.0, width=2), r"at \.width")
        self.same(Scaled(1.0, 2), Scaled(1.0, 2))
        self.differ(Scaled(1.0, 2), Scaled(1.0, 3), "static")
        first, again, other = (nnx.Linear(2, 2, rngs=nnx.Rngs(seed)) for seed in (0, 0, 1))
        self.same(nnx.state(first), nnx.state(again))
        self.differ(nnx.state(first), nnx.state(other), "kernel")
        if hasattr(nnx, "Pytree"):  # Before that, JAX does not look into a module.
            self.same([first], [again])
            self.differ(first, other, "kernel")

    @on(fixtures.jax_backend)
    def test_keys_take_no_tolerance(self, strategy):
        key = jax.random.key
        self.same({"key": key(0)}, {"key": key(0)})
        self.assertRaises(AssertionError, self.assertAllClose, key(0), key(1), atol=5)
        self.assertRaises(AssertionError, assert_close, key(0), key(1), atol=5)
        self.differ(key(0, impl="rbg"), key(0, impl="unsafe_rbg"), "dtypes differ")

    @on(fixtures.jax_backend)
    def test_bfloat16_of_any_framework(self, strategy):
        torch, tf = map(frameworks.need, ["torch", "tensorflow"])
        ours = jax.numpy.array([1, 300], "bfloat16")
        theirs = torch.tensor([1, 300], dtype=torch.bfloat16, requires_grad=True)
        self.same([theirs, theirs[0], tf.constant([1, 300], tf.bfloat16)], [ours, ours[0], ours])
        self.differ(theirs, ours * 2, "600")
        assert_close(theirs, ours, check_dtypes=True)
        assert_close(theirs, np.float32([1.01, 301]))
        for dtype in (torch.bfloat16, jax.numpy.bfloat16, tf.bfloat16, ours.dtype):
            assert_close(theirs, ours * 1.25, rtol={dtype: 0.3})
        self.same(theirs.to(torch.float8_e5m2), ours.astype("float8_e5m2"))

    @on(
        fixtures.jax_backend,
        [fixtures.mirrored_strategy_with_two_cpus, fixtures.multi_worker_mirrored_2x1_cpu],
    )
    def test_distributed_arrays(self, strategy):
        def on_mesh(spec):
            index = lambda: jax.lax.axis_index(strategy.axis_name)[None]  # noqa: E731
            options = {"in_specs": (), "out_specs": spec, "check_vma": False}
            return jax.jit(jax.shard_map(index, mesh=strategy.mesh, **options))()

        self.same(on_mesh(P(strategy.axis_name)), [0, 1])
        with strategy.scope():
            self.differ(on_mesh(P(strategy.axis_name)), [0, 0], "values differ")
        drifted = on_mesh(P())
        if jax.process_count() == 1:
            self.assertRaisesRegex(AssertionError, "on replica 1", assert_close, drifted, [0])
        self.assertRaisesRegex(TypeError, "reduce", assert_close, strategy.run(lambda: 1), 1)
        self.assertRaisesRegex(TypeError, "outside", jax.jit(lambda x: assert_close(x, 1)), 1)


if __name__ == "__main__":
    absltest.main()
