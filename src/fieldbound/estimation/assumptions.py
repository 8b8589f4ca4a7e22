"""Tests of assumptions A1 to A3. Passing them proves nothing about sizes that were not fitted."""

import itertools
from collections.abc import Sequence

import numpy as np

from fieldbound.estimation.ladder import Rung

MONOTONICITY, CONVEXITY, ZERO_ERROR = "monotonicity", "convexity", "zero error at d*"


def _compute_residual_tolerance(rung: Rung) -> float:
    """Return how far the residual may exceed the optimum's, estimated from the restarts."""
    return rung.residuals[-1] - rung.residuals[0] + rung.rounding


def _violates_convexity(rungs: Sequence[Rung], exact_count: int, power: int) -> bool:
    """Return whether the error curve, which ends at (d*, 0), lies above one of its chords."""
    counts = np.array([*(rung.parameter_count for rung in rungs), exact_count])
    errors = np.array([*(rung.residuals[0] for rung in rungs), 0.0]) ** power
    for index, rung in enumerate(rungs[1:], start=1):
        min_error = max(rung.residuals[0] - _compute_residual_tolerance(rung), 0) ** power
        slopes = np.delete(errors - min_error, index) / np.delete(
            counts - rung.parameter_count, index
        )
        if slopes[:index].max() > slopes[index:].min():
            return True
    return False


def find_residual_violations(
    rungs: Sequence[Rung], exact_count: int, is_squared: bool
) -> list[str]:
    """Return the assumptions that the training residuals violate, beyond their tolerance."""
    rungs = [rung for rung in rungs if rung.residuals]
    violations = []
    pairs = itertools.combinations(rungs, 2)
    if any(
        large.residuals[0] - _compute_residual_tolerance(large) > small.residuals[0]
        for small, large in pairs
    ):
        violations.append(MONOTONICITY)

    inexact_rungs = [rung for rung in rungs if rung.parameter_count < exact_count]
    if _violates_convexity(inexact_rungs, exact_count, power=2 if is_squared else 1):
        violations.append(CONVEXITY)

    if any(
        r.parameter_count >= exact_count and r.residuals[0] > r.optimization_gap + r.rounding
        for r in rungs
    ):
        violations.append(ZERO_ERROR)
    return violations


def find_ladder_violations(rung: Rung, bound: float) -> list[str]:
    """Return the assumptions that `bound` violates.

    Under A1 the largest model is no worse than this one, so their distance is at most 2 * `bound`.
    """
    return [CONVEXITY] if rung.distance_to_largest > 2 * bound else []
