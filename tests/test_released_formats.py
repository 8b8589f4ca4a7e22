"""Studies, models and calibrations that a release saved open in this version."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import fieldbound
from fieldbound.api.saved_model import SavedModel
from fieldbound.cli.main import main
from fieldbound.tasks.nerf.decoding import render_saved_field
from fieldbound.tasks.nerf.synthetic import create_builtin_scene

FORMAT_1 = Path(__file__).parent / "format_1"


def copy_study(name):
    shutil.copytree(FORMAT_1 / name, "study")
    return fieldbound.Study("study").summary


def assert_contains(actual, expected, path="summary"):
    """Assert that every stored value is present, and equal up to rounding."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-3, abs=1e-5), path
    elif not path.endswith("_reason"):
        assert actual == expected, path


@pytest.mark.parametrize("name", ["fit", "mri", "nerf", "operator", "family", "calibrated"])
def test_report_reproduces_stored_summary(run_command, name):
    stored = copy_study(name)
    assert_contains(run_command("report"), stored)
    assert stored["data"] in Path("study/report.html").read_text(encoding="utf-8")


def test_stored_comparison_keeps_its_estimates_as_ladder_errors(run_command):
    stored = copy_study("compare")
    summary = run_command("report")
    assert summary["choice"] is None
    for old, new in zip(stored["rungs"], summary["rungs"], strict=True):
        assert new["estimate"] is None
        assert new["ladder_error"]["l2"] == pytest.approx(old["estimate"]["l2"], rel=1e-3)
    assert_contains(run_command("report", "assume_converged=true")["rungs"], stored["rungs"])


@pytest.mark.parametrize("name", ["fit", "mri", "operator", "family"])
def test_stored_models_decode_to_stored_predictions(name, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    family = ["family=siren.Siren"] if name == "family" else []
    for rung in copy_study(name)["rungs"]:
        assert main(["decode", f"model=study/{rung['model']}", "out=decoded.npy", *family]) == 0
        expected = np.load(f"study/{rung['prediction']}")
        np.testing.assert_allclose(np.load("decoded.npy"), expected, atol=1e-4)


def test_stored_radiance_fields_render_stored_views():
    cameras = create_builtin_scene(8).test_cameras
    for rung in copy_study("nerf")["rungs"]:
        model = SavedModel(Path("study", rung["model"]))
        views = render_saved_field(model.field, model.metadata, model.arrays, cameras)
        np.testing.assert_allclose(views, np.load(f"study/{rung['prediction']}"), atol=1e-3)


def test_stored_calibration_gives_stored_estimates(run_command):
    stored = json.loads((FORMAT_1 / "calibrated/summary.json").read_bytes())["rungs"]
    ladder = ("resolution=20", "arch=grid", "arch.interpolation=sinc", "size=8,12,14")
    rungs = run_command("train", *ladder, f"calibration={FORMAT_1 / 'calibration'}")["rungs"]
    assert_contains([r["estimate"] for r in rungs], [r["estimate"] for r in stored])
