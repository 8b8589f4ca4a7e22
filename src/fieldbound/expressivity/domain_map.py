"""The map from a 1-D input to the MLP's domain, for a grid of one feature."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fieldbound.errors import InputError
from fieldbound.expressivity.segments import breakpoints, to_float64_array


@dataclass(frozen=True)
class DomainMap:
    """How a grid scales, flips and reuses the domain of its MLP."""

    #: The number of vertices at which the grid's slope changes sign.
    flips: int
    #: Each cell's signed slope, with the range of the grid's values normalized to 1.
    scalings: list[float]
    #: The segment counts of the MLP alone over that range, and of the MLP composed with the grid.
    mlp_segments: int
    segments: int
    #: The paper's bound: a cell crosses each of the MLP's segments at most once.
    upper_bound: int
    #: The fraction of the range that two cells or more cover, and the mean number that cover it.
    reused: float
    passes: float


def count_flips(values: np.ndarray) -> int:
    """Count the sign changes of the differences of `values`, ignoring zero differences."""
    directions = np.sign(np.diff(values))
    return int(np.count_nonzero(np.diff(directions[directions != 0])))


def compute_random_flip_statistics(vertex_count: int) -> tuple[float, float]:
    """Return the mean and standard deviation of the flip count of 4 or more i.i.d. values."""
    return 2 * (vertex_count - 2) / 3, math.sqrt((16 * vertex_count - 29) / 90)


def compute_coverage(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split the line at the intervals' endpoints; return each part's length and cover count."""
    lows, highs = np.sort(np.minimum(starts, stops)), np.sort(np.maximum(starts, stops))
    ends = np.unique([lows, highs])
    start_counts, stop_counts = (
        np.searchsorted(side, ends[:-1], side="right") for side in (lows, highs)
    )
    return np.diff(ends), start_counts - stop_counts


def domain_map(grid: Tensor, mlp: nn.Sequential) -> DomainMap:
    """Measure the domain map of `mlp(grid(x))`.

    Args:
        grid: (vertices, 1) values, evenly spaced over [0, 1] and interpolated linearly.
        mlp: `Linear` and `ReLU` layers, as for `breakpoints`.
    """
    segments = len(breakpoints(grid, mlp)) + 1
    if grid.shape[1] != 1:
        raise InputError(f"grid must have one feature to define flips; got {grid.shape[1]}")
    values, cell_count = to_float64_array(grid)[:, 0], len(grid) - 1
    mlp_segments = len(breakpoints(torch.stack([grid.amin(0), grid.amax(0)]), mlp)) + 1
    span = float(np.ptp(values)) or 1.0
    lengths, cover_counts = compute_coverage(values[:-1], values[1:])
    return DomainMap(
        flips=count_flips(values),
        scalings=(np.diff(values) * cell_count / span).tolist(),
        mlp_segments=mlp_segments,
        segments=segments,
        upper_bound=cell_count * mlp_segments,
        reused=float(lengths[cover_counts > 1].sum() / span),
        passes=float(lengths @ cover_counts / span),
    )


def count_undersampled_segments(points: np.ndarray, sample_count: int) -> int:
    """Count the segments between breakpoints `points` with fewer than 2 evenly spaced samples."""
    segment_sample_counts, _ = np.histogram(
        np.linspace(0, 1, sample_count), np.concatenate([[0], points, [1]])
    )
    return int(np.count_nonzero(segment_sample_counts < 2))
