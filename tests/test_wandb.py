"""The records of an offline W&B run, and the dashboard that plots them."""

import json

import wandb
from wandb_records import list_recordings, read_records, read_run

from fieldbound.estimation.results import METRIC_FIELDS
from fieldbound.report.dashboard import build_workspace

NGP = ("resolution=16", "recipe.steps=200", "restarts=1", "logger=wandb")


def test_rerun_replaces_a_run_that_was_not_uploaded(run_command):
    run_command("train", *NGP, "size=4,6", "recipe.rate=0.001")
    (first_recording,) = list_recordings()
    run_command("train", *NGP, "size=4,6")
    summary = run_command("train", *NGP, "size=8")
    assert [path.name for path in list_recordings()] == [first_recording.name]
    history = read_run()[1]
    assert history["ngp/ratio"] == [rung["ratio"] for rung in summary["rungs"]]
    assert history["ngp/actual"] == [rung["actual"] for rung in summary["rungs"]]
    assert history["training/step"] == [1, 2]
    assert [len(history[f"training/ngp_{size}_seed0"]) for size in (4, 6, 8)] == [2, 2, 2]


def test_rerun_resumes_an_uploaded_run_with_only_new_points(run_command):
    run_command("train", *NGP, "size=4,6")
    list_recordings()[0].with_suffix(".wandb.synced").touch()  # as `wandb sync` does
    run_command("train", *NGP, "size=4,6")
    summary = run_command("train", *NGP, "size=4,6", "arch=grid")
    resume_flags = [
        next(record.run.resume for record in read_records(path) if record.HasField("run"))
        for path in list_recordings()
    ]
    assert resume_flags == [False, True, True]
    history = read_run()[1]
    for arch in ("grid", "ngp"):
        expected = [rung["actual"] for rung in summary["rungs"] if rung["arch"] == arch]
        assert history[f"{arch}/actual"] == expected
    assert len(history["training/ngp_4_seed0"]) == 2


def test_run_matches_summary_and_dashboard(run_command):
    arguments = ("arch=grid,ngp", "size=4,6,8", "resolution=32", "recipe.steps=300", "logger=wandb")
    summary = run_command("train", *arguments)
    records, history = read_run()
    for arch in ("grid", "ngp"):
        rungs = [rung for rung in summary["rungs"] if rung["arch"] == arch]
        assert history[f"{arch}/actual"] == [rung["actual"] for rung in rungs]
        assert history[f"{arch}/ratio"] == [rung["ratio"] for rung in rungs]
    for key, name, part in (("bound", "bound", "l2"), ("estimate_high", "estimate", "high")):
        assert history[f"ngp/{key}"] == [rung[name][part] for rung in rungs if rung[name]] != []
    first, _, last = history["training/ngp_8_seed2"]
    assert last < first
    assert [r.exit.exit_code for r in records if r.HasField("exit")] == [0]
    assert "resolution" in {item.key for r in records for item in r.run.config.update}
    assert history["ngp/actual_psnr"] == [rung["actual_psnr"] for rung in rungs]
    assert {r.run.display_name for r in records if r.HasField("run")} == {"fit picture grid,ngp"}
    (best,) = (rung for rung in summary["rungs"] if summary["best"].items() <= rung.items())
    run_summary = {
        item.key or item.nested_key[0]: json.loads(item.value_json)
        for record in records
        for item in record.summary.update
    }
    assert all(run_summary[key] == best[key] for key in ("arch", "size", *METRIC_FIELDS))
    assert all(r.metric.summary.none for r in records if r.metric.glob_name)

    view = build_workspace("someone", "fieldbound", ["ngp"])
    psnr, curves, scatter, heatmaps, tables, _ = (section.panels[0] for section in view.sections)
    plotted_keys = {
        *psnr.y,
        curves.x,
        *curves.y,
        scatter.x,
        *scatter.y,
        *heatmaps.media_keys,
        tables.table_name,
    }
    assert plotted_keys <= history.keys()
    assert "ngp/estimate_low" in view._to_model().spec.model_dump_json()


def test_failed_study_logs_nonzero_exit_code(run_command):
    run_command("train", "size=4", "resolution=16", "recipe.rate=1e30", "logger=wandb", status=1)
    assert [r.exit.exit_code for r in read_run()[0] if r.HasField("exit")] == [1]


def test_wandb_failure_keeps_results(run_command, monkeypatch):
    monkeypatch.setattr(wandb, "Table", None)
    assert run_command("train", "arch=grid", "resolution=32", "logger=wandb")["best"]
    monkeypatch.setattr(wandb, "init", None)
    assert run_command("train", "arch=grid", "resolution=32", "logger=wandb", out="other")["best"]


def test_dashboard_requires_entity(run_invalid_command):
    assert "entity=" in run_invalid_command("dashboard")
