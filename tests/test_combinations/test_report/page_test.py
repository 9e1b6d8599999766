"""The page works in a real browser."""

import pathlib
import tempfile

from absl.testing import absltest

from combinations import cover
from combinations._report import page
from combinations._report.record import WORST_FIRST, Event, Report, Shard, TestRecord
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


class PageTest(absltest.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.browser = cls.enter_context(browser.started())

    def show(self, *reports):
        path = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()), "report.html")
        path.write_text(page.render(reports), encoding="utf-8")
        self.browser.open(path)
        self.addCleanup(self.assert_quiet, path)
        return self.browser

    def assert_quiet(self, path):
        self.assertEmpty(self.browser.reported("Runtime.exceptionThrown", "Log.entryAdded"))
        requests = self.browser.reported("Network.requestWillBeSent")
        self.assertEqual([each["request"]["url"] for each in requests], [path.as_uri()])

    def test_each_cell_is_under_its_values_and_a_click_shows_the_traceback(self):
        rows = product(dtype=["f16", "f32"], fused=["on", "off"], rank=["r1", "r2", "r3"])[:-1]
        own = cases(rows, lambda dtype, fused, rank: (dtype, fused) == ("f16", "on"))
        tab = self.show(records.report({"test_kernel": own}))
        self.assertCountEqual(
            [(sorted(labels), text) for labels, text in tab.each(".cell", CELLS_AS_DRAWN)],
            [(sorted(c.values.values()), "✗ 12ms" if c.events else "✓ 12ms") for c in own],
        )
        self.assertEqual(tab.each(".finding"), ["all 3 failures have dtype=f16, fused=on"])
        self.assertEqual(tab.each("#verdict"), ["✗ Failed"])
        self.assertNotIn("boom", tab.each("body")[0])
        tab.click(".cell.failed")
        self.assertIn("Traceback: boom", tab.each("body")[0])
        tab.click("#detail button")
        self.assertNotIn("boom", tab.each("body")[0])

    def test_outcomes_differ_without_colour(self):
        own = [case({"x": n}, outcome, n) for n, outcome in enumerate(WORST_FIRST)]
        own.append(case({"x": 9}, position=9, backend="jax", simulated=True))
        self.assertLen(set(self.show(records.report({"test": own})).each(".cell")), 7)

    def test_text_stays_text_wherever_it_is(self):
        for text in AWKWARD_TEXTS:
            with self.subTest(text=text):
                events = [Event("failed", text, text)]
                fields = {"name": text, "events": events, "backend": text, "rerun": text}
                own = [
                    case({text: text}, "failed", **fields),
                    case({text: "other"}, position=1),
                    case({text: "third"}, "skipped", 2, text),
                ]
                tab = self.show(
                    Report(text, None, text, True, [TestRecord(text, text, own)], events)
                )
                tab.click(".cell.failed")
                self.assertEqual(tab.each("pre", "e.textContent"), [text] * 3)
                self.assertEqual(tab.each("dt, dd", "e.textContent")[:2], [text] * 2)
                self.assertEqual(tab.each(".test h2", "e.textContent"), [text])
                self.assertEqual(tab.each("script, img", "e.tagName"), ["SCRIPT"] * 2)
                self.assertStartsWith(tab.evaluate("document.title"), "3 cases")
                self.doCleanups()

    def test_ten_thousand_cases_are_drawn_a_part_at_a_time_failures_first(self):
        rows = product(size=range(1000), x=range(10))
        tab = self.show(records.report({"test": cases(rows, lambda size, x: size == 987)}))
        self.assertLen(tab.each(".cell", "1"), 1000)
        self.assertEqual(tab.each("tbody th")[0], "987")
        tab.click(".more")
        self.assertLen(tab.each(".cell", "1"), 2000)
        tab.type("#filter", "SIZE = 55, x=3")
        self.assertEqual(tab.each(".cell", "e.title"), ["passed: size=55, x=3"])
        tab.type("#filter", "x=3")
        tab.click("#only-failures")
        self.assertEqual(tab.each(".cell", "e.title"), ["failed: size=987, x=3"])

    def test_of_many_tests_the_failing_come_first_and_the_rest_open_on_a_click(self):
        rows = product(x=range(10))
        tests = {f"test_{n}": cases(rows, lambda x, n=n: x == 1 and n == 700) for n in range(1000)}
        tab = self.show(records.report(tests))
        self.assertEqual(tab.each(".test h2")[0], "test_700")
        before = len(tab.each(".cell", "1"))
        self.assertLess(before, 2000)
        tab.click(".test:not([open]) summary")
        tab.screenshot()  # Waits for a frame, and so for the toggle event.
        self.assertLen(tab.each(".cell", "1"), before + 10)

    def test_a_sparse_matrix_is_not_a_sea_of_empty_cells(self):
        rows = cover({f"k{number}": [0, 1, 2] for number in range(13)})
        tab = self.show(
            records.report({"test": cases(rows, lambda **_: False), "bare": [case({})]})
        )
        self.assertLen(tab.each(".cell", "1"), len(rows) + 1)
        self.assertLessEqual(len(tab.each("td", "1")), 2 * len(rows) + 1)
        self.assertLess(max(tab.each(".cell", "e.getBoundingClientRect().right")), 400)

    def test_only_a_whole_green_run_reads_as_passed(self):
        green = {"test": [case({"x": 1})]}
        for report, verdict in (
            (records.report(green), "✓ Passed"),
            (records.report(green, complete=False), "Incomplete"),
            (records.report(green, shard=Shard(0, 2)), "Incomplete"),
            (records.report(green, events=[Event("error", "setUpClass", "")]), "✗ Failed"),
            (records.report({"test": [case({"x": 1}, "skipped")]}), "Nothing ran"),
            (records.report({}), "Nothing ran"),
        ):
            self.assertEqual(self.show(report).each("#verdict"), [verdict])
            self.doCleanups()


if __name__ == "__main__":
    absltest.main()
