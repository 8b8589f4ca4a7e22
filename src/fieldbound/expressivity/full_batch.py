"""Full-batch Adam for a 1-D grid of one feature, at a cost independent of the sample count.

The MLP has one input, so it is linear between a few hundred knots. Within a piece the gradient is
also linear in the input, so the piece's samples reduce to two weighted samples at its endpoints.
The weights come from prefix sums of the signal. The result equals autograd's gradient.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fieldbound.models.compiled import compile_kernel
from fieldbound.models.ngp.kernels import apply_adam_step
from fieldbound.models.ngp.solver import CompiledNGPState
from fieldbound.models.schedule import Schedule
from fieldbound.models.threads import map_in_threads

Arrays = tuple[np.ndarray, ...]

#: Weights below this magnitude cannot overflow an activation. The kernels index by the knots.
DIVERGENCE_THRESHOLD = 1e4


@compile_kernel
def _split_pieces(
    inputs: np.ndarray, bias: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Add the bias to (knots, units) values, and split the pieces where a unit changes sign.

    Returns:
        For each new knot: its parent piece, its fractional position in it, and its preactivations.
    """
    knot_count, unit_count = inputs.shape
    for knot in range(knot_count):
        for unit in range(unit_count):
            inputs[knot, unit] += bias[unit]
    parent_indices, fractions = (
        np.empty(knot_count * (unit_count + 1), np.int64),
        np.empty(knot_count * (unit_count + 1)),
    )
    output_index = 0
    for piece in range(knot_count - 1):
        first_index = output_index
        parent_indices[output_index], fractions[output_index] = piece, 0.0
        output_index += 1
        for unit in range(unit_count):
            left, right = inputs[piece, unit], inputs[piece + 1, unit]
            if left * right < 0:
                fraction, insert_index = left / (np.float64(left) - right), output_index
                while insert_index > first_index + 1 and fractions[insert_index - 1] > fraction:
                    fractions[insert_index] = fractions[insert_index - 1]
                    insert_index -= 1
                parent_indices[output_index], fractions[insert_index] = piece, fraction
                output_index += 1
    parent_indices[output_index], fractions[output_index] = knot_count - 2, 1.0
    outputs = np.empty((output_index + 1, unit_count), np.float32)
    for knot in range(output_index + 1):
        piece, right_weight = parent_indices[knot], np.float32(fractions[knot])
        left_weight = np.float32(1) - right_weight
        for unit in range(unit_count):
            outputs[knot, unit] = (
                left_weight * inputs[piece, unit] + right_weight * inputs[piece + 1, unit]
            )
    return parent_indices[: output_index + 1], fractions[: output_index + 1], outputs


@compile_kernel
def _backpropagate_split(
    upstream: np.ndarray,
    parent_indices: np.ndarray,
    fractions: np.ndarray,
    preactivations: np.ndarray,
) -> np.ndarray:
    """Apply the adjoint of a split and its ReLU. Rows 2p and 2p + 1 are the ends of piece p."""
    unit_count, one = preactivations.shape[1], np.float32(1)
    merged = np.zeros((2 * parent_indices[-1] + 2, unit_count), np.float32)
    for piece in range(len(parent_indices) - 1):
        parent_index, start = parent_indices[piece], np.float32(fractions[piece])
        stop = (
            np.float32(fractions[piece + 1]) if parent_indices[piece + 1] == parent_index else one
        )
        low, high = merged[2 * parent_index], merged[2 * parent_index + 1]
        for unit in range(unit_count):
            active = np.float32(preactivations[piece, unit] + preactivations[piece + 1, unit] > 0)
            left, right = active * upstream[2 * piece, unit], active * upstream[2 * piece + 1, unit]
            low[unit] += (one - start) * left + (one - stop) * right
            high[unit] += start * left + stop * right
    return merged


@compile_kernel
def _compute_loss_gradient(
    grid: np.ndarray,
    d_grid: np.ndarray,
    knots: np.ndarray,
    values: np.ndarray,
    prefix_sums: np.ndarray,
) -> tuple[np.ndarray, float]:
    """Return the MSE's gradient at the ends of each piece, and the MSE. Accumulate `d_grid`."""
    cell_count, last_sample_index = len(grid) - 1, len(prefix_sums) - 2
    endpoint_gradients, loss = np.zeros(2 * len(knots) - 2), 0.0
    for cell in range(cell_count):
        start_value, stop_value, origin = (
            np.float64(grid[cell]),
            np.float64(grid[cell + 1]),
            cell / cell_count,
        )
        grid_slope = (stop_value - start_value) * cell_count
        start = -(-cell * last_sample_index // cell_count)
        cell_end = -(-(cell + 1) * last_sample_index // cell_count)
        if cell == cell_count - 1:
            cell_end += 1
        piece = np.searchsorted(knots, start_value, side="right") - 1
        while start < cell_end:
            edge, stop = knots[piece + 1 if grid_slope > 0 else piece], cell_end
            if grid_slope != 0 and (stop_value - edge) * grid_slope > 0:
                stop = min(
                    max(
                        math.ceil((origin + (edge - start_value) / grid_slope) * last_sample_index),
                        start,
                    ),
                    stop,
                )
            if stop > start:
                upper, lower = prefix_sums[stop], prefix_sums[start]
                n, x, xx = upper[0] - lower[0], upper[1] - lower[1], upper[2] - lower[2]
                y, xy, yy = upper[3] - lower[3], upper[4] - lower[4], upper[5] - lower[5]
                width, offset = (
                    knots[piece + 1] - knots[piece],
                    start_value - grid_slope * origin - knots[piece],
                )
                slope = (np.float64(values[piece + 1]) - values[piece]) / width
                # Here the prediction is a + b x. r and rx sum the residual, alone and times x.
                a, b = values[piece] + slope * offset, slope * grid_slope
                r, rx = a * n + b * x - y, a * x + b * xx - xy
                loss += a * (r - y) + b * (rx - xy) + yy
                right_weight = (offset * r + grid_slope * rx) / width
                endpoint_gradients[2 * piece] += 2 * (r - right_weight)
                endpoint_gradients[2 * piece + 1] += 2 * right_weight
                right_weight = (rx - origin * r) * cell_count
                d_grid[cell] += 2 * slope * (r - right_weight)
                d_grid[cell + 1] += 2 * slope * right_weight
            start, piece = stop, piece + (1 if grid_slope > 0 else -1)
    return endpoint_gradients.astype(np.float32).reshape(-1, 1), loss


@compile_kernel
def backpropagate_loss(
    grid: np.ndarray,
    d_grid: np.ndarray,
    matrices: Arrays,
    d_matrices: Arrays,
    biases: Arrays,
    d_biases: Arrays,
    prefix_sums: np.ndarray,
) -> float:
    """Write the gradient of the MSE into the zeroed `d_*` arrays, and return the MSE."""
    # The margin keeps every value inside a piece, even if the grid is constant.
    knots = np.array([np.float64(grid.min()), np.float64(grid.max()) + 1e-6])
    inputs, splits = [knots.astype(np.float32).reshape(-1, 1)], []
    for layer in range(len(matrices) - 1):
        parent_indices, fractions, preactivations = _split_pieces(
            np.dot(inputs[-1], matrices[layer].T), biases[layer]
        )
        knots = knots[parent_indices] + fractions * (
            knots[parent_indices + 1] - knots[parent_indices]
        )
        splits.append((parent_indices, fractions, preactivations))
        inputs.append(np.maximum(preactivations, np.float32(0)))
    values = np.dot(inputs[-1], matrices[-1][0]) + biases[-1][0]
    upstream, loss = _compute_loss_gradient(grid, d_grid, knots, values, prefix_sums)
    for layer in range(len(matrices) - 1, -1, -1):
        knot_gradients = np.zeros((len(inputs[layer]), upstream.shape[1]), np.float32)
        d_bias = d_biases[layer]
        for end in range(len(upstream)):
            row = knot_gradients[(end + 1) // 2]
            for unit in range(len(row)):
                row[unit] += upstream[end, unit]
                d_bias[unit] += upstream[end, unit]
        np.dot(knot_gradients.T, inputs[layer], d_matrices[layer])
        if layer:
            parent_indices, fractions, preactivations = splits[layer - 1]
            upstream = _backpropagate_split(
                np.dot(upstream, matrices[layer]), parent_indices, fractions, preactivations
            )
    return loss


def compute_prefix_sums(target: np.ndarray) -> np.ndarray:
    """Return (n + 1, 6) sums of 1, x, x^2, y, xy and y^2 over the first i samples, divided by n."""
    x, y = np.linspace(0, 1, len(target)), target.astype(np.float64)
    terms = np.column_stack([np.ones_like(x), x, x * x, y, x * y, y * y])
    return np.vstack([np.zeros(6), terms.cumsum(axis=0)]) / len(target)


class FullBatchAdam:
    """The `Solver` that trains each `PaperField` of a batch with exact full-batch gradients."""

    def __init__(self, fields: Sequence[Any], target: Tensor, schedule: Schedule) -> None:
        self.schedule, self.step_group_count = schedule, schedule.step_group_count
        self.prefix_sums = compute_prefix_sums(target.flatten().numpy())
        self.fields, self.model_states = fields, [CompiledNGPState(field) for field in fields]

    def get_state(self) -> dict[str, Tensor]:
        """Return the tensors that a checkpoint must hold."""
        return {
            f"models.{index}": torch.from_numpy(model_state.state)
            for index, model_state in enumerate(self.model_states)
        }

    def compute_gradient(self, index: int) -> float:
        """Write the gradient of model `index` into its buffers, and return its MSE."""
        field, model_state = self.fields[index], self.model_states[index]
        (table, *layers), (d_table, *d_layers) = model_state.weights, model_state.gradients
        d_table = d_table if field.encoding.table.requires_grad else np.zeros_like(d_table)
        return backpropagate_loss(
            table[field.vertex_rows],
            d_table[field.vertex_rows],
            tuple(layers[::2]),
            tuple(d_layers[::2]),
            tuple(layers[1::2]),
            tuple(d_layers[1::2]),
            self.prefix_sums,
        )

    def run_steps(self, block: int) -> list[float]:
        """Run one group of steps, and return each model's last MSE, or infinity if it diverged."""
        schedule = self.schedule
        # The kernel adds eps^2 to a running mean, where it accumulates.
        eps = schedule.eps * math.sqrt(1 - schedule.betas[1])

        def run_steps(index: int) -> float:
            state = self.model_states[index].state
            for step in schedule.get_group_steps(block):
                if not np.abs(state[0]).max() < DIVERGENCE_THRESHOLD:
                    return math.inf
                loss = self.compute_gradient(index)
                apply_adam_step(
                    state, step, schedule.get_learning_rate(step), schedule.betas, eps, 0.0
                )
            return loss

        return map_in_threads(run_steps, range(len(self.model_states)))
