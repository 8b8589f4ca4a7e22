"""Inpainting of unmeasured (NaN) samples."""

import numpy as np
from scipy.ndimage import uniform_filter


def fill_unmeasured(values: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Fill the unmeasured samples by coarse-to-fine diffusion, which takes little model capacity.

    Args:
        values: An array of shape (*lattice, channels).
        measured: A boolean array of the same shape, false at the samples to fill.

    Returns:
        A float32 array that equals `values` at the measured samples.
    """
    axes = tuple(range(values.ndim - 1))
    values = np.where(measured, values, values[measured].mean(dtype=float)).astype(np.float32)
    for level in reversed(range(max(values.shape[:-1]).bit_length() - 1)):
        for _ in range(3):
            values = np.where(
                measured, values, uniform_filter(values, 2 ** (level + 1) + 1, axes=axes)
            )
    return values
