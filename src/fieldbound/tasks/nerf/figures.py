"""A scene's cameras and its box, projected along two of its axes."""

from typing import Any

import numpy as np

from fieldbound.tasks.description import ArrowGroup, Diagram
from fieldbound.tasks.nerf.cameras import Cameras
from fieldbound.tasks.nerf.metadata import SceneMetadata

#: Fractions of the diagram's side.
MARGIN, ARROW_LENGTH = 0.08, 0.05


def build_camera_diagrams(
    metadata: SceneMetadata, cameras: Cameras, test_cameras: Cameras
) -> list[Diagram]:
    """Return the x-y and x-z projections. Cameras are in world coordinates."""
    box, held_out_indices = metadata.box, metadata.held_out_indices
    training_indices = np.delete(np.arange(len(cameras)), held_out_indices)

    def select_group(indices: Any) -> tuple[Cameras, list[str]]:
        names = metadata.camera_names
        return cameras[indices], [names[index] for index in indices] if names else []

    groups = {
        "training": select_group(training_indices),
        "held out": select_group(held_out_indices),
        "test": (test_cameras, metadata.view_names),
    }
    corners = np.quantile(box.compute_world_corners(), [0, 1], axis=0)
    points = np.vstack([corners, cameras.positions, test_cameras.positions])
    center, span = (points.min(0) + points.max(0)) / 2, np.ptp(points, axis=0).max()

    def project_points(positions: np.ndarray, up_axis: int) -> np.ndarray:
        return 0.5 + (1 - 2 * MARGIN) * (positions - center)[:, [0, up_axis]] / span * [1, -1]

    def project_arrows(group: Cameras, up_axis: int) -> np.ndarray:
        tips = group.positions - ARROW_LENGTH * span * group.poses[:, :, 2]
        return np.hstack([project_points(group.positions, up_axis), project_points(tips, up_axis)])

    return [
        Diagram(
            f"x across, {'xyz'[up_axis]} up",
            np.sort(project_points(corners, up_axis), axis=0).ravel().tolist(),
            [
                ArrowGroup(label, project_arrows(group, up_axis), group is test_cameras, names)
                for label, (group, names) in groups.items()
            ],
        )
        for up_axis in (1, 2)
    ]
