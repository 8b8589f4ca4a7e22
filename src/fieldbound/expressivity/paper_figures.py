"""Plot the paper's figures from the experiment records."""

import math
from collections.abc import Sequence
from itertools import cycle
from operator import attrgetter

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fieldbound.expressivity.cell_orientation import (
    ORIENTATIONS,
    classify_cells,
    compute_corner_jacobians,
)
from fieldbound.expressivity.domain_map import compute_random_flip_statistics
from fieldbound.expressivity.experiments import CELL_COUNT
from fieldbound.expressivity.plotting import (
    ORIENTATION_COLORS,
    add_orientation_legend,
    create_panels,
    draw_orientations,
)
from fieldbound.expressivity.records import (
    BandwidthRecord,
    MidpointRecord,
    PlaneRecord,
    VariantRecord,
    group_by,
)
from fieldbound.expressivity.runner import TrainedModel
from fieldbound.expressivity.segments import breakpoints, to_float64_array
from fieldbound.report.colors import BLUE, GRAY, GREEN, ORANGE, RED

ERROR_LABEL = "relative l2 error"


def _plot_means(
    axes: Axes,
    records: Sequence[BandwidthRecord | MidpointRecord],
    x: str,
    y: str,
    color: str,
    label: str,
) -> None:
    """Plot the mean of field `y` at each value of field `x`, with a dot for each record."""
    get_x, get_y = attrgetter(x), attrgetter(y)
    groups = group_by(records, get_x)
    means = [np.mean(list(map(get_y, group))) for group in groups.values()]
    axes.plot(list(groups), means, color=color, label=label)
    axes.plot(
        list(map(get_x, records)),
        list(map(get_y, records)),
        ".",
        color=color,
        alpha=0.45,
        markersize=5,
    )
    axes.set_xlabel(x)


def plot_bandwidth_experiment(records: list[BandwidthRecord]) -> Figure:
    """Plot flips and segments against bandwidth (Figure 4)."""
    figure, grid = create_panels(2, 3, sharex=True, sharey="col")
    counts = {"flips": "flips", "mlp_segments": "MLP segments", "segments": "prediction segments"}
    mean, std = compute_random_flip_statistics(CELL_COUNT + 1)
    for axes_row, model in zip(grid, ("random", "ordered"), strict=True):
        axes_row[0].axhspan(mean - std, mean + std, color=GRAY, alpha=0.25, label="chance")
        for axes, (name, title) in zip(axes_row, counts.items(), strict=True):
            signals = group_by((r for r in records if r.model == model), lambda r: r.signal).items()
            for (index, fits), color in zip(signals, cycle((BLUE, ORANGE, GREEN))):
                _plot_means(axes, fits, "bandwidth", name, color, f"signal {index}")
            axes.set(title=f"{model} start", ylabel=title)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def plot_baseline_mlp_comparison(records: list[BandwidthRecord]) -> Figure:
    """Plot segments and error with and without the grid (Figure 8)."""
    figure, ((segment_axes, error_axes),) = create_panels(1, 2, width=4.6)
    for model, color, label in [("random", BLUE, "with the grid"), ("plain", RED, "plain MLP")]:
        group = [r for r in records if r.model == model]
        _plot_means(segment_axes, group, "bandwidth", "segments", color, label)
        _plot_means(error_axes, group, "bandwidth", "error", color, label)
    segment_axes.set(yscale="log", ylabel="prediction segments")
    error_axes.set(ylabel=ERROR_LABEL)
    error_axes.legend(frameon=False)
    return figure


def plot_midpoint_experiment(records: list[MidpointRecord]) -> Figure:
    """Plot the error against the frozen midpoint (Figure 6)."""
    signals = group_by(records, lambda r: r.left_share)
    column_count = min(len(signals), 3)
    figure, grid = create_panels(math.ceil(len(signals) / column_count), column_count)
    for axes in grid.flat[len(signals) :]:
        axes.set_axis_off()
    for axes, (left_fraction, fits) in zip(grid.flat, signals.items(), strict=False):
        _plot_means(axes, fits, "midpoint", "error", RED, "error")
        axes.axvline(left_fraction, color=BLUE)
        axes.set(
            title=f"{left_fraction:.0%} of the pieces on the left",
            ylabel=ERROR_LABEL,
            ylim=(0, None),
        )
    return figure


def plot_domain_map(fit: TrainedModel) -> Figure:
    """Plot the grid, the MLP and their composition (Figures 5 and 7)."""
    figure, ((grid_axes, mlp_axes), (prediction_axes, breakpoint_axes)) = create_panels(
        2, 2, width=5, sharex="col"
    )
    values, vertices = to_float64_array(fit.grid)[:, 0], np.linspace(0, 1, len(fit.grid))
    low, high = values.min(), values.max()
    mlp_breakpoints = (
        to_float64_array(breakpoints(torch.tensor([[low], [high]]), fit.field.mlp)) * (high - low)
        + low
    )

    def evaluate_mlp(features: np.ndarray) -> np.ndarray:
        output = fit.field.mlp(torch.tensor(features, dtype=torch.float32)[:, None])
        return to_float64_array(output)[:, 0] * fit.scale + fit.offset

    inputs = np.concatenate([[0], fit.network.compute_breakpoints(), [1]])
    features = np.interp(inputs, vertices, values)
    signal = fit.signal.values[:, 0]
    prediction_axes.plot(np.linspace(0, 1, len(signal)), signal, color=GRAY, lw=5, alpha=0.35)
    for cell in range(len(values) - 1):
        color, ends = f"C{cell}", slice(cell, cell + 2)
        inside = np.abs(inputs - vertices[ends].mean()) <= vertices[1] / 2 + 1e-12
        grid_axes.plot(vertices[ends], values[ends], "o-", color=color)
        prediction_axes.plot(
            inputs[inside], evaluate_mlp(features[inside]), ".-", color=color, ms=3, lw=1
        )
        breakpoint_axes.plot(values[ends], vertices[ends], color=color, lw=1)
        breakpoint_axes.plot(features[inside], inputs[inside], ".", color=color, ms=3)
    domain = np.concatenate([[low], mlp_breakpoints, [high]])
    mlp_axes.plot(domain, evaluate_mlp(domain), ".-", color="black", ms=3, lw=1)
    grid_axes.set(title=f"The grid: {len(values) - 1} cells", ylabel="MLP input")
    mlp_axes.set(title=f"The MLP: {len(mlp_breakpoints) + 1} segments", ylabel="output")
    prediction_axes.set(
        title=f"The prediction: {len(inputs) - 1} segments", xlabel="x", ylabel="output"
    )
    breakpoint_axes.set(
        title="Each cell meets the MLP's breakpoints again", xlabel="MLP input", ylabel="x"
    )
    return figure


def plot_cell_orientations(plane: PlaneRecord, variant: VariantRecord) -> Figure:
    """Plot the cell orientations of a 2-D fit, and the feature path of a 1-D fit (Figure 2)."""
    figure, (examples, (cell_axes, fraction_axes, path_axes)) = create_panels(2, 3)
    values = np.array(plane.values)
    orientations = classify_cells(values)
    lowest, low, high, highest = np.sort(compute_corner_jacobians(values), axis=0)
    # The example of each orientation is the cell whose determinants have the largest margin.
    margins = (lowest, -highest, np.minimum(high, -low))
    steps = np.linspace(0, 1, 9)
    weights = np.column_stack([1 - steps, steps])
    for index, axes in enumerate(examples):
        axes.set(
            title=f"a trained cell: {ORIENTATIONS[index]}", xticks=[], yticks=[], frame_on=False
        )
        is_example = (margins[index] == margins[index].max()) & (orientations == index)
        for top, left in np.argwhere(is_example)[:1]:
            corners = values[top : top + 2, left : left + 2]
            mesh = np.einsum("ia,jb,abf->fij", weights, weights, corners)
            axes.plot(*mesh, *mesh.transpose(0, 2, 1), color=(BLUE, ORANGE, GRAY)[index], lw=0.8)
            for label, corner in zip("ABDC", corners.reshape(4, 2), strict=True):
                axes.annotate(label, corner, fontweight="bold")
    draw_orientations(cell_axes, orientations, "every cell of the picture")
    bars = {"trained": plane.shares, "shuffled": plane.shuffled}
    bottoms = np.zeros(len(bars))
    for orientation, color in zip(ORIENTATIONS, ORIENTATION_COLORS, strict=True):
        heights = [bar[orientation] for bar in bars.values()]
        fraction_axes.bar(list(bars), heights, bottom=bottoms, color=color)
        bottoms += heights
    fraction_axes.set(ylabel="share of cells")
    assert variant.path is not None and variant.crossings is not None
    path_axes.plot(*np.transpose(variant.path), "o-", color=GREEN, ms=3, lw=1)
    path_axes.plot(*np.reshape(variant.crossings, (-1, 2)).T, "x", color=RED, ms=4)
    path_axes.set(title=f"a 1-D input: {len(variant.crossings)} crossings")
    path_axes.set(xlabel="feature 1", ylabel="feature 2")
    add_orientation_legend(figure)
    return figure
