"""Features that say how far the simulated scans can be trusted to resemble the real one.

Each has one value for each frequency band, has no unit, and is bounded. In arrays of (scans, ...),
the first row is the real scan's.
"""

import math

import numpy as np

from fieldbound.inverse.bands import compute_edge_energy
from fieldbound.inverse.correction import Features
from fieldbound.inverse.matching import (
    TINY,
    Statistics,
    compute_log_ratios,
    compute_noise_fractions,
    sum_folds,
)
from fieldbound.inverse.reconstructors import get_normal_operator
from fieldbound.inverse.simulation import Simulation

#: The typical exponent of an image's power spectrum, and a frequency that most operators measure.
TYPICAL_SLOPE, REFERENCE_FREQUENCY = -3.0, 0.14
#: The centers of the bands whose spectral slopes are features of every band.
MIDDLE_FREQUENCY, HIGH_FREQUENCY = 0.21, 0.3
#: A band whose held-out energy per unit of error is e^-8 of the highest band's is fully hidden.
HIDDEN_LOG_RATIO = -8.0
TYPICAL_SAMPLE_COUNT = 64**2


def compute_features(simulation: Simulation, statistics: list[Statistics]) -> Features:
    """Return each feature's value in each band, given our method's `statistics` on each scan."""
    bands = simulation.bands
    errors = np.array([item.error for item in statistics[1:]]) + TINY
    energies = np.array([bands.compute_energies(r.image) for r in simulation.references]) + TINY
    truths = [scan.truth for scan in simulation.scans if scan.truth is not None]
    truth_energies = bands.compute_energies(*truths) / len(truths) + TINY
    features = {
        "one": 1.0,
        "squared_frequency": (2 * bands.centers) ** 2,
        "smallness": min(math.sqrt(TYPICAL_SAMPLE_COUNT / bands.sizes.sum()), 2.5),
        **_describe_spectrum(simulation, errors.mean(0), energies, truth_energies),
        **_describe_gradients(simulation),
        **_describe_errors(simulation, errors, energies[1:].mean(0), truth_energies),
        **_describe_residuals(simulation, statistics, errors.mean(0)),
    }
    return {name: np.broadcast_to(values, bands.sizes.shape) for name, values in features.items()}


def _describe_spectrum(
    simulation: Simulation, errors: np.ndarray, energies: np.ndarray, truth_energies: np.ndarray
) -> dict[str, np.ndarray | float]:
    """Compare the real image's spectrum with the one that the simulation assumes."""
    centers, sizes = simulation.bands.centers, simulation.bands.sizes
    reliabilities = np.clip(1 - errors / truth_energies, 0, 1) ** 2

    def compute_slopes(band_energies: np.ndarray) -> np.ndarray:
        """Return half of the exponent's deviation from the typical one, toward each band."""
        slopes = np.diff(np.log(band_energies / sizes)) / np.diff(np.log(centers))
        return np.append(0, slopes - TYPICAL_SLOPE) / 2

    def extend_reliable_values(values: np.ndarray) -> np.ndarray:
        """Replace the values of poorly reconstructed bands with those of lower bands."""
        values = values.copy()
        for index in range(2, len(values)):
            values[index] += (1 - reliabilities[index]) * (values[index - 1] - values[index])
        return values

    simulated = energies[1:].mean(0)
    # The true spectrum, if our method attenuates it as much as in the simulation.
    unbiased = energies[0] * truth_energies / simulated
    slopes = compute_slopes(energies[0])
    power_law = np.interp(REFERENCE_FREQUENCY, centers, np.log(unbiased / sizes))
    power_law += TYPICAL_SLOPE * np.log(centers / REFERENCE_FREQUENCY)
    slope_features = {
        "slope": slopes,
        "middle_slope": np.interp(MIDDLE_FREQUENCY, centers, slopes),
        "high_slope": np.interp(HIGH_FREQUENCY, centers, slopes),
        "reliable_slope": extend_reliable_values(slopes),
        "unbiased_slope": extend_reliable_values(compute_slopes(unbiased)),
        "assumed_slope": compute_slopes(truth_energies),
    }
    return {name: np.clip(values, -3, 2) for name, values in slope_features.items()} | {
        "slope_mismatch": (slopes - compute_slopes(simulated)).clip(-2, 2),
        "energy_mismatch": _compute_mismatch(energies).clip(-3, 3),
        "assumed_excess": (np.log(truth_energies / sizes) - power_law).clip(-4, 3) / 2,
    }


def _describe_gradients(simulation: Simulation) -> dict[str, np.ndarray | float]:
    """Describe how sparse the real image's gradients are, alone and beside the simulated ones."""
    images = [result.image for result in simulation.references]
    edges = (compute_edge_energy(image, simulation.operator).double() for image in images)
    moments = np.array([[float(e.pow(power).mean()) for power in (0.25, 1, 2)] for e in edges])
    roots, means, squares = np.log(moments + TINY).T
    sparsities, kurtoses = means - 4 * roots, squares - 2 * means
    penalties = np.array([float(simulation.reconstructor.evaluate_penalty(i)) for i in images])
    rows = {"sparsity": sparsities, "kurtosis": kurtoses, "gradient": means}
    return {f"{name}_mismatch": np.clip(v[0] - v[1:].mean(), -2, 2) for name, v in rows.items()} | {
        "sparsity": np.clip(sparsities[0], 0, 4),
        "kurtosis": np.clip(kurtoses[0], 0, 4) - 2,
        "penalty_mismatch": np.clip(_compute_mismatch(penalties), -1, 1),
    }


def _describe_errors(
    simulation: Simulation, errors: np.ndarray, energies: np.ndarray, truth_energies: np.ndarray
) -> dict[str, np.ndarray | float]:
    """Describe where the (simulated scans, bands) `errors` come from."""
    operator, bands, noise = simulation.operator, simulation.bands, simulation.noise
    normal = get_normal_operator(operator, simulation.references[0].image.device)
    transfers = (bands.sum_bands(normal.transfer.expand(operator.shape)) / bands.sizes).clip(0, 1)
    noise_energies = noise.std**2 / normal.gain * bands.sizes
    mean_errors, (early, late) = errors.mean(0), np.array_split(errors, 2)
    lost_fractions = _compute_fractions(mean_errors, energies)
    return {
        "transfer": transfers,
        "signal_to_noise": np.log(truth_energies / (noise_energies + TINY)).clip(-4, 8) / 4,
        "noise_fraction": _compute_fractions(transfers * noise_energies, mean_errors),
        "noise_uncertainty": 1 - (noise.low / noise.high) ** 2 if noise.high > 0 else 0.0,
        "lost_fraction": lost_fractions,
        "fully_lost_fraction": lost_fractions**4,
        "texture_fraction": min(float(simulation.error_variance.sum()) / mean_errors.sum(), 2),
        "error_scatter": np.log(errors).std(0).clip(0, 1),
        "error_trend": np.log(late.mean(0) / early.mean(0)).clip(-2, 2),
    }


def _describe_residuals(
    simulation: Simulation, statistics: list[Statistics], errors: np.ndarray
) -> dict[str, np.ndarray | float]:
    """Describe what the residuals and the folds can tell about the simulated `errors`."""
    (observed, *simulated), bands = statistics, simulation.bands
    folds, noise_energies = sorted(observed.held_out), simulation.noise_energies
    noise_energies = simulation.noise.std**2 * noise_energies
    changes = [
        {fold: bands.compute_energies(image - r.image) for fold, image in r.fold_images.items()}
        for r in simulation.references
    ]
    fold_energies = np.array([sum_folds(changes[:1], folds), sum_folds(changes[1:], folds)])
    visibilities = np.log(sum_folds([item.held_out for item in simulated], folds) / errors + TINY)
    return {
        "residual_mismatch": _compute_mismatch(simulation.residual_energies).clip(-1, 1),
        "held_out_mismatch": compute_log_ratios(observed, simulated, noise_energies).clip(-2, 2),
        "fold_mismatch": _compute_mismatch(fold_energies).clip(-2, 2),
        "fold_fraction": _compute_fractions(fold_energies[1], errors),
        "invisibility": np.minimum((visibilities - visibilities.max()) / HIDDEN_LOG_RATIO, 1),
        "held_out_noise_fraction": compute_noise_fractions(observed, noise_energies),
    }


def _compute_fractions(energies: np.ndarray, other_energies: np.ndarray) -> np.ndarray:
    return energies / (energies + other_energies)


def _compute_mismatch(energies: np.ndarray) -> np.ndarray:
    """Return the log ratio of the real to the mean simulated row of `energies`."""
    return np.log((energies[0] + TINY) / (energies[1:].mean(0) + TINY))
