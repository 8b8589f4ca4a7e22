"""Denoising and inpainting: the noise level, SURE, and the error in holes."""

import math

import numpy as np
import pytest
import scipy.ndimage
import skimage
import torch

from fieldbound.inverse.block_noise import estimate_block_noise
from fieldbound.inverse.bootstrap import estimate_errors
from fieldbound.inverse.calibration import load_default_calibration
from fieldbound.inverse.holes import HoleModel
from fieldbound.inverse.intervals import compute_error_interval
from fieldbound.inverse.operators.identity import MaskedIdentity
from fieldbound.inverse.simulation import Simulation
from fieldbound.inverse.sure import estimate_risk

SIZE = 64
IMAGE = torch.tensor(
    skimage.transform.resize(skimage.data.astronaut()[..., 1], (SIZE, SIZE))
).float()


def measure(operator, truth, noise_std):
    return operator(truth) + noise_std * operator.sample_noise(torch.Generator().manual_seed(7))


def compute_miss_db(estimate, truth):
    return 20 * math.log10(estimate.l2 / (estimate.image - truth).norm())


def create_hole(top, left, side=12):
    mask = torch.ones(SIZE, SIZE, dtype=torch.bool)
    mask[top : top + side, left : left + side] = False
    return MaskedIdentity((SIZE, SIZE), mask)


@pytest.mark.parametrize("shape", [(4000,), (80, 80), (80, 80, 3)])
def test_block_noise_ignores_texture_and_saturation(shape):
    rng = np.random.default_rng(0)
    values, third = 0.5 + 0.01 * rng.standard_normal(shape), shape[0] // 3
    values[:third] += 0.1 * rng.standard_normal(values[:third].shape)
    values[-third:] = 1
    std = estimate_block_noise(values.clip(0, 1), np.ones(shape, bool))
    assert std == pytest.approx(0.01, rel=0.15)


def test_block_noise_needs_complete_blocks():
    rng = np.random.default_rng(0)
    assert estimate_block_noise(rng.random((80, 80)), rng.random((80, 80)) < 0.5) is None


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_sure_scores_linear_and_nonlinear_denoisers(dtype):
    operator = MaskedIdentity((SIZE, SIZE), dtype=dtype)
    methods = {
        "ours": None,
        "gaussian": lambda y, _: scipy.ndimage.gaussian_filter(y.numpy(), 0.5),
        "median": lambda y, _: scipy.ndimage.median_filter(y.numpy().real, 3),
    }
    result = estimate_errors(measure(operator, IMAGE, 0.08), operator, methods, 0.08)
    for estimate in result.estimates.values():
        assert abs(compute_miss_db(estimate, IMAGE)) < 0.6
        assert estimate.spread_db < 0.5
        assert estimate.call_count <= 27


def test_sure_does_not_apply_to_scattered_gaps():
    mask = torch.rand(24, 24, generator=torch.Generator().manual_seed(0)) < 0.7
    operator = MaskedIdentity((24, 24), mask)
    simulation = Simulation(measure(operator, IMAGE[:24, :24], 0.05), operator, 0.05)
    assert estimate_risk(simulation, simulation.reconstructor, IMAGE[:24, :24]) is None


def test_hole_in_the_background_does_not_inherit_the_error_of_nearby_detail():
    truth, operator = IMAGE.clone(), create_hole(26, 10)
    truth[:, :26] = 0
    result = estimate_errors(measure(operator, truth, 0.004), operator, {"ours": None})
    assert abs(compute_miss_db(result.estimates["ours"], truth)) < 2


def test_hole_error_matches_a_stationary_texture():
    white = np.random.default_rng(0).standard_normal((SIZE, SIZE))
    truth = 2 + torch.tensor(scipy.ndimage.gaussian_filter(white, 1)).float()
    operator = create_hole(20, 20, 20)
    simulation = Simulation(measure(operator, truth, 0.004), operator, 0.004)
    squared_error, _ = HoleModel(simulation).estimate_error(simulation.references)
    expected = (simulation.references[0].image - truth)[~operator.mask].square().sum()
    assert abs(10 * math.log10(squared_error / expected)) < 2


def test_missing_channel_withholds_the_estimate():
    truth = torch.stack([IMAGE[:24, :24], IMAGE[-24:, :24]])
    operator = MaskedIdentity(
        truth.shape, torch.tensor([True, False])[:, None, None], channel_axis=0
    )
    result = estimate_errors(measure(operator, truth, 0.01), operator, {"ours": None})
    interval = compute_error_interval(
        result.estimates["ours"].score, load_default_calibration(), 0.9
    )
    assert "do not determine" in interval.reason
