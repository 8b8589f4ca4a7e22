"""K-space from the acquisitions of an ISMRMRD (MRD) file.

A Cartesian frame is (coils, z, y, x): partition, phase encoding and readout.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import ismrmrd
import numpy as np

from fieldbound.data.formats.loaded_array import LoadedArray, check_size
from fieldbound.errors import InputError
from fieldbound.memory import check_memory
from fieldbound.tasks.mri.kspace_data import TIME
from fieldbound.tasks.mri.readers import ismrmrd_geometry as geometry
from fieldbound.tasks.mri.readers.ismrmrd_geometry import POSITION_TOLERANCE_MM, get_zyx
from fieldbound.tasks.mri.readers.ismrmrd_lines import (
    NON_IMAGE_FLAGS,
    REFERENCE_FLAGS,
    Lines,
    compute_noise_covariance,
    get_points,
    get_samples,
    get_steps,
    is_embedded,
    is_reference_only,
    read_acquisitions,
    select_frames,
    select_reference_lines,
)
from fieldbound.tasks.mri.readers.raw import FRAME_AXES, ImageSelection, RawKSpace

COMPRESSION_FLAGS = range(ismrmrd.ACQ_COMPRESSION1, ismrmrd.ACQ_COMPRESSION4 + 1)
#: A stored trajectory within this limit is in cycles per pixel, and otherwise per field of view.
MAX_NORMALIZED_EXTENT = 0.55


def read_ismrmrd_kspace(path: Path, selection: ImageSelection, has_maps: bool) -> RawKSpace:
    """Read the selected images. Separate reference lines are read unless `has_maps`."""
    header, acquisitions = read_acquisitions(path)
    candidates = [line for line in acquisitions if not any(map(line.is_flag_set, NON_IMAGE_FLAGS))]
    image_lines = [line for line in candidates if not is_reference_only(line)]
    # A calibration scan's file has no other lines.
    frames, frame_key = select_frames(image_lines or candidates, selection)
    notes = []
    if frame_key == "repetition":
        notes.append(f"The {len(frames)} repetitions are taken as time; repetition= selects one.")
    if frame_key == "slice":
        order = geometry.sort_slices([lines[0] for lines in frames])
        frames = [frames[index] for index in order]
        if order != sorted(order):
            notes.append(f"The slices are sorted by position, in which order slice= is {order}.")
    first_lines = [lines[0] for lines in frames]
    encoding = _get_encoding(header, [line for lines in frames for line in lines])
    if len(channel_counts := {line.active_channels for lines in frames for line in lines}) > 1:
        raise InputError(f"its lines differ in active_channels: {sorted(channel_counts)}")
    frame_axis = FRAME_AXES.get(frame_key or "", TIME)
    if encoding.trajectory.value == "cartesian":
        flagged = [line for line in candidates if any(map(line.is_flag_set, REFERENCE_FLAGS))]
        reference_lines = flagged if image_lines else []
        raw, averaging = _assemble_frames(frames, reference_lines, header, frame_axis, has_maps)
        space = encoding.encodedSpace
    else:
        raw, averaging, space = (
            _assemble_readouts(frames, encoding, frame_axis),
            1,
            encoding.reconSpace,
        )
    affine = geometry.compute_affine(first_lines[0], space)
    if frame_key == "slice":
        affine = geometry.compute_stack_affine(first_lines, space)
    covariance = compute_noise_covariance(
        acquisitions, header, first_lines[0].active_channels, first_lines[0].sample_time_us
    )
    return replace(
        raw,
        reading=replace(raw.reading, affine=affine),
        noise_covariance=None if covariance is None else averaging * covariance,
        has_centered_image=True,
        notes=tuple(notes),
    )


def _assemble_frames(
    frames: list[Lines], reference_lines: Lines, header: Any, frame_axis: str, has_maps: bool
) -> tuple[RawKSpace, float]:
    """Return Cartesian frames, and the factor by which averaging lowers the noise's variance."""
    encoding, kspaces, counts, calibrations = _get_encoding(header, frames[0]), [], [], []
    check_size(
        (len(frames), frames[0][0].active_channels, *get_zyx(encoding.encodedSpace.matrixSize))
    )
    for index, lines in enumerate(frames):
        own_lines = select_reference_lines(reference_lines, lines[0])
        if is_embedded(own_lines, lines, encoding):
            lines, own_lines = lines + [line for line in own_lines if is_reference_only(line)], []
        _check_supported(lines, encoding)
        kspace, line_counts = _assemble_kspace(lines, encoding)
        kspaces.append(kspace)
        counts.append(line_counts[line_counts > 0])
        is_needed = len(kspace) > 1 and not has_maps and (index == 0 or frame_axis != TIME)
        if own_lines and is_needed:
            calibrations.append(_assemble_calibration(own_lines, header, encoding, kspace.shape))
    is_calibrated = len(calibrations) == (1 if frame_axis == TIME else len(frames))
    raw = RawKSpace(
        LoadedArray(np.stack(kspaces, 1), f"c{frame_axis}zyx"),
        calibration=np.stack(calibrations, 1) if is_calibrated else None,
        crop=geometry.compute_crop(encoding),
    )
    return raw, float(np.mean(1 / np.concatenate(counts)))


def _assemble_readouts(frames: list[Lines], encoding: Any, frame_axis: str) -> RawKSpace:
    """Return non-Cartesian readouts in the order of acquisition. Shorter frames end in zeros."""
    for lines in frames:
        _check_supported(lines, encoding)
    lines = [line for lines in frames for line in lines]
    depth, *matrix_shape = get_zyx(encoding.reconSpace.matrixSize)
    if depth > 1 or len({line.idx.kspace_encode_step_2 for line in lines}) > 1:
        raise InputError(
            f"its {encoding.trajectory.value} trajectory is 3-D; only 2-D is supported"
        )
    shape = len(frames), max(map(len, frames)), max(get_samples(line).shape[1] for line in lines)
    check_size((lines[0].active_channels, *shape))
    kspace = np.zeros((lines[0].active_channels, *shape), np.complex64)
    trajectory, has_trajectory = (
        np.zeros((*shape, 2)),
        min(line.trajectory_dimensions for line in lines) > 1,
    )
    for frame, frame_lines in enumerate(frames):
        for readout, line in enumerate(frame_lines):
            samples = get_samples(line)
            kspace[:, frame, readout, : samples.shape[1]] = samples
            if has_trajectory:  # It is (x, y), and any third coordinate is a density weight.
                margins = [(0, shape[-1] - samples.shape[1]), (0, 0)]
                trajectory[frame, readout] = np.pad(get_points(line)[:, 1::-1], margins, "edge")
    if np.abs(trajectory).max() <= MAX_NORMALIZED_EXTENT:
        trajectory *= matrix_shape
    trajectory = trajectory[0] if len(frames) == 1 else trajectory
    return RawKSpace(
        LoadedArray(kspace, f"c{frame_axis}yx"),
        trajectory=trajectory if has_trajectory else None,
        matrix_shape=tuple(matrix_shape),
    )


def _get_encoding(header: Any, lines: Lines) -> Any:
    spaces = sorted({line.encoding_space_ref for line in lines})
    if len(spaces) > 1 or spaces[0] >= len(header.encoding):
        raise InputError(
            f"its lines have encoding_space_ref {spaces}; expected one value below "
            f"{len(header.encoding)}, the header's number of encoding spaces"
        )
    return header.encoding[spaces[0]]


def _check_supported(lines: Lines, encoding: Any) -> None:
    """Raise `InputError` for any feature of one frame's `lines` that the operators lack."""
    if len({line.is_flag_set(ismrmrd.ACQ_IS_REVERSE) for line in lines}) > 1:
        raise InputError(
            "its readouts alternate in direction (ACQ_IS_REVERSE), as in EPI; EPI's phase "
            "correction is not supported, so correct the lines first and save them as an array"
        )
    if encoding.trajectory.value == "epi":
        raise InputError("its trajectory is EPI, whose phase correction is not supported")
    multiband = encoding.parallelImaging.multiband if encoding.parallelImaging else None
    if multiband is not None and multiband.multiband_factor > 1:
        raise InputError(
            f"its multiband_factor is {multiband.multiband_factor}; "
            "simultaneous multi-slice is not supported"
        )
    if (count := len({line.idx.set for line in lines})) > 1:
        raise InputError(
            f"it holds {count} values of the counter idx.set, and one is supported: "
            "save one image's lines to a file"
        )
    if np.ptp([line.position[:] for line in lines], axis=0).max() > POSITION_TOLERANCE_MM:
        raise InputError(
            "the lines of one slice differ in position; several slabs or a moving table under "
            "one idx.slice are not supported"
        )
    for line in lines:
        if any(map(line.is_flag_set, COMPRESSION_FLAGS)):
            raise InputError("its acquisitions have an ACQ_COMPRESSION flag; decompress them first")
        is_cartesian = encoding.trajectory.value == "cartesian"
        if is_cartesian and line.trajectory_dimensions and not _is_uniform_readout(line):
            raise InputError(
                "its header declares a Cartesian trajectory, but its acquisitions store a curved "
                "or non-uniform one"
            )


def _is_uniform_readout(line: ismrmrd.Acquisition) -> bool:
    """Return whether the stored trajectory moves along one axis in equal steps."""
    steps = np.diff(get_points(line), axis=0)
    tolerance = 0.01 * np.abs(steps).max()
    moving_axis_count = np.count_nonzero(np.abs(steps).max(0) > tolerance)
    return bool(np.ptp(steps, axis=0).max() <= tolerance and moving_axis_count <= 1)


def _align_readout(line: ismrmrd.Acquisition, length: int) -> tuple[slice, np.ndarray]:
    """Return a line's columns on a centered readout axis of `length`, and their samples."""
    samples = get_samples(line)
    count = samples.shape[1]
    # center_sample counts the discarded samples too, and a writer that omits it leaves 0.
    is_unset = line.center_sample == 0 and count >= length
    center = count // 2 if is_unset else line.center_sample - line.discard_pre
    if line.is_flag_set(ismrmrd.ACQ_IS_REVERSE):
        if abs(center - count // 2) > 1:
            raise InputError(
                f"it has reversed readouts (ACQ_IS_REVERSE) of {count} samples with center_sample "
                f"{line.center_sample}; only symmetric reversed echoes are supported"
            )
        samples, center = samples[:, ::-1], count // 2
    if not 0 <= center < count:
        raise InputError(
            f"a line has center_sample {line.center_sample}, outside its samples "
            f"{line.discard_pre} to {line.discard_pre + count - 1}"
        )
    start = length // 2 - center
    first, stop = max(start, 0), min(start + count, length)
    return slice(first, stop), samples[:, first - start : stop - start]


def _average_lines(
    lines: Lines, rows: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the k-space of `shape` with each line at its (z, y), and each sample's line count."""
    check_size(shape)
    check_memory(16 * int(np.prod(shape)), f"k-space of shape {shape}")
    kspace, counts = np.zeros(shape, np.complex64), np.zeros(shape[1:], np.float32)
    for line, (z, y) in zip(lines, rows, strict=True):
        columns, samples = _align_readout(line, shape[-1])
        kspace[:, z, y, columns] += samples
        counts[z, y, columns] += 1
    kspace /= np.maximum(counts, 1)
    return kspace, counts


def _assemble_kspace(lines: Lines, encoding: Any) -> tuple[np.ndarray, np.ndarray]:
    shape, limits = get_zyx(encoding.encodedSpace.matrixSize), encoding.encodingLimits
    if (sample_count := max(get_samples(line).shape[1] for line in lines)) > shape[2]:
        raise InputError(
            f"its lines have {sample_count} samples after discard_pre and discard_post, but "
            f"encodedSpace has {shape[2]} along the readout"
        )
    rows = np.array([get_steps(line) for line in lines], int)
    for axis, name in enumerate(("kspace_encoding_step_2", "kspace_encoding_step_1")):
        steps, limit = rows[:, axis].copy(), getattr(limits, name)
        if limit is not None and shape[axis] > 1:
            rows[:, axis] += shape[axis] // 2 - limit.center
        if rows[:, axis].min() < 0 or rows[:, axis].max() >= shape[axis]:
            raise InputError(
                f"its {name} runs from {steps.min()} to {steps.max()}, which does not fit "
                f"encodedSpace's {shape[axis]} lines around the center in encodingLimits"
            )
    return _average_lines(lines, rows, (lines[0].active_channels, *shape))


def _assemble_calibration(
    lines: Lines, header: Any, image_encoding: Any, shape: tuple[int, ...]
) -> np.ndarray:
    """Place separate reference lines on the image's grid, with their strongest line at n // 2.

    They may be numbered from 0, or in an encoding space of their own.
    """
    encoding = _get_encoding(header, lines)
    _check_supported(lines, encoding)
    fov, image_fov = (
        np.array(get_zyx(one.encodedSpace.fieldOfView_mm))[np.array(shape[1:]) > 1]
        for one in (encoding, image_encoding)
    )
    if lines[0].active_channels != shape[0] or not np.allclose(fov, image_fov, rtol=0.02):
        raise InputError(
            f"its separate reference lines have {lines[0].active_channels} coils and a field of "
            f"view of {fov.tolist()} mm, but the image has {shape[0]} and {image_fov.tolist()}: "
            "give the sensitivities with maps=FILE"
        )
    rows = np.array([get_steps(line) for line in lines], int)
    strongest = np.argmax([np.linalg.norm(get_samples(line)) for line in lines])
    rows += np.array(shape[1:3]) // 2 - rows[strongest]
    is_inside = ((rows >= 0) & (rows < shape[1:3])).all(1)
    inside_lines = [lines[index] for index in np.flatnonzero(is_inside)]
    return _average_lines(inside_lines, rows[is_inside], shape)[0]
