"""`fieldbound train`. Every run is a Hydra sweep, with one job for each family."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from omegaconf import DictConfig

from fieldbound.cli.config import (
    check_overrides,
    extend_import_path,
    format_command_line,
    open_hydra,
)
from fieldbound.cli.flags import parse_flags
from fieldbound.cli.quoting import quote_paths
from fieldbound.errors import InputError


@dataclass(frozen=True)
class JobFunction:
    """Hydra's task function. Launchers pickle it, so its fields reach every worker."""

    #: `train`, or `estimate` for a data set.
    name: str
    #: The command line, which the sweeper records in each study.
    command: str
    config_directory: Path | None

    def __call__(self, config: DictConfig) -> None:
        """Run one job."""
        from fieldbound.cli.jobs import fit_job

        with extend_import_path(self.config_directory):
            fit_job(config)


def run_multirun(name: str, arguments: Sequence[str], base_overrides: Sequence[str] = ()) -> int:
    """Run the command `name` as a sweep. Return 0 if every fit succeeded, and 1 otherwise."""
    flags = parse_flags(arguments)
    config_name, overrides = flags.config_name or name, quote_paths(flags.overrides)
    has_several_families = any(item.startswith("arch=") and "," in item for item in overrides)
    family_overrides = [item for item in overrides if item.startswith("arch.")]
    if has_several_families and family_overrides:
        raise InputError(
            f"{family_overrides[0]} is for one family: run each separately, into the same out="
        )
    function = JobFunction(name, format_command_line(name, arguments), flags.config_directory)
    with (
        open_hydra(flags.config_directory) as hydra,
        check_overrides(hydra, config_name, overrides),
    ):
        is_complete = hydra.multirun(config_name, function, [*base_overrides, *overrides])
    return 0 if is_complete else 1


def run_command(arguments: Sequence[str]) -> int:
    """Run the sweep, and return its exit status."""
    return run_multirun("train", arguments)
