"""What a directory holds: a DICOM series, the frames of one signal, or a data set of signals."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from fieldbound.data.formats.loaded_array import LoadedArray, check_size
from fieldbound.data.formats.registry import get_format_suffix, is_in_memory, read_file
from fieldbound.errors import InputError

DICOM_SUFFIXES = (".dcm", ".ima")
#: The suffixes of raw k-space files, which `task=mri` reads itself.
RAW_DATA_SUFFIXES = (".mrd",)
#: A directory with an entry of such a name is a scene.
SCENE_PATTERNS = ("transforms*.json", "sparse", "colmap", "poses_bounds.npy")


def _get_natural_key(path: Path) -> tuple[list[Any], str]:
    """Return a sort key that orders `frame2` before `frame10`."""
    parts = re.split(r"(\d+)", path.name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def find_directory(source: Any) -> Path | None:
    """Return the directory that `source` names, or None if it names none."""
    if source is None or is_in_memory(source) or not str(source):
        return None
    path = Path(str(source)).expanduser()
    return path if path.is_dir() else None


def list_visible_entries(directory: Path) -> list[Path]:
    """Return the files and subdirectories that are not hidden, in natural order."""
    entries = (path for path in directory.iterdir() if not path.name.startswith("."))
    return sorted(entries, key=_get_natural_key)


def _is_dicom_file(path: Path) -> bool:
    from pydicom.misc import is_dicom

    suffix = get_format_suffix(path)
    return suffix in DICOM_SUFFIXES or (suffix in (None, ".img") and is_dicom(path))


def list_array_files(directory: Path) -> list[Path]:
    """Return the files of a supported format, or none if at least half of them are DICOM."""
    paths = [path for path in list_visible_entries(directory) if not path.is_dir()]
    dicom_paths = {path for path in paths if path.is_file() and _is_dicom_file(path)}
    paths = [
        path
        for path in paths
        if path in dicom_paths
        or get_format_suffix(path)
        or path.suffix.lower() in RAW_DATA_SUFFIXES
    ]
    return [] if 2 * len(dicom_paths) >= len(paths) else paths


def _get_frame_letter(axes: str | None) -> str | None:
    return next((letter for letter in "tz" if letter in (axes or "")), None)


def list_frame_files(source: Any, axes: str | None, variable: str | None = None) -> list[Path]:
    """Return the frames in the directory `source`, or none if it is no directory of frames.

    The files are frames if `axes` has a `t` or a `z`, and they lack one of its axes.
    """
    directory = find_directory(source)
    if directory is None or axes is None or _get_frame_letter(axes) is None:
        return []
    paths = list_array_files(directory)
    for path in paths:
        with suppress(InputError):  # the next file decides
            frame = read_file(path, default_variable=variable)
            if frame.axes is None:
                return paths if frame.array.squeeze().ndim < len(axes) else []
            return paths if len(set(frame.axes) - {"c"}) < len(set(axes) - {"c"}) else []
    return []


def _describe_frame(frame: LoadedArray) -> str:
    return f"shape {frame.array.shape} and a full scale of {frame.full_scale}"


def read_frames(paths: Sequence[Path], axes: str, variable: str | None) -> LoadedArray:
    """Stack one frame from each of `paths` along the `t` of `axes`, or else along its `z`."""
    first = read_file(paths[0], variable)
    check_size((len(paths), *first.array.shape))
    arrays = [first.array]
    for path in paths[1:]:
        frame = read_file(path, variable)
        if _describe_frame(frame) != _describe_frame(first):
            raise InputError(
                f"the frames of {path.parent} differ: {path.name} has {_describe_frame(frame)}, "
                f"but {paths[0].name} has {_describe_frame(first)}"
            )
        arrays.append(frame.array)
    letter = str(_get_frame_letter(axes))
    axis = min(axes.index(letter), first.array.ndim)
    if first.axes is not None:
        axes = first.axes[:axis] + letter + first.axes[axis:]
    return LoadedArray(np.stack(arrays, axis), axes, first.full_scale, bit_depth=first.bit_depth)


def _is_scene(path: Path) -> bool:
    return path.is_dir() and any(next(path.glob(pattern), None) for pattern in SCENE_PATTERNS)


def list_scenes(directory: Path) -> list[Path]:
    """Return the subdirectories that are scenes, or none if `directory` may be one scene itself."""
    scenes = [path for path in list_visible_entries(directory) if _is_scene(path)]
    return scenes if len(scenes) > 1 and not _is_scene(directory) else []


def list_signal_files(source: Any, axes: str | None, variable: str | None = None) -> list[Path]:
    """Return the signals in the directory `source`, or none if it is no data set."""
    directory = find_directory(source)
    if directory is None or list_frame_files(directory, axes, variable):
        return []
    return list_array_files(directory)
