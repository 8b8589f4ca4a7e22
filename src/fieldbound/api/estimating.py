"""`fieldbound.estimate_error`: the error of any reconstruction method, without ground truth."""

from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from fieldbound.api.call_text import format_python_call
from fieldbound.api.dataset import Dataset, list_sources, run_dataset
from fieldbound.api.results import Study
from fieldbound.api.resuming import run_unless_finished
from fieldbound.api.session import StudySession
from fieldbound.errors import InputError
from fieldbound.report.outputs import write_outputs
from fieldbound.storage.directory import StudyDirectory
from fieldbound.tasks.base import Task
from fieldbound.tasks.linear_inverse.inputs import InverseInputs
from fieldbound.tasks.linear_inverse.options import MethodOptions
from fieldbound.tasks.linear_inverse.task import BUILTIN, EXTERNAL, InverseTask
from fieldbound.tasks.registry import resolve_task_reference

#: The keys of `estimate` that only a radiance field has, and the key that each one accompanies.
SCENE_KEYS = {
    "renders": "task=nerf",
    "background": "task=nerf and renders=",
    "cameras": "study=",
    "arch": "study=",
    "family": "study=",
}


def _reject_scene_keys(values: Mapping[str, Any], accepted: Collection[str] = ()) -> None:
    for key, requirement in SCENE_KEYS.items():
        if key in values and key not in accepted:
            raise InputError(f"{key}= needs {requirement}")


def _create_method_session(
    task_type: type[Task], values: Mapping[str, Any], command: str
) -> StudySession:
    _reject_scene_keys(values, task_type.options_type.model_fields)
    methods = MethodOptions.select_from(values)
    session = StudySession(task_type, values, command, extra_keys=MethodOptions.model_fields)
    session.reserve_ladders([BUILTIN, EXTERNAL])
    assert isinstance(session.inputs, InverseInputs)
    session.inputs.score_methods(methods)
    return session


def _create_renders_session(values: Mapping[str, Any], command: str) -> StudySession:
    from fieldbound.tasks.nerf.rendered_inputs import RendersTask

    _reject_scene_keys(values, RendersTask.options_type.model_fields)
    if "renders" not in values:
        raise InputError(
            "estimate task=nerf needs renders=DIR with a model's renders, or study=DIR and "
            "cameras=FILE with new poses; fieldbound train fits our own models"
        )
    return StudySession(RendersTask, values, command)


def _create_new_pose_session(values: Mapping[str, Any], command: str) -> StudySession:
    from fieldbound.api.new_poses import NewPoseTask

    for key in ("data", "renders", "background", "images", "resolution"):
        if key in values:
            raise InputError(f"{key}= cannot accompany study=, which holds its scene and models")
    session = StudySession(NewPoseTask, values, command)
    source = StudyDirectory(Path(session.task.options.study).expanduser())
    if session.directory.path.resolve() == source.path.resolve():
        raise InputError(f"out= must differ from study={source.path}, which it would replace")
    manifest = session.task.manifest
    manifest.analysis = source.read_manifest().analysis.apply_overrides(manifest.analysis)
    return session


def run_estimate(
    task_type: type[Task], values: Mapping[str, Any], command: str = "", quiet: bool = True
) -> Study:
    """Score the methods, renders or poses that `values` names, and write the study."""
    values = {key: value for key, value in values.items() if value is not None}
    if (device := str(values.pop("device", "auto"))) not in ("auto", "cpu"):
        raise InputError(f"estimate runs on the CPU; device must be auto or cpu; got {device!r}")
    if "study" in values:
        session = _create_new_pose_session(values, command)
    elif task_type.name == "nerf":
        session = _create_renders_session(values, command)
    elif issubclass(task_type, InverseTask):
        session = _create_method_session(task_type, values, command)
    else:
        raise InputError(
            f"estimate needs measurements and their operator, such as task=mri; got "
            f"task={task_type.name}. Use fieldbound train or fieldbound compare for it"
        )
    with session.open_study() as task:
        write_outputs(task, use_cache=False, quiet=quiet)
    return Study(session.directory.path)


def estimate_error(
    data: Any = None, method: Any = None, task: Any = "mri", **keys: Any
) -> Study | Dataset:
    """Reconstruct an image from measurements, and estimate its error without ground truth.

    `estimate_error(scene, task="nerf", renders=DIR)` instead scores a radiance field's renders,
    and `estimate_error(study=DIR, cameras=FILE)` scores new poses from a finished study.

    Args:
        data: The measurements: an array, a tensor or a path. A directory of signals, or a list of
            paths, gives a `Dataset` in place of a `Study`.
        method: A callable `(measurements, operator) -> image`, or None for the built-in method.
            A list, or a mapping from names, ranks several; `"builtin"` is then ours.
        task: The name of an inverse task, `nerf`, or a linear operator.
        **keys: The other keys of `fieldbound estimate`, such as `noise`, `roi` or `out`.

    Returns:
        A study with one rung for each method. Its `prediction` is that method's image.
    """
    if isinstance(keys.get("study"), Study):
        keys["study"] = keys["study"].path
    task_type, task_values = resolve_task_reference(task)
    values = {"data": data, "method": method, **keys}
    arguments = values if "study" in keys else values | {"task": task}
    command = format_python_call("estimate_error", arguments)
    values, run_study = task_values | values, partial(run_estimate, task_type, command=command)
    if sources := list_sources(task_type, values):
        return run_dataset(sources, values, partial(run_unless_finished, run_study, task_type))
    return run_study(values)
