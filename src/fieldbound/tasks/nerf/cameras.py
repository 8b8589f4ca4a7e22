"""Pinhole cameras with radial and tangential distortion.

Poses are camera-to-world, and a camera looks down its -z axis with +y up, as in Blender,
instant-ngp and nerfstudio. Pixel centers lie at half-integer coordinates.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fieldbound.errors import InputError
from fieldbound.tasks.nerf.distortion import compute_max_radius, distort_points, undistort_points

#: The columns of `Cameras.intrinsics`. A lens with a fourth radial term has k4 after them.
INTRINSIC_KEYS = ("fl_x", "fl_y", "cx", "cy", "k1", "k2", "k3", "p1", "p2")


@dataclass(frozen=True)
class Cameras:
    """The poses and intrinsics of views that share one image shape."""

    #: (views, 3, 4) camera-to-world matrices. In a `FrustumBox`, their axes are not orthonormal.
    poses: np.ndarray
    #: (views, 9) in the order of `INTRINSIC_KEYS`, or (views, 10) with k4.
    intrinsics: np.ndarray
    #: Height and width in pixels.
    shape: tuple[int, int]

    def __len__(self) -> int:
        return len(self.poses)

    def __getitem__(self, views: Any) -> "Cameras":
        return replace(self, poses=self.poses[views], intrinsics=self.intrinsics[views])

    @property
    def positions(self) -> np.ndarray:
        """The (views, 3) camera centers."""
        return self.poses[:, :, 3]

    @property
    def pixel_count(self) -> int:
        """The number of pixels in one view."""
        return self.shape[0] * self.shape[1]

    @property
    def has_distortion(self) -> bool:
        """Whether any distortion coefficient is nonzero."""
        return bool(self.intrinsics[:, 4:].any())

    @cached_property
    def _max_radii(self) -> np.ndarray:
        return np.array([compute_max_radius(tuple(row)) for row in self.intrinsics[:, 4:]])

    def to_table(self) -> np.ndarray:
        """Serialize each view as one row: 12 pose entries, the intrinsics, height and width."""
        sizes = np.tile(self.shape, (len(self), 1))
        return np.column_stack([self.poses.reshape(-1, 12), self.intrinsics, sizes])

    @classmethod
    def from_table(cls, table: np.ndarray) -> "Cameras":
        """Deserialize cameras from one row for each view."""
        shape = (int(table[0, -2]), int(table[0, -1]))
        return cls(table[:, :12].reshape(-1, 3, 4), table[:, 12:-2], shape)

    def resize_images(self, shape: tuple[int, int]) -> "Cameras":
        """Return cameras with the same field of view and a (height, width) of `shape`."""
        scale = np.ones(self.intrinsics.shape[1])
        scale[:4] = np.tile(np.divide(shape, self.shape)[::-1], 2)
        return Cameras(self.poses, self.intrinsics * scale, shape)

    def normalize_positions(self, origin: np.ndarray, scale: float) -> "Cameras":
        """Return cameras whose positions are (positions - origin) / scale."""
        poses = self.poses.copy()
        poses[:, :, 3] = (self.positions - origin) / scale
        return replace(self, poses=poses)

    def generate_rays(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n, 3) origins and unit directions of the rays through pixel centers.

        Args:
            indices: (n,) flat indices into (views, height, width).
        """
        views, pixels = np.divmod(indices, self.pixel_count)
        rows, columns = np.divmod(pixels, self.shape[1])
        intrinsics = self.intrinsics.astype(np.float32).take(views, 0)
        poses = self.poses.astype(np.float32).take(views, 0)
        x = (columns.astype(np.float32) + 0.5 - intrinsics[:, 2]) / intrinsics[:, 0]
        y = (rows.astype(np.float32) + 0.5 - intrinsics[:, 3]) / intrinsics[:, 1]
        if self.has_distortion:
            x, y = undistort_points(x, y, intrinsics[:, 4:], self._max_radii[views])
        directions = poses[:, :, 0] * x[:, None] - poses[:, :, 1] * y[:, None] - poses[:, :, 2]
        directions /= np.sqrt(np.einsum("ni,ni->n", directions, directions))[:, None]
        return np.ascontiguousarray(poses[:, :, 3]), directions

    def generate_view_rays(self, view: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the origins and unit directions of one view's rays, in row-major order."""
        return self.generate_rays(view * self.pixel_count + np.arange(self.pixel_count))

    def generate_corner_rays(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rays of each view's four corner pixels.

        Raises:
            InputError: The distortion is not invertible there.
        """
        height, width = self.shape
        corners = [0, width - 1, (height - 1) * width, height * width - 1]
        offsets = self.pixel_count * np.arange(len(self))
        return self.generate_rays(np.add.outer(offsets, corners).ravel())

    def project_points(self, view: int, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Project (n, 3) world points into one view.

        Returns:
            The (2, n) fractional row and column indices, and the (n,) mask of points in view.
        """
        pose = self.poses[view].astype(np.float32)
        intrinsics = self.intrinsics[view].astype(np.float32)
        right, up, back = pose[:, :3].T @ (points - pose[:, 3]).T
        depth = np.maximum(-back, 1e-6)
        x, y = right / depth, -up / depth
        in_view = back < 0
        if intrinsics[4:].any():
            # Beyond this radius, the distortion polynomial can map points back into the image.
            in_view &= np.hypot(x, y) < self._max_radii[view]
            x, y = distort_points(np.where(in_view, x, 0), np.where(in_view, y, 0), intrinsics[4:])
        rows, columns = y * intrinsics[1] + intrinsics[3], x * intrinsics[0] + intrinsics[2]
        in_view &= (rows >= 0) & (rows < self.shape[0]) & (columns >= 0) & (columns < self.shape[1])
        return np.stack([rows, columns]) - 0.5, in_view

    def compute_facing_fraction(self, point: np.ndarray) -> float:
        """Return the fraction of the cameras that have `point` in front of them."""
        depths = np.einsum("vi,vi->v", self.positions - point, self.poses[:, :, 2])
        return float(np.mean(depths > 0))

    def compute_look_at_point(self) -> np.ndarray:
        """Return the least-squares intersection of the optical axes.

        Raises:
            InputError: The axes are nearly parallel, or the point is behind the cameras.
        """
        axes = -self.poses[:, :, 2]
        projectors = np.eye(3) - axes[:, :, None] * axes[:, None]
        if np.linalg.eigvalsh(projectors.mean(0))[0] < 0.005:
            raise InputError(
                "the cameras all look the same way (their optical axes are parallel); "
                "they must surround an object, unless they come from a COLMAP model with points "
                "or from poses_bounds.npy"
            )
        point = np.linalg.solve(
            projectors.sum(0), np.einsum("vij,vj->i", projectors, self.positions)
        )
        if self.compute_facing_fraction(point) < 0.7:
            raise InputError(
                "the cameras face away from each other. A camera must look down its -z axis with "
                "+y up; for poses that look down +z with +y down, add convention=opencv"
            )
        return point


def concatenate_cameras(first: Cameras, second: Cameras) -> Cameras:
    """Join cameras of one image shape. A missing k4 column is zero."""
    column_count = max(first.intrinsics.shape[1], second.intrinsics.shape[1])
    intrinsics = [
        np.pad(part.intrinsics, ((0, 0), (0, column_count - part.intrinsics.shape[1])))
        for part in (first, second)
    ]
    return Cameras(np.vstack([first.poses, second.poses]), np.vstack(intrinsics), first.shape)


def compute_angles(points: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the angles in degrees at (n, 3) `points` between two (3,) or (n, 3) positions."""
    offsets = [position.astype(points.dtype) - points for position in (first, second)]
    lengths = [np.einsum("ni,ni->n", offset, offset) for offset in offsets]
    cosines = np.einsum("ni,ni->n", *offsets) / (np.sqrt(lengths[0] * lengths[1]) + 1e-30)
    return np.degrees(np.arccos(cosines.clip(-1, 1)))


def compute_magnifications(cameras: Cameras, points: np.ndarray, others: Cameras) -> np.ndarray:
    """Return how much larger each view shows its points than the closest view of `others` does.

    Args:
        cameras: The views.
        points: (views, n, 3) world points that each view shows.
        others: The cameras to compare with. A point that none of them shows counts as 1.
    """

    def compute_scales(focal_lengths: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return focal_lengths / (np.linalg.norm(points - positions, axis=-1) + 1e-30)

    own = compute_scales(cameras.intrinsics[:, :1], cameras.positions[:, None])
    largest = np.zeros_like(own)
    for view, position in enumerate(others.positions):
        in_view = others.project_points(view, points.reshape(-1, 3))[1].reshape(own.shape)
        largest = np.maximum(
            largest, in_view * compute_scales(others.intrinsics[view, 0], position)
        )
    return np.median(own / np.where(largest > 0, largest, own), axis=1)
