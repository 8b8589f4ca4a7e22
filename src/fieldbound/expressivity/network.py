"""A hash encoding with its ReLU decoder, and its exact segments along lines."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import nn

from fieldbound.expressivity.segments import find_path_breakpoints, to_float64_array
from fieldbound.models.ngp.hash_encoding import HashEncoding, HashGrid, encode_points

#: Vertices of different levels are merged if closer than this fraction of the line's length.
VERTEX_TOLERANCE = 1e-12


@dataclass(frozen=True)
class HashGridNetwork:
    """An encoding and its MLP, on the box from `low` to `high` in the encoding's coordinates."""

    encoding: HashEncoding
    mlp: nn.Sequential
    low: np.ndarray
    high: np.ndarray

    @property
    def grid(self) -> HashGrid:
        """The encoding's geometry."""
        return self.encoding.grid

    @cached_property
    def table(self) -> np.ndarray:
        """The (rows, features) table, in float64."""
        return to_float64_array(self.encoding.table).reshape(-1, self.grid.features_per_level)

    def get_vertex_indices(self, level: int) -> list[np.ndarray]:
        """Return, for each axis, the level's vertices whose cells intersect the domain."""
        limits = np.stack([self.low, self.high], axis=1) * float(self.grid.levels.scales[level])
        limits = (limits + 0.5).round(9)
        return [np.arange(np.floor(low), np.ceil(high) + 1, dtype=np.int64) for low, high in limits]

    def get_vertex_positions(self, level: int, axis: int) -> np.ndarray:
        """Return the vertices' coordinates along `axis`, on which the domain spans [0, 1]."""
        coordinates = (self.get_vertex_indices(level)[axis] - 0.5) / float(
            self.grid.levels.scales[level]
        )
        return (coordinates - self.low[axis]) / (self.high[axis] - self.low[axis])

    def compute_feature_path(
        self, axis: int = 0, point: np.ndarray | float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Evaluate the encoding on the line through `point` that is parallel to `axis`.

        Returns:
            The knots in [0, 1] and their (knots, features) values. The encoding is linear between
            knots, which would not hold along an oblique line.
        """
        positions = [
            self.get_vertex_positions(level, axis) for level in range(self.grid.level_count)
        ]
        interior = np.sort(np.concatenate(positions))
        interior = interior[(interior > 0) & (interior < 1 - VERTEX_TOLERANCE)]
        knots = np.concatenate(
            [[0], interior[np.diff(interior, prepend=0) > VERTEX_TOLERANCE], [1]]
        )
        points = np.zeros((len(knots), self.grid.axis_count)) + point
        points[:, axis] = knots
        points = self.low + points * (self.high - self.low)
        values = encode_points(self.grid, torch.from_numpy(self.table), torch.from_numpy(points))
        return knots, values.numpy()

    def compute_breakpoints(self, axis: int = 0, point: np.ndarray | float = 0.0) -> np.ndarray:
        """Return the breakpoints in (0, 1) on the line through `point` parallel to `axis`."""
        return find_path_breakpoints(*self.compute_feature_path(axis, point), self.mlp)
