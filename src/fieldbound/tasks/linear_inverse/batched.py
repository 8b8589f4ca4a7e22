"""The refinement of all fields as one computation on a device."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from fieldbound.inverse.reconstructors import SparseReconstructor
from fieldbound.models.base import Field, ModelFamily
from fieldbound.models.batched_solvers import FlatAdam
from fieldbound.models.stacking import FieldStack
from fieldbound.tasks.linear_inverse import refinement
from fieldbound.tasks.linear_inverse.objective import BatchedTrainingData, TrainingData
from fieldbound.training.image_objective import ImageObjective


class BatchedRefiner:
    """The device's form of `SequentialRefiner`. An inactive field has a learning rate of zero.

    Args:
        family: The family, which must be able to stack `fields`.
        fields: The fields, whose weights are updated.
        data: The measurements, on the CPU.
        reconstructor: The built-in method, with its selected weight.
        objective: The first stage's objective, which defines the fields' offset and scale.
        reconstruction_error: The built-in method's estimated l2 error, which scales the steps.
    """

    def __init__(
        self,
        family: ModelFamily,
        fields: Sequence[Field],
        data: TrainingData,
        reconstructor: SparseReconstructor,
        objective: ImageObjective,
        reconstruction_error: float,
    ) -> None:
        self.family, self.fields, self.reconstructor = family, fields, reconstructor
        self.data, self.scale = BatchedTrainingData(data, objective.target.device), objective.scale
        self.offset = torch.from_numpy(objective.offset).to(objective.target)
        self.step_length = refinement.STEP_FRACTION * reconstruction_error
        weights = [list(field.parameters()) for field in fields]
        moments = self.offset.new_zeros(2, sum(w.numel() for model in weights for w in model))
        self.adam = FlatAdam(moments, refinement.BETAS, refinement.EPSILON)
        self.learning_rates = self.offset.new_zeros(len(fields), len(weights[0]))
        self.step_counts = torch.zeros(len(fields), dtype=torch.int64)

    @cached_property
    def stack(self) -> FieldStack:
        """The fields, stacked on first use because the first stage's solver holds them before."""
        stack = self.family.stack_fields(self.fields)
        assert stack is not None
        self.model_indices, self.parameter_indices = stack.compute_weight_owners()
        return stack

    def get_step_count(self, index: int) -> int:
        """Return the number of steps that the weights of field `index` include."""
        return int(self.step_counts[index])

    def get_state(self) -> dict[str, Tensor]:
        """Return the tensors that a checkpoint saves and restores in place."""
        weights = dict(torch.nn.ModuleList(self.fields).named_parameters())
        state = {"learning_rates": self.learning_rates, "step_counts": self.step_counts}
        return weights | state | {"moments": self.adam.moments}

    def compute_losses(self, values: Tensor) -> Tensor:
        """Return `RegularizedLoss` for (models, points, channels) outputs of the fields."""
        reconstructor, data = self.reconstructor, self.data
        images = data.compose_images(values * self.scale + self.offset)
        penalties = torch.vmap(reconstructor.compute_penalty)(images)
        with data.misfit.constants:
            outside = (images - data.operator.apply_support(images)) / reconstructor.intensity_scale
        unit = reconstructor.gain * reconstructor.intensity_scale**2 * images[0].numel()
        outside_losses = (outside * outside.conj()).real.flatten(1).mean(1) / 2
        return (data.misfit(images) / 2 + penalties) / unit + outside_losses

    def run_step(self, step: int, is_active: Tensor) -> Tensor:
        """Update the fields in the (models,) mask `is_active`, and return all prior losses."""
        stack = self.stack
        losses, gradient = stack.compute_grid_gradient(self.compute_losses)
        if step == 0:
            self._calibrate_learning_rates(gradient)
        warm_up_factor = min((step + 1) / refinement.WARM_UP_STEP_COUNT, 1)
        rates = warm_up_factor * self.learning_rates * is_active[:, None]
        self.adam.apply_gradient(
            stack.weights,
            gradient,
            gradient.new_full((), step),
            rates[self.model_indices, self.parameter_indices],
        )
        return losses

    def run_steps(self, indices: Sequence[int]) -> list[float]:
        """Run one step group on the fields `indices`, and return their last losses."""
        if not indices:
            return []
        self.previous_weights = self.stack.weights.clone()
        is_active, start = self._create_mask(indices), self.get_step_count(indices[0])
        for step in range(start, start + refinement.STEPS_PER_GROUP):
            losses = self.run_step(step, is_active)
        self.step_counts[list(indices)] += refinement.STEPS_PER_GROUP
        return losses[list(indices)].tolist()

    def revert_steps(self, index: int) -> None:
        """Restore field `index` to before the latest group. It must stay inactive afterwards."""
        weights = self.stack.weights
        weights.copy_(torch.where(self.model_indices == index, self.previous_weights, weights))
        self.step_counts[index] -= refinement.STEPS_PER_GROUP

    def _create_mask(self, indices: Sequence[int]) -> Tensor:
        is_listed = [index in indices for index in range(len(self.fields))]
        return torch.tensor(is_listed, device=self.offset.device)

    def _calibrate_learning_rates(self, gradient: Tensor) -> None:
        """Set each tensor's rate from its effect on the image, as `FieldRefiner` does."""
        stack, probe_step = self.stack, refinement.PROBE_STEP
        values = stack.render(stack.weights)
        for index, rates in enumerate(self.learning_rates.T):
            probe = probe_step * gradient.sign() * (self.parameter_indices == index)
            differences = (stack.render(stack.weights - probe) - values).flatten(1)
            distances = self.scale * differences.norm(dim=1).double()
            limited = (probe_step * self.step_length / distances).clamp(
                max=refinement.MAX_LEARNING_RATE
            )
            rates.copy_(torch.where(distances > 0, limited, 0))
