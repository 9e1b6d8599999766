"""A worker is killed in the middle of training, comes back, and resumes from its checkpoint."""

import json
import os
import pathlib
import tempfile
import time

from absl.testing import absltest

from combinations import multi_process_runner

STEPS = 10
PREEMPTED_AT = 4


def train(folder):
    """Returns the steps that this process ran."""
    index = json.loads(os.environ["TF_CONFIG"])["task"]["index"]
    checkpoint = pathlib.Path(folder, f"worker-{index}")
    first = int(checkpoint.read_text()) if checkpoint.exists() else 0
    for step in range(first, STEPS):
        if (index, first, step) == (1, 0, PREEMPTED_AT):
            pathlib.Path(folder, "ready").touch()
            time.sleep(600)  # Holds still, so that the test kills it at a known step.
        multi_process_runner.get_barrier().wait()  # As a synchronous step waits for its peers.
        checkpoint.write_text(str(step + 1))
    return list(range(first, STEPS))


class PreemptionTest(absltest.TestCase):
    def test_a_restarted_worker_resumes_where_it_left_off(self):
        folder = self.enter_context(tempfile.TemporaryDirectory())
        cluster = multi_process_runner.create_cluster_spec(num_workers=2)
        runner = multi_process_runner.MultiProcessRunner(train, cluster, args=[folder])
        runner.start()
        while runner.process_exists("worker", 1) and not pathlib.Path(folder, "ready").exists():
            time.sleep(0.01)

        runner.terminate("worker", 1)
        runner.start_single_process("worker", 1)

        survivor, restarted = runner.join(timeout=60).return_value
        self.assertEqual(survivor, list(range(STEPS)))
        self.assertEqual(restarted, list(range(PREEMPTED_AT, STEPS)))


if __name__ == "__main__":
    absltest.main()
