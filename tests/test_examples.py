"""The scripts and the user's model family in examples/."""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import fieldbound
from fieldbound.cli.main import main
from fieldbound.data.load import load_signal

pytestmark = pytest.mark.usefixtures("skip_figures", "cache_scene_inputs")

EXAMPLES = Path(__file__).parents[1] / "examples"
IMAGE = load_signal("picture", 32).values[..., 0]


def interval_contains_true_error(rung):
    return rung["estimate"]["low"] < rung["actual"] < rung["estimate"]["high"]


def test_user_family_can_be_calibrated():
    Path("signals").mkdir()
    for index in range(4):
        np.save(f"signals/{index}.npy", IMAGE[4 * index :, 4 * index :][:16, :16])
    arguments = ("arch=siren", "data=signals", "restarts=1", "recipe.steps=100", "out=custom")
    assert main(["calibrate", "--config-dir", str(EXAMPLES), *arguments]) == 0
    assert json.loads(Path("custom/calibration.json").read_bytes())["families"]["siren"]["rules"]


def test_siren_example(run_example):
    rungs = run_example("siren", "__main__")["study"].rungs
    assert rungs[0]["actual"] > rungs[-1]["actual"]
    assert interval_contains_true_error(rungs[0])


def test_callback_example(run_example):
    rungs = run_example("own_trainer", "__main__")["callback"].study.rungs
    assert [rung["restarts"] for rung in rungs] == [2, 2]
    assert rungs[0]["estimate"] is None
    assert rungs[0]["ladder_error"]["low"] < rungs[0]["actual"] < rungs[0]["ladder_error"]["high"]


@pytest.mark.parametrize(
    "task",
    [
        ("resolution=16",),
        ("task=mri", "resolution=32"),
        ("task=nerf", "resolution=16"),
    ],
)
def test_user_family_works_in_every_task(run_command, task):
    arguments = ("arch=siren", "size=12", "restarts=1", "recipe.steps=30", "recipe.rate=1e-2")
    summary = run_command("train", *task, "--config-dir", str(EXAMPLES), *arguments)
    (rung,) = summary["rungs"]
    prediction = np.load(f"study/{rung['prediction']}")
    assert rung["actual"] < 0.8 * np.linalg.norm(prediction)
    if "scene" not in summary:
        assert main(["decode", f"model=study/{rung['model']}", "out=a.npy"]) == 2
        decoded = fieldbound.decode(f"study/{rung['model']}", family=sys.modules["siren"].Siren)
        np.testing.assert_allclose(decoded, prediction, atol=1e-5)


def test_edited_module_is_refitted(run_example, monkeypatch):
    namespace = run_example("siren")
    fit = partial(
        fieldbound.train, IMAGE, partial(namespace["Siren"], steps=20), size=8, out="study"
    )
    first = fit().rungs[0]["actual"]
    monkeypatch.setattr(torch, "sin", torch.tanh)
    assert fit().rungs[0]["actual"] != first
