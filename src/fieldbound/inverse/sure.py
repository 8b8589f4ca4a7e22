"""Stein's unbiased risk estimate (SURE) with a Monte Carlo divergence (Ramani et al. 2008).

It applies where every entry outside the holes is measured with the same gain, as in denoising.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fieldbound.inverse.matching import DB_PER_LOG
from fieldbound.inverse.normal_equations import compute_energy, compute_inner_product
from fieldbound.inverse.operator import LinearOperator
from fieldbound.inverse.reconstructors import get_normal_operator
from fieldbound.inverse.simulation import Simulation

#: The probe's size relative to the noise. A smaller one would be lost in a method's rounding.
PROBE_SCALE = 0.25
#: The largest relative squared deviation of A^H A / gain from the identity.
IDENTITY_TOLERANCE = 1e-6
#: The noise variance's relative standard error if its range is one value, and if it reaches zero.
MIN_VARIANCE_STD, MAX_VARIANCE_STD = 0.01, 0.2
#: The standard error by which the bootstrap's estimate is weighted against SURE.
BOOTSTRAP_SPREAD_DB = 1.5

Method = Callable[[Tensor, LinearOperator], Tensor]


class Response(NamedTuple):
    """A change of the measurements, and the change of a method's image for each unit of it."""

    probe: Tensor
    change: Tensor


def compute_response(
    simulation: Simulation, method: Method, image: Tensor, probe: Tensor
) -> Response:
    """Differentiate `method`, whose output is `image`, along `probe`. This costs one call."""
    operator, measurements = simulation.operator, simulation.scans[0].measurements
    probe_std = math.sqrt(compute_energy(probe) / int(operator.mask.sum()))
    step = PROBE_SCALE * simulation.total_noise.std / probe_std if probe_std else 1.0
    return Response(probe, (method(measurements + step * probe, operator) - image) / step)


@dataclass(frozen=True)
class RiskEstimate:
    """A squared error outside the holes, which may be negative, and its standard error."""

    value: float
    std: float
    response: Response

    def correct_errors(self, errors: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the bootstrap's squared `errors`, scaled toward SURE, and their spread in dB."""
        total = float(errors.sum())
        std = total * BOOTSTRAP_SPREAD_DB / DB_PER_LOG
        weight = std**2 / (std**2 + self.std**2)
        combined = weight * max(self.value, self.std) + (1 - weight) * total
        # Both depend on the noise level, so their mean is no more precise than SURE.
        return errors * (combined / total), DB_PER_LOG * math.log1p(self.std / combined)


def estimate_risk(simulation: Simulation, method: Method, image: Tensor) -> RiskEstimate | None:
    """Return SURE for `method`, whose output is `image`, or None if it does not apply.

    It costs one call of the method.
    """
    operator, noise = simulation.operator, simulation.noise
    normal = get_normal_operator(operator, image.device)
    is_measured = operator.apply_support(~simulation.unobserved_region)
    generator = torch.Generator().manual_seed(4)
    white = operator.apply_support(torch.randn(image.shape, dtype=image.dtype, generator=generator))
    deviation = compute_energy(normal(white) - white * is_measured)
    if noise.std == 0 or deviation > IDENTITY_TOLERANCE * compute_energy(white):
        return None
    measurements, count = simulation.scans[0].measurements, int(is_measured.sum())
    # Entries of equal magnitude remove the variance of the Jacobian's diagonal.
    probe, variance = white.sgn() * is_measured, noise.std**2 / normal.gain
    response = compute_response(simulation, method, image, operator(probe))
    scales = 1.0 if simulation.pixel_noise is None else simulation.pixel_noise.scales
    divergence = compute_inner_product(scales**2 * probe, response.change)
    residual = (image - operator.adjoint(measurements) / normal.gain) * is_measured
    value = compute_energy(residual) + variance * (2 * divergence - count)
    # The noise itself varies, and so does the divergence from one probe.
    off_diagonal = compute_energy((response.change - divergence / count * probe) * is_measured)
    sampling = 2 * count + 8 * off_diagonal + 4 * max(value, 0) / variance
    sampling /= 1 + image.is_complex()
    relative_std = max(MAX_VARIANCE_STD * (1 - noise.low / noise.high), MIN_VARIANCE_STD)
    sensitivity = max(abs(2 * divergence - count), count / 2)
    std = variance * math.sqrt(sampling + (relative_std * sensitivity) ** 2)
    return RiskEstimate(value, std, response)
