"""Intervals where the simulation differs from the real scan, and the weighting of sources."""

import math

import numpy as np
import pytest
import skimage
import torch

from fieldbound.inverse.bootstrap import estimate_errors
from fieldbound.inverse.calibrate import SCORE_KINDS, build_calibration
from fieldbound.inverse.calibration import Scores, load_default_calibration
from fieldbound.inverse.correction import (
    INTERACTION_FEATURES,
    LOG_GAIN_RANGE,
    MIN_DEVIATION,
    Correction,
)
from fieldbound.inverse.intervals import compute_error_interval
from fieldbound.inverse.matching import combine_spreads, propagate_spread
from fieldbound.inverse.operators.blur import Blur, build_gaussian_kernel
from fieldbound.inverse.operators.cartesian import CartesianSense

SIZE = 48
ROWS = torch.arange(SIZE)[:, None] - SIZE // 2
PARTIAL_FOURIER = CartesianSense((ROWS > -SIZE / 8).expand(SIZE, SIZE))
REGULAR_LINES = CartesianSense(((ROWS % 3 == 0) | (ROWS.abs() < 5)).expand(SIZE, SIZE))
BLUR = Blur((SIZE, SIZE), build_gaussian_kernel(1.5, 2))


def resize_image(array):
    return torch.tensor(skimage.transform.resize(array, (SIZE, SIZE))).float()


def create_disks():
    image = torch.zeros(SIZE, SIZE)
    for row, column, radius, value in (0, 0, 19, 0.4), (-6, 3, 7, 1.0), (9, -5, 4, 0.1):
        image[(ROWS - row) ** 2 + (ROWS.T - column) ** 2 < radius**2] = value
    return image


def estimate_scan(truth, operator, noise_std):
    noise = noise_std * operator.sample_noise(torch.Generator().manual_seed(7))
    return estimate_errors(operator(truth) + noise, operator, {"ours": None})


@pytest.mark.parametrize(
    ("truth", "operator"),
    [(create_disks(), PARTIAL_FOURIER), (resize_image(skimage.data.shepp_logan_phantom()), BLUR)],
    ids=["disks", "blur"],
)
def test_interval_covers_the_error_of_a_phantom(truth, operator):
    estimate = estimate_scan(truth, operator, 0.005).estimates["ours"]
    interval = compute_error_interval(estimate.score, load_default_calibration(), 0.9)
    assert interval.low < (estimate.image - truth).norm() < interval.high


def test_deblurring_an_interpolated_image_is_not_overestimated():
    coarse = skimage.transform.resize(skimage.data.astronaut()[..., 1], (32, 32))
    truth = torch.tensor(skimage.transform.resize(coarse, (64, 64), order=3)).float()
    operator = Blur(truth.shape, build_gaussian_kernel(1.2, 2))
    estimate = estimate_scan(truth, operator, 0.004).estimates["ours"]
    assert abs(20 * math.log10(estimate.l2 / (estimate.image - truth).norm())) < 2


@pytest.mark.parametrize("noise_std", [0, 0.003])
def test_noise_range_holds_the_truth_without_redundancy(noise_std):
    noise = estimate_scan(resize_image(skimage.data.camera()), REGULAR_LINES, noise_std).noise
    assert noise.low <= noise_std <= noise.high


def test_correction_multiplies_features_and_limits_the_gain():
    features = dict.fromkeys(INTERACTION_FEATURES, np.array([0.0, -0.5, 100.0]))
    features |= {"one": np.ones(3), "first": np.array([1.0, 2.0, 1.0])}
    correction = Correction({}, {"first": [0, math.log(2), 0, 0]}, {})
    errors = correction.correct_errors(np.array([1.0, 4.0, 1.0]), features)
    np.testing.assert_allclose(errors, [1, 2, math.exp(LOG_GAIN_RANGE[1])])


def test_spread_grows_with_the_distance_from_the_tuning_scans():
    correction = Correction({"first": [1.0, 2.0]}, {}, {"first": [0, 1]})
    typical, unusual = (
        correction.compute_spread_db(np.ones(2), {"first": np.array(values)})
        for values in ([1.0, 1.0], [-3.0, 5.0])
    )
    assert (typical, unusual) == pytest.approx((MIN_DEVIATION, MIN_DEVIATION + 2))


def test_small_uncertain_term_widens_the_spread_of_a_sum():
    assert combine_spreads([1.0, 0.0], [0.5, 5.0]) == pytest.approx(0.5)
    assert combine_spreads([0.9, 0.1], [0.0, 5.0]) == pytest.approx(5 * math.log10(1.9))


def test_uncertain_reference_widens_the_interval_of_a_distant_method():
    energies = {"error": 21.0, "reference_error": 1.0, "distance": 20.0}
    assert propagate_spread(0.5, **energies) == pytest.approx(0.05)
    assert propagate_spread(10, **energies) == pytest.approx(5 * math.log10(120 / 21))


def test_source_with_many_cases_counts_once():
    sources = [*"abc", *100 * "d"]
    cases = [{kind: [score] for kind in SCORE_KINDS} for score in (2.0, 3.0, 4.0, *100 * [1.0])]
    scores = build_calibration(cases, sources).error
    assert (scores.count, scores.source_count) == (103, 4)
    assert [scores.compute_quantile(level) for level in (0.2, 0.6, 0.8)] == [1, 3, 4]


def test_quantile_is_extrapolated_above_the_level_that_the_sources_certify():
    scores = Scores.from_sources([100 * [1.0]])
    assert scores.compute_quantile(0.5) == 1
    assert scores.compute_quantile(0.75) == pytest.approx(2)
