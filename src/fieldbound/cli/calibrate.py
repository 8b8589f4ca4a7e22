"""`fieldbound calibrate`: calibrate the estimates on a directory of a user's own signals."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from hydra.utils import instantiate

from fieldbound.api.calibrating import CalibrateOptions, calibrate_families
from fieldbound.api.calibrating_external import ExternalCalibrateOptions, calibrate_external_ladders
from fieldbound.cli.config import extend_import_path, load_config
from fieldbound.cli.flags import parse_flags
from fieldbound.cli.task_config import collect_values, resolve_configured_task
from fieldbound.config import Recipe
from fieldbound.errors import InputError
from fieldbound.tasks.direct import DirectFitTask
from fieldbound.tasks.linear_inverse.options import MethodOptions
from fieldbound.tasks.linear_inverse.task import InverseTask

DEFAULT_ARCHS = ["grid", "gaplanes", "ngp", "ffn"]


def run_command(arguments: Sequence[str]) -> int:
    """Calibrate the estimates, or evaluate a calibration, and print the metrics."""
    config = load_config("calibrate", arguments)
    task_type = resolve_configured_task(config)
    # `method` may name a module in the working directory, as it could under `python -m`.
    with extend_import_path(Path.cwd()):
        values = collect_values(config) | {"arch": config.arch}
        if task_type is DirectFitTask and values.get("ladders") is not None:
            print(_calibrate_external_ladders(values))
        elif task_type is DirectFitTask:
            print(_calibrate_direct_fits(values, arguments))
        elif issubclass(task_type, InverseTask):
            print(_calibrate_inverse_task(task_type, values))
        else:
            raise InputError(
                f"calibrate takes task=fit or an inverse task, such as mri; got {task_type.name}"
            )
    return 0


def _reject_other_keys(values: dict[str, Any], accepted: Collection[str], subject: str) -> None:
    for key, value in values.items():
        if value is not None and key not in accepted:
            raise InputError(f"{key}= does not apply to the calibration of {subject}")


def _remove_default_recipe(values: dict[str, Any]) -> None:
    if Recipe(**values["recipe"]).to_json() == Recipe().to_json():
        del values["recipe"]


def _calibrate_external_ladders(values: dict[str, Any]) -> str:
    _remove_default_recipe(values)
    _reject_other_keys(values, ExternalCalibrateOptions.model_fields, "ladders=")
    return calibrate_external_ladders(ExternalCalibrateOptions.select_from(values))


def _calibrate_direct_fits(values: dict[str, Any], arguments: Sequence[str]) -> str:
    _reject_other_keys(values, ["arch", *CalibrateOptions.model_fields], "task=fit")
    options, archs = CalibrateOptions.select_from(values), values["arch"] or DEFAULT_ARCHS
    directory_arguments = parse_flags(arguments).directory_arguments
    configs = [
        load_config("train", [f"arch={arch}", *directory_arguments]).arch
        for arch in ([archs] if isinstance(archs, str) else archs)
    ]
    return calibrate_families([instantiate(config, _partial_=True) for config in configs], options)


def _calibrate_inverse_task(task_type: type[InverseTask], values: dict[str, Any]) -> str:
    from fieldbound.api.calibrating_inverse import InverseCalibrateOptions, calibrate_inverse_task

    _remove_default_recipe(values)
    option_types = (InverseCalibrateOptions, MethodOptions, task_type.options_type)
    accepted = [key for option_type in option_types for key in option_type.model_fields]
    _reject_other_keys(values, accepted, f"task={task_type.name}")
    values["method"] = instantiate({"method": values["method"]}, _convert_="all")["method"]
    return calibrate_inverse_task(task_type, values)
