"""The photometric objective's training rays, and the coarse grid that is fitted to them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy.ndimage import binary_dilation

from fieldbound.errors import InputError
from fieldbound.models.grid.radiance import FusedGridSolver, GridRadianceField
from fieldbound.models.interpolation import Linear
from fieldbound.models.radiance.kernels import create_occupancy_grid
from fieldbound.tasks.nerf.box import Box, compute_depth_box, compute_frustum_box
from fieldbound.tasks.nerf.cameras import Cameras
from fieldbound.tasks.nerf.hull import (
    HULL_RESOLUTION,
    carve_visual_hull,
    compute_hull_box,
    has_background,
)
from fieldbound.tasks.nerf.readers.scene import composite_alpha
from fieldbound.tasks.nerf.renderer import STEP_COUNT, WHITE, Rays

#: The coarse grid's stages: the resolution, the step count, and the initial learning rate.
STAGES = ((32, 200, 0.5), (64, 400, 0.3), (128, 600, 0.2))
COARSE_BATCH_SIZE = 4096
#: A cell stays occupied if a sample in it had at least this rendering weight.
MIN_RENDERING_WEIGHT = 0.03
#: Models are sampled where one step's optical depth in the coarse grid exceeds the first of these
#: that raises that grid's squared training error by at most the factor below.
PRUNING_THRESHOLDS, MAX_PRUNING_ERROR_RATIO = (0.02, 0.01, 0.005, 0.002), 1.05
#: The cells of that test are this many times finer than the coarse grid's.
SAMPLING_REFINEMENT = 1.5
PROBE_RAY_COUNT = 2**15
#: Without silhouettes, floaters fit the images as well as surfaces do. These are the weights of a
#: distortion loss, and of an occlusion loss on what is close to a camera. The second also pushes
#: true surfaces away from the cameras, so it applies only in the first stage.
FLOATER_WEIGHTS = (0.03, 0.03)
#: The box excludes this fraction of the surface points on each side, and then adds the margin.
OUTLIER_FRACTION, BOX_MARGIN = 0.002, 0.02


@dataclass(frozen=True)
class TrainingViews:
    """Posed training images."""

    cameras: Cameras
    #: (views, height, width, 4) uint8, with straight alpha.
    images: np.ndarray
    #: (views, height, width) booleans that are true at valid pixels. None if all are valid.
    masks: np.ndarray | None = None
    #: The color behind transparent pixels.
    alpha_color: Sequence[float] = WHITE

    def select_views(self, indices: np.ndarray) -> "TrainingViews":
        """Return the views at `indices`."""
        masks = None if self.masks is None else self.masks[indices]
        return replace(
            self, cameras=self.cameras[indices], images=self.images[indices], masks=masks
        )

    def normalize_cameras(self, box: Box) -> "TrainingViews":
        """Return the views with their cameras in the normalized coordinates of `box`."""
        return replace(self, cameras=box.normalize_cameras(self.cameras))

    def composite_images(self, images: np.ndarray) -> np.ndarray:
        """Composite (..., 4) uint8 `images` over `alpha_color`, as (..., 3) float32."""
        return composite_alpha(images, np.array(self.alpha_color, np.float32))

    @cached_property
    def has_background(self) -> bool:
        """Whether the images include the background, instead of an alpha-masked object."""
        return has_background(self.images, self.masks)

    @cached_property
    def background_color(self) -> Sequence[float]:
        """A model's backdrop: `alpha_color` for an alpha-masked object, or else the mean color."""
        if not self.has_background:
            return self.alpha_color
        valid = True if self.masks is None else self.masks[..., None]
        return (self.images[..., :3].mean((0, 1, 2), where=valid) / 255).tolist()

    @cached_property
    def _valid_indices(self) -> np.ndarray | None:
        return None if self.masks is None else np.flatnonzero(self.masks).astype(np.int32)

    @property
    def valid_count(self) -> int:
        """The number of valid pixels in all views."""
        return self.images[..., 0].size if self._valid_indices is None else len(self._valid_indices)

    @cached_property
    def pixel_stride(self) -> int:
        """The golden section of `valid_count`, increased until the two are coprime.

        Its multiples visit every pixel once in an epoch, as a low-discrepancy sequence.
        """
        stride = round(self.valid_count * (math.sqrt(5) - 1) / 2)
        while math.gcd(stride, self.valid_count) > 1:
            stride += 1
        return stride

    def sample_batch(
        self, ray_count: int, rng: np.random.Generator, start: int = 0
    ) -> tuple[Rays, np.ndarray]:
        """Sample rays through valid pixels, and return them with their (ray_count, 3) colors.

        Each ray has a random background color, so that the loss also constrains the opacity.

        Args:
            ray_count: The number of rays.
            rng: The source of the jitters and the background colors.
            start: The first ray's position in the sequence of pixels.
        """
        pixels, positions = self.images.reshape(-1, 4), np.arange(start, start + ray_count)
        indices = positions % self.valid_count * self.pixel_stride % self.valid_count
        if self._valid_indices is not None:
            indices = self._valid_indices[indices]
        jitters = rng.random(ray_count, np.float32)
        backgrounds = rng.random((ray_count, 3), np.float32)
        rays = Rays(*self.cameras.generate_rays(indices), jitters, backgrounds)
        return rays, composite_alpha(pixels.take(indices, 0), backgrounds)


def _resize_mask(mask: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Return the values of `mask` at the centers of the cells of a grid of `shape`."""
    for axis, count in enumerate(shape):
        mask = mask.take(((np.arange(count) + 0.5) * mask.shape[axis] / count).astype(int), axis)
    return mask


@dataclass(frozen=True)
class CoarseGrid:
    """A proposal grid. It gives every family its occupancy, and Grid its initial values."""

    #: (x, y, z, channels), with the log density first.
    values: np.ndarray
    #: A 3-D boolean occupancy grid.
    occupied: np.ndarray

    def _compute_cell_densities(self) -> np.ndarray:
        """Return the log densities at the centers of cells SAMPLING_REFINEMENT times finer."""
        log_densities = torch.from_numpy(self.values[..., 0])
        for count in log_densities.shape:  # Each product moves its axis to the end.
            cell_count = round(SAMPLING_REFINEMENT * count)
            centers = (torch.arange(cell_count) + 0.5) / cell_count
            weights = Linear.compute_weights(centers, count, cell_count)
            log_densities = torch.tensordot(log_densities, weights, ([0], [1]))
        return log_densities.numpy()

    def compute_sampling_mask(self, views: TrainingViews, extent: list[float]) -> np.ndarray:
        """Return the occupancy grid without the nearly transparent cells, if they add little.

        Args:
            views: The training views, with cameras in the box's coordinates.
            extent: The box's side lengths.
        """
        fused = self.create_fused_grid(extent)
        rays, colors = views.sample_batch(PROBE_RAY_COUNT, np.random.default_rng(0))
        max_error = (
            MAX_PRUNING_ERROR_RATIO * np.square(fused.trace_rays(rays)[:, :3] - colors).sum()
        )
        log_densities = self._compute_cell_densities()
        occupied = _resize_mask(self.occupied, log_densities.shape)
        for threshold in PRUNING_THRESHOLDS:
            mask = occupied & (log_densities > math.log(threshold * STEP_COUNT))
            fused.occupancy_grid = create_occupancy_grid(mask, extent, 1 / STEP_COUNT)
            if np.square(fused.trace_rays(rays)[:, :3] - colors).sum() <= max_error:
                return mask
        return self.occupied

    def create_fused_grid(self, extent: list[float]) -> FusedGridSolver:
        """Create a CPU renderer of this grid, in a box with the side lengths `extent`."""
        grid = GridRadianceField(self.values.shape[:3])
        grid.field.values.data.copy_(torch.from_numpy(self.values))
        return FusedGridSolver(grid, create_occupancy_grid(self.occupied, extent, 1 / STEP_COUNT))


def fit_coarse_grids(box: Box, views: TrainingViews) -> Iterator[CoarseGrid]:
    """Fit grids from coarse to fine, each in the cells that are visible in the previous one.

    Args:
        box: The scene's bounding box.
        views: The training views, in world coordinates.
    """
    hull = carve_visual_hull(box, HULL_RESOLUTION, views.cameras, views.images, views.masks)
    views = views.normalize_cameras(box)
    rng, occupied, values, ray_count = np.random.default_rng(0), hull, None, 0
    floater_weights = FLOATER_WEIGHTS if views.has_background else (0.0, 0.0)
    # Low-resolution images do not constrain a fine grid.
    max_resolution = max(STAGES[1][0], max(views.cameras.shape))
    for resolution, step_count, learning_rate in STAGES:
        if resolution > max_resolution:
            break
        grid = GridRadianceField(box.compute_grid_shape(resolution))
        if values is not None:
            grid.initialize_from_grid(values)
            floater_weights = (floater_weights[0], 0.0)
        shape = box.compute_grid_shape(max(resolution, *hull.shape))
        occupied = _resize_mask(occupied, shape)
        occupancy_grid = create_occupancy_grid(occupied, box.extent, 0.7 / resolution)
        fused = FusedGridSolver(grid, occupancy_grid, floater_weights, tracks_weights=True)
        for step in range(step_count):
            if step == step_count // 3:
                fused.gradient.max_weights[:] = 0
            rays, colors = views.sample_batch(COARSE_BATCH_SIZE, rng, ray_count)
            ray_count += COARSE_BATCH_SIZE
            fused.run_step(rays, colors, learning_rate * (1 - 0.9 * step / step_count))
        occupied = occupied & binary_dilation(fused.gradient.max_weights > MIN_RENDERING_WEIGHT)
        values = torch.from_numpy(fused.values)
        yield CoarseGrid(fused.values, occupied)


def compute_scene_box(views: TrainingViews, depth_ranges: np.ndarray | None = None) -> Box:
    """Bound the visual hull of an alpha-masked object, or else the surfaces of a coarse grid.

    Args:
        views: The training views, in world coordinates.
        depth_ranges: Near and far depths of the scene's views. With them, the cameras need not
            surround an object.
    """
    if not views.has_background:
        depth_ranges = None
    if depth_ranges is not None and (frustum := compute_frustum_box(views.cameras, depth_ranges)):
        return frustum
    try:
        box = compute_hull_box(views.cameras, views.images, views.masks)
    except InputError:  # The cameras have no look-at point.
        if depth_ranges is None:
            raise
        box = compute_depth_box(views.cameras, depth_ranges)
    if not views.has_background:
        return box
    fused = next(fit_coarse_grids(box, views)).create_fused_grid(box.extent)
    rays, _ = views.normalize_cameras(box).sample_batch(PROBE_RAY_COUNT, np.random.default_rng(0))
    points = rays.origins + fused.trace_rays(rays)[:, 4:] * rays.directions
    quantiles = np.quantile(points, [OUTLIER_FRACTION, 1 - OUTLIER_FRACTION], axis=0)
    # Rounding makes the box independent of the processor's floating-point behavior.
    low, high = quantiles.astype(float).round(2)
    return box.crop_to_corners((low - BOX_MARGIN).clip(0), (high + BOX_MARGIN).clip(max=box.extent))
