"""The page works in a real browser, with real keys and a real mouse."""

# ruff: noqa: RUF001

import dataclasses
import enum
import pathlib
import types

import numpy as np
from absl.testing import absltest, parameterized

from combinations import NamedObject, combine, cover
from combinations._matrix import _labels, _select
from combinations._report import _record
from combinations._report._record import (
    WORST_FIRST,
    Compared,
    Event,
    ModuleDifference,
    Report,
    Shard,
    TestRecord,
)
from tests import user_runs
from tests.test_combinations.test_report import browser, records
from tests.test_combinations.test_report.records import case, cases, product

AWKWARD_TEXTS = [
    "</script><script>document.title = 'changed'</script>",
    "<img src=x onerror=\"document.title = 'changed'\">",
    "<!-- <script>",
    "&amp; $script ${data} `x` \\u003c '\"",
    "__proto__",
    "é 漢 \u2028 🙂",
]
# Each cell's text under the labels of its row and its column, as they are drawn.
CELLS_AS_DRAWN = """(() => {
  const box = e.getBoundingClientRect(), x = box.x + box.width / 2;
  const above = [...e.closest("table").querySelectorAll("th[scope=col]:not(.key)")].filter(
    th => th.getBoundingClientRect().left < x && x < th.getBoundingClientRect().right);
  const heads = [...e.closest("tr").querySelectorAll("th"), ...above];
  return [heads.map(th => th.innerText), e.innerText];
})()"""
COMMAND = "python -m pytest 'a test.py::Kernel::test_6'"
SUITE = """
import unittest
from absl.testing import absltest, parameterized
from combinations import combine, generate

class Kernel(parameterized.TestCase):
    @generate(combine(size=[1, 2, 3, 4, 5, 6]))
    def test_sum(self, size):
        self.assertNotEqual(size, 1, "\\x1b[31mred\\x1b[0m")

class Data(parameterized.TestCase):
    @classmethod
    def setUpClass(cls):
        raise OSError("no disk")

    @generate(combine(size=[1, 2, 3]))
    def test_read(self, size):
        pass

absltest.main()
"""
WORKERS = """
import numpy as np
from combinations import combine, generate, process_index

@generate(combine(num_workers=[0, 2]))
def test_chained():
    try:
        {}["handled"]
    except KeyError:
        raise ValueError(f"no shard {process_index()}")

@generate(combine(num_workers=2))
def test_close():
    np.testing.assert_allclose([1.0], [1.0 + process_index()])

def test_ordinary():
    np.testing.assert_allclose([1.0], [2.0])
"""


def kernel_report():
    rows = product(dtype=["f16", "f32"], fused=["on", "off"], rank=["r1", "r2", "r3"])
    long = [Event("failed", "", "Traceback: boom" + "\n  a frame" * 200)]
    own = [
        dataclasses.replace(each, events=long, rerun=COMMAND) if each.events else each
        for each in cases(rows, lambda dtype, fused, rank: (dtype, fused) == ("f16", "on"))
    ]
    return records.report({"Kernel.test_sum": own})


def with_tests(*tests, **fields):
    return dataclasses.replace(records.report({}, **fields), tests=list(tests))


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


@dataclasses.dataclass(frozen=True)
class Model:
    name: str


class PageTest(browser.BrowserTest):
    def titles(self):
        return [title.partition(": ")[2] for title in self.each(".cell", "e.title")]

    # The grids.

    def test_each_cell_is_under_its_values_and_a_click_shows_the_traceback(self):
        rows = product(dtype=["f16", "f32"], fused=["on", "off"], rank=["r1", "r2", "r3"])[:-1]
        own = cases(rows, lambda dtype, fused, rank: (dtype, fused) == ("f16", "on"))
        self.show(records.report({"test_kernel": own}))
        self.assertCountEqual(
            [(sorted(labels), text) for labels, text in self.each(".cell", CELLS_AS_DRAWN)],
            [(sorted(c.values.values()), "✗ 12ms" if c.events else "✓ 12ms") for c in own],
        )
        self.assertEqual(self.each("#verdict"), ["✗ Failed"])
        self.assertFalse(self.tab.is_visible("#detail"))
        self.tab.click(".cell.failed")
        self.assertEqual(self.each("#detail .event pre"), ["Traceback: boom"])
        self.tab.click("#detail .close")
        self.assertFalse(self.tab.is_visible("#detail"))

    def test_outcomes_differ_without_colour(self):
        own = [case({"x": n}, outcome, n) for n, outcome in enumerate(WORST_FIRST)]
        own.append(case({"x": 9}, position=9, backend="jax", simulated=True))
        self.show(records.report({"test": own}))
        self.assertLen(set(self.each(".cell")), 7)

    def test_ten_thousand_cases_are_drawn_a_part_at_a_time_failures_first(self):
        rows = product(size=range(1000), x=range(10))
        self.show(records.report({"test": cases(rows, lambda size, x: size == 987)}), width=1920)
        self.assertLen(self.each(".cell", "1"), 1000)
        self.assertEqual(self.each("tbody th")[0], "987")
        self.tab.click("#tests .more")
        self.assertLen(self.each(".cell", "1"), 2000)
        self.tab.fill("#filter", "SIZE = 555, x=3")
        self.assertEqual(self.titles(), ["size=555, x=3"])
        self.tab.click(".cell")
        self.tab.fill("#filter", "x=3")
        self.assertEqual(self.each(".chosen", "e.title"), ["passed: size=555, x=3"])
        self.tab.click("#only-failures")
        self.assertEqual(self.titles(), ["size=987, x=3"])

    def test_a_late_case_that_is_open_adds_only_its_own_row(self):
        self.show(records.report({"test": cases(product(size=range(10_000)), lambda size: False)}))
        self.tab.goto(f"{self.tab.url}#case=user_test.py::test_9999")
        self.assertEqual(self.is_in_view(".chosen"), [True])
        self.tab.click("#filter")
        for key in "test":
            self.press(key)
            self.assertLen(self.each(".cell", "1"), 101)
        self.assertEqual(self.each(".chosen", "e.title"), ["passed: size=9999"])
        self.tab.goto(self.tab.url.replace("9999", "150"))
        self.tab.click("#tests .more")
        self.assertEqual(self.titles(), [f"size={n}" for n in (9999, *range(200))])

    def test_resizing_keeps_the_focus_and_what_is_open(self):
        rows = product(size=range(150), x=range(4))
        own = cases(rows, lambda size, x: size == 0)
        self.show(
            with_tests(TestRecord("a.py", "a", own), TestRecord("a.py", "b", own, diagnose="x"))
        )
        self.tab.click(".diagnosis summary")
        self.tab.click(".test > summary")
        self.tab.click(".test[open] .more")
        self.tab.click('.test[open] [title="passed: size=140, x=3"]')
        self.press("Escape")
        for width, columns in ((390, 0), (1280, 4)):
            self.tab.set_viewport_size({"width": width, "height": 800})
            heads = "document.querySelectorAll('.test[open] th[scope=col]:not(.key)').length"
            self.tab.wait_for_function(f"() => {heads} === {columns}")
            self.assertEqual(self.focused(), "passed: size=140, x=3")
            self.assertEqual(self.each(".test, .diagnosis", "e.open"), [False, True, True])
        self.assertLen(self.each(".test[open] .cell", "1"), len(rows))

    def test_of_many_tests_the_failing_come_first_and_the_rest_open_on_a_click(self):
        rows = product(x=range(10))
        tests = {f"test_{n}": cases(rows, lambda x, n=n: x == 1 and n == 700) for n in range(1000)}
        self.show(records.report(tests))
        self.assertEqual(self.each(".test h2")[0], "test_700")
        before = len(self.each(".cell", "1"))
        self.assertLess(before, 2000)
        self.tab.click(".test:not([open]) summary")
        self.tab.locator(".cell").nth(before).wait_for()
        self.assertLen(self.each(".cell", "1"), before + 10)

    def test_a_sparse_matrix_is_a_list_whose_axes_and_values_are_in_natural_order(self):
        rows = cover({f"opt{n}": ["v10", "v9", "v2"] for n in range(1, 14)})
        self.show(records.report({"test": cases(rows, lambda **_: False), "bare": [case({})]}))
        self.assertLen(self.each("td", "1"), len(rows) + 1)
        self.assertEqual(self.each("th[scope=col]"), [f"opt{n}" for n in range(1, 14)])
        self.assertEqual([*dict.fromkeys(self.each("td + th"))], ["v2", "v9", "v10"])

    @parameterized.parameters(390, 1280)
    def test_long_labels_never_push_an_outcome_out_of_view(self, width):
        long = [letter * 80 for letter in "abc"]
        matrices = [
            product(first=long, second=long, third=long),
            product(first=long[:1], second=range(12)),
            product(**{"k" * 70: long, "mode": ["graph", "eager"]}),
            cover({f"key_number_{n}": long for n in range(12)}),
        ]
        tests = {
            f"test_{'long' * 30}{n}": cases(rows, lambda **row: row.get("first") == long[1])
            for n, rows in enumerate(matrices)
        }
        self.show(records.report(tests), width=width)
        overhang = (
            "e.getBoundingClientRect().right - e.closest('.scroll').getBoundingClientRect().right"
        )
        for _ in ("with no case open", "with one open"):
            self.assertLessEqual(max(self.each(".cell", overhang)), 0)
            self.assertLessEqual(self.each("html", "e.scrollWidth")[0], width)
            self.tab.locator(".cell").last.click()
        self.assertEqual(self.is_in_view(".chosen, #detail .close"), [True, True])

    def test_headers_stay_in_view_in_a_long_grid(self):
        rows = product(size=range(150), x=range(4))
        self.show(records.report({"test": cases(rows, lambda **_: False)}))
        self.tab.click(".cell")
        self.press("Escape", *["ArrowDown"] * 101)
        self.assertEqual(self.focused(), "passed: size=101, x=0")
        self.assertTrue(all(self.is_in_view("th[scope=col], :focus")))
        self.press(*["ArrowUp"] * 40)
        self.assertTrue(all(self.is_in_view("th[scope=col], :focus")))

    # The keyboard and the address.

    def test_the_whole_page_works_by_keys_alone(self):
        self.show(kernel_report())
        self.press("Tab", "Tab", "Tab")
        self.tab.keyboard.type("dtype=f16")
        self.assertLen(self.titles(), 6)
        self.press("Tab", "Tab", "Tab")
        self.assertEqual(self.focused(), "failed: dtype=f16, fused=on, rank=r1")
        self.press("ArrowRight", "ArrowDown")
        self.assertEqual(self.focused(), "passed: dtype=f16, fused=off, rank=r2")
        self.press("ArrowDown", "ArrowLeft", "ArrowUp", "ArrowUp", "Enter")
        self.assertEqual(self.each("dd")[:3], ["f16", "on", "r1"])
        self.assertEqual(self.focused("e.id"), "detail")
        self.press("PageDown")
        self.tab.wait_for_function("() => document.getElementById('detail').scrollTop > 0")
        self.press("Escape")
        self.assertEqual(self.focused(), "failed: dtype=f16, fused=on, rank=r1")
        self.assertFalse(self.tab.is_visible("#detail"))

    @parameterized.parameters(390, 1280)
    def test_a_case_opens_at_its_top_where_its_command_can_be_copied(self, width):
        self.show(kernel_report(), width=width)
        self.tab.click(".cell.failed")
        self.each("#detail", "e.scrollTop = 900")
        self.tab.locator(".cell.failed").nth(1).click()
        self.assertEqual(self.is_in_view("#detail h2, .command, .copy"), [True] * 3)
        self.assertEqual(self.each("#detail pre")[0], COMMAND)
        self.tab.click(".copy")
        self.assertEqual(self.each(".copy"), ["Copied"])
        self.press("Escape")
        self.tab.click("#filter")
        self.press("ControlOrMeta+v")
        self.assertEqual(self.tab.input_value("#filter"), COMMAND)

    def test_reload_and_back_restore_the_case_and_the_filter(self):
        def state():
            values = self.each("#detail:not([hidden]) dd")[:3]
            return self.tab.input_value("#filter"), len(self.titles()), values

        self.show(kernel_report())
        self.type_filter("rank=r2")
        self.tab.click(".cell.failed")
        self.tab.click(".cell.passed")
        self.tab.click("#only-failures")
        self.tab.reload()
        self.assertEqual(state(), ("rank=r2", 1, ["f16", "off", "r2"]))
        for expected in (
            ("rank=r2", 4, ["f16", "off", "r2"]),
            ("rank=r2", 4, ["f16", "on", "r2"]),
            ("rank=r2", 4, []),
            ("", 12, []),
        ):
            self.tab.go_back()
            self.assertEqual(state(), expected)

    def test_a_link_reaches_a_case_that_is_not_drawn_at_first_and_survives_a_new_run(self):
        def report(fails):
            own = cases(product(size=range(1600)), fails)
            return records.report({"A.test": own, "B.test": own})

        self.show(report(lambda size: False))
        self.tab.fill("#filter", "B.test size=250")
        self.tab.click(".cell")
        self.type_filter("")
        address = self.tab.url.partition("#")[2]
        self.show(report(lambda size: size == 7))
        self.tab.goto(f"{self.tab.url}#{address}")
        self.assertEqual(self.each("#detail h2, #detail dd")[:2], ["✓ B.test", "250"])
        self.assertEqual(self.is_in_view(".chosen"), [True])
        self.tab.goto(self.tab.url + "gone")
        self.assertIn("This report has no case", self.each("#detail")[0])

    # The filter.

    def test_the_filter_takes_names(self):
        def own(name):
            return [case({"size": n}, position=n, name=name.format(n)) for n in (1, 10)]

        self.show(
            with_tests(
                TestRecord("pkg/a_test.py", "Sum.test_a", own("test_a_test_size_{}")),
                TestRecord("pkg/a_test.py", "Sum.test_ab", own("test_ab_test_size_{}")),
                TestRecord("b_test.py", "test_c", own("test_c[x=1.5, y-{}]")),
            )
        )
        for text, count in (
            ("test_a_test_size_1", 1),
            (" Sum.test_a_test_size_1 ", 1),
            ("__main__.Sum.test_a_test_size_1", 1),
            ("pkg.a_test.Sum.test_a_test_size_1", 1),
            ("pkg/a_test.py::Sum::test_a_test_size_1", 1),
            ("b_test.py::test_c[x=1.5, y-1]", 1),
            ("Other.test_a_test_size_1", 0),
            ("Sum.test_a", 2),
            ("SUM", 4),
            ("test_ab size=10", 1),
            ("size=10 sum", 2),
            ("size=1, size=10, b_test.py", 2),
        ):
            self.tab.fill("#filter", text)
            self.assertLen(self.titles(), count, text)
        self.type_filter("size=2")
        self.assertEqual(self.each("#tests"), ["No case has size=2. Its values are: 1, 10."])

    def test_the_filter_chooses_what_select_chooses(self):
        values = [
            *(
                1,
                1.0,
                "1",
                True,
                None,
                0.001,
                -2,
                "",
                "a, b",
                "a or b",
                "a",
                "A",
                "b",
                "it's",
                "x=y",
            ),
            *((1, 2), [1, "a"], {"k": 1, "l": 2}, "long " * 30, list(range(60)), Colour.RED),
            *("/data" * 30 + "/first.pt", "/data" * 30 + "/last.pt"),
            *(np.float32, np.dtype("int8"), len, Model("small"), NamedObject("Two Words", 0)),
            *(object(), object()),
        ]
        rows = combine(the_key=values, z=[0, 1])
        labels = _labels.Labels(
            type("Case", (), {"row": types.SimpleNamespace(values=row)}) for row in rows
        )
        self.show(records.report({"test": cases(map(labels.of, labels.cases), lambda **_: False)}))
        spellings = [
            *labels.axes["the_key"].values,
            *(form for form in labels.axes["the_key"].long_forms if "/data" not in form),
            "/data" * 30 + "/last.pt",
            *("1e-3", "true", '"1"', "'A'", "(1,2)", "a,b", "a or -2", "twowords", "red", "small"),
            *("np.float32", "numpy.float32", "FLOAT32", "builtins.len", str(list(range(60)))),
        ]
        texts = [f"z=1, the_key={each}" for each in spellings]
        texts += ["THE-KEY == b", "z=0,1,the_key=b", "the_key=a,z=0,the_key=b,", " z = 0 "]
        tests = {labels: [(each, labels.of(each)) for each in labels.cases]}
        for text in texts:
            chosen = map(labels.of, _select.parse(text).choose_among(tests))
            self.tab.fill("#filter", text)
            expected = [f"the_key={each['the_key']}, z={each['z']}" for each in chosen]
            self.assertCountEqual(self.titles(), expected, text)

    # The list of failures.

    @parameterized.parameters(390, 1280)
    def test_the_first_screen_has_each_failing_test_with_its_cause(self, width):
        rows = product(size=range(60), x=range(3))
        tests = {f"test_{n}": cases(rows, lambda size, x, n=n: size == n) for n in range(8)}
        self.show(records.report(tests), width=width)
        self.assertEqual(self.each(".reason"), [f"all 3 failures have size={n}" for n in range(8)])
        self.assertTrue(all(self.is_in_view(".reason")))
        self.tab.locator(".reason a").nth(5).click()
        self.assertEqual(self.titles(), [f"size=5, x={x}" for x in range(3)])
        self.assertTrue(all(self.is_in_view(".cell")))

    def test_every_candidate_cause_can_be_opened(self):
        rows = cover({f"k{n}": [0, 1, 2] for n in range(13)})
        own = cases(rows, lambda k3, k7, **_: (k3, k7) == (1, 2))
        self.show(with_tests(TestRecord("a.py", "test", own, diagnose=COMMAND)))
        self.tab.click(".diagnosis summary")
        self.assertEqual(self.tab.inner_text(".command pre"), COMMAND)
        self.tab.click(".candidates summary")
        self.tab.get_by_role("link", name="k3=1, k7=2", exact=True).click()
        self.assertEqual(
            self.each(".cell", "e.className"), ["cell failed" for c in own if c.events]
        )
        self.assertGreater(len(self.each(".candidates li")), 3)

    def test_diagnosed_causes_and_notes(self):
        own = cases(product(a=[0, 1], b=[0, 1]), lambda a, b: a or b)
        test = TestRecord("a.py", "test", own, [{"a": "1"}, {"b": "1"}, {"a": "2"}], 7)
        test = dataclasses.replace(test, diagnosis=["3 causes", "a=1: ValueError", "  python a.py"])
        self.show(with_tests(test, notes=["First."]), with_tests(notes=["First.", "Second."]))
        self.assertEqual(self.each(".reason a"), ["a=1", "b=1", "a=2"])
        self.assertEqual(self.each(".reason")[0], "3 causes")
        self.tab.get_by_role("link", name="a=2").click()  # No listed case has it.
        self.tab.click(".diagnosis summary")
        self.assertEqual(self.tab.inner_text(".diagnosis p"), "a=1: ValueError")
        self.assertEqual(self.each(".command pre"), ["python a.py"])
        self.assertEmpty(self.each(".candidates"))
        self.assertEqual(self.each("#notes p"), ["First.", "Second."])

    def test_a_flaky_test_is_given_no_cause(self):
        own = cases(product(a=[0, 1]), lambda a: a)
        self.show(with_tests(TestRecord("a.py", "test", own, diagnosis=["flaky"])))
        self.assertEqual(self.each(".reason"), ["flaky"])

    def test_the_plot_puts_each_error_on_its_side_of_its_tolerance(self):
        errors = [0.0, 1e-9, 1e-3, 5.0, None]
        compared = [Compared(f"v{n}", error, 1e-6, 2.5e-7) for n, error in enumerate(errors)]
        exact = [Compared("count", 0.0, 0.0)]
        own = [
            case({"x": 1}, "failed", compared=compared),
            case({"x": 2}, position=1, compared=exact),
        ]
        self.show(records.report({"test": own}))
        self.tab.click(".cell.failed")
        middle = "(b => [b.x + b.width / 2, b.y + b.height / 2])(e.getBoundingClientRect())"
        lefts, tops = zip(*self.each(".within, .beyond", middle), strict=True)
        ((_, limit),) = self.each(".tolerance", middle)
        self.assertEqual(list(lefts), sorted(set(lefts)))
        ((_, floor),) = self.each(".floor", middle)
        heights = [*tops[:2], floor, limit, *tops[2:]]
        self.assertEqual(heights, sorted(set(heights), reverse=True))
        self.assertLen(self.each(".beyond", "1"), 3)
        self.assertEqual(self.each(".first td"), ["◆ v2", "1.0e-3", "1.0e-6", "2.5e-7", "4000×"])
        self.tab.click(".cell.passed")
        self.assertEqual(self.each("svg [transform]", "e.getAttribute('class')"), ["within"])

    @parameterized.parameters(390, 1280)
    def test_hundreds_of_modules_are_in_order_and_the_first_to_differ_is_in_view(self, width):
        ratios = [0.0, *[0.5] * 399, 44.0, *[9.0] * 198, None]
        modules = [
            ModuleDifference(f"layers.{n % 300}", "Linear", phase, ratio, n == 400)
            for n, ratio in enumerate(ratios)
            for phase in ["forward" if n < 300 else "backward"]
        ]
        unblamed = [dataclasses.replace(modules[0], name="")]
        own = [case({"x": 1}, "failed", modules=modules), case({"x": 2}, "error", modules=unblamed)]
        self.show(records.report({"test": own}), width=width)
        self.tab.click(".cell.failed")
        finding = "First differs in layers.100 (Linear), in its backward pass."
        self.assertEqual(self.each("#failures .message, #modules > p"), [finding] * 2)
        self.assertEqual(self.each("#modules tbody th"), ["forward", "backward"])
        shown = self.each("#modules td:last-child", "e.textContent")
        self.assertEqual(shown, ["n/a" if each is None else f"{each:g}×" for each in ratios])
        places = self.each(".module", "(m => [m.e, m.f])(e.transform.baseVal[0].matrix)")
        lefts, tops = zip(*places, strict=True)
        self.assertEqual(list(lefts), sorted(set(lefts)))
        heights = [tops[n] for n in (599, 400, 401, 1, 0)]
        self.assertEqual(heights, sorted(set(heights)))
        marked = self.each(".beyond", "(m => [m.e, m.f])(e.transform.baseVal[0].matrix)")
        self.assertEqual(marked, [places[400]])
        self.each(".rows", "e.scrollIntoView()")
        self.assertEqual(self.each(".first td")[0], "◆ layers.100 Linear")
        self.assertEqual(self.is_in_view(".first"), [True])
        self.tab.click("#modules svg", position={"x": 1, "y": 50})
        self.assertEqual(self.each(".pointed td")[0], "layers.0 Linear")
        self.each(".rows", "e.scrollIntoView()")
        self.assertEqual(self.is_in_view(".pointed, .first"), [True, False])
        self.press("Escape")
        self.tab.click(".cell.error")
        self.assertEqual(self.each("#modules > p, .first"), ["No module is blamed."])

    def test_tests_that_fail_with_one_error_are_one_entry(self):
        own = [case({"x": 1}, "failed", error="OSError at a.py:1")]
        self.show(records.report({f"test_{n}": own for n in range(36)}))
        self.assertEqual(
            self.each(".reason"),
            ["36 cases failed and none passed, with one error: OSError at a.py:1"],
        )
        self.tab.get_by_role("link", name="test_35").click()
        self.assertEqual(self.each(".test h2"), ["test_35"])

    def test_skips_name_their_tests(self):
        def skipped(count):
            return [case({"x": n}, "skipped", n, "No GPU.") for n in range(count)]

        events = [Event("skipped", "setUpClass (user_test.C)", "No data.")]
        tests = {"A.test": skipped(2), "B.test": skipped(1), "C.test": []}
        self.show(records.report(tests, events=events))
        self.assertEqual(
            [" ".join(text.split()) for text in self.each(".skip")],
            ["3 × No GPU. A.test (2) B.test (1)", "1 × No data. C.test"],
        )

    # Whole reports.

    def test_merged_shards_of_a_real_run(self):
        (self.folder / "user_test.py").write_text(SUITE)
        for index in "02":
            env = {"TEST_TOTAL_SHARDS": "3", "TEST_SHARD_INDEX": index}
            user_runs.python(["user_test.py", "--combinations_report=r.json"], self.folder, env)
        parts = [path.name for path in self.folder.glob("*.json")]
        user_runs.python(["-m", "combinations", "merge", *parts, "-o", "all.html"], self.folder)
        self.open(self.folder / "all.html")
        self.assertEndsWith(self.each(".warning")[0], "It lacks 1.")
        self.assertEqual(self.each(".test h2"), ["Data.test_read", "Kernel.test_sum"])
        self.assertEqual(self.each(".test > summary .sign", "e.title"), ["error", "failed"])
        self.assertEqual(self.each(".reason")[0], "setUpClass (__main__.Data): OSError: no disk")
        self.assertEqual(self.each(".message"), ["AssertionError: 1 == 1 : red"])
        self.assertEqual(self.each(".lack"), ["lacks 3 of 3 cases", "lacks 2 of 6 cases"])
        self.assertLen(self.each(".test .event"), 1)
        self.tab.click(".cell.failed")
        self.assertEndsWith(self.each("#detail .event pre")[0], "1 == 1 : red")

    def test_a_real_run_of_pytest_with_workers_shows_the_errors_that_failed_it(self):
        (self.folder / "user_test.py").write_text(WORKERS)
        (self.folder / "broken_test.py").write_text("import absent_module")
        args = ["--combinations-report=r.html", "--continue-on-collection-errors"]
        user_runs.python(["-m", "pytest", "-p", "xdist", "-n", "1", *args], self.folder)
        self.open(self.folder / "r.html")
        not_close = "AssertionError: Not equal to tolerance rtol=1e-07, atol=0"
        self.assertEqual(
            self.each(".message, .failure summary code"),
            [
                "ValueError: no shard 0",
                f"worker-1: {not_close}",
                "ModuleNotFoundError: No module named 'absent_module'",
                not_close,
            ],
        )
        self.assertEmpty(self.each(".reason"))  # No case passed, which the counts say.
        self.tab.click('[title="failed: num_workers=2"]')
        self.assertRegex(self.each("#detail .message")[0], r"^worker-\d: ValueError: no shard \d$")

    def test_the_title_counts_a_failure_outside_the_cases(self):
        events = [Event("failed", "test_ordinary", "")]
        self.show(records.report({"test": [case({"x": 1})]}, events=events))
        self.assertEqual(
            self.tab.title(), "✗ Failed. 1 case: 1 passed. Outside these cases: 1 failed."
        )

    def test_only_the_tests_that_lack_cases_are_marked(self):
        own = cases(product(x=range(3)), lambda x: False)
        tests = [TestRecord("a.py", f"test_{n}", own, matrix_size=n) for n in (3, 5)]
        for fields, marks in (
            ({"shard": Shard(1, 2)}, ["lacks 2 of 5 cases"]),
            ({"shard": Shard(1, 2), "select": "x=0,1,2"}, ["may lack cases"]),
            ({}, ["3 of its 5 cases"]),
        ):
            self.show(with_tests(*tests, **fields))
            self.assertEqual(self.each(".lack"), marks)
            self.assertEqual(self.each(".test > summary .sign"), ["✓", "…"])

    def test_an_error_of_a_class_is_not_put_on_its_namesake_in_another_file(self):
        tests = [TestRecord(file, "Data.test", []) for file in ("pkg/a_test.py", "pkg/ba_test.py")]
        places = ["setUpClass (a_test.Data)", "setUpModule (pkg.c_test)"]
        self.show(with_tests(*tests, events=[Event("error", each, "OSError") for each in places]))
        self.assertEqual(self.each(".failure a"), ["pkg/a_test.py::Data.test"])
        self.assertIn("setUpModule", self.each(".failure")[1])
        self.tab.click(".failure a")
        self.assertLen(self.each(".test"), 1)

    def test_a_report_of_the_first_release(self):
        self.show(_record.from_json(pathlib.Path(__file__).with_name("version_1.json").read_text()))
        self.assertEqual(self.each(".reason"), ["the only failure has strategy=Mirrored2GPUs"])
        self.assertEqual(self.each(".lack"), ["may lack cases"] * 2)
        self.tab.click(".cell.failed")
        self.assertIn("AssertionError: 1 != 2", self.each("#detail")[0])

    def test_a_report_that_the_first_release_wrote_under_pytest(self):
        path = pathlib.Path(__file__).with_name("earlier_release.json")
        self.show(_record.from_json(path.read_text()))
        self.assertEqual(self.each(".reason a"), ["any values", "scale=2"])
        self.assertEqual(self.each(".message")[0], "AssertionError at model_test.py:18")
        self.tab.click('[title="failed: scale=2"]')
        self.assertEqual(self.each(".first td"), ["◆ grads", "1.0e+0", "9.1e-13"])

    def test_only_a_whole_green_run_reads_as_passed(self):
        green = {"A.test": [case({"x": 1})]}
        teardown = Event("error", "tearDownClass (__main__.A)", "")
        for report, verdict in (
            (records.report(green), "✓ Passed"),
            (records.report(green, complete=False), "Incomplete"),
            (records.report(green, shard=Shard(0, 10**9)), "Incomplete"),
            (records.report(green, events=[Event("error", "setUpClass", "")]), "✗ Failed"),
            (records.report(green, events=[teardown]), "✗ Failed"),
            (records.report({"test": [case({"x": 1}, "skipped")]}), "Nothing ran"),
            (records.report({}), "Nothing ran"),
        ):
            self.show(report)
            self.assertEqual(self.each("#verdict"), [verdict])

    @parameterized.parameters(*AWKWARD_TEXTS)
    def test_text_stays_text_wherever_it_is(self, text):
        events = [Event("failed", text, text, text)]
        fields = {"name": text, "events": events, "backend": text, "rerun": text}
        fields["modules"] = [ModuleDifference(text, text, text, 1.0, True)]
        own = [
            case({text: text}, "failed", compared=[Compared(text, 1, 0)], **fields),
            case({text: "other"}, position=1),
            case({text: "third"}, "skipped", 2, text),
        ]
        test = TestRecord(text, text, own, [{text: text}])
        self.show(Report(text, None, text, True, [test], events, [text]))
        self.tab.click(".cell.failed")
        self.tab.reload()
        self.assertEqual(self.each("#detail pre, #notes p", "e.textContent"), [text] * 3)
        self.assertEqual(self.each("dt, dd", "e.textContent")[:2], [text] * 2)
        self.assertEqual(self.each(".test h2", "e.textContent"), [text])
        self.assertEqual(self.each("script, img", "e.tagName"), ["SCRIPT"] * 2)
        self.assertStartsWith(self.tab.title(), "✗ Failed. 3 cases")


if __name__ == "__main__":
    absltest.main()
