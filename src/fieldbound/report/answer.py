"""A study's result in a few sentences."""

from fieldbound.estimation.ladder import Unavailable
from fieldbound.estimation.results import RungResult
from fieldbound.report.formatting import describe_peak
from fieldbound.study.summary import StudySummary

MAX_LISTED_RUNGS = 8
#: The PSNR in dB that is printed for an error of zero.
MAX_PSNR = 200


def format_answer(summary: StudySummary) -> list[str]:
    """Return the sentences of the answer. The first states the true error, where it is known."""
    task, selected = summary.task, summary.selected
    if selected is None:
        sentences = _describe_missing_estimates(summary)
    else:
        exact = _describe_true_error(summary, selected)
        sentences = exact + task.describe_true_errors(selected)
        sentences += _describe_estimate(summary, selected, states_peak=not exact)
        if isinstance(summary.choice, Unavailable):
            target = summary.manifest.analysis.target_psnr
            noun, reason = _get_rung_noun(summary), summary.choice.reason
            sentences.append(f"No {noun} is shown to meet {target:g} dB: {reason}.")
    if selected is not None and selected.estimate is not None:
        sentences += task.describe_estimate(selected.estimate).sentences
    sentences += task.describe_report().sentences
    if incomplete := [rung for rung in summary.rungs if not rung.is_complete]:
        sentences.append(f"Fits are missing or failed at {list_rungs(summary, incomplete)}.")
    if stopped := [rung for rung in summary.rungs if rung.status == "stopped"]:
        sentences.append(f"Training was stopped early at {list_rungs(summary, stopped)}.")
    return sentences


def format_answer_notes(summary: StudySummary) -> list[str]:
    """Return the sentences that follow the answer: details of the estimate and of the inputs."""
    task, selected, notes = summary.task, summary.selected, []
    if selected is not None and selected.estimate is not None:
        notes += task.describe_estimate(selected.estimate).notes
    return notes + task.describe_report().notes + summary.notes


def format_answer_paragraphs(summary: StudySummary) -> list[str]:
    """Return the answer as one paragraph, followed by one of its notes if it has any."""
    paragraphs = [" ".join(format_answer(summary))]
    if notes := format_answer_notes(summary):
        paragraphs.append(" ".join(["Notes:", *notes]))
    return paragraphs


def _get_rung_noun(summary: StudySummary) -> str:
    return "model" if summary.task.has_size_ladders else "method"


def list_rungs(summary: StudySummary, rungs: list[RungResult]) -> str:
    """Return the names of `rungs` as a list of limited length."""
    names = [r.method or f"{summary.task.get_ladder_title(r.arch)} {r.size}" for r in rungs]
    listed, omitted_count = ", ".join(names[:MAX_LISTED_RUNGS]), len(names) - MAX_LISTED_RUNGS
    return f"{listed} and {omitted_count} more" if omitted_count > 0 else listed


def _format_psnr(summary: StudySummary, l2: float) -> str:
    return f"{min(summary.compute_psnr(l2), MAX_PSNR):.1f}"


def _describe_missing_estimates(summary: StudySummary) -> list[str]:
    rungs, sentences = summary.rungs, []
    if errors := [(rung.actual, rung) for rung in rungs if rung.actual is not None]:
        actual, best = min(errors, key=lambda pair: pair[0])
        sentences.append(
            f"Against the given truth, the best {_get_rung_noun(summary)} is "
            f"{summary.task.describe_model(best)}, with a PSNR of "
            f"{_format_psnr(summary, actual)} dB for {describe_peak(summary.manifest)}."
        )
        sentences += summary.task.describe_true_errors(best)
    reason = rungs[-1].estimate_reason if rungs else "no fit exists"
    sentences.append(f"No error against the signal is estimated, because {reason}.")
    if any(rung.ladder_error for rung in rungs):
        sentences.append("The ladder error is only the part that larger models would remove.")
    return sentences


def _describe_true_error(summary: StudySummary, rung: RungResult) -> list[str]:
    model, peak = summary.task.describe_model(rung), describe_peak(summary.manifest)
    if summary.task.has_exact_residual and rung.residual is not None:
        role = "best model"
        if rung is summary.choice:
            role = f"smallest model that reaches {summary.manifest.analysis.target_psnr:g} dB"
        exact = _format_psnr(summary, rung.residual)
        return [f"The {role} is {model}. It fits the data to exactly {exact} dB, for {peak}."]
    if rung.actual is not None:
        actual = _format_psnr(summary, rung.actual)
        return [f"Against the given truth, {model} has a PSNR of {actual} dB, for {peak}."]
    return []


def _describe_estimate(summary: StudySummary, rung: RungResult, states_peak: bool) -> list[str]:
    task, estimate = summary.task, rung.estimate
    if estimate is None:
        return [f"It has no estimate, because {rung.estimate_reason}."]
    value, low, high = (
        _format_psnr(summary, l2) for l2 in (estimate.l2, estimate.high, estimate.low)
    )
    peak = f" for {describe_peak(summary.manifest)}" if states_peak else ""
    statement = (
        f"its PSNR is estimated at {value} dB ({100 * estimate.level:g}% interval: {low} to {high})"
        f"{peak}, assuming that {task.describe_report().assumption}"
    )
    if task.has_exact_residual:
        return [f"From the models' outputs alone, {statement}."]
    model = task.describe_model(rung)
    if len(summary.rungs) == 1 and not task.has_size_ladders:
        return [f"The image is from {model}: {statement}."]
    if rung is summary.choice and task.has_size_ladders:
        target = summary.manifest.analysis.target_psnr
        return [f"The smallest model estimated to meet {target:g} dB is {model}: {statement}."]
    return [f"The best {_get_rung_noun(summary)} by its estimate is {model}: {statement}."]
