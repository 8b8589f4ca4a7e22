"""The figure of PSNR across the signals of a data set."""

from matplotlib.figure import Figure

from fieldbound.estimation.results import RungResult
from fieldbound.report.figures.psnr import (
    Series,
    draw_named_intervals,
    draw_size_curves,
    get_series_style,
)
from fieldbound.study.dataset import DatasetSummary, select_table_rungs
from fieldbound.study.summary import StudySummary

PSNR_LABEL = "PSNR (dB)"
#: The number of plots that fit on a page.
MAX_PANEL_COUNT = 12


def _group_rungs(summary: StudySummary, rungs: list[RungResult]) -> dict[str, list[RungResult]]:
    """Return `rungs` by the name of their family or method."""
    groups: dict[str, list[RungResult]] = {}
    for rung in rungs:
        groups.setdefault(rung.method or summary.task.get_ladder_title(rung.arch), []).append(rung)
    return groups


def draw_dataset_psnr(dataset: DatasetSummary) -> Figure:
    """Draw a plot against size for each signal, or a row of the table's rungs for each signal."""
    summaries = dataset.summaries
    has_curves = len(summaries) <= MAX_PANEL_COUNT and any(
        len(summary.rungs) > len(select_table_rungs(summary)) for summary in summaries.values()
    )
    signals = {
        entry.label: _group_rungs(
            summary, summary.rungs if has_curves else select_table_rungs(summary)
        )
        for entry, summary in summaries.items()
    }
    names = list(dict.fromkeys(name for groups in signals.values() for name in groups))
    legend = {name: get_series_style(index) for index, name in enumerate(names) if len(names) > 1}
    panels = [
        (label, [Series(rungs, names.index(name)) for name, rungs in groups.items()])
        for label, groups in signals.items()
    ]
    first = next(iter(summaries.values()))
    level, size_axis = first.manifest.analysis.level, first.task.describe_report().size_axis
    if has_curves:
        return draw_size_curves(panels, legend, size_axis, level, PSNR_LABEL)
    return draw_named_intervals(panels, legend, level, PSNR_LABEL)
