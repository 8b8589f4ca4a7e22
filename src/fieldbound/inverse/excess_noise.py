"""The error from noise that held-out measurements cannot reveal, because it passes for signal.

Neighbors predict correlated noise, and they share the bias of magnitudes. The bootstrap therefore
estimates the distance to the truth plus that part of the noise, which is corrected for here.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fieldbound.estimation.estimate import MAX_HALF_WIDTH_DB
from fieldbound.inverse.bands import compute_local_mean
from fieldbound.inverse.matching import DB_PER_LOG, TINY
from fieldbound.inverse.normal_equations import compute_energy, compute_inner_product
from fieldbound.inverse.pixel_noise import MIN_PROBABILITY
from fieldbound.inverse.results import ErrorEstimate
from fieldbound.inverse.simulation import Simulation
from fieldbound.inverse.sure import Method, RiskEstimate, compute_response

#: Where correlated noise is the less probable hypothesis, the interval allows for this multiple of
#: its error in denoising. In the other tasks, the floor more often exceeds the noise.
ALTERNATIVE_VARIANCE_FACTOR = 3.0
#: Where white noise is, it allows for this many standard errors below the bootstrap's estimate.
ALTERNATIVE_SPREAD_COUNT = 2.0
#: The relative standard error of the energy of a Rician bias.
BIAS_STD = 0.15


def _explain_ambiguity(texture_error: float, noise_error: float) -> str | None:
    """Return why an estimate is withheld, given its squared errors under the two hypotheses."""
    if not 0 < texture_error * 10 ** (MAX_HALF_WIDTH_DB / 10) < noise_error:
        return None
    return (
        "the finest detail is either texture or correlated noise, such as a camera's, and the "
        f"error is up to {10 * math.log10(noise_error / texture_error):.0f} dB higher if it is "
        "noise: measure its standard deviation in a flat region or between two exposures, and give "
        "it as noise= (an image file's full scale is 1)"
    )


class ExcessNoise:
    """The correlated part of the noise and its bias, as far as the real scan shows any.

    With J a method's Jacobian, S the covariance of the correlated part, and R the map from that
    part to the image that it passes for, the squared error grows by 2 tr(J^T R S) - tr(R^T R S).
    R is the identity where SURE applies, and otherwise the Jacobian of our method. Both traces
    come from one random probe.

    Attributes:
        reference_change: Our method's response to the probe. None if the noise is uncorrelated.
    """

    def __init__(self, simulation: Simulation, risk: RiskEstimate | None) -> None:
        self._simulation, model = simulation, simulation.pixel_noise
        self._bias = model.compute_bias() if model else None
        self.reference_change: Tensor | None = None
        if not model or model.correlation_probability < MIN_PROBABILITY:
            return
        image, reconstructor = simulation.references[0].image, simulation.reconstructor
        if risk is None:
            probe = simulation.operator.sample_noise(torch.Generator().manual_seed(4)).sgn()
            response = compute_response(simulation, reconstructor, image, probe)
        else:
            response = risk.response
        self._probe, self.reference_change = response
        self._weights = model.apply_excess_covariance(self._probe, simulation.noise.std)
        if risk is None:
            self._weights = compute_response(simulation, reconstructor, image, self._weights).change
        self._energy = compute_inner_product(
            self._weights, self._probe if risk else response.change
        )

    def probe_method(self, method: Method, image: Tensor) -> Tensor | None:
        """Return the response of `method`, if `correct_estimate` needs it. That costs one call."""
        if self.reference_change is None:
            return None
        return compute_response(self._simulation, method, image, self._probe).change

    def correct_estimate(
        self, estimate: ErrorEstimate, change: Tensor | None
    ) -> tuple[ErrorEstimate, float]:
        """Return `estimate` with the excess noise, and the dB that one standard error of it adds.

        Args:
            estimate: The bootstrap's.
            change: The response of its method to the probe.
        """
        model = self._simulation.pixel_noise
        if model is None or (self._bias is None and self.reference_change is None):
            return estimate, 0.0
        error = estimate.l2**2
        variance, total, stds, increment = estimate.error_map.square(), error, [], 0.0
        if self._bias is not None:
            increase, bias_variance = self._compute_bias_error(estimate.image, self._bias)
            variance, total = variance + bias_variance, total + increase
            stds.append(BIAS_STD * max(abs(increase), float(bias_variance.sum())))
            increment += BIAS_STD * increase
        alternatives, noise_free_l2 = (
            [l2**2 for l2 in estimate.alternative_l2s],
            estimate.noise_free_l2,
        )
        reason = estimate.reason
        if self.reference_change is not None and change is not None:
            increase = 2 * compute_inner_product(self._weights, change) - self._energy
            increment += model.relative_std * increase * model.correlation_probability
            if not model.is_correlated and model.task_name == "denoise":
                alternatives.append(total + ALTERNATIVE_VARIANCE_FACTOR * increase)
                reason = reason or _explain_ambiguity(total, alternatives[-1])
            elif not model.is_correlated:
                alternatives.append(total + increase)
            else:
                fraction = model.lowest_fraction
                margin = 10 ** (
                    -np.sign(increase) * ALTERNATIVE_SPREAD_COUNT * estimate.spread_db / 10
                )
                alternatives.append((total if fraction else margin * total) + fraction * increase)
                noise_free_l2 = None if fraction else noise_free_l2
                variance = variance + max(increase, 0) * self._map_to_image(model.scales.square())
                total += increase
                stds.append(model.relative_std * max(abs(increase), self._energy))
        std = math.hypot(error * math.expm1(estimate.spread_db / DB_PER_LOG), *stds)
        total = max(total, math.hypot(*stds))
        corrected = replace(
            estimate,
            reason=reason,
            error_map=(variance * (total / float(variance.sum()))).sqrt(),
            spread_db=DB_PER_LOG * math.log1p(std / total),
            unmeasured_fraction=estimate.unmeasured_fraction * min(error / total, 1),
            noise_free_l2=noise_free_l2,
            alternative_l2s=tuple(math.sqrt(max(value, 0)) for value in alternatives),
        )
        return corrected, DB_PER_LOG * increment / total

    def _compute_bias_error(self, image: Tensor, bias: Tensor) -> tuple[float, Tensor]:
        """Return the increase of the squared error of `image`, and the squared bias as an image."""
        simulation, operator = self._simulation, self._simulation.operator
        # The bias is smooth, so each measurement stands for an equal part of the image.
        factor = int((~simulation.unobserved_region).sum()) / int(operator.mask.sum())
        residual, energy = operator(image) - simulation.scans[0].measurements, compute_energy(bias)
        increase = factor * (energy + 2 * compute_inner_product(residual, bias))
        return increase, factor * energy * self._map_to_image(bias.square())

    def _map_to_image(self, variances: Tensor) -> Tensor:
        """Return an image with a sum of 1 that follows the measurements' `variances`."""
        operator = self._simulation.operator
        image = compute_local_mean(operator.adjoint(variances).real.clamp(min=0), operator, 1)
        return image / (image.sum() + TINY)
