"""The noise variance as a function of the intensity, as with photon counts and MRI magnitudes."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import i0e, i1e

from fieldbound.inverse.noise_floor import assign_rings, average_ranked_blocks, compute_ring_means

#: Blocks are grouped by their mean, at these quantiles and at these fractions of the means' range.
GROUP_QUANTILES, GROUP_FRACTIONS, MIN_GROUP_SIZE = (0.1, 0.3, 0.6), (0.15, 0.35, 0.6), 400
#: The ranges of ranks, by energy, of the blocks that measure a group's noise and its texture.
FLAT_RANKS, TEXTURED_RANKS = (0.0, 0.3), (0.3, 0.7)
MIDDLE_RINGS, HIGH_RINGS = slice(3, 5), slice(5, 7)
#: The power of texture in the middle rings over that in the high ones, before any blur.
TEXTURE_RATIO = 4.0
#: The variance depends on the intensity if two groups differ by this many standard errors.
MIN_Z_SCORE = 2.0
MAX_TEXTURE_FRACTION = 0.45
#: A Rician fit needs a group whose mean is below this multiple of sigma, and no group may differ
#: from it by more than this many standard errors.
MAX_RICIAN_MEAN, MAX_RICIAN_Z_SCORE = 2.6, 2.5
#: The darkest group was selected by its mean, which may thus be too low by this factor.
BACKGROUND_MARGIN = 1.2
#: A group's log variance has at least this standard error.
MIN_LOG_STD = 0.04


class GroupVariances(NamedTuple):
    """Arrays with one value for each group of blocks, in the order of their means.

    Attributes:
        means: The group's mean.
        values: Its noise variance.
        log_stds: The standard error of the variance's logarithm.
        texture_fractions: The estimated texture, relative to the variance before its subtraction.
    """

    means: np.ndarray
    values: np.ndarray
    log_stds: np.ndarray
    texture_fractions: np.ndarray


def estimate_group_variances(
    means: np.ndarray,
    powers: np.ndarray,
    spectrum: np.ndarray,
    sample_count: int,
    transfer: np.ndarray,
    rank_weight: float,
) -> GroupVariances:
    """Return the noise variance in each group of blocks.

    Args:
        means: Each block's mean.
        powers: (blocks, *shape) DCT powers.
        spectrum: The powers of noise of unit variance.
        sample_count: The number of measurements that the blocks cover.
        transfer: The factor by which a blur has multiplied the powers of texture.
        rank_weight: The multiple of the power's increase with the rank that counts as texture.
    """
    order = np.argsort(means)
    edges = np.interp(GROUP_FRACTIONS, (0, 1), np.quantile(means, (0.01, 0.99)))
    stops = [*np.searchsorted(means[order], edges), *np.multiply(GROUP_QUANTILES, len(order))]
    splits = [0]
    for stop in sorted(map(round, stops)):
        if min(stop - splits[-1], len(order) - stop) >= MIN_GROUP_SIZE:
            splits.append(stop)
    rows, sizes = [], np.bincount(assign_rings(spectrum.shape).ravel())
    is_white = np.ptp(spectrum) == 0

    def average_rings(values: np.ndarray) -> np.ndarray:
        rings = compute_ring_means(values)
        return np.array([np.average(rings[r], 0, sizes[r]) for r in (MIDDLE_RINGS, HIGH_RINGS)])

    texture_ratio = TEXTURE_RATIO * max(np.divide(*average_rings(transfer)), 1)
    for group in np.split(order, splits[1:]):
        spectra = average_ranked_blocks(powers[group], spectrum, FLAT_RANKS, TEXTURED_RANKS)
        flat, textured = (average_rings(values / spectrum) for values in spectra)
        level = flat.min()
        # Texture has another spectrum than white noise. Unlike any noise, it differs among blocks.
        texture = np.ptp(flat) / (texture_ratio - 1) + rank_weight * max(textured.min() - level, 0)
        log_bias = 1.3 * math.log1p(texture / level)
        flat_count = FLAT_RANKS[1] * sample_count * len(group) / len(order)
        log_std = math.hypot(math.sqrt((2 if is_white else 5) / flat_count), log_bias, MIN_LOG_STD)
        mean = math.sqrt(spectra[0].flat[0] / spectrum.size) * np.sign(np.median(means[group]))
        rows.append((mean, level * math.exp(-log_bias), log_std, texture / level))
    return GroupVariances(*np.transpose(sorted(rows)))


@functools.cache
def tabulate_rician_moments() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return true magnitudes, and the mean and the variance of their measurement, for sigma = 1."""
    magnitudes = np.linspace(0, 20, 401)
    t = magnitudes**2 / 4
    means = math.sqrt(math.pi / 2) * ((1 + 2 * t) * i0e(t) + 2 * t * i1e(t))
    return magnitudes, means, 2 + magnitudes**2 - means**2


@dataclass(frozen=True)
class VarianceFunction:
    """A piecewise linear function, which is constant beyond its last knots.

    Attributes:
        means: The knots, which are expected values of a measurement.
        variances: The noise variance at each.
        rician_sigma: If the measurements are magnitudes: the std of each part of the complex noise.
    """

    means: np.ndarray
    variances: np.ndarray
    rician_sigma: float | None = None

    def __call__(self, means: np.ndarray) -> np.ndarray:
        """Return the variance at each of `means`."""
        return np.interp(means, self.means, self.variances).astype(np.float32)

    @classmethod
    def fit_rician(cls, groups: GroupVariances) -> Self | None:
        """Return the function of Rician noise, or None if it does not explain `groups`."""
        _, means, variances = tabulate_rician_moments()
        # A background without signal has the lowest possible mean.
        sigma = limit = BACKGROUND_MARGIN * groups.means[0] / means[0]
        for _ in range(5):
            factors = np.interp(groups.means / sigma, means, variances)
            log_variance = np.average(np.log(groups.values / factors), weights=groups.log_stds**-2)
            sigma = min(math.exp(log_variance / 2), limit)
        function = cls(sigma * means, sigma**2 * variances, sigma)
        deviations = abs(np.log(function(groups.means) / groups.values))
        is_consistent = all(deviations < MAX_RICIAN_Z_SCORE * np.hypot(groups.log_stds, 0.1))
        return function if is_consistent and groups.means[0] < MAX_RICIAN_MEAN * sigma else None

    @classmethod
    def fit_groups(
        cls, groups: GroupVariances, extent: tuple[float, float], is_strict: bool
    ) -> Self | None:
        """Return the function over the range `extent`, or None if the variance may be constant.

        With `is_strict`, a group's variance must exceed another's even with twice its texture.
        """
        means, values, stds, texture_fractions = groups
        # Edges can fill a group, whose variance is then only an upper limit.
        is_flat = texture_fractions < MAX_TEXTURE_FRACTION
        lows = values * np.where(is_flat, 1 - is_strict * texture_fractions, 1e-3)
        if np.max(np.log(lows[:, None] / values) / np.hypot(stds[:, None], stds)) < MIN_Z_SCORE:
            return None
        # Textured groups, and intensities that have no flat block, follow the linear trend.
        slope, intercept = np.polyfit(means, values, 1, w=1 / (stds * values))
        variances = np.clip(
            slope * means + intercept, is_flat * values / np.exp(stds), values * np.exp(stds)
        )
        knots = np.array([min(extent[0], means[0]), *means, max(extent[1], means[-1])])
        extended = np.interp(knots, means, variances) + slope * (
            knots - knots.clip(*means[[0, -1]])
        )
        return cls(knots, np.maximum(extended, values.min() / 4))
