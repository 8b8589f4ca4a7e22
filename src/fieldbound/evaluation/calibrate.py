"""Fitting the regression models and conformal scores to examples with known errors."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares, minimize

from fieldbound.estimation.regression import (
    CalibrationModel,
    build_feature_vector,
    build_scale_features,
    combine_errors,
    compute_sampling_error,
    compute_tail_fraction,
    debias_distance,
    get_model_key,
)
from fieldbound.evaluation.examples import CalibrationExample

MIN_SOURCES = 3
QUANTILE_COUNT = 101
#: The loss is linear in log errors beyond this many nepers, which limits the effect of outliers.
OUTLIER_THRESHOLD = 0.1
#: The kind "bands" has readings that are worth large weights.
RIDGE_WEIGHT, BANDS_RIDGE_WEIGHT = 1.0, 0.3
#: By default, ladders that end at this d/n or above have full weight in the regression.
FULL_WEIGHT_RATIO = 0.5
MAX_CORRELATION = 0.7
#: The limits of the scale weights. An interval may narrow as the tail fraction falls and as d/n
#: rises, and may widen with each other term of `build_scale_features`.
SCALE_WEIGHT_BOUNDS = [(0.25, 1), (-4, 0), *[(0, 2)] * 6]


class _ObservationTable:
    """The observations of many examples, as columns."""

    def __init__(self, examples: Sequence[CalibrationExample], full_weight_ratio: float) -> None:
        counts = [len(example.observations) for example in examples]
        self.example_index = np.repeat(np.arange(len(examples)), counts)
        columns = np.array([row for example in examples for row in example.observations]).T
        distance, self.true_error, is_largest, self.region_fraction, self.sample_count = columns
        self.is_full_signal = np.isinf(self.sample_count)
        self.source = np.repeat([example.source for example in examples], counts)
        features = [example.features for example in examples]
        self.ridge_weight = BANDS_RIDGE_WEIGHT if features[0].kind == "bands" else RIDGE_WEIGHT
        self.feature_vectors = np.array([build_feature_vector(f) for f in features])
        self.first_errors = np.array([f.extrapolated_errors[0] for f in features])
        self.scale_features = np.repeat([build_scale_features(f) for f in features], counts, axis=0)
        # Ladders that end at a small d/n have large errors for any solution, so they weigh less.
        ratios = np.repeat([f.ratio for f in features], counts)
        self.weights = np.minimum(ratios / full_weight_ratio, 1) ** 2
        variance = np.repeat([f.variance for f in features], counts)
        self.distance = debias_distance(distance, variance * self.region_fraction, is_largest)

    def compute_log_errors(
        self, solution: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return log(estimate / true error) and the predicted reference error of `rows`.

        `solution` holds the weights, followed by the correlation.
        """
        totals = self.first_errors * np.exp(self.feature_vectors @ solution[:-1])
        reference_errors = totals[self.example_index[rows]] * np.sqrt(self.region_fraction[rows])
        estimates = combine_errors(self.distance[rows], reference_errors, solution[-1])
        return np.log(estimates / self.true_error[rows]), reference_errors

    def fit_regression(self, mask: np.ndarray) -> np.ndarray:
        """Return the robust ridge solution on the full-signal rows within `mask`."""
        rows = np.flatnonzero(mask & self.is_full_signal)
        feature_count = self.feature_vectors.shape[1]
        penalty = self.ridge_weight * np.array([0, *[1] * feature_count])
        limits = np.array([*[np.inf] * feature_count, MAX_CORRELATION])
        weights = self.weights[rows]
        return least_squares(
            lambda x: np.concatenate([weights * self.compute_log_errors(x, rows)[0], penalty * x]),
            np.zeros(feature_count + 1),
            bounds=(-limits, limits),
            loss="soft_l1",
            f_scale=OUTLIER_THRESHOLD,
        ).x

    def compute_quantiles(self, scores: np.ndarray, mask: np.ndarray) -> list[float]:
        """Return evenly spaced quantiles of `scores[mask]`, with equal weight for each source."""
        counts = Counter(self.source[mask])
        weights = [1 / counts[source] for source in self.source[mask]]
        levels = np.linspace(0, 1, QUANTILE_COUNT)
        quantiles = np.quantile(scores[mask], levels, weights=weights, method="inverted_cdf")
        return _round_values(quantiles)


def _round_values(values: np.ndarray) -> list[float]:
    return [float(f"{value:.4g}") for value in values]


def _fit_scale_weights(features: np.ndarray, absolute_errors: np.ndarray) -> np.ndarray:
    """Return the maximum-likelihood weights for Laplace errors of log-linear scale."""

    def compute_loss(weights: np.ndarray) -> float:
        log_scales = weights[0] + features @ weights[1:]
        return np.mean(absolute_errors * np.exp(-log_scales) + log_scales)

    feature_count = features.shape[1]
    initial = [-2, 0.75, *[0] * (feature_count - 1)]
    bounds = [(None, None), *SCALE_WEIGHT_BOUNDS[:feature_count]]
    return minimize(compute_loss, initial, bounds=bounds).x[1:]


def fit_model(
    examples: Sequence[CalibrationExample], full_weight_ratio: float = FULL_WEIGHT_RATIO
) -> CalibrationModel:
    """Fit one model, with conformal scores from leave-one-source-out cross-validation."""
    table = _ObservationTable(examples, full_weight_ratio)
    sources, is_full_signal = np.unique(table.source), table.is_full_signal
    log_errors, reference_errors = np.empty((2, len(table.source)))
    for source in sources:
        is_held_out = table.source == source
        rows, solution = np.flatnonzero(is_held_out), table.fit_regression(~is_held_out)
        log_errors[rows], reference_errors[rows] = table.compute_log_errors(solution, rows)
    log_fractions = np.log(compute_tail_fraction(table.distance, reference_errors))
    features = np.column_stack([log_fractions, table.scale_features])
    scale_weights = _fit_scale_weights(features[is_full_signal], np.abs(log_errors[is_full_signal]))
    sampling_errors = compute_sampling_error(table.distance, reference_errors, table.sample_count)
    scores = np.abs(log_errors) / (np.exp(features @ scale_weights) + sampling_errors)
    *weights, correlation = _round_values(table.fit_regression(np.ones_like(is_full_signal)))
    return CalibrationModel(
        weights=weights,
        correlation=correlation,
        min_features=_round_values(table.feature_vectors.min(0)),
        max_features=_round_values(table.feature_vectors.max(0)),
        min_roughness=min(example.features.roughness for example in examples),
        scale_weights=_round_values(scale_weights),
        scores=table.compute_quantiles(scores, is_full_signal),
        region_scores=table.compute_quantiles(scores, ~is_full_signal),
        source_count=len(sources),
    )


def fit_models(
    examples: Sequence[CalibrationExample], full_weight_ratio: float = FULL_WEIGHT_RATIO
) -> dict[str, CalibrationModel]:
    """Fit a model for each `get_model_key` that has examples from at least `MIN_SOURCES`."""
    groups = defaultdict(list)
    for example in examples:
        for is_largest in (False, True):
            if rows := [row for row in example.observations if row.is_largest == is_largest]:
                key = get_model_key(example.features, is_largest)
                groups[key].append(replace(example, observations=rows))
    return {
        key: fit_model(group, full_weight_ratio)
        for key, group in sorted(groups.items())
        if len({example.source for example in group}) >= MIN_SOURCES
    }
