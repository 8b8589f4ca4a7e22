"""The optimization gap, from the spread of restarts (Section 4.2). It is not certified."""

import itertools
from collections.abc import Sequence

import numpy as np

#: The rounding tolerance, as a fraction of an output's norm: a few float32 ulps.
ROUNDING_TOLERANCE = 1e-6
PLATEAU_RESTARTS = 5
PLATEAU_TOLERANCE = 1e-6


def compute_l2_norm(array: np.ndarray) -> float:
    """Return the L2 norm, accumulated in float64 to prevent overflow."""
    flat = array.ravel()
    return float(np.sqrt(np.einsum("i,i", flat, flat, dtype=np.float64)))


def compute_optimization_gap(restarts: Sequence[np.ndarray]) -> np.ndarray:
    """Return eta, the difference of the two most distant restarts. Its norm is h_m."""
    differences = (first - second for first, second in itertools.combinations(restarts, 2))
    return max(differences, key=compute_l2_norm, default=np.zeros_like(restarts[0]))


def select_distinct_restarts(restarts: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return the restarts that differ from every earlier one by more than rounding."""
    rounding = ROUNDING_TOLERANCE * compute_l2_norm(restarts[0])
    return [
        g
        for i, g in enumerate(restarts)
        if all(compute_l2_norm(g - h) > rounding for h in restarts[:i])
    ]


def has_plateaued(restarts: Sequence[np.ndarray], peak: float = 1.0) -> bool:
    """Return whether there are at least five restarts and the last left h_m unchanged."""
    if len(restarts) < PLATEAU_RESTARTS:
        return False
    growth = compute_l2_norm(compute_optimization_gap(restarts)) - compute_l2_norm(
        compute_optimization_gap(restarts[:-1])
    )
    return growth < PLATEAU_TOLERANCE * peak
