"""A scene's inputs: the split, the box, the coarse grid and the reprojection features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from typing_extensions import override

from fieldbound.data.signal import Layout, hash_array
from fieldbound.errors import InputError
from fieldbound.models.grid.radiance import round_grid_values
from fieldbound.storage.directory import StudyDirectory
from fieldbound.storage.fits import compute_cache_key
from fieldbound.storage.manifest import Manifest
from fieldbound.tasks.base import TaskInputs
from fieldbound.tasks.nerf.cameras import Cameras
from fieldbound.tasks.nerf.coarse_grid import TrainingViews, compute_scene_box, fit_coarse_grids
from fieldbound.tasks.nerf.hull import has_background
from fieldbound.tasks.nerf.metadata import SceneMetadata
from fieldbound.tasks.nerf.options import NeRFOptions
from fieldbound.tasks.nerf.readers.frames import list_frame_names
from fieldbound.tasks.nerf.readers.scene import Scene, load_scene
from fieldbound.tasks.nerf.renderer import WHITE
from fieldbound.tasks.nerf.reprojection import Reprojector
from fieldbound.tasks.nerf.synthetic import create_builtin_scene

#: Part of the cache key. Increment it when the coarse grid or the reprojection features change.
ALGORITHM_VERSION = 6
HELD_OUT_FRACTION, MIN_HELD_OUT_COUNT, MAX_HELD_OUT_COUNT = 0.15, 3, 10


def select_held_out_views(cameras: Cameras) -> np.ndarray:
    """Return sorted view indices, stratified by camera height, which affects the error most."""
    view_count = len(cameras)
    count = min(max(round(HELD_OUT_FRACTION * view_count), MIN_HELD_OUT_COUNT), MAX_HELD_OUT_COUNT)
    order = np.argsort(cameras.positions @ cameras.poses[:, :, 1].mean(0), kind="stable")
    return np.sort(order[((np.arange(count) + 0.5) * view_count / count).astype(int)])


def _list_scene_arrays(scene: Scene) -> dict[str, np.ndarray]:
    """Return, by their roles, the arrays of a scene that affect its fits."""
    arrays = {
        "photos": scene.images,
        "cameras": scene.cameras.to_table(),
        "test_cameras": scene.test_cameras.to_table(),
    }
    return arrays if scene.masks is None else arrays | {"masks": scene.masks}


@dataclass
class SceneInputs(TaskInputs):
    """A scene, with the views that its models are trained on."""

    scene: Scene
    metadata: SceneMetadata
    training_views: TrainingViews

    @override
    def prepare_inputs(self, directory: StudyDirectory) -> None:
        scene, manifest, layout = self.scene, self.manifest, self.manifest.layout
        if not directory.reuse_cached_inputs(manifest):
            directory.store_compressed_inputs(manifest, **self._compute_arrays())
        manifest.task_metadata = self.metadata.to_json()
        if scene.test_masks is not None:
            measured = np.repeat(scene.test_masks[..., None], 3, axis=-1)
            directory.store_measured_mask(manifest, layout.to_lattice(measured))
        if scene.test_images is not None:
            truth = self.training_views.composite_images(scene.test_images)
            if scene.test_masks is not None:
                truth[~scene.test_masks] = np.nan
            directory.store_compressed_inputs(manifest, truth=layout.to_lattice(truth))

    def _compute_arrays(self) -> dict[str, np.ndarray]:
        *_, fitted = fit_coarse_grids(self.metadata.box, self.training_views)
        coarse_grid = replace(fitted, values=round_grid_values(fitted.values))
        reprojector = Reprojector(coarse_grid, self.metadata.box, self.training_views)
        return {
            "photos": self.scene.images,
            "scaffold": coarse_grid.values,
            "occupied": coarse_grid.occupied,
            **self.compute_analysis_arrays(reprojector),
        }

    def compute_analysis_arrays(self, reprojector: Reprojector) -> dict[str, np.ndarray]:
        """Return, by their roles, the arrays that the estimator and the report read."""
        scene, views, indices = self.scene, self.training_views, self.metadata.held_out_indices
        arrays = _list_scene_arrays(scene)
        del arrays["photos"]
        return arrays | {
            "held_out": views.composite_images(scene.images[indices]),
            "held_out_witness": reprojector.compute_features(scene.cameras[indices]),
            "test_witness": reprojector.compute_features(scene.test_cameras),
            "test_points": reprojector.compute_surface_points(scene.test_cameras),
        }


def select_training_views(
    scene: Scene, held_out_indices: Sequence[int], alpha_color: Sequence[float] = WHITE
) -> TrainingViews:
    """Return the scene's training views without the held-out ones."""
    all_views = TrainingViews(scene.cameras, scene.images, scene.masks, alpha_color)
    return all_views.select_views(np.delete(np.arange(len(scene.cameras)), held_out_indices))


def compute_metadata(
    scene: Scene, held_out_indices: list[int], views: TrainingViews
) -> SceneMetadata:
    """Find the box of a scene, given its views without the held-out ones."""
    box = compute_scene_box(views, scene.depth_ranges)
    if scene.depth_ranges is None:  # Otherwise, one file holds all poses, in a fixed convention.
        _check_test_cameras(scene)
    box.normalize_cameras(scene.test_cameras)  # rejects cameras behind a frustum
    names = map(list_frame_names, (scene.frames, scene.test_frames))
    return SceneMetadata(box, held_out_indices, has_background(scene.images, scene.masks), *names)


def _check_test_cameras(scene: Scene) -> None:
    if scene.test_cameras.compute_facing_fraction(scene.cameras.compute_look_at_point()) < 0.5:
        raise InputError(
            "most test cameras face away from the training cameras' look-at point: "
            "both need the same convention"
        )


def create_manifest(
    task_name: str, scene: Scene, metadata: SceneMetadata, *key_parts: Any
) -> Manifest:
    """Describe the study of a scene. `key_parts` are what else determines its stored inputs."""
    unnamed = replace(metadata, camera_names=[], view_names=[])
    digests = map(hash_array, _list_scene_arrays(scene).values())
    key = compute_cache_key(ALGORITHM_VERSION, unnamed.to_json(), *digests, *key_parts)
    layout = Layout((len(scene.test_cameras), *scene.test_cameras.shape, 3), channel_axis=3)
    manifest = Manifest(task_name, scene.name, key, layout)
    manifest.task_metadata, manifest.notes = metadata.to_json(), list(scene.notes)
    return manifest


def create_scene_inputs(task_name: str, scene: Scene) -> SceneInputs:
    """Split a scene's training views, and find its box."""
    held_out_indices = select_held_out_views(scene.cameras).tolist()
    views = select_training_views(scene, held_out_indices)
    metadata = compute_metadata(scene, held_out_indices, views)
    return SceneInputs(create_manifest(task_name, scene, metadata), scene, metadata, views)


def read_scene_inputs(task_name: str, options: NeRFOptions) -> SceneInputs:
    """Read the scene that `options` names."""
    if options.data == "balls":
        return create_scene_inputs(task_name, create_builtin_scene(options.resolution))
    return create_scene_inputs(
        task_name, load_scene(options.data, options.resolution, options.convention, options.images)
    )
