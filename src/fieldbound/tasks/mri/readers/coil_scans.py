"""The separate scans that describe the coils: a calibration scan and a noise scan."""

from typing import Any

import numpy as np

from fieldbound.data.formats.registry import get_source_name, read_source
from fieldbound.errors import InputError
from fieldbound.tasks.mri.coils import average_frames
from fieldbound.tasks.mri.fourier import resize_kspace
from fieldbound.tasks.mri.kspace_data import SLICES, TIME, KSpaceData
from fieldbound.tasks.mri.options import MRIOptions
from fieldbound.tasks.mri.readers.arrays import convert_to_complex
from fieldbound.tasks.mri.readers.bart import find_cfl_path
from fieldbound.tasks.mri.readers.files import is_raw_format, read_ismrmrd_noise_covariance
from fieldbound.tasks.mri.readers.raw import ImageSelection
from fieldbound.tasks.mri.readers.scan import load_scan
from fieldbound.tasks.mri.virtual_coils import compute_covariance

#: A noise scan has at least this many samples for each coil.
MIN_SAMPLES_PER_COIL = 4
#: In a noise scan, no 5% of the samples hold this fraction of the energy.
MAX_PEAK_ENERGY = 0.5
FIELD_OF_VIEW_TOLERANCE = 0.02


def load_calibration_scan(
    options: MRIOptions, scan: KSpaceData, selection: ImageSelection
) -> np.ndarray:
    """Return `options.calibration_scan`, of any resolution, as `KSpaceData.calibration`."""
    source, order = options.calibration_scan, scan.source_order
    name = get_source_name(source)
    if len(scan.kspace) == 1:
        raise InputError(f"calibration_scan= is for several coils; {scan.name} has one")
    if is_raw_format(source):
        axes, selection = None, ImageSelection(selection.slice)
    else:
        array = read_source(source, default_variable="kspace").array
        axes, selection = _name_axes(array, scan), ImageSelection()
    origin = "corner" if order is not None and order.has_corner_origin else "center"
    calibration, _ = load_scan(source, axes, selection=selection, image_origin=origin)
    if calibration.trajectory is not None:
        raise InputError(f"calibration_scan must be Cartesian; {name} has a trajectory")
    axis_count = len(scan.spatial_shape)
    if calibration.map_shape[:-axis_count] != scan.map_shape[:-axis_count]:
        raise InputError(
            f"calibration_scan must have the coils and slices {scan.map_shape[:-axis_count]} of "
            f"{scan.name}, and {axis_count} spatial axes; {name} has {calibration.map_shape}"
        )
    if scan.affine is not None and calibration.affine is not None:
        actual, expected = map(_compute_field_of_view, (calibration, scan))
        if not np.allclose(actual, expected, rtol=FIELD_OF_VIEW_TOLERANCE):
            raise InputError(
                f"calibration_scan must have the field of view of {scan.name}, "
                f"{expected.round(1).tolist()} mm; {name} has {actual.round(1).tolist()}"
            )
    kspace = average_frames(calibration) if calibration.frame_axis == TIME else calibration.kspace
    return resize_kspace(kspace, scan.spatial_shape)


def _name_axes(array: np.ndarray, scan: KSpaceData) -> str:
    """Return the axes of a calibration array: any slices, and the coils first or last."""
    spatial_axes = "zyx"[-len(scan.spatial_shape) :]
    slice_axis = SLICES * (scan.frame_axis == SLICES)
    shape = convert_to_complex("calibration_scan", array).squeeze().shape
    are_coils_first = shape[len(slice_axis) :][:1] == scan.kspace.shape[:1]
    if shape[-1:] == scan.kspace.shape[:1] and not are_coils_first:
        return f"{slice_axis}{spatial_axes}c"
    return f"{slice_axis}c{spatial_axes}"


def _compute_field_of_view(scan: KSpaceData) -> np.ndarray:
    assert scan.affine is not None
    return np.linalg.norm(scan.affine[:3, : len(scan.spatial_shape)], axis=0) * scan.spatial_shape


def load_noise_covariance(source: Any, scan: KSpaceData) -> np.ndarray:
    """Return the covariance of a noise scan: an array with a coil axis, or an ISMRMRD file."""
    name, coil_count = get_source_name(source), len(scan.kspace)
    if (covariance := read_ismrmrd_noise_covariance(source, coil_count)) is not None:
        return covariance
    array = read_source(source, default_variable="noise").array
    if array.dtype.kind != "c" and 2 not in (array.shape[0], array.shape[-1]):
        raise InputError(f"noise_scan must hold complex samples; {name} has {array.dtype}")
    array = convert_to_complex(name, array)
    if coil_count == 1:
        array = array[None]
    coil_axes = [axis for axis, length in enumerate(array.shape) if length == coil_count]
    if not coil_axes or array.size < MIN_SAMPLES_PER_COIL * coil_count**2:
        raise InputError(
            f"noise_scan must have an axis of {coil_count} coils and at least "
            f"{MIN_SAMPLES_PER_COIL * coil_count} samples of each; {name} has shape {array.shape}"
        )
    is_bart = find_cfl_path(source) is not None
    samples = np.moveaxis(array, coil_axes[-1 if is_bart and coil_count > 1 else 0], 0)
    energies = np.sort(np.square(np.abs(samples), dtype=float).sum(0), None)
    if energies[-len(energies) // 20 :].sum() > MAX_PEAK_ENERGY * energies.sum():
        raise InputError(f"noise_scan must hold only noise; {name} has a peak, as k-space does")
    return compute_covariance(samples)
