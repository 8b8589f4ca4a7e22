"""Metadata of PNG and TIFF files that changes the meaning of their values."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from fieldbound.data.formats.registry import read_source
from fieldbound.data.load import load_signal
from fieldbound.data.signal import Layout
from fieldbound.errors import InputError
from fieldbound.storage.export import export_array

PIXELS_12_BIT = np.random.default_rng(0).integers(1, 4096, (8, 9), dtype=np.uint16)
PIXELS_8_BIT = (PIXELS_12_BIT >> 4).astype(np.uint8)
STACK = np.random.default_rng(1).integers(256, size=(5, 8, 9), dtype=np.uint8)
MAX_SAMPLE_VALUE, ORIENTATION, GDAL_METADATA, GDAL_NODATA = 281, 274, 42112, 42113


def write_png(pixels, chunk):
    Image.fromarray(pixels).save("a.png")
    content = Path("a.png").read_bytes()
    encoded = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    Path("a.png").write_bytes(content[:33] + encoded + content[33:])


@pytest.mark.parametrize(
    "stored",
    [PIXELS_12_BIT << 4, (PIXELS_12_BIT << 4) | (PIXELS_12_BIT >> 8)],
    ids=["zero_filled", "replicated"],
)
def test_png_significant_bits_recover_original_samples(stored):
    write_png(stored, b"sBIT\x0c")
    image = read_source("a.png")
    assert (image.bit_depth, image.full_scale) == (12, 4095)
    np.testing.assert_array_equal(image.array, PIXELS_12_BIT)


def test_png_significant_bits_never_discard_information():
    pixels = np.arange(72, dtype=np.uint16).reshape(8, 9)
    write_png(pixels, b"sBIT\x0c")
    np.testing.assert_array_equal(read_source("a.png").array, pixels)


@pytest.mark.parametrize("pixels", [PIXELS_8_BIT, PIXELS_12_BIT])
def test_png_transparent_value_becomes_alpha(pixels):
    write_png(pixels, b"tRNS" + struct.pack(">H", pixels[0, 0]))
    np.testing.assert_array_equal(read_source("a.png").array[..., 1] == 0, pixels == pixels[0, 0])


def test_one_bit_png_spans_unit_range():
    Image.fromarray(PIXELS_8_BIT > 100).save("a.png")
    np.testing.assert_array_equal(load_signal("a.png").values[..., 0], PIXELS_8_BIT > 100)


def test_animated_and_calibrated_png_are_rejected():
    first, *others = map(Image.fromarray, STACK)
    first.save("a.png", save_all=True, append_images=others)
    with pytest.raises(InputError, match="animated PNG of 5 frames"):
        read_source("a.png")
    write_png(PIXELS_8_BIT, b"pCALt\0" + struct.pack(">iiBB", 0, 255, 0, 2) + b"K\x001\x002")
    with pytest.raises(InputError, match="pCAL"):
        read_source("a.png")


@pytest.mark.parametrize(
    ("options", "bit_depth"),
    [
        ({}, 16),
        ({"bitspersample": 12}, 12),
        ({"extratags": [(MAX_SAMPLE_VALUE, "H", 1, 4095)]}, 12),
        ({"extratags": [(MAX_SAMPLE_VALUE, "H", 1, 5000)]}, 16),
        ({"ome": True, "metadata": {"SignificantBits": 12}}, 12),
        ({"ome": True, "metadata": {"SignificantBits": 10}}, 16),
    ],
)
def test_tiff_bit_depth_is_declared_depth_that_holds_values(options, bit_depth):
    tifffile.imwrite("a.tif", PIXELS_12_BIT, **options)
    image = read_source("a.tif")
    assert (image.bit_depth, image.full_scale) == (bit_depth, 2**bit_depth - 1)
    np.testing.assert_array_equal(image.array, PIXELS_12_BIT)


@pytest.mark.parametrize(
    ("dtype", "marker", "text"),
    [
        ("f4", -9999, "-9999"),
        ("f4", -9999.9, "-9999.9"),
        ("f4", np.finfo("f4").min, "-3.40282e+38"),
        ("u2", 65535, "65535"),
        ("i2", -32768, "-32768"),
    ],
)
def test_tiff_nodata_becomes_nan(dtype, marker, text):
    pixels = PIXELS_12_BIT.astype(dtype)
    pixels[:2] = marker
    tifffile.imwrite("a.tif", pixels, extratags=[(GDAL_NODATA, "s", 0, text)])
    array = read_source("a.tif").array
    assert np.isnan(array[:2]).all()
    np.testing.assert_array_equal(array[2:], PIXELS_12_BIT[2:])


def test_tiff_transparency_mask_becomes_nan():
    with tifffile.TiffWriter("a.tif") as writer:
        writer.write(PIXELS_12_BIT, metadata=None)
        writer.write(PIXELS_8_BIT > 100, photometric="mask", subfiletype=4, metadata=None)
    np.testing.assert_array_equal(np.isnan(read_source("a.tif").array), PIXELS_8_BIT <= 100)


def test_tiff_calibration_is_applied():
    xml = (
        '<GDALMetadata><Item name="OFFSET" sample="0" role="offset">-7</Item>'
        '<Item name="SCALE" sample="0" role="scale">0.5</Item></GDALMetadata>'
    )
    tifffile.imwrite("gdal.tif", PIXELS_12_BIT, extratags=[(GDAL_METADATA, "s", 0, xml)])
    calibration = {"cf": 0, "c0": -7, "c1": 0.5}
    tifffile.imwrite("imagej.tif", PIXELS_12_BIT, imagej=True, metadata=calibration)
    for image in map(read_source, ["gdal.tif", "imagej.tif"]):
        assert (image.bit_depth, image.full_scale) == (None, 1)
        np.testing.assert_array_equal(image.array, 0.5 * PIXELS_12_BIT - 7)


@pytest.mark.parametrize("imagej", [False, True])
def test_tiff_display_table_keeps_one_channel(imagej):
    table = np.zeros((3, 256), np.uint16)
    table[1] = 256 * np.arange(256)
    tifffile.imwrite("a.tif", STACK, colormap=table, imagej=imagej, metadata={"axes": "ZYX"})
    image = read_source("a.tif")
    assert (image.axes, image.full_scale) == ("zyx", 255)
    np.testing.assert_array_equal(image.array, STACK)


def test_tiff_quantized_photograph_expands_to_colors():
    quantized = Image.fromarray(np.moveaxis(STACK[:3], 0, -1)).quantize(16)
    quantized.save("a.tif")
    expected = np.asarray(quantized.convert("RGB")) / 255
    np.testing.assert_allclose(load_signal("a.tif").values, expected, atol=1e-6)


def test_tiff_min_is_white_inverts_within_bit_depth():
    tifffile.imwrite("a.tif", PIXELS_12_BIT, photometric="miniswhite", bitspersample=12)
    np.testing.assert_array_equal(read_source("a.tif").array, 4095 - PIXELS_12_BIT)


def test_imagej_inverted_table_keeps_stored_values():
    description = tifffile.tifffile.imagej_description(PIXELS_8_BIT.shape)
    tifffile.imwrite(
        "a.tif", PIXELS_8_BIT, photometric="miniswhite", description=description, metadata=None
    )
    np.testing.assert_array_equal(read_source("a.tif").array, PIXELS_8_BIT)


def test_tiff_associated_alpha_becomes_straight():
    pixels = np.full((8, 9, 4), [10, 20, 30, 51], np.uint8)
    tifffile.imwrite("a.tif", pixels, photometric="rgb", extrasamples=["assocalpha"])
    assert read_source("a.tif").array[0, 0].tolist() == [50, 100, 150, 51]


def test_tiff_cmyk_becomes_rgb():
    tifffile.imwrite("a.tif", np.full((8, 9, 4), [255, 0, 55, 0], "u1"), photometric="separated")
    assert read_source("a.tif").array[0, 0].tolist() == [0, 255, 200]


def test_tiff_voxel_sizes_are_read_in_microns():
    sizes = {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5}
    tifffile.imwrite(
        "ome.tif", STACK, ome=True, metadata={"axes": "ZYX", "PhysicalSizeZ": 3, **sizes}
    )
    metadata = {"axes": "ZYX", "spacing": 3, "unit": "um"}
    tifffile.imwrite("imagej.tif", STACK, imagej=True, resolution=(4, 2), metadata=metadata)
    signal = load_signal("ome.tif")
    for name in ("exported.tif", "exported.nii"):
        export_array(Path(name), signal.values[..., 0], signal.layout)
    for image in map(read_source, ["ome.tif", "imagej.tif", "exported.tif", "exported.nii"]):
        np.testing.assert_allclose(np.abs(np.diag(image.affine)), [3, 0.5, 0.25, 1])
        assert image.nifti_header["spatial_unit"] == "micron"


def test_ome_images_are_selected_by_name():
    with tifffile.TiffWriter("a.tif", ome=True) as writer:
        writer.write(PIXELS_12_BIT // 2, metadata={"Name": "left"})
        writer.write(PIXELS_12_BIT, metadata={"Name": "right", "SignificantBits": 12})
    with pytest.raises(InputError, match=r"variable=NAME: left \(8, 9\), right"):
        read_source("a.tif")
    image = read_source("a.tif", "right")
    assert image.bit_depth == 12
    np.testing.assert_array_equal(image.array, PIXELS_12_BIT)


def test_appended_tiff_pages_form_stack():
    for page in STACK:
        tifffile.imwrite("a.tif", page, append=True)
    np.testing.assert_array_equal(read_source("a.tif").array, STACK)


@pytest.mark.parametrize("channel_count", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_12_bit_export_round_trips_to_stored_values(name, channel_count):
    pixels = np.dstack([np.roll(PIXELS_12_BIT, shift) for shift in range(channel_count)])
    export_array(Path(name), (pixels / 4095).astype("f4"), Layout(pixels.shape, 2, full_scale=4095))
    image = read_source(name)
    assert image.bit_depth == 12
    np.testing.assert_array_equal(np.atleast_3d(image.array), pixels)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("suffix", [".npy", ".npz", ".mat", ".h5", ".tif", ".nii.gz"])
def test_export_keeps_double_precision(suffix, dtype):
    values = (1e9 + STACK / 1000).astype(dtype)
    export_array(
        Path(f"a{suffix}"), values, Layout(values.shape, is_complex=dtype is np.complex128)
    )
    np.testing.assert_array_equal(read_source(f"a{suffix}").array, values)


def test_jpeg_export_keeps_gray_level():
    export_array(Path("a.jpg"), np.full((8, 9), 0.2), Layout((8, 9), full_scale=4095))
    np.testing.assert_allclose(read_source("a.jpg").array, np.full((8, 9), 51), atol=1)
