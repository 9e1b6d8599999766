"""Which names are read, as what, and how the others are refused."""

import contextlib
import tracemalloc

from absl.testing import absltest, parameterized
from hypothesis import given
from hypothesis import strategies as st

import device
from device import DeviceSpec
from tests.test_device import spellings
from tests.test_device.spellings import fields_of, seeded


class ReadTest(parameterized.TestCase):
    @parameterized.parameters(
        ("", ""),
        (None, ""),
        ("/", ""),
        ("gpu", "/device:GPU:*"),
        ("/gpu:0/task:01/job:a", "/job:a/task:1/device:GPU:0"),
        ("/job:a/job:b", "/job:b"),
        ("/device:cpu:0", "/device:CPU:0"),
        ("/device:tpu:0", "/device:tpu:0"),
        ("/physical_device:GPU:0", "/device:GPU:0"),
        ("/device:GPU", "/device:GPU:*"),
        ("/job:a/replica:*/task:*", "/job:a"),
        ("cuda", "/device:GPU:*"),
        ("cuda:0", "/device:GPU:0"),
        ("/device:CUDA:1", "/device:GPU:1"),
        (" /gpu:0\n", "/device:GPU:0"),
        ("/Job: Worker / TASK: 1", "/job:Worker/task:1"),
        (b"/job:a/gpu:0", "/job:a/device:GPU:0"),
    )
    def test_spelling(self, name, canonical):
        self.assertEqual(device.canonical_name(name), canonical)

    @seeded
    @given(spellings.names())
    def test_every_spelling_gives_its_fields(self, drawn):
        name, fields = drawn
        for spelling in (name, f" {name} ", name.encode()):
            self.assertEqual(fields_of(DeviceSpec.from_string(spelling)), fields)

    @seeded
    @given(spellings.jumbles | st.text(max_size=20))
    def test_any_text_is_refused_or_survives_a_round_trip(self, text):
        try:
            spec = DeviceSpec.from_string(text)
        except ValueError as error:
            self.assertStartsWith(str(error), "Bad device name")
            # A space takes the name off the parser's fast path, which must not be the stricter.
            self.assertRaises(ValueError, DeviceSpec.from_string, f" {text}")
        else:
            self.assertEqual(DeviceSpec.from_string(spec.to_string()), spec)
            self.assertEqual(DeviceSpec.from_string(f" {text}"), spec)


class RefuseTest(parameterized.TestCase):
    @parameterized.parameters(
        (":0", "no field name or device_type"),
        ("/:junk", "no field name or device_type"),
        ("/device::0", "device_type must"),
        ("/device:0", "device_type must"),
        ("/device", "device_type must"),
        ("/job:", "job must"),
        ("/job:agpu:0", "job must"),
        ("/task", "task must"),
        ("/task:1_0", "task must"),
        ("/task:1.9", "task must"),
        ("/task:\N{ARABIC-INDIC DIGIT ONE}", "task must"),
        ("/task:\N{SUPERSCRIPT TWO}", "task must"),
        ("/replica:foo", "replica must .*invalid literal for int"),
        ("/gpu:-1", "device_index must"),
        ("/gpu:", "device_index must"),
        ("/gpu:0:1", "device_index must"),
        ("/device:GPU:0:1", "device_index must"),
        ("/bar:muu/baz:2", "Unknown attribute 'bar'"),
        ("/gpu:2/cpu:0", "Cannot specify multiple device"),
        ("/gpu:2/cpu:0", "Multiple device types are not allowed"),
        ("/cpu:0/device:GPU:2", "Multiple device types are not allowed"),
        (b"/job:\xff", "not UTF-8"),
    )
    def test_malformed_name(self, name, message):
        with self.assertRaisesRegex(ValueError, message):
            device.check_valid(name)

    @parameterized.parameters((0,), (["/gpu:0"],), (1.5,))
    def test_what_is_not_text(self, name):
        with self.assertRaisesRegex(TypeError, f"not {type(name).__name__}"):
            DeviceSpec.from_string(name)

    def test_length_limit(self):
        longest = "/job:".ljust(4096, "a")
        self.assertEqual(device.canonical_name(longest), longest)
        with self.assertRaisesRegex(ValueError, "at most 4,096 characters. This one has 4,097"):
            device.check_valid(longest + "a")

    @parameterized.product(prefix=["", "/task:", "/gpu:0/device:"], length=[4000, 10**7])
    def test_messages_are_brief(self, prefix, length):
        with self.assertRaises(ValueError) as caught:
            device.check_valid(prefix + "x" * length)
        self.assertLess(len(str(caught.exception)), 500)


class MemoryTest(parameterized.TestCase):
    @parameterized.parameters((30_000, 1), (4000, 4000))
    def test_distinct_names_are_not_kept(self, count, length):
        scope = DeviceSpec(device_type="GPU")
        with contextlib.ExitStack() as stack:
            tracemalloc.start()
            stack.callback(tracemalloc.stop)
            for task in range(count):
                name = f"/job:{'j' * length}/task:{task}"
                scope.make_merged_spec(DeviceSpec.from_string(name)).to_string()
                device.merge_device(name)
            _, peak = tracemalloc.get_traced_memory()
        self.assertLess(peak, 5_000_000)


if __name__ == "__main__":
    absltest.main()
