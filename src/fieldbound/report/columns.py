"""The compact table of rungs in PSNR, for the terminal and for LaTeX."""

import math
from collections.abc import Sequence

from fieldbound.estimation.results import ErrorResult, RungResult
from fieldbound.report.formatting import format_number
from fieldbound.study.summary import StudySummary

#: Formatted cells by their column's heading. A missing value is the empty string.
Cells = dict[str, str]
#: The columns that hold names. All others hold numbers.
TEXT_COLUMNS = ("signal", "settings", "family", "method", "status")
ESTIMATED_PSNR, TRUE_PSNR = "estimated PSNR", "true PSNR"


def _format_psnr(psnr: float | None, rmse: float | None) -> str:
    if psnr is None:
        return "inf" if rmse == 0 else ""
    return f"{psnr:.1f}"


def _format_psnr_interval(result: ErrorResult) -> str:
    if result.estimate_psnr_low is None:
        return ""
    return f"{result.estimate_psnr_low:.1f} to {_format_psnr(result.estimate_psnr_high, 0)}"


def _format_model_cells(summary: StudySummary, rung: RungResult) -> Cells:
    if not summary.task.has_size_ladders:
        return {"method": rung.method or summary.task.get_ladder_title(rung.arch)}
    # A scene's samples are those of its test views, which say nothing about the model.
    has_rate = rung.bits_per_sample is not None and not summary.task.has_views
    return {
        "family": summary.task.get_ladder_title(rung.arch),
        "size": "" if rung.size == rung.params else str(rung.size),
        "params": f"{rung.params:,}",
        "bits per sample": format_number(rung.bits_per_sample) if has_rate else "",
    }


def format_rung_cells(summary: StudySummary, rung: RungResult) -> Cells:
    """Return the cells of one rung. Every rung of a study has the same headings."""
    interval_heading = f"{100 * summary.manifest.analysis.level:g}% interval"
    region = rung.roi or ErrorResult(estimate=None, actual=None)
    recovery = rung.roi and rung.roi.contrast_recovery
    # A PSNR would present this part of the error as the whole of it.
    ladder_rmse = ladder_interval = ""
    if (error := rung.ladder_error) is not None and rung.estimate is None:
        scale = math.sqrt(summary.manifest.sample_count)
        ladder_rmse = format_number(error.l2 / scale)
        ladder_interval = (
            f"{format_number(error.low / scale)} to {format_number(error.high / scale)}"
        )
    return _format_model_cells(summary, rung) | {
        ESTIMATED_PSNR: _format_psnr(rung.estimate_psnr, rung.estimate_rmse),
        interval_heading: _format_psnr_interval(rung),
        "ladder error (RMSE)": ladder_rmse,
        f"{interval_heading} (RMSE)": ladder_interval,
        TRUE_PSNR: _format_psnr(rung.actual_psnr, rung.actual_rmse),
        "SSIM": "" if rung.ssim is None else f"{rung.ssim:.3f}",
        "region estimated": _format_psnr(region.estimate_psnr, region.estimate_rmse),
        "region true": _format_psnr(region.actual_psnr, region.actual_rmse),
        "region contrast": "" if recovery is None else f"{recovery:.0%}",
        "status": "" if rung.status == "done" else rung.status,
    }


def drop_empty_columns(rows: Sequence[Cells]) -> list[Cells]:
    """Return `rows` with the same headings, which are those that have a value in some row."""
    headings = dict.fromkeys(heading for row in rows for heading in row)
    filled = [heading for heading in headings if any(row.get(heading) for row in rows)]
    return [{heading: row.get(heading, "") for heading in filled} for row in rows]
