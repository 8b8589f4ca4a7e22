"""The outputs that every command writes at its end."""

from fieldbound.report import figures
from fieldbound.report.page import write_report
from fieldbound.report.terminal import print_path, print_summary
from fieldbound.study.summary import StudySummary, summarize_study
from fieldbound.tasks.base import Task


def write_outputs(task: Task, use_cache: bool = True, quiet: bool = False) -> StudySummary:
    """Write the summary, the figures and the HTML report, and print the results.

    Args:
        task: The study's task.
        use_cache: Whether an earlier analysis of the same fits and options is reused.
        quiet: Whether printing is skipped.
    """
    summary = summarize_study(task, use_cache)
    if not quiet:
        print_summary(summary)
    figures.write_figures(summary)
    report_path = write_report(summary)
    if not quiet:
        print_path("Report", report_path)
    return summary
