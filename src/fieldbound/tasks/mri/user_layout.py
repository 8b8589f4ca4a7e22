"""A scan's arrays in the layout of the user's file, for the user's own method."""

import numpy as np

from fieldbound.data.formats.array import BART_DIMENSION_COUNT
from fieldbound.tasks.linear_inverse.problem import MeasurementOrder
from fieldbound.tasks.mri.kspace_data import SLICES, TIME, KSpaceData, SourceOrder
from fieldbound.tasks.mri.readers.bart import FRAME_DIMENSIONS
from fieldbound.tasks.mri.readers.conventions import move_origin_to_center


def _get_source_order(scan: KSpaceData) -> SourceOrder:
    """Return the file's layout, or else ([frames,] [coils,] ...) without a single coil's axis."""
    if scan.source_order is not None:
        return scan.source_order
    coil_count, sample_shape = len(scan.kspace), scan.mask.shape[len(scan.frame_shape) :]
    indices = np.arange(scan.kspace.size).reshape(-1, coil_count, *sample_shape).swapaxes(0, 1)
    shape = (*scan.frame_shape, *[coil_count][: coil_count > 1], *sample_shape)
    return SourceOrder(shape, indices.reshape(scan.kspace.shape), 0 if scan.frame_shape else None)


def create_measurement_order(scan: KSpaceData, transform: np.ndarray | None) -> MeasurementOrder:
    """Return the map to the user's k-space from that of the virtual coils of `transform`."""
    order, phase = _get_source_order(scan), None
    if order.has_corner_origin:
        phase = move_origin_to_center(np.ones((1, *scan.spatial_shape), np.complex64))[0]
    indices = order.indices
    if order.uncentered_axes:
        indices = np.fft.fftshift(indices, order.uncentered_axes)
    mixing = None if transform is None else np.linalg.pinv(transform).astype(np.complex64)
    return MeasurementOrder(order.shape, indices, phase, mixing)


def convert_to_output_maps(scan: KSpaceData, sets: np.ndarray) -> np.ndarray:
    """Return (sets, *map_shape) maps as ([sets,] [slices,] coils, *spatial_shape)."""
    sets = sets.swapaxes(1, 2) if scan.frame_axis == SLICES else sets
    return np.ascontiguousarray(sets[0] if len(sets) == 1 else sets)


def create_command_arrays(scan: KSpaceData, maps: np.ndarray | None) -> dict[str, np.ndarray]:
    """Return a command's files, given the result of `convert_to_output_maps`.

    BART's `{maps}` has every set. In NPY it has the first, and `{map_sets}` has all.
    """
    order, coil_count, shape = _get_source_order(scan), len(scan.kspace), scan.spatial_shape
    maps = np.ones(scan.map_shape, np.complex64) if maps is None else maps
    sets = maps.reshape(
        -1, scan.frame_shape[0] if scan.frame_axis == SLICES else 1, coil_count, *shape
    )
    if order.is_bart:
        return _create_bart_arrays(scan, order, sets)
    if scan.trajectory is not None:
        maps = maps if len(sets) > 1 else maps[None]
        return {"maps": maps[0], "map_sets": maps, "trajectory": scan.trajectory}
    indices, stored_shape = order.indices, order.shape
    if scan.frame_axis == TIME:  # All frames share the maps.
        indices = indices[:, 0].argsort(None).argsort()
        stored_shape = tuple(n for axis, n in enumerate(order.shape) if axis != order.frame_axis)
    arranged = [
        MeasurementOrder(stored_shape, indices).arrange_entries(one.swapaxes(0, 1)) for one in sets
    ]
    return {"maps": arranged[0], "map_sets": np.stack(arranged)}


def _create_bart_arrays(
    scan: KSpaceData, order: SourceOrder, sets: np.ndarray
) -> dict[str, np.ndarray]:
    """Return BART's arrays, for maps of (sets, slices, coils, *spatial_shape)."""

    def place_dimensions(array: np.ndarray, dimensions: tuple[int, ...]) -> np.ndarray:
        array = array.reshape(array.shape + (1,) * (BART_DIMENSION_COUNT - array.ndim))
        return np.moveaxis(array, tuple(range(len(dimensions))), dimensions)

    grid = order.shape[:3] if scan.trajectory is None else (*scan.spatial_shape, 1)
    sets = sets.reshape(*sets.shape[:3], *grid)
    arrays = {"maps": place_dimensions(sets, (4, FRAME_DIMENSIONS[SLICES], 3, 0, 1, 2))}
    if scan.trajectory is not None:
        points = scan.trajectory.reshape(-1, *scan.trajectory.shape[-3:])
        points = np.pad(points, [(0, 0)] * 3 + [(0, 1)])  # BART has three coordinates.
        frame_dimension = FRAME_DIMENSIONS[scan.frame_axis or TIME]
        arrays["trajectory"] = place_dimensions(points, (frame_dimension, 2, 1, 0))
    return arrays
