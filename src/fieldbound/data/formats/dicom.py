"""The DICOM reader, which assembles the frames of a file or a directory into a volume."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from fieldbound.data.formats.dicom_frames import Frame, list_frames
from fieldbound.data.formats.loaded_array import (
    LoadedArray,
    VariableSelector,
    check_size,
    create_nifti_header,
)
from fieldbound.errors import InputError

#: From DICOM's patient coordinates (left, posterior, superior) to NIfTI's.
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
SCANNER_XFORM_CODE = 1
#: Frames that differ in one of these attributes belong to different volumes.
VOLUME_ATTRIBUTES = (
    "EchoNumbers",
    "EchoTime",
    "EffectiveEchoTime",
    "ImageType",
    "FrameType",
    "ComplexImageComponent",
    "StackID",
    "ReferencedSegmentNumber",
    "SamplesPerPixel",
)
#: The largest variation of the step between slices, as a fraction of the mean step.
SPACING_TOLERANCE = 0.1
#: Elements above this many bytes are read on first use.
DEFER_SIZE = 2048


def _read_datasets(path: Path) -> list[Any]:
    """Return the image datasets of a file or a directory, ordered by instance number."""
    from pydicom import dcmread
    from pydicom.misc import is_dicom

    candidates = sorted(path.iterdir()) if path.is_dir() else [path]
    paths = [child for child in candidates if child.is_file() and is_dicom(child)]
    datasets = [dcmread(child, defer_size=DEFER_SIZE) for child in paths]
    if not (images := [dataset for dataset in datasets if "Rows" in dataset]):
        raise InputError("it holds no DICOM images with the standard file header (DICM)")
    return sorted(images, key=lambda dataset: int(dataset.get("InstanceNumber") or 0))


def _group_frames(datasets: list[Any]) -> list[list[Frame]]:
    """Group the frames of one series by contrast, shape and orientation."""
    groups = defaultdict(list)
    geometries: list[np.ndarray] = []
    for file_index, dataset in enumerate(datasets):
        frames = list_frames(dataset)
        for frame in frames:
            directions = np.zeros(9) if frame.directions is None else frame.directions.ravel()
            geometry = np.concatenate([directions, frame.pixel_spacing, frame.shape])
            matches = [np.abs(geometry - other).max() < 1e-3 for other in geometries]
            if not any(matches):
                geometries.append(geometry)
            # Without positions, nothing relates the frames of one file to those of another.
            is_separate_file = len(frames) > 1 and frame.position is None
            key = (
                [*matches, True].index(True),
                frame.position is None,
                file_index if is_separate_file else None,
                *(str(frame.get_attribute(keyword)) for keyword in VOLUME_ATTRIBUTES),
            )
            groups[key].append(frame)
    return list(groups.values())


def _split_repetitions(frames: list[Frame]) -> list[list[Frame]]:
    """Split frames that cover several positions equally often into one volume per repetition."""
    if frames[0].position is None:
        return [frames]
    counts: Counter[tuple[float, ...]] = Counter()
    volumes = defaultdict(list)
    for frame in frames:
        position = tuple(np.round(np.asarray(frame.position), 2))
        volumes[counts[position]].append(frame)
        counts[position] += 1
    if len(counts) > 1 and len(set(counts.values())) == 1:
        return list(volumes.values())
    return [frames]


def _list_volumes(datasets: list[Any]) -> dict[str, list[Frame]]:
    """Return the volumes by name: the series' UID, with a number if the series has several."""
    series = defaultdict(list)
    for dataset in datasets:
        series[str(dataset.get("SeriesInstanceUID"))].append(dataset)
    named_volumes = {}
    for uid, series_frames in series.items():
        volumes = [v for group in _group_frames(series_frames) for v in _split_repetitions(group)]
        for number, volume in enumerate(volumes, start=1):
            named_volumes[uid if len(volumes) == 1 else f"{uid}/{number}"] = volume
    return named_volumes


def _arrange_slices(
    frames: list[Frame],
) -> tuple[list[Frame], np.ndarray | None, dict[str, Any] | None]:
    """Return the frames in order along their normal, the affine and the NIfTI header fields."""
    first, directions = frames[0], frames[0].directions
    positions = np.array([frame.position for frame in frames if frame.position is not None])
    is_time_series = len(positions) > 1 and np.ptp(positions, axis=0).max() < 1e-2
    if directions is None or len(positions) == 0 or is_time_series:
        if first.get_attribute("PixelSpacing") is None:
            return frames, None, None
        spacing = np.roll([*first.pixel_spacing, first.slice_spacing], int(len(frames) > 1))
        return frames, np.diag([*spacing, 1]), create_nifti_header("mm")
    normal = directions[2]
    order = np.argsort(positions @ normal, kind="stable")
    plane = first.pixel_spacing[:, None] * directions[:2]
    if len(frames) == 1:
        step = first.slice_spacing * normal
        columns = [*plane, step]
    else:
        steps = np.diff(positions[order], axis=0)
        step = steps.mean(axis=0)
        if np.linalg.norm(np.ptp(steps, axis=0)) >= SPACING_TOLERANCE * (step @ normal):
            distances = np.linalg.norm(steps, axis=1)
            raise InputError(
                f"its slices are not evenly spaced ({distances.min():.4g} to "
                f"{distances.max():.4g} mm apart): some are missing or repeated"
            )
        columns = [step, *plane]
    affine = np.vstack([np.column_stack([*columns, positions[order[0]]]), [0, 0, 0, 1]])
    # A qform cannot represent the shear of a tilted gantry.
    is_sheared = np.abs(directions[:2] @ step).max() > 1e-3 * np.linalg.norm(step)
    header = create_nifti_header("mm", 0 if is_sheared else SCANNER_XFORM_CODE, SCANNER_XFORM_CODE)
    return [frames[index] for index in order], LPS_TO_RAS @ affine, header


def read_dicom(path: Path, selector: VariableSelector) -> LoadedArray:
    """Read one volume of a file or a directory as ([slices,] rows, columns[, channels])."""
    volumes = _list_volumes(_read_datasets(path))
    shapes = {name: (len(frames), *frames[0].shape) for name, frames in volumes.items()}
    name = selector.select_name(shapes)
    frames, affine, nifti_header = _arrange_slices(volumes[name])
    check_size((*shapes[name], frames[0].dataset.SamplesPerPixel))
    slices, bit_depths = zip(*(frame.read_values() for frame in frames), strict=True)
    array, axes = (np.stack(slices), "zyxc") if len(frames) > 1 else (slices[0], "yxc")
    return LoadedArray(
        array,
        axes[: array.ndim],
        affine=affine,
        bit_depth=None if None in bit_depths else max(bit_depths),
        nifti_header=nifti_header,
    )
