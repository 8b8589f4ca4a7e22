"""A task that is defined outside the package: examples/repeats.py."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest

import fieldbound
from fieldbound.data.load import load_signal
from fieldbound.tasks.registry import TASKS

pytestmark = pytest.mark.usefixtures("skip_figures")

EXAMPLES = Path(__file__).parents[1] / "examples"
TRUTH = load_signal("picture", 32).values[..., 0]
FIRST, SECOND = TRUTH + np.random.default_rng(0).normal(0, 0.05, (2, *TRUTH.shape))
TRAIN = (
    *("train", "--config-dir", str(EXAMPLES), "task=repeats", "data=first.npy"),
    *("repeat=second.npy", "truth=truth.npy", "arch=gaplanes", "size=1,3", "recipe.steps=100"),
)


def unregister_task():
    """Restore the state of a new process, which has not imported the task."""
    TASKS.pop("repeats", None)
    sys.modules.pop("repeats", None)


@pytest.fixture(autouse=True)
def _write_inputs():
    for name, values in (("first", FIRST), ("second", SECOND), ("truth", TRUTH)):
        np.save(f"{name}.npy", values)
    yield
    unregister_task()


@pytest.fixture
def task_type(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module("repeats").RepeatsTask


def train_in_python(task_type, **keys):
    recipe = fieldbound.Recipe(steps=100)
    return fieldbound.train(
        FIRST, "gaplanes", task_type, recipe=recipe, size=[1, 3], repeat=SECOND, **keys
    )


def test_class_is_trained_estimated_and_decoded(task_type):
    study = train_in_python(task_type, level=0.99)
    assert (study.summary["task"], study.summary["repeats"]) == ("repeats", {"threshold": 1})
    for rung in study.rungs:
        prediction = study.array("prediction", size=rung["size"])
        true_error, estimate = np.linalg.norm(prediction - TRUTH), rung["estimate"]
        assert estimate["low"] < true_error < estimate["high"] < 1.25 * true_error
        assert rung["bound_reason"] == "the theorems do not cover noise"
        decoded = fieldbound.decode(study.path / rung["model"])
        np.testing.assert_allclose(decoded, prediction, atol=1e-5)
    assert true_error < 0.7 * np.linalg.norm(TRUTH - TRUTH.mean())
    assert "independent noise" in repr(study)


def test_example_does_not_depend_on_the_units(task_type):
    (expected, _) = train_in_python(task_type).rungs
    keys = {"recipe": fieldbound.Recipe(steps=100), "size": 1, "threshold": 1000}
    (rung,) = fieldbound.train(
        1000 * FIRST, "gaplanes", task_type, repeat=1000 * SECOND, **keys
    ).rungs
    assert rung["estimate"]["l2"] == pytest.approx(1000 * expected["estimate"]["l2"], rel=0.01)


def test_yaml_file_gives_the_python_study(run_command, task_type):
    expected = train_in_python(task_type, threshold=0.01).rungs
    unregister_task()
    default_rungs = run_command(*TRAIN)["rungs"]
    rungs = run_command(*TRAIN, "threshold=0.01")["rungs"]
    assert [r["estimate"] for r in rungs] == [r["estimate"] for r in expected]
    assert rungs[0]["actual"] != default_rungs[0]["actual"]


def test_report_requires_task_class(run_command, run_invalid_command):
    summary = run_command(*TRAIN)
    unregister_task()
    assert "task_class=module.Class" in run_invalid_command("report", "study=study")
    Path("study/report.html").unlink()
    assert (
        run_command("report", "--config-dir", str(EXAMPLES), "task_class=repeats.RepeatsTask")
        == summary
    )
    assert "independent noise" in Path("study/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("threshold=-1", "threshold must be greater than 0; got -1"),
        ("repeat=null", "repeat is required"),
        ("repeat=first.npy", "repeat equals data"),
        ("treshold=1", "did you mean 'threshold'"),
        ("noise=1", "noise= is for task="),
    ],
)
def test_task_options_are_validated(run_invalid_command, argument, expected):
    assert expected in run_invalid_command(*TRAIN, argument)


def test_name_of_builtin_task_is_rejected(task_type):
    with pytest.raises(fieldbound.InputError, match="must not be 'fit'"):
        train_in_python(type("Renamed", (task_type,), {"name": "fit"}))
