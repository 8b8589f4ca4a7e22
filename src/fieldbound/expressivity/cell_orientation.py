"""Classify how a level of two features maps each square cell: shear, flip, twist or collapse."""

import numpy as np

from fieldbound.expressivity.collisions import compute_table_rows
from fieldbound.expressivity.network import HashGridNetwork

ORIENTATIONS = ("shear", "flip", "twist", "collapse")
#: At most this many central cells along each axis of a level are classified.
MAX_WINDOW_CELL_COUNT = 1024


def compute_cross_product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the cross product of 2-D vectors on the last axis, which `np.cross` deprecates."""
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def compute_corner_jacobians(values: np.ndarray) -> np.ndarray:
    """Map (rows, columns, 2) vertex values to (4, rows - 1, columns - 1) Jacobian determinants."""
    row_differences, column_differences = np.diff(values, axis=0), np.diff(values, axis=1)
    vertical_edges, horizontal_edges = (
        (row_differences[:, :-1], row_differences[:, 1:]),
        (column_differences[:-1], column_differences[1:]),
    )
    return np.stack(
        [
            compute_cross_product(vertical, horizontal)
            for vertical in vertical_edges
            for horizontal in horizontal_edges
        ]
    )


def classify_cells(values: np.ndarray) -> np.ndarray:
    """Map (rows, columns, 2) vertex values to each cell's index in `ORIENTATIONS`.

    A bilinear map's Jacobian is affine over the cell, so its signs at the four corners decide:
    positive is a shear, negative a flip, both a twist (the cell folds over itself), and
    neither a collapse to a line or a point.
    """
    determinants = compute_corner_jacobians(values)
    positive, negative = determinants.max(axis=0) > 0, determinants.min(axis=0) < 0
    return np.select([positive & ~negative, negative & ~positive, positive], [0, 1, 2], 3)


def compute_orientation_fractions(orientations: np.ndarray) -> dict[str, float]:
    """Return the fraction of cells with each orientation."""
    return {name: float(np.mean(orientations == index)) for index, name in enumerate(ORIENTATIONS)}


def compute_shuffled_fractions(
    values: np.ndarray, permutation_count: int = 100
) -> dict[str, float]:
    """Return the orientation fractions under random permutations of the vertex values."""
    rng, vertex_values = np.random.default_rng(0), values.reshape(-1, 2)
    shuffles = (
        rng.permutation(vertex_values).reshape(values.shape) for _ in range(permutation_count)
    )
    return compute_orientation_fractions(
        np.stack([classify_cells(shuffle) for shuffle in shuffles])
    )


def has_cell_orientation(network: HashGridNetwork) -> bool:
    """Return whether the levels map planes to two features, so that the Jacobian has a sign."""
    return network.grid.axis_count > 1 and network.grid.features_per_level == 2


def get_plane_values(network: HashGridNetwork, level: int) -> np.ndarray:
    """Return a level's (rows, columns, features) values; in 3-D, the middle plane of axis 0."""
    *depth, rows, columns = network.get_vertex_indices(level)
    middle = [indices[[len(indices) // 2]] for indices in depth]
    rows, columns = (
        indices[max(0, (len(indices) - MAX_WINDOW_CELL_COUNT) // 2) :][: MAX_WINDOW_CELL_COUNT + 1]
        for indices in (rows, columns)
    )
    values = network.table[compute_table_rows(network.grid, level, [*middle, rows, columns])]
    return values.reshape(len(rows), len(columns), -1)
