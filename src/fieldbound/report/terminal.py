"""The answer and the table that a command prints."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from fieldbound.estimation.results import RungResult
from fieldbound.report.answer import format_answer_paragraphs, list_rungs
from fieldbound.report.columns import TEXT_COLUMNS, Cells, drop_empty_columns, format_rung_cells
from fieldbound.report.formatting import replace_unprintable
from fieldbound.study.summary import StudySummary


def _create_console() -> Console:
    # With markup, brackets in a file name would be parsed as tags.
    return Console(markup=False, highlight=False, emoji=False)


def print_paragraph(text: str, style: str | None = None) -> None:
    """Print `text` and an empty line. Only the terminal wraps it, so that a log can be searched."""
    _create_console().print(replace_unprintable(text) + "\n", style=style, soft_wrap=True)


def print_table(rows: Sequence[Cells]) -> None:
    """Print the columns of `rows` that have a value. A narrow terminal cuts off no number."""
    console, rows = _create_console(), drop_empty_columns(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for heading in rows[0]:
        lines = "\n".join(heading.rsplit(" ", 1))
        table.add_column(lines, justify="left" if heading in TEXT_COLUMNS else "right")
    for row in rows:
        table.add_row(*(replace_unprintable(cell) for cell in row.values()))
    table.width = console.measure(table, options=console.options.update_width(10**4)).maximum
    console.print(table, "", crop=False)


def _format_withheld_notes(summary: StudySummary, answer: str) -> list[str]:
    """Return one sentence for each reason for a missing estimate that `answer` does not give."""
    rungs_by_reason: dict[str, list[RungResult]] = defaultdict(list)
    for rung in summary.rungs:
        if rung.estimate_reason is not None and rung.estimate_reason not in answer:
            rungs_by_reason[rung.estimate_reason].append(rung)
    return [
        f"No estimate for {list_rungs(summary, rungs)}, because {reason}."
        for reason, rungs in rungs_by_reason.items()
    ]


def print_summary(summary: StudySummary) -> None:
    """Print the answer, one table of all rungs, and why any estimate is missing."""
    answer, *notes = format_answer_paragraphs(summary)
    print_paragraph(answer)
    for paragraph in notes:
        print_paragraph(paragraph, "dim")
    rows = drop_empty_columns([format_rung_cells(summary, rung) for rung in summary.rungs])
    withheld_notes = _format_withheld_notes(summary, answer)
    if not rows or set(rows[0]) <= set(TEXT_COLUMNS):  # the table would hold no number
        for note in withheld_notes:
            print_paragraph(note, "dim")
        return
    if len(summary.manifest.ladders) == 1:
        rows = [row | {"family": ""} for row in rows]
    shape = " x ".join(map(str, summary.manifest.layout.shape))
    caption = f"{summary.manifest.name}, {shape}. PSNR is in dB."
    if summary.selected is not None and len(rows) > 1:
        markers = ("*" if rung is summary.selected else "" for rung in summary.rungs)
        rows = [{"": marker} | row for marker, row in zip(markers, rows, strict=True)]
        caption += " The answer describes the row with *."
    print_table(rows)
    print_paragraph(" ".join([caption, *withheld_notes]), "dim")


def print_path(label: str, path: Path) -> None:
    """Print the absolute path of an output on one line."""
    _create_console().print(replace_unprintable(f"{label}: {path.resolve()}"), soft_wrap=True)
