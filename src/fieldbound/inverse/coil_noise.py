"""What a measured scan with several coils holds besides an image times the maps.

The least-squares residual shows only what is orthogonal to the maps, but the image receives the
noise along them. The two differ unless the coils are exactly prewhitened, so the covariance is read
from pixels that no alias of the anatomy reaches. The rest of the residual is mismatch: errors of
the maps, flow and small movements. It reaches the image only through aliasing, so it is simulated
apart from the noise.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fieldbound.inverse.bands import FrequencyBands, compute_local_mean
from fieldbound.inverse.matching import TINY
from fieldbound.inverse.motion import compute_sample_frequencies
from fieldbound.inverse.noise import LEAST_SQUARES_WEIGHT, MIN_REDUNDANT_FRACTION
from fieldbound.inverse.normal_equations import compute_energy
from fieldbound.inverse.operator import LinearOperator
from fieldbound.inverse.operators.cartesian import CartesianSense, CoilOperator
from fieldbound.inverse.operators.noncartesian import NonCartesianSense
from fieldbound.inverse.reconstructors import TikhonovReconstructor, get_normal_operator
from fieldbound.inverse.results import NoiseLevel

#: The mismatch has one variance between each two of these frequencies, in cycles per pixel, and
#: another at the border of k-space, where the model's discrete convolution wraps around.
SHELL_EDGES, BORDER_FREQUENCY = (0.04, 0.08, 0.13, 0.2, 0.3), 0.475
#: A shell's residual counts if it has this many degrees of freedom.
MIN_SHELL_REDUNDANCY = 300
#: Variances that differ by less than this factor count as equal.
VARIANCE_TOLERANCE = 1.12
#: The covariance is read from samples above this frequency, in the image's background.
NOISE_FREQUENCY, ANATOMY_FRACTION = 0.3, 0.05
#: The background is at least this fraction of the pixels and this number of independent samples.
MIN_BACKGROUND_FRACTION, MIN_BACKGROUND_COUNT = 0.03, 50
#: The predicted signal, as a fraction of the noise variance: in a pixel that joins the background,
#: and on average in a background that is usable.
MAX_PIXEL_LEAKAGE, MAX_MEAN_LEAKAGE = 0.2, 0.8
#: The prediction also fits noise, so only this fraction of its effect on the covariance is applied.
SUBTRACTED_FRACTION = 0.65
#: The texture's largest energy in a band, relative to the image's if all of it had been measured.
MAX_TEXTURE_FRACTION, MIN_MEASURED_FRACTION = 0.6, 0.05


@dataclass(frozen=True)
class CoilNoise:
    """A Gaussian model of the noise and the mismatch.

    Attributes:
        operator: The forward model.
        level: The estimated noise, as the root mean square over the coils.
        mixing: (coils, coils). It turns white noise into noise of a mean variance of 1.
        mismatch_stds: For each sample, the mismatch over the noise level in use.
        envelope: The mismatch's relative standard deviation at each pixel.
    """

    operator: CoilOperator
    level: NoiseLevel
    mixing: Tensor
    mismatch_stds: Tensor
    envelope: Tensor

    @functools.cached_property
    def _map_directions(self) -> Tensor:
        sets = _get_map_sets(self.operator)
        return (sets / sets.abs().square().sum(1, keepdim=True).sqrt()).nan_to_num(0)

    def sample_noise(self, generator: torch.Generator) -> Tensor:
        """Return noise of a mean variance of 1, with the mismatch that accompanies it."""
        operator = self.operator
        coil_count = len(operator.mask)
        shape = (coil_count, *operator.lattice_shape)
        images = self.envelope * torch.randn(shape, dtype=operator.dtype, generator=generator)
        for direction in self._map_directions:
            images -= direction * (direction.conj() * images).sum(0)
        mismatch = self.mismatch_stds * _create_fourier_operator(operator).A(images)[:, 0]
        noise = torch.tensordot(self.mixing, operator.sample_noise(generator), 1)
        return (noise + mismatch) * operator.mask


def fit_coil_noise(
    measurements: Tensor, operator: LinearOperator, image: Tensor, noise_std: float | None
) -> CoilNoise | None:
    """Return the model, or None if white noise describes the residual or nothing else can be told.

    Args:
        measurements: Of `operator.measurement_shape`.
        operator: The forward model.
        image: A regularized reconstruction.
        noise_std: The level of white noise, if it is known.
    """
    if not isinstance(operator, CoilOperator) or len(operator.mask) == 1 or noise_std == 0:
        return None
    solve = TikhonovReconstructor(LEAST_SQUARES_WEIGHT)
    probe = operator.sample_noise(torch.Generator().manual_seed(0))
    residual, probe = (
        values - operator(solve(values, operator))
        for values in (measurements - operator(image), probe)
    )
    frequencies = compute_sample_frequencies(operator)
    shells = torch.bucketize(frequencies.norm(dim=-1), torch.tensor(SHELL_EDGES))
    shells[frequencies.abs().amax(-1) > BORDER_FREQUENCY] = len(SHELL_EDGES) + 1
    energies, redundancies = (
        torch.bincount(shells.flatten(), values.abs().square().sum(0).flatten().double())
        for values in (residual, probe)
    )
    is_usable = redundancies > MIN_SHELL_REDUNDANCY
    if redundancies.sum() < MIN_REDUNDANT_FRACTION * operator.mask.sum() or not is_usable.any():
        return None
    total = float(energies.sum() / redundancies.sum())
    variances = (energies / redundancies).nan_to_num(0)
    # Each shell's variance is raised by its standard error, so that a small one is not chosen.
    limits = torch.where(is_usable, variances * (1 + 3 / redundancies.sqrt()), torch.inf)
    if not (variance := float(variances[limits.argmin()])) > 0:
        return None
    mixing = torch.eye(len(operator.mask), dtype=operator.dtype)
    covariance = None
    if noise_std is None:
        covariance = _estimate_covariance(measurements, operator, image, variance)
    if covariance is not None:
        variance = float(covariance.diagonal().real.mean())
        eigenvalues, vectors = torch.linalg.eigh(covariance / variance)
        mixing = vectors * eigenvalues.clamp(min=0).sqrt()
    elif total < VARIANCE_TOLERANCE * min(variance, (noise_std or math.inf) ** 2):
        return None
    std = math.sqrt(variance)
    # Where the mismatch dominates the residual, the lowest shell may hold much of it too.
    low = std * min(variance / total, 1 / VARIANCE_TOLERANCE**0.5)
    excess = (variances / (noise_std or std) ** 2 - 1).clamp(min=0).float()[shells]
    weighted = residual * (excess / (1 + excess)).sqrt()
    power = _create_fourier_operator(operator).A_adjoint(weighted[:, None]).abs().square().sum(0)
    power = compute_local_mean(power, operator, 3)
    return CoilNoise(
        operator,
        NoiseLevel(std, low, std * VARIANCE_TOLERANCE**0.5, is_estimated=True),
        mixing,
        excess.sqrt(),
        (power / power.mean()).nan_to_num(1).sqrt(),
    )


def compute_texture_limits(
    image: Tensor, operator: LinearOperator, bands: FrequencyBands
) -> np.ndarray:
    """Return the largest energy of the surrogates' texture in each band.

    Texture grows until simulated and real held-out residuals agree. It cannot reproduce those
    that mismatch causes, and would then grow until it exceeds the image.
    """
    transfer = get_normal_operator(operator, image.device).transfer.clamp(0, 1)
    fractions = bands.sum_bands(transfer.expand(operator.shape)) / bands.sizes
    energies = bands.compute_energies(image) / np.maximum(fractions, MIN_MEASURED_FRACTION)
    return MAX_TEXTURE_FRACTION * energies + TINY


def _estimate_covariance(
    measurements: Tensor, operator: CoilOperator, image: Tensor, white_variance: float
) -> Tensor | None:
    """Return the background's covariance; None without one, or if `white_variance` explains it."""
    frequencies, fourier = compute_sample_frequencies(operator), _create_fourier_operator(operator)
    radius = frequencies.norm(dim=-1)
    extent = frequencies.abs().amax(-1) if isinstance(operator, CartesianSense) else radius
    # The window's smooth edges keep the anatomy from ringing into the background.
    window = ((radius - NOISE_FREQUENCY) / 0.08 + 0.5).clamp(0, 1) * operator.mask.all(0)
    window *= torch.sin(math.pi / 2 * (5 - 10 * extent).clamp(0, 1)) ** 2
    if not (energy := compute_energy(window)) > MIN_BACKGROUND_COUNT:
        return None
    magnitude = compute_local_mean(image, operator, 1).abs()
    maps = _get_map_sets(operator)[0].flatten(1)
    image_noise_std = math.sqrt(white_variance * maps.shape[1] / compute_energy(maps))
    is_anatomy = magnitude > max(
        ANATOMY_FRACTION * np.quantile(magnitude, 0.99), 2 * image_noise_std
    )
    anatomy = image * (2 * compute_local_mean(is_anatomy.float(), operator, 1.5)).clamp(max=1)
    scale = math.sqrt(math.prod(operator.lattice_shape) / energy)
    observed, predicted = (
        scale * fourier.A_adjoint((window * values)[:, None])
        for values in (measurements, operator(anatomy))
    )
    leakage = compute_local_mean(predicted.abs().square().mean(0), operator, 1.5)
    fraction = max(MIN_BACKGROUND_FRACTION, MIN_BACKGROUND_COUNT / energy)
    is_background = leakage <= np.quantile(leakage, fraction)
    variance = (observed - predicted)[:, is_background].abs().square().mean()
    if not leakage[is_background].mean() < MAX_MEAN_LEAKAGE * variance:
        return None
    is_background |= leakage < MAX_PIXEL_LEAKAGE * variance
    raw, subtracted = (x[:, is_background] for x in (observed, observed - predicted))
    covariance = torch.lerp(raw @ raw.mH, subtracted @ subtracted.mH, SUBTRACTED_FRACTION)
    covariance /= raw.shape[1]
    projected = float((maps.conj() * (covariance @ maps)).real.sum()) / compute_energy(maps)
    tolerance = (
        math.log(VARIANCE_TOLERANCE) + (energy * float(is_background.float().mean())) ** -0.5
    )
    return covariance if abs(math.log(projected / white_variance)) > tolerance else None


def _get_map_sets(operator: CoilOperator) -> Tensor:
    """Return the maps as (sets, coils, [frames or 1,] *spatial_shape)."""
    assert operator.maps is not None
    set_count = 1 if operator.channel_axis is None else operator.shape[0]
    frames = (-1,) * operator.has_time_axis
    return operator.maps.reshape(set_count, len(operator.mask), *frames, *operator.spatial_shape)


def _create_fourier_operator(operator: CoilOperator) -> LinearOperator:
    """Return the operator of one coil with a sensitivity of 1."""
    if isinstance(operator, NonCartesianSense):
        return NonCartesianSense(operator.trajectory, operator.spatial_shape)
    return CartesianSense(operator.mask.any(0), has_time_axis=operator.has_time_axis)
