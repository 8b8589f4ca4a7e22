"""The settings of the sparse reconstructor, and the rule that derives them from the noise level.

The rule's constants were fitted on the tuning scans of `benchmarks/mri_cases.py` and on simulated
scans, with 1 to 10 coils and noise from 0.1% to 10% of the intensity.
"""

from dataclasses import dataclass

#: The noise level and the mean gradient at which the rule gives its constants as they are.
TYPICAL_NOISE, TYPICAL_GRADIENT = 0.02, 0.05
MIN_NOISE, MIN_GRADIENT = 5e-4, 0.005
MIN_ITERATION_COUNT, MAX_ITERATION_COUNT = 20, 50


@dataclass(frozen=True)
class SolverSettings:
    """The form of the penalty and ADMM's schedule, for unit intensity scale and unit gain.

    Attributes:
        threshold: ADMM's final shrinkage threshold. The penalty flattens above it.
        continuation_factor: The threshold starts this many times larger.
        iteration_count: The number of ADMM iterations.
        step_count: The number of conjugate gradient steps in each iteration.
        value_weight: The factor of the image's own values, beside its first spatial differences.
        temporal_weight: The factor of differences along time.
        refit_fraction: If positive, the result is finally refitted to the measurements, by least
            squares with a proximal term of weight `1 / refit_fraction`.
    """

    threshold: float = 1 / 35
    continuation_factor: float = 8.0
    iteration_count: int = 30
    step_count: int = 2
    value_weight: float = 0.0
    temporal_weight: float = 0.0
    refit_fraction: float = 0.0


#: The reconstruction from which the rule's inputs are measured.
PILOT_WEIGHT, PILOT_SETTINGS = 3e-4, SolverSettings(0.02, 12.0, 12, 1, 0.6)


def derive_settings(noise: float, gradient: float) -> tuple[float, SolverSettings]:
    """Return the weight and the settings for an MRI scan with redundant measurements.

    Args:
        noise: The standard deviation of noise and model error, for unit intensity and unit gain.
        gradient: The mean gradient magnitude of the slightly smoothed image, for unit intensity.
    """
    noise, gradient = (
        max(noise, MIN_NOISE) / TYPICAL_NOISE,
        max(gradient, MIN_GRADIENT) / TYPICAL_GRADIENT,
    )
    iteration_count = min(max(round(28 * noise**-0.4), MIN_ITERATION_COUNT), MAX_ITERATION_COUNT)
    settings = SolverSettings(
        threshold=0.024 * gradient**0.65 * noise**0.35,
        continuation_factor=12.0,
        iteration_count=iteration_count,
        step_count=1,
        value_weight=0.6,
        refit_fraction=0.4,
    )
    return 2.1e-3 * noise**1.6 * gradient**-0.5, settings
