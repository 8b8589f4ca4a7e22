"""The direct fit: fields are trained on a signal's own samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from typing_extensions import override

from fieldbound.config import SignalOptions
from fieldbound.data.load import check_same_shape, load_signal
from fieldbound.data.matching import load_matching_signal
from fieldbound.data.region import load_region
from fieldbound.data.signal import Signal
from fieldbound.storage.directory import StudyDirectory
from fieldbound.storage.manifest import Manifest
from fieldbound.tasks.base import Task, TaskInputs
from fieldbound.tasks.description import LADDER_LIMITATIONS, ReportDescription

if TYPE_CHECKING:
    from fieldbound.models.base import ModelFamily
    from fieldbound.training.config import RunSpec, TrainingConfig
    from fieldbound.training.module import ModelBatchModule


@dataclass
class SignalInputs(TaskInputs):
    """A signal to fit, with its ground truth and region of interest."""

    signal: Signal
    truth: Signal
    roi: Signal | None = None

    @override
    def prepare_inputs(self, directory: StudyDirectory) -> None:
        directory.store_inputs(self.manifest, signal=self.signal.values)
        directory.store_measured_mask(self.manifest, self.signal.measured)
        directory.store_analysis_inputs(self.manifest, self.truth, self.roi)


class DirectFitTask(Task):
    """A signal whose samples are fitted. It is its own ground truth unless another is given."""

    name = "fit"
    options_type = SignalOptions
    searches_all_sizes = True

    @classmethod
    @override
    def from_config(cls, options: SignalOptions) -> SignalInputs:
        keys = options.model_dump(include={"resolution", "grey", "axes"})
        keys["remove_offset"] = True
        source = "picture" if options.data is None else options.data
        signal = truth = load_signal(
            source, variable=options.variable, is_axes_shared=options.truth is not None, **keys
        )
        if options.truth is not None:
            truth = load_matching_signal(
                options.truth, signal, default_variable=options.variable, **keys
            )
            check_same_shape(signal, truth)
        roi = None
        if options.roi is not None:
            roi = load_region(options.roi, signal.layout, options.resolution)
        manifest = Manifest(cls.name, signal.name, signal.digest, signal.layout, signal.peak)
        return SignalInputs(manifest, signal, truth, roi)

    @property
    @override
    def has_exact_residual(self) -> bool:
        return True

    @override
    def create_module(
        self, family: "ModelFamily", runs: Sequence["RunSpec"], config: "TrainingConfig"
    ) -> "ModelBatchModule":
        from fieldbound.training.direct import DirectFitModule

        return DirectFitModule(family, runs, config, self.load_target())

    @override
    def describe_report(self) -> ReportDescription:
        return ReportDescription(
            "the signal resembles those of the calibration", limitations=list(LADDER_LIMITATIONS)
        )
