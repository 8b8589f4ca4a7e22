"""After an interruption, finished fits are kept and stale fits are not reused."""

import errno
import json
import multiprocessing
import os
import random
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from interruptions import SMALL, run_interrupted_and_resumed

from fieldbound.cli.main import main
from fieldbound.models.ngp.family import NGP
from fieldbound.report import figures
from fieldbound.study import batches
from fieldbound.training import checkpoint
from fieldbound.training.module import ModelBatchModule

pytestmark = pytest.mark.usefixtures("skip_figures", "cache_scene_inputs")

SWEEP = (
    "arch=grid,gaplanes,ngp,ffn",
    "resolution=16",
    "recipe.steps=400",
    "size=4,6,8",
    "device=cpu",
)
KILL_COUNT = 12


def get_results(summary):
    return [
        (r["arch"], r["size"], r["actual"], r["estimate"], r["bound"]) for r in summary["rungs"]
    ]


def get_fit_mtimes(directory="study"):
    return {path.name: path.stat().st_mtime_ns for path in Path(directory, "fits").glob("[!.]*")}


def run_with_frequent_checkpoints(directory, arguments):
    """Run a sweep in small model batches, with a checkpoint after every Lightning step."""
    os.chdir(directory)
    checkpoint.INTERVAL_SECONDS, batches.compute_batch_scalar_limit = 0, lambda family: 3000
    figures.write_figures = lambda _: []  # as the fixture skip_figures does
    sys.exit(main(["train", *arguments, "logger=none", "progress=false"]))


def start_sweep(*arguments):
    # The fork server has done the imports, so each process starts immediately.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [
            "fieldbound.cli.jobs",
            "fieldbound.cli.train",
            "fieldbound.study.batches",
            "torch._dynamo",
            "pytest",
        ]
    )
    process = context.Process(target=run_with_frequent_checkpoints, args=(Path.cwd(), arguments))
    process.start()
    return process


def run_sweep(*arguments):
    process = start_sweep(*arguments)
    process.join()
    assert process.exitcode == 0
    return json.loads(Path(arguments[-1].removeprefix("out="), "summary.json").read_bytes())


def get_progress():
    """Return the modification times of the checkpoints and fits, which a sweep may be deleting."""
    mtimes = get_fit_mtimes()
    for path in Path("study/checkpoints").glob("[!.]*"):
        with suppress(FileNotFoundError):
            mtimes[path.name] = path.stat().st_mtime_ns
    return mtimes


def test_kills_of_a_running_sweep_do_not_change_its_results():
    expected, stored_fits, rng = run_sweep(*SWEEP, "out=uninterrupted"), {}, random.Random(0)
    for _ in range(KILL_COUNT):
        process = start_sweep(*SWEEP, "out=study")
        # Each kill follows a new checkpoint or fit, so it does not depend on the host's speed.
        progress = get_progress()
        while process.is_alive() and get_progress().items() <= progress.items():
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.02))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        assert stored_fits.items() <= get_fit_mtimes().items()
        stored_fits = get_fit_mtimes()
    assert 0 < len(stored_fits) < len(get_fit_mtimes("uninterrupted"))
    assert get_results(run_sweep(*SWEEP, "out=study")) == get_results(expected)
    assert stored_fits.items() <= get_fit_mtimes().items()


@pytest.mark.parametrize(
    ("arguments", "stop_signal"),
    [
        (("arch=ngp",), signal.SIGINT),
        (("arch=ngp",), signal.SIGTERM),
        (("arch=ffn",), signal.SIGTERM),
        (("arch=gaplanes", "recipe=paper"), signal.SIGTERM),
        (("arch=grid", "task=nerf", "resolution=16", "size=8"), signal.SIGTERM),
    ],
)
def test_resumed_fit_matches_uninterrupted_fit(run_command, monkeypatch, arguments, stop_signal):
    expected, resumed = run_interrupted_and_resumed(
        run_command, monkeypatch, arguments, stop_signal
    )
    assert get_results(resumed) == get_results(expected)


def test_reproduce_starts_no_ladder_after_sigterm(monkeypatch):
    step, families = ModelBatchModule.training_step, set()

    def step_then_signal(module, group_index):
        families.add(module.family.name)
        step(module, group_index)
        os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(ModelBatchModule, "training_step", step_then_signal)
    assert main(["reproduce", "experiment=fig3", 'train=["logger=none"]']) == 143
    assert families == {"grid"}


def test_concurrent_sweeps_into_one_directory_both_finish(run_command):
    sweeps = [
        start_sweep(*SMALL, f"arch={archs}", "out=study") for archs in ("ngp,grid", "ngp,ffn")
    ]
    for sweep in sweeps:
        sweep.join()
    assert [sweep.exitcode for sweep in sweeps] == [0, 0]
    rungs = json.loads(Path("study/summary.json").read_bytes())["rungs"]
    assert [rung["status"] for rung in rungs] == ["done"] * 9


def test_full_disk_keeps_finished_fits(run_command, monkeypatch, capsys):
    write, remaining_writes = Path.write_bytes, iter(range(4))

    def write_until_full(path, data):
        if path.parent.name == "fits" and next(remaining_writes, None) is None:
            write(path, data[:100])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_until_full)
        assert [r["restarts"] for r in run_command("train", *SMALL, status=2)["rungs"]] == [3, 1, 0]
    assert "No space left" in capsys.readouterr().err
    stored_fits = get_fit_mtimes()
    assert len(list(Path("study/fits").iterdir())) == len(stored_fits) == 4
    assert get_results(run_command("train", *SMALL)) == get_results(
        run_command("train", *SMALL, out="expected")
    )
    assert stored_fits.items() < get_fit_mtimes().items()


def test_truncated_fit_is_reported_and_refitted(run_command):
    expected = run_command("train", *SMALL)
    corrupted_path = min(Path("study/fits").iterdir())
    os.truncate(corrupted_path, corrupted_path.stat().st_size - 9)
    assert sum(rung["restarts_missing"] for rung in run_command("report", status=1)["rungs"]) == 1
    assert "missing or failed" in Path("study/report.html").read_text(encoding="utf-8")
    assert get_results(run_command("train", *SMALL)) == get_results(expected)


def test_changed_recipe_refits_and_keeps_previous_fits(run_command):
    first, before = run_command("train", *SMALL), get_fit_mtimes()
    assert get_results(run_command("train", *SMALL, "recipe.rate=0.001")) != get_results(first)
    assert get_results(run_command("train", *SMALL)) == get_results(first)
    assert before.items() < get_fit_mtimes().items()


@pytest.mark.parametrize("fault", [RuntimeError, KeyboardInterrupt])
def test_job_failure_or_sigint_reports_finished_fits(monkeypatch, fault):
    def raise_fault(*_):
        raise fault

    monkeypatch.setattr(NGP, "create_solver", raise_fault)
    command = ["train", *SMALL, "arch=grid,ngp,gaplanes", "logger=none", "out=study"]
    if fault is RuntimeError:
        with pytest.raises(RuntimeError):
            main(command)
    else:
        assert main(command) == 130
    rungs = json.loads(Path("study/summary.json").read_bytes())["rungs"]
    last_status = "done" if fault is RuntimeError else "missing"
    assert [rung["status"] for rung in rungs[::3]] == ["done", "missing", last_status]
    assert "Instant-NGP 4" in Path("study/report.html").read_text(encoding="utf-8")


def test_newer_format_is_rejected(run_command, run_invalid_command):
    run_command("train", "arch=grid", "size=4", "resolution=16")
    manifest = json.loads(Path("study/study.json").read_bytes())
    Path("study/study.json").write_text(json.dumps(manifest | {"format": 2}))
    assert "format 2" in run_invalid_command("report", "study=study")


@pytest.mark.parametrize("name", ["analysis.json", "4/prediction.npy"])
def test_truncated_result_is_recomputed_with_overwrite(run_command, run_invalid_command, name):
    expected, data = (
        run_command("train", *SMALL, "arch=grid"),
        Path("study/grid", name).read_bytes(),
    )
    os.truncate(f"study/grid/{name}", 99)
    assert "overwrite=true" in run_invalid_command("train", *SMALL, "arch=grid", "out=study")
    summary = run_command("train", *SMALL, "arch=grid", "overwrite=true")
    assert summary["rungs"] == expected["rungs"]
    assert Path("study/grid", name).read_bytes() == data


def test_report_keeps_models_whose_fits_were_deleted(run_command, run_invalid_command):
    run_command("train", *SMALL, "arch=grid")
    shutil.rmtree("study/fits")
    assert "fits" in run_invalid_command("report", "study=study")
    Path("study/fits").mkdir()
    run_command("report", status=1)
    assert len(list(Path("study").glob("grid/*/model.safetensors"))) == 3
