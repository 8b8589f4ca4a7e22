"""The training schedule: Adam's settings, the learning rate at each step, and the minibatches."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

STEPS_PER_GROUP = 100
#: A minibatch point's index, coordinates and target, with the temporaries that compute them.
BATCH_BYTES_PER_POINT = 64


@dataclass(frozen=True)
class Schedule:
    """Adam for `step_count` steps. The defaults are the paper's: full batches, a constant rate.

    Attributes:
        learning_rate: The peak learning rate.
        batch_size: The number of points in a minibatch, or None for full batches.
        warm_up_fraction: The fraction of steps over which the rate rises, before it decays
            linearly to zero; or None for a constant rate.
    """

    step_count: int
    learning_rate: float
    batch_size: int | None = None
    warm_up_fraction: float | None = None
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    allows_bfloat16: bool = True

    @classmethod
    def create_minibatch(
        cls,
        step_count: int,
        learning_rate: float,
        batch_size: int,
        warm_up: float,
        weight_decay: float,
    ) -> "Schedule":
        """Create a minibatch schedule with a decaying rate and Instant-NGP's Adam settings."""
        return cls(step_count, learning_rate, batch_size, warm_up, (0.9, 0.99), 1e-15, weight_decay)

    @property
    def step_group_count(self) -> int:
        """The number of step groups. Each is one Lightning step, which amortizes its overhead."""
        return -(-self.step_count // STEPS_PER_GROUP)

    def get_group_steps(self, index: int) -> range:
        """Return the steps of step group `index`."""
        return range(index * STEPS_PER_GROUP, min((index + 1) * STEPS_PER_GROUP, self.step_count))

    def get_learning_rate(self, step: int) -> float:
        """Return the learning rate at `step`, which counts from 0."""
        if self.warm_up_fraction is None:
            return self.learning_rate
        warm_up_factor = (step + 1) / (self.warm_up_fraction * self.step_count)
        return self.learning_rate * min(
            warm_up_factor, (1 - step / self.step_count) / (1 - self.warm_up_fraction)
        )

    def create_optimizer(self, weights: Iterable[Tensor]) -> torch.optim.Optimizer:
        """Create a fused AdamW optimizer for `weights`."""
        return torch.optim.AdamW(
            weights, self.learning_rate, self.betas, self.eps, self.weight_decay, fused=True
        )

    def sample_batches(self, group_index: int, point_count: int) -> Tensor:
        """Return the (steps, batch) point indices of one step group, reshuffled every epoch.

        The order is independent of seed and size, so a model gets the same minibatches whether it
        is trained alone or with others.
        """
        steps, batch = (
            self.get_group_steps(group_index),
            min(self.batch_size or point_count, point_count),
        )
        start, stop = steps.start * batch, steps.stop * batch
        epochs = range(start // point_count, -(-stop // point_count))
        parts = [
            _create_permutation(point_count, epoch)[
                max(start - epoch * point_count, 0) : stop - epoch * point_count
            ]
            for epoch in epochs
        ]
        return torch.from_numpy(np.concatenate(parts, dtype=np.int64)).view(-1, batch)

    def estimate_batch_bytes(self, point_count: int) -> int:
        """Estimate the bytes of two epochs' permutations and of one step group's minibatches."""
        if self.batch_size is None:
            return 0
        return 8 * point_count + BATCH_BYTES_PER_POINT * STEPS_PER_GROUP * min(
            self.batch_size, point_count
        )


def get_adam_state(adam: torch.optim.Optimizer, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the named weights with their step counts and moments, creating those if needed."""
    tensors = dict(weights)
    for name, weight in weights.items():
        if not adam.state[weight]:
            moments = {key: torch.zeros_like(weight) for key in ("exp_avg", "exp_avg_sq")}
            adam.state[weight] = {"step": weight.new_zeros(()), **moments}
        tensors |= {f"adam.{name}.{key}": value for key, value in adam.state[weight].items()}
    return tensors


@lru_cache(maxsize=1)  # An epoch of a large signal spans several step groups.
def _create_permutation(point_count: int, epoch: int) -> np.ndarray:
    indices = np.arange(point_count, dtype=np.min_scalar_type(point_count))
    np.random.default_rng(epoch).shuffle(indices)
    return indices
