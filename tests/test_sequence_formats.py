"""WAV and NetCDF files, and directories of frames."""

import wave
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest
import soundfile
from netCDF4 import Dataset
from PIL import Image
from scipy.io import netcdf_file

from fieldbound.cli.main import main
from fieldbound.data.load import load_signal
from fieldbound.errors import InputError
from fieldbound.storage.export import export_array

LEVELS = np.random.default_rng(0).integers(0, 256, (11, 6, 8, 3), np.uint8)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "FLOAT"])
def test_wav_survives_a_round_trip(subtype):
    samples = LEVELS.reshape(-1, 2) / 256 - 0.5
    soundfile.write("a.wav", samples, 22050, subtype)
    signal = load_signal("a.wav")
    np.testing.assert_allclose(signal.values, samples, atol=2**-7)
    assert signal.peak == (2 if subtype == "PCM_U8" else np.ptp(samples))
    export_array(Path("b.wav"), signal.values, signal.layout)
    assert (soundfile.info("b.wav").samplerate, soundfile.info("b.wav").subtype) == (22050, subtype)
    assert np.array_equal(load_signal("b.wav").values, signal.values)


def test_decoded_wav_keeps_its_duration(run_command, skip_figures):
    soundfile.write("a.wav", 0.5 * np.sin(np.arange(400) / 20), 8000)
    (rung,) = run_command("train", "data=a.wav", "arch=grid", "size=200")["rungs"]
    assert main(["decode", f"model=study/{rung['model']}", "resolution=800"]) == 0
    with wave.open("decoded.wav") as file:
        assert (file.getframerate(), file.getnframes(), file.getsampwidth()) == (16000, 800, 2)


def test_wav_export_needs_a_sample_rate():
    signal = load_signal(np.arange(9.0))
    with pytest.raises(InputError, match="no sample rate"):
        export_array(Path("a.wav"), signal.values, signal.layout)


def write_packed_netcdf(stored):
    with netcdf_file("a.nc", "w") as file:
        for name, coordinates in (("time", [0, 1, 5]), ("lat", range(6)), ("lon", range(0, 16, 2))):
            file.createDimension(name, len(coordinates))
            file.createVariable(name, "f8", (name,))[:] = coordinates
        file.variables["time"].units = "days since 2000-01-01"
        file.variables["lat"].bounds = "lat_bounds"
        file.createDimension("side", 2)
        file.createVariable("lat_bounds", "f8", ("lat", "side"))[:] = 0
        variable = file.createVariable("sst", "i2", ("time", "lat", "lon"))
        variable[:] = stored
        variable.scale_factor, variable.add_offset, variable.units = 0.5, 270.0, "K"
        variable._FillValue = np.int16(-999)


def test_netcdf_is_unpacked_and_exported_with_its_coordinates():
    stored = LEVELS[:3, ..., 0].astype(np.int16)
    stored[0, 0, 0] = -999
    write_packed_netcdf(stored)
    signal, expected = load_signal("a.nc"), np.where(stored < 0, np.nan, stored / 2 + 270)
    assert signal.layout.axis_names == "tyx"
    np.testing.assert_array_equal(signal.values_with_nan[..., 0], expected)

    export_array(Path("b.nc"), expected[..., ::2], signal.layout.resize_lattice((3, 6, 4)))
    with Dataset("b.nc") as file:
        assert (file["sst"].units, file["sst"].dimensions) == ("K", ("time", "lat", "lon"))
        assert (file["time"].units, list(file["time"][:])) == ("days since 2000-01-01", [0, 1, 5])
        np.testing.assert_allclose(file["lon"][:], [1, 5, 9, 13])
    np.testing.assert_array_equal(load_signal("b.nc").values_with_nan[..., 0], expected[..., ::2])


def test_netcdf_with_several_variables_needs_a_name():
    with Dataset("a.nc", "w") as file:
        file.createDimension("x", 8)
        file.createVariable("u", "f4", ("x",))[:] = 1
        file.createGroup("wind").createVariable("v", "f4", ("x",))[:7] = np.arange(7)
    with pytest.raises(InputError, match=r"variable=NAME: u \(8,\), wind/v \(8,\)"):
        load_signal("a.nc")
    assert load_signal("a.nc", variable="wind/v").measured.ravel().tolist() == [True] * 7 + [False]


def write_frames(frames):
    Path("frames").mkdir()
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(f"frames/frame{index}.png")
    for name in ("notes.txt", "._frame0.png"):
        Path("frames", name).write_text("not a frame")


@pytest.mark.parametrize(
    ("axes", "frames"), [("tyxc", LEVELS), ("tyx", LEVELS[..., 0]), ("zyx", LEVELS[..., 0])]
)
def test_frames_are_stacked_in_natural_order(axes, frames):
    write_frames(frames)
    signal = load_signal("frames", axes=axes)
    np.testing.assert_allclose(signal.layout.restore_array(signal.values), frames / 255, rtol=1e-6)
    assert (signal.layout.lattice_axis_names, signal.peak) == (axes[:3], 1)


def test_series_is_exported_with_time_as_the_fourth_nifti_axis():
    frames = LEVELS[..., 0].astype(np.float32)
    layout = replace(load_signal(frames, axes="tyx").layout, affine=np.diag([5, 2, 3, 1]).tolist())
    export_array(Path("a.nii"), frames, layout)
    image = nibabel.load("a.nii")
    assert image.header.get_zooms()[:3] == (2, 3, 5)
    assert np.array_equal(image.get_fdata()[:, :, 0, 4], frames[4])


def test_frame_of_another_shape_is_named():
    write_frames([LEVELS[0], LEVELS[1, :5]])
    with pytest.raises(InputError, match=r"frame1.png has shape \(5, 8, 3\)"):
        load_signal("frames", axes="tyxc")
