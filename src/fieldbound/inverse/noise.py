"""The noise level of measurements, for any operator.

Where measurements are redundant, the least-squares residual is noise. Elsewhere, noise is spread
evenly over the image's fine detail, while signal stays near edges and their aliases; the most
likely mixture of the two is taken. Each statistic is calibrated with random probes.
"""

import math

import numpy as np
import scipy  # `scipy.optimize` is slow to import, and loads on first use.
import torch
from torch import Tensor

from fieldbound.errors import InputError
from fieldbound.inverse.bands import FrequencyBands, compute_edge_energy, compute_local_mean
from fieldbound.inverse.block_noise import estimate_block_noise
from fieldbound.inverse.normal_equations import compute_energy
from fieldbound.inverse.operator import LinearOperator
from fieldbound.inverse.reconstructors import TikhonovReconstructor
from fieldbound.inverse.results import NoiseLevel

PROBE_COUNT = 4
#: The least-squares residual is used if it keeps this fraction and this number of the entries.
MIN_REDUNDANT_FRACTION, MIN_REDUNDANT_COUNT = 0.05, 100
#: It is summed over this fraction of the measurements, with the smallest predicted magnitudes.
SMALL_MEASUREMENT_FRACTION = 0.8
LEAST_SQUARES_WEIGHT, FINE_WEIGHT, COARSE_WEIGHT = 1e-5, 0.03, 0.5
#: The highest bands that hold this fraction of the noise count as fine detail.
DETAIL_FRACTION = 0.3
#: Texture is assumed to have the power spectrum frequency^-SPECTRAL_EXPONENT.
SPECTRAL_EXPONENT = 2.5
#: The least fraction of the flat regions' detail that is noise, with few and with all samples.
MIN_NOISE_FRACTION, MIN_COMPLETE_NOISE_FRACTION = 0.1, 0.7
#: The lower end of the range allows for this multiple of the estimated fraction of texture.
TEXTURE_FRACTION_FACTOR = 3.0
#: A least-squares residual below this fraction of the measurements may be the solver's own.
SOLVER_TOLERANCE = 1e-3
#: The factor by which the standard deviation in the flattest blocks may be too low.
BLOCK_MARGIN = 1.12
#: A given noise level is rejected if it lies outside the estimated range by this factor.
MAX_NOISE_RATIO = 4.0


def estimate_noise(
    measurements: Tensor, operator: LinearOperator, image: Tensor, held_out_residual: Tensor
) -> NoiseLevel:
    """Estimate the noise level.

    Args:
        measurements: Of `operator.measurement_shape`.
        operator: The forward model.
        image: A regularized reconstruction of `measurements`.
        held_out_residual: Each measurement less its prediction without its own fold, and zero for
            the measurements that are in no fold.
    """
    generator = torch.Generator().manual_seed(0)
    probes = [operator.sample_noise(generator) for _ in range(PROBE_COUNT)]
    solve = TikhonovReconstructor(LEAST_SQUARES_WEIGHT)

    def compute_residual(values: Tensor) -> Tensor:
        return values - operator(solve(values, operator))

    probe_residual = compute_residual(probes[0])
    redundancy = compute_energy(probe_residual)
    if redundancy < max(MIN_REDUNDANT_FRACTION * int(operator.mask.sum()), MIN_REDUNDANT_COUNT):
        return _estimate_from_detail(
            measurements, operator, image, held_out_residual, probes, generator
        )
    # A small relative error of the model at the largest measurements would dominate the residual.
    predicted = operator(image)
    limit = np.quantile(predicted.abs()[operator.mask].numpy(), SMALL_MEASUREMENT_FRACTION)
    is_used = predicted.abs() <= float(limit)
    redundancy = compute_energy(probe_residual[is_used])
    std = math.sqrt(
        compute_energy(compute_residual(measurements - predicted)[is_used]) / redundancy
    )
    factor = 1.02 + 2 / math.sqrt(redundancy)
    solver_variance = SOLVER_TOLERANCE**2 * compute_energy(measurements) / int(operator.mask.sum())
    low = math.sqrt(max((std / factor) ** 2 - solver_variance, 0))
    return NoiseLevel(std, low, std * factor, is_estimated=True)


def check_noise_level(noise_std: float, estimated: NoiseLevel) -> None:
    """Raise `InputError` if a given level lies far outside the range that the data allow."""
    if 0 < noise_std < estimated.low / MAX_NOISE_RATIO:
        comparison = f"{estimated.std / noise_std:.0f} times lower"
    elif noise_std > MAX_NOISE_RATIO * estimated.high > 0:
        comparison = f"{noise_std / estimated.std:.0f} times higher"
    else:
        return
    raise InputError(
        f"noise is {comparison} than the measurements show. It must be a standard deviation in "
        "their units, which for an integer image file is a fraction of the full scale. Correct "
        "or omit it; if it is right, check the forward model"
    )


def _estimate_from_detail(
    measurements: Tensor,
    operator: LinearOperator,
    image: Tensor,
    held_out_residual: Tensor,
    probes: list[Tensor],
    generator: torch.Generator,
) -> NoiseLevel:
    bands = FrequencyBands(operator)

    def compute_detail(values: Tensor, weight: float) -> Tensor:
        smooth = TikhonovReconstructor(weight)(values, operator)
        return operator.adjoint(values - operator(smooth))

    noise_energies = bands.compute_energies(compute_detail(probes[0], FINE_WEIGHT))
    cumulative = np.cumsum(noise_energies[::-1])[::-1] / noise_energies.sum()
    first_fine = int(np.flatnonzero(cumulative >= DETAIL_FRACTION)[-1])
    indices = np.arange(len(cumulative))
    is_fine = indices >= first_fine
    # The filters have no sharp cutoff, whose ringing would spread edges over flat regions.
    fine_gains = np.minimum(bands.centers / bands.centers[first_fine], 1) ** 6
    coarse_gains = np.minimum(bands.centers / bands.centers[max(first_fine - 2, 0)], 1) ** 6
    filters = (FINE_WEIGHT, fine_gains), (COARSE_WEIGHT, coarse_gains)

    def compute_powers(*arrays: Tensor) -> Tensor:
        """Return the mean power of the fine and of the coarser detail, as (2, *shape)."""
        powers = torch.zeros(2, *operator.shape)
        for values in arrays:
            for power, (weight, gains) in zip(powers, filters, strict=True):
                power += bands.filter_smoothly(compute_detail(values, weight), gains).abs() ** 2
        return powers / len(arrays)

    # The envelope comes from lower bands, whose noise is independent of the fine bands'.
    smooth = bands.filter_smoothly(image, np.where(is_fine, 1e-4, 1.0))
    amplitude = compute_local_mean(compute_edge_energy(smooth, operator), operator, 0.7).sqrt()
    shape, spectrum = operator.shape, bands.centers**-SPECTRAL_EXPONENT
    textures = [
        amplitude * bands.filter_smoothly(white, spectrum)
        for white in torch.randn((len(probes), *shape), dtype=operator.dtype, generator=generator)
    ]
    observed, noise = compute_powers(measurements), compute_powers(*probes)
    signal = compute_powers(*map(operator, textures))
    if not (observed[0].any() and signal[0].any()):
        return NoiseLevel(0.0, 0.0, 0.0, is_estimated=True)
    noise_map = compute_local_mean(noise[0], operator, 4)
    is_used = noise_map > 0.1 * noise_map.mean()
    signal_map = compute_local_mean(signal[0], operator, 1)
    weights = _compute_flatness_weights(
        observed[0][is_used], noise_map[is_used], signal_map[is_used]
    )

    def compute_levels(powers: Tensor, weights: Tensor | float) -> list[float]:
        levels = (powers[:, is_used] * weights).sum(1) / (noise[:, is_used] * weights).sum(1)
        return levels.tolist()

    # Texture that is spread evenly passes for noise in the mixture, but its spectrum decays.
    def compute_texture_fraction(weights: Tensor | float) -> float:
        fine, coarse = compute_levels(observed, weights)
        fine_signal, coarse_signal = compute_levels(signal, weights)
        return max(coarse / fine - 1, 0) / max(coarse_signal / fine_signal - 1, 0.1)

    # Noise and texture together, in the flattest regions: an upper bound of the noise variance.
    limit, texture_fraction = (
        compute_levels(observed, weights)[0],
        compute_texture_fraction(weights),
    )
    # A held-out residual holds all of the noise too, but less of a signal that is predictable.
    is_held_out = held_out_residual != 0
    residual_power, residual_noise = (
        bands.filter_smoothly(operator.adjoint(values), fine_gains).abs().square()[is_used]
        for values in (held_out_residual, probes[0] * is_held_out)
    )
    residual_limit = float((residual_power @ weights / (residual_noise @ weights)).nan_to_num())
    limit = min(limit, residual_limit)
    # The fewer the measurements, the more signal is aliased into those regions.
    measured_fraction = min(int(operator.mask.sum()) / math.prod(operator.shape), 1)
    min_fraction = (
        MIN_NOISE_FRACTION
        + (MIN_COMPLETE_NOISE_FRACTION - MIN_NOISE_FRACTION) * measured_fraction**2
    )
    variance = limit * max(1 - texture_fraction / 2, min_fraction)
    low = limit * max(1 - TEXTURE_FRACTION_FACTOR * texture_fraction, 0) * measured_fraction
    # Measurements with an axis of coils are k-space, whose blocks are not flat.
    if measurements.ndim == len(operator.shape) and (
        block_std := estimate_block_noise(measurements.numpy(), operator.mask.numpy())
    ):
        variance = min(variance + measured_fraction**2 * (limit - variance), block_std**2)
        limit = min(limit, (BLOCK_MARGIN * block_std) ** 2)
        low = min(low, (block_std / BLOCK_MARGIN) ** 2)
    # A flat spectrum is noise, even if a receiver's filter has made it uneven over the image.
    flat = compute_levels(observed, 1.0)[0] * (1 - 2 * compute_texture_fraction(1.0))
    flat = min(flat, float((residual_power.sum() / residual_noise.sum()).nan_to_num()))
    margin = 1.02 + 2 / math.sqrt(float(weights.sum() ** 2 / weights.square().sum()) / 4)
    std, high = (math.sqrt(max(value, flat)) for value in (variance, limit))
    return NoiseLevel(std, math.sqrt(low) / margin, high * margin, is_estimated=True)


def _compute_flatness_weights(power: Tensor, noise: Tensor, signal: Tensor) -> Tensor:
    """Fit a mixture to `power` by Whittle's likelihood, and return each entry's noise weight."""
    power, noise, signal = (values / values.mean() for values in (power, noise, signal))

    def compute_mixture(log_fraction: float) -> Tensor:
        return torch.lerp(signal, noise, math.exp(log_fraction))

    def compute_loss(log_fraction: float) -> float:
        mixture = compute_mixture(log_fraction)
        return float((mixture.log() + power / mixture).mean())

    log_fraction = scipy.optimize.minimize_scalar(
        compute_loss, bounds=(-7, 0), options={"xatol": 1e-3}
    ).x
    return (noise / compute_mixture(log_fraction)).square()
