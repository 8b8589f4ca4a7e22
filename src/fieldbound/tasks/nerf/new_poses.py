"""The inputs of a study of new poses, which are rendered by a finished study's models."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from typing_extensions import override

from fieldbound.data.formats.registry import wrap_read_errors
from fieldbound.errors import InputError
from fieldbound.storage.directory import StudyDirectory
from fieldbound.storage.fits import PREDICTION, VALIDATION_PREDICTION, compute_cache_key
from fieldbound.storage.rungs import StoredRung, read_rungs
from fieldbound.tasks.nerf.cameras import Cameras
from fieldbound.tasks.nerf.coarse_grid import CoarseGrid
from fieldbound.tasks.nerf.inputs import SceneInputs, create_manifest, select_training_views
from fieldbound.tasks.nerf.readers.frames import list_frame_names
from fieldbound.tasks.nerf.readers.scene import PosedViews, Scene, load_views, scale_image_shape
from fieldbound.tasks.nerf.readers.transforms import (
    add_default_intrinsics,
    get_frame_shape,
    read_frames,
)
from fieldbound.tasks.nerf.reprojection import Reprojector
from fieldbound.tasks.nerf.task import NeRFTask
from fieldbound.training.memory import check_analysis_memory

#: Returns the (views, height, width, 3) renders of the model of a size, from world cameras.
RenderFunction = Callable[[int, Cameras], np.ndarray]


@dataclass
class NewPoseInputs(SceneInputs):
    """A finished study's scene with other test cameras, and the rungs of one of its ladders."""

    source: NeRFTask
    rungs: list[StoredRung]
    render_model: RenderFunction

    @override
    def _compute_arrays(self) -> dict[str, np.ndarray]:
        coarse_grid = CoarseGrid(*self.source.load_inputs("scaffold", "occupied"))
        reprojector = Reprojector(coarse_grid, self.metadata.box, self.training_views)
        target_angles = reprojector.compute_target_angles(
            self.source.load_cameras()[1], self.scene.cameras, self.scene.test_cameras
        )
        arrays = self.compute_analysis_arrays(reprojector)
        return arrays | {"target_angles": target_angles} if target_angles.size else arrays

    @override
    def prepare_inputs(self, directory: StudyDirectory) -> None:
        super().prepare_inputs(directory)
        layout, (ladder,) = self.manifest.layout, self.manifest.ladders.values()
        # A residual is the training loss, scaled to an l2 norm over the test views.
        scale = math.sqrt(layout.sample_count / self.source.manifest.layout.sample_count)
        for rung in self.rungs:
            record, size = rung.best_record, rung.entry.size
            arrays = {
                PREDICTION: layout.to_lattice(self.render_model(size, self.scene.test_cameras)),
                VALIDATION_PREDICTION: rung.load_array(VALIDATION_PREDICTION),
            }
            residual = record.residual and scale * record.residual
            record = replace(record, seconds=0.0, residual=residual, model=None)
            directory.get_fit(ladder.key, size, 0).write_record(record, arrays)


def _load_new_views(path: Path, cameras: Cameras, convention: str) -> PosedViews:
    """Read a transforms file, at the image length of the training `cameras`."""
    frames = [add_default_intrinsics(frame, cameras) for frame in read_frames(path)]
    with wrap_read_errors(path):
        shape = scale_image_shape(get_frame_shape(frames[0], cameras.shape), max(cameras.shape))
    return load_views(path, frames, "new", shape, cameras.shape, convention, needs_images=False)


def create_new_pose_inputs(
    source: NeRFTask, arch: str, path: Path, convention: str, render_model: RenderFunction
) -> NewPoseInputs:
    """Read the poses in `path`, and describe their study with the ladder `arch` of `source`."""
    cameras, box = source.load_cameras()[0], source.metadata.box
    new = _load_new_views(path, cameras, convention)
    box.normalize_cameras(new.cameras)  # rejects cameras behind a frustum
    center = box.convert_to_world(np.array([box.extent]) / 2)[0]
    if new.cameras.compute_facing_fraction(center) < cameras.compute_facing_fraction(center) - 0.5:
        raise InputError(
            f"most cameras in {path} face away from the scene under convention={convention}; "
            "opengl cameras look down -z with +y up, and opencv cameras down +z with +y down"
        )
    (images,), masks = source.load_inputs("photos"), source.load_input("masks")
    name, notes = source.manifest.name, tuple(new.notes)
    scene = Scene(name, cameras, images, new.cameras, new.images, masks, new.masks, notes)
    metadata = replace(source.metadata, view_names=list_frame_names(new.frames))
    manifest = create_manifest(source.name, scene, metadata, source.manifest.digest)
    ladder = source.manifest.ladders[arch]
    rungs = [rung for rung in read_rungs(source.directory, ladder) if rung.finished]
    if not rungs:
        raise InputError(f"{source.directory.path} has no finished fit of {arch} in its fits/")
    check_analysis_memory(manifest.layout.sample_count, len(rungs), 1)
    manifest.ladders[arch] = replace(
        ladder,
        key=compute_cache_key(manifest.digest, ladder.key),
        rungs=[replace(rung.entry, seeds=[0]) for rung in rungs],
    )
    views = select_training_views(scene, metadata.held_out_indices)
    return NewPoseInputs(manifest, scene, metadata, views, source, rungs, render_model)
