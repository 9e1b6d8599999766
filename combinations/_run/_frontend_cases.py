"""Decides what a `Frontend` means for a case: which backend it must have, and whose optimizers."""

import functools

from combinations._adapters import _choice, _frontend, _imports
from combinations._adapters._topology import OptimizerSpec
from combinations._run._body import Body
from combinations._run._case import CaseRun


@functools.lru_cache(maxsize=256)
def _is_imported(package: str, body: Body, module_name: str, owner: type | None) -> bool:
    imports = _imports.Imports.of(module_name, owner)
    return _choice.imports_package(imports, package) or _imports.imports_inside(
        body.function, package
    )


def _is_used_by(run: CaseRun) -> bool:
    return _is_imported(_frontend.current().package, run.case.test.body, *run.home())


def backend_for(run: CaseRun) -> str | None:
    """Returns the backend that it must have where a case runs, or None if that does not use it."""
    if run.backend_name is None or not _is_used_by(run):
        return None
    if _choice.named_by(run.case.row.values):
        _frontend.current().check_runs_on(run.backend_name)
        return run.backend_name
    return _frontend.current().backend_name()


def check_backend(run: CaseRun) -> None:
    """Keeps a case from passing under one backend's name while it runs on another."""
    frontend = _frontend.current()
    actual = frontend.backend_name()
    if actual and (wanted := backend_for(run)) not in (None, actual):
        raise RuntimeError(
            f"This case is for the {wanted} backend, but {frontend.package.capitalize()} is on "
            f"{actual}. Remove the call that switches its backend."
        )


def optimizer(
    run: CaseRun, spec: OptimizerSpec, args: tuple[object, ...], kwargs: dict[str, object]
) -> object:
    """Returns its optimizer, or None if the case is to have its backend's."""
    if not _is_used_by(run):
        return None
    packages = _imports.Imports.of(*run.home()).packages
    return _frontend.current().optimizer(spec, packages, args, kwargs)
