"""Several splat models as one computation, and their direct fit."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from typing_extensions import override

from fieldbound.models.batched_solvers import BatchedAdamSolver
from fieldbound.models.schedule import Schedule
from fieldbound.models.splats.field import SplatField, build_gaussians
from fieldbound.models.splats.kernels import GEOMETRY_COLUMN_COUNT
from fieldbound.models.splats.rasterization import compute_weights, rasterize_images
from fieldbound.models.stacking import FieldStack


class SplatStack(FieldStack):
    """The Gaussians of all models in one list."""

    def __init__(self, fields: Sequence[SplatField]) -> None:
        super().__init__(fields)
        self.counts = [len(field.weights) for field in fields]
        #: For each Gaussian, its model's index and spacing.
        self.owners = torch.repeat_interleave(torch.tensor(self.counts)).to(self.weights.device)
        self.spacings = self.weights.new_tensor([field.spacing for field in fields])[self.owners]

    def _build_gaussians(self, weights: Tensor) -> Tensor:
        return build_gaussians(weights.view(len(self.owners), -1), self.spacings)

    @override
    def evaluate_points(self, weights: Tensor, *inputs: Tensor) -> Tensor:
        gaussians, points = self._build_gaussians(weights), inputs[0] * self.fields[0].spans
        if points.ndim == 3:
            points = points[self.owners]
        terms = compute_weights(gaussians[:, None], *points.unbind(-1))[..., None]
        terms = terms * gaussians[:, None, GEOMETRY_COLUMN_COUNT:]
        return terms.new_zeros(len(self), *terms.shape[1:]).index_add(0, self.owners, terms)

    def rasterize_images(self, weights: Tensor) -> Tensor:
        """Return the (models, channels, height, width) values on the sampling grid."""
        shape = self.fields[0].domain.shape
        return rasterize_images(self._build_gaussians(weights), self.counts, shape)

    @override
    def iterate_chunks(self, weights: Tensor) -> Iterator[tuple[slice, Tensor]]:
        yield slice(None), self.rasterize_images(weights).flatten(2).mT


class SplatSolver(BatchedAdamSolver):
    """Adam on the whole (height, width, channels) `target` in every step."""

    stack: SplatStack

    def __init__(self, models: Sequence[SplatField], target: Tensor, schedule: Schedule) -> None:
        super().__init__(SplatStack(models), schedule)
        self.target = target.movedim(-1, 0).contiguous()
        # The boxes' sizes change from step to step, which a CUDA graph cannot record.
        self.graphed_step.stream = None

    @override
    @torch.enable_grad()
    def compute_gradient(self) -> tuple[Tensor, Tensor]:
        weights = self.stack.weights.detach().requires_grad_()
        images = self.stack.rasterize_images(weights)
        residuals = images.detach() - self.target
        losses = torch.linalg.vector_norm(residuals.flatten(1), dim=1) ** 2 / self.target.numel()
        return losses, torch.autograd.grad(images, weights, residuals)[0]
