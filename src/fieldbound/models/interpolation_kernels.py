"""Multilinear interpolation and its adjoint, compiled for a CPU."""

import numpy as np

from fieldbound.models.compiled import compile_kernel


@compile_kernel
def accumulate_interpolation(
    table: np.ndarray, shape: np.ndarray, points: np.ndarray, values: np.ndarray, adjoint: bool
) -> None:
    """Accumulate a multilinear interpolation, or its adjoint, in place.

    Args:
        table: (vertices, features) values at the vertices, in row-major order.
        shape: (axes,) vertex counts.
        points: (m, axes) coordinates in [0, 1].
        values: (m, features) values at the points.
        adjoint: If false, add to `values` from `table`; if true, add to `table` from `values`.
    """
    rows, weights = np.empty(8, np.int64), np.empty(8, np.float32)
    for point in range(len(points)):
        rows[0], weights[0] = 0, 1
        for axis in range(len(shape)):
            position = points[point, axis] * np.float32(shape[axis] - 1)
            lower = max(min(int(position), shape[axis] - 2), 0)
            for corner in range(1 << axis):
                upper = corner + (1 << axis)
                rows[corner] = rows[corner] * shape[axis] + lower
                rows[upper] = rows[corner] + (shape[axis] > 1)
                weights[upper] = weights[corner] * (position - np.float32(lower))
                weights[corner] -= weights[upper]
        for corner in range(1 << len(shape)):
            vertex, point_values, weight = table[rows[corner]], values[point], weights[corner]
            source, destination = (point_values, vertex) if adjoint else (vertex, point_values)
            for feature in range(len(destination)):
                destination[feature] += weight * source[feature]
