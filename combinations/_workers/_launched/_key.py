"""The key that ranks prove to each other before either reads anything that the other sends."""

import contextlib
import hmac
import os
import secrets
import tempfile
from multiprocessing import connection

from combinations._workers._processes._channel import Channel

VARIABLE = "COMBINATIONS_KEY"
_FILE = "~/.combinations_key"

HOW_TO_SHARE = (
    f"Set {VARIABLE} to one secret in every rank, or copy {_FILE} from rank 0's machine to the "
    "others."
)


def read() -> bytes:
    """Returns the key. The file is made on first use, and ranks that race for it get the same."""
    if given := os.environ.get(VARIABLE, "").strip():
        return os.fsencode(given)
    path = os.path.expanduser(_FILE)
    try:
        if not os.path.exists(path):
            _create(path)
        with open(path, "rb") as file:
            status, key = os.fstat(file.fileno()), file.read().strip()
    except OSError as error:
        raise ValueError(
            f"The ranks' key cannot be kept in {path}: {error}. Set {VARIABLE}."
        ) from None
    if status.st_mode & 0o077 or not key:
        raise ValueError(
            f"{path} is empty, or open to other users. Remove it and a new one is made, or run "
            f"`chmod 600` on it, or set {VARIABLE}."
        )
    return key


def _create(path: str) -> None:
    with tempfile.NamedTemporaryFile("w", dir=os.path.dirname(path)) as file:
        print(secrets.token_hex(32), file=file, flush=True)
        with contextlib.suppress(FileExistsError):
            os.link(file.name, path)


def prove(channel: Channel, key: bytes, is_leader: bool) -> bool:
    """Returns whether both ends hold the key. Raises OSError if the other goes away."""
    steps = [connection.deliver_challenge, connection.answer_challenge]
    try:
        # A key for each direction, so that neither end can be made to answer its own challenge.
        for step, prover in zip(
            steps if is_leader else steps[::-1], (b"follower", b"leader"), strict=True
        ):
            step(channel, hmac.digest(key, prover, "sha256"))  # type: ignore[arg-type]
    except (connection.AuthenticationError, AssertionError):  # type: ignore[attr-defined]
        return False
    return True
