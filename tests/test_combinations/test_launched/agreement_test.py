"""A launcher's ranks agree, on a backend that has no framework behind it."""

import re

from absl.testing import absltest, parameterized

from tests import launches, user_runs
from tests.launches import BAD

PLAIN_BACKEND = """
from combinations import backend

class Plain(backend.Backend, backend.Clusters):
    name, spans_machines = "plain", True
    def strategy(self, topology, simulated):
        return topology
    def evaluate(self, value):
        return value
    def stack_replicas(self, strategy, value):
        return value

BACKEND = Plain()
"""
HELPERS = """
import combinations.backend
from strategies.strategy_combinations import topology

combinations.backend.register("plain", "plain_backend:BACKEND")
RANK, COUNT = combinations.process_index(), combinations.process_count()
on_all = combinations.generate(combinations.combine(strategy=topology(COUNT)))
"""
PLAIN = {
    "files": {"plain.py": HELPERS, "plain_backend.py": PLAIN_BACKEND},
    "env": {"COMBINATIONS_BACKEND": "plain"},
}

CLASSES = """
import os, pathlib, threading, time, unittest
import numpy as np
from absl.testing import absltest
import combinations
from combinations import combine, generate, multi_process_runner, process_count, process_index
from combinations._run._state import STATE
from strategies.strategy_combinations import topology
from plain import COUNT, RANK, on_all

LAST = RANK == COUNT - 1

class A(unittest.TestCase):
    def setUp(self):
        self.assertFalse(LAST and "bad_set_up" in self.id(), "in set-up")

    def tearDown(self):
        self.assertFalse(LAST and "bad_teardown" in self.id(), "in teardown")

    @on_all
    def test_identity(self, strategy):
        self.assertEqual((process_index(), process_count()), (RANK, COUNT))
        self.assertEqual(os.environ["RANK"], str(RANK))
        pathlib.Path(f"seed{RANK}").write_text(str(STATE.running.seed))
        multi_process_runner.get_barrier().wait()
        seeds = {pathlib.Path(f"seed{rank}").read_text() for rank in range(COUNT)}
        self.assertEqual(seeds - {"0"}, {str(STATE.running.seed)})

    @generate(combine(strategy=[topology(1), topology(7)]))
    def test_unfit(self, strategy):
        self.fail()

    @generate(combine(num_workers=2))
    def test_own_cluster(self):
        self.assertEqual(process_count(), 2)

    @generate(combine(x=1))
    def test_values_only(self, x):
        self.assertEqual(process_count(), 1)
        self.assertFalse(LAST, "with no strategy")

    @on_all
    def test_bad_set_up(self, strategy):
        multi_process_runner.get_barrier().wait()

    @on_all
    def test_bad_teardown(self, strategy):
        pass

    @on_all
    def test_two_errors(self, strategy):
        if RANK == 0:
            raise KeyError("first")
        self.assertFalse(LAST, "second")

    @on_all
    def test_one_skips(self, strategy):
        if LAST:
            self.skipTest("not today")
        multi_process_runner.get_barrier().wait()

    @on_all
    def test_skip_and_failure(self, strategy):
        if RANK == 0:
            self.skipTest("not today")
        time.sleep(0.3)
        self.assertFalse(LAST, "late")

    @unittest.skipIf(LAST, "by its decorator")
    @on_all
    def test_decorator_skips(self, strategy):
        pass

    @on_all
    def test_subtest(self, strategy):
        for i in range(1 + RANK):
            with self.subTest(i=i):
                self.assertEqual(i, 0, "in a subtest")

    @on_all
    def test_barrier_left_out(self, strategy):
        if not LAST:
            multi_process_runner.get_barrier().wait()

    @unittest.expectedFailure
    @on_all
    def test_expected(self, strategy):
        self.assertFalse(LAST)

    @combinations.timeout(2)
    @on_all
    def test_hangs(self, strategy):
        if LAST:
            time.sleep(100)

    @on_all
    def test_dies(self, strategy):
        if LAST:
            print("last words")
            os._exit(3)
        multi_process_runner.get_barrier().wait()

    @on_all
    def test_folder(self, strategy):
        folder = pathlib.Path(combinations.shared_tempdir())
        (folder / str(RANK)).touch()
        multi_process_runner.get_barrier().wait()
        self.assertEqual(len(os.listdir(folder)), COUNT)

    @generate(combine(strategy=topology(COUNT), off=[0, 1]))
    @combinations.compare_with(strategy=topology(1))
    def test_compared(self, strategy, off):
        share = np.arange(12.0)[process_index() :: process_count()].sum()
        combinations.record("total", share + off * process_index(), ranks="sum")

    @on_all
    @combinations.compare_with(strategy=topology(1))
    def test_reference_skips(self, strategy):
        if process_count() == 1:
            self.skipTest("alone")

class B(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        if LAST:
            raise OSError("no class")

    @generate(combine(strategy=topology(COUNT), x=[1, 2]))
    def test_in_bad_class(self, strategy, x):
        pass

class C(unittest.TestCase):
    def test_not_generated(self):
        self.assertFalse(LAST, "outside any matrix")

    @on_all
    def test_the_last(self, strategy):
        pass

if __name__ == "__main__":
    absltest.main()
"""

FUNCTIONS = """
import unittest
import pytest
import combinations
from combinations import multi_process_runner
from strategies.strategy_combinations import topology
from plain import RANK, on_all

@pytest.fixture
def bad_teardown():
    yield
    assert RANK == 0, "in teardown"

@pytest.fixture
def bad_set_up():
    assert RANK == 0, "in set-up"

@pytest.fixture
def meets_at_teardown():
    yield
    if combinations.process_count() > 1:
        multi_process_runner.get_barrier().wait(20)

@on_all
def test_teardown(strategy, bad_teardown):
    pass

@on_all
def test_set_up(strategy, bad_set_up):
    raise SystemError("the body ran")

@pytest.mark.skipif(RANK == 1, reason="by its mark")
@on_all
def test_mark(strategy):
    assert RANK == 0

@pytest.mark.xfail(strict=True, raises=KeyError)
@on_all
def test_xfail_one(strategy):
    if RANK:
        raise KeyError

@pytest.mark.xfail(raises=KeyError)
@on_all
def test_xfail_other(strategy):
    raise [KeyError, OSError][RANK]

@pytest.mark.xfail(strict=True)
@on_all
def test_xfail_passes(strategy):
    pass

@unittest.expectedFailure
@on_all
def test_expected(strategy):
    assert RANK == 0

@on_all
@combinations.compare_with(strategy=topology(1))
def test_differs(strategy, meets_at_teardown):
    combinations.record("count", combinations.process_count())

@pytest.fixture
@combinations.once
def large():
    with open("once.log", "a") as log:
        log.write("x")
    return bytes(5_000_000)

@on_all
def test_the_last(strategy, large, tmp_path):
    with open("once.log") as log:
        assert (log.read(), len(large), tmp_path.is_dir()) == ("x", 5_000_000, True)

def test_not_generated(large):
    assert RANK == 0
"""

SHORT = """
import os, time, unittest
from absl.testing import absltest
from combinations import in_main_process, multi_process_runner
from plain import RANK, on_all

if RANK == 1 and in_main_process():
    with open("host", "w") as file:
        print(os.getpid(), file=file)

class Case(unittest.TestCase):
    @on_all
    def test_1(self, strategy):
        if RANK == 1 and os.environ.get("SIGNAL"):
            os.kill(int(open("host").read()), int(os.environ["SIGNAL"]))
            time.sleep(100)
        multi_process_runner.get_barrier().wait()

    @on_all
    def test_2(self, strategy):
        pass

    @classmethod
    def tearDownClass(cls):
        assert not (RANK == 1 and os.environ.get("BAD_END")), "at the very end"

if __name__ == "__main__":
    absltest.main()
"""


def short_run(runner, env=None, **settings):
    env = {**PLAIN["env"], **(env or {})}
    return launches.run(SHORT, runner=runner, files=PLAIN["files"], env=env, **settings)


class AgreementTest(launches.TestCase):
    @parameterized.parameters(("absltest", "mpirun", 3, True), ("pytest", "TF_CONFIG", 2, False))
    def test_classes(self, runner, launcher, count, apart):
        run = launches.run(CLASSES, launcher, runner, count=count, apart=apart, **PLAIN)
        last = f"rank {count - 1}"
        expected = {
            "test_identity": ["passed"],
            "unfit_test_strategy_Topology1": ["skipped", f"Needs 1 rank, and {launcher}"],
            "unfit_test_strategy_Topology7": ["skipped", "Needs 7 ranks"],
            "test_own_cluster": ["passed"],
            "test_values_only": ["passed"],
            "test_bad_set_up": ["failed", f"{last}: .*in set-up"],
            "test_bad_teardown": ["failed", f"{last}: .*in teardown"],
            "test_two_errors": [BAD, "rank 0: KeyError", f"{last}: .*second"],
            "test_one_skips": ["skipped", "not today"],
            "test_skip_and_failure": ["failed", "late"],
            "test_decorator_skips": ["skipped", "by its decorator"],
            "test_subtest": ["failed", "i=1", "in a subtest"],
            "test_barrier_left_out": [BAD, "without reaching this barrier"],
            "test_expected": ["expected_failure"],
            "test_hangs": [BAD, f"{last}: .*timeout of 2 s", "in test_hangs"],
            "test_dies": [BAD, f"{last}: exited with code 3", "last words"],
            "test_folder": [BAD, "a disk that all ranks share"] if run.is_apart else ["passed"],
            "test_compared_test_off_0": ["passed"],
            "test_compared_test_off_1": ["failed", "'total' differs from its reference"],
            "test_reference_skips": ["skipped", "Its reference.* skips: alone"],
            "CPU_x_1": ["error", f"{last}: .*no class"],
            "CPU_x_2": ["error", f"{last}: .*no class"],
            "test_the_last": ["passed"],
        }
        self.check(run, expected)
        self.assertNotIn("BrokenBarrierError", run.case("test_bad_set_up")[1])
        self.assertRegex(str(run.reports[launches.REPORT]), f"on {last}.*with no strategy")
        self.assertIn("outside any matrix", str(run.reports[launches.REPORT]))
        self.assertEqual(list(run.reports), [launches.REPORT])
        summaries = [len(re.findall("(?m)^combinations: ", each)) for each in run.outputs]
        self.assertEqual(summaries, [1] + [0] * (count - 1), run.log)
        self.assertEqual(set(run.codes) - {None}, {1})

    def test_pytest_functions(self):
        run = launches.run(FUNCTIONS, runner="pytest", **PLAIN)
        expected = {
            "test_teardown": ["error", "rank 1: .*in teardown"],
            "test_set_up": ["error", "rank 1: .*in set-up"],
            "test_mark": ["skipped", "by its mark"],
            "test_xfail_one": ["expected_failure"],
            "test_xfail_other": ["failed", "rank 1: OSError"],
            "test_xfail_passes": ["failed", "XPASS"],
            "test_expected": ["expected_failure"],
            "test_differs": ["failed", "'count' differs"],
            "test_the_last": ["passed"],
        }
        self.check(run, expected)
        self.assertNotIn("SystemError", run.log)
        self.assertNotIn("test_not_generated", run.log)
        self.assertNotIn("BrokenBarrierError", run.log)
        self.assertEqual(run.codes, [1, 1])

    def test_diagnose_runs_more_cases_on_the_ranks(self):
        source = """
            from combinations import cover, generate, process_index
            from strategies.strategy_combinations import topology
            import plain

            @generate(cover({"strategy": [topology(2)], "a": [0, 1], "b": [0, 1], "c": [0, 1]}))
            def test(a, b, c):
                assert not (a and b and process_index())
        """
        env = {**PLAIN["env"], "COMBINATIONS_DIAGNOSE": "1"}
        run = launches.run(source, runner="pytest", env=env, files=PLAIN["files"])
        self.assertRegex(run.outputs[0], "(?s)Diagnosing test.*a=1.*b=1")
        self.assertEqual(run.codes, [1, 1], run.log)


@parameterized.parameters("unittest", "pytest")
class EndingTest(launches.TestCase):
    def test_a_green_run_exits_with_0(self, runner):
        run = short_run(runner)
        self.assertEqual(run.codes, [0, 0], run.log)
        self.assertIn("combinations: 2 cases: 2 passed", run.outputs[0])

    def test_one_ranks_last_teardown_fails_all(self, runner):
        run = short_run(runner, {"BAD_END": "1"})
        self.assertEqual(run.codes, [1, 1], run.log)
        self.assertIn("at the very end", str(run.reports[launches.REPORT]))

    def test_a_rank_that_dies_fails_the_cases_that_need_it(self, runner):
        run = short_run(runner, {"SIGNAL": "9"}, count=3)
        self.check(run, {f"test_{n}": [BAD, "launcher's rank 1 is gone"] for n in (1, 2)})
        self.assertEqual(run.codes, [1, 137, 1], run.log)

    def test_a_case_that_only_another_rank_has_is_no_pass(self, runner):
        source = SHORT.replace("    @on_all\n    def test_2", "    @on_some\n    def test_2")
        source = source.replace(
            "class Case", "on_some = on_all if RANK else lambda _: None\nclass Case"
        )
        run = launches.run(source, runner=runner, **PLAIN)
        self.assertIn("Rank 0 does not have this case", run.outputs[0])
        self.assertEqual(run.codes, [1, 1], run.log)


class ArrivalTest(absltest.TestCase):
    def test_a_rank_that_never_arrives_is_named(self):
        run = short_run("unittest", {"COMBINATIONS_TIMEOUT": "1"}, absent=[1])
        self.assertRegex(run.outputs[0], r"rank 1 did not arrive at [\d.:]+ within 1 s")
        self.assertEqual(run.codes, [1, None])

    def test_ranks_whose_keys_differ_stop_and_say_how_to_share_one(self):
        env = {"COMBINATIONS_TIMEOUT": "6"}
        run = short_run("unittest", env, env_of=lambda rank: {"COMBINATIONS_KEY": str(rank)})
        self.assertEqual(run.codes, [1, 1], run.log)
        for output in run.outputs:
            self.assertIn("Set COMBINATIONS_KEY to one secret", output)

    def test_so_is_rank_0(self):
        run = short_run("pytest", {"COMBINATIONS_TIMEOUT": "1"}, absent=[0])
        self.assertRegex(run.outputs[1], "rank 0 did not arrive .*Connection refused")
        self.assertEqual(run.codes, [None, 4])

    def test_an_import_that_fails_on_one_rank_is_shown_on_the_other(self):
        source = f"import plain\nassert plain.RANK == 0, 'only here'\n{SHORT}"
        run = launches.run(
            source,
            runner="pytest",
            env={"COMBINATIONS_TIMEOUT": "60", **PLAIN["env"]},
            files=PLAIN["files"],
        )
        self.assertIn("only here", run.outputs[0])
        self.assertEqual(run.codes, [1, 1], run.log)

    def test_the_option_needs_a_launcher(self):
        source = "import unittest, combinations as c\nclass T(unittest.TestCase):\n"
        source += "    @c.generate(c.combine(x=1))\n    def test(self, x): pass"
        for runner in ("unittest", "pytest"):
            done = user_runs.run(source, runner, env={"COMBINATIONS_LAUNCHED": "1"})
            self.assertNotEqual(done.code, 0)
            self.assertIn("no launcher started this process", done.output)


if __name__ == "__main__":
    absltest.main()
