"""`fieldbound calibrate` for inverse tasks."""

import json
from pathlib import Path

import numpy as np
import pytest
from skimage.data import camera

from fieldbound.cli.main import main
from fieldbound.config import load_calibration, read_calibration
from fieldbound.inverse.calibration import load_default_calibration
from fieldbound.tasks.linear_inverse.calibration_cases import (
    CalibrationCase,
    evaluate_coverage,
    fit_calibration,
    score_case,
)
from fieldbound.tasks.linear_inverse.estimator import load_inverse_calibration
from fieldbound.tasks.linear_inverse.options import MethodOptions
from fieldbound.tasks.mri.fourier import transform_to_kspace
from fieldbound.tasks.mri.options import MRIOptions
from fieldbound.tasks.mri.retrospective import read_retrospective_problem
from fieldbound.tasks.mri.task import MRITask


def write_images(count):
    for index in range(count):
        Path(f"images/subject_{index % 4}").mkdir(parents=True, exist_ok=True)
        patch = camera()[100 + 30 * index :: 4, 200::4][:16, :16] / 255
        np.save(f"images/subject_{index % 4}/{index}.npy", patch)


def test_calibration_sets_the_interval_of_estimate_and_report(run_command, capsys, skip_figures):
    write_images(4)
    assert main(["calibrate", "task=denoise", "data=images", "level=0.6", "out=mine"]) == 0
    assert (
        "4 files from 4 sources, each evaluated with its source left out" in capsys.readouterr().out
    )
    contents = read_calibration("mine")
    mine, default = load_inverse_calibration(contents), load_default_calibration()
    assert mine.error.count == 4
    assert mine.difference == default.difference
    assert load_calibration(contents).families == load_calibration(None).families
    assert json.loads(Path("mine/scorecard.json").read_bytes())["covered"]["error"] == 0.75

    def get_half_width(summary):
        estimate = summary["rungs"][0]["estimate"]
        return np.log(estimate["high"] / estimate["l2"])

    own = run_command("estimate", "task=denoise", "resolution=16", "level=0.6", "calibration=mine")
    shipped = run_command("report", "calibration=shipped")
    expected = mine.error.compute_quantile(0.6) / default.error.compute_quantile(0.6)
    assert get_half_width(own) / get_half_width(shipped) == pytest.approx(expected, rel=1e-3)
    assert get_half_width(run_command("report", "calibration=mine")) == get_half_width(own)
    other = ("task=inpaint", "resolution=16", "calibration=mine")
    assert run_command("estimate", *other, out="other")["rungs"][0]["estimate"]["level"] == 0.9
    assert "is of another task" in Path("other/report.html").read_text()


def test_coverage_leaves_out_whole_sources():
    def create_case(source, score):
        scores = {"error": [score], "difference": [], "region": [1.0], "pixel": [1.0]}
        return CalibrationCase(source, scores, [1.0])

    cases = [create_case(source, 1.0) for source in "abcabc"] + 6 * [create_case("d", 9.0)]
    metrics = evaluate_coverage(
        cases, lambda source: fit_calibration([c for c in cases if c.source != source], 0.8), 0.8
    )
    assert metrics["covered"]["error"] == 0.5
    assert metrics["covered"]["difference"] is None


def test_mri_pattern_applies_to_kspace_and_to_images():
    image = np.pad(camera()[60:380:16, 100:420:16] / 255, 6) * np.exp(0.5j)
    kspace = transform_to_kspace(image, 2)
    problems = [
        read_retrospective_problem(MRIOptions(data=data, simulate="random", acceleration=2))
        for data in (kspace, image)
    ]
    np.testing.assert_allclose(problems[0].measurements, problems[1].measurements, atol=1e-4)
    assert problems[0].scan.acceleration > 1.5
    case = score_case("a", MRITask, problems[0], None, MethodOptions(), 0)
    assert case.scores["error"][0] * case.spreads_db[0] < 6


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("task=denoise level=0.95", "level=0.95 needs 19"),
        ("task=denoise arch=grid", "arch= does not apply"),
        ("task=denoise recipe.steps=3", "recipe= does not apply"),
        ("noise=0.1", "noise= does not apply"),
        ("task=nerf", "task=fit or an inverse task"),
        ("task=mri", "mask=FILE or simulate=PATTERN"),
        ("task=superresolve factor=3", "0.npy: factor must be"),
        ("task=denoise method=absent.function", "importing 'absent.function'"),
    ],
)
def test_invalid_calibration_is_rejected(run_invalid_command, arguments, expected):
    write_images(9)
    assert expected in run_invalid_command(
        "calibrate", "data=images", "out=mine", *arguments.split()
    )
