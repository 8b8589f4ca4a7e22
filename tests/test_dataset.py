"""A directory of signals, or a sweep over `data`, as one table and one figure."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage.data import camera

import fieldbound
from fieldbound.api.dataset import load_dataset_summary
from fieldbound.api.resuming import run_unless_finished
from fieldbound.cli.main import main
from fieldbound.data.directory import list_scenes, list_signal_files
from fieldbound.report import figures
from fieldbound.report.figures.signals import draw_dataset_psnr
from fieldbound.report.latex import escape_latex, format_latex_table
from fieldbound.tasks.denoise import DenoiseTask

pytestmark = pytest.mark.usefixtures("skip_figures")
IMAGE = camera()[::16, ::16]
LADDER = ("size=8,12,16", "logger=none", "out=set")


@pytest.fixture
def skip_dataset_figure(monkeypatch):
    monkeypatch.setattr(figures, "write_dataset_figure", lambda _: None)


def write_images(directory, *names):
    Path(directory).mkdir(exist_ok=True)
    for index, name in enumerate(names):
        Image.fromarray(np.roll(IMAGE, 5 * index, 0)).save(Path(directory, name))


def read_rows():
    with Path("set/dataset.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_directory_survives_a_bad_file_and_resumes(capsys):
    write_images("images", "=a_1, ${b}.png", "c.png")
    Path("images/0.png").write_text("not an image")
    command = ["train", "data=images", "arch=grid,gaplanes", *LADDER]
    assert main(command) == 1
    assert capsys.readouterr().out.startswith("2 of 3 signals have results.")
    failed, *rows = read_rows()
    assert (failed["signal"], failed["status"]) == ("0.png", "error")
    assert "cannot read" in failed["reason"]
    assert [row["signal"] for row in rows] == ["'=a_1, ${b}.png"] * 6 + ["c.png"] * 6
    rungs = json.loads(Path("set/signals/c.png/summary.json").read_bytes())["rungs"]
    assert [float(row["actual_psnr"]) for row in rows[6:]] == [r["actual_psnr"] for r in rungs]
    latex = Path("set/dataset.tex").read_text()
    assert r"=a\_1, \$\{b\}.png & Grid & 16 &" in latex
    mean = np.mean([float(row["actual_psnr"]) for row in (rows[2], rows[8])])
    assert f"& {mean:.1f} &" in next(line for line in latex.splitlines() if "mean of 2" in line)
    assert Path("set/figures/dataset.pdf").is_file()

    fits = {path: path.stat().st_mtime_ns for path in Path("set").glob("signals/*/fits/*")}
    write_images("images", "0.png")
    assert main(command) == 0
    assert len(read_rows()) == 18
    assert fits and all(path.stat().st_mtime_ns == mtime for path, mtime in fits.items())


def test_sweep_is_reported_again_with_new_options(skip_dataset_figure):
    write_images("one", "a.png")
    write_images("two", "a.png")
    assert main(["train", "data=one/a.png,two/a.png", "arch=grid", *LADDER]) == 0
    before = read_rows()
    assert [row["signal"] for row in before[::3]] == ["one/a.png", "two/a.png"]
    assert main(["report", "study=set", "peak=0.1"]) == 0
    for old, new in zip(before, read_rows(), strict=True):
        assert float(new["actual_psnr"]) == pytest.approx(float(old["actual_psnr"]) - 20)


def test_invalid_key_or_users_table_stops_the_command(run_invalid_command):
    write_images("images", "a.png", "b.png")
    assert "level must be" in run_invalid_command("train", "data=images", "level=2", *LADDER)
    Path("set").mkdir()
    Path("set/dataset.tex").write_text("my table")
    assert "overwrite=true" in run_invalid_command("train", "data=images", *LADDER)


def test_each_signal_takes_its_own_truth(skip_dataset_figure):
    write_images("images", "a.png", "b.png", "c.png")
    Path("truths").mkdir()
    np.save("truths/a.npy", IMAGE / 255)
    np.save("truths/b.npy", IMAGE / 255)
    dataset = fieldbound.train("images", "grid", size=[8, 32], truth="truths", out="set")
    assert "truth=truths must hold one file named c.*" in dataset.errors["c.png"]
    errors = [dataset.studies[name].rungs[-1]["actual_rmse"] for name in ("a.png", "b.png")]
    expected = np.sqrt(np.mean((np.roll(IMAGE / 255, 5, 0) - IMAGE / 255) ** 2))
    assert errors == pytest.approx([0, expected], abs=1e-5)
    figure = draw_dataset_psnr(load_dataset_summary(dataset.path))
    assert [axes.get_title() for axes in figure.axes] == ["a.png", "b.png"]


def test_estimate_is_repeated_only_for_changed_inputs():
    calls = []

    def run_study(values):
        calls.append(values["noise"])
        Path("summary.json").write_text(str(len(calls)))

    for noise, content in ((1, "a"), (1, "a"), (2, "a"), (2, "b"), (2, "b")):
        Path("a.npy").write_text(content)
        run_unless_finished(run_study, DenoiseTask, {"data": "a.npy", "noise": noise, "out": "."})
    assert calls == [1, 2, 2]


def test_directory_kinds():
    write_images("images", "a.png", "b.png")
    assert len(list_signal_files("images", None)) == len(list_signal_files("images", "yx")) == 2
    assert list_signal_files("images", "tyx") == []
    for name in ("a", "b"):
        Path("scenes", name).mkdir(parents=True)
        Path("scenes", name, "transforms.json").touch()
        np.save(f"scenes/{name}.npy", np.ones((2, 3, 4)))
    assert len(list_signal_files("scenes", "tyx")) == 2  # each file is a whole series
    assert [path.name for path in list_scenes(Path("scenes"))] == ["a", "b"]
    assert list_scenes(Path("scenes/a")) == []


def test_latex_commands_stay_text():
    assert escape_latex("[\\input{a}--50%\n") == r"{[}\textbackslash{}input\{a\}-{}-50\%?"


def test_estimate_of_a_directory_equals_that_of_a_sweep_and_of_python(monkeypatch):
    Path("noisy").mkdir()
    for seed in (0, 1):
        noise = np.random.default_rng(seed).normal(0, 0.05, IMAGE.shape)
        np.save(f"noisy/{seed}.npy", IMAGE / 255 + noise)
    Path("copying.py").write_text("def copy(y, operator):\n    return y\n")
    monkeypatch.syspath_prepend(Path.cwd())
    keys = {"task": "denoise", "method": "copying.copy", "noise": 0.05, "out": "set"}
    expected = [row["estimate_psnr"] for row in fieldbound.estimate_error("noisy", **keys).rows]
    assert len(set(expected)) == 2
    assert not list(Path("set").glob("signals/*/.finished*"))  # the method may read other files
    for data in ("noisy", "noisy/0.npy,noisy/1.npy"):
        Path("set/dataset.csv").unlink()
        assert main(["estimate", f"data={data}", *(f"{k}={v}" for k, v in keys.items())]) == 0
        assert [float(row["estimate_psnr"]) for row in read_rows()] == expected


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="PATH has no pdflatex")
def test_latex_table_compiles_with_any_name():
    names = [chr(code) for code in (*range(0x250), 0x3BC, 0x436, 0x732B)] + ["e\u0301", "[a]"]
    table = format_latex_table([{"signal": name, "90% interval": "1 to 2"} for name in names])
    document = rf"\documentclass{{article}}\begin{{document}}{table}\end{{document}}"
    Path("table.tex").write_text(document, encoding="utf-8")
    command = ["pdflatex", "-draftmode", "-interaction=nonstopmode", "table.tex"]
    result = subprocess.run(command, capture_output=True, errors="replace", check=False)
    assert [line for line in result.stdout.splitlines() if line.startswith("!")] == []
    assert result.returncode == 0
