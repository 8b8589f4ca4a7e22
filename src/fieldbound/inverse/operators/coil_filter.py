"""The normal operator of SENSE: a circulant filter between the coil maps and their conjugates."""

import functools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fieldbound.inverse.butterflies import Plan, create_plan
from fieldbound.inverse.complex_simd import LANE_COUNT
from fieldbound.inverse.panel_fft import filter_plane
from fieldbound.models.threads import map_in_threads

#: Coils are divided among threads in chunks of at least about this many pixels times coils.
MIN_JOB_SIZE = 2**16


class _Job(NamedTuple):
    """One call of `filter_plane`: a plane's index, and the maps and transfer of some coils."""

    plane: tuple[int, ...]
    maps: np.ndarray
    transfer: np.ndarray
    #: Whether these are the plane's first coils.
    is_first: bool


class CoilFilter:
    """x -> sum over coils of conj(maps) * crop(ifft(transfer * fft(pad(maps * x)))).

    On a CPU, a filter along one or two axes runs in the kernels of `panel_fft`.

    Args:
        maps: (sets, coils, 1 or frames, *spatial_shape).
        transfer: Real and unshifted, of shape (1 or coils, frames, *padded_shape). An axis of
            length 1 needs no FFT.
        map_panels: A cache of the kernel's copies of `maps`, which filters with equal maps share.
    """

    def __init__(
        self,
        maps: Tensor,
        transfer: Tensor,
        map_panels: dict[tuple[int, ...], Tensor] | None = None,
    ) -> None:
        self._map_panels = {} if map_panels is None else map_panels
        spatial_axes = range(3 - maps.ndim, 0)
        self._axes = [axis for axis in spatial_axes if transfer.shape[axis] > 1] or [-1]
        self._lengths = [max(maps.shape[axis], transfer.shape[axis]) for axis in self._axes]
        self._maps, self._transfer = maps, (transfer / math.prod(self._lengths)).float()
        self._shape = (len(maps), 1, transfer.shape[1], *maps.shape[3:])
        plans = [create_plan(length) for length in (*self._lengths, 1)]
        self._plans: list[Plan] = [plan for plan in plans[:2] if plan is not None]
        self._has_kernel = len(self._axes) <= 2 and len(self._plans) == 2

    def __call__(self, image: Tensor) -> Tensor:
        """Filter an image of sets, frames and spatial axes, where axes of length 1 are optional."""
        if self._has_kernel and image.is_cpu and not image.requires_grad:
            return self._filter_with_kernel(image)
        return self.filter_with_torch(image)

    def filter_with_torch(self, image: Tensor) -> Tensor:
        """Return the same result on any device, differentiably, and also under `torch.vmap`."""
        values, device = image.reshape(self._shape), image.device
        maps, transfer = self._maps.to(device), self._transfer.to(device)
        transfer = transfer.expand(maps.shape[1], *transfer.shape[1:])
        crop = (..., *map(slice, self._shape[3:]))
        # A CPU filters one coil at a time, which needs less memory and stays in its cache.
        chunk_length = 1 if image.is_cpu else len(transfer)
        total = torch.zeros_like(values[:, 0])
        for weights, gains in zip(
            maps.split(chunk_length, 1), transfer.split(chunk_length), strict=True
        ):
            spectra = torch.fft.fftn((weights * values).sum(0), self._lengths, self._axes)
            images = torch.fft.ifftn(spectra.mul_(gains), dim=self._axes, norm="forward")
            total += (weights.conj() * images[crop]).sum(1)
        return total.reshape(image.shape)

    @functools.cached_property
    def _plane_axes(self) -> tuple[int, ...]:
        """The order of axes for `_arrange_planes`."""
        others = [axis for axis in range(2 - max(self._maps.ndim, 5), 0) if axis not in self._axes]
        lane_axes = [others.pop()] if len(self._axes) == 1 else []
        return *others, 1, 0, *self._axes, *lane_axes

    def _arrange_planes(self, values: np.ndarray) -> np.ndarray:
        """Return a view of (sets, coils, frames, *spatial) as (frames, ..., coils, sets, 2 axes).

        The filtered axes are the last two, or the one before the last.
        """
        return (values if values.ndim > 4 else values[..., None, :]).transpose(self._plane_axes)

    @functools.cached_property
    def _jobs(self) -> list[_Job]:
        maps = self._arrange_planes(self._maps.numpy(force=True))
        transfer = self._arrange_planes(self._transfer.numpy(force=True)[None])
        if len(self._axes) == 1:
            transfer = transfer * np.ones((*self._lengths, LANE_COUNT), np.float32)
        transfer = transfer.take(self._plans[0].order, -2)
        if len(self._axes) == 2:
            transfer = transfer.take(self._plans[1].order, -1).mT
        shape = np.broadcast_shapes(maps.shape[:-4], transfer.shape[:-4])
        if (key := tuple(self._axes)) not in self._map_panels:
            self._map_panels[key] = _split_panels(maps)
        weights, gains = (
            panels.expand(*shape, *panels.shape[-5:]).numpy()
            for panels in (self._map_panels[key], _split_panels(transfer))
        )
        coil_count, plane_size = maps.shape[-4], math.prod(maps.shape[-2:])
        # The coils of a plane are divided only if there are fewer planes than threads.
        chunk_length = max(
            math.ceil(coil_count * math.prod(shape) / torch.get_num_threads()),
            MIN_JOB_SIZE // plane_size,
        )
        chunks = [
            slice(start, start + chunk_length) for start in range(0, coil_count, chunk_length)
        ]
        has_coil_axis = transfer.shape[-4] > 1
        return [
            _Job(
                index,
                weights[index][coils],
                gains[index][coils if has_coil_axis else slice(1), 0],
                coils.start == 0,
            )
            for index in np.ndindex(shape)
            for coils in chunks
        ]

    def _filter_with_kernel(self, image: Tensor) -> Tensor:
        result = torch.empty(image.shape, dtype=torch.complex64)
        sources = self._arrange_planes(image.resolve_conj().numpy().reshape(self._shape))
        targets = self._arrange_planes(result.numpy().reshape(self._shape))

        def run_job(job: _Job) -> np.ndarray | None:
            source, target = np.ascontiguousarray(sources[job.plane][0]), targets[job.plane][0]
            is_direct = job.is_first and target.flags.c_contiguous
            output = target if is_direct else np.empty_like(source)
            filter_plane(source, job.maps, job.transfer, output, *self._plans)
            return None if is_direct else output

        for job, term in zip(self._jobs, map_in_threads(run_job, self._jobs), strict=True):
            if term is not None:
                targets[job.plane][0] = term if job.is_first else targets[job.plane][0] + term
        return result


def _split_panels(planes: np.ndarray) -> Tensor:
    """Return (..., rows, columns) as contiguous (..., panels, rows, lanes), padded with zeros.

    Complex values become split vectors.
    """
    padded = torch.nn.functional.pad(torch.from_numpy(planes), (0, -planes.shape[-1] % LANE_COUNT))
    panels = padded.unflatten(-1, (-1, LANE_COUNT)).transpose(-2, -3)
    parts = [panels.real, panels.imag] if panels.is_complex() else [panels]
    return torch.cat(parts, -1).contiguous()
