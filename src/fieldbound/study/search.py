"""The search for the smallest model that meets a target PSNR."""

import itertools
import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace

from fieldbound.estimation.psnr import compute_psnr
from fieldbound.storage.rungs import read_rungs
from fieldbound.study.analysis import analyze_ladder
from fieldbound.study.plan import LadderPlan
from fieldbound.study.progress import update_search_progress
from fieldbound.study.selection import compute_psnr_lower_limit
from fieldbound.tasks.base import Task

INITIAL_RATIO, MAX_RATIO = 0.1, 3.0
#: The assumed PSNR gain per factor e of parameters, until two rungs give a slope.
DEFAULT_SLOPE_DB = 6.0
#: A measured PSNR is clipped to this distance from the target, because it may be infinite.
MAX_DISTANCE_DB = 60.0
MAX_STEP_FACTOR = 3.0
#: The search ends when a failing parameter count is within this factor of a passing one.
TOLERANCE_FACTOR = 1.03


def bracket_target(
    counts: Sequence[int], index: int, target_psnr: float, measure_psnr: Callable[[int], float]
) -> None:
    """Call `measure_psnr` at secant steps until the smallest passing count is bracketed.

    Args:
        counts: The candidate parameter counts, in ascending order.
        index: The index of the first count to measure.
        target_psnr: The PSNR in dB that a count must meet.
        measure_psnr: From an index of `counts` to that model's PSNR.
    """
    failing, passing = -1, len(counts)
    points: list[tuple[float, float]] = []
    while True:
        excess = min(max(measure_psnr(index) - target_psnr, -MAX_DISTANCE_DB), MAX_DISTANCE_DB)
        points.append((math.log(counts[index]), excess))
        failing, passing = (failing, index) if excess >= 0 else (index, passing)
        is_bracketed = failing >= 0 and passing < len(counts)
        if passing - failing == 1 or (
            is_bracketed and counts[passing] <= TOLERANCE_FACTOR * counts[failing]
        ):
            return
        (x0, y0), (x1, y1) = points[max(len(points) - 2, 0)], points[-1]
        slope = (y1 - y0) / (x1 - x0) if (y1 - y0) * (x1 - x0) > 0 else DEFAULT_SLOPE_DB
        step = min(max(abs(y1 / slope), math.log(TOLERANCE_FACTOR) / 2), math.log(MAX_STEP_FACTOR))
        next_count = math.exp(x1 - math.copysign(step, y1))
        nearest = min(bisect_left(counts, next_count), len(counts) - 1)
        if nearest > 0 and next_count**2 < counts[nearest - 1] * counts[nearest]:
            nearest -= 1
        index = min(max(nearest, failing + 1), passing - 1)


def _compute_psnr_limits(task: Task, arch: str) -> dict[int, float]:
    """Return the lower PSNR limit of each fitted rung, by its parameter count."""
    if not task.has_exact_residual:
        results = analyze_ladder(task, arch)
        return {result.params: compute_psnr_lower_limit(task, result) for result in results}
    manifest = task.directory.read_manifest()
    return {
        rung.entry.parameter_count: compute_psnr(residual, manifest.sample_count, manifest.peak)
        for rung in read_rungs(task.directory, manifest.ladders[arch])
        if (residual := rung.residual) is not None
    }


def _find_best_parameter_count(task: Task, arch: str, target_psnr: float) -> float:
    """Return the smallest passing count among the families listed before `arch`.

    Later families are ignored, so that a second run requests the same rungs.
    """
    preceding_archs = itertools.takewhile(arch.__ne__, task.directory.read_manifest().ladders)
    limits = (
        item for other in preceding_archs for item in _compute_psnr_limits(task, other).items()
    )
    return min((count for count, psnr in limits if psnr >= target_psnr), default=math.inf)


def search_minimum_size(
    plan: LadderPlan, target_psnr: float, fit_rungs: Callable[[LadderPlan], None]
) -> None:
    """Fit only the rungs that the search visits, among the plan's sizes or else all sizes."""
    family, task = plan.family, plan.task
    sizes: Sequence[int] = plan.sizes
    initial_index = 0
    if plan.is_automatic and task.searches_all_sizes:
        sizes = range(1, family.find_size_for_ratio(MAX_RATIO) + 1)
        initial_index = family.find_size_for_ratio(INITIAL_RATIO) - 1
    counts = [family.count_parameters(size) for size in sizes]
    if (best_count := _find_best_parameter_count(task, family.name, target_psnr)) < math.inf:
        # If the largest model with fewer parameters fails, one fit excludes this family.
        counts = counts[: max(bisect_left(counts, best_count), 1)]
        initial_index = len(counts) - 1

    def measure_psnr(index: int) -> float:
        size = family.normalize_size(sizes[index])
        update_search_progress(family.name, size)
        fit_rungs(replace(plan, sizes=(size,)))
        return _compute_psnr_limits(task, family.name).get(counts[index], -math.inf)

    bracket_target(counts, initial_index, target_psnr, measure_psnr)
