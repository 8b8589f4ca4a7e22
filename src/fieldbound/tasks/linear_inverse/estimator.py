"""Calibrated intervals for the scores that the matched bootstrap stored with each fit."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fieldbound.estimation.estimate import Estimate
from fieldbound.estimation.ladder import Unavailable
from fieldbound.inverse.calibration import Calibration, load_default_calibration
from fieldbound.inverse.intervals import ErrorScore, compute_error_band, compute_error_interval
from fieldbound.storage.fits import ERROR_RMS
from fieldbound.storage.rungs import RungOutputs
from fieldbound.tasks.estimator import ErrorMaps
from fieldbound.tasks.linear_inverse.metadata import InverseMetadata
from fieldbound.tasks.linear_inverse.recovery import CONTRAST_RECOVERY, summarize_recovery

#: The keys of a `calibration.json` that hold an inverse task's calibration, and that task's name.
CALIBRATION_KEY, CALIBRATION_TASK_KEY = "inverse", "inverse_task"
#: The mean magnitude of a normal error with unit mean square, if real and if complex.
MEAN_MAGNITUDES = {False: math.sqrt(2 / math.pi), True: math.sqrt(math.pi) / 2}


@dataclass(frozen=True)
class InverseEstimate(Estimate):
    """An estimate with three parts: l2 norms whose squares sum to the square of `l2`."""

    #: What a field loses against the built-in reconstruction.
    model: float
    #: For a field, these two are the built-in reconstruction's, scaled down if the field is better.
    unmeasured: float
    noise: float
    extrapolates: bool
    #: The median and the 10th percentile of a method's contrast recovery. None for a region.
    contrast_median: float | None = field(default=None, kw_only=True)
    contrast_low: float | None = field(default=None, kw_only=True)


def load_inverse_calibration(contents: dict[str, Any] | None) -> Calibration:
    """Return the inverse problems' part of a user's `calibration.json`, or else the default."""
    if contents is None or CALIBRATION_KEY not in contents:
        return load_default_calibration()
    return Calibration.from_json(contents[CALIBRATION_KEY])


def read_score(rung: RungOutputs) -> ErrorScore:
    """Return the score that was stored with the rung's best restart."""
    return ErrorScore(**rung.stored.best_record.score or {})


@dataclass(frozen=True)
class BootstrapEstimator:
    """The estimator of every inverse task. It needs neither the operator nor torch."""

    metadata: InverseMetadata
    calibration: Calibration
    is_complex: bool

    def estimate_error(
        self, rung: RungOutputs, level: float, region: np.ndarray | None = None
    ) -> Estimate | Unavailable:
        """Return the l2 error with its conformal interval and its parts."""
        if self.metadata.model_fault is not None:
            return Unavailable(self.metadata.model_fault)
        score, mapped_region = read_score(rung), None
        if region is not None:
            error_rms = rung.stored.load_array(ERROR_RMS)
            mapped_region = error_rms, region[..., : error_rms.shape[-1]]
        interval = compute_error_interval(score, self.calibration, level, mapped_region)
        if isinstance(interval, Unavailable):
            return interval
        model_fraction, unmeasured_fraction = self._split_error(score)
        # The parts are those of the whole image, scaled to the region's error.
        l2 = interval.value
        data_error = l2 * math.sqrt(1 - model_fraction)
        median = low = None
        if region is None and (recovery := self._load_recovery(rung)) is not None:
            median, low = summarize_recovery(recovery, rung.prediction)
        return InverseEstimate(
            *interval,
            level,
            tail_share=1 - model_fraction,
            model=l2 * math.sqrt(model_fraction),
            unmeasured=data_error * math.sqrt(unmeasured_fraction),
            noise=data_error * math.sqrt(1 - unmeasured_fraction),
            extrapolates=self.metadata.extrapolates,
            contrast_median=median,
            contrast_low=low,
        )

    def _load_recovery(self, rung: RungOutputs) -> np.ndarray | None:
        has_map = self.metadata.feature_amplitude is not None
        return rung.stored.load_array(CONTRAST_RECOVERY) if has_map else None

    def _split_error(self, score: ErrorScore) -> tuple[float, float]:
        """Return the model's fraction of the squared error, and the null space's of the rest."""
        error, fraction = self.metadata.reconstruction_error, self.metadata.unmeasured_fraction
        if error is None or fraction is None:  # the rung is a method, not a field
            return 0.0, score.unmeasured_fraction
        return (1 - (error / score.l2) ** 2 if score.l2 > error else 0.0), fraction

    def compute_error_maps(self, rung: RungOutputs, estimate: Estimate) -> ErrorMaps:
        """Return the stored root mean squared error, scaled to a mean and to a quantile."""
        error_rms = rung.stored.load_array(ERROR_RMS)
        error_band = compute_error_band(error_rms, self.calibration)
        error_map = MEAN_MAGNITUDES[self.is_complex] * error_rms
        return ErrorMaps(error_map, error_band, self._load_recovery(rung))
