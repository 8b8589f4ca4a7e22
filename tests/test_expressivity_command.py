"""`fieldbound expressivity`, on saved models and on small versions of the experiments."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from fieldbound.api.saved_model import SavedModel
from fieldbound.cli.main import main
from fieldbound.data.signal import Layout
from fieldbound.expressivity.profile import SavedNetwork
from fieldbound.models.ngp.family import NGP
from fieldbound.storage.fits import FitRecord, StoredFit
from fieldbound.tasks.nerf.task import NeRFTask

SMALL_CONFIG = {
    "samples": 200,
    "seeds": 2,
    "signals": 1,
    "bandwidths": [3, 6, 9],
    "steps": 20,
    "further_signals": 2,
    "left_pieces": [2],
    "pieces": 8,
    "midpoints": 2,
    "midpoint_steps": 20,
    "variant_steps": 2,
    "variant_batch": 64,
    "resolution": 8,
    "tables": [4],
}


def save_model(shape, is_scene=False):
    """Save an untrained NGP whose table values are large enough to switch the decoder's units."""
    layout, box = Layout(shape), {"origin": [0, 0, 0], "unit": 1, "extent": [1, 1, 0.5]}
    family = NGP(layout.domain)
    if is_scene:
        family = NeRFTask.create_family(NGP, layout.domain, {"box": box})
    field = family.build_seeded_field(7, seed=0).requires_grad_(False)
    field.encoding.table *= 3000
    fit, path = StoredFit(Path("fit.safetensors")), Path("alone.safetensors")
    fit.write_record(FitRecord(), {n: w.numpy() for n, w in field.state_dict().items()})
    metadata = {"arch": "ngp", "settings": {}, "size": 7, "layout": {"shape": shape}}
    fit.export_model(path, metadata | ({"box": box} if is_scene else {}))
    return path


@pytest.mark.parametrize(
    ("shape", "is_scene"), [((30,), False), ((13, 21), False), ((7, 12, 9), False), ((4, 4), True)]
)
def test_saved_field_changes_slope_only_at_breakpoints(shape, is_scene):
    path = save_model(shape, is_scene)
    saved, field = SavedNetwork.from_file(path), SavedModel(path).field.double()
    for axis, point in saved.sample_lines(1):
        knots = np.concatenate([[0], saved.network.compute_breakpoints(axis, point), [1]])
        points = np.tile(point, (2 * len(knots) - 1, 1))
        points[::2, axis], points[1::2, axis] = knots, (knots[:-1] + knots[1:]) / 2
        points = torch.from_numpy(points)
        if is_scene:  # the field's forward pass would round to float32
            values = field.density(field.trunk(field.encoding(points)))[:, 0].numpy()
        else:
            values = field(points)[:, 0].numpy()
        knot_values = values[::2]
        np.testing.assert_allclose(
            values[1::2], (knot_values[:-1] + knot_values[1:]) / 2, atol=1e-12, rtol=0
        )
        assert np.abs(np.diff(np.diff(knot_values) / np.diff(knots))).min() > 1e-8


def test_study_page_covers_every_rung(run_command, run_invalid_command):
    np.save("<b>a&b.npy", np.random.default_rng(0).random((12, 16)))
    arguments = ("data=<b>a&b.npy", "arch=ngp", "size=3,11", "restarts=1", "recipe.steps=100")
    rungs = run_command("train", *arguments)["rungs"]
    model = f"study/{rungs[0]['model']}"
    assert main(["expressivity", f"model={model}", "lines=2"]) == 0
    small, large = json.loads(Path("study/expressivity.json").read_bytes())["rungs"]
    assert [small["actual"], large["actual"]] == [rung["actual"] for rung in rungs]
    assert small["colliding"] > 0.9 > 0.3 > large["colliding"]
    assert len(small["segments"]) == 4
    assert 'href="expressivity.html"' in Path("study/report.html").read_text()
    page = Path("study/expressivity.html").read_text()
    assert "&lt;b&gt;a&amp;b" in page
    assert page.count("src=") == page.count('src="data:image/png') == 2
    assert "out must be omitted" in run_invalid_command(
        "expressivity", f"model={model}", "out=elsewhere"
    )

    shutil.copy(model, "copy.safetensors")
    assert main(["expressivity", "model=copy.safetensors", "lines=2", "out=alone"]) == 0
    (standalone,) = json.loads(Path("alone/expressivity.json").read_bytes())["rungs"]
    assert (standalone["segments"], standalone["actual"]) == (small["segments"], None)


def test_invalid_arguments_are_rejected(run_invalid_command):
    fit = StoredFit(Path("fit.safetensors"))
    fit.write_record(FitRecord(), {})
    fit.export_model(Path("ffn.safetensors"), {"arch": "ffn"})
    assert "of the family ffn" in run_invalid_command("expressivity", "model=ffn.safetensors")
    assert "no such file" in run_invalid_command("expressivity", "model=absent.safetensors")
    assert "is a directory" in run_invalid_command("expressivity", "model=.")
    assert "either model=" in run_invalid_command("expressivity")
    assert "lines must be" in run_invalid_command(
        "expressivity", "model=ffn.safetensors", "lines=0"
    )
    assert "paper.seeds must be" in run_invalid_command(
        "expressivity", "reproduce=true", "paper.seeds=1"
    )


def test_reproduction_writes_all_records_and_figures():
    overrides = [f"paper.{name}={value}" for name, value in SMALL_CONFIG.items()]
    assert main(["expressivity", "reproduce=true", "lines=1", "out=run", *overrides]) == 0
    results = json.loads(Path("run/expressivity.json").read_bytes())
    assert len(results["bandwidth"]) == 3 * 3 * 2
    for row in results["bandwidth"]:
        assert row["mlp_segments"] <= row["segments"] <= row["upper_bound"]
    figure_names = {
        path.stem.removeprefix("expressivity_") for path in Path("run/figures").iterdir()
    }
    assert figure_names == {"fig2", "fig4", "fig5_7", "fig6", "fig8"}
    confirmed_count = sum(claim["holds"] for claim in results["claims"])
    assert Path("run/expressivity.html").read_text().count("<td>holds</td>") == confirmed_count
