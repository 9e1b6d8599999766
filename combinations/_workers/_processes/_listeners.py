"""Closes a worker's listening sockets to other hosts.

TensorFlow's servers and PyTorch's stores listen on every interface, whatever address they are
given, and the former run any graph that they are sent. So a worker looks through its descriptors,
when an adapter has started a server and all through a case, and has the kernel drop what such a
socket gets from outside. That needs Linux, and no privilege.

The calls go through libc, since a socket object would change the mode of the descriptor.
"""

import ctypes
import errno
import functools
import ipaddress
import itertools
import socket
import struct
import sys
from collections.abc import Callable, Iterator

from combinations import _options

# New descriptors get the lowest free numbers, so there is none after so many unused ones.
_UNUSED_DESCRIPTORS = 128
_SO_ATTACH_FILTER = 26
# A classic BPF program: load the packet's interface, and keep it only if that is number 1,
# loopback. Unlike SO_BINDTODEVICE, it lets this machine connect through its own name too.
_FROM_LOOPBACK = [(0x20, 0, 0, 0xFFFFF008), (0x15, 0, 1, 1), (6, 0, 0, 0xFFFFFFFF), (6, 0, 0, 0)]

_is_on = False
_closed: set[tuple[int, int]] = set()
_errors: list[OSError] = []


def turn_on() -> Callable[[], None]:
    """Returns the function to call from now on."""
    global _is_on
    _is_on = True
    _libc()  # Now, and not in a thread that a test's patches may reach.
    return close_all


def close_all() -> None:
    """Closes each listener, and each connection that it has accepted. It notes any that resists."""
    exposed = list(_exposed_sockets()) if _is_on else []
    ports = {port for descriptor, port in exposed if _is_listening(descriptor)}
    for descriptor, port in exposed:
        if port in ports and (descriptor, port) not in _closed and not _close(descriptor):
            _closed.add((descriptor, port))
            _errors.append(_open_port_error(f"A worker listens on port {port}"))
    _closed.intersection_update(exposed)


def take_errors() -> list[OSError]:
    return [_errors.pop(0) for _ in range(len(_errors))]


def check_can_close() -> None:
    """Raises OSError if a server that this worker is about to start would stay open."""
    if _is_on:
        probe = socket.SocketType()
        try:
            if not _close(probe.fileno()):
                raise _open_port_error("This cluster's servers would listen on every interface")
        finally:
            probe.close()


def _open_port_error(what: str) -> OSError:
    return PermissionError(
        f"{what}, and this system cannot close that to other hosts. On a network that you trust, "
        f"allow it with the open_ports option: {_options.OPEN_PORTS.variable}=1."
    )


@functools.cache
def _libc() -> ctypes.PyDLL:
    return ctypes.PyDLL(None, use_errno=True)


def _exposed_sockets() -> Iterator[tuple[int, int]]:
    """Yields the descriptor and the port of each IP socket whose address is not loopback."""
    address, unused = ctypes.create_string_buffer(128), 0
    for descriptor in itertools.count():
        size = ctypes.c_uint(len(address))
        if _libc().getsockname(descriptor, address, ctypes.byref(size)):
            unused = unused + 1 if ctypes.get_errno() == errno.EBADF else 0
            if unused == _UNUSED_DESCRIPTORS:
                return
            continue
        unused, raw = 0, address.raw
        family = struct.unpack_from("H" if sys.platform == "linux" else "xB", raw)[0]
        if family in (socket.AF_INET, socket.AF_INET6):
            ip = ipaddress.ip_address(raw[4:8] if family == socket.AF_INET else raw[8:24])
            if not (getattr(ip, "ipv4_mapped", None) or ip).is_loopback:
                yield descriptor, int.from_bytes(raw[2:4], "big")


def _is_listening(descriptor: int) -> bool:
    """Returns whether it is a stream with no peer. macOS does not have SO_ACCEPTCONN."""
    kind, size = ctypes.c_int(), ctypes.c_uint(4)
    arguments = (ctypes.byref(kind), ctypes.byref(size))
    _libc().getsockopt(descriptor, socket.SOL_SOCKET, socket.SO_TYPE, *arguments)
    return kind.value == socket.SOCK_STREAM and bool(_libc().getpeername(descriptor, *arguments))


def _close(descriptor: int) -> bool:
    """Returns whether the socket now hears this machine alone."""
    if sys.platform != "linux":
        return False
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *x) for x in _FROM_LOOPBACK))
    options = {
        _SO_ATTACH_FILTER: struct.pack("HP", len(_FROM_LOOPBACK), ctypes.addressof(program)),
        socket.SO_BINDTODEVICE: b"lo",  # For a kernel that keeps filters from ordinary users.
    }
    return any(
        _libc().setsockopt(descriptor, socket.SOL_SOCKET, option, value, len(value)) == 0
        or ctypes.get_errno() in (errno.EBADF, errno.ENOTSOCK)  # It has been closed since.
        for option, value in options.items()
    )
