"""The detector coordinate of the rotation axis, from the sinogram."""

import math

import numpy as np

#: The object is truncated if an end of the detector reaches this fraction of the largest value.
MAX_EDGE_LEVEL = 0.1
#: The end of the detector is this fraction of its width.
EDGE_FRACTION = 0.02
#: An estimate this close to the middle of the detector, in pixels, counts as centered.
MIN_TOLERANCE = 0.2
#: Two views count as opposite if their angles differ from half a turn by at most this.
MAX_OPPOSITE_GAP = math.radians(2.5)


def find_center(sinogram: np.ndarray, angles: np.ndarray) -> tuple[float, bool]:
    """Return the rotation axis's detector coordinate, and whether the data determined it.

    Unless the data shows otherwise, it is the middle of the D detectors: (D - 1) / 2, or
    scikit-image's D // 2 if that fits better.

    Args:
        sinogram: (views, slices, detectors) line integrals, with NaN where unmeasured.
        angles: (views,) in radians.
    """
    count = sinogram.shape[-1]
    averages = np.ma.masked_invalid(sinogram).mean(1, dtype=np.float64)
    is_usable = averages.count(1) > count / 2
    if is_usable.sum() < 4:
        return (count - 1) / 2, False
    views = np.array([_interpolate_missing(view) for view in averages[is_usable]])
    angles, width = angles[is_usable], math.ceil(EDGE_FRACTION * count)
    edges = np.stack([views[:, :width].mean(1), views[:, -width:].mean(1)])
    background = edges.mean(1).min()
    is_truncated = np.quantile(edges, 0.8, axis=1).max() > MAX_EDGE_LEVEL * views.max()
    center, tolerance = _fit_centroids(views if is_truncated else views - background, angles)
    middle = min((count - 1) / 2, count // 2, key=lambda candidate: abs(candidate - center))
    if is_truncated:
        center, tolerance = _match_opposite_views(views, angles)
    if not (0 <= center <= count - 1 and tolerance < count / 16):
        return float(middle), False
    is_centered = abs(center - middle) <= max(tolerance, MIN_TOLERANCE)
    return float(middle if is_centered else round(center, 2)), True


def _interpolate_missing(view: np.ma.MaskedArray) -> np.ndarray:
    indices = np.arange(len(view))
    return np.interp(indices, indices[~np.ma.getmaskarray(view)], view.compressed())


def _fit_centroids(views: np.ndarray, angles: np.ndarray) -> tuple[float, float]:
    """Fit `center + a cos + b sin` to the views' centroids. Return it and 4 standard errors."""
    masses = views.sum(1)
    design = np.column_stack([np.ones_like(angles), np.cos(angles), np.sin(angles)])
    if not (masses > 0).all() or np.linalg.matrix_rank(design) < 3:
        return math.nan, math.inf
    centroids, inverse = views @ np.arange(views.shape[1]) / masses, np.linalg.pinv(design)
    coefficients = inverse @ centroids
    std = np.linalg.norm(centroids - design @ coefficients) / math.sqrt(len(angles) - 3)
    return float(coefficients[0]), float(4 * std * np.linalg.norm(inverse[0]))


def _match_opposite_views(views: np.ndarray, angles: np.ndarray) -> tuple[float, float]:
    """Return the axis about which the two most opposite views are mirrored, and its tolerance."""
    gaps = np.abs((angles[:, None] - angles) % (2 * math.pi) - math.pi)
    first, second = np.unravel_index(gaps.argmin(), gaps.shape)
    if gaps.min() > MAX_OPPOSITE_GAP:
        return math.nan, math.inf
    count = views.shape[1]
    detectors, candidates = np.arange(count), np.arange(count / 4, 3 * count / 4, 0.25)

    def compute_mismatch(center: float) -> float:
        mirrored = np.interp(2 * center - detectors, detectors, views[second], np.nan, np.nan)
        return float(np.nanmean((views[first] - mirrored) ** 2))

    return float(min(candidates, key=compute_mismatch)), 0.5 + gaps.min() * count / 4
