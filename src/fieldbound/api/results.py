"""A finished study, in Python."""

import html
import json
from pathlib import Path
from typing import Any

import numpy as np

from fieldbound.errors import InputError
from fieldbound.estimation.results import RungResult
from fieldbound.report.answer import format_answer_paragraphs
from fieldbound.storage.directory import StudyDirectory
from fieldbound.study.summary import StudySummary
from fieldbound.tasks.registry import open_task


class Study:
    """The results in a study's directory. A notebook shows its report.

    Attributes:
        path: The directory.
        summary: The contents of `summary.json`.
        rungs: Its list of rungs.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
        StudyDirectory(self.path).read_manifest()  # rejects a directory that is no study
        self.summary: dict[str, Any] = json.loads((self.path / "summary.json").read_bytes())
        self.rungs: list[dict[str, Any]] = self.summary["rungs"]

    def rung(self, arch: str | None = None, size: int | None = None) -> dict[str, Any]:
        """Return the one matching rung. The default is `choice`, or else `best`."""
        query = {key: value for key, value in (("arch", arch), ("size", size)) if value is not None}
        query = query or self.summary["choice"] or self.summary["best"] or {}
        matches = [rung for rung in self.rungs if query.items() <= rung.items()]
        if len(matches) == 1:
            return matches[0]
        if not query:
            raise InputError("no rung has an estimate, so name one by its arch and size")
        available = ", ".join(f"{rung['arch']} {rung['size']}" for rung in self.rungs)
        raise InputError(f"{len(matches)} rungs match {query}; the rungs are {available}")

    def array(self, name: str, arch: str | None = None, size: int | None = None) -> np.ndarray:
        """Return one of a rung's arrays, such as `prediction`, `error_map` or `contrast_recovery`.

        It has the input's shape. Errors are in the signal's units.
        """
        rung = self.rung(arch, size)
        if str(relative_path := rung.get(name)).endswith(".npy"):
            return np.load(self.path / str(relative_path))
        if name in ("error_map", "error_band", "contrast_recovery") and rung.get("estimate_reason"):
            raise InputError(f"the rung has no {name}, because {rung['estimate_reason']}")
        raise InputError(f"the rung has no {name}")

    def load_summary(self) -> StudySummary:
        """Return the typed form of `summary.json`."""
        task = open_task(StudyDirectory(self.path))
        results = [RungResult.from_json(rung, task.estimate_type) for rung in self.rungs]
        return StudySummary(task, results)

    def _format_answer(self) -> str:
        return "\n".join(format_answer_paragraphs(self.load_summary()))

    def __str__(self) -> str:
        return f"{self._format_answer()}\nReport: {self.path / 'report.html'}"

    def __repr__(self) -> str:
        return f"<Study in {self.path}: {self._format_answer()}>"

    def _repr_html_(self) -> str:
        page = html.escape((self.path / "report.html").read_text(encoding="utf-8"))
        return (
            f"<p>{html.escape(self._format_answer())}</p>"
            f'<iframe srcdoc="{page}" sandbox="allow-scripts" title="fieldbound report" '
            'style="width: 100%; height: 50rem; border: 0"></iframe>'
        )
