"""Cartesian MRI with coil sensitivities (SENSE)."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from typing_extensions import override

from fieldbound.errors import InputError
from fieldbound.inverse.fourier import compute_centered_fft, compute_centered_ifft
from fieldbound.inverse.operator import NO_FOLD, LinearOperator, TensorMap, collapse_constant_axes
from fieldbound.inverse.operators.coil_filter import CoilFilter

#: The fully sampled center is never held out, up to this radius in cycles per sample.
MAX_CENTER_RADIUS = 0.1


class CoilOperator(LinearOperator):
    """The base of operators that weight a complex image by each coil's sensitivity.

    Attributes:
        maps: (coils, *spatial_shape), or None for one coil with a sensitivity of 1. With (sets,
            coils, *spatial_shape), the image's first axis is the set. All frames share these.
            With (sets, coils, frames, *spatial_shape), the frames are independent slices, and the
            image has no axis for a single set.
    """

    def __init__(
        self,
        lattice_shape: Sequence[int],
        sample_shape: Sequence[int],
        maps: Any,
        mask: Any,
        has_time_axis: bool,
    ) -> None:
        shape = tuple(lattice_shape)
        spatial_shape = shape[has_time_axis:]
        self.maps = None if maps is None else torch.as_tensor(maps).to(torch.complex64)
        actual = (1, *spatial_shape) if self.maps is None else tuple(self.maps.shape)
        leading = actual[: -len(spatial_shape)]
        self.has_independent_frames = has_time_axis and leading[2:] == shape[:1]
        has_valid_axes = len(leading) in (1, 2) or self.has_independent_frames
        if actual[len(leading) :] != spatial_shape or not has_valid_axes:
            raise InputError(
                f"maps must have shape (coils, *{spatial_shape}) or "
                f"(sets, coils, *{spatial_shape}); got {actual}"
            )
        set_count, coil_count = (1, *leading) if len(leading) == 1 else leading[:2]
        has_sets = len(leading) == 2 or set_count > 1
        super().__init__(
            (set_count, *shape) if has_sets else shape,
            (coil_count, *sample_shape),
            dtype=torch.complex64,
            channel_axis=0 if has_sets else None,
            mask=mask,
            has_time_axis=has_time_axis,
        )
        frame_axis = (-1,) * has_time_axis
        self._maps_shape = (*(set_count,) * has_sets, coil_count, *frame_axis, *spatial_shape)
        #: `CoilFilter`'s caches, by the tensor of maps. All restricted copies share them.
        self._map_panels: dict[Tensor | None, dict[tuple[int, ...], Tensor]] = {}
        if self.maps is not None:
            is_seen = (self.maps.reshape(self._maps_shape) != 0).any(-len(shape) - 1)
            self.support = is_seen.cpu().expand(self.shape).contiguous()

    def _apply_maps(self, image: Tensor) -> Tensor:
        if self.maps is None:
            return image[None]
        maps = self.maps.to(image.device).reshape(self._maps_shape)
        return maps * image if self.channel_axis is None else (maps * image[:, None]).sum(0)

    def _combine_coils(self, coil_images: Tensor) -> Tensor:
        if self.maps is None:
            return coil_images[0]
        maps = self.maps.to(coil_images.device).reshape(self._maps_shape)
        return (maps.conj() * coil_images).sum(-coil_images.ndim)

    @abstractmethod
    def _compute_normal_transfer(self, mask: Tensor) -> Tensor:
        """Return the `CoilFilter`'s transfer function, with the leading axes of `mask`."""

    @override
    def build_normal_operator(self) -> TensorMap:
        mask, shape = collapse_constant_axes(self.mask, [0]), self.spatial_shape
        transfer = self._compute_normal_transfer(mask)
        transfer = transfer if self.has_time_axis else transfer[:, None]
        maps = torch.ones(shape, dtype=self.dtype) if self.maps is None else self.maps
        frame_count = transfer.shape[1] if self.has_independent_frames else 1
        maps = maps.reshape(-1, len(self.mask), frame_count, *shape)
        return CoilFilter(maps, transfer, self._map_panels.setdefault(self.maps, {}))


class CartesianSense(CoilOperator):
    """y = mask * F(maps * x), with measurements of shape (coils, *mask.shape).

    Args:
        mask: Boolean, of the image's lattice shape, centered. True where k-space is sampled.
        maps: See `CoilOperator`.
        has_time_axis: Whether the first axis of `mask` and of the image is time.
    """

    def __init__(self, mask: Any, maps: Any = None, *, has_time_axis: bool = False) -> None:
        mask = torch.as_tensor(mask)
        super().__init__(mask.shape, mask.shape, maps, mask, has_time_axis)

    @override
    def _apply_forward(self, image: Tensor) -> Tensor:
        return compute_centered_fft(self._apply_maps(image), self.spatial_axes)

    @override
    def _apply_adjoint(self, measurements: Tensor) -> Tensor:
        return self._combine_coils(compute_centered_ifft(measurements, self.spatial_axes))

    @override
    def _compute_normal_transfer(self, mask: Tensor) -> Tensor:
        # A circulant filter commutes with the shifts, and needs no FFT along a full readout.
        return torch.fft.ifftshift(
            collapse_constant_axes(mask, self.spatial_axes), self.spatial_axes
        )

    @override
    def _assign_folds(self, fold_count: int) -> Tensor:
        """Hold out whole readouts, evenly over the distance from the center."""
        sampled = self.mask.any(0)
        if not self.has_time_axis:
            return _assign_frame_folds(sampled, fold_count)
        # The folds rotate from frame to frame, so that each line is held out in few frames.
        folds = [_assign_frame_folds(frame, fold_count).expand(frame.shape) for frame in sampled]
        return torch.stack(
            [torch.where(f == NO_FOLD, f, (f + t) % fold_count) for t, f in enumerate(folds)]
        )


def _assign_frame_folds(sampled: Tensor, fold_count: int) -> Tensor:
    """Return the broadcastable folds of one frame's boolean mask."""
    if not sampled.any():
        return torch.tensor(NO_FOLD)
    # Readouts may be truncated (partial echo), so a line is any row with the common profile.
    for axis in reversed(range(sampled.ndim)):
        others = [other for other in range(sampled.ndim) if other != axis]
        lines = sampled.any(axis, keepdim=True)
        profile = sampled.any(others, keepdim=True) if others else sampled
        is_contiguous = int(profile.flatten().diff().sum()) <= 2
        is_readout = is_contiguous and profile.float().mean() > 0.5
        is_separable = bool(others) and torch.equal(lines & profile, sampled)
        if is_readout and is_separable and (profile.all() or not lines.all()):
            sampled = lines
            break
    offsets = [(torch.arange(length) - length // 2) / length for length in sampled.shape]
    radius = torch.stack(torch.meshgrid(offsets, indexing="ij")).square().sum(0).sqrt()
    first_gap = float(torch.where(sampled, torch.inf, radius).min())
    center_radius = min(first_gap, MAX_CENTER_RADIUS, float(radius[sampled].median()))
    is_outer = sampled & (radius >= center_radius) & (radius > 0)
    folds = torch.full(sampled.shape, NO_FOLD)
    # Mirrored samples share a fold: in an image of smooth phase, each predicts the other.
    positions = (torch.nonzero(is_outer) - torch.tensor(sampled.shape) // 2).double()
    tie_break = (positions @ torch.tensor([1, 2**0.5, 3**0.5][: sampled.ndim]).double()).abs()
    keys = radius[is_outer].double() + 1e-9 * tie_break
    folds[is_outer] = keys.unique(return_inverse=True)[1] % fold_count
    return folds
