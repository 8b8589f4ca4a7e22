"""The calibrated estimate of a model's error: in total, in a region, and at each sample."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import erf

from fieldbound.estimation.calibration import Calibration
from fieldbound.estimation.gap import ROUNDING_TOLERANCE, compute_l2_norm
from fieldbound.estimation.ladder import Unavailable
from fieldbound.estimation.reference import Reference
from fieldbound.estimation.regression import (
    CalibrationModel,
    build_feature_vector,
    combine_errors,
    compute_tail_fraction,
    debias_distance,
    get_model_key,
)
from fieldbound.estimation.tails import COSINE_TAIL, FAMILY_KINDS

#: A residual this many decibels outside the 90% interval contradicts the estimate.
CONTRADICTION_DB = 1.0
#: An estimate is withheld if half the length of its interval exceeds this.
MAX_HALF_WIDTH_DB = 10.0
#: A feature beyond the calibration's range by this factor indicates unconverged models.
OUT_OF_RANGE_FACTOR = 1.6
#: The band is this multiple of the difference from the reference, plus this many deviations.
BAND_DIFFERENCES, BAND_DEVIATIONS = 1.25, 2.0
#: In the maps, the reference error is at least this fraction of the estimate.
MIN_REFERENCE_ERROR_FRACTION = 0.05
#: The limit of an exact fit's rounding error, as a fraction of the output's norm.
FIT_ROUNDING = 2.0**-22
#: A ladder whose d/n ends this factor below the calibration's minimum uses the general model.
SHORT_LADDER_FACTOR = 2


@dataclass(frozen=True)
class Estimate:
    """An estimated L2 error, with an interval from `low` to `high` at confidence `level`."""

    l2: float
    low: float
    high: float
    level: float
    #: The fraction of the squared error that is extrapolated, not measured.
    tail_share: float


@dataclass(frozen=True)
class Estimator:
    """The error estimator for every output of the ladder that gave `reference`."""

    reference: Reference
    #: For the smaller rungs, and for the largest.
    models: tuple[CalibrationModel, CalibrationModel]

    def estimate_error(
        self,
        output: np.ndarray,
        is_largest: bool,
        confidence_level: float,
        region: np.ndarray | None = None,
    ) -> Estimate:
        """Estimate the L2 error of `output`, within `region`, a mask of its shape, if given."""
        model, features = self.models[is_largest], self.reference.features
        difference, fraction, sample_count = output - self.reference.mean, 1.0, math.inf
        if region is not None:
            difference, sample_count = difference[region], int(region.sum())
            fraction = compute_region_fraction(self.reference, region)
        reference_error = math.sqrt(fraction) * model.predict_reference_error(features)
        variance = fraction * features.variance
        distance = float(debias_distance(compute_l2_norm(difference), variance, is_largest))
        l2 = float(combine_errors(distance, reference_error, model.correlation))
        score = model.compute_conformal_quantile(confidence_level, region is not None)
        scale = model.compute_interval_scale(features, distance, reference_error, sample_count)
        factor = math.exp(score * scale)
        low, high = l2 / factor, l2 * factor
        if features.kind == COSINE_TAIL:
            # The basis is nested, so by Pythagoras the largest model's interval implies one for
            # every rung. Smooth fields can also be fitted down to float32 rounding.
            limits = math.sqrt(fraction) * self._compute_reference_limits(confidence_level)
            implied_low, implied_high = np.hypot(distance, limits).tolist()
            values = output if region is None else output[region]
            margin = 1 + FIT_ROUNDING * compute_l2_norm(values) / l2
            low, high = min(low, implied_low) / margin, max(high, implied_high) * margin
        tail_fraction = compute_tail_fraction(distance, reference_error)
        return Estimate(l2, low, high, confidence_level, tail_fraction)

    def _compute_reference_limits(self, confidence_level: float) -> np.ndarray:
        """Return the lower and upper confidence limits of the reference error."""
        model, features = self.models[True], self.reference.features
        error = model.predict_reference_error(features)
        score = model.compute_conformal_quantile(confidence_level)
        half_width = score * model.compute_interval_scale(features, 0.0, error, math.inf)
        return error * np.exp([-half_width, half_width])

    def estimate_if_valid(
        self,
        output: np.ndarray,
        is_largest: bool,
        confidence_level: float,
        residual: float | None,
        region: np.ndarray | None = None,
    ) -> Estimate | Unavailable:
        """Return the estimate, unless its 90% interval is too wide or excludes `residual`.

        `residual` is a direct fit's training residual, or None.
        """
        interval = self.estimate_error(output, is_largest, 0.9, region)
        # With the cosine basis the width depends on the signal, and is huge if readings disagree.
        is_wide = interval.high > interval.low * 10 ** (2 * MAX_HALF_WIDTH_DB / 20)
        if is_wide and self.reference.features.kind == COSINE_TAIL:
            return Unavailable(
                "the differences between sizes do not determine the error: its 90% interval "
                f"would be wider than +-{MAX_HALF_WIDTH_DB:.0f} dB"
            )
        if residual is not None:
            tolerance, rounding = (
                10 ** (CONTRADICTION_DB / 20),
                ROUNDING_TOLERANCE * compute_l2_norm(output),
            )
            if residual > interval.high * tolerance + rounding:
                return Unavailable(
                    "the training residual is far above the error that the differences between "
                    "sizes predict: the models are undertrained, or all miss the same detail"
                )
            if residual < interval.low / tolerance - rounding:
                return Unavailable(
                    "the model fits the data much better than the differences between sizes predict"
                )
        return self.estimate_error(output, is_largest, confidence_level, region)

    def compute_error_maps(self, output: np.ndarray, l2: float) -> tuple[np.ndarray, np.ndarray]:
        """Return each sample's expected absolute error, and its upper confidence limit.

        The error is modeled as the difference from the reference plus a normal term, whose energy
        brings the total to `l2`, the output's estimate.
        """
        difference = np.abs(output - self.reference.mean)
        min_energy = self.reference.features.variance + (MIN_REFERENCE_ERROR_FRACTION * l2) ** 2
        reference_error = math.sqrt(max(l2**2 - compute_l2_norm(difference) ** 2, min_energy))
        difference /= reference_error  # so that its squares fit in float32
        std = np.sqrt(self.reference.error_distribution / output.shape[-1])
        expected = compute_expected_magnitude(difference, std)
        upper_limit = BAND_DIFFERENCES * difference + BAND_DEVIATIONS * std
        return reference_error * expected, reference_error * upper_limit


def compute_expected_magnitude(mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Return the expected absolute value of normal variables."""
    scaled = mean / (math.sqrt(2) * std)
    return std * math.sqrt(2 / math.pi) * np.exp(-(scaled**2)) + mean * erf(scaled)


def compute_region_fraction(reference: Reference, region: np.ndarray) -> float:
    """Return the fraction of the squared reference error within a (*shape, channels) mask."""
    return float((reference.error_distribution * region).sum(dtype=float)) / region.shape[-1]


def create_estimator(
    reference: Reference | Unavailable, calibration: Calibration, family: str | None
) -> Estimator | Unavailable:
    """Create a ladder's estimator from `family`'s calibration, or the general one for None."""
    if isinstance(reference, Unavailable):
        return reference
    features = reference.features
    if features.kind == "bands" and not calibration.has_band_models(family):
        features = features.remove_band_readings()
        reference = replace(reference, features=features)
    smaller_model, largest_model = (
        calibration.get_model(family, get_model_key(features, is_largest))
        for is_largest in (False, True)
    )
    if smaller_model is None or largest_model is None:
        return Unavailable(f"the calibration has no rule for features of kind {features.kind!r}")
    if family is not None and features.ratio < largest_model.min_ratio / SHORT_LADDER_FACTOR:
        # A family's model is overconfident this far outside its range, and the general one is not.
        if features.kind in FAMILY_KINDS:
            ladder_errors = features.extrapolated_errors[-1:]
            features = replace(features, kind="ladder", extrapolated_errors=ladder_errors)
        return create_estimator(replace(reference, features=features), calibration, None)
    undertraining = _detect_undertraining(reference, largest_model)
    return undertraining or Estimator(reference, (smaller_model, largest_model))


def _detect_undertraining(reference: Reference, model: CalibrationModel) -> Unavailable | None:
    """Return the sign of undertraining that the outputs alone show, if any."""
    features = reference.features
    if features.roughness < model.min_roughness / OUT_OF_RANGE_FACTOR:
        return Unavailable(
            "the models look undertrained: the largest two differ only in coarse detail"
        )
    max_log_ratio = model.max_features[-1] + math.log(OUT_OF_RANGE_FACTOR)
    has_restarts = features.kind in ("bands", "restarts")
    if has_restarts and build_feature_vector(features)[-1] > max_log_ratio:
        return Unavailable(
            "the models look undertrained: restarts agree far more closely than sizes do"
        )
    return None
