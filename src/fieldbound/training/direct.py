"""The LightningModule that fits fields to the samples of an array."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from typing_extensions import override

from fieldbound.data.signal import Signal
from fieldbound.models.base import Field, ModelFamily, Solver
from fieldbound.models.batched_solvers import FullBatchSolver, MinibatchSolver
from fieldbound.models.cuda_graph import GraphedFunction
from fieldbound.models.stacking import FieldStack
from fieldbound.training.config import RunSpec, TrainingConfig
from fieldbound.training.image_objective import ImageObjective
from fieldbound.training.module import FitResult, ModelBatchModule


def _flatten_weights(field: Field) -> Tensor:
    return parameters_to_vector(field.parameters()).detach()


class DirectFitModule(ModelBatchModule):
    """Minimizes an `ImageObjective` on minibatches, or on all samples in each step."""

    objective: ImageObjective

    def __init__(
        self, family: ModelFamily, runs: Sequence[RunSpec], config: TrainingConfig, target: Signal
    ) -> None:
        super().__init__(family, runs, config)
        self.objective = ImageObjective(target, config.standardizes_target)
        self.uses_minibatches = config.sampler == "sparse" and self.schedule.batch_size is not None

    @override
    def create_batched_solver(self, stack: FieldStack) -> Solver:
        if self.uses_minibatches:
            return MinibatchSolver(stack, self.schedule, self.objective.target)
        return FullBatchSolver(stack, self.schedule, self.objective.compute_stack_losses)

    @override
    def on_fit_start(self) -> None:
        super().on_fit_start()
        self.trainable_weights = [w for w in self.models.parameters() if w.requires_grad]
        batch_size = min(self.schedule.batch_size or 0, self.family.domain.point_count)
        self.batch = torch.zeros(batch_size, dtype=torch.int64, device=self.device)
        self.compute_gradients = GraphedFunction(self._compute_gradients, self.device)
        # At a constant learning rate the loss oscillates, so full-batch training keeps the best
        # iterate, as the paper does.
        self.best_losses = torch.full((len(self.fields),), math.inf, device=self.device)
        keeps_best = self.solver is None and not self.uses_minibatches
        self.best_weights = [_flatten_weights(field) for field in self.fields if keeps_best]

    @override
    def get_training_state(self) -> dict[str, Tensor]:
        state = super().get_training_state()
        if state and self.best_weights:
            state["best_losses"] = self.best_losses
            state |= {f"best_weights.{i}": weights for i, weights in enumerate(self.best_weights)}
        return state

    @override
    def run_adam_steps(self, group_index: int, optimizer: torch.optim.Optimizer) -> list[float]:
        steps = self.schedule.get_group_steps(group_index)
        if not self.uses_minibatches:
            for step in steps:
                losses = torch.stack([self._accumulate_gradient(field) for field in self.fields])
                self._update_best_weights(losses)
                self.apply_adam_step(optimizer, step)
            return losses.tolist()
        point_count = self.family.domain.point_count
        batches = self.schedule.sample_batches(group_index, point_count).to(self.device)
        for step, batch in zip(steps, batches, strict=True):
            self.batch.copy_(batch)
            losses, gradients = self.compute_gradients()
            for weight, gradient in zip(self.trainable_weights, gradients, strict=True):
                weight.grad = gradient
            self.apply_adam_step(optimizer, step)
        return losses.tolist()

    def _compute_gradients(self) -> tuple[Tensor, Sequence[Tensor | None]]:
        losses = torch.stack([self.objective.compute_loss(f, self.batch) for f in self.fields])
        gradients = torch.autograd.grad(losses.sum(), self.trainable_weights, allow_unused=True)
        # Fused Adam requires each gradient to have its weight's memory layout.
        return losses.detach(), [g if g is None else g.contiguous() for g in gradients]

    def _accumulate_gradient(self, field: Field) -> Tensor:
        total = torch.zeros((), device=self.device)
        for loss in self.objective.iterate_losses(field):
            self.manual_backward(loss)
            total += loss.detach()
        return total

    def _update_best_weights(self, losses: Tensor) -> None:
        for index in (losses < self.best_losses).nonzero().flatten().tolist():
            self.best_losses[index] = losses[index]
            self.best_weights[index] = _flatten_weights(self.fields[index])

    def restore_best_weights(self) -> None:
        """Set each model to its best full-batch iterate, unless that was already done."""
        for index in self.best_losses.isfinite().nonzero().flatten().tolist():
            vector_to_parameters(self.best_weights[index], self.fields[index].parameters())
        self.best_losses.fill_(math.inf)

    @override
    def compute_result(self, index: int) -> FitResult:
        field, objective = self.fields[index], self.objective
        self.restore_best_weights()
        prediction = objective.render_prediction(field)
        metadata = {"offset": objective.offset.tolist(), "scale": objective.scale}
        return FitResult(prediction, objective.compute_residual(prediction), metadata)
