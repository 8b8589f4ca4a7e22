"""A scan's estimate: that of every inverse task, with NRMSE and the error of each frame."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fieldbound.estimation.estimate import Estimate
from fieldbound.estimation.gap import compute_l2_norm
from fieldbound.estimation.ladder import Unavailable
from fieldbound.estimation.psnr import compute_psnr
from fieldbound.storage.rungs import RungOutputs
from fieldbound.tasks.estimator import ErrorEstimator, ErrorMaps
from fieldbound.tasks.linear_inverse.estimator import InverseEstimate


@dataclass(frozen=True, kw_only=True)
class ScanEstimate(InverseEstimate):
    """The added fields are empty in a region's estimate, or if their own interval is too wide."""

    #: The l2 error inside the anatomy over the image's norm there, with its interval.
    nrmse: float | None = None
    nrmse_low: float | None = None
    nrmse_high: float | None = None
    #: For each frame or slice: its l2 error, and its PSNR with the interval, for the study's peak.
    view_l2: list[float] = field(default_factory=list)
    view_psnr: list[float] = field(default_factory=list)
    view_psnr_low: list[float] = field(default_factory=list)
    view_psnr_high: list[float] = field(default_factory=list)


def create_anatomy_mask(magnitude: np.ndarray) -> np.ndarray:
    """Return the (*lattice, 2) mask of a (*lattice, 1) magnitude that is NaN outside it."""
    return np.repeat(~np.isnan(magnitude), 2, -1)


@dataclass(frozen=True)
class ScanEstimator:
    """Adds to an estimate those of two kinds of region: the anatomy, and each frame.

    Attributes:
        estimator: The estimator of the whole image and of regions.
        magnitude: (*lattice, 1) of the built-in method's image, and NaN outside the anatomy.
        view_peak: PSNR's peak if the first axis lists frames or slices, and otherwise None.
    """

    estimator: ErrorEstimator
    magnitude: np.ndarray
    view_peak: float | None

    def estimate_error(
        self, rung: RungOutputs, level: float, region: np.ndarray | None = None
    ) -> Estimate | Unavailable:
        """Return a `ScanEstimate`, or why there is none."""
        estimate = self.estimator.estimate_error(rung, level, region)
        if isinstance(estimate, Unavailable):
            return estimate
        fields = vars(estimate)
        if region is None:
            fields = fields | self._estimate_nrmse(rung, level) | self._estimate_views(rung, level)
        return ScanEstimate(**fields)

    def _estimate_nrmse(self, rung: RungOutputs, level: float) -> dict[str, Any]:
        error = self.estimator.estimate_error(rung, level, create_anatomy_mask(self.magnitude))
        norm = compute_l2_norm(np.nan_to_num(self.magnitude))
        if isinstance(error, Unavailable) or not norm:
            return {}
        return {
            "nrmse": error.l2 / norm,
            "nrmse_low": error.low / norm,
            "nrmse_high": error.high / norm,
        }

    def _estimate_views(self, rung: RungOutputs, level: float) -> dict[str, Any]:
        if (peak := self.view_peak) is None:
            return {}
        errors, shape = [], (*self.magnitude.shape[:-1], 2)
        for is_view in np.eye(shape[0], dtype=bool):
            region = np.broadcast_to(is_view[:, None, None, None], shape)
            if isinstance(error := self.estimator.estimate_error(rung, level, region), Unavailable):
                return {}
            errors.append(error)
        sample_count = self.magnitude[0].size
        return {
            "view_l2": [error.l2 for error in errors],
            "view_psnr": [compute_psnr(error.l2, sample_count, peak) for error in errors],
            "view_psnr_low": [compute_psnr(error.high, sample_count, peak) for error in errors],
            "view_psnr_high": [compute_psnr(error.low, sample_count, peak) for error in errors],
        }

    def compute_error_maps(self, rung: RungOutputs, estimate: Estimate) -> ErrorMaps:
        """Return the maps of `estimator`."""
        return self.estimator.compute_error_maps(rung, estimate)
