"""The view regression of studies that release 0.1 saved, whose features have six channels."""

import numpy as np
from scipy.ndimage import gaussian_filter

from fieldbound.tasks.nerf.rendered_views import ANGLE_UNIT, RenderedViews
from fieldbound.tasks.nerf.view_regression import (
    MAX_SAMPLES_PER_VIEW,
    ViewPrediction,
    solve_nonnegative_weights,
)

#: Reweighting adds this fraction of the mean squared error to each sample's expected value.
VARIANCE_FLOOR, REWEIGHTING_ITERATIONS = 0.05, 3


def _compute_features(views: RenderedViews, view: int) -> np.ndarray:
    """Return one view's non-negative (features, height, width, 3). The last is constant."""
    rendered, reprojection = views.rendered[view], views.reprojection[view].astype(np.float32)
    color, std, degrees, opacity = np.split(reprojection, [3, 4, 5], axis=-1)
    angle = degrees / ANGLE_UNIT
    pointwise = [
        np.square(rendered - views.reference[view]),
        np.square(rendered - color),
        sum(np.square(slope) for slope in np.gradient(rendered, axis=(0, 1))),
        np.square(std),
    ]
    smoothed = [gaussian_filter(feature, (1.2, 1.2, 0)) for feature in pointwise]
    geometric = [smoothed[2] * angle, opacity * angle, opacity, np.ones(1, np.float32)]
    return np.stack(np.broadcast_arrays(*pointwise, *smoothed, *geometric))


def _solve_weights(grams: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Solve for the views' Gram matrices, and scale the weights to match the total error."""
    weights, total = solve_nonnegative_weights(grams.sum(0)), sums.sum(0)
    return weights * total[-1] / (weights @ total[:-1] + 1e-30)


def _compute_weighted_grams(samples: list[np.ndarray], sums: np.ndarray) -> np.ndarray:
    """Return the Gram matrix of each view's (features + 1, samples), as in a gamma regression.

    The standard deviation of a squared error is proportional to its mean, so a few outliers
    would dominate an unweighted fit.
    """
    grams = np.array([columns @ columns.T for columns in samples])
    floor = VARIANCE_FLOOR * np.concatenate([columns[-1] for columns in samples]).mean() + 1e-20
    for _ in range(REWEIGHTING_ITERATIONS):
        weights = _solve_weights(grams, sums)
        scaled = (columns / (weights @ columns[:-1] + floor) for columns in samples)
        grams = np.array([columns @ columns.T for columns in scaled])
    return grams


class ReleasedRegression:
    """A regression on squared differences alone. It has the interface of `ViewRegression`."""

    total_scale, skew, shift_variance = 1.0, 0.0, 0.0

    def __init__(
        self, held_out: RenderedViews, images: np.ndarray, color_variance: np.ndarray
    ) -> None:
        self.color_variance, self.degrees_of_freedom = color_variance, len(images) - 1
        samples, totals, rng = [], [], np.random.default_rng(0)
        for view, image in enumerate(images):
            error = np.square(held_out.rendered[view] - image)
            columns = np.concatenate([_compute_features(held_out, view), error[None]])
            columns[:, ~held_out.valid[view]] = 0
            columns = columns.reshape(-1, error.size)
            # Masked pixels and empty background have no nonzero feature besides the constant.
            informative = np.flatnonzero(columns[:-2].any(0) | (columns[-1] > 0))
            selected = rng.permutation(informative)[:MAX_SAMPLES_PER_VIEW]
            samples.append(columns[:, selected].astype(float))
            totals.append(columns.sum(1, dtype=float))
        sums = np.array(totals)
        grams = _compute_weighted_grams(samples, sums)
        self.weights = _solve_weights(grams, sums)

        cross_validated = [
            _solve_weights(np.delete(grams, view, 0), np.delete(sums, view, 0)) @ sums[view][:-1]
            for view in range(len(images))
        ]
        ratios = np.maximum(cross_validated, 1e-12) / np.maximum(sums[:, -1], 1e-12)
        self.std_db = float(np.sqrt(np.mean(np.square(10 * np.log10(ratios)))))

    def predict_view(self, views: RenderedViews, view: int) -> ViewPrediction:
        """Return one view's expected squared errors."""
        fitted = np.tensordot(self.weights.astype(np.float32), _compute_features(views, view), 1)
        holes = views.compute_hole_variance(view, self.color_variance)
        return ViewPrediction(fitted + holes, self.std_db)
