"""Validation of a stored array as k-space, and its conversion to (coils, [frames,] ...)."""

import numpy as np

from fieldbound.data.formats.loaded_array import LoadedArray
from fieldbound.errors import InputError
from fieldbound.tasks.mri.fourier import transform_to_images
from fieldbound.tasks.mri.kspace_data import SLICES, TIME, SourceOrder
from fieldbound.tasks.mri.readers.conventions import compute_energy_profile
from fieldbound.tasks.mri.readers.raw import NON_CARTESIAN

MIN_LENGTH = 8
#: Along a k-space axis, the strongest tenth of the indices holds at least this energy fraction.
MIN_PEAK_ENERGY = 0.35
#: Without `axes`, a coil axis is at most this long, and at most a quarter of every other axis.
MAX_GUESSED_COILS = 32
#: An array whose transform peaks this many times higher than the array is an image.
IMAGE_PEAK_RATIO = 4


def convert_to_complex(name: str, array: np.ndarray) -> np.ndarray:
    """Return a finite, nonzero complex64 array. An end axis of length 2 may hold the two parts."""
    if array.dtype.kind in "iuf" and array.ndim > 2 and 2 in (array.shape[-1], array.shape[0]):
        real, imaginary = np.moveaxis(array, -1 if array.shape[-1] == 2 else 0, 0)
        array = real + 1j * imaginary
    if array.dtype.kind != "c":
        raise InputError(f"{name} is not complex. If it is an image, add simulate=variable_density")
    with np.errstate(over="ignore"):
        array = array.astype(np.complex64, copy=False)
    if invalid_count := array.size - np.count_nonzero(np.isfinite(array)):
        raise InputError(f"{name} has {invalid_count:,} samples that are NaN or infinite")
    if not array.any():
        raise InputError(f"{name} is all zeros")
    return array


def expand_axis_names(name: str, shape: tuple[int, ...], axes: str) -> str:
    """Return a letter for each axis of `shape`: `1` for one of length 1 that `axes` omits."""
    long_count, letters = sum(n > 1 for n in shape), axes.replace("1", "")
    is_valid = len(set(letters)) == len(letters) and set(letters) <= set("xyzcts")
    if not is_valid or len(axes) not in (len(shape), long_count):
        raise InputError(
            f"axes={axes} doesn't fit {name}, of shape {shape}: give each axis its own letter "
            "from x, y, z, c for coils, t for time and s for slices"
        )
    remaining = iter(axes)
    return (
        axes
        if len(axes) == len(shape)
        else "".join(next(remaining) if n > 1 else "1" for n in shape)
    )


def arrange_axes(
    name: str, array: np.ndarray, axes: str
) -> tuple[np.ndarray, SourceOrder, str | None]:
    """Return a complex array as (coils, [frames,] ...), without other axes of length 1.

    Returns:
        That array, its order in `array`, and `TIME` or `SLICES` if it has frames.
    """
    axes = expand_axis_names(name, array.shape, axes)
    long_axes = [axis for axis, n in enumerate(array.shape) if n > 1]
    frame_index = next((axis for axis in long_axes if axes[axis] in (TIME, SLICES)), None)
    leading = [axis for axis in (axes.find("c"), frame_index) if axis not in (-1, None)]
    lengths = [array.shape[axis] for axis in long_axes if axis not in leading]
    shape = (-1, *(() if frame_index is None else [array.shape[frame_index]]), *lengths)
    kspace, indices = (
        np.ascontiguousarray(np.moveaxis(values, leading, range(len(leading))).reshape(shape))
        for values in (array, np.arange(array.size).reshape(array.shape))
    )
    frame_axis = None if frame_index is None else axes[frame_index]
    return kspace, SourceOrder(array.shape, indices, frame_index), frame_axis


def convert_to_kspace(
    name: str, reading: LoadedArray, axes: str | None
) -> tuple[np.ndarray, SourceOrder, str | None]:
    """Validate Cartesian k-space, and return it as `arrange_axes` does."""
    array = convert_to_complex(name, reading.array)
    axes = str(reading.axes or axes or _infer_axes(name, array.squeeze()))
    kspace, order, frame_axis = arrange_axes(name, array, axes)
    shape = kspace.shape[1 + (frame_axis is not None) :]
    if len(shape) not in (2, 3) or min(shape) < MIN_LENGTH:
        raise InputError(
            f"{name} has k-space of shape {shape}; it needs two or three axes of at least "
            f"{MIN_LENGTH} samples, and {NON_CARTESIAN}"
        )
    if frame_axis is not None and len(shape) == 3:
        key, count = "slice" if frame_axis == SLICES else "repetition", kspace.shape[1]
        raise InputError(
            f"{name} has {count} volumes, and a study has at most three axes: "
            f"choose one with {key}=0 to {key}={count - 1}"
        )
    _check_not_an_image(name, kspace.reshape(-1, *shape))
    return kspace, order, frame_axis


def _is_peaked(profile: np.ndarray) -> bool:
    return bool(np.sort(profile)[-max(len(profile) // 10, 1) :].sum() > MIN_PEAK_ENERGY)


def _infer_axes(name: str, array: np.ndarray) -> str:
    if array.ndim <= 2:
        return "yx"[: array.ndim]
    for axis in (0, array.ndim - 1):
        other_lengths = np.delete(array.shape, axis)
        if array.ndim <= 4 and array.shape[axis] <= min(MAX_GUESSED_COILS, other_lengths.min() / 4):
            # Coils share one mask. Rounding noise in the holes is zero at scattered samples.
            magnitude = np.moveaxis(np.abs(array), axis, 0)
            is_large = magnitude > 1e-6 * magnitude.max()
            shares_mask = (is_large.any(0) & (magnitude == 0)).mean() < 0.001
            if shares_mask and not _is_peaked(compute_energy_profile(array, axis)):
                spatial_axes = "zyx"[-len(other_lengths) :]
                return f"c{spatial_axes}" if axis == 0 else f"{spatial_axes}c"
    choices = "cyx, yxc, tyx or zyx" if array.ndim == 3 else "czyx, zyxc, tcyx or scyx"
    raise InputError(
        f"{name} has shape {array.shape}: name its axes (c for coils, t for time, s for slices), "
        f"axes={choices}; {NON_CARTESIAN}"
    )


def _check_not_an_image(name: str, kspace: np.ndarray) -> None:
    strongest = kspace[np.abs(kspace).reshape(len(kspace), -1).max(1).argmax()]
    image_peak = np.abs(transform_to_images(strongest, strongest.ndim)).max()
    if image_peak > IMAGE_PEAK_RATIO * np.abs(strongest).max():
        raise InputError(f"{name} looks like an image, not k-space: add simulate=variable_density")
