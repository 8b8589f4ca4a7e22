"""A periodic filter with few taps, which is faster to apply directly than through two FFTs."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fieldbound.models.compiled import compile_kernel

#: Taps below this fraction of the largest are the transfer function's rounding errors.
MIN_TAP_FRACTION = 1e-6
#: The kernel adds this many taps in each pass over a row.
GROUP_SIZE = 4


@compile_kernel
def _apply_taps(
    rows: np.ndarray, starts: np.ndarray, weights: np.ndarray, reach: int, output: np.ndarray
) -> None:
    """Set each row of `output` to the weighted sum of the slices at its (rows, taps) `starts`.

    `starts` index the flattened `rows`, after periodic padding by `reach` on both sides.
    """
    width = rows.shape[1]
    pitch = width + 2 * reach
    padded = np.empty(len(rows) * pitch, np.float32)
    for row in range(len(rows)):
        # Unsigned indices need no test of their sign.
        for u in range(np.uint64(width)):
            padded[np.uint64(row * pitch + reach) + u] = rows[row, u]
        for x in range(reach):
            padded[row * pitch + x] = rows[row, width - reach + x]
            padded[row * pitch + reach + width + x] = rows[row, x]
    for row in range(len(rows)):
        target = output[row]
        target[:] = 0
        for tap in range(0, len(weights), GROUP_SIZE):
            s0, s1, s2, s3 = starts[row, tap : tap + GROUP_SIZE]
            w0, w1, w2, w3 = weights[tap : tap + GROUP_SIZE]
            for u in range(np.uint64(width)):
                value = w0 * padded[s0 + u] + w1 * padded[s1 + u]
                target[u] += value + w2 * padded[s2 + u] + w3 * padded[s3 + u]


class Stencil:
    """The periodic filter of CPU images of `shape` along consecutive `axes`.

    Args:
        transfer: Real, symmetric and unshifted, with one axis for each of `axes`. The time grows
            with the number of nonzero taps of its inverse FFT.
        shape: The images' shape.
        axes: Negative indices into `shape`.
        dtype: Their type, complex64 or float32.
    """

    def __init__(
        self, transfer: Tensor, shape: Sequence[int], axes: Sequence[int], dtype: torch.dtype
    ) -> None:
        self._dtype = dtype
        taps = torch.fft.irfftn(transfer, transfer.shape).numpy()
        positions = np.nonzero(np.abs(taps) > MIN_TAP_FRACTION * np.abs(taps).max())
        row_shape, length = shape[: axes[-1]], shape[axes[-1]]
        # A row holds the last filtered axis, any channels after it, and the complex parts.
        unit = math.prod(shape[len(row_shape) + 1 :]) * (1 + dtype.is_complex)
        shifts = unit * ((positions[-1] + length // 2) % length - length // 2)
        self._width, self._reach = unit * length, int(np.abs(shifts).max())
        pitch = self._width + 2 * self._reach
        row_starts = (pitch * np.arange(math.prod(row_shape))).reshape(*row_shape, 1)
        row_axes = tuple(len(shape) + axis for axis in axes[:-1])
        starts = [
            np.roll(row_starts, offsets, row_axes).flatten() + self._reach - shift
            for shift, *offsets in zip(shifts, *positions[:-1], strict=True)
        ]
        padding = 0, -len(starts) % GROUP_SIZE
        self._starts = np.pad(np.stack(starts, 1), ((0, 0), padding)).astype(np.uint64)
        self._weights = np.pad(taps[positions], padding).astype(np.float32)

    def __call__(self, image: Tensor) -> Tensor:
        """Return the filtered image."""
        result = torch.empty(image.shape, dtype=self._dtype)
        rows, output = (
            values.contiguous().numpy(force=True).view(np.float32).reshape(-1, self._width)
            for values in (image.to(self._dtype), result)
        )
        _apply_taps(rows, self._starts, self._weights, self._reach, output)
        return result
