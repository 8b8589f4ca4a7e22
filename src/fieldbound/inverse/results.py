"""The results of `estimate_errors`. Every l2 error is over the whole image, in its units."""

import math
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from fieldbound.inverse.intervals import ErrorScore
from fieldbound.inverse.normal_equations import compute_energy


@dataclass(frozen=True)
class NoiseLevel:
    """The standard deviation of one measurement's noise: sqrt(E|n|^2), also for complex data.

    Attributes:
        std: The given or estimated value.
        low: The lower end of its plausible range. It equals `std` if that was given.
        high: The upper end.
        is_estimated: Whether it was estimated from the measurements.
        properties: How the noise was found to differ from white Gaussian noise.
    """

    std: float
    low: float
    high: float
    is_estimated: bool
    properties: tuple[str, ...] = ()


@dataclass(frozen=True)
class ErrorEstimate:
    """One image and its estimated error, before calibration. Tensors are on the CPU.

    Attributes:
        image: The reconstruction from all measurements, of the operator's `shape`.
        reason: Why the estimate cannot be trusted, if it cannot.
        error_map: Each entry's root mean squared error, of `shape`. Its norm is the estimate.
        unmeasured_fraction: The fraction of the squared error in the operator's null space.
        spread_db: The uncalibrated standard error of the estimate, which scales the interval.
        call_count: The number of calls of the method.
        noise_free_l2: The error if the measurements have no noise, where the data allow that and
            it decides the error. The interval includes it. Otherwise None.
        alternative_l2s: The error under other hypotheses that the data allow. The interval includes
            each.
    """

    image: Tensor
    reason: str | None
    error_map: Tensor
    unmeasured_fraction: float
    spread_db: float
    call_count: int
    noise_free_l2: float | None = None
    alternative_l2s: tuple[float, ...] = ()

    @property
    def l2(self) -> float:
        """The estimate of |image - truth|."""
        return math.sqrt(compute_energy(self.error_map))

    @property
    def score(self) -> ErrorScore:
        """What a study stores, and `compute_error_interval` takes."""
        return ErrorScore(
            self.l2,
            self.spread_db,
            self.unmeasured_fraction,
            self.reason,
            self.noise_free_l2,
            self.alternative_l2s,
        )

    def convert_units(self, unit: float) -> Self:
        """Return the estimate for measurements that are `unit` times as large."""
        return replace(
            self,
            image=unit * self.image,
            error_map=unit * self.error_map,
            noise_free_l2=None if self.noise_free_l2 is None else unit * self.noise_free_l2,
            alternative_l2s=tuple(unit * l2 for l2 in self.alternative_l2s),
        )


def compute_error_ratio_db(first: ErrorEstimate, second: ErrorEstimate) -> float:
    """Return the ratio of two estimated errors in dB. It is negative if `first` is better."""
    # By the triangle inequality, the true errors differ by at most the images' distance.
    distance = math.sqrt(compute_energy(first.image - second.image))
    limit = 20 * math.log10(1 + distance / min(first.l2, second.l2))
    return min(max(20 * math.log10(first.l2 / second.l2), -limit), limit)
