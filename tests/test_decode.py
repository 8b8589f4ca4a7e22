"""`fieldbound decode`, and the formats that it writes."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
from PIL import Image
from skimage.data import chelsea

from fieldbound.cli.main import main
from fieldbound.data.load import load_signal

pytestmark = pytest.mark.usefixtures("skip_figures")


def run_decode(rung, *arguments):
    assert main(["decode", f"model=study/{rung['model']}", *arguments]) == 0


@pytest.mark.parametrize("arch", ["grid", "gaplanes", "ngp", "ffn"])
def test_decoded_model_matches_prediction_at_any_resolution(run_command, arch):
    Image.fromarray(chelsea()).resize((30, 20)).save("cat.png")
    (rung,) = run_command("train", "data=cat.png", f"arch={arch}", "size=7", "recipe.steps=200")[
        "rungs"
    ]
    prediction = np.load(f"study/{rung['prediction']}")
    run_decode(rung, "out=same.npy")
    np.testing.assert_allclose(np.load("same.npy"), prediction, atol=1e-5)
    run_decode(rung, "out=fine.npy", "resolution=90")
    np.testing.assert_allclose(np.load("fine.npy")[1::3, 1::3], prediction, atol=1e-3)
    run_decode(rung)
    np.testing.assert_allclose(load_signal("decoded.png").values, prediction.clip(0, 1), atol=0.002)


def test_resampled_volume_keeps_field_of_view(run_command, run_invalid_command):
    affine = np.diag([2.0, 3, 4, 1])
    nibabel.Nifti1Image(100 * np.random.default_rng(0).random((8, 10, 6)), affine).to_filename(
        "a.nii"
    )
    (rung,) = run_command("train", "data=a.nii", "arch=grid", "size=5")["rungs"]
    run_decode(rung, "resolution=20")
    written = nibabel.load("decoded.nii")
    assert written.shape == (16, 20, 12)
    np.testing.assert_allclose(
        written.affine @ [-0.5, -0.5, -0.5, 1], affine @ [-0.5, -0.5, -0.5, 1]
    )
    np.testing.assert_allclose(np.diag(written.affine), [1, 1.5, 2, 1])
    assert "exists already" in run_invalid_command("decode", f"model=study/{rung['model']}")
    assert "not of an image" in run_invalid_command(
        "decode", f"model=study/{rung['model']}", "out=a.png"
    )


@pytest.mark.parametrize("suffix", [".npz", ".mat", ".h5", ".tif", ".PNG"])
def test_export_round_trips(run_command, suffix):
    (rung,) = run_command("train", "resolution=16", "arch=grid", "size=6")["rungs"]
    run_decode(rung, f"out=a{suffix}")
    expected = np.load(f"study/{rung['prediction']}")
    expected = expected.clip(0, 1) if suffix in (".tif", ".PNG") else expected
    np.testing.assert_allclose(load_signal(f"a{suffix}").values[..., 0], expected, atol=0.002)


def test_corrupt_model_file_is_rejected(run_invalid_command):
    Path("model.safetensors").write_bytes(b"nothing")
    assert "cannot read" in run_invalid_command("decode", "model=model.safetensors")
