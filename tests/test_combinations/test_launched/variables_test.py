"""What each launcher's variables say, and what is said when they are wrong."""

import json

from absl.testing import absltest, parameterized

from combinations._adapters import _launcher

MASTER = {"MASTER_ADDR": "first", "MASTER_PORT": "1234"}
TORCHRUN = {
    "TORCHELASTIC_RUN_ID": "none",
    **{"RANK": "3", "WORLD_SIZE": "4", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2", **MASTER},
}
OPEN_MPI = {
    "OMPI_COMM_WORLD_RANK": "2",
    "OMPI_COMM_WORLD_SIZE": "3",
    "OMPI_COMM_WORLD_LOCAL_RANK": "0",
    "OMPI_COMM_WORLD_LOCAL_SIZE": "1",
}
SLURM = {
    "SLURM_JOB_ID": "77",
    "SLURM_STEP_ID": "0",
    "SLURM_PROCID": "6",
    "SLURM_STEP_NUM_TASKS": "7",
    "SLURM_LOCALID": "0",
    "SLURM_NODEID": "3",
    "SLURM_STEP_TASKS_PER_NODE": "2(x3),1",
    "SLURM_STEP_NODELIST": "n[07-09],gpu1",
}
MPICH = {"PMI_RANK": "1", "PMI_SIZE": "7", "MPI_LOCALRANKID": "1", "MPI_LOCALNRANKS": "2"}


def tf_config(job, index, **cluster):
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": job, "index": index}})}


def without(variables, name):
    return {key: value for key, value in variables.items() if key != name}


class VariablesTest(parameterized.TestCase):
    @parameterized.parameters(
        (TORCHRUN, ("torchrun", 3, 4, 1, 2, ("first", 1234))),
        ({**SLURM, **TORCHRUN}, ("torchrun", 3, 4, 1, 2, ("first", 1234))),
        ({**OPEN_MPI, **MASTER}, ("mpirun", 2, 3, 0, 1, ("first", 1234))),
        ({**SLURM, **OPEN_MPI, **MASTER}, ("mpirun", 2, 3, 0, 1, ("first", 1234))),
        ({**SLURM, **MPICH, **MASTER}, ("mpiexec", 1, 7, 1, 2, ("first", 1234))),
        (
            {**SLURM, "PMI_RANK": "6", "PMI_SIZE": "7", **MASTER},
            ("srun", 6, 7, 0, 1, ("first", 1234)),
        ),
        ({**OPEN_MPI, **MASTER, "TF_CONFIG": "{ }"}, ("mpirun", 2, 3, 0, 1, ("first", 1234))),
        (
            tf_config("worker", 0, worker=["b:2"], master=["a:1"]),
            ("TF_CONFIG", 1, 2, 0, 1, ("a", 1)),
        ),
        ({**SLURM, "MASTER_PORT": " 99 "}, ("srun", 6, 7, 0, 1, ("n07", 99))),
        ({**SLURM, **MASTER, "MASTER_ADDR": "[::1]"}, ("srun", 6, 7, 0, 1, ("::1", 1234))),
        (
            tf_config("worker", 1, worker=["b:2", "a:3"], ps=["c:4"], chief=["a:1"]),
            ("TF_CONFIG", 2, 4, 1, 2, ("a", 1)),
        ),
    )
    def test_a_process_finds_its_place(self, variables, expected):
        found = _launcher.read(variables)
        place = (found.rank, found.count, found.local_rank, found.local_count)
        self.assertEqual((found.launcher, *place, found.master), expected)

    def test_the_ranks_of_a_slurm_step_choose_one_port_and_the_next_step_another(self):
        changes = ({}, {"SLURM_PROCID": "0", "SLURM_NODEID": "0"}, {"SLURM_STEP_ID": "1"})
        last, first, next_step = (_launcher.read({**SLURM, **each}).master for each in changes)
        self.assertEqual(first, last)
        self.assertNotEqual(first, next_step)

    @parameterized.parameters(
        ("solo", "solo"),
        ("a,b", "a"),
        ("login,n[1-2]", "login"),
        ("n[007,009-012]", "n007"),
        ("rack[1-2]-n[07,09].ib,x", "rack1-n07.ib"),
    )
    def test_the_first_node(self, node_list, name):
        self.assertEqual(_launcher.first_node(node_list), name)

    @parameterized.parameters(
        ({}, "no launcher started this process"),
        (without(SLURM, "SLURM_STEP_ID"), "no launcher started this process"),
        ({**TORCHRUN, "TORCHELASTIC_RUN_ID": _launcher.OWN_RUN_ID}, "no launcher started"),
        (OPEN_MPI, "MASTER_ADDR is not set.*mpirun -x MASTER_ADDR"),
        ({**OPEN_MPI, "MASTER_ADDR": "a"}, "MASTER_PORT is not set"),
        (without(SLURM, "SLURM_STEP_NODELIST"), "MASTER_ADDR is not set.*SLURM_STEP_NODELIST"),
        (without(TORCHRUN, "RANK"), "RANK is not set"),
        ({**TORCHRUN, "RANK": "4"}, "RANK is '4'. Give a whole number from 0 to 3"),
        ({**TORCHRUN, "MASTER_PORT": "http"}, "MASTER_PORT is 'http'"),
        ({"TF_CONFIG": "{"}, "TF_CONFIG cannot be read"),
        ({"TF_CONFIG": "[]"}, "TF_CONFIG cannot be read"),
        (tf_config("worker", 0, worker=["a"]), "'a' is not host:port"),
        (tf_config("worker", 0, worker="a:1"), "in place of a list"),
        (tf_config("worker", 1, worker=["a:1"]), "worker 1, which is not"),
        (tf_config("evaluator", 0, worker=["a:1"]), "evaluator 0, which is not"),
    )
    def test_what_is_wrong_is_named(self, variables, pattern):
        with self.assertRaisesRegex(ValueError, pattern):
            _launcher.read(variables)


if __name__ == "__main__":
    absltest.main()
