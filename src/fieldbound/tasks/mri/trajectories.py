"""Trajectories for a simulated scan, as (frames, readouts, samples, 2) in cycles per field of view.

The acceleration is the number of pixels per unit length of the trajectory, as for Cartesian lines.
"""

import math

import numpy as np
import scipy  # `scipy.optimize` is slow to import, and loads on first use.

from fieldbound.errors import InputError
from fieldbound.tasks.mri.sampling import ACCELERATION_TOLERANCE, GOLDEN_FRACTION

DEFAULT_ACCELERATION = 4.0
#: Samples per unit length of a readout.
READOUT_OVERSAMPLING = 2
MIN_READOUT_COUNT, MAX_INTERLEAVE_COUNT = 4, 16
#: A spiral's turns are this far apart at the center, and further by this power of the radius.
CENTER_GAP, GAP_EXPONENT = 0.6, 1.5
SPIRAL_POINT_COUNT = 4096


def _create_radial_readouts(length: int, path_length: float, frame_count: int) -> np.ndarray:
    """Return golden-angle spokes as complex numbers, for a square image of `length`."""
    spoke_count = path_length / length
    is_within_tolerance = abs(round(spoke_count) / spoke_count - 1) < ACCELERATION_TOLERANCE / 2
    spoke_count = round(spoke_count) if is_within_tolerance else math.ceil(spoke_count)
    angles = np.pi * GOLDEN_FRACTION * np.arange(frame_count * spoke_count)
    radii = np.arange(READOUT_OVERSAMPLING * length) / READOUT_OVERSAMPLING - length / 2
    return np.exp(1j * angles).reshape(frame_count, -1, 1) * radii


def _create_spiral_readouts(length: int, path_length: float, frame_count: int) -> np.ndarray:
    """Return variable-density interleaves, which rotate from frame to frame."""
    count = min(math.ceil(path_length / length), MAX_INTERLEAVE_COUNT)
    radii = np.linspace(0, length / 2, SPIRAL_POINT_COUNT)

    def trace_interleave(outer_gap: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the points at `radii`, and the arc length up to each."""
        gaps = CENTER_GAP + outer_gap * (2 * radii / length) ** GAP_EXPONENT
        points = radii * np.exp(2j * np.pi * np.cumsum(radii[1] / (count * gaps)))
        return points, np.cumsum(np.abs(np.diff(points, prepend=0)))

    arc_length = path_length / count
    outer_gap = scipy.optimize.brentq(lambda gap: trace_interleave(gap)[1][-1] - arc_length, 0, 1e6)
    points, arcs = trace_interleave(outer_gap)
    sample_arcs = np.linspace(0, arcs[-1], round(READOUT_OVERSAMPLING * arc_length))
    turns = np.add.outer(GOLDEN_FRACTION * np.arange(frame_count), np.arange(count))
    rotations = np.exp(2j * np.pi * turns / count)
    return rotations[..., None] * np.interp(sample_arcs, arcs, points)


TRAJECTORIES = {"radial": _create_radial_readouts, "spiral": _create_spiral_readouts}


def create_trajectory(
    pattern: str, shape: tuple[int, ...], acceleration: float | None, frame_count: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Return the trajectory, and the mask that cuts its readouts to within 2% of `acceleration`."""
    acceleration = DEFAULT_ACCELERATION if acceleration is None else acceleration
    if len(shape) != 2:
        raise InputError(
            f"simulate={pattern} needs an image of two axes; got shape {shape}: "
            "choose a slice with slice=, or name a time axis, as in axes=tyx"
        )
    if not 1 <= acceleration <= min(shape) / MIN_READOUT_COUNT:
        raise InputError(
            f"acceleration must be from 1 to {min(shape) / MIN_READOUT_COUNT:g} for "
            f"simulate={pattern} and shape {shape}; got {acceleration!r}"
        )
    length, path_length = max(shape), math.prod(shape) / acceleration
    # The readouts of a square image are compressed along a shorter axis, which shortens them.
    angles = np.linspace(0, np.pi, 180, endpoint=False)
    shortening = np.hypot(shape[0] * np.cos(angles), shape[1] * np.sin(angles)).mean() / length
    points = TRAJECTORIES[pattern](length, path_length / shortening, frame_count)
    trajectory = np.stack([points.real, points.imag], -1) * np.divide(shape, length)
    steps = np.linalg.norm(np.gradient(trajectory, axis=-2), axis=-1)
    travelled = steps.reshape(frame_count, -1).cumsum(1).reshape(steps.shape)
    return trajectory.astype(np.float32), travelled <= (
        1 + ACCELERATION_TOLERANCE / 2
    ) * path_length
