"""Direct fits of several Fourier feature networks as one wide network.

The features are the same for every width and restart, so all hidden units share two large matrix
products per step. The output layer is block diagonal, which keeps the networks independent.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from fieldbound.models.backends import has_fast_bfloat16
from fieldbound.models.base import make_grid_coordinates
from fieldbound.models.ffn.field import FFNField
from fieldbound.models.schedule import Schedule, get_adam_state

#: The remaining steps run in float32, so that rounding leaves no error floor.
BFLOAT16_STEP_FRACTION = 0.9
#: A unit's output weight keeps the sign of its first updates, and a ReLU best fits peaks of that
#: sign. So the output weights start near zero, with a bias opposite to the signal's skewness.
OUTPUT_WEIGHT_SCALE, OUTPUT_BIAS_MAGNITUDE = 0.02, 0.05
WEIGHT_NAMES = ("hidden.weight", "hidden.bias", "output.weight", "output.bias")


class WideNetworkSolver:
    """Adam on the concatenated hidden layers of `models`. A subclass computes the gradients.

    Attributes:
        model_blocks: Each model's hidden units and outputs in the wide network.
    """

    def __init__(self, models: Sequence[FFNField], target: Tensor, schedule: Schedule) -> None:
        self.models, self.schedule, self.step_group_count = (
            models,
            schedule,
            schedule.step_group_count,
        )
        self.target = target.reshape(-1, target.shape[-1])
        self.hidden_weight = torch.cat([ffn.hidden.weight for ffn in models])
        self.hidden_bias = torch.cat([ffn.hidden.bias for ffn in models])
        self.output_weight = OUTPUT_WEIGHT_SCALE * torch.block_diag(
            *(ffn.output.weight for ffn in models)
        )
        third_moment = (self.target - self.target.mean(0)).pow_(3).mean(0)
        self.output_bias = -OUTPUT_BIAS_MAGNITUDE * third_moment.sign().repeat(len(models))
        self.output_mask = torch.block_diag(*(torch.ones_like(f.output.weight) for f in models))
        self.weights = [self.hidden_weight, self.hidden_bias, self.output_weight, self.output_bias]
        self.adam = schedule.create_optimizer(self.weights)
        self.model_blocks: list[tuple[slice, slice]] = []
        self._tie_weights()

    def _tie_weights(self) -> None:
        """Make each network's parameters views of the wide network's."""
        first_unit = 0
        for index, ffn in enumerate(self.models):
            channel_count, width = ffn.output.weight.shape
            units = slice(first_unit, first_unit + width)
            outputs = slice(index * channel_count, (index + 1) * channel_count)
            ffn.hidden.weight.data = self.hidden_weight[units]
            ffn.hidden.bias.data = self.hidden_bias[units]
            ffn.output.weight.data = self.output_weight[outputs, units]
            ffn.output.bias.data = self.output_bias[outputs]
            self.model_blocks.append((units, outputs))
            first_unit += width

    def get_state(self) -> dict[str, Tensor]:
        """Return the weights and Adam's state, for a checkpoint."""
        return get_adam_state(self.adam, dict(zip(WEIGHT_NAMES, self.weights, strict=True)))

    def apply_gradients(self, gradients: Sequence[Tensor], step: int) -> None:
        """Take Adam's step number `step`, with one gradient for each of `weights`."""
        for weight, gradient in zip(self.weights, gradients, strict=True):
            weight.grad = gradient
        self.adam.param_groups[0]["lr"] = self.schedule.get_learning_rate(step)
        self.adam.step()


class BatchedFFNSolver(WideNetworkSolver):
    """Adam on random minibatches, whose features are cached in a dense matrix."""

    def __init__(self, models: Sequence[FFNField], target: Tensor, schedule: Schedule) -> None:
        super().__init__(models, target, schedule)
        points = make_grid_coordinates(target.shape[:-1], target.device)
        self.features = models[0].features(points)
        use_bfloat16 = schedule.allows_bfloat16 and has_fast_bfloat16(target.device)
        self.bfloat16_step_count = (
            int(BFLOAT16_STEP_FRACTION * schedule.step_count) if use_bfloat16 else 0
        )

    def compute_gradients(self, features: Tensor, target: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the (models, channels, batch) residual r and the gradients of |r|^2 / 2."""
        hidden = (self.hidden_weight.to(features.dtype) @ features.T).float()
        hidden.add_(self.hidden_bias[:, None]).relu_()
        output = torch.addmm(self.output_bias[:, None], self.output_weight, hidden)
        residual = output.view(len(self.models), *target.T.shape).sub_(target.T)
        hidden_gradient = torch.ops.aten.threshold_backward(
            self.output_weight.T @ output, hidden, 0
        )
        return residual, [
            (hidden_gradient.to(features.dtype) @ features).float(),
            hidden_gradient.sum(1),
            (output @ hidden.T).mul_(self.output_mask),
            output.sum(1),
        ]

    def run_steps(self, group_index: int) -> list[float]:
        """Run one step group, and return each model's mean squared error on its last batch."""
        batches = self.schedule.sample_batches(group_index, len(self.target)).to(self.target.device)
        features = self.features
        for step, batch in zip(self.schedule.get_group_steps(group_index), batches, strict=True):
            dtype = torch.bfloat16 if step < self.bfloat16_step_count else torch.float32
            if features.dtype != dtype:
                features = self.features.to(dtype)
            residual, gradients = self.compute_gradients(
                features.index_select(0, batch), self.target[batch]
            )
            self.apply_gradients(gradients, step)
        return residual.square().mean((1, 2)).tolist()
