"""Calibration examples: the features of many short ladders, paired with their true errors."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fieldbound.estimation.estimate import compute_region_fraction
from fieldbound.estimation.gap import ROUNDING_TOLERANCE, compute_l2_norm
from fieldbound.estimation.ladder import Unavailable
from fieldbound.estimation.reference import Reference, ReferenceErrorFeatures, build_reference

#: The sides of a central box, a corner box and another central box, as fractions of the signal's.
BOX_SIDES = (1 / 2, 1 / 4, 1 / 12)


class FittedRung(NamedTuple):
    """A rung's outputs, with the best restart first."""

    parameter_count: int
    restarts: Sequence[np.ndarray]


class Observation(NamedTuple):
    """One rung's error, in a region or over the full signal (infinite `sample_count`)."""

    distance: float
    true_error: float
    is_largest: bool
    region_fraction: float = 1.0
    sample_count: float = math.inf


@dataclass(frozen=True)
class CalibrationExample:
    """One ladder's features, and the errors of its rungs."""

    source: str
    features: ReferenceErrorFeatures
    observations: list[Observation]


def _generate_regions(values: np.ndarray) -> Iterator[np.ndarray]:
    """Yield typical regions of interest: boxes, and the darkest and brightest quartiles."""
    for index, side in enumerate(BOX_SIDES):
        slices = []
        for axis_length in values.shape[:-1]:
            length = max(1, round(side * axis_length))
            start = 0 if index == 1 else (axis_length - length) // 2
            slices.append(slice(start, start + length))
        box = np.zeros(values.shape, bool)
        box[tuple(slices)] = True
        yield box
    brightness = values.mean(-1, keepdims=True)
    low, high = np.quantile(brightness, [0.25, 0.75])
    yield np.broadcast_to(brightness <= low, values.shape)
    yield np.broadcast_to(brightness >= high, values.shape)


def _measure_errors(
    ladder_reference: Reference, outputs: list[np.ndarray], truth: np.ndarray
) -> list[Observation]:
    masks = list(_generate_regions(ladder_reference.mean))
    fractions = [compute_region_fraction(ladder_reference, mask) for mask in masks]
    observations = []
    for output in outputs:
        difference, error = output - ladder_reference.mean, output - truth
        is_largest = output is outputs[-1]
        observations.append(
            Observation(compute_l2_norm(difference), compute_l2_norm(error), is_largest)
        )
        observations += [
            Observation(
                compute_l2_norm(difference[mask]),
                compute_l2_norm(error[mask]),
                is_largest,
                fraction,
                mask.sum(),
            )
            for mask, fraction in zip(masks, fractions, strict=True)
        ]
    # The error of an exact fit is only rounding.
    rounding = ROUNDING_TOLERANCE * compute_l2_norm(truth)
    return [observation for observation in observations if observation.true_error > rounding]


def generate_examples(
    source: str, ladder: Sequence[FittedRung], truth: np.ndarray, tail_name: str | None
) -> Iterator[CalibrationExample]:
    """Yield examples for the sub-ladders that a user might fit.

    Each rung is the largest in turn: above all smaller rungs and above only one, with and without
    its restarts, and with and without the family's `tail_name`.
    """
    for index, (parameter_count, all_restarts) in enumerate(ladder[1:], start=1):
        variants = [(all_restarts, tail_name), (all_restarts, None), (all_restarts[:1], None)]
        for start, stop in {(0, index), (max(index - 2, 0), max(index - 1, 1))}:
            smaller = [(rung.parameter_count, rung.restarts[0]) for rung in ladder[start:stop]]
            outputs, kinds = [output for _, output in smaller] + [all_restarts[0]], set()
            for restarts, tail in variants:
                result = build_reference(restarts, parameter_count, smaller, tail)
                if not isinstance(result, Unavailable) and result.features.kind not in kinds:
                    kinds.add(result.features.kind)
                    observations = _measure_errors(result, outputs, truth)
                    yield CalibrationExample(source, result.features, observations)
                    if result.features.kind == "bands":
                        features = result.features.remove_band_readings()
                        yield CalibrationExample(source, features, observations)
