"""Contrast recovery: the local perturbation response of a reconstruction method.

Small features are added to the real measurements through the operator, and the method runs again.
The fraction of each feature that appears in the image is interpolated to a map.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fieldbound.inverse.bands import compute_local_mean
from fieldbound.inverse.operator import LinearOperator
from fieldbound.inverse.surrogates import find_unobserved_region

FEATURE_SIDE = 2
PROBE_COUNT = 3
#: A probe has one feature in each cell of this side, by the number of spatial axes. Denser
#: features would make the image less sparse, and so lower each other's recovery.
CELL_SIDES = {1: 24, 2: 12, 3: 7}
#: The standard deviation of the interpolation kernel, as a fraction of a cell's side.
KERNEL_FRACTION = 0.4


def sample_feature_mask(operator: LinearOperator, rng: np.random.Generator) -> Tensor:
    """Return one feature at a random position in each cell, the same in all frames and channels."""
    shape = operator.spatial_shape
    counts = [max(round(length / CELL_SIDES[len(shape)]), 1) for length in shape]
    corners = []
    for length, count, index in zip(shape, counts, np.indices(counts), strict=True):
        start, stop = index * length // count, (index + 1) * length // count
        corners.append(rng.integers(start, np.maximum(stop - FEATURE_SIDE + 1, start + 1)))
    mask = np.zeros(shape, bool)
    for offsets in np.ndindex(*(min(FEATURE_SIDE, length) for length in shape)):
        mask[*(corner + offset for corner, offset in zip(corners, offsets, strict=True))] = True
    other_axes = set(range(-len(operator.shape), 0)) - set(operator.spatial_axes)
    return torch.from_numpy(np.expand_dims(mask, tuple(other_axes))).expand(operator.shape)


def compute_feature_values(image: Tensor, operator: LinearOperator) -> Tensor:
    """Return values that raise the magnitude of `image` by 1, and keep its local phase and hue."""
    smooth = compute_local_mean(image, operator, 2)
    largest = smooth.abs()
    if operator.channel_axis is not None:
        largest = largest.amax(operator.channel_axis, keepdim=True)
    return torch.where(largest > 1e-6 * largest.max(), smooth / largest, 1)


def measure_contrast_recovery(
    method: Callable[[Tensor, LinearOperator], Tensor],
    measurements: Tensor,
    operator: LinearOperator,
    image: Tensor,
    amplitude: float,
) -> Tensor:
    """Return, for each entry, the fraction of a small bright feature that `method` would keep.

    Args:
        method: It is called `PROBE_COUNT` times.
        measurements: The real measurements.
        operator: The forward model.
        image: The method's image of `measurements`.
        amplitude: The features' contrast, in the image's units.
    """
    rng = np.random.default_rng(0)
    is_observed = operator.apply_support(~find_unobserved_region(operator))
    values = compute_feature_values(image, operator) * is_observed
    responses, weights = torch.zeros(operator.shape), torch.zeros(operator.shape)
    for _ in range(PROBE_COUNT):
        features = values * sample_feature_mask(operator, rng)
        change = method(measurements + amplitude * operator(features), operator) - image
        responses += (features.conj() * change).real / amplitude
        weights += features.abs().square()
    sums = torch.stack([responses, weights])
    if operator.channel_axis is not None:
        sums = sums.sum(1 if operator.channel_axis == 0 else -1, keepdim=True)
    std = KERNEL_FRACTION * CELL_SIDES[len(operator.spatial_shape)]
    response, weight = (compute_local_mean(part, operator, std) for part in sums)
    return (response / weight).nan_to_num(0).clamp(min=0) * is_observed
