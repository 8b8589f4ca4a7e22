"""Writing an array in the format that a path's suffix names."""

import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from fieldbound.data.formats.loaded_array import get_millimeters_per_unit
from fieldbound.data.formats.netcdf import write_netcdf
from fieldbound.data.formats.nifti import write_nifti
from fieldbound.data.formats.registry import get_format_suffix
from fieldbound.data.formats.wav import write_wav
from fieldbound.data.signal import Layout
from fieldbound.errors import InputError
from fieldbound.storage.atomic import write_atomically

#: The length of a PNG's signature and IHDR chunk, which must come first.
PNG_HEADER_LENGTH = 33


def _write_npy(path: Path, values: np.ndarray, layout: Layout) -> None:
    np.save(path, values)


def _write_npz(path: Path, values: np.ndarray, layout: Layout) -> None:
    np.savez(path, data=values)


def _write_matlab(path: Path, values: np.ndarray, layout: Layout) -> None:
    from scipy.io import savemat

    savemat(path, {"data": values})


def _write_hdf5(path: Path, values: np.ndarray, layout: Layout) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        file["data"] = values


def _arrange_pixels(values: np.ndarray, layout: Layout) -> np.ndarray:
    """Return `values` as ([slices,] rows, columns, channels)."""
    if layout.channel_axis is not None:
        values = np.moveaxis(values, layout.channel_axis, -1)
    row_axis = (1,) if layout.domain.axis_count == 1 else ()
    return values.reshape(*row_axis, *layout.domain.shape, -1)


def _quantize_pixels(values: np.ndarray, full_scale: int) -> np.ndarray:
    """Round values in [0, 1] to integers from 0 to `full_scale`."""
    return (values.clip(0, 1) * full_scale).round().astype(np.min_scalar_type(full_scale))


def _arrange_image(values: np.ndarray, layout: Layout, format_name: str) -> np.ndarray:
    """Return (rows, columns, channels), or reject a signal that an image format cannot hold."""
    pixels = _arrange_pixels(values, layout)
    channel_counts = (1, 2, 3, 4) if format_name == "PNG" else (1, 3)
    if layout.full_scale == 1 or pixels.ndim != 3 or pixels.shape[-1] not in channel_counts:
        raise InputError(
            f"the model is not of an image that {format_name} can hold without losing values "
            f"(shape {layout.shape}): use .npy or .tif"
        )
    return pixels


def _write_jpeg(path: Path, values: np.ndarray, layout: Layout) -> None:
    from imagecodecs import jpeg8_encode

    pixels = _quantize_pixels(_arrange_image(values, layout, "JPEG"), 255)
    path.write_bytes(jpeg8_encode(np.ascontiguousarray(pixels)))


def _write_png(path: Path, values: np.ndarray, layout: Layout) -> None:
    """Write a PNG. A depth other than 8 or 16 bits is scaled up and declared in sBIT."""
    from imagecodecs import png_encode

    pixels = _quantize_pixels(_arrange_image(values, layout, "PNG"), layout.full_scale)
    stored_scale = np.iinfo(pixels.dtype).max
    depth_chunk = b""
    if layout.full_scale != stored_scale:
        pixels = _quantize_pixels(pixels / layout.full_scale, stored_scale)
        body = b"sBIT" + bytes([layout.full_scale.bit_length()] * pixels.shape[-1])
        depth_chunk = struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
    content = bytes(png_encode(np.ascontiguousarray(pixels)))
    path.write_bytes(content[:PNG_HEADER_LENGTH] + depth_chunk + content[PNG_HEADER_LENGTH:])


def _create_ome_metadata(layout: Layout) -> dict[str, Any]:
    """Return the voxel sizes in microns and an unusual bit depth, as OME attributes."""
    metadata: dict[str, Any] = {}
    if layout.full_scale not in (1, 255, 65535):
        metadata["SignificantBits"] = layout.full_scale.bit_length()
    if layout.affine is not None:
        sizes = np.linalg.norm(np.array(layout.affine)[:3, :3], axis=0)
        sizes = sizes * 1e3 * get_millimeters_per_unit(layout.nifti_header)
        axes = [a for a, n in enumerate(layout.shape) if n > 1 and a != layout.channel_axis]
        for letter, axis in zip("XYZ", reversed(axes), strict=False):
            if axis < len(sizes):
                metadata[f"PhysicalSize{letter}"] = float(sizes[axis])
    return metadata


def _write_tiff(path: Path, values: np.ndarray, layout: Layout) -> None:
    """Write a TIFF: integers for a model of an integer image, and otherwise the values' type."""
    from tifffile import imwrite

    pixels = _arrange_pixels(values, layout)
    channel_count, axes = pixels.shape[-1], "ZYXS"[-pixels.ndim :]
    if layout.full_scale != 1:
        pixels = _quantize_pixels(pixels, layout.full_scale)
    if channel_count == 1:
        pixels, axes = pixels[..., 0], axes[:-1]
    is_rgb = channel_count == 3 or (channel_count == 4 and layout.full_scale != 1)
    ome_metadata = _create_ome_metadata(layout)
    imwrite(
        path,
        pixels,
        photometric="rgb" if is_rgb else "minisblack",
        planarconfig="contig" if channel_count > 1 else None,
        ome=bool(ome_metadata),
        metadata={"axes": axes, **ome_metadata},
    )


WRITERS = {
    ".npy": _write_npy,
    ".npz": _write_npz,
    ".png": _write_png,
    **dict.fromkeys([".jpg", ".jpeg"], _write_jpeg),
    **dict.fromkeys([".tif", ".tiff"], _write_tiff),
    **dict.fromkeys([".nii", ".nii.gz"], write_nifti),
    ".mat": _write_matlab,
    **dict.fromkeys([".h5", ".hdf5"], _write_hdf5),
    **dict.fromkeys([".nc", ".nc4"], write_netcdf),
    ".wav": write_wav,
}
EXPORT_SUFFIXES = tuple(WRITERS)


def export_array(path: Path, values: np.ndarray, layout: Layout) -> None:
    """Write `values` atomically, in the format of the path's suffix.

    Args:
        path: The output file.
        values: An array of shape `layout.shape`, in the signal's units.
        layout: The geometry, channel axis and full scale to store with them.
    """
    file_suffix = get_format_suffix(path)
    if file_suffix not in WRITERS:
        raise InputError(f"cannot write {path}: the formats are {', '.join(EXPORT_SUFFIXES)}")
    # Libraries choose the format by the suffix, and some recognize it only in lowercase.
    with write_atomically(path, file_suffix) as temporary_path:
        WRITERS[file_suffix](temporary_path, values, layout)
