"""A study for each signal of a data set, and `fieldbound.Dataset`, which holds their results."""

import hashlib
import logging
import os
import re
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fieldbound.api.results import Study
from fieldbound.api.resuming import USER_METHOD_MARKER
from fieldbound.config import OutputOptions
from fieldbound.data.directory import (
    find_directory,
    list_array_files,
    list_frame_files,
    list_scenes,
    list_signal_files,
)
from fieldbound.data.formats.registry import get_format_suffix
from fieldbound.errors import InputError
from fieldbound.report.dataset import format_dataset_answer, write_dataset_outputs
from fieldbound.storage.directory import resolve_output_directory
from fieldbound.storage.ownership import check_directory, create_ledger
from fieldbound.study.dataset import (
    DATASET_FILES,
    DatasetEntry,
    DatasetSummary,
    read_index,
    write_index,
)
from fieldbound.tasks.base import Task

#: The keys that may name a directory with one file for each signal.
PER_SIGNAL_KEYS = ("truth", "roi", "mask", "maps", "trajectory", "angles", "kernel", "renders")
#: The subdirectory of the studies of a directory's signals.
SIGNALS_DIRECTORY = "signals"
MAX_DIRECTORY_NAME_LENGTH = 80

log = logging.getLogger(__name__)


def list_directory_signals(task_type: type[Task], values: Mapping[str, Any]) -> list[Path]:
    """Return the signals in the directory `data`, or none if `data` is a single signal.

    A file that another key names, such as `truth`, is no signal.
    """
    if (directory := find_directory(values.get("data"))) is None:
        return []
    if task_type.has_views:
        return list_scenes(directory)
    names = (value for value in values.values() if isinstance(value, str | Path))
    excluded = {os.path.realpath(os.path.expanduser(name)) for name in names}  # noqa: PTH111
    axes = values.get("axes") if isinstance(values.get("axes"), str) else None
    paths = list_signal_files(directory, axes, values.get("variable"))
    return [path for path in paths if os.path.realpath(path) not in excluded]


def get_study_subdirectory(name: str, parent: str = "") -> str:
    """Return a signal's directory in a data set's. It does not depend on the other signals."""
    safe_name = re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII)[-MAX_DIRECTORY_NAME_LENGTH:]
    if safe_name != name:
        safe_name += "_" + hashlib.sha256(os.fsencode(name)).hexdigest()[:8]
    return f"{parent or SIGNALS_DIRECTORY}/{safe_name}"


def name_sources(sources: Sequence[Any]) -> list[str]:
    """Return each source's file name, or all whole paths if two of them share a file name."""
    paths = [str(source) for source in sources]
    names = [Path(path).name for path in paths]
    return names if len(set(names)) == len(set(paths)) else paths


def _get_stem(path: Path) -> str:
    return path.name[: -len(get_format_suffix(path) or path.suffix) or None]


def select_signal_files(values: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each directory in `PER_SIGNAL_KEYS` with its entry that is named as `data` is."""
    selected, data = dict(values), Path(str(values["data"]))
    for key in PER_SIGNAL_KEYS:
        directory = find_directory(values.get(key))
        if directory is not None and (directory / data.name).is_dir():
            selected[key] = str(directory / data.name)
            continue
        if directory is None or not (paths := list_array_files(directory)):
            continue
        matches = [path for path in paths if path.name == data.name]
        matches = matches or [path for path in paths if _get_stem(path) == _get_stem(data)]
        if len(matches) == 1:
            selected[key] = str(matches[0])
        elif not list_frame_files(directory, values.get("axes")):
            raise InputError(
                f"{key}={directory} must hold one file named {_get_stem(data)}.*; "
                f"got {len(matches)}"
            )
    return selected


def check_dataset_directory(values: Mapping[str, Any]) -> Path:
    """Return the directory `out`, or raise `InputError` if a user's file would be replaced."""
    options = OutputOptions.select_from(values)
    root = resolve_output_directory(options.out)
    if (root / "study.json").exists():
        raise InputError(f"{root} holds the study of one signal: choose another out=")
    check_directory(root, DATASET_FILES, options.overwrite)
    return root


def load_dataset_summary(root: Path) -> DatasetSummary:
    """Return the results that the studies of the data set in `root` hold."""
    entries = read_index(root)
    summaries = {e: Study(root / e.directory).load_summary() for e in entries if e.error is None}
    return DatasetSummary(root, entries, summaries)


def report_dataset(
    root: Path, entries: Sequence[DatasetEntry], errors: Sequence[Exception | None], quiet: bool
) -> DatasetSummary:
    """Write the index, the tables and the figure. If every entry failed, raise the first error."""
    for entry in entries:
        (root / entry.directory / USER_METHOD_MARKER).unlink(missing_ok=True)
    if all(errors) and errors[0] is not None:
        raise errors[0]
    create_ledger(root)
    pairs = zip(entries, errors, strict=True)
    write_index(
        root, [replace(e, error=_describe_error(error)) if error else e for e, error in pairs]
    )
    summary = load_dataset_summary(root)
    write_dataset_outputs(summary, quiet)
    return summary


def _describe_error(error: Exception) -> str:
    return " ".join((str(error) if isinstance(error, InputError) else repr(error)).split())


class Dataset:
    """The results in a data set's directory.

    Attributes:
        path: The directory.
        studies: The `Study` of each signal that has results, by the signal's name.
        errors: The message of each other signal, by its name.
        rows: The rows of `dataset.csv`, as dictionaries.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
        self._summary = summary = load_dataset_summary(self.path)
        self.studies = {e.label: Study(self.path / e.directory) for e in summary.summaries}
        self.errors = {entry.label: entry.error for entry in summary.entries if entry.error}
        self.rows = summary.list_rows()

    def __repr__(self) -> str:
        return f"<Dataset in {self.path}: {format_dataset_answer(self._summary)}>"


def list_sources(task_type: type[Task], values: Mapping[str, Any]) -> Sequence[str | Path]:
    """Return the signals of a `data` that is a data set or a list of paths, and otherwise none."""
    data = values.get("data")
    if isinstance(data, list | tuple) and all(isinstance(item, str | Path) for item in data):
        return list(dict.fromkeys(map(str, data)))
    return list_directory_signals(task_type, values)


def run_dataset(
    sources: Sequence[str | Path],
    values: Mapping[str, Any],
    run_study: Callable[[dict[str, Any]], object],
) -> Dataset:
    """Call `run_study` with the keys of each source in turn, and report across them."""
    root = check_dataset_directory(values)
    entries = [DatasetEntry(name, get_study_subdirectory(name)) for name in name_sources(sources)]
    errors: list[Exception | None] = []
    for source, entry in zip(sources, entries, strict=True):
        try:
            run_study(
                select_signal_files({**values, "data": source, "out": root / entry.directory})
            )
            errors.append(None)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # they hold the signal's arrays
            errors.append(error)
    for entry in report_dataset(root, entries, errors, quiet=True).entries:
        if entry.error:
            log.warning("%s has no results: %s", entry.label, entry.error)
    return Dataset(root)
