"""The spectrum of an image's flattest blocks, and the evidence that it is correlated noise.

That spectrum, the floor, is noise plus whatever texture covers the whole image. White noise ends it
in a plateau, whereas correlated noise keeps decaying up to the highest frequencies.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

#: The block's length along each axis, by axis count.
BLOCK_LENGTHS = {1: 16, 2: 8}
#: The rings of DCT frequencies, as fractions of the highest one. Ring 0 is the block's mean.
RING_EDGES = (0.05, 0.15, 0.25, 0.375, 0.525, 0.71)
RING_COUNT = len(RING_EDGES) + 1
#: The ranges of ranks, by energy, of the floor's blocks and of slightly more textured ones.
FLOOR_RANKS, TEXTURED_RANKS = (0.0, 0.1), (0.1, 0.5)
MIN_FLOOR_BLOCK_COUNT = 60
#: A floor whose variance is below this multiple of its plateau is white.
MIN_VARIANCE_RATIO = 1.3
#: A blur leaves only noise in the high rings. If they vary more than this, there is no noise.
MAX_BLURRED_TEXTURE_DB = 5.0
#: Correlated noise may lie on top of white noise, which gives it a plateau. In denoising, that has
#: this probability if the floor is this multiple of the plateau, with at most this much texture.
MIXED_PROBABILITY, MIN_MIXED_RATIO, MAX_STATIONARY_DB = 0.3, 2.0, 2.5
#: The steepest increase of noise from one ring to the next lower one, from ring 3 on.
MAX_RING_RATIO = 2.2
#: The logistic regression of `benchmarks/noise.py --fit`: the coefficients of `compute_features`,
#: and the intercept of each kind of measurement.
COEFFICIENTS = (4.35, -2.25, -0.05, -2.77, 3.02, 2.13)
INTERCEPTS = {"denoise": -3.35, "inpaint": -3.2, "deblur": 1.3, "superresolve": -5.35}
#: The fit has correlated noise in 40% of its scans. In the tasks where noise is seldom the main
#: error, the log odds are lowered, so that weak evidence does not move an estimate.
PRIOR_SHIFT = 1.4


def assign_rings(shape: tuple[int, ...]) -> np.ndarray:
    """Return the ring of each DCT coefficient of a block."""
    radii = np.linalg.norm(np.indices(shape), axis=0)
    return np.digitize(radii / radii.max(), RING_EDGES)


def compute_ring_means(spectrum: np.ndarray) -> np.ndarray:
    """Return the mean of a block's `spectrum` over each ring."""
    rings = assign_rings(spectrum.shape).ravel()
    return np.bincount(rings, spectrum.ravel()) / np.bincount(rings)


def average_ranked_blocks(
    powers: np.ndarray, reference: np.ndarray, *rank_ranges: tuple[float, float]
) -> np.ndarray:
    """Return the mean spectrum of the blocks in each range of ranks by energy over `reference`.

    Coefficients of even and of odd index sum are uncorrelated, so each half is averaged in the
    order that the other one gives, and the selection does not bias it.
    """
    shape, count = reference.shape, len(powers)
    is_odd, rows = np.indices(shape).sum(0).ravel() % 2 == 1, powers.reshape(count, -1)
    rings = assign_rings(shape).ravel()
    # The low rings have few coefficients, but they show texture best.
    weights = (rings > 0) / np.bincount(rings)[rings] / reference.ravel()
    spectra = np.empty((len(rank_ranges), reference.size))
    for is_averaged in is_odd, ~is_odd:
        order = np.argsort(rows @ (weights * ~is_averaged))
        for spectrum, (start, stop) in zip(spectra, rank_ranges, strict=True):
            start = round(start * count)
            selected = order[start : max(round(stop * count), start + MIN_FLOOR_BLOCK_COUNT)]
            spectrum[is_averaged] = rows[selected].mean(0)[is_averaged]
    return spectra.reshape(-1, *shape) + 1e-10 * spectra[0, 1:].mean()


@dataclass(frozen=True)
class NoiseFloor:
    """DCT spectra, of a block's shape.

    Attributes:
        powers: That of the flattest blocks.
        textured_powers: That of the blocks in `TEXTURED_RANKS`.
        white_powers: That of white noise of unit variance. It is flat unless gaps were filled.
    """

    powers: np.ndarray
    textured_powers: np.ndarray
    white_powers: np.ndarray

    @classmethod
    def from_blocks(cls, powers: np.ndarray, white_powers: np.ndarray) -> Self:
        """Return the floor of (blocks, *shape) DCT `powers`."""
        floor = white_powers
        for _ in range(3):
            floor, textured = average_ranked_blocks(powers, floor, FLOOR_RANKS, TEXTURED_RANKS)
        return cls(floor, textured, white_powers)

    @property
    def plateau(self) -> float:
        """The variance of the white noise that would explain the highest ring."""
        return float(compute_ring_means(self.powers / self.white_powers)[-1])

    @property
    def spectrum(self) -> np.ndarray:
        """The noise's power spectrum if it is correlated. Its mean is the variance."""
        spectrum = self.powers / self.white_powers
        rings, means = assign_rings(spectrum.shape), compute_ring_means(spectrum)
        # Shading and blurred texture fill the lowest rings, so extrapolation limits them.
        ratio = np.clip(means[2] / means[3], 1, MAX_RING_RATIO)
        limits = np.minimum(means, [0, means[3] * ratio**2, means[3] * ratio, *means[3:]])
        spectrum *= (limits / means)[rings]
        spectrum[rings == 0] = limits[1]
        return spectrum

    @property
    def slopes_db(self) -> np.ndarray:
        """The decrease of the power from each ring to the next."""
        return -10 * np.diff(np.log10(compute_ring_means(self.powers / self.white_powers)))

    @property
    def texture_db(self) -> np.ndarray:
        """The textured blocks' power over the floor's, in the low and in the high rings."""
        ratios = 10 * np.log10(compute_ring_means(self.textured_powers / self.powers))
        return np.array([ratios[2:4].mean(), ratios[5:].mean()])

    def compute_features(self) -> np.ndarray:
        """Return the inputs of the logistic regression."""
        decibels = np.append(self.slopes_db[[5, 2, 3]], self.texture_db)
        filled_fraction = 1 - compute_ring_means(self.white_powers)[-1]
        compressed = np.sign(decibels) * np.log1p(abs(decibels))
        return np.append(compressed, filled_fraction)

    def compute_correlation_probability(self, task_name: str) -> float:
        """Return the probability that the floor is mostly correlated noise."""
        if self.spectrum.mean() < MIN_VARIANCE_RATIO * self.plateau:
            return 0.0
        if task_name == "deblur" and self.texture_db[1] > MAX_BLURRED_TEXTURE_DB:
            return 0.0
        log_odds = self.compute_features() @ COEFFICIENTS + INTERCEPTS[task_name]
        if task_name != "denoise":
            return float(expit(log_odds - PRIOR_SHIFT))
        is_stationary = self.texture_db[0] < MAX_STATIONARY_DB
        may_be_mixed = is_stationary and self.spectrum.mean() > MIN_MIXED_RATIO * self.plateau
        return max(float(expit(log_odds)), MIXED_PROBABILITY * bool(may_be_mixed))
