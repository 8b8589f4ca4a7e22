"""Fit `inverse/mri_correction.json` on the scans of `mri_cases.py`.

    python benchmarks/mri_correction.py DATA RESULTS

Each scan's features and miss are kept in the directory RESULTS, and a later run skips it. The gain
minimizes the absolute misses of the tuning scans. The standard error maximizes the Laplace
likelihood of the misses on unseen sources: each tuning source when it is left out, and the test
sources. It is then scaled until the default calibration's 90% interval covers `COVERAGE` of those
misses, and at least `KIND_COVERAGE` of each kind of scan.

A single radial or spiral image informs the fit, but uses only its standard error.
"""

import argparse
import json
import math
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path

import mri_cases
import numpy as np
from mri import PreparedScan
from mri_estimates import get_scan_keys, measure_true_errors
from scipy.optimize import least_squares, minimize

from fieldbound.inverse.bootstrap import SPREAD_EXPONENT
from fieldbound.inverse.calibration import load_default_calibration
from fieldbound.inverse.correction import MIN_SPREAD_DB
from fieldbound.inverse.diagnostics import compute_features
from fieldbound.inverse.mri_correction import (
    MRICorrection,
    average_simulated_errors,
    compute_scan_features,
)
from fieldbound.inverse.simulation import Simulation
from fieldbound.report.formatting import format_markdown_table

GAIN_FEATURES = ["one", "fold_mismatch", "partial_fourier", "series", "trajectory"]
SPREAD_FEATURES = [*GAIN_FEATURES, "error_scatter"]
#: Misses below this many dB count by their square, and larger ones by their magnitude.
HUBER_SCALE_DB = 0.3
LEVEL, COVERAGE, KIND_COVERAGE = 0.9, 0.97, 0.85
#: To save time, the tuning scans lack R = 3, and every other source of each trajectory.
TUNING_MASKS = [mask for mask in mri_cases.MASKS if mask != "equispaced_3"]
CASES = [
    *mri_cases.list_cases("tuning", TUNING_MASKS + mri_cases.SERIES_KINDS),
    *mri_cases.list_cases("tuning", ["spiral", "radial"])[::2],
    *mri_cases.list_cases(
        "test", mri_cases.MASKS + mri_cases.TRAJECTORIES + mri_cases.SERIES_KINDS
    ),
]


def simulate_case(case: mri_cases.Case, data_directory: Path) -> dict:
    """Return a scan's features, and the dB by which its true error exceeds the simulated one."""
    scan = case.build_scan(data_directory)
    prepared = PreparedScan(data=scan.kspace, **get_scan_keys(scan))
    unit = float(prepared.measurements.abs().max())
    simulation = Simulation(prepared.measurements / unit, prepared.operator, None)
    statistics = simulation.summarize_results(simulation.references)
    errors = average_simulated_errors(statistics)
    band_features = compute_features(simulation, statistics)
    features = compute_scan_features(prepared.operator, errors, band_features)
    true_l2, _ = measure_true_errors(
        scan,
        prepared.problem.layout,
        prepared.arrays,
        prepared.operator,
        lambda values, operator: unit * simulation.reconstructor(values / unit, operator),
    )
    return {"features": features, "gain_db": 20 * math.log10(true_l2 / unit / errors.sum() ** 0.5)}


def fit_gains(inputs: np.ndarray, gains_db: np.ndarray) -> np.ndarray:
    """Return the coefficients of a Huber regression."""
    initial = np.zeros(inputs.shape[1])
    options = {"loss": "huber", "f_scale": HUBER_SCALE_DB}
    return least_squares(lambda values: inputs @ values - gains_db, initial, **options).x


def fit_spreads(inputs: np.ndarray, misses: np.ndarray, kinds: np.ndarray):
    """Return the standard error's coefficients, and the half-width of each scan's interval."""
    quantile = load_default_calibration().error.compute_quantile(LEVEL)

    def compute_widths(coefficients: np.ndarray) -> np.ndarray:
        spreads = np.hypot(MIN_SPREAD_DB, np.linalg.norm(inputs * coefficients, axis=1))
        return quantile * spreads**SPREAD_EXPONENT

    def compute_loss(coefficients: np.ndarray) -> float:
        scales = compute_widths(coefficients) / -math.log(1 - LEVEL)
        return np.mean(np.abs(misses) / scales + np.log(scales))

    def has_coverage(coefficients: np.ndarray) -> bool:
        is_covered = np.abs(misses) <= compute_widths(coefficients)
        lowest = min(is_covered[kinds == kind].mean() for kind in set(kinds))
        return is_covered.mean() >= COVERAGE and lowest >= KIND_COVERAGE

    coefficients = np.abs(minimize(compute_loss, np.full(inputs.shape[1], 0.2)).x)
    factors = (factor for factor in np.arange(1, 5, 0.05) if has_coverage(factor * coefficients))
    coefficients *= next(factors)
    return coefficients, compute_widths(coefficients)


def fit_correction(results: list[dict]) -> MRICorrection:
    """Return the model of the results of `CASES`, and print its misses on left-out sources."""
    gain_inputs, spread_inputs = (
        np.array([[result["features"][name] for name in names] for result in results])
        for names in (GAIN_FEATURES, SPREAD_FEATURES)
    )
    gains_db = np.array([result["gain_db"] for result in results])
    sources, kinds = np.array([(case.source, case.kind) for case in CASES]).T
    is_tuning = np.isin(sources, [*mri_cases.SCANS["tuning"], *mri_cases.SERIES["tuning"]])
    misses = np.zeros(len(results))
    for source in set(sources):
        is_left_out = sources == source
        is_used = is_tuning & ~is_left_out
        coefficients = fit_gains(gain_inputs[is_used], gains_db[is_used])
        misses[is_left_out] = (gain_inputs @ coefficients - gains_db)[is_left_out]
    spreads, widths = fit_spreads(spread_inputs, misses, kinds)
    groups = {kind: kinds == kind for kind in kinds} | {
        "all measured": np.isin(kinds, mri_cases.MASKS)
    }
    rows = [
        [
            name,
            f"{np.median(np.abs(misses[selected])):.2f}",
            f"{np.median(widths[selected]):.2f}",
            f"{np.sum(np.abs(misses[selected]) <= widths[selected])} of {selected.sum()}",
        ]
        for name, selected in groups.items()
    ]
    print(format_markdown_table(["scans", "median miss, dB", "half-width, dB", "covered"], rows))
    gains = fit_gains(gain_inputs[is_tuning], gains_db[is_tuning])
    return MRICorrection(
        dict(zip(GAIN_FEATURES, gains.round(3).tolist(), strict=True)),
        dict(zip(SPREAD_FEATURES, spreads.round(3).tolist(), strict=True)),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    arguments = parser.parse_args()
    arguments.results.mkdir(parents=True, exist_ok=True)
    paths = [arguments.results / f"{case.name}.json" for case in CASES]
    for case, path in zip(CASES, paths, strict=True):
        if not path.exists():
            path.write_text(json.dumps(simulate_case(case, arguments.data)))
    correction = fit_correction([json.loads(path.read_text()) for path in paths])
    output_path = Path(str(files("fieldbound.inverse") / "mri_correction.json"))
    output_path.write_text(json.dumps(asdict(correction), indent=2) + "\n")
