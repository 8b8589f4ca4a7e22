"""The tasks denoise, inpaint, deblur and superresolve."""

import nibabel
import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import convolve, gaussian_filter
from skimage.data import camera

import fieldbound
from fieldbound.tasks.linear_inverse.methods import resolve_methods
from fieldbound.tasks.linear_inverse.options import MethodOptions
from fieldbound.tasks.registry import resolve_task_type

IMAGE = np.asarray(Image.fromarray(camera()).resize((32, 32))) / 255
NOISY = IMAGE + np.random.default_rng(0).normal(0, 0.05, IMAGE.shape)
TASKS = ["denoise", "inpaint", "deblur", "superresolve"]


def read_problem(task, data=None, **keys):
    task_type = resolve_task_type(task)
    problem = task_type.read_problem(task_type.options_type(data=data, **keys))
    return problem, task_type.build_operator(problem.layout, problem.operator_arrays, None)


def smooth_measurements(measurements, operator):
    weights = gaussian_filter(operator.mask.double().numpy(), 0.7)
    return gaussian_filter(measurements.double().numpy(), 0.7) / weights


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((64,), None),
        ((8, 12, 3), "yxc"),
        ((3, 8, 12), "cyx"),
        ((1, 8, 12), None),
        ((6, 8, 10), None),
    ],
)
def test_simulation_measures_the_truth(task, shape, axes):
    image = 290 + np.random.default_rng(0).random(shape)
    problem, operator = read_problem(task, image, axes=axes, simulate=True, noise=1e-4)
    assert operator.shape == shape
    np.testing.assert_allclose(problem.layout.restore_array(problem.truth.values), image, atol=1e-6)
    truth = torch.tensor(problem.layout.from_lattice(problem.truth.values))
    np.testing.assert_allclose(operator(truth), problem.measurements, atol=1e-3)
    assert problem.display_arrays["observed"].shape == problem.truth.values.shape


def test_kernel_is_normalized_and_convolved():
    kernel = np.array([[0, 1, 2], [0, 4, 1]])
    problem, _ = read_problem("deblur", IMAGE, kernel=kernel, simulate=True, noise=0)
    np.testing.assert_allclose(problem.measurements, convolve(IMAGE, kernel / 8), atol=1e-5)


def test_superresolution_keeps_the_field_of_view_and_skips_nan():
    volume = np.random.default_rng(0).random((6, 8, 10))
    volume[1, 2, 3] = np.nan
    nibabel.save(nibabel.Nifti1Image(volume, np.diag([3.0, 3, 6, 1])), "low.nii")
    problem, operator = read_problem("superresolve", "low.nii", factor=3)
    assert operator.shape == (18, 24, 30)
    np.testing.assert_allclose(problem.layout.affine[2], [0, 0, 2, -2])
    assert (operator.mask.numpy() == ~np.isnan(volume)).all()


def test_eight_bit_image_declares_the_peak():
    Image.fromarray(np.uint8(100 * IMAGE)).save("dark.png")
    assert read_problem("denoise", "dark.png")[0].declared_peak == 1


def test_only_a_hole_extrapolates():
    assert not read_problem("inpaint", measured_fraction=0.1)[0].metadata.extrapolates
    image = IMAGE.copy()
    image[10:20, 10:20] = np.nan
    assert read_problem("inpaint", image)[0].metadata.extrapolates


def test_mask_may_differ_between_channels_and_hide_an_offset():
    rng = np.random.default_rng(0)
    image, mask = 1e9 + rng.random((8, 8, 3)), rng.random((8, 8, 3)) < 0.5
    problem, operator = read_problem("inpaint", image * mask, mask=mask, axes="yxc")
    assert (operator.mask.numpy() == mask).all()
    restored = problem.layout.restore_array(problem.measurements)
    np.testing.assert_allclose(restored[mask], image[mask], atol=1e-5, rtol=0)


def test_large_offset_changes_no_estimate(skip_figures):
    methods = {"ours": "builtin", "smooth": smooth_measurements}
    unshifted, shifted = (
        fieldbound.estimate_error(NOISY + c, methods, "denoise", truth=IMAGE + c, out=f"at_{c}")
        for c in (0, 10**6)
    )
    for first, second in zip(unshifted.rungs, shifted.rungs, strict=True):
        assert second["actual"] == pytest.approx(first["actual"], rel=0.05)
        assert second["estimate"]["l2"] == pytest.approx(first["estimate"]["l2"], rel=0.15)
    predictions = [study.array("prediction", "external") for study in (unshifted, shifted)]
    np.testing.assert_allclose(predictions[1] - 1e6, predictions[0], atol=1e-5)


@pytest.mark.parametrize(
    ("task", "keys", "placeholders"),
    [
        ("inpaint", {}, "{mask}"),
        ("deblur", {}, "{kernel}"),
        ("superresolve", {}, "{factor}"),
        ("ct", {"views": 8}, "{angles} {center}"),
    ],
)
def test_program_receives_the_task_files(task, keys, placeholders):
    problem, operator = read_problem(task, IMAGE + 290, simulate=True, **keys)
    script = 'cp "$0" "$1" && shift && cat "$@"'
    options = MethodOptions(
        method_command=f"sh -c '{script}' {{measurements}} {{output}} {placeholders}"
    )
    (method,) = resolve_methods(options, problem, operator, problem.compute_arrays()).values()
    output = method(torch.from_numpy(problem.measurements), operator)
    if task == "superresolve":  # the copy has the wrong shape, so it keeps the offset
        output = output - problem.layout.offset
    mask = operator.mask.numpy()
    np.testing.assert_allclose(output[mask], problem.measurements[mask], atol=1e-4)


def test_field_trains_on_a_color_image(run_command):
    Image.fromarray(np.uint8(255 * np.stack([IMAGE, IMAGE.T, IMAGE**2], -1))).save("color.png")
    task = ("task=superresolve", "data=color.png", "simulate=true")
    (rung,) = run_command("train", *task, "arch=grid", "size=24", "restarts=1")["rungs"]
    assert np.load(f"study/{rung['prediction']}").shape == (32, 32, 3)
    assert abs(20 * np.log10(rung["estimate"]["l2"] / rung["actual"])) < 4


@pytest.mark.parametrize(
    ("task", "keys", "expected"),
    [
        ("denoise", {"noise": 0}, "noise must be greater than 0"),
        ("denoise", {"resolution": 16}, "resolution= is for simulate"),
        ("denoise", {"factor": 2}, "factor= is for task=superresolve"),
        ("inpaint", {}, "no NaN samples"),
        ("inpaint", {"mask": np.ones((8, 8))}, "the mask array has shape"),
        ("inpaint", {"mask": np.zeros((32, 32))}, "no measured sample"),
        ("inpaint", {"measured_fraction": 0.5}, "is for simulate=true"),
        ("deblur", {}, "kernel=FILE or blur_std"),
        ("deblur", {"kernel": np.ones(3)}, "2 axes"),
        ("deblur", {"kernel": np.array([[1, -1], [-1, 1]])}, "positive sum"),
        ("deblur", {"data": IMAGE * 1j}, "is complex"),
        ("superresolve", {"factor": 3, "simulate": True}, "divisor"),
        ("superresolve", {"truth": IMAGE}, r"takes \(64, 64\)"),
    ],
)
def test_invalid_input_is_rejected(task, keys, expected):
    with pytest.raises(fieldbound.InputError, match=expected):
        fieldbound.estimate_error(task=task, **{"data": IMAGE, **keys})
