"""The page of a saved model: segments and collisions against error, for its study's ladder."""

from pathlib import Path

import numpy as np

from fieldbound.expressivity.cell_orientation import MAX_WINDOW_CELL_COUNT, ORIENTATIONS
from fieldbound.expressivity.collisions import compute_collision_fraction
from fieldbound.expressivity.model_figures import plot_ladder, plot_orientation_maps
from fieldbound.expressivity.page import PAGE_PATTERNS, Page, Section, format_mean_and_std
from fieldbound.expressivity.profile import LadderProfile, NetworkProfile, RungProfile, SavedNetwork
from fieldbound.models.ngp.family import NGP
from fieldbound.report.formatting import format_number
from fieldbound.report.page import write_report
from fieldbound.storage.directory import StudyDirectory
from fieldbound.storage.ownership import claim_directory
from fieldbound.study.output_guard import OutputGuard
from fieldbound.study.summary import summarize_study
from fieldbound.tasks.registry import open_task


def find_study(model_path: Path) -> StudyDirectory | None:
    """Return the study DIR if `model_path` is DIR/ngp/SIZE/model.safetensors, otherwise None."""
    model_path = model_path.resolve()
    study = StudyDirectory(model_path.parent.parent.parent)
    is_rung = model_path.match(f"{NGP.name}/*/model.safetensors")
    return study if is_rung and study.manifest_path.is_file() else None


def write_model_page(
    model_path: Path, destination: StudyDirectory | Path, line_count: int, overwrite: bool = False
) -> Page[LadderProfile]:
    """Analyze a saved NGP model, and write its page.

    Args:
        model_path: The model's safetensors file.
        destination: The model's study, whose whole NGP ladder is then analyzed and whose report
            is rewritten with a link to the page; or an output directory.
        line_count: The number of lines per axis on which segments are counted.
        overwrite: Whether files that fieldbound did not write may be replaced.
    """
    model = SavedNetwork.from_file(model_path)
    if isinstance(destination, StudyDirectory):
        return _write_study_page(model, destination, line_count, overwrite)
    claim_directory(destination, PAGE_PATTERNS, overwrite)
    return _write_page(model, model.compute_profile(line_count), [], destination, model_path.name)


def _write_study_page(
    model: SavedNetwork, study: StudyDirectory, line_count: int, overwrite: bool
) -> Page[LadderProfile]:
    guard = OutputGuard(study, [], overwrite)
    guard.check_files()
    claim_directory(study.path, PAGE_PATTERNS, overwrite)
    guard.claim_files()
    profile, summary = model.compute_profile(line_count), summarize_study(open_task(study))
    rungs = []
    for result in summary.get_ladder(NGP.name):
        if result.model is None:
            continue
        rung_profile = profile
        if result.size != profile.size:
            rung_model = SavedNetwork.from_file(study.path / result.model)
            rung_profile = rung_model.compute_profile(line_count)
        estimate = result.estimate.l2 if result.estimate else None
        rungs.append(_create_rung(rung_profile, result.params, estimate, result.actual))
    page = _write_page(model, profile, rungs, study.path, summary.manifest.name)
    write_report(summary)
    return page


def _write_page(
    model: SavedNetwork,
    profile: NetworkProfile,
    rungs: list[RungProfile],
    directory: Path,
    name: str,
) -> Page[LadderProfile]:
    """Write the page. If `rungs` is empty, the model is the only rung, and has no errors."""
    rungs = rungs or [_create_rung(profile)]
    sections = [
        _build_ladder_section(rungs, model),
        _build_level_section(profile),
        _build_orientation_section(model),
    ]
    page = Page(directory, f"The hash grid of {name}", sections, LadderProfile(profile.size, rungs))
    page.write_html()
    return page


def _create_rung(
    profile: NetworkProfile,
    parameter_count: int | None = None,
    estimated_error: float | None = None,
    true_error: float | None = None,
) -> RungProfile:
    return RungProfile(
        **vars(profile),
        params=parameter_count,
        estimate=estimated_error,
        actual=true_error,
        colliding=compute_collision_fraction(profile.levels),
    )


def _build_ladder_section(rungs: list[RungProfile], model: SavedNetwork) -> Section:
    table = [
        {
            "log2 table size": str(rung.size),
            "hashed levels": f"{sum(level.hashed for level in rung.levels)} of {len(rung.levels)}",
            "vertices that collide": f"{rung.colliding:.0%}",
            "segments a line": format_mean_and_std(rung.segments),
            "of the encoding alone": f"{np.mean(rung.encoding_segments):,.0f}",
            "estimate": format_number(rung.estimate),
            "actual": format_number(rung.actual),
        }
        for rung in rungs
    ]
    text = (
        f"The linear segments of each rung's {'log density' if model.is_scene else 'prediction'}, "
        f"counted exactly along lines parallel to the axes ({len(rungs[0].segments)} in all): "
        "their mean and standard deviation. A vertex collides if it shares its row of the table; "
        "the share is the mean over levels. Errors are l2 norms. A smaller table has both more "
        "collisions and fewer parameters, so a ladder cannot tell the two causes apart."
    )
    figure = plot_ladder(rungs) if len(rungs) > 1 else None
    return Section("ladder", "Segments and collisions against error", text, table, figure)


def _build_level_section(profile: NetworkProfile) -> Section:
    table = [
        {
            "level": str(index),
            "cells along": f"{level.cells:,}",
            "index": "hashed" if level.hashed else "dense",
            "vertices": f"{level.vertices:,}",
            "rows used": f"{level.rows_used:,}",
            "vertices that collide": f"{level.fraction:.0%}",
            "most in a row": f"{level.most_in_a_row:,}",
        }
        for index, level in enumerate(profile.levels)
    ]
    for row, fractions in zip(table, profile.folds, strict=False):
        row |= {orientation: f"{fractions[orientation]:.0%}" for orientation in ORIENTATIONS}
    text = (
        "Only vertices whose cells meet the domain are counted. A dense level can have collisions "
        "too: as in tiny-cuda-nn, the last vertex along an axis wraps round onto another's row."
    )
    return Section("levels", f"Each level, at size {profile.size}", text, table)


def _build_orientation_section(model: SavedNetwork) -> Section:
    title, maps = f"Folded cells, at size {model.size}", model.compute_orientation_maps()
    if not maps:
        return Section("folds", title, "A field of one axis has no square cells to fold.")
    text = (
        "Each level maps a square cell to a quadrilateral of its two features. The cell is sheared "
        "if the Jacobian is positive at its corners, flipped if it is negative, and twisted, or "
        "folded over itself, if it is both."
    )
    if len(model.shape) == 3:
        text += " The maps show each level's middle plane across the first axis."
    if max(max(orientations.shape) for orientations in maps) == MAX_WINDOW_CELL_COUNT:
        text += f" A level shows at most its middle {MAX_WINDOW_CELL_COUNT:,} cells along an axis."
    return Section("folds", title, text, figure=plot_orientation_maps(maps))
