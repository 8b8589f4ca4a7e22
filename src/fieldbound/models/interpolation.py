"""Linear, sinc and cosine interpolation, at scattered points and along one axis of a lattice."""

import math
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import torch
from scipy.linalg import solve_banded
from torch import Tensor
from torch.nn.functional import grid_sample, pad

from fieldbound.estimation.grid_bases import COSINE, SINC, compute_polynomial_spectrum
from fieldbound.models.backends import is_accelerator
from fieldbound.models.interpolation_kernels import accumulate_interpolation

LINEAR = "linear"


class Interpolation(Protocol):
    """A linear map from the vertices of one axis to its samples."""

    def compute_weights(self, coordinates: Tensor, vertex_count: int, length: int) -> Tensor:
        """Return the (m, vertex_count) weights at (m,) coordinates in [0, 1].

        The first of the axis's `length` samples is at 0, and the last is at 1.
        """

    def upsample_values(self, values: Tensor, length: int) -> Tensor:
        """Interpolate (..., vertex_count) values to (..., length) samples."""

    def solve_least_squares(self, samples: Tensor, vertex_count: int) -> Tensor:
        """Return the (..., vertex_count) values whose upsampling is nearest to `samples`."""


def _compute_linear_taps(coordinates: Tensor, vertex_count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the vertex indices on both sides of each coordinate, and the upper one's weight."""
    position = coordinates * (vertex_count - 1)
    lower = position.long().clamp(0, max(vertex_count - 2, 0))
    return lower, (lower + 1).clamp(max=vertex_count - 1), position - lower


class _CompiledMultilinear(torch.autograd.Function):
    """Multilinear interpolation for float32 on a CPU, with no gradient for the points."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, points: Tensor) -> Tensor:
        ctx.shape, ctx.points = values.shape, points.contiguous().numpy()
        output = values.new_zeros(len(points), values.shape[-1])
        table = values.detach().contiguous().flatten(0, -2).numpy()
        accumulate_interpolation(table, np.array(ctx.shape[:-1]), ctx.points, output.numpy(), False)
        return output

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        gradient = upstream.new_zeros(ctx.shape)
        table = gradient.flatten(0, -2).numpy()
        vertex_counts = np.array(ctx.shape[:-1])
        accumulate_interpolation(
            table, vertex_counts, ctx.points, upstream.contiguous().numpy(), True
        )
        return gradient, None


def interpolate_multilinear(values: Tensor, points: Tensor) -> Tensor:
    """Interpolate (*vertices, features) values that span the unit cube at (m, axes) points."""
    is_supported = values.dtype == points.dtype == torch.float32 and not points.requires_grad
    if is_supported and not is_accelerator(points.device):
        return _CompiledMultilinear.apply(values, points)
    if points.shape[1] == 1:  # grid_sample accepts only 2-D and 3-D inputs
        values, points = values[:, None], points.expand(-1, 2)
    grid = (2 * points.flip(1) - 1).view(*(1,) * points.shape[1], *points.shape)
    planes = values.movedim(-1, 0)[None]
    return grid_sample(planes, grid, padding_mode="border", align_corners=True)[0].flatten(1).T


class Linear:
    """Piecewise linear interpolation, with the outer vertices on the outer samples."""

    @staticmethod
    def compute_weights(coordinates: Tensor, vertex_count: int, length: int) -> Tensor:
        """Return the (m, vertex_count) hat functions at (m,) coordinates."""
        return interpolate_multilinear(
            torch.eye(vertex_count).to(coordinates), coordinates[:, None]
        )

    @staticmethod
    def upsample_values(values: Tensor, length: int) -> Tensor:
        """Interpolate (..., vertex_count) values to (..., length) samples."""
        coordinates = torch.linspace(0, 1, length, dtype=torch.float64, device=values.device)
        lower, upper, weight = _compute_linear_taps(coordinates, values.shape[-1])
        return torch.lerp(values[..., lower], values[..., upper], weight.to(values.dtype))

    @staticmethod
    def solve_least_squares(samples: Tensor, vertex_count: int) -> Tensor:
        """Solve the normal equations, which are tridiagonal for hat functions."""
        if vertex_count == 1:
            return samples.mean(-1, keepdim=True)
        rows = samples.reshape(-1, samples.shape[-1]).T.double().cpu()
        coordinates = torch.linspace(0, 1, len(rows), dtype=torch.float64)
        lower, upper, weight = _compute_linear_taps(coordinates, vertex_count)
        moments = rows.new_zeros(vertex_count, rows.shape[1])
        moments.index_add_(0, lower, rows * (1 - weight)[:, None])
        moments.index_add_(0, upper, rows * weight[:, None])
        diagonal = np.bincount(lower, (1 - weight) ** 2, vertex_count)
        diagonal += np.bincount(upper, weight**2)
        off_diagonal = np.bincount(lower, weight * (1 - weight), vertex_count)
        bands = [np.roll(off_diagonal, 1), diagonal, off_diagonal]
        solution = solve_banded((1, 1), bands, moments.numpy())
        return torch.from_numpy(solution.T).reshape(*samples.shape[:-1], vertex_count).to(samples)


class Sinc:
    """Periodic band-limited interpolation, with the first vertex on the first sample."""

    @staticmethod
    def compute_weights(coordinates: Tensor, vertex_count: int, length: int) -> Tensor:
        """Return the (m, vertex_count) Dirichlet kernels at (m,) coordinates."""
        frequencies = torch.arange(vertex_count // 2 + 1, device=coordinates.device)
        cycles = torch.outer(coordinates * (length - 1) / length, frequencies)
        return torch.fft.irfft(torch.exp(-2j * math.pi * cycles), vertex_count)

    @staticmethod
    def upsample_values(values: Tensor, length: int) -> Tensor:
        """Zero-pad the spectrum of (..., vertex_count) values to `length`."""
        return _resample_periodic(values, length, nyquist_gain=0.5)

    @staticmethod
    def solve_least_squares(samples: Tensor, vertex_count: int) -> Tensor:
        """Truncate the spectrum of (..., length) samples to `vertex_count`."""
        return _resample_periodic(samples, vertex_count, nyquist_gain=2.0)


def _resample_periodic(values: Tensor, length: int, nyquist_gain: float) -> Tensor:
    if length == values.shape[-1]:
        return values
    coarse_length = min(length, values.shape[-1])
    gain = values.new_ones(coarse_length // 2 + 1)
    # An even grid holds its highest frequency in one bin, which a finer one splits in two.
    if coarse_length % 2 == 0:
        gain[-1] = nyquist_gain
    spectrum = torch.fft.rfft(values, norm="forward")[..., : len(gain)] * gain
    return torch.fft.irfft(spectrum, length, norm="forward")


class Cosine:
    """Interpolation without wrap-around, in the cosine basis of `grid_bases`.

    The values are the inverse DCT of the coefficients, so they approximate the signal at the
    centers of equal cells. The last two coefficients multiply the parts of t and t^2 that are
    orthogonal to the retained cosines. Upsampling is therefore an isometry up to a factor, and the
    least-squares solution is its adjoint. Between samples, the field is the cosine series of its
    samples.
    """

    @staticmethod
    def compute_weights(coordinates: Tensor, vertex_count: int, length: int) -> Tensor:
        """Return the (m, vertex_count) weights at (m,) coordinates, in O(m * length) time."""
        angles = (coordinates.double() * (length - 1) + 0.5) * (math.pi / length)
        cosines = torch.outer(angles, torch.arange(length).to(angles)).cos().to(coordinates.dtype)
        coefficients = _project_spectrum(cosines, vertex_count)
        return _compute_inverse_dct(coefficients) / vertex_count

    @staticmethod
    def upsample_values(values: Tensor, length: int) -> Tensor:
        """Interpolate (..., vertex_count) values to (..., length) samples."""
        vertex_count = values.shape[-1]
        if length == vertex_count:
            return values
        coefficients = _compute_dct(values)
        spectrum = pad(coefficients, (0, length - vertex_count))
        for index, weights in _iterate_polynomial_terms(vertex_count, length, values):
            spectrum[..., index::2] = coefficients[..., index, None] * weights
        return _compute_inverse_dct(spectrum)

    @staticmethod
    def solve_least_squares(samples: Tensor, vertex_count: int) -> Tensor:
        """Project (..., length) samples orthogonally onto the first `vertex_count` functions."""
        if vertex_count == samples.shape[-1]:
            return samples
        return _compute_inverse_dct(_project_spectrum(_compute_dct(samples), vertex_count))


def _iterate_polynomial_terms(
    vertex_count: int, length: int, like: Tensor
) -> Iterator[tuple[int, Tensor]]:
    """Yield each polynomial term's index, and its unit-norm DCT coefficients at `index::2`."""
    for index in range(max(vertex_count - 2, 1), vertex_count):
        weights = compute_polynomial_spectrum(length, index)
        yield index, torch.from_numpy(weights / np.linalg.norm(weights)).to(like)


def _project_spectrum(spectrum: Tensor, vertex_count: int) -> Tensor:
    """Reduce (..., length) DCT coefficients to the (..., vertex_count) of the cosine basis."""
    coefficients = spectrum[..., :vertex_count].clone()
    for index, weights in _iterate_polynomial_terms(vertex_count, spectrum.shape[-1], spectrum):
        coefficients[..., index] = (spectrum[..., index::2] * weights).sum(-1)
    return coefficients


def _compute_twiddle_factors(like: Tensor) -> Tensor:
    length = like.shape[-1]
    frequencies = torch.arange(length // 2 + 1, dtype=like.dtype, device=like.device)
    return torch.exp(frequencies * (-0.5j * math.pi / length))


def _compute_dct(samples: Tensor) -> Tensor:
    """Return mean(x[n] cos(pi k (n + 1/2) / N)) along the last axis, by Makhoul's algorithm."""
    reordered = torch.cat([samples[..., ::2], samples[..., 1::2].flip(-1)], -1)
    spectrum = torch.fft.rfft(reordered, norm="forward") * _compute_twiddle_factors(samples)
    upper_half = -spectrum.imag[..., 1 : (samples.shape[-1] + 1) // 2].flip(-1)
    return torch.cat([spectrum.real, upper_half], -1)


def _compute_inverse_dct(coefficients: Tensor) -> Tensor:
    """Return c[0] + 2 sum(c[k] cos(pi k (n + 1/2) / N)), the inverse of `_compute_dct`."""
    length = coefficients.shape[-1]
    even_count = (length + 1) // 2
    imaginary = pad(-coefficients[..., even_count:].flip(-1), (1, 0))
    spectrum = torch.complex(coefficients[..., : length // 2 + 1], imaginary)
    spectrum = spectrum * _compute_twiddle_factors(coefficients).conj()
    reordered = torch.fft.irfft(spectrum, length, norm="forward")
    samples = torch.empty_like(reordered)
    samples[..., ::2] = reordered[..., :even_count]
    samples[..., 1::2] = reordered[..., even_count:].flip(-1)
    return samples


INTERPOLATIONS: dict[str, Interpolation] = {SINC: Sinc(), COSINE: Cosine(), LINEAR: Linear()}
