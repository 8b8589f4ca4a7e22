"""K-space and reference images in fastMRI's HDF5 layout."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from fieldbound.data.formats.array import convert_compound_to_complex
from fieldbound.data.formats.loaded_array import LoadedArray, check_size
from fieldbound.errors import InputError
from fieldbound.tasks.mri.readers.raw import ImageSelection, RawKSpace

#: Magnitude images. A single-coil file has both, and the first is the image of its k-space.
REFERENCE_NAMES = ("reconstruction_esc", "reconstruction_rss")


def has_fastmri_metadata(file: Any) -> bool:
    """Return whether an open HDF5 file has fastMRI's header or one of its reference images."""
    return any(name in file for name in ("ismrmrd_header", *REFERENCE_NAMES))


def get_fastmri_crop(shape: tuple[int, ...], image_shape: tuple[int, ...]) -> tuple[slice, ...]:
    """Return fastMRI's center crop of `shape`, which rounds the margin down."""
    lengths = map(min, shape, image_shape)
    return tuple(slice((n - m) // 2, (n + m) // 2) for n, m in zip(shape, lengths, strict=True))


def read_fastmri_kspace(file: Any, selection: ImageSelection) -> RawKSpace:
    """Read one or all slices of an open file's `kspace`: (slices, [coils,] readout, phase)."""
    selection.reject_keys(Path(file.filename).name, "repetition", "echo")
    slices = file["kspace"]
    if slices.ndim not in (3, 4):
        raise InputError(
            f"its kspace has shape {slices.shape}; expected (slices, [coils,] rows, columns)"
        )
    kspace = convert_compound_to_complex(_read_slices(slices, selection))
    shape, crop, affine = kspace.shape[-2:], None, None
    if (encoding := _read_encoding(file)) is not None:
        trajectory = encoding.findtext("{*}trajectory", "cartesian").strip()
        if trajectory != "cartesian":
            raise InputError(f"its trajectory is {trajectory}; this layout must be Cartesian")
        _zero_padded_columns(kspace, encoding)
        if matrix := _read_numbers(encoding, "reconSpace/matrixSize", "x", "y"):
            crop = get_fastmri_crop(shape, (int(matrix[0]), int(matrix[1])))
            if fov := _read_numbers(encoding, "reconSpace/fieldOfView_mm", "x", "y", "z"):
                affine = np.diag([fov[0] / matrix[0], fov[1] / matrix[1], fov[2], 1])
    axes = ("scyx" if slices.ndim == 4 else "syx")[-kspace.ndim :]
    reading = LoadedArray(kspace, axes, affine=affine)
    return RawKSpace(reading, crop=crop, has_centered_image=has_fastmri_metadata(file))


def read_fastmri_reference(file: Any, name: str, selection: ImageSelection) -> np.ndarray:
    """Read one or all slices of the magnitude images `name` of an open file."""
    images = file[name]
    return images[()] if images.ndim == 2 else _read_slices(images, selection)


def _read_slices(dataset: Any, selection: ImageSelection) -> np.ndarray:
    if selection.find_frame_key({"slice": len(dataset)}):
        check_size(dataset.shape)
        return dataset[()]
    check_size(dataset.shape[1:])
    return dataset[selection.resolve_index("slice", len(dataset))]


def _read_encoding(file: Any) -> ElementTree.Element | None:
    """Return the header's first `encoding` element.

    fastMRI's own loader reads single elements too: derived data sets trim the header, which the
    ismrmrd package then rejects.
    """
    if "ismrmrd_header" not in file:
        return None
    header = np.asarray(file["ismrmrd_header"][()]).item()
    return ElementTree.fromstring(header).find("{*}encoding") if header else None


def _read_numbers(encoding: ElementTree.Element, path: str, *names: str) -> list[float] | None:
    """Return the values of the children `names` of `path`, or None unless all are positive."""
    prefix = "".join(f"{{*}}{tag}/" for tag in path.split("/"))
    values = [float(encoding.findtext(f"{prefix}{{*}}{name}") or 0) for name in names]
    return values if min(values) > 0 else None


def _zero_padded_columns(kspace: np.ndarray, encoding: ElementTree.Element) -> None:
    """Zero, in place, the columns outside the header's phase-encoding limits."""
    limits = _read_numbers(encoding, "encodingLimits/kspace_encoding_step_1", "center", "maximum")
    column_count = kspace.shape[-1]
    if limits and _read_numbers(encoding, "encodedSpace/matrixSize", "y") == [column_count]:
        start = column_count // 2 - int(limits[0])
        kspace[..., : max(start, 0)] = 0
        kspace[..., start + int(limits[1]) + 1 :] = 0
