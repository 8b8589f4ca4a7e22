"""Sampling patterns for a simulated acquisition. In a volume the last axis is always read whole."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fieldbound.errors import InputError
from fieldbound.tasks.mri.fourier import compute_kspace_radius

Shape = tuple[int, ...]

#: The fraction of the samples, or of the lines, that goes to a fully sampled center.
CENTER_LINE_FRACTION, CENTER_POINT_FRACTION = 1 / 3, 1 / 8
ACCELERATION_TOLERANCE = 0.02
#: A regular pattern moves by this fraction of its period from one readout or frame to the next.
GOLDEN_FRACTION = (5**0.5 - 1) / 2


def _create_center_box(shape: Shape, count: float) -> np.ndarray:
    """Return a centered box of about `count` samples."""
    side = (count / np.prod(shape)) ** (1 / len(shape))
    box = np.zeros(shape, bool)
    lengths = [max(1, round(side * n)) for n in shape]
    box[np.ix_(*(n // 2 - k // 2 + np.arange(k) for n, k in zip(shape, lengths, strict=True)))] = 1
    return box


def _select_by_priority(priority: np.ndarray, count: int) -> np.ndarray:
    """Select the center, then the samples of highest priority, `count` in total."""
    fraction = CENTER_LINE_FRACTION if priority.ndim == 1 else CENTER_POINT_FRACTION
    ranked = np.where(_create_center_box(priority.shape, fraction * count), np.inf, priority)
    mask = np.zeros(priority.shape, bool)
    mask.flat[np.argsort(-ranked, axis=None, kind="stable")[:count]] = True
    return mask


def _sample_random(shape: Shape, count: int, rng: np.random.Generator) -> np.ndarray:
    return _select_by_priority(rng.random(shape), count)


def _sample_equispaced(
    shape: Shape, count: int, rng: np.random.Generator, offset: float = 0.5
) -> np.ndarray:
    mask = _create_center_box(shape, CENTER_LINE_FRACTION * count)
    outer_indices, remaining_count = np.flatnonzero(~mask), count - int(mask.sum())
    mask.flat[
        outer_indices[
            ((np.arange(remaining_count) + offset) * len(outer_indices) / remaining_count).astype(
                int
            )
        ]
    ] = True
    return mask


def _sample_variable_density(shape: Shape, count: int, rng: np.random.Generator) -> np.ndarray:
    # Gumbel noise on the log of a density draws from it without replacement.
    return _select_by_priority(
        rng.gumbel(size=shape) - 2 * np.log(compute_kspace_radius(shape) + 0.15), count
    )


def _sample_poisson(shape: Shape, count: int, rng: np.random.Generator) -> np.ndarray:
    from sigpy.mri import poisson

    acceleration = np.prod(shape) / count
    center = _create_center_box(shape, CENTER_POINT_FRACTION * count)
    box = (int(center.any(1).sum()), int(center.any(0).sum()))
    seed = int(rng.integers(2**31))
    discs = poisson(shape, acceleration, box, crop_corner=False, seed=seed, tol=acceleration / 10)
    return _select_by_priority(discs.real + rng.random(shape) / 2, count)


def _sample_partial_fourier(shape: Shape, count: int, rng: np.random.Generator) -> np.ndarray:
    if 2 * count <= np.prod(shape):
        raise InputError("partial_fourier needs an acceleration below 2")
    return (np.arange(np.prod(shape)) < count).reshape(shape)


#: Name -> (sampling function, whether it samples whole lines in 2-D too, default acceleration).
PATTERNS: dict[str, tuple[Callable[[Shape, int, np.random.Generator], np.ndarray], bool, float]] = {
    "full": (_sample_random, True, 1),
    "random": (_sample_random, True, 4),
    "equispaced": (_sample_equispaced, True, 4),
    "variable_density": (_sample_variable_density, False, 4),
    "poisson": (_sample_poisson, False, 4),
    "partial_fourier": (_sample_partial_fourier, True, 1.6),
}


def create_sampling_mask(
    pattern: str,
    shape: Shape,
    acceleration: float | None,
    rng: np.random.Generator,
    frame_index: int = 0,
) -> np.ndarray:
    """Create a mask within 2% of `acceleration`. Lines run along the last axis."""
    sample, samples_lines, default = PATTERNS[pattern]
    if sample is _sample_equispaced:
        sample = partial(_sample_equispaced, offset=(0.5 + GOLDEN_FRACTION * frame_index) % 1)
    acceleration = default if acceleration is None else acceleration
    if type(acceleration) not in (int, float) or not 1 <= acceleration <= min(shape) / 2:
        raise InputError(
            f"acceleration must be from 1 to {min(shape) / 2:g} for shape {shape}; "
            f"got {acceleration!r}"
        )
    if pattern == "full" and acceleration != 1:
        raise InputError(f"simulate=full needs acceleration=1; got {acceleration!r}")
    if acceleration == 1:
        return np.ones(shape, bool)
    if not samples_lines and len(shape) == 2:
        return sample(shape, round(np.prod(shape) / acceleration), rng)

    line_count = np.prod(shape[:-1]) / acceleration
    is_within_tolerance = abs(round(line_count) / line_count - 1) < ACCELERATION_TOLERANCE
    line_mask = sample(
        shape[:-1], round(line_count) if is_within_tolerance else int(np.ceil(line_count)), rng
    )
    mask = np.repeat(line_mask[..., None], shape[-1], -1)
    if not is_within_tolerance:  # The outermost line is truncated to meet the tolerance.
        outermost = np.unravel_index(
            np.argmax(compute_kspace_radius(shape[:-1]) * line_mask), line_mask.shape
        )
        mask[outermost][round(line_count % 1 * shape[-1]) :] = False
    return mask
