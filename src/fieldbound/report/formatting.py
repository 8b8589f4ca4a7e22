"""Numbers and phrases shared by the terminal output, the figures and the HTML report."""

import unicodedata
from collections.abc import Sequence

from fieldbound.estimation.results import RungResult
from fieldbound.storage.manifest import Manifest

#: The label of each `ReportDescription.size_axis`.
SIZE_AXIS_LABELS = {"ratio": "parameters per sample, d/n", "params": "parameters"}


def format_number(value: float | None) -> str:
    """Format a value with three significant digits, or None as a dash."""
    return "-" if value is None else f"{value:#.3g}".rstrip(".").replace("e+0", "e")


def replace_unprintable(text: str) -> str:
    """Replace control characters, and a file name's undecodable bytes, with question marks."""
    return "".join("?" if unicodedata.category(c) in ("Cc", "Cs") else c for c in text)


def describe_peak(manifest: Manifest) -> str:
    """Return the phrase that states PSNR's peak, such as "a peak of 1"."""
    phrase, full_scale = f"a peak of {manifest.peak:.4g}", manifest.layout.full_scale
    if full_scale == 1:
        return phrase
    return f"{phrase} ({manifest.peak * full_scale:.5g} in the file's values)"


def format_markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Format a header and rows of cells as a Markdown table."""
    separator = ["---"] * len(header)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, separator, *rows))


def get_rung_label(result: RungResult) -> str:
    """Return the name of a rung's method, or else its size."""
    return result.method or f"size {result.size}"
