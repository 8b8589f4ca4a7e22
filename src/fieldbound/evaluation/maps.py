"""Metrics of an error map or a confidence band against the true error."""

import numpy as np
from scipy.ndimage import gaussian_filter

#: Scores are taken on a fixed random subset of at most this many samples.
MAX_SAMPLES = 2**18


def compute_edge_map(values: np.ndarray, first_axis: int = 0) -> np.ndarray:
    """Return each channel's smoothed gradient magnitude, a baseline that needs no second model.

    Axes before `first_axis` index separate images.
    """
    axes = tuple(range(first_axis, values.ndim - 1))
    values, edges = values / (np.abs(values).max() or 1), np.zeros_like(values)
    # SciPy's own gradient magnitude smooths along every axis, whatever its `axes` argument.
    for order in np.eye(len(axes), dtype=int):
        edges += gaussian_filter(values, 0.7, order, axes=axes) ** 2
    return gaussian_filter(np.sqrt(edges), 1.5, axes=axes)


def _subsample_values(values: np.ndarray) -> np.ndarray:
    if values.size <= MAX_SAMPLES:
        return values.ravel()
    return values.ravel()[np.random.default_rng(0).integers(values.size, size=MAX_SAMPLES)]


def _compute_ranks(values: np.ndarray) -> np.ndarray:
    """Return centered ranks, with ties averaged. Importing scipy.stats would take 0.5 s."""
    _, position, counts = np.unique(
        _subsample_values(values), return_inverse=True, return_counts=True
    )
    return (counts.cumsum() - counts / 2)[position] - len(position) / 2


def compute_rank_correlations(
    maps: dict[str, np.ndarray], error: np.ndarray
) -> dict[str, float | None]:
    """Return each map's rank correlation with `error`, or None where either is constant."""
    error_ranks, correlations = _compute_ranks(error), {}
    for name, values in maps.items():
        ranks = _compute_ranks(values)
        norm_product = np.linalg.norm(ranks) * np.linalg.norm(error_ranks)
        correlations[name] = float(ranks @ error_ranks / norm_product) if norm_product else None
    return correlations


def compute_band_metrics(band: np.ndarray, error: np.ndarray) -> dict[str, float | None]:
    """Return the coverage of all errors and of the largest 1%, and mean band / mean error."""
    band, error = _subsample_values(band), _subsample_values(error)
    covered, mean_error = error <= band, error.mean(dtype=float)
    return {
        "covered": float(covered.mean()),
        "worst_covered": float(covered[error >= np.quantile(error, 0.99)].mean()),
        "width": float(band.mean(dtype=float) / mean_error) if mean_error else None,
    }
