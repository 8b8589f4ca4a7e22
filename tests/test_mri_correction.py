"""The estimate of scans with several coils: partial Fourier surrogates, and the regression."""

import pytest
import torch

from fieldbound.data.load import load_signal
from fieldbound.inverse.mri_correction import load_mri_correction
from fieldbound.inverse.operators.cartesian import CartesianSense
from fieldbound.inverse.partial_fourier import complete_spectrum, find_unmeasured_side
from fieldbound.tasks.mri.coils import simulate_birdcage_maps

ROWS = (torch.arange(64)[:, None] - 32).expand(64, 64)
MAPS = simulate_birdcage_maps(2, (64, 64))


@pytest.mark.parametrize("mask", [ROWS >= -8, ROWS <= 8, ROWS.T >= -8])
def test_mirror_restores_the_unmeasured_side_of_an_image_with_smooth_phase(mask):
    image = torch.from_numpy(load_signal("phantom", 64).values[..., 0]) * torch.exp(0.01j * ROWS)
    operator = CartesianSense(mask, MAPS)
    side = find_unmeasured_side(operator)
    assert torch.equal(side, ~torch.fft.ifftshift(mask))
    truncated = torch.fft.ifft2(torch.fft.fft2(image) * ~side)
    completed = complete_spectrum(truncated, operator, side)
    assert (completed - image).norm() < 0.4 * (truncated - image).norm()


@pytest.mark.parametrize("mask", [ROWS % 4 == 0, ROWS.abs() < 10])
def test_symmetric_mask_has_no_unmeasured_side(mask):
    assert find_unmeasured_side(CartesianSense(mask, MAPS)) is None


@pytest.mark.parametrize("name", ["fold_mismatch", "error_scatter"])
def test_evidence_against_the_simulation_widens_the_interval(name):
    correction = load_mri_correction()
    features = dict.fromkeys(correction.spreads_db, 0.0)
    spread_db = correction.compute_spread_db(features)
    assert 0 < spread_db < correction.compute_spread_db(features | {name: 0.8}) / 1.5
