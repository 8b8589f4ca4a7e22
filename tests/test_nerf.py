"""The radiance field task, end to end."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scenes import SCENE, write_frames

from fieldbound.cli.main import main
from fieldbound.models.ffn.field import FourierFeatures
from fieldbound.models.ffn.radiance import CompiledFourierFeatures
from fieldbound.models.grid.family import Grid
from fieldbound.storage.directory import StudyDirectory
from fieldbound.tasks.nerf.inputs import create_scene_inputs
from fieldbound.tasks.nerf.readers.scene import composite_alpha
from fieldbound.tasks.nerf.synthetic import (
    create_builtin_scene,
    create_orbit_cameras,
    render_spheres,
)
from fieldbound.tasks.nerf.task import NeRFTask


def test_psnr_is_predicted_without_test_images_and_decode_reproduces_views(run_command):
    write_frames("_train", SCENE.cameras, SCENE.images)
    write_frames("_test", SCENE.test_cameras)
    rungs = run_command(
        "train", "task=nerf", "data=scene", "arch=grid", "size=12,32", "recipe.steps=200"
    )["rungs"]
    for rung in rungs:
        views, estimate = np.load(f"study/{rung['prediction']}"), rung["estimate"]
        actual = -10 * np.log10(
            np.square(views - composite_alpha(SCENE.test_images)).mean((1, 2, 3))
        )
        assert rung["actual"] is None
        assert actual.min() > 25
        assert abs(np.mean(estimate["view_psnr"]) - actual.mean()) < 1
        assert (
            estimate["low"]
            < np.linalg.norm(views - composite_alpha(SCENE.test_images))
            < estimate["high"]
        )
        assert not any(estimate["view_unseen"])
    model, cameras = f"model=study/{rung['model']}", "cameras=scene/transforms_test.json"
    assert main(["decode", model, cameras, "out=decoded.npy"]) == 0
    np.testing.assert_allclose(np.load("decoded.npy"), views, atol=1e-5)
    assert main(["decode", model, cameras, "out=path", "resolution=48"]) == 0
    assert Image.open("path/0007.png").size == (48, 48)


def test_far_side_of_one_sided_capture_has_low_coverage(run_command):
    rng = np.random.default_rng(0)
    near = create_orbit_cameras(rng.uniform(-1, 1, 30), rng.uniform(0.1, 0.7, 30), (32, 32))
    write_frames("_train", near, render_spheres(near))
    write_frames(
        "_test", create_orbit_cameras(np.array([0, 0.5, 2.6, 3.1]), np.full(4, 0.4), (32, 32))
    )
    (rung,) = run_command(
        "train", "task=nerf", "data=scene", "arch=grid", "size=24", "recipe.steps=100"
    )["rungs"]
    assert rung["estimate"]["view_unseen"] == [False, False, True, True]


@pytest.mark.usefixtures("skip_figures", "cache_scene_inputs")
@pytest.mark.parametrize(
    ("arch", "size", "max_relative_error"),
    [("ngp", 10, 0.4), ("gaplanes", 4, 0.4), ("ffn", 16, 0.7)],
)
def test_every_family_fits_builtin_scene(run_command, arch, size, max_relative_error):
    arguments = ("resolution=16", f"arch={arch}", f"size={size}", "recipe.steps=100")
    (rung,) = run_command("train", "task=nerf", *arguments)["rungs"]
    assert rung["actual"] < max_relative_error * np.linalg.norm(
        1 - composite_alpha(create_builtin_scene(16).test_images)
    )


def test_automatic_ladder_is_limited_by_image_resolution():
    def get_sizes(resolution):
        manifest = create_scene_inputs("nerf", create_builtin_scene(resolution)).manifest
        task = NeRFTask(StudyDirectory(Path("study")), manifest)
        family = task.create_family(Grid, manifest.layout.domain, manifest.task_metadata)
        return task.select_automatic_sizes(family)

    assert get_sizes(16) == {48, 80} < get_sizes(128)


def test_scene_with_background_is_trained_for_more_steps():
    manifest = create_scene_inputs("nerf", create_builtin_scene(16)).manifest
    object_family, capture_family = (
        NeRFTask.create_family(
            Grid, manifest.layout.domain, manifest.task_metadata | {"has_background": value}
        )
        for value in (False, True)
    )
    step_count = object_family.get_fast_schedule().step_count
    assert capture_family.get_fast_schedule().step_count > step_count


def test_compiled_fourier_features_match_their_definition():
    generator = torch.Generator().manual_seed(0)
    frequencies = 4 * torch.randn(3, 37, generator=generator)
    points = torch.rand(50, 4, generator=generator)[:, :3]
    expected = FourierFeatures(frequencies)(points)
    torch.testing.assert_close(
        CompiledFourierFeatures(frequencies)(points), expected, atol=2e-5, rtol=0
    )
