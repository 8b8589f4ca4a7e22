"""The figures of a saved model's page."""

import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fieldbound.expressivity.plotting import (
    add_orientation_legend,
    create_panels,
    draw_orientations,
)
from fieldbound.expressivity.profile import RungProfile
from fieldbound.report.colors import BLUE, PURPLE

MAP_COLUMN_COUNT = 5


def plot_ladder(rungs: list[RungProfile]) -> Figure:
    """Plot collisions by level, and the error against collisions and against segments."""
    figure, ((level_axes, collision_axes, segment_axes),) = create_panels(1, 3, width=3.9)
    fractions = [[level.fraction for level in rung.levels] for rung in rungs]
    image = level_axes.imshow(
        np.transpose(fractions), vmin=0, vmax=1, aspect="auto", origin="lower"
    )
    figure.colorbar(image, ax=level_axes, format=PercentFormatter(1), label="vertices that collide")
    level_axes.set_xticks(range(len(rungs)), [rung.size for rung in rungs], fontsize=8)
    level_axes.set(xlabel="log2 table size", ylabel="level")
    level_axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    for axes, x_values, label in [
        (collision_axes, [rung.colliding for rung in rungs], "vertices that collide"),
        (segment_axes, [float(np.mean(rung.segments)) for rung in rungs], "segments a line"),
    ]:
        axes.set(xlabel=label, ylabel="l2 error, marked with the size")
        labeled_points: dict[int, tuple[float, float]] = {}
        for name, errors, style, color in [
            ("estimate", [rung.estimate for rung in rungs], "x--", PURPLE),
            ("actual", [rung.actual for rung in rungs], "o-", BLUE),
        ]:
            points = {i: (x_values[i], error) for i, error in enumerate(errors) if error}
            if points:
                axes.semilogy(*zip(*points.values(), strict=True), style, c=color, label=name)
                axes.legend(frameon=False)
            labeled_points |= points
        for index, point in labeled_points.items():
            axes.annotate(rungs[index].size, point, (5, 4), textcoords="offset points", size=8)
    collision_axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    segment_axes.xaxis.set_major_locator(MaxNLocator(5))
    return figure


def plot_orientation_maps(maps: list[np.ndarray]) -> Figure:
    """Plot one map of cell orientations per level."""
    column_count = min(len(maps), MAP_COLUMN_COUNT)
    figure, grid = create_panels(math.ceil(len(maps) / column_count), column_count, width=2.7)
    for level, axes in enumerate(grid.flat):
        if level < len(maps):
            draw_orientations(axes, maps[level], f"level {level}")
        else:
            axes.set_axis_off()
    add_orientation_legend(figure)
    return figure
