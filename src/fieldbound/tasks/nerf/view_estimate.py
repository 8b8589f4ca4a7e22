"""The estimated error of rendered views: each view's PSNR, the intervals and the maps."""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.special import stdtrit

from fieldbound.estimation.estimate import Estimate
from fieldbound.tasks.nerf.format_1 import ReleasedRegression
from fieldbound.tasks.nerf.rendered_views import ANGLE, CHANNEL_COUNT, RenderedViews
from fieldbound.tasks.nerf.view_regression import ViewRegression

#: A point has low coverage if the angle to the nearest camera that sees it exceeds this, and the
#: upper quartile of the held-out points' angles. A view has it if this fraction of its points do.
LOW_COVERAGE_DEGREES, LOW_COVERAGE_FRACTION = 30.0, 0.5
#: Standard deviations in dB: of the shift from held-out to test views, and under low coverage.
SHIFT_STD_DB, LOW_COVERAGE_STD_DB = 0.15, 4.0
BAND_QUANTILE = 0.93


@dataclass(frozen=True)
class SceneEstimate(Estimate):
    """The estimated error of all test views, and the predicted PSNR of each in dB."""

    view_psnr: list[float]
    view_psnr_low: list[float]
    view_psnr_high: list[float]
    #: The views with low coverage, whose predictions are extrapolated.
    view_unseen: list[bool]
    held_out_psnr: float
    #: The views' indices, in the order in which to photograph them.
    view_ranking: list[int] = field(default_factory=list)


def _compute_psnr(squared_errors: np.ndarray, sample_counts: np.ndarray, peak: float) -> np.ndarray:
    return -10 * np.log10(np.maximum(squared_errors / sample_counts, 1e-12) / peak**2)


class SceneEstimator:
    """Fits a regression on one model's held-out views, and applies it to other views.

    Args:
        held_out: The renderings of the held-out views.
        images: Their (views, height, width, 3) true colors in [0, 1].
        has_background: Whether the images include the background.
        peak: The peak value of PSNR.
        shares_holes: Whether the model is transparent wherever the coarse grid is.
    """

    def __init__(
        self,
        held_out: RenderedViews,
        images: np.ndarray,
        has_background: bool,
        peak: float = 1.0,
        shares_holes: bool = True,
    ) -> None:
        self.peak, self.view_count = peak, len(images)
        # A hole in the background renders as the mean color.
        variance = np.zeros(3, np.float32)
        if has_background:
            variance[:] = images.var((0, 1, 2), float, where=held_out.valid[..., None])
        self.regression = (
            ViewRegression(held_out, images, variance, shares_holes)
            if held_out.reprojection.shape[-1] == CHANNEL_COUNT
            else ReleasedRegression(held_out, images, variance)
        )
        errors, opaque = np.abs(held_out.rendered - images), held_out.opaque
        squared_errors = np.square(errors).sum((1, 2, 3), float, where=held_out.valid[..., None])
        self.held_out_psnr = float(
            _compute_psnr(squared_errors, held_out.sample_counts, peak).mean()
        )
        errors, expected = errors[opaque], self._predict_stds(held_out)[0][opaque]
        self.map_scale = float(errors.sum() / expected.sum())
        self.band_scale = float(np.quantile(errors / expected, BAND_QUANTILE))
        angles = held_out.reprojection[..., ANGLE][opaque]
        self.low_coverage_degrees = max(LOW_COVERAGE_DEGREES, float(np.quantile(angles, 0.75)))

    def _predict_stds(self, views: RenderedViews) -> tuple[np.ndarray, np.ndarray]:
        """Return each sample's root mean squared error, and the uncertainty of each view in dB."""
        stds, stds_db = np.empty_like(views.rendered), np.empty(len(views.rendered))
        for view in range(len(stds)):
            variance, stds_db[view] = self.regression.predict_view(views, view)
            stds[view] = np.sqrt(variance + 1e-12)
        stds[~views.valid] = 0
        return stds, stds_db

    def estimate_error(
        self, views: RenderedViews, confidence_level: float, is_magnified: np.ndarray | bool = False
    ) -> tuple[SceneEstimate, np.ndarray, np.ndarray]:
        """Estimate the error over the valid pixels of `views`.

        Args:
            views: The renderings.
            confidence_level: The level of the intervals.
            is_magnified: The views that show finer detail than the training views have.

        Returns:
            The estimate, the expected absolute error, and its pointwise upper confidence limit.
            Both maps have the shape of the renderings, and are zero at masked pixels.
        """
        stds, stds_db = self._predict_stds(views)
        squared_errors = np.einsum("vijc,vijc->v", stds, stds, dtype=float)
        psnr = _compute_psnr(squared_errors, views.sample_counts, self.peak)
        l2 = math.sqrt(self.regression.total_scale * squared_errors.sum())
        fractions = views.compute_low_coverage_fractions(self.low_coverage_degrees)
        has_low_coverage = (fractions > LOW_COVERAGE_FRACTION) | is_magnified

        t_quantile = float(stdtrit(self.regression.degrees_of_freedom, (1 + confidence_level) / 2))
        margins_db = t_quantile * np.hypot(
            stds_db * math.sqrt(1 + 1 / self.view_count),
            np.where(has_low_coverage, LOW_COVERAGE_STD_DB, 0),
        )
        variance_ratio = 1 / self.view_count + 1 / len(psnr) + self.regression.shift_variance
        total_margin_db = t_quantile * math.hypot(
            np.average(stds_db, weights=squared_errors) * math.sqrt(variance_ratio),
            SHIFT_STD_DB,
            LOW_COVERAGE_STD_DB * squared_errors[has_low_coverage].sum() / squared_errors.sum(),
        )
        worse, better = 1 + self.regression.skew, 1 - self.regression.skew
        estimate = SceneEstimate(
            l2=l2,
            low=l2 / 10 ** (better * total_margin_db / 20),
            high=l2 * 10 ** (worse * total_margin_db / 20),
            level=confidence_level,
            tail_share=1.0,
            view_psnr=psnr.tolist(),
            view_psnr_low=(psnr - worse * margins_db).tolist(),
            view_psnr_high=(psnr + better * margins_db).tolist(),
            view_unseen=has_low_coverage.tolist(),
            held_out_psnr=self.held_out_psnr,
        )
        band = self.band_scale * stds
        stds *= self.map_scale
        return estimate, stds, band
