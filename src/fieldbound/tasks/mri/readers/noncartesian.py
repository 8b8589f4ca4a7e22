"""The samples and the trajectory of a non-Cartesian scan."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fieldbound.data.formats.loaded_array import check_size
from fieldbound.data.formats.registry import get_source_name, read_source
from fieldbound.errors import InputError
from fieldbound.inverse.nufft import MAX_EXTENT
from fieldbound.tasks.mri.kspace_data import KSpaceData
from fieldbound.tasks.mri.readers.arrays import MIN_LENGTH, arrange_axes, convert_to_complex
from fieldbound.tasks.mri.readers.bart import find_cfl_path, read_bart_trajectory
from fieldbound.tasks.mri.readers.masks import read_mask
from fieldbound.tasks.mri.readers.raw import ImageSelection, RawKSpace

#: The strongest sample lies within this radius of k-space, where every axis ends at 1.
MAX_PEAK_RADIUS = 0.25
#: A trajectory reaches at least this fraction of an axis's band.
MIN_EXTENT = 0.4
#: For the largest coordinate in other common units, the factor to cycles per field of view.
UNIT_FACTORS = {0.5: "shape", 1.0: "shape / 2", math.pi: "shape / (2 pi)"}
#: The image's shape is inferred only if the median step along a readout is at most this long.
MAX_STEP_LENGTH = 3.0


def convert_noncartesian_scan(
    source: Any,
    raw: RawKSpace,
    axes: str | None,
    mask: Any,
    trajectory_source: Any,
    shape: list[int] | None,
    selection: ImageSelection,
) -> KSpaceData:
    """Return the scan of a file's samples. `load_scan` describes the arguments."""
    name = get_source_name(source)
    array = convert_to_complex(name, raw.reading.array)
    trajectory = raw.trajectory
    if trajectory_source is not None:
        trajectory = _read_trajectory(trajectory_source, selection)
    if trajectory is None:
        raise InputError(f"the acquisitions of {name} store no trajectory: add trajectory=FILE")
    if trajectory.ndim >= 3 and trajectory.shape[-3] == 1:
        raise InputError(
            f"trajectory has one readout, of shape {trajectory.shape}, and cross-validation holds "
            "out whole readouts: reshape it and the samples into 16 or more segments"
        )
    axes = str(raw.reading.axes or axes or _infer_axes(name, array.squeeze()))
    kspace, order, frame_axis = arrange_axes(name, array, axes)
    if kspace.ndim != 3 + (frame_axis is not None):
        raise InputError(
            f"{name} has samples of shape {kspace.shape[1:]} for each coil; with a trajectory, it "
            "needs ([frames,] readouts, samples), with several readouts"
        )
    if find_cfl_path(source) is not None:  # BART has samples before readouts.
        kspace = np.ascontiguousarray(kspace.mT)
        order = replace(order, indices=np.ascontiguousarray(order.indices.mT), is_bart=True)
    trajectory = _match_trajectory(name, trajectory, kspace.shape[1:])
    matrix_shape = _select_matrix_shape(shape or raw.matrix_shape, trajectory)
    sampled = np.asarray(kspace.any(0))
    if mask is not None:
        sampled = read_mask(mask, sampled, order)
    scan = KSpaceData(
        name,
        kspace * sampled,
        sampled,
        affine=raw.reading.affine if matrix_shape == raw.matrix_shape else None,
        source_order=order,
        frame_axis=frame_axis,
        trajectory=trajectory,
        matrix_shape=matrix_shape,
    )
    _check_positions(scan)
    if shape is None and raw.matrix_shape is None:
        note = f"shape={list(matrix_shape)} was inferred from the extent of the trajectory."
        return replace(scan, notes=(note,))
    return scan


def _infer_axes(name: str, array: np.ndarray) -> str:
    if array.ndim > 3:
        raise InputError(
            f"{name} has shape {array.shape}: name its axes, with y for readouts and x for "
            "samples, as in axes=tcyx or axes=scyx"
        )
    return "cyx"[3 - array.ndim :]


def _read_trajectory(source: Any, selection: ImageSelection) -> np.ndarray:
    if (path := find_cfl_path(source)) is not None:
        return read_bart_trajectory(path, selection)
    trajectory = read_source(source, default_variable="trajectory").array
    index = selection.slice if selection.repetition is None else selection.repetition
    is_selectable = trajectory.ndim == 4 and index is not None and index < len(trajectory)
    return trajectory[index] if is_selectable else trajectory


def _match_trajectory(name: str, trajectory: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return a float32 trajectory of (*shape, 2). Frames may share one."""
    if trajectory.dtype.kind == "c":
        raise InputError(
            "trajectory must be real, with a last axis of 2; got complex numbers: save "
            "np.stack([k.real, k.imag], -1), in the order of the image's axes"
        )
    if trajectory.dtype.kind not in "iuf" or not np.isfinite(trajectory).all():
        raise InputError(
            f"trajectory must hold finite real numbers, as (readouts, samples, 2); "
            f"got NaNs or {trajectory.dtype} of shape {trajectory.shape}"
        )
    if trajectory.shape[:-1] not in (shape, shape[-2:]) or trajectory.shape[-1] not in (2, 3):
        hint = (
            "; if its first axis is time, add axes=tyx" if trajectory.ndim > len(shape) + 1 else ""
        )
        raise InputError(
            f"trajectory must have shape {(*shape, 2)}, for the readouts and samples of {name}; "
            f"got {trajectory.shape}{hint}"
        )
    if trajectory[..., 2:].any():
        raise InputError("trajectory must be 2-D; got a third coordinate that is not zero")
    return np.broadcast_to(trajectory[..., :2], (*shape, 2)).astype(np.float32, order="C")


def _select_matrix_shape(shape: Any, trajectory: np.ndarray) -> tuple[int, ...]:
    """Return the validated `shape`, or else the even lengths that the trajectory reaches."""
    if shape is None:
        extents = np.abs(trajectory).reshape(-1, 2).max(0)
        if extents.max() <= MIN_LENGTH / 2:
            raise InputError(
                "trajectory must be in cycles per field of view, which reach half the image's "
                f"length; got a largest coordinate of {extents.max():.4g}"
            )
        step = float(np.median(np.linalg.norm(np.diff(trajectory, axis=-2), axis=-1)))
        if step > MAX_STEP_LENGTH:
            raise InputError(
                "trajectory must be in cycles per field of view, in which adjacent samples are "
                f"about 1 or less apart; got a median step of {step:.3g}. If that is right, "
                "add shape=[rows,columns]"
            )
        # A few spokes of a round trajectory need not reach the end of either axis.
        if extents.min() > 0.9 * extents.max():
            radius = np.linalg.norm(trajectory, axis=-1).max()
            extents[:] = radius if radius < 1.1 * extents.max() else extents.max()
        shape = [2 * math.ceil(extent - 0.01) for extent in extents]
    if len(shape) != 2 or min(shape) < MIN_LENGTH:
        raise InputError(f"shape must be [rows,columns], each at least {MIN_LENGTH}; got {shape}")
    check_size(tuple(shape))
    _check_extents(trajectory, np.array(shape))
    return tuple(shape)


def _check_extents(trajectory: np.ndarray, shape: np.ndarray) -> None:
    """Raise `InputError`, with the likely correction, unless the trajectory suits `shape`."""
    extents = np.abs(trajectory).reshape(-1, 2).max(0)

    def is_accepted(extents: np.ndarray) -> bool:
        return bool(MIN_EXTENT <= (2 * extents / shape).max() <= MAX_EXTENT)

    if is_accepted(extents):
        return
    advice = ": swap its two coordinates" if is_accepted(extents[::-1]) else ""
    for limit, factor in UNIT_FACTORS.items():
        if math.isclose(extents.max(), limit, rel_tol=0.1):
            advice = f": multiply it by {factor}"
    raise InputError(
        f"trajectory must be in cycles per field of view, which reach about {shape[0] / 2:g} and "
        f"{shape[1] / 2:g} for shape {shape.tolist()}; got {extents[0]:.4g} and "
        f"{extents[1]:.4g}{advice}"
    )


def _check_positions(scan: KSpaceData) -> None:
    """Raise `InputError` if the trajectory has another center or order than the samples."""
    # The 99.9th percentile of the magnitudes ignores a few spikes.
    magnitude = np.abs(scan.kspace).max(0)
    peak_radius = float(np.median(scan.radius[magnitude >= np.quantile(magnitude, 0.999)]))
    if peak_radius > MAX_PEAK_RADIUS:
        raise InputError(
            f"the trajectory does not match {scan.name}: its strongest samples lie "
            f"{peak_radius:.0%} of the way to the edge of k-space, and not at the center. Check "
            "the order of readouts and samples, and that the center is at 0"
        )
