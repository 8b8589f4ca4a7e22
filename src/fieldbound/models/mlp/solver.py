"""Direct fits of SIREN and WIRE: compiled on a CPU, and as one padded stack on other devices."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from typing_extensions import override

from fieldbound.models.base import compute_coordinates
from fieldbound.models.batched_solvers import MinibatchSolver
from fieldbound.models.mlp.field import MLPField
from fieldbound.models.mlp.kernels import NetworkLayout, accumulate_gradient
from fieldbound.models.ngp.kernels import apply_adam_step
from fieldbound.models.schedule import Schedule
from fieldbound.models.stacking import PaddedStack
from fieldbound.models.threads import map_in_threads


@torch.no_grad()
def build_layout(field: MLPField, scales: Tensor) -> NetworkLayout:
    """Return the kernel's layout for flat weights that are `field`'s divided by `scales`.

    It is read off the matrices of a copy whose weights are 1, 2, 3 and so on.
    """
    numbered = copy.deepcopy(field)
    numbers = torch.arange(1, len(scales) + 1, dtype=torch.float64)
    vector_to_parameters(numbers, numbered.parameters())
    matrices = numbered.build_matrices()
    elements = parameters_to_vector(matrices)
    indices = (elements.abs() - 1).clamp(min=0).long()
    return NetworkLayout(
        np.array([matrix.shape for matrix in matrices]),
        indices.numpy().astype(np.uint32),
        (elements.sign().float() * scales[indices]).numpy(),
        np.array(field.omegas, np.float32),
        np.array(field.sigmas, np.float32),
    )


class CompiledMLPSolver:
    """Minibatch Adam in compiled kernels, with one thread for each model.

    Adam's step is independent of the gradient's scale. It runs on each weight divided by its rate
    factor, which multiplies that weight's learning rate by the factor.

    Args:
        models: The networks, whose parameters become views of the solver's weights.
        target: (*shape, channels) values.
        schedule: The steps and minibatches.
        rate_factors: For each model, a flat vector with a factor for each weight.
    """

    def __init__(
        self,
        models: Sequence[MLPField],
        target: Tensor,
        schedule: Schedule,
        rate_factors: Sequence[Tensor],
    ) -> None:
        self.models, self.target, self.rate_factors = models, target.flatten(0, -2), rate_factors
        self.schedule, self.step_group_count = schedule, schedule.step_group_count
        self.layouts = list(map(build_layout, models, rate_factors))
        self.weights = [parameters_to_vector(model.parameters()).detach() for model in models]
        for weights, model in zip(self.weights, models, strict=True):
            vector_to_parameters(weights, model.parameters())
        #: For each model, the rows of `apply_adam_step`: weights, gradient and both moments.
        self.states = [
            torch.cat([(weights / factors)[None], weights.new_zeros(3, len(weights))])
            for weights, factors in zip(self.weights, rate_factors, strict=True)
        ]

    def get_state(self) -> dict[str, Tensor]:
        """Return each model's weights and Adam's state, for a checkpoint."""
        return {f"tensors.{i}": tensor for i, tensor in enumerate(self.weights + self.states)}

    def run_steps(self, group_index: int) -> list[float]:
        """Run one step group, and return each model's mean squared error in it."""
        schedule, first = self.schedule, self.models[0]
        batches = schedule.sample_batches(group_index, len(self.target))
        inputs = first.normalize_points(compute_coordinates(batches, first.domain.shape)).numpy()
        target, steps = self.target[batches].numpy(), schedule.get_group_steps(group_index)
        settings = (schedule.betas, schedule.eps, schedule.weight_decay)

        def train_model(index: int) -> float:
            squared_error, layout, state = 0.0, self.layouts[index], self.states[index].numpy()
            weights, gradient = state[:2]
            for step, *batch in zip(steps, inputs, target, strict=True):
                squared_error += accumulate_gradient(layout, weights, gradient, *batch)
                apply_adam_step(state, step, schedule.get_learning_rate(step), *settings)
            np.multiply(weights, self.rate_factors[index].numpy(), out=self.weights[index].numpy())
            return squared_error / target.size

        return map_in_threads(train_model, range(len(self.models)))


class PaddedMLPSolver(MinibatchSolver):
    """Minibatch Adam on all models at once. The arguments are those of `CompiledMLPSolver`."""

    def __init__(
        self,
        models: Sequence[MLPField],
        target: Tensor,
        schedule: Schedule,
        rate_factors: Sequence[Tensor],
    ) -> None:
        super().__init__(PaddedStack(models), schedule, target.flatten(0, -2))
        self.rate_factors = torch.cat([*rate_factors])

    @override
    def update_weights(self, learning_rate: Tensor) -> Tensor:
        return super().update_weights(learning_rate * self.rate_factors)
