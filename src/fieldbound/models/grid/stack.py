"""Grids of several resolutions as one computation."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from typing_extensions import override

from fieldbound.models.grid.radiance import PAPER_TV_WEIGHT, GridRadianceField
from fieldbound.models.radiance.field import apply_harmonics
from fieldbound.models.radiance.kernels import CHANNEL_COUNT
from fieldbound.models.stacking import FieldStack, PaddedStack

if TYPE_CHECKING:
    from fieldbound.models.grid.family import GridField


class GridStack(PaddedStack):
    """Padded vertex values, times each model's interpolation matrix along each axis."""

    def __init__(self, fields: Sequence["GridField"]) -> None:
        super().__init__(fields)
        #: For each axis, (models, the most vertices, samples).
        self.matrices = []
        for axis, length in enumerate(self.largest.domain.shape):
            matrices = []
            for field in fields:
                count = field.values.shape[axis]
                identity = torch.eye(count, device=self.weights.device)
                matrix = field.interpolations[axis].upsample_values(identity, length)
                matrices.append(pad(matrix, (0, 0, 0, self.largest.values.shape[axis] - count)))
            self.matrices.append(torch.stack(matrices))

    @override
    def evaluate_points(self, weights: Tensor, *inputs: Tensor) -> Tensor:
        raise NotImplementedError("a Grid is trained on its whole sampling grid")

    @override
    def iterate_chunks(self, weights: Tensor) -> Iterator[tuple[slice, Tensor]]:
        (values,) = self.pad_parameters(weights).values()
        for matrix in self.matrices:  # Each product moves its axis to the end.
            values = torch.einsum("mv...,mvs->m...s", values, matrix)
        yield slice(None), values.flatten(2).mT


class VoxelStack(FieldStack):
    """Radiance grids as consecutive rows of one (vertices, CHANNEL_COUNT) table.

    Attributes:
        vertex_counts: (models, 3) vertices along each axis.
        strides: (models, 3) row increments along each axis.
        first_rows: (models + 1,) each model's first row, and then the row count.
    """

    def __init__(self, fields: Sequence[GridRadianceField]) -> None:
        super().__init__(fields)
        counts = np.array([field.field.values.shape[:3] for field in fields])
        strides = np.stack([counts[:, 1] * counts[:, 2], counts[:, 2], np.ones(len(self), int)], 1)
        corners = np.indices((2, 2, 2)).reshape(3, -1).T
        self.vertex_counts, self.strides, self.first_rows, self.corners = (
            torch.from_numpy(array).to(self.weights.device)
            for array in (counts, strides, np.cumsum([0, *counts.prod(1)]), corners)
        )

    def find_models(self, rows: Tensor) -> Tensor:
        """Return the index of the model that holds each of `rows`."""
        return torch.searchsorted(self.first_rows, rows, right=True) - 1

    @override
    def evaluate_points(self, weights: Tensor, *inputs: Any) -> Tensor:
        points, directions = inputs
        cell_counts, strides = self.vertex_counts[:, None] - 1, self.strides[:, None]
        positions = points * cell_counts
        lower = positions.long().minimum(cell_counts - 1)
        fractions = (positions - lower)[:, :, None]
        x, y, z = torch.where(self.corners == 1, fractions, 1 - fractions).unbind(-1)
        lower_rows = self.first_rows[:-1, None] + (lower * strides).sum(-1)
        rows = lower_rows[..., None] + (self.corners * strides).sum(-1)[:, None]
        values = weights.view(-1, CHANNEL_COUNT).index_select(0, rows.flatten())
        interpolated = (values.view(*rows.shape, -1) * (x * y * z)[..., None]).sum(2)
        return apply_harmonics(interpolated, directions)

    @override
    def compute_penalty(self, weights: Tensor) -> Tensor:
        values = weights.view(-1, CHANNEL_COUNT)[:, :4]
        rows = torch.arange(len(values), device=values.device)
        models = self.find_models(rows)
        counts, strides = self.vertex_counts[models], self.strides[models]
        indices = (rows - self.first_rows[models])[:, None] // strides % counts
        # The last vertex of an axis is its own neighbor, and so adds no difference.
        neighbors = rows[:, None] + strides * (indices < counts - 1)
        differences = values.index_select(0, neighbors.flatten()).view(-1, 3, 4) - values[:, None]
        pair_counts = (counts * strides)[:, :1] // counts * (counts - 1)
        return PAPER_TV_WEIGHT * (differences.abs().mean(2) / pair_counts).sum()
