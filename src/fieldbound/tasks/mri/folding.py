"""The test of whether a scan is folded where its separate calibration scan is.

A calibration scan with another contrast can have signal at the border where the scan has none. A
second set of maps would then only amplify the noise.
"""

import numpy as np

from fieldbound.inverse.bands import compute_local_mean
from fieldbound.inverse.operators.cartesian import CartesianSense
from fieldbound.inverse.reconstructors import TikhonovReconstructor
from fieldbound.tasks.mri.fourier import convert_to_tensor
from fieldbound.tasks.mri.kspace_data import KSpaceData

#: The weight of the reconstruction, and the standard deviation in pixels that smooths it.
WEIGHT, SMOOTHING_STD = 1e-3, 1.0
#: The anatomy crosses the border where both sides have this fraction of the 99th percentile.
MIN_BORDER_FRACTION = 0.2


def is_anatomy_at_border(scan: KSpaceData, sets: np.ndarray) -> bool:
    """Return whether a Cartesian scan's image with two `sets` crosses its border, as folds do."""
    operator = CartesianSense(scan.mask, sets, has_time_axis=scan.frame_axis is not None)
    images = TikhonovReconstructor(WEIGHT)(convert_to_tensor(scan.kspace), operator)
    magnitude = compute_local_mean(images / images.abs().max(), operator, SMOOTHING_STD)
    magnitude = magnitude.norm(dim=0).numpy()
    largest = max(magnitude.take([0, -1], axis).min(axis).max() for axis in operator.spatial_axes)
    return bool(largest > MIN_BORDER_FRACTION * np.quantile(magnitude, 0.99))
