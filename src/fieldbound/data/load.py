"""Loading a validated signal from an array, a file or the name of a built-in signal."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fieldbound.data.conversion import convert_to_signal, find_channel_axis
from fieldbound.data.directory import list_frame_files, read_frames
from fieldbound.data.formats.loaded_array import LoadedArray, check_size
from fieldbound.data.formats.registry import (
    get_format_suffix,
    get_source_name,
    is_in_memory,
    read_source,
)
from fieldbound.data.signal import Signal
from fieldbound.data.synthetic import BUILTIN_SIGNALS
from fieldbound.errors import InputError


def is_default_source(source: Any, name: str) -> bool:
    """Return whether `source` is None or the built-in name `name`."""
    return source is None or (isinstance(source, str) and source == name)


def check_same_shape(signal: Signal, other: Signal) -> None:
    """Raise `InputError` unless both signals have the same lattice and channel count."""
    if other.domain != signal.domain:
        raise InputError(
            f"{other.name} has shape {other.layout.shape}, "
            f"but {signal.name} has {signal.layout.shape}"
        )


def load_signal(
    source: Any,
    resolution: int | None = None,
    grey: bool = False,
    axes: str | None = None,
    variable: str | None = None,
    remove_offset: bool = False,
    default_variable: str | None = None,
    is_axes_shared: bool = False,
) -> Signal:
    """Read and validate a signal.

    Args:
        source: An array, a tensor, a path or the name of a built-in signal.
        resolution: The length to which every axis of the lattice is resized.
        grey: Whether color is converted to luma.
        axes: One letter for each axis, `c` for channels, where the format does not declare them.
        variable: The array to read from a file that holds several. It must exist.
        remove_offset: Whether a dominant offset is moved from the values to `Layout.offset`.
        default_variable: The array to read if `variable` is None and the file has it.
        is_axes_shared: Whether `axes` may describe another of the command's arrays. Otherwise it
            must agree with the axes that the format declares.
    """
    name, loaded, resolution = read_signal_source(
        source, resolution, axes, variable, default_variable
    )
    if axes is not None and not is_axes_shared:
        shape = loaded.array.shape
        if find_channel_axis(name, shape, axes) != find_channel_axis(name, shape, loaded.axes):
            raise InputError(f"axes={axes} contradicts {name}, which declares axes={loaded.axes}")
    if _is_builtin(source):
        return convert_to_signal(name, loaded)
    signal = convert_to_signal(name, loaded, resolution, grey, remove_offset)
    suffix = ".npy" if is_in_memory(source) else get_format_suffix(Path(str(source))) or ".dcm"
    return replace(signal, layout=replace(signal.layout, suffix=suffix))


def _is_builtin(source: Any) -> bool:
    if is_in_memory(source):
        return False
    return str(source) in BUILTIN_SIGNALS and not Path(str(source)).is_file()


def read_signal_source(
    source: Any,
    resolution: int | None,
    axes: str | None,
    variable: str | None,
    default_variable: str | None,
) -> tuple[str, LoadedArray, int | None]:
    """Return the name, the stored array, and the resolution to which it has yet to be resized.

    `load_signal` describes the arguments.
    """
    if _is_builtin(source):
        if variable is not None:
            raise InputError(f"variable={variable} selects from a file; got the built-in {source}")
        generate, default_resolution = BUILTIN_SIGNALS[str(source)]
        length = resolution or default_resolution
        check_size((length,) * generate(2).array.ndim)
        return str(source), generate(length), None
    path = None if is_in_memory(source) else Path(str(source)).expanduser()
    if path is not None and not (path.exists() or path.suffix or path.with_suffix(".cfl").exists()):
        raise InputError(
            f"{source} is neither a file nor a built-in signal ({', '.join(BUILTIN_SIGNALS)})"
        )
    if frame_paths := list_frame_files(source, axes, variable):
        return get_source_name(source), read_frames(frame_paths, str(axes), variable), resolution
    loaded = read_source(source, variable, default_variable=default_variable)
    is_tiff = path is not None and get_format_suffix(path) in (".tif", ".tiff")
    if is_tiff and (loaded.axes, axes) == ("yxc", "zyx"):
        loaded = _convert_channels_to_slices(loaded)
    return get_source_name(source), replace(loaded, axes=loaded.axes or axes), resolution


def _convert_channels_to_slices(loaded: LoadedArray) -> LoadedArray:
    """Undo the default of TIFF writers, which save a short stack's slices as channels."""
    affine = None if loaded.affine is None else np.diag(np.diag(loaded.affine)[[2, 0, 1, 3]])
    return replace(loaded, array=np.moveaxis(loaded.array, -1, 0), axes="zyx", affine=affine)
