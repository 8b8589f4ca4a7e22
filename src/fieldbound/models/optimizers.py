"""The optimizer of a batch of models: the schedule's Adam, or those that a user's family sets."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import nn
from torch.optim import Optimizer, SparseAdam
from typing_extensions import override

from fieldbound.models.custom import ModuleField
from fieldbound.models.schedule import Schedule

#: The key of a parameter group's learning rate, as a multiple of the schedule's.
RATE_FACTOR_KEY = "fieldbound_rate_factor"


def _convert_to_sparse_gradients(optimizer: Optimizer) -> None:
    """Replace dense gradients, which SparseAdam rejects, with their nonzero entries."""
    for group in optimizer.param_groups:
        for weight in group["params"]:
            if weight.grad is not None and not weight.grad.is_sparse:
                weight.grad = weight.grad.to_sparse()


class OptimizerList(Optimizer):
    """Several optimizers as one, which shares their parameter groups."""

    def __init__(self, optimizers: Sequence[Optimizer]) -> None:
        self.optimizers = optimizers
        super().__init__([group for item in optimizers for group in item.param_groups], {})

    @override
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        loss = None if closure is None else closure()
        for optimizer in self.optimizers:
            if isinstance(optimizer, SparseAdam):
                _convert_to_sparse_gradients(optimizer)
            optimizer.step()
        return loss


def create_batch_optimizer(models: nn.Module, schedule: Schedule) -> Optimizer:
    """Return one optimizer for all the fields in `models`."""
    optimizers = [
        optimizer
        for field in models.modules()
        if isinstance(field, ModuleField)
        for optimizer in field.create_optimizers(schedule.learning_rate)
    ]
    if not optimizers:
        return schedule.create_optimizer(models.parameters())
    combined = OptimizerList(optimizers)
    for group in combined.param_groups:
        group[RATE_FACTOR_KEY] = float(group["lr"]) / schedule.learning_rate
    return combined


def set_learning_rate(optimizer: Optimizer, learning_rate: float) -> None:
    """Set each parameter group's rate to `learning_rate`, times the group's own factor."""
    for group in optimizer.param_groups:
        group["lr"] = learning_rate * group.get(RATE_FACTOR_KEY, 1)
