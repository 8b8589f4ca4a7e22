"""The separation of a multi-coil scan's noise from its mismatch with the maps."""

import numpy as np
import pytest
import torch

from fieldbound.data.load import load_signal
from fieldbound.inverse.coil_noise import fit_coil_noise
from fieldbound.inverse.operators.cartesian import CartesianSense
from fieldbound.inverse.reconstructors import TikhonovReconstructor
from fieldbound.tasks.mri.coils import simulate_birdcage_maps

NOISE_STD = 0.03
IMAGE = torch.from_numpy(np.pad(load_signal("phantom", 64).values[..., 0], 16))
MAPS = torch.from_numpy(simulate_birdcage_maps(6, IMAGE.shape)) + 0.5
MAPS /= MAPS.norm(dim=0)
OPERATOR = CartesianSense((torch.arange(96)[:, None] % 2 == 0).expand(96, 96), MAPS)


def sample_white_noise(seed=1):
    return NOISE_STD * OPERATOR.sample_noise(torch.Generator().manual_seed(seed))


def fit_model(measurements, noise_std=None):
    image = TikhonovReconstructor()(measurements, OPERATOR)
    return fit_coil_noise(measurements, OPERATOR, image, noise_std)


def sample_model(model):
    return model.level.std * model.sample_noise(torch.Generator().manual_seed(2))


def test_white_noise_needs_no_model():
    assert fit_model(OPERATOR(IMAGE) + sample_white_noise()) is None


def test_correlated_noise_reaches_the_image_with_its_true_strength():
    noise = sample_white_noise()
    noise = noise + noise.mean(0)
    simulated = sample_model(fit_model(OPERATOR(IMAGE) + noise))
    true_norm = float(OPERATOR.adjoint(noise).norm())
    assert OPERATOR.adjoint(sample_white_noise()).norm() < 0.7 * true_norm
    assert OPERATOR.adjoint(simulated).norm() == pytest.approx(true_norm, rel=0.12)


def test_error_of_the_maps_is_simulated_but_not_taken_for_noise():
    wrong_maps = MAPS * (1 + 0.4 * torch.linspace(-1, 1, 6)[:, None, None])
    measurements = CartesianSense(OPERATOR.mask[0], wrong_maps)(IMAGE) + sample_white_noise()
    model = fit_model(measurements)

    def compute_residual_norm(values):
        return float((values - OPERATOR(TikhonovReconstructor(1e-5)(values, OPERATOR))).norm())

    residual_norm = compute_residual_norm(measurements)
    assert residual_norm > 1.15 * compute_residual_norm(sample_white_noise())
    assert model.level.std == pytest.approx(NOISE_STD, rel=0.08)
    assert compute_residual_norm(sample_model(model)) == pytest.approx(residual_norm, rel=0.08)
