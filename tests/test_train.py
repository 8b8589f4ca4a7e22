"""`fieldbound train` and `report`, from the command line to the study's files."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fieldbound.cli.main import main
from fieldbound.data.load import load_signal
from fieldbound.models.ngp.family import NGP

pytestmark = pytest.mark.usefixtures("skip_figures")

ROOT = Path(__file__).parents[1]
SMALL = ("resolution=32", "recipe.steps=200")


def get_fit_mtimes():
    return {path.name: path.stat().st_mtime_ns for path in Path("study/fits").iterdir()}


def test_sweep_writes_one_study_in_documented_format(tmp_path):
    sweep = ["-m", "arch=ffn,ngp", "size=range(4,7)", "seed=range(2)", *SMALL, "logger=none"]
    command = [sys.executable, "-m", "src.train", *sweep, f"out={tmp_path}"]
    output = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    assert str(tmp_path / "report.html") in output
    summary = json.loads(Path("summary.json").read_bytes())
    assert (summary["format"], summary["task"], summary["samples"]) == (1, "fit", 1024)
    rungs = summary["rungs"]
    assert [(r["arch"], r["size"]) for r in rungs] == [
        (a, s) for a in ("ffn", "ngp") for s in (4, 5, 6)
    ]
    truth = load_signal("picture", 32).values[..., 0]
    for rung, row in zip(
        rungs, csv.DictReader(Path("curves.csv").read_text().splitlines()), strict=True
    ):
        assert (rung["status"], rung["restarts"]) == ("done", 2)
        assert Path(rung["model"]).is_file()
        assert rung["actual"] == pytest.approx(np.linalg.norm(np.load(rung["prediction"]) - truth))
        assert float(row["actual"]) == rung["actual"]
    assert rungs[0]["bound"]["theorem"] == "2"
    assert rungs[0]["bound"]["l2"] > rungs[0]["actual"]
    assert "gap from restarts" in rungs[0]["bound"]["conditional_on"]
    assert rungs[2]["bound"] is None
    assert "larger rung" in rungs[2]["bound_reason"]


@pytest.mark.parametrize(
    ("shape", "axes"), [((90,), "x"), ((3, 14, 20), "cyx"), ((9, 1, 12, 8), "zcyx")]
)
def test_every_family_returns_the_inputs_shape(run_command, shape, axes):
    np.save("a.npy", np.random.default_rng(0).random(shape).cumsum(-1))
    arguments = ["arch=grid,ffn,ngp,gaplanes", "recipe.steps=10", "data=a.npy", f"axes={axes}"]
    for rung in run_command("train", *arguments)["rungs"]:
        assert np.load(Path("study") / rung["prediction"]).shape == shape


def test_bound_is_null_for_nonconvex_error_curve(run_command):
    rungs = run_command("train", "data=stripes", "arch=grid", "size=32,48,64,80,96")["rungs"]
    for rung in rungs[:-1]:
        assert rung["actual"] > 9
        assert rung["bound"] is None
        assert "convexity" in rung["bound_reason"]


def test_rerun_of_finished_study_does_not_import_lightning(run_command):
    arguments = ["train", "resolution=16", "arch=grid"]
    run_command(*arguments)
    arguments += ["logger=none", "out=study"]
    program = f"import sys; from fieldbound.cli.main import main; assert main({arguments}) == 0"
    subprocess.run(
        [sys.executable, "-c", f"{program}; assert 'lightning' not in sys.modules"], check=True
    )


def test_rerun_fits_only_missing_models(run_command):
    first = run_command("train", *SMALL, "size=4,5", "restarts=2")
    before = get_fit_mtimes()
    grown = run_command("train", *SMALL, "size=5,6", "restarts=2")
    assert before.items() < get_fit_mtimes().items()
    assert len(get_fit_mtimes()) == 6
    expected = run_command("train", *SMALL, "size=4,5,6", "restarts=2", out="expected")
    assert [r["actual"] for r in grown["rungs"]] == [r["actual"] for r in expected["rungs"]]
    assert grown["rungs"][0]["fit_seconds"] == first["rungs"][0]["fit_seconds"]


def test_changed_file_is_refitted(run_command):
    errors = []
    for scale in (1, 1000):
        np.save("a.npy", scale * load_signal("picture", 32).values[..., 0])
        errors.append(
            run_command("train", "data=a.npy", "arch=grid", "size=8,16")["rungs"][0]["actual"]
        )
    assert errors[1] == pytest.approx(1000 * errors[0], rel=1e-5)


def test_report_rebuilds_everything_from_the_fits(run_command):
    summary = run_command("train", "arch=gaplanes", "ratio=0.1,0.2,0.4")
    for name in ("summary.json", "report.html", "curves.csv", summary["rungs"][0]["heatmap"]):
        (Path("study") / name).unlink()
    assert run_command("report") == summary
    assert "GA-Planes: every rung" in Path("study/report.html").read_text()
    assert run_command("report", "block=2")["rungs"][0]["bound"] != summary["rungs"][0]["bound"]


@pytest.mark.parametrize(
    ("min_sample_count", "overrides", "expected_count"),
    [(1024, (), 1), (1025, (), 3), (1024, ("restarts=3",), 3), (1024, ("size=4,5",), 3)],
)
def test_automatic_ladder_of_large_signal_restarts_only_its_largest_rung(
    run_command, monkeypatch, min_sample_count, overrides, expected_count
):
    monkeypatch.setattr("fieldbound.study.plan.MIN_SINGLE_FIT_SAMPLE_COUNT", min_sample_count)
    *smaller, largest = run_command("train", *SMALL, "arch=ngp", *overrides)["rungs"]
    assert {(rung["status"], rung["restarts"]) for rung in smaller} == {("done", expected_count)}
    assert largest["restarts"] == 3


def test_plateau_rule_runs_at_least_five_restarts(run_command):
    assert run_command("train", *SMALL, "size=5", "restarts=plateau")["rungs"][0]["restarts"] >= 5


def test_divergence_fails_only_its_rung(run_command, monkeypatch):
    build_original_field = NGP.build_field

    def build_nan_field(family, size):
        field = build_original_field(family, size)
        field.hidden.bias.data *= np.nan if size == 5 else 1
        return field

    monkeypatch.setattr(NGP, "build_field", build_nan_field)
    rungs = run_command("train", *SMALL, "size=4,5,6", status=1)["rungs"]
    assert [rung["status"] for rung in rungs] == ["done", "failed", "done"]
    assert rungs[0]["bound"]["l2"] > rungs[0]["actual"]


@pytest.mark.parametrize("name", ["a=b, [c] é.png", "<b>${x}'s.png"])
def test_special_characters_in_file_names_are_escaped(run_command, name):
    Image.effect_noise((24, 24), 40).save(name)
    assert run_command("train", f"data={name}", "arch=grid", out="a=b, [c] é")["data"] == name
    assert "<b>" not in Path("a=b, [c] é/report.html").read_text()


def test_default_output_directories_are_distinct():
    for _ in range(2):
        assert main(["train", "arch=grid", "size=8", "resolution=16", "logger=none"]) == 0
    assert len(list(Path().glob("multirun/*/summary.json"))) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("data=absent.png", "no such file"),
        ("data=broken.png", "cannot read broken.png"),
        ("arch=bacon", "choose from ffn, gaplanes, grid, ngp, siren"),
        ("arch=ngp,grid size=8,200", "ngp size 200 is impossible"),
        ("arch=grid size=8,200", "the longest axis has 128"),
        ("size=0", "impossible"),
        ("size=4.5", "size must be a valid integer or a valid list; got 4.5"),
        ("size=4 ratio=0.1", "not both"),
        ("sizes=4", "unknown key"),
        ("restarts=0", "restarts"),
        ("device=tpu", "device"),
    ],
)
def test_invalid_input_is_rejected_before_training(run_invalid_command, arguments, message):
    Path("broken.png").write_bytes(b"not an image")
    assert message in run_invalid_command("train", *arguments.split())


def test_best_model_of_direct_fit_needs_no_estimate(run_command, capsys):
    summary = run_command("train", "arch=[grid,gaplanes]", "size=4,8,16", "resolution=16")
    assert summary["best"] == {"arch": "grid", "size": 16}
    assert "The best model is Grid at size 16" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("arch=grid,ngp", "arch.interpolation=linear"), "one family"),
        (("arch=grid,ngp", "sise=3"), "unknown key 'sise'"),
        (("+trainer.foo=1",), "unknown key 'trainer.foo'"),
    ],
)
def test_incompatible_keys_are_rejected(run_invalid_command, arguments, message):
    assert message in run_invalid_command("train", *arguments)
