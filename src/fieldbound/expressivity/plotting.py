"""Plotting helpers shared by the expressivity figures."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from fieldbound.expressivity.cell_orientation import ORIENTATIONS
from fieldbound.report.colors import BLUE, ORANGE, TEXT_COLOR

ORIENTATION_COLORS = (BLUE, ORANGE, "#ddd5ea", TEXT_COLOR)


def create_panels(
    row_count: int, column_count: int, width: float = 3.6, **options: Any
) -> tuple[Figure, Any]:
    """Create a figure and its (row_count, column_count) axes, each `width` inches wide."""
    figure = Figure(
        figsize=(width * column_count, 3.1 * row_count + 0.2), dpi=110, layout="constrained"
    )
    grid = figure.subplots(row_count, column_count, squeeze=False, **options)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, grid


def draw_orientations(axes: Axes, orientations: np.ndarray, title: str) -> None:
    """Draw a 2-D array of indices into `ORIENTATIONS`."""
    colormap = ListedColormap(ORIENTATION_COLORS)
    axes.imshow(
        orientations, cmap=colormap, vmin=0, vmax=len(ORIENTATIONS) - 1, interpolation="nearest"
    )
    axes.set(title=title, xticks=[], yticks=[], frame_on=False)


def add_orientation_legend(figure: Figure) -> None:
    """Add a legend of the orientation colors below the figure."""
    patches = [
        Patch(color=color, label=orientation)
        for orientation, color in zip(ORIENTATIONS, ORIENTATION_COLORS, strict=True)
    ]
    figure.legend(
        handles=patches, loc="outside lower center", ncols=len(ORIENTATIONS), frameon=False
    )
