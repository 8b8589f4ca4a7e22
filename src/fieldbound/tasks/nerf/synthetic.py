"""The built-in scene: three textured spheres, rendered by analytic ray tracing."""

import numpy as np
from PIL import Image

from fieldbound.tasks.nerf.cameras import Cameras
from fieldbound.tasks.nerf.readers.scene import Scene, scale_image_shape

#: The center, radius and color of each sphere.
SPHERES = [
    ((0.35, -0.3, 0.0), 0.55, (0.9, 0.25, 0.2)),
    ((-0.5, 0.1, -0.1), 0.4, (0.2, 0.45, 0.9)),
    ((0.1, 0.6, 0.3), 0.33, (0.3, 0.75, 0.3)),
]
CAMERA_DISTANCE, SUPERSAMPLING = 3.5, 3


def create_orbit_cameras(
    azimuths: np.ndarray, elevations: np.ndarray, shape: tuple[int, int]
) -> Cameras:
    """Create cameras that look at the origin with +z up. The angles are in radians."""
    cosines = np.cos(elevations)
    back = np.column_stack(
        [cosines * np.cos(azimuths), cosines * np.sin(azimuths), np.sin(elevations)]
    )
    right = np.cross([0, 0, 1], back) / cosines[:, None]
    poses = np.stack([right, np.cross(back, right), back, CAMERA_DISTANCE * back], axis=-1)
    intrinsics = [1.4 * shape[1], 1.4 * shape[1], shape[1] / 2, shape[0] / 2, 0, 0, 0, 0, 0]
    return Cameras(poses, np.tile(intrinsics, (len(poses), 1)), shape)


def render_spheres(cameras: Cameras) -> np.ndarray:
    """Render the spheres as (views, height, width, 4) uint8, with straight alpha."""
    height, width = cameras.shape
    supersampled = cameras.resize_images((SUPERSAMPLING * height, SUPERSAMPLING * width))
    images = []
    for view in range(len(supersampled)):
        origins, directions = supersampled.generate_view_rays(view)
        depth_buffer, pixels = np.full(len(origins), np.inf), np.zeros((len(origins), 4))
        for center, radius, color in SPHERES:
            center_depth = ((center - origins) * directions).sum(1)
            discriminant = radius**2 + center_depth**2 - np.square(center - origins).sum(1)
            depth = center_depth - np.sqrt(discriminant.clip(0))
            hit = (discriminant > 0) & (depth < depth_buffer)
            normal = (origins + depth[:, None] * directions - center)[hit] / radius
            shade = (0.75 + 0.25 * normal[:, 2]) * (0.8 + 0.2 * np.sign(np.sin(7 * normal).prod(1)))
            depth_buffer[hit] = depth[hit]
            pixels[hit, :3], pixels[hit, 3] = np.outer(shade, color), 1
        rgba = (255 * pixels).round().astype(np.uint8).reshape(*supersampled.shape, 4)
        images.append(np.asarray(Image.fromarray(rgba).reduce(SUPERSAMPLING)))
    return np.stack(images)


def create_builtin_scene(resolution: int | None = None) -> Scene:
    """Create the scene, with 60 training views on a Fibonacci hemisphere and 8 test views."""
    shape, indices = scale_image_shape((64, 64), resolution), np.arange(60)
    train = create_orbit_cameras(
        indices * np.pi * (3 - 5**0.5), np.arcsin((indices + 0.5) / 62), shape
    )
    test = create_orbit_cameras(np.arange(8) * np.pi / 4, np.full(8, 0.5), shape)
    return Scene("balls", train, render_spheres(train), test, render_spheres(test))
