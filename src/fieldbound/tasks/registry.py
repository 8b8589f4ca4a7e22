"""Tasks by name. A task's module is imported only when the task is used."""

import inspect
import pkgutil
from typing import Any

from fieldbound.errors import InputError
from fieldbound.storage.directory import StudyDirectory
from fieldbound.tasks.base import Task

#: The task of a user's own operator.
OPERATOR_TASK = "operator"
TASKS: dict[str, str | type[Task]] = {
    "fit": "fieldbound.tasks.direct:DirectFitTask",
    "compare": "fieldbound.tasks.external.task:ExternalTask",
    "operator": "fieldbound.tasks.operator:OperatorTask",
    "mri": "fieldbound.tasks.mri.task:MRITask",
    "ct": "fieldbound.tasks.ct.task:CTTask",
    "denoise": "fieldbound.tasks.denoise:DenoiseTask",
    "inpaint": "fieldbound.tasks.inpaint:InpaintTask",
    "deblur": "fieldbound.tasks.deblur:DeblurTask",
    "superresolve": "fieldbound.tasks.superresolve:SuperresolveTask",
    "nerf": "fieldbound.tasks.nerf.task:NeRFTask",
}


def resolve_task_type(reference: Any) -> type[Task]:
    """Return a task's class, and register it under its `name` if it is new.

    Args:
        reference: A registered name, a subclass of `Task`, or the import path of one.
    """
    target = TASKS.get(reference, reference) if isinstance(reference, str) else reference
    if isinstance(target, str):
        if "." not in target:
            raise InputError(
                f"unknown task {reference!r}; choose from {', '.join(TASKS)}, or give module.Class"
            )
        try:
            target = pkgutil.resolve_name(target)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"cannot import the task {reference!r}: {error}") from error
    if not (isinstance(target, type) and issubclass(target, Task)):
        raise InputError(f"task must be a subclass of fieldbound.Task; got {target!r}")
    missing = [name for name in ("name", "options_type") if not hasattr(target, name)]
    if inspect.isabstract(target):
        missing += sorted(target.__abstractmethods__)
    if missing:
        raise InputError(f"the task {target.__name__} must define {', '.join(missing)}")
    registered = TASKS.get(target.name)
    if not isinstance(registered, str):
        TASKS[target.name] = target
    elif pkgutil.resolve_name(registered) is not target:
        raise InputError(f"{target.__name__}.name must not be {target.name!r}, a built-in task's")
    return target


def resolve_task_reference(task: Any) -> tuple[type[Task], dict[str, Any]]:
    """Return the class for a name, a class or a linear operator, and the keys that it implies."""
    if isinstance(task, str | type | Task):
        return resolve_task_type(task), {}
    return resolve_task_type(OPERATOR_TASK), {"operator": task}


def open_task(directory: StudyDirectory) -> Task:
    """Return the task of a stored study. A study never names code to import."""
    manifest = directory.read_manifest()
    if manifest.task not in TASKS:
        raise InputError(
            f"{directory.path} is a study of the task {manifest.task!r}, which is not built in: "
            "name its class with task_class=module.Class"
        )
    return resolve_task_type(manifest.task)(directory, manifest)
