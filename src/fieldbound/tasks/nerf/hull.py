"""The visual hull of a scene and its bounding box, from the silhouettes alone.

`images` is (views, height, width, 4) uint8. `masks` is (views, height, width) and true at valid
pixels, or None if all are valid.
"""

import numpy as np
from scipy.ndimage import binary_dilation, binary_propagation, maximum_filter

from fieldbound.errors import InputError
from fieldbound.tasks.nerf.box import Box
from fieldbound.tasks.nerf.cameras import Cameras

#: Cells along the longest side: in the search for the box, and in the final hull.
SEARCH_RESOLUTION, HULL_RESOLUTION = 48, 64
#: A cell of an alpha-masked object must be in view of this fraction of all cameras, and of this
#: fraction of the number that show the complete object.
MIN_VIEW_FRACTION, MIN_COMPLETE_VIEW_FRACTION = 0.15, 0.5
#: Half the side of the search cube, as a multiple of the cameras' distance to their look-at point.
OBJECT_RADIUS, BACKGROUND_RADIUS = 0.7, 2.2


def has_background(images: np.ndarray, masks: np.ndarray | None = None) -> bool:
    """Return whether no valid pixel is transparent, so that the images include the background."""
    return bool(images[..., 3].all(where=True if masks is None else masks))


def _find_cropped_pixels(mask: np.ndarray) -> np.ndarray:
    """Return the masked regions that touch the image border, and so narrow the field of view."""
    return binary_propagation(np.zeros_like(mask), mask=~mask, border_value=1)


def _compute_min_view_count(images: np.ndarray, masks: np.ndarray | None) -> float:
    """Return how many views must contain a cell: with few, it can be behind the object in all."""
    if has_background(images, masks):
        return 1
    complete_count = 0
    for view, image in enumerate(images):
        valid = np.ones(image.shape[:2], bool) if masks is None else masks[view]
        boundary = binary_dilation(_find_cropped_pixels(valid), border_value=1)
        complete_count += not image[boundary & valid, 3].any()
    return max(3, MIN_VIEW_FRACTION * len(images), MIN_COMPLETE_VIEW_FRACTION * complete_count)


def carve_visual_hull(
    box: Box, resolution: int, cameras: Cameras, images: np.ndarray, masks: np.ndarray | None = None
) -> np.ndarray:
    """Return a boolean grid over `box` that is true at the cells which may be occupied.

    A masked pixel never removes a cell.
    """
    shape = box.compute_grid_shape(resolution)
    centers = (np.indices(shape).reshape(3, -1).T + 0.5) / shape * box.extent
    points = box.convert_to_world(centers).astype(np.float32)
    candidates, view_counts = np.arange(len(points)), np.zeros(len(points))
    for view, image in enumerate(images):
        coordinates, in_view = cameras.project_points(view, points[candidates])
        pixels = tuple(coordinates[:, in_view].round().astype(int).clip(0))
        valid = np.ones(image.shape[:2], bool) if masks is None else masks[view]
        distance = np.linalg.norm(points[candidates].mean(0) - cameras.positions[view])
        cell_pixels = cameras.intrinsics[view, 0] * box.unit / resolution / distance
        window = 2 * int(np.ceil(min(cell_pixels, max(cameras.shape)))) + 1
        field_of_view = maximum_filter(~_find_cropped_pixels(valid), window)
        view_counts[candidates[in_view]] += field_of_view[pixels]
        silhouette = maximum_filter((image[..., 3] > 0) | ~valid, window)
        is_empty = np.zeros(len(candidates), bool)
        is_empty[in_view] = ~silhouette[pixels]
        candidates = candidates[~is_empty]
        if not len(candidates):
            break
    occupied = np.zeros(len(points), bool)
    occupied[candidates] = view_counts[candidates] >= _compute_min_view_count(images, masks)
    if not occupied.any():
        raise InputError(
            "no point lies inside all the silhouettes: the poses don't match the images"
        )
    return occupied.reshape(shape)


def compute_hull_box(cameras: Cameras, images: np.ndarray, masks: np.ndarray | None = None) -> Box:
    """Return the bounding box of the visual hull, within a cube around the look-at point."""
    center = cameras.compute_look_at_point()
    distance = float(np.median(np.linalg.norm(cameras.positions - center, axis=1)))
    radius = distance * (BACKGROUND_RADIUS if has_background(images, masks) else OBJECT_RADIUS)
    box = Box(list(center - radius), 2 * radius, [1.0] * 3)
    for _ in range(2):
        hull = binary_dilation(carve_visual_hull(box, SEARCH_RESOLUTION, cameras, images, masks))
        cell_size, indices = np.divide(box.extent, hull.shape), np.argwhere(hull)
        box = box.crop_to_corners(indices.min(0) * cell_size, (indices.max(0) + 1) * cell_size)
    return box
