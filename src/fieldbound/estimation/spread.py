"""What the spectrum of the restarts' differences shows of the error that all restarts share.

A converged fit's error is nearly white, and so are the differences between restarts. Where a
family or its training cannot reach some frequencies, the restarts agree there and are all wrong.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.fft import dctn

#: The bands of radial frequency, each with the same number of coefficients.
BAND_COUNT = 12
#: With fewer lattice points, the bands' energies are too noisy.
MIN_POINT_COUNT = 512
#: The lower limits of a band's signal-to-spread ratio, and of the high bands' relative energy.
MIN_SIGNAL_RATIO, MIN_HIGH_BAND_RATIO = 0.05, 0.02


def _assign_bands(shape: Sequence[int]) -> np.ndarray:
    """Return the flat band index of each DCT coefficient."""
    frequencies = np.ix_(*(np.arange(length, dtype=np.float32) / length for length in shape))
    squared_radius = np.ravel(sum(frequency**2 for frequency in frequencies))
    edges = np.quantile(squared_radius, np.arange(1, BAND_COUNT) / BAND_COUNT)
    return np.searchsorted(edges, squared_radius).astype(np.uint8)


def _compute_band_energies(values: np.ndarray, bands: np.ndarray) -> np.ndarray:
    energies = np.zeros(BAND_COUNT)
    for channel in np.moveaxis(values, -1, 0):
        coefficients = dctn(channel, norm="ortho").ravel()
        energies += np.bincount(bands, np.square(coefficients, dtype=float), BAND_COUNT)
    return energies


def compute_spread_factors(restarts: Sequence[np.ndarray], mean: np.ndarray) -> list[float]:
    """Return two dimensionless readings of the shared error, relative to the restarts' spread.

    The first is 1 for a white spread, and grows as its highest third of frequencies loses energy.
    The second models a fit in each band as a Wiener filter: with a signal energy S in the mean and
    a spread V, the energy that the mean lacks is V^2 / S.

    Args:
        restarts: At least two distinct (*shape, channels) outputs of one size.
        mean: Their mean.
    """
    bands, count = _assign_bands(mean.shape[:-1]), len(restarts)
    spread = sum(_compute_band_energies(restart - mean, bands) for restart in restarts)
    total = np.sum(spread) / (count - 1)
    fractions = np.maximum(spread / np.sum(spread), np.finfo(float).eps)
    signal_ratios = _compute_band_energies(mean, bands) / (total * fractions) - 1 / count
    high_band_ratio = max(3 * fractions[-BAND_COUNT // 3 :].sum(), MIN_HIGH_BAND_RATIO)
    missing_energy = (fractions / np.maximum(signal_ratios, MIN_SIGNAL_RATIO)).sum()
    return [high_band_ratio**-0.5, math.sqrt(1 + missing_energy)]
