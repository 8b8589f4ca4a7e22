"""`fieldbound reproduce`: the error-bound paper's experiments."""

import json
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from PIL import Image

from fieldbound.cli.config import load_config
from fieldbound.cli.main import main

pytestmark = pytest.mark.usefixtures("skip_figures")


def reproduce_figure(figure):
    small = ["resolution=16", "size=[3,4,5]", "recipe.steps=10", "restarts=2", "logger=none"]
    assert main(["reproduce", f"experiment={figure}", f"train={json.dumps(small)}", "out=."]) == 0
    assert Image.open(f"{figure}.png").width > 1000
    return Path(f"{figure}.md").read_text(encoding="utf-8").splitlines()[2:]


def test_figures_label_synthetic_substitutes_and_reuse_fits(capsys):
    assert [line[:11] for line in reproduce_figure("fig1")] == ["| STAND-IN:"] * 8
    assert capsys.readouterr().err.count("stands in for") == 2
    fits = {path: path.stat().st_mtime_ns for path in Path().rglob("fits/*")}
    assert len(reproduce_figure("fig3")) == 4
    assert fits and fits == {path: path.stat().st_mtime_ns for path in Path().rglob("fits/*")}


@pytest.mark.parametrize("number", range(1, 9))
def test_each_figure_takes_its_heatmap_sizes_from_its_ladders(number):
    config = load_config("reproduce", [f"experiment=fig{number}"])
    for signal in (config.signals[name] for name in config.experiment.signals):
        for arch, ladder in signal.ladders.items():
            for sizes in (ladder.full, signal.get("thin", {}).get(arch, ladder.get("thin"))):
                (sweep,) = OverridesParser.create().parse_overrides([f"s={sizes or ladder.full}"])
                pair = signal.get("pairs", {}).get(arch, ladder.pair)
                assert set(pair) <= set(sweep.sweep_iterator())
