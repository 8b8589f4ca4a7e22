"""Calibration of intervals on simulated measurements of known images."""

import itertools
import math
from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from fieldbound.inverse.bootstrap import BootstrapResult
from fieldbound.inverse.calibration import Calibration, Scores
from fieldbound.inverse.intervals import compute_region_spread
from fieldbound.inverse.normal_equations import compute_energy
from fieldbound.inverse.results import compute_error_ratio_db

REGION_COUNT, PIXEL_COUNT = 8, 100
SCORE_KINDS = ("error", "difference", "region", "pixel")


def compute_scores(result: BootstrapResult, truth: Tensor, seed: int = 0) -> dict[str, list[float]]:
    """Return the nonconformity scores of one simulated case, for each of `SCORE_KINDS`."""
    rng, true_errors = np.random.default_rng(seed), {}
    scores: dict[str, list[float]] = {kind: [] for kind in SCORE_KINDS}
    for name, estimate in result.estimates.items():
        error = (estimate.image - truth).abs()
        true_errors[name] = math.sqrt(compute_energy(error))
        miss_db = 20 * math.log10(estimate.l2 / true_errors[name])
        scores["error"].append(abs(miss_db) / estimate.spread_db)
        for _ in range(REGION_COUNT):
            region, fraction = torch.zeros(truth.shape, dtype=torch.bool), 2 ** rng.uniform(-4, -1)
            sizes = [math.ceil(fraction * length) for length in truth.shape]
            starts = rng.integers(np.array(truth.shape) - sizes + 1)
            region[tuple(map(slice, starts, starts + sizes))] = True
            estimated, true = (compute_energy(v[region]) for v in (estimate.error_map, error))
            spread_db = compute_region_spread(estimate.spread_db, math.prod(sizes), truth.numel())
            if estimated > 0 and true > 0:
                scores["region"].append(abs(10 * math.log10(estimated / true)) / spread_db)
        ratios = (error / estimate.error_map)[estimate.error_map > 0].numpy()
        scores["pixel"] += rng.choice(ratios, PIXEL_COUNT).tolist()
    for first, second in itertools.combinations(true_errors, 2):
        if (spread_db := result.difference_spreads_db[first, second]) > 0:
            ratio_db = compute_error_ratio_db(result.estimates[first], result.estimates[second])
            true_ratio_db = 20 * math.log10(true_errors[first] / true_errors[second])
            scores["difference"].append(abs(ratio_db - true_ratio_db) / spread_db)
    return scores


def build_calibration(
    cases: Iterable[Mapping[str, list[float]]], sources: Iterable[str]
) -> Calibration:
    """Pool the results of `compute_scores`. `sources` names the source of each case."""
    by_source: dict[str, dict[str, list[float]]] = {}
    for case, source in zip(cases, sources, strict=True):
        pooled = by_source.setdefault(source, {kind: [] for kind in SCORE_KINDS})
        for kind in SCORE_KINDS:
            pooled[kind] += case[kind]
    scores = {
        kind: Scores.from_sources(pooled[kind] for pooled in by_source.values())
        for kind in SCORE_KINDS
    }
    return Calibration(**scores, sources=tuple(by_source))
