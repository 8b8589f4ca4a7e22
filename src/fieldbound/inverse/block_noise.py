"""The noise level of image-like measurements, from their flattest blocks (Ponomarenko et al. 2007).

A block's low DCT frequencies say whether it is flat. Its high ones, whose white noise is
independent of that selection, then measure the noise.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import dctn

#: The block's shape along the last one or two axes that are at least `MIN_AXIS_LENGTH` long.
BLOCK_SHAPES, MIN_AXIS_LENGTH = {1: (16,), 2: (5, 5)}, 16
#: The lowest frequency that measures noise, as a fraction of the Nyquist frequency, by axis count.
NOISE_FREQUENCIES = {1: 0.6, 2: 0.85}
SELECTED_FRACTION, MIN_SELECTED_COUNT, MAX_BLOCK_COUNT = 0.02, 200, 200_000


def transform_blocks(
    values: np.ndarray,
    is_usable: np.ndarray,
    axes: tuple[int, ...],
    shape: tuple[int, ...],
    max_count: int = MAX_BLOCK_COUNT,
) -> np.ndarray | None:
    """Return the (blocks, *shape) DCTs of the overlapping usable blocks, or None with too few."""
    for axis, length in zip(axes, shape, strict=True):
        is_usable = np.asarray(sliding_window_view(is_usable, length, axis).all(-1))
    indices = np.flatnonzero(is_usable)
    if len(indices) < 2 * MIN_SELECTED_COUNT:
        return None
    indices = indices[:: 1 + len(indices) // max_count]
    blocks = sliding_window_view(values, shape, axes)[np.unravel_index(indices, is_usable.shape)]
    return dctn(blocks, axes=range(1, blocks.ndim), norm="ortho")


def estimate_block_noise(values: np.ndarray, mask: np.ndarray) -> float | None:
    """Return the std of noise and texture in the flattest blocks, or None with too few blocks."""
    axes = tuple(axis for axis, length in enumerate(values.shape) if length >= MIN_AXIS_LENGTH)[-2:]
    if not axes:
        return None
    shape = BLOCK_SHAPES[len(axes)]
    # Saturated or masked samples have lost their noise.
    is_usable = (
        mask & (values != 0) & (values != values[mask].min()) & (values != values[mask].max())
    )
    if (coefficients := transform_blocks(values, is_usable, axes, shape)) is None:
        return None
    powers = abs(coefficients.reshape(len(coefficients), -1)) ** 2
    frequencies = np.linalg.norm(np.indices(shape), axis=0).ravel() / shape[0]
    is_noise = frequencies >= NOISE_FREQUENCIES[len(axes)]
    order = np.argsort(powers[:, ~is_noise] @ frequencies[~is_noise])
    selected = order[: max(round(SELECTED_FRACTION * len(order)), MIN_SELECTED_COUNT)]
    return float(np.sqrt(powers[selected][:, is_noise].mean()))
