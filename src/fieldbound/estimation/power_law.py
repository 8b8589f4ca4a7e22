"""Power laws fitted to the last retained terms of a decaying sequence."""

import math
from bisect import bisect_left

import numpy as np
from scipy.special import logsumexp, softmax

MIN_TERMS = 3
#: Each fit's fraction of the retained terms, and its minimum slope: a narrow fit, a wide fit and a
#: constant. The ratios of their results measure the sequence's curvature and slope.
POWER_LAW_FITS = ((0.35, -math.inf), (0.65, -math.inf), (0.35, 0.0))
#: The lower limit and the resolution of the maximum-likelihood search.
MIN_SLOPE, SLOPE_STEP = -30.0, 1e-5


def _select_log_terms(
    terms: np.ndarray, retained_count: int, fraction: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the logs of the 1-based indices and of the values of the terms to fit."""
    first = min(max(int((1 - fraction) * retained_count), 1), retained_count - MIN_TERMS + 1)
    log_indices = np.log(np.arange(first, retained_count + 1))
    return log_indices, np.log(terms[first - 1 : retained_count] + np.finfo(float).tiny)


def extrapolate_log_linear(
    terms: np.ndarray, retained_count: int, fraction: float, min_slope: float
) -> np.ndarray:
    """Predict the terms after the first `retained_count`, by least squares on their logs."""
    x, y = _select_log_terms(terms, retained_count, fraction)
    slope = np.clip(np.polyfit(x, y, 1)[0], min_slope, 0)
    log_indices = np.log(np.arange(retained_count + 1, len(terms) + 1))
    return np.exp(y.mean() + slope * (log_indices - x.mean()))


def extrapolate_whittle(
    terms: np.ndarray, retained_count: int, fraction: float, min_slope: float
) -> np.ndarray:
    """Predict all terms from the first `retained_count`, by maximizing Whittle's likelihood.

    Unlike a fit to the logs, it is not biased by terms near zero, which symmetric signals have.
    """
    x, y = _select_log_terms(terms, retained_count, fraction)
    offsets, min_slope = x - x.mean(), max(min_slope, MIN_SLOPE)

    def compute_derivative(step_count: int) -> float:
        return -float(softmax(y - (min_slope + step_count * SLOPE_STEP) * offsets) @ offsets)

    # The negative log-likelihood is convex in the slope, so its derivative is sorted. Importing
    # scipy.optimize for this would add a tenth to the time of `compare`.
    step_count = bisect_left(range(round(-min_slope / SLOPE_STEP)), 0.0, key=compute_derivative)
    slope = min_slope + step_count * SLOPE_STEP
    log_scale = float(logsumexp(y - slope * offsets)) - math.log(len(x))
    return np.exp(log_scale + slope * (np.log(np.arange(1, len(terms) + 1)) - x.mean()))
