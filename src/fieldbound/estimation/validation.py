"""The error of a reconstruction, from true values at a uniform random sample of its positions.

This is the generalized regression estimator of survey sampling. A model of the error's mean and
variance is fitted to the sampled errors and summed over all positions, and its leave-one-out
residuals correct that sum. A good model narrows the interval, and a poor one adds no bias.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from fieldbound.estimation.covariates import (
    compute_details,
    iterate_mean_covariates,
    iterate_variance_covariates,
    smooth_lattice,
)
from fieldbound.estimation.estimate import Estimate, compute_expected_magnitude
from fieldbound.estimation.gap import compute_l2_norm
from fieldbound.estimation.ladder import Unavailable

#: Fewer sampled lattice points than this give no reliable standard error.
MIN_SAMPLE_COUNT = 30
#: The ridge penalties, in units of one sample's information.
MEAN_PENALTY, VARIANCE_PENALTY = 1.0, 30.0
#: The model of the mean is used if it leaves at most this fraction of the squared error.
MAX_UNEXPLAINED_FRACTION = 0.97
#: The interval's upper quantile grows by this multiple of the estimate's skewness.
SKEWNESS_WEIGHT = 1.5
#: A sample more often lacks the largest errors than holds too many, so the interval is shifted.
LOWER_QUANTILE_FACTOR, UPPER_QUANTILE_FACTOR = 0.95, 1.05
#: A covariate beyond this multiple of its largest sampled magnitude is outside the model's range.
OUTLIER_FACTOR = 2
#: Another reconstruction may be the right one at an outlier if its sampled error is at most this
#: multiple of the output's.
PEER_ERROR_FACTOR = 2
#: True samples with at most this many values are labels, which are either right or a step off.
MAX_LABEL_COUNT = 4
#: The limit of the standard score in a test of independence from the sampled positions.
MAX_BALANCE_SCORE = 5
#: In the maps, the variance model weighs as much as this many nearby samples.
PRIOR_SAMPLE_COUNT = 3
BAND_LEVEL = 0.9
MAX_NEWTON_STEPS, NEWTON_TOLERANCE = 50, 2e-3


def is_balanced(values: np.ndarray, is_sampled: np.ndarray) -> bool:
    """Return whether the samples lie above the median of `values` as often as random ones would."""
    is_above, fraction = values > np.median(values), is_sampled.mean()
    imbalance = abs((is_above & is_sampled).sum() - fraction * is_above.sum())
    return bool(imbalance <= MAX_BALANCE_SCORE * math.sqrt(is_sampled.sum() * (1 - fraction)) / 2)


def _fit_mean(
    covariates: np.ndarray, errors: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients of a weighted ridge regression, and its leave-one-out residuals."""
    scales = np.sqrt(np.square(covariates).mean(0))
    scales[scales == 0] = 1
    design = covariates / scales
    inverse = np.linalg.inv((design.T * weights) @ design + MEAN_PENALTY * np.eye(len(scales)))
    coefficients = inverse @ (design.T @ (weights * errors))
    leverages = ((design @ inverse) * design).sum(1) * weights
    residuals = (errors - design @ coefficients) / (1 - leverages)
    if residuals @ residuals > MAX_UNEXPLAINED_FRACTION * (errors @ errors):
        return np.zeros_like(coefficients), errors
    return coefficients / scales, residuals


def _fit_log_variance(covariates: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit a gamma regression with a logarithmic link and an intercept.

    Returns:
        The slopes, and the leave-one-out variances, both for a geometric mean near 1.
    """
    design = np.column_stack([np.ones(len(squares)), covariates])
    penalty = np.diag([0.0] + [VARIANCE_PENALTY] * covariates.shape[1])
    coefficients, targets = np.zeros(design.shape[1]), squares / squares.mean()
    for _ in range(MAX_NEWTON_STEPS):
        ratios = targets / np.exp(design @ coefficients)
        # The floor on the curvature damps steps where most targets are zero.
        inverse = np.linalg.inv((design.T * np.maximum(ratios, 0.5)) @ design + penalty)
        step = inverse @ (design.T @ (ratios - 1) - penalty @ coefficients)
        coefficients += step
        if np.abs(step).max() < NEWTON_TOLERANCE:
            break
    inverse = np.linalg.inv((design.T * ratios) @ design + penalty)
    leverages = ((design @ inverse) * design).sum(1)
    influences = leverages * (ratios - 1) / np.maximum(1 - leverages * ratios, 0.3)
    return coefficients[1:], np.exp(covariates @ coefficients[1:] - influences)


class SampledError:
    """The model of one reconstruction's error, fitted to the validation samples.

    Args:
        output: The (*lattice, channels) reconstruction.
        others: Other reconstructions of the signal. They only serve as covariates.
        validation: True values of the same shape, with NaN at the positions not sampled.
    """

    def __init__(
        self, output: np.ndarray, others: Sequence[np.ndarray], validation: np.ndarray
    ) -> None:
        self.is_sampled = is_sampled = ~np.isnan(validation)
        errors = np.subtract(output[is_sampled], validation[is_sampled], dtype=float)
        #: The unit of the other attributes, in which squares neither overflow nor underflow.
        self.scale = float(np.abs(errors).max()) or 1.0
        self.errors = errors = errors / self.scale
        #: The model's mean and variance at every position.
        self.mean, self.variance = np.zeros_like(output), np.zeros_like(output)
        #: At the sampled positions: the leave-one-out residuals and variances.
        self.residuals, self.sampled_variances = errors, np.ones_like(errors)
        #: Where no sample resembles the reconstruction: how large the error may be. Elsewhere 0.
        self.outlier_limit = np.zeros_like(output)
        labels = np.unique(validation[is_sampled]).astype(float)
        is_labeled = 1 < len(labels) <= MAX_LABEL_COUNT
        #: The error of a wrong label, or 0 if the signal is not made of labels.
        self.label_step = float(np.diff(labels).min()) / self.scale if is_labeled else 0.0
        details = compute_details(output)
        self._fine_detail = np.abs(details[0]).mean(-1)
        if errors.any():
            self._fit_model(output, details, others)
            self._replace_outliers(output, np.abs(details[-1]), others, validation)

    def _fit_model(
        self, output: np.ndarray, details: Sequence[np.ndarray], others: Sequence[np.ndarray]
    ) -> None:
        arrays = output, details, others
        mean_design, variance_design = (
            np.column_stack([self._select_sampled(values) for values in iterate(*arrays)])
            for iterate in (iterate_mean_covariates, iterate_variance_covariates)
        )
        variances = self.sampled_variances
        for _ in range(2):
            weights = variances**-0.5 / np.mean(variances**-0.5)
            coefficients, self.residuals = _fit_mean(mean_design, self.errors, weights)
            slopes, variances = _fit_log_variance(variance_design, np.square(self.residuals))
        terms = zip(coefficients.tolist(), iterate_mean_covariates(*arrays), strict=True)
        for coefficient, values in terms:
            self.mean += coefficient * values
        terms = zip(slopes.tolist(), iterate_variance_covariates(*arrays), strict=True)
        factor = float(np.square(self.residuals).sum() / variances.sum())
        self.variance += factor * np.exp(sum(slope * values for slope, values in terms))
        self.sampled_variances = factor * variances

    def _replace_outliers(
        self,
        output: np.ndarray,
        detail: np.ndarray,
        others: Sequence[np.ndarray],
        validation: np.ndarray,
    ) -> None:
        """Attribute a spike that no sample hit to `output`, as far as all the others lack it.

        No sample decides who is right there, so the limit also allows for every peer being right.
        """
        differences = [np.abs(output - other) for other in others] or [detail]
        is_outlier = np.zeros_like(self.is_sampled)
        for values in differences:
            is_outlier |= values > OUTLIER_FACTOR * values[self.is_sampled].max()
        limit = np.min([values[is_outlier] for values in differences], 0) / self.scale
        self.outlier_limit[is_outlier] = np.maximum(limit, np.abs(self.mean[is_outlier]))
        max_peer_error = PEER_ERROR_FACTOR * self.scale * np.linalg.norm(self.errors)
        for other, values in zip(others, differences, strict=False):
            if compute_l2_norm((other - validation)[self.is_sampled]) <= max_peer_error:
                peer_limit = np.where(is_outlier, values / self.scale, 0)
                np.maximum(self.outlier_limit, peer_limit, out=self.outlier_limit)
        if len(others) == 1:  # either of the two may hold the spike
            limit = np.minimum(limit, detail[is_outlier] / self.scale)
        if others:
            self.mean[is_outlier] = limit

    def _select_sampled(self, values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values, self.is_sampled.shape)[self.is_sampled].astype(float)

    def estimate_error(self, level: float, region: np.ndarray) -> Estimate | Unavailable:
        """Return the l2 error with its interval, over a (*lattice, channels) mask."""
        is_inside = region[self.is_sampled]
        # The channels of one lattice point have correlated errors, and form one sampling unit.
        point_indices = np.flatnonzero(self.is_sampled & region) // region.shape[-1]
        units = np.unique(point_indices, return_inverse=True)[1]
        if (unit_count := units.max(initial=-1) + 1) < MIN_SAMPLE_COUNT:
            return Unavailable(
                f"fewer than {MIN_SAMPLE_COUNT} validation samples lie in the region"
            )
        errors, residuals = self.errors[is_inside], self.residuals[is_inside]
        if not errors.any():
            return Unavailable(
                "every validation sample is matched exactly, which shows nothing of the others"
            )
        points = region.any(-1)
        if not is_balanced(self._fine_detail[points], self.is_sampled.any(-1)[points]):
            return Unavailable(
                "the reconstruction differs at the validation samples from elsewhere, so its "
                "method seems to have used them"
            )
        is_unknown = region & ~self.is_sampled
        known, unknown_count = float(errors @ errors), int(is_unknown.sum())
        expansion = unknown_count / len(errors)
        modeled = float((np.square(self.mean) + self.variance).sum(dtype=float, where=is_unknown))
        deviations = errors**2 - (errors - residuals) ** 2 - self.sampled_variances[is_inside]
        unknown = modeled + expansion * deviations.sum()
        if unknown < modeled / 2:  # the correction is unstable, so use the samples without a model
            deviations, unknown = errors**2, expansion * known
        total = known + unknown
        deviations = np.bincount(units, deviations - deviations.mean()) / total
        deviation_norm = float(np.linalg.norm(deviations))
        standard_error = deviation_norm * math.sqrt(expansion * (expansion + 1))
        skewness = float(np.sum((deviations / (deviation_norm or 1)) ** 3))
        quantile = float(stdtrit(unit_count - 1, (1 + level) / 2))
        upper_factor = UPPER_QUANTILE_FACTOR + SKEWNESS_WEIGHT * max(skewness, 0) ** 2
        is_outlier = region & (self.outlier_limit > 0)
        outliers, outlier_limit = (
            float(np.square(values[is_outlier], dtype=float).sum())
            for values in (self.mean, self.outlier_limit)
        )
        low = total * math.exp(-LOWER_QUANTILE_FACTOR * quantile * standard_error) - outliers
        high = total * math.exp(upper_factor * quantile * standard_error) + outlier_limit - outliers
        low = max(low, known)
        # This is the Poisson limit for wrong labels of which no sample shows one.
        high = max(high, total - math.log((1 - level) / 2) * expansion * self.label_step**2)
        l2, low, high = (self.scale * math.sqrt(value) for value in (total, low, high))
        return Estimate(l2, low, high, level, unknown / total)

    def compute_error_maps(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each position's expected absolute error, and the limit that 90% stay below."""
        is_sampled, axis_count = self.is_sampled, self.is_sampled.ndim - 1
        # Nearby samples rescale the variance, which shows a faulty area that no covariate does.
        spacing = (is_sampled.size / len(self.errors)) ** (1 / axis_count)
        prior = PRIOR_SAMPLE_COUNT * self.sampled_variances.mean() / (2 * spacing) ** axis_count
        sums = np.zeros((2, *is_sampled.shape), np.float32)
        sums[:, is_sampled] = np.square(self.residuals), self.sampled_variances
        observed, expected = (smooth_lattice(values, spacing) + prior for values in sums)
        std = np.sqrt(self.variance * observed / expected).astype(np.float32)
        excess = np.abs(self.errors) - np.abs(self.errors - self.residuals)
        multiple = float(np.quantile(excess / np.sqrt(self.sampled_variances), BAND_LEVEL))
        magnitude = np.abs(self.mean)
        band = np.maximum(magnitude, self.outlier_limit) + max(multiple, 0) * std
        maps = compute_expected_magnitude(magnitude, std), band
        for values in maps:
            values[is_sampled] = np.abs(self.errors)
        return self.scale * maps[0], self.scale * maps[1]
