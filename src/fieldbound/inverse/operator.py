"""The linear forward model that reconstructors and the error estimator share."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from fieldbound.errors import InputError
from fieldbound.startup import raise_mmap_threshold

MAX_AXIS_COUNT = 3
#: The fold index of an entry that is unmeasured, or is never held out.
NO_FOLD = -1

TensorMap = Callable[[Tensor], Tensor]

# Every application of an operator allocates and frees arrays of its measurements' size.
raise_mmap_threshold()


class LinearOperator(ABC):
    """A linear map from one image to its measurements, with unmeasured entries set to zero.

    A subclass implements `_apply_forward` and `_apply_adjoint`, which ignore `mask`. Both
    directions are differentiable, and run on the device of their argument.

    Attributes:
        shape: The image's shape: 1 to 3 lattice axes, and the channel axis if there is one.
        channel_axis: None, 0 or -1.
        axis_names: One letter for each lattice axis, such as "yx". Time is "t", and comes first.
        dtype: The image's type, float32 or complex64.
        measurement_shape: The shape of the measurements.
        measurement_dtype: Their type, float32 or complex64.
        mask: Boolean, of `measurement_shape`. True where an entry is measured.
        support: Boolean, of `shape`: outside it the image is zero by definition. Or None.
        has_independent_frames: Whether the time axis lists unrelated frames, such as slices.
    """

    support: Tensor | None = None
    has_independent_frames = False

    def __init__(
        self,
        shape: Sequence[int],
        measurement_shape: Sequence[int],
        *,
        dtype: torch.dtype = torch.float32,
        measurement_dtype: torch.dtype | None = None,
        channel_axis: int | None = None,
        mask: Any = None,
        has_time_axis: bool = False,
    ) -> None:
        if channel_axis not in (None, 0, -1):
            raise InputError(f"channel_axis must be None, 0 or -1; got {channel_axis!r}")
        self.shape = tuple(int(length) for length in shape)
        self.channel_axis = channel_axis
        axis_count = len(self.shape) - (channel_axis is not None)
        if not has_time_axis < axis_count <= MAX_AXIS_COUNT or min(self.shape) < 1:
            raise InputError(
                f"shape must have 1 to {MAX_AXIS_COUNT - has_time_axis} nonempty spatial axes"
                f"{' after the time axis' * has_time_axis}; "
                f"got {self.shape} with channel_axis={channel_axis}"
            )
        self.axis_names = "t" * has_time_axis + "zyx"[has_time_axis - axis_count :]
        self.dtype = dtype
        self.measurement_shape = tuple(int(length) for length in measurement_shape)
        self.measurement_dtype = measurement_dtype or dtype
        self.mask = self._broadcast_mask(True if mask is None else mask)
        if not self.mask.any():
            raise InputError("mask must have at least one measured entry; got none")

    @property
    def lattice_axes(self) -> tuple[int, ...]:
        """The negative indices of the image's axes, without the channel axis."""
        axes = tuple(range(-len(self.shape), 0))
        return {None: axes, 0: axes[1:], -1: axes[:-1]}[self.channel_axis]

    @property
    def lattice_shape(self) -> tuple[int, ...]:
        """The image's shape without the channel axis."""
        return tuple(self.shape[axis] for axis in self.lattice_axes)

    @property
    def has_time_axis(self) -> bool:
        """Whether the image is a series of frames."""
        return "t" in self.axis_names

    @property
    def time_axis(self) -> int | None:
        """The negative index of the image's time axis, or None if it has none."""
        return self.lattice_axes[0] if self.has_time_axis else None

    @property
    def spatial_axes(self) -> tuple[int, ...]:
        """The negative indices of the image's axes, without the channel axis and the time axis."""
        return self.lattice_axes[self.has_time_axis :]

    @property
    def spatial_shape(self) -> tuple[int, ...]:
        """The lengths of `spatial_axes`."""
        return tuple(self.shape[axis] for axis in self.spatial_axes)

    @abstractmethod
    def _apply_forward(self, image: Tensor) -> Tensor:
        """Return all measurements of `image`, without the mask."""

    @abstractmethod
    def _apply_adjoint(self, measurements: Tensor) -> Tensor:
        """Return the adjoint of `_apply_forward`."""

    def forward(self, image: Tensor) -> Tensor:
        """Return the measurements of an image of `shape`."""
        image = _convert_argument("image", image, self.shape, self.dtype)
        return self._apply_forward(image) * self.mask.to(image.device)

    def adjoint(self, measurements: Tensor) -> Tensor:
        """Return the adjoint of `forward`, for measurements of `measurement_shape`."""
        measurements = _convert_argument(
            "measurements", measurements, self.measurement_shape, self.measurement_dtype
        )
        return self._apply_adjoint(measurements * self.mask.to(measurements.device))

    def __call__(self, image: Tensor) -> Tensor:
        """Return `forward(image)`."""
        return self.forward(image)

    def A(self, image: Tensor) -> Tensor:
        """Apply `forward` as deepinv does: leading batch axes are kept."""
        return _map_batch(self.forward, image, len(self.shape))

    def A_adjoint(self, measurements: Tensor) -> Tensor:
        """Apply `adjoint` as deepinv does: leading batch axes are kept."""
        return _map_batch(self.adjoint, measurements, len(self.measurement_shape))

    def build_normal_operator(self) -> TensorMap:
        """Return a function for `adjoint(forward(image))`, which a subclass may accelerate."""
        return lambda image: self._apply_adjoint(self.forward(image))

    def restrict(self, mask: Tensor) -> Self:
        """Return a copy that measures only the entries in both `mask` and `self.mask`."""
        restricted = copy.copy(self)
        restricted.mask = self.mask & self._broadcast_mask(mask)
        return restricted

    def assign_folds(self, fold_count: int) -> Tensor:
        """Return each entry's cross-validation fold, or `NO_FOLD`, in `measurement_shape`."""
        folds = self._assign_folds(fold_count).expand(self.measurement_shape)
        return torch.where(self.mask & (folds < fold_count), folds, NO_FOLD)

    def _assign_folds(self, fold_count: int) -> Tensor:
        """Return broadcastable fold indices. By default, interleave rows of the first axis."""
        return assign_interleaved_folds(self.mask, 0, fold_count)

    def apply_support(self, image: Tensor) -> Tensor:
        """Return `image` with zeros outside `support`."""
        return image if self.support is None else image * self.support.to(image.device)

    def sample_noise(self, generator: torch.Generator) -> Tensor:
        """Return white Gaussian noise with E|n|^2 = 1 at the measured entries, on the CPU."""
        shape, dtype = self.measurement_shape, self.measurement_dtype
        return torch.randn(shape, dtype=dtype, generator=generator) * self.mask

    def _broadcast_mask(self, mask: Any) -> Tensor:
        mask = torch.as_tensor(mask).cpu().bool()
        try:
            return mask.broadcast_to(self.measurement_shape).contiguous()
        except RuntimeError:
            raise InputError(
                f"mask must broadcast to the measurements' shape {self.measurement_shape}; "
                f"got {tuple(mask.shape)}"
            ) from None


def assign_interleaved_folds(mask: Tensor, axis: int, fold_count: int) -> Tensor:
    """Assign the measured slices along `axis`, such as views or spokes, to the folds in turn."""
    is_measured = mask.movedim(axis, 0).reshape(mask.shape[axis], -1).any(1)
    shape = [1] * mask.ndim
    shape[axis] = -1
    return ((is_measured.cumsum(0) - 1) % fold_count).reshape(shape)


def assign_pixel_folds(shape: Sequence[int], channel_axis: int | None, fold_count: int) -> Tensor:
    """Assign a random half of the pixels to the folds. A pixel's channels share one fold."""
    shape = list(shape)
    if channel_axis is not None:
        shape[channel_axis] = 1
    order = torch.randperm(math.prod(shape), generator=torch.Generator().manual_seed(0))
    return order.reshape(shape) % (2 * fold_count)


def collapse_constant_axes(mask: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """Reduce to length 1 each of `axes` (by default all) along which `mask` is constant."""
    for axis in axes or range(mask.ndim):
        first = mask.narrow(axis, 0, 1)
        if bool((mask == first).all()):
            mask = first
    return mask


class _LinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, function: TensorMap, adjoint: TensorMap) -> Tensor:
        context.functions = adjoint, function
        return function(values.detach().cpu().resolve_conj().contiguous()).to(values.device)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return apply_cpu_function(gradient, *context.functions), None, None


def apply_cpu_function(values: Tensor, function: TensorMap, adjoint: TensorMap) -> Tensor:
    """Apply a linear function that runs outside torch, differentiably and from any device."""
    return _LinearFunction.apply(values, function, adjoint)


def _convert_argument(name: str, values: Any, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    values = torch.as_tensor(values)
    if values.shape != shape:
        raise InputError(f"{name} must have shape {shape}; got {tuple(values.shape)}")
    if values.is_complex() and not dtype.is_complex:
        raise InputError(f"{name} must be real for this operator; got {values.dtype}")
    return values.to(dtype)


def _map_batch(function: TensorMap, values: Tensor, axis_count: int) -> Tensor:
    if values.ndim <= axis_count:
        return function(values)
    return torch.stack([_map_batch(function, item, axis_count) for item in values])
