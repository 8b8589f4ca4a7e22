"""Models of several kinds, whose renders `benchmarks/nerf_views.py` gives to `renders=`.

Each function takes a scene and a finished study of it, and returns a function that renders cameras.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from nerf_splats import Splats
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import fieldbound
from fieldbound.api.saved_model import SavedModel
from fieldbound.storage.directory import StudyDirectory
from fieldbound.tasks.nerf.box import Box
from fieldbound.tasks.nerf.cameras import Cameras
from fieldbound.tasks.nerf.coarse_grid import CoarseGrid, TrainingViews, fit_coarse_grids
from fieldbound.tasks.nerf.decoding import render_saved_field
from fieldbound.tasks.nerf.readers.scene import Scene
from fieldbound.tasks.nerf.renderer import Rays
from fieldbound.tasks.registry import open_task

RenderFunction = Callable[[Cameras], np.ndarray]
SPLAT_COUNT, SPLAT_STEP_COUNT = 6000, 800
#: The model with floaters has this many more splats in free space, and this stride of the views.
FLOATER_COUNT, FLOATER_VIEW_STRIDE = 300, 3
#: The standard deviation of the blurred model's pose errors, in pixels.
POSE_NOISE_PIXELS = 1.0


def create_grid_renderer(grid: CoarseGrid, box: Box, views: TrainingViews) -> RenderFunction:
    """Return the function that renders a coarse grid from cameras in world coordinates."""
    fused = grid.create_fused_grid(box.extent)

    def render_views(cameras: Cameras) -> np.ndarray:
        cameras = box.normalize_cameras(cameras)
        rays = (Rays.from_view(cameras, i, views.background_color) for i in range(len(cameras)))
        images = np.array([fused.trace_rays(view_rays)[:, :3] for view_rays in rays])
        return images.reshape(len(cameras), *cameras.shape, 3).clip(0, 1)

    return render_views


def load_hash_grid(scene: Scene, study: fieldbound.Study) -> RenderFunction:
    """Return the study's Instant-NGP."""
    model = SavedModel(study.path / study.rung("ngp")["model"])
    return lambda cameras: render_saved_field(model.field, model.metadata, model.arrays, cameras)


def fit_blurred_grid(scene: Scene, study: fieldbound.Study) -> RenderFunction:
    """Fit a voxel grid to inexact poses, which blur it."""
    cameras, box = scene.cameras, open_task(StudyDirectory(study.path)).metadata.box
    radians = POSE_NOISE_PIXELS / cameras.intrinsics[:, :1]
    errors = Rotation.from_rotvec(np.random.default_rng(0).normal(0, radians, (len(cameras), 3)))
    poses = cameras.poses.copy()
    poses[:, :, :3] = poses[:, :, :3] @ errors.as_matrix()
    views = TrainingViews(replace(cameras, poses=poses), scene.images)
    return create_grid_renderer(next(fit_coarse_grids(box, views)), box, views)


def fit_splats(scene: Scene, study: fieldbound.Study, has_floaters: bool = False) -> RenderFunction:
    """Fit Gaussian splats. Points on the coarse grid's surfaces replace COLMAP's sparse points."""
    task, rng = open_task(StudyDirectory(study.path)), np.random.default_rng(0)
    box, grid = task.metadata.box, CoarseGrid(*task.load_inputs("scaffold", "occupied"))
    views = TrainingViews(scene.cameras, scene.images).normalize_cameras(box)
    rays, colors = views.sample_batch(30 * SPLAT_COUNT, rng)
    traced = grid.create_fused_grid(box.extent).trace_rays(rays)
    hits = rng.permutation(np.flatnonzero(traced[:, 3] > 0.5))[:SPLAT_COUNT]
    depths = traced[hits, 4:]
    if has_floaters:
        depths[:FLOATER_COUNT] *= rng.uniform(0.5, 1, (FLOATER_COUNT, 1))
    points = box.convert_to_world(rays.origins[hits] + depths * rays.directions[hits])
    spacings = KDTree(points).query(points, 4)[0][:, 1:].mean(1)
    splats = Splats(points, colors[hits], 0.5 * spacings.clip(*np.quantile(spacings, [0.05, 0.97])))
    selected = slice(None, None, FLOATER_VIEW_STRIDE if has_floaters else 1)
    step_count = SPLAT_STEP_COUNT // (3 if has_floaters else 1)
    splats.fit_images(scene.cameras[selected], scene.images[selected], step_count)
    return splats.render_views


MODELS = {
    "splats": fit_splats,
    "floaters": lambda scene, study: fit_splats(scene, study, has_floaters=True),
    "blurred": fit_blurred_grid,
    "hash grid": load_hash_grid,
}
