"""Signals that are constant, tiny, huge or partly unmeasured."""

from pathlib import Path

import nibabel
import numpy as np
import pytest

import fieldbound
from fieldbound.config import LadderOptions
from fieldbound.data.load import load_signal
from fieldbound.data.signal import Layout
from fieldbound.models.ffn.family import FFN
from fieldbound.models.registry import FAMILIES
from fieldbound.storage.directory import StudyDirectory
from fieldbound.storage.manifest import Manifest
from fieldbound.study.plan import plan_ladder
from fieldbound.tasks.direct import DirectFitTask

IMAGE = load_signal("picture", 32).values[..., 0]


def test_nan_samples_count_as_unmeasured(run_command):
    values = 100 + 50 * load_signal("picture", 64).values[..., 0]
    is_unmeasured = np.hypot(*np.indices(values.shape) - 32) > 28
    nibabel.save(nibabel.Nifti1Image(np.where(is_unmeasured, np.nan, values), np.eye(4)), "a.nii")
    summary = run_command("train", "data=a.nii", "arch=grid,ngp", "recipe.steps=1000")
    assert summary["samples"] == (~is_unmeasured).sum()
    for rung in summary["rungs"]:
        prediction, error_map = (np.load(f"study/{rung[n]}") for n in ("prediction", "error_map"))
        assert np.isfinite(prediction).all()
        assert rung["actual"] == pytest.approx(
            np.linalg.norm((prediction - values)[~is_unmeasured]), 1e-4
        )
        assert abs(20 * np.log10(rung["estimate"]["l2"] / rung["actual"])) < 2.5
        np.testing.assert_array_equal(np.isnan(error_map), is_unmeasured)
    assert rung["actual"] < 0.3 * np.linalg.norm(
        values[~is_unmeasured] - values[~is_unmeasured].mean()
    )


@pytest.mark.parametrize(
    "values",
    [
        IMAGE > 0.5,
        -1e4 * IMAGE,
        IMAGE[:2],
        IMAGE[:2, :3],
        IMAGE[0, :2],
        np.full((9, 9), 7.0),
        np.zeros((9, 9)),
    ],
    ids=["boolean", "negative", "thin", "tiny", "two", "constant", "zero"],
)
def test_degenerate_signals_are_fitted_by_every_family(values):
    recipe = fieldbound.Recipe(steps=200)
    archs = [arch for arch in FAMILIES if arch != "splats" or values.ndim == 2]
    study = fieldbound.train(values, archs, recipe=recipe, restarts=1, size=2, progress=False)
    constant_fit_error = np.linalg.norm(values - values.mean())
    for rung in study.rungs:
        assert study.array("prediction", rung["arch"], rung["size"]).shape == values.shape
        assert rung["actual"] <= 1.05 * constant_fit_error


def test_automatic_ladder_reports_omitted_sizes():
    def plan_automatic_ladder(layout):
        task = DirectFitTask(StudyDirectory(Path("study")), Manifest("fit", "image", "", layout))
        return plan_ladder(task, FFN, LadderOptions())

    assert plan_automatic_ladder(Layout((128, 128))).note is None
    plan = plan_automatic_ladder(Layout((1356, 2040, 3), channel_axis=2))
    assert len(plan.sizes) >= 3
    assert f"leaves out sizes {plan.sizes[-1] + 1} to" in plan.note
