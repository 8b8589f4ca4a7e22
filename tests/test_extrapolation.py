"""Extrapolation of the largest model's error, against known answers."""

import numpy as np
import pytest

from fieldbound.estimation.tails import (
    extrapolate_fourier_spectrum,
    extrapolate_ladder,
    extrapolate_singular_values,
)

norm = np.linalg.norm


def test_extrapolated_white_spectrum_equals_the_truncated_energy():
    noise = np.random.default_rng(0).normal(size=(128, 128))
    is_retained = np.abs(np.fft.fftfreq(128) * 128) <= 40
    low = np.fft.ifft2(np.fft.fft2(noise) * np.outer(is_retained, is_retained)).real
    assert extrapolate_fourier_spectrum(low[..., None], 81**2)[1] == pytest.approx(
        norm(noise - low), rel=0.08
    )


def test_singular_value_extrapolation_recovers_a_power_law():
    j = np.arange(1, 61)
    values = j**-1.3 * (1 - j / 61)
    truncated = np.diag(values * (j <= 12))[..., None]
    assert extrapolate_singular_values(truncated, 12 * 121 + 6)[0] == pytest.approx(
        norm(values[12:])
    )


def test_ladder_extrapolation_recovers_its_error_curve():
    ratios = np.array([0.05, 0.1, 0.2, 0.5])
    squares = ratios**-1.5 * np.exp(-2 * ratios)
    tail = extrapolate_ladder(ratios[:-1], np.sqrt(squares[:-1] - squares[-1]), 0.5)
    assert tail == pytest.approx(np.sqrt(squares[-1]), rel=0.05)
