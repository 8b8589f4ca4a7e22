"""Convolution with a known kernel."""

from collections.abc import Sequence
from typing import Any

import scipy.fft
import torch
from torch import Tensor
from typing_extensions import override

from fieldbound.errors import InputError
from fieldbound.inverse.operator import LinearOperator, assign_pixel_folds


def build_gaussian_kernel(std: float, axis_count: int) -> Tensor:
    """Return a Gaussian kernel that sums to 1, truncated at 4 `std` (in pixels)."""
    if not std > 0:
        raise InputError(f"the blur's standard deviation must be positive; got {std!r}")
    radius = int(4 * std + 0.5)
    offsets = torch.meshgrid([torch.arange(-radius, radius + 1)] * axis_count, indexing="ij")
    kernel = torch.exp(-torch.stack(offsets).square().sum(0) / (2 * std**2))
    return kernel / kernel.sum()


class Blur(LinearOperator):
    """y = `scipy.ndimage.convolve(x, kernel, mode="reflect")`, for each channel of a real image.

    Args:
        shape: The shape of the image and of the measurements.
        kernel: One axis for each spatial axis, with its origin at index K // 2.
        channel_axis: None, 0 or -1.
    """

    def __init__(self, shape: Sequence[int], kernel: Any, *, channel_axis: int | None = None):
        super().__init__(shape, shape, channel_axis=channel_axis)
        self.kernel = torch.as_tensor(kernel).to(self.dtype)
        if self.kernel.ndim != len(self.spatial_shape) or not self.kernel.isfinite().all():
            raise InputError(
                f"kernel must be finite with {len(self.spatial_shape)} axes; "
                f"got shape {tuple(self.kernel.shape)}"
            )
        # For each axis: the source index of each padded sample, and the first valid output.
        self._source_indices, self._starts = [], [size - 1 for size in self.kernel.shape]
        for length, size in zip(self.spatial_shape, self.kernel.shape, strict=True):
            padded_length = scipy.fft.next_fast_len(length + size - 1, real=True)
            indices = (torch.arange(padded_length) - (size - 1) // 2) % (2 * length)
            self._source_indices.append(torch.minimum(indices, 2 * length - 1 - indices))
        self._padded_shape = [len(indices) for indices in self._source_indices]
        transfer = torch.fft.rfftn(self.kernel, self._padded_shape)
        self._transfer = transfer[..., None] if channel_axis == -1 else transfer

    def _convolve_padded(self, values: Tensor, transfer: Tensor) -> Tensor:
        spectrum = torch.fft.rfftn(values, dim=self.spatial_axes) * transfer.to(values.device)
        return torch.fft.irfftn(spectrum, self._padded_shape, self.spatial_axes)

    def _crop_image(self, padded: Tensor) -> Tensor:
        for axis, start in zip(self.spatial_axes, self._starts, strict=True):
            padded = padded.narrow(axis, start, self.shape[axis])
        return padded

    @override
    def _apply_forward(self, image: Tensor) -> Tensor:
        for axis, indices in zip(self.spatial_axes, self._source_indices, strict=True):
            image = image.index_select(axis, indices.to(image.device))
        return self._crop_image(self._convolve_padded(image, self._transfer))

    @override
    def _apply_adjoint(self, measurements: Tensor) -> Tensor:
        shape = list(self.shape)
        for axis, length in zip(self.spatial_axes, self._padded_shape, strict=True):
            shape[axis] = length
        padded = measurements.new_zeros(shape)
        self._crop_image(padded).copy_(measurements)
        image = self._convolve_padded(padded, self._transfer.conj())
        for axis, indices in zip(self.spatial_axes, self._source_indices, strict=True):
            shape[axis] = self.shape[axis]
            image = image.new_zeros(shape).index_add(axis, indices.to(image.device), image)
        return image

    @override
    def _assign_folds(self, fold_count: int) -> Tensor:
        return assign_pixel_folds(self.shape, self.channel_axis, fold_count)
