"""Another program's renders of a scene's validation and test frames."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fieldbound.errors import InputError
from fieldbound.tasks.nerf.options import RendersOptions
from fieldbound.tasks.nerf.readers.capture import read_split
from fieldbound.tasks.nerf.readers.frames import (
    Frame,
    Split,
    list_frame_names,
    remove_image_suffix,
)
from fieldbound.tasks.nerf.readers.image_directories import list_image_files
from fieldbound.tasks.nerf.readers.images import check_images_exist, read_image_shape, read_images
from fieldbound.tasks.nerf.readers.render_checks import (
    check_not_jpeg_copy,
    check_render_shape,
    check_test_renders,
    check_unseen_views,
    check_validation_renders,
    create_leakage_error,
)
from fieldbound.tasks.nerf.readers.scene import (
    PosedViews,
    Scene,
    composite_alpha,
    load_split,
    load_views,
    read_stored_shape,
    scale_image_shape,
)
from fieldbound.training.memory import check_analysis_memory

#: Leave-one-view-out cross-validation needs this many views.
MIN_VALIDATION_COUNT = 2
#: Where `ns-render dataset` puts a split's images.
NERFSTUDIO_DIRECTORIES = ("rgba", "rgb")
OTHER_SPLIT_ADVICE = (
    ". To use fewer, list only those in the scene's validation split; without such a split, the "
    "files in val select test frames"
)


@dataclass(frozen=True)
class RenderedScene:
    """A scene, and a model's (views, height, width, 3) renders in [0, 1]."""

    scene: Scene
    validation: PosedViews
    validation_renders: np.ndarray
    test_renders: np.ndarray


@dataclass(frozen=True)
class _RenderDirectory:
    path: Path
    files: dict[str, Path]

    @classmethod
    def from_split(cls, root: Path, split: str) -> "_RenderDirectory":
        candidates = [root / split / name for name in (*NERFSTUDIO_DIRECTORIES, "")]
        path = next(filter(Path.is_dir, candidates), root / split)
        if not (files := list_image_files(path)):
            raise InputError(
                f"renders={root} must have the directories val and test, with one PNG or JPEG "
                f"file for each frame; {path} has none"
            )
        return cls(path, files)

    def find_files(self, frames: list[Frame]) -> list[Path | None]:
        """Return the file that is named as each frame's `file_path` or image, if there is one."""
        paths = []
        for frame, name in zip(frames, list_frame_names(frames), strict=True):
            parts = Path(remove_image_suffix(str(frame.image_path))).parts
            depths = range(name.count("/") + 1, len(parts))
            aliases = (name, *("/".join(parts[-depth:]) for depth in depths))
            paths.append(next((self.files[key] for key in aliases if key in self.files), None))
        return paths

    def match_files(self, frames: list[Frame], split: str) -> dict[Frame, Path]:
        """Return each frame's render. Frames and files must pair exactly."""
        paths, names = self.find_files(frames), list_frame_names(frames)
        missing = [name for name, path in zip(names, paths, strict=True) if path is None]
        unmatched = sorted(set(self.files.values()) - set(paths))
        problems = []
        if missing:
            problems.append(
                f"lacks the renders of {len(missing)} of the {len(frames)} {split} frames, "
                f"first {missing[0]}.png"
            )
        if unmatched:
            problems.append(
                f"has files that are named as no {split} frame, "
                f"first {unmatched[0].relative_to(self.path)} ({len(unmatched)} in all)"
            )
        if problems:
            advice = OTHER_SPLIT_ADVICE if split == "validation" and missing else ""
            raise InputError(f"{self.path} {', and '.join(problems)}{advice}")
        return {frame: path for frame, path in zip(frames, paths, strict=True) if path}


def _separate_validation_frames(split: Split, directory: _RenderDirectory) -> Split:
    """Return a split whose validation and test frames are disjoint.

    If the scene declares no validation frames besides its test frames, the files in `directory`
    select them from the test frames.
    """
    validation = split.validation
    if {frame.image_path for frame in validation} <= {frame.image_path for frame in split.test}:
        paths = directory.find_files(split.test)
        validation = [frame for frame, path in zip(split.test, paths, strict=True) if path]
        for frame, path in zip(split.train, directory.find_files(split.train), strict=True):
            if path is not None and path not in paths:
                raise InputError(
                    f"{path} is named as the training frame {frame.image_path}; the frames that "
                    f"the model never saw are {', '.join(list_frame_names(split.test)[:3])} and "
                    "so on, unless the scene's files declare another split"
                )
    training_frames = {f.image_path.resolve(): f for f in (*split.train, *split.trained_test)}
    for frame in validation:
        if training_frame := training_frames.get(frame.image_path.resolve()):
            raise create_leakage_error(frame, "the same file as", training_frame)
    validation_paths = {frame.image_path for frame in validation}
    test = [frame for frame in split.test if frame.image_path not in validation_paths]
    if not test:
        raise InputError(
            f"{directory.path} names all {len(split.test)} frames that the model never saw, which "
            "leaves no test frame; keep a few in val, and the others only in test"
        )
    return replace(split, validation=validation, test=test)


def load_rendered_scene(options: RendersOptions) -> RenderedScene:
    """Load a scene with its validation views, and validate the renders against them."""
    if not (root := Path(options.renders).expanduser()).is_dir():
        raise InputError(f"renders must be a directory; got {root}")
    validation_directory = _RenderDirectory.from_split(root, "val")
    test_directory = _RenderDirectory.from_split(root, "test")
    render_length = max(read_image_shape(next(iter(validation_directory.files.values()))))
    path = Path(options.data).expanduser()
    split = read_split(path, options.images, render_length, with_validation=True)
    stored_shape = read_stored_shape(split)
    split = _separate_validation_frames(split, validation_directory)
    render_paths = validation_directory.match_files(split.validation, "validation")
    render_paths |= test_directory.match_files(split.test, "test")
    if len(split.validation) < MIN_VALIDATION_COUNT:
        raise InputError(
            f"an interval needs at least {MIN_VALIDATION_COUNT} validation frames; "
            f"got {len(split.validation)}"
        )
    check_images_exist(split.validation)
    shape = scale_image_shape(stored_shape, options.resolution)
    check_analysis_memory(len(render_paths) * shape[0] * shape[1] * 3, 1, 1)
    for frame, render_path in render_paths.items():
        check_render_shape(render_path, frame, stored_shape, shape)
        if frame.has_image:
            check_not_jpeg_copy(render_path, frame, options.background_level)

    def read_renders(frames: list[Frame]) -> tuple[list[Path], np.ndarray]:
        paths = [render_paths[frame] for frame in frames]
        images = read_images([Frame({}, path.parent, path) for path in paths], shape)
        return paths, composite_alpha(images, options.background_level)

    scene = load_split(split, shape, options.convention)
    arguments = (shape, stored_shape, options.convention)
    validation = load_views(split.path, split.validation, "validation", *arguments)
    check_unseen_views(scene, validation)
    assert validation.images is not None
    paths, validation_renders = read_renders(validation.frames)
    check_validation_renders(paths, validation_renders, validation.images, options.background_level)
    paths, test_renders = read_renders(scene.test_frames)
    check_test_renders(paths, test_renders, scene, options.background_level)
    return RenderedScene(scene, validation, validation_renders, test_renders)
