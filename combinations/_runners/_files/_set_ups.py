"""The guards of a rank's `setUp`, `setUpClass` and their kin, under any runner."""

import os
import pathlib

from absl import flags

from combinations._adapters import _task
from combinations._run import _shared_folders
from combinations._runners._files._folders import Folders
from combinations._runners._files._guard import Guard

_OR_MEANT = "or mark the function with @combinations.per_worker if each rank is meant to."


def temporary() -> list[str]:
    own = _task.current()
    of_absl = flags.FLAGS["test_tmpdir"].value if "test_tmpdir" in flags.FLAGS else None
    of_bazel = (os.environ.get(name) for name in ("TEST_TMPDIR", "TEST_UNDECLARED_OUTPUTS_DIR"))
    return [
        *filter(None, [own.folder if own else None, _shared_folders.path(), of_absl, *of_bazel])
    ]


def _here() -> Folders:
    return Folders(pathlib.Path.cwd(), temporary)


def of_test(name: str, folders: Folders | None = None) -> Guard:
    fix = f"Put that under `if combinations.process_index() == 0:`, {_OR_MEANT}"
    return Guard(folders or _here(), "This test's set-up or teardown", name, fix)


def of_wider_scope(folders: Folders | None = None) -> Guard:
    only_new = (
        "The main process runs it too, and doing that twice can destroy the file. Put "
        f"that under `if combinations.in_main_process():`, {_OR_MEANT}"
    )
    subject = "The set-up or teardown of this class or module"
    return Guard(folders or _here(), subject, None, only_new=only_new)
