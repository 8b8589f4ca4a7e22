"""Reprojection features: the training images, warped into other views by the coarse depth.

What is warped is each image's residual against the coarse grid's rendering, and it is added to the
grid's rendering of the target view. Errors of depth then displace only what the grid lacks.
"""

from functools import lru_cache

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt, map_coordinates

from fieldbound.tasks.nerf.box import Box
from fieldbound.tasks.nerf.cameras import Cameras, compute_angles
from fieldbound.tasks.nerf.coarse_grid import CoarseGrid, TrainingViews
from fieldbound.tasks.nerf.readers.scene import scale_image_shape
from fieldbound.tasks.nerf.rendered_views import (
    ANGLE,
    CHANNEL_COUNT,
    COLOR,
    MAX_ANGLE,
    OPACITY,
    RESIDUAL,
    SMOOTH_STD,
    STD,
    compute_energy,
    smooth_image,
)
from fieldbound.tasks.nerf.renderer import Rays

SOURCE_VIEW_COUNT = 8
#: The source views that are kept in memory have at most this many pixels in total.
CACHE_PIXEL_COUNT = 2**25
#: The longer side of a view's grid of surface points.
POINT_RESOLUTION = 24
#: The points that represent the target views, and the longer side of the depth maps that test them.
TARGET_POINT_COUNT, TARGET_RESOLUTION = 2048, 64
#: The angle of a camera that does not see a target point, in degrees.
UNSEEN_ANGLE = 180.0
#: A point is occluded in a view whose depth is smaller by this much, in normalized coordinates.
OCCLUSION_TOLERANCE = 0.025


def _sample_image(image: torch.Tensor, coordinates: np.ndarray) -> np.ndarray:
    """Return (n, channels) values of a channel-first image at (2, n) pixel coordinates."""
    grid = (2 * coordinates[::-1].T + 1) / image.shape[:0:-1] - 1
    points = torch.from_numpy(grid.clip(-2, 2).astype(np.float32))[None, None]
    sampled = torch.nn.functional.grid_sample(image[None], points, "bicubic", "border", False)
    return sampled[0, :, 0].T.numpy()


def _average_sources(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Average (pixels, sources, ...) values, with zero where all (pixels, sources) weights are."""
    fractions = weights / (weights.sum(1, keepdims=True) + 1e-12)
    return np.einsum("ps,ps...->p...", fractions, values)


def _get_depth_map(traced: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return the depths of a view's traced rays, which are infinite where it has no surface."""
    return np.where(traced[:, 3] > 0.5, traced[:, 4], np.inf).reshape(shape)


def _is_unoccluded(
    points: np.ndarray, position: np.ndarray, depth_map: np.ndarray, coordinates: np.ndarray
) -> np.ndarray:
    """Return which (n, 3) normalized points are not behind a view's surface at their pixels."""
    depths = map_coordinates(depth_map, coordinates, order=0, mode="nearest")
    return np.linalg.norm(points - position, axis=1) < depths + OCCLUSION_TOLERANCE


def _limit_image_length(cameras: Cameras, max_length: int) -> Cameras:
    length = np.clip(max(cameras.shape), 8, max_length).item()
    return cameras.resize_images(scale_image_shape(cameras.shape, length))


class Reprojector:
    """Warps the valid pixels of the nearest training views into other views.

    Args:
        coarse_grid: The grid that gives each pixel's depth.
        box: The scene's box.
        views: The training views. All cameras are in world coordinates.
    """

    def __init__(self, coarse_grid: CoarseGrid, box: Box, views: TrainingViews) -> None:
        self.box, self.views = box, views
        self.fused = coarse_grid.create_fused_grid(box.extent)
        self.source_positions = box.normalize_cameras(views.cameras).positions.astype(np.float32)
        cache_size = max(CACHE_PIXEL_COUNT // views.cameras.pixel_count, SOURCE_VIEW_COUNT)
        self.get_source_view = lru_cache(cache_size)(self._compute_source_view)

    def _trace_view(self, cameras: Cameras, view: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the grid's (pixels, 5) RGB, opacity and depth, and its normalized points."""
        rays = Rays.from_view(
            self.box.normalize_cameras(cameras[[view]]), 0, self.views.background_color
        )
        traced = self.fused.trace_rays(rays)
        return traced, rays.origins + traced[:, 4:] * rays.directions

    def _compute_source_view(self, view: int) -> tuple[np.ndarray, torch.Tensor]:
        """Return a training view's depth map, and its image's (3, height, width) residual."""
        cameras, masks = self.views.cameras, self.views.masks
        traced = self._trace_view(cameras, view)[0]
        image = self.views.composite_images(self.views.images[view])
        residual = image - traced[:, :3].reshape(image.shape)
        if masks is not None:  # Interpolation must not read a masked pixel's color.
            indices = distance_transform_edt(
                ~masks[view], return_distances=False, return_indices=True
            )
            residual = residual[tuple(indices)]
        return _get_depth_map(traced, cameras.shape), torch.from_numpy(residual).permute(2, 0, 1)

    def _sample_source(
        self, source: int, points: np.ndarray, world_points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a training view's residual at (n, 3) points, and which of them it sees."""
        depth_map, residual = self.get_source_view(source)
        coordinates, is_visible = self.views.cameras.project_points(source, world_points)
        is_visible &= _is_unoccluded(points, self.source_positions[source], depth_map, coordinates)
        if (masks := self.views.masks) is not None:
            is_visible &= map_coordinates(masks[source], coordinates, order=0, mode="nearest")
        return _sample_image(residual, coordinates), is_visible

    def _compute_view_features(self, cameras: Cameras, view: int) -> np.ndarray:
        traced, points = self._trace_view(cameras, view)
        hit, position = traced[:, 3] > 0.01, cameras.positions[view]
        points, positions = points[hit], self.views.cameras.positions
        world_points = self.box.convert_to_world(points).astype(np.float32)
        sources = np.linalg.norm(positions - position, axis=1).argsort()[:SOURCE_VIEW_COUNT]
        residuals = np.zeros((len(traced), len(sources), 3), np.float32)
        angles = np.full((len(traced), len(sources)), MAX_ANGLE, np.float32)
        for index, source in enumerate(sources if hit.any() else ()):
            residuals[hit, index], is_visible = self._sample_source(source, points, world_points)
            degrees = compute_angles(world_points, position, positions[source])
            angles[hit, index] = np.where(is_visible, degrees.clip(max=MAX_ANGLE), MAX_ANGLE)
        weights = (angles < MAX_ANGLE) / (angles + 2) ** 2.5
        mean = _average_sources(residuals, weights)
        deviations = (residuals - mean[:, None]) * (weights > 0)[..., None]
        smooth = smooth_image(deviations.reshape(*cameras.shape, -1), 2).reshape(deviations.shape)

        features = np.empty((len(traced), CHANNEL_COUNT), np.float32)
        features[:, COLOR], features[:, RESIDUAL] = traced[:, :3] + mean, mean
        features[:, ANGLE], features[:, OPACITY] = hit * angles.min(1), traced[:, 3]
        features[:, STD] = np.sqrt(_average_sources(compute_energy(deviations), weights))
        # More distant sources count more here, because they show how the color varies with angle.
        features[:, SMOOTH_STD] = np.sqrt(
            _average_sources(compute_energy(smooth), np.sqrt(weights))
        )
        return features.reshape(*cameras.shape, -1)

    def compute_features(self, cameras: Cameras) -> np.ndarray:
        """Return the (views, height, width, CHANNEL_COUNT) float16 features of `cameras`."""
        features = np.empty((len(cameras), *cameras.shape, CHANNEL_COUNT), np.float16)
        for view in range(len(cameras)):
            features[view] = self._compute_view_features(cameras, view)
        return features

    def compute_surface_points(self, cameras: Cameras) -> np.ndarray:
        """Return the (views, rows, columns, 3) world points that a coarse grid of pixels shows.

        A ray that hits nothing has the point at its view's median depth, or at the box's center's.
        """
        cameras = _limit_image_length(cameras, POINT_RESOLUTION)
        center, all_points = self.box.convert_to_world(np.array([self.box.extent]) / 2), []
        for view, position in enumerate(cameras.positions):
            traced, points = self._trace_view(cameras, view)
            hit = traced[:, 3] > 0.01
            surface = self.box.convert_to_world(points[hit]) if hit.any() else center
            depths = np.linalg.norm(surface - position, axis=1)
            all_depths = np.full(len(hit), np.median(depths))
            all_depths[hit] = depths[: hit.sum()]
            all_points.append(position + all_depths[:, None] * cameras.generate_view_rays(view)[1])
        return np.array(all_points, np.float32).reshape(len(cameras), *cameras.shape, 3)

    def compute_target_angles(self, targets: Cameras, *camera_sets: Cameras) -> np.ndarray:
        """Return (cameras, points) angles in degrees, at random surface points of `targets`.

        Each is the angle between a camera of `camera_sets` and the target view that shows the
        point, or `UNSEEN_ANGLE` if the point is occluded in that camera or outside its image.
        """
        targets, rng = _limit_image_length(targets, TARGET_RESOLUTION), np.random.default_rng(0)
        samples = []
        for view in rng.permutation(len(targets))[:TARGET_POINT_COUNT]:
            traced, points = self._trace_view(targets, view)
            surface = points[np.isfinite(_get_depth_map(traced, targets.shape)).ravel()]
            surface = rng.permutation(surface)[: max(TARGET_POINT_COUNT // len(targets), 1)]
            samples.append((surface, targets.positions[[view] * len(surface)]))
        points, origins = map(np.vstack, zip(*samples, strict=True))
        world_points, rows = self.box.convert_to_world(points).astype(np.float32), []
        for cameras in (_limit_image_length(part, TARGET_RESOLUTION) for part in camera_sets):
            for view, position in enumerate(self.box.normalize_cameras(cameras).positions):
                depth_map = _get_depth_map(self._trace_view(cameras, view)[0], cameras.shape)
                coordinates, is_visible = cameras.project_points(view, world_points)
                is_visible &= _is_unoccluded(points, position, depth_map, coordinates)
                degrees = compute_angles(world_points, origins, cameras.positions[view])
                rows.append(np.where(is_visible, degrees, UNSEEN_ANGLE))
        return np.array(rows, np.float16)
