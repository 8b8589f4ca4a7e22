"""A scene's cameras, images and masks, as arrays."""

from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fieldbound.data.formats.registry import wrap_read_errors
from fieldbound.errors import InputError
from fieldbound.tasks.nerf.cameras import Cameras
from fieldbound.tasks.nerf.readers.capture import read_split
from fieldbound.tasks.nerf.readers.frames import Frame, Split
from fieldbound.tasks.nerf.readers.images import (
    check_images_exist,
    read_image_shape,
    read_images,
    read_masks,
)
from fieldbound.tasks.nerf.readers.transforms import build_frame_cameras

MIN_VIEW_COUNT = 8


@dataclass(frozen=True)
class Scene:
    """Training and test views. Images are (views, height, width, 4) uint8, with straight alpha."""

    name: str
    cameras: Cameras
    images: np.ndarray
    test_cameras: Cameras
    test_images: np.ndarray | None
    #: (views, height, width) booleans that are true at valid pixels. None if all are valid.
    masks: np.ndarray | None = None
    test_masks: np.ndarray | None = None
    #: Sentences for the user about skipped frames and masked pixels.
    notes: tuple[str, ...] = ()
    #: The frames, in the order of the cameras. The built-in scene has none.
    frames: list[Frame] = field(default_factory=list)
    test_frames: list[Frame] = field(default_factory=list)

    @property
    def depth_ranges(self) -> np.ndarray | None:
        """The (views, 2) near and far training depths, NaN where unknown. None if all are."""
        ranges = np.array([frame.depth_range or (np.nan, np.nan) for frame in self.frames])
        return None if np.isnan(ranges).all() else ranges


class PosedViews(NamedTuple):
    """The frames of one split that have a valid pixel, with their arrays."""

    frames: list[Frame]
    cameras: Cameras
    #: None if the image files are absent.
    images: np.ndarray | None
    masks: np.ndarray | None
    notes: list[str]


def composite_alpha(images: np.ndarray, background: Any = 1.0) -> np.ndarray:
    """Composite (..., 4) uint8 straight RGBA over `background`, as (..., 3) float32 in [0, 1]."""
    values = images.astype(np.float32) / 255
    return (values[..., :3] - background) * values[..., 3:] + background


def _check_view_count(path: Path, train: list[Frame]) -> None:
    if len(train) < MIN_VIEW_COUNT:
        raise InputError(
            f"{path} has {len(train)} training views that are usable; "
            f"a scene needs {MIN_VIEW_COUNT}"
        )


def _select_unmasked_frames(
    frames: list[Frame], shape: tuple[int, int], split: str
) -> tuple[list[Frame], np.ndarray | None, list[str]]:
    """Return the frames that have a valid pixel, their masks, and notes on what is masked."""
    masks, notes = read_masks(frames, shape), []
    is_usable = masks.any((1, 2))
    if not is_usable.any():
        raise InputError(f"all {len(frames)} {split} frames are fully masked")
    if not is_usable.all():
        notes.append(f"Fully masked {split} frames that were skipped: {(~is_usable).sum()}.")
    frames, masks = list(compress(frames, np.ravel(is_usable))), masks[is_usable]
    if masks.all():
        return frames, None, notes
    notes.append(f"Masks exclude {1 - masks.mean():.1%} of the pixels of the {split} views.")
    return frames, masks, notes


def load_views(
    path: Path,
    frames: list[Frame],
    split: str,
    shape: tuple[int, int],
    default_shape: tuple[int, int],
    convention: str,
    needs_images: bool = True,
) -> PosedViews:
    """Load the frames of one split.

    Args:
        path: The file or directory that lists the frames, for error messages.
        frames: At least one frame.
        split: The split's name, for messages.
        shape: The height and width to resize to.
        default_shape: The height and width of a frame that has neither an image nor `w` and `h`.
        convention: The camera axes of the poses: "opengl" or "opencv".
        needs_images: Whether a missing image is an error if others exist. If not, none is read.
    """
    frames, masks, notes = _select_unmasked_frames(frames, shape, split)
    with wrap_read_errors(path):
        cameras = build_frame_cameras(frames, shape, default_shape, convention)
    has_images = (any if needs_images else all)(frame.has_image for frame in frames)
    images = read_images(frames, shape) if has_images else None
    return PosedViews(frames, cameras, images, masks, notes)


def read_stored_shape(split: Split) -> tuple[int, int]:
    """Check that the training images suffice, and return the first one's height and width."""
    _check_view_count(split.path, split.train)
    check_images_exist(split.train)
    return read_image_shape(split.train[0].image_path)


def load_split(split: Split, shape: tuple[int, int], convention: str) -> Scene:
    """Load the training and test views of `split`, resized to the height and width `shape`."""
    arguments = (shape, read_stored_shape(split), convention)
    train = load_views(split.path, split.train, "training", *arguments)
    _check_view_count(split.path, train.frames)
    test = load_views(split.path, split.test, "test", *arguments)
    assert train.images is not None
    notes = [*split.notes, *train.notes, *test.notes]
    shapes = np.array([read_image_shape(frame.image_path) for frame in train.frames])
    if count := np.sum(np.abs(np.log(shapes[:, 0] * shape[1] / shapes[:, 1] / shape[0])) > 0.1):
        notes.append(
            f"{count} training images have another aspect ratio. All views are resampled to "
            f"{shape[1]} x {shape[0]} pixels, and PSNR refers to those."
        )
    return Scene(
        name=split.path.resolve().name,
        cameras=train.cameras,
        images=train.images,
        test_cameras=test.cameras,
        test_images=test.images,
        masks=train.masks,
        test_masks=test.masks,
        notes=tuple(notes),
        frames=train.frames,
        test_frames=test.frames,
    )


def load_scene(
    source: str | Path,
    resolution: int | None = None,
    convention: str = "opengl",
    images: str | Path | None = None,
) -> Scene:
    """Load a scene. Its test images may be absent.

    Args:
        source: A scene's directory, or its transforms file, COLMAP model or poses_bounds.npy.
        resolution: The length of the images' longer side, in pixels. By default, as stored.
        convention: The camera axes of a transforms file: "opengl" or "opencv".
        images: The directory of the images, relative to the scene's, such as `images_4`.
    """
    split = read_split(Path(source).expanduser(), images, resolution)
    return load_split(split, scale_image_shape(read_stored_shape(split), resolution), convention)


def scale_image_shape(shape: tuple[int, int], resolution: int | None) -> tuple[int, int]:
    """Scale a height and width so that the longer one is `resolution`, unless that is None."""
    if resolution is not None and (type(resolution) is not int or resolution < 8):
        raise InputError(f"resolution must be an integer of at least 8; got {resolution!r}")
    scale = (resolution or max(shape)) / max(shape)
    return max(round(scale * shape[0]), 2), max(round(scale * shape[1]), 2)
