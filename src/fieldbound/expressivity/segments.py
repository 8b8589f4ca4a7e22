"""Find the linear segments of a ReLU network along a path, without sampling."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fieldbound.errors import InputError

#: Two numbers are equal if they differ by less than this fraction of the norm of their summands.
RELATIVE_TOLERANCE = 32 * np.finfo(np.float64).eps
#: The number of cells passed through the MLP at once, which limits memory use on a long line.
CHUNK_CELL_COUNT = 64


@dataclass(frozen=True)
class PiecewiseLinear:
    """A function whose units are each `intercept + slope * t` between consecutive knots.

    Slopes are propagated, not computed from differences, so accuracy does not depend on a piece's
    width.
    """

    knots: np.ndarray
    #: (2, pieces, units): the intercepts, then the slopes.
    coefficients: np.ndarray
    #: The sum of each coefficient's squared summands, which bounds its rounding error.
    squared_terms: np.ndarray

    @classmethod
    def from_knots(cls, knots: np.ndarray, values: np.ndarray) -> "PiecewiseLinear":
        """Interpolate (knots, units) values linearly."""
        widths = np.diff(knots)[:, None]
        slopes = np.diff(values, axis=0) / widths
        squared_terms = (values[:-1] ** 2 + values[1:] ** 2) / widths**2
        intercepts = values[:-1] - slopes * knots[:-1, None]
        return cls(knots, np.stack([intercepts, slopes]), np.stack([squared_terms, squared_terms]))

    def apply_linear(self, layer: nn.Linear) -> "PiecewiseLinear":
        """Compose with a linear layer."""
        weight = to_float64_array(layer.weight).T
        coefficients, squared_terms = (
            self.coefficients @ weight,
            (self.squared_terms + self.coefficients**2) @ weight**2,
        )
        if layer.bias is not None:
            bias = to_float64_array(layer.bias)
            coefficients[0] += bias
            squared_terms[0] += bias**2
        return PiecewiseLinear(self.knots, coefficients, squared_terms)

    def apply_relu(self) -> "PiecewiseLinear":
        """Compose with a ReLU, adding a knot at each zero crossing."""
        knots = self._insert_zero_crossings()
        parent_indices = np.searchsorted(self.knots, knots[:-1], side="right") - 1
        coefficients, midpoints = (
            self.coefficients[:, parent_indices],
            (knots[:-1] + knots[1:])[:, None] / 2,
        )
        active = coefficients[0] + coefficients[1] * midpoints > 0
        return PiecewiseLinear(
            knots, coefficients * active, self.squared_terms[:, parent_indices] * active
        )

    def find_breakpoints(self) -> np.ndarray:
        """Return the interior knots at which the slope of some unit changes."""
        tolerance = RELATIVE_TOLERANCE * np.sqrt(self.squared_terms[1])
        changes = np.abs(np.diff(self.coefficients[1], axis=0)) > tolerance[:-1] + tolerance[1:]
        return self.knots[1:-1][changes.any(axis=1)]

    def _insert_zero_crossings(self) -> np.ndarray:
        intercepts, slopes = self.coefficients
        tolerance = RELATIVE_TOLERANCE * np.sqrt(self.squared_terms.sum(axis=0))
        left = intercepts + slopes * self.knots[:-1, None]
        right = intercepts + slopes * self.knots[1:, None]
        crosses = (np.minimum(left, right) < -tolerance) & (np.maximum(left, right) > tolerance)
        knots = np.concatenate([self.knots, -intercepts[crosses] / slopes[crosses]])
        knot_tolerances = np.concatenate(
            [np.zeros_like(self.knots), tolerance[crosses] / abs(slopes[crosses])]
        )
        order = np.argsort(knots)
        # Units that switch at one point must share a knot, to avoid a spurious segment.
        while len(
            duplicates := np.flatnonzero(
                np.diff(knots[order]) < knot_tolerances[order[1:]] + knot_tolerances[order[:-1]]
            )
        ):
            drop_right = (
                knot_tolerances[order[duplicates + 1]] >= knot_tolerances[order[duplicates]]
            )
            order = np.delete(order, np.where(drop_right, duplicates + 1, duplicates))
        return knots[order]


def to_float64_array(values: Tensor) -> np.ndarray:
    """Convert a tensor on any device to a float64 array."""
    return values.detach().cpu().double().numpy()


def find_path_breakpoints(knots: np.ndarray, values: np.ndarray, mlp: nn.Sequential) -> np.ndarray:
    """Compute `breakpoints` for (vertices, features) values at any increasing knots in [0, 1]."""
    chunks, cell_count = [], len(knots) - 1
    for start in range(0, cell_count, CHUNK_CELL_COUNT):
        stop = min(start + CHUNK_CELL_COUNT, cell_count)
        # One extra cell determines whether the chunk's last vertex is a breakpoint.
        pieces = PiecewiseLinear.from_knots(knots[start : stop + 2], values[start : stop + 2])
        for layer in mlp:
            pieces = (
                pieces.apply_linear(layer) if isinstance(layer, nn.Linear) else pieces.apply_relu()
            )
        points = pieces.find_breakpoints()
        chunks.append(points[points <= knots[stop]])
    return np.concatenate(chunks)


def breakpoints(grid: Tensor, mlp: nn.Sequential) -> Tensor:
    """Return the sorted points of (0, 1) where the slope of any output of `mlp(grid(x))` changes.

    The stored numbers are taken as exact, and the arithmetic is float64. A knot that leaves the
    slope as it was (under a dead unit, or where two changes cancel) is not a breakpoint.

    Args:
        grid: (vertices, features) values, evenly spaced over [0, 1] and interpolated linearly.
        mlp: `Linear` and `ReLU` layers, in any order. Sequentials may be nested.

    Returns:
        A float64 vector on the CPU. The function has one more linear segment than it has entries.
    """
    _check_grid(grid)
    if not isinstance(mlp, nn.Sequential):
        raise InputError(f"mlp must be an nn.Sequential; got {type(mlp).__name__}")
    mlp = nn.Sequential(*_flatten_layers(mlp))
    _check_layers(mlp, grid.shape[1])
    knots = np.arange(len(grid)) / (len(grid) - 1)
    try:
        with np.errstate(over="raise"):
            return torch.from_numpy(find_path_breakpoints(knots, to_float64_array(grid), mlp))
    except FloatingPointError as error:
        raise InputError("the values of grid and mlp are too large for float64") from error


def _check_grid(grid: Tensor) -> None:
    if not isinstance(grid, Tensor):
        raise InputError(f"grid must be a tensor; got {type(grid).__name__}")
    if grid.ndim != 2 or len(grid) < 2 or grid.shape[1] < 1:
        raise InputError(
            "grid must have shape (vertices, features), with two vertices or more; "
            f"got {tuple(grid.shape)}"
        )
    if grid.is_complex() or not grid.isfinite().all():
        raise InputError("grid must be real and finite")


def _flatten_layers(module: nn.Module) -> list[nn.Module]:
    if isinstance(module, nn.Sequential):
        return [layer for child in module for layer in _flatten_layers(child)]
    return [module]


def _check_layers(mlp: nn.Sequential, width: int) -> None:
    for index, layer in enumerate(mlp):
        if isinstance(layer, nn.Linear):
            if layer.in_features != width:
                raise InputError(
                    f"mlp layer {index} takes {layer.in_features} inputs, but gets {width}"
                )
            if any(p.is_complex() or not p.isfinite().all() for p in layer.parameters()):
                raise InputError(f"mlp layer {index}'s weights must be real and finite")
            width = layer.out_features
        elif not isinstance(layer, nn.ReLU):
            raise InputError(
                f"mlp layer {index} must be Linear or ReLU; got {type(layer).__name__}"
            )
