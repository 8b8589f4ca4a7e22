"""Trajectories, series and slices, from arrays and from simulation."""

import numpy as np
import pytest
import torch

import fieldbound
from fieldbound.data.load import load_signal
from fieldbound.errors import InputError
from fieldbound.estimation.psnr import compute_psnr
from fieldbound.tasks.mri.coils import estimate_coil_maps, simulate_birdcage_maps
from fieldbound.tasks.mri.fourier import transform_to_kspace, transform_to_samples
from fieldbound.tasks.mri.options import MRIOptions
from fieldbound.tasks.mri.readers.raw import ImageSelection
from fieldbound.tasks.mri.readers.scan import load_scan
from fieldbound.tasks.mri.simulation import draw_white_noise, simulate_scan
from fieldbound.tasks.mri.task import MRITask

norm = np.linalg.norm
IMAGE = load_signal("phantom", 32).values.view(np.complex64)[..., 0]
SERIES = np.stack([np.roll(IMAGE, shift, 1) for shift in range(3)])
MAPS = simulate_birdcage_maps(4, IMAGE.shape)
RADIAL = simulate_scan("radial", IMAGE, "radial", 1, coils=4)


@pytest.mark.parametrize("pattern", ["radial", "spiral"])
@pytest.mark.parametrize(("shape", "acceleration"), [((64, 64), 6), ((47, 60), 2.5)])
def test_simulated_trajectory_has_the_acceleration_and_a_finer_grid(pattern, shape, acceleration):
    image = load_signal("phantom", 64).values.view(np.complex64)[: shape[0], : shape[1], 0]
    scan = simulate_scan("scan", image, pattern, acceleration, coils=2)
    assert scan.acceleration == pytest.approx(acceleration, rel=0.02)
    assert scan.radius.max() == pytest.approx(1, abs=0.01)
    coarse = transform_to_samples(scan.maps * image, scan.trajectory) * scan.mask
    assert 2e-4 < norm(scan.kspace - coarse) / norm(coarse) < 0.05


def test_samples_follow_the_documented_formula():
    shape, trajectory = np.array([32, 27]), RADIAL.trajectory * [1, 27 / 32]
    positions = (np.indices(shape).reshape(2, -1).T - shape // 2) / shape
    samples = np.exp(-2j * np.pi * trajectory @ positions.T) @ IMAGE[:, :27].ravel()
    keys = {"trajectory": trajectory, "shape": [32, 27], "truth": IMAGE[:, :27]}
    problem = MRITask.read_problem(MRIOptions(data=samples, **keys))
    arrays = problem.compute_arrays()
    truth = problem.layout.from_lattice(problem.compute_truth(arrays, problem.metadata))
    predicted = MRITask.build_operator(problem.layout, arrays, None)(torch.from_numpy(truth))
    assert norm(predicted[0].numpy() - samples) < 1e-3 * norm(samples)


def test_npz_holds_its_trajectory_and_gives_the_shape_and_the_maps():
    np.savez("scan.npz", kspace=RADIAL.kspace, trajectory=RADIAL.trajectory)
    scan, _ = load_scan("scan.npz")
    assert scan.layout.shape == (32, 32)
    agreement = abs((estimate_coil_maps(scan)[0].conj() * RADIAL.maps).sum(0))
    assert agreement[abs(IMAGE) > 0.1].min() > 0.98


@pytest.mark.parametrize(
    ("trajectory", "shape", "message"),
    [
        (RADIAL.trajectory / 32, [32, 32], "multiply it by shape$"),
        (RADIAL.trajectory * [1, 2], [64, 32], "swap its two"),
        (RADIAL.trajectory @ [1, 1j], None, "got complex"),
        (RADIAL.trajectory / 32, None, "cycles per field of view"),
        (RADIAL.trajectory * np.pi / 16, None, "cycles per field of view"),
        (RADIAL.trajectory * 2, [32, 32], "cycles per field of view"),
        (RADIAL.trajectory * 50, None, "median step"),
        (RADIAL.trajectory + 16, None, "does not match"),
        (np.roll(RADIAL.trajectory, 24, 1), None, "does not match"),
        (RADIAL.trajectory.swapaxes(0, 1), None, r"must have shape \(32, 64, 2\)"),
        (RADIAL.trajectory[..., [0, 1, 1]], None, "must be 2-D"),
        (RADIAL.trajectory * np.nan, None, "finite real"),
        (RADIAL.trajectory, [32, 32, 32], r"\[rows,columns\]"),
        (RADIAL.trajectory[:1], None, "one readout"),
        (None, [32, 32], "with trajectory="),
    ],
)
def test_invalid_trajectory_is_rejected(trajectory, shape, message):
    with pytest.raises(InputError, match=message):
        load_scan(RADIAL.kspace, trajectory=trajectory, shape=shape)


@pytest.mark.parametrize("axes", ["tcyx", "ctyx", "yxct"])
def test_series_in_any_order_reaches_a_method_in_that_order(axes):
    expected = simulate_scan("cine", SERIES, "equispaced", 2, coils=4, has_time_axis=True)
    stored = np.einsum(f"ctyx->{axes}", expected.kspace)
    problem = MRITask.read_problem(MRIOptions(data=stored, axes=axes, maps=MAPS))
    arrays = problem.compute_arrays()
    assert (problem.layout.shape, problem.layout.axis_names) == ((3, 32, 32), "tyx")
    assert (expected.mask[0] != expected.mask[1]).any()
    np.testing.assert_array_equal(arrays["mask"], expected.mask)
    np.testing.assert_array_equal(arrays["measurements"], expected.kspace)
    order = problem.get_measurement_order(arrays)
    np.testing.assert_array_equal(order.arrange_entries(arrays["measurements"]), stored)
    maps = np.einsum(f"cyx->{axes.replace('t', '')}", MAPS)
    np.testing.assert_allclose(problem.get_command_arrays(arrays)["maps"], maps, atol=1e-6)
    frame, _ = load_scan(
        stored, axes, selection=ImageSelection(repetition=2), image_origin="center"
    )
    np.testing.assert_array_equal(frame.kspace, expected.kspace[:, 2])


def test_mask_of_frames_and_lines_undersamples_a_full_series():
    lines = np.random.default_rng(0).random((3, 32)) < 0.5
    scan, full_kspace = load_scan(transform_to_kspace(SERIES, 2), "tyx", mask=lines)
    np.testing.assert_array_equal(scan.mask, np.repeat(lines[:, None], 32, 1))
    assert full_kspace.shape == (1, 3, 32, 32)


def test_roi_of_one_frame_applies_to_all():
    roi = abs(IMAGE) > 0.5
    problem = MRITask.read_problem(MRIOptions(data=SERIES, axes="tyx", simulate="full", roi=roi))
    np.testing.assert_array_equal(problem.roi.values[..., 1], [roi] * 3)


@pytest.mark.parametrize("gains", [[1, 1, 1, 1], [3, 1, 0.5, 1]])
def test_oversampled_spokes_show_the_noise_under_a_strong_signal(gains):
    scan = simulate_scan("radial", np.pad(IMAGE, 32), "radial", 3, coils=4)
    noise = 0.005 * draw_white_noise(scan.kspace.shape, np.random.default_rng(0))
    samples = scan.kspace + noise * np.array(gains, np.float32)[:, None, None]
    problem = MRITask.read_problem(MRIOptions(data=samples, trajectory=scan.trajectory))
    transform = problem.compute_arrays().get("coil_transform", np.eye(4))
    assert np.linalg.cond(transform * gains) < 1.6


def test_each_slice_has_its_own_maps():
    maps = np.stack([MAPS, MAPS[::-1], MAPS.conj()])
    problem = MRITask.read_problem(
        MRIOptions(data=transform_to_kspace(maps * SERIES[:, None], 2), axes="scyx")
    )
    arrays = problem.compute_arrays()
    agreement = abs((arrays["coil_maps"].conj() * maps).sum(1))
    assert agreement[abs(SERIES) > 0.1].min() > 0.98
    assert MRITask.build_operator(problem.layout, arrays, None).has_independent_frames


@pytest.mark.parametrize("delays", [[[0.4, 0.1], [0.1, -0.3]], [[0, 0], [0, 0]]])
def test_gradient_delays_are_corrected_only_if_the_data_show_them(delays):
    nominal = RADIAL.trajectory
    directions = (nominal[:, 1:2] - nominal[:, :1]) * 2
    actual = nominal + directions @ np.array(delays, np.float32)
    samples = transform_to_samples(MAPS * IMAGE, actual)
    samples += 0.02 * draw_white_noise(samples.shape, np.random.default_rng(0))
    keys = {"data": samples, "trajectory": nominal}
    corrected = MRITask.read_problem(MRIOptions(**keys)).scan.trajectory
    np.testing.assert_allclose(corrected, actual, atol=0.02 * np.any(delays))
    unchanged = MRITask.read_problem(MRIOptions(**keys, correct_delays=False)).scan.trajectory
    np.testing.assert_array_equal(unchanged, nominal)


def test_few_spokes_give_accurate_maps():
    scan = simulate_scan("radial", IMAGE, "radial", 3.2, coils=8)
    maps, images = estimate_coil_maps(scan)[0], scan.maps * IMAGE
    assert norm(images - maps * (maps.conj() * images).sum(0)) < 0.015 * norm(images)


@pytest.mark.usefixtures("skip_figures")
def test_study_reports_nrmse_and_the_error_of_each_slice():
    images = SERIES[:2] * np.array([1, 0.3], np.float32)[:, None, None]
    kspace = [simulate_scan("", image, "variable_density", 3, 0.002).kspace[0] for image in images]
    study = fieldbound.estimate_error(np.array(kspace), axes="syx", truth=images, out="study")
    rung, peak = study.rung(), study.summary["peak"]
    estimate, error = rung["estimate"], np.load(study.path / rung["prediction"]) - images
    is_anatomy = ~np.isnan(np.load(study.path / study.summary["scan"]["anatomy"])[..., 0])
    assert is_anatomy[:, 16, 16].all()
    assert not is_anatomy[:, 0, 0].any()
    nrmse = norm(error[is_anatomy]) / norm(images[is_anatomy])
    assert rung["actual_nrmse"] == pytest.approx(nrmse, rel=1e-4)
    assert estimate["nrmse"] == pytest.approx(nrmse, rel=0.5)
    assert estimate["nrmse_low"] < estimate["nrmse"] < estimate["nrmse_high"]
    expected = [compute_psnr(norm(frame), frame.size, peak) for frame in error]
    assert rung["actual_view_psnr"] == pytest.approx(expected, abs=0.01)
    assert norm(estimate["view_l2"]) == pytest.approx(estimate["l2"], rel=1e-3)
    assert estimate["view_psnr"][1] > estimate["view_psnr"][0] + 3
    assert "PSNR of each slice" in (study.path / "report.html").read_text()
    answer, notes = repr(study).split("\nNotes: ")
    assert answer.count(". ") + 1 == 5
    assert "The scan has 1 coil" in notes
    assert study.summary["scan"]["maps"] == "inputs/coil_maps.npy"
    assert np.load(study.path / "inputs/coil_maps.npy").shape[-2:] == IMAGE.shape


@pytest.mark.usefixtures("skip_figures")
def test_dim_slice_keeps_the_error_of_its_noise():
    images = SERIES[:2] * np.array([1, 0.1], np.float32)[:, None, None]
    kspace = transform_to_kspace(images[:, None] * MAPS, 2)
    kspace += 0.02 * draw_white_noise(kspace.shape, np.random.default_rng(0))
    kspace *= (np.arange(32) % 2 == 0)[:, None] | (abs(np.arange(32) - 16) < 4)[:, None]
    study = fieldbound.estimate_error(kspace, axes="scyx", maps=np.stack([MAPS] * 2))
    errors = norm(study.array("prediction") - images, axis=(1, 2))
    bright, dim = study.rung()["estimate"]["view_l2"] / errors
    assert dim / bright == pytest.approx(1, abs=0.25)
