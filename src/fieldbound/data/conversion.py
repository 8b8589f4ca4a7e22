"""Conversion of an array in its stored type into a validated float32 signal."""

from dataclasses import replace

import numpy as np
from PIL import Image

from fieldbound.data.formats.loaded_array import LoadedArray, check_size
from fieldbound.data.signal import Layout, Signal, SourceFormat
from fieldbound.data.unmeasured import fill_unmeasured
from fieldbound.errors import InputError

#: ITU-R 601 in Pillow's fixed point, so that gray images equal the paper's exactly.
LUMA_WEIGHTS = np.array([19595, 38470, 7471]) / 65536
#: An end axis of at most this length may hold channels.
MAX_GUESSED_CHANNELS = 4
#: An offset above this multiple of the range would cost float32 more than four bits of precision.
MAX_OFFSET_RATIO = 16
#: Below this magnitude, float32 rounds differences between samples to subnormal numbers.
MIN_MAGNITUDE = 1e-30
#: An 8-bit image with a smaller range, such as a label map, has its range as the peak.
MIN_8_BIT_RANGE = 32


def convert_to_signal(
    name: str,
    loaded: LoadedArray,
    resolution: int | None = None,
    grey: bool = False,
    remove_offset: bool = False,
) -> Signal:
    """Validate and convert `loaded`. `load_signal` describes the other arguments."""
    layout = _create_layout(name, loaded)
    values = layout.to_lattice(loaded.array, loaded.array.real.dtype)
    source_format = SourceFormat(
        layout.shape, layout.channel_axis, loaded.array.dtype, loaded.full_scale
    )
    converts_color = grey and values.shape[-1] > 1 and not layout.is_complex
    if remove_offset and loaded.full_scale == 1:
        values, offset = _subtract_offset(values)
        layout = replace(layout, offset=offset)
    if (
        loaded.full_scale != 255
    ):  # 8-bit images are converted and resized in 8 bits, as in the paper
        values = _convert_to_float32(name, values)
    measured = None
    if (is_nan := np.isnan(values)).any():
        measured = ~is_nan
        if layout.is_complex or grey:
            measured = np.repeat(measured.all(-1, keepdims=True), 2 if layout.is_complex else 1, -1)
        if not measured.any():
            raise InputError(f"{name} holds only NaNs")
        values = fill_unmeasured(values, np.broadcast_to(measured, values.shape))
    if converts_color:
        values = _convert_to_luma(name, values, loaded.full_scale)
        offset = None if layout.offset is None else [float(LUMA_WEIGHTS @ layout.offset)]
        axis_names = None if layout.axis_names is None else layout.lattice_axis_names
        layout = replace(layout, shape=values.shape[:-1], channel_axis=None, offset=offset)
        layout = replace(layout, axis_names=axis_names)
    if resolution is not None:
        layout = layout.resize_lattice(_get_resized_shape(layout, resolution))
        check_size(layout.shape)
        values = _resize_values(values, layout.domain.shape)
        if measured is not None:
            fractions = _resize_values(measured.astype(np.float32), layout.domain.shape)
            measured = fractions >= min(0.5, fractions.max())
    values = np.ascontiguousarray(values, np.float32)
    if loaded.full_scale != 1:
        values = values / loaded.full_scale
    return Signal(name, values, layout, measured, _get_declared_peak(loaded), source_format)


def _create_layout(name: str, loaded: LoadedArray) -> Layout:
    array = loaded.array
    if array.dtype.kind not in "biufc":
        raise InputError(f"{name} holds {array.dtype} values; only numbers can be fitted")
    channel_axis = find_channel_axis(name, array.shape, loaded.axes)
    is_complex = array.dtype.kind == "c"
    if is_complex and channel_axis is not None:
        if array.shape[channel_axis] > 1:
            raise InputError(f"{name} is complex and has channels; only one of those is supported")
        channel_axis = None
    layout = Layout(
        array.shape,
        channel_axis,
        is_complex,
        affine=None if loaded.affine is None else loaded.affine.tolist(),
        full_scale=loaded.full_scale,
        nifti_header=loaded.nifti_header,
        format_metadata=loaded.format_metadata,
        axis_names=_expand_axis_names(array.shape, loaded.axes),
    )
    if array.size == 0 or not 1 <= layout.domain.axis_count <= 3:
        raise InputError(f"{name} has shape {array.shape}; it needs one to three axes of samples")
    return layout


def _expand_axis_names(shape: tuple[int, ...], axes: str | None) -> str | None:
    """Return `Layout.axis_names` for a valid `axes`, which may omit the axes of length 1."""
    if axes is None or "t" not in axes:
        return None
    if len(axes) == len(shape):
        return axes
    letters = iter(axes)
    return "".join(next(letters) if length > 1 else "1" for length in shape)


def _get_resized_shape(layout: Layout, resolution: int) -> list[int]:
    """Return the lattice's shape at `resolution`. A series of images keeps its frame count."""
    shape = [resolution] * layout.domain.axis_count
    if layout.time_axis is not None and len(shape) > 1:
        shape[layout.time_axis] = layout.domain.shape[layout.time_axis]
    return shape


def find_channel_axis(name: str, shape: tuple[int, ...], axes: str | None) -> int | None:
    """Return the index of the channel axis, or raise `InputError` if `axes` does not settle it."""
    long_axes = [axis for axis, length in enumerate(shape) if length > 1]
    if axes is not None:
        named_axes = long_axes if len(axes) == len(long_axes) else range(len(shape))
        if len(axes) != len(named_axes) or len(set(axes)) < len(axes) or set(axes) - set("txyzc"):
            raise InputError(
                f"axes={axes} doesn't fit {name}, of shape {shape}: "
                "give each axis its own letter from t, x, y, z and c"
            )
        return named_axes[axes.index("c")] if "c" in axes else None
    if len(long_axes) == 4:
        raise InputError(
            f"{name} has shape {shape}, and a signal has at most three axes besides channels: "
            "name the channel axis, as in axes=zyxc or axes=czyx"
        )
    if (
        len(long_axes) == 3
        and min(shape[long_axes[0]], shape[long_axes[-1]]) <= MAX_GUESSED_CHANNELS
    ):
        image_axes = "yxc" if shape[long_axes[-1]] <= MAX_GUESSED_CHANNELS else "cyx"
        raise InputError(
            f"{name} has shape {shape}, so one axis may be color: "
            f"add axes={image_axes} for an image or axes=zyx for a volume"
        )
    return None


def _get_declared_peak(loaded: LoadedArray) -> float | None:
    """Return the full scale of a bit depth below 16, in units of `loaded.full_scale`."""
    bit_depth, array = loaded.bit_depth, loaded.array
    if bit_depth is None or bit_depth >= 16:
        return loaded.declared_peak
    if bit_depth == 8 and 0 < float(np.nanmax(array)) - float(np.nanmin(array)) < MIN_8_BIT_RANGE:
        return None
    return (2**bit_depth - 1) / loaded.full_scale


def _subtract_offset(values: np.ndarray) -> tuple[np.ndarray, list[float] | None]:
    """Subtract the minimum of each channel whose offset dominates its range, in the stored type.

    Args:
        values: (*lattice, channels), possibly with NaNs.

    Returns:
        The values, and the offset of each channel, or None if nothing was subtracted.
    """
    axes = tuple(range(values.ndim - 1))
    low, high = np.fmin.reduce(values, axes), np.fmax.reduce(values, axes)
    with np.errstate(invalid="ignore"):  # infinite samples are rejected later
        is_offset = np.abs(low.astype(float)) > MAX_OFFSET_RATIO * (high.astype(float) - low)
    if values.dtype.kind == "b" or not is_offset.any():
        return values, None
    offset = np.where(is_offset, low, 0).astype(values.dtype)
    return values - offset, offset.tolist()


def _convert_to_float32(name: str, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f":
        largest = float(max(-np.fmin.reduce(values, None), np.fmax.reduce(values, None)))
        if 0 < largest < MIN_MAGNITUDE:
            raise InputError(
                f"{name} varies by at most {largest:.3g}, which float32 cannot resolve: "
                f"rescale it to at least {MIN_MAGNITUDE:g}"
            )
    with np.errstate(over="ignore"):
        values = values.astype(np.float32, copy=False)
    if infinite_count := np.count_nonzero(np.isinf(values)):
        raise InputError(f"{name} has {infinite_count:,} samples that are infinite in float32")
    return values


def _convert_to_luma(name: str, values: np.ndarray, full_scale: int) -> np.ndarray:
    """Return (*lattice, 1) luma. An alpha channel is composited over white."""
    channel_count = values.shape[-1]
    if channel_count > 4 or (channel_count != 3 and full_scale == 1):
        raise InputError(f"grey=true needs an image or three channels; {name} has {channel_count}")
    luma = values[..., :3] @ LUMA_WEIGHTS if channel_count >= 3 else values[..., 0].astype(float)
    if channel_count != 3:
        alpha = values[..., -1] / full_scale
        luma = alpha * luma + (1 - alpha) * full_scale
    if values.dtype == np.uint8:
        luma = np.floor(luma + 0.5)
    return luma.astype(values.dtype)[..., None]


def _resize_values(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize as the paper does: images bicubically, and other signals by local means."""
    if len(shape) != 2:
        from skimage.transform import resize_local_mean

        return resize_local_mean(values, shape, preserve_range=True, channel_axis=-1)
    size = (shape[1], shape[0])
    channels = [Image.fromarray(channel).resize(size) for channel in np.moveaxis(values, -1, 0)]
    resized = np.stack([np.asarray(channel) for channel in channels], axis=-1)
    return resized if values.dtype == np.uint8 else resized.clip(values.min(), values.max())
