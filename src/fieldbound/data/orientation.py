"""Reorientation of an array to the sampling grid of another, by their affines."""

import itertools
from dataclasses import replace

import numpy as np

from fieldbound.data.formats.loaded_array import LoadedArray, get_millimeters_per_unit
from fieldbound.data.signal import Layout
from fieldbound.errors import InputError

#: The largest distance between the corners of two grids that count as equal, in voxels.
GRID_TOLERANCE = 0.1


def _get_oriented_affine(source: LoadedArray | Layout) -> np.ndarray | None:
    """Return the affine in mm, or None if the source declares no orientation."""
    header = source.nifti_header or {}
    if source.affine is None or header.get("qform_code") == header.get("sform_code") == 0:
        return None
    return np.diag([*[get_millimeters_per_unit(header)] * 3, 1]) @ np.array(source.affine)


def _compute_corners(shape: tuple[int, ...]) -> np.ndarray:
    """Return the homogeneous indices (4, 8) of a grid's corners. A single slice has no extent."""
    edges = [(-0.5, length - 0.5) if length > 1 else (0, 0) for length in (*shape, 1, 1)[:3]]
    return np.array(list(itertools.product(*edges, [1]))).T


def reorient_array(description: str, loaded: LoadedArray, layout: Layout) -> LoadedArray:
    """Permute and flip the first three axes to those of `layout`, if both declare an orientation.

    Args:
        description: The array's name in the message that rejects a different field of view.
        loaded: The array to reorient.
        layout: The signal's layout, after any resizing.
    """
    own_affine, signal_affine = _get_oriented_affine(loaded), _get_oriented_affine(layout)
    if own_affine is None or signal_affine is None:
        return loaded
    from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation

    array = loaded.array.reshape(loaded.array.shape + (1,) * (3 - loaded.array.ndim))
    own_to_signal = np.linalg.pinv(signal_affine) @ own_affine
    orientation = io_orientation(own_to_signal)
    if not np.isnan(orientation).any():  # NaN for a singular affine
        own_to_signal = own_to_signal @ inv_ornt_aff(orientation, array.shape)
        array = apply_orientation(array, orientation)
    shape = tuple(1 if axis == layout.channel_axis else n for axis, n in enumerate(layout.shape))
    offsets = own_to_signal @ _compute_corners(array.shape) - _compute_corners(shape)
    if (distance := np.abs(offsets).max()) > GRID_TOLERANCE:
        raise InputError(
            f"{description} of shape {loaded.array.shape} is on a different grid from the signal "
            f"of shape {layout.shape}: their affines put the corners up to {distance:.3g} voxels "
            "apart. Resample it to the signal's grid, or save it as NPY to compare by index"
        )
    axes = loaded.axes if array.ndim == loaded.array.ndim or loaded.axes is None else "xyz"
    affine = np.array(layout.affine) @ own_to_signal
    return replace(loaded, array=array, axes=axes, affine=affine, nifti_header=layout.nifti_header)
