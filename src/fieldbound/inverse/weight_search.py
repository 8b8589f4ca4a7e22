"""The search for the regularization weight with the lowest held-out loss."""

import math
from collections.abc import Callable

#: The search continues to larger weights until the loss exceeds its minimum by this factor.
PLATEAU_TOLERANCE = 1.02


def search_exponent(
    compute_loss: Callable[[int], float], min_exponent: int, max_exponent: int
) -> float:
    """Return the interpolated minimizer of a loss on the integers, searching from 0."""
    losses: dict[int, float] = {}

    def get_loss(exponent: int) -> float:
        if exponent not in losses:
            is_allowed = min_exponent <= exponent <= max_exponent
            losses[exponent] = compute_loss(exponent) if is_allowed else math.inf
        return losses[exponent]

    best = 0
    while (lowest := min(best, best + 1, best - 1, key=get_loss)) != best:
        best = lowest
    # Weights that are too small to matter have almost equal losses, with spurious local minima.
    exponent = best
    while get_loss(exponent) <= PLATEAU_TOLERANCE * losses[best]:
        best = min(best, exponent, key=get_loss)
        exponent += 1
    left, middle, right = (get_loss(best + step) for step in (-1, 0, 1))
    curvature = left - 2 * middle + right
    return best + ((left - right) / (2 * curvature) if 0 < curvature < math.inf else 0.0)
