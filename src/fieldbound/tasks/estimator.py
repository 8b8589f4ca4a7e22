"""The interface of an error estimator, and the default one, which reads only a ladder's outputs."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from fieldbound.estimation.calibration import Calibration
from fieldbound.estimation.estimate import Estimate, Estimator, create_estimator
from fieldbound.estimation.gap import select_distinct_restarts
from fieldbound.estimation.ladder import BoundAssumptions, Unavailable
from fieldbound.estimation.reference import build_reference
from fieldbound.storage.rungs import RungOutputs, StoredRung


class ErrorMaps(NamedTuple):
    """Arrays of shape (*lattice, channels) or (*lattice, 1), in the signal's units."""

    #: The expected absolute error.
    error_map: np.ndarray
    #: The upper limit that the absolute error stays below at 90% of the samples.
    error_band: np.ndarray
    #: The fraction of a small feature's contrast that the method keeps, if that was measured.
    contrast_recovery: np.ndarray | None = None


class ErrorEstimator(Protocol):
    """Estimates the error of each rung of one ladder, without ground truth."""

    def estimate_error(
        self, rung: RungOutputs, level: float, region: np.ndarray | None = None
    ) -> Estimate | Unavailable:
        """Return the l2 error with its interval, in a (*lattice, channels) mask or everywhere."""

    def compute_error_maps(self, rung: RungOutputs, estimate: Estimate) -> ErrorMaps:
        """Return the maps of a rung, given its estimate over all samples."""


class UnavailableEstimator(NamedTuple):
    """Returns the same reason for every rung instead of an estimate."""

    result: Unavailable

    def estimate_error(
        self, rung: RungOutputs, level: float, region: np.ndarray | None = None
    ) -> Unavailable:
        """Return the reason."""
        return self.result

    def compute_error_maps(self, rung: RungOutputs, estimate: Estimate) -> ErrorMaps:
        """Raise an error, because maps are computed only for a rung that has an estimate."""
        raise NotImplementedError(self.result.reason)


class LadderEstimator:
    """The calibrated extrapolation from the distances between a ladder's outputs.

    Args:
        largest: The largest finished rung.
        smaller: The other finished rungs, in ascending order. They are read one at a time.
        assumptions: The family's properties, which select the calibration's regression model.
        calibration: The regression models.
        measured: The mask of the samples that errors are summed over, or None for all.
        has_distinct_seeds: Whether equal restarts have found the same optimum, rather than
            possibly shared a seed.
    """

    def __init__(
        self,
        largest: RungOutputs,
        smaller: Sequence[StoredRung],
        assumptions: BoundAssumptions,
        calibration: Calibration,
        measured: np.ndarray | None = None,
        has_distinct_seeds: bool = True,
    ) -> None:
        self.measured = measured
        self.estimator: Estimator | Unavailable
        if any(rung.status == "stopped" for rung in (largest.stored, *smaller)):
            self.estimator = Unavailable(
                "training was stopped early, and the calibration holds only for converged fits"
            )
            return
        restarts = largest.restarts
        if has_distinct_seeds:
            restarts = select_distinct_restarts(restarts)
        outputs = ((rung.entry.parameter_count, rung.load_array()) for rung in smaller)
        parameter_count = largest.stored.entry.parameter_count
        reference = build_reference(restarts, parameter_count, outputs, assumptions.tail)
        self.estimator = create_estimator(reference, calibration, assumptions.family)

    def estimate_error(
        self, rung: RungOutputs, level: float, region: np.ndarray | None = None
    ) -> Estimate | Unavailable:
        """Return the l2 error with its interval, unless the training residual contradicts it."""
        if isinstance(self.estimator, Unavailable):
            return self.estimator
        if region is not None:
            return self.estimator.estimate_error(rung.prediction, rung.is_largest, level, region)
        return self.estimator.estimate_if_valid(
            rung.prediction, rung.is_largest, level, rung.stored.residual, self.measured
        )

    def compute_error_maps(self, rung: RungOutputs, estimate: Estimate) -> ErrorMaps:
        """Return the maps of a rung, given its estimate over all samples."""
        assert not isinstance(self.estimator, Unavailable)
        return ErrorMaps(*self.estimator.compute_error_maps(rung.prediction, estimate.l2))
