"""Inputs for which `estimate_error` could give a confident wrong number."""

import numpy as np
import pytest
import skimage
from scipy.ndimage import gaussian_filter

import fieldbound
from fieldbound.data.load import load_signal

pytestmark = pytest.mark.usefixtures("skip_figures")

IMAGE = load_signal("picture", 48).values[..., 0]
NOISY = IMAGE + 0.05 * np.random.default_rng(0).standard_normal(IMAGE.shape)


def smooth_measured(measurements, operator, std=0.7):
    weights = gaussian_filter(operator.mask.numpy().astype(float), std)
    return gaussian_filter(measurements.numpy(), std) / np.maximum(weights, 1e-6)


def smooth_all(measurements, operator):
    return gaussian_filter(measurements.numpy(), 0.7)


def test_methods_with_equal_images_are_not_ranked_apart():
    study = fieldbound.estimate_error(NOISY, [smooth_measured, smooth_all], "denoise", noise=0.05)
    (pair,) = study.summary["ranking"]
    assert pair["gain_db"] < 0.01
    assert pair["low"] < 0 < pair["high"]


def test_weight_search_passes_a_spurious_local_minimum():
    truth = np.sin(np.arange(501) / 20)
    noisy = truth + 0.1 * np.random.default_rng(2).standard_normal(501)
    (rung,) = fieldbound.estimate_error(noisy, task="denoise", truth=truth).rungs
    assert rung["actual"] < 0.7 * np.linalg.norm(noisy - truth)


def test_initial_image_from_the_full_data_is_rejected():
    mask = np.random.default_rng(1).random(IMAGE.shape) < 0.5
    initial = gaussian_filter(IMAGE * mask, 1) / gaussian_filter(mask.astype(float), 1)

    def diffuse_image(measurements, operator):
        image = initial
        for _ in range(2):
            image = np.where(operator.mask, measurements, gaussian_filter(image, 0.5))
        return image

    with pytest.raises(fieldbound.InputError, match="including its initial image"):
        fieldbound.estimate_error(IMAGE * mask, diffuse_image, "inpaint", mask=mask)


def test_parts_of_superresolution_match_the_exact_projections():
    def average_blocks(values):
        return values.reshape(12, 4, 12, 4).mean((1, 3))

    noisy = average_blocks(IMAGE) + 0.05 * np.random.default_rng(0).standard_normal((12, 12))
    study = fieldbound.estimate_error(noisy, task="superresolve", factor=4, noise=0.05)
    estimate, error = study.rungs[0]["estimate"], study.array("prediction") - IMAGE
    measured_fraction = 4 * np.linalg.norm(average_blocks(error)) / np.linalg.norm(error)
    assert estimate["noise"] / estimate["l2"] == pytest.approx(measured_fraction, abs=0.25)


def test_peak_does_not_depend_on_the_method():
    studies = [fieldbound.estimate_error(NOISY, m, "denoise") for m in (None, smooth_all)]
    assert studies[0].summary["peak"] == studies[1].summary["peak"]


@pytest.mark.parametrize(("noise", "message"), [(0.1**2, "times lower"), (25.5, "times higher")])
def test_noise_in_other_units_is_rejected(noise, message):
    noisy = IMAGE + 2 * (NOISY - IMAGE)
    with pytest.raises(fieldbound.InputError, match=message):
        fieldbound.estimate_error(noisy, task="denoise", noise=noise)


def test_interval_includes_the_case_that_texture_is_not_noise():
    grass = skimage.transform.resize(skimage.data.grass(), (48, 48), anti_aliasing=True)
    (rung,) = fieldbound.estimate_error(grass, task="denoise", truth=grass).rungs
    assert rung["estimate"]["l2"] > 2 * rung["actual"]
    assert rung["estimate"]["low"] == pytest.approx(rung["actual"], rel=0.01)
