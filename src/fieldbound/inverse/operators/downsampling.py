"""Downsampling by block means, for super-resolution."""

import math
from collections.abc import Sequence

from torch import Tensor
from typing_extensions import override

from fieldbound.errors import InputError
from fieldbound.inverse.operator import LinearOperator, assign_pixel_folds


class Downsampling(LinearOperator):
    """The mean over each block of `factor` pixels along every spatial axis of a real image."""

    def __init__(self, shape: Sequence[int], factor: int, *, channel_axis: int | None = None):
        if not isinstance(factor, int) or factor < 1:
            raise InputError(f"factor must be a positive integer; got {factor!r}")
        self.factor = factor
        reduced = [-(-length // factor) for length in shape]
        if channel_axis is not None:
            reduced[channel_axis] = shape[channel_axis]
        super().__init__(shape, reduced, channel_axis=channel_axis)
        if any(length % factor for length in self.spatial_shape):
            raise InputError(f"factor must divide each of {self.spatial_shape}; got {factor}")

    @override
    def _apply_forward(self, image: Tensor) -> Tensor:
        for axis in self.spatial_axes:
            image = image.unflatten(axis, (-1, self.factor)).mean(axis)
        return image

    @override
    def _apply_adjoint(self, measurements: Tensor) -> Tensor:
        image = measurements * (math.prod(self.measurement_shape) / math.prod(self.shape))
        for axis in self.spatial_axes:
            image = image.repeat_interleave(self.factor, axis)
        return image

    @override
    def _assign_folds(self, fold_count: int) -> Tensor:
        return assign_pixel_folds(self.measurement_shape, self.channel_axis, fold_count)
