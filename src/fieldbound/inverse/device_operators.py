"""The measurement loss of many images at once, with no transfer between host and device."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from typing_extensions import override

from fieldbound.inverse.misfit import Misfit
from fieldbound.inverse.operator import LinearOperator, TensorMap
from fieldbound.inverse.operators.coil_filter import CoilFilter
from fieldbound.inverse.operators.external import CallableOperator
from fieldbound.inverse.operators.parallel_beam import ParallelBeam

#: The parallel beam's views are processed in chunks of about this many pixels times slices.
CHUNK_ELEMENT_COUNT = 2**22


class DeviceConstants(TorchFunctionMode):
    """A context in which each `host_tensor.to(device)` is copied once, and then reused.

    Operators fetch their constants this way in every call.
    """

    def __init__(self) -> None:
        super().__init__()
        #: Each copy is kept with its source, whose address must not be reused.
        self.copies: dict[Any, tuple[Tensor, Tensor]] = {}

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_move = function is Tensor.to and len(args) == 2 and isinstance(args[1], torch.device)
        if not is_move or kwargs or args[0].device == args[1]:
            return function(*args, **(kwargs or {}))
        source, device = args
        key = (source.data_ptr(), source.shape, source.stride(), source.dtype, source.is_conj())
        if key not in self.copies:
            self.copies[key] = source, source.to(device)
        return self.copies[key][1]


def has_device_form(operator: LinearOperator) -> bool:
    """Return whether `operator` is built in. A user's is only known to map one image on a CPU."""
    is_built_in = type(operator).__module__.startswith("fieldbound.")
    return is_built_in and not isinstance(operator, CallableOperator)


def _build_parallel_beam_normal(beam: ParallelBeam, device: torch.device) -> TensorMap:
    """Return A^T A for (images, *shape), with the interpolation weights of `ParallelBeam`."""
    row_count, column_count = beam.shape[-2:]
    # One masked detector on either side receives the pixels that miss the real ones.
    mask = beam.mask.reshape(len(beam.angles), -1, beam.detector_count)
    mask = torch.nn.functional.pad(mask, (1, 1)).mT[:, :, None].to(device)
    cosines, sines = (
        torch.tensor(function(beam.angles), dtype=torch.float32, device=device)[:, None, None]
        for function in (np.cos, np.sin)
    )
    rows, columns = (torch.arange(n, device=device) - (n - 1) / 2 for n in beam.shape[-2:])
    chunk_size = max(CHUNK_ELEMENT_COUNT // math.prod(beam.shape), 1)
    chunks = list(zip(*(t.split(chunk_size) for t in (cosines, sines, mask)), strict=True))

    def apply_normal(images: Tensor) -> Tensor:
        # (pixels, images, slices)
        pixels = images.reshape(len(images), -1, row_count * column_count).movedim(-1, 0)
        result = torch.zeros_like(pixels)
        for cosine, sine, is_measured in chunks:
            positions = (beam.center + 1 + columns * cosine - rows[:, None] * sine).flatten(1)
            detectors = torch.stack([positions.floor(), positions.floor() + 1])
            slopes = 1 / cosine.abs().maximum(sine.abs())[:, 0]
            weights = (1 - (detectors - positions).abs() * slopes).clamp(min=0) * slopes
            weights, is_measured = weights[..., None, None], is_measured.flatten(0, 1)
            offsets = torch.arange(0, len(is_measured), mask.shape[1], device=device)[:, None]
            indices = (detectors.long().clamp(0, mask.shape[1] - 1) + offsets).flatten()
            sinogram = pixels.new_zeros(len(is_measured), *pixels.shape[1:])
            sinogram.index_add_(0, indices, (weights * pixels).flatten(0, 2))
            gathered = (sinogram * is_measured).index_select(0, indices)
            result += (gathered.unflatten(0, detectors.shape) * weights).sum((0, 1))
        return result.movedim(0, -1).reshape(images.shape)

    return apply_normal


def _build_batched_normal(operator: LinearOperator, device: torch.device) -> TensorMap:
    """Return A^H A for (images, *shape), in torch operations alone."""
    if isinstance(operator, ParallelBeam):
        return _build_parallel_beam_normal(operator, device)
    normal = operator.build_normal_operator()
    return torch.vmap(normal.filter_with_torch if isinstance(normal, CoilFilter) else normal)


class BatchedMisfit(Misfit):
    """The `Misfit` of (images, *shape) on `device`, which needs neither a NUFFT nor a CPU kernel.

    `operator` must have a device form. `measurements` and `center` are on the CPU.
    """

    def __init__(
        self, operator: LinearOperator, measurements: Tensor, center: Tensor, device: torch.device
    ) -> None:
        super().__init__(operator, measurements, center, _build_batched_normal(operator, device))
        self.center, self.center_gradient = center.to(device), self.center_gradient.to(device)
        self.constants = DeviceConstants()

    @override
    def _compute_normal_product(self, offsets: Tensor) -> Tensor:
        with self.constants:
            return super()._compute_normal_product(offsets)
