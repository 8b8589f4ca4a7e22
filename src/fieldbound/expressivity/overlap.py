"""Measure the self-overlap of the path that a 1-D input traces in feature space."""

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.spatial import KDTree

from fieldbound.expressivity.cell_orientation import compute_cross_product
from fieldbound.expressivity.domain_map import compute_coverage

#: Distance tolerances, as fractions of the diagonal of the path's bounding box.
COLLINEAR_TOLERANCE, NEAR_TOLERANCE = 1e-9, 0.01


def _compute_extent(path: np.ndarray) -> float:
    return float(np.linalg.norm(np.ptp(path, axis=0)))


def compute_retraced_fraction(path: np.ndarray) -> float:
    """Return the fraction of a (vertices, features) path's length that is covered repeatedly."""
    lengths = np.linalg.norm(np.diff(path, axis=0), axis=1)
    retraced, tolerance = 0.0, COLLINEAR_TOLERANCE * _compute_extent(path)
    for cell in np.flatnonzero(lengths):
        offsets = path - path[cell]
        direction = offsets[cell + 1] / lengths[cell]
        positions = offsets @ direction
        on_line = np.linalg.norm(offsets - np.outer(positions, direction), axis=1) <= tolerance
        positions, collinear = positions.clip(0, lengths[cell]), on_line[:-1] & on_line[1:]
        interval_lengths, cover_counts = compute_coverage(
            positions[:-1][collinear], positions[1:][collinear]
        )
        retraced += interval_lengths[cover_counts > 1].sum()
    return float(retraced / lengths.sum()) if lengths.any() else 0.0


def find_crossings(path: np.ndarray) -> np.ndarray:
    """Return the (count, 2) self-intersections of a (vertices, 2) path."""
    starts, directions = path[:-1], np.diff(path, axis=0)
    first, second = np.triu_indices(len(directions), k=2)
    offsets, determinants = (
        starts[second] - starts[first],
        compute_cross_product(directions[first], directions[second]),
    )
    with np.errstate(divide="ignore", invalid="ignore"):  # parallel cells don't cross
        positions = (
            np.stack(
                [
                    compute_cross_product(offsets, directions[second]),
                    compute_cross_product(offsets, directions[first]),
                ]
            )
            / determinants
        )
    intersects = ((positions > 0) & (positions < 1)).all(axis=0)
    return (
        starts[first[intersects]] + positions[0, intersects, None] * directions[first[intersects]]
    )


def compute_nearly_retraced_fraction(
    knots: np.ndarray, path: np.ndarray, min_separation: float
) -> float:
    """Return the fraction of inputs whose features nearly equal those of a distant input.

    Exact retracing has probability zero with two or more features, so this is more informative.

    Args:
        knots: Increasing inputs in [0, 1].
        path: (knots, features) values. Features within `NEAR_TOLERANCE` count as nearly equal.
        min_separation: The minimum distance between two inputs that count as distant.
    """
    inputs = np.linspace(0, 1, 4096)
    points = make_interp_spline(knots, path, k=1)(inputs)
    pairs = KDTree(points).query_pairs(
        NEAR_TOLERANCE * _compute_extent(path), output_type="ndarray"
    )
    distant = np.abs(inputs[pairs[:, 0]] - inputs[pairs[:, 1]]) >= min_separation
    return len(np.unique(pairs[distant])) / len(inputs)
