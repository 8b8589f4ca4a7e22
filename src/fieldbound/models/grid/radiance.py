"""A grid as a radiance field, and its fused training on a CPU."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from typing_extensions import override

from fieldbound.models.interpolation import Linear, interpolate_multilinear
from fieldbound.models.radiance.field import SphericalHarmonicsField
from fieldbound.models.radiance.kernels import (
    CHANNEL_COUNT,
    OccupancyGrid,
    SparseGradient,
    apply_rmsprop_step,
    trace_rays,
)

#: Table 3's weight of the mean total variation.
PAPER_TV_WEIGHT = 1e-5
#: Total variation weights of the density and the mean RGB, relative to the summed batch loss.
TV_WEIGHTS = np.array([3e-6, 1e-5, 1e-5, 1e-5], np.float32)
#: Per-channel factors. View-dependent color has a lower rate, which reduces overfitting.
LEARNING_RATE_FACTORS = np.array([3, *[1] * 3, *[0.2] * (CHANNEL_COUNT - 4)], np.float32)
#: The precision of a stored grid. Rounding changes a typical color by a tenth of an 8-bit level.
VALUE_STEP = 2.0**-6


def allocate_rows(shape: Sequence[int]) -> np.ndarray:
    """Return (*shape, CHANNEL_COUNT) zeros, with each row in one cache line.

    Unlike torch, NumPy asks for huge pages, which speed up a large grid's random reads.
    """
    buffer = np.zeros((math.prod(shape) + 1) * CHANNEL_COUNT, np.float32)
    start = -buffer.ctypes.data // buffer.itemsize % CHANNEL_COUNT
    return buffer[start : start - CHANNEL_COUNT].reshape(*shape, CHANNEL_COUNT)


def find_reachable_vertices(occupied: np.ndarray, vertex_counts: Sequence[int]) -> np.ndarray:
    """Return the mask of the vertices that a sample in a cell of `occupied` can interpolate."""
    mask = occupied
    for axis, (count, cell_count) in enumerate(zip(vertex_counts, occupied.shape, strict=True)):
        # Vertex i has weight from i - 1 to i + 1. The margin covers the samples' rounding errors.
        supports = np.arange(count) + np.array([[-1.001], [1.001]])
        first, last = (supports * cell_count / (count - 1)).astype(int).clip(0, cell_count - 1)
        sums = np.insert(mask.cumsum(axis, dtype=np.int32), 0, 0, axis)
        mask = sums.take(last + 1, axis) > sums.take(first, axis)
    return mask


def round_grid_values(values: np.ndarray) -> np.ndarray:
    """Round log densities and logits to multiples of VALUE_STEP, which compress to a quarter."""
    return np.rint(values / VALUE_STEP) * VALUE_STEP


class TrilinearField(nn.Module):
    """A trilinearly interpolated grid of log densities and spherical harmonic coefficients."""

    def __init__(self, vertices: tuple[int, ...]) -> None:
        super().__init__()
        values = torch.empty(*vertices, CHANNEL_COUNT)
        if not values.is_meta:  # Parameters are counted on the meta device.
            values = torch.from_numpy(allocate_rows(vertices))
        self.values = nn.Parameter(values)

    @override
    def forward(self, points: Tensor) -> Tensor:
        return interpolate_multilinear(self.values, points)


class GridRadianceField(SphericalHarmonicsField):
    """A voxel radiance field with a total variation penalty."""

    field: TrilinearField

    def __init__(self, vertices: tuple[int, ...]) -> None:
        super().__init__(TrilinearField(vertices))

    @override
    def compute_penalty(self) -> Tensor:
        values = self.field.values[..., :4]
        return (
            PAPER_TV_WEIGHT * torch.stack([values.diff(dim=a).abs().mean() for a in range(3)]).sum()
        )

    @torch.no_grad()
    def initialize_from_grid(self, values: Tensor) -> None:
        """Initialize the grid by resampling another grid's (x, y, z, CHANNELS) `values`."""
        destination = self.field.values
        x, y, z = (
            Linear.upsample_values(torch.eye(count).to(values), length).T
            for count, length in zip(values.shape[:3], destination.shape[:3], strict=True)
        )
        slabs = (y @ (z @ values).flatten(2)).flatten(1)
        torch.mm(x, slabs, out=destination.detach().flatten(1))

    @torch.no_grad()
    def compact_values(self, occupied: np.ndarray) -> None:
        """Round the values, and zero those that no sample in a cell of `occupied` reads."""
        values = self.field.values.cpu().numpy()
        is_reachable = find_reachable_vertices(occupied, values.shape[:3])
        values[is_reachable] = round_grid_values(values[is_reachable])
        values[~is_reachable] = 0
        self.field.values.copy_(torch.from_numpy(values))


class FusedGridSolver:
    """Ray marching, compositing and RMSprop in compiled kernels, in place on a grid's values."""

    def __init__(
        self,
        grid: GridRadianceField,
        occupancy_grid: OccupancyGrid,
        floater_weights: tuple[float, float] = (0.0, 0.0),
        tracks_weights: bool = False,
    ) -> None:
        self.values = grid.field.values.detach().numpy()
        self.occupancy_grid = occupancy_grid
        self.floater_weights = floater_weights
        vertex_count = self.values[..., 0].size
        # Zero pages use no physical memory until they are written, and most of a scene is empty.
        self.gradient = SparseGradient(
            values=allocate_rows((vertex_count + 1,)),
            entry_indices=np.zeros(vertex_count, np.uint32),
            touched_rows=np.zeros(vertex_count + 1, np.uint32),
            max_weights=np.zeros(
                np.multiply(occupancy_grid.occupied.shape, tracks_weights), np.float32
            ),
        )
        self.second_moments = np.zeros((vertex_count, 3), np.float32)

    def trace_rays(
        self, rays: tuple[np.ndarray, ...], targets: np.ndarray | None = None
    ) -> np.ndarray:
        """Render rays, and accumulate the gradient if (rays, 3) `targets` are given.

        Args:
            rays: Origins, directions, jitters and background colors.
            targets: The true colors.

        Returns:
            (rays, 5): RGB, opacity and median depth.
        """
        target_colors = np.empty((0, 3), np.float32) if targets is None else targets
        return trace_rays(
            self.values,
            self.occupancy_grid,
            tuple(rays),
            target_colors,
            self.gradient,
            self.floater_weights,
        )

    def run_step(
        self, rays: tuple[np.ndarray, ...], targets: np.ndarray, learning_rate: float
    ) -> float:
        """Apply one training step, and return the mean squared error before it."""
        colors = self.trace_rays(rays, targets)[:, :3]
        apply_rmsprop_step(
            self.values,
            self.gradient,
            self.second_moments,
            np.float32(learning_rate) * LEARNING_RATE_FACTORS,
            TV_WEIGHTS,
        )
        return float(np.square(colors - targets).mean())
