"""The files that `fieldbound reproduce` writes."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from report_studies import STUDY, create_study

from fieldbound.errors import InputError
from fieldbound.papers.reproduction import Reproduction


def create_reproduction(kind):
    create_study(16, 16)
    ladder = {"full": [50, 100, 200], "pair": [60, 190], "overrides": ["seed=1"]}
    signal = {"title": "a $^$ b", "stand_in": "noise", "ladders": {"external": ladder}}
    experiment = {"name": "fig", "title": "Figure", "kind": kind, "signals": ["noise"]}
    return Reproduction(experiment, {"noise": signal}, Path("data"), Path("out"), False, False)


def copy_study(keys, overrides):
    assert overrides == ["seed=1"]
    shutil.copytree(STUDY.path, keys["out"], dirs_exist_ok=True)
    return 0


@pytest.mark.parametrize(("kind", "cell"), [("curves", "3"), ("heatmaps", "50, 200")])
def test_figure_and_table_are_written(kind, cell):
    assert create_reproduction(kind).write_figure(copy_study) == 0
    assert f"| a $^$ b | Reconstructions | {cell} |" in Path("out/fig.md").read_text()
    assert Path("out/fig.png").is_file()


@pytest.mark.parametrize("is_edited", [False, True])
def test_user_file_is_replaced_only_with_overwrite(is_edited):
    reproduction, path = create_reproduction("heatmaps"), Path("out/fig.md")
    path.parent.mkdir()
    if is_edited:
        reproduction.write_figure(copy_study)
    path.write_text("my notes")
    with pytest.raises(InputError, match="overwrite=true"):
        reproduction.write_figure(lambda *_: pytest.fail("training started"))
    assert path.read_text() == "my notes"
    replace(reproduction, overwrite=True).write_figure(copy_study)
    assert "Spearman" in path.read_text()
