"""The PNG and JPEG reader, and the pixel operations that the TIFF reader shares."""

import logging
import struct
import warnings
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from fieldbound.data.formats.loaded_array import MAX_SAMPLES, LoadedArray, check_size
from fieldbound.errors import InputError

PNG_SIGNATURE_LENGTH = 8
#: The EXIF orientations that exchange rows and columns.
TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)

# Pillow's default limit is below `MAX_SAMPLES`.
Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or MAX_SAMPLES, MAX_SAMPLES)
# libpng warns about the color profiles of many valid files. Profiles are not used here.
logging.getLogger("imagecodecs").setLevel(logging.ERROR)


def apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation to an array of shape (..., rows, columns, channels)."""
    if orientation in TRANSPOSED_ORIENTATIONS:
        pixels = pixels.swapaxes(-3, -2)
    flipped_axes = {2: (-2,), 3: (-3, -2), 4: (-3,), 6: (-2,), 7: (-3, -2), 8: (-3,)}
    return np.flip(pixels, flipped_axes.get(orientation, ()))


def drop_opaque_alpha(pixels: np.ndarray, full_scale: int) -> np.ndarray:
    """Remove the last channel, which is alpha, if it equals `full_scale` everywhere."""
    return pixels[..., :-1] if (pixels[..., -1] == full_scale).all() else pixels


def create_loaded_image(
    pixels: np.ndarray, bit_depth: int | None, palette_indices: np.ndarray | None = None
) -> LoadedArray:
    """Wrap pixels of shape ([slices,] rows, columns, channels), without a single channel's axis."""
    full_scale = 1 if bit_depth is None else 2**bit_depth - 1
    if bit_depth is not None and bit_depth <= 8 and pixels.dtype.kind == "u":
        pixels = pixels.astype(np.uint8, copy=False)
    axes = "zyxc"[-pixels.ndim :]
    if pixels.shape[-1] == 1:
        pixels, axes = pixels[..., 0], axes[:-1]
    return LoadedArray(
        pixels, axes, full_scale, bit_depth=bit_depth, palette_indices=palette_indices
    )


def convert_pillow_image(image: Image.Image) -> LoadedArray:
    """Return the stored values of an in-memory image, with a palette expanded to its colors."""
    check_size((image.height, image.width, len(image.getbands())))
    if image.mode != "P":
        pixels = np.asarray(image)
        return LoadedArray(pixels, bit_depth=8 if pixels.dtype == np.uint8 else None)
    colors = np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    return LoadedArray(colors, bit_depth=8, palette_indices=np.asarray(image))


def _parse_png_chunks(content: bytes) -> dict[bytes, bytes]:
    """Return the chunks before the image data, by type. Pillow skips those that it does not use."""
    chunks: dict[bytes, bytes] = {}
    offset = PNG_SIGNATURE_LENGTH
    while True:
        length, chunk_type = struct.unpack_from(">I4s", content, offset)
        if chunk_type == b"IDAT":
            return chunks
        chunks[chunk_type] = content[offset + 8 : offset + 8 + length]
        offset += length + 12


def _apply_significant_bits(pixels: np.ndarray, declared_bits: bytes) -> tuple[np.ndarray, int]:
    """Return the samples at the bit depth of a PNG's sBIT chunk, and that depth."""
    stored_depth = 8 * pixels.itemsize
    depths = set(declared_bits[: pixels.shape[-1]])
    if len(depths) != 1 or not 1 < min(depths) < stored_depth:
        return pixels, stored_depth
    (bit_depth,) = depths
    shift = stored_depth - bit_depth
    levels = np.unique(pixels)
    if len(np.unique(levels >> shift)) == len(levels):
        return pixels >> shift, bit_depth
    # The low bits carry information: the writer did not scale the samples as PNG requires.
    return pixels, bit_depth if levels[-1] < 2**bit_depth else stored_depth


def _decode_png(content: bytes) -> tuple[np.ndarray, int]:
    """Return a PNG's (rows, columns, channels) and bit depth. Depths below 8 are scaled to 8."""
    # Pillow silently reduces 16-bit color to 8 bits.
    from imagecodecs import png_decode

    chunks = _parse_png_chunks(content)
    if b"pCAL" in chunks:
        raise InputError("its pCAL calibration is not supported: save the calibrated values as NPY")
    pixels = np.atleast_3d(png_decode(content))
    if pixels.shape[-1] in (2, 4):
        pixels = drop_opaque_alpha(pixels, np.iinfo(pixels.dtype).max)
    return _apply_significant_bits(pixels, chunks.get(b"sBIT", b""))


def read_image(path: Path) -> LoadedArray:
    """Read a PNG or JPEG image, with its EXIF orientation applied."""
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image = Image.open(path, formats=["PNG", "JPEG"])
    with image:
        check_size((image.height, image.width, len(image.getbands())))
        if image.format == "PNG" and (frame_count := getattr(image, "n_frames", 1)) > 1:
            raise InputError(f"it is an animated PNG of {frame_count} frames: save a TIFF stack")
        image.load()
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        if image.format == "PNG":
            pixels, bit_depth = _decode_png(path.read_bytes())
        else:
            pixels = np.atleast_3d(np.asarray(image if image.mode == "L" else image.convert("RGB")))
            bit_depth = 8
        palette_indices = None
        if image.mode == "P":
            palette_indices = apply_orientation(np.asarray(image)[..., None], orientation)[..., 0]
    return create_loaded_image(apply_orientation(pixels, orientation), bit_depth, palette_indices)
