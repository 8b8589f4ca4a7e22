"""Curves of the l2 error and its bounds against model size, as the paper draws them."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes

from fieldbound.estimation.results import RungResult
from fieldbound.report.colors import CURVE_STYLES


def get_column(results: Sequence[RungResult], name: str) -> np.ndarray:
    """Return a column of `curves.csv`, with NaN for null values."""
    return np.array([result.to_table_row().get(name) for result in results], dtype=float)


def plot_curves(
    axes: Axes, results: Sequence[RungResult], size_axis: str, names: Iterable[str]
) -> None:
    """Plot the curves in `names` that have values, with their intervals, against `size_axis`."""
    sizes = get_column(results, size_axis)
    for name in names:
        values, style = get_column(results, name), CURVE_STYLES[name]
        if np.isnan(values).all():
            continue
        axes.plot(sizes, values, style.format, color=style.color, label=style.label)
        low, high = get_column(results, f"{name}_low"), get_column(results, f"{name}_high")
        if np.count_nonzero(np.isfinite(low)) > 1:
            axes.fill_between(sizes, low, high, color=style.color, alpha=0.18, linewidth=0)
        elif np.isfinite(low).any():
            axes.vlines(sizes, low, high, color=style.color, alpha=0.3, linewidth=6)
        mask = np.array([bool(result.bound and result.bound.contradicted) for result in results])
        if name == "bound" and mask.any():
            (markers,) = axes.plot(sizes[mask], values[mask], "o", label="bound, not assured")
            markers.set(color=style.color, markerfacecolor="white", markersize=5)
