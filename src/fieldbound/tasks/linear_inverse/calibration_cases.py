"""Conformal scores of inverse problems whose true image is known, and their coverage."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from fieldbound.errors import InputError
from fieldbound.inverse.bootstrap import estimate_errors
from fieldbound.inverse.calibrate import SCORE_KINDS, build_calibration, compute_scores
from fieldbound.inverse.calibration import Calibration, load_default_calibration
from fieldbound.tasks.linear_inverse.images import ImageMapping
from fieldbound.tasks.linear_inverse.methods import resolve_methods
from fieldbound.tasks.linear_inverse.options import MethodOptions
from fieldbound.tasks.linear_inverse.problem import MEASUREMENTS, InverseProblem
from fieldbound.tasks.linear_inverse.task import InverseTask


@dataclass(frozen=True)
class CalibrationCase:
    """The nonconformity scores of one file, for each of `SCORE_KINDS`."""

    source: str
    scores: dict[str, list[float]]
    #: For each method, the uncalibrated standard error of its estimate, in dB.
    spreads_db: list[float]


def score_case(
    source: str,
    task_type: type[InverseTask],
    problem: InverseProblem,
    options: Any,
    method_options: MethodOptions,
    seed: int,
) -> CalibrationCase:
    """Estimate each method's error as `fieldbound estimate` does, and compare it with the truth."""
    arrays, layout, metadata = problem.compute_arrays(), problem.layout, problem.metadata
    truth = problem.compute_truth(arrays, metadata)
    if truth is None or metadata.magnitudes_only:
        raise InputError(f"{problem.name} must determine the true image, including its phase")
    operator = task_type.build_operator(layout, arrays, options)
    methods = resolve_methods(method_options, problem, operator, arrays)
    measurements = torch.from_numpy(arrays[MEASUREMENTS])
    result = estimate_errors(measurements, operator, methods, problem.noise)
    mapping = ImageMapping(layout, metadata.crop)
    # A study reports the error of the output region only.
    result.estimates = {name: mapping.crop_estimate(e) for name, e in result.estimates.items()}
    shape = next(iter(result.estimates.values())).image.shape
    true_image = torch.tensor(layout.from_lattice(truth)).reshape(shape)
    for name, estimate in result.estimates.items():
        if torch.equal(estimate.image, true_image) or not estimate.error_map.any():
            raise InputError(f"method {name!r} has no error on {problem.name}: remove that file")
    spreads_db = [estimate.spread_db for estimate in result.estimates.values()]
    return CalibrationCase(source, compute_scores(result, true_image, seed), spreads_db)


def count_required_scores(level: float) -> int:
    """Return the fewest scores that have a conformal quantile at `level`."""
    return math.ceil(level / (1 - level) - 1e-9)


def fit_calibration(cases: Sequence[CalibrationCase], level: float) -> Calibration:
    """Pool the cases. With too few differences for `level`, those are the default calibration's."""
    sources = [case.source for case in cases]
    calibration = build_calibration([case.scores for case in cases], sources)
    if calibration.difference.count < count_required_scores(level):
        return replace(calibration, difference=load_default_calibration().difference)
    return calibration


def evaluate_coverage(
    cases: Sequence[CalibrationCase], get_calibration: Callable[[str], Calibration], level: float
) -> dict[str, Any]:
    """Return how often the intervals hold, given the calibration for each case's source.

    A score is left out if its calibration has too few cases to give an interval.
    """
    hits: dict[str, list[bool]] = {kind: [] for kind in SCORE_KINDS}
    half_widths_db, errors_db = [], []
    calibrations = {source: get_calibration(source) for source in {case.source for case in cases}}
    for case in cases:
        errors_db += np.multiply(case.scores["error"], case.spreads_db).tolist()
        for kind in SCORE_KINDS:
            quantile = getattr(calibrations[case.source], kind).compute_quantile(level)
            if math.isfinite(quantile):
                hits[kind] += [score <= quantile for score in case.scores[kind]]
                if kind == "error":
                    half_widths_db += [quantile * spread for spread in case.spreads_db]
    return {
        "level": level,
        "covered": {kind: float(np.mean(h)) if h else None for kind, h in hits.items()},
        "counts": {kind: len(h) for kind, h in hits.items()},
        "median_miss_db": float(np.median(errors_db)),
        "median_half_width_db": float(np.median(half_widths_db)) if half_widths_db else None,
    }
