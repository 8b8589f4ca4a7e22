"""Calibration and evaluation on a set of finished studies with known ground truth."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fieldbound.config import AnalysisOptions
from fieldbound.estimation.calibration import GENERAL, Calibration, FamilyCalibration
from fieldbound.estimation.results import RungResult
from fieldbound.estimation.tails import FAMILY_KINDS
from fieldbound.evaluation.calibrate import fit_models
from fieldbound.evaluation.examples import CalibrationExample, FittedRung, generate_examples
from fieldbound.evaluation.scorecard import EvaluatedLadder, compute_metrics
from fieldbound.storage.manifest import LadderEntry
from fieldbound.storage.rungs import RungOutputs, StoredRung, read_rungs
from fieldbound.study.ladder_analysis import LadderAnalysis
from fieldbound.tasks.base import Task

#: Ladders are evaluated up to this d/n. Calibration also uses larger models.
MAX_EVALUATED_RATIO = 0.6


@dataclass(frozen=True)
class CalibrationStudy:
    """One signal's study. Signals from one image or patient have the same `source`."""

    source: str
    task: Task
    #: Rungs above this d/n are not evaluated.
    max_ratio: float = MAX_EVALUATED_RATIO

    def _find_ladder_name(self, arch: str) -> str:
        ladders = self.task.directory.read_manifest().ladders
        return next(name for name, ladder in ladders.items() if ladder.assumptions.family == arch)

    def read_ladder(self, arch: str) -> LadderEntry:
        """Return the stored manifest's ladder that has the calibration of the family `arch`."""
        return self.task.directory.read_manifest().ladders[self._find_ladder_name(arch)]

    def generate_examples(self, arch: str) -> Iterator[CalibrationExample]:
        """Yield the calibration examples of one family's ladder."""
        (truth,) = self.task.load_inputs("truth")
        ladder = []
        for rung in self._list_finished_rungs(arch):
            restarts = RungOutputs(rung).restarts
            restarts.insert(0, restarts.pop(rung.best_index))
            ladder.append(FittedRung(rung.entry.parameter_count, restarts))
        return generate_examples(
            self.source, ladder, truth, self.read_ladder(arch).assumptions.tail
        )

    def analyze_rungs(self, arch: str, options: AnalysisOptions, step: int = 1) -> list[RungResult]:
        """Analyze every `step`-th rung, counted from the largest within `max_ratio`."""
        manifest = replace(self.task.directory.read_manifest(), analysis=options)
        max_count = self.max_ratio * manifest.layout.domain.sample_count
        rungs = [r for r in self._list_finished_rungs(arch) if r.entry.parameter_count <= max_count]
        task = replace(self.task, manifest=manifest)
        analysis = LadderAnalysis(task, self._find_ladder_name(arch), writes_files=False)
        return analysis.analyze_rungs(rungs[::-step][::-1])

    def _list_finished_rungs(self, arch: str) -> list[StoredRung]:
        return [r for r in read_rungs(self.task.directory, self.read_ladder(arch)) if r.finished]


class CalibrationDataset:
    """Studies that each have a ladder for every family in `archs`."""

    def __init__(self, studies: Sequence[CalibrationStudy], archs: Sequence[str]) -> None:
        self.studies, self.archs = studies, archs

    def evaluate_calibration(
        self, get_options: Callable[[str, str], AnalysisOptions]
    ) -> dict[str, dict[str, Any]]:
        """Return each family's metrics, with the calibration of `get_options(arch, source)`."""
        metrics = {}
        for arch in self.archs:
            ladders = []
            for study in self.studies:
                analyze = partial(study.analyze_rungs, arch, get_options(arch, study.source))
                ladders.append(EvaluatedLadder(analyze(), analyze(step=2)))
            metrics[arch] = compute_metrics(ladders)
        return metrics

    def fit_calibration(
        self, confidence_level: float
    ) -> tuple[Calibration, dict[str, dict[str, Any]]]:
        """Return the calibration, and each family's leave-one-source-out metrics."""
        examples = {
            arch: [example for study in self.studies for example in study.generate_examples(arch)]
            for arch in self.archs
        }
        families = {arch: self._calibrate_family(arch, examples[arch]) for arch in self.archs}
        if len(self.archs) > 1:
            pooled = [
                e
                for arch in examples
                for e in examples[arch]
                if e.features.kind not in FAMILY_KINDS
            ]
            families[GENERAL] = FamilyCalibration(fit_models(pooled))

        options: dict[str, dict[str, AnalysisOptions]] = defaultdict(dict)
        for arch in self.archs:
            for source in {study.source for study in self.studies}:
                models = fit_models([e for e in examples[arch] if e.source != source])
                # The general models are empty, so that none fitted to `source` is used. A Grid
                # basis that too few sources selected uses the default models, as a study would.
                held_out = {arch: FamilyCalibration(models), GENERAL: FamilyCalibration({})}
                options[arch][source] = AnalysisOptions(
                    level=confidence_level, calibration=Calibration(held_out).to_json()
                )
        metrics = self.evaluate_calibration(lambda arch, source: options[arch][source])
        return Calibration(families), metrics

    def _calibrate_family(self, arch: str, examples: list[CalibrationExample]) -> FamilyCalibration:
        assumptions = self.studies[0].read_ladder(arch).assumptions
        constant = assumptions.paper_constant
        # The paper's rule: the smallest c for which c B is at least the error on every rung.
        dominating_constant = max(
            (
                constant * result.actual / result.paper_estimate
                for study in self.studies
                for result in study.analyze_rungs(arch, AnalysisOptions())
                if constant and result.paper_estimate and result.actual is not None
            ),
            default=None,
        )
        return FamilyCalibration(
            fit_models(examples), assumptions.tail, constant, dominating_constant
        )
