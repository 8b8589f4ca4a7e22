"""Dispatch from a path or an in-memory array to the reader of its format."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from fieldbound.data.formats import array as arrays
from fieldbound.data.formats import dicom, netcdf, nifti, tiff, wav
from fieldbound.data.formats import image as pictures
from fieldbound.data.formats.loaded_array import LoadedArray, VariableSelector, check_size
from fieldbound.errors import InputError

SINGLE_ARRAY_READERS: dict[str, Callable[[Path], LoadedArray]] = {
    **dict.fromkeys([".png", ".jpg", ".jpeg"], pictures.read_image),
    ".npy": arrays.read_npy,
    ".wav": wav.read_wav,
    ".cfl": arrays.read_bart,
    **dict.fromkeys([".nii", ".nii.gz", ".img", ".img.gz"], nifti.read_nifti),
}
CONTAINER_READERS: dict[str, Callable[[Path, VariableSelector], LoadedArray]] = {
    **dict.fromkeys([".tif", ".tiff"], tiff.read_tiff),
    ".npz": arrays.read_npz,
    **dict.fromkeys([".h5", ".hdf5"], arrays.read_hdf5),
    **dict.fromkeys([".nc", ".nc4"], netcdf.read_netcdf),
    ".mat": arrays.read_matlab,
    **dict.fromkeys([".dcm", ".ima"], dicom.read_dicom),
}
SUFFIXES = (*SINGLE_ARRAY_READERS, *CONTAINER_READERS)


def get_format_suffix(path: Path) -> str | None:
    """Return the lowercase suffix that identifies the file's format, or None if unsupported."""
    return next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)), None)


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Convert any exception raised while reading `path` to a one-line `InputError`."""
    if not path.exists():
        raise InputError(f"cannot read {path}: no such file")
    try:
        yield
    except Exception as error:
        raise InputError(f"cannot read {path}: {' '.join(str(error).split())}") from error


def is_in_memory(source: Any) -> bool:
    """Return whether `source` is array-like, as opposed to a path or a name."""
    return isinstance(source, list | tuple | Image) or hasattr(source, "__array__")


def get_source_name(source: Any) -> str:
    """Return the name of `source` for messages: its file name, or "array"."""
    return "array" if is_in_memory(source) else Path(str(source)).name


def read_source(
    source: Any, variable: str | None = None, *, default_variable: str | None = None
) -> LoadedArray:
    """Read a file, or wrap an array or tensor from memory.

    Args:
        source: A path, an array, a tensor or a Pillow image.
        variable: The array, TIFF image or DICOM series to read. It must exist.
        default_variable: The one to read if `variable` is None and the file has it.
    """
    if not is_in_memory(source):
        return read_file(
            Path(str(source)).expanduser(), variable, default_variable=default_variable
        )
    if variable is not None:
        raise InputError(f"variable={variable} selects from a file; got an array in memory")
    if isinstance(source, Image):
        return pictures.convert_pillow_image(source)
    if hasattr(source, "detach"):
        source = source.detach().cpu().resolve_conj()
        if source.is_floating_point() and source.element_size() < 4:
            source = source.float()  # NumPy has no bfloat16
    try:
        array = np.asarray(source)
    except ValueError as error:
        raise InputError(f"the data is not an array: {error}") from error
    if np.ma.is_masked(source):
        array = np.where(source.mask, np.nan, array)
    check_size(array.shape)
    return LoadedArray(array)


def _resolve_data_file(path: Path) -> Path:
    """Return the data file of a BART or NIfTI pair that `path` names by its header or stem."""
    stem = path.name.removesuffix(".hdr.gz").removesuffix(".hdr")
    if stem != path.name:
        suffixes = [".cfl", ".img", ".img.gz"]
    elif stem and not path.suffix:
        suffixes = [".cfl"]
    else:
        return path
    candidates = (path.with_name(stem + data_suffix) for data_suffix in suffixes)
    return next((candidate for candidate in candidates if candidate.is_file()), path)


def _detect_format(path: Path) -> str:
    """Return the suffix of the reader for `path`."""
    file_suffix = get_format_suffix(path)
    if file_suffix is not None and file_suffix != ".img":
        return file_suffix
    from pydicom.misc import is_dicom

    # Scanners often give DICOM files no suffix, or one of their own.
    if path.is_dir() or is_dicom(path):
        return ".dcm"
    if file_suffix is None:
        raise InputError(f"the formats are {', '.join(SUFFIXES)}")
    return file_suffix


def read_file(
    path: Path, variable: str | None = None, *, default_variable: str | None = None
) -> LoadedArray:
    """Read a file or a DICOM directory. `read_source` describes the arguments."""
    path = _resolve_data_file(path)
    with wrap_read_errors(path):
        file_suffix = _detect_format(path)
        if file_suffix in CONTAINER_READERS:
            name = default_variable if variable is None else variable
            # The command line parses a name such as 2 as a number.
            selector = VariableSelector(None if name is None else str(name), variable is not None)
            return CONTAINER_READERS[file_suffix](path, selector)
        if variable is not None:
            raise InputError(f"variable={variable} does not apply: {file_suffix} holds one array")
        return SINGLE_ARRAY_READERS[file_suffix](path)
