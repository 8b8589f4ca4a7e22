"""The envelopes that Theorem 3 takes for FFN and Instant-NGP.

Their constants depend on the unknown signal, so the caller supplies them, and no study reports a
number from them.
"""

import math


def compute_ffn_upper_envelope(parameter_count: int, constant: float) -> float:
    """Return U(d) = C_u d^(-1/2) (Lemma F.2), where C_u grows with the signal's Barron norm."""
    return constant / math.sqrt(parameter_count)


def compute_ffn_lower_envelope(parameter_count: int, constant: float, alpha: float) -> float:
    """Return L(d) = c_1 d^(-1/alpha) log(d)^(-3/alpha) for entropy eps^-alpha (Lemma F.3)."""
    return constant * (parameter_count * math.log(parameter_count) ** 3) ** (-1 / alpha)


def compute_ngp_upper_envelope(
    table_size: int, level_count: int, axis_count: int, point_count: int
) -> float:
    """Return U of Lemma I.2, for a signal in [0, 1]: U^2 = C(n, 2) / 2 * (4^k / T)^L."""
    return math.sqrt(math.comb(point_count, 2) / 2) * (4**axis_count / table_size) ** (
        level_count / 2
    )


def compute_ngp_lower_envelope(
    table_size: int, level_count: int, axis_count: int, delta: float, exact_table_size: int
) -> float:
    """Return L of Lemma I.3: L^2 = delta_x T^(-2^k L) below d*, and zero from there on."""
    if table_size >= exact_table_size:
        return 0.0
    return math.sqrt(delta) * table_size ** (-(2**axis_count) * level_count / 2)
