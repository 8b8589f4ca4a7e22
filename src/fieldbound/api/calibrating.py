"""Calibration of the direct-fit estimates on a directory of signals."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from fieldbound.api.training import TrainingSession
from fieldbound.config import (
    AnalysisOptions,
    ConfidenceLevel,
    DeviceOptions,
    Flag,
    Name,
    OutputOptions,
    PositiveInteger,
    Recipe,
    RecipeOption,
    Resolution,
)
from fieldbound.data.formats.registry import get_format_suffix
from fieldbound.errors import InputError
from fieldbound.evaluation.calibrate import MIN_SOURCES
from fieldbound.models.base import ModelFamily
from fieldbound.report.scorecard import format_scorecard
from fieldbound.storage.atomic import write_json, write_text
from fieldbound.storage.directory import resolve_output_directory
from fieldbound.storage.ownership import check_directory, claim_directory
from fieldbound.study.calibration import MAX_EVALUATED_RATIO, CalibrationDataset, CalibrationStudy
from fieldbound.study.runner import fit_ladder
from fieldbound.tasks.base import FamilyFactory
from fieldbound.tasks.direct import DirectFitTask

RATIOS = (0.05, 0.1, 0.2, 0.3, 0.4, MAX_EVALUATED_RATIO)
#: A calibration also fits this d/n, so that it covers ladders that extend almost to d = n.
EXTRA_RATIO = 0.9


class CalibrationRunOptions(OutputOptions):
    """The keys that every form of `fieldbound calibrate` has."""

    #: A calibration to evaluate on the signals, instead of making one.
    judge: Name | None = None
    level: ConfidenceLevel | None = None
    progress: Flag = True


class CalibrationSourceOptions(CalibrationRunOptions):
    """The keys of a calibration on a directory of signals."""

    data: Name


class CalibrateOptions(CalibrationSourceOptions, DeviceOptions):
    """The keys of `fieldbound calibrate` for direct fits."""

    resolution: Resolution | None = None
    grey: Flag = False
    axes: str | None = None
    restarts: PositiveInteger = 3
    recipe: RecipeOption = Field(default_factory=Recipe)


def list_signal_files(
    root: Path, output_directory: Path, min_source_count: int, key: str = "data"
) -> list[Path]:
    """Return the relative paths of the signals in `root`. The first part names the source."""
    if not root.is_dir():
        raise InputError(f"{key} must be a directory of signals; got {root}")
    paths = [
        path.relative_to(root)
        for path in sorted(root.rglob("*"))
        if path.is_file()
        and get_format_suffix(path)
        and not path.resolve().is_relative_to(output_directory.resolve())
    ]
    paths = [path for path in paths if not any(part.startswith(".") for part in path.parts)]
    if (source_count := len({path.parts[0] for path in paths})) < min_source_count:
        raise InputError(
            f"{root} holds {source_count} sources of signals; {min_source_count} are needed"
        )
    return paths


def _select_sizes(family: ModelFamily, adds_extra_rung: bool) -> tuple[int, ...]:
    max_count = MAX_EVALUATED_RATIO * family.domain.sample_count
    sizes = set()
    for size in map(family.find_size_for_ratio, RATIOS):
        sizes.add(size - 1 if size > 1 and family.count_parameters(size) > max_count else size)
    if adds_extra_rung:
        extra_size = max(family.find_size_for_ratio(EXTRA_RATIO), max(sizes) + 1)
        sizes.add(min(extra_size, family.exact_size))
    return tuple(sorted(set(map(family.normalize_size, sizes))))


class CalibrationRun:
    """The output directory of a calibration of ladders, or of its evaluation."""

    def __init__(self, options: CalibrationRunOptions) -> None:
        self.options, self.directory = options, resolve_output_directory(options.out)
        self.is_evaluation = options.judge is not None
        self.min_source_count = 1 if self.is_evaluation else MIN_SOURCES + 1
        keys = {"level": options.level, "calibration": options.judge}
        self.analysis = AnalysisOptions.select_from(keys)
        self.patterns = ["scorecard.json", "scorecard.md"]
        self.patterns += [] if self.is_evaluation else ["calibration.json"]
        check_directory(self.directory, self.patterns, options.overwrite)

    def claim_files(self) -> None:
        """Start writing in the directory."""
        claim_directory(self.directory, self.patterns, self.options.overwrite)

    def write_results(self, dataset: CalibrationDataset, metadata: dict[str, Any]) -> str:
        """Calibrate or evaluate on `dataset`, write the results, and return their summary."""
        closing_lines = []
        if self.is_evaluation:
            metrics = dataset.evaluate_calibration(lambda arch, source: self.analysis)
            method = f"the calibration {self.options.judge}"
        else:
            calibration, metrics = dataset.fit_calibration(self.analysis.level)
            method = "its source left out of the calibration"
            for arch in dataset.archs:
                family = calibration.families[arch]
                if not family.models:
                    raise InputError(
                        f"cannot calibrate {arch}: fewer than {MIN_SOURCES} sources have a ladder "
                        "whose outputs are distinct, not constant, and not equal to the truth"
                    )
                if (constant := family.dominating_constant) is not None:
                    closing_lines.append(f"The paper's rule for {arch}: c = {round(constant, 2)}")
            calibration = replace(calibration, metadata=metadata | {"left_out": metrics})
            write_json(self.directory / "calibration.json", calibration.to_json())
            closing_lines.append(f"\nUse it with: calibration={self.directory.resolve()}")
        table = format_scorecard(metrics)
        write_json(self.directory / "scorecard.json", metrics)
        write_text(self.directory / "scorecard.md", table)
        source_count = len({study.source for study in dataset.studies})
        heading = f"{len(dataset.studies)} signals from {source_count} sources"
        return "\n".join([f"\n{heading}, each evaluated with {method}.\n", table, *closing_lines])


def calibrate_families(factories: Sequence[FamilyFactory], options: CalibrateOptions) -> str:
    """Fit a ladder of each family to each signal, write the results, and return their summary."""
    root, run = Path(options.data).expanduser(), CalibrationRun(options)
    paths = list_signal_files(root, run.directory, run.min_source_count)
    values = {key: value for key, value in options if key not in ("judge", "level")}

    def create_session(path: Path) -> TrainingSession:
        paths = {"data": root / path, "out": run.directory / "studies" / path}
        return TrainingSession(DirectFitTask, factories, values | paths)

    # Every file is validated before the first is fitted.
    shapes = {path.as_posix(): create_session(path).task.manifest.layout.shape for path in paths}
    run.claim_files()
    studies = []
    for number, path in enumerate(paths, start=1):
        print(f"{number} of {len(paths)}: {path}", file=sys.stderr)
        session = create_session(path)
        with session.open_study():
            for plan in session.plans:
                sized_plan = replace(
                    plan, sizes=_select_sizes(plan.family, not run.is_evaluation), note=None
                )
                fit_ladder(sized_plan.adapt_to_stored_signal(), options.progress, {})
        studies.append(CalibrationStudy(path.parts[0], session.task))

    metadata: dict[str, Any] = {"recipe": options.recipe.to_json()}
    metadata |= options.model_dump(include={"restarts", "resolution", "grey"})
    metadata |= {"ratios": [*RATIOS, EXTRA_RATIO], "signals": shapes}
    dataset = CalibrationDataset(studies, [plan.family.name for plan in session.plans])
    return run.write_results(dataset, metadata)
