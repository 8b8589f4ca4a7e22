"""Figures of images: a ladder's error maps, its worst views, and the task's inputs."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from fieldbound.estimation.results import RungResult
from fieldbound.report.arrays import (
    IMAGE_TITLES,
    SliceSelection,
    Stacks,
    StudyArrays,
    compute_error_vmax,
)
from fieldbound.report.colors import RECOVERY_COLORMAP, RED, TEXT_COLOR
from fieldbound.report.figures.diagrams import draw_diagrams
from fieldbound.report.figures.image_grid import Panel, PanelRow, draw_image_grid
from fieldbound.report.figures.lines import draw_lines
from fieldbound.report.figures.style import shorten_label
from fieldbound.report.formatting import describe_peak
from fieldbound.study.summary import StudySummary
from fieldbound.tasks.base import format_parameter_count

ERROR_TITLES = {
    "error_map": "Estimated error",
    "heatmap": "Paper's heatmap",
    "actual": "True error",
}
ERROR_LABEL = "absolute error"
MAX_SIZE_COUNT, MAX_METHOD_COUNT, MAX_VIEW_COUNT, VIEWS_PER_ROW = 2, 5, 8, 2
MAX_VIEW_NAME_LENGTH = 14
#: Arrays are downsampled to at most this many samples along an axis.
MAX_IMAGE_SIDE, MAX_LINE_LENGTH = 512, 2048


def select_figure_slices(arrays: StudyArrays, slices: Sequence[int] = ()) -> SliceSelection:
    """Return `slices`, or by default the middle slice, at the resolution of a figure."""
    slice_count, *sides = arrays.shape
    max_side = MAX_LINE_LENGTH if arrays.kind == "line" else MAX_IMAGE_SIDE
    return SliceSelection(tuple(slices or [slice_count // 2]), math.ceil(max(sides) / max_side))


def _describe_middle_slice(arrays: StudyArrays) -> str:
    index = arrays.shape[0] // 2
    if arrays.kind not in ("volume", "views"):
        return ""
    suffix = f" of axis {arrays.axes[0]}" if arrays.slice_noun == "slice" else ""
    return f", {arrays.slice_noun} {index}{suffix}"


def _select_rungs(summary: StudySummary, fitted: list[RungResult]) -> list[RungResult]:
    """Return a few evenly spaced rungs, including the one that the answer names."""
    count = MAX_SIZE_COUNT if summary.task.has_size_ladders else MAX_METHOD_COUNT
    indices = np.linspace(0, len(fitted) - 1, min(len(fitted), count)).round().astype(int)
    if summary.selected in fitted:
        index = fitted.index(summary.selected)
        indices[np.argmin(abs(indices - index))] = index
    return [fitted[index] for index in indices]


def _get_rung_label(result: RungResult) -> str:
    return result.method or format_parameter_count(result.params)


def _create_signal_panel(
    caption: str, stack: np.ndarray, limits: tuple[float, float], arrays: StudyArrays
) -> Panel:
    """Return the panel of the first slice, with a colorbar unless it is in color."""
    label = "magnitude" if arrays.layout.is_complex else "value"
    if offset := arrays.display_offsets[0]:
        label += f" \N{MINUS SIGN} {offset:.9g}"
    return Panel(caption, stack[0], limits, colorbar_label=label if stack.shape[-1] == 1 else "")


def _create_error_panels(result: RungResult, stacks: Stacks, names: list[str]) -> list[Panel]:
    psnr = {"error_map": result.estimate_psnr, "actual": result.actual_psnr}
    return [
        Panel(
            ERROR_TITLES[name] + (f" ({psnr[name]:.1f} dB)" if psnr.get(name) else ""),
            stacks[name][0] if name in stacks else None,
            colorbar_label=ERROR_LABEL if name == names[-1] and stacks.keys() & names else "",
        )
        for name in names
    ]


def draw_maps(summary: StudySummary, fitted: list[RungResult]) -> Figure:
    """Draw the reconstructions and error maps of a few of one ladder's `fitted` rungs."""
    arrays, results = StudyArrays(summary.task), _select_rungs(summary, fitted)
    selection = select_figure_slices(arrays)
    inputs = arrays.load_inputs(selection)
    rungs = [(result, arrays.load_rung(result, selection)) for result in results]
    title = summary.task.get_ladder_title(fitted[0].arch) + _describe_middle_slice(arrays)
    if arrays.kind == "line":
        line_rows = {_get_rung_label(result): inputs | stacks for result, stacks in rungs}
        return draw_lines(title, line_rows, selection.stride, arrays.display_offsets)
    if arrays.kind != "image":
        title += f". PSNR is over all {arrays.slice_noun}s"
    limits = arrays.compute_signal_range(inputs | rungs[-1][1])
    names = [name for name in ERROR_TITLES if any(name in stacks for _, stacks in rungs)]
    if "error_map" in names and "heatmap" in names:
        names.remove("heatmap")
    rows = []
    for result, stacks in rungs:
        panels = [_create_signal_panel("Reconstruction", stacks["prediction"], limits, arrays)]
        panels += _create_error_panels(result, stacks, names)
        if (recovery := stacks.get("contrast_recovery")) is not None:
            panel = Panel("Contrast recovery", recovery[0], (0, 1), colormap=RECOVERY_COLORMAP)
            panels.append(replace(panel, colorbar_label="fraction kept"))
        rows.append(PanelRow(panels, _get_rung_label(result), compute_error_vmax(stacks)))
    return draw_image_grid(title, rows, arrays.aspect)


def draw_views(summary: StudySummary, scored: list[RungResult]) -> Figure:
    """Draw the worst views of the best of one ladder's rungs whose views have estimates."""
    task, arrays = summary.task, StudyArrays(summary.task)
    estimates = [(result.estimate, result) for result in scored if result.estimate is not None]
    estimate, result = min(estimates, key=lambda pair: pair[0].l2)
    scores = task.describe_estimate(estimate).views
    assert scores is not None
    views = np.argsort(scores.psnr, kind="stable")[:MAX_VIEW_COUNT].tolist()
    stacks = arrays.load_rung(result, select_figure_slices(arrays, views), with_truth=False)
    limits, vmax, panels = arrays.compute_signal_range(stacks), compute_error_vmax(stacks), []
    for view, image, error in zip(views, stacks["prediction"], stacks["error_map"], strict=True):
        names = arrays.description.view_names
        name = f"{arrays.slice_noun.capitalize()} {view}"
        name = shorten_label(names[view], MAX_VIEW_NAME_LENGTH) if names else name
        caption, color = f"{name}: {scores.psnr[view]:.1f} dB", TEXT_COLOR
        if scores.extrapolates[view]:
            caption, color = f"{caption}, unseen", RED
        panels += [Panel(caption, image, limits, color), Panel(ERROR_TITLES["error_map"], error)]
    row_length, rows = 2 * VIEWS_PER_ROW, []
    for start in range(0, len(panels), row_length):
        *others, last = panels[start : start + row_length]
        rows.append(PanelRow([*others, replace(last, colorbar_label=ERROR_LABEL)], vmax=vmax))
    title = f"{task.get_ladder_title(result.arch)}: the worst {arrays.slice_noun}s by estimate"
    return draw_image_grid(f"{title}, for {describe_peak(task.manifest)}", rows, arrays.aspect)


def draw_overview(summary: StudySummary, _: list[RungResult]) -> Figure:
    """Draw the task's input panels and any ground truth, or else the task's diagrams."""
    arrays = StudyArrays(summary.task)
    if not arrays.description.input_panels:
        return draw_diagrams(arrays.description)
    stacks = arrays.load_inputs(select_figure_slices(arrays))
    limits = arrays.compute_signal_range(stacks)
    panels = [
        Panel(panel.title, stacks[panel.role][0], (0, 1))
        if panel.is_mask
        else _create_signal_panel(panel.title, stacks[panel.role], limits, arrays)
        for panel in arrays.description.input_panels
    ]
    if arrays.has_truth:
        panels.append(_create_signal_panel(IMAGE_TITLES["truth"], stacks["truth"], limits, arrays))
    title = f"What was measured{_describe_middle_slice(arrays)}"
    return draw_image_grid(title, [PanelRow(panels)], arrays.aspect)
