"""The interface of a training loss."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from fieldbound.models.base import ModelFamily, Solver
from fieldbound.models.schedule import Schedule


class Objective(nn.Module, ABC):
    """What a field is trained to minimize. Its buffers move to the device with the module."""

    @abstractmethod
    def compute_loss(self, field: Any, batch: Any) -> Tensor:
        """Return the scalar loss of one field on a batch, whose type the subclass defines."""

    def create_solver(
        self, family: ModelFamily, fields: Sequence[Any], schedule: Schedule
    ) -> Solver | None:
        """Return a faster minimizer of this loss than autograd and Adam, if `family` has one."""
        return None
