"""The inputs of a study of another program's renders."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from typing_extensions import override

from fieldbound.data.signal import hash_array
from fieldbound.estimation.ladder import BoundAssumptions
from fieldbound.storage.directory import StudyDirectory
from fieldbound.storage.fits import PREDICTION, VALIDATION_PREDICTION, FitRecord, compute_cache_key
from fieldbound.storage.manifest import LadderEntry, RungEntry
from fieldbound.tasks.nerf.cameras import concatenate_cameras
from fieldbound.tasks.nerf.inputs import (
    SceneInputs,
    compute_metadata,
    create_manifest,
    select_training_views,
)
from fieldbound.tasks.nerf.options import RendersOptions
from fieldbound.tasks.nerf.readers.renders import load_rendered_scene
from fieldbound.tasks.nerf.readers.scene import PosedViews, Scene
from fieldbound.tasks.nerf.task import EXTERNAL, NeRFTask


@dataclass
class RenderedInputs(SceneInputs):
    """A scene whose held-out views are its validation views, and the renders as its one fit."""

    fit_arrays: dict[str, np.ndarray]

    @override
    def prepare_inputs(self, directory: StudyDirectory) -> None:
        super().prepare_inputs(directory)
        directory.get_fit(self.manifest.ladders[EXTERNAL].key, 1, 0).write_record(
            FitRecord(), self.fit_arrays
        )


def _append_views(scene: Scene, views: PosedViews) -> Scene:
    """Return the scene with `views` after its training views."""
    assert views.images is not None
    masks = [
        np.ones(part.images.shape[:3], bool) if part.masks is None else part.masks  # type: ignore[union-attr]
        for part in (scene, views)
    ]
    return replace(
        scene,
        cameras=concatenate_cameras(scene.cameras, views.cameras),
        images=np.concatenate([scene.images, views.images]),
        masks=None if all(map(np.all, masks)) else np.concatenate(masks),
        notes=(*scene.notes, *views.notes),
        frames=scene.frames + views.frames,
    )


class RendersTask(NeRFTask):
    """Reads the keys of `estimate task=nerf`. Its stored study is an ordinary `NeRFTask`'s."""

    options_type = RendersOptions  # type: ignore[assignment]

    @classmethod
    @override
    def from_config(cls, options: RendersOptions) -> RenderedInputs:  # type: ignore[override]
        rendered = load_rendered_scene(options)
        scene = _append_views(rendered.scene, rendered.validation)
        held_out_indices = list(range(len(rendered.scene.cameras), len(scene.cameras)))
        views = select_training_views(scene, held_out_indices, [options.background_level] * 3)
        metadata = compute_metadata(scene, held_out_indices, views)
        manifest = create_manifest(cls.name, scene, metadata, EXTERNAL, options.background)
        arrays = {
            PREDICTION: manifest.layout.to_lattice(rendered.test_renders),
            VALIDATION_PREDICTION: rendered.validation_renders,
        }
        manifest.ladders[EXTERNAL] = LadderEntry(
            compute_cache_key(manifest.digest, *map(hash_array, arrays.values())),
            {"arch": EXTERNAL, "renders": Path(options.renders).expanduser().resolve().name},
            BoundAssumptions(knob="method"),
            [RungEntry(1, manifest.layout.sample_count, [0])],
        )
        return RenderedInputs(manifest, scene, metadata, views, arrays)
