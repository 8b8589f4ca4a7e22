"""The regression of a rendering's squared error on features that need no image of its view.

It has two stages, and both are fitted on held-out views for each model. The first is
`SignedErrorModel`. The second is non-negative least squares, on the square of the first's
prediction and on features of what that cannot show, such as the disagreement among the training
images.
"""

import math
from typing import NamedTuple

import numpy as np

from fieldbound.tasks.nerf.rendered_views import (
    ANGLE,
    ANGLE_UNIT,
    COLOR,
    OPACITY,
    RESIDUAL,
    SMOOTH_STD,
    STD,
    RenderedViews,
    compute_energy,
    compute_gradient_energy,
    smooth_image,
)
from fieldbound.tasks.nerf.signed_error import SignedErrorModel

MAX_SAMPLES_PER_VIEW = 20_000
#: The ridge penalty, relative to each feature's own second moment.
RIDGE = 0.2
#: The weight of the views' total errors in the second stage, relative to that of the pixels.
VIEW_LOSS_WEIGHT = 0.3
#: A view that the second stage misses by more than this has a lower weight, as in Huber's loss.
HUBER_THRESHOLD_DB = 0.5
#: The prior standard deviation of a view's PSNR in dB, if the first stage explains all of its error
#: and if it explains none. The prior counts as this many held-out views.
MIN_PRIOR_STD_DB, MAX_PRIOR_STD_DB, PRIOR_VIEW_COUNT = 0.3, 1.35, 8
#: If an outlying view's excess error passes this fraction of the predicted error, its standard
#: deviation grows by up to this many dB.
EXCESS_FRACTION, EXCESS_STD_DB = 0.7, 3.0


class ViewPrediction(NamedTuple):
    """The regression's result for one view."""

    #: The (height, width, 3) expected squared error.
    variance: np.ndarray
    #: The standard deviation of the view's true PSNR around the predicted one.
    std_db: float


def solve_nonnegative_weights(gram: np.ndarray) -> np.ndarray:
    """Solve non-negative least squares, given the Gram matrix of the features and then the target.

    The weights are correct up to a positive factor.
    """
    from scipy.optimize import nnls  # Slow to import, and `compare` does not need it.

    scale = np.where(gram.diagonal() > 0, np.sqrt(gram.diagonal()), np.inf)
    values, vectors = np.linalg.eigh(gram / np.outer(scale, scale))
    root = (vectors * np.sqrt(values.clip(0))).T
    return nnls(root[:, :-1], root[:, -1])[0] / scale[:-1]


def _compute_misses_db(sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the ratio of each view's true squared error to its predicted one, in dB."""
    return 10 * np.log10(sums[..., -1] / (sums[..., :-1] @ weights + 1e-30))


def _fit_squared_weights(grams: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Fit the second stage. The first feature has a fixed weight of 1.

    Args:
        grams: (views, features + 1, features + 1) Gram matrices, with the squared error last.
        sums: (views, features + 1) sums over each view's valid pixels.
    """
    # This map subtracts the first feature from the target.
    elimination = np.eye(sums.shape[1])[1:]
    elimination[-1, 0] = -1
    view_weights, errors = np.ones(len(sums)), sums[:, -1]
    predicted, total = errors, elimination @ sums.sum(0)
    for _ in range(2):
        gram = np.tensordot(view_weights, grams, 1)
        rows = sums * np.sqrt(view_weights / view_weights.sum() / errors / predicted)[:, None]
        gram = gram / (gram[-1, -1] + 1e-30) + VIEW_LOSS_WEIGHT * rows.T @ rows
        gram = elimination @ gram @ elimination.T
        gram += RIDGE * np.diag([*gram.diagonal()[:-1], 0])
        free = solve_nonnegative_weights(gram)
        free[-1] += not free.any()
        weights = np.r_[1, free * max(total[-1], 0.05 * errors.sum()) / (free @ total[:-1])]
        for _ in range(3):  # A view's PSNR is matched in dB, where one bad view counts less.
            misses = _compute_misses_db(sums, weights)
            weights[1:] *= 10 ** (misses.mean() / 10)
        predicted = sums[:, :-1] @ weights
        view_weights = 1 / np.maximum(1, np.abs(misses - np.median(misses)) / HUBER_THRESHOLD_DB)
    return weights


def _compute_prior_std_db(explained: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return the prior uncertainty of views, from their first and second stages' squared errors."""
    fraction = np.clip(explained / predicted, 0, 1)
    return MAX_PRIOR_STD_DB + fraction * (MIN_PRIOR_STD_DB - MAX_PRIOR_STD_DB)


class ViewRegression:
    """The two stages, fitted to one model's held-out views.

    Args:
        held_out: The renderings of the held-out views.
        images: Their (views, height, width, 3) true colors in [0, 1].
        color_variance: The (3,) expected squared error of a hole in the coarse grid.
        shares_holes: Whether the model has those holes too.

    Attributes:
        total_scale: The ratio of the expected total squared error to the sum of the views' typical
            ones, which omit the rare bad view.
        degrees_of_freedom: Those of the t distribution of a view's miss.
    """

    #: An interval extends this fraction further toward a larger error, and less far toward a
    #: smaller one, because what no feature shows, such as a highlight, only adds error.
    skew = 0.2
    #: The variance of the shift from held-out to test views, relative to a single view's.
    shift_variance = 0.1

    def __init__(
        self,
        held_out: RenderedViews,
        images: np.ndarray,
        color_variance: np.ndarray,
        shares_holes: bool,
    ) -> None:
        self.color_variance, self.shares_holes = color_variance, shares_holes
        rng = np.random.default_rng(0)
        pixels = [
            rng.permutation(np.flatnonzero(valid))[:MAX_SAMPLES_PER_VIEW]
            for valid in held_out.valid
        ]
        self.first_stage = SignedErrorModel(held_out, images, pixels, color_variance)
        grams, sums, explained = self._compute_statistics(held_out, images, pixels)
        self.squared_weights = _fit_squared_weights(grams, sums)
        predicted = sums[:, :-1] @ self.squared_weights
        self.total_scale = float(sums[:, -1].sum() / predicted.sum())

        misses = np.empty(len(sums))
        for view in range(len(sums)):
            weights = _fit_squared_weights(np.delete(grams, view, 0), np.delete(sums, view, 0))
            misses[view] = _compute_misses_db(sums[view], weights)
        scores = misses / _compute_prior_std_db(explained, predicted)
        self.degrees_of_freedom = len(sums) + PRIOR_VIEW_COUNT - 1
        # The mean absolute score is less sensitive than the root mean square to one bad view.
        total_score = np.sqrt(np.pi / 2) * np.abs(scores).sum()
        self.std_scale = (total_score + PRIOR_VIEW_COUNT) / (len(sums) + PRIOR_VIEW_COUNT)

    def _compute_squared_features(
        self, views: RenderedViews, view: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return non-negative (features, height, width), and the first stage's signed error."""
        rendered, reprojection = views.rendered[view], views.reprojection[view].astype(np.float32)
        signed, outliers = self.first_stage.predict_view(views, view)
        difference = reprojection[..., COLOR] - rendered
        angle, opacity = reprojection[..., ANGLE] / ANGLE_UNIT, reprojection[..., OPACITY]
        known = outliers * compute_energy(signed)
        if self.shares_holes:
            known += views.compute_hole_variance(view, self.color_variance).mean(-1)
        differences = (
            signed,
            difference,
            views.reference[view] - rendered,
            smooth_image(signed, 2),
        )
        explained, *energies = ((1 - outliers) * compute_energy(item) for item in differences)
        detail = np.square(1 - outliers) * compute_energy(rendered - smooth_image(rendered, 1))
        smoothed = [
            smooth_image(energy, 1.2)
            for energy in (
                explained,
                compute_gradient_energy(rendered),
                *energies[:2],
                detail,
                np.square(reprojection[..., STD]),
            )
        ]
        view_dependence = [
            np.square(reprojection[..., SMOOTH_STD]),
            compute_energy(smooth_image(reprojection[..., RESIDUAL], 2)),
            np.square(1 - outliers) * compute_energy(smooth_image(difference, 3)),
        ]
        features = [
            known,
            explained,
            *smoothed,
            *energies,
            detail,
            *(angle * feature for feature in (*smoothed[:2], *view_dependence, opacity)),
            opacity,
            np.ones_like(opacity),
        ]
        return np.stack(features), signed

    def _compute_statistics(
        self, held_out: RenderedViews, images: np.ndarray, pixels: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each view's Gram matrix, feature sums, and first stage's squared error."""
        samples, totals, explained = [], [], []
        for view, indices in enumerate(pixels):
            features, signed = self._compute_squared_features(held_out, view)
            error = compute_energy(held_out.rendered[view] - images[view]) + 1e-12
            columns, valid = np.concatenate([features, [error]]), held_out.valid[view]
            samples.append(columns.reshape(len(columns), -1)[:, indices])
            totals.append(columns.sum((1, 2), float, where=valid))
            explained.append(compute_energy(signed).sum(where=valid))
        # The standard deviation of a squared error is proportional to its mean, so each pixel is
        # divided by a first guess: the outliers, the first stage, and the gradient for the rest.
        means = np.mean([columns.mean(1) for columns in samples], axis=0)
        gradient_weight = max(means[-1] - means[2], 0.2 * means[-1]) / (means[3] + 1e-20)
        scaled = (c / (c[0] + c[2] + gradient_weight * c[3] + means[-1]) for c in samples)
        grams = np.array([columns.astype(float) @ columns.T for columns in scaled])
        return grams, np.array(totals), np.array(explained)

    def predict_view(self, views: RenderedViews, view: int) -> ViewPrediction:
        """Return one view's expected squared errors, and the uncertainty of their sum."""
        features, signed = self._compute_squared_features(views, view)
        variance = np.tensordot(self.squared_weights.astype(np.float32), features, 1) + 1e-12
        valid = views.valid[view]
        total = variance.sum(where=valid)
        prior_std_db = _compute_prior_std_db(compute_energy(signed).sum(where=valid), total)
        std_db = float(self.std_scale * prior_std_db)
        # A fault that only the test views have, such as blur, is outside the regression's range.
        excess = self.first_stage.compute_excess_error(views, view)
        if (
            excess is not None
            and (excess_total := excess.sum(where=valid)) > EXCESS_FRACTION * total
        ):
            variance += excess * max(1 - total / excess_total, 0)
            std_db = math.hypot(
                std_db, EXCESS_STD_DB * min(excess_total / total - EXCESS_FRACTION, 1)
            )
        shares = np.square(signed) + variance[..., None]
        variances = variance[..., None] * (shares / shares.mean(-1, keepdims=True))
        return ViewPrediction(variances, std_db)
