"""Metric logs. Jobs append to them in the study's directory; the launching process reads them."""

import json
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

#: The subdirectory of records that hold `step` and each model's training loss by name.
LOSSES = "losses"
#: The subdirectory of records that hold `arch` and one rung's bounds and estimates.
BOUNDS = "rung_metrics"


class MetricWriter:
    """Writer with a file of its own, because appends from several hosts can interleave."""

    def __init__(self, study_directory: Path, log_name: str) -> None:
        self.path = study_directory / log_name / f"{uuid.uuid4().hex}.jsonl"

    def append_row(self, record: dict[str, Any]) -> None:
        """Append one record."""
        self.path.parent.mkdir(exist_ok=True)
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")


class MetricReader:
    """Incremental reader of all writers' files. `skip_existing` omits their current content."""

    def __init__(self, study_directory: Path, log_name: str, skip_existing: bool) -> None:
        self.directory = study_directory / log_name
        skipped_paths = self.directory.glob("*.jsonl") if skip_existing else ()
        self.offsets = {path: path.stat().st_size for path in skipped_paths}

    def read_new_records(self) -> Iterator[dict[str, Any]]:
        """Yield the records appended since the last call, oldest file first."""
        for path in sorted(self.directory.glob("*.jsonl"), key=lambda path: path.stat().st_mtime):
            with path.open("rb") as file:
                file.seek(self.offsets.get(path, 0))
                *complete_lines, partial_line = file.read().split(b"\n")
                self.offsets[path] = file.tell() - len(partial_line)
            yield from map(json.loads, complete_lines)


def merge_loss_records(records: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return one record per step.

    Where a model was trained again from some step on, its latest curve replaces the earlier one.
    """
    curves: dict[str, list[tuple[int, float]]] = defaultdict(list)
    for record in records:
        step = record.pop("step")
        for name, loss in record.items():
            while curves[name] and curves[name][-1][0] >= step:
                curves[name].pop()
            curves[name].append((step, loss))
    losses_by_step: dict[int, dict[str, float]] = defaultdict(dict)
    for name, curve in curves.items():
        for step, loss in curve:
            losses_by_step[step][name] = loss
    return [{"step": step, **losses_by_step[step]} for step in sorted(losses_by_step)]
