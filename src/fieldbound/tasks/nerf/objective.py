"""The photometric loss of a radiance field, and Grid's fused solver for it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from fieldbound.models.backends import is_accelerator, use_mixed_precision
from fieldbound.models.base import ModelFamily, Solver
from fieldbound.models.grid.radiance import FusedGridSolver, GridRadianceField
from fieldbound.models.grid.stack import VoxelStack
from fieldbound.models.radiance.fused_decoder import compute_fused_loss, has_fused_decoder
from fieldbound.models.radiance.kernels import march_rays
from fieldbound.models.schedule import Schedule
from fieldbound.models.threads import map_in_threads
from fieldbound.tasks.nerf.batched import VoxelRMSpropSolver
from fieldbound.tasks.nerf.coarse_grid import CoarseGrid, TrainingViews
from fieldbound.tasks.nerf.renderer import Rays, Renderer
from fieldbound.training.objective import Objective

#: An encoding's entries each receive few samples, so they take larger steps than its decoder.
ENCODING_RATE_FACTOR = 3.0


class PhotometricObjective(Objective):
    """The mean squared color error of random rays.

    Args:
        views: The training images, with cameras in the box's coordinates.
        renderer: Samples and composites the rays.
        coarse_grid: The initial values of grids that have their own solver.
        seeds: Each model's seed, which determines its rays.
        schedule: The rays per step, and whether bfloat16 is allowed.
    """

    def __init__(
        self,
        views: TrainingViews,
        renderer: Renderer,
        coarse_grid: CoarseGrid,
        seeds: Sequence[int],
        schedule: Schedule,
    ) -> None:
        super().__init__()
        self.views, self.renderer, self.coarse_grid = views, renderer, coarse_grid
        self.seeds, self.schedule = seeds, schedule

    def iterate_batches(self, index: int, group_index: int) -> Iterator[tuple[Rays, np.ndarray]]:
        """Yield the rays and (rays, 3) colors of model `index`, for each step of a step group."""
        seed, ray_count = self.seeds[index] % 2**32, self.schedule.batch_size or 0
        start = int(np.random.default_rng(seed).integers(2**32))
        generator = np.random.default_rng([seed, group_index])
        for step in self.schedule.get_group_steps(group_index):
            yield self.views.sample_batch(ray_count, generator, start + step * ray_count)

    def get_rate_factor(self, name: str) -> float:
        """Return the learning rate of a field's parameter `name`, relative to the schedule's."""
        is_scheduled = self.schedule.warm_up_fraction is not None  # The paper has one fixed rate.
        return ENCODING_RATE_FACTOR if is_scheduled and name.startswith("encoding.") else 1.0

    @override
    def compute_loss(self, field: Any, batch: tuple[Rays, np.ndarray]) -> Tensor:
        rays, colors = batch
        device = next(field.parameters()).device
        if has_fused_decoder(field) and not is_accelerator(device):
            grid, density = self.renderer.occupancy_grid, self.renderer.termination_density
            samples, counts = march_rays(grid, *rays[:3], density)
            arrays = (counts, rays.directions, rays.backgrounds, colors)
            return compute_fused_loss(field, samples[:, :3].clip(0, 1), arrays, grid.step_length)
        with use_mixed_precision(device, self.schedule.allows_bfloat16):
            rendered = self.renderer(field, rays)
        return (rendered - torch.from_numpy(colors).to(device)).square().mean()

    @override
    def create_solver(
        self, family: ModelFamily, fields: Sequence[Any], schedule: Schedule
    ) -> Solver | None:
        if not isinstance(fields[0], GridRadianceField):
            return None
        coarse_values = torch.from_numpy(self.coarse_grid.values).to(self.renderer.device)
        for field in fields:
            field.initialize_from_grid(coarse_values)
        if is_accelerator(self.renderer.device):
            return VoxelRMSpropSolver(VoxelStack(fields), self)
        occupancy_grid = self.renderer.occupancy_grid
        return ThreadedGridSolver(self, [FusedGridSolver(grid, occupancy_grid) for grid in fields])


class ThreadedGridSolver:
    """Runs each grid's compiled steps in a thread of its own."""

    def __init__(self, objective: PhotometricObjective, solvers: list[FusedGridSolver]) -> None:
        self.objective, self.solvers = objective, solvers
        self.step_group_count = objective.schedule.step_group_count

    def get_state(self) -> dict[str, Tensor]:
        """Return each grid's values and second moments, for a checkpoint."""
        return {
            f"grids.{index}.{name}": torch.from_numpy(array)
            for index, solver in enumerate(self.solvers)
            for name, array in (("values", solver.values), ("moments", solver.second_moments))
        }

    def run_steps(self, group_index: int) -> list[float]:
        """Run one step group, and return each grid's mean squared error in it."""
        schedule = self.objective.schedule
        rates = [schedule.get_learning_rate(step) for step in schedule.get_group_steps(group_index)]

        def run_group(index: int) -> float:
            steps = zip(self.objective.iterate_batches(index, group_index), rates, strict=True)
            return float(np.mean([self.solvers[index].run_step(*b, rate) for b, rate in steps]))

        # In reverse order, so that the largest grid starts first.
        return map_in_threads(run_group, reversed(range(len(self.solvers))))[::-1]
