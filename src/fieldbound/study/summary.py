"""A study's results, and their files `summary.json` and `curves.csv`."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from fieldbound.estimation.ladder import Unavailable
from fieldbound.estimation.psnr import compute_psnr
from fieldbound.estimation.results import FILE_FIELDS, RungResult
from fieldbound.storage.atomic import write_json
from fieldbound.storage.ledger import matches_record
from fieldbound.storage.manifest import STUDY_FORMAT, Manifest
from fieldbound.storage.spreadsheet import write_csv
from fieldbound.study.analysis import analyze_ladder
from fieldbound.study.selection import select_best_rung, select_rung_for_target
from fieldbound.tasks.base import Task


@dataclass(frozen=True)
class StudySummary:
    """The results of every ladder of a study."""

    task: Task
    rungs: list[RungResult]

    @property
    def manifest(self) -> Manifest:
        """The study's description."""
        return self.task.manifest

    @cached_property
    def best(self) -> RungResult | None:
        """The smallest model that is as good as any."""
        return select_best_rung(self.task, self.rungs)

    @cached_property
    def choice(self) -> RungResult | Unavailable | None:
        """The smallest model that meets `target_psnr`, or None if there is no target."""
        target = self.manifest.analysis.target_psnr
        return None if target is None else select_rung_for_target(self.task, self.rungs, target)

    @property
    def selected(self) -> RungResult | None:
        """The rung that the answer names."""
        return self.choice if isinstance(self.choice, RungResult) else self.best

    @property
    def featured(self) -> RungResult | None:
        """The one rung that stands for the study: the selected one, or else the largest."""
        fitted = (rung for rung in self.rungs if rung.prediction is not None)
        return self.selected or max(fitted, key=lambda rung: rung.params, default=None)

    @property
    def notes(self) -> list[str]:
        """Sentences on what the ladders and the inputs omit."""
        manifest = self.manifest
        notes = [ladder.note for ladder in manifest.ladders.values() if ladder.note]
        notes += manifest.notes
        if count := manifest.unmeasured_count:
            notes.append(f"{count:,} samples are unmeasured, and no error counts them.")
        return notes

    @property
    def is_complete(self) -> bool:
        """Whether every requested fit has a prediction."""
        return all(rung.is_complete for rung in self.rungs)

    def get_ladder(self, arch: str) -> list[RungResult]:
        """Return one family's rungs, smallest first."""
        return [rung for rung in self.rungs if rung.arch == arch]

    def compute_psnr(self, l2: float) -> float:
        """Return the PSNR in dB of an l2 error over all measured samples."""
        return compute_psnr(l2, self.manifest.sample_count, self.manifest.peak)

    def to_json(self) -> dict[str, Any]:
        """Return the contents of `summary.json`."""
        manifest, choice = self.manifest, self.choice
        contents = {
            "format": STUDY_FORMAT,
            "task": manifest.task,
            "data": manifest.name,
            "shape": list(manifest.layout.shape),
            "samples": manifest.sample_count,
            "peak": manifest.peak,
            "stored_peak": manifest.peak * manifest.layout.full_scale,
            "is_exact": self.task.has_exact_residual,
            "choice": choice.id if isinstance(choice, RungResult) else None,
            "level": manifest.analysis.level,
            "command": manifest.command,
            "families": {
                arch: ladder.setup | asdict(ladder.assumptions)
                for arch, ladder in manifest.ladders.items()
            },
            "rungs": [rung.to_json() for rung in self.rungs],
            "notes": self.notes,
            "best": self.best.id if self.best else None,
        }
        if choice is not None:
            contents["target_psnr"] = manifest.analysis.target_psnr
        if isinstance(choice, Unavailable):
            contents["choice_reason"] = choice.reason
        return contents | self.task.get_summary_fields()


def summarize_study(task: Task, use_cache: bool = True) -> StudySummary:
    """Analyze every ladder of the study, and write `summary.json` and `curves.csv`."""
    directory = task.directory
    task = replace(task, manifest=directory.read_manifest())
    rungs = [r for arch in task.manifest.ladders for r in analyze_ladder(task, arch, use_cache)]
    summary = StudySummary(task, rungs)
    _remove_outdated_files(summary)
    write_json(directory.path / "summary.json", summary.to_json())
    write_csv(directory.path / "curves.csv", [rung.to_table_row() for rung in rungs])
    return summary


def _remove_outdated_files(summary: StudySummary) -> None:
    """Delete files that only the previous summary lists, except edited ones and missing fits'."""
    root = summary.task.directory.path
    try:
        previous_rungs = json.loads((root / "summary.json").read_bytes())["rungs"]
    except (FileNotFoundError, ValueError, KeyError):
        return
    missing = {(rung.arch, rung.size) for rung in summary.rungs if rung.status == "missing"}
    previous_files = {
        rung[field]
        for rung in previous_rungs
        for field in FILE_FIELDS
        if rung.get(field) and (rung["arch"], rung["size"]) not in missing
    }
    for name in previous_files - {name for rung in summary.rungs for name in rung.files}:
        path = root / name
        if path.parent.resolve().is_relative_to(root.resolve()) and matches_record(path):
            path.unlink(missing_ok=True)
            with suppress(OSError):  # the directory holds other files
                path.parent.rmdir()
