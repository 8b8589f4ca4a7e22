"""The Python interface."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import fieldbound
from fieldbound.data.load import load_signal
from fieldbound.tasks.mri.fourier import transform_to_kspace

IMAGE = load_signal("picture", 32).values[..., 0]


def test_python_study_matches_command_line_study(run_command):
    np.save("a.npy", IMAGE)
    expected = run_command("train", "data=a.npy", "arch=grid,gaplanes", "ratio=0.2,0.4")["rungs"]
    study = fieldbound.train(torch.tensor(IMAGE), ["grid", "gaplanes"], ratio=np.array([0.2, 0.4]))
    assert [r["estimate"] for r in study.rungs] == [r["estimate"] for r in expected]
    decoded = fieldbound.decode(study.path / study.rung()["model"])
    np.testing.assert_allclose(decoded, study.array("prediction"), atol=1e-5)
    assert "PSNR" in repr(fieldbound.Study("study"))
    assert "<iframe srcdoc=" in study._repr_html_()
    with pytest.raises(fieldbound.InputError, match="2 rungs match"):
        study.rung("grid")


def test_train_does_not_import_hydra():
    program = (
        "import fieldbound, sys; fieldbound.train('picture', 'grid', resolution=16); "
        "assert 'hydra' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_compare_and_mri_accept_arrays():
    study = fieldbound.train(IMAGE, "grid", size=[12, 18, 24], roi=IMAGE > 0.5)
    arrays = [study.array("prediction", size=size) for size in (12, 18, 24)]
    compared = fieldbound.compare(arrays, np.array([144, 324, 576]), "grid", roi=IMAGE > 0.5)
    assert [r["roi"]["estimate"] for r in compared.rungs] == [
        r["roi"]["estimate"] for r in study.rungs
    ]
    mask = np.random.default_rng(0).random(IMAGE.shape) < 0.6
    mask[12:20, 12:20] = True
    scan = fieldbound.train(transform_to_kspace(IMAGE, 2), "grid", "mri", mask=mask, truth=IMAGE)
    assert scan.summary["scan"]["acceleration"] == pytest.approx(1 / mask.mean())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sizes": 3}, "unknown key"),
        ({"arch": "bacon"}, "choose from"),
        ({"arch": ["grid", "grid"]}, "its own name"),
        ({"task": torch.sin}, "shape"),
    ],
)
def test_invalid_argument_is_rejected_before_any_write(keys, message):
    with pytest.raises(fieldbound.InputError, match=message):
        fieldbound.train(IMAGE, **keys)
    assert not list(Path().iterdir())


def test_numpy_scalars_and_nested_lists_are_accepted():
    study = fieldbound.train(IMAGE.tolist(), "grid", size=list(np.arange(8, 24, 8)))
    model = study.path / study.rung(size=8)["model"]
    assert fieldbound.decode(model, np.int64(30)).shape == (30, 30)
