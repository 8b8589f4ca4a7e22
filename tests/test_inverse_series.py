import numpy as np
import pytest
import torch

from fieldbound.inverse.bootstrap import estimate_errors
from fieldbound.inverse.differences import FiniteDifferences
from fieldbound.inverse.operators.cartesian import CartesianSense
from fieldbound.inverse.reconstructors import SparseReconstructor
from fieldbound.inverse.selection import select_reconstructor

FRAME_COUNT, SIZE = 8, 24
ROWS, COLUMNS = torch.meshgrid([torch.arange(SIZE) - SIZE // 2] * 2, indexing="ij")
RAMP = torch.linspace(0, 1.5, SIZE)[:, None].expand(SIZE, SIZE)
MAPS = torch.stack([RAMP.cos(), RAMP.sin(), RAMP.T.cos(), RAMP.T.sin()]) / 2**0.5


def create_generator():
    return torch.Generator().manual_seed(0)


def create_series():
    """Return a pulsating disc on a static texture."""
    radii = 5 + torch.cos(2 * torch.pi * torch.arange(FRAME_COUNT) / FRAME_COUNT)
    disc = torch.sigmoid(2 * (radii[:, None, None] - torch.hypot(ROWS * 1.0, COLUMNS * 1.0)))
    return (disc + 0.4 * torch.rand(SIZE, SIZE, generator=create_generator())).to(torch.complex64)


def create_operator(maps=MAPS):
    frames = torch.arange(FRAME_COUNT)[:, None, None]
    mask = ((ROWS + 3 * frames) % 8 == 0) | (ROWS.abs() < 2)
    return CartesianSense(mask, maps, has_time_axis=True)


def measure(operator, series):
    return operator(series) + 0.01 * operator.sample_noise(create_generator())


@pytest.mark.parametrize(("value_weight", "temporal_weight"), [(0, None), (0.6, 0), (0.6, 2.5)])
def test_gram_transfer_matches_the_differences(value_weight, temporal_weight):
    image = torch.randn(5, 6, 7, generator=create_generator())
    differences = FiniteDifferences(image.shape, None, value_weight, temporal_weight)
    # With a negligible threshold nothing is shrunk, so the result is D^T D image.
    actual = differences.shrink_differences(image, differences.create_dual(image), 1e-7)
    expected = torch.fft.ifftn(differences.gram_transfer * torch.fft.fftn(image)).real
    torch.testing.assert_close(actual, expected, atol=1e-2, rtol=1e-3)


@pytest.mark.parametrize("maps", [None, MAPS])
def test_series_is_reconstructed_better_than_its_frames(maps):
    series, operator = create_series(), create_operator(maps)
    measurements = measure(operator, series)
    method = select_reconstructor(measurements, operator)
    assert SparseReconstructor.from_values(method.to_values(), operator) == method
    frame_operator = CartesianSense(operator.mask[0, 3], maps)
    frame_method = select_reconstructor(measurements[:, 3], frame_operator)
    frame_error = frame_method(measurements[:, 3], frame_operator) - series[3]
    assert (method(measurements, operator) - series)[3].norm() < 0.6 * frame_error.norm()


def test_temporal_weight_is_lower_for_unrelated_frames():
    series, operator = create_series(), create_operator()
    unrelated = torch.stack(
        [frame.roll(5 * t, 1) * 1j ** (t * t) for t, frame in enumerate(series)]
    )
    related_weight, unrelated_weight = (
        select_reconstructor(measure(operator, values), operator).settings.temporal_weight
        for values in (series, unrelated)
    )
    assert unrelated_weight < related_weight / 3


def test_slices_do_not_affect_each_other():
    operator = create_operator(MAPS[None, :, None].expand(1, 4, FRAME_COUNT, SIZE, SIZE))
    measurements = measure(operator, create_series())
    method = select_reconstructor(measurements, operator)
    measurements[:, 3] = 0
    image = method(measurements, operator)
    assert not image[3].any()
    assert image[2].abs().max() > 0.5


def test_errors_of_a_series_and_its_frames_are_estimated():
    series, operator = create_series(), create_operator()
    estimate = estimate_errors(measure(operator, series), operator, {"ours": None}).estimates[
        "ours"
    ]
    actual = (estimate.image - series).flatten(1).norm(dim=1)
    misses_db = 20 * np.log10((estimate.error_map.flatten(1).norm(dim=1) / actual).numpy())
    assert abs(misses_db).max() < 3
