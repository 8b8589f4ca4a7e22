"""The structural similarity index (SSIM) of a prediction and the ground truth."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.ndimage import maximum_filter
from skimage.metrics import structural_similarity

#: The side of the uniform window: scikit-image's default, which fastMRI also uses.
WINDOW_SIDE = 7
#: The approximate number of samples that are filtered at once, which limits the memory.
CHUNK_SAMPLE_COUNT = 2**18
#: An offset is clipped to this many peaks. SSIM's luminance term is then 1, and a larger offset
#: would only cancel digits of the variances.
MAX_OFFSET = 1e3


def _iterate_chunks(shape: tuple[int, ...]) -> Iterator[slice]:
    """Yield overlapping ranges of the first axis, such that each window lies in exactly one."""
    step = max(CHUNK_SAMPLE_COUNT // math.prod(shape[1:]), 2 * WINDOW_SIDE)
    for start in range(0, shape[0] - WINDOW_SIDE + 1, step):
        yield slice(start, start + step + WINDOW_SIDE - 1)


def _compute_window_scores(prediction: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return the SSIM of each window that holds no NaN of `truth`, for a peak of 1."""
    interior = (slice(WINDOW_SIDE // 2, -(WINDOW_SIDE // 2)),) * truth.ndim
    is_unknown = np.isnan(truth)
    _, scores = structural_similarity(
        prediction,
        np.where(is_unknown, prediction, truth),
        win_size=WINDOW_SIDE,
        data_range=1,
        full=True,
    )
    if is_unknown.any():
        return scores[interior][~maximum_filter(is_unknown, WINDOW_SIDE)[interior]]
    return scores[interior]


def compute_ssim(
    prediction: np.ndarray,
    truth: np.ndarray,
    peak: float,
    frame_axis: int | None = None,
    offsets: list[float] | None = None,
) -> float | None:
    """Return the mean SSIM over all windows and channels, or None if there is no window.

    No window extends along `frame_axis`, or along an axis shorter than `WINDOW_SIDE`.

    Args:
        prediction: Real values of shape (*lattice, channels).
        truth: The same, with NaN where it is unknown.
        peak: SSIM's dynamic range.
        frame_axis: The axis that lists views or frames, if there is one.
        offsets: For each channel, the value that was subtracted from both arrays.
    """
    *lattice, channel_count = truth.shape
    window_axes = [a for a, n in enumerate(lattice) if n >= WINDOW_SIDE and a != frame_axis]
    if not window_axes:
        return None
    window_axes.sort(key=lambda axis: -lattice[axis])  # chunks divide the longest axis
    last_axes = range(-len(window_axes), 0)
    prediction, truth = (np.moveaxis(a, window_axes, last_axes) for a in (prediction, truth))
    shifts = np.clip(np.divide(offsets or [0] * channel_count, peak), -MAX_OFFSET, MAX_OFFSET)
    total, window_count = 0.0, 0
    for index in np.ndindex(truth.shape[: -len(window_axes)]):
        for chunk in _iterate_chunks(truth[index].shape):
            scores = _compute_window_scores(
                *(
                    a[index][chunk] / np.float64(peak) + shifts[index[-1]]
                    for a in (prediction, truth)
                )
            )
            total, window_count = total + float(scores.sum()), window_count + scores.size
    return total / window_count if window_count else None
