"""Notes on rungs: missing fits, the conditions of bounds, and the reasons for null values."""

from collections import defaultdict
from collections.abc import Callable

from fieldbound.estimation.assumptions import CONVEXITY, MONOTONICITY, ZERO_ERROR
from fieldbound.estimation.bound import format_theorem_name
from fieldbound.estimation.results import RungResult

ASSUMPTION_LABELS = {MONOTONICITY: "A1", CONVEXITY: "A2", ZERO_ERROR: "A3"}


def format_rung_notes(result: RungResult) -> list[str]:
    """Return the notes on one rung, as sentences."""
    return [f"{clause[0].upper()}{clause[1:]}." for clause in _list_clauses(result)]


def format_ladder_notes(results: list[RungResult]) -> list[str]:
    """Return the notes on a ladder, each preceded by the sizes that it applies to."""
    return _group_by_size(results, _list_clauses)


def format_incomplete_notes(results: list[RungResult]) -> list[str]:
    """Return the notes on a ladder's failed, missing and stopped fits."""
    if not results:
        return ["No size has been fitted."]
    return _group_by_size(results, _describe_incomplete_fits)


def _group_by_size(
    results: list[RungResult], list_clauses: Callable[[RungResult], list[str]]
) -> list[str]:
    if any(result.method for result in results):
        return [f"{r.method}: {clause}." for r in results for clause in list_clauses(r)]
    sizes_by_clause: dict[str, list[str]] = defaultdict(list)
    for result in results:
        for clause in list_clauses(result):
            sizes_by_clause[clause].append(str(result.size))
    return [
        f"{'Sizes' if len(sizes) > 1 else 'Size'} {', '.join(sizes)}: {clause}."
        for clause, sizes in sizes_by_clause.items()
    ]


def _list_clauses(result: RungResult) -> list[str]:
    clauses = _describe_incomplete_fits(result)
    if result.prediction is not None:
        clauses += _describe_bound(result) + _describe_null_values(result)
    return clauses


def _describe_incomplete_fits(result: RungResult) -> list[str]:
    if result.status == "stopped":
        return ["training was stopped before the end of its schedule"]
    if result.status != "done":
        return [f"{result.status}, because {result.bound_reason}"]
    if result.is_complete:
        return []
    return [f"{result.restarts_failed} restarts diverged and {result.restarts_missing} are missing"]


def _describe_bound(result: RungResult) -> list[str]:
    if (bound := result.bound) is None:
        return []
    conditions = ", ".join(bound.conditional_on)
    clauses = [f"the bound is {format_theorem_name(bound.theorem)}, given {conditions}"]
    if bound.contradicted:
        names = " and ".join(f"{name} ({ASSUMPTION_LABELS[name]})" for name in bound.contradicted)
        clauses.append(f"the data contradict {names}, so the bound (!) is not assured")
    return clauses


def _describe_null_values(result: RungResult) -> list[str]:
    labels_by_reason: dict[str, list[str]] = defaultdict(list)
    for label, reason in (
        ("estimate", result.estimate_reason),
        ("bound", result.bound_reason),
        ("paper's estimate", result.paper_estimate_reason),
    ):
        if reason is not None and (result.method is None or label == "estimate"):
            labels_by_reason[reason].append(label)
    return [
        f"no {' or '.join(labels)}, because {reason}" for reason, labels in labels_by_reason.items()
    ]
