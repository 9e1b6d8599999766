"""Starts a user's test file as several ranks, under a launcher, on two machines.

The machines are network namespaces joined by veth, each with a temporary folder that the other
cannot see. Where this process may not make namespaces, both are this machine's loopback, and
mpirun is imitated by its variables.
"""

import contextlib
import dataclasses
import json
import os
import pathlib
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap
import unittest

from absl.testing import parameterized

from tests import user_runs

REPORT = "report.json"
BAD = ("failed", "error")
# Reserved for documentation, and here seen only inside the namespaces.
_HOSTS = ("192.0.2.1", "192.0.2.2")
_INTERFACE = "wire"

# Node 0's store would listen on every interface. It takes over one that its process already has.
_TORCHRUN = """
import socket, sys
import torch.distributed as dist
from torch.distributed import run

master, port, node, own, per_node, *command = sys.argv[1:]
if node == "0":
    listener = socket.create_server((master, int(port))).detach()
    store = dist.TCPStore(master, int(port), is_master=True, wait_for_workers=False,
                          multi_tenant=True, master_listen_fd=listener)
run.main(["--nnodes=2", f"--nproc-per-node={per_node}", f"--node-rank={node}", "--no-python",
          f"--master-addr={master}", f"--master-port={port}", f"--local-addr={own}", *command])
"""


@dataclasses.dataclass(frozen=True)
class Machine:
    host: str
    interface: str
    namespace: str | None = None

    @property
    def prefix(self):
        return ["ip", "netns", "exec", self.namespace] if self.namespace else []


_LOOPBACK = [Machine("127.0.0.1", "lo" if sys.platform == "linux" else "lo0")] * 2


def _ip(words):
    subprocess.run(["ip", *words.split()], check=True, capture_output=True)


@contextlib.contextmanager
def two_machines():
    names = [f"combinations-{os.urandom(4).hex()}" for _ in _HOSTS]
    with contextlib.ExitStack() as stack:
        try:
            for name in names:
                _ip(f"netns add {name}")
                stack.callback(_ip, f"netns delete {name}")
            _ip(f"-n {names[0]} link add {_INTERFACE} type veth peer {_INTERFACE} netns {names[1]}")
            for name, host in zip(names, _HOSTS, strict=True):
                _ip(f"-n {name} address add {host}/24 dev {_INTERFACE}")
                _ip(f"-n {name} link set {_INTERFACE} up")
                _ip(f"-n {name} link set lo up")
            machines = [Machine(h, _INTERFACE, n) for h, n in zip(_HOSTS, names, strict=True)]
        except (FileNotFoundError, subprocess.CalledProcessError):
            machines = _LOOPBACK
        yield machines


@dataclasses.dataclass(frozen=True)
class Launched:
    """A finished launch.

    Attributes:
        codes: Each rank's exit code, or None if its launcher killed it first.
        outputs: What each printed.
        reports: Each JSON report, by the name of its file.
        is_apart: Whether the ranks were on two machines.
        log: All that the ranks and their launcher printed.
    """

    codes: list
    outputs: list
    reports: dict
    is_apart: bool
    log: str

    @property
    def cases(self):
        """The report's cases, by name."""
        return {c["name"]: c for test in self.reports[REPORT]["tests"] for c in test["cases"]}

    def case(self, part):
        """Returns the outcome and the text of the one case whose name has `part` in it."""
        assert REPORT in self.reports, self.log
        found = [case for name, case in self.cases.items() if part in name]
        assert len(found) == 1, f"{len(found)} cases match {part}:\n{self.log}"
        return found[0]["outcome"], "\n".join(str(each) for each in found[0]["events"])


class TestCase(parameterized.TestCase):
    def check(self, run, expected):
        """`expected` gives, by a part of its name, a case's outcome and patterns of its text."""
        for part, (outcomes, *patterns) in expected.items():
            with self.subTest(part):
                outcome, text = run.case(part)
                self.assertIn(outcome, outcomes if outcomes is BAD else [outcomes], text)
                for each in patterns:
                    self.assertRegex(text, each)


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def _rank_script(command, machine, rank):
    """Returns a command for a rank, whose number is the shell word `rank`."""
    own_disk = 'mount -t tmpfs none "$TMPDIR" || exit; ' if machine.namespace else ""
    script = (
        # torchrun's agents may disagree on how often they have restarted.
        f"export TORCHELASTIC_RESTART_COUNT={rank}; "
        f"{own_disk}export GLOO_SOCKET_IFNAME={machine.interface}; "
        f"{shlex.join(command)} >{rank}.out 2>&1; code=$?; echo $code >{rank}.code; exit $code"
    )
    return [*machine.prefix, "sh", "-c", script]


def _open_mpi_variables(rank, count):
    found = {"RANK": rank, "SIZE": count, "LOCAL_RANK": rank, "LOCAL_SIZE": count}
    return {f"OMPI_COMM_WORLD_{name}": str(value) for name, value in found.items()}


def _commands(launcher, command, places, jobs):
    """Returns the arguments and the variables of each process to start."""
    ports, first = _free_ports(len(places)), places[0]
    if launcher == "torchrun":
        return [
            (
                [
                    *(*machine.prefix, sys.executable, "-c", _TORCHRUN, first.host, str(ports[0])),
                    *(str(node), machine.host, str(len(places) // 2)),
                    *_rank_script(command, machine, "$RANK"),
                ],
                {},
            )
            for node, machine in enumerate((first, places[-1]))
        ]
    scripts = [_rank_script(command, machine, rank) for rank, machine in enumerate(places)]
    master = {"MASTER_ADDR": first.host, "MASTER_PORT": str(ports[0])}
    if launcher == "mpirun" and not first.namespace:
        # The real one listens on every interface, whatever it is told.
        return [
            (s, {**master, **_open_mpi_variables(r, len(scripts))}) for r, s in enumerate(scripts)
        ]
    if launcher == "mpirun":
        if not shutil.which("mpirun"):
            raise unittest.SkipTest("Needs Open MPI's mpirun.")
        arguments = [*first.prefix, "mpirun", "--allow-run-as-root", "--oversubscribe"]
        arguments += ["--bind-to", "none", "--mca", "oob_tcp_if_include", _LOOPBACK[0].interface]
        for script in scripts:
            arguments += ["-np", "1", *script, ":"]
        return [(arguments[:-1], master)]
    tasks = [(job, index) for job, size in jobs.items() for index in range(size)]
    cluster = {job: [] for job in jobs}
    for (job, _), machine, port in zip(tasks, places, ports, strict=True):
        cluster[job].append(f"{machine.host}:{port}")
    configs = [{"cluster": cluster, "task": {"type": job, "index": i}} for job, i in tasks]
    return [(s, {"TF_CONFIG": json.dumps(c)}) for s, c in zip(scripts, configs, strict=True)]


def run(
    source,
    launcher="TF_CONFIG",
    runner="absltest",
    *,
    count=2,
    jobs=None,
    args=(),
    env=None,
    files=None,
    apart=True,
    absent=(),
    env_of=lambda rank: {},
    timeout=400,
):
    """Runs `source` in `count` ranks, the first half of them on one machine.

    `jobs` is the cluster of TF_CONFIG, of which the ranks in `absent` are never started.
    """
    with contextlib.ExitStack() as stack:
        folder = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory()))
        machines = stack.enter_context(two_machines()) if apart else _LOOPBACK
        for name, text in {user_runs.FILE: source, **(files or {})}.items():
            (folder / name).write_text(textwrap.dedent(text), encoding="utf-8")
        (folder / "tmp").mkdir()
        shared = {
            "COMBINATIONS_LAUNCHED": "" if launcher == "torchrun" else "1",
            "HOME": str(folder),  # For the key.
            "COMBINATIONS_REPORT": REPORT,
            "COMBINATIONS_TIMEOUT": "150",
            "TMPDIR": str(folder / "tmp"),
            **(env or {}),
        }
        command = [sys.executable, *user_runs.RUNNERS[runner], *args]
        places = [machines[2 * rank // count] for rank in range(count)]
        to_start = _commands(launcher, command, places, jobs or {"worker": count})
        log = stack.enter_context((folder / "launcher.log").open("w"))
        started = []
        for rank, (arguments, own) in enumerate(to_start):
            if rank not in absent:
                process = subprocess.Popen(
                    arguments,
                    cwd=folder,
                    env=user_runs.environment(**{**shared, **own, **env_of(rank)}),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
                stack.callback(_stop, process)
                started.append(process)
        with contextlib.suppress(subprocess.TimeoutExpired):  # The codes will show it.
            for process in started:
                process.wait(timeout)

        def text_of(name):
            return (folder / name).read_text(errors="replace") if (folder / name).exists() else ""

        codes = [text_of(f"{rank}.code") for rank in range(count)]
        outputs = [text_of(f"{rank}.out") for rank in range(count)]
        return Launched(
            [int(code) if code else None for code in codes],
            outputs,
            {path.name: json.loads(path.read_text()) for path in folder.glob("report*.json")},
            machines is not _LOOPBACK,
            "\n=====\n".join([*outputs, text_of("launcher.log")]),
        )


def _stop(process):
    if process.poll() is None:
        os.killpg(process.pid, 15)  # Its own session. Launchers pass it on to their ranks.
        process.wait()
