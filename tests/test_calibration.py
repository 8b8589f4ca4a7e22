"""Conformal quantiles, the calibration file, and the estimates of cosine grids."""

import json
from dataclasses import replace

import numpy as np
import pytest
from grid_fits import COLUMNS, RAMP, ROWS, fit_grid
from scipy.ndimage import gaussian_filter

from fieldbound import decode
from fieldbound.estimation.calibration import DEFAULT_PATH, Calibration, load_default_calibration
from fieldbound.estimation.estimate import create_estimator
from fieldbound.estimation.reference import build_reference
from fieldbound.estimation.tails import extrapolate_family_tail


def render_grid(values, size, interpolation="auto"):
    return fit_grid(values, size, interpolation).render().detach().numpy()


def build_model(scores, source_count):
    model = load_default_calibration().get_model("grid", "spectrum, top")
    region_scores = [2 * score for score in scores]
    return replace(model, scores=scores, region_scores=region_scores, source_count=source_count)


def test_conformal_quantile_has_the_finite_sample_correction():
    model = build_model(np.linspace(0, 19, 101).tolist(), source_count=19)
    # With uniform scores, the quantile is level * (S + 1) / S of their range.
    assert model.compute_conformal_quantile(0.5) == pytest.approx(10)
    assert model.compute_conformal_quantile(0.9) == pytest.approx(18)
    assert model.compute_conformal_quantile(0.9, is_region=True) == pytest.approx(36)
    assert model.compute_conformal_quantile(0.95) == pytest.approx(19)
    # Above 19 / 20, squaring the miss rate doubles the quantile.
    assert model.compute_conformal_quantile(1 - 0.05**2) == pytest.approx(38)


def test_conformal_quantile_covers_an_exchangeable_score():
    samples = np.random.default_rng(0).exponential(size=(4000, 10))
    limits = [build_model(sorted(row[1:]), 9).compute_conformal_quantile(0.8) for row in samples]
    assert np.mean(samples[:, 0] <= limits) == pytest.approx(0.81, abs=0.02)


def test_calibration_json_round_trips():
    stored = json.loads(DEFAULT_PATH.read_bytes())
    assert Calibration.from_json(stored).to_json() == stored


def test_calibration_without_cosine_models_uses_the_default_ones():
    grid = load_default_calibration().families["grid"]
    custom_model = build_model([0, 1], source_count=5)
    custom = Calibration({"grid": replace(grid, models={"spectrum, top": custom_model})})
    merged = custom.merge_fallback(load_default_calibration())
    assert merged.get_model("grid", "spectrum, top") is custom_model
    assert merged.get_model("grid", "cosine, top") is grid.models["cosine, top"]


@pytest.mark.parametrize(
    ("interpolation", "expected"),
    [("sinc", "spectrum"), ("cosine", "cosine"), ("cosine-sinc", "cosine")],
)
def test_basis_is_detected_from_an_8_bit_output(interpolation, expected):
    output = np.round(255 * render_grid(RAMP, 20, interpolation))
    assert extrapolate_family_tail("spectrum", output, 20**2)[0] == expected


@pytest.mark.parametrize("interpolation", ["cosine", "cosine-sinc"])
def test_extrapolated_white_cosine_spectrum_equals_the_truncated_energy(interpolation):
    ratios = []
    for noise in np.random.default_rng(0).normal(size=(12, 96, 128)):
        output = render_grid(noise, 80, interpolation)
        _, errors = extrapolate_family_tail("spectrum", output, 60 * 80)
        ratios.append(np.array(errors[1:3]) / np.linalg.norm(output[..., 0] - noise))
    assert np.mean(ratios, axis=0) == pytest.approx([1, 1], abs=0.03)


def generate_temperature():
    noise = np.random.default_rng(1).normal(size=ROWS.shape)
    eddies = sum(s**1.5 * gaussian_filter(noise, s, mode=("reflect", "wrap")) for s in (0.5, 2, 8))
    return 250 + 40 * np.sin(2 * ROWS) + eddies


@pytest.mark.parametrize(
    "values",
    [RAMP, np.hypot(ROWS - 0.3, COLUMNS - 0.6), generate_temperature()],
    ids=["ramp", "cone", "temperature"],
)
def test_intervals_contain_the_true_errors_of_smooth_fields(values):
    *smaller, (count, largest) = [(s**2, render_grid(values, s)) for s in (8, 14, 20, 29, 40, 50)]
    result = create_estimator(
        build_reference([largest], count, smaller, "spectrum"), load_default_calibration(), "grid"
    )
    for output in [output for _, output in smaller] + [largest]:
        estimate = result.estimate_error(output, output is largest, 0.9)
        assert estimate.low < np.linalg.norm(output[..., 0] - values) < estimate.high
    estimate = result.estimate_error(smaller[0][1], False, 0.9)
    assert estimate.high < 1.1 * estimate.low


def test_default_study_of_a_ramp_has_estimates_and_decodes(run_command):
    np.save("ramp.npy", RAMP)
    rung = run_command("train", "data=ramp.npy", "arch=grid", "size=8,16,24")["rungs"][1]
    assert rung["estimate"]["low"] < rung["actual"] < rung["estimate"]["high"] < 0.1
    np.testing.assert_allclose(decode(f"study/{rung['model']}"), RAMP, atol=1e-3)
