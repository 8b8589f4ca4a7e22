"""The mean squared distance to the samples of an array."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from fieldbound.data.signal import Signal
from fieldbound.models.base import (
    Field,
    ModelFamily,
    Solver,
    compute_coordinates,
    make_grid_coordinates,
)
from fieldbound.models.schedule import Schedule
from fieldbound.models.whitening import create_whitened_solver
from fieldbound.training.objective import Objective

#: The standard deviation of a standardized target: about that of an image in [0, 1].
TARGET_STD = 0.15
#: Float64 arithmetic runs on this many samples at a time, so that it never copies a whole signal.
CHUNK_SAMPLE_COUNT = 2**18


def _iterate_chunks(samples: np.ndarray) -> Iterator[slice]:
    """Yield row slices of a (points, channels) array, of about CHUNK_SAMPLE_COUNT samples each."""
    row_count = max(CHUNK_SAMPLE_COUNT // samples.shape[1], 1)
    for start in range(0, len(samples), row_count):
        yield slice(start, start + row_count)


def _compute_std(samples: np.ndarray, channel_means: np.ndarray) -> float:
    """Return the standard deviation of (points, channels) `samples`, pooled over channels."""
    squared_norm = sum(
        np.square(samples[rows] - channel_means).sum() for rows in _iterate_chunks(samples)
    )
    return math.sqrt(squared_norm / samples.size)


def _compute_paper_scale(signal: Signal) -> float:
    """Return 1 for data within [0, 1], and otherwise the largest magnitude."""
    values = signal.layout.get_display_values(signal.values)
    minimum, maximum = float(values.min()), float(values.max())
    return 1.0 if minimum >= 0 and maximum <= 1 else max(-minimum, maximum)


class ImageObjective(Objective):
    """The loss on `(signal - offset) / scale`, so that the signal's units do not affect training.

    Both constants fold into any family's last linear map, so they are not counted as parameters.

    Attributes:
        target: (points, channels) normalized samples.
    """

    target: Tensor

    def __init__(self, signal: Signal, standardize: bool) -> None:
        super().__init__()
        self.signal = signal
        samples = signal.values.reshape(-1, signal.domain.channel_count)
        if standardize:
            self.offset = samples.mean(0, dtype=np.float64)
            self.scale = _compute_std(samples, self.offset) / TARGET_STD
        else:
            self.offset = np.zeros(samples.shape[1])
            self.scale = _compute_paper_scale(signal)
        target = np.empty(samples.shape, np.float32)
        for rows in _iterate_chunks(samples):
            target[rows] = (samples[rows] - self.offset) / (self.scale or 1)
        self.register_buffer("target", torch.from_numpy(target), persistent=False)

    @property
    def points(self) -> Tensor:
        """The (points, axes) coordinates of all samples, allocated on each access."""
        return make_grid_coordinates(self.signal.domain.shape, self.target.device)

    @override
    def compute_loss(self, field: Field, batch: Tensor) -> Tensor:
        """Return the mean squared error at the row-major point indices in `batch`."""
        points = compute_coordinates(batch, self.signal.domain.shape)
        return (field(points) - self.target[batch]).square().mean()

    def iterate_losses(self, field: Field) -> Iterator[Tensor]:
        """Yield partial losses whose sum is the mean squared error on all samples."""
        for rows, values in field.iterate_chunks():
            yield (values - self.target[rows]).square().sum() / self.target.numel()

    def compute_stack_losses(self, values: Tensor) -> Tensor:
        """Return the (models,) losses on all samples, of (models, points, channels) values."""
        return (values - self.target).square().mean((1, 2))

    @override
    def create_solver(
        self, family: ModelFamily, fields: Sequence[Field], schedule: Schedule
    ) -> Solver | None:
        """Create the family's solver for `fields`, or return None if it has none."""
        target = self.target.view(self.signal.values.shape)
        return create_whitened_solver(family, fields, target, schedule)

    def render_prediction(self, field: Field) -> np.ndarray:
        """Return the field's (*shape, channels) float32 output, in the signal's units."""
        prediction = field.render().float().cpu().numpy()
        prediction *= self.scale
        prediction += self.offset
        return prediction

    def compute_residual(self, prediction: np.ndarray) -> float:
        """Return the L2 distance from `prediction` to the measured samples."""
        shape, measured = self.target.shape, self.signal.measured
        predicted, samples = prediction.reshape(shape), self.signal.values.reshape(shape)
        mask = np.broadcast_to(True, shape) if measured is None else measured.reshape(shape)
        squared_norm = 0.0
        for rows in _iterate_chunks(samples):
            difference = np.subtract(predicted[rows], samples[rows], dtype=np.float64)
            squared_norm += float(np.square(difference[mask[rows]]).sum())
        return math.sqrt(squared_norm)
