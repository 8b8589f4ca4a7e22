"""Training steps of a stack of radiance fields, with fixed shapes and all data on the device."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import nerfacc
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize
from typing_extensions import override

from fieldbound.models.backends import use_mixed_precision
from fieldbound.models.batched_solvers import BatchedAdamSolver, BatchedSolver
from fieldbound.models.grid.radiance import (
    LEARNING_RATE_FACTORS,
    TV_WEIGHTS,
    find_reachable_vertices,
)
from fieldbound.models.grid.stack import VoxelStack
from fieldbound.models.interpolation import interpolate_multilinear
from fieldbound.models.radiance import kernels
from fieldbound.models.stacking import FieldStack
from fieldbound.tasks.nerf.cameras import Cameras
from fieldbound.tasks.nerf.coarse_grid import TrainingViews
from fieldbound.tasks.nerf.renderer import EMPTY_DENSITY, activate_outputs

if TYPE_CHECKING:
    from fieldbound.tasks.nerf.objective import PhotometricObjective

#: A step has room for this multiple of the mean sample count, as measured on some host batches.
CAPACITY_FACTOR, CAPACITY_PROBE_BATCH_COUNT = 1.15, 8
#: A ray's random numbers: its jitter and its background's three channels.
RANDOM_NUMBERS_PER_RAY = 4


class RayBatch(NamedTuple):
    """Each model's rays. `jitters` is (models, rays), and the others are (models, rays, 3)."""

    origins: Tensor
    directions: Tensor
    jitters: Tensor
    backgrounds: Tensor
    colors: Tensor


def _hash_integers(values: Tensor) -> Tensor:
    """Return a 32-bit xorshift-multiply hash of int64 `values` below 2^32."""
    for _ in range(2):
        values = (values >> 16 ^ values) * 0x45D9F3B & 0xFFFFFFFF
    return values >> 16 ^ values


class RaySampler:
    """The device's form of `TrainingViews.sample_batch`.

    Its random numbers are counter-based, so a model's rays depend only on its seed and the step.
    """

    def __init__(
        self, views: TrainingViews, seeds: Sequence[int], ray_count: int, device: torch.device
    ) -> None:
        cameras = views.cameras
        intrinsics, lens_indices = np.unique(cameras.intrinsics, axis=0, return_inverse=True)
        lenses = Cameras(np.tile(np.eye(3, 4), (len(intrinsics), 1, 1)), intrinsics, cameras.shape)
        directions = np.stack([lenses.generate_view_rays(lens)[1] for lens in range(len(lenses))])
        self.poses, self.lens_indices, self.lens_directions, self.pixels = (
            torch.tensor(array, device=device)
            for array in (cameras.poses.astype("f4"), lens_indices, directions, views.images)
        )
        self.valid_indices = (
            None
            if views.masks is None
            else torch.tensor(views.masks.ravel().nonzero()[0]).to(device)
        )
        self.keys = _hash_integers(torch.tensor([seed % 2**32 for seed in seeds], device=device))
        self.valid_count, self.stride = views.valid_count, views.pixel_stride
        self.ray_indices = torch.arange(ray_count, device=device)
        counters = torch.arange(ray_count * RANDOM_NUMBERS_PER_RAY, device=device)
        self.counters = _hash_integers(counters).view(ray_count, -1)

    def sample_rays(self, step: Tensor) -> RayBatch:
        """Return the rays of the step whose index is the (1,) tensor `step`."""
        bits = _hash_integers(_hash_integers(self.keys ^ step)[:, None, None] ^ self.counters)
        pixels, pixel_count = self.pixels.flatten(0, 2), self.lens_directions.shape[1]
        positions = self.keys[:, None] + step * len(self.ray_indices) + self.ray_indices
        indices = positions % self.valid_count * self.stride % self.valid_count
        if self.valid_indices is not None:
            indices = self.valid_indices[indices]
        views, uniforms = indices // pixel_count, (bits >> 8) / 2**24
        poses, backgrounds, rgba = self.poses[views], uniforms[..., 1:], pixels[indices] / 255
        local_directions = self.lens_directions[self.lens_indices[views], indices % pixel_count]
        directions = normalize((poses[..., :3] * local_directions[..., None, :]).sum(-1), dim=-1)
        colors = torch.lerp(backgrounds, rgba[..., :3], rgba[..., 3:])
        return RayBatch(poses[..., 3], directions, uniforms[..., 0], backgrounds, colors)


class BatchedRenderer:
    """The device's form of `march_rays`, with compositing.

    Every step along every ray is tested, and the samples that remain are packed into a buffer of
    fixed size. The last rays of a batch are left out of the loss if their samples do not fit.

    Args:
        objective: The views, the occupancy grid, the seeds and the schedule.
        device: The device of the fields.
        follows_fused_grid: Whether samples are skipped by the field's own density, as in
            `trace_rays`. Otherwise a ray terminates by the coarse grid's, as in `march_rays`.
    """

    def __init__(
        self, objective: "PhotometricObjective", device: torch.device, follows_fused_grid: bool
    ) -> None:
        grid, ray_count = objective.renderer.occupancy_grid, objective.schedule.batch_size or 0
        density = EMPTY_DENSITY if follows_fused_grid else objective.renderer.termination_density
        self.follows_fused_grid, self.step_length = follows_fused_grid, grid.step_length
        self.allows_bfloat16 = objective.schedule.allows_bfloat16 and not follows_fused_grid
        self.sampler = RaySampler(objective.views, objective.seeds, ray_count, device)
        self.occupied, self.extent, self.cell_counts = (
            torch.tensor(values, device=device)
            for values in (grid.occupied, grid.extent, grid.occupied.shape)
        )
        self.termination_density = (
            None if density is EMPTY_DENSITY else torch.tensor(density, device=device)
        )
        step_count = math.ceil(np.linalg.norm(grid.extent) / grid.step_length) + 1
        self.steps = torch.arange(step_count, device=device)
        rays, _ = objective.views.sample_batch(
            CAPACITY_PROBE_BATCH_COUNT * ray_count, np.random.default_rng(0)
        )
        mean_count = (
            len(kernels.march_rays(grid, *rays[:3], density)[0]) / CAPACITY_PROBE_BATCH_COUNT
        )
        capacity = int(CAPACITY_FACTOR * mean_count) + step_count
        self.slots = torch.arange(capacity, device=device).repeat(len(objective.seeds), 1)

    def _march_rays(self, rays: RayBatch) -> tuple[Tensor, Tensor]:
        """Return (models, rays, steps, 3) points in the unit cube, and which ones are samples."""
        low, high = (
            -rays.origins / rays.directions,
            (self.extent - rays.origins) / rays.directions,
        )
        entry_depths = low.minimum(high).amax(-1, keepdim=True).clamp(min=kernels.NEAR_DISTANCE)
        depths = entry_depths + (rays.jitters[..., None] + self.steps) * self.step_length
        points = rays.origins[:, :, None] + depths[..., None] * rays.directions[:, :, None]
        points = (points / self.extent).nan_to_num().clamp(0, 1)
        cells = (points * self.cell_counts).long().minimum(self.cell_counts - 1)
        is_inside = depths < low.maximum(high).amin(-1, keepdim=True)
        is_sample = self.occupied[cells.unbind(-1)] & is_inside
        if self.termination_density is None:
            return points, is_sample
        log_densities = interpolate_multilinear(self.termination_density, points.view(-1, 3))
        densities = log_densities.view(depths.shape).clamp(max=kernels.MAX_LOG_DENSITY).exp()
        optical_depths = densities * self.step_length * is_sample
        is_hidden = nerfacc.exclusive_sum(optical_depths) > -math.log(kernels.MIN_TRANSMITTANCE)
        return points, is_sample & ((is_hidden & is_sample).cumsum(-1) <= 1)

    def compute_squared_errors(
        self, stack: FieldStack, weights: Tensor, rays: RayBatch
    ) -> tuple[Tensor, Tensor]:
        """Return each model's sum of squared color errors, and the number of terms in it."""
        points, is_sample = self._march_rays(rays)
        ranks = is_sample.cumsum(-1)
        ray_ends = ranks[..., -1].cumsum(-1)
        ranks += (ray_ends - ranks[..., -1])[..., None]
        # The flat (ray, step) index of each slot's sample. Unused slots repeat the last step.
        indices = torch.searchsorted(ranks.flatten(1), self.slots, right=True)
        indices = indices.clamp(max=is_sample[0].numel() - 1)
        is_used = self.slots < ray_ends[:, -1:]
        ray_indices = (indices // len(self.steps))[..., None].expand(-1, -1, 3)
        points = points.flatten(1, 2).gather(1, indices[..., None].expand(-1, -1, 3))
        with use_mixed_precision(weights.device, self.allows_bfloat16):
            outputs = stack.evaluate_points(weights, points, rays.directions.gather(1, ray_indices))
        densities, colors = activate_outputs(outputs)
        optical_depths = densities * self.step_length * is_used
        if self.follows_fused_grid:
            optical_depths = optical_depths * (optical_depths >= kernels.MIN_OPTICAL_DEPTH)
        padded = densities.new_zeros(is_sample.flatten(1).shape).scatter_add(
            1, indices, optical_depths
        )
        preceding_depths = nerfacc.exclusive_sum(padded.view(is_sample.shape))
        transmittances = (-preceding_depths.flatten(1).gather(1, indices)).exp()
        sample_weights = transmittances * -torch.expm1(-optical_depths)
        if self.follows_fused_grid:
            sample_weights = sample_weights * (transmittances >= kernels.MIN_TRANSMITTANCE)
        differences = colors - rays.backgrounds.gather(1, ray_indices)
        rendered = rays.backgrounds.scatter_add(
            1, ray_indices, sample_weights[..., None] * differences
        )
        is_complete = ray_ends <= self.slots.shape[1]
        squared_errors = (rendered - rays.colors).square().sum(-1) * is_complete
        return squared_errors.sum(1), 3 * is_complete.sum(1)


class RadianceAdamSolver(BatchedAdamSolver):
    """Adam on the photometric loss and the fields' penalties."""

    def __init__(self, stack: FieldStack, objective: "PhotometricObjective") -> None:
        super().__init__(stack, objective.schedule)
        self.renderer = BatchedRenderer(objective, stack.weights.device, follows_fused_grid=False)
        self.rate_factors = torch.cat(
            [
                weight.new_full((weight.numel(),), objective.get_rate_factor(name))
                for field in stack.fields
                for name, weight in field.named_parameters()
            ]
        )

    @override
    def update_weights(self, learning_rate: Tensor) -> Tensor:
        return super().update_weights(learning_rate * self.rate_factors)

    @override
    @torch.enable_grad()
    def compute_gradient(self) -> tuple[Tensor, Tensor]:
        weights = self.stack.weights.detach().requires_grad_()
        rays = self.renderer.sampler.sample_rays(self.step)
        sums, counts = self.renderer.compute_squared_errors(self.stack, weights, rays)
        total = (sums / counts).sum() + self.stack.compute_penalty(weights)
        return sums.detach() / counts, torch.autograd.grad(total, weights)[0]


class VoxelRMSpropSolver(BatchedSolver):
    """The device's form of `FusedGridSolver`: RMSprop on the vertices that a step's rays touch."""

    def __init__(self, stack: VoxelStack, objective: "PhotometricObjective") -> None:
        super().__init__(stack, objective.schedule)
        device, occupied = stack.weights.device, objective.renderer.occupancy_grid.occupied
        self.renderer = BatchedRenderer(objective, device, follows_fused_grid=True)
        masks = [find_reachable_vertices(occupied, f.field.values.shape[:3]) for f in stack.fields]
        self.rows, self.rate_factors, self.tv_weights = (
            torch.tensor(array, device=device)
            for array in (
                np.flatnonzero(np.concatenate(masks, axis=None)),
                LEARNING_RATE_FACTORS,
                TV_WEIGHTS,
            )
        )
        models = stack.find_models(self.rows)[:, None]
        offsets = torch.cat([stack.strides, -stack.strides], dim=1)[models[:, 0]]
        self.neighbors = (self.rows[:, None] + offsets).clamp(
            stack.first_rows[models], stack.first_rows[models + 1] - 1
        )
        #: The decayed sums of the squared density gradient, the squared color gradient, and ones.
        self.second_moments = stack.weights.new_zeros(len(self.rows), 3)

    @override
    def get_state(self) -> dict[str, Tensor]:
        return super().get_state() | {"stack.second_moments": self.second_moments}

    @override
    def update_weights(self, learning_rate: Tensor) -> Tensor:
        rays = self.renderer.sampler.sample_rays(self.step)
        with torch.enable_grad():
            weights = self.stack.weights.detach().requires_grad_()
            sums, counts = self.renderer.compute_squared_errors(self.stack, weights, rays)
            (gradient,) = torch.autograd.grad(sums.sum() / 2, weights)
        table = self.stack.weights.view(-1, kernels.CHANNEL_COUNT)
        values, gradient = table[self.rows], gradient.view_as(table)[self.rows]
        is_touched = (gradient != 0).any(1, keepdim=True)
        differences = values[:, None, :4] - table[:, :4][self.neighbors]
        gradient[:, :4] += self.tv_weights * differences.clamp(-1, 1).sum(1) * is_touched
        squares = gradient[:, :4].square()
        terms = [squares[:, 0], squares[:, 1:].mean(1), torch.ones_like(squares[:, 0])]
        moments = kernels.RMSPROP_DECAY * self.second_moments + torch.stack(terms, dim=1)
        self.second_moments.copy_(torch.where(is_touched, moments, self.second_moments))
        scales = (moments[:, 2:] / (moments[:, :2] + kernels.RMSPROP_EPSILON)).sqrt()
        gradient[:, :1] *= scales[:, :1]
        gradient[:, 1:] *= scales[:, 1:]
        table.index_copy_(0, self.rows, values - learning_rate * self.rate_factors * gradient)
        return sums.detach() / counts
