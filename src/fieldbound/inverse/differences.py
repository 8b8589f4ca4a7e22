"""First and second finite differences, and the sparsity penalty on them."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fieldbound.inverse.operator import LinearOperator
from fieldbound.models.compiled import compile_kernel

SECOND_ORDER_WEIGHT = 0.6
#: The factor of second differences in time, relative to that of first differences in time.
ACCELERATION_WEIGHT = 1.2
MAX_TAP_COUNT, MAX_REACH = 4, 2
#: Added to each squared magnitude over the threshold, so that the penalty is differentiable.
SMOOTHING = 1e-6
NEWTON_STEP_COUNT = 3


@compile_kernel
def _evaluate_penalty(squares: np.ndarray, count: int, threshold: np.float32) -> np.float32:
    """Return the penalty of `count` squared magnitudes. Replace each with slope over magnitude."""
    one, two, total = np.float32(1), np.float32(2), np.float32(0)
    for x in range(count):
        magnitude = np.sqrt(squares[x] / (threshold * threshold) + np.float32(SMOOTHING))
        root = np.sqrt(magnitude + one)
        for _ in range(NEWTON_STEP_COUNT):
            square = root * root
            root -= root * (root * (square - magnitude) - one) / (two * root * square + one)
        total += two * (root - one) + (one - one / (root * root)) / two
        squares[x] = one / (threshold * magnitude * root)
    return threshold * total


@compile_kernel
def _map_differences(
    image: np.ndarray,
    dual: np.ndarray,
    offsets: np.ndarray,
    coefficients: np.ndarray,
    threshold: float,
) -> tuple[np.ndarray, float]:
    """Return D^T (z - u) after ADMM's updates of z and of `dual` (u).

    `image` is (channels, Z, Y, X, parts), with 2 parts if it is complex and otherwise 1.
    With an empty `dual`, return the gradient and the value of `compute_penalty` instead.
    D is periodic, so that D^T D is circulant. Differences that wrap around are not penalized.
    """
    depth, height, width, part_count = image.shape[1:]
    channel_count, plane_rows = len(image) * part_count, depth * height
    is_shrinking, penalty, pitch = len(dual) > 0, 0.0, width + MAX_REACH
    # Each row repeats its first values at its end. Unsigned indices need no test of their sign.
    padded = np.empty(channel_count * depth * height * pitch, np.float32)
    rows, output = image.reshape(-1, width * part_count), np.zeros(len(padded), np.float32)
    for row in range(len(rows)):
        start = np.uint64((row + row // plane_rows * plane_rows * (part_count - 1)) * pitch)
        imaginary_start = start + np.uint64(plane_rows * pitch)
        if part_count == 1:
            for u in range(np.uint64(width)):
                padded[start + u] = rows[row, u]
        else:
            for u in range(np.uint64(width)):
                padded[start + u] = rows[row, u + u]
                padded[imaginary_start + u] = rows[row, u + u + np.uint64(1)]
    for row in range(channel_count * plane_rows):
        for x in range(width, pitch):
            padded[row * pitch + x] = padded[row * pitch + x % width]
    values, fraction = np.empty((channel_count, width), np.float32), np.empty(width, np.float32)
    starts = np.empty((channel_count, MAX_TAP_COUNT), np.uint64)
    one, two, scale = np.float32(1), np.float32(2), np.float32(1 / threshold**2)
    for z, y, band in np.ndindex(depth, height, len(offsets)):
        for tap in range(MAX_TAP_COUNT):
            k, j = z + offsets[band, tap, 0], y + offsets[band, tap, 1]
            k, j = k if k < depth else k % depth, j if j < height else j % height
            for c in range(channel_count):
                starts[c, tap] = ((c * depth + k) * height + j) * pitch + offsets[band, tap, 2]
        w0, w1 = coefficients[band, 0], coefficients[band, 1]
        w2, w3 = coefficients[band, 2], coefficients[band, 3]
        for x in range(width):
            fraction[x] = 0
        for c in range(channel_count):
            s0, s1, s2, s3 = starts[c, 0], starts[c, 1], starts[c, 2], starts[c, 3]
            for u in range(np.uint64(width)):
                value = w0 * padded[s0 + u] + w1 * padded[s1 + u]
                value += w2 * padded[s2 + u] + w3 * padded[s3 + u]
                values[c, u] = value + dual[z, y, band, c, u] if is_shrinking else value
                fraction[u] += values[c, u] * values[c, u]
        # The last tap is the furthest along every axis.
        is_inside = z + offsets[band, -1, 0] < depth and y + offsets[band, -1, 1] < height
        count = max(width - offsets[band, -1, 2], 0) if is_inside else 0
        if is_shrinking:
            for x in range(width):
                # Chartrand's p-shrinkage with p = 1/2 removes (threshold / |value|)^1.5.
                inverse = one / np.sqrt(max(fraction[x] * scale, one))
                fraction[x] = inverse * np.sqrt(inverse)
        else:
            penalty += _evaluate_penalty(fraction, count, np.float32(threshold))
        for x in range(count, width):
            fraction[x] = 0
        for c in range(channel_count):
            for x in range(width):
                removed = values[c, x] * fraction[x]
                if is_shrinking:
                    dual[z, y, band, c, x] = removed
                values[c, x] = values[c, x] - two * removed if is_shrinking else removed
            for tap in range(MAX_TAP_COUNT):
                weight, start = coefficients[band, tap], starts[c, tap]
                for u in range(np.uint64(width if weight != 0 else 0)):
                    output[start + u] += weight * values[c, u]
    for row in range(channel_count * plane_rows):
        for x in range(width, pitch):
            output[row * pitch + x % width] += output[row * pitch + x]
    result = np.empty(rows.shape, np.float32)
    for row in range(len(rows)):
        start = np.uint64((row + row // plane_rows * plane_rows * (part_count - 1)) * pitch)
        imaginary_start = start + np.uint64(plane_rows * pitch)
        if part_count == 1:
            for u in range(np.uint64(width)):
                result[row, u] = output[start + u]
        else:
            for u in range(np.uint64(width)):
                result[row, u + u] = output[start + u]
                result[row, u + u + np.uint64(1)] = output[imaginary_start + u]
    return result, penalty


def to_planes(image: Tensor, channel_axis: int | None) -> Tensor:
    """Return real (planes, *spatial): each channel's real part and, if any, imaginary part."""
    channels = image[None] if channel_axis is None else image.movedim(channel_axis, 0)
    if not image.is_complex():
        return channels
    return torch.view_as_real(channels.resolve_conj()).movedim(-1, 1).flatten(0, 1)


def from_planes(planes: Tensor, channel_axis: int | None, is_complex: bool) -> Tensor:
    """Return the inverse of `to_planes`."""
    channels = torch.complex(planes[0::2], planes[1::2]) if is_complex else planes
    return channels[0] if channel_axis is None else channels.movedim(0, channel_axis)


def expand_channels(values: Tensor, operator: LinearOperator) -> Tensor:
    """Make an array of the operator's spatial shape broadcast against its images."""
    return values[..., None] if operator.channel_axis == -1 else values


def compute_laplacian_transfer(shape: Sequence[int]) -> Tensor:
    """Return the transfer function of the first differences' D^T D, unshifted."""
    terms = [2 - 2 * torch.cos(2 * math.pi * torch.fft.fftfreq(length)) for length in shape]
    terms = [term if len(term) > 2 else 0 * term for term in terms]
    return torch.stack(torch.meshgrid(terms, indexing="ij")).sum(0)


class FiniteDifferences:
    """The operator D: all first and second differences along an image's lattice axes.

    Args:
        lattice_shape: The image's shape without the channel axis.
        channel_axis: None, 0 or -1.
        value_weight: If positive, D also holds the image itself with this factor.
        temporal_weight: The factor of differences along the first axis, if that is time.

    Attributes:
        gram_transfer: The transfer function of D^T D, unshifted. It has a time axis only if D
            couples the frames.
    """

    def __init__(
        self,
        lattice_shape: Sequence[int],
        channel_axis: int | None,
        value_weight: float = 0.0,
        temporal_weight: float | None = None,
    ) -> None:
        self.channel_axis = channel_axis
        self._volume_shape = (1,) * (3 - len(lattice_shape)) + tuple(lattice_shape)
        spatial_shape = lattice_shape[temporal_weight is not None :]
        first_axis = 3 - len(spatial_shape)
        axes = [axis for axis in range(first_axis, 3) if self._volume_shape[axis] > 2]
        steps, origin = np.eye(3, dtype=np.int64), np.zeros(3, np.int64)
        first_order, mixed = np.array([-1.0, 1, 0, 0]), np.array([1.0, -1, -1, 1])
        # Each band is (first step, second step, coefficients), with taps at both and at their sum.
        bands = [(steps[axis], origin, first_order) for axis in axes]
        for a, b in itertools.combinations_with_replacement(axes, 2):
            factor = SECOND_ORDER_WEIGHT * (1 if a == b else math.sqrt(2))
            bands.append((steps[a], steps[b], factor * mixed))
        laplacian = compute_laplacian_transfer(spatial_shape)
        self.gram_transfer = (
            laplacian + (SECOND_ORDER_WEIGHT * laplacian).square() + value_weight**2
        )
        if value_weight:
            bands.append((origin, origin, np.array([value_weight, 0, 0, 0])))
        if temporal_weight:
            step, weight = steps[first_axis - 1], temporal_weight
            bands.append((step, origin, weight * first_order))
            bands.append((step, step, weight * ACCELERATION_WEIGHT * mixed))
            bands += [(step, steps[axis], weight * SECOND_ORDER_WEIGHT * mixed) for axis in axes]
            temporal = 2 - 2 * torch.cos(2 * math.pi * torch.fft.fftfreq(lattice_shape[0]))
            temporal = temporal.reshape(-1, *[1] * len(spatial_shape))
            factors = 1 + ACCELERATION_WEIGHT**2 * temporal + SECOND_ORDER_WEIGHT**2 * laplacian
            self.gram_transfer = self.gram_transfer + weight**2 * temporal * factors
        offsets = [[origin, first, second, first + second] for first, second, _ in bands]
        self._offsets = np.array(offsets, np.int64).reshape(-1, MAX_TAP_COUNT, 3)
        self._coefficients = np.array([taps for *_, taps in bands], np.float32).reshape(
            -1, MAX_TAP_COUNT
        )

    def create_dual(self, image: Tensor) -> np.ndarray:
        """Return the initial value of ADMM's dual variable."""
        plane_count = len(to_planes(image, self.channel_axis))
        depth, height, width = self._volume_shape
        return np.zeros((depth, height, len(self._offsets), plane_count, width), np.float32)

    def shrink_differences(self, image: Tensor, dual: np.ndarray, threshold: float) -> Tensor:
        """Update `dual` in place, and return the regularizer's part of the next right-hand side."""
        return self._run_kernel(image, dual, threshold)[0]

    def _run_kernel(
        self, image: Tensor, dual: np.ndarray, threshold: float
    ) -> tuple[Tensor, float]:
        axis, dtype = self.channel_axis, torch.complex64 if image.is_complex() else torch.float32
        channels = image[None] if axis is None else image.movedim(axis, 0)
        values = channels.to(dtype).contiguous().numpy(force=True)
        volume = values.view(np.float32).reshape(len(values), *self._volume_shape, -1)
        rows, value = _map_differences(volume, dual, self._offsets, self._coefficients, threshold)
        result = torch.from_numpy(rows.view(values.dtype).reshape(values.shape)).to(image.device)
        return result[0] if axis is None else result.movedim(0, axis), value

    def linearize_penalty(self, image: Tensor, threshold: float) -> Tensor:
        """Return a scalar with the value and the gradient of `compute_penalty`, from the kernel."""
        empty_dual = np.empty((0,) * 5, np.float32)
        gradient, value = self._run_kernel(image.detach(), empty_dual, threshold)
        return value + (gradient.conj() * (image - image.detach())).real.sum()

    def compute_penalty(self, image: Tensor, threshold: float) -> Tensor:
        """Return the penalty of `shrink_differences`: |d| near 0, and sqrt|d| far away."""
        volume = to_planes(image, self.channel_axis).reshape(-1, *self._volume_shape) / threshold
        total = volume.new_zeros(())
        for offsets, coefficients in zip(self._offsets, self._coefficients, strict=True):
            lengths = np.array(self._volume_shape) - offsets.max(0)
            terms = [
                float(weight) * volume[(slice(None), *map(slice, offset, offset + lengths))]
                for offset, weight in zip(offsets, coefficients, strict=True)
                if weight != 0
            ]
            magnitude = (sum(terms[1:], terms[0]).square().sum(0) + SMOOTHING).sqrt()
            with torch.no_grad():
                # Newton's method for the input of the shrinkage: root^2 - 1 / root = magnitude.
                root = (magnitude + 1).sqrt()
                for _ in range(NEWTON_STEP_COUNT):
                    root -= (root.square() - 1 / root - magnitude) / (2 * root + root**-2)
                value = 2 * (root - 1) + (1 - root**-2) / 2
            # The derivative with respect to the magnitude is 1 / root.
            total = total + (value + (magnitude - magnitude.detach()) / root).sum()
        return threshold * total
