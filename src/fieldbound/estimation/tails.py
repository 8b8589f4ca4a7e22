"""Extrapolations of the reference error: the L2 norm of what the largest model's output lacks.

Each is only roughly proportional to that error. A calibration weights them against each other.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fieldbound.estimation.cosine_tail import extrapolate_cosine_spectrum
from fieldbound.estimation.gap import ROUNDING_TOLERANCE, compute_l2_norm
from fieldbound.estimation.power_law import MIN_TERMS, POWER_LAW_FITS, extrapolate_log_linear

SPECTRUM_TAIL, COSINE_TAIL, RANKS_TAIL = "spectrum", "cosine", "ranks"
#: The tail that `periodogram` computes, which also needs the restarts.
PERIODOGRAM_TAIL = "periodogram"
#: The ladder's exponent is searched on this grid, with a prior at 1 for ladders of few rungs.
EXPONENTS = np.linspace(0.05, 6, 120)[:, None]
PRIOR_WEIGHT = 0.002
#: Errors decay faster than any power as d approaches n. This is the extra rate per unit of d/n.
SATURATION = 2.0


def _extrapolate_terms(
    terms: np.ndarray, retained_count: int, weights: np.ndarray, rounding: float
) -> list[float]:
    """Return the norm of the terms after the first `retained_count`, under each power-law fit."""
    energies = [
        extrapolate_log_linear(terms, retained_count, *fit) @ weights[retained_count:]
        for fit in POWER_LAW_FITS
    ]
    return [max(math.sqrt(energy), rounding) for energy in energies]


def extrapolate_fourier_spectrum(output: np.ndarray, parameter_count: int) -> list[float] | None:
    """Extrapolate the power of a sinc grid's outer square rings of frequencies up to Nyquist."""
    shape = output.shape[:-1]
    resolution = round(max(shape) * (parameter_count / output.size) ** (1 / len(shape)))
    retained_count = (min(resolution, max(shape)) - 1) // 2
    if retained_count < MIN_TERMS:
        return None
    rings = np.zeros(shape, np.int32)
    for frequencies in np.ix_(*(np.fft.fftfreq(length) * max(shape) for length in shape)):
        np.maximum(rings, np.abs(frequencies).round().astype(np.int32), out=rings)
    counts = np.bincount(rings.ravel())
    energy = np.zeros(len(counts))
    for channel in np.moveaxis(output, -1, 0):
        magnitude = np.abs(np.fft.fftn(channel, norm="ortho")).ravel()
        energy += np.bincount(rings.ravel(), np.square(magnitude, dtype=float))
    power = energy / counts
    return _extrapolate_terms(
        power[1:], retained_count, counts[1:], ROUNDING_TOLERANCE * compute_l2_norm(output)
    )


def extrapolate_singular_values(output: np.ndarray, parameter_count: int) -> list[float] | None:
    """Extrapolate a low-rank matrix's singular values, which taper to zero at full rank."""
    if output.ndim != 3 or output.shape[-1] != 1:
        return None
    full_rank, rank = min(output.shape[:2]), parameter_count // (sum(output.shape[:2]) + 1)
    if not MIN_TERMS <= rank <= full_rank:
        return None
    taper = 1 - np.arange(1, full_rank + 1) / (full_rank + 1)
    values = np.linalg.svd(output[..., 0].astype(float), compute_uv=False)
    return _extrapolate_terms(
        (values / taper) ** 2, rank, taper**2, ROUNDING_TOLERANCE * compute_l2_norm(output)
    )


#: A family may name one of these. Each takes a (*shape, channels) output and its parameter count,
#: and returns extrapolated L2 errors, or None if it does not apply to the output.
TAILS: dict[str, Callable[[np.ndarray, int], list[float] | None]] = {
    SPECTRUM_TAIL: extrapolate_fourier_spectrum,
    COSINE_TAIL: extrapolate_cosine_spectrum,
    RANKS_TAIL: extrapolate_singular_values,
}
#: The kinds of features that apply to one family only.
FAMILY_KINDS = {*TAILS, PERIODOGRAM_TAIL}


def extrapolate_family_tail(
    tail_name: str, output: np.ndarray, parameter_count: int
) -> tuple[str, list[float]] | None:
    """Return the name and the result of the entry of `TAILS` that applies to `output`, if any.

    Every grid names "spectrum". Its basis is detected from the output, because `compare` has no
    other record of it.
    """
    for name in (COSINE_TAIL, SPECTRUM_TAIL) if tail_name == SPECTRUM_TAIL else (tail_name,):
        if (errors := TAILS[name](output, parameter_count)) is not None:
            return name, errors
    return None


def extrapolate_ladder(
    ratios: Sequence[float], distances: Sequence[float], largest_ratio: float
) -> float:
    """Extrapolate any ladder's curve of squared errors, A r^-a exp(-2 r) at d/n = r.

    A model's squared distance to the largest is about the difference of their squared errors.

    Args:
        ratios: d/n of the smaller models.
        distances: Their L2 distances to the largest model, all positive.
        largest_ratio: d/n of the largest model.
    """
    smaller_ratios = np.array(ratios)
    # The curve is unknown past d = n, so a longer ladder is treated as one that ends there.
    saturation = SATURATION * min(largest_ratio, 1) * (1 - smaller_ratios / largest_ratio)
    growth = np.expm1(EXPONENTS * np.log(largest_ratio / smaller_ratios) + saturation)
    log_errors = 2 * np.log(distances) - np.log(growth)
    weights = smaller_ratios / smaller_ratios.sum()
    means = log_errors @ weights
    prior = PRIOR_WEIGHT * np.log(EXPONENTS[:, 0]) ** 2
    losses = (log_errors - means[:, None]) ** 2 @ weights + prior
    return math.exp(means[losses.argmin()] / 2)
