"""The LightningModule of a radiance field."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from typing_extensions import override

from fieldbound.models.base import ModelFamily, Solver
from fieldbound.models.grid.radiance import GridRadianceField
from fieldbound.models.optimizers import RATE_FACTOR_KEY
from fieldbound.models.radiance.field import MLPRadianceField
from fieldbound.models.stacking import FieldStack
from fieldbound.storage.fits import VALIDATION_PREDICTION
from fieldbound.tasks.nerf.batched import RadianceAdamSolver
from fieldbound.tasks.nerf.box import Box
from fieldbound.tasks.nerf.cameras import Cameras
from fieldbound.tasks.nerf.coarse_grid import CoarseGrid, TrainingViews
from fieldbound.tasks.nerf.objective import PhotometricObjective
from fieldbound.tasks.nerf.renderer import PAPER_STEP_COUNT, STEP_COUNT, Renderer
from fieldbound.training.config import RunSpec, TrainingConfig
from fieldbound.training.module import FitResult, ModelBatchModule


@dataclass(frozen=True)
class SceneData:
    """The inputs that all fits of a scene share. Cameras are in the box's coordinates."""

    box: Box
    views: TrainingViews
    coarse_grid: CoarseGrid
    held_out_cameras: Cameras
    test_cameras: Cameras


class RadianceModule(ModelBatchModule):
    """A batch of radiance fields, trained with the photometric loss.

    The sparse sampler takes the cells near the coarse grid's surfaces, and the dense one all.
    """

    objective: PhotometricObjective

    def __init__(
        self, family: ModelFamily, runs: Sequence[RunSpec], config: TrainingConfig, scene: SceneData
    ) -> None:
        super().__init__(family, runs, config)
        self.scene = scene
        coarse_grid, extent = scene.coarse_grid, scene.box.extent
        if config.sampler == "sparse":
            log_densities = np.ascontiguousarray(coarse_grid.values[..., :1])
            occupied = coarse_grid.compute_sampling_mask(scene.views, extent)
            renderer = Renderer(occupied, extent, STEP_COUNT, log_densities)
        else:
            renderer = Renderer(np.ones((2, 2, 2), bool), extent, PAPER_STEP_COUNT)
        seeds = [run.seed for run in runs]
        self.objective = PhotometricObjective(
            scene.views, renderer, coarse_grid, seeds, self.schedule
        )

    @override
    def configure_optimizers(self) -> torch.optim.Optimizer:
        if not isinstance(self.fields[0], MLPRadianceField):
            return super().configure_optimizers()
        groups: dict[float, Any] = defaultdict(list)
        for field in self.fields:
            for name, weight in field.named_parameters():
                groups[self.objective.get_rate_factor(name)].append(weight)
        options: Any = [{"params": group, RATE_FACTOR_KEY: key} for key, group in groups.items()]
        return self.schedule.create_optimizer(options)

    @override
    def create_batched_solver(self, stack: FieldStack) -> Solver:
        return RadianceAdamSolver(stack, self.objective)

    @override
    def run_adam_steps(self, group_index: int, optimizer: torch.optim.Optimizer) -> list[float]:
        steps, objective = self.schedule.get_group_steps(group_index), self.objective
        sources = [objective.iterate_batches(i, group_index) for i in range(len(self.fields))]
        loss_sums = torch.zeros(len(self.fields), device=self.device)
        for step in steps:
            for index, (field, batches) in enumerate(zip(self.fields, sources, strict=True)):
                loss = objective.compute_loss(field, next(batches))
                self.manual_backward(loss + field.compute_penalty())
                loss_sums[index] += loss.detach()
            self.apply_adam_step(optimizer, step)
        return (loss_sums / len(steps)).tolist()

    @override
    def compute_result(self, index: int) -> FitResult:
        field, scene, renderer = self.fields[index], self.scene, self.objective.renderer
        if isinstance(field, GridRadianceField):
            field.compact_values(renderer.occupancy_grid.occupied)
        background_color = scene.views.background_color
        test = renderer.render_views(field, scene.test_cameras, background_color)
        held_out = renderer.render_views(field, scene.held_out_cameras, background_color)
        metadata = {
            "box": asdict(scene.box),
            "steps": round(1 / renderer.occupancy_grid.step_length),
            "backdrop": background_color,
        }
        # The training loss, scaled to an l2 norm over the test views.
        residual = math.sqrt(self.losses[index] * test.size)
        arrays = {VALIDATION_PREDICTION: held_out, "occupied": renderer.occupancy_grid.occupied}
        return FitResult(test, residual, metadata, arrays)
