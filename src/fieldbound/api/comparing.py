"""`fieldbound.compare`: the analysis of reconstructions made elsewhere. It never loads torch."""

from collections.abc import Sequence
from typing import Any

from fieldbound.api.call_text import format_python_call
from fieldbound.api.results import Study
from fieldbound.api.session import StudySession
from fieldbound.errors import InputError
from fieldbound.report.outputs import write_outputs
from fieldbound.tasks.external.task import ExternalTask


def compare(
    files: Sequence[Any],
    params: Sequence[int] | None = None,
    arch: str | None = None,
    *,
    command: str = "",
    quiet: bool = True,
    **keys: Any,
) -> Study:
    """Analyze reconstructions of one signal.

    Without `validation`, `arch` or `assume_converged=True`, it gives only `ladder_error`.

    Args:
        files: Arrays, tensors or paths of one shape. An entry may be a list of restarts.
        params: Each entry's parameter count. With `validation`, omit it for unrelated methods.
        arch: The calibrated family that made them as converged direct fits of the signal.
        command: The command line that the report shows.
        quiet: Whether to omit the terminal's summary.
        **keys: The other keys of `fieldbound compare`, such as `validation`, `level` or `out`.
    """
    values = {"files": files, "params": params, "arch": arch, **keys}
    session = StudySession(ExternalTask, values, command or format_python_call("compare", values))
    directory = session.directory
    holds_study = directory.manifest_path.exists() and not session.guard.overwrite
    if holds_study and directory.read_manifest().task != ExternalTask.name:
        raise InputError(f"{directory.path} holds a study of fitted models: choose another out=")
    with session.open_study() as task:
        write_outputs(task, use_cache=False, quiet=quiet)
    return Study(directory.path)
