"""A user's Trainer arguments: their validation, and their part of the store's key."""

import inspect
import logging
from collections.abc import Mapping
from typing import Any, get_args

from fieldbound.errors import InputError, reject_unknown_keys

#: Arguments that only report on training.
REPORTING_ARGUMENTS = (
    *("logger", "log_every_n_steps", "profiler", "default_root_dir"),
    *("enable_checkpointing", "enable_progress_bar", "enable_model_summary"),
)
#: Lightning's callbacks that only report on training.
REPORTING_CALLBACKS = (
    *("TQDMProgressBar", "RichProgressBar", "ModelSummary", "RichModelSummary"),
    *("LearningRateMonitor", "DeviceStatsMonitor", "ThroughputMonitor", "ModelCheckpoint"),
)
#: Arguments that Lightning rejects under manual optimization.
AUTOMATIC_OPTIMIZATION_ARGUMENTS = ("gradient_clip_val", "accumulate_grad_batches")
#: Arguments whose validity depends on the job's host, or that change the process's state.
HARDWARE_ARGUMENTS = {
    "accelerator",
    "devices",
    "num_nodes",
    "deterministic",
    "benchmark",
    "plugins",
}


def check_trainer_options(options: Mapping[str, Any]) -> None:
    """Raise `InputError` for a key or value that Lightning's Trainer would reject."""
    if not options:  # Lightning's import is avoided
        return
    from lightning.pytorch import Trainer
    from lightning.pytorch.plugins.environments import LightningEnvironment
    from lightning.pytorch.utilities.exceptions import MisconfigurationException

    parameters = inspect.signature(Trainer).parameters
    reject_unknown_keys(options, parameters, "trainer.")
    for key in AUTOMATIC_OPTIMIZATION_ARGUMENTS:
        if options.get(key, parameters[key].default) not in (parameters[key].default, 0):
            raise InputError(
                f"trainer.{key} is not supported, because fieldbound steps its own optimizers; "
                f"got {options[key]!r}"
            )
    # Objects and Hydra's `_target_` mappings are left to the job that instantiates them.
    scalars: dict[str, Any] = {
        key: value for key, value in options.items() if isinstance(value, str | int | float)
    }
    for key, value in scalars.items():
        annotation = parameters[key].annotation
        types = get_args(annotation) or (annotation,)
        is_numeric = set(types) <= {int, float, bool, type(None)}
        if is_numeric and (isinstance(value, str) or (type(value) is float and float not in types)):
            names = " or ".join(item.__name__ for item in types if item is not type(None))
            raise InputError(f"trainer.{key} must be of type {names}; got {value!r}")
    defaults: dict[str, Any] = {
        "logger": False,
        "enable_checkpointing": False,
        "accelerator": "cpu",
    }
    logging.getLogger("lightning.pytorch.utilities.rank_zero").setLevel(logging.WARNING)
    for key in scalars.keys() - HARDWARE_ARGUMENTS:
        try:
            Trainer(**(defaults | {key: scalars[key]}), plugins=[LightningEnvironment()])
        except (MisconfigurationException, ValueError, TypeError, AttributeError) as error:
            detail = " ".join(str(error).split())
            raise InputError(f"trainer.{key}={scalars[key]!r} is invalid: {detail}") from error


def _describe_value(value: Any, depth: int = 2) -> Any:
    """Return `value` as JSON. An object is its class and its public attributes, `depth` deep."""
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, Mapping):
        return {str(key): _describe_value(item, depth) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_describe_value(item, depth) for item in value]
    if not hasattr(value, "__dict__"):
        return str(value)
    name = getattr(value, "__qualname__", type(value).__qualname__)
    # Lightning sets `log` and `log_dict` on each callback that it has run.
    attributes = {
        k: v
        for k, v in vars(value).items()
        if depth and k[0] != "_" and k not in ("log", "log_dict")
    }
    return {"_target_": name, **_describe_value(attributes, depth - 1)}


def describe_trainer_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the JSON description of the Trainer arguments that can change a fit.

    Args:
        options: The arguments, with callbacks as objects or as Hydra's `_target_` mappings.
    """
    description = _describe_value(
        {name: value for name, value in options.items() if name not in REPORTING_ARGUMENTS}
    )
    callbacks = description.pop("callbacks", None) or []
    callbacks = [
        callback
        for callback in (callbacks if isinstance(callbacks, list) else [callbacks])
        if callback["_target_"].rpartition(".")[2] not in REPORTING_CALLBACKS
    ]
    return description | {"callbacks": callbacks} if callbacks else description
