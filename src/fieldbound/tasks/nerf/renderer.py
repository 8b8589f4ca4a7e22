"""Volume rendering with nerfacc, and a ray marcher for devices without its CUDA samplers."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import nerfacc
import numpy as np
import torch
from torch import Tensor, nn

from fieldbound.models.backends import NERFACC, is_accelerator, is_backend_used
from fieldbound.models.grid.radiance import FusedGridSolver, GridRadianceField
from fieldbound.models.radiance.field import RadianceField
from fieldbound.models.radiance.kernels import (
    MAX_LOG_DENSITY,
    MIN_TRANSMITTANCE,
    NEAR_DISTANCE,
    create_occupancy_grid,
    march_rays,
)
from fieldbound.tasks.nerf.cameras import Cameras

#: Ray-marching steps along the box's longest side.
STEP_COUNT, PAPER_STEP_COUNT = 180, 384
#: The rays that are rendered at once, and the samples that a CPU evaluates at once in inference.
RAY_CHUNK_SIZE, SAMPLE_CHUNK_SIZE = 2**15, 2**11
#: Inference evaluates this many samples of each ray, and then drops the rays that are opaque.
SAMPLES_PER_ROUND = 4
MAX_OPTICAL_DEPTH = -math.log(MIN_TRANSMITTANCE)
WHITE = (1.0, 1.0, 1.0)
#: A grid of log densities that never terminates a ray.
EMPTY_DENSITY = np.full((2, 2, 2, 1), -30, np.float32)


class Rays(NamedTuple):
    """A batch of rays. `jitters` is (rays,), and the other arrays are (rays, 3)."""

    origins: np.ndarray
    directions: np.ndarray
    #: The offset of each ray's samples within a step, from 0 to 1.
    jitters: np.ndarray
    backgrounds: np.ndarray

    @classmethod
    def from_view(
        cls, cameras: Cameras, view: int, background_color: Sequence[float] = WHITE
    ) -> "Rays":
        """Create the rays of one view, with samples at the middle of each step."""
        origins, directions = cameras.generate_view_rays(view)
        jitters = np.full(len(origins), 0.5, np.float32)
        return cls(origins, directions, jitters, np.full_like(origins, background_color))


def activate_outputs(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """Convert a radiance field's (..., 4) outputs to (...) densities and (..., 3) colors."""
    return outputs[..., 0].clamp(max=MAX_LOG_DENSITY).exp(), outputs[..., 1:].sigmoid()


def _compute_weights(optical_depths: Tensor, preceding_depths: Tensor) -> Tensor:
    """Return the samples' compositing weights: their transmittances times their opacities."""
    return (-preceding_depths).exp() * -torch.expm1(-optical_depths)


class Renderer(nn.Module):
    """A volume renderer over an occupancy grid.

    Args:
        occupied: A 3-D boolean occupancy grid over the box.
        extent: The box's side lengths, of which the longest is 1.
        step_count: The number of ray-marching steps along the longest side.
        termination_density: An (x, y, z, 1) grid of log densities. A training ray terminates where
            it is opaque in this grid.
    """

    def __init__(
        self,
        occupied: np.ndarray,
        extent: list[float],
        step_count: int,
        termination_density: np.ndarray = EMPTY_DENSITY,
    ) -> None:
        super().__init__()
        self.occupancy_grid = create_occupancy_grid(occupied, extent, 1 / step_count)
        self.termination_density = termination_density
        self.occupancy = nerfacc.OccGridEstimator([0, 0, 0, *extent], list(occupied.shape))
        self.occupancy.binaries = torch.from_numpy(occupied)[None]

    @property
    def device(self) -> torch.device:
        """The device of the occupancy grid."""
        return self.occupancy.binaries.device

    def _query_field(
        self, field: RadianceField, points: Tensor, directions: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return densities and colors. On a CPU, inference runs in chunks that fit the cache."""
        is_cpu_inference = points.is_cpu and not torch.is_grad_enabled()
        chunk_size = SAMPLE_CHUNK_SIZE if is_cpu_inference else max(len(points), 1)
        chunks = zip(points.split(chunk_size), directions.split(chunk_size), strict=True)
        return activate_outputs(torch.cat([field(*chunk) for chunk in chunks]))

    def _compute_optical_depths(
        self, field: RadianceField, points: np.ndarray, directions: np.ndarray, counts: np.ndarray
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return each sample's optical depth, that of its ray's earlier samples, and its color.

        Args:
            field: The model.
            points: (samples, 3) points, ray after ray.
            directions: (rays, 3) directions.
            counts: (rays,) sample counts.
        """
        first_indices = (counts.cumsum() - counts).repeat(counts)
        arrays = (points.clip(0, 1), directions.repeat(counts, 0), first_indices)
        *inputs, firsts = (torch.from_numpy(array).to(self.device) for array in arrays)
        densities, colors = self._query_field(field, *inputs)
        optical_depths = densities * self.occupancy_grid.step_length
        # Without its kernels, nerfacc has no scan of packed rays. One scan of all needs float64.
        sums = optical_depths.cumsum(0, dtype=torch.float64) - optical_depths
        return optical_depths, (sums - sums.index_select(0, firsts)).float(), colors

    def _sample_by_marching(
        self, field: RadianceField, rays: Rays
    ) -> tuple[Tensor, Tensor, Tensor]:
        samples, counts = march_rays(self.occupancy_grid, *rays[:3], self.termination_density)
        optical_depths, preceding_depths, colors = self._compute_optical_depths(
            field, samples[:, :3], rays.directions, counts
        )
        ray_indices = torch.from_numpy(np.arange(len(counts)).repeat(counts)).to(self.device)
        return _compute_weights(optical_depths, preceding_depths), colors, ray_indices

    def _sample_until_opaque(
        self, field: RadianceField, rays: Rays
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Sample as `_sample_by_marching` does, but terminate rays by the field's own density."""
        samples, remaining = march_rays(self.occupancy_grid, *rays[:3], EMPTY_DENSITY)
        ends = remaining.cumsum()
        rounds: list[tuple[Tensor, Tensor, Tensor]] = []
        totals = torch.zeros(len(ends), device=self.device)
        active = np.flatnonzero(remaining)
        while len(active) or not rounds:
            # Few remaining rays take more samples each, which limits the number of rounds.
            limit = max(SAMPLES_PER_ROUND, SAMPLE_CHUNK_SIZE // 4 // max(len(active), 1))
            counts = remaining[active].clip(max=limit)
            offsets = ends[active] - remaining[active] - (counts.cumsum() - counts)
            indices = offsets.repeat(counts) + np.arange(counts.sum())
            optical_depths, preceding_depths, colors = self._compute_optical_depths(
                field, samples.take(indices, 0)[:, :3], rays.directions[active], counts
            )
            ray_indices = torch.from_numpy(active.repeat(counts)).to(self.device)
            preceding_depths += totals[ray_indices]
            is_visible = preceding_depths <= MAX_OPTICAL_DEPTH
            weights = _compute_weights(optical_depths, preceding_depths) * is_visible
            rounds.append((weights, colors, ray_indices))
            totals.index_add_(0, ray_indices, optical_depths)
            remaining[active] -= counts
            is_translucent = totals.cpu().numpy()[active] <= MAX_OPTICAL_DEPTH
            active = active[is_translucent & (remaining[active] > 0)]
        weights, colors, ray_indices = map(torch.cat, zip(*rounds, strict=True))
        return weights, colors, ray_indices

    def _sample_with_nerfacc(
        self, field: RadianceField, rays: Rays
    ) -> tuple[Tensor, Tensor, Tensor]:
        origins, directions, jitters = (torch.from_numpy(a).to(self.device) for a in rays[:3])
        extent = self.occupancy.aabbs[0, 3:]
        entry_distances = nerfacc.ray_aabb_intersect(
            origins, directions, self.occupancy.aabbs, NEAR_DISTANCE
        )[0]

        def query_samples(
            starts: Tensor, ends: Tensor, ray_indices: Tensor
        ) -> tuple[Tensor, Tensor]:
            points = origins[ray_indices] + directions[ray_indices] * (starts + ends)[:, None] / 2
            return self._query_field(field, (points / extent).clamp(0, 1), directions[ray_indices])

        ray_indices, starts, ends = self.occupancy.sampling(
            origins,
            directions,
            sigma_fn=lambda *samples: query_samples(*samples)[0],
            # The same samples as `march_rays`, so that a model renders alike on every backend.
            t_min=entry_distances[:, 0] + (jitters - 0.5) * self.occupancy_grid.step_length,
            render_step_size=self.occupancy_grid.step_length,
            early_stop_eps=MIN_TRANSMITTANCE,
        )
        densities, colors = query_samples(starts, ends, ray_indices)
        packed = {"ray_indices": ray_indices, "n_rays": len(origins)}
        return (
            nerfacc.render_weight_from_density(starts, ends, densities, **packed)[0],
            colors,
            ray_indices,
        )

    def forward(self, field: RadianceField, rays: Rays) -> Tensor:
        """Render (rays, 3) colors, composited over the rays' backgrounds."""
        sample = self._sample_by_marching if torch.is_grad_enabled() else self._sample_until_opaque
        if is_backend_used(NERFACC, self.device):
            sample = self._sample_with_nerfacc
        weights, colors, ray_indices = sample(field, rays)
        backgrounds = torch.from_numpy(rays.backgrounds).to(self.device)
        differences = colors - backgrounds[ray_indices]
        return backgrounds + nerfacc.accumulate_along_rays(
            weights, differences, ray_indices, len(backgrounds)
        )

    def create_fused_grid(self, field: RadianceField) -> FusedGridSolver | None:
        """Create the fused renderer of a grid on a CPU. Return None for any other field."""
        if isinstance(field, GridRadianceField) and not is_accelerator(self.device):
            return FusedGridSolver(field, self.occupancy_grid)
        return None

    @torch.no_grad()
    def render_views(
        self, field: RadianceField, cameras: Cameras, background_color: Sequence[float] = WHITE
    ) -> np.ndarray:
        """Render (views, height, width, 3) colors in [0, 1]. `cameras` are normalized."""
        images = np.empty((len(cameras), cameras.pixel_count, 3), np.float32)
        fused = self.create_fused_grid(field)
        for view, image in enumerate(images):
            view_rays = Rays.from_view(cameras, view, background_color)
            for start in range(0, cameras.pixel_count, RAY_CHUNK_SIZE):
                chunk = slice(start, start + RAY_CHUNK_SIZE)
                rays = Rays(*(array[chunk] for array in view_rays))
                image[chunk] = (
                    fused.trace_rays(rays)[:, :3] if fused else self(field, rays).cpu().numpy()
                )
        return images.clip(0, 1, out=images).reshape(len(cameras), *cameras.shape, 3)
