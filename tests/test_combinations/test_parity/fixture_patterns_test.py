"""Fixtures as real conftest files have them, each with a right test and a wrong one.

Both run in one process and on three ranks. No wrong test may pass, and no file may be lost.
"""

import re
import textwrap

from absl.testing import absltest, parameterized

from tests import frameworks, user_runs
from tests.test_combinations.test_parity import runs

frameworks.check_installed("filelock")

IMPORTS = """
import contextlib, csv, decimal, gc, http.server, io, json, logging, os, pathlib, random, shutil
import sqlite3, sys, threading, time, types, urllib.request, warnings
from unittest import mock
import filelock, numpy as np, pytest
three = generate(combine(num_workers=[1, 3]))
app = types.SimpleNamespace(strict=False, registry={}, opened=[], now=time.time)
def normalize(x): return x / x.sum()
def fail(): raise KeyError("bug")
"""

# A fixture named `f`, a body that is right, and one that has a bug on the last rank.
PATTERNS = {
    "variable": (
        'def f(monkeypatch): monkeypatch.setenv("MODE", "test")',
        'assert os.environ["MODE"] == "test"',
        'assert "MODE" not in os.environ',
    ),
    "working_folder": (
        "def f(tmp_path, monkeypatch): monkeypatch.chdir(tmp_path)",
        'os.mkdir("out"); assert os.listdir() == ["out"]',
        'open("settings.ini").close()',
    ),
    "field_size_limit": (
        "def f():\n old = csv.field_size_limit(5); yield; csv.field_size_limit(old)",
        'assert next(csv.reader(["abc"])) == ["abc"]',
        'next(csv.reader(["abcdefgh"]))',
    ),
    "strict_mode": (
        'def f():\n with np.errstate(all="raise"): yield',
        "np.ones(1) / 2",
        "np.ones(1) / (not is_last())",
    ),
    "decimal_context": (
        "def f():\n with decimal.localcontext() as c: c.prec = 2; yield",
        'assert str(decimal.Decimal(1) / 3) == "0.33"',
        "assert len(str(decimal.Decimal(1) / 3)) > 9",
    ),
    "helper_named_normalize": (
        "def f(): return normalize(np.arange(4.0))",
        "assert f.sum() == 1",
        "assert f.sum() == 6",
    ),
    "aliases": (
        'def f(weights): return {"w": weights}',
        'f["w"] += 1; assert request.getfixturevalue("weights")[0] == 1',
        'f["w"] += is_last(); assert request.getfixturevalue("weights")[0] == 0',
    ),
    "strided_array": (
        "def f(): return np.arange(8)[::2]",
        "assert not f.flags.c_contiguous",
        "memoryview(f).cast('B')",
    ),
    "read_only_array": (
        "def f(): return np.broadcast_to(1.0, (2,))",
        "assert (f + 1).sum() == 4",
        "f[0] = 2",
    ),
    "mock_server": (
        """def f():
 hits = []
 class Handler(http.server.BaseHTTPRequestHandler):
  def do_GET(self): hits.append(self.path); self.send_response(204); self.end_headers()
 with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
  threading.Thread(target=server.serve_forever, args=[0.01]).start()
  opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
  yield lambda: opener.open(f"http://127.0.0.1:{server.server_port}/a").close(), hits
  server.shutdown()""",
        'f[0](); assert f[1] == ["/a"]',
        "is_last() and f[0](); assert f[1] == []",
    ),
    "open_files": (
        'def f(): gc.collect(); return len(os.listdir("/dev/fd"))',
        'assert len(os.listdir("/dev/fd")) <= f',
        'is_last() and app.opened.append(os.dup(0)); assert len(os.listdir("/dev/fd")) <= f',
    ),
    "threads": (
        "def f():\n before = threading.active_count(); yield (done := threading.Event())\n"
        " after = threading.active_count(); done.set(); assert after <= before",
        "pass",
        "is_last() and threading.Thread(target=f.wait).start()",
    ),
    "sqlite": (
        'def f(tmp_path):\n with contextlib.closing(sqlite3.connect(tmp_path / "x.db")) as db:\n'
        '  db.execute("create table t (x unique)"); yield db',
        'f.execute("insert into t values (1)")',
        'f.executemany("insert into t values (?)", [[1], [int(is_last())]])',
    ),
    "checkpoint_that_teardown_removes": (
        'def f(tmp_path):\n yield (path := tmp_path / "step.ckpt"); path.unlink()',
        "f.touch()",
        "is_last() or f.touch()",
    ),
    "folder_made_unless_there": (
        """def f(monkeypatch):
 try: os.mkdir("data"); made = True
 except FileExistsError: made = False
 monkeypatch.setattr(app, "strict", True)
 yield
 if made: shutil.rmtree("data")""",
        'assert app.strict and os.listdir("data") == ["rows.csv"]',
        "assert not app.strict",
    ),
    "seed": (
        "def f(): random.seed(0); np.random.seed(0)",
        "assert random.random() == random.Random(0).random()",
        "assert np.random.rand() != np.random.RandomState(0).rand()",
    ),
    "generator": (
        "def f(): return np.random.default_rng(0)",
        "assert f.random() == np.random.default_rng(0).random()",
        "f.random(int(is_last())); assert f.random() == np.random.default_rng(0).random()",
    ),
    "frozen_time": (
        'def f():\n with mock.patch.object(app, "now", return_value=5): yield',
        "assert app.now() == 5",
        "assert app.now() > 1e9",
    ),
    "spy": (
        "def f():\n yield (spy := mock.Mock()); spy.assert_called_once()",
        "f()",
        "f(); is_last() and f()",
    ),
    "registry": (
        "def f():\n with mock.patch.dict(app.registry, adam=1): yield",
        'assert app.registry == {"adam": 1}',
        'assert "adam" not in app.registry',
    ),
    "warnings_as_errors": (
        'def f():\n with warnings.catch_warnings(): warnings.simplefilter("error"); yield',
        "pass",
        'is_last() and warnings.warn("old", DeprecationWarning)',
    ),
    "no_error_logs": (
        'def f(caplog):\n yield; assert not caplog.get_records("call")',
        'logging.debug("fine")',
        'is_last() and logging.error("bad")',
    ),
    "captured_output": (
        "def f(capsys): return lambda: capsys.readouterr().out",
        'print("a"); assert f() == "a\\n"',
        'print("a" * is_last(), end=""); assert not f()',
    ),
    "no_network": (
        'def f(monkeypatch): monkeypatch.setattr("socket.socket", lambda *_: fail())',
        "pass",
        'is_last() and sys.modules["socket"].socket()',
    ),
    "import_path": (
        'def f(tmp_path, monkeypatch):\n (tmp_path / "made.py").write_text("X = 1")\n'
        ' monkeypatch.syspath_prepend(tmp_path); yield; sys.modules.pop("made", None)',
        "import made; assert made.X == 1",
        "import made; made.Y",
    ),
    "missing_package": (
        'def f(monkeypatch): monkeypatch.setitem(sys.modules, "colorsys", None)',
        'pytest.importorskip("json")',
        "import colorsys",
    ),
    "command_line": (
        'def f(monkeypatch): monkeypatch.setattr(sys, "argv", ["train", "--fast"])',
        'assert sys.argv[1:] == ["--fast"]',
        'assert "--fast" not in sys.argv',
    ),
    "factory": (
        "def f(request):\n made = []; yield lambda: made.append(io.StringIO()) or made[-1]\n"
        " assert all(each.closed for each in made)",
        "f().close()",
        "made = f(); is_last() or made.close()",
    ),
    "recursion_limit": (
        "def f():\n old = sys.getrecursionlimit(); sys.setrecursionlimit(300); yield\n"
        " sys.setrecursionlimit(old)",
        "(down := lambda n: n and down(n - 1))(50)",
        "(down := lambda n: n and down(n - 1))(500 * is_last())",
    ),
    "work_under_a_lock": (
        """def f(tmp_path_factory):
 factory = tmp_path_factory.getbasetemp()
 path = (factory.parent if "PYTEST_XDIST_WORKER" in os.environ else factory) / "token"
 with filelock.FileLock(f"{path}.lock"):
  if not path.exists():
   with open("work.log", "a") as log: log.write("x")
   path.write_text("7")
 return path.read_text()""",
        'assert (f, pathlib.Path("work.log").read_text()) == ("7", "x")',
        'assert f == "8"',
    ),
    "cache_that_renames": (
        """def f():
 if not os.path.exists("cache.json"):
  pathlib.Path(own := f"cache.{os.getpid()}").write_text(json.dumps([1, time.time()]))
  os.replace(own, "cache.json")
 yield json.loads(pathlib.Path("cache.json").read_text())[0]""",
        "assert f == 1",
        "assert f == 2",
    ),
}

# Fixtures that would destroy settings.ini if several ranks ran them.
DESTRUCTIVE = {
    "copy": """
        shutil.copy("settings.ini", "settings.bak")
        pathlib.Path("settings.ini").write_text("test")
        yield
        shutil.move("settings.bak", "settings.ini")
    """,
    "move": """
        if os.path.exists("settings.ini"):
            os.rename("settings.ini", "settings.bak")
        try:
            pathlib.Path("settings.ini").write_text("test")
            yield
        finally:
            os.replace("settings.bak", "settings.ini")
    """,
    "memory": """
        old = pathlib.Path("settings.ini").read_text()
        pathlib.Path("settings.ini").write_text("test")
        request.addfinalizer(lambda: pathlib.Path("settings.ini").write_text(old))
    """,
    "rename_over": """
        def write(text):
            pathlib.Path(own := f"new.{os.getpid()}").write_text(text)
            os.replace(own, "settings.ini")
        time.sleep(0.1 * process_index())
        old = pathlib.Path("settings.ini").read_text()
        write("test")
        yield
        time.sleep(0.1 * process_index())
        write(old)
    """,
}
FILES = {"settings.ini": "mine", "data/rows.csv": "1"}
CHECK_FILES = """
def test_no_file_was_lost():
    assert pathlib.Path("settings.ini").read_text() == "mine"
    assert os.listdir("data") == ["rows.csv"]
"""


def source_of(name, fixture, right, wrong):
    tests = (
        f"@three\ndef test_{name}_{kind}(f, request): {body}"
        for kind, body in (("right", right), ("wrong", wrong))
    )
    return re.sub(r"\bf\b(?!\")", f"f_{name}", "\n".join([f"@pytest.fixture\n{fixture}", *tests]))


class PatternsTest(parameterized.TestCase):
    def test_a_right_test_passes_and_a_wrong_one_does_not(self):
        parts = [source_of(name, *each) for name, each in PATTERNS.items()]
        weights = "@pytest.fixture\ndef weights(): return np.zeros(2)"
        source = "\n".join([IMPORTS, weights, *parts, CHECK_FILES])
        report = runs.run(source, "pytest", ["-rp"], FILES)
        self.assertLen(report.cases, 4 * len(PATTERNS))
        for (name, workers), case in report.cases.items():
            with self.subTest(name, workers=workers):
                expected = ["passed"] if name.endswith("right") else ["failed", "error"]
                self.assertIn(case.outcome, expected, case.text)
        self.assertIn(f"PASSED {user_runs.FILE}::test_no_file_was_lost", report.output)

    def test_the_second_rank_to_overwrite_a_file_is_stopped(self):
        source = IMPORTS
        for name, body in DESTRUCTIVE.items():
            body = textwrap.indent(textwrap.dedent(body), "    ")
            for suffix, mark in (("", ""), ("_once", "@combinations.once\n")):
                source += f"@pytest.fixture\n{mark}def {name}{suffix}(request):{body}\n"
                source += f"@three\ndef test_{name}{suffix}({name}{suffix}):\n"
                source += '    assert pathlib.Path("settings.ini").read_text() == "test"\n'
        report = runs.run(source + CHECK_FILES, "pytest", ["-rp"], FILES)
        self.assertIn(f"PASSED {user_runs.FILE}::test_no_file_was_lost", report.output)
        for name in DESTRUCTIVE:
            with self.subTest(name):
                self.assertEqual(report.of(f"test_{name}", 1).outcome, "passed")
                self.assertEqual(report.of(f"test_{name}_once", 3).outcome, "passed")
                stopped = report.of(f"test_{name}", 3)
                self.assertEqual(stopped.outcome, "error")
                self.assertRegex(stopped.text, rf"'{name}' was about to change .*combinations.once")

    def test_a_file_comes_back_when_its_rank_is_killed_and_setup_module_stays_in_its_sandbox(self):
        source = """
@pytest.fixture
def debug():
    if process_index() == 0:
        pathlib.Path(__file__).with_name("settings.ini").write_text("debug")

@generate(combine(num_workers=2, attempt=[1, 2]))
def test_dies(debug, attempt): os._exit(3)

@pytest.fixture(scope="session", autouse=True)
def sandbox(tmp_path_factory): os.chdir(tmp_path_factory.mktemp("sandbox"))

def setup_module(): pathlib.Path("settings.ini").write_text("module")

def test_no_file_was_lost():
    assert pathlib.Path(__file__).with_name("settings.ini").read_text() == "mine"
"""
        report = runs.run(IMPORTS + source, "pytest", ["-rp"], FILES)
        self.assertIn(f"PASSED {user_runs.FILE}::test_no_file_was_lost", report.output)
        self.assertNotIn("about to change", report.output)

    def test_the_main_process_changes_no_file_that_a_sandbox_would_have_hidden(self):
        source = """
@pytest.fixture
def sandbox(tmp_path, monkeypatch): monkeypatch.chdir(tmp_path)
@pytest.fixture
def cleared(): shutil.rmtree("data", ignore_errors=True)

@pytest.fixture
@combinations.once
def overwrites(): pathlib.Path("settings.ini").write_text("test")
@pytest.fixture
@combinations.once
def clears_afterwards():
    os.makedirs("data", exist_ok=True); yield; shutil.rmtree("data")
@pytest.fixture
@combinations.once
def needs_one_that_clears(cleared): pass
@pytest.fixture
@combinations.once
def makes_its_own():
    os.mkdir("new"); open("new/a", "w").close(); open("new/a", "w").close()
    yield
    shutil.rmtree("new")
@pytest.fixture
@combinations.once
def asks_for_it(sandbox): shutil.rmtree("data", ignore_errors=True)
@pytest.fixture
def nested(sandbox, overwrites): pass
"""
        stopped = ["overwrites", "clears_afterwards", "needs_one_that_clears"]
        for name in [*stopped, "makes_its_own", "asks_for_it"]:
            source += f"@three\ndef test_{name}(sandbox, {name}): pass\n"
        source += "@three\ndef test_nested(nested): pass\n"
        report = runs.run(IMPORTS + source + CHECK_FILES, "pytest", ["-rp"], FILES)
        self.assertIn(f"PASSED {user_runs.FILE}::test_no_file_was_lost", report.output)
        for (name, workers), case in report.cases.items():
            with self.subTest(name, workers=workers):
                if str(workers) == "3" and name.removeprefix("test_") in [*stopped, "nested"]:
                    self.assertRegex(case.text, "about to change .* have it ask for 'sandbox'")
                    self.assertEqual(case.outcome, "error")
                else:
                    self.assertEqual(case.outcome, "passed", case.text)

    @parameterized.parameters("pytest", "absltest")
    def test_a_set_up_method_destroys_no_file(self, runner):
        source = """
from absl.testing import absltest

def swap(add_cleanup):
    shutil.copy("settings.ini", "settings.bak")
    pathlib.Path("settings.ini").write_text("test")
    add_cleanup(shutil.move, "settings.bak", "settings.ini")

class EachTest(absltest.TestCase):
    def setUp(self): swap(self.addCleanup)
    @three
    def test_each(self): pass

class EachWholeTest(absltest.TestCase):
    @classmethod
    def setUpClass(cls): swap(cls.addClassCleanup)
    @three
    def test_whole(self): pass

class MendedTest(absltest.TestCase):
    def setUp(self):
        self.create_tempfile().write_text("own")
        if process_index() == 0: swap(self.addCleanup)
    @three
    def test_mended(self): pathlib.Path("of_body").write_text("each rank")

class MeantTest(absltest.TestCase):
    @classmethod
    @combinations.per_worker
    def setUpClass(cls): pathlib.Path("ready").write_text("yes")
    @combinations.per_worker
    def setUp(self): pathlib.Path("ready").write_text("yes")
    @three
    def test_meant(self): pass

class ZLastTest(absltest.TestCase):
    @generate(combine(num_workers=1))
    def test_kept(self): assert pathlib.Path("settings.ini").read_text() == "mine"

if __name__ == "__main__":
    absltest.main()
"""
        report = runs.run(IMPORTS + source, runner, files=FILES)
        fixes = {("test_each", 3): "process_index", ("test_whole", 3): "in_main_process"}
        self.assertLen(report.cases, 9)
        for key, case in report.cases.items():
            with self.subTest(str(key)):
                self.assertEqual(case.outcome == "passed", key not in fixes, case.text)
                if key in fixes:
                    self.assertRegex(case.text, f"about to change .*settings.*{fixes[key]}")

    def test_per_worker_says_that_it_is_meant(self):
        source = """
@pytest.fixture
@combinations.per_worker
def marker(): pathlib.Path("ready").write_text("yes")

@three
def test_it(marker): pass
"""
        self.assertEqual(runs.run(IMPORTS + source, "pytest").code, 0)


if __name__ == "__main__":
    absltest.main()
