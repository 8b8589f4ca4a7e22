"""`estimate task=nerf renders=`: another program's renders."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scenes import write_frames
from scipy.ndimage import gaussian_filter

import fieldbound
from fieldbound.errors import InputError
from fieldbound.tasks.nerf import coarse_grid
from fieldbound.tasks.nerf.options import RendersOptions
from fieldbound.tasks.nerf.readers.renders import load_rendered_scene
from fieldbound.tasks.nerf.readers.scene import composite_alpha
from fieldbound.tasks.nerf.synthetic import create_builtin_scene

SCENE = create_builtin_scene(24)
TRAIN, VALIDATION = np.flatnonzero(np.arange(60) % 10), np.arange(0, 60, 10)


def write_renders(split, images, names=None, background=1.0):
    """Write blurred photographs as renders, and return them in [0, 1]."""
    Path("renders", split).mkdir(parents=True, exist_ok=True)
    renders = gaussian_filter(composite_alpha(images, background), (0, 0.6, 0.6, 0))
    renders = (255 * renders).round().astype(np.uint8)
    for name, render in zip(names or [f"_{split}{i}" for i in range(60)], renders, strict=False):
        Image.fromarray(render).save(f"renders/{split}/{name}.png")
    return renders / 255


@pytest.fixture
def short_coarse_fit(monkeypatch):
    monkeypatch.setattr(coarse_grid, "STAGES", ((24, 60, 0.5), (32, 30, 0.3)))


@pytest.fixture
def renders():
    write_frames("_train", SCENE.cameras[TRAIN], SCENE.images[TRAIN])
    write_frames("_val", SCENE.cameras[VALIDATION], SCENE.images[VALIDATION])
    write_frames("_test", SCENE.test_cameras)
    write_renders("val", SCENE.images[VALIDATION])
    return write_renders("test", SCENE.test_images)


def load_renders(**keys):
    return load_rendered_scene(RendersOptions(data="scene", renders="renders", **keys))


def edit_validation_frame(**keys):
    contents = json.loads(Path("scene/transforms_val.json").read_bytes())
    contents["frames"][0] |= keys
    Path("scene/transforms_val.json").write_text(json.dumps(contents))


@pytest.mark.usefixtures("skip_figures", "short_coarse_fit")
def test_psnr_is_predicted_and_test_photographs_set_only_actual(run_command, renders):
    renders[2, 8:14, 8:14] = 0  # a floater that no validation view has
    Image.fromarray((255 * renders[2]).round().astype(np.uint8)).save("renders/test/_test2.png")
    errors = np.square(renders - composite_alpha(SCENE.test_images))
    expected = -10 * np.log10(errors.mean((1, 2, 3)))
    summary = run_command("estimate", "task=nerf", "data=scene", "renders=renders")
    (rung,) = summary["rungs"]
    assert (rung["arch"], rung["actual"]) == ("external", None)
    assert rung["estimate"]["view_psnr"] == pytest.approx(expected, abs=1.5)
    assert summary["scene"]["view_names"][2] == "_test2"
    error_map = np.load(f"study/{rung['error_map']}")
    assert error_map[2, 9:13, 9:13].mean() > 3 * error_map[1, 9:13, 9:13].mean()

    write_frames("_test", SCENE.test_cameras, SCENE.test_images)
    study = fieldbound.estimate_error("scene", task="nerf", renders="renders", out="study")
    assert study.rung()["estimate"] == rung["estimate"]
    assert study.rung()["actual_view_psnr"] == pytest.approx(expected, abs=0.01)


def test_misnamed_render_is_named_with_the_expected_name(renders):
    Path("renders/test/_test3.png").rename("renders/test/00003.png")
    with pytest.raises(InputError, match=r"first _test3\.png.*first 00003\.png"):
        load_renders()


@pytest.mark.parametrize(("size", "advice"), [((12, 12), "resolution=12"), ((48, 24), "beside")])
def test_wrongly_sized_render_is_rejected(renders, size, advice):
    Image.new("RGB", size).save("renders/test/_test3.png")
    with pytest.raises(InputError, match=f"_test3.png must be 24 x 24.*{advice}"):
        load_renders()


def test_other_background_needs_its_key(renders):
    expected = write_renders("test", SCENE.test_images, background=0.0)
    with pytest.raises(InputError, match=r"_test0.png has the background RGB \[0, 0, 0\]"):
        load_renders()
    write_renders("val", SCENE.images[VALIDATION], background=0.0)
    with pytest.raises(InputError, match=r"_val0\.png has the background"):
        load_renders()
    np.testing.assert_allclose(load_renders(background="black").test_renders, expected, atol=1e-6)


def test_validation_frames_in_the_training_split_are_refused(renders):
    shutil.copy("scene/images/_train4.png", "scene/images/_val0.png")
    with pytest.raises(InputError, match=r"same pixels as the training frame \S+_train4"):
        load_renders()
    edit_validation_frame(transform_matrix=SCENE.cameras.poses[TRAIN[7]].round(5).tolist())
    with pytest.raises(InputError, match=r"same pose as the training frame \S+_train7"):
        load_renders()
    edit_validation_frame(file_path="images/_train2.png")
    with pytest.raises(InputError, match=r"same file as the training frame \S+_train2"):
        load_renders()


def test_photographs_are_refused_as_renders(renders):
    shutil.copy("scene/images/_val1.png", "renders/val")
    with pytest.raises(InputError, match="equals its photograph"):
        load_renders()


@pytest.mark.parametrize("quality", [60, 95])
def test_jpeg_copies_are_refused_and_jpeg_renders_accepted(renders, quality):
    path = Path("renders/val/_val1.png")
    Image.open(path).save(path.with_suffix(".jpg"), quality=quality)
    path.unlink()
    load_renders()
    photograph = (255 * composite_alpha(SCENE.images[VALIDATION[1]])).round().astype(np.uint8)
    Image.fromarray(photograph).save(path.with_suffix(".jpg"), quality=quality)
    with pytest.raises(InputError, match="is a JPEG copy"):
        load_renders()


def test_files_select_validation_frames_if_the_scene_has_none():
    write_frames("", SCENE.cameras, SCENE.images)
    for split, views in (("val", [0, 24, 48]), ("test", [8, 16, 32, 40, 56])):
        write_renders(split, SCENE.images[views], views)
    rendered = load_renders()
    np.testing.assert_array_equal(rendered.validation.images, SCENE.images[::24])
    assert (len(rendered.scene.cameras), len(rendered.scene.test_cameras)) == (52, 5)
    write_renders("val", SCENE.images[[3]], [3])
    with pytest.raises(InputError, match=r"val/3\.png is named as the training frame"):
        load_renders()


def test_scene_keys_need_their_task(run_invalid_command):
    assert "renders= needs task=nerf" in run_invalid_command("estimate", "renders=renders")
    assert "needs renders=" in run_invalid_command("estimate", "task=nerf", "data=scene")


def test_swapped_validation_renders_are_refused(renders):
    write_renders("val", SCENE.images[VALIDATION[[0, 2, 1, 3, 4, 5]]])
    with pytest.raises(InputError, match=r"_val1\.png resembles the photograph of _val2"):
        load_renders()
