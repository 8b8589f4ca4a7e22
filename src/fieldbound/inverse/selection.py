"""The choice of the built-in method's weight and settings, from the measurements alone."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fieldbound.errors import InputError
from fieldbound.inverse.bands import compute_mean_gradient
from fieldbound.inverse.normal_equations import compute_energy
from fieldbound.inverse.operator import LinearOperator
from fieldbound.inverse.operators.cartesian import CartesianSense, CoilOperator
from fieldbound.inverse.reconstructors import (
    TIKHONOV_STEP_COUNT,
    Reconstructor,
    SparseReconstructor,
    TikhonovReconstructor,
    get_normal_operator,
    split_folds,
)
from fieldbound.inverse.solver_settings import (
    PILOT_SETTINGS,
    PILOT_WEIGHT,
    derive_settings,
)
from fieldbound.inverse.weight_search import search_exponent

PILOT_STEP_COUNT = 6
#: The noise level sets the weight if this fraction of the noise lies outside the operator's range.
MIN_REDUNDANT_FRACTION = 0.25
#: Off the Cartesian grid, the noise level comes from this fraction of the samples: the weakest.
WEAK_SAMPLE_FRACTION = 0.8
#: The candidate weights are `INITIAL_WEIGHT * WEIGHT_FACTOR**exponent`.
INITIAL_WEIGHT, WEIGHT_FACTOR, EXPONENT_RANGE = 1e-3, 3.0, (-3, 7)
#: The same for the temporal weight of a series.
INITIAL_TEMPORAL_WEIGHT, TEMPORAL_EXPONENT_RANGE = 3.5, (-3, 2)
#: Above this temporal weight, a series' overall weight falls in proportion to it.
BALANCED_TEMPORAL_WEIGHT, SERIES_ITERATION_FACTOR = 1.3, 1.25
SELECTION_FOLD_COUNT = 2
#: Cross-validation has fewer measurements than the final solve, and favors larger weights.
WEIGHT_CORRECTION = 0.7
#: A lattice folds pixels with nearly equal maps onto each other, which ADMM separates slowly.
LATTICE_ITERATION_FACTOR = 2.5
#: An alias has this fraction of the point spread's peak, this fraction of the field of view away.
MIN_ALIAS_AMPLITUDE, MIN_ALIAS_DISTANCE = 0.4, 0.1


def select_reconstructor(
    measurements: Tensor, operator: LinearOperator, weight: float | None = None
) -> SparseReconstructor:
    """Return our reconstructor, with `weight` chosen from the measurements unless it is given.

    In MRI with redundant measurements, the weight follows from the noise level: held-out lines
    amplify the noise, so cross-validation would choose several times too large a weight. Any other
    weight, and that of a series' differences in time, is chosen by cross-validation.
    """
    normal = get_normal_operator(operator, measurements.device)
    may_be_redundant = isinstance(operator, CoilOperator) and not normal.is_circulant
    step_count = PILOT_STEP_COUNT if may_be_redundant else TIKHONOV_STEP_COUNT
    smoother = TikhonovReconstructor(0.03, step_count)
    magnitudes = smoother(measurements, operator).abs().cpu().numpy()
    scale = max(float(np.quantile(magnitudes, 0.99)), 0.1 * float(magnitudes.max()))
    if not 0 < scale < math.inf:
        raise InputError(f"measurements must be finite and not all zero; got a scale of {scale}")
    initial = SparseReconstructor.from_values([INITIAL_WEIGHT, scale, normal.gain], operator)
    is_series = operator.has_time_axis and not operator.has_independent_frames
    temporal_weight = INITIAL_TEMPORAL_WEIGHT if is_series else 0.0
    derived = None
    if may_be_redundant:
        derived = _derive_reconstructor(initial, measurements, operator, temporal_weight)
    best = derived or initial
    fold_count = 1 if operator.has_time_axis else SELECTION_FOLD_COUNT
    compute_loss = _build_validation_loss(measurements, operator, fold_count)

    def build_reconstructor(exponent: float, temporal_exponent: float = 0) -> SparseReconstructor:
        frame_reconstructor = replace(best, weight=best.weight * WEIGHT_FACTOR**exponent)
        return _couple_frames(
            frame_reconstructor, temporal_weight * WEIGHT_FACTOR**temporal_exponent
        )

    exponent = temporal_exponent = 0.0
    if derived is None and weight is None:
        exponent = math.log(WEIGHT_CORRECTION, WEIGHT_FACTOR) + search_exponent(
            lambda exponent: compute_loss(build_reconstructor(exponent)), *EXPONENT_RANGE
        )
    if is_series:
        temporal_exponent = search_exponent(
            lambda temporal: compute_loss(build_reconstructor(exponent, temporal)),
            *TEMPORAL_EXPONENT_RANGE,
        )
    selected = build_reconstructor(exponent, temporal_exponent)
    return selected if weight is None else replace(selected, weight=weight)


def _couple_frames(
    reconstructor: SparseReconstructor, temporal_weight: float
) -> SparseReconstructor:
    """Return the counterpart for a series, which shifts weight from space to time."""
    if not temporal_weight:
        return reconstructor
    settings = reconstructor.settings
    return replace(
        reconstructor,
        weight=reconstructor.weight / math.hypot(1, temporal_weight / BALANCED_TEMPORAL_WEIGHT),
        settings=replace(
            settings,
            temporal_weight=temporal_weight,
            iteration_count=round(SERIES_ITERATION_FACTOR * settings.iteration_count),
            step_count=1,
        ),
    )


def _build_validation_loss(
    measurements: Tensor, operator: LinearOperator, fold_count: int
) -> Callable[[Reconstructor], float]:
    """Return a function for a method's held-out squared residual on the first folds."""
    get_training_operators = functools.cache(lambda: split_folds(operator)[:fold_count])

    def compute_loss(reconstruct: Reconstructor) -> float:
        return sum(
            compute_energy(
                (operator(reconstruct(measurements, training)) - measurements).cpu()[
                    operator.mask & ~training.mask
                ]
            )
            for training in get_training_operators()
        )

    return compute_loss


def _derive_reconstructor(
    initial: SparseReconstructor,
    measurements: Tensor,
    operator: LinearOperator,
    temporal_weight: float,
) -> SparseReconstructor | None:
    """Return the reconstructor of `derive_settings`, or None without enough redundancy."""
    fit = TikhonovReconstructor(1e-3, PILOT_STEP_COUNT)

    def compute_residual(values: Tensor) -> Tensor:
        return (values - operator(fit(values, operator))).cpu()

    noise_probe = operator.sample_noise(torch.Generator().manual_seed(0))
    probe_residual = compute_residual(noise_probe.to(measurements.device))
    if compute_energy(probe_residual) < MIN_REDUNDANT_FRACTION * int(operator.mask.sum()):
        return None
    pilot = replace(initial, weight=PILOT_WEIGHT, settings=PILOT_SETTINGS)
    image = _couple_frames(pilot, temporal_weight)(measurements, operator)
    predicted = operator(image)
    residual = compute_residual(measurements * operator.mask.to(image.device) - predicted)
    if not isinstance(operator, CartesianSense):
        # Trajectory errors leave a residual far above the noise in the few largest samples.
        powers = predicted.abs().square().sum(0).cpu()
        limit = np.quantile(powers[operator.mask.any(0)].numpy(), WEAK_SAMPLE_FRACTION)
        residual, probe_residual = (r[:, powers <= limit] for r in (residual, probe_residual))
    noise = math.sqrt(compute_energy(residual) / compute_energy(probe_residual) / initial.gain)
    gradient = compute_mean_gradient(image.cpu() / initial.intensity_scale, operator)
    weight, settings = derive_settings(noise / initial.intensity_scale, gradient)
    if has_lattice_aliasing(operator):
        iteration_count = round(LATTICE_ITERATION_FACTOR * settings.iteration_count)
        settings = replace(settings, iteration_count=iteration_count)
    return replace(initial, weight=weight, settings=settings)


def has_lattice_aliasing(operator: LinearOperator) -> bool:
    """Return whether a Cartesian mask folds the image along several axes, as 2 x 2 does."""
    if not isinstance(operator, CartesianSense):
        return False
    shape = operator.spatial_shape
    point_spread = torch.fft.fftn(operator.mask.reshape(-1, *shape).any(0).float()).abs()
    peaks = torch.nonzero(point_spread > MIN_ALIAS_AMPLITUDE * point_spread.max())
    is_displaced = (peaks / torch.tensor(shape) - 0.5).abs() < 0.5 - MIN_ALIAS_DISTANCE
    return bool((is_displaced.sum(1) > 1).any())
