"""A sweep over the signals of a data set. Each job runs one signal's whole study."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from fieldbound.api.dataset import (
    check_dataset_directory,
    get_study_subdirectory,
    list_directory_signals,
    name_sources,
    report_dataset,
    select_signal_files,
)
from fieldbound.api.estimating import run_estimate
from fieldbound.api.resuming import run_unless_finished
from fieldbound.api.session import StudySession
from fieldbound.api.training import TrainingSession
from fieldbound.cli.config import config_to_dict, extend_import_path
from fieldbound.cli.jobs import get_wandb_options, launch_in_batches
from fieldbound.cli.quoting import quote_value
from fieldbound.cli.sweep import Job, Launch, SweptStudy
from fieldbound.cli.task_config import collect_values, resolve_configured_task
from fieldbound.cli.train import JobFunction
from fieldbound.cli.workers import Workers, acquire_device
from fieldbound.config import DeviceOptions
from fieldbound.errors import InputError
from fieldbound.report.formatting import replace_unprintable
from fieldbound.study.dataset import DatasetEntry


@dataclass(frozen=True)
class Member:
    """One signal, and the swept study whose keys it has."""

    entry: DatasetEntry
    source: str
    study: SweptStudy


def list_members(studies: Sequence[SweptStudy], is_dataset: bool = False) -> list[Member]:
    """Return the sweep's signals. Unless `is_dataset`, return none if there is only one."""
    sources = [str(study.configs[0].data) for study in studies]
    is_dataset, members = is_dataset or len(set(sources)) > 1, []
    shared_overrides = set.intersection(*(set(study.jobs[0]) for study in studies))
    for study, source, name in zip(studies, sources, name_sources(sources), strict=True):
        swept = [override for override in study.jobs[0] if override not in shared_overrides]
        settings = " ".join(item for item in swept if not item.startswith(("data=", "out=")))
        config = study.configs[0]
        paths = list_directory_signals(resolve_configured_task(config), config_to_dict(config))
        prefix = f"{name}/" if len(set(sources)) > 1 else ""
        for path in paths:
            directory = get_study_subdirectory(path.name, study.name)
            entry = DatasetEntry(prefix + path.name, directory, settings)
            members.append(Member(entry, str(path), study))
        if not paths:
            directory = study.name or get_study_subdirectory(name)
            members.append(Member(DatasetEntry(name, directory, settings), source, study))
        is_dataset |= bool(paths)
    return members if is_dataset else []


@dataclass(frozen=True)
class SignalFunction:
    """Hydra's task function for one signal. Launchers pickle it."""

    base: JobFunction
    #: The `arch` node of each family after the first, which a job's own config holds.
    other_families: list[Any]
    #: Each job's label, `data` and `out`, by its `member`. Names bypass Hydra's grammar this way.
    signals: list[tuple[str, str, str]]
    jobs_per_host: int = 1
    shows_progress: bool = True

    def collect_signal_values(self, config: DictConfig, index: int) -> dict[str, Any]:
        """Return the keys of the signal at `index`."""
        _, source, out = self.signals[index]
        values = select_signal_files(collect_values(config) | {"data": source, "out": out})
        if self.base.name == "train" and not self.shows_progress:
            values["progress"] = False
        return values

    def create_session(self, config: DictConfig, values: Mapping[str, Any]) -> StudySession:
        """Validate one signal's keys and inputs, and write nothing."""
        task_type = resolve_configured_task(config)
        if self.base.name == "estimate":
            return StudySession(task_type, values, extra_keys=list(values))
        nodes = [config.arch, *self.other_families]
        factories = [instantiate(node, _partial_=True) for node in nodes]
        return TrainingSession(task_type, factories, values, self.base.command)

    def __call__(self, config: DictConfig) -> None:
        """Run one signal's study."""
        if self.shows_progress and config.get("progress") is not False:
            label = replace_unprintable(self.signals[config.member][0])
            print(f"[{config.member + 1}/{len(self.signals)}] {label}", file=sys.stderr)
        with (
            extend_import_path(self.base.config_directory),
            acquire_device(
                DeviceOptions(device=config.device).device, self.jobs_per_host
            ) as device,
        ):
            if self.base.name == "estimate":
                self._estimate_error(config)
            else:
                self._train_ladders(config, device)

    def _estimate_error(self, config: DictConfig) -> None:
        task_type = resolve_configured_task(config)
        with extend_import_path(Path.cwd()):
            run_study = partial(run_estimate, task_type, command=self.base.command)
            run_unless_finished(
                run_study, task_type, self.collect_signal_values(config, config.member)
            )

    def _train_ladders(self, config: DictConfig, device: str) -> None:
        values = self.collect_signal_values(config, config.member)
        values |= {"device": device, "trainer": instantiate(config.trainer, _convert_="all")}
        session = self.create_session(config, values)
        assert isinstance(session, TrainingSession)
        keys = config_to_dict(config) | {"data": values["data"], "out": values["out"]}
        session.run_jobs(session.run_plans, get_wandb_options(keys, session), quiet=True)


def _check_any_member(function: SignalFunction, members: Sequence[Member]) -> None:
    """Raise the first signal's `InputError` if all are invalid, as they are with an invalid key."""
    messages = []
    for index, member in enumerate(members):
        config = member.study.configs[0]
        try:
            function.create_session(config, function.collect_signal_values(config, index))
        except InputError as error:
            messages.append(str(error))
        else:
            return
    raise InputError(messages[0])


def run_members(members: Sequence[Member], root: Path, base: JobFunction, launch: Launch) -> bool:
    """Launch a job for each signal, and report across them. Return whether all succeeded."""
    configs = members[0].study.configs
    config, workers = configs[0], Workers.from_config(configs[0])
    check_dataset_directory({"out": root, "overwrite": config.overwrite})
    function = SignalFunction(
        base,
        [OmegaConf.to_container(other.arch, resolve=True) for other in configs[1:]],
        [(m.entry.label, m.source, str(root / m.entry.directory)) for m in members],
        min(workers.count, len(members)) if workers.share_host else 1,
        shows_progress=not workers.are_processes,
    )
    with extend_import_path(Path.cwd() if base.name == "estimate" else None):
        _check_any_member(function, members)
    # Hydra writes a job's config before the job claims its study's directory, so not there.
    config.out = str(root)
    jobs: list[Job] = [
        [
            *m.study.jobs[0][:-1],
            f"out={quote_value(root)}",
            f"+member={i}",
            f"hydra.sweep.subdir={i}",
        ]
        for i, m in enumerate(members)
    ]
    errors = launch_in_batches(partial(launch, function=function), config, jobs, workers)
    return report_dataset(root, [m.entry for m in members], errors, quiet=False).is_complete
