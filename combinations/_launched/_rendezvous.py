"""Connects every rank to rank 0, or says who is missing."""

import contextlib
import errno
import ipaddress
import json
import os
import selectors
import socket
import time
from collections.abc import Callable, Iterable
from typing import Any

from combinations import _options
from combinations._adapters import _registry
from combinations._adapters._launcher import Address, Launch, joined
from combinations._adapters._protocol import Launchers, part_of
from combinations._launched import _link
from combinations._launched._link import Link
from combinations._matrix import _words

__tracebackhide__ = True

_GREETING = "strategy-combinations 1"
_HANDSHAKE_SECONDS = 5.0
_RETRY_SECONDS = 0.1
_MAX_HANDSHAKE_BYTES = 10_000_000


class RendezvousError(ValueError):
    """The ranks could not meet."""


def meet(launch: Launch) -> tuple[Link, list[str]]:
    """Returns the link, and the IP address at which the others reach each rank."""
    if launch.count == 1:
        return Link(0, 1, {}), ["127.0.0.1"]
    seconds = _options.TIMEOUT.value()
    try:
        if launch.rank == 0:
            return _host(launch, seconds)
        return _call(launch, seconds)
    except socket.gaierror as error:
        raise RendezvousError(
            f"Rank {launch.rank} cannot look up {launch.master[0]!r}, where rank 0 should be: "
            f"{error.strerror}. Give a name or an address that every machine can reach."
        ) from None


def family_of(ip: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in ip else socket.AF_INET


def _is_loopback(ip: str) -> bool:
    return ipaddress.ip_address(ip).is_loopback


def _resolve(address: Address) -> str:
    found = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)
    return str(min(found, key=lambda each: each[0] != socket.AF_INET)[4][0])


def _never_arrived(launch: Launch, ranks: Iterable[int], where: str, seconds: float) -> str:
    return (
        f"Of the {launch.count} ranks of {launch.launcher}, {_words.ranks(ranks)} did not arrive "
        f"{where} within {seconds:g} s ({_options.TIMEOUT.variable}). Check that every rank runs "
        "the same command, with the same options, and that no firewall stands between the machines."
    )


def _listen(launch: Launch) -> socket.socket:
    name, port = launch.master
    ip = _resolve(launch.master)
    family = family_of(ip)
    is_own_name = name not in (ip, "localhost")
    if is_own_name and _is_loopback(ip) and launch.local_count < launch.count:
        ip = ""  # Debian resolves a machine's own name to an address that no other can reach.
    try:
        if not launch.is_torchrun:
            return socket.create_server((ip, port), family=family, backlog=launch.count)
        if ip:  # torchrun's store has the port, and may be on another machine than rank 0.
            with socket.socket(family, socket.SOCK_DGRAM) as route:
                route.connect((ip, port))  # This sends nothing.
                ip = route.getsockname()[0]
        return socket.create_server((ip, 0), family=family, backlog=launch.count)
    except OSError as error:
        fix = "Give an address of rank 0's machine."
        if error.errno == errno.EADDRINUSE:
            fix = "Give a free port, and start no process group there before the tests do."
        reason = os.strerror(error.errno or 0)
        raise RendezvousError(
            f"Rank 0 cannot listen on {joined(launch.master)}: {reason}. {fix}"
        ) from None


def _through_torchrun(value: str | None, seconds: float) -> str:
    return part_of(_registry.load("torch"), Launchers).broadcast_at_launch(value, seconds)


def _send(connection: socket.socket, message: Any) -> None:
    _link.send(connection, json.dumps(message).encode())


def _receive(connection: socket.socket) -> Any:
    return json.loads(_link.receive(connection, _MAX_HANDSHAKE_BYTES))


def _host(launch: Launch, seconds: float) -> tuple[Link, list[str]]:
    deadline = time.monotonic() + seconds
    with _listen(launch) as listener:
        secret = ""
        ip, port = listener.getsockname()[:2]
        host = launch.master[0] if ipaddress.ip_address(ip).is_unspecified else ip
        if launch.is_torchrun:
            secret = os.urandom(16).hex()
            _through_torchrun(json.dumps([host, port, secret]), seconds)
        peers, problem = _accept(listener, launch, secret, deadline)
    if not problem and (missing := set(range(1, launch.count)) - peers.keys()):
        problem = _never_arrived(launch, missing, f"at {joined((host, port))}", seconds)
    hosts = [] if problem else _hosts(peers)
    for connection in peers.values():
        with contextlib.suppress(OSError):
            _send(connection, [problem, hosts])
    if problem:
        for connection in peers.values():
            connection.close()
        raise RendezvousError(problem)
    return Link(0, launch.count, peers), hosts


def _accept(
    listener: socket.socket, launch: Launch, secret: str, deadline: float
) -> tuple[dict[int, socket.socket], str]:
    """Returns the connection of each rank that came, and what is wrong with them, if anything."""
    peers: dict[int, socket.socket] = {}
    with selectors.DefaultSelector() as selector:
        selector.register(listener, selectors.EVENT_READ)
        while len(peers) < launch.count - 1 and (left := deadline - time.monotonic()) > 0:
            for key, _ in selector.select(left):
                connection: Any = key.fileobj
                if connection is listener:
                    connection, _ = listener.accept()
                    connection.settimeout(_HANDSHAKE_SECONDS)
                    with contextlib.suppress(OSError):
                        _send(connection, [_GREETING, launch.job_id])
                    selector.register(connection, selectors.EVENT_READ)
                    continue
                selector.unregister(connection)
                rank, count = _introduction(connection, secret)
                if rank is None:
                    connection.close()
                elif count != launch.count or rank in peers:
                    problem = f"Rank {rank} counts {count} ranks, and rank 0 counts {launch.count}."
                    if count == launch.count:
                        problem = f"Two processes both say that they are rank {rank}."
                    return {**peers, -1: connection}, f"{problem} Give each a rank of its own."
                else:
                    peers[rank] = connection
        for key in list(selector.get_map().values()):
            if key.fileobj is not listener:
                key.fileobj.close()  # type: ignore[union-attr]
    return peers, ""


def _introduction(connection: socket.socket, secret: str) -> tuple[int | None, int]:
    """Returns a caller's rank and its count of ranks. What is not a rank of this job has none."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        given, rank, count = _receive(connection)
        if given == secret and 0 < rank < count:
            return rank, count
    return None, 0


def _hosts(peers: dict[int, socket.socket]) -> list[str]:
    own = min((each.getsockname()[0] for each in peers.values()), key=_is_loopback)
    others = [peers[rank].getpeername()[0] for rank in sorted(peers)]
    return [own, *(own if _is_loopback(each) else each for each in others)]


def _call(launch: Launch, seconds: float) -> tuple[Link, list[str]]:
    deadline = time.monotonic() + seconds
    address, secret = launch.master, ""
    if launch.is_torchrun:
        try:
            host, port, secret = json.loads(_through_torchrun(None, seconds))
        except TimeoutError:
            raise RendezvousError(_never_arrived(launch, [0], "at its store", seconds)) from None
        address = (host, port)
    ip = _resolve(address)

    def give_up(last: str) -> RendezvousError:
        message = _never_arrived(launch, [0], f"at {joined(address)}", seconds)
        return RendezvousError(f"{message} The last try ended with: {last}.")

    connection = _connect((ip, address[1]), launch.job_id, deadline, give_up)
    try:
        _send(connection, [secret, launch.rank, launch.count])
        connection.settimeout(seconds + _HANDSHAKE_SECONDS)  # Rank 0 gives up first, and says why.
        problem, hosts = _receive(connection)
    except OSError as error:
        problem = f"Rank 0 went away before all ranks had arrived: {error}. See its output."
    if problem:
        connection.close()
        raise RendezvousError(problem)
    return Link(launch.rank, launch.count, {0: connection}), hosts


def _connect(
    address: Address, job_id: str, deadline: float, give_up: Callable[[str], Exception]
) -> socket.socket:
    """Tries until rank 0 answers. Nothing is sent to whatever else may have the port."""
    while True:
        with contextlib.ExitStack() as stack:
            try:
                connection = stack.enter_context(
                    socket.create_connection(address, _HANDSHAKE_SECONDS)
                )
                if _receive(connection) == [_GREETING, job_id]:
                    stack.pop_all()
                    return connection
                last = "another job has that port"
            except (OSError, ValueError) as error:
                last = getattr(error, "strerror", None) or str(error)
        if time.monotonic() > deadline:
            raise give_up(last)
        time.sleep(_RETRY_SECONDS)
