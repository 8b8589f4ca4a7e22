"""Grid's two nested bases as orthonormal transforms, and the choice between them. NumPy only.

Along an axis of N samples, a grid of m vertices spans the first m functions of its basis:

    sinc     1, cos(2 pi t), sin(2 pi t), cos(4 pi t), ...
    cosine   1, t, t^2, cos(pi t), cos(2 pi t), ...

The cosines are those of the DCT-II. They have zero slope at both edges; t and t^2 supply the two
slopes, so a smooth signal's coefficients decay as k^-4 instead of k^-2.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import fft, fftpack

SINC, COSINE = "sinc", "cosine"
#: The maximum number of samples that are transformed at once, unless one line is longer.
CHUNK_SAMPLES = 2**20
#: The bases are compared at these vertex counts, as fractions of the axis length.
COMPARED_FRACTIONS = np.array([1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4])
#: The cosine basis is selected if it lowers the error by this much on average.
MIN_GAIN_DB = 0.05
#: Squared errors below this fraction of the signal's variance are float32 rounding.
ROUNDING_ENERGY = 1e-12
#: Opposite edges agree if the mean squared step across them is below this fraction of the mean.
FLAT_EDGE_FRACTION = 1e-3


def compute_vertex_counts(shape: Sequence[int], size: int) -> tuple[int, ...]:
    """Return the vertex count of each axis when the longest axis has `size` vertices."""
    return tuple(max(1, round(size * length / max(shape))) for length in shape)


def compute_polynomial_spectrum(length: int, start: int) -> np.ndarray:
    """Return the DCT-II coefficients `start`, `start + 2`, ... of a polynomial, up to a factor.

    The polynomial is t for an odd `start`, and (t - 1/2)^2 for an even one; its coefficients of
    the other parity are zero. `start` is at least 1.
    """
    angles = np.arange(start, length, 2) * (math.pi / (2 * length))
    return np.cos(angles) / np.sin(angles) ** 2


def transform_lines(lines: np.ndarray, basis: str) -> np.ndarray:
    """Return the float64 coefficients of (..., N) `lines` in the orthonormalized `basis`.

    The least-squares fit with m vertices retains exactly the first m coefficients.
    """
    lines, length = lines.astype(float), lines.shape[-1]
    if basis == SINC:
        # Unlike scipy.fft, fftpack returns real coefficients in the order of the basis.
        coefficients = fftpack.rfft(lines) / math.sqrt(length)
        coefficients[..., 1 : length - 1 + length % 2] *= math.sqrt(2)
        return coefficients
    coefficients = fft.dct(lines, norm="ortho")
    for start in range(1, min(3, length)):
        # Gram-Schmidt in closed form. The polynomial overlaps only the cosines of its own parity.
        cosines, weights = coefficients[..., start::2], compute_polynomial_spectrum(length, start)
        products, squares = _sum_suffixes(cosines * weights), _sum_suffixes(weights**2)
        residuals = cosines[..., :-1] - weights[:-1] * products[..., 1:] / squares[1:]
        cosines[..., 1:] = residuals * np.sqrt(squares[1:] / squares[:-1])
        cosines[..., 0] = products[..., 0] / math.sqrt(squares[0])
    return coefficients


def sample_lines(values: np.ndarray, axis: int) -> np.ndarray:
    """Return a fixed subset of the lines along `axis`, as (line_count, N) with zero means."""
    lines = np.moveaxis(values, axis, -1)
    line_count = math.prod(lines.shape[:-1])
    selected_count = min(line_count, math.ceil(CHUNK_SAMPLES / lines.shape[-1]))
    indices = np.random.default_rng(0).choice(line_count, selected_count, replace=False)
    selected = lines[np.unravel_index(indices, lines.shape[:-1])].astype(float)
    return selected - selected.mean(-1, keepdims=True)


def compute_squared_errors(lines: np.ndarray, basis: str) -> np.ndarray:
    """Return the (N,) squared errors of fitting (line_count, N) `lines` with 0, 1, ... vertices."""
    return _sum_suffixes(np.square(transform_lines(lines, basis)).sum(0))


def select_basis(values: np.ndarray, axis: int) -> str:
    """Return the basis that fits (*shape, channels) `values` better along `axis`.

    Comparing the errors detects a mismatch of the opposite edges' slopes as well as of their
    values, and does not depend on the signal's units or offset.
    """
    lines = sample_lines(values, axis)
    length = lines.shape[-1]
    if length < 3:
        return SINC
    edge_steps = np.diff(lines[:, [-2, -1, 0, 1]])
    if np.mean(edge_steps**2) <= FLAT_EDGE_FRACTION * np.mean(np.diff(lines) ** 2):
        return SINC
    # With an odd count, the sinc basis has both the sine and the cosine of each frequency.
    counts = np.unique(((COMPARED_FRACTIONS * length).astype(int) | 1).clip(3).clip(max=length - 1))
    sinc_errors, cosine_errors = (
        compute_squared_errors(lines, basis)[counts] + ROUNDING_ENERGY * np.sum(lines**2)
        for basis in (SINC, COSINE)
    )
    return COSINE if np.mean(10 * np.log10(sinc_errors / cosine_errors)) > MIN_GAIN_DB else SINC


def _sum_suffixes(values: np.ndarray) -> np.ndarray:
    return np.cumsum(values[..., ::-1], axis=-1)[..., ::-1]
