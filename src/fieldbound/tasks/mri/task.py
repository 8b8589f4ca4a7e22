"""The MRI task: a scan, measured or simulated."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from typing_extensions import override

from fieldbound.data.signal import Layout
from fieldbound.estimation.estimate import Estimate
from fieldbound.estimation.ladder import BoundAssumptions
from fieldbound.estimation.results import RungResult
from fieldbound.storage.rungs import RungOutputs, StoredRung
from fieldbound.tasks.description import (
    EstimateDescription,
    InputPanel,
    ReportDescription,
    ViewScores,
)
from fieldbound.tasks.estimator import ErrorEstimator
from fieldbound.tasks.linear_inverse.problem import InverseProblem
from fieldbound.tasks.linear_inverse.task import InverseTask
from fieldbound.tasks.mri.estimator import ScanEstimate, ScanEstimator, create_anatomy_mask
from fieldbound.tasks.mri.metadata import ANATOMY, COIL_MAPS, MRIMetadata
from fieldbound.tasks.mri.options import MRIOptions

if TYPE_CHECKING:
    from fieldbound.inverse.operator import LinearOperator

INPUT_PANELS = (
    InputPanel("mask", "sampling mask", is_mask=True),
    InputPanel("zero_filled", "zero-filled"),
    InputPanel("signal", "regularized"),
)


class MRITask(InverseTask):
    """The image is complex, and the operator is SENSE."""

    name = "mri"
    options_type = MRIOptions
    metadata_type = MRIMetadata
    summary_key = "scan"
    # A complex sample is two numbers, so a grid is complete at a ratio of 2.
    default_ratios = (0.25, 0.5, 1.0, 2.0)
    exports_nifti = True
    uses_magnitude_peak = True
    named_roles = (COIL_MAPS,)

    @classmethod
    @override
    def read_problem(cls, options: MRIOptions) -> InverseProblem:
        from fieldbound.tasks.mri.inputs import read_scan_problem

        return read_scan_problem(options)

    @classmethod
    @override
    def build_operator(
        cls, layout: Layout, arrays: Mapping[str, np.ndarray], options: MRIOptions
    ) -> "LinearOperator":
        from fieldbound.inverse.operators.cartesian import CartesianSense
        from fieldbound.inverse.operators.noncartesian import NonCartesianSense
        from fieldbound.tasks.mri.fourier import convert_to_tensor

        mask, maps = arrays["mask"], arrays.get("maps")
        if "trajectory" in arrays:
            operator = NonCartesianSense(arrays["trajectory"], layout.shape[-2:], maps)
            return operator.restrict(convert_to_tensor(mask))
        return CartesianSense(mask, maps, has_time_axis=layout.axis_names is not None)

    @property
    @override
    def metadata(self) -> MRIMetadata:
        return MRIMetadata.model_validate(self.manifest.task_metadata)

    @property
    @override
    def scores_views(self) -> bool:
        return self.manifest.layout.axis_names is not None

    @property
    def _view_noun(self) -> str:
        return "slice" if self.manifest.layout.time_axis is None else "frame"

    @property
    def _has_scan_estimates(self) -> bool:
        return ANATOMY in self.manifest.inputs and not self.has_exact_residual

    @property
    @override
    def estimate_type(self) -> type[Estimate]:
        return ScanEstimate if self._has_scan_estimates else super().estimate_type

    @override
    def create_estimator(
        self, largest: RungOutputs, smaller: Sequence[StoredRung], assumptions: BoundAssumptions
    ) -> ErrorEstimator:
        estimator = super().create_estimator(largest, smaller, assumptions)
        if not self._has_scan_estimates:
            return estimator
        view_peak = self.manifest.peak if self.scores_views else None
        return ScanEstimator(estimator, self.load_inputs(ANATOMY)[0], view_peak)

    @override
    def load_anatomy(self) -> np.ndarray | None:
        magnitude = self.load_input(ANATOMY)
        return None if magnitude is None else create_anatomy_mask(magnitude)

    @override
    def get_summary_fields(self) -> dict[str, Any]:
        fields = super().get_summary_fields()
        for key, role in (("maps", COIL_MAPS), ("anatomy", ANATOMY)):
            if role in self.manifest.inputs:
                fields["scan"][key] = self._get_relative_path(role)
        return fields

    def _get_relative_path(self, role: str) -> str:
        path = self.directory.get_input_path(self.manifest, role)
        return path.relative_to(self.directory.path).as_posix()

    @override
    def describe_measurements(self) -> list[str]:
        metadata = self.metadata
        coils = "1 coil" if metadata.coils == 1 else f"{metadata.coils} coils"
        is_known = (metadata.error or dict(metadata))["noise_is_known"]
        sentences = [
            f"The scan has {coils}, an acceleration of {metadata.acceleration:.2f}, and "
            f"{'noise' if is_known else 'an estimated noise'} of {metadata.noise:.3g} a sample."
        ]
        steps = []
        if metadata.prewhitening is not None:
            steps.append(f"prewhitened with a covariance from the {metadata.prewhitening}")
        if metadata.virtual_coils is not None:
            steps.append(f"compressed to {metadata.virtual_coils} virtual coils")
        if steps:
            sentences.append(f"The coils were {' and '.join(steps)}.")
        if metadata.noise_scan_ratio is not None:
            sentences.append(
                f"The noise scan's level is {metadata.noise_scan_ratio:.2g} times that of the "
                "quietest part of the data, so the level was estimated instead."
            )
        if metadata.map_sets == 2:
            sentences.append(
                "There are two sets of coil maps, as a folded field of view needs, and the image "
                "is the root-sum-of-squares of their two images."
            )
        if metadata.coils > 1 and COIL_MAPS in self.manifest.inputs:
            sentences.append(f"The study's {self._get_relative_path(COIL_MAPS)} holds the maps.")
        if metadata.truth_noise:
            sentences.append("The truth is the full scan, so the actual error includes its noise.")
        if metadata.truth_scale is not None:
            sentences.append(
                f"The truth was multiplied by {metadata.truth_scale:.4g}, to the samples' scale."
            )
        return sentences

    @override
    def describe_estimate(self, estimate: Estimate) -> EstimateDescription:
        description = super().describe_estimate(estimate)
        if not isinstance(estimate, ScanEstimate):
            return description
        nrmse, views = None, None
        if estimate.nrmse is not None:
            nrmse = f"{estimate.nrmse:.1%} ({estimate.nrmse_low:.1%} to {estimate.nrmse_high:.1%})"
        if psnr := estimate.view_psnr:
            low, high = estimate.view_psnr_low, estimate.view_psnr_high
            views = ViewScores(psnr, low, high, [estimate.extrapolates] * len(psnr))
        sentences = self._describe_scan_errors("estimated", nrmse, psnr)
        return replace(description, sentences=sentences + description.sentences, views=views)

    @override
    def describe_true_errors(self, result: RungResult) -> list[str]:
        nrmse = None if result.actual_nrmse is None else f"{result.actual_nrmse:.1%}"
        return self._describe_scan_errors("true", nrmse, result.actual_view_psnr)

    def _describe_scan_errors(
        self, adjective: str, nrmse: str | None, view_psnr: list[float] | None
    ) -> list[str]:
        """Return one sentence on the NRMSE and on each view's PSNR, or none without either."""
        clauses, noun = [], self._view_noun
        if nrmse is not None:
            clauses.append(f"NRMSE inside the anatomy is {nrmse}")
        if view_psnr:
            clauses.append(
                f"PSNR of each {noun} runs from {min(view_psnr):.1f} dB, in {noun} "
                f"{np.argmin(view_psnr)}, to {max(view_psnr):.1f} dB"
            )
        return [f"The {adjective} {f', and the {adjective} '.join(clauses)}."] if clauses else []

    @override
    def describe_report(self) -> ReportDescription:
        panels = [panel for panel in INPUT_PANELS if panel.role in self.manifest.inputs]
        # The mask then has another shape than the images.
        if self.metadata.crop is not None or "trajectory" in self.manifest.inputs:
            panels = [panel for panel in panels if not panel.is_mask]
        caption = "No field is used."
        if any(panel.is_mask for panel in panels):
            caption = f"The mask is white where k-space was sampled. {caption}"
        return replace(super().describe_report(), input_panels=panels, input_caption=caption)
