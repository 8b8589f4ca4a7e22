"""The error inside holes, which no held-out measurement resembles.

The holes are moved over the measured part of the image and filled by interpolation. The error of
such a fill is nearly proportional to its gradient energy, which is known for the real holes too.
"""

import math

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from fieldbound.inverse.bands import compute_edge_energy
from fieldbound.inverse.differences import to_planes
from fieldbound.inverse.matching import TINY, compute_correlations
from fieldbound.inverse.normal_equations import compute_energy, interpolate_inverse_distance
from fieldbound.inverse.operator import LinearOperator
from fieldbound.inverse.simulation import Reconstruction, Simulation

#: A hole is filled from this many pixels around it, so that distant content does not leak in.
RING_WIDTH = 3
SHIFT_COUNT, CANDIDATE_COUNT = 32, 96
#: The largest shift, as a multiple of the holes' radius.
SHIFT_FACTOR = 4.0
#: A shift is used if measured content covers a high fraction of the holes, with a limit in this
#: range. If no shift does, the standard error is so large that the estimate is withheld.
MEASURED_FRACTION_RANGE, UNKNOWN_SPREAD_DB = (0.2, 0.6), 10.0
#: Errors and gradient energies have this fraction of their mean added, since they may be zero.
FLOOR_FRACTION = 3e-3
#: A shift has half the weight if its gradient energy differs from the real one by this many dB.
SIMILARITY_DB = 2.0
#: The squared standard error is a constant in dB^2, plus a multiple of the shifts' variance.
MIN_VARIANCE, VARIANCE_FACTOR = 1.2, 0.9
#: The typical correlation of a method's difference from the fill with the fill's error. The few
#: simulated scans give it imprecisely, so the mean of both values is used, with this std.
TYPICAL_CORRELATION, HOLE_CORRELATION_STD = -0.2, 0.25


class HoleModel:
    """The error of the interpolating fill, from which that of any method follows.

    Attributes:
        fill_error: The fill's estimated squared error in `simulation.unobserved_region`.
        spread_db: Its standard error.
    """

    def __init__(self, simulation: Simulation) -> None:
        self._operator, self._holes = simulation.operator, simulation.unobserved_region
        ring = ndimage.maximum_filter(
            self._holes.numpy(), 2 * RING_WIDTH + 1, axes=self._operator.spatial_axes
        )
        self._weights = (torch.from_numpy(ring) & ~self._holes).float()
        self._truths = [scan.truth for scan in simulation.scans if scan.truth is not None]
        fills = [self._fill_holes(result.image) for result in simulation.references]
        self.fill_error, self.spread_db = self._estimate_fill_error(fills[0])
        self._fills = [fill[self._holes] for fill in fills]

    def estimate_error(self, results: list[Reconstruction]) -> tuple[float, float]:
        """Return a method's squared error in the holes, and its squared distance to the fill."""
        (real, *simulated), correlations = (r.image[self._holes] for r in results), []
        for values, fill, image in zip(simulated, self._fills[1:], self._truths, strict=True):
            truth = image[self._holes]
            energies = [compute_energy(v) for v in (values - truth, fill - truth, values - fill)]
            correlations.append(compute_correlations(*np.array(energies)))
        correlation = math.tanh((float(np.mean(correlations)) + TYPICAL_CORRELATION) / 2)
        distance = compute_energy(real - self._fills[0])
        cross_term = 2 * correlation * math.sqrt(self.fill_error * distance)
        return self.fill_error + distance + cross_term, distance

    def _fill_holes(self, image: Tensor) -> Tensor:
        weights = self._weights
        interpolated = interpolate_inverse_distance(image * weights, weights, self._operator)
        return torch.where(self._holes, interpolated, image)

    def _estimate_fill_error(self, real: Tensor) -> tuple[float, float]:
        operator, holes, rows = self._operator, self._holes, []

        def compute_activity(image: Tensor) -> float:
            return float(compute_edge_energy(image, operator)[holes].mean())

        shifts = _sample_shifts(holes, operator)
        if not len(shifts):  # as when a whole channel or frame is missing
            return int(holes.sum()) * compute_energy(real) / real.numel(), UNKNOWN_SPREAD_DB
        for shift in shifts:
            truth = _shift_image(real, shift, operator)
            fill, is_known = self._fill_holes(truth), holes & ~_shift_image(holes, shift, operator)
            error = compute_energy((fill - truth)[is_known]) / int(is_known.sum())
            rows.append((error, compute_activity(fill)))
        floors = FLOOR_FRACTION * np.mean(rows, 0) + TINY
        errors_db, activities_db = 10 * np.log10(np.array(rows) + floors).T
        activity_db = 10 * math.log10(compute_activity(real) + floors[1])
        weights = 1 / (1 + ((activities_db - activity_db) / SIMILARITY_DB) ** 2)
        ratio_db = np.average(errors_db - activities_db, weights=weights)
        variance = np.average((errors_db - activities_db - ratio_db) ** 2, weights=weights)
        fill_error = int(holes.sum()) * 10 ** float((activity_db + ratio_db) / 10)
        return fill_error, math.sqrt(MIN_VARIANCE + VARIANCE_FACTOR * variance)


def _sample_shifts(holes: Tensor, operator: LinearOperator) -> np.ndarray:
    """Return random shifts along the spatial axes that move measured content into the holes."""
    plane = to_planes(holes.float(), operator.channel_axis).amax(0).numpy()
    depths = ndimage.distance_transform_edt(plane)
    max_shift = math.ceil(SHIFT_FACTOR * depths.max())
    shifts = np.random.default_rng(0).integers(
        -max_shift, max_shift + 1, (CANDIDATE_COUNT, len(operator.spatial_axes))
    )
    counts = np.array([int((holes & ~_shift_image(holes, s, operator)).sum()) for s in shifts])
    fractions = counts / int(holes.sum())
    min_fraction = np.clip(np.quantile(fractions, 2 / 3), *MEASURED_FRACTION_RANGE)
    return shifts[fractions >= min_fraction][:SHIFT_COUNT]


def _shift_image(image: Tensor, shift: np.ndarray, operator: LinearOperator) -> Tensor:
    """Translate `image` by whole pixels, reflecting it at its boundary."""
    for axis, offset in zip(operator.spatial_axes, shift.tolist(), strict=True):
        length = image.shape[axis]
        indices = (torch.arange(length) + offset) % (2 * length)
        image = image.index_select(axis, torch.minimum(indices, 2 * length - 1 - indices))
    return image
