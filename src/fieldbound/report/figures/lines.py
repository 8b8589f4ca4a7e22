"""The figure of a one-dimensional signal's reconstructions and errors."""

import numpy as np
from matplotlib.figure import Figure

from fieldbound.report.arrays import ERROR_STACKS, IMAGE_TITLES, Stacks, compute_error_vmax
from fieldbound.report.colors import BLUE, GRAY, PURPLE, TEXT_COLOR
from fieldbound.report.figures.style import add_axes, create_figure

#: The color of each stack, in the order of drawing.
LINE_COLORS = {
    "truth": GRAY,
    "prediction": TEXT_COLOR,
    "actual": BLUE,
    "error_map": PURPLE,
}
#: The height of a row of axes with its margin, in inches.
ROW_PITCH = 1.15


def draw_lines(title: str, rows: dict[str, Stacks], stride: int, offsets: list[float]) -> Figure:
    """Draw each row's signal on the left, and its errors on the right.

    Args:
        title: The figure's title.
        rows: Stacks of one slice of one row, by their label.
        stride: The distance between consecutive values, in samples.
        offsets: For each channel, the value that is added to the signal.
    """
    figure, handles = create_figure(7.2, 0.9 + ROW_PITCH * len(rows), title), {}
    for index, (label, stacks) in enumerate(rows.items()):
        top = 0.65 + index * ROW_PITCH
        signal_axes, error_axes = (add_axes(figure, left, top, 2.8, 0.95) for left in (0.75, 4.3))
        for name in (name for name in LINE_COLORS if name in stacks):
            axes, values = error_axes, stacks[name][0, 0]
            if name not in ERROR_STACKS:
                axes, values = signal_axes, values + np.array(offsets)
            samples = stride * np.arange(len(values))
            lines = axes.plot(samples, values, color=LINE_COLORS[name], linewidth=0.6, alpha=0.75)
            handles[IMAGE_TITLES[name]] = lines[0]
        signal_axes.set_ylabel(label)
        error_axes.set(ylabel="absolute error", ylim=(0, compute_error_vmax(stacks) or 1))
        for axes in (signal_axes, error_axes):
            axes.locator_params(nbins=4)
            axes.set_xmargin(0)
            if index == len(rows) - 1:
                axes.set_xlabel("sample")
            else:
                axes.set_xticks([])
    anchor = (0, 1 - 0.25 / figure.get_figheight())
    figure.legend(
        list(handles.values()), list(handles), loc="upper left", bbox_to_anchor=anchor, ncols=5
    )
    return figure
