"""The map of contrast recovery."""

import numpy as np
import pytest
import torch

import fieldbound
from fieldbound.data.load import load_signal
from fieldbound.inverse.contrast import measure_contrast_recovery
from fieldbound.inverse.operators.cartesian import CartesianSense
from fieldbound.inverse.operators.identity import MaskedIdentity
from fieldbound.inverse.selection import select_reconstructor
from fieldbound.tasks.mri.simulation import simulate_scan

IMAGE = load_signal("phantom", 64).values[..., 0]


def fill_zeros(measurements, operator):
    return operator.adjoint(measurements)


def measure_map(method, image, operator):
    measurements = operator(image)
    return measure_contrast_recovery(
        method, measurements, operator, method(measurements, operator), 0.25
    )


@pytest.mark.parametrize(
    ("shape", "channel_axis"), [((96,), None), ((40, 50, 3), -1), ((9, 1, 30), None)]
)
def test_map_follows_a_gain_that_varies_with_position(shape, channel_axis):
    operator = MaskedIdentity(shape, channel_axis=channel_axis)
    gains = torch.linspace(0.2, 1, shape[0]).reshape(-1, *[1] * (len(shape) - 1))
    recovery = measure_map(lambda values, _: gains * values, torch.rand(shape) - 0.3, operator)
    assert recovery.shape == shape
    assert (recovery - gains).abs().mean() < (0.2 if shape[0] == 9 else 0.05)


def test_nothing_is_recovered_in_a_hole():
    mask = torch.ones(48, 48, dtype=torch.bool)
    mask[10:30, 10:30] = False
    recovery = measure_map(fill_zeros, torch.ones(48, 48), MaskedIdentity(mask.shape, mask))
    torch.testing.assert_close(recovery, mask.float())


def test_each_frame_has_its_own_recovery():
    mask = torch.ones(2, 32, 32, dtype=torch.bool)
    mask[1, 1::2] = False
    recovery = measure_map(
        fill_zeros, torch.ones(mask.shape), CartesianSense(mask, has_time_axis=True)
    )
    assert recovery.mean((1, 2)).tolist() == pytest.approx([1, 0.5], abs=0.05)


def test_map_predicts_lesions_that_the_builtin_method_weakens():
    scan = simulate_scan("scan", IMAGE, "random", 5, noise=0.02)
    measurements, operator = torch.from_numpy(scan.kspace), CartesianSense(scan.mask)
    method = select_reconstructor(measurements, operator)
    image = method(measurements, operator)
    recovery = measure_contrast_recovery(method, measurements, operator, image, 0.1)
    recovered, predicted = [], []
    for row, column in np.random.default_rng(1).integers(18, 44, (9, 2)):
        lesion = torch.zeros(IMAGE.shape)
        lesion[row : row + 2, column : column + 2] = 0.1
        change = method(measurements + operator(lesion), operator) - image
        recovered.append(change.real[lesion > 0].mean() / 0.1)
        predicted.append(recovery[lesion > 0].mean())
    assert np.median(recovered) < 0.7
    assert np.median(np.abs(np.subtract(recovered, predicted))) < 0.15


@pytest.mark.usefixtures("skip_figures")
def test_study_has_the_map_of_a_users_method_and_its_mean_in_the_region():
    scan, calls = simulate_scan("scan", IMAGE, "equispaced", 3, noise=0.01), []

    def count_calls(measurements, operator):
        calls.append(None)
        return fill_zeros(measurements, operator)

    roi = np.zeros(IMAGE.shape, bool)
    roi[20:30, 20:40] = True
    study = fieldbound.estimate_error(scan.kspace[0], count_calls, roi=roi, feature_contrast=0.5)
    rung, recovery = study.rungs[0], study.array("contrast_recovery")
    assert len(calls) <= 30
    # Zero filling keeps the fraction of a feature's energy that the mask samples.
    power = np.cos(np.pi * (np.arange(64) - 32) / 64) ** 2
    assert recovery.mean() == pytest.approx(power @ scan.mask[:, 0] / power.sum(), abs=0.05)
    assert rung["roi"]["contrast_recovery"] == pytest.approx(recovery[roi].mean())
    assert rung["estimate"]["contrast_low"] < rung["estimate"]["contrast_median"] < 0.7
    assert study.summary["scan"]["feature_amplitude"] == pytest.approx(0.4, abs=0.15)
    assert "A low error map does not show" in repr(study)
