"""Non-Cartesian MRI, through finufft."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from typing_extensions import override

from fieldbound.inverse.nufft import check_trajectory, compute_adjoint_nufft, compute_nufft
from fieldbound.inverse.operator import (
    apply_cpu_function,
    assign_interleaved_folds,
)
from fieldbound.inverse.operators.cartesian import CoilOperator


class NonCartesianSense(CoilOperator):
    """y = sum(maps * x * exp(-2 pi i k . (n - N // 2) / N)) / sqrt(pixel count).

    Measurements have shape (coils, *trajectory.shape[:-1]). At integer k they equal
    `CartesianSense`'s.

    Args:
        trajectory: (readouts, samples, axes) in cycles per field of view, in the order of the
            image's axes. With (frames, readouts, samples, axes), the image has a time axis.
        shape: The spatial shape of the image, without any time axis.
        maps: See `CoilOperator`.
    """

    def __init__(self, trajectory: Any, shape: Sequence[int], maps: Any = None) -> None:
        self.trajectory = torch.as_tensor(trajectory).cpu()
        check_trajectory(self.trajectory, shape)
        sample_shape = self.trajectory.shape[:-1]
        super().__init__(
            (*sample_shape[:-2], *shape), sample_shape, maps, None, len(sample_shape) == 3
        )
        self._frame_trajectories = self.trajectory.reshape(-1, *self.trajectory.shape[-3:])

    def _compute_nufft(self, coil_images: Tensor) -> Tensor:
        frames = coil_images.reshape(len(coil_images), -1, *self.spatial_shape).unbind(1)
        samples = [compute_nufft(*p) for p in zip(frames, self._frame_trajectories, strict=True)]
        return torch.stack(samples, 1).reshape(self.measurement_shape)

    def _compute_adjoint_nufft(self, samples: Tensor, oversampling: int = 1) -> Tensor:
        frames = samples.reshape(len(samples), -1, *samples.shape[-2:]).unbind(1)
        images = [
            compute_adjoint_nufft(frame, trajectory, self.spatial_shape, oversampling)
            for frame, trajectory in zip(frames, self._frame_trajectories, strict=True)
        ]
        return torch.stack(images, 1) if self.has_time_axis else images[0]

    @override
    def _apply_forward(self, image: Tensor) -> Tensor:
        coil_images = self._apply_maps(image)
        return apply_cpu_function(coil_images, self._compute_nufft, self._compute_adjoint_nufft)

    @override
    def _apply_adjoint(self, measurements: Tensor) -> Tensor:
        return self._combine_coils(
            apply_cpu_function(measurements, self._compute_adjoint_nufft, self._compute_nufft)
        )

    @override
    def _compute_normal_transfer(self, mask: Tensor) -> Tensor:
        # Toeplitz embedding: a convolution on a grid of twice the size replaces both NUFFTs.
        axes, size = self.spatial_axes, math.prod(self.spatial_shape)
        point_spread = self._compute_adjoint_nufft(mask, 2) / math.sqrt(size)
        return torch.fft.fftn(torch.fft.ifftshift(point_spread, axes), dim=axes).real

    @override
    def _assign_folds(self, fold_count: int) -> Tensor:
        """Hold out whole readouts in turn. The folds rotate from frame to frame."""
        if not self.has_time_axis:
            return assign_interleaved_folds(self.mask, 1, fold_count)
        folds = [assign_interleaved_folds(frame, 1, fold_count) for frame in self.mask.unbind(1)]
        return torch.stack([(frame + t) % fold_count for t, frame in enumerate(folds)], 1)
