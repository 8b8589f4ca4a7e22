"""The estimate, its interval, its maps, and the conditions that make it unavailable."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.stats import spearmanr
from skimage import data as images

from fieldbound.cli.main import main
from fieldbound.estimation.calibration import load_default_calibration
from fieldbound.estimation.estimate import create_estimator
from fieldbound.estimation.reference import build_reference

pytestmark = pytest.mark.usefixtures("skip_figures")

norm = np.linalg.norm


def compute_error_db(first, second):
    return abs(20 * np.log10(first / second))


@pytest.fixture
def coins():
    """Return an image that is not in the default calibration's dataset."""
    Image.fromarray(images.coins()).resize((96, 96)).save("coins.png")
    return np.asarray(Image.open("coins.png")) / 255


@pytest.mark.parametrize("arch", ["grid", "gaplanes", "ngp", "ffn"])
def test_automatic_ladder_estimates_are_within_1_db(run_command, coins, arch):
    rungs = run_command("train", "data=coins.png", f"arch={arch}")["rungs"]
    assert rungs[-1]["ratio"] > 0.4
    for rung in rungs[:-1]:
        estimate = rung["estimate"]
        true_error = norm(np.load(f"study/{rung['prediction']}") - coins)
        assert compute_error_db(estimate["l2"], true_error) < 1
        assert estimate["low"] < true_error < estimate["high"]
    rung = min(rungs, key=lambda r: abs(r["ratio"] - 0.2))
    arrays = {
        name: np.load(f"study/{rung[name]}") for name in ("prediction", "error_map", "error_band")
    }
    error = np.abs(arrays["prediction"] - coins)
    assert spearmanr(arrays["error_map"].ravel(), error.ravel()).statistic > 0.6
    assert arrays["error_map"].mean() == pytest.approx(error.mean(), rel=0.15)
    assert (error <= arrays["error_band"]).mean() > 0.9
    assert arrays["error_band"].mean() < 3 * error.mean()


def test_truth_changes_only_actual_error(run_command, coins):
    np.save("other.npy", coins[::-1])
    baseline = run_command("train", "data=coins.png", "arch=grid")["rungs"]
    with_wrong_truth = run_command(
        "train", "data=coins.png", "arch=grid", "truth=other.npy", out="wrong_truth"
    )["rungs"]
    for first, second in zip(baseline, with_wrong_truth, strict=True):
        assert first["actual"] != second["actual"]
        for name in ("estimate", "bound", "paper_estimate"):
            assert first[name] == second[name]


@pytest.mark.parametrize("scale", [1e-12, 1e13])
def test_scaling_the_data_scales_the_estimates(run_command, coins, scale):
    np.save("scaled.npy", scale * coins)
    baseline = run_command("train", "data=coins.png", "arch=gaplanes")["rungs"]
    scaled = run_command("train", "data=scaled.npy", "arch=gaplanes", out="scaled")["rungs"]
    for first, second in zip(baseline, scaled, strict=True):
        for name in ("l2", "low", "high"):
            assert second["estimate"][name] / scale == pytest.approx(
                first["estimate"][name], rel=1e-3
            )
        maps = np.load(f"study/{first['error_map']}"), np.load(f"scaled/{second['error_map']}")
        np.testing.assert_allclose(maps[0], maps[1] / scale, atol=1e-3)


def test_higher_confidence_level_widens_interval(run_command, coins):
    run_command("train", "data=coins.png", "arch=grid")
    estimates = [
        run_command("report", f"level={level}")["rungs"][2]["estimate"]
        for level in (0.5, 0.9, 0.999)
    ]
    assert len({estimate["l2"] for estimate in estimates}) == 1
    assert estimates[0]["high"] < estimates[1]["high"] < estimates[2]["high"]
    assert run_command("report")["rungs"][2]["estimate"]["level"] == 0.999


def test_region_interval_contains_true_region_error(run_command, coins):
    mask = np.zeros((96, 96), np.uint8)
    mask[50:90, 10:60] = 255
    Image.fromarray(mask).convert("RGBA").save("roi.png")
    rung = run_command("train", "data=coins.png", "arch=grid", "roi=roi.png")["rungs"][2]
    region, error = rung["roi"], np.load(f"study/{rung['prediction']}") - coins
    assert region["samples"] == 2000
    assert region["actual"] == pytest.approx(norm(error[mask > 0]), rel=1e-5)
    assert region["estimate"]["low"] < region["actual"] < region["estimate"]["high"]
    assert region["estimate"]["high"] < rung["estimate"]["low"]


@pytest.mark.parametrize(
    ("mask", "message"), [(np.zeros((128, 128)), "is empty"), (np.ones((5, 6)), "has shape (5, 6)")]
)
def test_invalid_region_is_rejected(run_invalid_command, mask, message):
    np.save("roi.npy", mask)
    assert message in run_invalid_command("train", "roi=roi.npy")


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("arch=grid size=40", "at least two sizes"),
        ("arch=grid data=stripes", "all the same"),
        ("arch=grid data=striped.npy", "residual is far above"),
        ("arch=ngp size=7,8,9 recipe.steps=30", "undertrained"),
        ("arch=ffn size=4,8,16 recipe.steps=30", "undertrained"),
    ],
)
def test_invalid_estimate_is_null_with_a_reason(run_command, coins, arguments, reason):
    np.save("striped.npy", coins + 0.3 * np.cos(np.pi * np.arange(96)))
    for rung in run_command("train", *arguments.split())["rungs"][-2:]:
        assert rung["estimate"] is rung["error_map"] is rung["error_band"] is None
        assert reason in rung["estimate_reason"]


def test_degenerate_models_and_identical_restarts_are_detected_from_outputs():
    small, large = np.random.default_rng(0).random((2, 16, 16, 1))

    def get_reason(restarts, smaller):
        return create_estimator(
            build_reference(restarts, 100, [(50, smaller)]), load_default_calibration(), None
        ).reason

    assert "identical" in get_reason([large, large], small)
    assert "collapsed" in get_reason([0 * large + 0.5], small)
    assert "all the same" in get_reason([large], large)


def test_study_uses_custom_calibration(run_command, coins, capsys):
    Path("signals").mkdir()
    for name in ("camera", "moon", "text", "brick", "grass", "page"):
        Image.fromarray(getattr(images, name)()).resize((48, 48)).save(f"signals/{name}.png")
    assert main(["calibrate", "data=signals", "arch=grid", "out=custom"]) == 0
    assert "source left out" in capsys.readouterr().out
    calibration = json.loads(Path("custom/calibration.json").read_bytes())
    assert len(calibration["made"]["signals"]) == 6
    assert calibration["made"]["left_out"]["grid"]["covered"] > 0.7

    default_rungs = run_command(
        "train", "data=signals/moon.png", "arch=grid", "ratio=0.05,0.1,0.2,0.3,0.4"
    )["rungs"]
    custom_rungs = run_command("report", "calibration=custom", "paper_rule=true")["rungs"]
    assert custom_rungs[2]["estimate"] != default_rungs[2]["estimate"]
    constant = calibration["families"]["grid"]["dominating_constant"]
    assert custom_rungs[2]["paper_estimate"] == pytest.approx(
        default_rungs[2]["paper_estimate"] * constant / 4.5
    )
    assert all(rung["paper_estimate"] >= rung["actual"] * (1 - 1e-6) for rung in custom_rungs[:-1])


def test_interval_covers_ladders_below_the_calibrated_ratios():
    covered = []
    for image in (images.camera(), images.moon(), images.brick(), images.grass()):
        left, values, right = np.linalg.svd(image / 255)
        ladder = [
            (1025 * k + 6, ((left[:, :k] * values[:k]) @ right[:k])[..., None]) for k in (1, 2, 4)
        ]
        ladder_reference = build_reference([ladder[-1][1]], ladder[-1][0], ladder[:-1], "ranks")
        estimate = create_estimator(
            ladder_reference, load_default_calibration(), "gaplanes"
        ).estimate_error(ladder[0][1], False, 0.9)
        covered.append(estimate.low < norm(values[1:]) < estimate.high)
    assert all(covered)


def test_estimate_with_a_very_wide_interval_is_withheld(run_command):
    t, y, x = np.indices((8, 20, 24))
    np.save("waves.npy", np.sin(x / 3 + t) * np.cos(y / 4))
    rungs = run_command("train", "data=waves.npy", "axes=tyx", "arch=grid")["rungs"]
    assert rungs[0]["estimate_psnr"] == pytest.approx(rungs[0]["actual_psnr"], abs=0.5)
    assert rungs[-1]["estimate"] is None
    assert "wider than +-10 dB" in rungs[-1]["estimate_reason"]
