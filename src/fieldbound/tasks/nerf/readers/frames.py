"""The frames of a scene: their file paths, their names and their split."""

import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from fieldbound.errors import InputError

#: Without a split, every frame whose index is a multiple of this is a test view.
TEST_INTERVAL = 8
IMAGE_SUFFIXES = ("", ".png", ".jpg", ".jpeg", ".PNG", ".JPG")


def is_image_file(path: Path) -> bool:
    """Return whether `path` is a PNG or JPEG file that is not hidden."""
    has_suffix = path.suffix.lower() in IMAGE_SUFFIXES[1:]
    return has_suffix and not path.name.startswith(".") and path.is_file()


def remove_image_suffix(name: str) -> str:
    """Return `name` without its suffix, if that is PNG's or JPEG's."""
    suffix = PurePosixPath(name).suffix
    return name.removesuffix(suffix) if suffix.lower() in IMAGE_SUFFIXES else name


def resolve_image_path(directory: Path, name: str) -> Path:
    """Return the normalized path of `name`, which may have backslashes and omit its suffix."""
    # A linked image is not followed, because its masks lie beside the link.
    path = os.path.normpath(directory.resolve() / str(name).replace("\\", "/"))
    candidates = (Path(path + suffix) for suffix in IMAGE_SUFFIXES)
    return next(filter(Path.is_file, candidates), Path(path))


@dataclass(frozen=True, eq=False)
class Frame:
    """One entry of a transforms file's `frames`. Other formats are converted to its keys."""

    #: The entry's own keys, and the file's top-level keys that it does not override.
    metadata: dict[str, Any]
    #: The directory that its paths are relative to.
    directory: Path
    #: The resolved `file_path`. The file may be absent.
    image_path: Path
    #: The pose's camera axes, if the format fixes them.
    convention: str | None = None
    #: The near and far depths of the view's content, if the format has them.
    depth_range: tuple[float, float] | None = None

    @property
    def has_image(self) -> bool:
        """Whether the image file exists."""
        return self.image_path.is_file()


@dataclass(frozen=True)
class Split:
    """A scene's frames, by their use."""

    #: The file or directory that the user named.
    path: Path
    train: list[Frame]
    #: The frames that the scene declares as validation frames. They may also be test frames.
    validation: list[Frame]
    test: list[Frame]
    #: Test frames that `train_filenames` also lists.
    trained_test: list[Frame]
    #: Sentences on the frames that were left out.
    notes: list[str]


def list_frame_names(frames: list[Frame]) -> list[str]:
    """Return each `file_path` without its suffix, and with only the directories that it needs.

    A frame without a `file_path` is named by its index.
    """
    paths = [
        PurePosixPath(remove_image_suffix(str(path).replace("\\", "/"))).parts
        for path in (frame.metadata.get("file_path") or i for i, frame in enumerate(frames))
    ]
    depth = 1
    while len({parts[-depth:] for parts in paths}) < len(set(paths)):
        depth += 1
    return ["/".join(parts[-depth:]) for parts in paths]


def _find_listed_paths(frames: list[Frame], key: str) -> set[Path]:
    """Return the image paths in the split list `key`, each of which must be a frame's."""
    names, directory = frames[0].metadata.get(key) or [], frames[0].directory
    if not isinstance(names, list):
        raise InputError(f"{key} must be a list of paths; got {names!r}")
    if not names:
        return set()
    # A frame's image may be a reduced copy of the file that its `file_path` names.
    image_paths = {
        resolve_image_path(directory, frame.metadata.get("file_path", "")): frame.image_path
        for frame in frames
    }
    paths = {resolve_image_path(directory, name): name for name in names}
    if unmatched := paths.keys() - image_paths.keys():
        raise InputError(f"{key} lists {paths[min(unmatched)]!r}, which is no frame's file_path")
    return {image_paths[path] for path in paths}


def _skip_absent_images(frames: list[Frame]) -> list[Frame]:
    """Drop frames as instant-ngp does: those that have a `sharpness` and no image file."""
    return [frame for frame in frames if frame.has_image or "sharpness" not in frame.metadata]


def _split_by_interval(frames: list[Frame]) -> tuple[list[Frame], list[Frame]]:
    train = [frame for index, frame in enumerate(frames) if index % TEST_INTERVAL]
    return train, frames[::TEST_INTERVAL]


def _check_frame_selection(frames: list[Frame]) -> None:
    metadata = frames[0].metadata
    if (frame_count := metadata.get("n_frames", len(frames))) < len(frames):
        raise InputError(f"n_frames={frame_count} is not supported; list only the frames to use")
    if threshold := metadata.get("sharpness_discard_threshold"):
        raise InputError(
            f"sharpness_discard_threshold={threshold} is not supported; list only the frames to use"
        )


def split_frames(path: Path, frames: list[Frame], test_frames: list[Frame]) -> Split:
    """Assign the frames to their splits.

    Args:
        path: The scene's file or directory.
        frames: The frames of the main file, with its optional `train_filenames`, `val_filenames`
            and `test_filenames`.
        test_frames: The frames of transforms_test.json; empty if there is no such file.
    """
    _check_frame_selection(frames)
    train_paths, validation_paths, test_paths = (
        _find_listed_paths(frames, f"{split}_filenames") for split in ("train", "val", "test")
    )
    all_paths = {frame.image_path for frame in frames}
    if not test_frames and not test_paths:
        unlisted_paths = all_paths - train_paths if train_paths else set()
        test_paths = validation_paths or unlisted_paths
    notes = []
    if overlap := train_paths & test_paths:
        notes.append(f"{len(overlap)} of train_filenames are test views, and are not trained on.")
    validation = [frame for frame in frames if frame.image_path in validation_paths]
    trained_test = [frame for frame in frames if frame.image_path in overlap]
    train_paths = (train_paths or all_paths - validation_paths) - test_paths
    train = [frame for frame in frames if frame.image_path in train_paths]
    test = test_frames or [frame for frame in frames if frame.image_path in test_paths]
    listed_count = len(train) + len(test)

    if not test:
        # If exactly the test images are absent, they are poses to predict, not frames to skip.
        candidates = train
        train, test = _split_by_interval(candidates)
        is_pose_only = not any(frame.has_image for frame in test)
        if not (is_pose_only and all(frame.has_image for frame in train)):
            train, test = _split_by_interval(_skip_absent_images(candidates))
    else:
        train = _skip_absent_images(train)
        if any(frame.has_image for frame in test):
            test = _skip_absent_images(test)
    if skipped_count := listed_count - len(train) - len(test):
        notes.append(f"Frames skipped because their image files are absent: {skipped_count}.")
    return Split(path, train, validation, test, trained_test, notes)
