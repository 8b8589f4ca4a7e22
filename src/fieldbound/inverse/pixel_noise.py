"""The noise of measurements that are themselves an image, where it is not white and Gaussian."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from fieldbound.inverse.block_noise import MIN_AXIS_LENGTH, transform_blocks
from fieldbound.inverse.fourier import apply_circulant
from fieldbound.inverse.noise_floor import BLOCK_LENGTHS, NoiseFloor
from fieldbound.inverse.noise_variance import (
    VarianceFunction,
    estimate_group_variances,
    tabulate_rician_moments,
)
from fieldbound.inverse.normal_equations import interpolate_inverse_distance
from fieldbound.inverse.operator import LinearOperator
from fieldbound.inverse.operators.blur import Blur
from fieldbound.inverse.operators.downsampling import Downsampling
from fieldbound.inverse.operators.identity import MaskedIdentity
from fieldbound.inverse.results import NoiseLevel

MAX_BLOCK_COUNT = 20_000
#: With fewer blocks, correlated noise can widen an interval, but does not move the estimate.
MIN_DECISIVE_BLOCK_COUNT = 1000
#: The samples in a window that: has no noise if it is constant; estimates an expected value; and
#: tells the background of a magnitude image from a weak signal.
CONSTANT_WINDOW_SIZE, MEAN_WINDOW_SIZE, BACKGROUND_WINDOW_SIZE = 25, 9, 49
#: Magnitudes are almost never exactly zero, unlike counts and clipped values.
MAX_RICIAN_ZERO_FRACTION = 0.005
#: The spectrum does not tell texture from correlated noise, so the blocks' ranks count more.
CORRELATED_RANK_WEIGHT = 2.0
#: The factor by which a noise level from a `VarianceFunction` may be too high or too low.
UNEVEN_MARGIN = 1.15
#: A given variance above this multiple of the floor's plateau cannot be that of white noise.
MAX_WHITE_RATIO = 2.0
#: The relative standard error of a correlated variance: at least; for each dB of texture above the
#: floor; and for each dB of its slope toward the lowest frequencies, which are extrapolated.
MIN_VARIANCE_STD, TEXTURE_STD, SLOPE_STD = 0.1, 0.03, 0.04
#: Above this many dB of texture, the floor may be texture too.
MAX_TEXTURE_DB = 7.0
#: The floor may exceed the noise by its dB of texture, plus this multiple of that slope's dB.
SLOPE_FACTOR = 2.0
#: An interval includes the error under each hypothesis on the noise that has this probability.
MIN_PROBABILITY = 0.1


@dataclass(frozen=True)
class PixelNoise:
    """Noise with the covariance D C D, where D is diagonal and C is a convolution.

    Attributes:
        task_name: The result of `get_task_name`.
        axes: The one or two axes along which the noise may be correlated.
        floor: The spectrum of the flattest blocks, after division by any `variance_function`.
        correlation_probability: The probability that C has the floor's spectrum, and is not white.
        variance_function: D^2 at each intensity, or None if it is constant.
        values: The measurements' real part, with gaps interpolated.
        mask: The operator's.
        is_noisy: True at the measured entries outside constant regions.
        given_variance: The mean variance, if the user gave it.
    """

    task_name: str
    axes: tuple[int, ...]
    floor: NoiseFloor
    correlation_probability: float
    variance_function: VarianceFunction | None
    values: np.ndarray
    mask: np.ndarray
    is_noisy: np.ndarray
    given_variance: float | None = None

    @property
    def is_correlated(self) -> bool:
        """Whether correlated noise is more probable than white noise."""
        return self.correlation_probability > 0.5

    def list_properties(self) -> tuple[str, ...]:
        """Return how the noise differs from white Gaussian noise."""
        properties = ("correlated",) * self.is_correlated
        if (function := self.variance_function) is None:
            return properties
        return (*properties, "rician" if function.rician_sigma else "intensity_dependent")

    @property
    def lowest_fraction(self) -> float:
        """The least fraction of the floor's correlated part that is noise, and not texture."""
        if self.given_variance is not None:
            return 1.0
        texture_db, slope_db = max(self.floor.texture_db[0], 0), max(self.floor.slopes_db[2], 0)
        is_certain = self.correlation_probability > 1 - MIN_PROBABILITY
        if not (self.task_name == "denoise" and is_certain and texture_db < MAX_TEXTURE_DB):
            return 0.0
        return 10 ** (-(texture_db + SLOPE_FACTOR * slope_db) / 10)

    @property
    def relative_std(self) -> float:
        """The relative standard error of the variance of correlated noise."""
        if self.given_variance is not None:
            return MIN_VARIANCE_STD
        texture_db, slope_db = max(self.floor.texture_db[0], 0), max(self.floor.slopes_db[2], 0)
        return MIN_VARIANCE_STD + TEXTURE_STD * texture_db + SLOPE_STD * slope_db

    @functools.cached_property
    def _factors(self) -> np.ndarray:
        if self.variance_function is None:
            return np.ones(self.values.shape, np.float32)
        size = _compute_window_length(MEAN_WINDOW_SIZE, self.axes)
        means = ndimage.uniform_filter(self.values, size, axes=self.axes)
        return self.variance_function(means) * self.is_noisy

    @functools.cached_property
    def _mean_factor(self) -> float:
        return float(self._factors[self.mask].mean())

    @property
    def scales(self) -> Tensor:
        """D for the real measurements, with a mean square of 1."""
        return torch.from_numpy(np.sqrt(self._factors / self._mean_factor))

    def compute_scales(self, expected_values: Tensor) -> Tensor | float:
        """Return the counterpart of `scales` for measurements with these `expected_values`."""
        if self.variance_function is None:
            return 1.0
        factors = self.variance_function(expected_values.numpy())
        return torch.from_numpy(np.sqrt(factors / self._mean_factor))

    @property
    def white_variance(self) -> float:
        """The mean variance of the white noise that explains the highest frequencies."""
        return self._mean_factor * self.floor.plateau

    @property
    def correlated_variance(self) -> float:
        """The mean variance of the correlated noise that explains the floor."""
        return self._mean_factor * float(self.floor.spectrum.mean())

    def adjust_white_level(self, estimated: NoiseLevel) -> NoiseLevel:
        """Return the level of the noise's white part, from one that was `estimated` as if even."""
        if self.variance_function is None:
            return estimated
        std = math.sqrt(self.white_variance)
        low = std / UNEVEN_MARGIN * (estimated.low > 0)
        return NoiseLevel(std, low, std * UNEVEN_MARGIN, is_estimated=True)

    def apply_excess_covariance(self, values: Tensor, white_std: float) -> Tensor:
        """Multiply `values` by the covariance of correlated noise, less that of its white part."""
        spectrum = self._mean_factor * self.floor.spectrum
        if self.given_variance is not None:
            # What the floor holds beyond that variance is texture, at the strongest frequencies.
            limits = np.sort(spectrum, axis=None)
            variances = np.minimum(limits[:, None], limits).mean(1)
            spectrum = np.minimum(spectrum, np.interp(self.given_variance, variances, limits))
            spectrum *= self.given_variance / spectrum.mean()
        # DCT coefficient k of a block of length n has the frequency k / 2n.
        indices = [2 * len(spectrum) * abs(np.fft.fftfreq(values.shape[a])) for a in self.axes]
        grid = np.meshgrid(*indices, indexing="ij")
        powers = ndimage.map_coordinates(spectrum, grid, order=1, mode="nearest")
        powers *= spectrum.mean() / powers.mean()
        shape = [values.shape[a] if a in self.axes else 1 for a in range(-values.ndim, 0)]
        transfer = torch.from_numpy(powers - white_std**2).clamp(min=0).float().reshape(shape)
        filtered = apply_circulant(transfer, self.scales * values, self.axes)
        return self.scales * filtered * torch.from_numpy(self.mask)

    def compute_bias(self) -> Tensor | None:
        """Return the expected excess of each Rician measurement over the true magnitude."""
        if self.variance_function is None or not (sigma := self.variance_function.rician_sigma):
            return None
        magnitudes, means, _ = tabulate_rician_moments()
        size = _compute_window_length(BACKGROUND_WINDOW_SIZE, self.axes)
        # The median keeps edges. In the background it lies a standard error below the mean, which
        # keeps its own noise from passing for signal.
        medians = ndimage.median_filter(self.values, size, axes=self.axes)
        bias = sigma * np.interp(medians / sigma, means, means - magnitudes, right=0)
        return torch.from_numpy(bias * self.is_noisy).float()


def _compute_window_length(size: int, axes: tuple[int, ...]) -> int:
    return round(size ** (1 / len(axes)))


def _find_constant_regions(values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    size = _compute_window_length(CONSTANT_WINDOW_SIZE, axes)
    lowest, highest = (
        function(values, size, axes=axes)
        for function in (ndimage.minimum_filter, ndimage.maximum_filter)
    )
    return ndimage.maximum_filter(lowest == highest, size, axes=axes)


def _fill_gaps(values: Tensor, operator: LinearOperator) -> np.ndarray:
    """Return measurements with their unmeasured entries interpolated."""
    if operator.mask.all():
        return values.numpy()
    lattice = MaskedIdentity(values.shape, channel_axis=operator.channel_axis)
    filled = interpolate_inverse_distance(values, operator.mask.float(), lattice)
    return torch.where(operator.mask, values, filled).numpy()


def get_task_name(operator: LinearOperator) -> str | None:
    """Return the task that `operator` belongs to, if its measurements are an image."""
    if isinstance(operator, MaskedIdentity):
        return "denoise" if operator.mask.all() else "inpaint"
    return {Blur: "deblur", Downsampling: "superresolve"}.get(type(operator))


def fit_pixel_noise(
    measurements: Tensor, operator: LinearOperator, holes: Tensor, noise_std: float | None
) -> PixelNoise | None:
    """Return the model, or None if the measurements are not an image or have too few blocks.

    Args:
        measurements: Of `operator.measurement_shape`.
        operator: The forward model.
        holes: The image's entries that no measurement sees.
        noise_std: The root mean square of the noise, if it is known.
    """
    if (task_name := get_task_name(operator)) is None or noise_std == 0:
        return None
    axes = tuple(a for a in operator.spatial_axes if measurements.shape[a] >= MIN_AXIS_LENGTH)[-2:]
    if not axes:
        return None
    mask, shape = operator.mask.numpy(), (BLOCK_LENGTHS[len(axes)],) * len(axes)
    values = _fill_gaps(measurements, operator)
    strides = (slice(None, None, n // m) for n, m in zip(holes.shape, mask.shape, strict=True))
    is_usable = ~(_find_constant_regions(values.real, axes) | holes.numpy()[tuple(strides)])
    coefficients = transform_blocks(values, is_usable, axes, shape, MAX_BLOCK_COUNT)
    if coefficients is None:
        return None

    def average_powers(probe: np.ndarray) -> np.ndarray:
        transformed = transform_blocks(probe, is_usable, axes, shape, MAX_BLOCK_COUNT)
        assert transformed is not None
        return np.mean(abs(transformed) ** 2, 0)

    powers, white_powers, transfer = abs(coefficients) ** 2, np.ones(shape), np.ones(shape)
    probe = operator.sample_noise(torch.Generator().manual_seed(0))
    if not mask[is_usable].all():
        white_powers = average_powers(_fill_gaps(probe, operator))
    if isinstance(operator, Blur):
        transfer = average_powers(operator(probe).numpy())
    floor = NoiseFloor.from_blocks(powers, white_powers)
    if not floor.plateau > 0:
        return None
    probability = floor.compute_correlation_probability(task_name)
    if len(powers) < MIN_DECISIVE_BLOCK_COUNT:
        probability = min(probability, 0.5)
    model = PixelNoise(
        task_name, axes, floor, probability, None, values.real, mask, is_usable & mask
    )
    if not measurements.is_complex():
        means = coefficients.reshape(len(powers), -1)[:, 0] / math.sqrt(white_powers.size)
        # In the other tasks, the finest detail is more often texture than noise.
        is_strict = task_name not in ("denoise", "deblur")
        if function := _fit_variance_function(model, means, powers, transfer, is_strict):
            factors = function(means).reshape(-1, *[1] * len(axes))
            floor = NoiseFloor.from_blocks(powers / factors, white_powers)
            probability = min(probability, floor.compute_correlation_probability(task_name))
            model = replace(model, floor=floor, variance_function=function)
    if noise_std is not None:
        is_above_plateau = noise_std**2 > MAX_WHITE_RATIO * model.white_variance
        probability = float(probability > 0 and is_above_plateau)
        model = replace(model, given_variance=noise_std**2)
    return replace(model, correlation_probability=probability)


def _fit_variance_function(
    model: PixelNoise, means: np.ndarray, powers: np.ndarray, transfer: np.ndarray, is_strict: bool
) -> VarianceFunction | None:
    spectrum, values = model.floor.white_powers, model.values[model.is_noisy]
    if model.is_correlated:
        spectrum = spectrum * model.floor.spectrum / model.floor.spectrum.mean()
    rank_weight = CORRELATED_RANK_WEIGHT if model.is_correlated else float(is_strict)
    groups = estimate_group_variances(means, powers, spectrum, len(values), transfer, rank_weight)
    is_magnitude = values.min() >= 0 and np.mean(values == 0) < MAX_RICIAN_ZERO_FRACTION
    rician = VarianceFunction.fit_rician(groups) if is_magnitude else None
    return rician or VarianceFunction.fit_groups(groups, (values.min(), values.max()), is_strict)
