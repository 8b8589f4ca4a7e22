"""A data set: one study for each of several signals, and their joint results."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fieldbound.errors import InputError
from fieldbound.estimation.results import RungResult
from fieldbound.storage.atomic import write_json
from fieldbound.study.output_guard import FIGURE_SUFFIXES
from fieldbound.study.selection import select_best_rung, select_rung_for_target
from fieldbound.study.summary import StudySummary

DATASET_FORMAT = 1
INDEX_NAME, CSV_NAME, LATEX_NAME = "dataset.json", "dataset.csv", "dataset.tex"
FIGURE_STEM = "figures/dataset"
DATASET_FILES = (INDEX_NAME, CSV_NAME, LATEX_NAME, *(FIGURE_STEM + s for s in FIGURE_SUFFIXES))


@dataclass(frozen=True)
class DatasetEntry:
    """One signal of a data set. The field names are the file format."""

    name: str
    #: Its study's directory, relative to the data set's.
    directory: str
    #: The values of any other swept keys, as overrides.
    settings: str = ""
    #: Why it has no results, or None if it has them.
    error: str | None = None

    @property
    def label(self) -> str:
        """The name with the settings, which is unique within the data set."""
        return f"{self.name} {self.settings}".rstrip()


def write_index(root: Path, entries: list[DatasetEntry]) -> None:
    """Write `dataset.json`."""
    write_json(root / INDEX_NAME, {"format": DATASET_FORMAT, "signals": [*map(asdict, entries)]})


def read_index(root: Path) -> list[DatasetEntry]:
    """Return the entries of `dataset.json`, or raise `InputError` if it is unreadable."""
    path = root / INDEX_NAME
    try:
        stored = json.loads(path.read_bytes())
        if (version := stored["format"]) == DATASET_FORMAT:
            return [DatasetEntry(**entry) for entry in stored["signals"]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"cannot read {path} as a data set's index: {error}") from error
    raise InputError(f"{path} has format {version}; this fieldbound reads {DATASET_FORMAT}")


def select_table_rungs(summary: StudySummary) -> list[RungResult]:
    """Return every method, or else each family's smallest rung that meets the target or is best."""
    task, target_psnr, rungs = summary.task, summary.manifest.analysis.target_psnr, []
    if not task.has_size_ladders:
        return summary.rungs
    for ladder in filter(None, map(summary.get_ladder, summary.manifest.ladders)):
        choice = target_psnr and select_rung_for_target(task, ladder, target_psnr)
        best = select_best_rung(task, ladder) or ladder[-1]
        rungs.append(choice if isinstance(choice, RungResult) else best)
    return rungs


@dataclass(frozen=True)
class DatasetSummary:
    """The results of a data set."""

    root: Path
    entries: list[DatasetEntry]
    #: The results of each entry that has no error.
    summaries: dict[DatasetEntry, StudySummary]

    @property
    def is_complete(self) -> bool:
        """Whether every signal was read, and every requested fit has a prediction."""
        has_errors = any(entry.error for entry in self.entries)
        return not has_errors and all(summary.is_complete for summary in self.summaries.values())

    def list_rows(self) -> list[dict[str, Any]]:
        """Return the rows of `dataset.csv`: one for each rung, and one for each failed signal."""
        rows: list[dict[str, Any]] = []
        for entry in self.entries:
            key = {"signal": entry.name, "settings": entry.settings, "study": entry.directory}
            if (summary := self.summaries.get(entry)) is None:
                rows.append(key | {"status": "error", "reason": entry.error})
                continue
            selected_ids = [rung.id for rung in select_table_rungs(summary)]
            scale = {"samples": summary.manifest.sample_count, "peak": summary.manifest.peak}
            for rung in summary.rungs:
                notes = {"selected": rung.id in selected_ids, "reason": rung.estimate_reason}
                rows.append({**key, **rung.to_table_row(), **scale, **notes})
        # The columns have the order of a finished signal's row, even if the first signal failed.
        columns = dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row)
        return [columns | row for row in rows]
