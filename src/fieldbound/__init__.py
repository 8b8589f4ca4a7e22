"""The error of a reconstruction, and where it lies, without ground truth."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from fieldbound.errors import InputError

if TYPE_CHECKING:
    from fieldbound.api.callback import LadderCallback
    from fieldbound.api.comparing import compare
    from fieldbound.api.dataset import Dataset
    from fieldbound.api.decoding import decode
    from fieldbound.api.estimating import estimate_error
    from fieldbound.api.results import Study
    from fieldbound.api.training import train
    from fieldbound.config import Recipe
    from fieldbound.models.custom import ModuleFamily
    from fieldbound.tasks.base import Task

__all__ = [
    "Dataset",
    "InputError",
    "LadderCallback",
    "ModuleFamily",
    "Recipe",
    "Study",
    "Task",
    "compare",
    "decode",
    "estimate_error",
    "train",
]

# Each name is imported on first use, because torch and Lightning take seconds to import.
_MODULES = {
    "Dataset": "api.dataset",
    "LadderCallback": "api.callback",
    "ModuleFamily": "models.custom",
    "Recipe": "config",
    "Study": "api.results",
    "Task": "tasks.base",
    "compare": "api.comparing",
    "decode": "api.decoding",
    "estimate_error": "api.estimating",
    "train": "api.training",
}

# Even offline, W&B would report its own errors over the network.
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'fieldbound' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fieldbound.{_MODULES[name]}"), name)
