"""What a run's options, flags and threads mean to a case that may be in workers."""

from absl.testing import absltest

from tests import user_runs

SOURCE = """
import os, pathlib, threading, unittest
import numpy as np
from absl import flags
from absl.testing import absltest
from combinations import NamedObject, combine, generate, process_index, shared_tempdir
from combinations.multi_process_runner import get_barrier

flags.DEFINE_integer("steps", 1, "")

class Case(absltest.TestCase):
    @generate(combine(num_workers=2))
    def test_flag(self):
        self.assertEqual((flags.FLAGS.steps, flags.FLAGS["steps"].present), (1, 1))

    @generate(combine(num_workers=2, batch=NamedObject("Large", np.random.rand(1_100_000))))
    def test_large(self, batch):
        (pathlib.Path(shared_tempdir()) / str(batch.sum())).touch()
        get_barrier().wait()
        self.assertLen(os.listdir(shared_tempdir()), 1)

    @generate(combine(num_workers=2))
    def test_set_order(self):
        folder = pathlib.Path(shared_tempdir())
        (folder / str(process_index())).write_text(repr({f"metric {n}" for n in range(30)}))
        get_barrier().wait()
        self.assertLen({path.read_text() for path in folder.iterdir()}, 1, "out of order")

    def test_two_cases_in_two_threads(self):
        meeting, seen = threading.Barrier(2, timeout=60), []

        class Inner(absltest.TestCase):
            @generate(combine(n=[1, 2]))
            def test(self, n):
                meeting.wait()
                seen.append(n)

        cases = list(unittest.defaultTestLoader.loadTestsFromTestCase(Inner))
        results = [unittest.TestResult() for _ in cases]
        threads = [threading.Thread(target=c, args=[r]) for c, r in zip(cases, results)]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
        self.assertEqual([result.errors + result.failures for result in results], [[], []])
        self.assertCountEqual(seen, [1, 2])

if __name__ == "__main__":
    absltest.main()
"""


class OptionsTest(absltest.TestCase):
    def test_flags_large_values_and_threads(self):
        done = user_runs.run(
            SOURCE, args=["--steps=1", "--combinations_simulate=yes"], env={"PYTHONHASHSEED": "1"}
        )
        self.assertEqual(done.code, 0, done.output)
        self.assertIn("Ran 4 tests", done.output)

    def test_fresh_workers_show_a_reliance_on_the_order_of_a_set(self):
        env = {"COMBINATIONS_FRESH": "1", "PYTHONHASHSEED": ""}
        done = user_runs.run(SOURCE, args=["Case.test_set_order_test_numworkers_2"], env=env)
        self.assertEqual(done.code, 1, done.output)
        self.assertIn("out of order", done.output)


if __name__ == "__main__":
    absltest.main()
