"""The calibrated regression model of an error, and its conformal interval.

    error^2 = distance^2 + 2 correlation distance reference_error + reference_error^2

`distance` is measured, from a model's output to the reference. `reference_error`, from the
reference to the ground truth, is a weighted geometric mean of the extrapolated errors.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fieldbound.estimation.reference import ReferenceErrorFeatures
from fieldbound.estimation.tails import COSINE_TAIL

#: In a region of fewer samples than this, sampling error dominates the interval.
SMALL_REGION_SAMPLES = 30
#: The limits of the log ratio of a signal's centered norm to its extrapolated error.
SMOOTHNESS_RANGE = (1.0, 4.0)
#: The limits of the absolute log ratio of two extrapolated errors.
DISAGREEMENT_RANGE = (0.2, 3.0)
#: The key in `calibration.json` of each attribute of `CalibrationModel`.
_JSON_KEYS = {
    "weights": "weights",
    "correlation": "cross",
    "min_features": "lowest",
    "max_features": "highest",
    "min_roughness": "least_roughness",
    "scale_weights": "doubt_weights",
    "scores": "scores",
    "region_scores": "region_scores",
    "source_count": "sources",
}


def get_model_key(features: ReferenceErrorFeatures, is_largest: bool) -> str:
    """Return the key in `calibration.json` of the model for the largest rung or the others."""
    return f"{features.kind}, {'top' if is_largest else 'below'}"


def build_feature_vector(features: ReferenceErrorFeatures) -> np.ndarray:
    """Return the regressors of log(reference error / first extrapolated error).

    All are dimensionless, so the estimate scales with the data.
    """
    first, *others = features.extrapolated_errors
    ratio = min(features.ratio, 1)
    return np.array(
        [
            1,
            ratio,
            ratio**2,
            features.axis_count == 1,
            features.axis_count == 3,
            math.log(features.channel_count),
            math.log(min(features.roughness, 2)),
            *(math.log(other / first) for other in others),
        ]
    )


def build_scale_features(features: ReferenceErrorFeatures) -> list[float]:
    """Return the regressors of the log of an interval's width that all rungs have in common."""
    regressors = [min(features.ratio, 0.6), float(features.channel_count > 1)]
    if features.kind == COSINE_TAIL:
        # This basis resolves smooth fields, whose spectra may be steep or far from a power law.
        narrow, wide, constant, per_axis, _ = np.log(features.extrapolated_errors)
        smoothness = np.clip(math.log(features.centered_norm) - constant, *SMOOTHNESS_RANGE)
        disagreements = np.abs([constant - narrow, wide - narrow, per_axis - wide])
        regressors += [smoothness, *np.log(disagreements.clip(*DISAGREEMENT_RANGE))]
        regressors.append(float(features.axis_count == 1))
    return regressors


def debias_distance(distance: Any, variance: Any, is_largest: Any) -> Any:
    """Estimate the distance to the restarts' population mean from that to their sample mean.

    Sampling error moves the sample mean toward its own restarts and away from other outputs.
    """
    squared = distance**2 + np.where(is_largest, variance, -variance)
    return np.sqrt(np.maximum(squared, distance**2 / 4))


def combine_errors(distance: Any, reference_error: Any, correlation: Any) -> Any:
    """Return the norm of the sum of two vectors with these norms and this correlation."""
    return np.sqrt(distance**2 + 2 * correlation * distance * reference_error + reference_error**2)


def compute_tail_fraction(distance: Any, reference_error: Any) -> Any:
    """Return the fraction of the squared error that is extrapolated."""
    return reference_error**2 / (distance**2 + reference_error**2)


def compute_sampling_error(distance: Any, reference_error: Any, sample_count: Any) -> Any:
    """Return the extra interval scale of a small region, where the terms may be correlated."""
    fraction = reference_error / np.hypot(distance, reference_error)
    return fraction * np.sqrt(SMALL_REGION_SAMPLES / sample_count)


@dataclass(frozen=True)
class CalibrationModel:
    """The regression for one family, one kind of features, and the largest rung or the others."""

    weights: list[float]
    correlation: float
    #: The range of each feature in the calibration dataset, to which features are clipped.
    min_features: list[float]
    max_features: list[float]
    min_roughness: float
    #: Of the log of the tail fraction, and then of `build_scale_features`.
    scale_weights: list[float]
    #: Evenly spaced quantiles of |log(estimate / true error)| / interval scale, each from a fit
    #: that excluded the signal's source. All sources have equal weight.
    scores: list[float]
    region_scores: list[float]
    source_count: int

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Read an entry of a family's `rules` in `calibration.json`."""
        return cls(**{attribute: stored[key] for attribute, key in _JSON_KEYS.items()})

    def to_json(self) -> dict[str, Any]:
        """Return the entry that `from_json` reads."""
        return {key: getattr(self, attribute) for attribute, key in _JSON_KEYS.items()}

    @property
    def min_ratio(self) -> float:
        """The smallest d/n of a largest model in the calibration dataset."""
        return self.min_features[1]

    def predict_reference_error(self, features: ReferenceErrorFeatures) -> float:
        """Return the predicted L2 error of the reference."""
        vector = build_feature_vector(features).clip(self.min_features, self.max_features)
        return features.extrapolated_errors[0] * math.exp(vector @ self.weights)

    def compute_interval_scale(
        self,
        features: ReferenceErrorFeatures,
        distance: float,
        reference_error: float,
        sample_count: float,
    ) -> float:
        """Return the factor that converts a score to an interval's half-width in nepers.

        `sample_count` is a region's, or infinity for the full signal.
        """
        log_fraction = np.log(compute_tail_fraction(distance, reference_error))
        vector = np.array([log_fraction, *build_scale_features(features)])
        sampling_error = compute_sampling_error(distance, reference_error, sample_count)
        return math.exp(vector @ self.scale_weights) + float(sampling_error)

    def compute_conformal_quantile(self, confidence_level: float, is_region: bool = False) -> float:
        """Return the scores' quantile at `confidence_level` * (S + 1) / S, for S sources.

        Above the level S / (S + 1), the scores are extrapolated with an exponential tail.
        """
        scores = self.region_scores if is_region else self.scores
        certified_level = min(confidence_level, self.source_count / (self.source_count + 1))
        rank = certified_level * (self.source_count + 1) / self.source_count
        score = np.interp(rank, np.linspace(0, 1, len(scores)), scores)
        return float(score) * math.log(1 - confidence_level) / math.log(1 - certified_level)
