"""Accuracy metrics of a family's estimates, intervals, maps and bands over many signals."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fieldbound.estimation.results import RungResult

#: Maps are scored on the rung nearest to this d/n, excluding the largest.
MAP_RATIO = 0.2


class EvaluatedLadder(NamedTuple):
    """One signal's rungs, from the full ladder and a thinned one."""

    rows: list[RungResult]
    thinned: list[RungResult]


def _compute_error_db(first: float | None, second: float | None) -> float:
    """Return the absolute ratio of two errors in dB, or infinity if either is unavailable."""
    return abs(20 * math.log10(first / second)) if first and second else math.inf


def _get_estimate(row: RungResult, key: str = "l2") -> float | None:
    return getattr(row.estimate, key) if row.estimate else None


def _compute_quantile(values: Iterable[float], level: float = 0.5) -> float | None:
    """Return the quantile, or None if `values` is empty or the quantile is infinite."""
    ordered = sorted(values)
    value = ordered[min(int(level * len(ordered)), len(ordered) - 1)] if ordered else math.inf
    return value if math.isfinite(value) else None


def _compute_mean(values: Iterable[float]) -> float | None:
    value_list = list(values)
    return float(np.mean(value_list)) if value_list else None


def _is_covered(row: RungResult) -> bool:
    estimate = row.estimate
    return bool(estimate and row.actual is not None and estimate.low <= row.actual <= estimate.high)


def _compute_half_width(row: RungResult) -> float:
    return _compute_error_db(_get_estimate(row, "high"), _get_estimate(row))


def compute_metrics(ladders: Sequence[EvaluatedLadder]) -> dict[str, Any]:
    """Return a family's entry of `scorecard.json`.

    Errors are in dB. An unavailable estimate counts as a failure in every metric.
    """
    smaller = [row for ladder in ladders for row in ladder.rows[:-1]]
    largest = [row for ladder in ladders for row in ladder.rows[-1:]]
    map_rows = [
        min(ladder.rows[:-1], key=lambda row: abs(row.ratio - MAP_RATIO))
        for ladder in ladders
        if len(ladder.rows) > 1
    ]
    pairs = [
        (row, thinned_row)
        for ladder in ladders
        for row in ladder.rows
        for thinned_row in ladder.thinned
        if row.size == thinned_row.size
    ]
    errors = [_compute_error_db(_get_estimate(row), row.actual) for row in smaller]
    paper_errors = [_compute_error_db(row.paper_estimate, row.actual) for row in smaller]
    paper_pairs = [(a.paper_estimate, b.paper_estimate) for a, b in pairs]
    metrics = {
        "signals": len(ladders),
        "below_median": _compute_quantile(errors),
        "below_p90": _compute_quantile(errors, 0.9),
        "top_median": _compute_quantile(
            _compute_error_db(_get_estimate(row), row.actual) for row in largest
        ),
        "covered": _compute_mean(map(_is_covered, smaller + largest)),
        "top_covered": _compute_mean(map(_is_covered, largest)),
        "below_half_width": _compute_quantile(map(_compute_half_width, smaller)),
        "top_half_width": _compute_quantile(map(_compute_half_width, largest)),
        "withheld": _compute_mean(row.estimate is None for row in smaller + largest),
        "thinning": _compute_quantile(
            _compute_error_db(_get_estimate(row), _get_estimate(thinned_row))
            for row, thinned_row in pairs
        ),
        "paper_median": _compute_quantile(paper_errors),
        "paper_p90": _compute_quantile(paper_errors, 0.9),
        "paper_thinning": _compute_quantile(
            _compute_error_db(*pair) for pair in paper_pairs if pair[0]
        ),
    }
    for name in ("error_map", "heatmap", "edges"):
        metrics[name] = _compute_quantile(row.spearman.get(name) or 0 for row in map_rows)
    for group, rows in (("below", smaller), ("top", largest)):
        bands = [row.band for row in rows]
        for name in ("covered", "worst_covered"):
            metrics[f"band_{group}_{name}"] = _compute_mean(band.get(name) or 0 for band in bands)
        metrics[f"band_{group}_width"] = _compute_mean(
            width for band in bands if (width := band.get("width"))
        )
    return metrics
