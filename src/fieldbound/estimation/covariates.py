"""Arrays that predict a reconstruction's error, computed from reconstructions alone.

Every array is (*lattice, channels) or (*lattice, 1). Covariates are yielded one at a time, so that
a large signal needs memory for only a few.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.ndimage import gaussian_filter

#: The standard deviations, in samples, of the filters whose removed detail may predict the error.
DETAIL_SCALES = (0.7, 2.0)
#: An energy is at least this fraction of its mean, so that its logarithm is finite.
MIN_ENERGY_FRACTION = 1e-3
#: A standardized covariate is clipped to this magnitude, which limits extrapolation.
MAX_STANDARD_SCORE = 3


def smooth_lattice(values: np.ndarray, scale: float) -> np.ndarray:
    """Return (*lattice, channels) values after a Gaussian filter along the lattice's axes."""
    return gaussian_filter(values, scale, axes=tuple(range(values.ndim - 1)), truncate=3)


def compute_details(output: np.ndarray) -> list[np.ndarray]:
    """Return what a Gaussian filter removes from `output`, for each of `DETAIL_SCALES`."""
    return [output - smooth_lattice(output, scale) for scale in DETAIL_SCALES]


def standardize_values(values: np.ndarray) -> np.ndarray:
    """Return clipped standard scores, which are zero for a constant."""
    scores = (values - values.mean()) / (float(values.std(dtype=float)) or 1)
    return scores.clip(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)


def standardize_energy(energy: np.ndarray) -> np.ndarray:
    """Return the standard scores of a non-negative array's logarithm."""
    return standardize_values(np.log(energy / (energy.mean() or 1) + MIN_ENERGY_FRACTION))


def iterate_mean_covariates(
    output: np.ndarray, details: Sequence[np.ndarray], others: Sequence[np.ndarray]
) -> Iterator[np.ndarray]:
    """Yield arrays of which a linear combination may approximate the signed error of `output`."""
    yield np.ones_like(output[..., :1])
    yield output - output.mean()
    yield from details
    for other in others:
        yield output - other


def iterate_variance_covariates(
    output: np.ndarray, details: Sequence[np.ndarray], others: Sequence[np.ndarray]
) -> Iterator[np.ndarray]:
    """Yield standard scores that may predict the logarithm of the error's local variance."""

    def compute_energy(values: np.ndarray) -> np.ndarray:
        return np.square(values / (np.abs(values).max() or 1)).mean(-1, keepdims=True)

    yield standardize_values(output)
    fine, coarse = map(compute_energy, details)
    for energy, scale in ((fine, 0.7), (fine, 2.5), (coarse, 1.2)):
        score = standardize_energy(smooth_lattice(energy, scale))
        yield score
    yield standardize_values(np.square(score))
    if others:
        energies = (compute_energy(output - other) for other in others)
        total = sum(energy / (energy.mean() or 1) for energy in energies)
        for scale in DETAIL_SCALES:
            yield standardize_energy(smooth_lattice(np.asarray(total), scale))
