"""LLFF's poses_bounds.npy.

Each row is a 3 x 5 matrix and then the near and far depths. The matrix's columns are the camera's
down, right and back axes, its position, and its height, width and focal length in pixels.
"""

from pathlib import Path

import numpy as np

from fieldbound.data.formats.registry import wrap_read_errors
from fieldbound.errors import InputError
from fieldbound.tasks.nerf.readers.frames import Frame
from fieldbound.tasks.nerf.readers.image_directories import list_image_files

POSES_NAME = "poses_bounds.npy"


def read_llff_frames(path: Path, image_directory: Path) -> list[Frame]:
    """Return one frame for each row, paired with the images in the order of their names."""
    image_paths = list(list_image_files(image_directory).values())
    with wrap_read_errors(path):
        rows = np.load(path).astype(float)
        if rows.ndim != 2 or rows.shape[1] != 17:
            raise InputError(f"it must have the shape (views, 17); got {rows.shape}")
        if len(rows) != len(image_paths):
            raise InputError(
                f"it has {len(rows)} poses, but {image_directory} has {len(image_paths)} images; "
                "they are paired in the order of the names, so the counts must be equal"
            )
    frames = []
    for row, image_path in zip(rows, image_paths, strict=True):
        down, right, back, position, sizes = row[:15].reshape(3, 5).T
        near, far = row[15:].tolist()
        keys = dict(zip(("h", "w", "fl_x"), sizes.tolist(), strict=True)) | {
            "file_path": image_path.relative_to(image_directory).as_posix(),
            "transform_matrix": np.column_stack([right, -down, back, position]).tolist(),
        }
        depth_range = (near, far) if 0 < near < far < np.inf else None
        frames.append(Frame(keys, image_directory, image_path, "opengl", depth_range))
    return frames
