"""Dispatch from a k-space source to the reader of its format."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fieldbound.data.formats.registry import (
    CONTAINER_READERS,
    get_format_suffix,
    get_source_name,
    is_in_memory,
    read_source,
    wrap_read_errors,
)
from fieldbound.errors import InputError
from fieldbound.tasks.mri.readers import fastmri as fastmri_reader
from fieldbound.tasks.mri.readers.arrays import convert_to_complex, expand_axis_names
from fieldbound.tasks.mri.readers.bart import find_cfl_path, read_bart_kspace
from fieldbound.tasks.mri.readers.raw import FRAME_AXES, ImageSelection, RawKSpace

HDF5_SUFFIXES = (".h5", ".hdf5", ".mrd")


def read_kspace(
    source: Any, selection: ImageSelection, variable: str | None, axes: str | None, has_maps: bool
) -> RawKSpace:
    """Read the selected k-space from an ISMRMRD, fastMRI or BART file, or from a plain array."""
    if (path := find_cfl_path(source)) is not None:
        _reject_variable(variable, path)
        return read_bart_kspace(path, selection)
    if (path := _find_hdf5_path(source)) is not None:
        import h5py

        with wrap_read_errors(path), h5py.File(path, "r") as file:
            if "dataset/xml" in file:
                from fieldbound.tasks.mri.readers.ismrmrd_file import read_ismrmrd_kspace

                _reject_variable(variable, path)
                return read_ismrmrd_kspace(path, selection, has_maps)
            if variable in (None, "kspace") and _is_fastmri(file, selection, axes):
                return fastmri_reader.read_fastmri_kspace(file, selection)
    return _read_plain_array(source, selection, variable, axes)


def _read_plain_array(
    source: Any, selection: ImageSelection, variable: str | None, axes: str | None
) -> RawKSpace:
    """Read a plain array, and the slice or repetition that `axes` lets a key select."""
    name = get_source_name(source)
    letters = {key: FRAME_AXES[key] for key in ("slice", "repetition")}
    letters = {key: letter for key, letter in letters.items() if letter in (axes or "")}
    selection.reject_keys(name, *(k for k in ("slice", "repetition", "echo") if k not in letters))
    reading = read_source(source, variable, default_variable="kspace")
    if not letters:
        return RawKSpace(reading)
    array = convert_to_complex(name, reading.array)
    names = expand_axis_names(name, array.shape, str(axes))
    counts = {key: array.shape[names.index(letter)] for key, letter in letters.items()}
    for key in counts.keys() - {selection.find_frame_key(counts)}:
        try:
            index = selection.resolve_index(key, counts[key])
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        array, names = array.take(index, names.index(letters[key])), names.replace(letters[key], "")
    return RawKSpace(replace(reading, array=array, axes=names))


def is_raw_format(source: Any) -> bool:
    """Return whether `source` is a BART, ISMRMRD or fastMRI file, which names its own axes."""
    if (path := _find_hdf5_path(source)) is None:
        return find_cfl_path(source) is not None
    import h5py

    with wrap_read_errors(path), h5py.File(path, "r") as file:
        return "dataset/xml" in file or fastmri_reader.has_fastmri_metadata(file)


def read_ismrmrd_noise_covariance(source: Any, coil_count: int) -> np.ndarray | None:
    """Return the covariance of an ISMRMRD file's noise scans, or None for any other source."""
    if (path := _find_hdf5_path(source)) is None or not is_raw_format(source):
        return None
    from fieldbound.tasks.mri.readers import ismrmrd_lines

    with wrap_read_errors(path):
        header, acquisitions = ismrmrd_lines.read_acquisitions(path)
        covariance = ismrmrd_lines.compute_noise_covariance(acquisitions, header, coil_count)
        if covariance is None:
            raise InputError(f"it has no noise acquisition of {coil_count} coils")
    return covariance


def has_variable(source: Any, variable: str) -> bool:
    """Return whether `source` is an NPZ, MATLAB or HDF5 file with an array of that name."""
    if is_in_memory(source) or get_format_suffix(Path(str(source))) not in CONTAINER_READERS:
        return False
    try:
        read_source(source, variable)
    except InputError:
        return False
    return True


def read_reference_image(
    source: Any, selection: ImageSelection, variable: str | None
) -> np.ndarray | None:
    """Read the fastMRI magnitude image `variable`, or by default any; None if there is none."""
    if (path := _find_hdf5_path(source)) is None:
        return None
    import h5py

    with wrap_read_errors(path), h5py.File(path, "r") as file:
        for name in fastmri_reader.REFERENCE_NAMES:
            if name in file and variable in (None, name):
                return fastmri_reader.read_fastmri_reference(file, name, selection)
    return None


def _find_hdf5_path(source: Any) -> Path | None:
    if is_in_memory(source):
        return None
    path = Path(str(source)).expanduser()
    return path if path.suffix.lower() in HDF5_SUFFIXES else None


def _reject_variable(variable: str | None, path: Path) -> None:
    if variable is not None:
        raise InputError(f"variable={variable} does not apply to {path.name}: it has no variables")


def _is_fastmri(file: Any, selection: ImageSelection, axes: str | None) -> bool:
    """Return whether the first axis of the file's `kspace` lists slices."""
    if "kspace" not in file:
        return False
    shape = file["kspace"].shape
    if selection.slice is not None:
        return True
    if len(shape) < 3:
        return False
    if fastmri_reader.has_fastmri_metadata(file):
        return True
    if axes is None and len(shape) == 3 and shape[0] > 1 and file["kspace"].dtype.kind in "cV":
        raise InputError(
            f"its kspace has shape {shape}, which may be slices or coils: choose a slice with "
            f"slice=0 to slice={shape[0] - 1}, or name the axes, as in axes=cyx, syx or zyx"
        )
    return axes is None and len(shape) == 4
