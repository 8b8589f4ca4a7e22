"""A user's linear operator as the task."""

import sys
from pathlib import Path

import numpy as np
import pytest

import fieldbound
from fieldbound.cli.main import main

EXAMPLES = Path(__file__).parents[1] / "examples"


def interval_contains_true_error(rung):
    return rung["estimate"]["low"] < rung["actual"] < rung["estimate"]["high"]


def test_the_ct_example(run_example):
    assert interval_contains_true_error(run_example("ct", "__main__")["study"].rung())


def test_an_operator_must_be_linear_and_match_its_measurements(run_example):
    scanner = run_example("ct")["ParallelBeam"](16, 8)
    with pytest.raises(fieldbound.InputError, match="simulate=true"):
        fieldbound.train(np.ones((16, 16)), task=scanner)

    def apply_nonlinear(image):
        return scanner(image).abs()

    apply_nonlinear.shape = scanner.shape
    with pytest.raises(fieldbound.InputError, match="must be linear"):
        fieldbound.train(np.ones((8, 16)), task=apply_nonlinear)


def test_user_family_fits_an_operator(run_command):
    task = ("task=ct", "resolution=16", "task.operator.size=16", "task.operator.views=12")
    arguments = ("arch=siren", "size=12", "restarts=1", "recipe.steps=30", "recipe.rate=1e-2")
    (rung,) = run_command("train", *task, "--config-dir", str(EXAMPLES), *arguments)["rungs"]
    prediction = np.load(f"study/{rung['prediction']}")
    assert rung["actual"] < 0.8 * np.linalg.norm(prediction)
    assert main(["decode", f"model=study/{rung['model']}", "out=a.npy"]) == 2
    decoded = fieldbound.decode(f"study/{rung['model']}", family=sys.modules["siren"].Siren)
    np.testing.assert_allclose(decoded, prediction, atol=1e-5)
