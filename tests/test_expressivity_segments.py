"""Exact breakpoints, against known counts and against rational arithmetic."""

import time
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn

from fieldbound.errors import InputError
from fieldbound.expressivity import breakpoints

RAMP = torch.tensor([[0.0], [1.0]])


def build_linear(weight, bias=None):
    weight = torch.as_tensor(weight, dtype=torch.float64)
    layer = nn.Linear(*weight.shape[::-1], bias=bias is not None, dtype=torch.float64)
    layer.weight.data = weight
    if bias is not None:
        layer.bias.data = torch.as_tensor(bias, dtype=torch.float64)
    return layer


def build_sawtooth(depth):
    tent = [build_linear([[1], [1]], [0, -0.5]), nn.ReLU(), build_linear([[2, -4]])]
    return nn.Sequential(*[nn.Sequential(*tent)] * depth)


def build_random_mlp(*widths):
    layers = [m for pair in pairwise(widths) for m in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def compute_rational_breakpoints(grid, mlp):
    to_fractions = np.vectorize(Fraction, otypes=[object])
    knots = [Fraction(i, len(grid) - 1) for i in range(len(grid))]
    points = dict(zip(knots, to_fractions(grid.tolist()), strict=True))
    for layer in mlp:
        if isinstance(layer, nn.Linear):
            weight, bias = to_fractions(layer.weight.tolist()), to_fractions(layer.bias.tolist())
            points = {x: weight @ value + bias for x, value in points.items()}
            continue
        for (x, left), (y, right) in pairwise(sorted(points.items())):
            for fraction in (a / (a - b) for a, b in zip(left, right, strict=True) if a * b < 0):
                points[x + fraction * (y - x)] = left + fraction * (right - left)
        points = {x: value * (value > 0) for x, value in points.items()}
    knots = sorted(points)
    slopes = [tuple((points[y] - points[x]) / (y - x)) for x, y in pairwise(knots)]
    return [float(x) for x, (a, b) in zip(knots[1:-1], pairwise(slopes), strict=True) if a != b]


@pytest.mark.parametrize("depth", [1, 2, 5, 17])
def test_sawtooth_composition_doubles_segments(depth):
    points = breakpoints(RAMP, build_sawtooth(depth))
    assert points.dtype == torch.float64
    np.testing.assert_allclose(points, np.arange(1, 2**depth) / 2**depth, atol=1e-14, rtol=0)


@pytest.mark.parametrize("cells", [25, 64, 200])
def test_alternating_grid_attains_upper_bound(cells):
    zigzag = (torch.arange(cells + 1) % 2)[:, None]
    np.testing.assert_allclose(
        breakpoints(zigzag, build_sawtooth(3)), np.arange(1, 8 * cells) / 8 / cells
    )


@pytest.mark.parametrize("features", [1, 3])
def test_integer_weights_match_rational_arithmetic(features):
    """Small integers produce constant cells, dead units, shared zeros and canceling slopes."""
    rng = np.random.default_rng(features)
    for _ in range(60):
        grid = torch.tensor(rng.integers(-2, 3, (8, features)))
        layers = []
        for inputs, outputs in pairwise([features, 4, 4, 4, features]):
            weight, bias = (
                rng.integers(-3, 4, (outputs, inputs)),
                rng.integers(-1, 2, outputs),
            )
            layers += [build_linear(weight, bias), nn.ReLU()]
        mlp = nn.Sequential(*layers[: rng.integers(1, 9)])
        np.testing.assert_allclose(breakpoints(grid, mlp), compute_rational_breakpoints(grid, mlp))


@pytest.mark.parametrize("scale", [1, 1e-4])
def test_float32_weights_match_rational_arithmetic(scale):
    torch.manual_seed(0)
    grid, mlp = scale * torch.randn(7, 2), build_random_mlp(2, 12, 12, 2)
    expected = compute_rational_breakpoints(grid, mlp)
    np.testing.assert_allclose(breakpoints(grid, mlp), expected, atol=1e-13, rtol=0)


def test_canceling_networks_have_no_breakpoints():
    torch.manual_seed(0)
    first, *rest = build_random_mlp(1, 64, 64, 64, 1).double().requires_grad_(False)[::2]
    layers = [build_linear(*(torch.cat([p, 3 * p]) for p in first.parameters()))]
    for layer in rest:
        bias = torch.cat([layer.bias, 3 * layer.bias])
        layers += [nn.ReLU(), build_linear(torch.block_diag(layer.weight, layer.weight), bias)]
    grid = torch.randn(26, 1)
    assert len(breakpoints(grid, nn.Sequential(*layers))) > 500
    assert len(breakpoints(grid, nn.Sequential(*layers, build_linear([[3, -1]])))) == 0


def test_narrow_segment_and_small_slope_change_are_detected():
    hinges = build_linear([[1], [1], [1]], [-0.3, -0.3 - 1e-11, -0.7])
    mlp = nn.Sequential(hinges, nn.ReLU(), build_linear([[1, -2, 1e-11]], [1e6]))
    np.testing.assert_allclose(breakpoints(RAMP, mlp), [0.3, 0.3 + 1e-11, 0.7], atol=1e-15, rtol=0)


def test_linear_and_constant_grids_add_no_breakpoints():
    linear_grid = torch.linspace(-3, 7, 26, dtype=torch.float64)[:, None]
    assert breakpoints(linear_grid, nn.Sequential()).tolist() == []
    assert breakpoints(linear_grid, nn.Sequential(nn.ReLU())).tolist() == pytest.approx([0.3])
    assert breakpoints(torch.ones(9, 1), build_random_mlp(1, 8, 1)).tolist() == []


def test_paper_model_breakpoints_take_under_300_ms():
    grid, mlp = torch.randn(26, 1), build_random_mlp(1, 64, 64, 64, 64, 1)
    start = time.thread_time()
    assert len(breakpoints(grid, mlp)) > 25
    assert time.thread_time() - start < 0.3


@pytest.mark.parametrize(
    ("grid", "mlp", "message"),
    [
        ([[0], [1]], build_sawtooth(1), "must be a tensor"),
        (torch.zeros(5), build_sawtooth(1), r"shape \(vertices, features\)"),
        (torch.zeros(1, 1), build_sawtooth(1), "two vertices or more"),
        (RAMP / 0, build_sawtooth(1), "real and finite"),
        (RAMP.double() * 1e200, build_sawtooth(1), "too large"),
        (torch.zeros(5, 2), build_sawtooth(1), "layer 0 takes 1 inputs, but gets 2"),
        (RAMP, nn.Linear(1, 1), "must be an nn.Sequential"),
        (RAMP, nn.Sequential(nn.ReLU(), nn.Tanh()), "layer 1 must be Linear or ReLU; got Tanh"),
        (RAMP, nn.Sequential(build_linear([[np.nan]])), "weights must be real and finite"),
    ],
)
def test_invalid_input_raises_input_error(grid, mlp, message):
    with pytest.raises(InputError, match=message):
        breakpoints(grid, mlp)
