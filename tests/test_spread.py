"""The readings of the restarts' spectrum, and the calibrations that lack them."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import fieldbound
from fieldbound.estimation.calibration import Calibration, load_default_calibration
from fieldbound.estimation.estimate import create_estimator
from fieldbound.estimation.reference import build_reference
from fieldbound.estimation.spread import compute_spread_factors

SIGNAL, *NOISES = np.random.default_rng(0).normal(size=(5, 64, 64, 1))


def compute_factors(restarts):
    return compute_spread_factors(restarts, np.mean(restarts, axis=0))


def test_low_pass_spread_raises_the_first_factor():
    assert compute_factors([SIGNAL + noise for noise in NOISES])[0] == pytest.approx(1, abs=0.05)
    assert compute_factors([SIGNAL + gaussian_filter(noise, 0.7) for noise in NOISES])[0] > 2


@pytest.mark.parametrize("gain", [0.5, 0.8])
def test_second_factor_gives_the_error_of_least_squares_fits(gain):
    # Each restart is orthogonal to its own error.
    restarts = [gain * SIGNAL + np.sqrt(gain * (1 - gain)) * noise for noise in NOISES]
    error_over_spread = np.linalg.norm(restarts[0] - SIGNAL) / (64 * np.sqrt(gain * (1 - gain)))
    assert compute_factors(restarts)[1] == pytest.approx(error_over_spread, rel=0.05)


def test_calibration_without_band_models_uses_its_own_restart_models():
    restarts = [SIGNAL + 0.1 * noise for noise in NOISES[:3]]
    reference = build_reference(restarts, 2000, [(1000, SIGNAL + 0.3 * NOISES[3])])
    default = load_default_calibration()
    assert create_estimator(reference, default, "siren").reference.features.kind == "bands"
    models = default.families["ngp"].models
    custom = Calibration({"siren": replace(default.families["siren"], models=models)})
    estimator = create_estimator(reference, custom.merge_fallback(default), "siren")
    assert estimator.models[0] is models["restarts, below"]


@pytest.mark.usefixtures("skip_figures")
def test_user_family_does_not_get_the_calibration_of_a_built_in_name(run_example):
    def compute_estimate(name):
        family = type("Named", (run_example("siren")["Siren"],), {"name": name})
        keys = {"size": [3, 6], "restarts": 1, "recipe": fieldbound.Recipe(steps=100, rate=3e-3)}
        study = fieldbound.train("picture", family, resolution=12, out=name, **keys)
        return study.rungs[0]["estimate"]["l2"]

    assert compute_estimate("siren") == compute_estimate("other")
