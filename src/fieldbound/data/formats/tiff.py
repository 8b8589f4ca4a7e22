"""The TIFF reader, with the metadata of OME, ImageJ and GDAL."""

from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from fieldbound.data.formats.image import (
    TRANSPOSED_ORIENTATIONS,
    apply_orientation,
    create_loaded_image,
    drop_opaque_alpha,
)
from fieldbound.data.formats.loaded_array import (
    LoadedArray,
    VariableSelector,
    create_nifti_header,
    mark_missing,
)
from fieldbound.errors import InputError

#: Wider integers are counts or labels, and keep their values.
MAX_SCALED_BIT_DEPTH = 16
#: A color table whose largest step is below this fraction of its range is a display ramp.
MAX_RAMP_STEP = 1 / 8
MICRONS_PER_UNIT = {
    **dict.fromkeys(["\u00b5m", "\u03bcm", "\\u00B5m", "um", "micron", "microns"], 1.0),
    **{"pm": 1e-6, "\u00c5": 1e-4, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6},
}


def _list_stacks(file: Any) -> dict[str, tuple[list[Any], tuple[int, ...]]]:
    """Return the series and the shape of each of the file's images, by name.

    Series of one shape form a stack, except in OME-TIFF, where each is a separate image.
    """
    images = [s for s in file.series if not (s.keyframe.is_reduced or s.keyframe.is_mask)]
    images = images or file.series
    if not file.is_ome and len({(series.shape, series.dtype) for series in images}) == 1:
        shape = images[0].shape if len(images) == 1 else (len(images), *images[0].shape)
        return {images[0].name or "0": (images, shape)}
    names = [series.name for series in images]
    if not all(names) or len(set(names)) < len(names):
        names = [str(index) for index in range(len(images))]
    return {name: ([series], series.shape) for name, series in zip(names, images, strict=True)}


def _read_pixels(stack: list[Any]) -> np.ndarray:
    """Return the stored values as ([slices,] rows, columns, channels)."""
    if any(page is None for series in stack for page in series.pages):
        raise InputError("its metadata lists planes that are missing from the file")
    pixels, axes = np.stack([series.asarray() for series in stack]), "I" + stack[0].axes
    channel_axes = [index for index, letter in enumerate(axes) if letter in "CS"]
    pixels = np.moveaxis(pixels, channel_axes, range(-len(channel_axes), 0))
    *leading, rows, columns = pixels.shape[: pixels.ndim - len(channel_axes)]
    leading = [length for length in leading if length > 1]
    if len(leading) > 1:
        raise InputError(
            f"it has more than three axes besides channels: {len(stack)} series with axes "
            f"{stack[0].axes} and shape {stack[0].shape}"
        )
    return pixels.reshape(*leading, rows, columns, -1)


def _get_ome_attributes(file: Any, series: Any) -> dict[str, str]:
    """Return the attributes of the series' OME `Pixels` element, if it has one."""
    if series.kind != "ome":
        return {}
    elements = ElementTree.fromstring(file.ome_metadata).findall("{*}Image/{*}Pixels")
    return elements[file.series.index(series)].attrib


def _find_missing(pixels: np.ndarray, file: Any, page: Any) -> np.ndarray:
    """Return where samples equal GDAL's no-data value or lie outside a transparency mask."""
    is_missing = np.zeros(pixels.shape, bool)
    if (text := page.tags.valueof("GDAL_NODATA")) is not None:
        marker = float(text.replace(",", "."))
        # Writers print the extremes of float32 with as few as six digits.
        if np.isclose(abs(marker), float(np.finfo(np.float32).max), rtol=1e-5):
            is_missing |= np.isclose(pixels.astype(float), marker, rtol=1e-5)
        else:
            is_missing |= pixels == marker
    for series in file.series:
        mask_page = series.keyframe
        if mask_page.is_mask and mask_page is not page and series.shape == pixels.shape[-3:-1]:
            is_missing |= series.asarray()[..., None] == 0
    return is_missing


def _get_bit_depth(valid_values: np.ndarray, page: Any, ome: dict[str, str]) -> int | None:
    """Return the smallest declared bit depth that holds the values, for unsigned integers."""
    if valid_values.dtype.kind not in "bu":
        return None
    stored_depth = 8 if isinstance(page.bitspersample, tuple) else page.bitspersample  # RGB565
    depths = [stored_depth, int(ome.get("SignificantBits", stored_depth))]
    max_sample_value = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    # Other values of this tag are statistics of the image.
    if max_sample_value >= 255 and max_sample_value == 2 ** max_sample_value.bit_length() - 1:
        depths.append(max_sample_value.bit_length())
    used_depth = max(1, int(valid_values.max(initial=0)).bit_length())
    bit_depth = min((depth for depth in depths if depth >= used_depth), default=stored_depth)
    return bit_depth if bit_depth <= MAX_SCALED_BIT_DEPTH else None


def _get_rescaling(file: Any, page: Any, channel_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each channel's scale and offset, from GDAL's or ImageJ's calibration."""
    scales, offsets = np.ones(channel_count), np.zeros(channel_count)
    if (text := page.tags.valueof("GDAL_METADATA")) is not None:
        for role, values in (("scale", scales), ("offset", offsets)):
            for item in ElementTree.fromstring(text).findall(f"Item[@role='{role}']"):
                values[int(item.get("sample", 0))] = float(item.text or "")
    imagej = file.imagej_metadata or {}
    if "cf" in imagej and page.dtype.kind == "u":
        if imagej["cf"] != 0:
            raise InputError(
                f"its ImageJ calibration function cf={imagej['cf']} is not linear: "
                "convert the image to 32-bit"
            )
        scales[:], offsets[:] = imagej["c1"], imagej["c0"]
    return scales, offsets


def _has_display_table(file: Any, page: Any) -> bool:
    """Return whether a palette only colors measured values, which are then the indices."""
    if file.is_imagej or file.is_ome or page.is_geotiff:
        return True
    table = page.colormap.astype(int)
    return bool(np.abs(np.diff(table)).max() <= MAX_RAMP_STEP * np.ptp(table, axis=1).max())


def _expand_palette(indices: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the colors and their bit depth. TIFF stores 8-bit tables in 16 bits too."""
    high_bytes, low_bytes = np.divmod(table, 256)
    if not high_bytes.any():
        return low_bytes.T[indices], 8
    if not low_bytes.any() or (low_bytes == high_bytes).all():
        return high_bytes.T[indices], 8
    return table.T[indices], 16


def _convert_colors(pixels: np.ndarray, file: Any, page: Any, full_scale: int) -> np.ndarray:
    """Convert to gray with black at 0, or to RGB, with straight alpha unless it is opaque."""
    from tifffile import EXTRASAMPLE, PHOTOMETRIC

    def restore_dtype(values: np.ndarray) -> np.ndarray:
        if pixels.dtype.kind != "f":
            values = values.round().clip(0, full_scale)
        return values.astype(pixels.dtype)

    color_count = pixels.shape[-1] - len(page.extrasamples)
    colors, extra = pixels[..., :color_count], pixels[..., color_count:]
    is_scaled = full_scale > 1 or pixels.dtype.kind in "bf"
    if is_scaled and page.extrasamples[:1] == (EXTRASAMPLE.ASSOCALPHA,):
        opacity = extra[..., :1] / full_scale
        colors = restore_dtype(colors / np.where(opacity > 0, opacity, 1))
    if page.photometric == PHOTOMETRIC.SEPARATED:
        if color_count != 4 or page.tags.valueof("InkSet", 1) != 1 or not is_scaled:
            raise InputError("its photometric interpretation is SEPARATED but not CMYK: use RGB")
        reflectance = 1 - colors / full_scale
        colors = restore_dtype(full_scale * reflectance[..., :3] * reflectance[..., 3:])
    # ImageJ uses MINISWHITE for an inverted display table, and measures the stored values.
    elif page.photometric == PHOTOMETRIC.MINISWHITE and not file.is_imagej:
        if pixels.dtype.kind == "u" and is_scaled:
            colors = full_scale - colors
        elif pixels.dtype.kind in "bu":
            colors = ~colors
    pixels = np.concatenate([colors, extra], axis=-1) if extra.size else colors
    if page.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,)):
        return drop_opaque_alpha(pixels, full_scale)
    return pixels


def _check_photometric(page: Any) -> None:
    from tifffile import COMPRESSION, PHOTOMETRIC

    name = PHOTOMETRIC(page.photometric).name
    # Only the JPEG decoder converts YCbCr to RGB.
    if name == "YCBCR" and page.compression == COMPRESSION.JPEG:
        return
    if name not in ("MINISBLACK", "MINISWHITE", "RGB", "PALETTE", "SEPARATED", "MASK"):
        raise InputError(f"its photometric interpretation is {name}: save it as gray or RGB")


def _get_voxel_sizes(file: Any, page: Any, ome: dict[str, str]) -> dict[str, float]:
    """Return the declared voxel sizes in microns, by axis letter (X, Y, Z)."""
    imagej = file.imagej_metadata or {}
    sizes = {}
    if ome:
        for axis in "XYZ":
            unit = ome.get(f"PhysicalSize{axis}Unit", "um")
            sizes[axis] = (float(ome.get(f"PhysicalSize{axis}", 0)), unit)
    elif "unit" in imagej:
        for axis, resolution in zip("XY", page.resolution, strict=True):
            unit = imagej.get(f"{axis.lower()}unit", imagej["unit"])
            sizes[axis] = (1 / resolution if resolution else 0, unit)
        sizes["Z"] = (abs(imagej.get("spacing", 1)), imagej.get("zunit", imagej["unit"]))
    return {
        axis: size * MICRONS_PER_UNIT[unit]
        for axis, (size, unit) in sizes.items()
        if size > 0 and unit in MICRONS_PER_UNIT
    }


def _add_geometry(
    image: LoadedArray, voxel_sizes: dict[str, float], series_axes: str, orientation: int
) -> LoadedArray:
    """Attach the voxel sizes as an affine without an orientation."""
    if not {"X", "Y"} <= voxel_sizes.keys():
        return image
    spacing = [voxel_sizes[a] for a in ("XY" if orientation in TRANSPOSED_ORIENTATIONS else "YX")]
    if (image.axes or "").startswith("z"):
        spacing.insert(0, voxel_sizes.get("Z", 1.0) if "Z" in series_axes else 1.0)
    else:
        spacing.append(voxel_sizes.get("Z", 1.0))
    return replace(image, affine=np.diag([*spacing, 1]), nifti_header=create_nifti_header("micron"))


def read_tiff(path: Path, selector: VariableSelector) -> LoadedArray:
    """Read one image or stack of a TIFF file as ([slices,] rows, columns[, channels])."""
    from tifffile import PHOTOMETRIC, TiffFile

    with TiffFile(path) as file:
        stacks = _list_stacks(file)
        stack, _ = stacks[selector.select_name({n: shape for n, (_, shape) in stacks.items()})]
        series, page = stack[0], stack[0].keyframe
        _check_photometric(page)
        pixels, ome = _read_pixels(stack), _get_ome_attributes(file, series)
        orientation = page.tags.valueof("Orientation", 1)
        is_missing = _find_missing(pixels, file, page)
        bit_depth = _get_bit_depth(pixels[~is_missing] if is_missing.any() else pixels, page, ome)
        scales, offsets = _get_rescaling(file, page, pixels.shape[-1])
        palette_indices = None
        if (scales != 1).any() or offsets.any():
            pixels, bit_depth = pixels * scales + offsets, None
        elif page.photometric == PHOTOMETRIC.PALETTE and not _has_display_table(file, page):
            if pixels.shape[-1] > 1:
                raise InputError("it has a palette and extra samples: save it as RGB or RGBA")
            palette_indices = apply_orientation(pixels, orientation)[..., 0]
            pixels, bit_depth = _expand_palette(pixels[..., 0].astype(int), page.colormap)
        else:
            pixels = _convert_colors(pixels, file, page, 2 ** (bit_depth or 1) - 1)
        pixels = mark_missing(pixels, is_missing[..., : pixels.shape[-1]])
        image = create_loaded_image(
            apply_orientation(pixels, orientation), bit_depth, palette_indices
        )
        return _add_geometry(image, _get_voxel_sizes(file, page, ome), series.axes, orientation)
