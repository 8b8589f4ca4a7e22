"""The tables of `inverse.py`."""

import itertools
import math
from collections import Counter

import numpy as np
from inverse_cases import NETWORK_OPERATORS

from fieldbound.estimation.ladder import Unavailable
from fieldbound.inverse.calibrate import build_calibration
from fieldbound.inverse.calibration import load_default_calibration
from fieldbound.inverse.intervals import (
    ErrorScore,
    compute_difference_interval,
    compute_error_band,
    compute_error_interval,
)

LEVEL = 0.9


def convert_to_db(value: float, reference: float) -> float:
    """Return the ratio of two l2 norms in dB."""
    return 20 * math.log10(value / reference)


def list_rows(cases: list[dict]) -> list[dict]:
    """Return one row for each case and method. A withheld estimate is an infinite miss.

    Operators have different numbers of scans, so a row's weight is the inverse of its operator's.
    """
    rows, scan_counts = [], Counter(case["operator"] for case in cases)
    calibration = load_default_calibration()
    band_factor = compute_error_band(np.ones(()), calibration)
    for case in cases:
        for name, record in case["methods"].items():
            miss = half_width = excess = math.inf
            interval = compute_error_interval(ErrorScore(**record["score"]), calibration, LEVEL)
            if not isinstance(interval, Unavailable):
                (value, low, high), true = interval, record["true"]
                miss, half_width = convert_to_db(value, true), convert_to_db(high, low) / 2
                excess = max(convert_to_db(low, true), convert_to_db(true, high))
            baseline = case["equivariant"].get(name)
            rows.append(
                record
                | {
                    "operator": case["operator"],
                    "method": name,
                    "axes": f"{len(case['shape'])}-D",
                    "band_coverage": np.mean(record["error_ratios"] <= band_factor),
                    "miss": miss,
                    "half_width": half_width,
                    "excess": excess,
                    "weight": 1 / scan_counts[case["operator"]],
                    "baseline": baseline and abs(convert_to_db(baseline, record["true"])),
                }
            )
    return rows


def format_group(label: str, rows: list[dict]) -> str:
    """Return one line of the main table."""

    def get_column(key: str) -> np.ndarray:
        return np.array([row[key] for row in rows])

    def compute_quantile(values: np.ndarray, level: float = 0.5) -> float:
        return np.quantile(values, level, weights=get_column("weight"), method="inverted_cdf")

    def compute_mean(values: np.ndarray) -> float:
        return np.average(values, weights=get_column("weight"))

    misses, excess = get_column("miss"), get_column("excess")
    correlations = (compute_mean(get_column(f"{name}_correlation")) for name in ("map", "edge"))
    cells = [
        label,
        len(rows),
        f"{compute_quantile(abs(misses)):.2f}",
        f"{compute_quantile(abs(misses), 0.9):.2f}",
        f"{compute_quantile(misses):+.2f}",
        f"{compute_mean(excess <= 0):.0%}",
        f"{compute_quantile(get_column('half_width')):.2f}",
        f"{compute_mean(excess > 2):.1%}",
        " / ".join(f"{value:.2f}" for value in correlations),
        f"{compute_mean(get_column('band_coverage')):.0%}",
    ]
    return "| " + " | ".join(map(str, cells)) + " |"


def format_ranking(cases: list[dict]) -> list[str]:
    """Return how often pairs of methods are ranked right. A withheld pair is ranked wrong."""
    pairs = []
    for case in cases:
        differences = {(first, second): rest for first, second, *rest in case["differences"]}
        for first, second in itertools.combinations(case["methods"], 2):
            true = convert_to_db(case["methods"][first]["true"], case["methods"][second]["true"])
            interval = compute_difference_interval(
                *differences[first, second], load_default_calibration(), LEVEL
            )
            value, low, high = interval or [math.nan] * 3
            pairs.append((abs(true), value * true > 0, low <= true <= high))
    if not pairs:
        return []
    gaps, is_right, is_covered = map(np.array, zip(*pairs, strict=True))
    lines = [f"- Intervals of differences cover {is_covered.mean():.0%} of {len(pairs)} pairs."]
    for label, selected in ("0.75 to 1.25", abs(gaps - 1) <= 0.25), ("1 or more", gaps >= 1):
        fraction = is_right[selected].sum() / max(selected.sum(), 1)
        lines.append(f"- Pairs {label} dB apart: {fraction:.1%} of {selected.sum()} ranked right.")
    return lines


def format_tables(cases: list[dict], grids: dict[str, dict]) -> str:
    """Return all tables, in Markdown."""
    rows = list_rows(cases)
    lines = [
        f"{len({case['source'] for case in cases})} images, {len(cases)} scans.\n",
        "| group | cases | median miss, dB | 90th percentile | bias | coverage | half-width "
        "| over 2 dB outside | Spearman: map / edges | band coverage |",
        "|---" * 10 + "|",
        format_group("all", rows),
        format_group(
            "without denoise and superresolve",
            [row for row in rows if row["operator"] in NETWORK_OPERATORS],
        ),
    ]
    for key in "operator", "method", "axes":
        for value in dict.fromkeys(row[key] for row in rows):
            lines.append(format_group(value, [row for row in rows if row[key] == value]))
    lines += ["", *format_ranking(cases)]
    lines.append(f"- At most {max(row['call_count'] for row in rows)} calls of a method.")
    if holes := [row["is_peak_unmeasured"] for row in rows if row["operator"] == "hole"]:
        map_count, true_count = np.sum(holes, 0)
        lines.append(
            f"- Over 6 x 6 blocks, the map is highest inside the hole in {map_count} of "
            f"{len(holes)} cases, and the true error in {true_count}."
        )
    std, low, high = np.transpose([case["noise_ratios"] for case in cases])
    lines.append(
        f"- The noise level's range holds the truth in {np.mean((low <= 1) & (high >= 1)):.0%} of "
        f"the scans. Its estimate is {np.median(std):.2f} times the truth in the median, and "
        f"{std.min():.2f} to {std.max():.1f} times in all."
    )
    if compared := [row for row in rows if row["baseline"] is not None]:
        ours, baseline = np.median([[abs(row["miss"]), row["baseline"]] for row in compared], 0)
        lines.append(
            f"- On {len(compared)} cases, the median miss is {ours:.2f} dB, and the tuned "
            f"equivariant bootstrap's, given the noise level, is {baseline:.2f} dB."
        )
    if grids:
        lines += [
            "\nThe equivariant bootstrap's median miss on tuning images, in dB:\n",
            "| degrees, pixels, mirrored | " + " | ".join(grids) + " |",
            "|---" * (len(grids) + 1) + "|",
        ]
        for index, setting in enumerate(next(iter(grids.values()))["grid"]):
            misses = " | ".join(f"{grid['misses'][index]:.1f}" for grid in grids.values())
            lines.append(f"| {', '.join(map(str, setting))} | {misses} |")
    return "\n".join(lines)


def format_calibration_coverage(cases: list[dict]) -> str:
    """Return each operator's coverage when a case's own source is left out of the calibration."""
    is_covered: dict[str, list[bool]] = {}
    for source in {case["source"] for case in cases}:
        others = [(case["scores"], case["source"]) for case in cases if case["source"] != source]
        limit = build_calibration(*zip(*others, strict=True)).error.compute_quantile(LEVEL)
        for case in cases:
            if case["source"] == source:
                scores = case["scores"]["error"]
                is_covered.setdefault(case["operator"], []).extend(s <= limit for s in scores)
    return "\n".join(f"{name}: {np.mean(v):.0%} of {len(v)}" for name, v in is_covered.items())
