"""Each way in which pytest or a popular plugin can fail a test means the same in workers."""

import pathlib
import tempfile

from absl.testing import absltest, parameterized

from tests import frameworks, user_runs
from tests.test_combinations.test_parity import runs

CONFTEST = """
import pytest
import library

pytest.register_assert_rewrite("helper")

def pytest_configure(config):
    # As pytest-randomly reads its seed, though without xdist nothing has put it there.
    library.SETTING = getattr(config, "workerinput", vars(config.option))["setting"]

@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    if node.gateway.id != "master":
        node.workerinput["setting"] = node.config.option.setting

def pytest_addoption(parser):
    parser.addoption("--setting")

@pytest.fixture(autouse=True)
def leak_check():
    yield
    leaks, library.LEAKS[:] = library.LEAKS[:], []
    assert not leaks, "leaked"

@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if library.VETOES and call.when == "call":
        report.outcome, report.longrepr = "failed", library.VETOES.pop()
        report.sections.append(("memory", "42 bytes in use"))
    return report
"""
FILES = {
    "conftest.py": CONFTEST,
    "library.py": "SETTING, LEAKS, VETOES = None, [], []\ndef answer(): return 42",
    "helper.py": "def check(x): assert x * 2 == 5",
    "pytest.ini": "[pytest]\nfilterwarnings = error",
}

SCENARIOS = """
import asyncio, logging, os, threading, time, unittest, warnings
import numpy as np, pytest
import helper, library

@both
def test_pass(): assert library.answer() == 42

@both
def test_diff(): assert {"a": 1, "b": 2} == {"a": 1, "b": 3}

@both
def test_approx(): assert np.array([1.0, 2.0]) == pytest.approx([1.0, 2.5])

@both
def test_helper(): helper.check(2)

@both
def test_raises():
    with pytest.raises(KeyError): pass

@both
def test_conftest_setting(): assert library.SETTING != "strict"

@both
def test_conftest_teardown(): library.LEAKS += [1] * is_last()

@both
def test_conftest_hook(): library.VETOES += ["vetoed"] * is_last()

@both
def test_warning(): warnings.warn("mind the gap")

@pytest.mark.filterwarnings("ignore:mind")
@both
def test_warning_ignored(): warnings.warn("mind the gap")

@both
def test_thread():
    thread = threading.Thread(target=lambda: {}["in a thread"])
    thread.start()
    thread.join()

@both
def test_unclosed_file(): open(__file__)

@both
def test_returns(): return 1 == 2

@both
def test_builtin_fixtures(monkeypatch, caplog, capsys, recwarn, tmp_path_factory):
    monkeypatch.setattr(library, "answer", lambda: 0)
    logging.warning("logged")
    print("printed")
    warnings.warn("warned")
    seen = library.answer(), caplog.messages, capsys.readouterr().out, len(recwarn)
    assert seen == (0, ["logged"], "printed\\n", 1) and tmp_path_factory.mktemp("x").is_dir()

@pytest.mark.parametrize("value", [np.float16, slice(1, 2), unittest.TestCase])
@both
def test_live_parameter(value): assert value in (np.float16, slice(1, 2), unittest.TestCase)

@pytest.mark.xfail(raises=KeyError)
@both
def test_xfail(): assert not is_last() or {}[0]

@pytest.mark.xfail(strict=True, reason="known")
@both
def test_strict_xpass(): pass

@both
def test_late_mark(request): request.applymarker(pytest.mark.xfail(strict=True, reason="late"))

@both
@unittest.expectedFailure
def test_expected(): assert not is_last()

@pytest.mark.xfail(raises=KeyError)
@two
def test_xfail_and_another_error():
    time.sleep(0.7 * is_last())
    raise ValueError("another") if is_last() else KeyError

@pytest.mark.xfail
@two
def test_xfail_and_a_crash():
    time.sleep(0.7 * is_last())
    os._exit(3) if is_last() else 1 / 0

@two
def test_breakpoint(): breakpoint()

@combinations.compare_with(size=1)
class TestWithoutCases:
    def test_uncompared(self): pass
"""

EXPECTED = {
    "pass": ["passed"],
    "diff": ["failed", "{'b': 2} != {'b': 3}"],
    "approx": ["failed", "Max absolute difference: 0.5", "Obtained"],
    "helper": ["failed", "assert (2 * 2) == 5"],
    "raises": ["failed", "DID NOT RAISE"],
    "conftest_setting": ["failed", "'strict' != 'strict'"],
    "conftest_teardown": ["error", "leaked"],
    "conftest_hook": ["failed", "vetoed"],
    "warning": ["failed", "UserWarning: mind the gap"],
    "warning_ignored": ["passed"],
    "thread": ["failed", "KeyError: 'in a thread'"],
    "unclosed_file": ["failed", "unclosed file"],
    "returns": ["failed", "PytestReturnNotNoneWarning"],
    "builtin_fixtures": ["passed"],
    "live_parameter": ["passed"],
    "xfail": ["expected_failure", "KeyError"],
    "strict_xpass": ["failed", "[XPASS(strict)] known"],
    "late_mark": ["failed", "[XPASS(strict)] late"],
    "expected": ["expected_failure"],
    "xfail_and_another_error": ["failed", "ValueError: another"],
    "xfail_and_a_crash": ["failed", "exited with code 3"],
    "breakpoint": ["failed", "--combinations-debug="],
}

PLUGINS = """
import asyncio, os, pathlib, time
import pytest, pytest_asyncio
import library

@both
def test_check(check):
    check.equal(1, 1 + is_last(), "softly")

@both
def test_mocker(mocker):
    mocker.patch("library.answer")
    library.answer(1)
    library.answer.assert_called_with(2)

@pytest_asyncio.fixture
async def loop(): return asyncio.get_running_loop()

@pytest.mark.asyncio
@both
async def test_asyncio(loop): assert loop is not asyncio.get_running_loop(), "one loop"

@pytest.mark.timeout(0.5, func_only=True)
@both
def test_timeout(): time.sleep(60)

@pytest.mark.flaky(reruns=1)
@both
def test_rerun():
    tried = pathlib.Path(os.environ["SCRATCH"], f"{process_index()} of {process_count()}")
    if is_last() and not tried.exists():
        tried.touch()
        assert False

@pytest.mark.flaky(reruns=1)
@both
def test_rerun_in_vain(): assert not is_last(), "always"

if pytest.version_tuple >= (9,):
    @both
    def test_subtests(subtests):
        for n in range(3):
            with subtests.test("step", n=n):
                assert not (n == 1 and is_last()), "in the middle"
"""

# Apart, since each worker that is started for a failure would import it again.
HYPOTHESIS = """
from hypothesis import given, strategies as st

@both
@given(n=st.integers())
def test_hypothesis(n): assert n < 1000
"""

WRITERS = """
from combinations import combine, generate, process_index

@generate(combine(num_workers=2, n=[1, 2]))
def test(n, record_property):
    record_property("seen", n)
    print("line", n, "of", process_index())
    assert n == 1
"""


class ParityTest(parameterized.TestCase):
    @parameterized.parameters(("pytest", "prepend"), ("xdist", "importlib"))
    def test_pytests_own_channels(self, runner, import_mode):
        args = ["--setting=strict", "-o", "pythonpath=.", f"--import-mode={import_mode}"]
        report = runs.run(SCENARIOS, runner, args, FILES)
        runs.check_parity(self, report, EXPECTED)
        self.assertIn("TestWithoutCases has compare_with, which acts only on", report.output)
        self.assertIn("42 bytes in use", report.of("test_conftest_hook").text)

    def test_popular_plugins(self):
        for name in ("check", "mock", "asyncio", "timeout", "rerunfailures"):
            frameworks.check_installed(f"pytest_{name}")
        others = " ".join(f"-p no:{name}" for name in ("anyio", "huggingface_hub", "pytest_cov"))
        expected = {
            "check": ["failed", "softly"],
            "mocker": ["failed", "Expected: answer(2)", "pytest introspection follows"],
            "asyncio": ["failed", "one loop"],
            "timeout": ["failed", "Timeout"],
            "rerun": ["passed"],
            "rerun_in_vain": ["failed", "always"],
        }
        if frameworks.need("pytest").version_tuple >= (9,):
            expected["subtests"] = ["failed", "in the middle"]
        runs.check_parity(
            self,
            runs.run(
                PLUGINS,
                "pytest",
                ["-o", "asyncio_default_fixture_loop_scope=function"],
                FILES,
                {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "", "PYTEST_ADDOPTS": others},
            ),
            expected,
        )

    def test_hypothesis(self):
        runs.check_parity(
            self, runs.run(HYPOTHESIS, "pytest"), {"hypothesis": ["failed", "< 1000"]}
        )

    def test_plugins_that_write_files_act_once(self):
        frameworks.check_installed("pytest_cov")
        folder = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()))
        (folder / "a_test.py").write_text(WRITERS)
        (folder / "conftest.py").write_text(
            "def pytest_runtest_logreport(report):\n"
            "    with open('heard', 'a') as file: print(report.when, file=file)"
        )
        args = ["-m", "pytest", "--junitxml=j.xml", "--cov=.", "-rP"]
        done = user_runs.python(
            [*args, "--cov-report=term-missing"], folder, runs.plugins("pytest_cov")
        )
        self.assertIn("1 failed, 1 passed", done.output)
        self.assertRegex(done.output, r"a_test.py +\d+ +0 +100%")
        self.assertIn("[rank 1] line 1 of 1", done.output)
        self.assertEqual((folder / "heard").read_text().split(), ["setup", "call", "teardown"] * 2)
        xml = (folder / "j.xml").read_text()
        self.assertEqual((xml.count("<testcase "), xml.count('name="seen"')), (2, 2))
        again = user_runs.python(["-m", "pytest", "--lf", "-s"], folder, runs.plugins())
        self.assertIn("1 failed", again.output)
        self.assertNotIn("1 passed", again.output)
        self.assertLess(again.output.index("[rank 0] line 2 of 0"), again.output.index("FAILURES"))

    def test_with_the_plugin_turned_off(self):
        source = runs.PREAMBLE + SCENARIOS
        args = ["--setting=strict", "-k", "setting or builtin or xfail_and"]
        done = user_runs.run(source, "pytest", args, runs.NO_PLUGINS, FILES)
        self.assertIn("runs in workers, which needs pytest with the plugin", done.output)
        self.assertIn("4 failed, 1 passed", done.output)

    def test_a_conftest_that_fails_the_session_of_a_worker_fails_the_run(self):
        conftest = """
            import library
            def pytest_sessionfinish(session):
                session.exitstatus = session.exitstatus or len(library.LEAKS)
        """
        source = runs.PREAMBLE + "import library\n@two\ndef test(): library.LEAKS.append(1)"
        done = user_runs.run(
            source, "pytest", [], runs.plugins(), {**FILES, "conftest.py": conftest}
        )
        self.assertEqual(done.code, 1, done.output)
        self.assertIn("pytest session of this worker ended", done.output)

    @parameterized.parameters(("7", "pass", 7), ("0", "assert False", 1))
    def test_exit_keeps_its_code_unless_that_hides_a_failure(self, given, other, code):
        source = f"""
import pytest
@two
def test():
    if is_last(): pytest.exit("enough", returncode={given})
    {other}
"""
        done = user_runs.run(runs.PREAMBLE + source, "pytest", [], runs.plugins())
        self.assertEqual(done.code, code, done.output)
        self.assertIn("enough", done.output)


if __name__ == "__main__":
    absltest.main()
