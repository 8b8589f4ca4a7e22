"""COLMAP's sparse models, binary and text."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from fieldbound.data.formats.registry import wrap_read_errors
from fieldbound.errors import InputError
from fieldbound.tasks.nerf.readers.frames import Frame
from fieldbound.tasks.nerf.readers.image_directories import match_image_files
from fieldbound.tasks.nerf.readers.transforms import PINHOLE_MODELS

#: Where COLMAP, its undistorter and nerfstudio put a model, relative to the capture's directory.
MODEL_DIRECTORIES = ("sparse/0", "sparse", "colmap/sparse/0")
#: The keys of a transforms file that differ from COLMAP's names of camera parameters.
PARAMETER_KEYS = {"f": "fl_x", "fx": "fl_x", "fy": "fl_y", "k": "k1"}
#: A view's depth range excludes this fraction of its points at each end.
DEPTH_OUTLIER_FRACTION = 0.005
MIN_POINT_COUNT = 10
#: An image's line in images.txt, if its name has a space: nine numbers, and then the name.
SPACED_NAME = re.compile(r"(?:[-+.\de]+ ){9}(\S+ .*\.[A-Za-z]{3,4})\s*")


def is_colmap_model(directory: Path) -> bool:
    """Return whether `directory` holds a sparse model."""
    return any((directory / f"cameras.{suffix}").is_file() for suffix in ("bin", "txt"))


def _convert_camera(camera: Any) -> dict[str, Any]:
    """Return a pycolmap camera as the keys of a transforms file."""
    model = camera.model.name
    values: dict[str, float] = dict(
        zip(camera.params_info.split(", "), camera.params.tolist(), strict=False)
    )
    # FULL_OPENCV's k4 to k6 are the denominator of a rational model.
    is_polynomial = model == "FULL_OPENCV" and not any(values[key] for key in ("k4", "k5", "k6"))
    if model not in PINHOLE_MODELS and not is_polynomial:
        raise InputError(
            f"the camera model must be one of {', '.join(PINHOLE_MODELS)}; got {model}. "
            "Run colmap image_undistorter first"
        )
    keys = {PARAMETER_KEYS.get(name, name): value for name, value in values.items()}
    return keys | {"w": camera.width, "h": camera.height}


def _compute_depth_range(image: Any, points: dict[int, np.ndarray]) -> tuple[float, float] | None:
    observed = [points[point.point3D_id] for point in image.get_observation_points2D()]
    if not observed:  # Models that were converted from another format often have no tracks.
        observed = list(points.values())[:: len(points) // 10_000 + 1]
    world_to_camera = image.cam_from_world().matrix()
    depths = np.reshape(observed, (-1, 3)) @ world_to_camera[2, :3] + world_to_camera[2, 3]
    if len(depths := depths[depths > 0]) < MIN_POINT_COUNT:
        return None
    near, far = np.quantile(depths, [DEPTH_OUTLIER_FRACTION, 1 - DEPTH_OUTLIER_FRACTION])
    return float(near), float(far)


def _check_text_names(model_directory: Path) -> None:
    """Reject a text model whose image names have spaces, since pycolmap truncates them."""
    path = model_directory / "images.txt"
    if path.is_file() and not (model_directory / "images.bin").is_file():
        with path.open(errors="replace") as file:
            if names := [match[1] for line in file if (match := SPACED_NAME.fullmatch(line))]:
                raise InputError(
                    f"image names in a text model must not have spaces; got {names[0]!r}. "
                    "Use the binary model"
                )


def read_colmap_frames(model_directory: Path, image_directory: Path) -> list[Frame]:
    """Return the registered images of a model, sorted by name."""
    import pycolmap

    with wrap_read_errors(model_directory):
        for name in ("images", "points3D"):
            if not any(model_directory.glob(f"{name}.[bt][ix][nt]")):
                raise InputError(f"it has no {name}.bin or {name}.txt")
        _check_text_names(model_directory)
        model = pycolmap.Reconstruction(model_directory)
        images = sorted(map(model.image, model.reg_image_ids()), key=lambda image: image.name)
        if not images:
            raise InputError("the model has no registered images")
        points = {index: point.xyz for index, point in model.points3D.items()}
        names = [image.name.replace("\\", "/") for image in images]
        paths = match_image_files(names, image_directory)
        frames = []
        for image, name, path in zip(images, names, paths, strict=True):
            pose = image.cam_from_world().inverse().matrix().tolist()
            keys = _convert_camera(image.camera) | {"file_path": name, "transform_matrix": pose}
            depth_range = _compute_depth_range(image, points)
            frames.append(Frame(keys, image_directory, path, "opencv", depth_range))
    return frames
