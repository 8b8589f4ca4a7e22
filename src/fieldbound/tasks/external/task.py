"""Reconstructions made elsewhere, stored as a ladder. Nothing is trained."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from typing_extensions import override

from fieldbound.config import (
    load_calibration,
)
from fieldbound.data.formats.registry import get_source_name, is_in_memory
from fieldbound.data.region import load_region
from fieldbound.data.signal import Signal
from fieldbound.errors import InputError
from fieldbound.estimation.calibration import GENERAL
from fieldbound.estimation.ladder import BoundAssumptions, Unavailable
from fieldbound.estimation.results import Interval, RungResult
from fieldbound.storage.directory import StudyDirectory
from fieldbound.storage.fits import PREDICTION, FitRecord, compute_cache_key
from fieldbound.storage.manifest import LadderEntry, Manifest, RungEntry
from fieldbound.storage.rungs import RungOutputs, StoredRung
from fieldbound.tasks.base import Task, TaskInputs, format_parameter_count
from fieldbound.tasks.description import LADDER_LIMITATIONS, ReportDescription
from fieldbound.tasks.estimator import ErrorEstimator, LadderEstimator, UnavailableEstimator
from fieldbound.tasks.external.options import CompareOptions
from fieldbound.tasks.external.validation import (
    ValidatedEstimate,
    ValidationEstimator,
    select_validation_samples,
)

#: The `arch` of a rung that fieldbound did not train.
EXTERNAL = "external"
NO_EVIDENCE = Unavailable(
    "outputs alone do not show that larger models converge to the signal; give a few true samples "
    "as validation=, or for converged direct fits of the signal arch= or assume_converged=true"
)
NO_LADDER = "reconstructions without params are not a ladder of sizes"


def _build_assumptions(options: CompareOptions, sample_count: int) -> BoundAssumptions:
    if options.params is None:
        return BoundAssumptions(knob="method")
    calibration, largest_count = load_calibration(options.calibration), max(options.params)
    families = sorted(set(calibration.families) - {GENERAL})
    if options.arch is not None and options.arch not in families:
        raise InputError(f"unknown arch {options.arch!r}; choose from {', '.join(families)}")
    if options.d_star is not None and options.d_star < largest_count:
        raise InputError(f"d_star must be at least {largest_count}; got {options.d_star}")
    family = calibration.families[options.arch or GENERAL]
    exact_count = options.d_star or 2 * max(sample_count, largest_count)
    return BoundAssumptions(
        exact_size=exact_count,
        exact_params=exact_count,
        paper_constant=family.paper_constant,
        unproved=("assumed d*",),
        tail=family.tail_name,
        family=options.arch,
    )


def _iterate_restarts(
    options: CompareOptions, reference: Signal
) -> Iterator[tuple[int, int, Signal]]:
    """Yield each restart's parameter count, index and signal, holding one at a time."""
    for count, sources in options.group_restarts().items():
        for index, source in enumerate(sources):
            yield count, index, options.load_source(source, reference)


def _select_peak(largest: Signal, truth: Signal | None, peaks: Sequence[float]) -> float:
    """Return PSNR's default peak, given those of the reconstructions that are not constant.

    An outlier inflates a range, and a small model's smoothing shrinks it. The second largest range
    is the nearest to the signal's that no single reconstruction can inflate.
    """
    if truth is not None:
        return truth.peak
    if largest.declared_peak is not None or not peaks:
        return largest.peak
    return min(sorted(peaks)[-2:])


@dataclass
class ExternalInputs(TaskInputs):
    """Validated reconstructions, which are read again when they are stored."""

    options: CompareOptions
    largest: Signal
    truth: Signal | None
    roi: Signal | None
    validation: np.ndarray | None

    @override
    def prepare_inputs(self, directory: StudyDirectory) -> None:
        for count, index, signal in _iterate_restarts(self.options, self.largest):
            fit = directory.get_fit(self.manifest.digest, count, index)
            fit.write_record(FitRecord(), {PREDICTION: signal.values})
        directory.store_measured_mask(self.manifest, self.largest.measured)
        directory.store_analysis_inputs(self.manifest, self.truth, self.roi)
        directory.store_inputs(self.manifest, validation=self.validation)

    @override
    def list_source_names(self) -> list[str]:
        sources = itertools.chain.from_iterable(self.options.group_restarts().values())
        return [get_source_name(source) for source in sources if not is_in_memory(source)]


class ExternalTask(Task):
    """Outputs show the distance to their ladder's limit, which need not be the signal."""

    name = "compare"
    options_type = CompareOptions

    @classmethod
    @override
    def from_config(cls, options: CompareOptions) -> ExternalInputs:
        groups, largest, truth = options.group_restarts(), options.load_reference(), None
        if options.truth is not None:
            truth = options.load_source(options.truth, largest, is_truth=True)
        roi = None if options.roi is None else load_region(options.roi, largest.layout)
        validation = None
        if options.validation is not None:
            samples = options.load_source(options.validation, largest, is_truth=True)
            validation = select_validation_samples(samples, largest)
        sample_count, methods = largest.domain.sample_count, options.list_method_names()
        assumptions = _build_assumptions(options, sample_count)
        digests: list[Any] = [*methods]
        peaks = []
        for size, _, signal in _iterate_restarts(options, largest):
            if not np.array_equal(signal.measured, largest.measured):  # type: ignore[arg-type]
                raise InputError(
                    f"{signal.name} (entry {list(groups).index(size) + 1} by size) and "
                    f"{largest.name} (the last) have NaNs at different samples"
                )
            digests += [signal.digest, *(signal.layout.offset or [])]
            if np.ptp(signal.values) > 0:
                peaks.append(signal.peak)
        key = compute_cache_key(EXTERNAL, list(groups), digests)
        rungs = [
            RungEntry(size, sample_count if methods else size, list(range(len(sources))))
            for size, sources in groups.items()
        ]
        peak = _select_peak(largest, truth, peaks)
        manifest = Manifest(cls.name, largest.name, key, largest.layout, peak)
        manifest.ladders[EXTERNAL] = LadderEntry(key, {"arch": EXTERNAL}, assumptions, rungs)
        if methods:
            manifest.task_metadata["methods"] = methods
        return ExternalInputs(manifest, options, largest, truth, roi, validation)

    @property
    @override
    def has_size_ladders(self) -> bool:
        return "methods" not in self.manifest.task_metadata

    @property
    @override
    def bound_exclusion(self) -> str | None:
        return None if self.has_size_ladders else NO_LADDER

    @override
    def create_module(self, family: Any, runs: Any, config: Any) -> NoReturn:
        raise InputError("reconstructions made elsewhere are not trained: use fieldbound compare")

    @override
    def create_estimator(
        self, largest: RungOutputs, smaller: Sequence[StoredRung], assumptions: BoundAssumptions
    ) -> ErrorEstimator:
        calibration = load_calibration(self.manifest.analysis.calibration)
        measured = self.load_input("measured")
        estimator: ErrorEstimator = UnavailableEstimator(Unavailable(NO_LADDER))
        if self.has_size_ladders:
            estimator = LadderEstimator(
                largest, smaller, assumptions, calibration, measured, has_distinct_seeds=False
            )
        if (validation := self.load_input("validation")) is None:
            return estimator
        return ValidationEstimator(validation, measured, largest, smaller, estimator)

    @override
    def finalize_estimates(self, result: RungResult, assumptions: BoundAssumptions) -> None:
        if not self.has_size_ladders:
            result.method = self.manifest.task_metadata["methods"][result.size - 1]
        is_converged = self.manifest.analysis.assume_converged or assumptions.family is not None
        for errors in filter(None, (result, result.roi)):
            estimate = errors.estimate
            if isinstance(estimate, ValidatedEstimate):
                errors.estimate, estimate = estimate.from_samples, estimate.from_ladder
            elif estimate is not None and not is_converged:
                errors.set_number("estimate", NO_EVIDENCE)
            errors.ladder_error = None
            if estimate is not None:
                errors.ladder_error = Interval(estimate.l2, estimate.low, estimate.high)

    @override
    def describe_report(self) -> ReportDescription:
        if (validation := self.load_input("validation")) is None:
            return ReportDescription(
                "the inputs are converged direct fits of the signal itself",
                limitations=list(LADDER_LIMITATIONS),
            )
        count = np.count_nonzero(~np.isnan(validation).all(-1))
        return ReportDescription(
            f"the {count:,} validation samples were drawn at random, and no method favored them",
            ["A spike that no validation sample or reconstruction shows is invisible to it."],
            limitations=[
                "Where a few large errors dominate, most draws of the samples miss them, and the "
                "estimated error is then too low.",
                "If a method was fitted or tuned on these samples more than on the others, the "
                "estimated error is too low.",
            ],
        )

    @override
    def get_ladder_title(self, arch: str) -> str:
        return "Reconstructions"

    @override
    def describe_model(self, result: RungResult) -> str:
        return result.method or f"the one with {format_parameter_count(result.params)}"
