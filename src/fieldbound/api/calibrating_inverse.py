"""Calibration of an inverse task's intervals on a directory of fully sampled data."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fieldbound.api.calibrating import CalibrationSourceOptions, list_signal_files
from fieldbound.config import AnalysisOptions, Flag
from fieldbound.errors import InputError
from fieldbound.estimation.calibration import Calibration
from fieldbound.evaluation.calibrate import MIN_SOURCES
from fieldbound.inverse.calibration import Calibration as InverseCalibration
from fieldbound.report.formatting import format_markdown_table
from fieldbound.storage.atomic import write_json, write_text
from fieldbound.storage.directory import resolve_output_directory
from fieldbound.storage.ownership import check_directory, claim_directory
from fieldbound.tasks.linear_inverse.calibration_cases import (
    count_required_scores,
    evaluate_coverage,
    fit_calibration,
    score_case,
)
from fieldbound.tasks.linear_inverse.estimator import (
    CALIBRATION_KEY,
    CALIBRATION_TASK_KEY,
    load_inverse_calibration,
)
from fieldbound.tasks.linear_inverse.options import MethodOptions
from fieldbound.tasks.linear_inverse.problem import InverseProblem
from fieldbound.tasks.linear_inverse.task import InverseTask
from fieldbound.tasks.mri.options import MRIOptions
from fieldbound.tasks.mri.problem import ScanProblem
from fieldbound.tasks.mri.retrospective import read_retrospective_problem

COVERAGE_LABELS = {
    "error": "the image's interval covers",
    "difference": "a difference's interval covers",
    "region": "a region's interval covers",
    "pixel": "the error band covers samples",
}


class InverseCalibrateOptions(CalibrationSourceOptions):
    """The keys of `fieldbound calibrate` for an inverse task, without the task's and methods'."""

    #: Whether the estimator is told the simulated noise level, as later estimates will be.
    known_noise: Flag = False


def _read_known_problem(
    task_type: type[InverseTask], options: Any, known_noise: bool
) -> InverseProblem:
    """Return the measurements of the fully sampled `options.data`, with that as their truth."""
    problem: InverseProblem
    if isinstance(options, MRIOptions):
        problem = read_retrospective_problem(options)
    else:
        problem = task_type.read_problem(options)
    if isinstance(problem, ScanProblem):
        truth = None if problem.scan_truth is None else problem.scan_truth.values
        if truth is not None and truth.shape == problem.measurements.shape:
            return problem  # measured k-space, whose noise level is known only if it is given
    else:
        truth = None if problem.truth is None else problem.truth.values_with_nan
    if truth is None or np.isnan(truth).any():
        raise InputError("it must be fully sampled, without NaNs, and mask= must hide some of it")
    if not known_noise:
        problem.noise = None
    return problem


def _format_coverage(metrics: Mapping[str, Any]) -> str:
    rows = [["the estimate's miss, dB: median", f"{metrics['median_miss_db']:.2f}"]]
    if (half_width := metrics["median_half_width_db"]) is not None:
        rows.append(["its interval's half-width, dB: median", f"{half_width:.2f}"])
    for kind, label in COVERAGE_LABELS.items():
        covered, count = metrics["covered"][kind], metrics["counts"][kind]
        rows.append([label, "too few cases" if covered is None else f"{covered:.0%} of {count}"])
    return format_markdown_table(["measure", f"at level {metrics['level']:g}"], rows)


def calibrate_inverse_task(task_type: type[InverseTask], values: Mapping[str, Any]) -> str:
    """Score the methods on each file, write the results, and return their summary.

    Args:
        task_type: The task whose measurements are simulated.
        values: The keys of `InverseCalibrateOptions`, of `MethodOptions` and of the task.
    """
    options, methods = (
        InverseCalibrateOptions.select_from(values),
        MethodOptions.select_from(values),
    )
    task_options = task_type.options_type.select_from(values)
    if not isinstance(task_options, MRIOptions):
        task_options = task_options.model_copy(update={"simulate": True})
    analysis = AnalysisOptions.select_from({"level": options.level, "calibration": options.judge})
    root, out = Path(options.data).expanduser(), resolve_output_directory(options.out)
    level, is_evaluation = analysis.level, options.judge is not None
    paths = list_signal_files(root, out, 1 if is_evaluation else MIN_SOURCES + 1)
    # The task's own inputs, such as a mask, may lie among the data.
    task_files = {Path(v).expanduser().resolve() for _, v in task_options if isinstance(v, str)}
    paths = [path for path in paths if (root / path).resolve() not in task_files]
    if len(paths) < (required_count := 1 if is_evaluation else count_required_scores(level)):
        raise InputError(f"{root} holds {len(paths)} files; level={level:g} needs {required_count}")
    patterns = ["scorecard.json", "scorecard.md", *([] if is_evaluation else ["calibration.json"])]
    check_directory(out, patterns, options.overwrite)

    def read_case(path: Path) -> tuple[InverseProblem, Any]:
        file_options = task_options.model_copy(update={"data": root / path})
        try:
            return _read_known_problem(task_type, file_options, options.known_noise), file_options
        except InputError as error:
            raise InputError(f"{root / path}: {error}") from error

    # Every file is validated before the first is scored.
    shapes = {path.as_posix(): read_case(path)[0].layout.shape for path in paths}
    cases = []
    for index, path in enumerate(paths):
        cases.append(score_case(path.parts[0], task_type, *read_case(path), methods, index))
        if options.progress:
            print(f"{index + 1} of {len(paths)}: {path}", file=sys.stderr)

    def get_calibration(source: str) -> InverseCalibration:
        if is_evaluation:
            return load_inverse_calibration(analysis.calibration)
        return fit_calibration([case for case in cases if case.source != source], level)

    metrics = evaluate_coverage(cases, get_calibration, level)
    table, closing_lines = _format_coverage(metrics), []
    claim_directory(out, patterns, options.overwrite)
    method = f"the calibration {options.judge}"
    if not is_evaluation:
        method = "its source left out of the calibration"
        # It has no families, so direct fits keep the default calibration.
        direct = Calibration({}, {"task": task_type.name, "signals": shapes, "left_out": metrics})
        inverse = {
            CALIBRATION_KEY: fit_calibration(cases, level).to_json(),
            CALIBRATION_TASK_KEY: task_type.name,
        }
        write_json(out / "calibration.json", direct.to_json() | inverse)
        closing_lines.append(f"Use it with: calibration={out.resolve()}")
    write_json(out / "scorecard.json", metrics)
    write_text(out / "scorecard.md", table)
    source_count = len({case.source for case in cases})
    heading = f"\n{len(paths)} files from {source_count} sources, each evaluated with {method}.\n"
    return "\n".join([heading, table, *closing_lines])
