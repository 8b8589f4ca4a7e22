"""Further arrays take the first one's axes, orientation and units, and peaks resist outliers."""

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.ndimage import gaussian_filter

import fieldbound
from fieldbound.data.load import load_signal
from fieldbound.data.matching import load_matching_signal
from fieldbound.data.signal import Layout
from fieldbound.errors import InputError
from fieldbound.tasks.direct import DirectFitTask
from fieldbound.tasks.external.task import ExternalTask
from fieldbound.tasks.operator import OperatorTask

IMAGE = load_signal("picture", 24).values[..., 0].astype(float)
LEVELS = np.round(255 * IMAGE).astype(np.uint8)
VOLUME = np.random.default_rng(0).random((6, 7, 8))


def read_inputs(task_type, **keys):
    return task_type.from_config(task_type.options_type(**keys))


@pytest.mark.parametrize("orientation", [[[0, -1], [1, 1], [2, 1]], [[2, 1], [0, -1], [1, 1]]])
@pytest.mark.parametrize("resolution", [None, 5])
def test_truth_is_reoriented(orientation, resolution):
    image = nibabel.Nifti1Image(VOLUME, np.diag([2.0, 2, 3, 1]))
    image.to_filename("data.nii")
    image.as_reoriented(np.array(orientation)).to_filename("truth.nii")
    inputs = read_inputs(DirectFitTask, data="data.nii", truth="truth.nii", resolution=resolution)
    np.testing.assert_allclose(inputs.truth.values, inputs.signal.values, atol=1e-6)


def test_reconstruction_on_another_grid_is_rejected():
    for spacing in (1, 2):
        nibabel.Nifti1Image(VOLUME, np.diag([spacing, 1, 1, 1])).to_filename(f"{spacing}.nii")
    with pytest.raises(InputError, match=r"1\.nii .* different grid"):
        read_inputs(ExternalTask, files=["1.nii", "2.nii"], params=[1, 2])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("a.png", "a.tif"),
        ("a.png", LEVELS),
        ("a.png", LEVELS.astype(float)),
        ("a.png", LEVELS / 255),
        ("a.tif", LEVELS.astype(np.uint16) * 257),
        ("a.png", "same_integers.tif"),
        (LEVELS, LEVELS / 255),
        (LEVELS, LEVELS.astype(float)),
    ],
)
def test_units_follow_the_first_array(first, second):
    Image.fromarray(LEVELS).save("a.png")
    tifffile.imwrite("a.tif", LEVELS.astype(np.uint16) * 257)
    tifffile.imwrite("same_integers.tif", LEVELS.astype(np.uint16))
    for data, truth in ((first, second), (second, first)):
        inputs = read_inputs(DirectFitTask, data=data, truth=truth)
        np.testing.assert_allclose(inputs.truth.values, inputs.signal.values, rtol=1e-6)


def test_ambiguous_units_are_rejected():
    Image.fromarray(LEVELS).save("a.png")
    with pytest.raises(InputError, match=r"units of array and a\.png are ambiguous"):
        read_inputs(DirectFitTask, data="a.png", truth=16 * IMAGE)


@pytest.mark.parametrize("channel_axis", [None, 0])
def test_array_of_the_same_shape_takes_the_axes(channel_axis):
    layout = Layout((2, 8, 8), channel_axis)
    assert load_matching_signal(np.ones(layout.shape), layout).domain == layout.domain


def test_array_takes_the_axes_of_an_image_that_is_converted():
    colors = np.stack([LEVELS, LEVELS.T, LEVELS], -1)
    Image.fromarray(colors).save("a.png")
    inputs = read_inputs(DirectFitTask, data="a.png", truth=colors / 255, grey=True)
    np.testing.assert_allclose(inputs.truth.values, inputs.signal.values, atol=0.51 / 255)


def test_outlier_does_not_set_the_peak_of_compare():
    files = [gaussian_filter(IMAGE, sigma) for sigma in (2, 1, 0.5)]
    files[2][3, 3] = 4
    Image.fromarray(LEVELS).save("truth.png")
    for truth, expected in ((None, np.ptp(files[1])), (IMAGE, np.ptp(IMAGE)), ("truth.png", 1)):
        inputs = read_inputs(ExternalTask, files=files, params=[1, 2, 4], truth=truth)
        assert inputs.manifest.peak == pytest.approx(expected)


def test_label_map_has_its_range_as_the_peak():
    labels = LEVELS // 64
    Image.fromarray(labels).save("labels.png")
    assert load_signal(labels).peak == 3
    assert load_signal("labels.png").peak == pytest.approx(3 / 255)
    assert load_signal(Image.fromarray(LEVELS // 2)).peak == 255


@pytest.mark.parametrize("data", [1e9 + IMAGE + 0j, 5j + IMAGE * np.exp(0.7j)])
def test_complex_peak_is_independent_of_offset_and_phase(data):
    assert load_signal(data, remove_offset=True).peak == pytest.approx(np.ptp(IMAGE), rel=0.005)


def test_luma_keeps_a_large_offset():
    colors = np.array([1e7, 2e7, 0]) + 0.1 * IMAGE[..., None]
    signal = load_signal(colors, grey=True, axes="yxc", remove_offset=True)
    expected = colors @ np.array([19595, 38470, 7471]) / 65536
    np.testing.assert_allclose(signal.layout.restore_array(signal.values), expected, 0, 1e-6)
    assert signal.peak == pytest.approx(0.1 * np.ptp(IMAGE), rel=1e-4)


@pytest.mark.parametrize("source", ["gray.png", "picture"])
@pytest.mark.parametrize("axes", ["cyx", "zyx", "banana", "yc"])
def test_axes_that_contradict_the_format_are_rejected(source, axes):
    Image.fromarray(LEVELS).save("gray.png")
    with pytest.raises(InputError, match=f"axes={axes}"):
        load_signal(source, axes=axes)


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("+arch.foo=1", "unknown key 'arch.foo'"),
        ("+trainer.max_steps=abc", "trainer.max_steps must be of type int"),
        ("+trainer.max_steps=-5", "trainer.max_steps=-5 is invalid"),
        ("+trainer.precision=17", "trainer.precision=17 is invalid"),
        ("data=", "data is empty"),
        ("roi=", "roi is empty"),
    ],
)
def test_invalid_key_is_rejected_before_any_work(run_invalid_command, override, expected):
    assert expected in run_invalid_command("train", "arch=grid", "size=4", "resolution=8", override)


def test_gradient_clipping_is_rejected():
    with pytest.raises(InputError, match=r"trainer\.gradient_clip_val"):
        fieldbound.train(IMAGE, "grid", size=4, trainer={"gradient_clip_val": 0.1})


@pytest.mark.parametrize("truth", ["a.png", LEVELS, LEVELS.astype(float)])
def test_truth_of_an_operator_takes_the_units_of_the_measurements(truth):
    Image.fromarray(LEVELS).save("a.png")
    options = OperatorTask.options_type(
        operator=lambda image: 0.01 * image[::2],
        shape=[24, 24],
        data=0.01 * LEVELS[::2],
        truth=truth,
    )
    values = OperatorTask.read_problem(options).truth.values
    np.testing.assert_allclose(values[..., 0], LEVELS, rtol=1e-6)


def test_truth_with_other_channels_and_offset_is_rejected():
    with pytest.raises(InputError, match="has shape"):
        read_inputs(DirectFitTask, data=1e6 + IMAGE, truth=np.full((24, 24), 1j))
