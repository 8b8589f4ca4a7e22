"""Masked pixels have no effect on a scene's training, estimate or true error."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fieldbound.models.radiance.kernels import CHANNEL_COUNT
from fieldbound.tasks.nerf.box import Box
from fieldbound.tasks.nerf.coarse_grid import CoarseGrid, TrainingViews
from fieldbound.tasks.nerf.hull import carve_visual_hull, compute_hull_box
from fieldbound.tasks.nerf.readers.scene import composite_alpha
from fieldbound.tasks.nerf.reprojection import Reprojector
from fieldbound.tasks.nerf.synthetic import create_builtin_scene

SCENE = create_builtin_scene(16)
CAMERAS, IMAGES = SCENE.cameras[::2], SCENE.images[::2]
BOX = Box([-1.5] * 3, 3.0, [1.0] * 3)
MASKS = np.ones(IMAGES.shape[:3], bool)
for mask, (row, column) in zip(
    MASKS, np.random.default_rng(0).integers(2, 9, (30, 2)), strict=True
):
    mask[row : row + 5, column : column + 5] = False
MAGENTA, TRANSPARENT = (255, 0, 255, 255), (0, 0, 0, 0)


def occlude_images(images, color):
    return np.where(MASKS[..., None], images, np.array(color, np.uint8))


def test_masked_pixels_do_not_carve_visual_hull():
    expected = carve_visual_hull(BOX, 32, CAMERAS, IMAGES)
    opaque, transparent = (
        carve_visual_hull(BOX, 32, CAMERAS, occlude_images(IMAGES, color), MASKS)
        for color in (MAGENTA, TRANSPARENT)
    )
    np.testing.assert_array_equal(opaque, transparent)
    assert transparent[expected].all()


def test_masks_keep_box_tight():
    expected = compute_hull_box(CAMERAS, IMAGES)
    assert compute_hull_box(CAMERAS, IMAGES, MASKS).unit < 1.2 * expected.unit


def test_masked_pixels_do_not_affect_batches_or_reprojection():
    opaque_images = np.maximum(IMAGES, np.array([0, 0, 0, 255], np.uint8))
    grid = CoarseGrid(np.full((4, 4, 4, CHANNEL_COUNT), 3, np.float32), np.ones((4, 4, 4), bool))
    results = []
    for color in (MAGENTA, TRANSPARENT):
        views = TrainingViews(CAMERAS, occlude_images(opaque_images, color), MASKS)
        features = Reprojector(grid, BOX, views).compute_features(CAMERAS[:2])
        assert (features[..., 4][features[..., 5] > 0.5] < 90).any()
        _, colors = views.sample_batch(2000, np.random.default_rng(0))
        results.append((features, colors, views.background_color))
    np.testing.assert_equal(*results)


def test_masked_occluder_is_excluded_from_study(run_command):
    Path("scene").mkdir()
    frames = []
    for view, image in enumerate(occlude_images(IMAGES, MAGENTA)):
        Image.fromarray(image).save(f"scene/{view}.png")
        Image.fromarray(MASKS[view]).save(f"scene/mask_{view}.png")
        paths = {"file_path": f"{view}.png", "mask_path": f"mask_{view}.png"}
        frames.append(paths | {"transform_matrix": CAMERAS.poses[view].tolist()})
    Path("scene/transforms.json").write_text(json.dumps({"fl_x": 22.4, "frames": frames}))
    command = ("train", "task=nerf", "data=scene", "arch=grid", "size=16", "recipe.steps=50")

    summary = run_command(*command)
    (rung,) = summary["rungs"]
    errors, masks = (
        np.load(f"study/{rung['prediction']}") - composite_alpha(IMAGES[::8]),
        MASKS[::8],
    )
    view_psnr = [-10 * np.log10(np.square(errors[view][masks[view]]).mean()) for view in range(4)]
    assert summary["samples"] == 3 * masks.sum()
    assert rung["actual"] == pytest.approx(np.linalg.norm(errors[masks]))
    assert rung["actual_view_psnr"] == pytest.approx(view_psnr)
    assert rung["estimate"]["low"] < rung["actual"] < rung["estimate"]["high"]
    assert np.sqrt(np.square(errors[~masks]).mean()) < 0.12  # The occluded object is recovered.
    np.testing.assert_array_equal(np.isnan(np.load(f"study/{rung['error_map']}")).any(-1), ~masks)

    for view in range(0, 30, 8):
        Image.fromarray(np.ones((16, 16), bool)).save(f"scene/mask_{view}.png")
    summary = run_command(*command)
    assert summary["samples"] == errors.size
    assert summary["rungs"][0]["actual"] > 3 * rung["actual"]
