"""Ownership is recorded for each file, and survives a kill, a copy and release 0.1's studies."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import fieldbound
from fieldbound.errors import InputError
from fieldbound.storage.atomic import write_text
from fieldbound.storage.ledger import LEDGER_NAME, matches_record, record_file
from fieldbound.storage.ownership import create_ledger

pytestmark = pytest.mark.usefixtures("skip_figures")


def compare_sizes(*counts, out="study", **keys):
    files = [np.random.default_rng(count).random((8, 8)) for count in counts]
    return fieldbound.compare(files, counts, out=out, **keys)


def write_user_file(name):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("user data")
    return path


@pytest.mark.parametrize(
    "name", ["external/16/prediction.npy", "external/8/heatmap.npy", "figures/external_maps.png"]
)
def test_added_or_edited_file_is_preserved(name):
    compare_sizes(8, 12)
    path = write_user_file(f"study/{name}")
    with pytest.raises(InputError, match=name):
        compare_sizes(10, 16)
    assert path.read_text() == "user data"


def test_target_of_a_symbolic_link_is_never_deleted():
    compare_sizes(8, 12)
    target, link = write_user_file("study/mine/keep.npy"), Path("study/external/8/prediction.npy")
    link.unlink()
    link.symlink_to(target.resolve())
    compare_sizes(10, 12, overwrite=True)
    assert target.read_text() == "user data"


@pytest.mark.parametrize("has_ledger", [True, False])
def test_copied_study_is_owned(has_ledger):
    compare_sizes(8, 12)
    shutil.copytree("study", "copy", copy_function=shutil.copyfile)
    if not has_ledger:
        shutil.rmtree(Path("copy", LEDGER_NAME))
    path = write_user_file("copy/external/16/prediction.npy")
    with pytest.raises(InputError, match="was not written by fieldbound"):
        compare_sizes(10, 16, out="copy")
    path.unlink()
    compare_sizes(10, 16, out="copy")
    assert not Path("copy/external/8").exists()


def test_file_is_owned_after_a_kill_before_or_after_its_replacement():
    create_ledger(Path("study"))
    path = Path("study/curves.csv")
    write_text(path, "old")
    temporary_path = write_user_file("study/.temporary")
    record_file(path, temporary_path)
    assert matches_record(path)
    temporary_path.replace(path)
    assert matches_record(path)
    path.write_text("edited")
    assert not matches_record(path)


def test_job_config_outside_a_study_is_preserved(run_invalid_command):
    path = write_user_file("study/.hydra/grid_0/config.yaml")
    assert str(path) in run_invalid_command(
        "train", "arch=grid", "size=4", "resolution=8", "out=study"
    )


def test_calibrate_preserves_files_beside_a_study(run_invalid_command):
    Path("signals").mkdir()
    for index in range(5):
        np.save(f"signals/{index}.npy", np.random.default_rng(index).random((8, 8)))
    compare_sizes(8, 12, out="results/studies/mine")
    path = write_user_file("results/scorecard.md")
    assert str(path) in run_invalid_command("calibrate", "data=signals", "arch=grid", "out=results")
