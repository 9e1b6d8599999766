"""Reads which launcher started this process, and where the process stands among its peers."""

import dataclasses
import json
import os
import re
import zlib
from collections.abc import Mapping

from combinations import _options
from combinations._adapters import _task

# The TORCHELASTIC_RUN_ID that this library gives to ranks of its own.
OWN_RUN_ID = "strategy-combinations"

# Below the ports that Linux hands out to clients.
DERIVED_PORTS = range(20000, 30000)
# "master" is the older name of the chief.
_TF_JOBS = ("chief", "master", "worker", "ps")

Address = tuple[str, int]


@dataclasses.dataclass(frozen=True)
class Launch:
    """This process's place among those that a launcher started.

    Attributes:
        launcher: What messages call the launcher.
        rank: This process's number.
        count: How many there are.
        local_rank: Its number on its machine.
        local_count: How many there are on its machine.
        master: Where rank 0 is.
        job_id: The same in every rank, and likely to be another in any other launch.
        addresses: Each rank's, if the launcher gives them.
        parameter_servers: How many there are, if the launcher says. They are the last ranks.
        card_sharers: How many see this process's GPUs, once the ranks have compared theirs.
    """

    launcher: str
    rank: int
    count: int
    local_rank: int
    local_count: int
    master: Address
    job_id: str = ""
    addresses: tuple[Address, ...] = ()
    parameter_servers: int | None = None
    card_sharers: int = 0

    @property
    def is_torchrun(self) -> bool:
        return self.launcher == "torchrun"


_kept: Launch | None = None


def keep(launch: Launch) -> None:
    """Has `current` give this from now on, whatever a test does to the environment."""
    global _kept
    _kept = launch
    found = {
        # Libraries and tests read torchrun's variables under any launcher.
        "RANK": launch.rank,
        "WORLD_SIZE": launch.count,
        "LOCAL_RANK": launch.local_rank,
        "LOCAL_WORLD_SIZE": launch.local_count,
        "MASTER_ADDR": launch.master[0],
        "MASTER_PORT": launch.master[1],
        _options.LAUNCHED.variable: 0,  # A program that a test starts is no rank.
    }
    os.environ.update({name: str(value) for name, value in found.items()})


def current() -> Launch | None:
    """Returns the launch, under the `launched` option or torchrun. A worker has none.

    Raises:
        ValueError: If the option is on, and the launcher's variables are missing or wrong.
    """
    if _task.current() is not None:
        return None
    if _kept:
        return _kept
    is_on = _options.LAUNCHED.value() if _options.LAUNCHED.text() else _is_torchrun(os.environ)
    return read(os.environ) if is_on else None


def is_follower() -> bool:
    """Returns whether this process leaves worker cases, the summary and the report to rank 0."""
    launch = current()
    return launch is not None and launch.rank > 0


def read(variables: Mapping[str, str]) -> Launch:
    """Returns the launch that some variables describe. Launchers nest, so the innermost counts."""
    if _is_torchrun(variables):
        return _of_torchrun(variables)
    if "".join(variables.get("TF_CONFIG", "").split()) not in ("", "{}"):
        return _of_tf_config(variables["TF_CONFIG"])
    if "OMPI_COMM_WORLD_RANK" in variables:
        return _of_open_mpi(variables)
    is_srun = variables.get("SLURM_STEP_NUM_TASKS") == variables.get("PMI_SIZE")
    if "PMI_RANK" in variables and ("MPI_LOCALRANKID" in variables or not is_srun):
        return _of_mpich(variables)  # In Slurm, its step has one task for each machine.
    if "SLURM_STEP_ID" in variables:  # A batch script has a rank too, but is no step.
        return _of_slurm(variables)
    raise ValueError(
        "The launched option is on, but no launcher started this process: none of "
        "TORCHELASTIC_RUN_ID (with WORLD_SIZE), TF_CONFIG, OMPI_COMM_WORLD_RANK, PMI_RANK and "
        "SLURM_STEP_ID is set. Start it with torchrun, mpirun or srun, set TF_CONFIG, or turn "
        "the option off."
    )


def _is_torchrun(variables: Mapping[str, str]) -> bool:
    run_id = variables.get("TORCHELASTIC_RUN_ID", OWN_RUN_ID)
    return run_id != OWN_RUN_ID and "WORLD_SIZE" in variables


def _text(variables: Mapping[str, str], name: str, fix: str = "") -> str:
    if text := variables.get(name, "").strip():
        return text
    fix = fix or "The launcher should set it in every process."
    raise ValueError(f"{name} is not set, and the ranks need it to meet. {fix}")


def _number(variables: Mapping[str, str], name: str, allowed: range, fix: str = "") -> int:
    text = _text(variables, name, fix)
    if not text.isdecimal() or int(text) not in allowed:
        raise ValueError(
            f"{name} is {text!r}. Give a whole number from {allowed[0]} to {allowed[-1]}."
        )
    return int(text)


def _rank_and_count(variables: Mapping[str, str], rank: str, count: str) -> tuple[int, int]:
    total = _number(variables, count, range(1, 1_000_001))
    return _number(variables, rank, range(total)), total


def _master(variables: Mapping[str, str], fix: str = "") -> Address:
    host = _text(variables, "MASTER_ADDR", fix).strip("[]")
    return host, _number(variables, "MASTER_PORT", range(1, 65536), fix)


def _of_torchrun(variables: Mapping[str, str]) -> Launch:
    return Launch(
        "torchrun",
        *_rank_and_count(variables, "RANK", "WORLD_SIZE"),
        *_rank_and_count(variables, "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
        _master(variables),
        # Not the count of restarts, on which the agents may disagree.
        f"{variables['TORCHELASTIC_RUN_ID']}:{variables['MASTER_PORT']}",
    )


def _of_open_mpi(variables: Mapping[str, str]) -> Launch:
    fix = (
        "Name rank 0's machine and a free port on it: "
        "mpirun -x MASTER_ADDR=HOST -x MASTER_PORT=29500 ..."
    )
    return Launch(
        "mpirun",
        *_rank_and_count(variables, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        *_rank_and_count(variables, "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
        _master({**_slurm_defaults(variables, "SLURM_JOB_NODELIST"), **variables}, fix),
        variables.get("PMIX_NAMESPACE", ""),
    )


def _of_mpich(variables: Mapping[str, str]) -> Launch:
    fix = (
        "Name rank 0's machine and a free port on it: "
        "mpiexec -genv MASTER_ADDR HOST -genv MASTER_PORT 29500 ..."
    )
    alone = {"MPI_LOCALRANKID": "0", "MPI_LOCALNRANKS": "1"}
    return Launch(
        "mpiexec",
        *_rank_and_count(variables, "PMI_RANK", "PMI_SIZE"),
        *_rank_and_count({**alone, **variables}, "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
        _master({**_slurm_defaults(variables, "SLURM_JOB_NODELIST"), **variables}, fix),
    )


def _of_slurm(variables: Mapping[str, str]) -> Launch:
    rank, count = _rank_and_count(variables, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
    # As in "2(x3),1": three nodes have two tasks each, and a fourth has one.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", _text(variables, "SLURM_STEP_TASKS_PER_NODE"))
    of_nodes = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))] or [1]
    local_count = of_nodes[_number(variables, "SLURM_NODEID", range(len(of_nodes)))]
    fix = "Set it to the name of rank 0's machine, since SLURM_STEP_NODELIST is not set either."
    return Launch(
        "srun",
        rank,
        count,
        _number(variables, "SLURM_LOCALID", range(local_count)),
        local_count,
        _master({**_slurm_defaults(variables, "SLURM_STEP_NODELIST"), **variables}, fix),
        _slurm_step(variables),
    )


def _slurm_step(variables: Mapping[str, str]) -> str:
    return f"{variables.get('SLURM_JOB_ID')}.{variables.get('SLURM_STEP_ID')}"


def _slurm_defaults(variables: Mapping[str, str], node_list: str) -> dict[str, str]:
    """Returns a MASTER_ADDR and a MASTER_PORT that every rank of a Slurm job works out alike."""
    if "SLURM_JOB_ID" not in variables:
        return {}
    # Under mpirun only the ranks of other machines are in a step, that of its daemons.
    is_step = node_list == "SLURM_STEP_NODELIST"
    name = _slurm_step(variables) if is_step else variables["SLURM_JOB_ID"]
    port = DERIVED_PORTS[zlib.crc32(name.encode()) % len(DERIVED_PORTS)]
    return {"MASTER_ADDR": first_node(variables.get(node_list, "")), "MASTER_PORT": str(port)}


def first_node(node_list: str) -> str:
    """Returns the first name of a Slurm list: "rack1-n07" for "rack[1-2]-n[07,09-12],login"."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", node_list).partition(",")[0].strip()


def _of_tf_config(text: str) -> Launch:
    try:
        config = json.loads(text)
        cluster, own = config["cluster"], (config["task"]["type"], int(config["task"]["index"]))
        tasks = {
            (job, index): _split(address)
            for job in _TF_JOBS
            for index, address in enumerate(_listed(cluster.get(job, [])))
        }
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(
            f"TF_CONFIG cannot be read ({type(error).__name__}: {error}). Give JSON such as "
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}.'
        ) from None
    if own not in tasks:
        raise ValueError(
            f"TF_CONFIG makes this process {own[0]} {own[1]}, which is not a chief, a worker or "
            "a ps of its cluster. Run the tests only in those."
        )
    addresses, rank = tuple(tasks.values()), list(tasks).index(own)
    here = [number for number, (host, _) in enumerate(addresses) if host == addresses[rank][0]]
    return Launch(
        "TF_CONFIG",
        rank,
        len(addresses),
        here.index(rank),
        len(here),
        addresses[0],
        str(addresses),
        addresses,
        sum(job == "ps" for job, _ in tasks),
    )


def _listed(addresses: object) -> list[str]:
    if not isinstance(addresses, list):
        raise TypeError(f"a job has {addresses!r} in place of a list")
    return addresses


def _split(address: str) -> Address:
    host, _, port = address.strip().removeprefix("grpc://").rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise ValueError(f"{address!r} is not host:port")
    return host.strip("[]"), int(port)


def joined(address: Address) -> str:
    """Returns "host:port"."""
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
