"""Solvers that train a `FieldStack` with all of its data and state on the device.

A step has the same operations for any number of models. It copies nothing from the host and reads
nothing back, so it can be one CUDA graph. The losses are read once in each step group.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor
from typing_extensions import override

from fieldbound.models.base import compute_coordinates
from fieldbound.models.cuda_graph import GraphedFunction
from fieldbound.models.schedule import STEPS_PER_GROUP, Schedule
from fieldbound.models.stacking import FieldStack


class FlatAdam:
    """AdamW with (2, weights) `moments`, and a step index and rates that are device tensors."""

    def __init__(
        self, moments: Tensor, betas: tuple[float, float], eps: float, weight_decay: float = 0.0
    ) -> None:
        self.moments, self.betas, self.eps, self.weight_decay = moments, betas, eps, weight_decay

    def apply_gradient(
        self, weights: Tensor, gradient: Tensor, step: Tensor, learning_rate: Tensor
    ) -> None:
        """Update `weights`. `step` counts from 0, and `learning_rate` broadcasts to them."""
        (beta1, beta2), (first, second) = self.betas, self.moments
        first.lerp_(gradient, 1 - beta1)
        second.mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
        first_correction, second_correction = (
            -torch.expm1((step + 1) * math.log(beta)) for beta in self.betas
        )
        denominator = (second / second_correction).sqrt_().add_(self.eps)
        if self.weight_decay:
            weights.mul_(1 - self.weight_decay * learning_rate)
        weights.addcdiv_(first * (learning_rate / first_correction), denominator, value=-1)


class BatchedSolver(ABC):
    """The step loop. A subclass defines one update of every model.

    Attributes:
        step: (1,) the index of the current step.
    """

    def __init__(self, stack: FieldStack, schedule: Schedule) -> None:
        self.stack, self.schedule = stack, schedule
        self.step_group_count, device = schedule.step_group_count, stack.weights.device
        rates = [schedule.get_learning_rate(step) for step in range(schedule.step_count)]
        self.learning_rates = torch.tensor(rates, dtype=torch.float32, device=device)
        self.step = torch.zeros(1, dtype=torch.int64, device=device)
        self.loss_sums = torch.zeros(len(stack), device=device)
        self.graphed_step = GraphedFunction(self.run_step, device)

    @abstractmethod
    def update_weights(self, learning_rate: Tensor) -> Tensor:
        """Apply one update, and return the (models,) mean squared errors before it."""

    def get_state(self) -> dict[str, Tensor]:
        """Return the tensors that a checkpoint saves and restores in place."""
        return {"stack.weights": self.stack.weights}

    @torch.no_grad()
    def run_step(self) -> None:
        """Run the step whose index is `step`, and increment that."""
        self.loss_sums += self.update_weights(self.learning_rates.index_select(0, self.step))
        self.step += 1

    def run_steps(self, group_index: int) -> list[float]:
        """Run one step group, and return each model's mean squared error in it."""
        steps = self.schedule.get_group_steps(group_index)
        self.step.fill_(steps.start)
        self.loss_sums.zero_()
        for _ in steps:
            self.graphed_step()
        return (self.loss_sums / len(steps)).tolist()


class BatchedAdamSolver(BatchedSolver):
    """The schedule's AdamW. A subclass defines the gradient."""

    def __init__(self, stack: FieldStack, schedule: Schedule) -> None:
        super().__init__(stack, schedule)
        moments = stack.weights.new_zeros(2, len(stack.weights))
        self.adam = FlatAdam(moments, schedule.betas, schedule.eps, schedule.weight_decay)

    @abstractmethod
    def compute_gradient(self) -> tuple[Tensor, Tensor]:
        """Return the (models,) mean squared errors, and the gradient of the weight vector."""

    @override
    def get_state(self) -> dict[str, Tensor]:
        return super().get_state() | {"stack.moments": self.adam.moments}

    @override
    def update_weights(self, learning_rate: Tensor) -> Tensor:
        losses, gradient = self.compute_gradient()
        self.adam.apply_gradient(self.stack.weights, gradient, self.step, learning_rate)
        return losses


class MinibatchSolver(BatchedAdamSolver):
    """Fits (points, channels) `target`, on the minibatches that a CPU would use.

    With (models, channels, channels) `matrices`, model i fits `target @ matrices[i]`.
    """

    def __init__(
        self, stack: FieldStack, schedule: Schedule, target: Tensor, matrices: Tensor | None = None
    ) -> None:
        super().__init__(stack, schedule)
        self.matrices = matrices
        self.target, self.shape = target, stack.fields[0].domain.shape
        batch_size = min(schedule.batch_size or len(target), len(target))
        self.batches = self.step.new_zeros(STEPS_PER_GROUP, batch_size)

    @override
    @torch.enable_grad()
    def compute_gradient(self) -> tuple[Tensor, Tensor]:
        batch = self.batches.index_select(0, self.step % STEPS_PER_GROUP)[0]
        weights = self.stack.weights.detach().requires_grad_()
        values = self.stack.evaluate_points(weights, compute_coordinates(batch, self.shape))
        target = self.target[batch] if self.matrices is None else self.target[batch] @ self.matrices
        losses = (values - target).square().mean((1, 2))
        return losses.detach(), torch.autograd.grad(losses.sum(), weights)[0]

    @override
    def run_steps(self, group_index: int) -> list[float]:
        batches = self.schedule.sample_batches(group_index, len(self.target))
        self.batches[: len(batches)].copy_(batches)
        return super().run_steps(group_index)


class FullBatchSolver(BatchedAdamSolver):
    """Minimizes a loss of all samples, and ends with each model's best iterate.

    Args:
        stack: The models.
        schedule: Adam's settings.
        compute_losses: From (models, points, channels) values to (models,) losses.
    """

    def __init__(
        self, stack: FieldStack, schedule: Schedule, compute_losses: Callable[[Tensor], Tensor]
    ) -> None:
        super().__init__(stack, schedule)
        self.compute_losses = compute_losses
        self.model_indices, _ = stack.compute_weight_owners()
        self.best_weights = stack.weights.clone()
        self.best_losses = torch.full_like(self.loss_sums, math.inf)

    @override
    def get_state(self) -> dict[str, Tensor]:
        best = {"stack.best_weights": self.best_weights, "stack.best_losses": self.best_losses}
        return super().get_state() | best

    @override
    def compute_gradient(self) -> tuple[Tensor, Tensor]:
        losses, gradient = self.stack.compute_grid_gradient(self.compute_losses)
        is_better = (losses < self.best_losses).index_select(0, self.model_indices)
        self.best_weights.copy_(torch.where(is_better, self.stack.weights, self.best_weights))
        self.best_losses.copy_(self.best_losses.fmin(losses))
        return losses, gradient

    @override
    def run_steps(self, group_index: int) -> list[float]:
        losses = super().run_steps(group_index)
        if group_index == self.step_group_count - 1:
            self.stack.weights.copy_(self.best_weights)
        return losses
