"""`fieldbound calibrate ladders=DIR`."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import fieldbound
from fieldbound.cli.main import main

pytestmark = pytest.mark.usefixtures("skip_figures")

COUNTS = (200, 400, 800)
COMMAND = ["calibrate", "ladders=ladders", "arch=mine", "out=calibration"]


def create_ladder(seed):
    """Return a truth and outputs whose shared error is three times the largest's own."""
    rng = np.random.default_rng(seed)
    truth = 30 * gaussian_filter(rng.normal(size=(24, 24)), 2)
    limit = truth + 0.3 * rng.normal(size=truth.shape)
    return truth, [limit + 80 / count * rng.normal(size=truth.shape) for count in COUNTS]


@pytest.fixture(autouse=True)
def write_ladders():
    for seed in range(4):
        directory = Path("ladders", f"subject{seed}", "scan")
        directory.mkdir(parents=True)
        truth, outputs = create_ladder(seed)
        np.save(directory / "truth.npy", truth)
        for count, output in zip(COUNTS, outputs, strict=True):
            np.save(directory / f"{count}_seed0.npy", output)


def test_calibration_learns_the_error_that_all_sizes_share():
    assert main(COMMAND) == 0
    scorecard = json.loads(Path("calibration/scorecard.json").read_bytes())
    assert scorecard["mine"]["below_median"] < 0.6
    truth, outputs = create_ladder(9)

    def compute_miss(**keys):
        rung = fieldbound.compare(outputs, COUNTS, truth=truth, **keys).rungs[1]
        return 20 * np.log10(rung["estimate"]["l2"] / rung["actual"])

    assert abs(compute_miss(arch="mine", calibration="calibration", out="own")) < 0.6
    assert compute_miss(assume_converged=True, out="general") < -1
    assert main([*COMMAND[:-1], "judge=calibration", "out=scores"]) == 0


@pytest.mark.parametrize(
    ("new_name", "arguments", "message"),
    [
        ("truth.npy", ["arch=general"], "not be general"),
        ("truth.npy", ["judge=shipped"], "unknown arch 'mine'"),
        ("truth.npy", ["restarts=2"], "restarts= does not apply"),
        ("target.npy", [], "target.npy must be named truth"),
        ("900.npy", [], "must hold one file named truth"),
    ],
)
def test_invalid_ladders_are_rejected_before_any_output(capsys, new_name, arguments, message):
    directory = Path("ladders/subject2/scan")
    (directory / "truth.npy").rename(directory / new_name)
    assert main(COMMAND + arguments) == 2
    assert message in capsys.readouterr().err
    assert not Path("calibration").exists()


@pytest.mark.parametrize(
    ("name", "factor", "message"),
    [("truth.npy", 255, "expected the same signal and units"), ("100.npy", 1, "100.npy equals")],
)
def test_mismatched_or_copied_truth_is_rejected(capsys, name, factor, message):
    np.save(f"ladders/subject1/scan/{name}", factor * create_ladder(1)[0])
    assert main(COMMAND) == 2
    assert message in capsys.readouterr().err
