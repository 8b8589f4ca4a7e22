"""The check of an MRI forward model."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import fieldbound
from fieldbound.data.load import load_signal
from fieldbound.inverse.model_check import find_model_fault
from fieldbound.inverse.operators.cartesian import CartesianSense
from fieldbound.inverse.operators.identity import MaskedIdentity
from fieldbound.inverse.reconstructors import split_folds
from fieldbound.inverse.selection import select_reconstructor
from fieldbound.tasks.mri.coils import simulate_birdcage_maps
from fieldbound.tasks.mri.fourier import transform_to_kspace
from fieldbound.tasks.mri.simulation import draw_white_noise

SIZE, NOISE_STD = 64, 0.005
IMAGE = load_signal("phantom", SIZE).values[..., 0]
MAPS = simulate_birdcage_maps(4, IMAGE.shape)
ROWS, COLUMNS = np.indices(IMAGE.shape) - SIZE // 2
MASK = (ROWS % 2 == 0) | (abs(ROWS) < 6)


def sample_scan(coil_images):
    noise = NOISE_STD * draw_white_noise(coil_images.shape, np.random.default_rng(0))
    return ((transform_to_kspace(coil_images, 2) + noise) * MASK).astype(np.complex64)


KSPACE = sample_scan(MAPS * IMAGE)


def translate_rows(kspace, is_moved, frequencies):
    return kspace * np.exp(-2j * np.pi * 2 * frequencies * is_moved / SIZE).astype(np.complex64)


def check_scan(kspace, maps=MAPS, mask=MASK):
    """Run the check on the part of a bootstrap's result that it reads."""
    measurements, operator = torch.from_numpy(kspace), CartesianSense(mask, maps)
    reconstructor = select_reconstructor(measurements, operator, 1e-3)
    training_operators = split_folds(operator)
    result = SimpleNamespace(
        image=reconstructor(measurements, operator),
        l2=0.02 * SIZE,
        noise=SimpleNamespace(std=NOISE_STD),
        reconstructor=reconstructor,
        training_operators=training_operators,
        fold_images=[reconstructor(measurements, training) for training in training_operators],
    )
    return find_model_fault(measurements, operator, result)


def test_clean_scans_have_no_fault():
    assert check_scan(KSPACE) is None
    assert check_scan(sample_scan(IMAGE[None]), None) is None


def test_lattice_is_refused_only_where_it_exceeds_the_coil_count():
    assert "folds 2 pixels" in check_scan(sample_scan(IMAGE[None]), None, ROWS % 2 == 0)
    assert check_scan(KSPACE * (ROWS % 2 == 0), mask=ROWS % 2 == 0) is None
    mask = (ROWS % 2 == 0) | (abs(ROWS) < 2)
    assert "folds 2 pixels" in check_scan(sample_scan(IMAGE[None]) * mask, None, mask)
    mask = (ROWS % 3 == 0) | (abs(ROWS) <= 3)
    kspace = (transform_to_kspace(IMAGE[None], 2) * mask).astype(np.complex64)
    assert "lattice" not in (check_scan(kspace, None, mask) or "")


@pytest.mark.parametrize(
    ("gain", "message"), [(0.7, "0.70 times the gain"), (np.exp(-0.3j), "phase of -0.30")]
)
def test_gain_of_calibration_lines_is_measured(gain, message):
    assert message in check_scan(KSPACE * np.where(ROWS % 2, gain, 1).astype(np.complex64))


def test_gain_of_the_whole_center_is_named():
    gains = np.where(abs(ROWS) < 6, 0.6, 1).astype(np.float32)
    assert "calibration lines have about 0." in check_scan(KSPACE * gains)


@pytest.mark.parametrize("frequencies", [ROWS, COLUMNS])
def test_motion_between_calibration_lines_is_named(frequencies):
    assert "calibration lines agree" in check_scan(translate_rows(KSPACE, ROWS > 2, frequencies))


def test_other_operators_are_not_checked():
    assert find_model_fault(torch.ones(8, 8), MaskedIdentity((8, 8)), None) is None


@pytest.mark.parametrize("frequencies", [ROWS, COLUMNS])
def test_motion_in_scattered_readouts_is_named(frequencies):
    is_moved = np.random.default_rng(0).random((SIZE, 1)) < 0.4
    is_moved = is_moved & (abs(ROWS) >= 6)
    assert "readouts fit a translated" in check_scan(translate_rows(KSPACE, is_moved, frequencies))


@pytest.mark.parametrize("maps", [MAPS, None])
def test_motion_halfway_through_the_scan_is_named(maps):
    kspace = KSPACE if maps is not None else sample_scan(IMAGE[None])
    assert "moved" in check_scan(translate_rows(kspace, ROWS > 1, COLUMNS), maps)


def test_motion_is_named_where_cross_validation_holds_out_single_samples():
    mask = MASK & ((COLUMNS % 2 == 0) | ((abs(ROWS) < 6) & (abs(COLUMNS) < 6)))
    is_moved = (np.random.default_rng(0).random((SIZE, 1)) < 0.4) & (abs(ROWS) >= 6)
    assert check_scan(KSPACE * mask, mask=mask) is None
    assert "moved" in check_scan(translate_rows(KSPACE, is_moved, COLUMNS) * mask, mask=mask)


def test_phase_that_alternates_between_shots_is_named():
    phase = np.where(ROWS % 4 == 0, np.exp(0.4j), 1).astype(np.complex64)
    assert "shot to shot" in check_scan(KSPACE * phase)


def test_folding_is_named():
    larger_image = load_signal("phantom", 88).values[:, 12:76, 0]
    larger_maps = simulate_birdcage_maps(4, larger_image.shape)
    images = larger_maps * larger_image
    folded = images[:, 12:76].copy()
    folded[:, :12] += images[:, 76:]
    folded[:, -12:] += images[:, :12]
    assert "folded" in check_scan(sample_scan(folded), larger_maps[:, 12:76])


def test_spike_is_located_but_a_grating_is_not_one():
    kspace = KSPACE.copy()
    kspace[:, 10, 50] += 2
    assert "index (10, 50)" in check_scan(kspace)
    grating = 0.2 * np.cos(2 * np.pi * (10 * ROWS + 14 * COLUMNS) / SIZE)
    assert check_scan(sample_scan(MAPS * (IMAGE + grating))) is None


@pytest.mark.usefixtures("skip_figures")
def test_flipped_maps_withhold_the_estimates_and_the_ranking():
    methods = ["builtin", lambda measurements, operator: operator.adjoint(measurements)]
    study = fieldbound.estimate_error(KSPACE, methods, maps=MAPS[:, ::-1], noise=NOISE_STD)
    assert "coil maps are probably wrong" in study.summary["scan"]["model_fault"]
    assert study.summary["ranking"] == []
    for rung in study.rungs:
        assert rung["estimate"] is None and rung["error_map"] is None
        assert rung["estimate_reason"] == study.summary["scan"]["model_fault"]
        assert rung["prediction"] is not None
    assert "coil maps are probably wrong" in repr(study)
    assert "mostly from" not in repr(study)
