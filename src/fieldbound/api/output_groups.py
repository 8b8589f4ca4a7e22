"""The outputs that `LadderCallback` stores, with one directory for each signal.

The callback never sees the signal. It recognizes another one by an output that lies much farther
from a stored ladder's largest model than the ladder's own outputs of that size do.
"""

import logging
import math
from pathlib import Path

import numpy as np

#: An output is of another signal if its distance exceeds the ladder's own by this factor,
MAX_DISTANCE_RATIO = 3
#: or by this factor while its correlation with the largest model is below `MIN_CORRELATION`.
MAX_UNCORRELATED_DISTANCE_RATIO = 1.5
MIN_CORRELATION = 0.5
#: Distances below this fraction of the largest model's standard deviation are never evidence.
MIN_RELATIVE_DISTANCE = 0.25

log = logging.getLogger(__name__)


def list_outputs(directory: Path) -> dict[Path, int]:
    """Return the parameter count of each stored output, by its path."""
    paths = sorted(directory.glob("[0-9]*_*.npy"))
    return {path: int(path.name.partition("_")[0]) for path in paths}


def _measure_distance(directory: Path, output: np.ndarray, parameter_count: int) -> float:
    """Return the distance to the directory's largest model, or infinity for another signal's."""
    counts = list_outputs(directory)
    largest_path = max(counts, key=counts.__getitem__)
    largest = np.nan_to_num(np.load(largest_path))
    if largest.shape != output.shape:
        return math.inf
    distance = float(np.linalg.norm(output - largest))
    smaller_counts = {n for n in counts.values() if n < counts[largest_path]}
    if not smaller_counts:
        return distance
    centered, centered_largest = output - output.mean(), largest - largest.mean()
    variation = np.linalg.norm(centered_largest)
    if distance <= MIN_RELATIVE_DISTANCE * variation:
        return distance
    nearest_count = max((n for n in smaller_counts if n <= parameter_count), default=None)
    if nearest_count is None:  # a smaller model than any stored one may be as poor as a constant
        expected_distance = variation
    else:
        peers = (np.nan_to_num(np.load(path)) for path, n in counts.items() if n == nearest_count)
        expected_distance = max(np.linalg.norm(peer - largest) for peer in peers)
    covariance = np.vdot(centered, centered_largest).real
    is_correlated = covariance >= MIN_CORRELATION * np.linalg.norm(centered) * variation
    max_ratio = MAX_DISTANCE_RATIO if is_correlated else MAX_UNCORRELATED_DISTANCE_RATIO
    return distance if distance <= max_ratio * expected_distance else math.inf


def select_output_directory(root: Path, output: np.ndarray, parameter_count: int) -> Path:
    """Return `root` or a subdirectory: the one with outputs of the same signal, or a new one."""
    directories = [path for path in (root, *sorted(root.glob("signal_*"))) if list_outputs(path)]
    if not directories:
        return root
    output = np.nan_to_num(output)
    distances = {path: _measure_distance(path, output, parameter_count) for path in directories}
    nearest = min(distances, key=distances.__getitem__)
    if math.isfinite(distances[nearest]):
        return nearest
    directory = root / f"signal_{len(directories) + 1}"
    log.warning(
        "This output is not of the same signal as those in %s, so it starts another ladder in %s. "
        "Give each signal its own out=.",
        root,
        directory,
    )
    return directory
