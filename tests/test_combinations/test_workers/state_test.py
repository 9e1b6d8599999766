"""What a worker starts each case with."""

import json
import os
import pathlib
import random
import socket
import tempfile
from unittest import mock

import numpy as np
from absl.testing import absltest, parameterized

import combinations
from combinations import combine, generate
from combinations._workers._cases import _pool
from combinations._workers._processes import _group
from tests import suites


def observe(look, **cluster):
    """Runs one case, and returns what `look` gave in each task."""
    with tempfile.TemporaryDirectory() as folder:

        class Case(parameterized.TestCase):
            @generate(combine(**(cluster or {"num_workers": 2})))
            def test(self):
                task = json.loads(os.environ["TF_CONFIG"])["task"]
                pathlib.Path(folder, "{type}{index}".format(**task)).write_text(
                    json.dumps(look(self))
                )

        outcome = suites.run(Case)
        assert outcome.counts == {"passed": 1}, outcome.text
        return [json.loads(path.read_text()) for path in sorted(pathlib.Path(folder).iterdir())]


class StateTest(absltest.TestCase):
    def test_workers_are_real_processes_and_are_reused(self):
        first, second = (observe(lambda _: os.getpid()) for _ in range(2))
        self.assertLen({os.getpid(), *first}, 3)
        self.assertEqual(first, second)

    def test_tf_config_names_every_task(self):
        configs = observe(lambda _: json.loads(os.environ["TF_CONFIG"]), has_chief=True, num_ps=2)
        tasks = [(each["task"]["type"], each["task"]["index"]) for each in configs]
        self.assertEqual(tasks, [("chief", 0), ("ps", 0), ("ps", 1), ("worker", 0)])
        self.assertLen({at for job in configs[0]["cluster"].values() for at in job}, 4)
        self.assertTrue(all(each["cluster"] == configs[0]["cluster"] for each in configs))

    def test_each_case_starts_from_the_parents_environment_and_folder(self):
        def look(_):
            seen = [os.environ.get("FROM_PARENT"), os.environ.get("LEAK"), os.getcwd()]
            os.environ.update(LEAK="1", TF_CONFIG="{}")
            os.chdir("/")
            return seen

        observe(look)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(os.path.realpath(tempfile.gettempdir()))
        with mock.patch.dict(os.environ, FROM_PARENT="yes"):
            self.assertEqual(observe(look), [["yes", None, os.getcwd()]] * 2)
        self.assertEqual(observe(look), [[None, None, os.getcwd()]] * 2)

    def test_env_travels_and_is_read_only_there(self):
        def look(case):
            with case.assertRaisesRegex(ValueError, "in_main_process"):
                combinations.env().answer = 0
            return [combinations.env().answer, combinations.in_main_process()]

        self.assertTrue(combinations.in_main_process())
        for answer in (41, 42):
            combinations.env().answer = answer
            self.assertEqual(observe(look), [[answer, False]] * 2)
        del combinations.env().answer

    def test_workers_draw_their_own_random_numbers(self):
        first, second = observe(lambda _: [random.random(), np.random.random()], num_workers=5)[:2]
        self.assertEmpty({*first} & {*second})

    def test_each_worker_has_its_own_temporary_folders(self):
        self.assertLen({*observe(lambda case: case.create_tempdir("same").full_path)}, 2)

    def test_a_port_that_is_taken_is_replaced(self):
        specs = []

        def taking_the_first(jobs, pick=_group.loopback_spec):
            specs.append(pick(jobs))
            if len(specs) == 1:
                thief.bind(("127.0.0.1", int(specs[0]["worker"][1].split(":")[1])))
            return specs[-1]

        with socket.socket() as thief, mock.patch.object(_group, "loopback_spec", taking_the_first):
            seen = observe(lambda _: json.loads(os.environ["TF_CONFIG"])["cluster"], num_workers=6)
        self.assertLen(specs, 2)
        self.assertEqual(seen, [specs[1]] * 6)

    def test_only_a_few_clusters_stay_alive(self):
        with mock.patch.object(_pool, "MAX_CLUSTERS", 1), suites.fresh_pool():
            evicted = observe(lambda _: os.getpid())
            observe(lambda _: None, num_workers=3)
        for pid in evicted:
            self.assertRaises(ProcessLookupError, os.kill, pid, 0)


if __name__ == "__main__":
    absltest.main()
