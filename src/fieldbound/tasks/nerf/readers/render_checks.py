"""The checks that renders belong to their frames, and that validation frames were never seen."""

from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, JpegImagePlugin
from scipy.spatial.distance import cdist

from fieldbound.data.formats.registry import wrap_read_errors
from fieldbound.data.signal import hash_array
from fieldbound.errors import InputError
from fieldbound.tasks.nerf.readers.frames import Frame
from fieldbound.tasks.nerf.readers.images import read_image_shape, read_images
from fieldbound.tasks.nerf.readers.scene import (
    PosedViews,
    Scene,
    composite_alpha,
    scale_image_shape,
)

#: Two poses are equal if their axes, and their positions relative to the training cameras' standard
#: deviation, differ by less than this.
POSE_TOLERANCE = 1e-3
#: A background is uniform if half of its pixels lie within this of their median, and is another
#: color if that median differs by more than `BACKGROUND_TOLERANCE`.
UNIFORMITY_TOLERANCE, BACKGROUND_TOLERANCE = 0.01, 0.04
MIN_BACKGROUND_FRACTION = 0.02
#: A test render's background is the pixels that are transparent in this fraction of the images.
EMPTY_VIEW_FRACTION = 0.9
#: A render is misnamed if its squared distance to its photograph is this multiple of another's.
MISMATCH_RATIO = 2.0
#: That comparison samples about this many pixels along each side.
THUMBNAIL_LENGTH = 64
#: A JPEG render is a copy if recompressing its photograph leaves this fraction of the difference.
JPEG_COPY_FRACTION = 0.02


def create_leakage_error(validation: Frame, relation: str, training: Frame) -> InputError:
    """Return the refusal of a validation frame that has `relation` to a training frame."""
    return InputError(
        f"the validation frame {validation.image_path} has {relation} the training frame "
        f"{training.image_path}; validation frames must be ones that the model never saw"
    )


def check_unseen_views(scene: Scene, validation: PosedViews) -> None:
    """Raise InputError if a validation view has the pose or the pixels of a training view."""
    assert validation.images is not None
    digests = [hash_array(image) for image in scene.images]
    scale = [1, 1, 1, max(np.linalg.norm(scene.cameras.positions.std(0)), 1e-30)]
    views = zip(validation.frames, validation.cameras.poses, validation.images, strict=True)
    for frame, pose, image in views:
        distances = np.abs((scene.cameras.poses - pose) / scale).max((1, 2))
        if distances.min() < POSE_TOLERANCE:
            raise create_leakage_error(frame, "the same pose as", scene.frames[distances.argmin()])
        if np.ptp(image, axis=(0, 1)).any() and (digest := hash_array(image)) in digests:
            raise create_leakage_error(
                frame, "the same pixels as", scene.frames[digests.index(digest)]
            )


def check_render_shape(
    path: Path, frame: Frame, stored_shape: tuple[int, int], shape: tuple[int, int]
) -> None:
    """Raise InputError unless a render has its frame's shape, or the study's `shape`.

    A frame without an image has the first training image's `stored_shape`, or its own `h` and `w`.
    """
    actual, expected = read_image_shape(path), stored_shape
    if frame.has_image:
        expected = read_image_shape(frame.image_path)
    elif actual == (frame.metadata.get("h"), frame.metadata.get("w")):
        return
    if actual in (expected, shape):
        return
    height, width = expected
    advice = "render the frame's own camera, without cropping or undistortion"
    if actual == (height, 2 * width):
        advice = "if it shows the photograph beside the render, keep only the render"
    elif actual[0] < height and actual == scale_image_shape(expected, max(*actual, 8)):
        advice = f"add resolution={max(actual)} to reduce the photographs"
    raise InputError(
        f"the render {path} must be {width} x {height} pixels, as its frame is; "
        f"got {actual[1]} x {actual[0]}: {advice}"
    )


def _check_background(
    path: Path, render: np.ndarray, is_background: np.ndarray, expected: float
) -> None:
    """Raise InputError if a render has a uniform color other than `expected` behind the object."""
    if is_background.mean() < MIN_BACKGROUND_FRACTION:
        return
    pixels = render[is_background]
    color = np.median(pixels, axis=0)
    is_uniform = np.median(np.abs(pixels - color).max(1)) <= UNIFORMITY_TOLERANCE
    if is_uniform and np.abs(color - expected).max() > BACKGROUND_TOLERANCE:
        raise InputError(
            f"the render {path} has the background RGB {(255 * color).round().astype(int).tolist()}"
            f", but the photographs' is {'white' if expected else 'black'}. Render on that color "
            "or with alpha. For transparent photographs, background= selects white or black"
        )


def _check_not_photograph(path: Path, render: np.ndarray, colors: np.ndarray) -> None:
    if np.abs(render - colors).max() < 0.6 / 255 and np.ptp(render):
        raise InputError(f"the render {path} equals its photograph; give the model's output")


def check_not_jpeg_copy(path: Path, frame: Frame, background: float) -> None:
    """Raise InputError if a JPEG render is its photograph, compressed with the file's tables."""
    with wrap_read_errors(path), Image.open(path) as image:
        if not isinstance(image, JpegImagePlugin.JpegImageFile):
            return
        options = {
            "qtables": image.quantization,
            "subsampling": JpegImagePlugin.get_sampling(image),
        }
        mode, render = image.mode, np.asarray(image.convert("RGB"), np.float32)
    colors = composite_alpha(read_images([frame], render.shape[:2])[0], background)
    photograph, buffer = (255 * colors).round().astype(np.uint8), BytesIO()
    Image.fromarray(photograph).convert(mode).save(buffer, "JPEG", **options)
    recompressed = np.asarray(Image.open(buffer).convert("RGB"))
    remaining, total = (np.square(render - other).mean() for other in (recompressed, photograph))
    if remaining < JPEG_COPY_FRACTION * total and np.ptp(render):
        raise InputError(
            f"the render {path} is a JPEG copy of its photograph; give the model's output"
        )


def check_validation_renders(
    paths: list[Path], renders: np.ndarray, images: np.ndarray, background: float
) -> None:
    """Compare (views, height, width, 3) renders with their photographs, which are uint8 RGBA."""
    for path, render, image in zip(paths, renders, images, strict=True):
        _check_not_photograph(path, render, composite_alpha(image, background))
        _check_background(path, render, image[..., 3] == 0, background)
        for level in (0, 255):  # The photograph may already be composited.
            is_level = (image == [level, level, level, 255]).all(-1)
            if is_level[[0, 0, -1, -1], [0, -1, 0, -1]].all():
                _check_background(path, render, is_level, level / 255)
    stride = max(renders.shape[1:3]) // THUMBNAIL_LENGTH + 1
    thumbnails = (
        renders[:, ::stride, ::stride],
        composite_alpha(images[:, ::stride, ::stride], background),
    )
    distances = cdist(*(array.reshape(len(paths), -1) for array in thumbnails), "sqeuclidean")
    for view, row in enumerate(distances):
        # A blank or broken render is also near other photographs, but it is not their nearest.
        other = row.argmin()
        if row[view] > MISMATCH_RATIO * row[other] and distances[:, other].argmin() == view:
            raise InputError(
                f"the render {paths[view]} resembles the photograph of {paths[other].stem}, not "
                "its own; check the order in which the files were named"
            )


def check_test_renders(
    paths: list[Path], renders: np.ndarray, scene: Scene, background: float
) -> None:
    """Check the (views, height, width, 3) renders of the scene's test views."""
    is_empty = np.mean(scene.images[..., 3] == 0, axis=0) > EMPTY_VIEW_FRACTION
    for view, (path, render) in enumerate(zip(paths, renders, strict=True)):
        _check_background(path, render, is_empty, background)
        if scene.test_images is not None:
            _check_not_photograph(
                path, render, composite_alpha(scene.test_images[view], background)
            )
