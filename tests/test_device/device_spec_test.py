"""The two spec classes, and the helpers on top of them."""

import copy
import os
import pickle
import subprocess
import sys
import types

import numpy as np
from absl.testing import absltest, parameterized
from hypothesis import given

import device
from device.device_spec import DeviceSpecV1, DeviceSpecV2
from tests.test_device import spellings
from tests.test_device.spellings import FIELDS, fields_of, seeded

FULL = "/job:ps/replica:1/task:2/device:GPU:3"
BAD_FIELDS = [
    ("task", 1.9),
    ("task", -1),
    ("task", "1_0"),
    ("replica", float("nan")),
    ("replica", float("inf")),
    ("device_index", [0]),
    ("job", ""),
    ("job", "a/b"),
    ("device_type", "GPU:0"),
]


class Labelled(DeviceSpecV2):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.label = "new"


def run_python(source, stdin=b""):
    env = {**os.environ, "PYTHONHASHSEED": "random", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", source]
    return subprocess.check_output(command, input=stdin, env=env, timeout=60).decode().strip()


@parameterized.parameters(DeviceSpecV1, DeviceSpecV2, Labelled)
class EveryClassTest(parameterized.TestCase):
    def test_fields_take_their_stored_form(self, cls):
        spec = cls(12, "1", np.int64(2), "gpu", 3.0)
        self.assertEqual(spec.to_string(), "/job:12/replica:1/task:2/device:GPU:3")
        self.assertEqual([type(each) for each in fields_of(spec)], [str, int, int, str, int])
        self.assertEqual(cls(b"ps", b"1", 2, "cuda", "3").to_string(), FULL)

    def test_a_bad_field_is_named(self, cls):
        for field, value in [*BAD_FIELDS, ("job", "j" * 5000)]:
            with self.assertRaisesRegex(ValueError, f"^{field} m"):
                cls(**{field: value})

    def test_results_keep_the_class(self, cls):
        spec = cls.from_string(FULL)
        for result in (spec, spec.replace(), spec.make_merged_spec(DeviceSpecV2())):
            self.assertIs(type(result), cls)
            self.assertEqual(hasattr(result, "label"), cls is Labelled)

    def test_replace(self, cls):
        spec = cls.from_string(FULL)
        changed = spec.replace(job=None, task=0, device_index=None)
        self.assertEqual(changed.to_string(), "/replica:1/task:0/device:GPU:*")
        self.assertEqual(spec.to_string(), FULL)
        with self.assertRaisesRegex(TypeError, "colour"):
            spec.replace(colour=1)

    def test_zero_wins_a_merge(self, cls):
        merged = cls.from_string(FULL).make_merged_spec(cls(None, 0, 0, None, 0))
        self.assertEqual(merged.to_string(), "/job:ps/replica:0/task:0/device:GPU:0")

    def test_merging_a_name_gives_the_fix(self, cls):
        with self.assertRaisesRegex(TypeError, "from_string"):
            cls().make_merged_spec("/gpu:0")

    def test_equality_is_by_field(self, cls):
        self.assertNotEqual(cls(device_index=0), cls(device_index=1))
        self.assertNotEqual(cls.from_string(FULL), FULL)
        for other in (DeviceSpecV1, DeviceSpecV2):
            self.assertLen({cls.from_string(FULL), other("ps", 1, 2, "GPU", 3)}, 1)

    def test_copies_keep_every_field(self, cls):
        spec = cls(job="a", device_index=4)
        pickles = [pickle.loads(pickle.dumps(spec, protocol)) for protocol in range(6)]
        for clone in (copy.copy(spec), copy.deepcopy(spec), *pickles):
            self.assertEqual((type(clone), clone), (cls, spec))

    def test_repr(self, cls):
        self.assertEqual(
            repr(cls("a", task=0)),
            "<DeviceSpec(job=a, replica=None, task=0, device_type=None, device_index=None)>",
        )


class ImmutableTest(absltest.TestCase):
    def test_nothing_changes_it(self):
        spec = DeviceSpecV2.from_string(FULL)
        for field in FIELDS:
            self.assertRaises(AttributeError, setattr, spec, field, None)
        self.assertFalse(hasattr(spec, "merge_from"))
        self.assertEqual(spec.parse_from_string("cpu:0").to_string(), "/device:CPU:0")
        self.assertEqual(spec.to_string(), FULL)

    def test_hash_holds_in_another_process(self):
        found = run_python(
            "import pickle, sys, device\n"
            f"print({{device.DeviceSpec.from_string({FULL!r}): 'found'}}"
            "[pickle.load(sys.stdin.buffer)])",
            pickle.dumps(next(iter({DeviceSpecV2.from_string(FULL)}))),
        )
        self.assertEqual(found, "found")

    @seeded
    @given(spellings.fields, spellings.fields, spellings.fields)
    def test_merging_is_associative(self, first, second, third):
        a, b, c = (DeviceSpecV2(*fields) for fields in (first, second, third))
        self.assertEqual(
            a.make_merged_spec(b).make_merged_spec(c), a.make_merged_spec(b.make_merged_spec(c))
        )


class MutableTest(parameterized.TestCase):
    def test_name_and_hash_follow_each_setter(self):
        spec, expected = DeviceSpecV1(), {}
        for field, value in zip(FIELDS, ["ps", "1", 2, "gpu", 3], strict=True):
            setattr(spec, field, value)
            expected[field] = value
            self.assertEqual(spec.to_string(), DeviceSpecV2(**expected).to_string())
            self.assertIn(spec, {DeviceSpecV2(**expected)})
        spec.job = None
        self.assertEqual(spec.to_string(), "/replica:1/task:2/device:GPU:3")

    def test_parse_and_merge_in_place(self):
        spec = DeviceSpecV1(job="old")
        self.assertIs(spec.parse_from_string("/task:1/cpu:0"), spec)
        self.assertEqual(spec.to_string(), "/task:1/device:CPU:0")
        self.assertIsNone(spec.merge_from(DeviceSpecV2(job="new", device_type="GPU")))
        self.assertEqual(spec.to_string(), "/job:new/task:1/device:GPU:0")

    def test_a_refused_change_changes_nothing(self):
        spec = DeviceSpecV1.from_string(FULL)
        self.assertRaises(ValueError, spec.parse_from_string, "/job:new/task:x")
        for field, value in BAD_FIELDS:
            self.assertRaisesRegex(ValueError, field, setattr, spec, field, value)
        self.assertEqual(fields_of(spec), ("ps", 1, 2, "GPU", 3))

    def test_a_change_reaches_no_other_spec(self):
        DeviceSpecV1.from_string(FULL).task = 9
        DeviceSpecV1().parse_from_string(FULL).task = 9
        DeviceSpecV1().make_merged_spec(DeviceSpecV2.from_string(FULL)).task = 9
        for cls in (DeviceSpecV1, DeviceSpecV2):
            self.assertEqual(cls.from_string(FULL).task, 2)
            self.assertEqual(cls().make_merged_spec(cls.from_string(FULL)).task, 2)


class HelpersTest(absltest.TestCase):
    def test_specs_and_names(self):
        self.assertIs(device.DeviceSpec, DeviceSpecV2)
        self.assertEqual(device.canonical_name(DeviceSpecV1(task=1)), "/task:1")
        self.assertTrue(device.is_device_spec(DeviceSpecV1()))
        self.assertFalse(device.is_device_spec(FULL))
        self.assertIsNone(device.check_valid(FULL))

    def test_merge_device_lets_the_node_win(self):
        merge = device.merge_device("/job:ps/cpu:0")
        self.assertIs(device.merge_device(merge), merge)
        for name, expected in [
            ("/gpu:1", "/job:ps/device:GPU:1"),
            ("/gpu:1", "/job:ps/device:GPU:1"),
            (None, "/job:ps/device:CPU:0"),
        ]:
            node = types.SimpleNamespace(device=name)
            self.assertEqual(merge(node), DeviceSpecV2.from_string(expected))
            self.assertEqual(merge.shortcut_string_merge(node), expected)
        self.assertFalse(merge.is_null_merge)
        self.assertTrue(device.merge_device(None).is_null_merge)

    def test_merge_device_ignores_a_later_change(self):
        spec = DeviceSpecV1(job="before")
        merge = device.merge_device(spec)
        spec.job = "after"
        self.assertEqual(merge(types.SimpleNamespace(device="")).job, "before")

    def test_merge_device_tells_bare_indexes_apart(self):
        node = types.SimpleNamespace(device="/gpu:*")
        for index in (0, 1):
            merge = device.merge_device(DeviceSpecV2(device_index=index))
            self.assertEqual(merge.shortcut_string_merge(node), f"/device:GPU:{index}")

    def test_import_loads_no_sibling(self):
        loaded = run_python(
            "import sys, device; print({'combinations', 'strategies', 'numpy'} & set(sys.modules))"
        )
        self.assertEqual(loaded, "set()")


if __name__ == "__main__":
    absltest.main()
