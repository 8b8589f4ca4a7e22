"""The estimates of inverse studies that release 0.1 saved.

Their fits have no bootstrap scores. The study holds the error of its reconstruction instead, and
the formulas here turn it into the same estimates at any level and in any region.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from fieldbound.estimation.estimate import Estimate
from fieldbound.estimation.gap import compute_l2_norm
from fieldbound.estimation.ladder import Unavailable
from fieldbound.storage.rungs import RungOutputs
from fieldbound.tasks.estimator import ErrorMaps
from fieldbound.tasks.linear_inverse.estimator import MEAN_MAGNITUDES, InverseEstimate

REGION_STD_DB = 1.2


@dataclass(frozen=True)
class StoredErrorEstimator:
    """Adds a rung's distance from the stored reconstruction to that reconstruction's error.

    Attributes:
        reconstruction: (*lattice, 1) if real, and (*lattice, 2) if complex, as only a scan is.
        distribution: (*lattice, 1) fractions of the reconstruction's squared error.
        error: The stored `error` object of a scan or an operator.
    """

    reconstruction: np.ndarray
    distribution: np.ndarray
    error: Mapping[str, Any]

    @property
    def is_scan(self) -> bool:
        """Whether the study is of MRI."""
        return self.reconstruction.shape[-1] == 2

    @property
    def l2(self) -> float:
        """The reconstruction's error."""
        error = self.error
        return math.hypot(error["unmeasured"], error["noise"]) if self.is_scan else error["l2"]

    def _compute_std_db(self) -> float:
        error = self.error
        if not self.is_scan:
            return math.hypot(3.2, error["scatter"])
        return math.hypot(
            0.45,
            error["unsteadiness"],
            4.0 * error["inward_share"],
            2.5 * error["beyond_share"],
            2.0 * error["drift_share"],
            (0.5 if error["noise_is_known"] else 2.0) * error["noise"] / (self.l2 or 1),
        )

    def estimate_error(
        self, rung: RungOutputs, level: float, region: np.ndarray | None = None
    ) -> Estimate | Unavailable:
        """Return the estimate as release 0.1 computed it."""
        if self.is_scan and not self.error["enough_held_out"]:
            return Unavailable("too little of k-space was measured to hold any out")
        if self.is_scan and not self.error["has_centre"]:
            return Unavailable("k-space has gaps beside its center")
        difference, std_db = rung.prediction - self.reconstruction, self._compute_std_db()
        scale = 1.0
        if region is not None:
            difference, std_db = difference[region], math.hypot(std_db, REGION_STD_DB)
            scale = math.sqrt(self.distribution[region[..., :1]].sum(dtype=float))
        distance = compute_l2_norm(difference)
        l2 = math.hypot(distance, scale * self.l2)
        fraction = (scale * self.l2 / l2) ** 2 if l2 else 1.0
        factor = 10 ** (NormalDist().inv_cdf((1 + level) / 2) * std_db * fraction**0.75 / 20)
        estimate = Estimate(l2, l2 / factor, l2 * factor, level, fraction)
        if not self.is_scan:
            return estimate
        return InverseEstimate(
            **asdict(estimate),
            model=distance,
            unmeasured=scale * self.error["unmeasured"],
            noise=scale * self.error["noise"],
            extrapolates=self.error["beyond_share"] > 0.02,
        )

    def compute_error_maps(self, rung: RungOutputs, estimate: Estimate) -> ErrorMaps:
        """Return the maps as release 0.1 computed them."""
        distance = np.hypot.reduce(np.abs(rung.prediction - self.reconstruction), -1, keepdims=True)
        std = self.l2 * np.sqrt(self.distribution)
        expected = np.hypot(distance, MEAN_MAGNITUDES[self.is_scan] * std)
        return ErrorMaps(expected, 1.1 * distance + (1.7 if self.is_scan else 1.9) * std)
