"""Connects every rank to rank 0, or says who is missing."""

import contextlib
import errno
import ipaddress
import itertools
import os
import queue
import select
import socket
import sys
import threading
import time
import zlib
from collections.abc import Iterable
from typing import NamedTuple

from combinations import _options
from combinations._adapters._launcher import DERIVED_PORTS, Address, Launch, joined
from combinations._matrix import _words
from combinations._workers._launched import _key, _seats
from combinations._workers._launched._seats import Arrival
from combinations._workers._processes._channel import Channel

__tracebackhide__ = True

_HANDSHAKE_SECONDS = 10.0
_RETRY_SECONDS = 0.1
_MAX_STRANGERS = 64
# A machine that goes silent is lost after 20 + 4 * 10 seconds.
_KEEPALIVE = {"TCP_KEEPIDLE": 20, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 4}


class _Caller(NamedTuple):
    channel: Channel
    arrival: Arrival
    ip: str
    called_ip: str


def _is_loopback(ip: str) -> bool:
    return ipaddress.ip_address(ip).is_loopback


def _ip_of_leader(launch: Launch) -> str:
    try:
        found = socket.getaddrinfo(*launch.master, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        raise ValueError(
            f"Rank {launch.rank} cannot look up {launch.master[0]!r}, where rank 0 should be: "
            f"{error.strerror}. Give a name or an address that every machine can reach."
        ) from None
    return str(min(found, key=lambda each: each[0] != socket.AF_INET)[4][0])


def _greeting(launch: Launch) -> bytes:
    return b"strategy-combinations 2 %x" % zlib.crc32(launch.job_id.encode())


def _ports(launch: Launch) -> list[int]:
    """Returns those that rank 0 may have. torchrun's own store has MASTER_PORT."""
    if not launch.is_torchrun:
        return [launch.master[1]]
    first = zlib.crc32(launch.job_id.encode())
    return [DERIVED_PORTS[(first + step) % len(DERIVED_PORTS)] for step in range(4)]


def _arrival(launch: Launch) -> Arrival:
    program = f"Python {sys.version_info.major}.{sys.version_info.minor} in {os.getcwd()}"
    return Arrival(launch, program, _seats.visible_cards())


def _to_last(channel: Channel) -> Channel:
    channel.socket.settimeout(None)
    channel.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    channel.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in filter(vars(socket).__contains__, _KEEPALIVE):
        channel.socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE[name])
    return channel


def _never_arrived(launch: Launch, ranks: Iterable[int], address: Address) -> str:
    return (
        f"Of the {launch.count} ranks of {launch.launcher}, {_words.ranks(ranks)} did not arrive "
        f"at {joined(address)} within {_options.TIMEOUT.value():g} s "
        f"({_options.TIMEOUT.variable}). Check that every rank runs "
        "the same command, with the same options, and that no firewall stands between the machines."
    )


def _listen(launch: Launch) -> socket.socket:
    ip = _ip_of_leader(launch)
    family = socket.AF_INET6 if ":" in ip else socket.AF_INET
    is_own_name = launch.master[0] not in (ip, "localhost")
    if is_own_name and _is_loopback(ip) and launch.local_count < launch.count:
        ip = ""  # Debian resolves a machine's own name to an address that no other can reach.
    for port in _ports(launch):
        try:
            return socket.create_server((ip, port), family=family, backlog=launch.count)
        except OSError as error:
            number = error.errno or 0
    fix = "Give an address of rank 0's machine."
    if number == errno.EADDRINUSE:
        fix = "Give a free port, and start no process group there before the tests do."
    raise ValueError(
        f"Rank 0 cannot listen on {joined((launch.master[0], port))}: {os.strerror(number)}. {fix}"
    )


def lead(launch: Launch) -> tuple[list[Channel], list[Arrival], list[str]]:
    """Returns each follower's channel, and each rank's arrival and IP address.

    Raises:
        ValueError: If the ranks cannot meet.
    """
    own = _arrival(launch)
    if launch.count == 1:
        return [], [own], ["127.0.0.1"]
    callers: list[_Caller] = []
    with _listen(launch) as listener:
        problem = _accept(listener, own, _key.read(), callers)
    for each in callers:
        with contextlib.suppress(OSError):
            each.channel.send(problem)
        if problem:
            each.channel.close()
    if problem:
        raise ValueError(problem)
    callers.sort(key=lambda each: each.arrival.launch.rank)
    ip = min((each.called_ip for each in callers), key=_is_loopback)
    ips = [ip, *(ip if _is_loopback(each.ip) else each.ip for each in callers)]
    return [_to_last(x.channel) for x in callers], [own, *(x.arrival for x in callers)], ips


def _accept(listener: socket.socket, own: Arrival, key: bytes, callers: list[_Caller]) -> str:
    """Adds each rank that comes to `callers`. Returns what is wrong, or "" once all have."""
    launch, deadline = own.launch, time.monotonic() + _options.TIMEOUT.value()
    missing, refused = set(range(1, launch.count)), ""
    greeted: queue.SimpleQueue[_Caller | str] = queue.SimpleQueue()
    # A thread each, so that a stranger who says nothing holds up no rank.
    room = threading.Semaphore(launch.count + _MAX_STRANGERS)

    def greet(connection: socket.socket, ip: str) -> None:
        channel = Channel(connection)
        with contextlib.ExitStack() as exits, contextlib.suppress(OSError):
            exits.callback(channel.close)
            connection.settimeout(_HANDSHAKE_SECONDS)
            channel.send_bytes(_greeting(launch))
            if not _key.prove(channel, key, is_leader=True):
                greeted.put(ip)
            elif isinstance(arrival := channel.receive(), Arrival):
                greeted.put(_Caller(channel, arrival, ip, connection.getsockname()[0]))
                exits.pop_all()
        room.release()

    while missing and time.monotonic() < deadline:
        if select.select([listener], [], [], 0.01)[0] and room.acquire(timeout=0.01):
            connection, (ip, *_) = listener.accept()
            threading.Thread(target=greet, args=(connection, ip), daemon=True).start()
        while not greeted.empty():
            if isinstance(caller := greeted.get(), str):
                refused, deadline = caller, min(deadline, time.monotonic() + _HANDSHAKE_SECONDS)
                continue
            callers.append(caller)
            if problem := _mismatch(own, caller.arrival, missing):
                return problem
            missing.remove(caller.arrival.launch.rank)
    if missing and refused:
        return (
            f"Rank 0 still waits for {_words.ranks(missing)}, and has turned away a process at "
            f"{refused} whose key is not its own. {_key.HOW_TO_SHARE}"
        )
    address = launch.master[0], listener.getsockname()[1]
    return _never_arrived(launch, missing, address) if missing else ""


def _mismatch(own: Arrival, other: Arrival, missing: set[int]) -> str:
    rank, count = other.launch.rank, other.launch.count
    if count != own.launch.count:
        return f"Rank {rank} counts {count} ranks, not {own.launch.count}. Give all the same size."
    if rank not in missing:
        return f"Two processes both say that they are rank {rank}. Give each a rank of its own."
    if other.program != own.program:
        return (
            f"Rank {rank} runs {other.program}, and rank 0 runs {own.program}. Start every rank "
            "with the same Python, in a copy of the project at the same path."
        )
    return ""


def follow(launch: Launch) -> Channel:
    """Returns the channel to rank 0, once all ranks have arrived. Raises as `lead` does."""
    key, arrival = _key.read(), _arrival(launch)
    with contextlib.ExitStack() as undo:
        channel = _connect(launch)
        undo.callback(channel.close)
        try:
            if not _key.prove(channel, key, is_leader=False):
                raise ValueError(
                    f"Rank {launch.rank} and rank 0 have different keys. {_key.HOW_TO_SHARE}"
                )
            channel.send(arrival)
            # Rank 0 gives up first, and says why.
            channel.socket.settimeout(_options.TIMEOUT.value() + _HANDSHAKE_SECONDS)
            problem = channel.receive()
        except OSError as error:
            problem = f"Rank 0 went away before all ranks had arrived: {error}. See its output."
        if problem:
            raise ValueError(problem)
        undo.pop_all()
    return _to_last(channel)


def _connect(launch: Launch) -> Channel:
    """Tries until rank 0 answers. Nothing is sent to whatever else may have the port."""
    ip, deadline = _ip_of_leader(launch), time.monotonic() + _options.TIMEOUT.value()
    ports, last = itertools.cycle(_ports(launch)), ""
    while time.monotonic() < deadline:
        with contextlib.ExitStack() as undo:
            try:
                channel = Channel(socket.create_connection((ip, next(ports)), _HANDSHAKE_SECONDS))
                undo.callback(channel.close)
                if channel.recv_bytes(256) == _greeting(launch):
                    undo.pop_all()
                    return channel
                last = "another job has that port"
            except OSError as error:
                last = error.strerror or str(error)
        time.sleep(_RETRY_SECONDS / len(_ports(launch)))
    message = _never_arrived(launch, [0], (launch.master[0], _ports(launch)[0]))
    raise ValueError(f"{message} The last try ended with: {last}.")
