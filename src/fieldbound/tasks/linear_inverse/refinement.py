"""The second stage of training: Adam on the regularized measurement loss, from the image fit."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fieldbound.inverse.misfit import Misfit
from fieldbound.inverse.reconstructors import SparseReconstructor
from fieldbound.models.base import Field
from fieldbound.models.schedule import get_adam_state
from fieldbound.tasks.linear_inverse.objective import TrainingData
from fieldbound.training.image_objective import ImageObjective

GROUP_COUNT, STEPS_PER_GROUP, WARM_UP_STEP_COUNT = 6, 10, 4
#: One step of one weight tensor moves the image by this fraction of the reconstruction's error.
STEP_FRACTION = 0.04
#: The step of the finite difference that measures the image's sensitivity to a weight tensor.
PROBE_STEP = 1e-3
#: The limit for a tensor that barely affects the image.
MAX_LEARNING_RATE = 0.1
BETAS, EPSILON = (0.9, 0.99), 1e-15


class RegularizedLoss:
    """The built-in method's objective, as a function of a field.

    Args:
        data: The measurements, on the device that computes the loss.
        reconstructor: The built-in method, with its selected weight.
        objective: The first stage's objective, which defines the field's offset and scale.
    """

    def __init__(
        self, data: TrainingData, reconstructor: SparseReconstructor, objective: ImageObjective
    ) -> None:
        self.data, self.reconstructor, self.scale = data, reconstructor, objective.scale
        self.offset = torch.from_numpy(objective.offset).to(objective.target)
        self.misfit = Misfit(data.operator, data.measurements, data.reconstruction)

    @torch.no_grad()
    def render_values(self, field: Field) -> Tensor:
        """Return the field's (*lattice, channels) output, in the signal's units."""
        return field.render().float() * self.scale + self.offset

    def accumulate_gradients(self, field: Field) -> Tensor:
        """Add the loss's gradient to that of the field's weights, and return the loss."""
        data, values = self.data, self.render_values(field).requires_grad_()
        image = data.compose_image(values)
        loss = self.reconstructor.compute_loss(image, self.misfit(image))
        # No measurement depends on the outside of the support, where the image is defined as 0.
        outside = (image - data.operator.apply_support(image)) / self.reconstructor.intensity_scale
        loss = loss + (outside * outside.conj()).real.mean() / 2
        gradient = self.scale * torch.autograd.grad(loss, values)[0].flatten(0, -2)
        # The field is evaluated again, so that only one chunk's activations are in memory.
        for rows, chunk in field.iterate_chunks():
            chunk.backward(gradient[rows].to(chunk.dtype))
        return loss.detach()


class FieldRefiner:
    """Adam for one field. After a warm-up its rates are constant, so it can stop after any group.

    Args:
        field: The field, whose weights are updated.
        loss: What it minimizes.
        reconstruction_error: The built-in method's estimated l2 error, which scales the steps.
    """

    def __init__(self, field: Field, loss: RegularizedLoss, reconstruction_error: float) -> None:
        self.field, self.loss = field, loss
        self.step_length = STEP_FRACTION * reconstruction_error
        self.weights = {name: w for name, w in field.named_parameters() if w.requires_grad}
        groups = [{"params": [weight]} for weight in self.weights.values()]
        self.adam = torch.optim.Adam(groups, betas=BETAS, eps=EPSILON, fused=True)
        # These are tensors so that a checkpoint restores them in place.
        self._learning_rates = torch.zeros(len(groups), dtype=torch.float64)
        self._step_count = torch.zeros(1, dtype=torch.int64)
        self._previous_weights: list[Tensor] = []

    @property
    def step_count(self) -> int:
        """The number of steps that the weights include."""
        return int(self._step_count)

    def get_state(self) -> dict[str, Tensor]:
        """Return the tensors that a checkpoint saves and restores in place."""
        state = {"learning_rates": self._learning_rates, "step_count": self._step_count}
        return state | get_adam_state(self.adam, {f"w.{n}": w for n, w in self.weights.items()})

    def run_steps(self) -> float:
        """Run one step group, and return the loss before its last step."""
        self.field.eval()  # both evaluations in a step must agree, also with dropout
        self._previous_weights = [weight.data for weight in self.weights.values()]
        for weight in self.weights.values():
            # This also compacts a view into a solver's matrix, which fused Adam cannot update.
            weight.data = weight.data.clone()
        for step in range(self.step_count, self.step_count + STEPS_PER_GROUP):
            loss = self.loss.accumulate_gradients(self.field)
            if step == 0:
                self._calibrate_learning_rates()
            rates = min((step + 1) / WARM_UP_STEP_COUNT, 1) * self._learning_rates
            for group, rate in zip(self.adam.param_groups, rates.tolist(), strict=True):
                group["lr"] = rate
            self.adam.step()
            self.adam.zero_grad()
        self._step_count += STEPS_PER_GROUP
        return float(loss)

    def revert_steps(self) -> None:
        """Restore the weights from before the latest group. No further group may follow."""
        for weight, previous in zip(self.weights.values(), self._previous_weights, strict=True):
            weight.data = previous
        self._step_count -= STEPS_PER_GROUP

    @torch.no_grad()
    def _calibrate_learning_rates(self) -> None:
        """Set each tensor's rate from its effect on the image, which differs between families."""
        values = self.loss.render_values(self.field)
        for index, weight in enumerate(self.weights.values()):
            if weight.grad is None:
                continue
            original = weight.clone()
            weight.sub_(PROBE_STEP * weight.grad.sign())  # the direction of Adam's first step
            distance = float((self.loss.render_values(self.field) - values).double().norm())
            weight.copy_(original)
            if distance > 0:
                rate = PROBE_STEP * self.step_length / distance
                self._learning_rates[index] = min(rate, MAX_LEARNING_RATE)


class SequentialRefiner:
    """One `FieldRefiner` for each field, addressed by the field's index."""

    def __init__(
        self, fields: Sequence[Field], loss: RegularizedLoss, reconstruction_error: float
    ) -> None:
        self.refiners = [FieldRefiner(field, loss, reconstruction_error) for field in fields]

    def get_step_count(self, index: int) -> int:
        """Return the number of steps that the weights of field `index` include."""
        return self.refiners[index].step_count

    def get_state(self) -> dict[str, Tensor]:
        """Return the tensors that a checkpoint saves and restores in place."""
        return {
            f"{index}.{name}": tensor
            for index, refiner in enumerate(self.refiners)
            for name, tensor in refiner.get_state().items()
        }

    def run_steps(self, indices: Sequence[int]) -> list[float]:
        """Run one step group on the fields `indices`, and return their last losses."""
        return [self.refiners[index].run_steps() for index in indices]

    def revert_steps(self, index: int) -> None:
        """Restore field `index` to before the latest group. It must stay inactive afterwards."""
        self.refiners[index].revert_steps()
