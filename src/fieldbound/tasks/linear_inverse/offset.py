"""The constant offset of an image whose operator preserves constants.

The pipeline works on `values - offset`, which float32 resolves and whose scale is that of the
image's variation. A user's method still receives and returns the original values.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fieldbound.data.signal import Layout

if TYPE_CHECKING:
    from torch import Tensor

    from fieldbound.inverse.operator import LinearOperator
    from fieldbound.inverse.reconstructors import Reconstructor

#: A method receives double precision if the offset exceeds this multiple of the variation.
MAX_SINGLE_PRECISION_RATIO = 2**10


def remove_offset(values: np.ndarray, layout: Layout) -> tuple[np.ndarray, Layout]:
    """Move each channel's minimum to `layout.offset` if it is further from 0 than the range.

    Args:
        values: (*lattice, channels), relative to `layout.offset`, with NaN where unmeasured.
        layout: The image's layout.

    Returns:
        Float32 values relative to the returned layout's offset, and that layout.
    """
    axes, previous = tuple(range(values.ndim - 1)), np.array(layout.offset or 0, np.float64)
    low, high = (reduce(values, axes).astype(float) for reduce in (np.fmin.reduce, np.fmax.reduce))
    extent = np.nanmax(high - low)
    is_dominant = np.minimum(np.abs(low + previous), np.abs(high + previous)) > extent
    offset = np.where(is_dominant & (extent > 0), low + previous, 0)
    shifted = (values + (previous - offset)).astype(np.float32)
    return shifted, replace(layout, offset=offset.tolist() if offset.any() else None)


def call_with_offset(
    method: "Reconstructor", layout: Layout, measurements: "Tensor", operator: "LinearOperator"
) -> Any:
    """Call `method` on the measurements plus `layout.offset`, and subtract it from the image."""
    import torch

    offset = np.array(layout.offset, np.float64)
    if layout.is_complex:
        offset = offset.view(np.complex128)
    elif operator.channel_axis == 0:
        offset = offset.reshape(-1, *[1] * len(operator.spatial_shape))
    restored = (measurements.cpu() + torch.from_numpy(offset)) * operator.mask
    if np.abs(offset).max() <= MAX_SINGLE_PRECISION_RATIO * float(measurements.abs().max()):
        restored = restored.to(measurements.dtype)
    output = method(restored.to(measurements.device), operator)
    image = output.detach().cpu().numpy() if isinstance(output, torch.Tensor) else output
    expected_shape = tuple(length for length in operator.shape if length > 1)
    if isinstance(image, np.ndarray) and image.squeeze().shape == expected_shape:
        return image.reshape(operator.shape) - offset
    return output  # the caller rejects it, and names its type or shape
