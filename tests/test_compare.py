"""`fieldbound compare` on reconstructions made elsewhere."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage.data import coins

pytestmark = pytest.mark.usefixtures("skip_figures")

FILES, PARAMS = "files=[6.npy,12.npy,24.npy]", "params=[1548,3090,6174]"


@pytest.fixture(autouse=True)
def _low_rank_reconstructions():
    truth = np.asarray(Image.fromarray(coins()).resize((128, 128))) / 255
    left, values, right = np.linalg.svd(truth)
    np.save("truth.npy", truth)
    for rank in (6, 12, 24):
        np.save(f"{rank}.npy", left[:, :rank] * values[:rank] @ right[:rank])


def test_named_family_narrows_interval(run_command):
    general = run_command("compare", FILES, PARAMS, "truth=truth.npy", "assume_converged=true")[
        "rungs"
    ]
    named = run_command("compare", FILES, PARAMS, "truth=truth.npy", "arch=gaplanes")["rungs"]
    for wide, narrow in zip(general, named, strict=True):
        assert wide["arch"] == narrow["arch"] == "external"
        for estimate in (wide["estimate"], narrow["estimate"]):
            assert estimate["low"] < wide["actual"] < estimate["high"]
        widths = [r["estimate"]["high"] / r["estimate"]["low"] for r in (wide, narrow)]
        assert widths[0] > widths[1]


def test_estimates_match_trained_study_of_same_outputs(run_command):
    trained = run_command("train", "data=truth.npy", "arch=grid", "size=40,60,80", out="trained")[
        "rungs"
    ]
    files = f"files=[{','.join('trained/' + rung['prediction'] for rung in reversed(trained))}]"
    compared = run_command("compare", files, "params=[6400,3600,1600]", "arch=grid")["rungs"]
    assert [r["estimate"] for r in compared] == [r["estimate"] for r in trained]
    assert compared[0]["actual"] is None
    assert run_command("report")["rungs"] == compared


def test_nested_restarts_match_repeated_parameter_counts(run_command):
    np.save("restart.npy", np.load("24.npy") + np.random.default_rng(0).normal(0, 0.02, (128, 128)))
    nested = run_command("compare", "files=[12.npy,[24.npy,restart.npy]]", "params=[3090,6174]")[
        "rungs"
    ]
    flat = run_command("compare", "files=[12.npy,24.npy,restart.npy]", "params=[3090,6174,6174]")[
        "rungs"
    ]
    assert nested == flat
    assert [rung["restarts"] for rung in flat] == [1, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("files=[6.npy] params=[10]", "at least two sizes"),
        ("files=[6.npy,12.npy] params=[10]", "2 entries in files, but 1"),
        ("files=[6.npy,12.npy] params=[10,-3]", "params must be greater than 0; got -3"),
        ("files=[small.npy,12.npy] params=[10,20]", "small.npy has shape (8, 8)"),
        ("files=[absent.npy,12.npy] params=[10,20]", "no such file"),
        (f"{FILES} {PARAMS} arch=bacon", "unknown arch"),
        (f"{FILES} {PARAMS} level=90", "level must be less than 1; got 90"),
        (f"{FILES} {PARAMS} calibration=6.npy", "as a calibration"),
    ],
)
def test_invalid_input_is_rejected(run_invalid_command, arguments, message):
    np.save("small.npy", np.ones((8, 8)))
    assert message in run_invalid_command("compare", *arguments.split())


def test_compare_preserves_trained_study(run_command, run_invalid_command):
    run_command("train", "arch=grid", "size=8,16")
    before = Path("study/summary.json").read_bytes()
    assert "choose another out=" in run_invalid_command("compare", FILES, PARAMS, "out=study")
    assert Path("study/summary.json").read_bytes() == before


def test_file_names_need_no_quotes(run_command):
    image = coins()[:32, :32] / coins()[:32, :32].max()
    np.save("é 1.npy", image.round(1))
    np.save("b=2.npy", 1.05 * image)
    assert (
        run_command("compare", "files=[é 1.npy, b=2.npy]", "params=[70,260]")["data"] == "b=2.npy"
    )
