"""Prewhitening, compression and coil maps, and what a user's method sees of them."""

import numpy as np
import pytest
import torch

from fieldbound.data.load import load_signal
from fieldbound.errors import InputError
from fieldbound.inverse.results import ErrorEstimate
from fieldbound.tasks.linear_inverse.images import ImageMapping
from fieldbound.tasks.linear_inverse.methods import resolve_methods
from fieldbound.tasks.linear_inverse.options import MethodOptions
from fieldbound.tasks.mri.coils import simulate_birdcage_maps
from fieldbound.tasks.mri.fourier import transform_to_images, transform_to_kspace
from fieldbound.tasks.mri.options import MRIOptions
from fieldbound.tasks.mri.simulation import draw_white_noise
from fieldbound.tasks.mri.task import MRITask

norm = np.linalg.norm
IMAGE = load_signal("phantom", 64).values.view(np.complex64)[..., 0]
MAPS = simulate_birdcage_maps(8, IMAGE.shape)[::2] * 2**0.5
MAPS /= norm(MAPS, axis=0)
KSPACE = transform_to_kspace(MAPS * IMAGE, 2)
LINES = ((np.arange(64) % 2 == 0) | (abs(np.arange(64) - 32) < 10))[:, None]
MIXING = np.array([[1, 0, 0, 0], [0.9j, 0.4, 0, 0], [0, 0, 2, 0], [0.3, 0, 0.5, 0.5]], np.complex64)


def draw_colored_noise(shape, seed):
    return 0.05 * np.tensordot(MIXING, draw_white_noise(shape, np.random.default_rng(seed)), 1)


NOISY_KSPACE = (KSPACE + draw_colored_noise(KSPACE.shape, 0)) * LINES
NOISE_SCAN = draw_colored_noise((4, 4000), 1)


def prepare_scan(**keys):
    options = MRIOptions(**keys)
    problem = MRITask.read_problem(options)
    arrays = problem.compute_arrays()
    return problem, arrays, MRITask.build_operator(problem.layout, arrays, options)


def compute_whitened_variances(arrays):
    return np.linalg.svd(0.05 * arrays["coil_transform"] @ MIXING, compute_uv=False) ** 2


@pytest.mark.parametrize("noise_scan", [NOISE_SCAN, NOISE_SCAN.T, None])
def test_prewhitening_makes_the_noise_white_at_its_mean_variance(noise_scan):
    problem, arrays, _ = prepare_scan(data=NOISY_KSPACE, noise_scan=noise_scan)
    variance = 0.05**2 * norm(MIXING) ** 2 / 4
    assert problem.metadata.prewhitening == ("data" if noise_scan is None else "noise scan")
    np.testing.assert_allclose(
        compute_whitened_variances(arrays), variance, rtol=0.6 if noise_scan is None else 0.1
    )
    assert problem.noise is None


@pytest.mark.parametrize("noise", [0, 0.05])
def test_white_noise_is_not_prewhitened(noise):
    kspace = KSPACE + noise * draw_white_noise(KSPACE.shape, np.random.default_rng(0))
    assert "coil_transform" not in prepare_scan(data=kspace * LINES)[1]


@pytest.mark.parametrize(("gain", "expected"), [(1, pytest.approx(0.05, rel=0.03)), (2, None)])
def test_noise_scan_gives_the_level_of_one_coil_unless_the_data_contradict_it(gain, expected):
    problem, *_ = prepare_scan(data=NOISY_KSPACE[0], noise_scan=gain * NOISE_SCAN[0])
    assert problem.noise == expected


@pytest.mark.parametrize("phase_range", [0, 1.5])
def test_phase_convention_of_a_method_is_no_error(phase_range):
    problem, arrays, operator = prepare_scan(data=KSPACE)
    measurements = torch.from_numpy(arrays["measurements"])
    image, phase = operator.adjoint(measurements), torch.linspace(0, phase_range, 64)
    options = MethodOptions(method=lambda measurements, operator: image * torch.exp(1j * phase))
    (method,) = resolve_methods(options, problem, operator, arrays).values()
    assert (method(measurements, operator) - image).norm() <= 0.02 * phase_range * image.norm()
    assert ("phase convention" in "".join(problem.notes)) == bool(phase_range)


def test_compression_keeps_the_image_and_its_scale():
    maps = simulate_birdcage_maps(8, IMAGE.shape)
    maps = np.concatenate([maps, 1j * maps[::-1]]) / 2**0.5
    problem, arrays, operator = prepare_scan(data=transform_to_kspace(maps * IMAGE, 2))
    image = problem.layout.from_lattice(arrays["zero_filled"])
    assert operator.measurement_shape == (8, 64, 64)
    assert arrays["coil_maps"].shape == (16, 64, 64)
    assert norm(abs(image) - abs(IMAGE)) < 0.01 * norm(IMAGE)
    assert len(problem.compute_arrays(keeps_all_measurements=True)["measurements"]) == 16


def test_method_gets_the_measured_values_and_an_operator_for_them():
    stored, calls = np.moveaxis(NOISY_KSPACE, 0, -1), []
    keys = {"axes": "yxc", "noise_scan": NOISE_SCAN, "maps": MAPS}
    problem, arrays, operator = prepare_scan(data=stored, **keys)
    options = MethodOptions(method=lambda *arguments: calls.append(arguments) or IMAGE)
    (method,) = resolve_methods(options, problem, operator, arrays).values()
    method(torch.from_numpy(arrays["measurements"]), operator)
    ((measurements, user_operator),) = calls
    np.testing.assert_allclose(measurements, stored, atol=1e-5)
    expected = np.moveaxis(KSPACE * LINES, 0, -1)
    np.testing.assert_allclose(user_operator(torch.from_numpy(IMAGE)), expected, atol=1e-5)
    expected = (MAPS.conj() * transform_to_images(NOISY_KSPACE, 2)).sum(0)
    np.testing.assert_allclose(user_operator.adjoint(measurements), expected, atol=1e-5)
    maps = problem.get_command_arrays(arrays)["maps"]
    np.testing.assert_allclose(maps, np.moveaxis(MAPS, 0, -1), atol=1e-5)


def test_magnitude_method_gets_the_phase_of_the_data():
    problem, arrays, operator = prepare_scan(data=KSPACE, maps=MAPS)
    options = MethodOptions(method=lambda measurements, operator: abs(IMAGE))
    (method,) = resolve_methods(options, problem, operator, arrays).values()
    image = method(torch.from_numpy(arrays["measurements"]), operator).numpy()
    assert norm(image - IMAGE) < 0.2 * norm(abs(IMAGE) - IMAGE)


@pytest.mark.parametrize("has_gain", [False, True])
def test_truth_is_compared_under_the_normalized_maps(has_gain):
    gain = np.linspace(0.2, 0.6, 64, dtype=np.float32)
    keys = {"maps": MAPS * gain, "truth": IMAGE if has_gain else IMAGE / gain}
    problem, *_ = prepare_scan(data=KSPACE * LINES, **keys)
    np.testing.assert_allclose(problem.scan_truth.values, IMAGE, atol=1e-5)
    assert "divided by their root-sum-of-squares" in "".join(problem.notes)


def test_calibration_scan_gives_the_maps_of_a_scan_without_a_center():
    kspace = KSPACE * (np.arange(64) % 2 == 0)[:, None]
    keys = {"data": kspace}
    with pytest.raises(InputError, match="calibration_scan=FILE"):
        prepare_scan(**keys)
    maps = prepare_scan(**keys, calibration_scan=3j * KSPACE[:, 20:44, 18:46])[1]["coil_maps"]
    assert abs((maps.conj() * MAPS).sum(0))[abs(IMAGE) > 0.1].min() > 0.99


def test_separate_calibration_gets_a_second_set_only_if_the_scan_is_folded():
    is_sampled, padded = (np.arange(64) % 2 == 0)[:, None], np.pad(IMAGE[::2, ::2], 16)
    calibration = transform_to_kspace(MAPS * (padded + 0.5), 2)[:, 22:42, 22:42]
    keys = {"calibration_scan": calibration, "image_origin": "center"}
    for image, set_count in ((padded, 1), (padded + 0.5, 2)):
        kspace = transform_to_kspace(MAPS * image, 2) * is_sampled
        assert prepare_scan(data=kspace, **keys)[0].metadata.map_sets == set_count


def test_series_with_four_central_lines_gives_maps():
    rows = np.arange(64) - 32
    is_center = (rows >= -2) & (rows < 2)
    masks = np.array([is_center | ((rows % 6 == start) & (abs(rows) > 3)) for start in (0, 2, 4)])
    kspace = KSPACE * masks[:, None, :, None]
    maps = prepare_scan(data=kspace, axes="tcyx", image_origin="center")[1]["coil_maps"]
    maps = maps.reshape(-1, *MAPS.shape)[0]
    assert np.median(abs((maps.conj() * MAPS).sum(0))[abs(IMAGE) > 0.1]) > 0.995


def test_folded_field_of_view_gets_two_sets_of_maps():
    coil_images = MAPS * IMAGE
    folded = coil_images[:, 12:52].copy()
    folded[:, -12:] += coil_images[:, :12]
    folded[:, :12] += coil_images[:, 52:]
    keys, residuals = {"data": transform_to_kspace(folded, 2), "image_origin": "center"}, []
    for set_count in (1, None):
        problem, arrays, operator = prepare_scan(**keys, map_sets=set_count)
        measurements = torch.from_numpy(arrays["measurements"])
        assert (problem.metadata.model_fault is None) == (set_count is None)
        residuals.append((operator(operator.adjoint(measurements)) - measurements).norm())
    assert operator.shape == (2, 40, 64)
    files = problem.get_command_arrays(arrays)
    assert (files["maps"].shape, files["map_sets"].shape) == ((4, 40, 64), (2, 4, 40, 64))
    assert residuals[1] < 0.1 * residuals[0]
    image = problem.layout.from_lattice(arrays["zero_filled"])
    assert norm(abs(image) - norm(folded, axis=0)) < 0.01 * norm(folded)
    assert prepare_scan(**keys, maps=arrays["coil_maps"])[2].shape == (2, 40, 64)

    options = MethodOptions(method=lambda measurements, operator: image)
    (method,) = resolve_methods(options, problem, operator, arrays).values()
    np.testing.assert_array_equal(method(measurements, operator), [image, 0 * image])


def test_output_of_two_sets_is_invertible_and_has_the_error_of_the_dominant_one():
    mapping = ImageMapping(load_signal("phantom", 64).layout)
    images = torch.from_numpy(np.stack([1 + IMAGE, 0.01 * IMAGE.T]))
    values = torch.from_numpy(mapping.to_lattice(images))
    torch.testing.assert_close(mapping.to_image(2 * values, images), 2 * images)
    fields = dict.fromkeys(ErrorEstimate.__dataclass_fields__, 0.0)
    estimate = ErrorEstimate(
        **fields | {"image": images, "error_map": 0.01 * torch.ones(2, 64, 64)}
    )
    np.testing.assert_allclose(mapping.crop_estimate(estimate).error_map, 0.01, rtol=0.02)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"noise_scan": NOISE_SCAN[:3]}, "an axis of 4 coils"),
        ({"noise_scan": KSPACE}, "only noise"),
        ({"calibration_scan": KSPACE[:3]}, r"the coils and slices \(4,\)"),
        ({"calibration_scan": KSPACE, "maps": MAPS}, "maps= does not apply"),
        ({"virtual_coils": 5}, "from 1 to 4"),
        ({"maps": MAPS, "map_sets": 2}, "needs two sets"),
    ],
)
def test_invalid_coil_keys_are_rejected(keys, message):
    with pytest.raises(InputError, match=message):
        MRITask.read_problem(MRIOptions(data=NOISY_KSPACE, **keys))
