"""A figure of rows of images with colorbars.

All images and colorbars share one axes in inches, because each further axes costs about 20 ms.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from fieldbound.report.colors import ERROR_COLORMAP, GRID_COLOR, MUTED_COLOR, TEXT_COLOR
from fieldbound.report.figures.style import CHARACTER_WIDTH, add_axes, create_figure, shorten_label

#: Lengths in inches.
PANEL_WIDTH, PANEL_GAP, CAPTION_HEIGHT, TITLE_HEIGHT = 1.71, 0.06, 0.22, 0.26
COLORBAR_WIDTH, COLORBAR_PITCH = 0.08, 0.66
#: The limits of a panel's height over its width.
MIN_ASPECT, MAX_ASPECT = 0.3, 2.2
_CENTERED: dict[str, Any] = {"horizontalalignment": "center", "verticalalignment": "center"}


@dataclass(frozen=True)
class Panel:
    """One captioned image."""

    caption: str
    #: (rows, columns, 1 or 3), or None for a placeholder. NaN is transparent.
    values: np.ndarray | None
    #: The values drawn as black and white. None for an error map, which uses the row's `vmax`.
    limits: tuple[float, float] | None = None
    caption_color: str = TEXT_COLOR
    #: The label of a colorbar to the right of the image, or the empty string for no colorbar.
    colorbar_label: str = ""
    #: The colormap between `limits`, or None for gray or the array's own colors.
    colormap: str | None = None

    @property
    def pitch(self) -> float:
        """The distance in inches to the next panel."""
        return PANEL_WIDTH + PANEL_GAP + (COLORBAR_PITCH if self.colorbar_label else 0)


@dataclass(frozen=True)
class PanelRow:
    """A row of panels."""

    panels: Sequence[Panel]
    label: str = ""
    #: The upper limit of the error maps' color scale.
    vmax: float = 0.0


def draw_image_grid(title: str, rows: Sequence[PanelRow], aspect: float) -> Figure:
    """Draw `rows` of panels whose height over width is `aspect`."""
    panel_height = PANEL_WIDTH * min(max(aspect, MIN_ASPECT), MAX_ASPECT)
    row_pitch = panel_height + CAPTION_HEIGHT
    left_margin = 0.24 if any(row.label for row in rows) else 0.1
    right = left_margin + max(sum(panel.pitch for panel in row.panels) for row in rows)
    width = max(right, 0.2 + 1.2 * CHARACTER_WIDTH * len(title))
    height = TITLE_HEIGHT + row_pitch * len(rows) + 0.08
    figure = create_figure(width, height, title)
    axes = add_axes(figure, 0, 0, width, height)
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    for row_index, row in enumerate(rows):
        left, top = left_margin, TITLE_HEIGHT + row_index * row_pitch + CAPTION_HEIGHT
        label = shorten_label(row.label, int(row_pitch / CHARACTER_WIDTH))
        axes.text(0.14, top + panel_height / 2, label, rotation=90, **_CENTERED)
        for panel in row.panels:
            axes.text(left, top - 0.05, panel.caption, color=panel.caption_color)
            _draw_panel(axes, panel, row.vmax or 1, left, top, panel_height)
            if panel.colorbar_label:
                _draw_colorbar(
                    axes, panel, row.vmax or 1, left + PANEL_WIDTH + PANEL_GAP, top, panel_height
                )
            left += panel.pitch
    return figure


def _draw_pixels(
    axes: Axes, pixels: np.ndarray, left: float, top: float, width: float, height: float
) -> None:
    # Without interpolation, a PDF holds the pixels themselves.
    extent = left, left + width, top + height, top
    axes.imshow(pixels, extent=extent, aspect="auto", interpolation="none")
    axes.add_artist(Rectangle((left, top), width, height, fill=False, color=GRID_COLOR, lw=0.4))


def _draw_panel(
    axes: Axes, panel: Panel, vmax: float, left: float, top: float, height: float
) -> None:
    if panel.values is None:
        center = left + PANEL_WIDTH / 2, top + height / 2
        axes.text(*center, "not available", color=MUTED_COLOR, **_CENTERED)
    else:
        pixels = _convert_to_rgba(panel.values, panel, vmax)
        _draw_pixels(axes, pixels, left, top, PANEL_WIDTH, height)


def _draw_colorbar(
    axes: Axes, panel: Panel, vmax: float, left: float, top: float, height: float
) -> None:
    low, high = panel.limits or (0, vmax)
    gradient = np.linspace(high, low, 256).reshape(-1, 1, 1)
    _draw_pixels(axes, _convert_to_rgba(gradient, panel, vmax), left, top, COLORBAR_WIDTH, height)
    ticks = np.array(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high))
    ticks = ticks[(low <= ticks) & (ticks <= high)]
    right, positions = left + COLORBAR_WIDTH, top + height * (high - ticks) / (high - low)
    axes.hlines(positions, right, right + 0.03, color=TEXT_COLOR, linewidth=0.5)
    labels = [f"{tick + 0.0:.5g}".replace("e+0", "e").replace("e-0", "e-") for tick in ticks]
    for label, position in zip(labels, positions, strict=True):
        axes.text(right + 0.05, position, label, size=7.5, verticalalignment="center")
    label_left = right + 0.14 + 0.05 * max(map(len, labels), default=0)
    axes.text(label_left, top + height / 2, panel.colorbar_label, size=8, rotation=90, **_CENTERED)


def _convert_to_rgba(values: np.ndarray, panel: Panel, vmax: float) -> np.ndarray:
    low, high = panel.limits or (0, vmax)
    fractions = np.clip((values - low) / ((high - low) or 1), 0, 1)
    if colormap := ERROR_COLORMAP if panel.limits is None else panel.colormap:
        return colormaps[colormap](fractions[..., 0], bytes=True)
    rgba = np.empty((*values.shape[:2], 4), np.uint8)
    rgba[..., :3] = np.rint(255 * np.nan_to_num(fractions))
    rgba[..., 3] = np.where(np.isnan(fractions).any(axis=-1), 0, 255)
    return rgba
