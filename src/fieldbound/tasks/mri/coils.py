"""Coil sensitivities, estimated from a scan's calibration data or simulated."""

import math

import numpy as np

from fieldbound.errors import InputError
from fieldbound.tasks.mri.espirit import (
    CHUNK_SIZE,
    COARSE_LENGTH,
    EspiritCalibration,
    normalize_vectors,
)
from fieldbound.tasks.mri.fourier import (
    get_center_box,
    transform_to_images,
)
from fieldbound.tasks.mri.gridding import GRIDDING_EXTENT, find_usable_center, interpolate_center
from fieldbound.tasks.mri.kspace_data import SLICES, TIME, KSpaceData
from fieldbound.tasks.mri.virtual_coils import mix_coils

MIN_CALIBRATION_WIDTH, MAX_CALIBRATION_WIDTH = 6, 24
#: The field of view is folded if a second set of maps holds this fraction of a slice's energy.
MIN_FOLDED_ENERGY = 1.5e-4
#: The same for the average of a series, in which motion adds to the second set.
MIN_FOLDED_SERIES_ENERGY = 2e-3


def find_calibration_shape(mask: np.ndarray) -> tuple[int, ...]:
    """Return the lengths of a large, fully sampled box at the center of k-space."""
    lengths = [MIN_CALIBRATION_WIDTH] * mask.ndim
    if not mask[get_center_box(mask.shape, tuple(lengths))].all():
        raise InputError(
            f"ESPIRiT needs a fully sampled center at least {MIN_CALIBRATION_WIDTH} samples wide, "
            "and this scan has none: give calibration_scan=FILE, or the sensitivities as maps=FILE"
        )
    for _, axis in np.ndindex(MAX_CALIBRATION_WIDTH - MIN_CALIBRATION_WIDTH, mask.ndim):
        grown = (*lengths[:axis], min(lengths[axis] + 1, mask.shape[axis]), *lengths[axis + 1 :])
        if mask[get_center_box(mask.shape, grown)].all():
            lengths = list(grown)
    return tuple(lengths)


def list_calibration_masks(scan: KSpaceData) -> list[np.ndarray]:
    """Return, for each slice, the Cartesian samples that can calibrate its maps."""
    if scan.calibration is not None:
        return list(scan.calibration.any(0).reshape(-1, *scan.spatial_shape))
    if scan.trajectory is None:
        masks = scan.mask.any(0) if scan.frame_axis == TIME else scan.mask
        if (points := _find_points_to_interpolate(scan)) is not None:
            return [find_usable_center(points)]
        return list(masks.reshape(-1, *scan.spatial_shape))
    return [
        find_usable_center(scan.trajectory[selected]) for selected in _select_central_samples(scan)
    ]


def _list_calibration_data(scan: KSpaceData) -> list[np.ndarray]:
    """Return each slice's centered, Cartesian (coils, ...) k-space. A series is averaged."""
    kspace = scan.kspace
    if scan.calibration is not None:
        kspace = scan.calibration
    elif scan.trajectory is not None:
        return [
            interpolate_center(kspace[:, selected], scan.trajectory[selected])
            for selected in _select_central_samples(scan)
        ]
    elif scan.frame_axis == TIME:
        kspace = average_frames(scan)
        if (points := _find_points_to_interpolate(scan)) is not None:
            indices = points.astype(int) + np.array(scan.spatial_shape) // 2
            return [interpolate_center(kspace[:, *indices.T], points)]
    return list(kspace.swapaxes(0, 1)) if scan.frame_axis == SLICES else [kspace]


def _find_points_to_interpolate(scan: KSpaceData) -> np.ndarray | None:
    """Return the central frequencies of a Cartesian series whose frames leave gaps among them."""
    shape = scan.spatial_shape
    if scan.frame_axis != TIME or len(shape) != 2:
        return None
    mask = np.asarray(scan.mask.any(0))
    if mask[get_center_box(shape, tuple(min(n, MIN_CALIBRATION_WIDTH) for n in shape))].all():
        return None
    points = np.argwhere(mask) - np.array(shape) // 2
    return points[np.abs(points).max(1) <= GRIDDING_EXTENT].astype(np.float32)


def average_frames(scan: KSpaceData) -> np.ndarray:
    """Return each sample's mean over the frames of a Cartesian series that measure it."""
    return scan.kspace.sum(1) / np.maximum(scan.mask.sum(0, dtype=np.float32), 1)


def _select_central_samples(scan: KSpaceData) -> list[np.ndarray]:
    """Return, for each slice, the mask of its samples within `GRIDDING_EXTENT`."""
    assert scan.trajectory is not None
    is_central = scan.mask & (np.abs(scan.trajectory).max(-1) <= GRIDDING_EXTENT)
    if scan.frame_axis != SLICES:
        return [is_central]
    return [
        is_central & is_slice[:, None, None] for is_slice in np.eye(len(is_central), dtype=bool)
    ]


def estimate_espirit_memory(coil_count: int, shape: tuple[int, ...]) -> int:
    """Return an upper estimate of the bytes that `estimate_coil_maps` allocates."""
    matrix_size = (8 * COARSE_LENGTH**2 + 4 * MAX_CALIBRATION_WIDTH**2) * coil_count**2
    coarse_size = 2 * COARSE_LENGTH**2 * coil_count * max(shape)
    return 8 * (matrix_size + coarse_size + 4 * CHUNK_SIZE + 10 * coil_count * math.prod(shape))


def estimate_coil_maps(
    scan: KSpaceData, set_count: int | None = None, transform: np.ndarray | None = None
) -> np.ndarray:
    """Estimate orthonormal (sets, *map_shape) maps by ESPIRiT.

    Args:
        scan: The scan. A volume is calibrated plane by plane along its readout.
        set_count: 1 or 2. By default 2 if a Cartesian field of view is folded.
        transform: The matrix to the virtual coils on which to calibrate. The result is still that
            of the scan's own coils.
    """
    kspaces = [mix_coils(transform, kspace) for kspace in _list_calibration_data(scan)]
    masks, shape = list_calibration_masks(scan), scan.spatial_shape
    if scan.trajectory is not None:  # Anatomy outside the field of view causes streaks, not folds.
        set_count = set_count or 1
    if len(shape) == 2:
        blocks = [
            kspace[:, *get_center_box(mask.shape, find_calibration_shape(mask))]
            for kspace, mask in zip(kspaces, masks, strict=True)
        ]
        min_energy = MIN_FOLDED_SERIES_ENERGY if scan.frame_axis == TIME else MIN_FOLDED_ENERGY
        sets = _calibrate_blocks(blocks, shape, set_count, min_energy)
    else:
        blocks, axis = _split_along_readout(kspaces[0], masks[0])
        sets = _calibrate_blocks(blocks, shape[:axis] + shape[axis + 1 :], set_count)
        sets = np.moveaxis(sets, 2, 2 + axis)
    if transform is not None:
        sets = mix_coils(np.linalg.pinv(transform), sets, 1)
        if len(sets) == 2:
            first = normalize_vectors(sets[0], 0)
            sets[1] -= first * (first.conj() * sets[1]).sum(0)
        sets = normalize_vectors(sets, 1)
    return np.ascontiguousarray(sets.reshape(len(sets), *scan.map_shape))


def _calibrate_blocks(
    blocks: list[np.ndarray],
    shape: tuple[int, ...],
    set_count: int | None,
    min_folded_energy: float = MIN_FOLDED_ENERGY,
) -> np.ndarray:
    calibrations = [EspiritCalibration(block) for block in blocks]
    if set_count is None:
        first, second = np.transpose([calibration.energies for calibration in calibrations])
        # A slice beside the anatomy holds only noise, so it is compared with the average slice.
        is_folded = second > min_folded_energy * np.maximum(first, first.mean())
        set_count = 2 if is_folded.any() and len(blocks[0]) > 2 else 1
    return np.stack([calibration.compute_maps(shape, set_count) for calibration in calibrations], 2)


def _split_along_readout(kspace: np.ndarray, mask: np.ndarray) -> tuple[list[np.ndarray], int]:
    """Return a volume's calibration blocks after an inverse FFT along the readout, and its axis.

    The readout is the axis along which the calibration region is sampled furthest.
    """
    box = get_center_box(mask.shape, find_calibration_shape(mask))
    columns = [(*box[:axis], slice(None), *box[axis + 1 :]) for axis in range(3)]
    sampled_planes = [np.moveaxis(mask[columns[axis]], axis, -1).all((0, 1)) for axis in range(3)]
    axis = max((2, 1, 0), key=lambda axis: sampled_planes[axis].mean())
    is_sampled = sampled_planes[axis]
    if not is_sampled.all():  # Scattered planes would alias, so only the central ones are used.
        is_sampled = np.zeros_like(is_sampled)
        is_sampled[box[axis]] = True
    hybrid = transform_to_images(
        np.moveaxis(kspace[:, *columns[axis]], axis + 1, -1) * is_sampled, 1
    )
    return list(np.moveaxis(hybrid, -1, 0)), axis


def simulate_birdcage_maps(coil_count: int, shape: tuple[int, ...]) -> np.ndarray:
    """Return the (coils, *shape) maps of a birdcage coil, with unit root-sum-of-squares."""
    from sigpy.mri import birdcage_maps

    return birdcage_maps((coil_count, *shape), nzz=min(coil_count, 8), dtype=np.complex64)
