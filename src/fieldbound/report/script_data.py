"""The JSON data that the scripts of the HTML report read."""

from dataclasses import asdict
from typing import Any

import numpy as np
from matplotlib import colormaps

from fieldbound.estimation.results import RungResult
from fieldbound.report.arrays import ERROR_STACKS, IMAGE_TITLES, StudyArrays
from fieldbound.report.colors import CURVE_STYLES, ERROR_COLORMAP, RECOVERY_COLORMAP
from fieldbound.report.embedding import EmbeddedImages
from fieldbound.report.formatting import SIZE_AXIS_LABELS, describe_peak, get_rung_label
from fieldbound.report.notes import format_rung_notes
from fieldbound.report.tables import has_only_ladder_errors
from fieldbound.study.summary import StudySummary


def _build_view_scores(summary: StudySummary, result: RungResult) -> dict[str, Any] | None:
    if result.estimate is None:
        return None
    views = summary.task.describe_estimate(result.estimate).views
    return None if views is None else asdict(views) | {"actual": result.actual_view_psnr}


def _list_colors(colormap: str) -> list[list[int]]:
    return colormaps[colormap](np.arange(256), bytes=True)[:, :3].tolist()


def _list_psnr_curves(summary: StudySummary, curves: list[str]) -> list[str]:
    """Return the curves that may be shown as a PSNR, which implies an error against the signal."""
    if summary.task.has_exact_residual or any(rung.estimate for rung in summary.rungs):
        return curves
    return ["actual"] if any(rung.actual is not None for rung in summary.rungs) else []


def build_script_data(summary: StudySummary, arrays: StudyArrays) -> dict[str, Any]:
    """Return the numbers and the encoded images of every rung."""
    manifest, description = summary.manifest, arrays.description
    fitted = [rung for rung in summary.rungs if rung.prediction is not None]
    selected = summary.selected or max(fitted, key=lambda rung: rung.params, default=None)
    embedded = EmbeddedImages(arrays, fitted, selected)
    images = {id(rung): images for rung, images in zip(fitted, embedded.rungs, strict=True)}
    omitted_curve = "estimate" if has_only_ladder_errors(summary.rungs) else "ladder_error"
    curves = [name for name in CURVE_STYLES if name != omitted_curve]

    def build_rung(result: RungResult) -> dict[str, Any]:
        return {
            **dict.fromkeys(curves),
            **result.to_table_row(),
            "label": get_rung_label(result),
            "isSelected": result is selected,
            "notes": format_rung_notes(result),
            "scores": result.spearman,
            "views": _build_view_scores(summary, result),
            "images": images.get(id(result)),
        }

    panels = description.input_panels
    masks = [panel.role for panel in panels if panel.is_mask]
    return {
        "hasSizes": summary.task.has_size_ladders,
        "samples": manifest.sample_count,
        "peak": manifest.peak,
        "peakDescription": describe_peak(manifest),
        "level": manifest.analysis.level,
        "target": manifest.analysis.target_psnr,
        "sizeAxis": [description.size_axis, SIZE_AXIS_LABELS[description.size_axis]],
        "curves": [[name, CURVE_STYLES[name].label, CURVE_STYLES[name].color] for name in curves],
        "psnrCurves": _list_psnr_curves(summary, curves),
        "families": [
            {
                "title": summary.task.get_ladder_title(arch),
                "rungs": [build_rung(result) for result in summary.get_ladder(arch)],
            }
            for arch in manifest.ladders
        ],
        "kind": arrays.kind,
        "shape": arrays.shape,
        "axes": arrays.axes,
        "lengths": arrays.lengths,
        "sliceNoun": arrays.slice_noun.capitalize(),
        "viewNames": description.view_names,
        "hasViewScores": any(_build_view_scores(summary, rung) for rung in fitted),
        "hasContrastRecovery": any(rung.contrast_recovery for rung in fitted),
        "firstSlice": embedded.slice_order[0],
        "inputImages": embedded.inputs,
        "signalRange": embedded.signal_range,
        "titles": [*IMAGE_TITLES.items(), *((panel.role, panel.title) for panel in panels)],
        "errors": ERROR_STACKS,
        "measurements": [panel.role for panel in panels],
        "masks": masks,
        "colormap": _list_colors(ERROR_COLORMAP),
        "recoveryColormap": _list_colors(RECOVERY_COLORMAP),
    }
