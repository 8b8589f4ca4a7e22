"""The reference that substitutes for the ground truth, and the features that predict its error."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter

from fieldbound.estimation.gap import ROUNDING_TOLERANCE, compute_l2_norm, select_distinct_restarts
from fieldbound.estimation.ladder import Unavailable
from fieldbound.estimation.periodogram import estimate_missing_norm
from fieldbound.estimation.spread import MIN_POINT_COUNT, compute_spread_factors
from fieldbound.estimation.tails import (
    PERIODOGRAM_TAIL,
    TAILS,
    extrapolate_family_tail,
    extrapolate_ladder,
)

#: The fraction of the reference error that is distributed uniformly, so no variance is zero.
UNIFORM_FRACTION = 0.05
#: A better fit has a larger standard deviation. Below this fraction of a smaller model's, the
#: largest model is degenerate.
MIN_STD_FRACTION = 0.5
#: The minimum variance of a restart, as a fraction of the restarts' mean variance.
MIN_VARIANCE_FRACTION = 0.05


@dataclass(frozen=True)
class ReferenceErrorFeatures:
    """The statistics of a ladder from which the reference error is predicted."""

    #: A member of `FAMILY_KINDS`, or else "bands" or "restarts", or else "ladder".
    kind: str
    #: L2 norms: those of that kind, followed by the ladder's.
    extrapolated_errors: list[float]
    #: The squared norm of the sampling error in the mean of the restarts.
    variance: float
    #: d/n of the largest model.
    ratio: float
    axis_count: int
    channel_count: int
    #: Of the difference between the two largest models, relative to what their size allows.
    roughness: float
    #: The L2 norm of the reference without its channels' means.
    centered_norm: float

    def remove_band_readings(self) -> "ReferenceErrorFeatures":
        """Return features of the kind "bands" as those of the kind "restarts"."""
        spread, *_, ladder = self.extrapolated_errors
        return replace(self, kind="restarts", extrapolated_errors=[spread, ladder])


@dataclass(frozen=True)
class Reference:
    """The weighted mean of the largest model's restarts."""

    mean: np.ndarray
    #: (*shape, 1), with a sum of 1: each sample's predicted fraction of the squared error.
    error_distribution: np.ndarray
    features: ReferenceErrorFeatures


def _compute_centered_norm(values: np.ndarray) -> float:
    return compute_l2_norm(values - values.mean(tuple(range(values.ndim - 1)), dtype=float))


def _compute_energy_fractions(difference: np.ndarray) -> np.ndarray:
    return np.square(difference / compute_l2_norm(difference)).sum(-1)


def _compute_roughness(difference: np.ndarray, ratio: float) -> float:
    """Return the relative energy of the finite differences, which is 1 for white noise.

    Training fits low frequencies first, so converged models differ in high ones.
    """
    axis_count = difference.ndim - 1
    energies = [
        (compute_l2_norm(np.diff(difference, axis=axis)) / compute_l2_norm(difference)) ** 2
        for axis in range(axis_count)
    ]
    return sum(energies) / (2 * axis_count) / min(3 * ratio, 1) ** (4 / axis_count)


def _estimate_restart_variances(restarts: Sequence[np.ndarray]) -> np.ndarray:
    """Estimate each restart's squared distance to the population mean, from pairwise distances."""
    count = len(restarts)
    squares = np.zeros((count, count))
    for i, j in itertools.combinations(range(count), 2):
        squares[i, j] = squares[j, i] = compute_l2_norm(restarts[i] - restarts[j]) ** 2
    mean_variance = squares.sum() / (2 * count * (count - 1))
    if count == 2:
        return np.full(2, mean_variance)
    variances = (squares.sum(1) - count * mean_variance) / (count - 2)
    return np.maximum(variances, MIN_VARIANCE_FRACTION * mean_variance)


def average_restarts(restarts: Sequence[np.ndarray], rounding: float) -> tuple[np.ndarray, float]:
    """Return the inverse-variance weighted mean, and its variance."""
    if max(compute_l2_norm(restart - restarts[0]) for restart in restarts) <= rounding:
        return restarts[0], 0.0
    # A restart in a poor local minimum is far from the others, and gets a small weight.
    precisions = 1 / _estimate_restart_variances(restarts)
    variance = float(1 / precisions.sum())
    terms = zip(precisions, restarts, strict=True)
    mean = sum(float(precision * variance) * restart for precision, restart in terms)
    return np.asarray(mean), variance


def build_reference(
    restarts: Sequence[np.ndarray],
    parameter_count: int,
    smaller_models: Iterable[tuple[int, np.ndarray]],
    tail_name: str | None = None,
) -> Reference | Unavailable:
    """Build a ladder's reference, holding one smaller model in memory at a time.

    Args:
        restarts: The (*shape, channels) outputs of the largest model's restarts.
        parameter_count: The largest model's.
        smaller_models: Each other model's parameter count and output, smallest first.
        tail_name: The family's member of `FAMILY_KINDS`, if it has one.
    """
    rounding = ROUNDING_TOLERANCE * compute_l2_norm(restarts[0])
    mean, variance = average_restarts(restarts, rounding)
    centered_norm, ratio = _compute_centered_norm(mean), parameter_count / mean.size
    ratios, distances, model_count = [], [], 0
    distribution: np.ndarray = np.zeros(mean.shape[:-1], np.float32)
    for count, output in smaller_models:
        model_count += 1
        if centered_norm + rounding < MIN_STD_FRACTION * _compute_centered_norm(output):
            return Unavailable("the largest model has collapsed: it is flatter than a smaller one")
        if (distance := compute_l2_norm(output - mean)) > rounding:
            last_difference = output - mean
            ratios.append(count / mean.size)
            distances.append(distance)
            distribution += _compute_energy_fractions(last_difference)
    if not model_count:
        return Unavailable("it needs at least two sizes")
    if centered_norm <= rounding or not distances:
        return Unavailable("the outputs are constant or all the same: exact, or else collapsed")
    distribution /= len(distances)

    kind, errors = "ladder", list[float]()
    if tail_name in TAILS and (tail := extrapolate_family_tail(tail_name, mean, parameter_count)):
        kind, errors = tail
    elif len(restarts) > 1:
        if len(select_distinct_restarts(restarts)) < len(restarts):
            return Unavailable("two restarts of the largest model are identical: vary the seed")
        kind, errors = "restarts", [math.sqrt(variance * len(restarts))]
        if tail_name == PERIODOGRAM_TAIL and (
            norm := estimate_missing_norm(restarts, mean, variance)
        ):
            kind, errors = tail_name, [norm, *errors]
        elif distribution.size >= MIN_POINT_COUNT:
            factors = compute_spread_factors(restarts, mean)
            kind, errors = "bands", [errors[0] * factor for factor in (1, *factors)]
        fractions = sum(_compute_energy_fractions(restart - mean) for restart in restarts)
        distribution = (distribution + fractions / len(restarts)) / 2

    smoothed = gaussian_filter(distribution, 1.0)
    distribution = (1 - UNIFORM_FRACTION) * smoothed + UNIFORM_FRACTION / distribution.size
    features = ReferenceErrorFeatures(
        kind,
        [*errors, extrapolate_ladder(ratios, distances, ratio)],
        variance,
        ratio,
        axis_count=mean.ndim - 1,
        channel_count=mean.shape[-1],
        roughness=_compute_roughness(last_difference, ratios[-1]),
        centered_norm=centered_norm,
    )
    return Reference(mean, distribution[..., None], features)
