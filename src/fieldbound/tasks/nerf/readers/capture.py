"""The detection of a scene's format, and the reading of its frames and split."""

import re
from dataclasses import replace
from pathlib import Path

from fieldbound.data.formats.registry import wrap_read_errors
from fieldbound.errors import InputError
from fieldbound.tasks.nerf.readers.colmap import (
    MODEL_DIRECTORIES,
    is_colmap_model,
    read_colmap_frames,
)
from fieldbound.tasks.nerf.readers.frames import Frame, Split, remove_image_suffix, split_frames
from fieldbound.tasks.nerf.readers.image_directories import (
    list_image_files,
    select_image_directory,
)
from fieldbound.tasks.nerf.readers.images import read_image_shape
from fieldbound.tasks.nerf.readers.llff import POSES_NAME, read_llff_frames
from fieldbound.tasks.nerf.readers.transforms import read_frames

TRANSFORMS_NAMES = ("transforms_train.json", "transforms.json")


def _locate_poses(path: Path) -> tuple[Path, Path]:
    """Return the capture's directory, and the file or the COLMAP directory of its poses."""
    if not path.is_dir():
        if not (path.suffix in (".bin", ".txt") and is_colmap_model(path.parent)):
            return path.parent, path
        path = path.parent
    for name in TRANSFORMS_NAMES:
        if (path / name).is_file():
            return path, path / name
    if is_colmap_model(path):
        pattern = r"(/colmap)?/sparse(/\d+)?$"
        return Path(re.sub(pattern, "", path.absolute().as_posix())), path
    for name in MODEL_DIRECTORIES:
        if is_colmap_model(path / name):
            return path, path / name
    if (path / POSES_NAME).is_file():
        return path, path / POSES_NAME
    raise InputError(
        f"{path} is not a scene: it has no {', '.join(TRANSFORMS_NAMES)}, {POSES_NAME} "
        "or COLMAP model in sparse/0"
    )


def _check_aspect_ratios(frames: list[Frame]) -> None:
    """Raise InputError unless each image is its camera's at some scale, up to rounding."""
    for frame in (frame for frame in frames if frame.has_image):
        (height, width), keys = read_image_shape(frame.image_path), frame.metadata
        if abs(height * keys["w"] - width * keys["h"]) > keys["w"] + keys["h"]:
            raise InputError(
                f"{frame.image_path} is {width} x {height} pixels, which is not its camera's "
                f"{keys['w']:g} x {keys['h']:g} at any scale; images must not be cropped, rotated "
                "or undistorted after their poses were computed"
            )


def _describe_unused_files(frames: list[Frame], source: Path) -> list[str]:
    """Return notes on images without a pose, and on other COLMAP models beside `source`."""
    notes, paths = [], set(list_image_files(frames[0].directory).values())
    if count := len(paths - {frame.image_path for frame in frames}):
        notes.append(f"Images that have no pose, and are not used: {count} of {len(paths)}.")
        if source.name == "0" and is_colmap_model(other := source.with_name("1")):
            notes.append(f"COLMAP made several models; data={other} selects another.")
    return notes


def _add_split_lists(frames: list[Frame], root: Path) -> list[Frame]:
    """Convert nerfstudio's train_list.txt and its like to the split keys of a transforms file."""
    file_paths = {}
    for frame in frames:
        name = frame.metadata["file_path"]
        file_paths[remove_image_suffix(name)] = name
    lists, image_names = {}, list_image_files(frames[0].directory).keys() | file_paths.keys()
    for split in ("train", "val", "test"):
        if (path := root / f"{split}_list.txt").is_file():
            with wrap_read_errors(path):
                lines = map(str.strip, path.read_text(encoding="utf-8-sig").splitlines())
                stems = [remove_image_suffix(line.replace("\\", "/")) for line in lines if line]
                if unknown := [stem for stem in stems if stem not in image_names]:
                    raise InputError(f"it lists {unknown[0]!r}, which is no image's name")
            lists[f"{split}_filenames"] = [file_paths[stem] for stem in stems if stem in file_paths]
    return [replace(frame, metadata=frame.metadata | lists) for frame in frames]


def _use_reduced_images(frames: list[Frame], directory: Path) -> list[Frame]:
    """Replace each image and mask by its copy in `images_N` and `masks_N`, as nerfstudio does."""
    files, reduced = list_image_files(directory), []
    for frame in frames:
        name, metadata = frame.image_path.name, frame.metadata
        if mask_path := metadata.get("mask_path"):
            mask_directory = directory.with_name(directory.name.replace("images", "masks"))
            metadata = metadata | {"mask_path": str(mask_directory / Path(mask_path).name)}
        path = files.get(remove_image_suffix(name), directory / name)
        reduced.append(replace(frame, metadata=metadata, image_path=path))
    if len({frame.image_path for frame in reduced}) < len({frame.image_path for frame in frames}):
        raise InputError(f"images={directory.name} needs frames whose file names are distinct")
    return reduced


def _read_sibling_frames(path: Path, split: str) -> list[Frame]:
    sibling = path.with_name(f"transforms_{split}.json")
    return read_frames(sibling) if sibling != path and sibling.is_file() else []


def read_split(
    path: Path,
    images: str | Path | None = None,
    length: int | None = None,
    with_validation: bool = False,
) -> Split:
    """Read the frames of a scene in any format.

    Args:
        path: A scene's directory, or its transforms file, COLMAP model or poses_bounds.npy.
        images: The directory of the images, relative to the scene's.
        length: The longer side that is needed, which selects among `images` and `images_N`.
        with_validation: Whether to read transforms_val.json.
    """
    root, source = _locate_poses(path)
    test, validation, notes = [], [], []
    if source.is_dir() or (source.suffix == ".npy" and source.exists()):
        read_posed_frames = read_colmap_frames if source.is_dir() else read_llff_frames
        frames = read_posed_frames(source, select_image_directory(root, images, length))
        _check_aspect_ratios(frames)
        notes = _describe_unused_files(frames, source)
        frames, path = _add_split_lists(frames, root), root
    else:
        frames, test = read_frames(source), _read_sibling_frames(source, "test")
        if with_validation:
            validation = _read_sibling_frames(source, "val")
        if images is not None:
            directory = select_image_directory(root, images, length)
            reduced = iter(_use_reduced_images([*frames, *test, *validation], directory))
            frames, test, validation = (
                [next(reduced) for _ in group] for group in (frames, test, validation)
            )
    with wrap_read_errors(source):
        split = split_frames(path, frames, test)
    return replace(split, validation=validation or split.validation, notes=notes + split.notes)
