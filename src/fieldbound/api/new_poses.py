"""The reading of `estimate study=DIR cameras=FILE`: a finished study's models, and new poses."""

from pathlib import Path

import numpy as np
from typing_extensions import override

from fieldbound.api.results import Study
from fieldbound.api.saved_model import SavedModel, resolve_family_type
from fieldbound.errors import InputError
from fieldbound.storage.directory import StudyDirectory
from fieldbound.tasks.nerf.cameras import Cameras
from fieldbound.tasks.nerf.decoding import render_saved_field
from fieldbound.tasks.nerf.new_poses import NewPoseInputs, create_new_pose_inputs
from fieldbound.tasks.nerf.options import NewPoseOptions
from fieldbound.tasks.nerf.task import NeRFTask


def _select_model_paths(study: Study, arch: str | None) -> tuple[str, dict[int, Path]]:
    """Return `arch`, by default that of the study's answer, and its model files by size."""
    rungs = [rung for rung in study.rungs if rung["model"]]
    if not rungs:
        raise InputError(
            f"study={study.path} holds no model that could render new poses; name a study of "
            "fieldbound train, or render the poses as test frames and give renders="
        )
    archs = list(dict.fromkeys(rung["arch"] for rung in rungs))
    arch = arch or (study.summary.get("choice") or study.summary["best"] or rungs[0])["arch"]
    if arch not in archs:
        raise InputError(f"arch must be one of the study's {', '.join(archs)}; got {arch!r}")
    return arch, {r["size"]: study.path / r["model"] for r in rungs if r["arch"] == arch}


class NewPoseTask(NeRFTask):
    """Reads the keys of `estimate study=`. Its stored study is an ordinary `NeRFTask`'s."""

    options_type = NewPoseOptions  # type: ignore[assignment]

    @classmethod
    @override
    def from_config(cls, options: NewPoseOptions) -> NewPoseInputs:  # type: ignore[override]
        study = Study(options.study)
        directory = StudyDirectory(study.path)
        if (manifest := directory.read_manifest()).task != cls.name:
            raise InputError(f"study= must be a study of task=nerf; got task={manifest.task}")
        arch, paths = _select_model_paths(study, options.arch)
        family_type = resolve_family_type(options.family)
        SavedModel(paths[min(paths)], family_type)  # rejects a missing family before any work

        def render_model(size: int, cameras: Cameras) -> np.ndarray:
            model = SavedModel(study.path / arch / str(size) / "model.safetensors", family_type)
            return render_saved_field(model.field, model.metadata, model.arrays, cameras)

        source, path = NeRFTask(directory, manifest), Path(options.cameras).expanduser()
        return create_new_pose_inputs(source, arch, path, options.convention, render_model)
