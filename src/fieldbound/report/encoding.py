"""Quantization and compression of image stacks for the HTML report. `web/stack.js` decodes them."""

import base64
import zlib
from typing import Any

import numpy as np

from fieldbound.report.arrays import compute_finite_range


def encode_stack(
    values: np.ndarray, offsets: list[float], is_error: bool, bit_depth: int
) -> dict[str, Any]:
    """Quantize, delta-code and compress a stack. The largest code represents NaN.

    Args:
        values: (slices, rows, columns, channels).
        offsets: For each channel, the value that the page adds in its readouts.
        is_error: Whether to quantize the square root, so that an outlier does not remove the
            precision of small errors.
        bit_depth: 8 or 16.
    """
    dtype = np.dtype(f"<u{bit_depth // 8}")
    nan_code = np.iinfo(dtype).max
    low, high = compute_finite_range(values)
    codes = np.subtract(np.moveaxis(values, -1, 0), low, order="C").ravel()
    codes /= (high - low) or 1
    if is_error:
        np.sqrt(codes, out=codes)
    codes *= nan_code - 1
    codes[~np.isfinite(codes)] = nan_code
    deltas = np.diff(np.rint(codes, out=codes).astype(dtype), prepend=dtype.type(0))
    # The default strategy is several times slower on these data, and compresses no better.
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    compressed = compressor.compress(deltas.tobytes()) + compressor.flush()
    return {
        "shape": values.shape,
        "low": low,
        "high": high,
        "offsets": offsets,
        "power": 2 if is_error else 1,
        "nanCode": nan_code,
        "text": base64.b64encode(compressed).decode(),
    }
