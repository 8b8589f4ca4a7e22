"""Direct fits of Instant-NGP on a CPU, with compiled steps and one thread for each model."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from fieldbound.models.base import compute_coordinates
from fieldbound.models.ngp.field import NGPField
from fieldbound.models.ngp.kernels import BLOCK_WIDTH, Levels, run_training_steps
from fieldbound.models.schedule import Schedule
from fieldbound.models.threads import map_in_threads

CACHE_LINE_BYTES = 64
#: A step reads a small part of a large level, so updating all of it would take most of the time.
#: A level is updated after this many reads for each entry, or after MAX_UPDATE_PERIOD steps.
READS_PER_UPDATE, MAX_UPDATE_PERIOD = 0.5, 10
#: A smaller batch counts as this many reads of a level, so a small level is updated in every step.
MIN_READ_COUNT = 2**14


def find_update_segments(levels: Levels, batch_size: int) -> np.ndarray:
    """Return rows of (start, stop, period) that cover the table's weights."""
    read_count = max(batch_size * 2 ** len(levels.primes), MIN_READ_COUNT)
    periods = np.rint(READS_PER_UPDATE * np.diff(levels.offsets) / read_count)
    periods = periods.clip(1, MAX_UPDATE_PERIOD).astype(int)
    periods, first_levels = np.unique(periods, return_index=True)  # entry counts never decrease
    limits = 2 * levels.offsets[[*first_levels, -1]]
    return np.column_stack([limits[:-1], limits[1:], periods])


def _interleave_table(table: np.ndarray) -> np.ndarray:
    """Return a (blocks, 2, BLOCK_WIDTH) array of weights and zero gradients, on cache lines."""
    block_count = -(-len(table) // BLOCK_WIDTH)
    memory = np.zeros((block_count + 1) * CACHE_LINE_BYTES, np.uint8)
    blocks = np.ndarray(
        (block_count, 2, BLOCK_WIDTH), np.float32, memory, -memory.ctypes.data % CACHE_LINE_BYTES
    )
    blocks[:, 0] = np.pad(table, (0, -len(table) % BLOCK_WIDTH)).reshape(-1, BLOCK_WIDTH)
    return blocks


class CompiledNGPState:
    """One model's flat weights, gradient and Adam moments, with a view for each parameter."""

    def __init__(self, ngp: NGPField) -> None:
        parameters = list(ngp.parameters())
        sizes = [parameter.numel() for parameter in parameters]
        # NumPy requests huge pages, which random reads of a large table need.
        state = torch.from_numpy(np.zeros((4, sum(sizes)), np.float32))
        state[0] = parameters_to_vector(parameters).detach()
        vector_to_parameters(state[0], parameters)
        self.levels = ngp.encoding.grid.levels
        self.state = state.numpy()
        self.weights, self.gradients = (
            tuple(
                part.view_as(parameter).numpy()
                for part, parameter in zip(row.split(sizes), parameters, strict=True)
            )
            for row in state[:2]
        )

    def run_steps(
        self, schedule: Schedule, steps: range, points: np.ndarray, target: np.ndarray
    ) -> float:
        """Train on (steps, batch, ...) `points` and `target`, and return the mean squared error."""
        table = self.weights[0]
        blocks = _interleave_table(table)
        squared_error = run_training_steps(
            self.levels,
            self.state,
            (blocks.ravel(), *self.weights[1:]),
            (blocks.ravel()[BLOCK_WIDTH:], *self.gradients[1:]),
            find_update_segments(self.levels, points.shape[1]),
            points,
            target,
            steps.start,
            np.array([schedule.get_learning_rate(step) for step in steps]),
            (schedule.betas, schedule.eps, schedule.weight_decay),
        )
        table[:] = blocks[:, 0].ravel()[: len(table)]
        return squared_error / target.size


class CompiledAdamSolver:
    """Minibatch Adam on a (*shape, channels) target, in compiled kernels.

    With (models, channels, channels) `matrices`, model i fits `target @ matrices[i]`.
    """

    def __init__(
        self,
        models: Sequence[NGPField],
        target: Tensor,
        schedule: Schedule,
        matrices: Tensor | None = None,
    ) -> None:
        self.matrices = None if matrices is None else matrices.numpy()
        domain = models[0].domain
        self.schedule, self.step_group_count = schedule, schedule.step_group_count
        self.shape, self.extent = domain.shape, models[0].extent
        self.target = target.reshape(-1, domain.channel_count).numpy()
        self.models = [CompiledNGPState(ngp) for ngp in models]

    def get_state(self) -> dict[str, Tensor]:
        """Return each model's weights, gradient and moments, for a checkpoint."""
        return {
            f"models.{index}": torch.from_numpy(model.state)
            for index, model in enumerate(self.models)
        }

    def run_steps(self, group_index: int) -> list[float]:
        """Run one step group, and return each model's mean squared error in it."""
        schedule = self.schedule
        batches = schedule.sample_batches(group_index, len(self.target))
        # Points with the same last coordinate read nearby entries of every level.
        columns = (batches % self.shape[-1]).numpy().astype(np.min_scalar_type(self.shape[-1]))
        batches = batches.gather(1, torch.from_numpy(columns.argsort(kind="stable")))
        points = compute_coordinates(batches, self.shape).mul_(self.extent).numpy()
        target = self.target.take(batches.numpy(), axis=0)
        steps = schedule.get_group_steps(group_index)

        def train_model(index: int) -> float:
            values = target if self.matrices is None else target @ self.matrices[index]
            return self.models[index].run_steps(schedule, steps, points, values)

        # A ladder's slowest models are last. They start first, so that the threads end together.
        return map_in_threads(train_model, reversed(range(len(self.models))))[::-1]
