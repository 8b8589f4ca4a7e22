"""Figures of PSNR with its intervals: against model size, or for each of several names."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, FixedLocator, FuncFormatter, MaxNLocator, NullLocator

from fieldbound.estimation.results import RungResult
from fieldbound.report.colors import TEXT_COLOR
from fieldbound.report.figures.style import CHARACTER_WIDTH, add_axes, create_figure, shorten_label
from fieldbound.study.summary import StudySummary

#: Okabe and Ito's palette, which readers with a color vision deficiency can tell apart.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
MARKERS = "os^DvP<X"
SIZE_LABELS = {"ratio": "Parameters per sample", "params": "Parameters"}
#: Lengths in inches. With its margins, a plot fills one column of a two-column page.
PLOT_WIDTH, PLOT_HEIGHT, MARGIN, LEGEND_ROW_HEIGHT, NAME_PITCH = 2.9, 2.1, 0.45, 0.175, 0.2
MAX_TICK_COUNT, MAX_LABEL_LENGTH, MAX_NAMES_HEIGHT, MAX_COLUMN_COUNT = 7, 32, 24, 3
#: A PSNR this far above the median is rounding error, and would compress the axis.
MAX_DISTANCE_DB = 45
#: A PSNR beyond any axis.
INFINITE_PSNR = 1000


class Series(NamedTuple):
    """Rungs that are drawn in one style."""

    rungs: Sequence[RungResult]
    style_index: int = 0


def get_series_style(index: int) -> dict[str, Any]:
    """Return the color and the marker of a series."""
    return {"color": COLORS[index % len(COLORS)], "marker": MARKERS[index % len(MARKERS)]}


def _get_values(rungs: Sequence[RungResult], name: str) -> np.ndarray:
    return np.array([getattr(rung, name) for rung in rungs], dtype=float)


def _get_estimates(rungs: Sequence[RungResult]) -> list[np.ndarray]:
    """Return the estimated PSNR, and the lower and upper limits of its interval."""
    return [_get_values(rungs, f"estimate_psnr{suffix}") for suffix in ("", "_low", "_high")]


def _create_legend_figure(
    rungs: Sequence[RungResult],
    legend: Mapping[str, dict[str, Any]],
    level: float,
    size: tuple[float, float],
    has_lines: bool = True,
) -> tuple[Figure, float]:
    """Return a figure with `legend` and an explanation of the styles, and the legend's height.

    `size` is the width and the height in inches of the area below the legend.
    """
    entries = [(shorten_label(label, MAX_LABEL_LENGTH), style) for label, style in legend.items()]
    # With one series, the explanation has that series' color.
    style = get_series_style(0) | ({"color": TEXT_COLOR} if legend else {})
    if any(rung.estimate_psnr is not None for rung in rungs):
        entries.append((f"estimated, {100 * level:g}% interval", style))
    if any(rung.actual_psnr is not None for rung in rungs):
        entries.append(("true", style | _get_true_style(has_lines)))
    width, height = size
    entry_width = 0.4 + CHARACTER_WIDTH * max((len(label) for label, _ in entries), default=0)
    column_count = max(int(width / entry_width), 1 if legend else 2)
    top = 0.14 + LEGEND_ROW_HEIGHT * math.ceil(len(entries) / column_count)
    figure = create_figure(width, top + height)
    handles = [Line2D([], [], **style) for _, style in entries]
    labels = [label for label, _ in entries]
    figure.legend(handles, labels, loc="upper right", ncols=column_count, fontsize=8)
    return figure, top


def _get_true_style(has_lines: bool) -> dict[str, Any]:
    line = {"linestyle": "--" if has_lines else "", "linewidth": 0.8}
    return line | {"markerfacecolor": "none", "markersize": 5.5, "markeredgewidth": 0.7}


def _set_size_axis(axes: Axes, size_axis: str) -> None:
    """Make the x axis logarithmic, with a few round ticks. The default ones need mathtext."""
    axes.set(xscale="log", xlabel=SIZE_LABELS[size_axis])
    low, high = axes.get_xlim()
    exponents = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for mantissas in (np.arange(1, 10, 0.1), (1, 1.5, 2, 3, 4, 5, 6, 8), (1, 2, 5), (1, 3), (1,)):
        candidates = (mantissa * 10.0**exponent for exponent in exponents for mantissa in mantissas)
        ticks = [tick for tick in candidates if low <= tick <= high]
        if len(ticks) <= MAX_TICK_COUNT:
            break
    axes.xaxis.set_major_locator(FixedLocator(ticks, nbins=MAX_TICK_COUNT))
    axes.xaxis.set_minor_locator(NullLocator())
    plain = FuncFormatter(lambda value, _: f"{value:g}")
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if size_axis == "params" else plain)
    axes.yaxis.set_major_locator(MaxNLocator(MAX_TICK_COUNT - 1, steps=[1, 2, 4, 5, 10]))
    axes.grid()


def _plot_unbounded_interval(
    axes: Axes, start: Sequence[float], end: Sequence[float], color: str
) -> None:
    """Draw an interval with an infinite upper limit as a line that leaves the axes."""
    axes.update_datalim([start])
    axes.add_artist(Line2D(*zip(start, end, strict=True), color=color, linewidth=0.7))


def _plot_intervals(
    axes: Axes, sizes: np.ndarray, estimates: Sequence[np.ndarray], style: dict[str, Any]
) -> None:
    """Plot values with a band, and with bars, which also show the interval of an isolated one."""
    values, low, high = estimates
    axes.fill_between(sizes, low, high, color=style["color"], alpha=0.15, linewidth=0)
    axes.vlines(sizes, low, high, color=style["color"], linewidth=0.7)
    for index in np.flatnonzero(np.isfinite(low) & np.isnan(high)):
        size = sizes[index]
        _plot_unbounded_interval(axes, (size, low[index]), (size, INFINITE_PSNR), style["color"])
    axes.plot(sizes, values, **style)


def _plot_ladders(axes: Axes, series: Sequence[Series], size_axis: str) -> None:
    for rungs, style_index in series:
        sizes, style = _get_values(rungs, size_axis), get_series_style(style_index)
        _plot_intervals(axes, sizes, _get_estimates(rungs), style)
        axes.plot(sizes, _get_values(rungs, "actual_psnr"), **style, **_get_true_style(True))
    rungs = [rung for item in series for rung in item.rungs]
    values = np.concatenate([*_get_estimates(rungs), _get_values(rungs, "actual_psnr")])
    if not len(values := values[np.isfinite(values)]):
        axes.set(xticks=[], yticks=[], xlabel="no PSNR")
        return
    _set_size_axis(axes, size_axis)
    if len(visible := values[values < np.median(values) + MAX_DISTANCE_DB]) < len(values):
        axes.set_ylim(visible.min() - 1, visible.max() + 3)


def draw_size_curves(
    panels: Sequence[tuple[str, Sequence[Series]]],
    legend: Mapping[str, dict[str, Any]],
    size_axis: str,
    level: float,
    psnr_label: str,
) -> Figure:
    """Draw the estimated and the true PSNR of each series against the field `size_axis`.

    Args:
        panels: Each plot's title and ladders, which are in ascending order of size.
        legend: The style of each label, from `get_series_style`.
        size_axis: A key of `SIZE_LABELS`.
        level: The level of the intervals.
        psnr_label: The label of the y axis.
    """
    column_count = 2 if len(panels) == 4 else min(len(panels), MAX_COLUMN_COUNT)
    width, height, title_height = (
        (PLOT_WIDTH, PLOT_HEIGHT, 0.0) if len(panels) == 1 else (1.9, 1.45, 0.2)
    )
    column_pitch, row_pitch = width + MARGIN, title_height + height + MARGIN
    size = 0.15 + column_pitch * column_count, row_pitch * math.ceil(len(panels) / column_count)
    rungs = [rung for _, series in panels for item in series for rung in item.rungs]
    figure, top = _create_legend_figure(rungs, legend, level, size)
    for index, (title, series) in enumerate(panels):
        row, column = divmod(index, column_count)
        left = 0.05 + MARGIN + column * column_pitch
        axes = add_axes(figure, left, top + title_height + row * row_pitch, width, height)
        axes.set(title=shorten_label(title, MAX_LABEL_LENGTH), ylabel="" if column else psnr_label)
        _plot_ladders(axes, series, size_axis)
    return figure


def draw_named_intervals(
    groups: Sequence[tuple[str, Sequence[Series]]],
    legend: Mapping[str, dict[str, Any]],
    level: float,
    psnr_label: str,
) -> Figure:
    """Draw a row for each name, with the PSNR of each of its series, which hold one rung each."""
    names = [shorten_label(name, MAX_LABEL_LENGTH) for name, _ in groups]
    series_count = max(len(series) for _, series in groups)
    height = min((NAME_PITCH + 0.08 * series_count) * max(len(groups), 2), MAX_NAMES_HEIGHT)
    all_rungs = [rung for _, series in groups for item in series for rung in item.rungs]
    left = 0.25 + CHARACTER_WIDTH * max(map(len, names))
    size = left + PLOT_WIDTH + 0.1, height + MARGIN
    figure, top = _create_legend_figure(all_rungs, legend, level, size, has_lines=False)
    axes = add_axes(figure, left, top, PLOT_WIDTH, height)
    for row, (_, series) in enumerate(groups):
        for index, (rungs, style_index) in enumerate(series):
            y, style = [row + (index + 1) / (len(series) + 1) - 0.5], get_series_style(style_index)
            values, low, high = _get_estimates(rungs)
            axes.plot([low[0], high[0]], y * 2, color=style["color"])
            if np.isfinite(low[0]) and np.isnan(high[0]):
                _plot_unbounded_interval(axes, (low[0], *y), (INFINITE_PSNR, *y), style["color"])
            axes.plot(values, y, **style)
            axes.plot(_get_values(rungs, "actual_psnr"), y, **style, **_get_true_style(False))
    # The names of more rows than fit are thinned.
    step = math.ceil(0.12 * len(names) / height)
    axes.set_yticks(range(0, len(names), step), names[::step])
    axes.set(xlabel=psnr_label, ylim=(len(names) - 0.5, -0.5))
    axes.locator_params(axis="x", nbins=MAX_TICK_COUNT - 1)
    axes.grid(axis="x")
    return figure


def _draw_ladder_errors(summary: StudySummary, rungs: list[RungResult], size_axis: str) -> Figure:
    """Draw the ladder error as an RMSE, because a PSNR would present it as the whole error."""
    level, style = summary.manifest.analysis.level, get_series_style(0)
    legend = {f"estimated, {100 * level:g}% interval": style}
    size = PLOT_WIDTH + MARGIN + 0.15, PLOT_HEIGHT + MARGIN
    figure, top = _create_legend_figure(rungs, legend, level, size)
    axes = add_axes(figure, MARGIN + 0.25, top, PLOT_WIDTH - 0.2, PLOT_HEIGHT)
    norms = [(e.l2, e.low, e.high) for rung in rungs if (e := rung.ladder_error)]
    estimates = np.transpose(norms) / math.sqrt(summary.manifest.sample_count)
    _plot_intervals(axes, _get_values(rungs, size_axis), list(estimates), style)
    axes.set(ylabel="RMSE that larger models would remove", ylim=(0, None))
    _set_size_axis(axes, size_axis)
    return figure


def draw_study_psnr(summary: StudySummary, rungs: list[RungResult]) -> Figure:
    """Draw `rungs`, each of which has a PSNR or a ladder error."""
    task, manifest = summary.task, summary.manifest
    level, size_axis = manifest.analysis.level, task.describe_report().size_axis
    psnr_label = f"PSNR (dB, peak {manifest.peak:.4g})"
    if not any(rung.estimate_psnr or rung.actual_psnr for rung in rungs):
        return _draw_ladder_errors(summary, rungs, size_axis)
    if not task.has_size_ladders:
        names = [rung.method or task.get_ladder_title(rung.arch) for rung in rungs]
        groups = [(name, [Series([rung])]) for name, rung in zip(names, rungs, strict=True)]
        return draw_named_intervals(groups, {}, level, psnr_label)
    series, legend = [], {}
    for index, arch in enumerate(manifest.ladders):
        if ladder := [rung for rung in rungs if rung.arch == arch]:
            series.append(Series(ladder, index))
            legend[task.get_ladder_title(arch)] = get_series_style(index)
    return draw_size_curves(
        [("", series)], legend if len(manifest.ladders) > 1 else {}, size_axis, level, psnr_label
    )
