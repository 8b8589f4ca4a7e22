"""The base class of the LightningModules: independent models of one family, trained together."""

import gc
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from typing_extensions import override

from fieldbound.models.backends import is_accelerator
from fieldbound.models.base import ModelFamily, Solver
from fieldbound.models.optimizers import OptimizerList, create_batch_optimizer, set_learning_rate
from fieldbound.models.schedule import get_adam_state
from fieldbound.models.stacking import FieldStack
from fieldbound.training.config import RunSpec, TrainingConfig
from fieldbound.training.objective import Objective

#: Targets lie within about [-1, 1], so a mean squared error above this indicates divergence.
DIVERGED_LOSS = 100.0
#: From this many samples on, an earlier module's memory is worth a garbage collection.
LARGE_SAMPLE_COUNT = 2**19


@dataclass(frozen=True)
class FitResult:
    """The output of one trained model."""

    #: (*lattice, channels), in the signal's units.
    prediction: np.ndarray
    #: The l2 distance to the training target.
    residual: float
    #: JSON values that are needed to decode the weights.
    metadata: dict[str, Any]
    #: Further arrays to store beside the weights.
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    #: JSON values of an error estimate that needs the training process.
    score: dict[str, Any] | None = None


class TrainedModel(NamedTuple):
    """A model after training. `result` is None if it diverged."""

    run: RunSpec
    weights: dict[str, np.ndarray]
    result: FitResult | None
    seconds: float


class ModelBatchModule(LightningModule, ABC):
    """Independent models under manual optimization.

    One Lightning step runs a group of optimizer steps, which amortizes Lightning's overhead.
    """

    objective: Objective

    def __init__(
        self, family: ModelFamily, runs: Sequence[RunSpec], config: TrainingConfig
    ) -> None:
        self.start_time = time.perf_counter()
        super().__init__()
        self.automatic_optimization = False
        self.family, self.runs = family, list(runs)
        self.config, self.schedule = config, config.schedule
        self.fields: list[Any] = [family.build_seeded_field(size, seed) for size, seed in runs]
        self.models = nn.ModuleList(self.fields)
        self.solver: Solver | None = None
        #: Each model's training loss in the latest step group.
        self.losses = [math.inf] * len(runs)
        self.completed_group_count = 0

    @abstractmethod
    def run_adam_steps(self, group_index: int, optimizer: torch.optim.Optimizer) -> list[float]:
        """Run one step group with autograd, and return each model's mean squared error."""

    @abstractmethod
    def compute_result(self, index: int) -> FitResult:
        """Return the output of the trained model `index`."""

    @property
    def group_count(self) -> int:
        """The number of step groups in a complete fit."""
        return (self.solver or self.schedule).step_group_count

    @override
    def on_fit_start(self) -> None:
        if self.family.domain.sample_count >= LARGE_SAMPLE_COUNT:
            gc.collect()  # each earlier module is in a reference cycle with its trainer
        if self.config.uses_family_solver:
            with torch.no_grad():
                self.solver = self.objective.create_solver(self.family, self.fields, self.schedule)
        if self.solver is None and self.can_stack_fields():
            self.solver = self.create_batched_solver(self.family.stack_fields(self.fields))

    def can_stack_fields(self) -> bool:
        """Return whether `create_batched_solver` applies to these fields on their device."""
        return is_accelerator(self.device) and self.family.is_stackable

    def create_batched_solver(self, stack: FieldStack) -> Solver | None:
        """Return the equivalent of `run_adam_steps` as one computation, if the module has one."""
        return None

    @override
    def configure_optimizers(self) -> torch.optim.Optimizer:
        # A step skips weights without a gradient, so the fields of nested modules can share it.
        return create_batch_optimizer(self, self.schedule)

    @override
    def train_dataloader(self) -> range:
        return range(self.group_count)

    @override
    def training_step(self, group_index: int) -> None:
        optimizer: Any = self.optimizers()
        if group_index == self.completed_group_count:  # earlier groups came from a checkpoint
            self.losses = self.run_step_group(group_index, optimizer.optimizer)
            self.completed_group_count += 1
        # No gradient remains, so this only increments the step count that callbacks read.
        optimizer.step()
        self.log("loss", float(np.median(self.losses)), batch_size=1)

    @override
    def forward(self, *inputs: Tensor) -> Tensor:
        """Return every model's values, along a new first axis."""
        return torch.stack([field(*inputs) for field in self.fields])

    def run_step_group(self, group_index: int, optimizer: torch.optim.Optimizer) -> list[float]:
        """Run one step group with the family's solver or with Adam, and return the losses."""
        if self.solver is None:
            return self.run_adam_steps(group_index, optimizer)
        with torch.no_grad():
            return self.solver.run_steps(group_index)

    def apply_adam_step(self, optimizer: torch.optim.Optimizer, step: int) -> None:
        """Apply the accumulated gradients at the learning rate of `step`, and clear them."""
        set_learning_rate(optimizer, self.schedule.get_learning_rate(step))
        optimizer.step()
        optimizer.zero_grad()

    def get_training_state(self) -> dict[str, Tensor]:
        """Return, by name, the live tensors that a checkpoint saves and restores in place."""
        if self.solver is not None:
            return self.solver.get_state()
        if isinstance(self.trainer.optimizers[0], OptimizerList):
            return {}  # the state of a user's optimizer is unknown before its first step
        weights = dict(self.models.named_parameters("models"))
        buffers = dict(self.models.named_buffers("models"))
        return get_adam_state(self.trainer.optimizers[0], weights) | buffers

    @torch.no_grad()
    def iterate_trained_models(self) -> Iterator[TrainedModel]:
        """Yield the models one at a time, each with its fraction of the batch's wall time."""
        self.eval()
        costs = [self.family.estimate_cost(run.size) for run in self.runs]
        seconds_per_cost = (time.perf_counter() - self.start_time) / sum(costs)
        for index, run in enumerate(self.runs):
            render_start = time.perf_counter()
            result = self.compute_result(index) if self.losses[index] < DIVERGED_LOSS else None
            if result is not None and not np.isfinite(result.prediction).all():
                result = None
            weights = {name: w.cpu().numpy() for name, w in self.fields[index].state_dict().items()}
            seconds = seconds_per_cost * costs[index] + time.perf_counter() - render_start
            yield TrainedModel(run, weights, result, seconds)
