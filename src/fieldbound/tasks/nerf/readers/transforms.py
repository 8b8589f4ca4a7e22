"""The transforms.json files of Blender, instant-ngp and nerfstudio, and their camera keys."""

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fieldbound.data.formats.registry import wrap_read_errors
from fieldbound.errors import InputError
from fieldbound.tasks.nerf.cameras import INTRINSIC_KEYS, Cameras
from fieldbound.tasks.nerf.readers.frames import Frame, resolve_image_path
from fieldbound.tasks.nerf.readers.images import read_image_shape

PINHOLE_MODELS = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL")
#: The signs that convert a pose's columns to the OpenGL convention.
CONVENTIONS = {"opengl": (1, 1, 1, 1), "opencv": (1, -1, -1, 1)}
#: The order of nerfstudio's `distortion_params`.
DISTORTION_KEYS = ("k1", "k2", "k3", "k4", "p1", "p2")
#: The keys that give each axis's focal length, in instant-ngp's order of precedence.
FOCAL_KEYS = {axis: (f"{axis}_fov", f"fl_{axis}", f"camera_angle_{axis}") for axis in "xy"}
#: Keys that are rejected unless they are false or zero, and the feature that each one selects.
UNSUPPORTED_KEYS = {
    "is_fisheye": "fisheye cameras",
    **{f"ftheta_p{index}": "f-theta fisheye cameras" for index in range(5)},
    "latlong": "panoramic cameras",
    "equirectangular": "panoramic cameras",
    "orthographic": "orthographic cameras",
    "rolling_shutter": "rolling-shutter cameras",
    "k5": "rational distortion models",
    "k6": "rational distortion models",
    "from_mitsuba": "Mitsuba's camera axes",
    "normal_mts_args": "Mitsuba's camera axes",
    "driver_parameters": "per-frame light directions",
}


def _expand_distortion_params(metadata: dict[str, Any]) -> dict[str, Any]:
    values = metadata.get("distortion_params")
    if values is None:
        return metadata
    if np.shape(values) != (len(DISTORTION_KEYS),):
        raise InputError(f"distortion_params must be [{', '.join(DISTORTION_KEYS)}]; got {values}")
    return metadata | dict(zip(DISTORTION_KEYS, values, strict=True))


def _merge_metadata(defaults: dict[str, Any], entry: dict[str, Any]) -> dict[str, Any]:
    """Merge a frame's keys over the file's. A frame's focal length wins under any of its keys."""
    if any(entry.keys() & keys and defaults.keys() & keys for keys in FOCAL_KEYS.values()):
        focal_keys = FOCAL_KEYS["x"] + FOCAL_KEYS["y"]
        defaults = {key: value for key, value in defaults.items() if key not in focal_keys}
    return _expand_distortion_params(defaults) | _expand_distortion_params(entry)


def read_frames(path: Path) -> list[Frame]:
    """Read the frames of a transforms.json file."""
    with wrap_read_errors(path):
        defaults = json.loads(path.read_bytes())
        if not isinstance(defaults, dict) or not defaults.get("frames"):
            raise InputError('it lists no frames, as in {"frames": [{"transform_matrix": ...}]}')
        entries = [_merge_metadata(defaults, entry) for entry in defaults["frames"]]
    return [
        Frame(entry, path.parent, resolve_image_path(path.parent, entry.get("file_path", "")))
        for entry in entries
    ]


def add_default_intrinsics(frame: Frame, cameras: Cameras) -> Frame:
    """Return `frame`, with the median intrinsics of `cameras` if it has no focal length."""
    if frame.metadata.keys() & {*FOCAL_KEYS["x"], *FOCAL_KEYS["y"]}:
        return frame
    values = np.median(cameras.intrinsics, axis=0).tolist()
    keys = dict(zip(("h", "w", *INTRINSIC_KEYS, "k4"), (*cameras.shape, *values), strict=False))
    return replace(frame, metadata=frame.metadata | keys)


def _parse_number(frame: Frame, key: str, low: float = -math.inf, high: float = math.inf) -> float:
    """Return the value of `key`, which must lie in the open interval (low, high)."""
    value = frame.metadata[key]
    if type(value) not in (int, float) or not low < value < high:
        raise InputError(
            f"{key} must be a finite number in ({low:g}, {high:g}); "
            f"got {value!r} for {frame.image_path.name}"
        )
    return float(value)


def get_frame_shape(frame: Frame, default: tuple[int, int] | None) -> tuple[int, int]:
    """Return the height and width that the frame's intrinsics refer to."""
    if "w" in frame.metadata and "h" in frame.metadata:
        return round(_parse_number(frame, "h", 1)), round(_parse_number(frame, "w", 1))
    if frame.has_image:
        return read_image_shape(frame.image_path)
    if default is None:
        raise InputError(f"the frame {frame.image_path.name} has neither an image nor w and h")
    return default


def _check_camera_model(frame: Frame) -> None:
    if (model := frame.metadata.get("camera_model", "OPENCV")) not in PINHOLE_MODELS:
        raise InputError(
            f"camera_model must be a pinhole model ({', '.join(PINHOLE_MODELS)}), "
            f"not a fisheye, panoramic or orthographic one; got {model!r}"
        )
    for key, feature in UNSUPPORTED_KEYS.items():
        value = frame.metadata.get(key)
        if any(value if isinstance(value, list) else [value]):
            raise InputError(f"{feature} are not supported; got {key}={json.dumps(value)}")


def _parse_focal_length(frame: Frame, axis: str, pixel_count: int) -> float | None:
    """Return the focal length in pixels along `axis`, or None if no key gives it."""
    degrees_key, pixels_key, radians_key = FOCAL_KEYS[axis]
    if degrees_key in frame.metadata:
        angle = math.radians(_parse_number(frame, degrees_key, 0, 180))
    elif pixels_key in frame.metadata:
        return _parse_number(frame, pixels_key, 0)
    elif radians_key in frame.metadata:
        angle = _parse_number(frame, radians_key, 0, math.pi)
    else:
        return None
    return pixel_count / 2 / math.tan(angle / 2)


def _parse_intrinsics(frame: Frame, height: int, width: int) -> list[float]:
    """Return the values of `INTRINSIC_KEYS` and k4."""
    focal_x, focal_y = (
        _parse_focal_length(frame, "x", width),
        _parse_focal_length(frame, "y", height),
    )
    fallback = focal_x or focal_y
    if fallback is None:
        raise InputError(
            f"the frame {frame.image_path.name} needs one of {', '.join(FOCAL_KEYS['x'])}"
        )
    defaults = {"cx": width / 2, "cy": height / 2}
    others = [
        _parse_number(frame, key) if key in frame.metadata else defaults.get(key, 0.0)
        for key in (*INTRINSIC_KEYS[2:], "k4")
    ]
    return [focal_x or fallback, focal_y or fallback, *others]


def _parse_pose(frame: Frame) -> np.ndarray:
    """Return the (3, 4) pose, with rotation columns of unit length."""
    metadata, name = frame.metadata, frame.image_path.name
    key = "transform_matrix_start" if "transform_matrix_start" in metadata else "transform_matrix"
    matrix = metadata.get(key)
    if metadata.get("transform_matrix_end", matrix) != matrix:
        raise InputError(
            f"transform_matrix_end of {name} must equal its {key}: "
            "rolling-shutter cameras and motion blur are not supported"
        )
    is_matrix = np.array(matrix, object).shape in ((3, 4), (4, 4))
    if not is_matrix or not np.isfinite(np.array(matrix, float)).all():
        raise InputError(f"{key} of {name} must be 4 x 4 or 3 x 4 and finite; got {matrix}")
    pose = np.array(matrix, float)[:3]
    pose[:, :3] /= np.linalg.norm(pose[:, :3], axis=0).clip(1e-30)
    if abs((determinant := np.linalg.det(pose[:, :3])) - 1) >= 0.01:
        raise InputError(
            f"{key} of {name} must be a rotation and a translation, not mirrored or sheared; "
            f"its normalized determinant is {determinant:.3g}"
        )
    return pose


def build_frame_cameras(
    frames: list[Frame],
    shape: tuple[int, int],
    default_shape: tuple[int, int] | None,
    convention: str,
) -> Cameras:
    """Build the frames' cameras.

    Args:
        frames: The frames, whose images may be absent.
        shape: The height and width to scale the intrinsics to.
        default_shape: The height and width of a frame that has neither an image nor `w` and `h`.
        convention: A key of `CONVENTIONS`, for the frames whose format does not fix one.
    """
    if convention not in CONVENTIONS:
        raise InputError(f"convention must be {' or '.join(CONVENTIONS)}; got {convention!r}")
    poses, rows = [], []
    for frame in frames:
        _check_camera_model(frame)
        poses.append(_parse_pose(frame) * CONVENTIONS[frame.convention or convention])
        stored_shape = get_frame_shape(frame, default_shape)
        stored_intrinsics = np.array([_parse_intrinsics(frame, *stored_shape)])
        camera = Cameras(poses[-1][None], stored_intrinsics, stored_shape)
        rows.append(camera.resize_images(shape).intrinsics[0])
    intrinsics = np.array(rows)
    if not intrinsics[:, -1].any():
        intrinsics = intrinsics[:, :-1]
    cameras = Cameras(np.array(poses), intrinsics, shape)
    cameras.generate_corner_rays()  # rejects a distortion that is not invertible
    return cameras
