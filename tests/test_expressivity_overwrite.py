"""`fieldbound expressivity` replaces only files that fieldbound wrote."""

from pathlib import Path

import numpy as np
import pytest

from fieldbound.cli.main import main


@pytest.mark.parametrize(
    "name",
    ["expressivity.html", "expressivity.json", "figures/expressivity_fig2.png", "studies/picture"],
)
def test_reproduction_rejects_user_file_before_fitting(run_invalid_command, name):
    path = Path("results", name)
    path.parent.mkdir(parents=True)
    path.write_text("user content")
    assert str(path) in run_invalid_command("expressivity", "reproduce=true", "out=results")
    assert path.read_text() == "user content"


def test_reproduction_rejects_empty_out(run_invalid_command):
    assert "out is empty" in run_invalid_command("expressivity", "reproduce=true", "out=''")


def test_model_page_replaces_user_files_only_with_overwrite(run_command, run_invalid_command):
    np.save("signal.npy", np.random.default_rng(0).random(16))
    arguments = ("data=signal.npy", "arch=ngp", "size=3", "restarts=1", "recipe.steps=100")
    model = Path("study", run_command("train", *arguments)["rungs"][0]["model"])
    Path("copy.safetensors").write_bytes(model.read_bytes())
    Path("results").mkdir()
    for overrides, paths in [
        ([f"model={model}"], ["study/expressivity.html", "study/report.html"]),
        (["model=copy.safetensors", "out=results"], ["results/expressivity.json"]),
    ]:
        for path in map(Path, paths):
            path.write_text("user content")
            assert str(path) in run_invalid_command("expressivity", *overrides)
            assert path.read_text() == "user content"
            assert main(["expressivity", *overrides, "overwrite=true"]) == 0
            assert path.read_text() != "user content"
        assert main(["expressivity", *overrides]) == 0
    run_command("report")
