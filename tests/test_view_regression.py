"""The view regression against simulated views whose errors are known."""

from dataclasses import replace

import numpy as np
import pytest

from fieldbound.tasks.nerf.rendered_views import (
    ANGLE,
    CHANNEL_COUNT,
    COLOR,
    MAX_ANGLE,
    OPACITY,
    RenderedViews,
)
from fieldbound.tasks.nerf.view_estimate import SceneEstimator

#: The true error is this multiple of the difference from the reprojected color, plus noise.
DIFFERENCE_WEIGHT, NOISE_STD = 0.6, 0.01


def simulate_views(rng, view_count, size, view_std_db=0.0, min_difference=0.015):
    """Return views of unequal quality, and their true images."""
    shape = (view_count, size, size, 3)
    rendered = rng.uniform(0.4, 0.6, shape).astype(np.float32)
    differences = rng.normal(0, rng.uniform(min_difference, 0.03, (view_count, 1, 1, 1)), shape)
    reprojection = np.zeros((*shape[:3], CHANNEL_COUNT), np.float32)
    reprojection[..., COLOR] = rendered + differences
    reprojection[..., ANGLE], reprojection[..., OPACITY] = rng.uniform(0, 20, shape[:3]), 1
    gains = 10 ** (rng.normal(0, view_std_db, (view_count, 1, 1, 1)) / 20)
    images = rendered + gains * rng.normal(DIFFERENCE_WEIGHT * differences, NOISE_STD)
    return RenderedViews(rendered, rendered, reprojection), images.astype(np.float32)


def compute_view_psnr(views, images):
    return -10 * np.log10(np.square(views.rendered - images).mean((1, 2, 3)))


def test_regression_predicts_each_view():
    rng = np.random.default_rng(0)
    estimator = SceneEstimator(*simulate_views(rng, 6, 48), has_background=False)
    views, images = simulate_views(rng, 6, 48)
    estimate, error_map, error_band = estimator.estimate_error(views, 0.9)
    errors, expected = np.abs(views.rendered - images), compute_view_psnr(views, images)
    assert np.ptp(expected) > 2
    assert estimate.view_psnr == pytest.approx(expected, abs=0.35)
    assert error_map.mean() == pytest.approx(errors.mean(), rel=0.03)
    assert (errors < error_band).mean() == pytest.approx(0.93, abs=0.015)


def test_floater_counts_in_full_although_no_held_out_view_has_one():
    rng = np.random.default_rng(0)
    estimator = SceneEstimator(*simulate_views(rng, 6, 48, min_difference=0.03), False)
    views, images = simulate_views(rng, 2, 48)
    views.rendered[:, 10:22, 10:22] += 0.3
    views.reprojection[1, 5:27, 5:27, ANGLE] = MAX_ANGLE  # No training image contradicts this one.
    estimate, *_ = estimator.estimate_error(views, 0.9)
    expected = compute_view_psnr(views, images)
    assert estimate.view_psnr[0] == pytest.approx(expected[0], abs=0.5)
    assert estimate.view_psnr[1] > expected[1] + 1


def test_intervals_have_nominal_coverage():
    rng, view_hits, total_hits = np.random.default_rng(0), [], []
    for _ in range(30):
        estimator = SceneEstimator(*simulate_views(rng, 8, 8, 0.8), has_background=False)
        views, images = simulate_views(rng, 8, 8, 0.8)
        estimate, *_ = estimator.estimate_error(views, 0.9)
        true_psnr = compute_view_psnr(views, images)
        view_hits.append(
            (estimate.view_psnr_low < true_psnr) & (true_psnr < estimate.view_psnr_high)
        )
        total_hits.append(estimate.low < np.linalg.norm(views.rendered - images) < estimate.high)
    assert 0.83 < np.mean(view_hits) < 0.96
    assert np.mean(total_hits) > 0.8


def test_masked_pixels_are_excluded_from_regression_and_estimate():
    views, images = simulate_views(np.random.default_rng(0), 6, 32)
    expected, *_ = SceneEstimator(views, images, True).estimate_error(views, 0.9)
    masks = np.ones(images.shape[:3], bool)
    masks[:, :16], images[:, :16] = False, 5
    views = replace(views, masks=masks)
    estimator = SceneEstimator(views, images, True)
    estimate, *_ = estimator.estimate_error(views, 0.9)
    assert estimator.regression.color_variance == pytest.approx(images[masks].var(0), rel=1e-3)
    assert estimate.l2 == pytest.approx(expected.l2 / np.sqrt(2), rel=0.03)
    assert estimate.view_psnr == pytest.approx(expected.view_psnr, abs=0.3)
    assert estimate.held_out_psnr == pytest.approx(expected.held_out_psnr, abs=0.3)


def test_view_psnr_uses_peak():
    views, images = simulate_views(np.random.default_rng(0), 6, 32)
    estimate, *_ = SceneEstimator(views, images, False, peak=10).estimate_error(views, 0.9)
    assert estimate.view_psnr == pytest.approx(compute_view_psnr(views, images) + 20, abs=0.5)


def test_fault_of_only_the_test_views_lies_in_their_intervals():
    rng = np.random.default_rng(0)

    def simulate_accurate_model(view_count):
        views, _ = simulate_views(rng, view_count, 32, min_difference=0.03)
        return views, views.rendered + rng.normal(0, 0.002, views.rendered.shape).astype(np.float32)

    estimator = SceneEstimator(*simulate_accurate_model(6), has_background=False)
    views, images = simulate_accurate_model(3)
    views.rendered[:] += rng.normal(0, 0.025, images.shape)
    estimate, *_ = estimator.estimate_error(views, 0.9)
    expected = compute_view_psnr(views, images)
    assert estimate.view_psnr == pytest.approx(expected, abs=2)
    assert (estimate.view_psnr_low < expected).all()
