"""Ray marching and a grid's training step, compiled for a CPU.

A grid vertex has CHANNEL_COUNT values: the log density, then red, green and blue for each of the
five harmonics of the view direction. Lengths are in units of the bounding box's longest side.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import distance_transform_cdt

from fieldbound.models.compiled import compile_kernel, inline_kernel
from fieldbound.models.simd import (
    clip_vector,
    get_element,
    load_vector,
    prefetch_element,
    store_vector,
    sum_vector,
)

HARMONIC_COUNT = 5
CHANNEL_COUNT = 1 + 3 * HARMONIC_COUNT
MAX_LOG_DENSITY = 9.0
#: A ray terminates when its transmittance falls below this value.
MIN_TRANSMITTANCE = 2e-3
#: The minimum distance of a sample from the camera.
NEAR_DISTANCE = 0.1
#: `trace_rays` skips samples with a lower optical depth.
MIN_OPTICAL_DEPTH = 5e-4
RMSPROP_DECAY, RMSPROP_EPSILON = 0.95, 1e-14
#: How many samples, and how many vertices, are prefetched ahead of their use.
SAMPLE_LOOKAHEAD, VERTEX_LOOKAHEAD = 3, 8
ONE = np.float32(1)


@inline_kernel
def _load_row(array: np.ndarray, row: int) -> Any:
    return load_vector(array, CHANNEL_COUNT * np.int64(row), CHANNEL_COUNT)


class OccupancyGrid(NamedTuple):
    """An occupancy grid over a bounding box with side lengths `extent`, and the marching step."""

    occupied: np.ndarray
    extent: np.ndarray
    step_length: float
    #: Each cell's Chebyshev distance to the nearest occupied cell, for empty-space skipping.
    distances: np.ndarray


def create_occupancy_grid(
    occupied: np.ndarray, extent: list[float], step_length: float
) -> OccupancyGrid:
    """Return the occupancy grid of the 3-D boolean array `occupied`."""
    distances = distance_transform_cdt(~occupied).astype(np.uint32).clip(max=255).astype(np.uint8)
    return OccupancyGrid(occupied, np.array(extent, np.float32), step_length, distances)


@inline_kernel
def _march_ray(
    occupancy_grid: OccupancyGrid,
    origins: np.ndarray,
    directions: np.ndarray,
    jitter: float,
    ray: int,
    ray_samples: np.ndarray,
) -> int:
    """Fill `ray_samples` with (x, y, z, depth) of each occupied step, and return their count."""
    _, extent, step, distances = occupancy_grid
    entry_depth, exit_depth = NEAR_DISTANCE, np.inf
    for axis in range(3):
        low = -origins[ray, axis] / directions[ray, axis]
        high = (extent[axis] - origins[ray, axis]) / directions[ray, axis]
        entry_depth, exit_depth = max(entry_depth, min(low, high)), min(exit_depth, max(low, high))
    (nx, ny, nz), ex, ey, ez = distances.shape, extent[0], extent[1], extent[2]
    x0, y0, z0 = origins[ray, 0] / ex, origins[ray, 1] / ey, origins[ray, 2] / ez
    dx, dy, dz = directions[ray, 0] / ex, directions[ray, 1] / ey, directions[ray, 2] / ez
    steps_per_cell = 1 / (step * max(abs(dx) * nx, abs(dy) * ny, abs(dz) * nz))
    count, depth = 0, entry_depth + jitter * step
    while depth < exit_depth:
        x, y, z = x0 + depth * dx, y0 + depth * dy, z0 + depth * dz
        distance = distances[
            np.uint64(min(int(x * nx), nx - 1)),
            np.uint64(min(int(y * ny), ny - 1)),
            np.uint64(min(int(z * nz), nz - 1)),
        ]
        if distance == 0:
            ray_samples[count, 0] = x
            ray_samples[count, 1] = y
            ray_samples[count, 2] = z
            ray_samples[count, 3] = depth
            count += 1
        elif distance > 3:  # A shorter jump costs more than the steps that it skips.
            depth += step * np.floor((distance - 1) * steps_per_cell)
        depth += step
    return count


@compile_kernel
def _allocate_ray_buffer(occupancy_grid: OccupancyGrid, column_count: int) -> np.ndarray:
    return np.empty((int(1.8 / occupancy_grid.step_length) + 2, column_count), np.float32)


@inline_kernel
def _prefetch_corners(
    values: np.ndarray, shape: tuple[int, ...], ray_samples: np.ndarray, index: int
) -> None:
    i = int(ray_samples[index, 0] * np.float32(shape[0] - 1))
    j = int(ray_samples[index, 1] * np.float32(shape[1] - 1))
    k = int(ray_samples[index, 2] * np.float32(shape[2] - 1))
    for corner in range(8):
        a, b, c = corner >> 2, (corner >> 1) & 1, corner & 1
        prefetch_element(values, CHANNEL_COUNT * (((i + a) * shape[1] + j + b) * shape[2] + k + c))


@inline_kernel
def _compute_corners(
    shape: tuple[int, ...],
    ray_samples: np.ndarray,
    index: int,
    rows: np.ndarray,
    corner_weights: np.ndarray,
    slot: int,
) -> None:
    """Write one sample's vertex indices and weights to `slot` of `rows` and `corner_weights`."""
    x = ray_samples[index, 0] * np.float32(shape[0] - 1)
    y = ray_samples[index, 1] * np.float32(shape[1] - 1)
    z = ray_samples[index, 2] * np.float32(shape[2] - 1)
    i, j, k = min(int(x), shape[0] - 2), min(int(y), shape[1] - 2), min(int(z), shape[2] - 2)
    x, y, z = x - np.float32(i), y - np.float32(j), z - np.float32(k)
    for corner in range(8):
        a, b, c = corner >> 2, (corner >> 1) & 1, corner & 1
        rows[slot, corner] = ((i + a) * shape[1] + j + b) * shape[2] + k + c
        corner_weights[slot, corner] = (
            (x if a else ONE - x) * (y if b else ONE - y) * (z if c else ONE - z)
        )


@inline_kernel
def _interpolate_log_density(
    values: np.ndarray, rows: np.ndarray, corner_weights: np.ndarray, slot: int
) -> np.float32:
    interpolated = np.float32(0)
    for corner in range(8):
        interpolated += corner_weights[slot, corner] * values[rows[slot, corner], 0]
    return min(interpolated, np.float32(MAX_LOG_DENSITY))


@compile_kernel
def march_rays(
    occupancy_grid: OccupancyGrid,
    origins: np.ndarray,
    directions: np.ndarray,
    jitters: np.ndarray,
    termination_density: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (samples, 4) unit-cube coordinates and depths, and each ray's sample count.

    A ray terminates where `termination_density`, an (x, y, z, 1) grid of log densities, makes it
    opaque. A grid of eight vertices disables that.
    """
    ray_samples, counts = _allocate_ray_buffer(occupancy_grid, 4), np.zeros(len(origins), np.int64)
    samples, total = np.empty((32 * len(origins) + len(ray_samples), 4), np.float32), 0
    rows = np.empty((1, 8), np.uint32)
    corner_weights = np.empty((1, 8), np.float32)
    values = termination_density.reshape(-1, 1)
    for ray in range(len(origins)):
        count = _march_ray(occupancy_grid, origins, directions, jitters[ray], ray, ray_samples)
        optical_depth = 0.0
        if total + count > len(samples):
            samples = np.concatenate((samples, samples))
        for index in range(count):
            for column in range(4):
                samples[total, column] = ray_samples[index, column]
            total, counts[ray] = total + 1, counts[ray] + 1
            if optical_depth > -np.log(MIN_TRANSMITTANCE):
                break
            if len(values) > 8:
                shape = termination_density.shape
                _compute_corners(shape, ray_samples, index, rows, corner_weights, 0)
                density = np.exp(_interpolate_log_density(values, rows, corner_weights, 0))
                optical_depth += density * occupancy_grid.step_length
    return samples[:total], counts


class SparseGradient(NamedTuple):
    """A sparse gradient accumulator, whose entries are contiguous so that they stay in the cache.

    Attributes:
        values: (vertices + 1, CHANNEL_COUNT) sums, of which entry 0 is unused.
        entry_indices: (vertices,) each vertex's entry, or 0 if it has none.
        touched_rows: The number of entries, followed by each entry's vertex.
        max_weights: The maximum compositing weight of a sample in each cell of the occupancy grid,
            or an empty array.
    """

    values: np.ndarray
    entry_indices: np.ndarray
    touched_rows: np.ndarray
    max_weights: np.ndarray


@compile_kernel
def trace_rays(
    grid: np.ndarray,
    occupancy_grid: OccupancyGrid,
    rays: tuple[np.ndarray, ...],
    targets: np.ndarray,
    gradient: SparseGradient,
    floater_weights: tuple[float, float],
) -> np.ndarray:
    """Render rays, and accumulate the loss gradient if `targets` is not empty.

    Args:
        grid: (x, y, z, CHANNEL_COUNT) values.
        occupancy_grid: The occupancy grid.
        rays: Origins, directions, jitters and background colors.
        targets: (rays, 3) true colors, or an empty array. The loss is half the squared error.
        gradient: The accumulator.
        floater_weights: The weights of two more losses, which are sums over the samples with their
            compositing weights: of the distance from the median depth, and of
            (NEAR_DISTANCE / depth)^2.

    Returns:
        (rays, 5): RGB composited over the background, opacity and median depth.
    """
    origins, directions, jitters, backgrounds = rays
    gradient_values, entry_indices, touched_rows, max_weights = gradient
    values, outputs = grid.reshape(-1, CHANNEL_COUNT), np.zeros((len(origins), 5), np.float32)
    ray_samples = _allocate_ray_buffer(occupancy_grid, 4)
    colors = _allocate_ray_buffer(occupancy_grid, 3)
    # The columns of `sample_terms` are the compositing weight, the optical depth and the depth.
    sample_terms = _allocate_ray_buffer(occupancy_grid, 3)
    rows = np.empty((len(ray_samples), 8), np.uint32)
    corner_weights = np.empty((len(ray_samples), 8), np.float32)
    # The linear map from a vertex's values to the RGB logits and the log density.
    basis = np.zeros((4, CHANNEL_COUNT), np.float32)
    basis[3, 0] = 1
    step_length, is_training = np.float32(occupancy_grid.step_length), len(targets) > 0
    distortion_weight, occlusion_weight = (
        np.float32(floater_weights[0]),
        np.float32(floater_weights[1]),
    )
    min_log_density = np.float32(np.log(MIN_OPTICAL_DEPTH / step_length))
    for ray in range(len(origins)):
        count = _march_ray(occupancy_grid, origins, directions, jitters[ray], ray, ray_samples)
        for index in range(min(count, SAMPLE_LOOKAHEAD)):
            _prefetch_corners(values, grid.shape, ray_samples, index)
        for color in range(3 if count else 0):
            basis[color, 1 + color] = 1
            for axis in range(3):
                basis[color, 4 + 3 * axis + color] = directions[ray, axis]
            basis[color, 13 + color] = 1.5 * directions[ray, 2] ** 2 - 0.5
        transmittance, used_count = ONE, 0
        for index in range(count):
            if index + SAMPLE_LOOKAHEAD < count:
                _prefetch_corners(values, grid.shape, ray_samples, index + SAMPLE_LOOKAHEAD)
            _compute_corners(grid.shape, ray_samples, index, rows, corner_weights, used_count)
            sample = _load_row(values, rows[used_count, 0]) * corner_weights[used_count, 0]
            for corner in range(1, 8):
                vertex = _load_row(values, rows[used_count, corner])
                sample = sample + vertex * corner_weights[used_count, corner]
            log_density = get_element(sample, 0)
            if log_density < min_log_density:
                continue
            optical_depth = np.exp(min(log_density, np.float32(MAX_LOG_DENSITY))) * step_length
            next_transmittance = transmittance * np.exp(-optical_depth)
            sample_weight = transmittance - next_transmittance
            for color in range(3):
                logit = sum_vector(sample * _load_row(basis, color))
                colors[used_count, color] = ONE / (ONE + np.exp(-logit))
                outputs[ray, color] += sample_weight * colors[used_count, color]
            if transmittance > 0.5:  # The output is the median depth.
                outputs[ray, 4] = ray_samples[index, 3]
            if is_training:
                for corner in range(0, 8, 2):
                    prefetch_element(entry_indices, rows[used_count, corner])
                if max_weights.size:
                    x, y, z = ray_samples[index, 0], ray_samples[index, 1], ray_samples[index, 2]
                    nx, ny, nz = max_weights.shape
                    i, j = min(int(x * nx), nx - 1), min(int(y * ny), ny - 1)
                    k = min(int(z * nz), nz - 1)
                    max_weights[i, j, k] = max(max_weights[i, j, k], sample_weight)
            sample_terms[used_count, 0] = sample_weight
            sample_terms[used_count, 1] = optical_depth * (log_density < MAX_LOG_DENSITY)
            sample_terms[used_count, 2] = ray_samples[index, 3]
            transmittance, used_count = next_transmittance, used_count + 1
            if transmittance < MIN_TRANSMITTANCE:
                break
        outputs[ray, 3] = 1 - transmittance
        for color in range(3):
            outputs[ray, color] += transmittance * backgrounds[ray, color]
        if not is_training:
            continue

        # Back to front. `suffix_sum` is the sum of weight * weight_gradient beyond a sample.
        suffix_sum, entry_count = np.float32(0), touched_rows[0]
        for color in range(3):
            residual = outputs[ray, color] - targets[ray, color]
            suffix_sum += residual * transmittance * backgrounds[ray, color]
        for index in range(used_count - 1, -1, -1):
            weight = sample_terms[index, 0]
            depth = sample_terms[index, 2]
            weight_gradient = distortion_weight * abs(depth - outputs[ray, 4])
            weight_gradient += occlusion_weight * (np.float32(NEAR_DISTANCE) / depth) ** 2
            for color in range(3):
                residual = outputs[ray, color] - targets[ray, color]
                weight_gradient += residual * colors[index, color]
            sample = _load_row(basis, 3) * (
                sample_terms[index, 1] * (transmittance * weight_gradient - suffix_sum)
            )
            for color in range(3):
                residual, value = outputs[ray, color] - targets[ray, color], colors[index, color]
                logit_gradient = residual * weight * value * (ONE - value)
                sample = sample + _load_row(basis, color) * logit_gradient
            suffix_sum += weight * weight_gradient
            transmittance += weight
            for corner in range(8):
                # Without branches, because whether a vertex is new is unpredictable.
                row = rows[index, corner]
                is_new = np.uint32(entry_indices[row] == 0)
                entry_count = np.uint32(entry_count + is_new)
                entry = np.uint32(entry_indices[row] + is_new * entry_count)
                entry_indices[row], touched_rows[entry] = entry, row
                total = _load_row(gradient_values, entry) + sample * corner_weights[index, corner]
                store_vector(gradient_values, CHANNEL_COUNT * entry, total)
        touched_rows[0] = entry_count
    return outputs


@compile_kernel
def apply_rmsprop_step(
    grid: np.ndarray,
    gradient: SparseGradient,
    second_moments: np.ndarray,
    learning_rates: np.ndarray,
    tv_weights: np.ndarray,
) -> None:
    """Apply RMSprop with Huber total variation to the touched vertices, and clear the gradient.

    Args:
        grid: (x, y, z, CHANNEL_COUNT) values, updated in place.
        gradient: The accumulated gradient.
        second_moments: (vertices, 3) decayed sums of the squared density gradient, of the squared
            color gradient, and of ones.
        learning_rates: (CHANNEL_COUNT,) learning rates.
        tv_weights: (4,) total variation weights of the first four channels.
    """
    gradient_values, entry_indices, touched_rows, _ = gradient
    # The rows of `factors` are the density's rate, the colors' rates, `tv_weights` and zeros.
    values, factors = grid.reshape(-1, CHANNEL_COUNT), np.zeros((4, CHANNEL_COUNT), np.float32)
    factors[0, 0] = learning_rates[0]
    for channel in range(1, CHANNEL_COUNT):
        factors[1, channel] = learning_rates[channel]
    for channel in range(len(tv_weights)):
        factors[2, channel] = tv_weights[channel]
    density_rate, color_rates = _load_row(factors, 0), _load_row(factors, 1)
    strides = (1, grid.shape[2], grid.shape[1] * grid.shape[2])
    decay, epsilon = np.float32(RMSPROP_DECAY), np.float32(RMSPROP_EPSILON)
    last_row, entry_count = len(values) - 1, int(touched_rows[0])
    for entry in range(1, entry_count + 1):
        later_row = int(touched_rows[min(entry + VERTEX_LOOKAHEAD, entry_count)])
        prefetch_element(second_moments, 3 * later_row)
        prefetch_element(entry_indices, later_row)
        prefetch_element(values, CHANNEL_COUNT * later_row)
        row = touched_rows[entry]
        vertex, total = _load_row(values, row), _load_row(gradient_values, entry)
        for axis in range(3):
            for sign in range(-1, 2, 2):
                prefetch_element(values, CHANNEL_COUNT * (later_row + sign * strides[axis]))
                neighbor = _load_row(values, min(max(int(row) + sign * strides[axis], 0), last_row))
                total = total + clip_vector(vertex - neighbor) * _load_row(factors, 2)
        color_square = (
            get_element(total, 1) ** 2 + get_element(total, 2) ** 2 + get_element(total, 3) ** 2
        )
        density_moment = decay * second_moments[row, 0] + get_element(total, 0) ** 2
        color_moment = decay * second_moments[row, 1] + color_square / np.float32(3)
        count = decay * second_moments[row, 2] + ONE
        second_moments[row, 0], second_moments[row, 1] = density_moment, color_moment
        second_moments[row, 2] = count
        rates = density_rate * np.sqrt(count / (density_moment + epsilon))
        rates = rates + color_rates * np.sqrt(count / (color_moment + epsilon))
        store_vector(values, CHANNEL_COUNT * row, vertex - total * rates)
        store_vector(gradient_values, CHANNEL_COUNT * entry, _load_row(factors, 3))
        entry_indices[row] = 0
    touched_rows[0] = 0
