"""A check of an MRI forward model against the measurements, which names the likely fault.

Measured scans never fit their model exactly, so each test has a threshold on the size of its
effect and not only on its significance.
"""

import itertools
import math

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from fieldbound.inverse.bootstrap import BootstrapResult
from fieldbound.inverse.calibration_region import CalibrationRegion, compute_strides
from fieldbound.inverse.fourier import compute_centered_ifft
from fieldbound.inverse.motion import (
    compare_readouts,
    compute_sample_frequencies,
    hold_out_lines,
    measure_autofocus_gain,
)
from fieldbound.inverse.normal_equations import compute_energy
from fieldbound.inverse.operator import LinearOperator
from fieldbound.inverse.operators.cartesian import CartesianSense, CoilOperator

#: A spike has this multiple of the power of every sample 2 to `SPIKE_REACH` positions away.
MIN_SPIKE_RATIO, SPIKE_REACH = 16.0, 6
#: Spikes matter if their energy is this fraction of the estimated squared error.
MIN_SPIKE_FRACTION = 0.05
#: The center of k-space extends to this frequency, in cycles per pixel.
CENTER_RADIUS = 0.08
#: Misfits in the center, as fractions of the measurements' norm there: the smallest that matters,
#: the largest that is accepted without another finding, and the largest that motion causes.
MIN_MISFIT, MAX_MISFIT, MAX_MOTION_MISFIT = 0.01, 0.1, 0.35
#: Fewer central lines than lie inside this radius do not resolve the aliasing of a lattice.
MIN_CENTER_RADIUS = 3
#: The gain of the lines that fill a lattice's center, or of the whole center, is a fault if it
#: differs from 1 by this much. Clean tuning scans reach 0.02 and 0.11.
MIN_EXTRA_GAIN_DEVIATION, MIN_OVERALL_GAIN_DEVIATION = 0.05, 0.17
#: The gain must also change the measurements by this fraction of the estimated squared error.
MIN_GAIN_FRACTION = 0.25
#: Motion lowers the calibration lines' misfit by this factor. Clean tuning scans reach 1.11.
MIN_TRANSLATION_GAIN = 1.4
#: Folding puts most of the misfit in two opposite margins. By each margin's fraction of the image,
#: this is their smallest share.
MIN_EDGE_SHARES = {0.2: 0.8, 0.33: 0.92}
#: Motion is this number and this fraction of displaced readouts, or this autofocus gain.
MIN_DISPLACED_COUNT, MIN_DISPLACED_FRACTION, MIN_AUTOFOCUS_GAIN = 2, 0.05, 0.015
#: This fraction of the readouts without a prediction may fit one of the translations by chance.
CHANCE_FRACTION = 0.05
#: Ghosting is this number and this fraction of readouts with a phase offset.
MIN_OFFSET_COUNT, MIN_OFFSET_FRACTION = 5, 0.25
MOTION_CAUSE = "the subject probably moved during the scan"
GHOST_CAUSE = f"{MOTION_CAUSE}, or the phase varies from shot to shot"
TRAJECTORY_CAUSE = ", or the trajectory is wrong, out of order, or has weighted samples"


def find_model_fault(
    measurements: Tensor, operator: LinearOperator, result: BootstrapResult
) -> str | None:
    """Return why the forward model does not explain an MRI scan, or None if no test objects.

    Args:
        measurements: Zero where they are unmeasured.
        operator: The forward model. Only one of MRI is checked.
        result: The bootstrap of these measurements.
    """
    if not isinstance(operator, CoilOperator):
        return None
    if (factor := _compute_lattice_factor(operator)) > len(operator.mask):
        return (
            f"the sampling is a lattice that folds {factor} pixels onto each other, which "
            f"{len(operator.mask)} coil(s) cannot separate; it needs at least "
            f"{2 * MIN_CENTER_RADIUS} fully sampled central lines"
        )
    frequencies = compute_sample_frequencies(operator)
    is_cartesian = isinstance(operator, CartesianSense)
    window = torch.exp(-(frequencies / CENTER_RADIUS).square().sum(-1)) * operator.mask
    residual = window * (measurements - operator(result.image))
    excess = compute_energy(residual) - result.noise.std**2 * compute_energy(window)
    misfit = math.sqrt(max(excess, 0) / (compute_energy(window * measurements) or math.inf))
    error_energy = result.reconstructor.gain * result.l2**2
    fault = _find_spikes(measurements, operator, frequencies, error_energy)
    if not fault and misfit > MIN_MISFIT:
        fault = _find_folding(residual, operator)
    fault = fault or _find_calibration_fault(measurements, operator, error_energy)
    # Spokes and spirals overlap in the center, so their motion must show there too.
    if not fault and (is_cartesian or misfit > MIN_MISFIT) and misfit < MAX_MOTION_MISFIT:
        fault = _find_motion(measurements, operator, frequencies, result)
    if not fault and misfit > MAX_MISFIT:
        cause = "the coil maps" if is_cartesian else "the trajectory or maps"
        fault = (
            f"no image explains {misfit:.0%} of the signal in the center of k-space, so {cause} "
            "are probably wrong; check their orientation and the order of their axes and coils"
        )
    return fault and f"the forward model does not fit the measurements: {fault}"


def _compute_lattice_factor(operator: CoilOperator) -> int:
    """Return the product of the strides along the axes whose center is not fully sampled."""
    if not isinstance(operator, CartesianSense):
        return 1
    indices = torch.nonzero(operator.mask.reshape(-1, *operator.spatial_shape).any(0)).numpy()
    factor = 1
    for axis_indices, length in zip(indices.T, operator.spatial_shape, strict=True):
        offsets = np.unique(axis_indices) - length // 2
        is_central = (offsets >= -MIN_CENTER_RADIUS) & (offsets < MIN_CENTER_RADIUS)
        if is_central.sum() < min(2 * MIN_CENTER_RADIUS, length):
            factor *= int(compute_strides(offsets[~is_central, None])[0])
    return factor


def _find_calibration_fault(
    measurements: Tensor, operator: CoilOperator, error_energy: float
) -> str | None:
    """Look for lines that disagree in the center of a 2-D scan, or of its strongest slice."""
    is_series = operator.has_time_axis and not operator.has_independent_frames
    if is_series or not isinstance(operator, CartesianSense) or len(operator.spatial_shape) != 2:
        return None
    slices = measurements.reshape(len(measurements), -1, *operator.spatial_shape)
    energies = slices.abs().double().square().sum((0, 2, 3))
    index, masks = energies.argmax(), operator.mask.any(0).reshape(slices.shape[1:])
    region = CalibrationRegion(slices[:, index].numpy(), masks[index].numpy())
    if not region.is_testable:
        return None
    if region.measure_translation_gain() > MIN_TRANSLATION_GAIN:
        return f"two calibration lines agree better after a translation, so {GHOST_CAUSE}"
    min_energy = MIN_GAIN_FRACTION * error_energy * float(energies.max() / energies.sum())
    for (gain, added_energy), min_deviation in (
        (region.estimate_extra_gain(), MIN_EXTRA_GAIN_DEVIATION),
        (region.estimate_overall_gain(), MIN_OVERALL_GAIN_DEVIATION),
    ):
        if abs(gain - 1) > min_deviation and added_energy > min_energy:
            return (
                f"the calibration lines have about {abs(gain):.2f} times the gain of the imaging "
                f"lines and a phase of {np.angle(gain):z.2f} radians, so they are probably "
                "from a separate scan; give that as calibration_scan=, and remove them from data="
            )
    return None


def _find_spikes(
    measurements: Tensor, operator: CoilOperator, frequencies: Tensor, error_energy: float
) -> str | None:
    """Look for samples that are far larger than all of their neighbors."""
    power, is_measured = measurements.abs().square().sum(0).numpy(), operator.mask.any(0).numpy()
    is_cartesian = isinstance(operator, CartesianSense)
    axes = operator.spatial_axes if is_cartesian else (-1,)
    footprint = np.abs(np.arange(-SPIKE_REACH, SPIKE_REACH + 1)) > 1
    neighbors, counts = np.zeros_like(power), np.zeros(power.shape, np.int8)
    for axis in axes:
        maxima = ndimage.maximum_filter(power, footprint=footprint, mode="constant", axes=[axis])
        np.maximum(neighbors, maxima, out=neighbors)
        counts += ndimage.correlate1d(is_measured.view(np.int8), footprint, axis, mode="constant")
    if is_cartesian:  # A periodic pattern in the image has a peak at the opposite frequency too.
        shifts = [1 - power.shape[axis] % 2 for axis in axes]
        neighbors = np.maximum(neighbors, np.roll(np.flip(power, axes), shifts, axes))
    is_outer = frequencies.norm(dim=-1).numpy() > CENTER_RADIUS / 2
    power *= is_outer & (counts >= footprint.sum()) & (power > MIN_SPIKE_RATIO * neighbors)
    if not power.sum(dtype=float) > MIN_SPIKE_FRACTION * error_energy:
        return None
    index = tuple(map(int, np.unravel_index(power.argmax(), power.shape)))
    return (
        f"k-space probably has spikes, since {np.count_nonzero(power)} of its samples are far "
        f"larger than their neighbors; the largest is at index {index} of a coil's centered "
        "k-space, and mask= can exclude them"
    )


def _find_folding(residual: Tensor, operator: CoilOperator) -> str | None:
    """Look for a low-frequency `residual` that lies at two opposite edges of the image."""
    has_one_set = operator.maps is not None and operator.channel_axis is None
    if not (has_one_set and isinstance(operator, CartesianSense)):
        return None
    energy = compute_centered_ifft(residual, operator.spatial_axes).abs().square().sum(0)
    for fraction, axis in itertools.product(MIN_EDGE_SHARES, operator.spatial_axes):
        length = energy.shape[axis]
        margin = math.floor(fraction * length)
        share = 1 - float(energy.narrow(axis, margin, length - 2 * margin).sum() / energy.sum())
        if share > MIN_EDGE_SHARES[fraction]:
            return (
                f"{share:.0%} of the misfit lies at two opposite edges, so the field of view is "
                "probably folded, which needs two sets of coil maps (map_sets=2)"
            )
    return None


def _find_motion(
    measurements: Tensor, operator: CoilOperator, frequencies: Tensor, result: BootstrapResult
) -> str | None:
    if operator.has_time_axis and not operator.has_independent_frames:
        return None  # Motion is the signal of a time series.
    folds = list(zip(result.training_operators, result.fold_images, strict=True))
    is_cartesian = isinstance(operator, CartesianSense)
    axes = operator.spatial_axes if is_cartesian else (-1,)
    training_mask = folds[0][0].mask
    splits_lines = all(
        (training_mask.any(axis) & (operator.mask & ~training_mask).any(axis)).any()
        for axis in axes
    )
    for axis in axes:
        if splits_lines:  # A sample's prediction would share the motion of the rest of its line.
            trainings = hold_out_lines(operator, frequencies, axis)
            folds = [(t, result.reconstructor(measurements, t)) for t in trainings]
        products = torch.zeros(measurements.shape[1:], dtype=measurements.dtype)
        for training, image in folds:
            products += (operator(image).conj() * measurements * ~training.mask).sum(0)
        unpredictable_count, count, displaced_count, offset_count = compare_readouts(
            products.movedim(axis, -1), frequencies.movedim(axis - 1, -2)
        )
        excess_count = displaced_count - CHANCE_FRACTION * unpredictable_count
        if excess_count > max(MIN_DISPLACED_COUNT - 1, MIN_DISPLACED_FRACTION * count):
            return (
                f"{displaced_count} of {count} held-out readouts fit a translated image better, "
                f"so {MOTION_CAUSE}{'' if is_cartesian else TRAJECTORY_CAUSE}"
            )
        if is_cartesian and offset_count >= max(MIN_OFFSET_COUNT, MIN_OFFSET_FRACTION * count):
            return (
                f"{offset_count} of {count} held-out readouts differ in phase from their "
                f"predictions, so {GHOST_CAUSE}"
            )
    if is_cartesian and len(operator.spatial_shape) == 2:
        gain = measure_autofocus_gain(measurements, operator, result.image, result.reconstructor)
        if gain > MIN_AUTOFOCUS_GAIN:
            return f"translating one part of k-space makes the image sharper, so {MOTION_CAUSE}"
    return None
