"""The reference error of a grid that has the cosine basis on at least one axis."""

import math
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from fieldbound.estimation.grid_bases import (
    CHUNK_SAMPLES,
    COSINE,
    SINC,
    compute_squared_errors,
    compute_vertex_counts,
    sample_lines,
    transform_lines,
)
from fieldbound.estimation.power_law import MIN_TERMS, POWER_LAW_FITS, extrapolate_whittle

#: An axis has the cosine basis if that leaves at most this fraction of sinc's out-of-band energy.
MAX_OUT_OF_BAND_FRACTION = 0.1
#: The L2 error of storing values in float32, as a fraction of their norm.
STORAGE_ROUNDING = 2.0**-25
#: That of a fit's float32 transforms, as a fraction of the norm of the centered values.
TRANSFORM_ROUNDING = 2.0**-23


def extrapolate_cosine_spectrum(output: np.ndarray, parameter_count: int) -> list[float] | None:
    """Extrapolate the power of a grid's outer square rings of coefficients in its own basis.

    Args:
        output: (*shape, channels) samples of the grid.
        parameter_count: The grid's, from which its vertex counts follow.

    Returns:
        One L2 norm for each of `POWER_LAW_FITS`, and one from a wide fit along each axis. None if
        no axis has the cosine basis or the grid is too small.
    """
    shape, longest = output.shape[:-1], max(output.shape[:-1])
    size = bisect_left(
        range(longest),
        parameter_count / output.shape[-1],
        key=lambda size: math.prod(compute_vertex_counts(shape, size)),
    )
    if (size - 1) // 2 < MIN_TERMS:
        return None
    vertex_counts = compute_vertex_counts(shape, size)
    bases = [_detect_basis(output, axis, count) for axis, count in enumerate(vertex_counts)]
    if COSINE not in bases:
        return None

    energy = np.zeros(shape)
    for channel in np.moveaxis(output, -1, 0):
        energy += _compute_energy(channel, bases)
    band = tuple(map(slice, vertex_counts))
    in_band, energy[band] = energy[band].copy(), 0
    # The output's out-of-band content is rounding or quantization error.
    variance = in_band.ravel()[1:].sum()
    noise = energy.sum() + STORAGE_ROUNDING**2 * in_band.sum() + TRANSFORM_ROUNDING**2 * variance

    # Rings assume that all axes have one slope. Extrapolating each axis separately does not, but
    # omits the coefficients that are out of band on several axes.
    axis_energy = 0.0
    for axis, length in enumerate(shape):
        marginal = np.moveaxis(in_band, axis, 0).reshape(vertex_counts[axis], -1).sum(1)
        axis_energy += _extrapolate_rings(marginal, (length,))[1]
    return np.sqrt(np.append(_extrapolate_rings(in_band, shape), axis_energy) + noise).tolist()


def _extrapolate_rings(in_band: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return each fit's prediction of the energy within `shape` and outside the array `in_band`."""
    retained_count = (in_band.shape[np.argmax(shape)] - 1) // 2
    if retained_count < MIN_TERMS:
        return np.zeros(len(POWER_LAW_FITS))
    # Coefficients 2k - 1 and 2k have frequency k in both bases.
    rings = np.zeros(shape, np.int32)
    for frequencies in np.ix_(*((np.arange(1, n + 1) // 2) * max(shape) / n for n in shape)):
        np.maximum(rings, frequencies.round().astype(np.int32), out=rings)
    counts, band_rings = np.bincount(rings.ravel()), rings[tuple(map(slice, in_band.shape))].ravel()
    band_counts = np.bincount(band_rings, minlength=len(counts))
    power = np.bincount(band_rings, in_band.ravel(), len(counts)) / band_counts.clip(1)
    predictions = [extrapolate_whittle(power[1:], retained_count, *fit) for fit in POWER_LAW_FITS]
    return np.array(predictions) @ (counts - band_counts)[1:]


def _detect_basis(output: np.ndarray, axis: int, vertex_count: int) -> str:
    if vertex_count == output.shape[axis]:  # both bases are complete
        return SINC
    lines = sample_lines(output, axis)
    sinc_error, cosine_error = (
        compute_squared_errors(lines, basis)[vertex_count] for basis in (SINC, COSINE)
    )
    return COSINE if cosine_error < MAX_OUT_OF_BAND_FRACTION * sinc_error else SINC


def _compute_energy(channel: np.ndarray, bases: Sequence[str]) -> np.ndarray:
    """Return the squared coefficients of one channel, transforming a few lines at a time."""
    coefficients = channel.astype(float)
    for axis, basis in enumerate(bases):
        lines = np.atleast_2d(np.moveaxis(coefficients, axis, -1))
        for chunk in np.array_split(lines, min(len(lines), math.ceil(lines.size / CHUNK_SAMPLES))):
            chunk[...] = transform_lines(chunk, basis)
    return np.square(coefficients, out=coefficients)
