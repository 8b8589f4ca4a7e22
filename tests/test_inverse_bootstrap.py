import math

import numpy as np
import pytest
import scipy.ndimage
import skimage
import torch

from fieldbound.errors import InputError
from fieldbound.inverse.bootstrap import estimate_errors
from fieldbound.inverse.calibrate import build_calibration, compute_scores
from fieldbound.inverse.calibration import Calibration, Scores, load_default_calibration
from fieldbound.inverse.intervals import (
    compute_difference_interval,
    compute_error_band,
    compute_error_interval,
)
from fieldbound.inverse.operators.cartesian import CartesianSense
from fieldbound.inverse.operators.downsampling import Downsampling
from fieldbound.inverse.operators.external import CallableOperator
from fieldbound.inverse.operators.identity import MaskedIdentity
from fieldbound.inverse.operators.parallel_beam import ParallelBeam
from fieldbound.inverse.reconstructors import TikhonovReconstructor
from fieldbound.inverse.results import compute_error_ratio_db
from fieldbound.inverse.selection import select_reconstructor
from fieldbound.inverse.simulation import count_surrogates

SIZE, NOISE_STD = 48, 0.01
CALIBRATION = load_default_calibration()


def resize(array, shape):
    return torch.tensor(skimage.transform.resize(array, shape, anti_aliasing=True)).float()


def sample_uniform(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(3))


def measure(operator, truth, noise_std=NOISE_STD):
    return operator(truth) + noise_std * operator.sample_noise(torch.Generator().manual_seed(7))


def compute_interval(estimate, region=None):
    return compute_error_interval(estimate.score, CALIBRATION, 0.9, region)


def compare_methods(result, *names):
    ratio_db = compute_error_ratio_db(*(result.estimates[name] for name in names))
    return compute_difference_interval(
        ratio_db, result.difference_spreads_db[names], CALIBRATION, 0.9
    )


def assert_covers(estimate, truth, max_miss_db=1.5):
    true_error = float((estimate.image - truth).norm())
    assert compute_interval(estimate).low < true_error < compute_interval(estimate).high
    assert abs(20 * math.log10(estimate.l2 / true_error)) < max_miss_db


TRUTH = resize(skimage.data.camera(), (SIZE, SIZE))
OFFSETS = (torch.arange(SIZE) - SIZE // 2).float()
OPERATOR = CartesianSense(
    (sample_uniform(SIZE, SIZE) < 0.4) | (OFFSETS[:, None].hypot(OFFSETS) < 5)
)
MEASUREMENTS = measure(OPERATOR, TRUTH)
SPARSE = select_reconstructor(MEASUREMENTS, OPERATOR, 0.002)


def fill_zeros(measurements, operator):
    return operator.adjoint(measurements).numpy()


def reconstruct_with_prior(measurements, operator):
    """Use an earlier scan of the same subject, which no simulation from our image can reward."""
    prior = TRUTH + 0.03 * (sample_uniform(SIZE, SIZE) - 0.5)
    return prior + operator.adjoint(measurements - operator(prior))


@pytest.fixture(scope="module")
def result():
    methods = {
        "ours": None,
        "zero_filled": fill_zeros,
        "smooth": TikhonovReconstructor(3.0),
        "prior": reconstruct_with_prior,
    }
    return estimate_errors(MEASUREMENTS, OPERATOR, methods)


@pytest.mark.parametrize("name", ["ours", "zero_filled", "smooth"])
def test_interval_covers_the_true_error(result, name):
    estimate = result.estimates[name]
    assert_covers(estimate, TRUTH)
    assert estimate.call_count <= 30
    error = (estimate.image - TRUTH).abs().numpy()
    error_band = compute_error_band(estimate.error_map.numpy(), CALIBRATION)
    assert (error < error_band).mean() > 0.85
    assert (error < error_band / 2).mean() < 0.85


def test_methods_are_ranked_including_one_better_than_ours(result):
    assert compare_methods(result, "ours", "zero_filled").high < 0
    assert compare_methods(result, "zero_filled", "ours").low > 0
    assert compare_methods(result, "prior", "ours").high < -2


def test_region_interval_covers_the_true_error(result):
    estimate, region = result.estimates["ours"], np.zeros((SIZE, SIZE), bool)
    region[10:34, 12:36] = True
    interval = compute_interval(estimate, (estimate.error_map.numpy(), region))
    assert interval.low < (estimate.image - TRUTH)[region].norm() < interval.high


def test_derived_image_is_scored_from_the_shared_simulation(result):
    ours = result.estimates["ours"]
    blurred = scipy.ndimage.gaussian_filter(ours.image.numpy(), 1.0)
    assert_covers(result.estimate_image_error(blurred), TRUTH)
    improved = result.estimate_image_error(
        (ours.image + TRUTH) / 2, {0: (result.fold_images[0] + TRUTH) / 2}
    )
    assert improved.l2 < 0.75 * ours.l2


@pytest.mark.parametrize("scale", [1e-6, 1e13])
def test_results_scale_with_the_units(result, scale):
    scaled = estimate_errors(scale * MEASUREMENTS, OPERATOR, {"ours": None})
    expected, actual = (compute_interval(item.estimates["ours"]) for item in (result, scaled))
    np.testing.assert_allclose(np.divide(actual, scale), expected, rtol=0.02)
    assert scaled.noise.std / scale == pytest.approx(result.noise.std, rel=0.02)


@pytest.mark.parametrize("noise_std", [0.01, 0.1])
def test_split_matches_the_error_at_unsampled_frequencies(noise_std):
    measurements = measure(OPERATOR, TRUTH, noise_std)
    estimate = estimate_errors(measurements, OPERATOR, {"m": fill_zeros}, noise_std).estimates["m"]
    error = estimate.image - TRUTH
    expected = float(OPERATOR(error).norm() ** 2 / error.norm() ** 2)
    assert 1 - estimate.unmeasured_fraction == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("noise_std", [0.02, 0.6])
def test_split_matches_the_exact_null_space_in_ct(noise_std):
    truth, operator = (
        resize(skimage.data.camera(), (24, 24)),
        ParallelBeam((24, 24), np.arange(9) * np.pi / 9),
    )
    measurements = measure(operator, truth, noise_std)
    estimate = estimate_errors(
        measurements, operator, {"m": TikhonovReconstructor()}, noise_std
    ).estimates["m"]
    matrix = operator.A(torch.eye(24**2).view(-1, 24, 24)).flatten(1).T.double()
    error = (estimate.image - truth).flatten().double()
    unmeasured = error - torch.linalg.pinv(matrix, rtol=0.005) @ (matrix @ error)
    expected = float(unmeasured.norm() / error.norm()) ** 2
    assert estimate.unmeasured_fraction == pytest.approx(expected, abs=0.15)


def test_error_map_is_highest_in_a_hole():
    mask = torch.ones(SIZE, SIZE, dtype=torch.bool)
    mask[14:26, 20:32] = False
    operator = MaskedIdentity((SIZE, SIZE), mask)
    estimate = estimate_errors(measure(operator, TRUTH), operator, {"ours": None}).estimates["ours"]
    assert estimate.error_map[~mask].mean() > 3 * estimate.error_map[mask].mean()
    assert estimate.unmeasured_fraction > 0.8
    assert (
        compute_interval(estimate).low
        < (estimate.image - TRUTH).norm()
        < compute_interval(estimate).high
    )


COLOR = resize(skimage.data.chelsea(), (32, 40))
VOLUME = torch.tensor(scipy.ndimage.gaussian_filter(sample_uniform(12, 14, 16).numpy() - 0.5, 1.2))


@pytest.mark.parametrize(
    ("truth", "operator"),
    [
        (
            resize(skimage.data.camera(), (8, 256))[3],
            MaskedIdentity((256,), sample_uniform(256) < 0.7),
        ),
        (COLOR, Downsampling(COLOR.shape, 2, channel_axis=-1)),
        (10 * VOLUME, CartesianSense(sample_uniform(12, 14, 16) < 0.6)),
        (TRUTH, CallableOperator(lambda image: 50 * (image[::2] + image[1::2]), (SIZE, SIZE))),
    ],
    ids=["1d", "channels", "3d", "callable"],
)
def test_estimate_is_close_for_each_layout(truth, operator):
    estimate = estimate_errors(measure(operator, truth), operator, {"ours": None}).estimates["ours"]
    assert 0.6 < estimate.l2 / (estimate.image - truth).norm() < 1.6


def test_denoiser_without_a_mask_is_scored():
    operator = MaskedIdentity((SIZE, SIZE))
    methods = {"tv": lambda y, _: skimage.restoration.denoise_tv_chambolle(y.numpy(), 0.05)}
    result = estimate_errors(measure(operator, TRUTH, 0.08), operator, methods, 0.08)
    assert_covers(result.estimates["tv"], TRUTH, max_miss_db=3)


def normalize_output(measurements, operator):
    image = operator.adjoint(measurements)
    return image / image.abs().max()


def close_over_data(measurements, operator):
    return operator.adjoint(MEASUREMENTS) * measurements.abs().max() / MEASUREMENTS.abs().max()


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (lambda y, operator: 1 / 0, "raised ZeroDivisionError"),
        (lambda y, operator: operator.adjoint(y) * math.nan, "NaN"),
        (lambda y, operator: operator.adjoint(y)[1:], r"shape \(48, 48\); got \(47, 48\)"),
        (lambda y, operator: None, "tensor or an array"),
        (lambda y, operator: 255 * operator.adjoint(y), "rescales its output"),
        (lambda y, operator: 0.5 * operator.adjoint(y), "rescales its output"),
        (normalize_output, "rescales its output"),
        (lambda y, operator: torch.ones(SIZE, SIZE), "ignores its arguments"),
        (lambda y, operator: operator.adjoint(MEASUREMENTS), "held-out mask"),
        (close_over_data, "held-out mask"),
        (lambda y, operator: SPARSE(y, OPERATOR), "treats held-out entries as measured zeros"),
        (TRUTH, "finished image"),
    ],
)
def test_faulty_method_raises_input_error(method, message):
    with pytest.raises(InputError, match=message):
        estimate_errors(MEASUREMENTS, OPERATOR, {"faulty": method})


def test_conformal_quantile_has_the_finite_sample_rank():
    scores = Scores.from_sources([score] for score in range(1, 20))
    assert scores.compute_quantile(0.9) == 18
    assert scores.compute_quantile(0.95) == 19
    assert scores.compute_quantile(0.96) == math.inf
    assert Scores.from_sources([score] for score in range(1, 1001)).compute_quantile(0.9) == 901


def test_own_calibration_is_stored_and_limits_the_level(result):
    stored = build_calibration([compute_scores(result, TRUTH)], ["camera"]).to_json()
    calibration, score = Calibration.from_json(stored), result.estimates["ours"].score
    assert calibration.error.count == 4
    assert compute_error_interval(score, calibration, 0.5).value == score.l2
    assert "4 cases" in compute_error_interval(score, calibration, 0.9).reason


@pytest.mark.parametrize(
    ("shape", "coil_count", "expected"),
    [((128, 128), 2, (6, 2)), ((128, 256), 2, (4, 1)), ((128, 256), 1, (6, 2))],
)
def test_only_large_slices_with_several_coils_have_fewer_surrogates(shape, coil_count, expected):
    operator = CartesianSense(torch.ones(shape), torch.ones(coil_count, *shape))
    assert count_surrogates(operator, 4) == expected


def test_one_surrogate_for_each_fold_estimates_the_error(monkeypatch):
    monkeypatch.setattr("fieldbound.inverse.simulation.LARGE_SLICE_SIZE", SIZE**2)
    truth = resize(skimage.data.camera(), (SIZE, SIZE)).to(torch.complex64)
    offsets = torch.arange(SIZE) - SIZE // 2
    mask = ((offsets % 3 == 0) | (offsets.abs() < 4))[:, None].expand(SIZE, SIZE)
    maps = torch.exp(1j * torch.arange(4.0)[:, None, None] * math.tau * offsets[:, None] / SIZE) / 2
    operator = CartesianSense(mask, maps.expand(4, SIZE, SIZE))
    result = estimate_errors(
        measure(operator, truth), operator, {"linear": TikhonovReconstructor()}
    )
    assert result.to_arrays()["fold_indices"].tolist() == [[0], [1], [2], [3]]
    estimate = result.estimates["linear"]
    assert estimate.l2 == pytest.approx(float((estimate.image - truth).norm()), rel=0.2)
