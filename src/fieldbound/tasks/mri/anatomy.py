"""The region of an MRI image that holds anatomy, over which NRMSE is taken."""

import numpy as np
from scipy.ndimage import binary_fill_holes, gaussian_filter

from fieldbound.data.signal import Layout

#: The anatomy's outline is where the magnitude exceeds this fraction of this quantile of itself.
THRESHOLD_FRACTION, REFERENCE_QUANTILE = 0.1, 0.99
#: The magnitude is first smoothed by this many pixels, so that noise does not cross the threshold.
SMOOTHING_STD = 1.0


def extract_anatomy(image: np.ndarray, layout: Layout) -> np.ndarray:
    """Return the (*lattice, 1) magnitude of `image` inside the anatomy, and NaN outside it."""
    magnitude = layout.compute_magnitude(image)[..., 0]
    axes = tuple(range(layout.axis_names is not None, magnitude.ndim))
    smooth = gaussian_filter(magnitude, SMOOTHING_STD, axes=axes)
    is_bright = smooth >= THRESHOLD_FRACTION * np.quantile(smooth, REFERENCE_QUANTILE)
    planes = [binary_fill_holes(plane) for plane in is_bright.reshape(-1, *magnitude.shape[-2:])]
    return np.where(np.reshape(planes, magnitude.shape), magnitude, np.nan)[..., None]
