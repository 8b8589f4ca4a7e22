"""The analysis of one ladder: bounds, the paper's predictor, the estimate and the true error."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fieldbound.config import load_calibration
from fieldbound.estimation.bound import compute_bound
from fieldbound.estimation.gap import ROUNDING_TOLERANCE, compute_l2_norm, compute_optimization_gap
from fieldbound.estimation.ladder import Rung, Unavailable
from fieldbound.estimation.predictor import compute_heatmap, compute_paper_estimate
from fieldbound.estimation.results import METRIC_FIELDS, NUMBER_FIELDS, RegionResult, RungResult
from fieldbound.evaluation.rung import RungEvaluator
from fieldbound.storage.atomic import write_array
from fieldbound.storage.export import export_array
from fieldbound.storage.rungs import RungOutputs, StoredRung
from fieldbound.tasks.base import Task
from fieldbound.tasks.estimator import ErrorEstimator

#: A rung's (*lattice, channels) arrays, by the field of `RungResult` that holds their path.
RungArrays = dict[str, np.ndarray]


class _LoadedRung(NamedTuple):
    outputs: RungOutputs
    #: The difference between the two restarts that lie farthest apart.
    optimization_gap: np.ndarray


def _load_rung(stored: StoredRung, is_largest: bool) -> _LoadedRung:
    outputs = RungOutputs(stored, is_largest)
    return _LoadedRung(outputs, compute_optimization_gap(outputs.restarts))


def _measure_distances(rung: _LoadedRung, larger: _LoadedRung, largest: _LoadedRung) -> Rung:
    stored, prediction = rung.outputs.stored, rung.outputs.prediction
    residuals = [record.residual for _, record in stored.finished]
    return Rung(
        size=stored.entry.size,
        parameter_count=stored.entry.parameter_count,
        restart_count=len(stored.finished),
        adjacent_distance=compute_l2_norm(prediction - larger.outputs.prediction),
        distance_to_largest=compute_l2_norm(prediction - largest.outputs.prediction),
        optimization_gap=compute_l2_norm(rung.optimization_gap),
        optimization_gap_distance=compute_l2_norm(rung.optimization_gap - larger.optimization_gap),
        rounding=ROUNDING_TOLERANCE * compute_l2_norm(prediction),
        residuals=tuple(sorted(residual for residual in residuals if residual is not None)),
    )


class LadderAnalysis:
    """Visits the rungs in descending order, so that at most three are in memory at once."""

    def __init__(self, task: Task, arch: str, writes_files: bool = True) -> None:
        self.task, self.arch, self.writes_files = task, arch, writes_files
        self.layout, self.options = task.manifest.layout, task.manifest.analysis
        self.ladder = task.manifest.ladders[arch]
        self.assumptions = self.ladder.assumptions
        if self.options.paper_rule:
            families = load_calibration(self.options.calibration).families
            if calibrated := families.get(self.assumptions.family or ""):
                constant = calibrated.dominating_constant
                self.assumptions = replace(self.assumptions, paper_constant=constant)
        truth, self.roi, self.measured = map(task.load_input, ("truth", "roi", "measured"))
        if self.measured is not None and self.roi is not None:
            self.roi &= self.measured
        self.evaluator = None
        if truth is not None:
            self.evaluator = RungEvaluator(
                task.create_truth(truth),
                self.layout,
                self.measured,
                self.roi,
                task.manifest.peak,
                task.scores_views,
                task.load_anatomy(),
            )

    def analyze_rungs(self, rungs: list[StoredRung]) -> list[RungResult]:
        """Return the result of each of `rungs`, which are in ascending order."""
        results = [self._create_result(rung) for rung in rungs]
        finished = [pair for pair in zip(rungs, results, strict=True) if pair[0].finished]
        if not finished:
            return results
        largest = larger = _load_rung(finished[-1][0], is_largest=True)
        smaller = [stored for stored, _ in finished[:-1]]
        estimator = self.task.create_estimator(largest.outputs, smaller, self.assumptions)
        distances: list[Rung] = []
        for stored, result in reversed(finished):
            rung = _load_rung(stored, is_largest=False) if distances else largest
            distances.insert(0, _measure_distances(rung, larger, largest))
            maps = self._add_bounds(result, distances, rung.outputs, larger.outputs)
            larger = rung
            maps |= self._add_estimate(result, rung.outputs, estimator)
            maps = {name: self.layout.compute_magnitude(values) for name, values in maps.items()}
            if self.evaluator is None:
                result.set_number("actual", Unavailable("no truth was given"))
            else:
                error_maps = {name: maps[name] for name in maps if name != "contrast_recovery"}
                self.evaluator.add_true_errors(result, rung.outputs.prediction, error_maps)
            self._add_error_metrics(result)
            if self.writes_files:
                self._write_arrays(result, rung.outputs.prediction, maps)
                self._write_model(result, stored)
        return results

    def _create_result(self, rung: StoredRung) -> RungResult:
        records = [record for _, record in rung.finished] + rung.failures
        files = ("model", "prediction", "heatmap", "error_map", "error_band")
        unset: dict[str, Any] = dict.fromkeys((*NUMBER_FIELDS, *METRIC_FIELDS, *files))
        result = RungResult(
            arch=self.arch,
            size=rung.entry.size,
            params=rung.entry.parameter_count,
            ratio=rung.entry.parameter_count / self.layout.sample_count,
            status=rung.status,
            restarts=len(rung.finished),
            restarts_failed=len(rung.failures),
            restarts_missing=rung.missing_count,
            residual=rung.residual,
            fit_seconds=sum(record.seconds for record in records),
            **unset,
        )
        if self.roi is not None:
            result.roi = RegionResult(samples=int(self.roi.sum()), estimate=None, actual=None)
        if not rung.finished:
            failure = rung.failures[0].failure if rung.failures else None
            for name in NUMBER_FIELDS:
                result.set_number(name, Unavailable(failure or "it has not been fitted"))
        return result

    def _add_bounds(
        self, result: RungResult, distances: list[Rung], outputs: RungOutputs, larger: RungOutputs
    ) -> RungArrays:
        arguments = (distances, self.assumptions, self.options.block)
        exclusion = self.task.bound_exclusion
        result.set_number(
            "bound", Unavailable(exclusion) if exclusion else compute_bound(*arguments)
        )
        result.set_number("paper_estimate", compute_paper_estimate(*arguments))
        rung_distances = distances[0]
        result.gap = None if outputs.is_largest else rung_distances.adjacent_distance
        result.optimization_gap = (
            rung_distances.optimization_gap if rung_distances.restart_count > 1 else None
        )
        if outputs.is_largest or (constant := self.assumptions.paper_constant) is None:
            return {}
        return {"heatmap": compute_heatmap(outputs.prediction, larger.prediction, constant)}

    def _add_estimate(
        self, result: RungResult, outputs: RungOutputs, estimator: ErrorEstimator
    ) -> RungArrays:
        level = self.options.level
        result.set_number("estimate", estimator.estimate_error(outputs, level))
        if result.estimate is not None and result.roi is not None and result.roi.samples:
            result.roi.set_number("estimate", estimator.estimate_error(outputs, level, self.roi))
        self.task.finalize_estimates(result, self.assumptions)
        if result.estimate is None:
            return {}
        maps = estimator.compute_error_maps(outputs, result.estimate)
        if (recovery := maps.contrast_recovery) is not None and result.roi and result.roi.samples:
            assert self.roi is not None
            result.roi.contrast_recovery = float(
                recovery[self.roi[..., : recovery.shape[-1]]].mean()
            )
        return {name: values for name, values in maps._asdict().items() if values is not None}

    def _add_error_metrics(self, result: RungResult) -> None:
        manifest = self.task.manifest
        result.set_error_metrics(manifest.sample_count, manifest.peak)
        if result.roi is not None:
            # The region counts a complex sample's two parts, and PSNR counts the sample once.
            part_count = 2 if self.layout.is_complex else 1
            result.roi.set_error_metrics(result.roi.samples // part_count, manifest.peak)

    def _assign_path(self, result: RungResult, field: str, file_name: str) -> Path:
        setattr(result, field, f"{self.arch}/{result.size}/{file_name}")
        return self.task.directory.path / getattr(result, field)

    def _write_arrays(self, result: RungResult, prediction: np.ndarray, maps: RungArrays) -> None:
        def write_formats(name: str, array: np.ndarray) -> None:
            if name != "magnitude":
                write_array(self._assign_path(result, name, f"{name}.npy"), array)
            if self.task.exports_nifti and name != "heatmap":
                path = self._assign_path(result, f"{name}_nifti", f"{name}.nii.gz")
                export_array(path, array, self.layout)

        write_formats("prediction", self.layout.restore_array(prediction))
        if self.task.exports_nifti:
            magnitude = self.layout.compute_magnitude(prediction)
            write_formats("magnitude", self.layout.from_lattice(magnitude))
        for name, values in maps.items():
            if self.measured is not None:
                values = np.where(self.measured[..., : values.shape[-1]], values, np.nan)
            if self.task.stores_compactly:
                values = values.astype(np.float16)
            write_formats(name, self.layout.from_lattice(values))

    def _write_model(self, result: RungResult, rung: StoredRung) -> None:
        fit, record = rung.finished[rung.best_index]
        if record.model is not None:
            metadata = {"size": result.size, "layout": asdict(self.layout)}
            path = self._assign_path(result, "model", "model.safetensors")
            fit.export_model(path, self.ladder.setup | record.model | metadata)
            result.model_bytes = path.stat().st_size
            result.bits_per_sample = 8 * result.model_bytes / self.layout.sample_count
