"""No command replaces a file that fieldbound did not write, or its own input."""

from pathlib import Path

import numpy as np
import pytest

from fieldbound.cli.main import main

LADDER = ("arch=grid", "size=4,8", "resolution=16")


@pytest.mark.parametrize(
    "name",
    [
        *("report.html", "summary.json", "curves.csv", "study.json"),
        *("figures/grid_maps.png", "grid/4/prediction.npy"),
    ],
)
def test_train_preserves_user_file_unless_overwrite(run_command, run_invalid_command, name):
    path = Path("study", name)
    path.parent.mkdir(parents=True)
    path.write_text("user data")
    assert "overwrite=true" in run_invalid_command("train", *LADDER, "out=study")
    assert path.read_text() == "user data"
    run_command("train", *LADDER, "overwrite=true")
    assert path.read_bytes() != b"user data"


def test_edited_result_is_preserved(run_command, run_invalid_command):
    run_command("train", *LADDER)
    run_command("train", *LADDER)
    Path("study/curves.csv").write_text("annotated")
    assert "was edited" in run_invalid_command("train", *LADDER, "out=study")
    assert "was edited" in run_invalid_command("report", "study=study")
    assert Path("study/curves.csv").read_text() == "annotated"


def test_input_inside_output_directory_is_preserved(run_command, run_invalid_command):
    run_command("train", *LADDER)
    message = run_invalid_command("train", *LADDER, "data=study/grid/8/prediction.npy", "out=study")
    assert "is an input" in message


@pytest.mark.parametrize("command", [("train", *LADDER), ("decode", "model=absent")])
def test_empty_out_is_rejected(run_invalid_command, command):
    assert "out is empty" in run_invalid_command(*command, "out=")


def test_compare_and_calibrate_preserve_user_files(run_invalid_command):
    Path("signals").mkdir()
    for index in range(4):
        np.save(f"signals/{index}.npy", np.random.default_rng(index).random((8, 8)))
    for name in ("summary.json", "calibration.json"):
        Path(name).write_text("{}")
    files = "files=[signals/0.npy,signals/1.npy]"
    assert "summary.json" in run_invalid_command("compare", files, "params=[1,2]", "out=.")
    Path("results").mkdir()
    Path("calibration.json").rename("results/calibration.json")
    assert "calibration.json" in run_invalid_command(
        "calibrate", "data=signals", "arch=grid", "out=results"
    )


def test_decode_replaces_only_its_own_output(run_command, run_invalid_command):
    run_command("train", *LADDER)
    decode = ("decode", "model=study/grid/4/model.safetensors")
    Path("original.png").write_text("user data")
    assert "overwrite=true" in run_invalid_command(*decode, "out=original.png")
    assert Path("original.png").read_text() == "user data"
    assert main([*decode, "out=original.png", "overwrite=true"]) == 0
    assert main([*decode, "out=original.png", "resolution=8"]) == 0
