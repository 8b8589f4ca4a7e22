"""The matplotlib style, and figures with a fixed layout in inches.

Nothing uses pyplot or a layout engine: a layout pass takes as long as drawing the figure.
"""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from fieldbound.report.colors import GRID_COLOR, MUTED_COLOR, TEXT_COLOR
from fieldbound.report.formatting import replace_unprintable
from fieldbound.storage.atomic import write_atomically

DPI = 300
#: The approximate width of a character of a label, in inches.
CHARACTER_WIDTH = 0.056
_STYLE = {
    # Titles contain the names of users' files and families, in which "$" is an ordinary character.
    "text.parse_math": False,
    "text.color": TEXT_COLOR,
    # STIX matches Times, and embeds in a third of DejaVu's time. DejaVu has more characters.
    "font.family": ["STIXGeneral", "DejaVu Sans"],
    "font.size": 9,
    # Publishers reject the default, Type 3 fonts.
    "pdf.fonttype": 42,
    "axes.titlesize": 9,
    # A fixed position skips the search for overlaps with tick labels.
    "axes.titley": 1.0,
    "axes.labelcolor": TEXT_COLOR,
    "axes.edgecolor": MUTED_COLOR,
    "axes.axisbelow": True,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": GRID_COLOR,
    "grid.linewidth": 0.5,
    "xtick.color": TEXT_COLOR,
    "ytick.color": TEXT_COLOR,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
}


@contextmanager
def use_figure_style() -> Iterator[None]:
    """Draw and save figures in this context, which is independent of a user's matplotlibrc."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def shorten_label(label: str, length: int) -> str:
    """Return the printable form of `label`, with its middle elided if it exceeds `length`."""
    label = replace_unprintable(label)
    return label if len(label) <= length else f"{label[: length // 2]}…{label[-length // 2 + 1 :]}"


def create_figure(width: float, height: float, title: str = "") -> Figure:
    """Create an Agg figure of the given size in inches, with `title` at its top left."""
    figure = Figure(figsize=(width, height), dpi=DPI)
    FigureCanvasAgg(figure)
    add_text(figure, 0.1, 0.22, title, size=10)
    return figure


def compute_rectangle(
    figure: Figure, left: float, top: float, width: float, height: float
) -> tuple[float, float, float, float]:
    """Convert inches from the top left to (left, bottom, width, height) in figure fractions."""
    figure_width, figure_height = figure.get_size_inches()
    bottom = 1 - (top + height) / figure_height
    return left / figure_width, bottom, width / figure_width, height / figure_height


def add_axes(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """Add axes at a position in inches from the top left."""
    return figure.add_axes(compute_rectangle(figure, left, top, width, height))


def add_text(figure: Figure, left: float, top: float, text: str, **properties: Any) -> None:
    """Add text at a position in inches from the top left."""
    x, y, _, _ = compute_rectangle(figure, left, top, 0, 0)
    figure.text(x, y, replace_unprintable(text), **properties)


def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` atomically as a PNG file."""
    _write_bytes(path, _encode_png(figure, {}))


def save_png_and_pdf(figure: Figure, paths: Sequence[Path], metadata: Mapping[str, str]) -> None:
    """Write `figure` to each of the PNG `paths`, with `metadata`, and to a PDF file beside it."""
    pdf, png = io.BytesIO(), _encode_png(figure, metadata)
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    for path in paths:
        _write_bytes(path.with_suffix(".pdf"), pdf.getvalue())
        _write_bytes(path, png)


def _encode_png(figure: Figure, metadata: Mapping[str, str]) -> bytes:
    png = io.BytesIO()
    figure.savefig(png, format="png", metadata=metadata, pil_kwargs={"compress_level": 1})
    return png.getvalue()


def _write_bytes(path: Path, content: bytes) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
