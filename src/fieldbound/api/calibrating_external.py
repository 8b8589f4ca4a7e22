"""Calibration of the estimates on ladders that were trained elsewhere."""

import math
import re
import sys
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from fieldbound.api.calibrating import CalibrationRun, CalibrationRunOptions, list_signal_files
from fieldbound.api.session import StudySession
from fieldbound.config import Flag, Name, load_calibration
from fieldbound.data.formats.registry import get_format_suffix
from fieldbound.errors import InputError
from fieldbound.estimation.calibration import GENERAL
from fieldbound.estimation.gap import ROUNDING_TOLERANCE, compute_l2_norm
from fieldbound.study.calibration import CalibrationDataset, CalibrationStudy
from fieldbound.tasks.external.task import EXTERNAL, ExternalInputs, ExternalTask

TRUTH_STEM = "truth"
#: A ladder's best error is below this fraction of a constant's, unless it has the wrong truth.
MAX_ERROR_FRACTION = 0.95
#: A reconstruction's name: its parameter count, and optionally a label of the restart.
RECONSTRUCTION_STEM = re.compile(r"([0-9]+)(_.+)?")


class ExternalCalibrateOptions(CalibrationRunOptions):
    """The keys of `fieldbound calibrate ladders=DIR`."""

    ladders: Name
    #: The name under which `compare` finds the calibration.
    arch: Name
    grey: Flag = False
    axes: str | None = None
    variable: str | None = None


@dataclass
class LadderFiles:
    """The files of one signal."""

    truths: list[Path] = field(default_factory=list)
    reconstructions: list[Path] = field(default_factory=list)
    parameter_counts: list[int] = field(default_factory=list)


def group_ladder_files(root: Path, paths: list[Path]) -> dict[Path, LadderFiles]:
    """Return the validated files of each directory, given their `paths` relative to `root`."""
    ladders: dict[Path, LadderFiles] = defaultdict(LadderFiles)
    for path in paths:
        stem, files = path.name[: -len(get_format_suffix(path) or "")], ladders[path.parent]
        if len(path.parts) == 1:
            raise InputError(f"{root / path} must be in a subdirectory, one for each signal")
        if stem == TRUTH_STEM:
            files.truths.append(root / path)
        elif (match := RECONSTRUCTION_STEM.fullmatch(stem)) and int(match[1]) > 0:
            files.reconstructions.append(root / path)
            files.parameter_counts.append(int(match[1]))
        else:
            raise InputError(
                f"{root / path} must be named {TRUTH_STEM}, or by its parameter count and an "
                "optional restart label, as in 3000.npy or 3000_seed1.npy"
            )
    for directory, files in ladders.items():
        size_count = len(set(files.parameter_counts))
        if len(files.truths) != 1 or size_count < 2:
            raise InputError(
                f"{root / directory} must hold one file named {TRUTH_STEM} and reconstructions of "
                f"at least two sizes; got {len(files.truths)} and {size_count}"
            )
    return ladders


def _check_errors(inputs: ExternalInputs, files: LadderFiles) -> None:
    """Raise `InputError` for a truth that is not the reconstructions', or a copy of it."""
    assert inputs.truth is not None
    truth, errors = inputs.truth.values, []
    for path in files.reconstructions:
        values = inputs.options.load_source(path, inputs.largest).values
        errors.append(compute_l2_norm(values - truth))
        if errors[-1] <= ROUNDING_TOLERANCE * compute_l2_norm(truth):
            raise InputError(f"{path} equals {files.truths[0]}; expected a model's output")
    constant_error = compute_l2_norm(truth - truth.mean(tuple(range(truth.ndim - 1))))
    if min(errors) >= MAX_ERROR_FRACTION * constant_error:
        raise InputError(
            f"no reconstruction is much nearer to {files.truths[0]} than a constant is (l2 "
            f"{min(errors):.3g} and {constant_error:.3g}); expected the same signal and units"
        )


def _check_family_name(name: str, run: CalibrationRun) -> None:
    known_names = sorted(set(load_calibration(run.analysis.calibration).families) - {GENERAL})
    if run.is_evaluation and name not in known_names:
        raise InputError(f"unknown arch {name!r}; choose from {', '.join(known_names)}")
    if name == GENERAL or not re.fullmatch(r"[A-Za-z][\w-]*", name):
        raise InputError(
            f"arch must consist of letters, digits, - and _, and not be {GENERAL}; got {name!r}"
        )


def calibrate_external_ladders(options: ExternalCalibrateOptions) -> str:
    """Calibrate the family `options.arch`, write the results, and return their summary."""
    root, run = Path(options.ladders).expanduser(), CalibrationRun(options)
    _check_family_name(options.arch, run)
    paths = list_signal_files(root, run.directory, run.min_source_count, "ladders")
    ladders = group_ladder_files(root, paths)
    keys = options.model_dump(include={"grey", "axes", "variable", "overwrite"})
    if run.is_evaluation:  # as in `compare`, the family selects its extrapolation
        keys |= {"arch": options.arch, "calibration": options.judge}

    def create_session(directory: Path) -> StudySession:
        files = ladders[directory]
        values = {"files": files.reconstructions, "params": files.parameter_counts}
        paths = {"truth": files.truths[0], "out": run.directory / "studies" / directory}
        session = StudySession(ExternalTask, keys | values | paths)
        ladder = session.task.manifest.ladders[EXTERNAL]
        ladder.assumptions = replace(ladder.assumptions, family=options.arch)
        return session

    # Every file is validated before the first is stored.
    shapes = {}
    for directory, files in ladders.items():
        inputs = create_session(directory).inputs
        assert isinstance(inputs, ExternalInputs)
        _check_errors(inputs, files)
        shapes[directory.as_posix()] = inputs.manifest.layout.shape
    run.claim_files()
    studies = []
    for number, directory in enumerate(ladders, start=1):
        print(f"{number} of {len(ladders)}: {directory}", file=sys.stderr)
        with create_session(directory).open_study() as task:
            studies.append(CalibrationStudy(directory.parts[0], task, max_ratio=math.inf))
    return run.write_results(CalibrationDataset(studies, [options.arch]), {"signals": shapes})
