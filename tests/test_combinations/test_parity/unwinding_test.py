"""A rank that waits for one that has skipped still reports what it has found."""

from absl.testing import absltest, parameterized

from tests import frameworks
from tests.test_combinations.test_parity import runs

# A plugin of soft assertions, which changes only the report.
CONFTEST = """
import pytest

@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "call" and item.module.SOFT:
        report.outcome, report.longrepr = "failed", item.module.SOFT.pop()
    return report
"""

SCENARIOS = """
import pytest
from strategies.strategy_combinations import topology
from tests.deadlocks import all_reduce

SOFT = []

@pytest.fixture
def errors():
    found = []
    yield found
    assert not found, "seen in the teardown"

@generate(combine(strategy=topology(processes=3)))
def test_soft_failures(strategy, errors):
    all_reduce(strategy)
    if process_index() == 0:
        pytest.skip("only here")
    if is_last():
        SOFT.append("seen by the plugin")
        errors.append(1)
    all_reduce(strategy)

@generate(combine(strategy=topology(processes=2)))
def test_plain_skip(strategy, errors):
    if is_last():
        pytest.skip("only here")
    all_reduce(strategy)
"""

AT_THE_BARRIER = """
import signal
from absl.testing import absltest
from combinations.multi_process_runner import get_barrier

@two
class Waiting(absltest.TestCase):
    def setUp(self):
        self.errors = []

    def tearDown(self):
        get_barrier().wait()
        self.assertEmpty(self.errors)

    def wait(self):
        if process_index() == 0:
            self.skipTest("only here")
        self.errors.append("seen in the teardown")
        try:
            get_barrier().wait()
        except Exception:
            self.errors.clear()

    def test_soft_failure(self): self.wait()

    def test_cannot_be_woken(self):
        signal.signal(signal.SIGVTALRM, signal.SIG_IGN)
        self.wait()

if __name__ == "__main__":
    absltest.main()
"""


class UnwindingTest(parameterized.TestCase):
    @parameterized.parameters("numpy", "torch", "jax")
    def test_in_a_collective(self, backend):
        frameworks.check_installed(backend)
        env = {"COMBINATIONS_BACKEND": backend}
        report = runs.run(SCENARIOS, "pytest", files={"conftest.py": CONFTEST}, env=env)
        expected = {
            "soft_failures": ["error", "seen by the plugin", "seen in the teardown"],
            "plain_skip": ["skipped", "only here"],
        }
        runs.check_parity(self, report, expected)
        self.assertNotIn("left the case early", report.notes)

    def test_at_the_barrier(self):
        report = runs.run(AT_THE_BARRIER, "absltest")
        expected = {
            "soft_failure": ["failed", "seen in the teardown"],
            "cannot_be_woken": ["skipped", "only here"],
        }
        runs.check_parity(self, report, expected)
        self.assertRegex(report.notes, "In test_cannot_be_woken, worker-1 .* had to be killed")
        self.assertNotIn("test_soft_failure", report.notes)


if __name__ == "__main__":
    absltest.main()
