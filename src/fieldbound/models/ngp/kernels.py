"""The hash encoding and Instant-NGP's training step, compiled for a CPU.

Points are processed in tiles that fit the L1 cache. Indices are vectorized over a tile's points,
and the decoder over its hidden units. Levels have two features. These kernels share a file because
numba's disk cache does not detect a change to a callee in another file.
"""

from typing import Any, NamedTuple

import numpy as np

from fieldbound.models.compiled import compile_ordered_kernel, inline_kernel
from fieldbound.models.simd import load_vector, mask_nonpositive, store_vector, sum_vector

PRIMES = (1, 2654435761, 805459861)
DECODER_WIDTH = 64
TILE_SIZE = 64
#: In an interleaved table, this many weights and then their gradients fill one cache line.
BLOCK_WIDTH = 8
#: Adam updates an interleaved table through buffers of this many weights.
CHUNK_WEIGHT_COUNT = 2048


class Levels(NamedTuple):
    """Per-level arrays of a hash grid. `hashed` is false where a level is indexed densely."""

    scales: np.ndarray
    resolutions: np.ndarray
    offsets: np.ndarray  # (levels + 1,); the last element is the total entry count.
    hashed: np.ndarray
    #: The hash's factor for each axis. A tuple's length is a constant, so corner loops unroll.
    primes: tuple[int, ...]


@compile_ordered_kernel
def _allocate_corner_buffers(levels: Levels) -> tuple[np.ndarray, np.ndarray]:
    shape = (len(levels.scales), 1 << len(levels.primes), TILE_SIZE)
    return np.empty(shape, np.uint32), np.empty(shape, np.float32)


@compile_ordered_kernel
def _compute_corners(
    levels: Levels, points: np.ndarray, index: np.ndarray, weight: np.ndarray, is_interleaved: bool
) -> None:
    """Fill the (level, corner, point) element offsets and weights of at most TILE_SIZE points."""
    axis_count, tile_size = len(levels.primes), index.shape[2]
    coordinates = np.zeros((axis_count, tile_size), np.float32)
    for point in range(len(points)):
        for axis in range(axis_count):
            coordinates[axis, point] = points[point, axis]
    one, block_mask = np.float32(1), np.uint32(2**32 - BLOCK_WIDTH if is_interleaved else 0)
    for level in range(len(levels.scales)):
        scale, hashed = levels.scales[level], levels.hashed[level]
        resolution, offset = levels.resolutions[level], np.uint32(levels.offsets[level])
        entry_count = np.uint32(levels.offsets[level + 1] - levels.offsets[level])
        last_entry = np.uint32(entry_count - 1)
        for corner in range(1 << axis_count):
            for point in range(tile_size):
                raw_index, stride, product = np.uint32(0), np.uint32(1), one
                for axis in range(axis_count):
                    position = coordinates[axis, point] * scale + np.float32(0.5)
                    cell, is_upper = np.int32(position), (corner >> axis) & 1
                    factor = np.uint32(levels.primes[axis]) if hashed else stride
                    term = np.uint32(np.uint32(cell + is_upper) * factor)
                    raw_index = np.uint32(raw_index ^ term if hashed else raw_index + term)
                    fraction = position - np.float32(cell)
                    product *= fraction if is_upper else one - fraction
                    stride = np.uint32(stride * resolution)
                # No division: a hashed level has 2^k entries, and a dense index wraps at most once.
                wrapped = min(raw_index, np.uint32(raw_index - entry_count), last_entry)
                entry = offset + (np.uint32(raw_index & last_entry) if hashed else wrapped)
                element = np.uint32(np.uint32(2) * entry)
                index[level, corner, point] = element + (element & block_mask)
                weight[level, corner, point] = product


@compile_ordered_kernel
def _gather_features(
    levels: Levels, table: np.ndarray, index: np.ndarray, weight: np.ndarray, encoded: np.ndarray
) -> None:
    """Interpolate the table into the first 2 * levels columns of the (points, ...) `encoded`."""
    for level in range(len(index)):
        for point in range(len(encoded)):
            pair = load_vector(table, index[level, 0, point], 2) * weight[level, 0, point]
            for corner in range(1, 1 << len(levels.primes)):
                entry = load_vector(table, index[level, corner, point], 2)
                pair = pair + entry * weight[level, corner, point]
            store_vector(encoded, point * encoded.shape[1] + 2 * level, pair)


@compile_ordered_kernel
def _scatter_gradient(
    levels: Levels, table: np.ndarray, index: np.ndarray, weight: np.ndarray, encoded: np.ndarray
) -> None:
    """Add the adjoint of `_gather_features`, applied to `encoded`, to `table`."""
    for level in range(len(index)):
        for point in range(len(encoded)):
            pair = load_vector(encoded, point * encoded.shape[1] + 2 * level, 2)
            for corner in range(1 << len(levels.primes)):
                offset = index[level, corner, point]
                entry = load_vector(table, offset, 2) + pair * weight[level, corner, point]
                store_vector(table, offset, entry)


@compile_ordered_kernel
def encode_points(levels: Levels, table: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Encode (m, axes) points in [0, 1] as (m, 2 * levels) features."""
    index, weight = _allocate_corner_buffers(levels)
    encoded = np.empty((len(points), 2 * len(index)), np.float32)
    for start in range(0, len(points), TILE_SIZE):
        _compute_corners(levels, points[start : start + TILE_SIZE], index, weight, False)
        _gather_features(levels, table, index, weight, encoded[start : start + TILE_SIZE])
    return encoded


@compile_ordered_kernel
def compute_table_gradient(
    levels: Levels, points: np.ndarray, output_gradient: np.ndarray
) -> np.ndarray:
    """Return the table's gradient from the (m, 2 * levels) gradient of `encode_points`."""
    index, weight = _allocate_corner_buffers(levels)
    gradient = np.zeros(2 * levels.offsets[-1], np.float32)
    for start in range(0, len(points), TILE_SIZE):
        _compute_corners(levels, points[start : start + TILE_SIZE], index, weight, False)
        tile = output_gradient[start : start + TILE_SIZE]
        _scatter_gradient(levels, gradient, index, weight, tile)
    return gradient


@inline_kernel
def _load_row(matrix: np.ndarray, row: int) -> Any:
    return load_vector(matrix, row * DECODER_WIDTH, DECODER_WIDTH)


@inline_kernel
def _add_transposed_product(
    total: np.ndarray, factors: np.ndarray, rows: np.ndarray, point_count: int
) -> None:
    """Add `factors.T @ rows`, over the first `point_count` points, to `total`."""
    for column in range(len(total)):
        row_sum = _load_row(total, column)
        for point in range(point_count):
            row_sum = row_sum + _load_row(rows, point) * factors[point, column]
        store_vector(total, column * DECODER_WIDTH, row_sum)


@compile_ordered_kernel
def accumulate_gradient(
    levels: Levels,
    weights: tuple[np.ndarray, ...],
    gradients: tuple[np.ndarray, ...],
    points: np.ndarray,
    target: np.ndarray,
) -> float:
    """Accumulate the gradient of half the squared error on one batch; return the squared error.

    Args:
        levels: The encoding's levels.
        weights: The table, then each decoder layer's matrix and bias. The table and its gradient
            alternate in blocks of BLOCK_WIDTH.
        gradients: Accumulators with the shapes of `weights`.
        points: (m, axes) coordinates in [0, 1].
        target: (m, channels) values.
    """
    table, hidden_weight, hidden_bias, output_weight, output_bias = weights
    d_table, d_hidden_weight, d_hidden_bias, d_output_weight, d_output_bias = gradients
    feature_count, channel_count = hidden_weight.shape[1], len(output_bias)
    # One row for each feature. The bias is the last row, and its feature is the constant 1.
    first_layer = np.empty((feature_count + 1, DECODER_WIDTH), np.float32)
    for unit in range(DECODER_WIDTH):
        for feature in range(feature_count):
            first_layer[feature, unit] = hidden_weight[unit, feature]
        first_layer[feature_count, unit] = hidden_bias[unit]
    second_layer = output_weight.copy()  # numba aligns its own arrays
    d_first_layer = np.zeros_like(first_layer)
    index, weight = _allocate_corner_buffers(levels)
    encoded = np.ones((TILE_SIZE, feature_count + 1), np.float32)
    hidden = np.empty((TILE_SIZE, DECODER_WIDTH), np.float32)
    residual = np.empty((TILE_SIZE, channel_count), np.float32)
    squared_error = 0.0
    for start in range(0, len(points), TILE_SIZE):
        point_count = min(TILE_SIZE, len(points) - start)
        _compute_corners(levels, points[start : start + point_count], index, weight, True)
        _gather_features(levels, table, index, weight, encoded[:point_count])
        for point in range(point_count):
            units = _load_row(first_layer, feature_count)
            for feature in range(feature_count):
                units = units + _load_row(first_layer, feature) * encoded[point, feature]
            units = mask_nonpositive(units, units)
            store_vector(hidden, point * DECODER_WIDTH, units)
            for channel in range(channel_count):
                value = sum_vector(units * _load_row(second_layer, channel)) + output_bias[channel]
                residual[point, channel] = value - target[start + point, channel]

        for channel in range(channel_count):
            total, square_sum = np.float32(0), np.float32(0)
            for point in range(point_count):
                total += residual[point, channel]
                square_sum += residual[point, channel] ** 2
            d_output_bias[channel] += total
            squared_error += float(square_sum)
        _add_transposed_product(d_output_weight, residual, hidden, point_count)
        for point in range(point_count):  # replaces `hidden` with its gradient
            units = _load_row(second_layer, 0) * residual[point, 0]
            for channel in range(1, channel_count):
                units = units + _load_row(second_layer, channel) * residual[point, channel]
            units = mask_nonpositive(units, _load_row(hidden, point))
            store_vector(hidden, point * DECODER_WIDTH, units)
        _add_transposed_product(d_first_layer, encoded, hidden, point_count)
        for feature in range(feature_count):  # replaces `encoded` with its gradient
            units = _load_row(first_layer, feature)
            for point in range(point_count):
                encoded[point, feature] = sum_vector(units * _load_row(hidden, point))
        _scatter_gradient(levels, d_table, index, weight, encoded[:point_count])
    for unit in range(DECODER_WIDTH):
        for feature in range(feature_count):
            d_hidden_weight[unit, feature] += d_first_layer[feature, unit]
        d_hidden_bias[unit] += d_first_layer[feature_count, unit]
    return squared_error


@compile_ordered_kernel
def apply_adam_step(
    state: np.ndarray | tuple[np.ndarray, ...],
    step: float,
    learning_rate: float,
    betas: tuple[float, float],
    eps: float,
    weight_decay: float,
) -> None:
    """Apply one AdamW step in place, and clear the gradient.

    The rows of `state` are the weights, the gradient, and the first and second moments. `step`
    counts from 0.
    """
    weights, gradient, first_moment, second_moment = state[0], state[1], state[2], state[3]
    beta1, beta2 = np.float32(betas[0]), np.float32(betas[1])
    one, correction = np.float32(1), 1 - betas[1] ** (step + 1)
    step_size = np.float32(learning_rate * np.sqrt(correction) / (1 - betas[0] ** (step + 1)))
    eps_squared, decay_factor = np.float32(eps * eps), np.float32(1 - learning_rate * weight_decay)
    for i in range(len(weights)):
        updated_mean = beta1 * first_moment[i] + (one - beta1) * gradient[i]
        # An unused entry's moments would decay into subnormal numbers, which are slow.
        first_moment[i] = updated_mean if abs(updated_mean) > eps_squared else np.float32(0)
        second_moment[i] = beta2 * second_moment[i] + (one - beta2) * gradient[i] ** 2 + eps_squared
        weights[i] = decay_factor * weights[i] - step_size * first_moment[i] / np.sqrt(
            second_moment[i]
        )
        gradient[i] = 0


@compile_ordered_kernel
def apply_interleaved_adam_step(
    blocks: np.ndarray,
    moments: tuple[np.ndarray, np.ndarray],
    step: float,
    learning_rate: float,
    betas: tuple[float, float],
    eps: float,
    weight_decay: float,
) -> None:
    """Apply `apply_adam_step` to the interleaved weights and gradients in the flat `blocks`."""
    weights = np.zeros(CHUNK_WEIGHT_COUNT, np.float32)
    gradient = np.zeros(CHUNK_WEIGHT_COUNT, np.float32)
    for start in range(0, len(moments[0]), CHUNK_WEIGHT_COUNT):
        stop = min(start + CHUNK_WEIGHT_COUNT, len(moments[0]))
        for offset in range(0, stop - start, BLOCK_WIDTH):
            block = 2 * (start + offset)
            store_vector(weights, offset, load_vector(blocks, block, BLOCK_WIDTH))
            store_vector(gradient, offset, load_vector(blocks, block + BLOCK_WIDTH, BLOCK_WIDTH))
        state = weights[: stop - start], gradient, moments[0][start:stop], moments[1][start:stop]
        apply_adam_step(state, step, learning_rate, betas, eps, weight_decay)
        for offset in range(0, stop - start, BLOCK_WIDTH):
            block = 2 * (start + offset)
            store_vector(blocks, block, load_vector(weights, offset, BLOCK_WIDTH))
            store_vector(blocks, block + BLOCK_WIDTH, load_vector(gradient, offset, BLOCK_WIDTH))


@compile_ordered_kernel
def run_training_steps(
    levels: Levels,
    state: np.ndarray,
    weights: tuple[np.ndarray, ...],
    gradients: tuple[np.ndarray, ...],
    segments: np.ndarray,
    points: np.ndarray,
    target: np.ndarray,
    first_step: int,
    learning_rates: np.ndarray,
    adam_settings: tuple[tuple[float, float], float, float],
) -> float:
    """Run one AdamW step for each of `learning_rates`, and return the total squared error.

    Args:
        levels: The encoding's levels.
        state: The (4, parameters) array of `apply_adam_step`. The table's moments come first.
        weights: As in `accumulate_gradient`, with views of `state`.
        gradients: Likewise.
        segments: Rows of (start, stop, period). The table's weights from start to stop accumulate
            their gradient over `period` steps, and are then updated with equivalent settings.
        points: (steps, m, axes) coordinates in [0, 1].
        target: (steps, m, channels) values.
        first_step: The index of the first step in the whole schedule.
        learning_rates: The rate of each step.
        adam_settings: Adam's betas, epsilon and weight decay.
    """
    (beta1, beta2), eps, weight_decay = adam_settings
    table_size, squared_error = segments[-1, 1], 0.0
    decoder = (
        state[0, table_size:],
        state[1, table_size:],
        state[2, table_size:],
        state[3, table_size:],
    )
    for row, rate in enumerate(learning_rates):
        squared_error += accumulate_gradient(levels, weights, gradients, points[row], target[row])
        step = float(first_step + row)
        apply_adam_step(decoder, step, rate, (beta1, beta2), eps, weight_decay)
        for start, stop, period in segments:
            step_count = row % period + 1
            if step_count == period or row == len(learning_rates) - 1:
                # A sum of sparse gradients has `step_count` times their second moment.
                gain = np.sqrt(step_count)
                apply_interleaved_adam_step(
                    weights[0][2 * start :],
                    (state[2, start:stop], state[3, start:stop]),
                    (step + 1) / step_count - 1,
                    gain * rate,
                    (beta1**step_count, beta2**step_count),
                    eps,
                    gain * weight_decay,
                )
    return squared_error
