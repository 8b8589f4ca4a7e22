"""The fit of `fieldbound.inverse.correction.Correction` to the tuning scans of `inverse.py`."""

import math

import numpy as np
from scipy.optimize import minimize

from fieldbound.inverse.correction import Correction, evaluate_gain_terms, evaluate_spread_terms
from fieldbound.inverse.diagnostics import compute_features
from fieldbound.inverse.matching import DB_PER_LOG, TINY, estimate_reference_errors

#: The loss is quadratic below this miss of the log squared error, and linear above it.
LOSS_SCALE = 0.06
#: The weight of the single bands' misses, beside that of their sum's.
BAND_WEIGHT = 0.6
#: The penalties of the coefficients of standardized terms.
GAIN_PENALTY, SPREAD_PENALTY = 10.0, 40.0
ITERATION_COUNT = 8
#: SURE replaces most of the regression's result for these operators, so they count less.
SURE_OPERATORS, SURE_WEIGHT = ("denoise", "hole"), 0.3
#: Of Student's t distribution, by whose likelihood the standard error is fitted.
DEGREES_OF_FREEDOM = 8
VALIDATION_FOLD_COUNT = 5


def describe_simulation(simulation, truth) -> dict:
    """Return the features, the uncorrected errors and the true errors of our method."""
    statistics = simulation.summarize_results(simulation.references)
    noise_energies = simulation.noise.std**2 * simulation.noise_energies
    features = compute_features(simulation, statistics)
    true_errors = simulation.compute_observed_energies(simulation.references[0].image - truth)
    return {
        "features": {name: values.tolist() for name, values in features.items()},
        "errors": estimate_reference_errors(statistics, noise_energies).tolist(),
        "true_errors": true_errors.tolist(),
    }


def get_weights(cases: list[dict]) -> np.ndarray:
    """Return each case's weight, as far as its operator decides it."""
    return np.array([SURE_WEIGHT if case["operator"] in SURE_OPERATORS else 1 for case in cases])


def group_coefficients(names: list[str], coefficients: np.ndarray) -> dict[str, list[float]]:
    """Return the rounded coefficients, by the name of their feature."""
    return dict(zip(names, coefficients.reshape(len(names), -1).round(4).tolist(), strict=True))


def fit_log_gains(cases: list[dict]) -> Correction:
    """Minimize a robust loss of the misses outside holes, by reweighted Gauss-Newton steps."""
    names = list(cases[0]["features"])
    terms = np.array([evaluate_gain_terms(names, case["features"]) for case in cases])
    errors, true_errors = (
        np.array([case[key] for case in cases]) + TINY for key in ("errors", "true_errors")
    )
    fractions = true_errors / true_errors.sum(1, keepdims=True)
    scales = np.sqrt(np.square(np.einsum("cb,cbt->ct", fractions, terms)).mean(0))
    terms /= scales
    # The misses of small images are mostly sampling error.
    weights = get_weights(cases) / [max(case["features"]["smallness"][0], 1) for case in cases]
    row_weights = weights[:, None] * np.c_[np.ones(len(cases)), BAND_WEIGHT * np.sqrt(fractions)]
    coefficients = np.zeros(len(scales))
    for _ in range(ITERATION_COUNT):
        corrected = errors * np.exp(terms @ coefficients)
        totals = corrected.sum(1, keepdims=True)
        ratios = np.c_[totals / true_errors.sum(1, keepdims=True), corrected / true_errors]
        residuals = (row_weights * np.log(ratios)).ravel()
        gradients = np.concatenate([(corrected / totals)[:, None] @ terms, terms], 1)
        jacobian = (row_weights[..., None] * gradients).reshape(len(residuals), -1)
        weighted = jacobian.T / np.hypot(1, residuals / LOSS_SCALE)
        coefficients -= np.linalg.solve(
            weighted @ jacobian + GAIN_PENALTY * np.eye(len(scales)),
            weighted @ residuals + GAIN_PENALTY * coefficients,
        )
    return Correction({}, group_coefficients(names, coefficients / scales), {})


def correct_case(correction: Correction, case: dict) -> tuple[np.ndarray, float]:
    """Return the corrected errors, and the miss of their sum in dB."""
    errors = correction.correct_errors(np.array(case["errors"]), case["features"])
    return errors, DB_PER_LOG * math.log(errors.sum() / sum(case["true_errors"]))


def correct_held_out_cases(cases: list[dict]) -> list[tuple[np.ndarray, float]]:
    """Return the result of `correct_case` for each case, with its source left out of the fit."""
    folds = np.unique([case["source"] for case in cases], return_inverse=True)[1]
    folds %= VALIDATION_FOLD_COUNT
    corrections = [
        fit_log_gains([cases[index] for index in np.flatnonzero(folds != fold)])
        for fold in range(VALIDATION_FOLD_COUNT)
    ]
    return [correct_case(corrections[fold], case) for case, fold in zip(cases, folds, strict=True)]


def fit_correction(cases: list[dict]) -> tuple[Correction, list[float]]:
    """Fit the gains, and the standard error of their held-out misses. Return those misses too."""
    cases = [c | {"features": {n: np.array(v) for n, v in c["features"].items()}} for c in cases]
    values = {name: [case["features"][name] for case in cases] for name in cases[0]["features"]}
    statistics = {
        name: [round(np.median(v), 4), round(np.std(v), 4) or 1] for name, v in values.items()
    }
    errors, misses = zip(*correct_held_out_cases(cases), strict=True)
    terms = np.array(
        [
            evaluate_spread_terms(statistics, c["features"], e)
            for c, e in zip(cases, errors, strict=True)
        ]
    )
    # The first term is the constant 1, which absorbs the others' means and has no penalty.
    means, scales = np.append(0, terms[:, 1:].mean(0)), terms.std(0)
    scales[scales < 1e-6] = 1
    terms, weights = (terms - means) / scales, get_weights(cases)

    def compute_loss(coefficients: np.ndarray) -> float:
        log_variances = 2 * terms @ coefficients
        tails = np.log1p(np.square(misses) * np.exp(-log_variances) / DEGREES_OF_FREEDOM)
        penalty = SPREAD_PENALTY * np.square(coefficients[1:]).sum()
        return weights @ (log_variances + (DEGREES_OF_FREEDOM + 1) * tails) + penalty

    coefficients = minimize(compute_loss, np.zeros(len(scales)), method="L-BFGS-B").x / scales
    coefficients[0] -= means @ coefficients
    log_spreads = group_coefficients(list(statistics), coefficients)
    return Correction(statistics, fit_log_gains(cases).log_gains, log_spreads), list(misses)


def format_validation(cases: list[dict], held_out_misses: list[float]) -> str:
    """Return each operator's misses outside holes, before and after the correction."""
    groups = {}
    for case, miss in zip(cases, held_out_misses, strict=True):
        uncorrected = DB_PER_LOG * math.log(sum(case["errors"]) / sum(case["true_errors"]))
        for name in "all", case["operator"]:
            groups.setdefault(name, []).append((uncorrected, miss))
    lines = ["| operator | scans | median / 90th percentile, dB | corrected |", "|---" * 4 + "|"]
    for name, misses in groups.items():
        quantiles = np.quantile(np.abs(misses), [0.5, 0.9], axis=0).T
        cells = " | ".join(f"{median:.2f} / {upper:.2f}" for median, upper in quantiles)
        lines.append(f"| {name} | {len(misses)} | {cells} |")
    return "\n".join(lines)
