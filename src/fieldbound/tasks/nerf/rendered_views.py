"""A model's renderings, with the reprojection of the training images into the same views."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import gaussian_filter

#: The channels of the reprojection features. Release 0.1 stored only the first six.
#: The reprojected RGB, and its standard deviation over the source views.
COLOR, STD = slice(0, 3), 3
#: The minimum angle in degrees to a source view that sees the point, and the coarse grid's opacity.
ANGLE, OPACITY = 4, 5
#: The part of `COLOR` that the coarse grid lacks, and the low-frequency part of `STD`.
RESIDUAL, SMOOTH_STD = slice(6, 9), 9
CHANNEL_COUNT = 10
#: The value of `ANGLE` at a point that no source view sees.
MAX_ANGLE = 90.0
#: The unit of angles in the features, in degrees.
ANGLE_UNIT = 30.0


def smooth_image(image: np.ndarray, std: float) -> np.ndarray:
    """Apply a Gaussian filter of `std` pixels along the first two axes."""
    return gaussian_filter(image, std, truncate=2.5, axes=(0, 1))


def compute_energy(colors: np.ndarray) -> np.ndarray:
    """Return the mean square over the last axis."""
    return np.einsum("...c,...c->...", colors, colors) / colors.shape[-1]


def compute_gradient_energy(image: np.ndarray) -> np.ndarray:
    """Return the (height, width) squared gradient, averaged over the channels."""
    return np.sum([compute_energy(slope) for slope in np.gradient(image, axis=(0, 1))], axis=0)


@dataclass(frozen=True)
class RenderedViews:
    """One model's renderings, and the inputs of their regression features."""

    #: (views, height, width, 3).
    rendered: np.ndarray
    #: Another rung's renderings of the same views, or `rendered` if there is none.
    reference: np.ndarray
    #: (views, height, width, CHANNEL_COUNT) reprojection features.
    reprojection: np.ndarray
    #: (views, height, width) booleans that are true at valid pixels. None if all are valid.
    masks: np.ndarray | None = None

    @cached_property
    def valid(self) -> np.ndarray:
        """The (views, height, width) pixels that errors are summed over."""
        return np.ones(self.rendered.shape[:3], bool) if self.masks is None else self.masks

    @cached_property
    def opaque(self) -> np.ndarray:
        """The valid pixels at which the coarse grid has a surface."""
        return self.valid & (self.reprojection[..., OPACITY] > 0.5)

    @property
    def sample_counts(self) -> np.ndarray:
        """The number of valid color samples in each view."""
        return self.valid.sum((1, 2)) * self.rendered.shape[-1]

    def compute_hole_variance(self, view: int, color_variance: np.ndarray) -> np.ndarray:
        """Return the (height, width, 3) expected squared error of the coarse grid's holes."""
        return np.square(1 - self.reprojection[view][..., OPACITY, None]) * color_variance

    def compute_low_coverage_fractions(self, degrees: float) -> np.ndarray:
        """Return the fraction of each view's opaque pixels whose angle exceeds `degrees`."""
        opaque_counts = self.opaque.sum((1, 2))
        low_counts = (self.opaque & (self.reprojection[..., ANGLE] > degrees)).sum((1, 2))
        # The training images do not constrain a view of empty space.
        return np.where(opaque_counts > 0, low_counts / opaque_counts.clip(1), 1)
