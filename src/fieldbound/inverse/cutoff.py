"""Super-resolution of an image that may hold nothing beyond the measurements' cutoff.

Detail beyond the cutoff is aliased to just below it. A spectrum that falls off there instead is
evidence that the truth was itself interpolated, or is limited by its optics.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage
from scipy.fft import dctn
from torch import Tensor

from fieldbound.inverse.matching import TINY
from fieldbound.inverse.normal_equations import compute_energy
from fieldbound.inverse.operators.downsampling import Downsampling
from fieldbound.inverse.results import ErrorEstimate
from fieldbound.inverse.simulation import Simulation

#: The bands that are compared, as fractions of the measurements' Nyquist frequency.
MIDDLE_BAND, HIGH_BAND = (0.5, 0.75), (0.8, 1.0)
#: The truth may be smooth if the high band lies this far below a power law of exponent -2.
MIN_ROLL_OFF_DB = 2.0
#: The error falls by this fraction of the dB by which the roll-off exceeds the simulated one.
ROLL_OFF_SENSITIVITY = 0.9
#: Another smooth truth may lie at this fraction of an image's distance from the spline.
MIN_DISTANCE_FRACTION = 0.45
MIN_AXIS_LENGTH, INTERPOLATION_STEP_COUNT = 8, 3


def analyze_cutoff(simulation: Simulation) -> tuple[float, Tensor | None]:
    """Return a factor for our squared error, and the smooth truth if the data allow one."""
    operator, noise = simulation.operator, simulation.noise
    if not isinstance(operator, Downsampling) or operator.factor == 1:
        return 1.0, None
    if min(operator.spatial_shape) < MIN_AXIS_LENGTH * operator.factor:
        return 1.0, None
    unmasked = Downsampling(operator.shape, operator.factor, channel_axis=operator.channel_axis)
    predicted = unmasked(simulation.references[0].image)
    measured = torch.where(operator.mask, simulation.scans[0].measurements, predicted)
    roll_off_db = _compute_roll_off(measured, unmasked, 0.0, noise.low**2)
    if roll_off_db < MIN_ROLL_OFF_DB:
        return 1.0, None
    simulated_db = np.mean(
        [
            _compute_roll_off(unmasked(scan.truth), unmasked, noise.std**2, noise.low**2)
            for scan in simulation.scans
            if scan.truth is not None
        ]
    )
    factor = 10 ** (-ROLL_OFF_SENSITIVITY * max(roll_off_db - float(simulated_db), 0) / 10)
    return factor, _interpolate_measurements(measured, unmasked)


def allow_smooth_truth(estimate: ErrorEstimate, truth: Tensor) -> ErrorEstimate:
    """Move `estimate` halfway in dB to its image's distance from `truth`, if that is lower."""
    distance = min(math.sqrt(compute_energy(estimate.image - truth)), estimate.l2)
    factor = math.sqrt(max(distance / estimate.l2, MIN_DISTANCE_FRACTION**2))
    return replace(
        estimate,
        error_map=factor * estimate.error_map,
        alternative_l2s=(MIN_DISTANCE_FRACTION * distance, estimate.l2),
    )


def _compute_roll_off(
    values: Tensor, operator: Downsampling, added_variance: float, removed_variance: float
) -> float:
    """Return the middle band's power over the high one's in dB, each times its frequency^2."""
    axes = operator.spatial_axes
    powers = dctn(values.numpy(), axes=axes, norm="ortho") ** 2 + added_variance
    indices = np.indices(values.shape, sparse=True)
    frequencies = np.stack(
        np.broadcast_arrays(powers, *(indices[a] / values.shape[a] for a in axes))
    )[1:]
    weights, extents, levels = np.square(frequencies).sum(0), frequencies.max(0), []
    for start, stop in MIDDLE_BAND, HIGH_BAND:
        is_used = (extents >= start) & (extents < stop)
        removed = removed_variance * weights[is_used].mean()
        levels.append(max((powers * weights)[is_used].mean() - removed, removed / 3) + TINY)
    return 10 * math.log10(levels[0] / levels[1])


def _interpolate_measurements(measurements: Tensor, operator: Downsampling) -> Tensor:
    """Return the cubic spline whose block means are `measurements`."""
    zoom, image = np.divide(operator.shape, measurements.shape), torch.zeros(operator.shape)
    for _ in range(INTERPOLATION_STEP_COUNT):
        residual = (measurements - operator(image)).numpy()
        image += torch.from_numpy(ndimage.zoom(residual, zoom, mode="reflect", grid_mode=True))
    return image
