"""The sine and cosine as polynomials, which vectorize in compiled kernels."""

import numpy as np

from fieldbound.models.compiled import compile_kernel


@compile_kernel
def compute_sine_and_cosine(angle: np.float32) -> tuple[np.float32, np.float32]:
    """Evaluate the Taylor series, after reducing `angle` to [-pi / 2, pi / 2]."""
    one, half = np.float32(1), np.float32(0.5)
    half_turns = np.floor(angle * np.float32(1 / np.pi) + half)
    sign = one - np.float32(4) * (half * half_turns - np.floor(half * half_turns))
    reduced = angle - np.float32(np.pi) * half_turns
    square = reduced * reduced
    sine = np.float32(1 / 362880) - square * np.float32(1 / 39916800)
    sine = np.float32(1 / 120) - square * (np.float32(1 / 5040) - square * sine)
    sine = one - square * (np.float32(1 / 6) - square * sine)
    cosine = np.float32(1 / 40320) - square * np.float32(1 / 3628800)
    cosine = np.float32(1 / 24) - square * (np.float32(1 / 720) - square * cosine)
    return sign * reduced * sine, sign * (one - square * (half - square * cosine))
