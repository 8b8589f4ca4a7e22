"""Colors shared by the HTML report and the figures."""

from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

from fieldbound.tasks.description import Diagram

BLUE, ORANGE, GREEN, PURPLE, RED = "#1f77b4", "#e6801a", "#2c9a4b", "#7b3fb0", "#b3261e"
GRAY, MAGENTA = "#8993a0", "#c2378f"
TEXT_COLOR, MUTED_COLOR, GRID_COLOR = "#1d232b", "#566170", "#e3e7ec"
#: The matplotlib colormaps of errors, and of contrast recovery.
ERROR_COLORMAP, RECOVERY_COLORMAP = "magma", "viridis"


class CurveStyle(NamedTuple):
    """The legend label, color and matplotlib format string of an error curve."""

    label: str
    color: str
    format: str


#: The style of each curve, by its column in `curves.csv`.
CURVE_STYLES = {
    "estimate": CurveStyle("estimate", PURPLE, "o-"),
    "ladder_error": CurveStyle("ladder error", MAGENTA, "o-"),
    "actual": CurveStyle("actual", BLUE, "s--"),
    "paper_estimate": CurveStyle("paper's estimate", ORANGE, "^:"),
    "bound": CurveStyle("bound", GREEN, "o-."),
}


def assign_arrow_colors(diagrams: Sequence[Diagram]) -> dict[str, str]:
    """Return the color of each group of arrows in `diagrams`, by its label."""
    labels = dict.fromkeys(group.label for diagram in diagrams for group in diagram.groups)
    return dict(zip(labels, cycle((GRAY, ORANGE, BLUE, GREEN, PURPLE))))
