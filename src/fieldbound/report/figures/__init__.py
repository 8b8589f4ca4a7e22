"""The PDF and PNG files in a study's `figures` directory.

Each PNG file holds a key of what it shows. matplotlib, which takes most of a report's time, is
imported only if a file is missing or outdated.
"""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from fieldbound.estimation.results import RungResult
from fieldbound.storage.fits import compute_cache_key
from fieldbound.study.dataset import FIGURE_STEM, DatasetSummary
from fieldbound.study.summary import StudySummary

#: Part of each figure's key. Increment it with any change to how figures are drawn.
FIGURE_VERSION = 2
KEY_FIELD = "fieldbound key"


class FigureSpec(NamedTuple):
    """One figure: its kind, the rungs that it shows, and the stems of its identical files."""

    kind: str
    rungs: list[RungResult]
    stems: list[str]


def _list_figures(summary: StudySummary) -> list[FigureSpec]:
    task, description, specs = summary.task, summary.task.describe_report(), []
    plotted = [r for r in summary.rungs if r.estimate_psnr or r.actual_psnr or r.ladder_error]
    if plotted:
        specs.append(FigureSpec("psnr", plotted, ["psnr"]))
    for arch in summary.manifest.ladders:
        curve = [rung for rung in plotted if rung.arch == arch and task.has_size_ladders]
        if curve and len(curve) == len(plotted):
            specs[0].stems.append(f"{arch}_curves")
        elif curve:
            specs.append(FigureSpec("psnr", curve, [f"{arch}_curves"]))
        if fitted := [rung for rung in summary.get_ladder(arch) if rung.prediction]:
            specs.append(FigureSpec("maps", fitted, [f"{arch}_maps"]))
        if scored := [r for r in fitted if r.estimate and task.describe_estimate(r.estimate).views]:
            specs.append(FigureSpec("views", scored, [f"{arch}_views"]))
    if description.input_panels or description.diagrams:
        specs.append(FigureSpec("overview", [], ["overview"]))
    return specs


def _read_key(path: Path) -> str | None:
    """Return the key of a PNG file, or None if it or its PDF file is missing."""
    with suppress(OSError), Image.open(path) as image:
        return image.info.get(KEY_FIELD) if path.with_suffix(".pdf").is_file() else None
    return None


def _draw_and_save(summary: StudySummary, spec: FigureSpec, paths: list[Path], key: str) -> None:
    from fieldbound.report.figures import maps, psnr, style

    drawers = {
        "psnr": psnr.draw_study_psnr,
        "maps": maps.draw_maps,
        "views": maps.draw_views,
        "overview": maps.draw_overview,
    }
    with style.use_figure_style():
        style.save_png_and_pdf(drawers[spec.kind](summary, spec.rungs), paths, {KEY_FIELD: key})


def write_figures(summary: StudySummary) -> list[Path]:
    """Write the study's figures that are missing or outdated, and return all PNG files' paths."""
    manifest, all_paths = summary.manifest, []
    study = manifest.digest, manifest.inputs, manifest.peak, manifest.analysis.level
    for spec in _list_figures(summary):
        results = [rung.to_json() for rung in spec.rungs]
        selection = [rung is summary.selected for rung in spec.rungs]
        key = compute_cache_key(FIGURE_VERSION, study, results, selection)
        paths = [summary.task.directory.path / "figures" / f"{stem}.png" for stem in spec.stems]
        if any(_read_key(path) != key for path in paths):
            _draw_and_save(summary, spec, paths, key)
        all_paths += paths
    return all_paths


def write_dataset_figure(dataset: DatasetSummary) -> Path | None:
    """Write the figure across signals, and return its PNG file. None if no rung has a PSNR."""
    path = dataset.root / f"{FIGURE_STEM}.png"
    rungs = (rung for summary in dataset.summaries.values() for rung in summary.rungs)
    if not any(rung.estimate_psnr or rung.actual_psnr for rung in rungs):
        for outdated_path in (path, path.with_suffix(".pdf")):
            outdated_path.unlink(missing_ok=True)
        return None
    from fieldbound.report.figures import signals, style

    with style.use_figure_style():
        style.save_png_and_pdf(signals.draw_dataset_psnr(dataset), [path], {})
    return path
