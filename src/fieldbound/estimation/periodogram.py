"""What the outputs of a large FFN show of the signal's power spectrum.

All sizes and restarts share their frequencies, and so miss much the same detail, which their
differences cannot show. But the residual of a converged fit is nearly orthogonal to its features.
At the network's own frequencies, an output therefore has the signal's Fourier coefficients: a
random sample of the signal's periodogram. The power that an output lacks elsewhere is its error.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.fft import fftfreq, fftn

from fieldbound.estimation.ffn_frequencies import Lattice, create_lattice, draw_harmonics

#: The edges of the bands of radial frequency, as quantiles. Low bands, where power varies most and
#: FFN has most of its frequencies, are the narrowest.
BAND_QUANTILES = (np.arange(1, 12) / 12) ** 1.5
#: The parameters of `BandPowers.predict_errors`, from `benchmarks/calibrate_networks.py bands`.
BAND_MODEL = (1.62, 0.86, 2.0, 1.37)
#: At least this fraction of the power at the network's frequencies counts as the signal's.
MIN_SIGNAL_FRACTION = 0.3
#: The number of restarts that `BAND_MODEL` was fitted with.
FITTED_RESTART_COUNT = 3


class BandPowers(NamedTuple):
    """Arrays with one value for each band.

    Attributes:
        spreads: The energy of one restart's difference from the restarts' population mean.
        signal_ratios: The signal's energy over `spreads`.
        output_ratios: The energy of the restarts' mean over `spreads`.
    """

    spreads: np.ndarray
    signal_ratios: np.ndarray
    output_ratios: np.ndarray

    def predict_errors(self, parameters: Sequence[float] = BAND_MODEL) -> np.ndarray:
        """Return the energy of the error that the restarts share.

        It is about the signal's where the outputs are mostly spread, and falls as they agree.
        """
        scale, signal_exponent, output_scale, output_exponent = parameters
        attenuations = 1 + output_scale * self.output_ratios**output_exponent
        return scale * self.spreads * self.signal_ratios**signal_exponent / attenuations


def assign_bands(periods: Sequence[int]) -> np.ndarray:
    """Return the flat band index of each FFT bin."""
    frequencies = np.ix_(*(fftfreq(period).astype(np.float32) for period in periods))
    squared_radius = np.ravel(sum(frequency**2 for frequency in frequencies))
    edges = np.quantile(squared_radius, BAND_QUANTILES)
    return np.searchsorted(edges, squared_radius).astype(np.uint8)


def compute_periodogram(values: np.ndarray, periods: Sequence[int]) -> np.ndarray:
    """Return the flat power in each FFT bin of the zero-padded values, summed over channels."""
    power = np.zeros(math.prod(periods))
    for channel in np.moveaxis(values, -1, 0):
        spectrum = fftn(channel - channel.mean(), periods, norm="ortho")
        power += np.square(np.abs(spectrum).ravel(), dtype=float)
    return power


def _average_bands(bands: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the mean of `values` in each band, interpolated where a band has none."""
    counts = np.bincount(bands)
    means = np.bincount(bands, values)[counts > 0] / counts[counts > 0]
    return np.interp(np.arange(len(BAND_QUANTILES) + 1), np.flatnonzero(counts), means)


def _estimate_background(bands: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """Return each band's mean power from its geometric mean, as for exponential variables.

    Straight edges and periodic patterns concentrate energy in a few bins. The network fits those
    well, and a small sample usually misses them, so they would dominate an arithmetic mean.
    """
    log_powers = np.log(powers + np.finfo(float).tiny)
    return np.exp(_average_bands(bands, log_powers) + np.euler_gamma)


def measure_bands(
    lattice: Lattice, restarts: Sequence[np.ndarray], mean: np.ndarray, variance: float
) -> BandPowers:
    """Measure the outputs' spectra. The other arguments are those of `estimate_missing_norm`."""
    periods, count = lattice.periods, len(restarts)
    spread = np.zeros(math.prod(periods))
    for restart in restarts:
        spread += compute_periodogram(restart - mean, periods)
    spread *= count * variance / spread.sum()
    power, bands = compute_periodogram(mean, periods), assign_bands(periods)
    bins = np.ravel_multi_index(tuple(draw_harmonics(lattice)), periods, mode="wrap")
    # Each power is converted to that of a mean of FITTED_RESTART_COUNT restarts.
    spread_weight = 1 / FITTED_RESTART_COUNT - 1 / count
    sampled_spreads = _average_bands(bands[bins], spread[bins])
    sampled = _estimate_background(bands[bins], power[bins]) + spread_weight * sampled_spreads
    signal = sampled - sampled_spreads / FITTED_RESTART_COUNT
    mean_spreads = _average_bands(bands, spread)
    output_ratios = _estimate_background(bands, power) / mean_spreads + spread_weight
    return BandPowers(
        np.bincount(bands, spread),
        np.maximum(signal, MIN_SIGNAL_FRACTION * sampled).clip(0) / mean_spreads,
        np.maximum(output_ratios, 0),
    )


def estimate_missing_norm(
    restarts: Sequence[np.ndarray], mean: np.ndarray, variance: float
) -> float | None:
    """Estimate the L2 distance from `mean` to the signal; None if the signal has no lattice.

    Args:
        restarts: At least two distinct (*shape, channels) outputs of one size of FFN.
        mean: Their mean.
        variance: The squared norm of the sampling error in `mean`.
    """
    if (lattice := create_lattice(mean.shape[:-1])) is None:
        return None
    shared_errors = measure_bands(lattice, restarts, mean, variance).predict_errors()
    return math.sqrt(shared_errors.sum() + variance)
