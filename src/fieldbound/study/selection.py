"""The selection of a rung: the best one, and the smallest one that meets a target PSNR."""

import math
from collections.abc import Iterable, Sequence

from fieldbound.estimation.ladder import Unavailable
from fieldbound.estimation.psnr import compute_psnr
from fieldbound.estimation.results import RungResult
from fieldbound.tasks.base import Task

#: Errors within this factor, a twentieth of a decibel, count as equal.
EQUAL_ERROR_FACTOR = 1.006


def _select_smallest(results: Iterable[RungResult]) -> RungResult | None:
    return min(results, key=lambda result: result.params, default=None)


def select_best_rung(task: Task, results: Sequence[RungResult]) -> RungResult | None:
    """Return the smallest model that is as good as any, by its exact or else estimated error."""
    if task.has_exact_residual:
        errors = [(r, r.residual) for r in results if r.residual is not None]
    else:
        errors = [(r, r.estimate.l2) for r in results if r.estimate is not None]
    threshold = EQUAL_ERROR_FACTOR * min((error for _, error in errors), default=0)
    return _select_smallest(result for result, error in errors if error <= threshold)


def compute_psnr_lower_limit(task: Task, result: RungResult) -> float:
    """Return the exact PSNR, or else the lower limit of its interval, or else minus infinity."""
    l2 = result.estimate.high if result.estimate else None
    if task.has_exact_residual:
        l2 = result.residual
    manifest = task.manifest
    return -math.inf if l2 is None else compute_psnr(l2, manifest.sample_count, manifest.peak)


def select_rung_for_target(
    task: Task, results: Sequence[RungResult], target_psnr: float
) -> RungResult | Unavailable:
    """Return the smallest model whose lower PSNR limit is at least `target_psnr`."""
    limits = [(compute_psnr_lower_limit(task, result), result) for result in results]
    if selected := _select_smallest(result for limit, result in limits if limit >= target_psnr):
        return selected
    if not results:
        return Unavailable("no model has been fitted")
    limit, best = max(limits, key=lambda pair: pair[0])
    if limit == -math.inf:
        return Unavailable(str(results[-1].estimate_reason))
    quantity = "exact PSNR" if task.has_exact_residual else "lower limit of an interval"
    reason = f"the highest {quantity} is {limit:.1f} dB, for a peak of {task.manifest.peak:.4g}"
    if best.estimate and task.describe_estimate(best.estimate).is_limited_by_data:
        reason += ", and the measurements limit it more than its size does"
    return Unavailable(reason)
