"""`fieldbound.train`, and the session that it shares with the command line."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fieldbound.api.call_text import format_python_call
from fieldbound.api.dataset import Dataset, list_sources, run_dataset
from fieldbound.api.results import Study
from fieldbound.api.session import StudySession
from fieldbound.config import LadderOptions, Recipe
from fieldbound.errors import InputError
from fieldbound.models.registry import get_family_type
from fieldbound.report.outputs import write_outputs
from fieldbound.report.wandb_reporter import WandbReporter, check_wandb_mode
from fieldbound.study.plan import plan_ladder
from fieldbound.study.progress import show_search_progress
from fieldbound.study.runner import register_ladder, run_plan
from fieldbound.study.summary import StudySummary
from fieldbound.tasks.base import FamilyFactory, Task
from fieldbound.tasks.registry import resolve_task_reference


class TrainingSession(StudySession):
    """A study with one planned ladder for each of `factories`."""

    def __init__(
        self,
        task_type: type[Task],
        factories: Sequence[FamilyFactory],
        values: Mapping[str, Any],
        command: str = "",
    ) -> None:
        self.options = LadderOptions.select_from(values)
        super().__init__(task_type, values, command, extra_keys=LadderOptions.model_fields)
        self.plans = [plan_ladder(self.task, factory, self.options) for factory in factories]
        names = [plan.family.name for plan in self.plans]
        if not names or len(set(names)) < len(names):
            raise InputError(
                f"arch must list at least one family, and each under its own name; got {names}"
            )
        self.reserve_ladders(names)
        for plan in self.plans:
            self.task.check_training(plan.family, plan.sizes, len(plan.seeds), plan.config)

    def run_plans(self) -> None:
        """Fit every ladder in this process."""
        for plan in self.plans:
            run_plan(plan, self.options.progress, self.options.trainer)

    def run_jobs(
        self, launch: Callable[[], None], wandb_options: Mapping[str, Any], quiet: bool = False
    ) -> StudySummary:
        """Open the study and call `launch`. However that ends, report the finished fits.

        Args:
            launch: Calls `run_plan` for every plan, in this process or in others.
            wandb_options: Arguments of `wandb.init`, including `mode`.
            quiet: Whether to omit the terminal's summary.
        """
        check_wandb_mode(wandb_options["mode"])
        with self.open_study() as task:
            target_psnr = task.manifest.analysis.target_psnr
            if target_psnr is None:  # a search lists the rungs it visits
                for plan in self.plans:
                    register_ladder(plan.adapt_to_stored_signal())
            succeeded = False
            archs = ",".join(plan.family.name for plan in self.plans)
            run_name = wandb_options.get("name") or f"{task.name} {task.manifest.name} {archs}"
            reporter = WandbReporter(task.directory.path, **{**wandb_options, "name": run_name})
            try:
                try:
                    with show_search_progress(target_psnr if self.options.progress else None):
                        launch()
                finally:
                    summary = write_outputs(task, quiet=quiet)
                    reporter.log_summary(summary)
                succeeded = summary.is_complete
            finally:
                reporter.finish_run(succeeded)
        return summary


def train(
    data: Any = None,
    arch: str | FamilyFactory | Sequence[str | FamilyFactory] = "ngp",
    task: Any = "fit",
    *,
    recipe: str | Recipe = "fast",
    out: str | Path | None = None,
    wandb: dict[str, Any] | None = None,
    **keys: Any,
) -> Study | Dataset:
    """Fit a ladder of each family, and estimate the error of each model.

    Args:
        data: An array, a tensor, a path or the name of a built-in signal. A directory of
            signals, or a list of paths, gives a `Dataset` in place of a `Study`.
        arch: A family's name or class, or a list of those.
        task: A task's name, a subclass of `Task`, or a linear operator.
        recipe: The training preset's name, or a `Recipe`.
        out: The study's directory. Running into it again resumes.
        wandb: Arguments of `wandb.init`, offline by default. None logs nothing.
        **keys: The other keys of `fieldbound train`, such as `ratio`, `truth` or `target_psnr`.
            `trainer` holds arguments of Lightning's Trainer, such as `callbacks` and `logger`.
    """
    task_type, task_values = resolve_task_reference(task)
    archs = [arch] if isinstance(arch, str) or callable(arch) else arch
    factories = [item if callable(item) else get_family_type(item) for item in archs]
    values = {"data": data, "recipe": recipe, "out": out, **task_values, **keys}
    arguments = {"data": data, "arch": arch, "task": task, "recipe": recipe, "out": out}
    command = format_python_call("train", {**arguments, "wandb": wandb, **keys})
    defaults = {"mode": "disabled" if wandb is None else "offline", "project": "fieldbound"}

    def run_study(study_values: Mapping[str, Any]) -> Study:
        session = TrainingSession(task_type, factories, study_values, command)
        session.run_jobs(session.run_plans, defaults | (wandb or {}), quiet=True)
        return Study(session.directory.path)

    sources = list_sources(task_type, values)
    return run_dataset(sources, values, run_study) if sources else run_study(values)
