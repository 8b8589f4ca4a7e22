"""The theorems of Nguyen and Fridovich-Keil, for a ladder with uneven steps.

x is the signal, g_d the best model with d parameters, and d* the count at which the error is zero.
All rest on three assumptions about d -> ||x - g_d||:

    A1  monotonicity   it never rises
    A2  convexity      each parameter gains no more than the one before
    A3  zero error     it is zero at d*

Throughout, `added_count` is the number of parameters that the steps add, `remaining_count` is
d* - d, and distances are L2 norms between the outputs of consecutive sizes.
"""

from collections.abc import Sequence


def _count_remaining_steps(added_count: int, remaining_count: int) -> float:
    # A step that passes d* has removed the whole error.
    return max(remaining_count / added_count, 1.0) if remaining_count > 0 else 0.0


def compute_theorem_1_bound(distance: float, added_count: int, remaining_count: int) -> float:
    """Return the bound (d* - d) ||g_d - g_d'|| / (d' - d) on ||x - g_d||."""
    return _count_remaining_steps(added_count, remaining_count) * distance


def compute_theorem_5_bound(
    distances: Sequence[float], added_count: int, remaining_count: int
) -> float:
    """Return Theorem 1's bound over a window of consecutive steps."""
    return compute_theorem_1_bound(sum(distances), added_count, remaining_count)


def compute_theorem_2_bound(
    distances: Sequence[float],
    eta_distances: Sequence[float],
    eta: float,
    added_count: int,
    remaining_count: int,
) -> float:
    """Return the bound for trained models g_d + eta_d, which differ from the optimum by eta_d.

    Args:
        distances: Between the trained outputs of consecutive sizes, from d on.
        eta_distances: ||eta_d' - eta_d|| over the same steps.
        eta: ||eta_d||.
        added_count: The parameter count that the steps add.
        remaining_count: d* - d.
    """
    return compute_theorem_5_bound([*distances, *eta_distances], added_count, remaining_count) + eta


def compute_remark_1_bound(
    distances: Sequence[float],
    eta_distances: Sequence[float],
    eta: float,
    added_count: int,
    remaining_count: int,
) -> float:
    """Return twice the optimum's bound, for when A2 holds only for the squared error.

    The optimization gap enters as in Theorem 2's proof; for exact fits it is zero.
    """
    return (
        2 * compute_theorem_5_bound([*distances, *eta_distances], added_count, remaining_count)
        + eta
    )


def compute_theorem_3_bound(
    distance: float,
    upper: float,
    lower: float,
    added_count: int,
    remaining_count: int,
    eta_distance: float = 0.0,
    eta: float = 0.0,
) -> float:
    """Return the bound without A2, for an error curve between envelopes L and U.

    U must be monotone, convex and zero at d*. See `envelopes` for the families' forms.

    `upper` is U(d), and `lower` is L(d).
    """
    if lower > upper:
        raise ValueError(f"lower must not exceed upper; got lower={lower}, upper={upper}")
    return (
        compute_theorem_1_bound(
            distance + eta_distance + upper - lower, added_count, remaining_count
        )
        + eta
    )
