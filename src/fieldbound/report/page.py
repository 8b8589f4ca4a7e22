"""The self-contained HTML report."""

import re
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from fieldbound.report.answer import format_answer, format_answer_notes
from fieldbound.report.arrays import StudyArrays
from fieldbound.report.colors import assign_arrow_colors
from fieldbound.report.formatting import describe_peak
from fieldbound.report.glossary import find_term, list_terms
from fieldbound.report.notes import format_incomplete_notes, format_ladder_notes
from fieldbound.report.script_data import build_script_data
from fieldbound.report.tables import build_tables
from fieldbound.storage.atomic import write_text
from fieldbound.study.summary import StudySummary

#: The scripts in order of execution. They are concatenated into one module.
SCRIPTS = (
    *("dom", "state", "axes", "picker", "curves", "stack", "region", "lines", "probe", "viewer"),
    *("views", "location", "main"),
)


def _read_asset(name: str) -> str:
    return files("fieldbound.report").joinpath("web", name).read_text(encoding="utf-8")


def _build_ladder_section(summary: StudySummary, arch: str) -> dict[str, Any]:
    results = summary.get_ladder(arch)
    return {
        "title": summary.task.get_ladder_title(arch),
        "assumptions": summary.manifest.ladders[arch].assumptions,
        "tables": build_tables(summary, arch),
        "notes": format_ladder_notes(results),
        "unfinished": format_incomplete_notes(results),
    }


def write_report(summary: StudySummary) -> Path:
    """Write `report.html`, and return its path."""
    task, manifest = summary.task, summary.manifest
    arrays = StudyArrays(task)
    environment = Environment(autoescape=True, trim_blocks=True, undefined=StrictUndefined)
    template = environment.from_string(_read_asset("page.html"))
    values = {
        "manifest": manifest,
        "description": arrays.description,
        "arrays": arrays,
        "answer": format_answer(summary),
        "answer_notes": format_answer_notes(summary),
        "peak_description": describe_peak(manifest),
        "ladders": [_build_ladder_section(summary, arch) for arch in manifest.ladders],
        "has_sizes": task.has_size_ladders,
        "has_estimates": any(rung.estimate for rung in summary.rungs),
        "arrow_colors": assign_arrow_colors(arrays.description.diagrams),
        "has_expressivity": (task.directory.path / "expressivity.html").is_file(),
        "data": build_script_data(summary, arrays),
        "find_term": find_term,
        "list_terms": lambda html: list_terms(re.sub(r"<[^>]*>", " ", html)),
        "style": _read_asset("page.css"),
        "script": "\n".join(_read_asset(f"{name}.js") for name in SCRIPTS),
    }
    page = template.render(values)
    path = task.directory.path / "report.html"
    # Undecodable bytes in a file name are lone surrogates, which UTF-8 cannot encode.
    write_text(path, page.encode(errors="replace").decode())
    return path
