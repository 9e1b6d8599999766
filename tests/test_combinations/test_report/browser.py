"""Opens reports in the installed Chromium, through Playwright."""

import importlib.util
import os
import pathlib
import shutil
import tempfile
import unittest

from absl.testing import parameterized

from combinations._report import _page

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
_FLAGS = ["--disable-gpu", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]
_PATIENCE_MS = 90_000


class BrowserTest(parameterized.TestCase):
    """Skips without Chromium or Playwright, but fails in CI, which installs them."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        program = next(filter(None, map(shutil.which, _PROGRAMS)), None)
        if not program or not importlib.util.find_spec("playwright"):
            problem = AssertionError if os.environ.get("CI") else unittest.SkipTest
            raise problem("Needs the playwright package, and chromium on the PATH.")
        from playwright import sync_api

        driver = cls.enter_context(sync_api.sync_playwright())
        chromium = driver.chromium.launch(executable_path=program, args=_FLAGS)
        cls.addClassCleanup(chromium.close)
        cls.tab = chromium.new_page()
        cls.tab.set_default_timeout(_PATIENCE_MS)
        cls.complaints, cls.requests = [], set()
        cls.tab.on("pageerror", lambda error: cls.complaints.append(error.stack))
        cls.tab.on("console", lambda message: cls.complaints.append(message.text))
        cls.tab.on("request", lambda request: cls.requests.add(request.url.partition("#")[0]))

    def setUp(self):
        super().setUp()
        self.complaints.clear()
        self.requests.clear()
        self.folder = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.shown = set()

    def tearDown(self):
        self.assertEmpty(self.complaints)
        self.assertEqual(self.requests, self.shown)
        super().tearDown()

    def show(self, *reports, width=1280):
        path = self.folder / f"{len(self.shown)}.html"
        path.write_text(_page.render(reports), encoding="utf-8")
        self.open(path, width)

    def open(self, path, width=1280):
        self.shown.add(path.as_uri())
        self.tab.set_viewport_size({"width": width, "height": 800})
        self.tab.goto(path.as_uri())

    def each(self, selector, expression="e.innerText"):
        """Returns the value of `expression` for each element `e` that matches."""
        return self.tab.eval_on_selector_all(selector, f"all => all.map(e => {expression})")

    def focused(self, expression="e.title"):
        return self.tab.evaluate(f"(e => {expression})(document.activeElement)")

    def press(self, *keys):
        for key in keys:
            self.tab.keyboard.press(key)

    def type_filter(self, text):
        """Replaces the filter's text, one key at a time."""
        self.tab.click("#filter")
        self.press("ControlOrMeta+a", "Backspace")
        self.tab.keyboard.type(text)

    def is_in_view(self, selector):
        """Returns for each match whether a click on its middle would reach it, unscrolled."""
        middle = "(b => [b.x + b.width / 2, b.y + b.height / 2])(e.getBoundingClientRect())"
        return self.each(selector, f"e.contains(document.elementFromPoint(...{middle}))")
