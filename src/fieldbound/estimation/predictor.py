"""The paper's predictor and heatmap (Sections 4.1 and 4.4). Both are estimates, not bounds."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from fieldbound.estimation.bound import NO_LARGER_RUNG
from fieldbound.estimation.ladder import BoundAssumptions, Rung, Unavailable


def compute_paper_estimate(
    rungs: Sequence[Rung], assumptions: BoundAssumptions, window_size: int = 1
) -> float | Unavailable:
    """Return c B, with B = mean distance + mean eta distance + ||eta|| / (d* - d).

    As in the authors' code, d and d* are values of the size parameter, and the distances are not
    divided by the steps' lengths, so the result depends on the ladder's spacing.
    """
    if assumptions.paper_constant is None or assumptions.exact_size is None:
        return Unavailable("the paper's predictor needs a family's constant and size parameter")
    rung, steps = rungs[0], rungs[:-1][:window_size]
    if not steps:
        return NO_LARGER_RUNG
    if rung.size >= assumptions.exact_size:
        return Unavailable("the paper's predictor is defined only below d*")
    mean_distance = fmean(step.adjacent_distance + step.optimization_gap_distance for step in steps)
    return assumptions.paper_constant * (
        mean_distance + rung.optimization_gap / (assumptions.exact_size - rung.size)
    )


def compute_heatmap(small: np.ndarray, large: np.ndarray, constant: float) -> np.ndarray:
    """Return c |g_small - g_large|, the paper's map of the smaller model's error."""
    return constant * np.abs(small - large)
