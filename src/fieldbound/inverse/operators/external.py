"""A user's forward model: a torch callable or a deepinv physics."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from typing_extensions import override

from fieldbound.errors import InputError
from fieldbound.inverse.operator import (
    LinearOperator,
    TensorMap,
    assign_interleaved_folds,
    assign_pixel_folds,
    collapse_constant_axes,
)

LINEARITY_TOLERANCE = 1e-3


class CallableOperator(LinearOperator):
    """A linear function written in torch, whose adjoint comes from autograd.

    Entries that are zero for every image count as unmeasured. Rows along the measurements' first
    axis are held out together, or single pixels if the measurements have the image's shape.
    """

    def __init__(
        self,
        function: TensorMap,
        shape: Sequence[int],
        *,
        dtype: torch.dtype = torch.float32,
        channel_axis: int | None = None,
    ) -> None:
        self.function = function
        generator = torch.Generator().manual_seed(0)
        first, second = torch.randn((2, *shape), dtype=dtype, generator=generator)
        try:
            with torch.enable_grad():
                output = function(first.clone().requires_grad_())
        except Exception as error:
            raise InputError(
                f"the operator must accept a {dtype} tensor of shape {tuple(shape)} that requires "
                f"a gradient; it raised {type(error).__name__}: {error}"
            ) from error
        if not isinstance(output, Tensor) or not output.requires_grad:
            raise InputError("the operator must be written in torch, so that autograd can trace it")
        output, other = output.detach(), function(second).detach()
        deviation = (function(first - 2 * second).detach() - output + 2 * other).norm()
        if not deviation < LINEARITY_TOLERANCE * output.norm():
            raise InputError("the operator must be linear, finite and not zero; it failed the test")
        super().__init__(
            shape,
            output.shape,
            dtype=dtype,
            measurement_dtype=torch.complex64 if output.is_complex() else torch.float32,
            channel_axis=channel_axis,
            mask=(output != 0) | (other != 0),
        )

    @override
    def _apply_forward(self, image: Tensor) -> Tensor:
        return self.function(image).to(self.measurement_dtype)

    @override
    def _apply_adjoint(self, measurements: Tensor) -> Tensor:
        with torch.enable_grad():
            image = measurements.new_zeros(self.shape, dtype=self.dtype, requires_grad=True)
            return torch.autograd.grad(
                self._apply_forward(image),
                image,
                measurements,
                create_graph=measurements.requires_grad,
            )[0]

    @override
    def _assign_folds(self, fold_count: int) -> Tensor:
        if self.measurement_shape != self.shape:
            return assign_interleaved_folds(self.mask, 0, fold_count)
        return self._assign_entry_folds(fold_count)

    def _assign_entry_folds(self, fold_count: int) -> Tensor:
        """Hold out single entries, or whole lines if the mask consists of lines."""
        shape = self.mask.shape if self.mask.all() else collapse_constant_axes(self.mask).shape
        return assign_pixel_folds(shape, self.channel_axis, fold_count)


class DeepinvOperator(CallableOperator):
    """A deepinv physics. `shape` is (channels, *spatial); no tensor here has a batch axis."""

    def __init__(self, physics: Any, shape: Sequence[int], dtype: torch.dtype = torch.float32):
        self.physics = physics
        super().__init__(
            lambda image: physics.A(image[None])[0], shape, dtype=dtype, channel_axis=0
        )

    @override
    def _assign_folds(self, fold_count: int) -> Tensor:
        return self._assign_entry_folds(fold_count)


def wrap_operator(operator: Any, shape: Sequence[int] | None = None) -> LinearOperator:
    """Return a `LinearOperator` for one of ours, a deepinv physics or a torch callable.

    Args:
        operator: Its optional attributes `shape`, `dtype` and `channel_axis` describe the image.
        shape: The image's shape, if `operator` has no `shape`. For deepinv, (channels, *spatial).
    """
    if isinstance(operator, LinearOperator):
        return operator
    shape = shape or getattr(operator, "shape", None)
    if shape is None:
        raise InputError("the operator needs the image's shape; set its `shape` or pass shape=")
    is_complex = getattr(getattr(operator, "dtype", None), "is_complex", False)
    dtype = torch.complex64 if is_complex else torch.float32
    if hasattr(operator, "A") and hasattr(operator, "A_adjoint"):
        return DeepinvOperator(operator, shape, dtype)
    channel_axis = getattr(operator, "channel_axis", None)
    return CallableOperator(operator, shape, dtype=dtype, channel_axis=channel_axis)
