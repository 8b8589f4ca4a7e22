"""The table and the figure across the signals of a data set."""

from collections import defaultdict
from statistics import fmean

from fieldbound.estimation.results import RungResult
from fieldbound.report import figures
from fieldbound.report.columns import (
    ESTIMATED_PSNR,
    TRUE_PSNR,
    Cells,
    drop_empty_columns,
    format_rung_cells,
)
from fieldbound.report.latex import format_latex_table
from fieldbound.report.terminal import print_paragraph, print_path, print_table
from fieldbound.storage.atomic import write_text
from fieldbound.storage.spreadsheet import write_csv
from fieldbound.study.dataset import CSV_NAME, LATEX_NAME, DatasetSummary, select_table_rungs
from fieldbound.study.selection import compute_psnr_lower_limit

#: For each column that has a mean, the rung's field and its format.
MEAN_COLUMNS = {
    ESTIMATED_PSNR: ("estimate_psnr", ".1f"),
    TRUE_PSNR: ("actual_psnr", ".1f"),
    "SSIM": ("ssim", ".3f"),
}
#: The columns whose cells are equal in the rows that one mean covers.
GROUP_COLUMNS = ("settings", "family", "method")


def _list_signal_rows(dataset: DatasetSummary) -> list[tuple[Cells, RungResult | None]]:
    rows: list[tuple[Cells, RungResult | None]] = []
    for entry, summary in dataset.summaries.items():
        target_psnr = summary.manifest.analysis.target_psnr
        for rung in select_table_rungs(summary):
            cells = {"signal": entry.name, "settings": entry.settings}
            cells |= format_rung_cells(summary, rung)
            if target_psnr and compute_psnr_lower_limit(summary.task, rung) < target_psnr:
                cells["status"] = cells["status"] or "target not met"
            rows.append((cells, rung))
    for entry in (entry for entry in dataset.entries if entry.error):
        rows.append(({"signal": entry.name, "settings": entry.settings, "status": "error"}, None))
    return rows


def _list_mean_rows(signal_rows: list[tuple[Cells, RungResult | None]]) -> list[Cells]:
    """Return each family's or method's means. One that would omit a withheld value is left out."""
    groups: dict[tuple[str, ...], list[RungResult]] = defaultdict(list)
    for cells, rung in signal_rows:
        if rung is not None:
            groups[tuple(cells.get(column, "") for column in GROUP_COLUMNS)].append(rung)
    rows = []
    for key, rungs in groups.items():
        means = {}
        for column, (field, format_spec) in MEAN_COLUMNS.items():
            if None not in (values := [getattr(rung, field) for rung in rungs]):
                means[column] = format(fmean(values), format_spec)
        if means and len(rungs) > 1:
            group_cells = dict(zip(GROUP_COLUMNS, key, strict=True))
            rows.append({"signal": f"mean of {len(rungs)}"} | group_cells | means)
    return rows


def format_dataset_answer(dataset: DatasetSummary) -> str:
    """Return the sentences that state how many signals have results, and their mean PSNR."""
    sentences = [f"{len(dataset.summaries)} of {len(dataset.entries)} signals have results."]
    for row in _list_mean_rows(_list_signal_rows(dataset)):
        name = " ".join(filter(None, (row["family"], row["method"], row["settings"])))
        clauses = [f"is {row[TRUE_PSNR]} dB"] if TRUE_PSNR in row else []
        clauses += [f"is estimated at {row[ESTIMATED_PSNR]} dB"] if ESTIMATED_PSNR in row else []
        if clauses:
            sentences.append(f"The mean PSNR of {name} {', and '.join(clauses)}.")
    return " ".join(sentences)


def _list_notes(dataset: DatasetSummary) -> list[str]:
    """Return the table's caption, and the reasons for missing estimates and for errors."""
    summaries = dataset.summaries
    notes = ["PSNR is in dB, for each signal's own peak."]
    if any(summary.task.has_size_ladders for summary in summaries.values()):
        has_target = any(summary.manifest.analysis.target_psnr for summary in summaries.values())
        rule = "smallest model that meets the target" if has_target else "best model"
        notes.append(f"A row is a family's {rule}, and the CSV file has every size.")
    assumptions = dict.fromkeys(s.task.describe_report().assumption for s in summaries.values())
    notes += [f"The estimates assume that {assumption}." for assumption in assumptions]
    labels_by_reason: dict[str, dict[str, None]] = defaultdict(dict)
    for entry, summary in summaries.items():
        for reason in filter(None, (rung.estimate_reason for rung in select_table_rungs(summary))):
            labels_by_reason[reason][entry.label] = None
    for reason, labels in labels_by_reason.items():
        notes.append(f"An estimate is missing for {', '.join(labels)}, because {reason}.")
    return notes


def write_dataset_outputs(dataset: DatasetSummary, quiet: bool = False) -> None:
    """Write the CSV file, the LaTeX table and the figure, and print the results unless `quiet`."""
    signal_rows = _list_signal_rows(dataset)
    rows = drop_empty_columns([cells for cells, _ in signal_rows] + _list_mean_rows(signal_rows))
    write_csv(dataset.root / CSV_NAME, dataset.list_rows())
    latex = format_latex_table(rows[: len(signal_rows)], rows[len(signal_rows) :])
    write_text(dataset.root / LATEX_NAME, latex)
    if not quiet:
        print_paragraph(format_dataset_answer(dataset))
        print_table(rows)
        print_paragraph(" ".join(_list_notes(dataset)), "dim")
        for entry in (entry for entry in dataset.entries if entry.error):
            print_paragraph(f"{entry.label} has no results: {entry.error}")
    figure_path = figures.write_dataset_figure(dataset)
    if not quiet:
        print_path("Table", dataset.root / CSV_NAME)
        print_path("LaTeX", dataset.root / LATEX_NAME)
        if figure_path is not None:
            print_path("Figure", figure_path)
