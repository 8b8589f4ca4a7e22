"""Loading of a `KSpaceData` from k-space, a mask or trajectory, and coil maps."""

from dataclasses import replace
from typing import Any

import numpy as np

from fieldbound.data.formats.registry import get_source_name
from fieldbound.errors import InputError
from fieldbound.memory import check_memory
from fieldbound.tasks.mri.coils import average_frames
from fieldbound.tasks.mri.fourier import slice_last_axes, transform_to_images, transform_to_kspace
from fieldbound.tasks.mri.kspace_data import TIME, KSpaceData
from fieldbound.tasks.mri.readers import conventions
from fieldbound.tasks.mri.readers.arrays import MIN_LENGTH, convert_to_kspace
from fieldbound.tasks.mri.readers.bart import find_cfl_path
from fieldbound.tasks.mri.readers.files import has_variable, read_kspace
from fieldbound.tasks.mri.readers.maps import attach_maps, read_map_sets
from fieldbound.tasks.mri.readers.masks import is_fully_sampled, read_mask
from fieldbound.tasks.mri.readers.noncartesian import convert_noncartesian_scan
from fieldbound.tasks.mri.readers.raw import NO_SELECTION, ImageSelection, RawKSpace
from fieldbound.tasks.mri.virtual_coils import compute_noise_std

#: Peak memory of `load_scan`, in complex64 copies of k-space.
LOADING_COPY_COUNT = 8


def load_scan(
    source: Any,
    axes: str | None = None,
    mask: Any = None,
    maps: Any = None,
    selection: ImageSelection = NO_SELECTION,
    variable: str | None = None,
    image_origin: str | None = None,
    trajectory: Any = None,
    shape: list[int] | None = None,
    map_set_count: int | None = None,
) -> tuple[KSpaceData, np.ndarray | None]:
    """Load k-space, and convert it to the convention of `fieldbound.tasks.mri.fourier`.

    Args:
        source: A path or an array.
        axes: A letter for each axis of a plain array: `c` for coils, `t` for time, `s` for slices.
        mask: A path or an array, in the order of the stored k-space.
        maps: A path or an array, on the encoded or the cropped image's grid.
        selection: The slice, repetition and echo.
        variable: The array to read from a file that holds several.
        image_origin: "center" or "corner". By default the format's, or inferred from the data.
        trajectory: A path or an array. By default the one that `source` holds, if any.
        shape: The rows and columns of the image of a scan with a trajectory.
        map_set_count: The number of sets to take from `maps`.

    Returns:
        The scan on its file's grid, before `remove_oversampling`; and the file's k-space, if it
        is fully sampled and `mask` hides some of it.
    """
    if image_origin not in (None, *conventions.IMAGE_ORIGINS):
        raise InputError(f"image_origin must be center or corner; got {image_origin!r}")
    name = get_source_name(source)
    if trajectory is None and has_variable(source, "trajectory"):
        trajectory = source
    if trajectory is not None and axes is not None:
        axes = axes.replace("rs", "yx")  # Readouts and samples.
    raw = read_kspace(source, selection, variable, axes, has_maps=maps is not None)
    stored = raw.reading.array
    check_memory(LOADING_COPY_COUNT * 8 * stored.size, f"loading k-space of shape {stored.shape}")
    full_kspace = None
    if trajectory is None and raw.matrix_shape is None:
        if shape is not None:
            raise InputError(f"shape= is for a scan with trajectory=; {name} has none")
        scan, full_kspace = _convert_cartesian_scan(
            source, raw, axes, mask, image_origin, maps is not None
        )
    elif image_origin == "corner":
        raise InputError("image_origin=corner is for Cartesian k-space, not for a trajectory")
    else:
        scan = convert_noncartesian_scan(source, raw, axes, mask, trajectory, shape, selection)
    scan = replace(scan, notes=scan.notes + raw.notes)
    if raw.has_centered_image:
        scan = replace(scan, source_order=None)
    if raw.noise_covariance is not None:
        scan = attach_noise_covariance(scan, raw.noise_covariance)
    if raw.crop is not None:
        scan = set_crop(scan, raw.crop)
    if maps is not None:
        are_coils_last = str(raw.reading.axes or axes).endswith("c")
        sets = _load_maps(maps, scan, are_coils_last, selection)
        scan = attach_maps(get_source_name(maps), sets, scan, map_set_count)
    return scan, full_kspace


def attach_noise_covariance(scan: KSpaceData, covariance: np.ndarray) -> KSpaceData:
    """Return the scan with a noise scan's covariance, and with its level."""
    noise = compute_noise_std(covariance)
    return replace(scan, noise=noise, noise_covariance=covariance, is_noise_from_scan=True)


def _convert_cartesian_scan(
    source: Any,
    raw: RawKSpace,
    axes: str | None,
    mask: Any,
    image_origin: str | None,
    has_maps: bool,
) -> tuple[KSpaceData, np.ndarray | None]:
    """Return what `load_scan` does, without maps, noise or crop."""
    name = get_source_name(source)
    kspace, order, frame_axis = convert_to_kspace(name, raw.reading, axes)
    shape = kspace.shape[1 + (frame_axis is not None) :]
    uncentered_axes = conventions.find_uncentered_axes(name, kspace.reshape(-1, *shape))

    def shift_to_center(array: np.ndarray) -> np.ndarray:
        return np.fft.fftshift(array, uncentered_axes) if uncentered_axes else array

    kspace = shift_to_center(kspace)
    frames = kspace.reshape(len(kspace), -1, *shape).swapaxes(0, 1)
    present = np.reshape([conventions.find_measured_samples(f) for f in frames], kspace.shape[1:])
    sampled = present
    if mask is not None:
        stored_present = np.fft.ifftshift(present, uncentered_axes) if uncentered_axes else present
        sampled = shift_to_center(read_mask(mask, stored_present, order))
    scan = KSpaceData(name, kspace, present, affine=raw.reading.affine, frame_axis=frame_axis)
    if image_origin is None and raw.has_centered_image and not uncentered_axes:
        image_origin = "center"
    notes: tuple[str, ...] = ()
    if image_origin is None:
        static = average_frames(scan) if frame_axis == TIME else kspace.reshape(-1, *shape)
        # Maps that are estimated follow the image, so a wrong origin would only shift both.
        image_origin = _infer_image_origin(source, static, len(kspace) > 1 and not has_maps)
        notes = _describe_inferred_origin(source, image_origin)
    calibration = None if raw.calibration is None else raw.calibration.reshape(scan.map_shape)
    if image_origin == "corner":
        ramp = conventions.move_origin_to_center(np.ones((1, *shape), np.complex64))[0]
        kspace, calibration = kspace * ramp, None if calibration is None else calibration * ramp
    order = replace(
        order,
        uncentered_axes=uncentered_axes,
        has_corner_origin=image_origin == "corner",
        is_bart=find_cfl_path(source) is not None,
    )
    scan = replace(
        scan,
        kspace=kspace * sampled,
        mask=sampled,
        calibration=calibration,
        source_order=order,
        notes=notes,
    )
    is_retrospective = (present & ~sampled).any() and is_fully_sampled(present)
    return scan, kspace if is_retrospective else None


def set_crop(scan: KSpaceData, crop: tuple[slice, ...]) -> KSpaceData:
    """Return an uncropped scan with `crop` as its output region, and its affine moved to it."""
    shape = np.broadcast_to(0, scan.spatial_shape)[crop].shape
    if shape == scan.spatial_shape:
        return scan
    if min(shape) < MIN_LENGTH:
        raise InputError(
            f"{scan.name} has a reconSpace of {shape} voxels; each axis needs at least {MIN_LENGTH}"
        )
    affine = None if scan.affine is None else scan.affine.copy()
    if affine is not None:
        affine[:, 3] += affine[:, : len(crop)] @ [side.start for side in crop]
    return replace(scan, crop=crop, affine=affine)


def remove_oversampling(scan: KSpaceData) -> KSpaceData:
    """Apply the crop to k-space along every axis that is sampled completely, which is exact.

    Along the other axes the anatomy outside the crop aliases into it, so they remain in
    `KSpaceData.crop` until after the reconstruction.
    """
    if scan.crop is None:
        return scan
    masks = [scan.mask]
    if scan.calibration is not None:
        masks.append(np.asarray(scan.calibration.any(0)))
    is_complete = [
        all((mask.any(axis) == mask.all(axis)).all() for mask in masks)
        for axis in range(-len(scan.crop), 0)
    ]
    sides = list(zip(scan.crop, is_complete, strict=True))
    applied = tuple(side if complete else slice(None) for side, complete in sides)
    remaining = tuple(slice(None) if complete else side for side, complete in sides)
    mask, calibration = slice_last_axes(scan.mask, applied).copy(), scan.calibration
    shape = mask.shape[-len(applied) :]
    if calibration is not None:
        calibration = slice_last_axes(masks[1], applied) * crop_kspace(
            calibration, scan.crop, shape
        )
    return replace(
        scan,
        kspace=mask * crop_kspace(scan.kspace, scan.crop, shape),
        mask=mask,
        maps=None if scan.maps is None else slice_last_axes(scan.maps, applied).copy(),
        calibration=calibration,
        source_order=None,
        crop=None if slice_last_axes(mask, remaining).shape == mask.shape else remaining,
    )


def crop_kspace(
    kspace: np.ndarray, crop: tuple[slice, ...] | None, shape: tuple[int, ...]
) -> np.ndarray:
    """Return the (..., *shape) k-space of the coil images, cropped where `shape` is shorter."""
    old_shape = kspace.shape[-len(shape) :]
    if crop is None or old_shape == shape:
        return kspace
    applied = (
        side if new_length < length else slice(None)
        for side, length, new_length in zip(crop, old_shape, shape, strict=True)
    )
    images = slice_last_axes(transform_to_images(kspace, len(shape)), applied)
    return transform_to_kspace(images, len(shape))


def _infer_image_origin(source: Any, kspace: np.ndarray, may_assume_center: bool) -> str:
    origin = conventions.infer_image_origin(kspace)
    if origin is None and (may_assume_center or find_cfl_path(source) is not None):
        return "center"  # The convention of scanners and of BART.
    if origin is None:
        raise InputError(
            f"the data of {get_source_name(source)} do not show where the image's border is: add "
            "image_origin=center for scanner data or fft(ifftshift(image)), or "
            "image_origin=corner for fft(image), whether or not fftshift followed"
        )
    return origin


def _describe_inferred_origin(source: Any, origin: str) -> tuple[str, ...]:
    if origin == "center" and find_cfl_path(source) is not None:
        return ()
    (other,) = set(conventions.IMAGE_ORIGINS) - {origin}
    return (
        f"image_origin={origin} was inferred from the data. If the image is shifted by half its "
        f"field of view, give image_origin={other}.",
    )


def _load_maps(
    source: Any, scan: KSpaceData, are_coils_last: bool, selection: ImageSelection
) -> np.ndarray:
    """Load maps on k-space's grid. Those of a cropped image are extended by their edge values."""
    shape = scan.spatial_shape
    crop = scan.crop or (slice(None),) * len(shape)
    bounds = [side.indices(length)[:2] for side, length in zip(crop, shape, strict=True)]
    sets = read_map_sets(source, scan, are_coils_last, selection)
    if sets.shape[1:] != scan.map_shape:
        if remove_oversampling(scan).crop is not None:
            raise InputError(
                f"the maps {get_source_name(source)} cover only the cropped image "
                f"{sets.shape[-len(shape) :]}; "
                f"the undersampled axes of {scan.name} need them on the encoded grid {shape}"
            )
        margins = [(start, n - stop) for (start, stop), n in zip(bounds, shape, strict=True)]
        sets = np.pad(sets, [(0, 0)] * (sets.ndim - len(shape)) + margins, mode="edge")
    return sets
