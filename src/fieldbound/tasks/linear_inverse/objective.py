"""The data that a field is trained on, and the plain measurement loss."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from fieldbound.data.signal import Signal
from fieldbound.inverse.device_operators import BatchedMisfit
from fieldbound.inverse.operator import LinearOperator
from fieldbound.inverse.operators.external import CallableOperator
from fieldbound.models.base import Field, ModelFamily
from fieldbound.models.schedule import Schedule
from fieldbound.tasks.linear_inverse.images import ImageMapping
from fieldbound.training.image_objective import ImageObjective

#: An operator's tensors of at least the image's size, which it would copy on every call.
OPERATOR_TENSOR_NAMES = ("mask", "maps", "support")


@dataclass(frozen=True)
class TrainingData:
    """All measurements, or those outside one fold.

    Attributes:
        measurements: Zero outside the operator's mask.
        reconstruction: The built-in method's image of them. It fills the outside of a crop.
    """

    operator: LinearOperator
    measurements: Tensor
    reconstruction: Tensor
    mapping: ImageMapping

    def move_to_device(self, device: torch.device) -> "TrainingData":
        """Return a copy on `device`. A user's callable is only known to run on the CPU."""
        if isinstance(self.operator, CallableOperator):
            return self
        operator = copy.copy(self.operator)
        for name in OPERATOR_TENSOR_NAMES:
            if isinstance(tensor := getattr(operator, name, None), Tensor):
                setattr(operator, name, tensor.to(device))
        return TrainingData(
            operator, self.measurements.to(device), self.reconstruction.to(device), self.mapping
        )

    def compose_image(self, values: Tensor) -> Tensor:
        """Return (*lattice, channels) values as the operator's image, differentiably."""
        return self.mapping.to_image(values.to(self.reconstruction.device), self.reconstruction)


class BatchedTrainingData:
    """The CPU's `data` on `device`, for the outputs of many fields at once."""

    def __init__(self, data: TrainingData, device: torch.device) -> None:
        self.operator, self.mapping = data.operator, data.mapping
        self.misfit = BatchedMisfit(data.operator, data.measurements, data.reconstruction, device)

    def compose_images(self, values: Tensor) -> Tensor:
        """Return (models, points, channels) values as (models, *shape) images, differentiably."""
        lattices = values.unflatten(1, self.mapping.layout.domain.shape)
        backgrounds = self.misfit.center.expand(len(values), *self.operator.shape)
        return torch.vmap(self.mapping.to_image)(lattices, backgrounds)


class MeasurementObjective(ImageObjective):
    """The loss |A g - y|^2 of a field g. `image` only sets the field's scale."""

    def __init__(self, image: Signal, data: TrainingData) -> None:
        super().__init__(image, standardize=False)
        self.data = data
        self.batched_data: BatchedTrainingData | None = None

    def _compute_misfit(self, values: Tensor) -> Tensor:
        data = self.data
        misfit = (data.operator(data.compose_image(values)) - data.measurements).abs().square()
        return misfit.sum().to(values.device)

    @override
    def create_solver(
        self, family: ModelFamily, fields: Sequence[Field], schedule: Schedule
    ) -> None:
        return None

    @override
    def compute_stack_losses(self, values: Tensor) -> Tensor:
        assert self.batched_data is not None
        misfits = self.batched_data.misfit(self.batched_data.compose_images(self.scale * values))
        return misfits / self.scale**2 / self.target.numel()

    @override
    def iterate_losses(self, field: Field) -> Iterator[Tensor]:
        yield (
            self._compute_misfit(self.scale * field.render()) / self.scale**2 / self.target.numel()
        )

    @override
    def compute_residual(self, prediction: np.ndarray) -> float:
        return float(self._compute_misfit(torch.from_numpy(prediction)).sqrt())
