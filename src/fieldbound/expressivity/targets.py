"""The paper's 1-D signals."""

import numpy as np

from fieldbound.data.signal import Layout, Signal


def _create_signal(name: str, values: np.ndarray) -> Signal:
    return Signal(name, values.astype(np.float32)[:, None], Layout(values.shape))


def generate_fourier_signal(index: int, bandwidth: int, sample_count: int) -> Signal:
    """Generate the sum over k <= bandwidth of N(0, 1) sin(2 pi k x + phase) / bandwidth.

    `index` seeds the coefficients, so a lower bandwidth only removes frequencies.
    """
    amplitudes = np.random.default_rng([index, 0]).normal(size=bandwidth)
    phases = np.random.default_rng([index, 1]).uniform(0, 2 * np.pi, bandwidth)
    angles = 2 * np.pi * np.outer(np.linspace(0, 1, sample_count), np.arange(1, bandwidth + 1))
    values = np.sin(angles + phases) @ amplitudes / bandwidth
    return _create_signal(f"signal{index}-bandwidth{bandwidth}", values)


def generate_two_part_signal(left_count: int, right_count: int, sample_count: int) -> Signal:
    """Generate `left_count` random linear pieces on [0, 1/2] and `right_count` on [1/2, 1]."""
    rng = np.random.default_rng([left_count, right_count])
    interior = [rng.uniform(0, 0.5, left_count - 1), rng.uniform(0.5, 1, right_count - 1)]
    knots = np.sort(np.concatenate([[0, 0.5, 1], *interior]))
    heights = np.cumsum([0, *(rng.uniform(-2, 2, left_count + right_count) * np.diff(knots))])
    return _create_signal(
        f"pieces{left_count}-{right_count}",
        np.interp(np.linspace(0, 1, sample_count), knots, heights),
    )
