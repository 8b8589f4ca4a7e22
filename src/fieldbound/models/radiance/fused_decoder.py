"""The photometric loss of a two-layer decoder, with its gradient, in one kernel for a CPU.

Whole rays are processed in tiles, whose activations stay in the cache from the forward pass through
compositing to the backward pass.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from fieldbound.models.compiled import compile_kernel
from fieldbound.models.radiance.field import INITIAL_LOG_DENSITY, MLPRadianceField
from fieldbound.models.radiance.kernels import MAX_LOG_DENSITY

TILE_SIZE = 192
ZERO, ONE = np.float32(0), np.float32(1)


@compile_kernel
def _composite_ray(
    outputs: np.ndarray, step_length: float, background: np.ndarray, target: np.ndarray
) -> float:
    """Return a ray's squared error, and replace its samples' outputs with its gradient.

    The first four columns of (samples, 5) `outputs` are the log density and the RGB logits.
    """
    transmittance, red, green, blue = ONE, ZERO, ZERO, ZERO
    for sample in range(len(outputs)):
        log_density = min(outputs[sample, 0], np.float32(MAX_LOG_DENSITY))
        optical_depth = np.exp(log_density) * np.float32(step_length)
        weight = transmittance * (ONE - np.exp(-optical_depth))
        for channel in range(1, 4):
            outputs[sample, channel] = ONE / (ONE + np.exp(-outputs[sample, channel]))
        red, green = red + weight * outputs[sample, 1], green + weight * outputs[sample, 2]
        blue, transmittance = blue + weight * outputs[sample, 3], transmittance - weight
        outputs[sample, 0] = optical_depth * (log_density < MAX_LOG_DENSITY)
        outputs[sample, 4] = weight
    residuals = (
        red + transmittance * background[0] - target[0],
        green + transmittance * background[1] - target[1],
        blue + transmittance * background[2] - target[2],
    )
    # Back to front. `suffix_sum` is the sum of weight * weight_gradient beyond a sample.
    suffix_sum = ZERO
    for color in range(3):
        suffix_sum += 2 * residuals[color] * transmittance * background[color]
    for sample in range(len(outputs) - 1, -1, -1):
        weight, weight_gradient = outputs[sample, 4], ZERO
        for color in range(3):
            value = outputs[sample, 1 + color]
            weight_gradient += 2 * residuals[color] * value
            outputs[sample, 1 + color] = 2 * residuals[color] * weight * value * (ONE - value)
        outputs[sample, 0] *= transmittance * weight_gradient - suffix_sum
        suffix_sum, transmittance = suffix_sum + weight * weight_gradient, transmittance + weight
    return residuals[0] ** 2 + residuals[1] ** 2 + residuals[2] ** 2


@compile_kernel
def _add_product(left: np.ndarray, right: np.ndarray, total: np.ndarray) -> None:
    """Add `left.T @ right` to `total`."""
    product = np.dot(left.T, right)
    for row in range(total.shape[0]):
        for column in range(total.shape[1]):
            total[row, column] += product[row, column]


@compile_kernel
def _accumulate_gradient(
    weights: tuple[np.ndarray, ...],
    gradients: tuple[np.ndarray, ...],
    batch: tuple[np.ndarray, ...],
    step_length: float,
) -> float:
    """Return the sum of the squared errors, and write its gradient to zeroed `gradients`.

    Args:
        weights: The samples' features and the decoder's parameters, as in `compute_fused_loss`.
        gradients: Arrays with the shapes of `weights`.
        batch: The rays' sample counts, directions, background colors and true colors.
        step_length: The distance between samples.
    """
    features, trunk, trunk_bias, density, density_bias, last, last_bias, view, rgb, rgb_bias = (
        weights
    )
    d_features, d_trunk, d_trunk_bias, d_density, d_density_bias = gradients[:5]
    d_last, d_last_bias, d_view, d_rgb, d_rgb_bias = gradients[5:]
    counts, directions, backgrounds, targets = batch
    width, capacity = len(trunk_bias), TILE_SIZE + counts.max()
    shape = (capacity, width)
    hidden, second = np.empty(shape, np.float32), np.empty(shape, np.float32)
    d_hidden = np.empty(shape, np.float32)
    outputs, ray_terms = np.empty((capacity, 5), np.float32), np.empty(width, np.float32)
    squared_error, first_ray, start = 0.0, 0, 0
    while first_ray < len(counts):
        end_ray, count = first_ray, 0
        while end_ray < len(counts) and count < TILE_SIZE:
            end_ray, count = end_ray + 1, count + counts[end_ray]
        if count:
            np.dot(features[start : start + count], trunk.T, hidden[:count])
            for sample in range(count):
                total = density_bias[0] + np.float32(INITIAL_LOG_DENSITY)
                for unit in range(width):
                    hidden[sample, unit] = max(hidden[sample, unit] + trunk_bias[unit], ZERO)
                    total += hidden[sample, unit] * density[0, unit]
                outputs[sample, 0] = total
            np.dot(hidden[:count], last.T, second[:count])

        end = 0
        for ray in range(first_ray, end_ray):
            first, end = np.uint64(end), end + counts[ray]
            x, y, z = directions[ray, 0], directions[ray, 1], directions[ray, 2]
            ray_width = width if counts[ray] else 0
            for unit in range(ray_width):
                ray_terms[unit] = (
                    last_bias[unit] + x * view[0, unit] + y * view[1, unit] + z * view[2, unit]
                )
            for sample in range(first, np.uint64(end)):
                red, green, blue = rgb_bias[0], rgb_bias[1], rgb_bias[2]
                for unit in range(width):
                    value = max(second[sample, unit] + ray_terms[unit], ZERO)
                    second[sample, unit] = value
                    red += value * rgb[0, unit]
                    green += value * rgb[1, unit]
                    blue += value * rgb[2, unit]
                outputs[sample, 1], outputs[sample, 2], outputs[sample, 3] = red, green, blue
            squared_error += _composite_ray(
                outputs[first:end], step_length, backgrounds[ray], targets[ray]
            )
            for unit in range(ray_width):
                ray_terms[unit] = 0
            for sample in range(first, np.uint64(end)):
                for color in range(3):
                    logit_gradient = outputs[sample, 1 + color]
                    d_rgb_bias[color] += logit_gradient
                    for unit in range(width):
                        d_rgb[color, unit] += logit_gradient * second[sample, unit]
                red, green, blue = outputs[sample, 1], outputs[sample, 2], outputs[sample, 3]
                for unit in range(width):  # `second` becomes its own gradient.
                    value = red * rgb[0, unit] + green * rgb[1, unit] + blue * rgb[2, unit]
                    value *= np.float32(second[sample, unit] > 0)
                    second[sample, unit] = value
                    ray_terms[unit] += value
            for unit in range(ray_width):
                d_last_bias[unit] += ray_terms[unit]
            for axis in range(3):
                coordinate = directions[ray, axis]
                for unit in range(ray_width):
                    d_view[axis, unit] += coordinate * ray_terms[unit]

        if count:
            _add_product(second[:count], hidden[:count], d_last)
            np.dot(second[:count], last, d_hidden[:count])
            for sample in range(count):
                density_gradient = outputs[sample, 0]
                d_density_bias[0] += density_gradient
                for unit in range(width):
                    d_density[0, unit] += density_gradient * hidden[sample, unit]
                for unit in range(width):
                    value = d_hidden[sample, unit] + density_gradient * density[0, unit]
                    value *= np.float32(hidden[sample, unit] > 0)
                    d_hidden[sample, unit] = value
                    d_trunk_bias[unit] += value
            _add_product(d_hidden[:count], features[start : start + count], d_trunk)
            np.dot(d_hidden[:count], trunk, d_features[start : start + count])
        first_ray, start = end_ray, start + count
    return squared_error


class _FusedSquaredError(torch.autograd.Function):
    """`_accumulate_gradient` under autograd. The forward pass already computes the gradient."""

    @staticmethod
    @override
    def forward(
        ctx: Any, batch: tuple[np.ndarray, ...], step_length: float, *weights: Tensor
    ) -> Tensor:
        arrays = tuple(weight.detach().contiguous().numpy() for weight in weights)
        ctx.gradients = tuple(np.zeros_like(array) for array in arrays)
        return torch.tensor(_accumulate_gradient(arrays, ctx.gradients, batch, step_length))

    @staticmethod
    @override
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(torch.from_numpy(gradient) * upstream for gradient in ctx.gradients)


def has_fused_decoder(field: Any) -> bool:
    """Return whether `field` is an encoding and two hidden layers."""
    return isinstance(field, MLPRadianceField) and len(field.trunk) == 2


def compute_fused_loss(
    field: MLPRadianceField, points: np.ndarray, batch: tuple[np.ndarray, ...], step_length: float
) -> Tensor:
    """Return the mean squared color error of a batch of rays.

    Args:
        field: A field for which `has_fused_decoder` holds.
        points: (samples, 3) points in the unit cube, ray after ray.
        batch: The rays' sample counts, directions, background colors and true colors.
        step_length: The distance between samples.
    """
    weights = (
        field.encoding(torch.from_numpy(points)),
        *field.trunk.parameters(),
        *field.density.parameters(),
        *field.last.parameters(),
        field.view.weight.T,
        *field.colour.parameters(),
    )
    return _FusedSquaredError.apply(batch, step_length, *weights) / batch[-1].size
