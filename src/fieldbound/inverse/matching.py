"""From simulated errors and held-out energies to the real error. NumPy only."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

#: A band's log ratio has this variance beside that of the noise.
RATIO_VARIANCE = 0.02
#: The precisions with which log ratios are drawn to zero, and to those of neighboring bands.
SHRINKAGE_PRECISION, SMOOTHING_PRECISION = 0.3, 6.0
#: A band with less than this fraction of the held-out energy carries no information.
NEGLIGIBLE_FRACTION = 1e-7
#: The simulations are already matched, so part of the remaining held-out ratio is sampling error.
RATIO_EXPONENT = 0.75
MAX_CORRELATION, MIN_SENSITIVITY = 0.995, 0.1
DB_PER_LOG = 10 / math.log(10)
TINY = 1e-30


@dataclass(frozen=True)
class Statistics:
    """Squared norms that summarize one method on one scan.

    Errors and distances are those outside the unobserved region.

    Attributes:
        error: (bands,) of image - truth. NaN for the real scan.
        distance: (bands,) of image - our image.
        held_out: For each fold, (bands,) of the back-projected held-out residual. It includes
            noise for the real scan only.
        held_out_distance: The same for the difference from our held-out prediction.
    """

    error: np.ndarray
    distance: np.ndarray
    held_out: dict[int, np.ndarray]
    held_out_distance: dict[int, np.ndarray]


def sum_folds(energies: list[dict[int, np.ndarray]], folds: list[int]) -> np.ndarray:
    """Return the sum over `folds` of each fold's mean over the scans that have it."""
    return np.sum([np.mean([e[fold] for e in energies if fold in e], 0) for fold in folds], 0)


def smooth_bands(values: np.ndarray, precisions: np.ndarray) -> np.ndarray:
    """Return `values` smoothed over the bands, and shrunk to zero where they are imprecise."""
    differences = np.diff(np.eye(len(values)), axis=0)
    system = np.diag(precisions + SHRINKAGE_PRECISION)
    return np.linalg.solve(
        system + SMOOTHING_PRECISION * differences.T @ differences, precisions * values
    )


def compute_log_ratios(
    observed: Statistics, simulated: list[Statistics], noise_energies: np.ndarray
) -> np.ndarray:
    """Return each band's smoothed log ratio of real to simulated held-out energy, less noise."""
    folds = sorted({fold for item in simulated for fold in item.held_out})
    probes = noise_energies[:, folds].sum(1)
    noise = probes.mean(0)
    real = np.maximum(sum_folds([observed.held_out], folds) - noise, 0)
    expected = sum_folds([item.held_out for item in simulated], folds)
    std = np.sqrt(probes.var(0) * (1 + 2 * real / (noise + TINY))) + TINY
    real, expected = np.maximum(real, std / 2), np.maximum(expected, std / 2)
    largest = np.maximum(real, expected)
    precisions = (
        1
        / (8 * (std / largest) ** 2 + RATIO_VARIANCE)
        * (largest > NEGLIGIBLE_FRACTION * largest.sum())
    )
    return smooth_bands(np.log(real / expected), precisions)


def compute_noise_fractions(observed: Statistics, noise_energies: np.ndarray) -> np.ndarray:
    """Return the noise's fraction of each band's real held-out energy."""
    held_out = sum(observed.held_out.values()) + TINY
    return np.minimum(noise_energies.sum(1).mean(0) / held_out, 1)


def estimate_reference_errors(
    reference: list[Statistics], noise_energies: np.ndarray
) -> np.ndarray:
    """Return each band's squared error for our own method, before the `Correction`.

    Args:
        reference: Its statistics on the real scan, followed by those on the simulated scans.
        noise_energies: (probes, folds, bands) held-out energies of the noise.
    """
    observed, *simulated = reference
    log_ratios = compute_log_ratios(observed, simulated, noise_energies)
    errors = np.mean([item.error for item in simulated], 0) + TINY
    noise_fractions = compute_noise_fractions(observed, noise_energies)
    return errors * np.exp(RATIO_EXPONENT * (1 - noise_fractions) * log_ratios)


def compute_correlations(
    energy: np.ndarray, reference_energy: np.ndarray, distance: np.ndarray
) -> np.ndarray:
    """Return Fisher's z of the correlation between our residual and the difference from us."""
    product = (energy - reference_energy - distance) / 2
    correlations = product / (np.sqrt(distance * reference_energy) + TINY)
    return np.arctanh(correlations.clip(-MAX_CORRELATION, MAX_CORRELATION))


def estimate_method_errors(
    statistics: list[Statistics],
    reference: list[Statistics],
    reference_errors: np.ndarray,
    noise_energies: np.ndarray,
) -> np.ndarray:
    """Return each band's squared error for a method, from that of ours.

    With m its image, r ours and x the truth,
        |m - x|^2 = |r - x|^2 + |m - r|^2 + 2 * correlation * |r - x| * |m - r|.
    |m - r| is known. The correlation is that of the simulations, corrected by how much it differs
    between real and simulated held-out measurements. It is negative for a method better than ours.
    """
    observed, *simulated = statistics
    reference_observed, *reference_simulated = reference
    correlations = compute_correlations(
        np.mean([item.error for item in simulated], 0),
        np.mean([item.error for item in reference_simulated], 0),
        np.mean([item.distance for item in simulated], 0),
    )
    if folds := sorted(observed.held_out):
        simulated_reference = sum_folds([item.held_out for item in reference_simulated], folds)
        expected = compute_correlations(
            sum_folds([item.held_out for item in simulated], folds),
            simulated_reference,
            sum_folds([item.held_out_distance for item in simulated], folds),
        )
        noise = noise_energies[:, folds].sum(1).mean(0)
        noisy_reference = sum_folds([reference_observed.held_out], folds)
        real_reference = np.maximum(noisy_reference - noise, simulated_reference / 2)
        real = compute_correlations(
            sum_folds([observed.held_out], folds) - noisy_reference + real_reference,
            real_reference,
            sum_folds([observed.held_out_distance], folds),
        )
        precisions = real_reference / (real_reference + noise + TINY) / RATIO_VARIANCE
        precisions *= real_reference > NEGLIGIBLE_FRACTION * real_reference.sum()
        correlations += smooth_bands(real - expected, precisions)
    cross_terms = 2 * np.tanh(correlations) * np.sqrt(reference_errors * observed.distance)
    return reference_errors + observed.distance + cross_terms


def compute_sensitivity(error: float, reference_error: float, distance: float) -> float:
    """Return d log(error) / d log(reference_error) at a fixed correlation, for squared norms."""
    return (error + reference_error - distance) / (2 * error)


def propagate_spread(
    spread_db: float, error: float, reference_error: float, distance: float
) -> float:
    """Return the standard error in dB that `spread_db` of our error causes in a method's `error`.

    The derivative is small where `distance` dominates, but only while our error stays small. The
    secant up to two standard errors therefore counts too.
    """
    factor = 10 ** (2 * spread_db / 10)
    cross_term = error - reference_error - distance
    increased = factor * reference_error + distance + math.sqrt(factor) * cross_term
    sensitivity = abs(compute_sensitivity(error, reference_error, distance))
    secant_db = DB_PER_LOG * math.log(max(increased / error, 1)) / 2
    return max(max(sensitivity, MIN_SENSITIVITY) * spread_db, secant_db)


def compute_correlation_spread(error: float, reference_error: float, distance: float) -> float:
    """Return the dB by which a squared `error` moves when the correlation moves by 1."""
    return DB_PER_LOG * 2 * math.sqrt(reference_error * distance) / error


def combine_spreads(errors: Sequence[float], spreads_db: Sequence[float]) -> float:
    """Return the standard error in dB of a sum of independent squared `errors`.

    A small but uncertain term counts by how far two standard errors would raise the sum.
    """
    increases = np.divide(errors, sum(errors)) * (10 ** (2 * np.array(spreads_db) / 10) - 1)
    return float(np.linalg.norm(DB_PER_LOG * np.log1p(increases) / 2))
