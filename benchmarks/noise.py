"""The error estimates where the noise is not white, or the image is unlike the tuning images.

    python benchmarks/noise.py DATA                  # the table, on the test sources
    python benchmarks/noise.py DATA --fit            # print the coefficients of noise_floor.py

Each case is stored under `--output`, so an interrupted run resumes. The noise level is withheld.
"""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from inverse_table import LEVEL, convert_to_db
from noise_cases import (
    CORRELATED_KINDS,
    OPERATORS,
    SOURCES,
    NoiseCase,
    list_fit_cases,
    list_noise_cases,
)
from scipy.special import expit

from fieldbound.estimation.ladder import Unavailable
from fieldbound.inverse.bootstrap import estimate_errors
from fieldbound.inverse.calibration import load_default_calibration
from fieldbound.inverse.intervals import ErrorScore, compute_error_interval
from fieldbound.inverse.noise_floor import INTERCEPTS
from fieldbound.inverse.pixel_noise import MIN_PROBABILITY, fit_pixel_noise
from fieldbound.inverse.reconstructors import TikhonovReconstructor

#: The weight of the second method, which smooths more in denoising.
DENOISING_WEIGHT, WEIGHT = 0.5, 0.01
#: In the fit, a photograph has this weight, and correlated noise counts if the floor is at most
#: this multiple of its variance.
CAMERA_WEIGHT, MAX_FLOOR_RATIO = 5.0, 3.2
PENALTY, ITERATION_COUNT, WHITE_SCAN_COUNT = 0.05, 12, 3


def run_case(case: NoiseCase, data_directory: Path) -> dict:
    """Return the estimated and the true errors of our method and of Tikhonov's."""
    truth, operator, measurements = case.simulate_scan(data_directory)
    weight = DENOISING_WEIGHT if case.operator_name == "denoise" else WEIGHT
    methods = {"ours": None, "tikhonov": TikhonovReconstructor(weight)}
    estimates = estimate_errors(measurements, operator, methods).estimates
    return asdict(case) | {
        "methods": {
            name: {"true": float((estimate.image - truth).norm()), "score": asdict(estimate.score)}
            for name, estimate in estimates.items()
        }
    }


def fit_case(case: NoiseCase, data_directory: Path):
    """Return the case's noise model, and the true variance."""
    truth, operator, measurements = case.simulate_scan(data_directory)
    model = fit_pixel_noise(measurements, operator, torch.zeros(truth.shape, dtype=bool), None)
    return model, float((measurements - operator(truth))[operator.mask].var())


def fit_coefficients(data_directory: Path) -> np.ndarray:
    """Return the logistic regression's coefficients, followed by its intercepts."""
    rows = []
    for case in list_fit_cases():
        model, variance = fit_case(case, data_directory)
        is_correlated = case.kind in (*CORRELATED_KINDS, "camera")
        if not model or not model.correlation_probability:
            continue
        if not is_correlated or model.correlated_variance < MAX_FLOOR_RATIO * variance:
            weight = CAMERA_WEIGHT if case.kind == "camera" else 1
            indicators = [name == model.task_name for name in INTERCEPTS]
            rows.append([is_correlated, weight, *model.floor.compute_features(), *indicators])
    labels, weights, *columns = np.transpose(rows)
    terms, coefficients = np.array(columns), np.zeros(len(columns))
    for _ in range(ITERATION_COUNT):
        probabilities = expit(coefficients @ terms)
        hessian = terms * weights * probabilities * (1 - probabilities) @ terms.T
        gradient = terms @ (weights * (probabilities - labels)) + PENALTY * coefficients
        coefficients -= np.linalg.solve(hessian + PENALTY * np.eye(len(terms)), gradient)
    return coefficients


def format_false_alarms(split: str, data_directory: Path) -> str:
    """Return how often white Gaussian noise is modeled as another kind."""
    lines = ["| operator | scans | correlated | possibly correlated | uneven |", "|---" * 5 + "|"]
    for name in OPERATORS:
        cases = [
            NoiseCase(source, seed, name, "white")
            for seed, source in enumerate(WHITE_SCAN_COUNT * SOURCES[split])
        ]
        models = [fit_case(case, data_directory)[0] for case in cases]
        alarms = [
            (
                m.is_correlated,
                MIN_PROBABILITY <= m.correlation_probability <= 0.5,
                bool(m.variance_function),
            )
            for m in models
            if m
        ]
        cells = " | ".join(f"{count / len(cases):.0%}" for count in np.sum(alarms, 0))
        lines.append(f"| {name} | {len(cases)} | {cells} |")
    return "\n".join(lines)


def format_table(records: list[dict]) -> str:
    """Return one row for each kind of case. Misses and intervals are those that were reported."""
    groups: dict[tuple[str, str], list] = {}
    for record in records:
        kind, name = record["kind"], record["operator_name"]
        if name != "denoise" and kind not in ("interpolated", "sparse"):
            kind, name = "correlated" if kind in CORRELATED_KINDS else "poisson or rician", "others"
        for method in record["methods"].values():
            score, true = ErrorScore(**method["score"]), method["true"]
            interval = compute_error_interval(score, load_default_calibration(), LEVEL)
            values = [np.nan] * 3 if isinstance(interval, Unavailable) else interval
            decibels = [convert_to_db(value or 1e-9, true) for value in values]
            groups.setdefault((name, kind), []).append(decibels)
    lines = [
        "| operator | case | estimates | withheld | median miss, dB | largest miss, dB | covered "
        "| over 2 dB outside | median half-width, dB |",
        "|---" * 9 + "|",
    ]
    for (name, kind), rows in sorted(groups.items()):
        misses, lows, highs = np.transpose(rows)[:, np.isfinite(rows).all(1)]
        excess = np.maximum(lows, -highs)
        cells = [name, kind, len(rows), len(rows) - len(misses)]
        if len(misses):
            cells += [f"{np.median(abs(misses)):.1f}", f"{max(misses, key=abs):+.1f}"]
            cells += [sum(excess <= 0), sum(excess > 2), f"{np.median(highs - lows) / 2:.1f}"]
        lines.append("| " + " | ".join(map(str, cells)) + " |")
    return "\n".join(lines)


def main() -> None:
    """Run the scans that are not stored yet, and print the tables of all stored ones."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the directory with inverse/ and camera/")
    parser.add_argument("--output", type=Path, default=Path("multirun/noise"))
    parser.add_argument("--split", choices=SOURCES, default="test")
    parser.add_argument("--cases", type=int, help="run only this many scans")
    parser.add_argument("--fit", action="store_true", help="fit on the tuning sources")
    arguments = parser.parse_args()
    if arguments.fit:
        print(fit_coefficients(arguments.data).round(2).tolist())
        return
    directory = arguments.output / arguments.split
    directory.mkdir(parents=True, exist_ok=True)
    for case in list_noise_cases(arguments.split)[: arguments.cases]:
        if not (path := directory / f"{case.name}.json").exists():
            path.write_text(json.dumps(run_case(case, arguments.data)))
    records = [json.loads(path.read_text()) for path in sorted(directory.glob("*.json"))]
    print(format_table(records), format_false_alarms(arguments.split, arguments.data), sep="\n\n")


if __name__ == "__main__":
    main()
