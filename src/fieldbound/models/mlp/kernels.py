"""The gradient of SIREN and WIRE, compiled for a CPU.

Points are processed in tiles and lie along the last axis, so the inner loops vectorize. The
elementary functions are polynomials for the same reason; their error is that of float32 rounding.
"""

from typing import NamedTuple

import numpy as np

from fieldbound.models.compiled import compile_kernel
from fieldbound.models.trigonometry import compute_sine_and_cosine

TILE_SIZE = 128
#: WIRE's envelope stays above exp of this, because subnormal numbers are slow.
MIN_EXPONENT = -15.0


class NetworkLayout(NamedTuple):
    """How a network's flat weights form the matrices of `MLPField.build_matrices`."""

    #: (layers, 2): each matrix's row and column count.
    shapes: np.ndarray
    #: For each element of the concatenated matrices, the index and the factor of its weight.
    indices: np.ndarray
    factors: np.ndarray
    omegas: np.ndarray
    #: Empty for SIREN.
    sigmas: np.ndarray


@compile_kernel
def compute_exponential(exponent: np.float32) -> np.float32:
    """Return exp(`exponent`) for a magnitude of at most 15, as exp(exponent / 32)^32."""
    x = exponent * np.float32(1 / 32)
    value = np.float32(1 / 24) + x * (np.float32(1 / 120) + x * np.float32(1 / 720))
    value = np.float32(1 / 2) + x * (np.float32(1 / 6) + x * value)
    value = np.float32(1) + x * (np.float32(1) + x * value)
    for _ in range(5):
        value *= value
    return value


@compile_kernel
def _apply_sine(values: np.ndarray, omega: np.float32, outputs: np.ndarray) -> None:
    """Write the activations to `outputs`, and replace `values` by their derivatives."""
    for index in range(len(values)):
        sine, cosine = compute_sine_and_cosine(omega * values[index])
        outputs[index], values[index] = sine, omega * cosine


@compile_kernel
def _apply_gabor(
    values: np.ndarray, omega: np.float32, sigma: np.float32, outputs: np.ndarray
) -> None:
    """Write the activations of `values`, whose halves are the real and imaginary parts."""
    count = len(values) // 2
    real, imaginary = values[:count], values[count:]
    real_output, imaginary_output = outputs[:count], outputs[count:]
    for index in range(count):
        x, y = real[index], imaginary[index]
        exponent = -omega * y - sigma * sigma * (x * x + y * y)
        magnitude = compute_exponential(max(exponent, np.float32(MIN_EXPONENT)))
        sine, cosine = compute_sine_and_cosine(omega * x)
        real_output[index], imaginary_output[index] = magnitude * cosine, magnitude * sine


@compile_kernel
def _backpropagate_gabor(
    values: np.ndarray,
    omega: np.float32,
    sigma: np.float32,
    outputs: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Replace `values` by their gradient, given the `gradient` of `_apply_gabor`'s outputs."""
    count, slope = len(values) // 2, np.float32(-2) * sigma * sigma
    real, imaginary = values[:count], values[count:]
    real_output, imaginary_output = outputs[:count], outputs[count:]
    d_real, d_imaginary = gradient[:count], gradient[count:]
    for i in range(count):
        d_exponent = d_real[i] * real_output[i] + d_imaginary[i] * imaginary_output[i]
        d_phase = d_imaginary[i] * real_output[i] - d_real[i] * imaginary_output[i]
        real[i] = slope * real[i] * d_exponent + omega * d_phase
        imaginary[i] = (slope * imaginary[i] - omega) * d_exponent


@compile_kernel
def _view_matrix(buffer: np.ndarray, row_count: int, column_count: int = TILE_SIZE) -> np.ndarray:
    return buffer[: row_count * column_count].reshape((row_count, column_count))


@compile_kernel
def accumulate_gradient(
    layout: NetworkLayout,
    weights: np.ndarray,
    gradient: np.ndarray,
    inputs: np.ndarray,
    target: np.ndarray,
) -> float:
    """Accumulate the gradient of half the squared error on one batch; return the squared error.

    Args:
        layout: The network's structure.
        weights: Its flat parameters.
        gradient: The accumulator, with the shape of `weights`.
        inputs: (m, axes) normalized coordinates.
        target: (m, channels) values.
    """
    shapes, indices, factors, omegas, sigmas = layout
    last = len(shapes) - 1
    matrices, d_matrices = np.empty_like(factors), np.zeros_like(factors)
    for index in range(len(factors)):
        matrices[index] = factors[index] * weights[indices[index]]
    tile_length = shapes.max() * TILE_SIZE
    # Each layer's inputs, followed by a row of ones for the bias.
    activations = np.empty((last + 1, tile_length), np.float32)
    for layer in range(last + 1):
        _view_matrix(activations[layer], shapes[layer, 1])[-1] = 1
    values = np.empty((last + 1, tile_length), np.float32)
    d_values, update = np.empty(tile_length, np.float32), np.empty_like(factors)
    squared_error = 0.0
    for start in range(0, len(inputs), TILE_SIZE):
        point_count, offset = min(TILE_SIZE, len(inputs) - start), 0
        for axis in range(inputs.shape[1]):
            for point in range(TILE_SIZE):
                row = start + min(point, point_count - 1)
                activations[0, axis * TILE_SIZE + point] = inputs[row, axis]
        for layer in range(last + 1):
            rows, columns = shapes[layer, 0], shapes[layer, 1]
            matrix = _view_matrix(matrices[offset:], rows, columns)
            tile = values[layer][: rows * TILE_SIZE]
            np.dot(matrix, _view_matrix(activations[layer], columns), _view_matrix(tile, rows))
            offset += rows * columns
            if layer < last and len(sigmas):
                _apply_gabor(tile, omegas[layer], sigmas[layer], activations[layer + 1])
            elif layer < last:
                _apply_sine(tile, omegas[layer], activations[layer + 1])

        residual = _view_matrix(values[last], target.shape[1])
        for channel in range(target.shape[1]):
            for point in range(point_count):
                residual[channel, point] -= target[start + point, channel]
                squared_error += float(residual[channel, point] ** 2)
            residual[channel, point_count:] = 0

        # From here on, each layer's `values` are replaced by their gradient.
        for layer in range(last, -1, -1):
            rows, columns = shapes[layer, 0], shapes[layer, 1]
            offset -= rows * columns
            d_tile = _view_matrix(values[layer], rows)
            d_matrix = _view_matrix(update[offset:], rows, columns)
            np.dot(d_tile, _view_matrix(activations[layer], columns).T, d_matrix)
            if layer == 0:
                break
            matrix = _view_matrix(matrices[offset:], rows, columns)
            np.dot(matrix.T, d_tile, _view_matrix(d_values, columns))
            tile = values[layer - 1][: (columns - 1) * TILE_SIZE]
            if len(sigmas):
                omega, sigma = omegas[layer - 1], sigmas[layer - 1]
                _backpropagate_gabor(tile, omega, sigma, activations[layer], d_values)
            else:
                for index in range(len(tile)):
                    tile[index] *= d_values[index]
        for index in range(len(update)):
            d_matrices[index] += update[index]
    for index in range(len(factors)):
        gradient[indices[index]] += factors[index] * d_matrices[index]
    return squared_error
