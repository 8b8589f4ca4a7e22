"""Noise that is not white and Gaussian, and images that the simulation cannot reproduce."""

import math

import numpy as np
import pytest
import skimage
import torch
from scipy import ndimage

import fieldbound
from fieldbound.inverse.bootstrap import BootstrapResult, estimate_errors
from fieldbound.inverse.calibration import load_default_calibration
from fieldbound.inverse.intervals import ErrorScore, compute_error_interval
from fieldbound.inverse.operators.blur import Blur, build_gaussian_kernel
from fieldbound.inverse.operators.downsampling import Downsampling
from fieldbound.inverse.operators.identity import MaskedIdentity
from fieldbound.inverse.pixel_noise import MIN_PROBABILITY, fit_pixel_noise

SIZE, STD = 64, 0.05
ROWS, COLUMNS = np.indices((SIZE, SIZE))
DISK = (np.hypot(ROWS - 30, COLUMNS - 34) < 22) * (0.5 + COLUMNS / 128)
IDENTITY = MaskedIdentity(DISK.shape)


def sample_noise(shape, width=0.0, seed=0):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(shape), width)
    return STD * noise / noise.std()


MEASUREMENTS = {
    "correlated": DISK + sample_noise(DISK.shape, 0.8),
    "intensity_dependent": np.random.default_rng(0).poisson(100 * (DISK + 0.02)) / 100 - 0.02,
    "rician": np.hypot(DISK + sample_noise(DISK.shape), sample_noise(DISK.shape, seed=1)),
}


def fit_model(values, operator, noise_std=None):
    measurements = torch.tensor(values).to(operator.dtype) * operator.mask
    return fit_pixel_noise(measurements, operator, torch.zeros(values.shape, dtype=bool), noise_std)


def compute_miss_db(estimate, truth):
    return 20 * math.log10(estimate.l2 / np.linalg.norm(estimate.image.numpy() - truth))


def compute_interval(estimate):
    return compute_error_interval(estimate.score, load_default_calibration(), 0.9)


def apply_gaussian_filter(measurements, operator):
    return ndimage.gaussian_filter(measurements.numpy(), 0.6)


@pytest.mark.parametrize("name", MEASUREMENTS)
def test_denoising_error_accounts_for_the_kind_of_noise(name):
    methods = {"ours": None, "gaussian": apply_gaussian_filter}
    result = estimate_errors(MEASUREMENTS[name], IDENTITY, methods)
    assert result.noise.properties == (name,)
    for estimate in result.estimates.values():
        assert abs(compute_miss_db(estimate, DISK)) < 1.5
        assert estimate.call_count <= 27


@pytest.mark.parametrize("name", ["astronaut", "coins", "camera"])
def test_white_noise_on_a_photograph_stays_white(name):
    image = np.atleast_3d(getattr(skimage.data, name)())[..., 0]
    values = skimage.transform.resize(image, (96, 96)) + sample_noise((96, 96))
    assert fit_model(values, MaskedIdentity(values.shape)).list_properties() == ()


@pytest.mark.parametrize(
    ("shape", "widths", "keys"),
    [
        ((4000,), 1.0, {}),
        ((64, 64, 3), (0.8, 0.8, 0), {"channel_axis": -1}),
        ((6, 40, 40), (0, 0.8, 0.8), {}),
        ((64, 64), 0.8, {"dtype": torch.complex64}),
    ],
)
def test_correlated_variance_is_found_in_each_layout(shape, widths, keys):
    operator = MaskedIdentity(shape, **keys)
    model = fit_model(1 + sample_noise(shape, widths), operator)
    probe = operator.sample_noise(torch.Generator().manual_seed(0))
    variance = (probe.conj() * model.apply_excess_covariance(probe, 0)).real.mean()
    assert model.is_correlated
    assert float(variance) == pytest.approx(STD**2, rel=0.3)


def test_correlated_noise_above_a_white_plateau_remains_possible():
    values = DISK + sample_noise(DISK.shape, 1.2) + 0.4 * sample_noise(DISK.shape, seed=1)
    assert fit_model(values, IDENTITY).correlation_probability > MIN_PROBABILITY


def test_estimate_is_withheld_if_possible_noise_would_dominate_it():
    noise = sample_noise(DISK.shape, 1.2) + 0.3 * sample_noise(DISK.shape, seed=1)
    unknown, given = (
        estimate_errors(DISK + noise, IDENTITY, {"ours": None}, std).estimates["ours"]
        for std in (None, noise.std())
    )
    assert "either texture or correlated noise" in compute_interval(unknown).reason
    assert compute_interval(given).low < np.linalg.norm(given.image.numpy() - DISK)
    assert abs(compute_miss_db(given, DISK)) < 1.5


def test_given_level_decides_whether_the_floor_is_noise():
    values = MEASUREMENTS["correlated"] + sample_noise(DISK.shape, seed=1) / 5
    assert fit_model(values, IDENTITY, STD).correlation_probability == 1
    assert fit_model(values, IDENTITY, STD / 5).correlation_probability == 0


def test_inpainting_error_includes_correlated_noise_after_reloading():
    mask = np.random.default_rng(0).random(DISK.shape) < 0.7
    operator, truth = MaskedIdentity(DISK.shape, mask), COLUMNS / SIZE
    measurements = (truth + sample_noise(truth.shape, 1.0)) * mask
    result = estimate_errors(measurements, operator, {"ours": None}, STD)
    assert abs(compute_miss_db(result.estimates["ours"], truth)) < 1.5
    reloaded = BootstrapResult.from_arrays(result.to_arrays(), measurements, operator)
    derived = reloaded.estimate_image_error(result.image)
    assert derived.l2 == pytest.approx(result.estimates["ours"].l2, rel=0.01)


def test_study_names_the_kind_of_noise(tmp_path):
    study = fieldbound.estimate_error(
        MEASUREMENTS["correlated"], task="denoise", out=tmp_path / "s"
    )
    assert study.summary["operator"]["noise_properties"] == ["correlated"]
    assert "correlated between pixels" in " ".join(str(study).split())


def test_interval_includes_each_alternative():
    score = ErrorScore(1.0, 0.1, 0.0, alternative_l2s=[0.2, 3.0])
    assert compute_error_interval(score, load_default_calibration(), 0.9) == (1.0, 0.2, 3.0)


def test_isolated_bright_pixels_withhold_the_estimate():
    rng = np.random.default_rng(0)
    truth = 0.02 * DISK + (rng.random(DISK.shape) < 0.003)
    operator = MaskedIdentity(DISK.shape, rng.random(DISK.shape) < 0.5)
    result = estimate_errors(truth * operator.mask.numpy(), operator, {"ours": None})
    assert "isolated pixels" in result.estimates["ours"].reason


def test_correlated_noise_withholds_a_deblurring_estimate():
    operator = Blur((48, 48), build_gaussian_kernel(1.5, 2))
    blurred = operator(torch.tensor(DISK[8:-8, 8:-8])).numpy()
    measurements = blurred + sample_noise(blurred.shape, 0.6)
    estimate = estimate_errors(measurements, operator, {"ours": None}).estimates["ours"]
    assert "correlated between pixels" in estimate.reason


def test_superresolution_interval_allows_for_an_interpolated_truth():
    coarse = skimage.transform.resize(skimage.data.coins(), (32, 32))
    truth = skimage.transform.resize(coarse, (SIZE, SIZE), order=3)
    operator = Downsampling(truth.shape, 2)
    measurements = operator(torch.tensor(truth)).numpy() + sample_noise((32, 32)) / 50
    estimate = estimate_errors(measurements, operator, {"ours": None}).estimates["ours"]
    error = np.linalg.norm(estimate.image.numpy() - truth)
    assert min(estimate.alternative_l2s) < error
    assert compute_interval(estimate).low < error
