"""Rendering new poses from a saved radiance field."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fieldbound.data.formats.loaded_array import check_size
from fieldbound.data.formats.registry import wrap_read_errors
from fieldbound.tasks.nerf.box import parse_box
from fieldbound.tasks.nerf.cameras import Cameras
from fieldbound.tasks.nerf.readers.scene import scale_image_shape
from fieldbound.tasks.nerf.readers.transforms import (
    build_frame_cameras,
    get_frame_shape,
    read_frames,
)
from fieldbound.tasks.nerf.renderer import Renderer


def read_camera_path(
    path: Path, fitted_shape: tuple[int, int], resolution: int | None, convention: str
) -> Cameras:
    """Read a transforms file. Images are `resolution` pixels long, or as long as when fitted."""
    frames = read_frames(path)
    with wrap_read_errors(path):
        shape = get_frame_shape(frames[0], fitted_shape)
        shape = scale_image_shape(shape, resolution or max(fitted_shape))
        return build_frame_cameras(frames, shape, fitted_shape, convention)


def render_saved_field(
    field: Any, metadata: Mapping[str, Any], arrays: Mapping[str, np.ndarray], cameras: Cameras
) -> np.ndarray:
    """Return (views, rows, columns, 3) colors, given a model file's metadata and arrays."""
    check_size((len(cameras), *cameras.shape, 3))
    box = parse_box(metadata["box"])
    renderer = Renderer(arrays["occupied"], box.extent, metadata["steps"])
    return renderer.render_views(field, box.normalize_cameras(cameras), metadata["backdrop"])
