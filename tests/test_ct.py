"""The CT task: its readers, its center of rotation and its studies."""

import h5py
import numpy as np
import pytest
import tifffile
import torch
from skimage.data import shepp_logan_phantom
from skimage.transform import radon, resize

import fieldbound
from fieldbound.tasks.ct.center import find_center
from fieldbound.tasks.ct.options import CTOptions
from fieldbound.tasks.ct.task import CTTask

ANGLES = np.arange(24) * np.pi / 24
#: Each Gaussian's row, column and standard deviation, in pixels from the rotation axis.
GAUSSIANS = [(3, -5, 2.5), (-6, 2, 1.5), (0, 4, 3.0)]


def project_gaussians(center=23.5, angles=ANGLES, detector_count=48, scale=1):
    sinogram = 0
    for row, column, std in np.multiply(GAUSSIANS, scale):
        positions = center + column * np.cos(angles) - row * np.sin(angles)
        offsets = np.arange(detector_count) - positions[:, None]
        sinogram = sinogram + 0.5 * np.exp(-(offsets**2) / (2 * std**2))
    return sinogram


def read_problem(data=None, **keys):
    return CTTask.read_problem(CTOptions(data=data, **keys))


def write_data_exchange(sinograms, theta, units, order=(0, 1, 2), has_flats=True):
    beam = np.random.default_rng(0).uniform(900, 1100, sinograms.shape[1:])
    arrays = {"data": 50 + beam * np.exp(-sinograms), "data_dark": np.full((2, *beam.shape), 50)}
    if has_flats:
        arrays["data_white"] = 50 + np.stack([beam - 5, beam + 5])
    with h5py.File("scan.h5", "w") as file:
        for name, array in arrays.items():
            file[f"exchange/{name}"] = array.transpose(order)
            file[f"exchange/{name}"].attrs["axes"] = ":".join(("theta", "y", "x")[i] for i in order)
        file["exchange/theta"] = theta
        if units:
            file["exchange/theta"].attrs["units"] = np.bytes_(units)
    return "scan.h5"


@pytest.mark.parametrize(
    ("units", "order"), [("degrees", (0, 1, 2)), ("rad", (1, 0, 2)), (None, (0, 1, 2))]
)
def test_data_exchange_gives_line_integrals_and_geometry(units, order):
    angles = ANGLES + 0.3
    sinogram = project_gaussians(26.3, angles)
    theta = angles if units == "rad" else np.rad2deg(angles)
    path = write_data_exchange(np.stack([sinogram / 2, sinogram], 1), theta, units, order)
    problem = read_problem(path, slice=1, view_step=3)
    np.testing.assert_allclose(problem.measurements, sinogram[::3], atol=1e-5)
    np.testing.assert_allclose(problem.operator_arrays["angles"], angles[::3])
    assert problem.metadata.center == pytest.approx(26.3, abs=0.1)
    assert problem.layout.shape == (48, 48)
    assert read_problem(path, shape=[20, 30]).layout.shape == (2, 20, 30)


def test_tiff_with_flats_leaves_a_dead_detector_unmeasured():
    sinogram, flat = project_gaussians(), np.full((3, 48), 60000, np.uint16)
    intensities = np.round(60000 * np.exp(-sinogram)).astype(np.uint16)
    flat[:, 20] = intensities[:, 20] = 0
    tifffile.imwrite("scan.tif", intensities)
    tifffile.imwrite("flat.tif", flat)
    problem = read_problem("scan.tif", flats="flat.tif")
    mask = problem.operator_arrays["mask"]
    assert (mask == (np.arange(48) != 20)).all()
    np.testing.assert_allclose(problem.measurements, sinogram * mask, atol=1e-4)
    assert problem.metadata.center == 23.5


@pytest.mark.parametrize("center", [23.5, 24, 20.25, 27])
def test_center_is_estimated_under_noise_and_a_background(center):
    noise = np.random.default_rng(0).normal(0.02, 0.005, (24, 48))
    estimated_center, is_determined = find_center(
        (project_gaussians(center) + noise)[:, None], ANGLES
    )
    assert is_determined
    assert estimated_center == pytest.approx(center, abs=0 if center in (23.5, 24) else 0.2)


def test_center_of_a_truncated_scan_needs_opposite_views():
    angles = np.arange(180) * np.pi / 180
    sinogram = project_gaussians(27, angles, scale=5)[:, None]
    assert find_center(sinogram, angles)[0] == pytest.approx(27, abs=0.5)
    problem = read_problem(sinogram[::10], minus_log=False)
    assert abs(problem.metadata.center - 23.75) == 0.25
    assert "center=" in problem.notes[0]


@pytest.mark.parametrize(("length", "circle"), [(32, True), (33, True), (32, False)])
def test_operator_matches_scikit_image(length, circle):
    image = resize(shepp_logan_phantom(), (length, length), anti_aliasing=True)
    image[np.hypot(*(np.indices(image.shape) - length // 2)) > length // 2] = 0
    sinogram = radon(image, np.rad2deg(ANGLES), circle=circle).T
    problem = read_problem(sinogram, shape=None if circle else [length, length])
    operator = CTTask.build_operator(problem.layout, problem.operator_arrays, None)
    image = torch.tensor(image, dtype=torch.float32)
    projected = operator(image)
    assert np.linalg.norm(projected.numpy() - sinogram) < 0.03 * np.linalg.norm(sinogram)
    normal = operator.build_normal_operator()(image)
    torch.testing.assert_close(normal, operator.adjoint(projected))
    assert float((normal * image).sum()) == pytest.approx(float(projected.square().sum()), rel=1e-4)


def test_only_a_missing_wedge_extrapolates():
    assert not read_problem(project_gaussians()).metadata.extrapolates
    assert read_problem(project_gaussians()[:16], angles=ANGLES[:16]).metadata.extrapolates


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"angles": np.rad2deg(ANGLES)}, "deg2rad"),
        ({"angles": ANGLES[1:]}, "each of the 24 views"),
        ({"data": np.exp(-project_gaussians())}, "minus_log=true"),
        ({"data": np.ones(9)}, r"\(views, detectors\)"),
        ({"flats": np.ones(47)}, "flats must hold frames"),
        ({"slice": 1}, "slice must be"),
        ({"center": 48}, "center must be from 0 to 47"),
        ({"view_step": 12}, "at least 4 views"),
        ({"views": 12}, "views= is for simulate"),
        ({"simulate": True, "center": 3}, "center= is for a measured"),
        ({"data": np.ones((9, 9, 3)), "axes": "yxc", "simulate": True}, "grey=true"),
    ],
)
def test_invalid_scan_is_rejected(keys, expected):
    with pytest.raises(fieldbound.InputError, match=expected):
        read_problem(**{"data": project_gaussians(), **keys})


def test_ambiguous_data_exchange_names_the_key():
    sinograms = project_gaussians()[:, None]
    with pytest.raises(fieldbound.InputError, match="flats=FILE"):
        read_problem(write_data_exchange(sinograms, ANGLES, "rad", has_flats=False))
    with pytest.raises(fieldbound.InputError, match="angles="):
        read_problem(write_data_exchange(sinograms, ANGLES, "degrees"))


def test_simulated_scan_is_reconstructed_and_scored(run_command, skip_figures):
    summary = run_command("estimate", "task=ct", "resolution=32", "views=16")
    (rung,) = summary["rungs"]
    assert summary["operator"]["views"] == 16
    assert rung["actual"] < 0.15 * np.linalg.norm(np.load(f"study/{rung['prediction']}"))
    assert 0.5 < rung["estimate"]["l2"] / rung["actual"] < 2


@pytest.mark.parametrize("center", [23.5, 21.0])
def test_full_turn_requires_angles(center):
    angles = np.arange(48) * np.pi / 24
    with pytest.raises(fieldbound.InputError, match="appear to cover a full turn"):
        read_problem(project_gaussians(center, angles))
    assert read_problem(project_gaussians(center)).metadata.views == 24
