"""The base class of the tasks that reconstruct an image from linear measurements."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from typing_extensions import override

from fieldbound.data.signal import Layout
from fieldbound.estimation.estimate import Estimate
from fieldbound.estimation.ladder import BoundAssumptions
from fieldbound.estimation.results import RungResult
from fieldbound.evaluation.truth import GroundTruth
from fieldbound.inverse.calibration import Calibration
from fieldbound.storage.rungs import RungOutputs, StoredRung
from fieldbound.tasks.base import Task, TaskInputs
from fieldbound.tasks.description import EstimateDescription, ReportDescription
from fieldbound.tasks.estimator import ErrorEstimator
from fieldbound.tasks.linear_inverse.estimator import (
    CALIBRATION_TASK_KEY,
    BootstrapEstimator,
    InverseEstimate,
    load_inverse_calibration,
)
from fieldbound.tasks.linear_inverse.format_1 import StoredErrorEstimator
from fieldbound.tasks.linear_inverse.metadata import InverseMetadata
from fieldbound.tasks.linear_inverse.problem import InverseProblem
from fieldbound.tasks.linear_inverse.ranking import RankedPair, describe_ranking, rank_method_pairs
from fieldbound.tasks.linear_inverse.recovery import describe_recovery

if TYPE_CHECKING:
    from fieldbound.inverse.operator import LinearOperator
    from fieldbound.models.base import ModelFamily
    from fieldbound.training.config import RunSpec, TrainingConfig
    from fieldbound.training.module import ModelBatchModule

#: The `arch` of the built-in method's reconstruction, and of a user's method's.
BUILTIN, EXTERNAL = "builtin", "external"
#: For each part of the error, its label and its description in the answer.
ERROR_PARTS = {
    "model": ("model size", "the model's size"),
    "unmeasured": ("unmeasured", "what was not measured"),
    "noise": ("noise", "noise, and from smoothing what was measured"),
}
NOISE_NOTES = {
    "correlated": "The noise appears to be correlated between pixels.",
    "intensity_dependent": "The noise's variance depends on the intensity, as with photon counts.",
    "rician": "The noise is Rician, as in an MRI magnitude, and the error includes the bias that "
    "it adds to dark regions.",
}
TEXTURE_NOTE = (
    "Correlated noise and texture that covers the whole image look the same, so that level can be "
    "far off. Give noise= if you know it."
)
LIMITATIONS = (
    "A small feature that the measurements do not show can be missing from the image, even where "
    "the error map is low.",
    "The estimate is less certain where a whole region was never measured, such as a hole or one "
    "side of k-space.",
    "A wrong forward model can make the estimate too low. Only MRI scans are checked for motion, "
    "wrong coil maps, folding and spikes, and a mild fault can pass.",
)


class InverseTask(Task):
    """A subclass reads its measurements and builds its operator. The rest is shared."""

    metadata_type: ClassVar[type[InverseMetadata]] = InverseMetadata
    summary_key = "operator"
    default_ratios: ClassVar[tuple[float, ...]] = (0.1, 0.2, 0.4, 1.0)
    needs_reference_rung = False
    #: The roles of stored inputs that users read, whose files are named after them.
    named_roles: ClassVar[tuple[str, ...]] = ()

    @classmethod
    @abstractmethod
    def read_problem(cls, options: Any) -> InverseProblem:
        """Read or simulate the measurements that an `options_type` names, and validate them."""

    @classmethod
    @abstractmethod
    def build_operator(
        cls, layout: Layout, arrays: Mapping[str, np.ndarray], options: Any
    ) -> "LinearOperator":
        """Return the forward model, from the arrays of `InverseProblem.compute_arrays`."""

    @classmethod
    @override
    def from_config(cls, options: Any) -> TaskInputs:
        from fieldbound.tasks.linear_inverse.inputs import InverseInputs

        return InverseInputs.from_problem(cls, cls.read_problem(options), options)

    @property
    def metadata(self) -> InverseMetadata:
        """The problem's properties, and the results of its reconstruction."""
        return self.metadata_type.model_validate(self.manifest.task_metadata)

    @property
    @override
    def has_exact_residual(self) -> bool:
        return "signal" in self.manifest.inputs and self.metadata.weight is None

    @property
    @override
    def has_size_ladders(self) -> bool:
        return not self.metadata.methods

    @property
    @override
    def estimate_type(self) -> type[Estimate]:
        is_released_operator = (
            self.metadata.error is not None and not self.manifest.layout.is_complex
        )
        return Estimate if self.has_exact_residual or is_released_operator else InverseEstimate

    @property
    @override
    def bound_exclusion(self) -> str | None:
        if self.has_exact_residual:
            return None
        return "the theorems say nothing of what was not measured, or of noise"

    @override
    def create_module(
        self, family: "ModelFamily", runs: Sequence["RunSpec"], config: "TrainingConfig"
    ) -> "ModelBatchModule":
        from fieldbound.tasks.linear_inverse.module import MeasurementModule

        return MeasurementModule(family, runs, config, self)

    @override
    def check_training(
        self,
        family: "ModelFamily",
        sizes: Sequence[int],
        restart_count: int,
        config: "TrainingConfig",
    ) -> None:
        # Each size also has a validation field.
        super().check_training(family, sizes, restart_count + 1, config)

    @property
    def _has_other_tasks_calibration(self) -> bool:
        contents = self.manifest.analysis.calibration or {}
        return contents.get(CALIBRATION_TASK_KEY, self.name) != self.name

    def _load_calibration(self) -> Calibration:
        contents = self.manifest.analysis.calibration
        return load_inverse_calibration(None if self._has_other_tasks_calibration else contents)

    @override
    def create_estimator(
        self, largest: RungOutputs, smaller: Sequence[StoredRung], assumptions: BoundAssumptions
    ) -> ErrorEstimator:
        metadata, manifest = self.metadata, self.manifest
        if self.has_exact_residual:
            return super().create_estimator(largest, smaller, assumptions)
        if metadata.error is not None:
            reconstruction, distribution = self.load_inputs("signal", "profile")
            return StoredErrorEstimator(reconstruction, distribution, metadata.error)
        return BootstrapEstimator(metadata, self._load_calibration(), manifest.layout.is_complex)

    @override
    def create_truth(self, values: np.ndarray) -> GroundTruth:
        return GroundTruth(values, self.metadata.magnitudes_only)

    @override
    def finalize_estimates(self, result: RungResult, assumptions: BoundAssumptions) -> None:
        if methods := self.metadata.methods:
            result.method = methods[result.size - 1]

    def rank_methods(self) -> list[RankedPair]:
        """Return the estimated difference between each two methods."""
        return rank_method_pairs(
            self.metadata, self._load_calibration(), self.manifest.analysis.level
        )

    @override
    def get_summary_fields(self) -> dict[str, Any]:
        fields = super().get_summary_fields()
        if len(self.metadata.methods) > 1:
            fields["ranking"] = [asdict(pair) for pair in self.rank_methods()]
        return fields

    def describe_measurements(self) -> list[str]:
        """Return the notes on the data, which follow the answer."""
        metadata = self.metadata
        origin = "is" if metadata.noise_is_known else "is estimated at"
        level = f"The standard deviation of the noise {origin} {metadata.noise:.3g}."
        notes = [level, *(NOISE_NOTES[name] for name in metadata.noise_properties)]
        is_ambiguous = self.name == "denoise" or "correlated" in metadata.noise_properties
        if is_ambiguous and not metadata.noise_is_known:
            notes.append(TEXTURE_NOTE)
        return notes

    @override
    def describe_report(self) -> ReportDescription:
        sentences = describe_ranking(self.rank_methods(), self.manifest.analysis.level)
        notes = self.describe_measurements()
        if self._has_other_tasks_calibration:
            notes.append("The given calibration is of another task, so the shipped one is used.")
        if self.metadata.magnitudes_only:
            notes.append(
                "The truth's phase can't be compared, so the actual errors are of magnitudes."
            )
        noise = "as modeled" if self.metadata.noise_properties else "white"
        assumption = (
            f"the forward model is right, the noise is {noise}, and what was not measured "
            "resembles the held-out measurements"
        )
        return ReportDescription(assumption, sentences, limitations=list(LIMITATIONS), notes=notes)

    @override
    def describe_estimate(self, estimate: Estimate) -> EstimateDescription:
        is_limited_by_data = not self.has_exact_residual and estimate.tail_share > 0.5
        if not isinstance(estimate, InverseEstimate):
            return EstimateDescription(is_limited_by_data=is_limited_by_data)
        names = [name for name in ERROR_PARTS if name != "model" or self.has_size_ladders]
        largest = max(names, key=lambda name: getattr(estimate, name))
        sentences = []
        notes = [f"The error is estimated to come mostly from {ERROR_PARTS[largest][1]}."]
        if estimate.extrapolates:
            notes.append("A whole region was never measured, so the estimate extrapolates.")
        median, low = estimate.contrast_median, estimate.contrast_low
        remedy = "fieldbound estimate measures that for a method"
        if (
            median is not None
            and low is not None
            and (amplitude := self.metadata.feature_amplitude)
        ):
            sentences.append(describe_recovery(median, low, amplitude))
            remedy = "see contrast_recovery"
        notes.append(f"A low error map does not show that a small feature survives: {remedy}.")
        parts = {ERROR_PARTS[name][0]: getattr(estimate, name) for name in names}
        return EstimateDescription(
            sentences, parts, is_limited_by_data=is_limited_by_data, notes=notes
        )

    @override
    def get_ladder_title(self, arch: str) -> str:
        if self.has_size_ladders:
            return super().get_ladder_title(arch)
        return "The built-in method" if arch == BUILTIN else "Your methods"

    @override
    def describe_model(self, result: RungResult) -> str:
        if result.method is None:
            return super().describe_model(result)
        return "the built-in method" if result.arch == BUILTIN else result.method
