"""Count the vertices of a hash-grid level that share a table row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from fieldbound.expressivity.network import HashGridNetwork
from fieldbound.models.ngp.hash_encoding import HashGrid
from fieldbound.models.ngp.kernels import PRIMES

#: The maximum number of vertices hashed at once.
MAX_CHUNK_VERTEX_COUNT = 2**22


@dataclass(frozen=True)
class LevelCollisions:
    """The collision counts of one level, over the vertices whose cells intersect the domain.

    The field names are keys of `expressivity.json`.
    """

    cells: int
    hashed: bool
    vertices: int
    rows_used: int
    #: The number of vertices that share their row with another vertex.
    colliding: int
    most_in_a_row: int

    @property
    def fraction(self) -> float:
        """The fraction of vertices that collide."""
        return self.colliding / self.vertices


def compute_table_rows(grid: HashGrid, level: int, vertices: Sequence[np.ndarray]) -> np.ndarray:
    """Return the table row that `encode` reads for each vertex of a level.

    Args:
        grid: The hash grid's geometry.
        level: The level's index.
        vertices: Vertex indices along each axis. The result covers their Cartesian product.
    """
    _, resolutions, offsets, hashed, _ = grid.levels
    strides = PRIMES if hashed[level] else resolutions[level] ** np.arange(grid.axis_count)
    terms = [indices * stride for indices, stride in zip(np.ix_(*vertices), strides, strict=False)]
    index = reduce(np.bitwise_xor if hashed[level] else np.add, terms)
    return offsets[level] + index % (offsets[level + 1] - offsets[level])


def count_collisions(network: HashGridNetwork, level: int) -> LevelCollisions:
    """Count the collisions of one level."""
    grid, vertices = network.grid, network.get_vertex_indices(level)
    vertex_count = math.prod(map(len, vertices))
    row_counts = np.zeros(len(network.table), np.int64)
    for chunk in np.array_split(vertices[0], math.ceil(vertex_count / MAX_CHUNK_VERTEX_COUNT)):
        np.add.at(row_counts, compute_table_rows(grid, level, [chunk, *vertices[1:]]).ravel(), 1)
    return LevelCollisions(
        cells=max(map(len, vertices)) - 1,
        hashed=bool(grid.levels.hashed[level]),
        vertices=vertex_count,
        rows_used=int(np.count_nonzero(row_counts)),
        colliding=int(row_counts[row_counts > 1].sum()),
        most_in_a_row=int(row_counts.max()),
    )


def compute_collision_fraction(levels: Sequence[LevelCollisions]) -> float:
    """Return the mean colliding fraction over levels. The finest would dominate a pooled one."""
    return float(np.mean([level.fraction for level in levels]))
