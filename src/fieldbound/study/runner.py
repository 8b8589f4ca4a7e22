"""Fitting the models that a plan requests and the store lacks."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fieldbound.config import MAX_RESTARTS
from fieldbound.estimation.gap import has_plateaued
from fieldbound.startup import import_large_module
from fieldbound.study.plan import LadderPlan
from fieldbound.study.search import search_minimum_size


def register_ladder(plan: LadderPlan) -> None:
    """List the plan's rungs in the manifest, beside earlier rungs with the same key."""
    with plan.task.directory.edit_manifest() as manifest:
        entry, previous = plan.create_entry(), manifest.ladders.get(plan.family.name)
        if previous is not None and previous.key == entry.key:
            entry.add_rungs(previous.rungs)
        manifest.ladders[plan.family.name] = entry


def run_plan(plan: LadderPlan, progress: bool, trainer_options: Mapping[str, Any]) -> None:
    """Fit a ladder, or search it for `target_psnr`, in a study whose inputs are stored.

    Args:
        plan: The ladder, or one shard of it.
        progress: Whether to display a ladder's progress bar. A search has one of its own.
        trainer_options: Arguments of Lightning's Trainer.
    """
    plan = plan.adapt_to_stored_signal()
    target_psnr = plan.task.manifest.analysis.target_psnr
    if target_psnr is None:
        # While restarts are being added, the analysis would be repeated for each one.
        fit_ladder(plan, progress, trainer_options, computes_bounds=not plan.adds_restarts)
    else:
        search_minimum_size(plan, target_psnr, lambda p: fit_ladder(p, False, trainer_options))


def fit_ladder(
    plan: LadderPlan,
    progress: bool,
    trainer_options: Mapping[str, Any],
    computes_bounds: bool = False,
) -> None:
    """Train and store the plan's missing models. `computes_bounds` also analyzes the ladder."""
    directory, key = plan.task.directory, plan.compute_key()
    shard = slice(plan.shard[0], None, plan.shard[1])
    if plan.adds_restarts:
        plan, shard = replace(plan, sizes=plan.sizes[shard]), slice(None)
    while plan.sizes:
        register_ladder(plan)
        runs = plan.list_runs()[shard]
        records = {run: directory.get_fit(key, *run).read_record() for run in runs}
        missing = [run for run, record in records.items() if record is None or record.stopped_early]
        if missing:
            # Lightning takes seconds to import, and a finished study does not need it.
            import_large_module("fieldbound.study.batches")
            from fieldbound.study.batches import train_batches

            title = f"{plan.family.name}: {len(missing)} of {len(runs)} fits" if progress else None
            train_batches(plan, missing, computes_bounds, title, trainer_options)
        sizes = tuple(size for size in plan.sizes if _needs_restart(plan, key, size))
        plan = replace(plan, sizes=sizes, seeds=(*plan.seeds, plan.seeds[-1] + 1))


def _needs_restart(plan: LadderPlan, key: str, size: int) -> bool:
    if not plan.adds_restarts or len(plan.seeds) >= MAX_RESTARTS:
        return False
    fits = [plan.task.directory.get_fit(key, size, seed) for seed in plan.seeds]
    if not all((record := fit.read_record()) and record.is_converged for fit in fits):
        return False
    return not has_plateaued([fit.load_array() for fit in fits], plan.task.manifest.default_peak)
