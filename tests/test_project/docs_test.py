"""The manual is true: its snippets run, its links lead somewhere, its tables are current."""

import re

from absl.testing import absltest, parameterized

from tests import frameworks, user_runs

PAGES = [user_runs.ROOT / "README.md", *sorted((user_runs.ROOT / "docs").glob("*.md"))]
SNIPPETS = [
    (f"_{page.stem}_{number}".replace("-", "_"), source)
    for page in PAGES
    for number, source in enumerate(re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text()), 1)
]


class DocsTest(parameterized.TestCase):
    @parameterized.named_parameters(SNIPPETS)
    def test_snippet(self, source):
        for name in re.findall(r"(?m)(?:^from|import) (tensorflow|jax|torch)", source):
            frameworks.check_installed(name)
        needs_pytest = re.search(r"(?m)^\s*(async )?def test", source) and "main()" not in source
        done = user_runs.run(source, "pytest" if needs_pytest else "absltest")
        self.assertEqual(done.code, 0, done.output)

    def test_links(self):
        for page in PAGES:
            for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
                self.assertTrue((page.parent / target).exists(), f"{page.name} links to {target}")

    def test_the_readme_lists_every_page(self):
        for page in PAGES[1:]:
            self.assertIn(f"(docs/{page.name})", PAGES[0].read_text())

    def test_the_fixture_tables_match_the_registry(self):
        done = user_runs.python(["tools/fixture_tables.py"], user_runs.ROOT)
        self.assertEqual(done.output, (user_runs.ROOT / "docs" / "fixtures.md").read_text())


if __name__ == "__main__":
    absltest.main()
