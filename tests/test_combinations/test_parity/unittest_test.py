"""Each way in which unittest can end a test means the same in workers, under every runner."""

import re

from absl.testing import absltest, parameterized

from tests import user_runs
from tests.test_combinations.test_parity import runs

SCENARIOS = """
import asyncio, logging, sys, threading, time, unittest, urllib.error, warnings, weakref
from absl.testing import absltest
from combinations.multi_process_runner import get_barrier

class Leaky:
    def __del__(self): raise KeyError("in a finalizer")

class Large: pass
alive = weakref.WeakSet()

class Ends(absltest.TestCase):
    @both
    def test_pass(self): pass

    @both
    def test_diff(self): self.assertEqual([1, 2, 3], [1, 2, 4])

    @both
    def test_error(self): {}["absent"]

    @both
    def test_http_error(self): raise urllib.error.HTTPError("file:x", 404, "Gone", {}, None)

    @both
    def test_exit(self): sys.exit(0)

    @both
    def test_skip(self): self.skipTest("not today")

    @both
    def test_subtests(self):
        for n in range(3):
            with self.subTest(n=n):
                self.assertFalse(n == 1 and is_last(), "in the middle")

    @both
    @unittest.expectedFailure
    def test_expected(self): self.assertFalse(is_last())

    @both
    @unittest.expectedFailure
    def test_unexpected(self): pass

    @both
    def test_cleanup(self): self.addCleanup(self.assertFalse, is_last(), "in a cleanup")

    @both
    def test_logs_expected(self):
        with self.assertLogs("mine"): logging.getLogger("mine").info("heard")

    @both
    def test_self_is_freed(self):
        self.large = Large()
        alive.add(self.large)

    @both
    def test_self_was_freed(self):
        self.assertTrue(process_count() == 1 or not alive)

    @two
    def test_late_failure_after_skip(self):
        if not is_last(): self.skipTest("early")
        time.sleep(0.7)
        self.fail("late")

    @two
    def test_side_channels(self):
        warnings.warn("mind the gap")
        logging.getLogger("mine").warning("for the %s", "record")
        thread = threading.Thread(target=lambda: {}["in a thread"])
        thread.start()
        thread.join()
        Leaky()

    @two
    @unittest.expectedFailure
    def test_late_crash_after_expected_failure(self):
        self.assertTrue(is_last())
        time.sleep(0.7)
        import os; os._exit(3)

class InStep(absltest.TestCase):
    def tearDown(self): get_barrier().wait()

    @two
    def test_skip_with_waiting_peer(self):
        if not is_last(): self.skipTest("early")
        get_barrier().wait()
        self.fail("It met the barrier of a tearDown.")

class TearDown(absltest.TestCase):
    def tearDown(self):
        time.sleep(0.7 * is_last())
        self.assertFalse(is_last(), "in tearDown")

    @both
    def test_slow_tear_down(self): pass

class Loop(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self): self.loop = asyncio.get_running_loop()

    @both
    async def test_async(self): self.assertIsNot(self.loop, asyncio.get_running_loop(), "one loop")

if __name__ == "__main__":
    absltest.main()
"""

AFTER_THE_CASE = """
import contextlib, os, pathlib, signal, time, unittest
from absl.testing import absltest
from combinations import combine, generate, process_index

class Late:
    @classmethod
    def tearDownClass(cls):
        if process_index() == 1:
            time.sleep(0.7 * (cls is Failure))
            raise KeyError(f"in tearDownClass of {cls.__name__}")

class Expected(Late, absltest.TestCase):
    @unittest.expectedFailure
    @generate(combine(num_workers=2))
    def test(self): self.fail()

class Skip(Late, absltest.TestCase):
    @generate(combine(num_workers=2))
    def test(self):
        if process_index() == 0: self.skipTest("only here")

class Failure(Late, absltest.TestCase):
    @generate(combine(num_workers=2))
    def test(self): self.fail()

class Crash(absltest.TestCase):
    @generate(combine(num_workers=2))
    def test(self):
        if process_index() == 1:
            pathlib.Path("pid").write_text(str(os.getpid()))

    def test_then_a_worker_dies(self):
        pid = int(pathlib.Path("pid").read_text())
        os.kill(pid, signal.SIGKILL)
        with contextlib.suppress(ProcessLookupError):
            while True:
                os.kill(pid, 0)
                time.sleep(0.01)

if __name__ == "__main__":
    absltest.main()
"""

RANDOM = """
import random, numpy as np
from absl.testing import absltest
from combinations import NamedObject, combine, generate, shared_tempdir, process_index

class Case(absltest.TestCase):
    @generate(combine(num_workers=2, batch=NamedObject("Batch", np.random.rand(4)), n=[1, 2]))
    def test(self, batch, n):
        drawn = f"{process_index()} {random.random()} {np.random.rand()}"
        self.assertFalse(n == 2, f"<{drawn}> [{batch[0]}]")

if __name__ == "__main__":
    absltest.main()
"""


class ParityTest(parameterized.TestCase):
    @parameterized.parameters("absltest", "unittest", "pytest", "xdist")
    def test_outcomes_and_details(self, runner):
        is_pytest = runner in ("pytest", "xdist")
        report = runs.run(SCENARIOS, runner, ["-rP"] if is_pytest else [])
        error = "failed" if is_pytest else "error"
        expected = {
            "pass": ["passed"],
            "diff": ["failed", "[1, 2, 4]", "self.assertEqual([1, 2, 3], [1, 2, 4])"],
            "error": [error, "KeyError: 'absent'"],
            "http_error": [error, "HTTP Error 404: Gone"],
            "exit": [error, "SystemExit"],
            "skip": ["skipped", "not today"],
            "subtests": ["failed", "in the middle"],
            "expected": ["expected_failure"],
            "unexpected": ["failed" if is_pytest else "unexpected_success"],
            "cleanup": ["failed", "in a cleanup"],
            "logs_expected": ["passed"],
            "self_is_freed": ["passed"],
            "self_was_freed": ["passed"],
            "late_failure_after_skip": ["failed", "late"],
            "skip_with_waiting_peer": ["skipped", "early"],
            "late_crash_after_expected_failure": ["failed", "exited with code 3"],
            "slow_tear_down": ["failed", "in tearDown"],
            "side_channels": ["passed"],
            "async": ["failed", "one loop"],
        }
        runs.check_parity(self, report, expected)
        self.assertEqual(report.code, 1)
        self.assertNotIn("combinations/_", report.output)
        self.assertEqual(report.of("test_diff").text.count("self.assertEqual([1, 2, 3]"), 1)
        self.assertIn("ranks 0-1", report.of("test_diff").text)
        for words in ("UserWarning: mind the gap", "[rank 1] for the record", "in a thread"):
            self.assertIn(words, report.output)
        self.assertIn("KeyError: 'in a finalizer'", report.output)

    @parameterized.parameters(("absltest", "errors=4"), ("pytest", " 4 errors"))
    def test_a_fault_after_the_case_fails_the_run(self, runner, counts):
        done = user_runs.run(AFTER_THE_CASE, runner, env=runs.plugins())
        self.assertEqual(done.code, 1, done.output)
        self.assertIn(counts, done.output)
        for name in ("Expected", "Skip", "Failure"):
            self.assertIn(f"in tearDownClass of {name}", done.output)
        self.assertRegex(done.output, "SIGKILL.* between cases")

    @parameterized.parameters("absltest", "pytest")
    def test_a_rerun_repeats_each_workers_numbers(self, runner):
        first = user_runs.run(RANDOM, runner, env=runs.plugins()).output
        drawn = set(re.findall(r"<\d (0\.\S+ 0\.\S+)>", first))
        self.assertLen(drawn, 2, first)
        self.assertLen(
            set(re.findall(r"> \[(0\.\d+)\]", first)), 1, "The batch is the same in both."
        )
        seed = re.search(r"Rerun.*\n.*COMBINATIONS_SEED=(\S+)", first)[1]
        env = {**runs.plugins(), "COMBINATIONS_SEED": seed, "COMBINATIONS_SELECT": "n=2"}
        again = user_runs.run(RANDOM, runner, env=env).output
        self.assertEqual(set(re.findall(r"<\d (0\.\S+ 0\.\S+)>", again)), drawn)

    def test_a_seed_that_the_module_sets_holds_in_every_worker(self):
        source = RANDOM.replace("class Case", "random.seed(1); np.random.seed(1)\nclass Case")
        output = user_runs.run(source).output
        self.assertLen(set(re.findall(r"<\d (0\.\S+ 0\.\S+)>", output)), 1, output)

    def test_a_filter_for_a_category_that_a_worker_has_yet_to_import(self):
        source = """
            import warnings
            from absl.testing import absltest
            from combinations import combine, generate, in_main_process

            class Case(absltest.TestCase):
                @classmethod
                def setUpClass(cls):
                    if in_main_process():
                        import late
                        warnings.simplefilter("error", late.LateWarning)

                @generate(combine(num_workers=2))
                def test(self):
                    import late
                    warnings.warn("now", late.LateWarning)

            if __name__ == "__main__":
                absltest.main()
        """
        done = user_runs.run(source, files={"late.py": "class LateWarning(Warning): pass"})
        self.assertIn("LateWarning: now", done.output)
        self.assertEqual(done.code, 1)

    def test_many_subtests_cost_little_output(self):
        source = """
            from absl.testing import absltest
            from combinations import combine, generate

            class Case(absltest.TestCase):
                @generate(combine(num_workers=2))
                def test(self):
                    print("x" * 20_000)
                    for n in range(10_500):
                        with self.subTest(n=n):
                            self.skipTest("no") if n < 10_000 else self.fail()

            if __name__ == "__main__":
                absltest.main()
        """
        done = user_runs.run(source)
        self.assertIn("failures=500, skipped=10000", done.output)
        self.assertEqual(done.output.count("x" * 10_000), 2)


if __name__ == "__main__":
    absltest.main()
