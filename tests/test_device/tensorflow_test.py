"""The same calls on our specs and on TensorFlow's."""

import inspect
import types

from absl.testing import absltest
from hypothesis import given
from hypothesis import strategies as st

import device
from tests import frameworks
from tests.test_device import spellings
from tests.test_device.spellings import FIELDS, fields_of, seeded

tf = frameworks.need("tensorflow")
from tensorflow.python.framework import device as tf_device  # noqa: E402

V1 = (device.DeviceSpecV1, tf.compat.v1.DeviceSpec)
V2 = (device.DeviceSpecV2, tf.DeviceSpec)
names = spellings.names().map(lambda drawn: drawn[0])


def view(spec):
    return type(spec).__name__, fields_of(spec), spec.to_string(), repr(spec), hash(spec)


class DifferentialTest(absltest.TestCase):
    def assert_same(self, action, versions=(V1, V2)):
        for ours, theirs in versions:
            self.assertEqual(view(action(ours)), view(action(theirs)))

    @seeded
    @given(names)
    def test_parse(self, name):
        self.assert_same(lambda cls: cls.from_string(name))
        self.assert_same(lambda cls: cls(job="old").parse_from_string(name))
        self.assertEqual(device.canonical_name(name), tf_device.canonical_name(name))

    @seeded
    @given(spellings.jumbles)
    def test_a_name_that_both_read_means_the_same(self, text):
        try:
            ours, theirs = (cls.from_string(text) for cls in V2)
        except ValueError:
            return
        self.assertEqual(view(ours), view(theirs))

    @seeded
    @given(spellings.fields, spellings.fields)
    def test_merge(self, outer, inner):
        self.assert_same(lambda cls: cls(*outer).make_merged_spec(cls(*inner)))
        self.assert_same(lambda cls: cls(*outer).make_merged_spec(tf.DeviceSpec(*inner)))

    @seeded
    @given(spellings.fields, spellings.fields, st.integers(0, 4))
    def test_change(self, old, new, position):
        def in_place(cls):
            spec = cls(*old)
            spec.merge_from(cls(*new))
            setattr(spec, FIELDS[position], old[position])
            return spec

        self.assert_same(lambda cls: cls(*old).replace(**{FIELDS[position]: new[position]}))
        self.assert_same(in_place, [V1])

    @seeded
    @given(names, names)
    def test_merge_device(self, scope, name):
        node = types.SimpleNamespace(device=name)
        ours, theirs = device.merge_device(scope), tf_device.merge_device(scope)
        self.assertEqual(view(ours(node)), view(theirs(node)))
        self.assertEqual(ours.shortcut_string_merge(node), theirs.shortcut_string_merge(node))
        self.assertEqual(ours.is_null_merge, theirs.is_null_merge)

    def test_names_and_parameters(self):
        def surface(owner, names):
            return {
                name: list(inspect.signature(member).parameters) if callable(member) else None
                for name, member in inspect.getmembers(owner)
                if name in names
            }

        for ours, theirs in (V1, V2):
            public = ["__init__", *(name for name in dir(ours) + dir(theirs) if name[0] != "_")]
            self.assertEqual(surface(ours, public), surface(theirs, public))
        helpers = ["canonical_name", "check_valid", "is_device_spec", "merge_device"]
        self.assertEqual(surface(device, helpers), surface(tf_device, helpers))


if __name__ == "__main__":
    absltest.main()
