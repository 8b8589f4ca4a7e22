"""A ladder's tables, for the HTML report."""

import math
from collections.abc import Sequence

from fieldbound.estimation.estimate import Estimate
from fieldbound.estimation.results import Interval, RungResult
from fieldbound.report.arrays import IMAGE_TITLES
from fieldbound.report.formatting import format_number
from fieldbound.study.summary import StudySummary

#: Formatted cells by their column's heading.
TableRow = dict[str, str]
#: The columns that only a ladder of sizes has.
SIZE_COLUMNS = {"d/n", "paper's estimate", "bound", "paper's miss, dB", IMAGE_TITLES["heatmap"]}


def has_only_ladder_errors(results: Sequence[RungResult]) -> bool:
    """Return whether the rungs have a `ladder_error` in place of an estimate."""
    return any(r.ladder_error for r in results) and not any(r.estimate for r in results)


def build_tables(summary: StudySummary, arch: str) -> dict[str, list[TableRow]]:
    """Return a ladder's tables by caption, each with one row for each rung.

    Args:
        summary: The study's results.
        arch: The ladder's family.
    """
    results = summary.get_ladder(arch)
    if not results:
        return {}
    has_sizes = summary.task.has_size_ladders
    tables = {"": _build_error_rows(summary, results)}
    if part_rows := _build_part_rows(summary, results):
        tables["Where the error comes from"] = part_rows
    if (region := results[0].roi) is not None:
        caption = f"In the region of {region.samples:,} samples"
        tables[caption] = _build_region_rows(summary, results)
    if any(result.actual is not None for result in results):
        caption = "Against the truth. A map's score is its Spearman correlation"
        tables[caption] = [_build_score_row(summary, result) for result in results]
    keys = [{"size": str(r.size)} if has_sizes else {"method": str(r.method)} for r in results]

    def is_shown(name: str, rows: list[TableRow]) -> bool:
        is_empty = all(row[name] == "-" for row in rows)
        return not is_empty and (has_sizes or name not in SIZE_COLUMNS)

    return {
        caption: [
            key | {name: cell for name, cell in row.items() if is_shown(name, rows)}
            for key, row in zip(keys, rows, strict=True)
        ]
        for caption, rows in tables.items()
        if any(is_shown(name, rows) for name in rows[0])
    }


def _format_optional(value: float | None, format_spec: str) -> str:
    return "-" if value is None else format(value, format_spec)


def _format_psnr(summary: StudySummary, l2: float | None) -> str:
    return "-" if l2 is None else f"{summary.compute_psnr(l2):.1f}"


def _format_interval_cells(
    summary: StudySummary, heading: str, error: Estimate | Interval | None
) -> TableRow:
    interval_heading = f"{100 * summary.manifest.analysis.level:g}% interval"
    if error is None:
        return {heading: "-", interval_heading: "-"}
    interval = f"{format_number(error.low)}-{format_number(error.high)}"
    return {heading: format_number(error.l2), interval_heading: interval}


def _build_error_rows(summary: StudySummary, results: list[RungResult]) -> list[TableRow]:
    uses_ratio = summary.task.describe_report().size_axis == "ratio"
    uses_ladder_error, rows = has_only_ladder_errors(results), []
    heading = "ladder error" if uses_ladder_error else "estimate"
    for result in results:
        row = {"d/n": f"{result.ratio:.3f}"} if uses_ratio else {"params": f"{result.params:,}"}
        error = result.ladder_error if uses_ladder_error else result.estimate
        row |= _format_interval_cells(summary, heading, error)
        if result.prediction is None:
            row[heading] = result.status
        if not uses_ladder_error:
            row["estimated PSNR"] = _format_psnr(summary, error.l2 if error else None)
        row["actual"] = format_number(result.actual)
        row["paper's estimate"] = format_number(result.paper_estimate)
        row["bound"] = format_number(result.bound.l2 if result.bound else None)
        if result.bound and result.bound.contradicted:
            row["bound"] += "!"
        rows.append(row)
    return rows


def _build_part_rows(summary: StudySummary, results: list[RungResult]) -> list[TableRow]:
    """Return the rows of the estimates' components, or no rows if the task reports none."""
    describe = summary.task.describe_estimate
    all_parts = [describe(r.estimate).error_parts if r.estimate else {} for r in results]
    labels = dict.fromkeys(label for parts in all_parts for label in parts)
    if not labels:
        return []
    return [{label: format_number(parts.get(label)) for label in labels} for parts in all_parts]


def _build_region_rows(summary: StudySummary, results: list[RungResult]) -> list[TableRow]:
    uses_ladder_error, rows = has_only_ladder_errors(results), []
    heading = "ladder error" if uses_ladder_error else "estimate"
    for result, region in ((result, result.roi) for result in results if result.roi is not None):
        error = region.ladder_error if uses_ladder_error else region.estimate
        row = _format_interval_cells(summary, heading, error)
        row["actual"] = format_number(region.actual)
        if not uses_ladder_error:
            row["estimated RMSE"] = format_number(region.estimate_rmse)
            row["whole signal's estimated RMSE"] = format_number(result.estimate_rmse)
        row["actual RMSE"] = format_number(region.actual_rmse)
        row["whole signal's actual RMSE"] = format_number(result.actual_rmse)
        row["contrast recovery"] = _format_optional(region.contrast_recovery, ".0%")
        rows.append(row)
    return rows


def _build_score_row(summary: StudySummary, result: RungResult) -> TableRow:
    def format_error_db(l2: float | None) -> str:
        return f"{20 * math.log10(result.actual / l2):+.2f}" if l2 and result.actual else "-"

    return {
        "actual PSNR": _format_psnr(summary, result.actual),
        "SSIM": _format_optional(result.ssim, ".3f"),
        "miss, dB": format_error_db(result.estimate.l2 if result.estimate else None),
        "paper's miss, dB": format_error_db(result.paper_estimate),
        **{
            IMAGE_TITLES[name]: _format_optional(result.spearman.get(name), ".2f")
            for name in ("error_map", "heatmap", "edges")
        },
        "band covers": _format_optional(result.band.get("covered"), ".0%"),
    }
