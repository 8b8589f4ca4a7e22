"""Loading of an MRI study's `truth`: fully sampled k-space, or an image."""

import itertools
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fieldbound.data.formats.registry import read_source
from fieldbound.data.matching import load_matching_signal
from fieldbound.data.signal import Signal
from fieldbound.errors import InputError
from fieldbound.estimation.gap import compute_l2_norm
from fieldbound.tasks.mri.kspace_data import KSpaceData
from fieldbound.tasks.mri.options import MRIOptions
from fieldbound.tasks.mri.readers.conventions import IMAGE_ORIGINS
from fieldbound.tasks.mri.readers.fastmri import REFERENCE_NAMES, get_fastmri_crop
from fieldbound.tasks.mri.readers.files import read_reference_image
from fieldbound.tasks.mri.readers.raw import NO_SELECTION, ImageSelection
from fieldbound.tasks.mri.readers.scan import load_scan, set_crop


@dataclass(frozen=True)
class ScanTruth:
    """Ground truth for a scan.

    Attributes:
        values: The output image, or noisy Cartesian k-space of (coils, *image_shape).
        is_magnitude: Whether `values` is known to be an image without its phase.
    """

    values: np.ndarray
    is_magnitude: bool = False


def convert_to_image(signal: Signal) -> np.ndarray:
    """Return a single-channel signal as a complex64 image: time first, no axes of length 1."""
    if signal.layout.channel_axis is not None and signal.domain.channel_count > 1:
        raise InputError(
            f"{signal.name} has {signal.domain.channel_count} channels, and an MRI image has one: "
            "add grey=true"
        )
    if signal.measured is not None:
        raise InputError(f"{signal.name} holds NaNs, and a scan needs the whole image")
    image = signal.layout.from_lattice(signal.values).squeeze().astype(np.complex64)
    return np.ascontiguousarray(np.moveaxis(image, signal.layout.time_axis or 0, 0))


def load_truth(
    scan: KSpaceData, options: MRIOptions, selection: ImageSelection
) -> tuple[KSpaceData, ScanTruth]:
    """Load `options.truth`, as k-space if it agrees with the scan's samples and else as an image.

    Returns:
        The scan and the truth. A fastMRI scan whose header gives no crop takes that of its
        reference images, if the truth has their shape.
    """
    source, variable = options.truth, options.variable
    reference_name = variable if variable in REFERENCE_NAMES else None
    if reference_name is None and (kspace := _load_kspace(scan, options, selection)) is not None:
        return scan, ScanTruth(kspace)
    reference = read_reference_image(source, selection, reference_name)
    if reference is not None:
        source = reference
    elif selection.slice is not None and len(scan.image_shape) == 2:
        source = _select_slice(source, selection)
    layout = scan.layout
    if options.simulate is None and _has_only_voxel_sizes(scan):
        layout = replace(layout, affine=None)
    image = convert_to_image(load_matching_signal(source, layout, options.resolution, options.grey))
    if reference is None and options.simulate is None:
        reference = read_reference_image(options.data, selection, None)
    has_reference_shape = reference is not None and reference.shape == image.shape
    if has_reference_shape and scan.crop is None and len(scan.image_shape) == image.ndim:
        scan = set_crop(scan, get_fastmri_crop(scan.spatial_shape, image.shape[-2:]))
    if image.shape == scan.image_shape:
        image = scan.crop_image(image)
    if scan.trajectory is None and image.shape == scan.kspace.shape != scan.layout.shape:
        raise InputError(
            f"the truth has the shape of the scan's k-space, {image.shape}, but differs from the "
            "measured samples by over half their norm: give the k-space that the scan was taken "
            f"from, or an image of shape {scan.layout.shape}"
        )
    if image.shape != scan.layout.shape:
        raise InputError(
            f"the truth has shape {image.shape}, but the scan's image has {scan.layout.shape}"
        )
    if _lacks_map_gain(scan, image):
        image = (image * scan.map_gain).astype(np.complex64)
        scan = replace(scan, notes=(*scan.notes, "The truth was multiplied by that factor too."))
    return scan, ScanTruth(image, has_reference_shape and not image.imag.any())


def _lacks_map_gain(scan: KSpaceData, image: np.ndarray) -> bool:
    """Return whether `image` is the object under the user's maps, not under the normalized ones."""
    if scan.map_gain is None or scan.map_gain.shape[-2:] != image.shape[-2:]:
        return False
    zero_filled = np.abs(scan.crop_image(scan.zero_filled)).reshape(-1, *image.shape)[0]
    with_gain, without_gain = (
        compute_l2_norm(zero_filled - gain * np.abs(image)) for gain in (scan.map_gain, 1)
    )
    return with_gain < without_gain


def _has_only_voxel_sizes(scan: KSpaceData) -> bool:
    """Return whether the affine has no rotation or flip, as when a header gives no orientation."""
    if scan.affine is None:
        return False
    matrix = scan.affine[:3, :3]
    return np.array_equal(matrix, np.diag(np.abs(np.diag(matrix))))


def _load_kspace(
    scan: KSpaceData, options: MRIOptions, selection: ImageSelection
) -> np.ndarray | None:
    """Return the truth's k-space, or None if no reading of it agrees with the scan's samples.

    The keys that describe `data` are tried first, but the truth need not share them.
    """
    expected_shape = (len(scan.kspace), *scan.image_shape)
    for variable, tried_selection, origin in itertools.product(
        dict.fromkeys([options.variable, None]),
        dict.fromkeys([selection, NO_SELECTION]),
        IMAGE_ORIGINS,
    ):
        try:
            truth, _ = load_scan(
                options.truth,
                options.axes,
                selection=tried_selection,
                variable=variable,
                image_origin=origin,
            )
        except InputError:
            continue  # If it is no image either, reading it as one gives the reason.
        if truth.trajectory is not None or truth.kspace.shape != expected_shape:
            continue
        if scan.trajectory is not None:  # It shares no sample with the scan.
            return truth.kspace
        # The center dominates the energy and is the same for both origins, so it is left out.
        is_compared = scan.mask & (scan.radius > 0)
        difference = compute_l2_norm(np.abs((truth.kspace - scan.kspace)[:, is_compared]))
        if difference < compute_l2_norm(np.abs(scan.kspace[:, is_compared])) / 2:
            if not scan.mask.all() and not truth.mask[~scan.mask].any():
                raise InputError(f"the truth {truth.name} has no more of k-space than the scan has")
            return truth.kspace
    return None


def _select_slice(source: Any, selection: ImageSelection) -> Any:
    """Return the selected image of a (slices, rows, columns) array; otherwise `source`."""
    stack = None
    with suppress(InputError):  # A built-in name, or an error that `load_signal` reports.
        stack = read_source(source)
    if stack is None or stack.axes is not None or stack.array.squeeze().ndim != 3:
        return source
    images = stack.array.squeeze()
    return images[selection.resolve_index("slice", len(images))]
