"""Scenes for the radiance field tests."""

import json
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from fieldbound.models.grid.radiance import GridRadianceField
from fieldbound.tasks.nerf.cameras import INTRINSIC_KEYS
from fieldbound.tasks.nerf.renderer import Rays, Renderer
from fieldbound.tasks.nerf.synthetic import (
    create_builtin_scene,
)

SCENE = create_builtin_scene(32)


def write_frames(split, cameras, images=None, flip=(1, 1, 1, 1), name="images\\{}"):
    """Write per-frame intrinsics, a float image size, and paths with backslashes and no suffix."""
    Path("scene/images").mkdir(parents=True, exist_ok=True)
    frames = []
    for view, (pose, intrinsics) in enumerate(zip(cameras.poses, cameras.intrinsics, strict=True)):
        matrix = np.vstack([pose * flip, [0, 0, 0, 1]]).tolist()
        frame = {"file_path": name.format(f"{split}{view}"), "transform_matrix": matrix}
        frames.append(frame | dict(zip(INTRINSIC_KEYS, intrinsics, strict=True)))
        if images is not None:
            Image.fromarray(images[view]).save(f"scene/images/{split}{view}.png")
    size = {"h": float(cameras.shape[0]), "w": float(cameras.shape[1])}
    Path(f"scene/transforms{split}.json").write_text(json.dumps(size | {"frames": frames}))


def create_random_scene():
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    grid = GridRadianceField((6, 8, 7))
    torch.nn.init.normal_(grid.field.values, std=0.5)
    renderer = Renderer(rng.random((5, 5, 5)) < 0.7, [0.75, 1, 0.9], step_count=40)
    cameras = SCENE.cameras.resize_images((12, 12)).normalize_positions(np.full(3, -1.0), 2.0)
    rays = Rays.from_view(cameras, 7)._replace(backgrounds=rng.random((144, 3), np.float32))
    return grid, renderer, rays, rng.random((144, 3), np.float32)
