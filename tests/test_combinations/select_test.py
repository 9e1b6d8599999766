"""The select option runs the cases that have some values, and refuses to match nothing."""

import enum
import re
import types

import numpy as np
from absl.testing import absltest, parameterized
from hypothesis import example, given, settings
from hypothesis import strategies as st

from combinations import NamedObject, combine, generate, lazy
from combinations._matrix import _labels, _select
from tests import suites, user_runs


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


def select(selection, matrix):
    """Returns the outcome, and the combinations that ran."""
    ran = []

    class Case(parameterized.TestCase):
        @generate(matrix)
        def test(self, **values):
            ran.append(values)

    return suites.run(Case, select=selection), ran


class MatchTest(parameterized.TestCase):
    @parameterized.parameters(
        ("kind=a", ["a1", "a2", "a10"]),
        ("kind=a,depth=1", ["a1"]),
        ("depth=1,kind=c,depth=10", ["c1", "c10"]),
        ("kind=a or c, depth=2", ["a2", "c2"]),
        ("kind=a,c,depth=2", ["a2", "c2"]),
        (" KIND = B , Depth == 2 ,", ["b2"]),
    )
    def test_keys_mean_and_and_a_repeated_key_means_or(self, selection, expected):
        outcome, ran = select(selection, combine(kind=["a", "b", "c"], depth=[1, 2, 10]))
        self.assertCountEqual([f"{row['kind']}{row['depth']}" for row in ran], expected)
        self.assertEqual(outcome.counts, {"passed": len(expected)})

    @parameterized.parameters(
        ("-1", [-1, 1]),
        ("1", [1, "1", 1.0, True]),
        ("'1'", ["1", 1]),
        ("1", ["1", "10"]),
        ("1e-3", [0.001, 0.01]),
        ("true", [True, False, 1]),
        ("none", [None, "x"]),
        ("a", ["a", "A"]),
        ("(2,3)", [(2, 3), (23,)]),
        ("{'a': 1, 'b': 2}", [{"a": 1, "b": 2}, {"a": 1}]),
        ("'a,b=c'", ["a,b=c", "a"]),
        ("a=b", ["a=b", "a"]),
        ("it's", ["it's", "its"]),
        ("''", ["", " "]),
        ("a b", ["a b", "ab"]),
        ("/gpu:0", ["/gpu:0", "/gpu:1"]),
        ("float32", [np.float32, np.float64]),
        ("<class 'numpy.float32'>", [np.float32, np.float64]),
        ("np.float32", [np.float32, np.float64]),
        ("this or that", ["this or that", "this", "that"]),
        ("red", [Colour.RED, Colour.BLUE]),
        ("relu", [NamedObject("Relu", abs), NamedObject("Relu6", abs)]),
        ("x" * 300 + "a", ["x" * 300 + "a", "x" * 300 + "b"]),
    )
    def test_a_value_as_people_type_it_picks_the_first(self, text, values):
        _, ran = select(f"typed={text}", combine(typed=values))
        self.assertLen(ran, 1)
        self.assertIs(ran[0]["typed"], values[0])

    def test_values_that_look_alike_are_numbered(self):
        _, ran = select(
            "f=<function <lambda>> #2", combine(f=[eval("lambda: 1"), eval("lambda: 2")])
        )
        self.assertEqual([row["f"]() for row in ran], [2])

    def test_arrays_that_print_alike_are_told_apart(self):
        arrays = [np.zeros(2000), np.zeros(3000), np.eye(1, 2000, 1000)[0], np.zeros(2000)]
        _, ran = select("long=[0. 0. 0. ... 0. 0. 0.]", combine(long=arrays))
        self.assertCountEqual([id(row["long"]) for row in ran], [id(arrays[0]), id(arrays[3])])

    def test_a_case_that_is_left_out_builds_nothing(self):
        matrix = combine(made=[lazy("Good", lambda: 1), lazy("Bad", lambda: 1 / 0)])
        outcome, ran = select("made=Good", matrix)
        self.assertEqual((outcome.counts, ran), ({"passed": 1}, [{"made": 1}]))

    def test_a_case_without_the_key_is_left_out(self):
        self.assertEqual(select("some=1", [{"some": 1}, {"other": 1}])[1], [{"some": 1}])

    @parameterized.parameters(
        ("lfet=1", "No test has the key 'lfet'"),
        ("left=3", "No case has left=3. Its values are: 1, 2."),
        ("left=1 or 3", "No case has left=3"),
        ("left=1,left=3", "No case has left=3"),
        ("left=1,right=2", "no case has them together"),
        ("left", "Give key=value"),
        ("left=", "Give key=value"),
        ("=1", "Give key=value"),
        (",", "Give key=value"),
    )
    def test_a_bad_selection_is_one_error_and_nothing_runs(self, selection, words):
        outcome, ran = select(selection, [{"left": 1, "right": 1}, {"left": 2, "right": 2}])
        self.assertEqual((outcome.counts, ran), ({"errors": 1}, []))
        self.assertIn(words, outcome.text)


AWKWARD = st.lists(
    st.sampled_from([*"a,'\"\\()[]{}=# \n2", " or ", " #2", "x" * 40]), max_size=5
).map("".join)
SHOWN = st.one_of(
    AWKWARD,
    AWKWARD.map(lambda name: NamedObject(name, None)),
    AWKWARD.map(str.encode),
    st.lists(AWKWARD, max_size=3),
)


class Row:
    def __init__(self, **values):
        self.row = types.SimpleNamespace(values=values)


class LabelTest(parameterized.TestCase):
    @parameterized.parameters(
        ([np.float32, np.dtype("int8"), Colour.RED], ["float32", "int8", "Colour.RED"]),
        ([np.add, abs, select, re, Row], ["add", "abs", "select", "re", "Row"]),
        ([(np.int8, np.dtype("f4"), select)], ["(int8, float32, select)"]),
        ([np.int8, "int8", np.int16], ["<class 'numpy.int8'>", "int8", "int16"]),
        (["<class 'int'>", "torch.int8"], ["\"<class 'int'>\"", "torch.int8"]),
        ([NamedObject("a, b", None)], ["'a, b'"]),
        ([[*range(50)]], [f"{str([*range(50)])[:38]}...{str([*range(50)])[-38:]}"]),
        ([[[*range(50)], *range(20)]], [str([[*range(50)]])[:77] + "...]]"]),
        (["/d" * 50 + "/a", "/d" * 50 + "/b"], [f"{'/d' * 19}...{'/d' * 18}/{x}" for x in "ab"]),
    )
    def test_a_value_reads_as_people_say_it(self, values, expected):
        self.assertEqual(list(_labels.Axis(values).values), expected)

    def test_a_numbered_label_stands_for_one_value_in_any_order(self):
        values = ["x" * 50 + middle + "x" * 50 for middle in "ab"]
        self.assertEqual(_labels.Axis(values).values, _labels.Axis(values[::-1]).values)

    def test_a_long_value_is_also_selected_by_its_start(self):
        matrix = combine(x=[[*range(50)], []])
        self.assertEqual(select(f"x={str([*range(50)])[:77]}...]", matrix)[1], matrix[:1])

    def test_a_key_may_be_indexed(self):
        matrix = [{"layers[0].size": size} for size in (1, 2)]
        self.assertEqual(select("layers[0].size=2", matrix)[1], matrix[1:])

    @settings(derandomize=True, deadline=None, database=None, max_examples=200)
    @given(st.lists(SHOWN, min_size=1, max_size=5))
    @example([NamedObject(name, None) for name in ("a, b", "a", "b", "a or b", "a #2")] + ["a"])
    def test_every_label_selects_its_own_case(self, values):
        labels = _labels.Labels(Row(v=v, w=w) for v in values for w in ("it's", 'a "b', 1))
        tests = {labels: [(case, labels.of(case)) for case in labels.cases]}
        for case in labels.cases:
            shown = labels.of(case)
            text = ", ".join(f"{key}={label}" for key, label in shown.items())
            same = {each for each in labels.cases if labels.of(each) == shown}
            self.assertEqual(_select.parse(text).choose_among(tests), same, text)
        either = _select.parse("v=" + " or ".join(labels.axes["v"].values))
        if not any(" or " in str(value) for value in values):
            self.assertLen(either.choose_among(tests), len(labels.cases))


FILE = """
from absl.testing import absltest, parameterized
from combinations import combine, generate

class First(parameterized.TestCase):
    @generate(combine(x=[1, 2, 3]))
    def test_x(self, x):
        assert x == 2

class Second(parameterized.TestCase):
    @generate(combine(y=[1, 2]))
    def test_y(self, y):
        assert False

if __name__ == "__main__":
    absltest.main()
"""
FUNCTIONS = """
from combinations import combine, generate

@generate(combine(x=[1, 2]))
def test_function(x):
    assert x == 2

class TestPlain:
    @generate(combine(x=[1, 2]))
    def test_method(self, x):
        assert x == 2

def test_ordinary():
    pass
"""
RUNNERS = ("absltest", "unittest", "pytest", "xdist")


def run(runner, selection, args=(), source=FILE, **env):
    return user_runs.run(source, runner, args, {"COMBINATIONS_SELECT": selection, **env})


class RunnersTest(parameterized.TestCase):
    @parameterized.parameters(
        ("absltest", ["--combinations_select=x=2"], "Ran 1 test "),
        ("xdist", ["--combinations-select", "x=2"], "\n1 passed"),
    )
    def test_a_flag_beats_the_environment(self, runner, args, words):
        done = run(runner, "x=1", args)
        self.assertEqual(done.code, 0, done.output)
        self.assertIn(words, done.output)

    def test_pytest_deselects_and_leaves_ordinary_tests_alone(self):
        self.assertIn("3 passed, 2 deselected", run("pytest", "x=2", source=FUNCTIONS).output)

    @parameterized.parameters(*RUNNERS)
    def test_an_unknown_key_fails_the_run(self, runner):
        done = run(runner, "z=1")
        self.assertNotEqual(done.code, 0)
        self.assertEqual(done.output.count("No test has the key 'z'. The keys are: x, y."), 1)
        self.assertNotRegex(done.output, "INTERNALERROR|AssertionError")

    @parameterized.parameters("unittest", "pytest")
    def test_a_filter_that_leaves_no_selected_case_fails_the_run(self, runner):
        done = run(runner, "x=2", ["-k", "test_y"])
        self.assertNotEqual(done.code, 0)
        self.assertIn("none of those that this run was asked for", done.output)

    @parameterized.parameters("absltest", "pytest")
    def test_a_mistyped_option_fails_the_run_though_no_case_reads_it(self, runner):
        done = run(runner, "x=2", COMBINATIONS_REQUIRE="gpuu")
        self.assertNotEqual(done.code, 0)
        self.assertIn("Give a comma list of: gpu", done.output)

    def test_one_shard_may_match_nothing_but_a_bad_selection_fails_each(self):
        def shards(selection):
            env = {"TEST_TOTAL_SHARDS": "2"}
            return [run("absltest", selection, TEST_SHARD_INDEX=index, **env) for index in "01"]

        good = shards("x=2")
        self.assertEqual([done.code for done in good], [0, 0])
        endings = [re.search(r"\nOK.*", done.output)[0] for done in good]
        self.assertEqual(endings, ["\nOK (skipped=1)", "\nOK"])
        self.assertEqual([done.code for done in shards("x=4")], [1, 1])

    def test_pytest_without_the_plugin_does_not_ignore_it(self):
        done = run("pytest", "x=2", ["-p", "no:combinations"], FILE + FUNCTIONS)
        self.assertIn("9 failed, 1 passed", done.output)
        self.assertIn("-p combinations._pytest_plugin", done.output)


if __name__ == "__main__":
    absltest.main()
