"""What Linux shows of this process's threads and sockets. Other systems show nothing.

This runs beside a test that may have patched `open` or `os`, and must not call its mocks. Hence
the functions are imported by name.
"""

import ctypes
import math
import os
import socket
import struct
import sys
from collections.abc import Iterator, Set
from os import close, listdir, lseek, read
from os import open as open_descriptor
from time import clock_gettime
from typing import NamedTuple

# By processor: the number of the futex system call, and those of poll, epoll_wait and their kin.
_SYSTEM_CALLS = {"x86_64": ("202", ("7", "232", "271", "281")), "aarch64": ("98", ("22", "73"))}
_MACHINE = os.uname().machine if sys.platform == "linux" else ""
_FUTEX_CALL, _POLL_CALLS = _SYSTEM_CALLS.get(_MACHINE, (None, ()))
# From linux/futex.h. The first wait has a relative timeout, and the second an absolute one.
_FUTEX_WAIT, _FUTEX_WAIT_BITSET, _FUTEX_PRIVATE, _FUTEX_CLOCK_REALTIME = 0, 9, 128, 256
_CLOCK_REALTIME, _CLOCK_MONOTONIC = 0, 1
_TIMESPEC = struct.Struct("qq")
# `struct tcp_info` of linux/tcp.h, as far as `tcpi_bytes_received`.
_TCP_INFO = struct.Struct("128xQ")


class NativeThread(NamedTuple):
    """As `ThreadState`, with `switches`, which grows whenever the thread has run."""

    name: str = ""
    is_blocked: bool = False
    wakes_in: float = math.inf
    is_event_loop: bool = False
    switches: int = 0


# Remembered, since on a busy machine an event loop is often found waiting for a core.
_event_loops: set[int] = set()


def _read(path: str, size: int = 4096, offset: int = 0) -> bytes:
    descriptor = open_descriptor(path, os.O_RDONLY)
    try:
        lseek(descriptor, offset, os.SEEK_SET)
        return read(descriptor, size)
    finally:
        close(descriptor)


def shows_threads() -> bool:
    """A sandbox may lack these files, and a process that has changed its user cannot read them."""
    try:
        _read("/proc/self/syscall")
        _read("/proc/self/mem", 0)
    except OSError:
        return False
    return _FUTEX_CALL is not None


def _blocked_for(system_call: str) -> float | None:
    """Returns how long a thread in this call may yet sleep on a private futex, if it does."""
    number, *arguments = system_call.split()
    if number != _FUTEX_CALL:
        return None
    operation, timeout_address = int(arguments[1], 16), int(arguments[3], 16)
    command = operation & (_FUTEX_PRIVATE - 1)
    if command not in (_FUTEX_WAIT, _FUTEX_WAIT_BITSET):
        return None
    # Another process can wake a futex that is not private, as in `multiprocessing.Lock`. The
    # exception is that of `pthread_join`, which holds the id of the thread that it waits for.
    if not operation & _FUTEX_PRIVATE and int(arguments[2], 16) not in thread_ids():
        return None
    if not timeout_address:
        return math.inf
    seconds, nanoseconds = _TIMESPEC.unpack(
        _read("/proc/self/mem", _TIMESPEC.size, timeout_address)
    )
    timeout: float = seconds + nanoseconds / 1e9
    if command == _FUTEX_WAIT:
        return timeout
    clock = _CLOCK_REALTIME if operation & _FUTEX_CLOCK_REALTIME else _CLOCK_MONOTONIC
    return timeout - clock_gettime(clock)


def _thread(native_id: int) -> NativeThread:
    folder = f"/proc/self/task/{native_id}"
    lines = _read(f"{folder}/status", 1 << 14).decode(errors="replace").splitlines()
    name = lines[0].partition("\t")[2]
    switches = sum(int(line.split()[1]) for line in lines if "ctxt_switches:" in line)
    system_call = _read(f"{folder}/syscall").decode()
    if system_call.partition(" ")[0] in _POLL_CALLS:
        _event_loops.add(native_id)
    seconds = _blocked_for(system_call)
    if seconds is None:
        return NativeThread(name, False, math.inf, native_id in _event_loops, switches)
    return NativeThread(name, True, seconds, False, switches)


def thread(native_id: int) -> NativeThread:
    try:
        return _thread(native_id)
    except OSError:  # It has just ended.
        return NativeThread()


def thread_ids() -> list[int]:
    return [int(name) for name in listdir("/proc/self/task")] if shows_threads() else []


def _ports(libc: ctypes.CDLL, descriptor: int) -> Iterator[int]:
    for get_address in (libc.getsockname, libc.getpeername):
        address, size = ctypes.create_string_buffer(4), ctypes.c_uint(4)
        get_address(descriptor, address, ctypes.byref(size))
        yield int.from_bytes(address.raw[2:], "big")


def tcp_bytes_received(ignored_ports: Set[int]) -> int:
    """Returns the total over all other sockets. It grows while a large tensor is on its way."""
    if not shows_threads():
        return 0
    # A `socket` object around another's descriptor could make it non-blocking.
    libc = ctypes.CDLL(None)
    get_option, total = libc.getsockopt, 0
    for name in listdir("/proc/self/fd"):
        if ignored_ports and not ignored_ports.isdisjoint(_ports(libc, int(name))):
            continue
        info, size = ctypes.create_string_buffer(_TCP_INFO.size), ctypes.c_uint(_TCP_INFO.size)
        get_option(int(name), socket.IPPROTO_TCP, socket.TCP_INFO, info, ctypes.byref(size))
        total += _TCP_INFO.unpack(info.raw)[0]  # It stays 0 for any other kind of descriptor.
    return total
