"""File formats, end to end."""

import struct
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.io import savemat

import fieldbound
from fieldbound.cli.main import main
from fieldbound.data.load import load_signal

pytestmark = pytest.mark.usefixtures("skip_figures")

IMAGE = load_signal("picture", 32).values[..., 0]


def save_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


@pytest.mark.parametrize(
    ("name", "save"),
    [("a.npz", np.savez), ("a.H5", save_hdf5), ("a.mat", lambda p, **arrays: savemat(p, arrays))],
)
def test_multiple_arrays_are_listed_and_selected_by_variable(run_invalid_command, name, save):
    save(name, first=IMAGE, second=-IMAGE[:20])
    message = run_invalid_command("train", f"data={name}")
    assert all(word in message for word in ("variable=", "first (32, 32)", "second (20, 32)"))
    np.testing.assert_array_equal(load_signal(name, variable="second").values[..., 0], -IMAGE[:20])


def test_tiff_stack_loads_as_volume():
    stack = np.random.default_rng(0).integers(2**16, size=(3, 8, 9), dtype=np.uint16)
    tifffile.imwrite("A.TIF", stack, photometric="minisblack", byteorder=">")
    np.testing.assert_allclose(load_signal("A.TIF").values[..., 0], stack / 65535, rtol=1e-6)


def test_exif_rotation_and_palettes_are_applied():
    exif = Image.Exif()
    exif[0x112] = 6
    colors = np.random.default_rng(0).integers(256, size=(2, 3, 3), dtype=np.uint8)
    Image.fromarray(colors).quantize().save("a.png", exif=exif)
    np.testing.assert_allclose(load_signal("a.png").values, np.rot90(colors, -1) / 255, atol=1e-6)


def test_dicom_series_is_ordered_by_position(real_data):
    Path("series").mkdir()
    for name, path in zip("dbfaec", sorted(real_data.glob("awkward/dicom_series/*")), strict=True):
        Path("series", name).write_bytes(path.read_bytes())
    signal = load_signal("series")
    assert (signal.layout.shape, signal.values.max()) == ((6, 384, 274), 109)
    assert signal.digest == load_signal(real_data / "awkward/dicom_series").digest
    spacing = np.linalg.norm(np.array(signal.layout.affine)[:3, :3], axis=0)
    np.testing.assert_allclose(spacing, [0.667, 0.667, 0.7], atol=1e-3)


def test_oversized_image_is_rejected_from_header(run_invalid_command):
    def encode_chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", 20_000, 20_000, 8, 2, 0, 0, 0)
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + encode_chunk(header) + encode_chunk(b"IDAT"))
    assert "the limit is 536,870,912" in run_invalid_command("train", "data=a.png")


def test_batch_of_one_image_requires_axes():
    batch = np.random.default_rng(0).random((1, 3, 8, 9))
    with pytest.raises(fieldbound.InputError, match="axes=cyx"):
        load_signal(batch)
    assert load_signal(batch, axes="cyx").values.shape == (8, 9, 3)


@pytest.mark.parametrize("channel_count", [2, 6])
def test_tiff_channels_round_trip_or_load_as_slices(run_command, channel_count):
    stack = np.random.default_rng(0).random((channel_count, 8, 9)).astype(np.float32)
    tifffile.imwrite("stack.tif", stack, imagej=True)
    np.testing.assert_array_equal(load_signal("stack.tif", axes="zyx").values[..., 0], stack)
    run_command("train", "data=stack.tif", "arch=grid", "size=9")
    assert main(["decode", "model=study/grid/9/model.safetensors", "out=decoded.tif"]) == 0
    np.testing.assert_allclose(
        load_signal("decoded.tif").values, np.moveaxis(stack, 0, -1), atol=1e-5
    )


def test_ycbcr_tiff_is_rejected(run_invalid_command):
    Image.new("YCbCr", (8, 8)).save("ycbcr.tif")
    assert "YCBCR" in run_invalid_command("train", "data=ycbcr.tif")
