"""The paper's grids of heatmaps, with a row for each family, from a small and a large model."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from fieldbound.errors import InputError
from fieldbound.estimation.gap import compute_l2_norm
from fieldbound.estimation.predictor import compute_heatmap
from fieldbound.estimation.results import RungResult
from fieldbound.evaluation.maps import compute_edge_map, compute_rank_correlations
from fieldbound.papers.experiment import FittedLadder, FittedSignal
from fieldbound.report.arrays import StudyArrays, compute_channel_rms, compute_error_vmax
from fieldbound.report.figures.image_grid import Panel, PanelRow, draw_image_grid
from fieldbound.report.figures.maps import ERROR_LABEL, select_figure_slices
from fieldbound.report.formatting import format_markdown_table

COLUMNS = ("signal", "family", "sizes", "Spearman", "an edge map's", "heatmap over actual, dB")


def _select_rung_pair(ladder: FittedLadder) -> tuple[RungResult, RungResult]:
    """Return two fitted rungs in ascending order, with sizes nearest to `size_pair`."""
    fitted = [result for result in ladder.results if result.prediction is not None]
    if len(fitted) < 2:
        raise InputError(
            f"a heatmap needs two sizes of {ladder.arch}, and {len(fitted)} were fitted"
        )
    small_size, large_size = ladder.size_pair
    small = min(fitted[:-1], key=lambda result: abs(result.size - small_size))
    larger = [result for result in fitted if result.size > small.size]
    return small, min(larger, key=lambda result: abs(result.size - large_size))


def _compare_rung_pair(ladder: FittedLadder) -> tuple[PanelRow, list[str]]:
    """Return the panels of the middle slice, and the table cells of the whole arrays."""
    task, arrays, pair = ladder.task, StudyArrays(ladder.task), _select_rung_pair(ladder)
    layout, selection = arrays.layout, select_figure_slices(arrays)
    small, large = (
        layout.to_lattice(np.load(task.directory.path / str(result.prediction))) for result in pair
    )
    if layout.offset is not None:
        small, large = small - layout.offset, large - layout.offset
    heatmap = layout.compute_magnitude(compute_heatmap(small, large, ladder.paper_constant))
    actual = layout.compute_magnitude(small - task.load_inputs("truth")[0])

    truth = arrays.load_inputs(selection)["truth"]
    limits = arrays.compute_signal_range({"truth": truth})
    panels = [Panel("truth", truth[0], limits)]
    for label, result in zip(("small", "large"), pair, strict=True):
        uses_ratio = ladder.size_axis == "ratio"
        size = f"d/n {result.ratio:.2f}" if uses_ratio else f"{result.params:,} params"
        prediction = arrays.load_rung(result, selection, with_truth=False)["prediction"]
        panels.append(Panel(f"{label}: {size}", prediction[0], limits))
    actual_stack, heatmap_stack = (
        compute_channel_rms(arrays.select_stack(error, selection)) for error in (actual, heatmap)
    )
    panels.append(Panel("actual error of small", actual_stack[0]))
    panels.append(
        Panel(f"heatmap, c = {ladder.paper_constant}", heatmap_stack[0], colorbar_label=ERROR_LABEL)
    )
    vmax = compute_error_vmax({"actual": actual_stack})

    has_view_axis = task.has_views and layout.shape[0] > 1
    edges = compute_edge_map(layout.get_display_values(small), int(has_view_axis))
    correlations = compute_rank_correlations({"heatmap": heatmap, "edges": edges}, actual)
    cells = [
        ladder.title,
        ", ".join(str(result.size) for result in pair),
        *("-" if value is None else f"{value:.2f}" for value in correlations.values()),
        f"{20 * np.log10(compute_l2_norm(heatmap) / compute_l2_norm(actual)):+.1f}",
    ]
    return PanelRow(panels, ladder.title, vmax), cells


def draw_heatmap_grid(title: str, signals: Sequence[FittedSignal]) -> tuple[Figure, str]:
    """Return the figure of one signal, and a Markdown table of each heatmap's accuracy."""
    (signal,) = signals
    comparisons = [_compare_rung_pair(ladder) for ladder in signal.ladders]
    aspect = StudyArrays(signal.ladders[0].task).aspect
    figure = draw_image_grid(f"{title}: {signal.title}", [row for row, _ in comparisons], aspect)
    table_rows = [[signal.title, *cells] for _, cells in comparisons]
    return figure, format_markdown_table(COLUMNS, table_rows)
