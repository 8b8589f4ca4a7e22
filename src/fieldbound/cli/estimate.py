"""`fieldbound estimate`: the error of a reconstruction method, from the measurements alone."""

from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser

from fieldbound.api.dataset import list_directory_signals
from fieldbound.api.estimating import run_estimate
from fieldbound.cli.config import (
    config_to_dict,
    extend_import_path,
    format_command_line,
    load_config,
)
from fieldbound.cli.quoting import quote_paths
from fieldbound.cli.task_config import collect_values, resolve_configured_task
from fieldbound.cli.train import run_multirun

#: What a data set's sweep adds to the config. With `device=cpu`, a cluster's job requests no GPU.
SWEEP_OVERRIDES = (
    "hydra/sweeper=ladder",
    "hydra/hydra_logging=none",
    "hydra/job_logging=none",
    "hydra.sweep.dir=${out}/.hydra",
    "device=cpu",
)


def _is_data_swept(arguments: Sequence[str]) -> bool:
    overrides = quote_paths([argument for argument in arguments if argument.startswith("data=")])
    return any(o.is_sweep_override() for o in OverridesParser.create().parse_overrides(overrides))


def run_command(arguments: Sequence[str]) -> int:
    """Score each method, or a scene's renders or new poses, and print the results."""
    if _is_data_swept(arguments):
        return run_multirun("estimate", arguments, SWEEP_OVERRIDES)
    keys = {argument.partition("=")[0] for argument in arguments}
    implied = ["task=nerf"] if "study" in keys and "task" not in keys else []
    config = load_config("estimate", [*implied, *arguments])
    if list_directory_signals(resolve_configured_task(config), config_to_dict(config)):
        return run_multirun("estimate", arguments, SWEEP_OVERRIDES)
    # `method` may name a module in the working directory, as it could under `python -m`.
    with extend_import_path(Path.cwd()):
        values = collect_values(config) | {"arch": config.arch}
        command = format_command_line("estimate", arguments)
        run_estimate(resolve_configured_task(config), values, command, quiet=False)
    return 0
