"""Where a report goes, and how it gets there whole."""

import contextlib
import datetime
import os
import pathlib
import stat

from combinations import _options
from combinations._adapters import _launcher
from combinations._report import _record
from combinations._report._record import Report, Shard


def now() -> str:
    return datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")


def shard() -> Shard | None:
    """Returns this process's part of a run that is sharded as Bazel and absl do it."""
    index, total = os.environ.get("TEST_SHARD_INDEX", ""), os.environ.get("TEST_TOTAL_SHARDS", "")
    if index.isdecimal() and total.isdecimal() and int(total) > 1:
        return Shard(int(index), int(total))
    return None


def of_this_run() -> pathlib.Path | None:
    """Returns the file that the `report` option asks for. Raises ValueError if it is unusable."""
    given = _options.REPORT.value()
    if given is None or _launcher.is_follower():
        return None
    # Bazel keeps only what a test writes in this folder.
    path = pathlib.Path(os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR", ""), given)
    if part := shard():
        path = path.with_stem(f"{path.stem}.shard-{part.index}-of-{part.total}")
    rank = os.environ.get("RANK") if "TORCHELASTIC_RUN_ID" in os.environ else None
    if rank and not _launcher.current():  # With launched off, each rank writes its own.
        path = path.with_stem(f"{path.stem}.rank-{rank}")
    return checked(path)


def checked(path: pathlib.Path) -> pathlib.Path:
    """Returns `path` made absolute, once a file can be written there. An old one is untouched."""
    path = pathlib.Path(os.path.realpath(path))
    try:
        # Not `path.exists()`, which from Python 3.14 hides that a name is too long.
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if not stat.S_ISREG(path.stat().st_mode):
                raise OSError("it is not a regular file")
        draft = _draft(path)
        draft.touch()
        draft.unlink()
    except OSError as error:
        raise _unwritable(path, error) from None
    return path


def write_text(path: pathlib.Path, text: str) -> None:
    """Replaces the file in one step, so that no reader ever sees half of it."""
    try:
        draft = _draft(path)
        try:
            draft.write_text(text, encoding="utf-8")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(path, error) from None


def write(path: pathlib.Path, report: Report) -> None:
    from combinations._report import _page  # Seldom needed.

    is_json = path.suffix.lower() == ".json"
    write_text(path, _record.to_json(report) if is_json else _page.render([report]))


def _draft(path: pathlib.Path) -> pathlib.Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".combinations-{os.urandom(8).hex()}.tmp")


def _unwritable(path: pathlib.Path, error: OSError) -> ValueError:
    in_the_way = isinstance(error, FileExistsError)
    cause = f"{error.filename} is not a folder" if in_the_way else error.strerror or error
    return ValueError(f"The report cannot be written to {path}: {cause}. Give another path.")
