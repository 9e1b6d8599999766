"""Runs a TensorFlow program that can make no TPU resolver, and that Python keeps on loopback.

python tools/offline.py FILE [args]
python tools/offline.py -m MODULE [args]
"""

import os
import runpy
import sys

REFUSED = "offline.py refused"
_LOOPBACK = {None, "", "localhost", "127.0.0.1", "::1"}


def _refuse(what: str) -> None:
    # Past any capture of sys.stderr, and in case the program swallows the error.
    os.write(_STDERR, f"{REFUSED} {what}\n".encode())
    raise PermissionError(f"{REFUSED} {what}")


def _audit(event: str, args: tuple) -> None:
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    elif event == "socket.connect" and isinstance(args[1], tuple):
        host = args[1][0]
    else:
        return
    if host not in _LOOPBACK:
        _refuse(f"to contact {host}")


if __name__ == "__main__":
    _STDERR = os.dup(2)
    sys.addaudithook(_audit)
    os.environ["NO_GCE_CHECK"] = "true"  # Or TensorFlow's own file system may ask for a token.
    import tensorflow as tf

    resolver = tf.distribute.cluster_resolver.TPUClusterResolver
    resolver.__init__ = lambda *args, **kwargs: _refuse("to make a TPU resolver")
    if sys.argv[1] == "-m":
        sys.argv[:], sys.path[0] = sys.argv[2:], os.getcwd()
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv[:], sys.path[0] = sys.argv[1:], os.path.dirname(os.path.abspath(sys.argv[1]))
        runpy.run_path(sys.argv[0], run_name="__main__")
