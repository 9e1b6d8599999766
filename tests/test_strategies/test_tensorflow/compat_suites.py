"""Test files in the styles of real suites. They know TensorFlow's names, and none of ours."""

# Runs on TensorFlow's own machinery too. Each test prints what it was given.
IDIOMS = """
import contextlib, functools
import tensorflow.compat.v2 as tf
from absl.testing import parameterized
from tensorflow.python.distribute import combinations, strategy_combinations
from tensorflow.python.framework import combinations as framework
from tensorflow.python.framework import test_combinations, test_util

inline = tf.__internal__.test.combinations
COLOURS = []

def note(self, *values):
    print("\\nSAW", self._testMethodName, tf.executing_eagerly(), COLOURS, *values, flush=True)

@contextlib.contextmanager
def painted(colour):
    COLOURS.append(colour)
    yield
    COLOURS.pop()

class Colour(inline.TestCombination):
    def should_execute_combination(self, kwargs):
        return kwargs.get("colour") != "mauve", "No mauve."

    def context_managers(self, kwargs):
        return [painted(kwargs.pop("colour"))] if "colour" in kwargs else []

    def parameter_modifiers(self):
        return [inline.OptionalParameter("colour")]

generate = functools.partial(
    inline.generate, test_combinations=inline.generate.keywords["test_combinations"] + (Colour(),))

class Methods(tf.test.TestCase, parameterized.TestCase):
    @generate(inline.combine(mode=["graph", "eager"], colour=["red", "mauve"]))
    def test_more_hooks(self):
        note(self)

    @test_combinations.generate(test_combinations.combine(mode="fan_in", tf_api_version=1))
    def test_no_hooks(self, mode, tf_api_version):
        note(self, mode, tf_api_version)

    @test_combinations.generate(
        test_combinations.combine(mode="graph"), (framework.EagerGraphCombination(),))
    def test_a_hook_that_is_not_replaced(self):
        note(self)

    @framework.generate(framework.combine(tf_api_version=[1, 2], required_gpus=64))
    def test_no_hardware_hook(self, required_gpus):
        note(self, required_gpus)

    @combinations.generate(combinations.combine(
        distribution=[
            strategy_combinations.default_strategy,
            tf.__internal__.distribute.combinations.one_device_strategy,
            tf.distribute.get_strategy(),
            combinations.NamedDistribution("Own", lambda: tf.distribute.OneDeviceStrategy("cpu")),
            combinations.NamedDistribution("Big", lambda: None, required_gpus=64),
        ],
        function=[combinations.tf_function, combinations.no_tf_function]))
    def test_strategies(self, distribution, function):
        note(self, type(distribution), bool(function(tf.executing_eagerly)()))

    @combinations.generate(combinations.combine(x=[1, 2]))
    def test_one_fails(self, x):
        self.assertEqual(x, 1)

@generate(inline.combine(mode=["graph", "eager"], colour="blue"))
class WholeClass(tf.test.TestCase, parameterized.TestCase):
    def test_plain(self):
        note(self)

    @parameterized.parameters((1, 2), (3, 4))
    def test_positional(self, a, b):
        note(self, a, b)

    @parameterized.named_parameters(("in", "fan_in"), ("out", "fan_out"))
    def test_own_mode(self, mode):
        note(self, mode)

    @parameterized.parameters({"colour": "own"})
    def test_own_colour(self, colour):
        note(self, colour)

    @inline.generate(inline.combine(x=[1, 2]))
    def test_product(self, x):
        note(self, x)

    @inline.generate(inline.combine(mode=["eager"]))
    def test_inner_mode(self, mode):
        note(self, mode)

@inline.generate(inline.combine(tf_api_version=[1, 2]))
class Versions(tf.test.TestCase, parameterized.TestCase):
    @inline.generate(inline.combine(tf_api_version=2))
    def test_both_must_hold(self):
        note(self)

@test_util.run_all_in_graph_and_eager_modes
@test_util.with_control_flow_v2
@generate(inline.combine(colour=["red", "mauve"]))
class UnderDecorators(tf.test.TestCase, parameterized.TestCase):
    def test_twice(self):
        note(self)

    @test_util.run_v2_only
    def test_decorated(self):
        note(self)

if __name__ == "__main__":
    tf.test.main()
"""

# Imported before `install`, so that its values are TensorFlow's own.
EARLY_HELPER = """
import tensorflow as tf
from tensorflow.python.distribute import combinations, strategy_combinations

MATRIX = combinations.combine(
    strategy=[
        strategy_combinations.multi_worker_mirrored_2x1_cpu,
        combinations.NamedDistribution("Own", lambda: tf.distribute.OneDeviceStrategy("cpu")),
    ],
    function=combinations.tf_function,
)
"""

# The test takes nothing from TensorFlow itself, and its helper is all that a worker has to go by.
HELPER = """
import tensorflow as tf

combinations = tf.__internal__.distribute.combinations
combine = tf.__internal__.test.combinations.combine
runner = tf.compat.v2.__internal__.distribute.multi_process_runner

def count_replicas(strategy):
    assert isinstance(strategy, tf.distribute.Strategy), strategy
    return int(strategy.reduce("SUM", strategy.run(lambda: tf.constant(1)), axis=None))

def meet(offset):
    runner.get_barrier().wait()
    return tf.distribute.cluster_resolver.TFConfigClusterResolver().task_id + offset
"""

WORKERS = """
import functools
from absl import flags
from absl.testing import parameterized
import early_helper, helper

flags.DEFINE_integer("size", 0, "A flag of the program's own.")
combinations = helper.combinations
if combinations.in_main_process():
    combinations.env().word = "hello"

def wrap_each(cls):
    for name, method in list(vars(cls).items()):
        if name.startswith("test"):
            setattr(cls, name, lambda self, method=method: method(self))
    return cls

class Case(parameterized.TestCase):
    @combinations.generate(helper.combine(
        strategy=combinations.multi_worker_mirrored_2x1_cpu))
    def test_workers(self, strategy):
        self.assertFalse(combinations.in_main_process())
        self.assertEqual((combinations.env().word, flags.FLAGS.size), ("hello", 7))
        self.assertEqual(helper.count_replicas(strategy), 2)

    @combinations.generate(early_helper.MATRIX)
    def test_tensorflows_own_values(self, strategy, function):
        self.assertEqual(helper.count_replicas(strategy), 2 - combinations.in_main_process())
        self.assertEqual(function(lambda: 3)().numpy(), 3)

    def test_runner(self):
        spec = helper.runner.create_cluster_spec(num_workers=2)
        self.assertEqual(helper.runner.run(helper.meet, spec, args=[10]).return_value, [10, 11])

@wrap_each
@combinations.generate(helper.combine(strategy=combinations.multi_worker_mirrored_2x1_cpu))
class Wrapped(parameterized.TestCase):
    def test_fails_in_the_workers(self, strategy):
        self.fail(f"{helper.count_replicas(strategy)} replicas got here")

if __name__ == "__main__":
    helper.runner.test_main()
"""

TEST_UTIL_MAIN = """
import tensorflow as tf
from tensorflow.python.distribute import multi_process_runner, test_util

class Case(tf.test.TestCase):
    def test_set_up(self):
        self.assertLen(tf.config.list_logical_devices("CPU"), 2)
        self.assertFalse(tf.__internal__.tf2.enabled())
        self.assertTrue(tf.executing_eagerly())

    def test_the_rest_is_tensorflows(self):
        for name in (test_util.gather, multi_process_runner.manager):
            self.assertStartsWith(name.__module__, "tensorflow.")

    def test_its_manager_reaches_our_workers(self):
        queue = multi_process_runner.manager().Queue()
        multi_process_runner.run(lambda: queue.put(tf.add(1, 2).numpy()), {"worker": ["", ""]})
        self.assertEqual([queue.get(timeout=5) for _ in range(2)], [3, 3])

if __name__ == "__main__":
    test_util.main(enable_v2_behavior=False)
"""
