"""Loading of built-in signals, images and volumes."""

import nibabel
import numpy as np
import pytest
from PIL import Image

from fieldbound.data.load import load_signal
from fieldbound.data.synthetic import BUILTIN_SIGNALS
from fieldbound.errors import InputError

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("name", BUILTIN_SIGNALS)
def test_built_in_signals_lie_in_the_unit_range(name):
    signal = load_signal(name, resolution=40)
    assert set(signal.domain.shape) == {40}
    magnitudes = signal.layout.get_display_values(signal.values)
    assert 0 <= magnitudes.min() < magnitudes.max() <= 1 + 1e-6
    assert signal.values.std() > 0.05


def test_images_are_divided_by_dtype_maximum():
    for dtype in (np.uint8, np.uint16):
        pixels = RNG.integers(0, 200, (5, 7)).astype(dtype)
        Image.fromarray(pixels).save("a.PNG")
        np.testing.assert_allclose(
            load_signal("a.PNG").values[..., 0], pixels / np.iinfo(dtype).max
        )


def test_grey_and_resolution_match_paper_preprocessing():
    image = Image.fromarray(RNG.integers(0, 256, (30, 50, 3)).astype(np.uint8))
    image.save("a.png")
    expected = np.asarray(image.convert("L").resize((16, 16))) / 255
    np.testing.assert_allclose(load_signal("a.png", 16, grey=True).values[..., 0], expected)
    assert load_signal("a.png").layout.shape == (30, 50, 3)


def test_nifti_slope_and_intercept_are_applied():
    stored = RNG.integers(0, 100, (5, 6, 7)).astype(np.int16)
    image = nibabel.Nifti1Image(stored, np.eye(4))
    image.header.set_slope_inter(2.5, -30)
    image.to_filename("a.nii.gz")
    signal = load_signal("a.nii.gz")
    np.testing.assert_allclose(signal.values[..., 0], 2.5 * stored - 30)
    assert signal.peak == 2.5 * np.ptp(stored)


def test_ambiguous_channel_axis_requires_axes():
    array = RNG.random((3, 8, 9))
    np.save("a.npy", array)
    with pytest.raises(InputError, match="axes=cyx"):
        load_signal("a.npy")
    signal = load_signal("a.npy", axes="cyx")
    assert signal.values.shape == (8, 9, 3)
    np.testing.assert_allclose(signal.layout.from_lattice(signal.values), array, rtol=1e-6)


def test_pickles_are_never_loaded():
    np.save("a.npy", np.array([{}, {}], dtype=object))
    with pytest.raises(InputError, match="cannot read"):
        load_signal("a.npy")


@pytest.mark.parametrize(
    ("name", "shape", "expected_maximum"),
    [
        ("grey16.png", (32, 32), 1),
        ("rgb16.png", (32, 32, 3), 1),
        ("grey_alpha.png", (32, 32, 2), 1),
        ("palette_alpha.png", (150, 162, 4), 1),
        ("exif_rotated.jpg", (1200, 1800, 3), 1),
        ("bigendian.nii", (33, 41, 25), 30393),
        ("scl_slope.nii.gz", (64, 64, 35), 2210),
        ("singleton_4th_axis.nii.gz", (128, 128, 10, 1), 4095),
    ],
)
def test_third_party_files_match_reference_shape_and_maximum(
    real_data, name, shape, expected_maximum
):
    signal = load_signal(real_data / "awkward" / name)
    assert signal.layout.shape == shape
    assert signal.values.max() == pytest.approx(expected_maximum, rel=1e-4)


def test_cmyk_jpeg_converts_to_rgb(real_data):
    means = 255 * load_signal(real_data / "awkward" / "cmyk.jpg").values.mean((0, 1))
    assert means == pytest.approx([30.2, 5.4, 7.4], abs=0.1)


@pytest.mark.parametrize(
    ("shape", "axes", "axis_names", "lattice_axis_names", "time_axis"),
    [
        ((5, 8, 9), "tyx", "tyx", "tyx", 0),
        ((8, 1, 9, 5), "yxt", "y1xt", "yxt", 2),
        ((3, 5, 8, 9), "ctyx", "ctyx", "tyx", 0),
        ((5, 8, 9), "zyx", None, "zyx", None),
    ],
)
def test_axes_name_the_time_axis(shape, axes, axis_names, lattice_axis_names, time_axis):
    layout = load_signal(np.random.default_rng(0).random(shape), axes=axes).layout
    assert layout.axis_names == axis_names
    assert (layout.lattice_axis_names, layout.time_axis) == (lattice_axis_names, time_axis)


def test_resized_gray_series_keeps_its_frames():
    series = np.random.default_rng(0).random((3, 5, 8, 9))
    layout = load_signal(series, resolution=4, grey=True, axes="ctyx").layout
    assert (layout.shape, layout.axis_names) == ((5, 4, 4), "tyx")
