"""K-space, coil maps and trajectories in BART's cfl/hdr format."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fieldbound.data.formats.array import read_cfl_array
from fieldbound.data.formats.loaded_array import LoadedArray
from fieldbound.data.formats.registry import is_in_memory, wrap_read_errors
from fieldbound.errors import InputError
from fieldbound.tasks.mri.kspace_data import SLICES, TIME
from fieldbound.tasks.mri.readers.raw import FRAME_AXES, ImageSelection, RawKSpace

MAP_SET_DIMENSION = 4
#: BART's TE_DIM, TIME_DIM and SLICE_DIM.
SELECTABLE_DIMENSIONS = {"echo": 5, "slice": 13, "repetition": 10}
FRAME_DIMENSIONS = {SLICES: 13, TIME: 10}


def find_cfl_path(source: Any) -> Path | None:
    """Return the `.cfl` file that `source` names, with either suffix or none; otherwise None."""
    if is_in_memory(source):
        return None
    path = Path(str(source)).expanduser()
    if path.name and path.suffix in ("", ".hdr", ".cfl") and path.with_suffix(".cfl").is_file():
        return path.with_suffix(".cfl")
    return None


def read_bart_kspace(path: Path, selection: ImageSelection) -> RawKSpace:
    """Read the selected k-space as (x, y, z, coils), with BART's dimensions up to any frames'."""
    with wrap_read_errors(path):
        array, frame_axis = _select_images(read_cfl_array(path), selection, MAP_SET_DIMENSION)
    axes = "xyzc"
    if frame_axis is not None:
        axes = axes.ljust(FRAME_DIMENSIONS[frame_axis], "1") + frame_axis
    return RawKSpace(LoadedArray(array.reshape(array.shape[: len(axes)]), axes))


def read_bart_maps(path: Path, selection: ImageSelection) -> np.ndarray:
    """Read coil maps as (sets, frames, x, y, z, coils)."""
    return np.moveaxis(_read_shared_array(path, selection, MAP_SET_DIMENSION + 1), (4, 5), (0, 1))


def read_bart_trajectory(path: Path, selection: ImageSelection) -> np.ndarray:
    """Read a trajectory as ([frames,] readouts, samples, coordinates)."""
    points = _read_shared_array(path, selection, 3).real.T
    return points[0] if len(points) == 1 else points


def _read_shared_array(path: Path, selection: ImageSelection, dimension_count: int) -> np.ndarray:
    """Read the first dimensions and then frames. A dimension of length 1 applies to every image."""
    with wrap_read_errors(path):
        array = read_cfl_array(path)
        shared = {key: None for key, dim in SELECTABLE_DIMENSIONS.items() if array.shape[dim] == 1}
        array, _ = _select_images(array, replace(selection, **shared), dimension_count)
    return array.reshape(*array.shape[:dimension_count], -1)


def _select_images(
    array: np.ndarray, selection: ImageSelection, dimension_count: int
) -> tuple[np.ndarray, str | None]:
    """Leave the first `dimension_count` dimensions and any frames, and return the frames' kind."""
    counts = {key: array.shape[dimension] for key, dimension in SELECTABLE_DIMENSIONS.items()}
    frame_key = selection.find_frame_key(counts)
    for key, dimension in SELECTABLE_DIMENSIONS.items():
        if key != frame_key:
            array = array.take([selection.resolve_index(key, counts[key])], dimension)
    for dimension in range(dimension_count, array.ndim):
        if array.shape[dimension] > 1 and dimension not in SELECTABLE_DIMENSIONS.values():
            raise InputError(
                f"its dimension {dimension} has length {array.shape[dimension]}, which is not "
                f"supported: select one index with `bart slice {dimension} INDEX`"
            )
    return array, FRAME_AXES.get(frame_key or "")
