"""The rasterization of Gaussians and its gradient, compiled for a CPU.

A Gaussian is a row of (center row, center column, the inverse covariance's elements 00, 01 and 11,
colors), in pixels. Its bounding box is flattened, so that the exponentials vectorize.
"""

import numpy as np

from fieldbound.models.compiled import compile_kernel

#: A Gaussian ends at this many standard deviations, and is lowered by its value there.
CUTOFF_DEVIATIONS = 3.0
CUTOFF_VALUE = float(np.exp(-(CUTOFF_DEVIATIONS**2) / 2))
#: The columns before the colors.
GEOMETRY_COLUMN_COUNT = 5
#: Loops over a box run to a multiple of this, so that they have no scalar remainder.
PADDING = 32


@compile_kernel
def _find_range(center: float, variance: float, length: int) -> tuple[int, int]:
    """Return the first index within the cutoff along one axis, and the number of such indices."""
    radius = CUTOFF_DEVIATIONS * np.sqrt(variance)
    if not abs(center) + radius < np.inf:  # a diverged Gaussian
        return 0, length
    first, last = np.ceil(max(center - radius, 0)), np.floor(min(center + radius, length - 1))
    return (int(first), int(last - first) + 1) if first <= last else (0, 0)


@compile_kernel
def _evaluate_box(
    gaussian: np.ndarray, height: int, width: int, buffer: np.ndarray
) -> tuple[int, int, int, int]:
    """Fill `buffer`'s rows with the weights and both offsets from the center, over the box.

    Returns:
        The box's first row, row count, first column and column count.
    """
    a, b, c = gaussian[2], gaussian[3], gaussian[4]
    determinant = np.float64(a) * c - np.float64(b) * b
    top, row_count = _find_range(gaussian[0], c / determinant, height)
    left, column_count = _find_range(gaussian[1], a / determinant, width)
    first_y, first_x = np.float32(top - gaussian[0]), np.float32(left - gaussian[1])
    half, one, reciprocal = np.float32(0.5), np.float32(1), 1 / max(column_count, 1)
    weights, y_offsets, x_offsets = buffer[0], buffer[1], buffer[2]
    for index in range(-(-row_count * column_count // PADDING) * PADDING):
        row = np.int32((np.int32(index) + 0.5) * reciprocal)
        y = first_y + np.float32(row)
        x = first_x + np.float32(np.int32(index - row * column_count))
        squared_distance = a * y * y + (b + b) * y * x + c * x * x
        # exp(-d / 2) = exp(-d / 32)^16, by a Taylor series. A NaN propagates.
        t = (np.float32(10) if squared_distance > 10 else squared_distance) * np.float32(-1 / 32)
        value = np.float32(1 / 6) + t * (np.float32(1 / 24) + t * np.float32(1 / 120))
        value = one + t * (one + t * (half + t * value))
        for _ in range(4):
            value *= value
        value -= np.float32(CUTOFF_VALUE)
        weights[index] = np.float32(0) if value < 0 else value
        y_offsets[index], x_offsets[index] = y, x
    return top, row_count, left, column_count


@compile_kernel
def rasterize_gaussians(gaussians: np.ndarray, image: np.ndarray) -> None:
    """Add `gaussians` to a (channels, height, width) image."""
    channel_count, height, width = image.shape
    buffer = np.empty((3, height * width + PADDING), np.float32)
    pixels, weights = image.reshape(-1), buffer[0]
    for gaussian in gaussians:
        top, row_count, left, column_count = _evaluate_box(gaussian, height, width, buffer)
        for channel in range(channel_count):
            color = gaussian[GEOMETRY_COLUMN_COUNT + channel]
            for row in range(row_count):
                # Unsigned indices skip numba's handling of negative ones.
                start = np.uint64((channel * height + top + row) * width + left)
                box_start = np.uint64(row * column_count)
                for column in range(np.uint64(column_count)):
                    pixels[start + column] += color * weights[box_start + column]


@compile_kernel
def compute_gaussian_gradients(
    gaussians: np.ndarray, image_gradient: np.ndarray, gradients: np.ndarray
) -> None:
    """Write the gradient of `gaussians` to `gradients`, given that of their image."""
    channel_count, height, width = image_gradient.shape
    buffer = np.empty((5, height * width + PADDING), np.float32)
    weights, y_offsets, x_offsets = buffer[0], buffer[1], buffer[2]
    d_box, d_weights = buffer[3], buffer[4]
    d_pixels, zero = image_gradient.reshape(-1), np.float32(0)
    for number in range(len(gaussians)):
        gaussian, gradient = gaussians[number], gradients[number]
        top, row_count, left, column_count = _evaluate_box(gaussian, height, width, buffer)
        count = row_count * column_count
        padded_count = -(-count // PADDING) * PADDING
        for index in range(PADDING):
            d_box[count + index] = 0
        for channel in range(channel_count):
            for row in range(row_count):
                start = np.uint64((channel * height + top + row) * width + left)
                box_start = np.uint64(row * column_count)
                for column in range(np.uint64(column_count)):
                    d_box[box_start + column] = d_pixels[start + column]
            color, d_color = gaussian[GEOMETRY_COLUMN_COUNT + channel], zero
            for index in range(padded_count):
                d_color += weights[index] * d_box[index]
                d_weights[index] = (d_weights[index] if channel else zero) + color * d_box[index]
            gradient[GEOMETRY_COLUMN_COUNT + channel] = d_color
        # The moments of the exponent's gradient.
        sum_y = sum_x = sum_yy = sum_yx = sum_xx = zero
        for index in range(padded_count):
            weight, y, x = weights[index], y_offsets[index], x_offsets[index]
            term = d_weights[index] * (weight + np.float32(CUTOFF_VALUE) if weight > 0 else zero)
            sum_y += term * y
            sum_x += term * x
            sum_yy += term * y * y
            sum_yx += term * y * x
            sum_xx += term * x * x
        gradient[0] = gaussian[2] * sum_y + gaussian[3] * sum_x
        gradient[1] = gaussian[3] * sum_y + gaussian[4] * sum_x
        gradient[2], gradient[3], gradient[4] = -sum_yy / 2, -sum_yx, -sum_xx / 2
