"""The images and masks of a scene's frames.

Poses and intrinsics refer to the stored pixels, so EXIF orientation is never applied.
"""

from pathlib import Path

import numpy as np
from PIL import Image

from fieldbound.data.formats.loaded_array import check_size
from fieldbound.data.formats.registry import wrap_read_errors
from fieldbound.errors import InputError
from fieldbound.tasks.nerf.readers.frames import Frame, resolve_image_path

FORMATS = ["PNG", "JPEG"]
#: instant-ngp's keys that make one gray level transparent.
TRANSPARENT_LEVELS = {"white_transparent": 255, "black_transparent": 0}


def read_image_shape(path: Path) -> tuple[int, int]:
    """Return the stored height and width of an image file."""
    with wrap_read_errors(path), Image.open(path) as image:
        return image.height, image.width


def _read_rgba(path: Path) -> np.ndarray:
    """Return (height, width, 4) uint8 pixels with straight alpha."""
    from imagecodecs import png_decode

    with wrap_read_errors(path), Image.open(path, formats=FORMATS) as image:
        check_size((image.height, image.width, len(image.getbands())))
        if image.format != "PNG":
            return np.array(image.convert("RGB").convert("RGBA"))
        # Pillow clips 16-bit gray and truncates 16-bit color.
        pixels = png_decode(path.read_bytes())
    pixels = (pixels * (255 / np.iinfo(pixels.dtype).max)).round().astype(np.uint8)
    return np.array(Image.fromarray(pixels).convert("RGBA"))


def _check_sidecar_files(frame: Frame) -> None:
    """Reject the files beside an image that change its meaning in instant-ngp."""
    path = frame.image_path
    alpha_name = f"{frame.metadata.get('file_path')}.alpha{path.suffix}"
    if (alpha_path := resolve_image_path(frame.directory, alpha_name)).is_file():
        raise InputError(f"{alpha_path}: a separate alpha file is not supported; use RGBA images")
    rays_path = path.with_name(f"rays_{path.stem}.dat")
    if rays_path.is_file() and frame.metadata.get("enable_ray_loading", True):
        raise InputError(
            f"{rays_path}: per-pixel rays are not supported; "
            'set "enable_ray_loading": false to use the pinhole cameras'
        )


def _read_frame_image(frame: Frame, shape: tuple[int, int]) -> np.ndarray:
    _check_sidecar_files(frame)
    pixels = _read_rgba(frame.image_path)
    height, width = pixels.shape[:2]
    declared_height, declared_width = height, width
    if "h" in frame.metadata and "w" in frame.metadata:
        declared_height, declared_width = frame.metadata["h"], frame.metadata["w"]
    if (declared_width - declared_height) * (width - height) < 0:
        raise InputError(
            f"{frame.image_path} is stored as {width} x {height} pixels, but its frame has "
            f"w={declared_width}, h={declared_height}; poses must refer to the stored pixels, "
            "without EXIF rotation"
        )
    for key, level in TRANSPARENT_LEVELS.items():
        if frame.metadata.get(key):
            pixels[(pixels[..., :3] == level).all(-1), 3] = 0
    # Pillow weights colors by their alpha as it resizes.
    return np.asarray(Image.fromarray(pixels).resize(shape[::-1], Image.Resampling.BOX))


def check_images_exist(frames: list[Frame]) -> None:
    """Raise InputError if a frame's image file is absent."""
    if missing := [frame.image_path for frame in frames if not frame.has_image]:
        raise InputError(f"{len(missing)} of the scene's images are missing, first {missing[0]}")


def read_images(frames: list[Frame], shape: tuple[int, int]) -> np.ndarray:
    """Return the frames' images as (views, *shape, 4) uint8, with straight alpha."""
    check_images_exist(frames)
    check_size((len(frames), *shape, 3))
    return np.stack([_read_frame_image(frame, shape) for frame in frames])


def _read_nerfstudio_mask(path: Path) -> np.ndarray:
    """Return the (height, width) pixels that a `mask_path` file excludes: its zeros."""
    with wrap_read_errors(path), Image.open(path, formats=FORMATS) as image:
        values = np.atleast_3d(np.asarray(image))
        if image.format == "JPEG":  # Compression leaves small nonzero values in black regions.
            values = values > 127
        if image.mode in ("LA", "RGBA") and (values[..., -1] == 255).all():
            values = values[..., :-1]
        excluded = values == 0
        if (excluded != excluded[..., :1]).any():
            raise InputError(
                f"mask_path must have one channel, with 0 at excluded pixels; got mode {image.mode}"
            )
    return excluded[..., 0]


def _read_frame_mask(frame: Frame, shape: tuple[int, int]) -> np.ndarray:
    exclusions = {}
    if name := frame.metadata.get("mask_path"):
        path = resolve_image_path(frame.directory, name)
        if not path.is_file():
            raise InputError(f"mask_path must name an existing file; got {path}")
        exclusions[path] = _read_nerfstudio_mask(path)
    path = frame.image_path.parent / f"dynamic_mask_{frame.image_path.stem}.png"
    if path.is_file():  # instant-ngp's polarity is the opposite of nerfstudio's.
        exclusions[path] = _read_rgba(path)[..., :3].max(-1) > 0

    mask = np.ones(shape, bool)
    for path, excluded in exclusions.items():
        if frame.has_image and excluded.shape != (expected := read_image_shape(frame.image_path)):
            raise InputError(
                f"the mask {path} must have its image's shape {expected}; got {excluded.shape}"
            )
        coverage = Image.fromarray(excluded.astype(np.float32))
        mask &= np.asarray(coverage.resize(shape[::-1], Image.Resampling.BOX)) == 0
    return mask


def read_masks(frames: list[Frame], shape: tuple[int, int]) -> np.ndarray:
    """Return (views, *shape) booleans that are true at valid pixels.

    A resized pixel is valid only if all the stored pixels that it averages are valid.
    """
    check_size((len(frames), *shape, 3))
    return np.stack([_read_frame_mask(frame, shape) for frame in frames])
