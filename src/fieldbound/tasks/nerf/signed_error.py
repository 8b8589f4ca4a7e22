"""The prediction of a rendering's signed error, from the reprojected training images.

Those images are a second guess at the view's true colors. Least squares on held-out views finds how
far to trust each frequency band of the rendering's difference from that guess. A difference far
beyond the guess's own error, such as a floater, counts in full even if no held-out view has one.
"""

import numpy as np

from fieldbound.tasks.nerf.rendered_views import (
    ANGLE,
    ANGLE_UNIT,
    COLOR,
    MAX_ANGLE,
    RESIDUAL,
    STD,
    RenderedViews,
    compute_energy,
    compute_gradient_energy,
    smooth_image,
)

#: A difference is an outlier if it exceeds these quantiles, in the held-out views, of the
#: reprojection's own error and of the differences.
ERROR_QUANTILE, DIFFERENCE_QUANTILE = 0.99, 0.8
#: A whole view is an outlier if its disagreement exceeds every held-out view's by this factor.
VIEW_RATIO_MARGIN = 1.4
#: The ridge penalty of the weights toward 0, and of the outliers' weight toward 1.
RIDGE, OUTLIER_RIDGE = 1e-4, 0.1


class SignedErrorModel:
    """A linear model of the true colors minus the rendered ones.

    Args:
        held_out: The renderings of the held-out views.
        images: Their (views, height, width, 3) true colors in [0, 1].
        pixels: For each view, the flat indices of the pixels to fit on.
        color_variance: The (3,) expected squared error of a hole in the coarse grid.
    """

    def __init__(
        self,
        held_out: RenderedViews,
        images: np.ndarray,
        pixels: list[np.ndarray],
        color_variance: np.ndarray,
    ) -> None:
        self.color_variance = color_variance
        self._fit_outlier_threshold(held_out, images, pixels)
        self._fit_weights(held_out, images, pixels)

    @staticmethod
    def _compute_reprojection_variance(reprojection: np.ndarray) -> np.ndarray:
        """Return the expected squared error of the reprojected colors, up to a factor."""
        energy = np.square(reprojection[..., STD]) + compute_energy(reprojection[..., RESIDUAL]) / 4
        energy += compute_gradient_energy(reprojection[..., COLOR]) / 50
        return smooth_image(energy, 1.5) * (1 + np.square(reprojection[..., ANGLE] / ANGLE_UNIT))

    def _compute_unseen_error(self, views: RenderedViews, view: int) -> np.ndarray:
        """Return a (height, width) limit of the reprojection's error where it has no source."""
        holes = views.compute_hole_variance(view, self.color_variance).mean(-1)
        is_unseen = views.reprojection[view][..., ANGLE] >= MAX_ANGLE
        return smooth_image(10 * holes + is_unseen * np.float32(0.5), 1.5)

    def _compute_disagreement(
        self, views: RenderedViews, view: int, colors: np.ndarray
    ) -> np.ndarray:
        """Return the smoothed squared difference of `colors` from the reprojection's sources."""
        energy = compute_energy(colors - views.reprojection[view][..., COLOR]) * views.valid[view]
        return (smooth_image(energy, 1.5) - self._compute_unseen_error(views, view)).clip(0)

    def _fit_outlier_threshold(
        self, held_out: RenderedViews, images: np.ndarray, pixels: list[np.ndarray]
    ) -> None:
        samples = []
        for view, indices in enumerate(pixels):
            maps = (
                self._compute_reprojection_variance(held_out.reprojection[view].astype(np.float32)),
                self._compute_disagreement(held_out, view, images[view]),
                self._compute_disagreement(held_out, view, held_out.rendered[view]),
            )
            samples.append(np.array([values.ravel()[indices] for values in maps]))
        variances, errors, differences = np.hstack(samples)
        self.reprojection_error = float(errors.mean()) + 1e-12
        #: The threshold is proportional to the variance plus this floor.
        self.variance_floor = 0.1 * float(variances.mean()) + 1e-12
        variances += self.variance_floor
        #: Each held-out view's ratio of the rendering's disagreement to that variance.
        self.view_ratios = [
            view[2].mean() / (view[0].mean() + self.variance_floor) for view in samples
        ]
        self.outlier_factor = max(
            float(np.quantile(errors / variances, ERROR_QUANTILE)),
            float(np.quantile(differences / variances, DIFFERENCE_QUANTILE)),
        )

    def _compute_features(self, views: RenderedViews, view: int) -> tuple[np.ndarray, np.ndarray]:
        """Return (features, height, width, 3), and the (height, width) weights of the outliers."""
        rendered, reprojection = views.rendered[view], views.reprojection[view].astype(np.float32)
        difference, residual = reprojection[..., COLOR] - rendered, reprojection[..., RESIDUAL]
        variance = self._compute_reprojection_variance(reprojection) + self.variance_floor
        threshold = self.outlier_factor * variance + self._compute_unseen_error(views, view)
        energy = smooth_image(compute_energy(difference), 1.5)
        outliers = np.square((1 - threshold / (energy + 1e-12)).clip(0))

        reliability = 1 / (1 + variance[..., None] / (30 * self.variance_floor))
        medium, low, smooth_residual = (
            smooth_image(*pair) for pair in ((difference, 1), (difference, 3), (residual, 1))
        )
        features = np.stack(
            [
                difference,
                difference - medium,
                medium - low,
                low,
                (difference - medium) * reliability,
                medium * reliability,
                residual - smooth_residual,
                smooth_residual,
                rendered - smooth_image(rendered, 1),
                views.reference[view] - rendered,
            ]
        )
        features[0] *= outliers[..., None]
        features[1:] *= 1 - outliers[..., None]
        return features, outliers

    def _fit_weights(
        self, held_out: RenderedViews, images: np.ndarray, pixels: list[np.ndarray]
    ) -> None:
        grams = []
        for view, indices in enumerate(pixels):
            features, _ = self._compute_features(held_out, view)
            columns = np.concatenate([features, [images[view] - held_out.rendered[view]]])
            columns = columns.reshape(len(columns), -1, 3)[:, indices].reshape(len(columns), -1)
            grams.append(columns.astype(float) @ columns.T)
        gram = np.sum(grams, axis=0) / (3 * sum(map(len, pixels)))
        penalties, targets = RIDGE * gram.diagonal()[:-1] + 1e-20, gram[-1, :-1].copy()
        penalties[0] += OUTLIER_RIDGE * self.reprojection_error
        targets[0] += penalties[0]
        weights = np.linalg.solve(gram[:-1, :-1] + np.diag(penalties), targets)
        self.weights = weights.astype(np.float32)

    def predict_view(self, views: RenderedViews, view: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the (height, width, 3) error, and (height, width) outlier weights in [0, 1]."""
        features, outliers = self._compute_features(views, view)
        return np.tensordot(self.weights, features, 1), outliers

    def compute_excess_error(self, views: RenderedViews, view: int) -> np.ndarray | None:
        """Return the (height, width) squared difference beyond what the held-out views have.

        Return None unless the view as a whole differs from the reprojection far more than they do.
        """
        disagreement = self._compute_disagreement(views, view, views.rendered[view])
        variance = self._compute_reprojection_variance(views.reprojection[view].astype(np.float32))
        valid = views.valid[view]
        ratio = disagreement.mean(where=valid) / (variance.mean(where=valid) + self.variance_floor)
        if ratio <= VIEW_RATIO_MARGIN * max(self.view_ratios):
            return None
        return disagreement * np.float32(1 - np.mean(self.view_ratios) / ratio)
