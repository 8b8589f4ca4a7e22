"""The metrics of a calibration as a Markdown table, with a column for each family."""

from typing import Any

from fieldbound.models.registry import get_family_title
from fieldbound.report.formatting import format_markdown_table

#: Each row's label, the keys of its metrics, and their format specification.
METRIC_ROWS = [
    (
        "`estimate` below the top rung, dB: median / 90th percentile",
        "below_median below_p90",
        ".2f",
    ),
    ("the paper's predictor, likewise", "paper_median paper_p90", ".1f"),
    ("`estimate` at the top rung, dB: median", "top_median", ".2f"),
    ("interval's coverage: all rungs / top rung", "covered top_covered", ".0%"),
    ("its median half-width, dB: below / top", "below_half_width top_half_width", ".2f"),
    ("estimates withheld", "withheld", ".1%"),
    ("dropping every second rung, dB: ours / the paper's", "thinning paper_thinning", ".2f"),
    ("Spearman at d/n 0.2: `error_map` / heatmap / edges", "error_map heatmap edges", ".2f"),
    ("`error_band` covers samples: below / top", "band_below_covered band_top_covered", ".0%"),
    ("and the worst hundredth", "band_below_worst_covered band_top_worst_covered", ".0%"),
    ("its mean over the mean absolute error", "band_below_width band_top_width", ".1f"),
]


def format_scorecard(metrics_by_family: dict[str, dict[str, Any]]) -> str:
    """Format each family's evaluation metrics as a Markdown table."""
    rows = []
    for label, keys, format_spec in METRIC_ROWS:
        row = [label]
        for metrics in metrics_by_family.values():
            values = (metrics[key] for key in keys.split())
            row.append(" / ".join("-" if v is None else format(v, format_spec) for v in values))
        rows.append(row)
    return format_markdown_table(["measure", *map(get_family_title, metrics_by_family)], rows)
