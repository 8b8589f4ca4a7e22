from dataclasses import replace

import numpy as np
import pytest
import skimage
import torch

from fieldbound.inverse.bootstrap import estimate_errors
from fieldbound.inverse.differences import FiniteDifferences
from fieldbound.inverse.operators.blur import Blur, build_gaussian_kernel
from fieldbound.inverse.operators.cartesian import CartesianSense
from fieldbound.inverse.operators.identity import MaskedIdentity
from fieldbound.inverse.operators.noncartesian import NonCartesianSense
from fieldbound.inverse.operators.parallel_beam import ParallelBeam
from fieldbound.inverse.reconstructors import TikhonovReconstructor
from fieldbound.inverse.selection import has_lattice_aliasing, select_reconstructor

SIZE = 48
PHANTOM = torch.tensor(
    skimage.transform.resize(skimage.data.shepp_logan_phantom(), (SIZE, SIZE))
).float()
ROWS = (torch.arange(SIZE) - SIZE // 2)[:, None].expand(SIZE, SIZE)
LINES = (ROWS % 2 == 0) | (ROWS.abs() < 5)
RAMP = torch.linspace(0, 1.5, SIZE)[:, None].expand(SIZE, SIZE)
MAPS = torch.stack([RAMP.cos(), RAMP.sin(), RAMP.T.cos(), RAMP.T.sin()]) / 2**0.5


def measure(operator, noise_std, truth=PHANTOM):
    return operator(truth) + noise_std * operator.sample_noise(torch.Generator().manual_seed(7))


def test_tikhonov_matches_the_closed_form():
    operator = CartesianSense(LINES)
    measurements = measure(operator, 0.01)
    terms = 2 - 2 * np.cos(2 * np.pi * (np.arange(SIZE) - SIZE // 2) / SIZE)
    expected = operator.adjoint(measurements / torch.tensor(1 + 0.2 * (terms[:, None] + terms)))
    torch.testing.assert_close(TikhonovReconstructor(0.2)(measurements, operator), expected)


@pytest.mark.parametrize("shape", [(200,), (24, 20), (8, 9, 10)])
def test_sparse_image_minimizes_the_differentiable_loss(shape):
    truth = torch.zeros(shape)
    truth[shape[0] // 2 :] = 1
    operator = MaskedIdentity(shape)
    measurements = measure(operator, 0.1, truth)
    method = select_reconstructor(measurements, operator, weight=0.02)
    image = method(measurements, operator)

    def compute_loss(values):
        return method.compute_loss(values, (values - measurements).square().sum())

    variable = image.clone().requires_grad_()
    optimizer = torch.optim.Adam([variable], 2e-4)
    for _ in range(30):
        optimizer.zero_grad()
        compute_loss(variable).backward()
        optimizer.step()
    loss = compute_loss(image)
    assert compute_loss(variable) > 0.97 * loss
    assert loss < 0.8 * compute_loss(measurements)
    total = (image - measurements).square().sum() / 2 + method.compute_penalty(image)
    assert float(total) / method.intensity_scale**2 / image.numel() == pytest.approx(
        float(loss), rel=1e-3
    )


@pytest.mark.parametrize(
    "operator", [CartesianSense(LINES), ParallelBeam((SIZE, SIZE), np.arange(16) * np.pi / 16)]
)
def test_selected_weight_beats_tikhonov(operator):
    measurements = measure(operator, 0.01)
    error = select_reconstructor(measurements, operator)(measurements, operator) - PHANTOM
    assert error.norm() < 0.8 * (TikhonovReconstructor()(measurements, operator) - PHANTOM).norm()


@pytest.mark.parametrize("noise_std", [0.005, 0.05])
def test_weight_from_the_noise_level_is_near_the_best(noise_std):
    truth = torch.tensor(skimage.transform.resize(skimage.data.camera(), (SIZE, SIZE))).float()
    operator = CartesianSense(LINES, MAPS)
    measurements = measure(operator, noise_std, truth)
    method = select_reconstructor(measurements, operator)
    lower, selected, higher = (
        (replace(method, weight=factor * method.weight)(measurements, operator) - truth).norm()
        for factor in (1 / 3, 1, 3)
    )
    assert selected < 1.1 * min(lower, higher)


def test_errors_in_the_center_of_radial_kspace_barely_raise_the_weight():
    angles, radii = torch.arange(24) * torch.pi / 24, torch.arange(-SIZE, SIZE) / 2
    trajectory = torch.stack([angles.cos(), angles.sin()], -1)[:, None] * radii[:, None]
    operator = NonCartesianSense(trajectory, (SIZE, SIZE), MAPS)
    measurements = measure(operator, 0.005)
    errors = 0.1 * operator.sample_noise(torch.Generator().manual_seed(1)) * (radii.abs() < 2)
    clean, perturbed = (
        select_reconstructor(values, operator).weight
        for values in (measurements, measurements * (1 + errors))
    )
    assert perturbed < 4 * clean


@pytest.mark.parametrize(
    ("operator", "noise_std"),
    [
        (CartesianSense(LINES, MAPS), 0.002),
        (CartesianSense(LINES), 0.2),
        (Blur((SIZE, SIZE), build_gaussian_kernel(1.2, 2)), 0.01),
        (MaskedIdentity((SIZE, SIZE)), 0.05),
    ],
)
def test_noise_is_estimated_within_20_percent(operator, noise_std):
    measurements = measure(operator, noise_std)
    noise = estimate_errors(measurements, operator, {}).noise
    assert noise.std == pytest.approx(noise_std, rel=0.2)
    assert noise.low < noise_std < noise.high


def test_noise_attenuated_by_a_readout_filter_is_not_underestimated():
    operator = CartesianSense(LINES)
    gain = torch.where((torch.arange(SIZE) - SIZE / 2).abs() < 0.4 * SIZE, 1, 0.3)
    white = torch.randn(
        SIZE, SIZE, dtype=torch.complex64, generator=torch.Generator().manual_seed(7)
    )
    measurements = operator(gain * (PHANTOM + 0.3 * white))
    assert estimate_errors(measurements, operator, {}).noise.std == pytest.approx(0.3, rel=0.2)


def test_only_masks_that_fold_along_both_axes_count_as_lattices():
    rows, columns = np.indices((48, 40))
    center = (abs(rows - 24) < 6) & (abs(columns - 20) < 6)
    scattered = np.random.default_rng(0).random(rows.shape) < 0.25
    for mask in ((rows % 2 == 0) & (columns % 2 == 0), (rows + columns) % 3 == 0):
        assert has_lattice_aliasing(CartesianSense(mask | center))
    for mask in (rows % 4 == 0, rows < 30, scattered, center):
        assert not has_lattice_aliasing(CartesianSense(mask | center))


@pytest.mark.parametrize(
    ("shape", "channel_axis", "temporal_weight", "dtype"),
    [((9, 11), None, None, torch.complex64), ((4, 6, 7, 3), -1, 2.0, torch.float32)],
)
def test_compiled_penalty_matches_its_definition(shape, channel_axis, temporal_weight, dtype):
    differences = FiniteDifferences(shape[:3], channel_axis, 0.6, temporal_weight)
    generator = torch.Generator().manual_seed(0)
    image = torch.randn(shape, dtype=dtype, generator=generator).requires_grad_()
    actual = differences.linearize_penalty(image, 0.7)
    expected = differences.compute_penalty(image, 0.7)
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=0)
    gradients = [torch.autograd.grad(penalty, image)[0] for penalty in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-4)
