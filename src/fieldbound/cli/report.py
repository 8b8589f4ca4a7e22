"""`fieldbound report`: analyze and draw a study again."""

from collections.abc import Sequence
from pathlib import Path

from fieldbound.api.dataset import (
    check_dataset_directory,
    load_dataset_summary,
    select_signal_files,
)
from fieldbound.cli.config import load_keys
from fieldbound.config import AnalysisOptions, Flag, Name, Options, Resolution, Source
from fieldbound.data.region import load_region
from fieldbound.errors import InputError
from fieldbound.report.dataset import write_dataset_outputs
from fieldbound.report.outputs import write_outputs
from fieldbound.storage.directory import StudyDirectory
from fieldbound.study.dataset import INDEX_NAME, read_index
from fieldbound.study.output_guard import OutputGuard
from fieldbound.study.summary import StudySummary
from fieldbound.tasks.registry import open_task, resolve_task_type


class _CommandOptions(Options):
    study: Name
    roi: Source = None
    resolution: Resolution | None = None
    task_class: str | None = None
    overwrite: Flag = False


def _report_study(
    directory: StudyDirectory, options: _CommandOptions, overrides: AnalysisOptions, quiet: bool
) -> StudySummary:
    task, roi = open_task(directory), None
    if not (directory.path / "fits").is_dir():
        raise InputError(f"{directory.path} has no directory fits, so there is nothing to analyze")
    if options.roi is not None:
        roi = load_region(options.roi, task.manifest.layout, options.resolution)
    OutputGuard(directory, [], options.overwrite, [options.roi]).claim_files()
    with directory.edit_manifest() as manifest:
        manifest.analysis = manifest.analysis.apply_overrides(overrides)
        directory.store_analysis_inputs(manifest, roi=roi)
    return write_outputs(task, use_cache=False, quiet=quiet)


def _report_dataset(root: Path, options: _CommandOptions, overrides: AnalysisOptions) -> bool:
    check_dataset_directory({"out": root, "overwrite": options.overwrite})
    for entry in (entry for entry in read_index(root) if entry.error is None):
        roi = select_signal_files({"data": entry.name, "roi": options.roi})["roi"]
        directory = StudyDirectory(root / entry.directory)
        _report_study(directory, options.model_copy(update={"roi": roi}), overrides, quiet=True)
    summary = load_dataset_summary(root)
    write_dataset_outputs(summary)
    return summary.is_complete


def run_command(arguments: Sequence[str]) -> int:
    """Write a study's or a data set's results again. Return 0 if every fit exists, or else 1."""
    keys = load_keys("report", arguments)
    options, overrides = _CommandOptions.select_from(keys), AnalysisOptions.select_from(keys)
    if options.task_class is not None:
        resolve_task_type(options.task_class)
    directory = StudyDirectory(Path(options.study).expanduser())
    if (directory.path / INDEX_NAME).is_file() and not directory.manifest_path.exists():
        return 0 if _report_dataset(directory.path, options, overrides) else 1
    return 0 if _report_study(directory, options, overrides, quiet=False).is_complete else 1
