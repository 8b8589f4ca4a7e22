"""Conversion of a Hydra sweep into studies and jobs.

Swept sizes, ratios and seeds become lists, so that a ladder trains as one batch of models. Each
family is a job. A sweep over any other key makes several studies, in subdirectories of `out`.
The studies of several signals form a data set, which `dataset.py` runs.
"""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from hydra.core.override_parser.types import Override
from hydra.types import TaskFunction
from omegaconf import DictConfig

from fieldbound.cli.config import check_config, wrap_composition_errors
from fieldbound.cli.quoting import quote_value
from fieldbound.cli.train import JobFunction
from fieldbound.errors import InputError
from fieldbound.startup import import_large_module
from fieldbound.storage.directory import resolve_output_directory

#: The keys whose swept values are passed to one job as a list.
LIST_KEYS = ("size", "ratio", "seed")

#: A job's overrides.
Job = list[str]


class Launch(Protocol):
    """The call of the launcher that a config names."""

    def __call__(
        self, config: DictConfig, jobs: list[Job], function: TaskFunction | None = None
    ) -> list[Exception | None]:
        """Run `function`, by default the sweep's own. Return each job's exception or None."""


class SweptStudy(NamedTuple):
    """One combination of the swept keys."""

    #: The subdirectory of `out`.
    name: str
    #: For each family, the overrides, which end with `out`, and the config that they compose.
    jobs: list[Job]
    configs: list[DictConfig]


def group_jobs(overrides: Sequence[Override]) -> dict[str, list[Job]]:
    """Return each study's jobs by the name of its subdirectory, which is '' for a single study."""
    choices: dict[str, list[str]] = {}
    for override in overrides:
        key = override.get_key_element()
        if not override.is_sweep_override():
            choices[key] = [str(override.input_line)]
        elif not override.is_discrete_sweep():
            raise InputError(f"{override.input_line}: a sweep must list its values")
        elif key in LIST_KEYS:
            choices[key] = [f"{key}=[{','.join(override.sweep_string_iterator())}]"]
        else:
            values = dict.fromkeys(override.sweep_string_iterator())
            choices[key] = [f"{key}={value}" for value in values]
            if not values:
                raise InputError(f"{override.input_line} lists no value")
    families = [[choice] for choice in choices.pop("arch", [])] or [[]]
    choices.pop("out", None)
    studies = {}
    for index, combination in enumerate(itertools.product(*choices.values())):
        pairs = zip(combination, choices.values(), strict=True)
        swept = [choice for choice, alternatives in pairs if len(alternatives) > 1]
        label = re.sub(r"[^\w.-]+", "_", " ".join(swept)).strip("_")[-80:]
        studies[f"{index}_{label}" if swept else ""] = [[*arch, *combination] for arch in families]
    return studies


def run_sweep(
    overrides: Sequence[Override],
    out: str | None,
    function: JobFunction,
    compose: Callable[[Job], DictConfig],
    launch: Launch,
) -> bool:
    """Check every study, then run each. Return whether all their fits succeeded."""
    root = resolve_output_directory(out).absolute()  # a worker may have another working directory
    if "${" in str(root):
        raise InputError(f"out={root}: Hydra can't run in a directory whose name contains '${{'")
    studies = []
    for name, family_jobs in group_jobs(overrides).items():
        jobs = [[*job, f"out={quote_value(root / name)}"] for job in family_jobs]
        with wrap_composition_errors():
            studies.append(SweptStudy(name, jobs, [compose(job) for job in jobs]))
        for config in studies[-1].configs:
            check_config(function.name, config)
    # Imported late, so that an invalid key is reported before torch loads.
    import_large_module("fieldbound.cli.dataset")
    from fieldbound.cli.dataset import list_members, run_members
    from fieldbound.cli.jobs import Sweep

    if members := list_members(studies, is_dataset=function.name != "train"):
        return run_members(members, root, function, launch)
    sweeps = [Sweep(study.jobs, study.configs, function.command) for study in studies]
    outcomes = [sweep.run_jobs(launch) for sweep in sweeps]
    return all(outcomes)
