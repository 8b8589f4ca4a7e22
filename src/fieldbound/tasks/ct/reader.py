"""Reading a sinogram of line integrals from an array, a TIFF file or a Data Exchange file."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fieldbound.config import Source
from fieldbound.data.formats.loaded_array import MAX_SAMPLES
from fieldbound.data.formats.registry import (
    get_source_name,
    is_in_memory,
    read_source,
    wrap_read_errors,
)
from fieldbound.errors import InputError
from fieldbound.tasks.ct.options import CTOptions

MIN_DETECTOR_COUNT = 8
#: Angles in radians span at most this: one turn, and an overlap.
MAX_ANGLE_SPAN = 2.1 * math.pi
#: Data is taken for transmission if both ends of the detector exceed its middle by this factor.
MIN_TRANSMISSION_CONTRAST = 1.05


@dataclass(frozen=True)
class Projections:
    """A scan as stored. Each array except `angles` is (frames, slices, detectors)."""

    values: np.ndarray
    flats: np.ndarray | None = None
    darks: np.ndarray | None = None
    angles: np.ndarray | None = None
    #: Whether the format usually holds intensities rather than line integrals.
    is_raw_format: bool = False


def read_sinogram(options: CTOptions) -> tuple[np.ndarray, np.ndarray]:
    """Return the line integrals, with NaN where unmeasured, and the angles in radians.

    The line integrals are (views, slices, detectors), and the angles (views,).
    """
    name = get_source_name(options.data)
    scan = _read_data_exchange(options) or _read_arrays(options)
    view_count, _, detector_count = scan.values.shape
    if view_count < 2 or detector_count < MIN_DETECTOR_COUNT:
        raise InputError(
            f"{name} must have at least 2 views and {MIN_DETECTOR_COUNT} detectors; "
            f"got {view_count} views and {detector_count} detectors"
        )
    angles = scan.angles if options.angles is None else read_angles(options.angles)
    line_integrals = _compute_line_integrals(name, scan, options.minus_log)
    if angles is None:
        if _covers_full_turn(np.nan_to_num(line_integrals).sum(1)):
            raise InputError(
                f"the views of {name} appear to cover a full turn, but the default is half a "
                "turn: give their angles in radians with angles="
            )
        angles = create_even_angles(view_count)
    if len(angles) != view_count:
        raise InputError(
            f"angles must have one entry for each of the {view_count} views of {name}, which is "
            f"read as (views, detectors) or (views, slices, detectors); got {len(angles)}"
        )
    return line_integrals, angles


def _covers_full_turn(sinogram: np.ndarray) -> bool:
    """Return whether the first view's mirror image is at the middle, rather than at the end."""

    def compute_mirrored_distance(view: np.ndarray) -> float:
        # The convolution's maximum aligns the views, whatever the center of rotation.
        product = np.convolve(first, view).max()
        return math.sqrt(max(first @ first + view @ view - 2 * product, 0))

    views = sinogram.astype(np.float64)
    first, middle = views[0], views[len(views) // 2]
    end_distance = compute_mirrored_distance(views[-1])
    is_periodic = np.linalg.norm(views[-1] - first) < end_distance
    return bool(is_periodic and compute_mirrored_distance(middle) < 0.5 * end_distance)


def create_even_angles(view_count: int) -> np.ndarray:
    """Return angles that divide half a turn evenly, without its end point."""
    return np.arange(view_count) * math.pi / view_count


def read_angles(source: Source) -> np.ndarray:
    """Read a vector of angles in radians, and reject one that is evidently in degrees."""
    angles = read_source(source, default_variable="angles").array.squeeze()
    if angles.ndim != 1 or angles.dtype.kind not in "iuf" or not np.isfinite(angles).all():
        raise InputError(
            f"angles must be a vector of finite real numbers; got {angles.dtype} {angles.shape}"
        )
    angles = angles.astype(np.float64)
    if np.ptp(angles) > MAX_ANGLE_SPAN:
        raise InputError(
            f"angles must be radians within one turn; got {angles.min():g} to {angles.max():g}. "
            "Convert degrees with numpy.deg2rad, or reduce radians modulo 2 pi"
        )
    return angles


def _select_slices(index: int | None, slice_count: int) -> slice:
    if index is None:
        return slice(None)
    if index >= slice_count:
        raise InputError(f"slice must be an integer from 0 to {slice_count - 1}; got {index}")
    return slice(index, index + 1)


def _read_real_array(key: str, source: Source, variable: str | None = None) -> np.ndarray:
    loaded = read_source(source, variable, default_variable=key)
    array = loaded.array
    if array.dtype.kind not in "iuf" or "c" in (loaded.axes or ""):
        raise InputError(
            f"{key} must hold real numbers without color channels; "
            f"{get_source_name(source)} holds {array.dtype} {array.shape}"
        )
    return np.divide(array, loaded.full_scale, dtype=np.float32)


def _read_arrays(options: CTOptions) -> Projections:
    values = _read_real_array("data", options.data, options.variable)
    if values.ndim not in (2, 3):
        raise InputError(
            f"{get_source_name(options.data)} must have shape (views, detectors) or "
            f"(views, slices, detectors); got {values.shape}"
        )
    frame_shape = (values.shape[1] if values.ndim == 3 else 1, values.shape[-1])
    slices = _select_slices(options.slice, frame_shape[0])
    scan = Projections(values.reshape(-1, *frame_shape)[:, slices])
    return _add_reference_frames(scan, options, frame_shape)


def _add_reference_frames(
    scan: Projections, options: CTOptions, frame_shape: tuple[int, int]
) -> Projections:
    """Return `scan` with the flats and darks that `options` names."""
    frames: dict[str, Any] = {}
    for key, source in (("flats", options.flats), ("darks", options.darks)):
        if source is None:
            continue
        array = _read_real_array(key, source)
        expected = tuple(length for length in frame_shape if length > 1)
        if frame_shape != array.shape[-2:] and expected not in (array.shape, array.shape[1:]):
            raise InputError(f"{key} must hold frames of shape {expected}; got {array.shape}")
        slices = _select_slices(options.slice, frame_shape[0])
        frames[key] = array.reshape(-1, *frame_shape)[:, slices]
    return replace(scan, **frames)


def _read_data_exchange(options: CTOptions) -> Projections | None:
    """Read the group `exchange`, or return None if `data` is not a Data Exchange file."""
    if is_in_memory(options.data):
        return None
    import h5py

    path = Path(str(options.data)).expanduser()
    if not (path.is_file() and h5py.is_hdf5(path)):
        return None
    with wrap_read_errors(path), h5py.File(path, "r") as file:
        data = file.get(options.variable or "exchange/data")
        if not isinstance(data, h5py.Dataset) or not data.name.endswith("/data") or data.ndim != 3:
            return None
        group, shape = data.parent, [data.shape[axis] for axis in _get_axis_order(data)]
        slices = _select_slices(options.slice, shape[1])
        if options.slice is None and data.size > MAX_SAMPLES:
            raise InputError(f"its {shape[1]} slices are too large together: add slice=INDEX")
        values, flats, darks = (
            _read_frames(group[key], slices, shape[1:]) if key in group else None
            for key in ("data", "data_white", "data_dark")
        )
        has_angles = options.angles is None and "theta" in group
        angles = _read_theta(group["theta"]) if has_angles else None
    assert values is not None
    scan = Projections(values, flats, darks, angles, is_raw_format=True)
    return _add_reference_frames(scan, options, (shape[1], shape[2]))


def _get_text_attribute(dataset: Any, name: str) -> str:
    (value,) = np.ravel(dataset.attrs.get(name, ""))
    return (value.decode() if isinstance(value, bytes) else str(value)).strip().lower()


def _get_axis_order(dataset: Any) -> list[int]:
    """Return the dataset's axes of frames, slices and detectors, from its attribute `axes`."""
    declared = _get_text_attribute(dataset, "axes") or "theta:y:x"
    names = [name.partition("_")[0] for name in declared.split(":")]
    if sorted(names) != ["theta", "x", "y"]:
        raise InputError(f"the axes of {dataset.name} must be theta, y and x; got {declared!r}")
    return [names.index(name) for name in ("theta", "y", "x")]


def _read_frames(dataset: Any, slices: slice, frame_shape: list[int]) -> np.ndarray:
    if list(dataset.shape) == frame_shape:
        return dataset[slices][None].astype(np.float32)
    order = _get_axis_order(dataset)
    if dataset.ndim != 3 or [dataset.shape[axis] for axis in order[1:]] != frame_shape:
        raise InputError(
            f"{dataset.name} must hold frames of shape {tuple(frame_shape)}; got {dataset.shape}"
        )
    index = tuple(slices if axis == order[1] else slice(None) for axis in range(3))
    return dataset[index].transpose(order).astype(np.float32)


def _read_theta(dataset: Any) -> np.ndarray:
    theta, units = np.ravel(dataset[()]).astype(np.float64), _get_text_attribute(dataset, "units")
    if units and not units.startswith(("deg", "rad")):
        raise InputError(f"the units of theta must be degrees or radians; got {units!r}")
    # The format's default is degrees, but no scan covers only 6 of them.
    is_degrees = units.startswith("deg") if units else np.ptp(theta) > MAX_ANGLE_SPAN
    if not np.isfinite(theta).all() or is_degrees != (np.ptp(theta) > MAX_ANGLE_SPAN):
        raise InputError(
            f"theta runs from {theta.min():g} to {theta.max():g}, which does not fit its units "
            f"{units!r}: give the radians as angles="
        )
    return np.deg2rad(theta) if is_degrees else theta


def _resembles_transmission(values: np.ndarray) -> bool:
    """Return whether the data is positive, and largest at the ends of the detector, in air."""
    profile = np.ma.masked_invalid(values).mean((0, 1)).compressed()
    left, *middle, right = (part.mean() for part in np.array_split(profile, min(len(profile), 8)))
    return bool(min(left, right) > MIN_TRANSMISSION_CONTRAST * np.mean(middle) > 0)


def _compute_line_integrals(name: str, scan: Projections, minus_log: bool | None) -> np.ndarray:
    values = scan.values
    if np.isfinite(values).any((0, 1)).sum() < MIN_DETECTOR_COUNT:
        raise InputError(f"{name} has fewer than {MIN_DETECTOR_COUNT} detectors with finite values")
    if scan.flats is None and minus_log is None:
        if scan.is_raw_format or scan.darks is not None or _resembles_transmission(values):
            raise InputError(
                f"{name} may hold intensities, and it has no flats: add flats=FILE for "
                "intensities, minus_log=true for transmission or minus_log=false for line integrals"
            )
    elif scan.flats is not None and minus_log is False:
        raise InputError(f"minus_log=false does not apply to {name}, which has flats")
    elif scan.flats is not None or minus_log:
        dark = 0 if scan.darks is None else scan.darks.mean(0)
        beam = 1 if scan.flats is None else scan.flats.mean(0) - dark
        # A dead detector or a ray without photons has no line integral.
        with np.errstate(divide="ignore", invalid="ignore"):
            values = np.where(beam > 0, -np.log((values - dark) / beam), np.nan)
        if np.isfinite(values).mean() < 0.5:
            raise InputError(
                f"most of {name}'s transmission is not positive: check flats, darks and minus_log"
            )
    return np.where(np.isfinite(values), values, np.nan).astype(np.float32)
