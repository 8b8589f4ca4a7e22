"""From the keys of `task=mri` to a validated scan."""

from dataclasses import replace

import numpy as np

from fieldbound.data.conversion import convert_to_signal
from fieldbound.data.formats.loaded_array import LoadedArray
from fieldbound.data.formats.registry import read_source
from fieldbound.data.load import is_default_source, load_signal
from fieldbound.data.region import load_region
from fieldbound.data.signal import Layout, Signal
from fieldbound.errors import InputError
from fieldbound.tasks.mri.gradient_delays import correct_gradient_delays
from fieldbound.tasks.mri.kspace_data import KSpaceData
from fieldbound.tasks.mri.options import MRIOptions
from fieldbound.tasks.mri.problem import ScanProblem
from fieldbound.tasks.mri.readers.coil_scans import load_calibration_scan, load_noise_covariance
from fieldbound.tasks.mri.readers.fastmri import REFERENCE_NAMES
from fieldbound.tasks.mri.readers.raw import ImageSelection
from fieldbound.tasks.mri.readers.scan import (
    attach_noise_covariance,
    crop_kspace,
    load_scan,
    remove_oversampling,
)
from fieldbound.tasks.mri.readers.truth import ScanTruth, convert_to_image, load_truth
from fieldbound.tasks.mri.simulation import simulate_scan

PHANTOM_DEFAULTS = {"data": "phantom", "simulate": "variable_density", "noise": 0.01}


def _extract_slice(signal: Signal, index: int, resolution: int | None) -> Signal:
    """Return one slice across the last axis, which is the axial one in most NIfTI files."""
    layout, lattice = signal.layout, signal.domain.shape
    if len(lattice) != 3 or layout.shape[:3] != lattice:
        raise InputError(f"slice= needs a volume, and {signal.name} has shape {layout.shape}")
    if index >= lattice[2]:
        raise InputError(f"slice must be an integer from 0 to {lattice[2] - 1}; got {index!r}")
    values = layout.from_lattice(signal.values_with_nan)[:, :, [index]]
    affine = None if layout.affine is None else np.array(layout.affine)
    if affine is not None:
        affine[:, 3] += index * affine[:, 2]
    return convert_to_signal(
        signal.name, LoadedArray(values, "xyzc"[: values.ndim], affine=affine), resolution
    )


def _simulate_from_image(options: MRIOptions, pattern: str) -> tuple[KSpaceData, np.ndarray]:
    """Return a simulated scan of the image `data`, and that image."""
    measured_keys = (
        "mask",
        "trajectory",
        "shape",
        "correct_delays",
        "maps",
        "map_sets",
        "calibration_scan",
        "noise_scan",
        "repetition",
        "echo",
        "image_origin",
    )
    options.reject_keys(measured_keys, "is for measured k-space, not for simulate=")
    load_options = (options.grey, options.axes, options.variable)
    if options.slice is None:
        signal = load_signal(options.data, options.resolution, *load_options)
    else:
        volume = load_signal(options.data, None, *load_options)
        signal = _extract_slice(volume, options.slice, options.resolution)
    image, affine = convert_to_image(signal), signal.layout.affine
    scan_options = options.model_dump(include={"acceleration", "noise", "coils"}, exclude_none=True)
    has_time_axis = signal.layout.time_axis is not None
    scan = simulate_scan(signal.name, image, pattern, has_time_axis=has_time_axis, **scan_options)
    if affine is not None and not has_time_axis:
        # The image has lost its axes of length 1, so their columns go last.
        order = np.argsort([n == 1 for n in (*signal.layout.shape, 1)[:3]], kind="stable")
        scan = replace(scan, affine=np.array(affine)[:, [*order, 3]])
    return scan, image


def _load_measured_scan(
    options: MRIOptions, selection: ImageSelection
) -> tuple[KSpaceData, np.ndarray | None]:
    """Return the measured scan `data`, and its full k-space if a mask hides some of it."""
    options.reject_keys(
        ("acceleration", "coils", "resolution"), "is for simulate=, not for k-space"
    )
    names_truth = options.truth is not None and options.variable in REFERENCE_NAMES
    scan, full_kspace = load_scan(
        options.data,
        axes=options.axes,
        mask=options.mask,
        maps=options.maps,
        selection=selection,
        variable=None if names_truth else options.variable,
        image_origin=options.image_origin,
        trajectory=options.trajectory,
        shape=options.shape,
        map_set_count=options.map_sets,
    )
    if options.correct_delays is not False:
        scan = correct_gradient_delays(scan)
    if options.calibration_scan is not None:
        options.reject_keys(["maps"], "does not apply with calibration_scan=, which gives the maps")
        scan = replace(scan, calibration=load_calibration_scan(options, scan, selection))
    if options.noise_scan is not None:
        scan = attach_noise_covariance(scan, load_noise_covariance(options.noise_scan, scan))
        if len(scan.kspace) > 1:  # Its bandwidth is unknown, and the coils' redundancy shows more.
            scan = replace(scan, noise=None)
    if options.noise is not None:
        scan = replace(scan, noise=options.noise, is_noise_from_scan=False)
    return scan, full_kspace


def _load_roi(options: MRIOptions, scan: KSpaceData) -> Signal:
    """Load `roi`. That of a single frame applies to every frame or slice."""
    layout = scan.layout
    stored = read_source(options.roi, default_variable="roi")
    is_single_frame = stored.array.squeeze().ndim == 2 or stored.axes == "yxc"
    if scan.frame_axis is None or not is_single_frame:
        return load_region(options.roi, layout, options.resolution)
    frame = load_region(options.roi, Layout(layout.shape[1:], is_complex=True), options.resolution)
    return Signal(frame.name, np.repeat(frame.values[None], layout.shape[0], 0), layout)


def read_scan_problem(options: MRIOptions) -> ScanProblem:
    """Read or simulate the scan that `options` names."""
    if is_default_source(options.data, "phantom"):
        unset = {k: v for k, v in PHANTOM_DEFAULTS.items() if getattr(options, k) is None}
        options = options.model_copy(update=unset)
    selection = ImageSelection(options.slice, options.repetition, options.echo)
    if options.simulate is None:
        encoded_scan, values = _load_measured_scan(options, selection)
    else:
        encoded_scan, values = _simulate_from_image(options, options.simulate)
    truth = None if values is None else ScanTruth(values)
    if options.truth is not None:
        encoded_scan, truth = load_truth(encoded_scan, options, selection)
    scan = remove_oversampling(encoded_scan)
    if truth is not None and truth.values.ndim > len(scan.image_shape):
        truth = ScanTruth(crop_kspace(truth.values, encoded_scan.crop, scan.spatial_shape))
    roi = None if options.roi is None else _load_roi(options, scan)
    return ScanProblem(scan, truth, roi, options.map_sets, options.virtual_coils)
