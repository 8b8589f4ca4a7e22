"""The bound of one rung: its theorem, its assumptions, and those that the data contradict."""

from collections.abc import Sequence
from dataclasses import dataclass

from fieldbound.estimation import theorems
from fieldbound.estimation.assumptions import (
    CONVEXITY,
    find_ladder_violations,
    find_residual_violations,
)
from fieldbound.estimation.ladder import BoundAssumptions, Rung, Unavailable

NO_LARGER_RUNG = Unavailable("it needs a larger rung")


@dataclass(frozen=True)
class Bound:
    """A theorem's worst case for the l2 error."""

    l2: float
    theorem: str
    conditional_on: list[str]
    contradicted: list[str]


def compute_bound(
    rungs: Sequence[Rung], assumptions: BoundAssumptions, window_size: int = 1
) -> Bound | Unavailable:
    """Compute the bound of `rungs[0]` from up to `window_size` steps toward the largest rung."""
    if assumptions.exact_params is None:
        return Unavailable("the theorems need d*, the parameter count at which the error is zero")
    rung, steps = rungs[0], rungs[:-1][:window_size]
    remaining_count = assumptions.exact_params - rung.parameter_count
    if remaining_count > 0 and not steps:
        return NO_LARGER_RUNG
    added_count = rungs[len(steps)].parameter_count - rung.parameter_count
    distances, eta_distances = (
        [step.adjacent_distance for step in steps],
        [step.optimization_gap_distance for step in steps],
    )
    has_restarts = all(r.restart_count > 1 for r in rungs[: len(steps) + 1])

    if assumptions.convex_when_squared:
        name, l2 = (
            "Remark 1",
            theorems.compute_remark_1_bound(
                distances, eta_distances, rung.optimization_gap, added_count, remaining_count
            ),
        )
    elif has_restarts:
        name, l2 = (
            "2",
            theorems.compute_theorem_2_bound(
                distances, eta_distances, rung.optimization_gap, added_count, remaining_count
            ),
        )
    elif len(steps) > 1:
        name, l2 = "5", theorems.compute_theorem_5_bound(distances, added_count, remaining_count)
    else:
        name, l2 = (
            "1",
            theorems.compute_theorem_1_bound(rung.adjacent_distance, added_count, remaining_count),
        )
    l2 += rung.rounding

    conditions = [CONVEXITY, *assumptions.unproved]
    if not assumptions.solved_exactly:
        conditions.append("gap from restarts" if has_restarts else "optimal fits")
    violations = find_residual_violations(
        rungs, assumptions.exact_params, assumptions.convex_when_squared
    )
    violations = list(dict.fromkeys(violations + find_ladder_violations(rung, l2)))
    if rung.residuals and rung.residuals[0] > l2:
        return Unavailable(
            f"the training residual exceeds what {format_theorem_name(name)} gives, so its "
            f"conditions fail here ({', '.join(violations or conditions)})"
        )
    return Bound(l2, name, conditions, violations)


def format_theorem_name(name: str) -> str:
    """Return the display name of a `Bound.theorem`."""
    return f"Theorem {name}" if name.isdigit() else name
