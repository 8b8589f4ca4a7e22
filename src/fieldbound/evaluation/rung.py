"""The comparison of a rung's prediction and maps with the ground truth."""

from dataclasses import dataclass

import numpy as np

from fieldbound.data.signal import Layout
from fieldbound.estimation.psnr import compute_psnr
from fieldbound.estimation.results import RungResult
from fieldbound.evaluation.maps import (
    compute_band_metrics,
    compute_edge_map,
    compute_rank_correlations,
)
from fieldbound.evaluation.similarity import compute_ssim
from fieldbound.evaluation.truth import GroundTruth

#: A view's error is at least this, so that its PSNR is finite.
MIN_VIEW_ERROR = 1e-6


@dataclass(frozen=True)
class RungEvaluator:
    """Computes the fields of a `RungResult` that read the ground truth."""

    truth: GroundTruth
    layout: Layout
    #: (*lattice, channels) masks of the samples that count, and of the region. None for neither.
    measured: np.ndarray | None
    roi: np.ndarray | None
    peak: float
    #: Whether the prediction's first axis lists views.
    has_views: bool
    #: The (*lattice, channels) mask over which NRMSE is taken, or None if it is not reported.
    anatomy: np.ndarray | None = None

    def add_true_errors(
        self, result: RungResult, prediction: np.ndarray, maps: dict[str, np.ndarray]
    ) -> None:
        """Assign the true errors of a (*lattice, channels) prediction, and score its maps."""
        truth, layout = self.truth, self.layout
        result.actual = truth.compute_distance(prediction, self.measured)
        if result.roi is not None:
            result.roi.actual = truth.compute_distance(prediction, self.roi)
        if self.anatomy is not None and (
            norm := truth.compute_distance(0 * prediction, self.anatomy)
        ):
            result.actual_nrmse = truth.compute_distance(prediction, self.anatomy) / norm
        error = layout.compute_magnitude(truth.compute_difference(prediction))
        candidates = {name: values for name, values in maps.items() if name != "error_band"}
        has_views = self.has_views and layout.shape[0] > 1
        candidates["edges"] = compute_edge_map(layout.get_display_values(prediction), has_views)
        mask = ... if self.measured is None else self.measured[..., : error.shape[-1]]
        masked = {name: values[mask] for name, values in candidates.items()}
        result.spearman = compute_rank_correlations(masked, error[mask])
        if "error_band" in maps:
            result.band = dict(compute_band_metrics(maps["error_band"][mask], error[mask]))
        result.max_error = float(error[mask].max())
        result.ssim = self._compute_ssim(prediction, 0 if has_views else layout.time_axis)
        if self.has_views:
            result.actual_view_psnr = self._compute_view_psnr(error, self.peak)

    def _compute_ssim(self, prediction: np.ndarray, frame_axis: int | None) -> float | None:
        """Return the SSIM of the measured samples. Complex values are compared by magnitude."""
        layout, truth, offsets = self.layout, self.truth.values, self.layout.offset
        if self.measured is not None:
            truth = np.where(self.measured, truth, np.nan)
        if layout.is_complex:
            if offsets is not None:
                prediction, truth = prediction + np.array(offsets), truth + np.array(offsets)
            prediction, truth = map(layout.compute_magnitude, (prediction, truth))
            offsets = None
        if layout.domain.axis_count == 1:
            frame_axis = None
        return compute_ssim(prediction, truth, self.peak, frame_axis, offsets)

    def _compute_view_psnr(self, error: np.ndarray, peak: float) -> list[float]:
        views = list(error.reshape(self.layout.shape))
        if self.measured is not None:
            masks = self.measured.reshape(self.layout.shape)
            views = [view[mask] for view, mask in zip(views, masks, strict=True)]
        return [
            compute_psnr(max(float(np.linalg.norm(view)), MIN_VIEW_ERROR), view.size, peak)
            for view in views
        ]
