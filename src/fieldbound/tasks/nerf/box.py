"""The region of space that a scene's models cover, and its normalized coordinates."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from typing_extensions import override

from fieldbound.errors import InputError
from fieldbound.tasks.nerf.cameras import Cameras

#: A capture is forward-facing if no optical axis deviates from their mean by more than this.
MAX_FORWARD_DEGREES = 35.0
#: The factors that widen the views' near and far depths.
NEAR_MARGIN, FAR_MARGIN = 0.85, 1.5
#: The distance of a frustum's apex behind the last camera, as a fraction of the near depth.
APEX_OFFSET = 0.3
#: A frustum's length in normalized coordinates, as a fraction of its longest side.
FRUSTUM_DEPTH_EXTENT = 0.35


@dataclass(frozen=True)
class Box:
    """An axis-aligned box. In its normalized coordinates, it spans from zero to `extent`."""

    #: The lowest corner, in world coordinates.
    origin: list[float]
    #: The length of the longest side, in world units.
    unit: float
    #: The side lengths, divided by the longest.
    extent: list[float]

    def compute_grid_shape(self, resolution: int) -> tuple[int, ...]:
        """Return the shape of a grid that has `resolution` cells along the longest side."""
        return tuple(max(2, round(resolution * side)) for side in self.extent)

    def normalize_cameras(self, cameras: Cameras) -> Cameras:
        """Convert cameras from world coordinates to normalized coordinates."""
        return cameras.normalize_positions(np.array(self.origin), self.unit)

    def convert_to_world(self, points: np.ndarray) -> np.ndarray:
        """Convert (n, 3) points from normalized coordinates to world coordinates."""
        return points * self.unit + self.origin

    def compute_world_corners(self) -> np.ndarray:
        """Return the (8, 3) corners in world coordinates."""
        return self.convert_to_world(np.indices((2, 2, 2)).reshape(3, -1).T * np.array(self.extent))

    def crop_to_corners(self, low: np.ndarray, high: np.ndarray) -> Self:
        """Return the box between two corners that are in normalized coordinates."""
        sides = (high - low) * self.unit
        origin = self.origin + low * self.unit
        unit, extent = float(sides.max()), (sides / sides.max()).tolist()
        return replace(self, origin=origin.tolist(), unit=unit, extent=extent)


@dataclass(frozen=True)
class FrustumBox(Box):
    """A box in normalized device coordinates, for a forward-facing capture.

    With q the coordinates of a point in the apex's frame and z = -q[2] its depth, the box is
    axis-aligned in (q[0], q[1], disparity_scale) / z. This map is projective, so rays stay
    straight and cameras stay pinholes, while cells grow with depth as pixels do.
    """

    #: The (3, 4) pose of the frustum's apex, in world coordinates.
    apex_pose: list[list[float]]
    disparity_scale: float

    def warp_points(self, points: np.ndarray) -> np.ndarray:
        """Convert (n, 3) world points to the coordinates of `origin` and `unit`."""
        pose = np.array(self.apex_pose)
        local = (points - pose[:, 3]) @ pose[:, :3]
        if (local[:, 2] >= 0).any():
            raise InputError(
                f"{(local[:, 2] >= 0).sum()} cameras are too far behind the training cameras of "
                "a forward-facing scene, whose models cover only the space in front of those"
            )
        numerators = np.column_stack([local[:, :2], np.full(len(local), self.disparity_scale)])
        return numerators / -local[:, 2:]

    @override
    def normalize_cameras(self, cameras: Cameras) -> Cameras:
        centers = self.warp_points(cameras.positions)
        # The map's Jacobian at each center, up to a positive factor.
        jacobians = np.diag([1.0, 1, 0]) + centers[:, :, None] * [0, 0, 1]
        axes = jacobians @ np.array(self.apex_pose)[:, :3].T @ cameras.poses[:, :, :3]
        poses = np.concatenate([axes, centers[:, :, None]], axis=2)
        return super().normalize_cameras(replace(cameras, poses=poses))

    @override
    def convert_to_world(self, points: np.ndarray) -> np.ndarray:
        warped, pose = super().convert_to_world(points), np.array(self.apex_pose)
        depths = self.disparity_scale / np.maximum(warped[:, 2:], self.origin[2] / 2)
        local = np.column_stack([warped[:, :2] * depths, -depths])
        return local @ pose[:, :3].T + pose[:, 3]


def parse_box(stored: Mapping[str, Any]) -> Box:
    """Return the box whose `dataclasses.asdict` is `stored`."""
    return FrustumBox(**stored) if "apex_pose" in stored else Box(**stored)


def _compute_view_corners(cameras: Cameras, depths: np.ndarray) -> np.ndarray:
    """Return the (n, 3) world points at each view's corner pixels, at its (views, 2) depths."""
    origins, directions = (array.reshape(-1, 4, 3) for array in cameras.generate_corner_rays())
    directions = (
        directions / -np.einsum("vci,vi->vc", directions, cameras.poses[:, :, 2])[..., None]
    )
    return (origins + depths.T[:, :, None, None] * directions).reshape(-1, 3)


def compute_frustum_box(cameras: Cameras, depth_ranges: np.ndarray) -> FrustumBox | None:
    """Return the frustum that contains all views, or None if they are not forward-facing.

    Args:
        cameras: The training cameras.
        depth_ranges: (views, 2) near and far depths, with NaN where they are unknown.
    """
    back = cameras.poses[:, :, 2].mean(0)
    back /= max(np.linalg.norm(back), 1e-9)
    near, far = NEAR_MARGIN * np.nanmin(depth_ranges), FAR_MARGIN * np.nanmax(depth_ranges)
    offsets = cameras.positions @ back
    min_cosine = np.cos(np.radians(MAX_FORWARD_DEGREES))
    if (cameras.poses[:, :, 2] @ back).min() < min_cosine or np.ptp(offsets) > 2 * near:
        return None
    right = np.cross(cameras.poses[(cameras.poses[:, :, 2] @ back).argmax(), :, 1], back)
    right /= np.linalg.norm(right)
    apex = cameras.positions.mean(0) + back * (offsets.max() - offsets.mean() + APEX_OFFSET * near)
    pose = np.column_stack([right, np.cross(back, right), back, apex])
    corners = _compute_view_corners(cameras, np.tile([near, far], (len(cameras), 1)))
    if ((corners - apex) @ back >= 0).any():  # The field of view is too wide for one frustum.
        return None
    box = FrustumBox([0.0] * 3, 1.0, [1.0] * 3, pose.tolist(), 1.0)
    sides = np.ptp(box.warp_points(corners), axis=0)
    box = replace(box, disparity_scale=float(FRUSTUM_DEPTH_EXTENT * sides[:2].max() / sides[2]))
    points = box.warp_points(corners)
    return box.crop_to_corners(points.min(0), points.max(0))


def compute_depth_box(cameras: Cameras, depth_ranges: np.ndarray) -> Box:
    """Return the box that contains the cameras, and their views up to the median far depth."""
    depths = np.tile([0, np.nanmedian(depth_ranges[:, 1])], (len(cameras), 1))
    points = _compute_view_corners(cameras, depths)
    return Box([0.0] * 3, 1.0, [1.0] * 3).crop_to_corners(points.min(0), points.max(0))
