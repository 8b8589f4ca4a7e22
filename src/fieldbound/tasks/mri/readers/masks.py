"""A user's sampling mask, matched to stored k-space."""

import math
from typing import Any

import numpy as np
from scipy.ndimage import binary_opening

from fieldbound.data.formats.array import read_cfl_array
from fieldbound.data.formats.registry import get_source_name, read_source, wrap_read_errors
from fieldbound.errors import InputError
from fieldbound.tasks.mri.kspace_data import SourceOrder
from fieldbound.tasks.mri.readers.bart import find_cfl_path

#: Quantized k-space has isolated zeros, so this fraction of nonzero samples counts as complete.
MIN_COMPLETE_FRACTION = 0.99
#: Zero padding is symmetric if its two sides differ by at most this many samples.
MAX_PADDING_ASYMMETRY = 3


def read_mask(source: Any, present: np.ndarray, order: SourceOrder) -> np.ndarray:
    """Read a mask that has k-space's shape or broadcasts to it, such as a flag for each line.

    Of two orientations, the one that agrees better with k-space's own zeros is taken.

    Args:
        source: A path or an array.
        present: The samples that the file holds, in the file's order, with any frames first.
        order: The layout of the file's k-space.
    """
    name, shape = get_source_name(source), present.shape
    if (path := find_cfl_path(source)) is not None and order.is_bart:
        with wrap_read_errors(path):
            stored = read_cfl_array(path)
        if stored.size == math.prod(stored.shape[: len(order.shape)]):
            stored = stored.reshape(stored.shape[: len(order.shape)])
    else:
        stored = read_source(source, default_variable="mask").array
    if stored.dtype.kind not in "biufc" or not np.isfinite(stored).all():
        raise InputError(f"the mask {name} must hold finite numbers; got NaNs or {stored.dtype}")
    mask = stored != 0
    if not mask.any():
        raise InputError(f"the mask {name} is empty")
    # A mask with the axes of the stored k-space, such as BART's pattern, is arranged as that is.
    is_aligned = mask.ndim == len(order.shape) > len(shape)
    if is_aligned and all(n in (1, m) for n, m in zip(mask.shape, order.shape, strict=True)):
        mask = np.broadcast_to(mask, order.shape).ravel()[order.indices].any(0)
    if mask.ndim > len(shape):
        mask = mask.squeeze()
    if mask.ndim > len(shape):  # One copy for each coil.
        mask = mask.any(0 if mask.shape[1:] == shape else -1)
    orientations = [mask, mask[..., None]]
    if order.frame_axis is not None and mask.ndim == 2:  # A flag for each frame and line.
        orientations.insert(1, mask[:, None])
    candidates = [
        np.broadcast_to(candidate, shape)
        for candidate in orientations
        if candidate.ndim <= len(shape)
        and all(n in (1, m) for n, m in zip(candidate.shape[::-1], shape[::-1], strict=False))
    ]
    if not candidates:
        raise InputError(f"the mask {name} has shape {stored.shape}, but k-space has {shape}")
    box = _find_bounding_box(present)

    def compute_agreement(candidate: np.ndarray) -> float:
        return np.count_nonzero((present & candidate)[box]) / max(candidate[box].sum(), 1)

    selected = max(candidates, key=compute_agreement)
    if compute_agreement(selected) < 0.5:
        raise InputError(f"k-space is zero at most samples that the mask {name} calls measured")
    return selected & ~_find_unmeasured_regions(present, order.frame_axis is not None)


def is_fully_sampled(present: np.ndarray) -> bool:
    """Return whether centered k-space is complete, apart from symmetric zero padding."""
    box = _find_bounding_box(present)
    is_symmetric = all(
        abs(side.start - (length - side.stop)) <= MAX_PADDING_ASYMMETRY
        for side, length in zip(box, present.shape, strict=True)
    )
    return is_symmetric and bool(present[box].mean() > MIN_COMPLETE_FRACTION)


def _find_bounding_box(present: np.ndarray) -> tuple[slice, ...]:
    axes = set(range(present.ndim))
    indices = (np.flatnonzero(present.any(tuple(axes - {axis}))) for axis in sorted(axes))
    return tuple(slice(index[0], index[-1] + 1) for index in indices)


def _find_unmeasured_regions(present: np.ndarray, has_frames: bool) -> np.ndarray:
    """Return the empty lines and blocks. An isolated zero may be a measured value."""
    axes = range(has_frames, present.ndim)
    regions = binary_opening(~present, np.ones((1,) * has_frames + (2,) * len(axes), bool))
    for axis in axes:
        regions |= ~present.any(axis, keepdims=True)
    return regions
