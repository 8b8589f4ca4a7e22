"""Execution of one study's composed configs: validation, the jobs, and the report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.utils import instantiate
from omegaconf import DictConfig

from fieldbound.api.training import TrainingSession
from fieldbound.cli.config import config_to_dict
from fieldbound.cli.sweep import Job, Launch
from fieldbound.cli.task_config import collect_values, resolve_configured_task
from fieldbound.cli.workers import Workers, acquire_device, configure_launcher
from fieldbound.config import LadderOptions
from fieldbound.storage.directory import StudyDirectory
from fieldbound.study.plan import plan_ladder
from fieldbound.study.runner import run_plan


def fit_job(config: DictConfig) -> None:
    """Fit one shard of one family's ladder."""
    directory = StudyDirectory(Path(config.out))
    task_type = resolve_configured_task(config)
    task_options = task_type.options_type.select_from(collect_values(config))
    task = task_type(directory, directory.read_manifest(), task_options)
    shard_index, shard_count, jobs_per_host = config.get("share", (0, 1, 1))
    options = LadderOptions.select_from(config_to_dict(config))
    with acquire_device(options.device, jobs_per_host) as device:
        options = options.model_copy(update={"device": device})
        plan = plan_ladder(task, instantiate(config.arch, _partial_=True), options)
        run_plan(
            replace(plan, shard=(shard_index, shard_count)),
            progress=options.progress and "share" not in config,
            trainer_options=instantiate(config.trainer, _convert_="all"),
        )


def launch_in_batches(
    launch: Launch, config: DictConfig, jobs: list[Job], workers: Workers
) -> list[Exception | None]:
    """Run `jobs`, at most `workers.count` at once, and return each one's exception or None."""
    batch_size, errors = len(jobs) if workers.has_queue else workers.count, []
    with configure_launcher(config, workers):
        for start in range(0, len(jobs), batch_size):
            errors += launch(config, jobs[start : start + batch_size])
    return errors


def get_wandb_options(keys: dict[str, Any], session: TrainingSession) -> dict[str, Any]:
    """Return the arguments of `wandb.init` for a study with the config `keys`."""
    setups = [plan.describe_setup() for plan in session.plans]
    return keys["logger"] | {"config": keys | {"arch": setups}}


class Sweep:
    """The jobs of one study. The constructor validates them and writes nothing."""

    def __init__(self, jobs: Sequence[Job], configs: Sequence[DictConfig], command: str) -> None:
        self.jobs, self.config = jobs, configs[0]
        self.workers = Workers.from_config(self.config)
        factories = [instantiate(config.arch, _partial_=True) for config in configs]
        task_type, values = resolve_configured_task(self.config), collect_values(self.config)
        self.session = TrainingSession(task_type, factories, values, command)

    def _split_jobs(self) -> list[Job]:
        """Split each family's job into one shard per worker."""
        if not self.workers.are_processes:
            return list(self.jobs)
        worker_count, is_search = self.workers.count, self.config.target_psnr is not None
        shard_counts = [
            1 if is_search else min(worker_count, plan.max_shard_count)
            for plan in self.session.plans
        ]
        jobs_per_host = min(worker_count, sum(shard_counts)) if self.workers.share_host else 1
        return [
            [*job, f"+share=[{index},{shard_count},{jobs_per_host}]"]
            for job, shard_count in zip(self.jobs, shard_counts, strict=True)
            for index in range(shard_count)
        ]

    def run_jobs(self, launch: Launch) -> bool:
        """Launch the jobs and write the report. Return whether every fit succeeded."""

        def launch_all() -> None:
            errors = launch_in_batches(launch, self.config, self._split_jobs(), self.workers)
            if error := next(filter(None, errors), None):
                raise error

        wandb_options = get_wandb_options(config_to_dict(self.config), self.session)
        return self.session.run_jobs(launch_all, wandb_options).is_complete
