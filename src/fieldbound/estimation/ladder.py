"""The theorems' inputs: a family's properties and each rung's distances."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BoundAssumptions:
    """A family's properties on one domain. For external reconstructions, some are unknown."""

    knob: str = "parameters"
    exact_size: int | None = None
    #: d*.
    exact_params: int | None = None
    paper_constant: float | None = None
    solved_exactly: bool = False
    convex_when_squared: bool = False
    unproved: tuple[str, ...] = ()
    tail: str | None = None
    #: The family whose calibration applies.
    family: str | None = None


@dataclass(frozen=True)
class Rung:
    """L2 distances between outputs. The restart with the lowest loss represents the rung."""

    size: int
    parameter_count: int
    restart_count: int
    #: To the next larger model; zero for the largest.
    adjacent_distance: float
    #: To the largest model.
    distance_to_largest: float = 0.0
    #: ||eta_d||, and ||eta_d' - eta_d|| to the next rung.
    optimization_gap: float = 0.0
    optimization_gap_distance: float = 0.0
    #: Distances below this are float32 rounding.
    rounding: float = 0.0
    #: Each restart's distance to the measurements, lowest first. Used only for validity tests.
    residuals: tuple[float, ...] = ()


@dataclass(frozen=True)
class Unavailable:
    """Placeholder for a bound or estimate whose preconditions fail; `reason` names which."""

    reason: str
