"""The paper's grids of error curves, with a row for each signal and a column for each family."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fieldbound.papers.experiment import FittedLadder, FittedSignal
from fieldbound.report.colors import GREEN
from fieldbound.report.figures.curves import get_column, plot_curves
from fieldbound.report.figures.style import add_axes, add_text, create_figure
from fieldbound.report.formatting import SIZE_AXIS_LABELS, format_markdown_table

COLUMNS = (
    *("signal", "family", "rungs", "bounds", "contradicted", "bound over actual"),
    *("paper's estimate, dB", "dominates", "dominating c", "estimates", "estimate, dB"),
)
#: The size of a panel with its margins, in inches.
PANEL_WIDTH, PANEL_HEIGHT = 3.3, 2.6


def _format_metrics(ladder: FittedLadder) -> list[str]:
    """Return the cells of medians over the rungs that compress the signal, with d/n below 1."""
    has_ratio = ladder.size_axis == "ratio"
    results = [r for r in ladder.results if r.actual and (r.ratio < 1 or not has_ratio)]

    def compute_ratios(name: str) -> np.ndarray:
        ratios = get_column(results, name) / get_column(results, "actual")
        return ratios[ratios > 0]

    bound, paper, estimate = map(compute_ratios, ("bound", "paper_estimate", "estimate"))
    return [
        ladder.title,
        str(len(results)),
        str(len(bound)),
        str(sum(bool(result.bound and result.bound.contradicted) for result in results)),
        f"{np.median(bound):.1f}" if len(bound) else "-",
        f"{np.median(20 * np.log10(paper)):+.1f}" if len(paper) else "-",
        f"{np.count_nonzero(paper >= 1)} of {len(paper)}",
        f"{ladder.paper_constant / paper.min():.1f}" if len(paper) else "-",
        str(len(estimate)),
        f"{np.median(np.abs(20 * np.log10(estimate))):.2f}" if len(estimate) else "-",
    ]


def _draw_panel(figure: Figure, ladder: FittedLadder, left: float, top: float) -> dict[str, Any]:
    """Draw one ladder, and return its legend handles by label."""
    error_axes = add_axes(figure, left + 0.6, top + 0.45, PANEL_WIDTH - 1.2, PANEL_HEIGHT - 0.95)
    bound_axes = error_axes.twinx()
    results, size_axis = ladder.results, ladder.size_axis
    plot_curves(error_axes, results, size_axis, ("actual", "paper_estimate", "estimate"))
    plot_curves(bound_axes, results, size_axis, ("bound",))
    title = f"{ladder.title} (thinned ladder)" if ladder.is_thinned else ladder.title
    error_axes.set(title=title, xlabel=SIZE_AXIS_LABELS[size_axis], ylabel="l2 error")
    error_axes.locator_params(axis="x", nbins=5)
    bound_axes.set_ylabel("bound", color=GREEN)
    bound_axes.tick_params(axis="y", colors=GREEN)
    bound_axes.spines["right"].set(visible=True, color=GREEN)
    handles: dict[str, Any] = {}
    for axes in (error_axes, bound_axes):
        axes.set_ylim(bottom=0)
        axes_handles, labels = axes.get_legend_handles_labels()
        handles |= zip(labels, axes_handles, strict=True)
    return handles


def draw_curve_grid(title: str, signals: Sequence[FittedSignal]) -> tuple[Figure, str]:
    """Return the figure and its Markdown table. As in the paper, bounds use the right axis."""
    column_count = max(2, *(len(signal.ladders) for signal in signals))
    figure = create_figure(PANEL_WIDTH * column_count, PANEL_HEIGHT * len(signals) + 0.65, title)
    handles: dict[str, Any] = {}
    for row_index, signal in enumerate(signals):
        top = 0.35 + PANEL_HEIGHT * row_index
        add_text(figure, 0.1, top + 0.15, signal.title, weight="bold")
        for column_index, ladder in enumerate(signal.ladders):
            handles |= _draw_panel(figure, ladder, PANEL_WIDTH * column_index, top)
    figure.legend(list(handles.values()), list(handles), loc="lower center", ncols=5)
    rows = [[s.title, *_format_metrics(ladder)] for s in signals for ladder in s.ladders]
    return figure, format_markdown_table(COLUMNS, rows)
