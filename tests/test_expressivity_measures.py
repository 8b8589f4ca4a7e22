"""Flips, overlap, cell orientations and collisions, and the training of the paper's model."""

from dataclasses import replace
from itertools import permutations, product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from fieldbound.expressivity import breakpoints, collisions
from fieldbound.expressivity.cell_orientation import ORIENTATIONS, classify_cells
from fieldbound.expressivity.claims import evaluate_flip_claims, evaluate_midpoint_claims
from fieldbound.expressivity.domain_map import (
    compute_random_flip_statistics,
    count_flips,
    count_undersampled_segments,
    domain_map,
)
from fieldbound.expressivity.network import HashGridNetwork
from fieldbound.expressivity.overlap import (
    compute_nearly_retraced_fraction,
    compute_retraced_fraction,
    find_crossings,
)
from fieldbound.expressivity.paper_model import PaperModel
from fieldbound.expressivity.runner import ExperimentRunner
from fieldbound.expressivity.targets import generate_fourier_signal, generate_two_part_signal
from fieldbound.models.ngp.hash_encoding import HashEncoding, HashGrid, encode_points
from fieldbound.training.image_objective import ImageObjective


def test_domain_map_matches_known_values():
    grid = torch.tensor([[-2.0], [2], [2], [-1], [1]])
    result = domain_map(grid, nn.Sequential(nn.ReLU()))
    assert (result.flips, result.scalings) == (2, [4, 0, -3, 2])
    assert (result.mlp_segments, result.segments, result.upper_bound) == (2, 6, 8)
    assert (result.reused, result.passes) == (3 / 4, 9 / 4)
    assert domain_map(torch.ones(4, 1), nn.Sequential(nn.ReLU())).segments == 1


def test_random_flip_statistics_match_all_permutations():
    flips = [count_flips(np.array(order)) for order in permutations(range(6))]
    assert compute_random_flip_statistics(6) == pytest.approx((np.mean(flips), np.std(flips)))


def test_undersampled_segments_are_counted():
    assert count_undersampled_segments(np.array([0.31, 0.32, 0.45]), sample_count=11) == 2


def test_cells_are_classified_by_corner_jacobians():
    square = np.indices((2, 2)).transpose(1, 2, 0).astype(float)
    self_intersecting, concave = square.copy(), square.copy()
    self_intersecting[1], concave[1, 1] = square[1, ::-1], 0.2
    cells = [
        square @ [[1, 0], [3, 1]],
        square * [1, -1],
        self_intersecting,
        concave,
        square * [1, 0],
    ]
    orientations = [ORIENTATIONS[classify_cells(cell).item()] for cell in cells]
    assert orientations == ["shear", "flip", "twist", "twist", "collapse"]


def test_self_intersection_does_not_count_as_retracing():
    crossed = np.array([[0.0, 0], [2, 2], [2, 0], [0, 2]])
    assert find_crossings(crossed).tolist() == [[1, 1]]
    assert compute_retraced_fraction(crossed) == 0
    assert compute_nearly_retraced_fraction(np.linspace(0, 1, 4), crossed, 0.3) < 0.03
    retraced = np.outer([0, 4, 3], [0.3, 0.7, 0.1])
    assert compute_retraced_fraction(retraced) == pytest.approx(2 / 5)
    assert compute_nearly_retraced_fraction(np.array([0, 0.8, 1]), retraced, 0.02) == pytest.approx(
        0.4, abs=0.02
    )


@pytest.mark.parametrize(("axis_count", "log2_table"), [(1, 3), (2, 6), (3, 8)])
def test_collision_counts_match_encoding(axis_count, log2_table, monkeypatch):
    monkeypatch.setattr(collisions, "MAX_CHUNK_VERTEX_COUNT", 50)
    grid = HashGrid(
        axis_count, 3, log2_table, base_resolution=4, growth_factor=1.7, features_per_level=1
    )
    high = np.array([1, 0.6, 0.8])[:axis_count]
    network = HashGridNetwork(HashEncoding(grid), nn.Sequential(), 0 * high, high)
    row_indices = torch.arange(grid.parameter_count).double()
    for level, scale in enumerate(grid.levels.scales.tolist()):
        vertices = network.get_vertex_indices(level)
        points = (torch.tensor(list(product(*vertices))).double() - 0.5) / scale
        rows = encode_points(grid, row_indices, points)[:, level].round().long()
        assert (
            collisions.compute_table_rows(grid, level, vertices).ravel().tolist() == rows.tolist()
        )
        row_counts, result = rows.bincount(), collisions.count_collisions(network, level)
        assert (result.colliding, result.most_in_a_row) == (
            (row_counts[rows] > 1).sum(),
            row_counts.max(),
        )


def test_lower_bandwidth_only_removes_frequencies():
    wide, narrow = (
        b * np.fft.rfft(generate_fourier_signal(1, b, 257).values[:-1, 0]) for b in (30, 10)
    )
    np.testing.assert_allclose(narrow, wide * (np.arange(129) <= 10), atol=1e-3)


@pytest.mark.parametrize(
    ("cell_count", "settings"),
    [(25, {}), (7, {"ordered": True}), (3, {"frozen": (0, 0.3, 0.3, 1)})],
)
def test_solver_gradient_matches_autograd(cell_count, settings):
    signal = generate_fourier_signal(0, 10, 1001)
    family, task = PaperModel(signal.domain, **settings), ImageObjective(signal, standardize=True)
    field = family.build_seeded_field(cell_count, seed=0)
    solver = task.create_solver(family, [field], family.get_fast_schedule())
    solver.run_steps(0)
    loss = sum(task.iterate_losses(field))
    loss.backward()
    assert solver.compute_gradient(0) == pytest.approx(loss.item(), rel=1e-4)
    for weights, gradient in zip(field.parameters(), solver.model_states[0].gradients, strict=True):
        expected = torch.zeros_like(weights) if weights.grad is None else weights.grad
        np.testing.assert_allclose(gradient, expected, atol=2e-3 * expected.abs().max().item())


def test_frozen_grid_is_unchanged_by_training(tmp_path):
    signal = generate_two_part_signal(2, 6, 500)
    family = PaperModel(signal.domain, frozen=(0, 0.25, 1))
    (fit,) = ExperimentRunner(tmp_path, seeds=[0]).fit_models(signal, family, 2, step_count=300)
    assert fit.error < 0.1
    assert fit.grid.flatten().tolist() == [0, 0.25, 1]
    np.testing.assert_allclose(
        fit.network.compute_breakpoints(), breakpoints(fit.grid, fit.field.mlp)
    )
    assert replace(family, frozen=None).count_parameters(2) == sum(
        weights.numel() for weights in fit.field.parameters()
    )


@pytest.mark.parametrize(
    ("mean_flips", "expected"),
    [
        (20, [True] * 5),
        (18, [True, False, False, True, True]),
        (11, [False, False, False, True, False]),
    ],
)
def test_flip_claims_depend_on_measurements(mean_flips, expected):
    constants = {"table_rows": 32, "table_flips": 20, "signal_turns": 15}
    records = [
        SimpleNamespace(
            model=model, signal=signal, bandwidth=bandwidth, flips=flips + noise, **constants
        )
        for model, signal, noise in product(("random", "ordered"), range(3), (-1, 0, 1))
        for bandwidth, flips in [(10, 12), (20, mean_flips), (30, mean_flips)]
    ]
    independent = [SimpleNamespace(flips=mean_flips)] * 3
    assert [claim.holds for claim in evaluate_flip_claims(records, independent)] == expected


@pytest.mark.parametrize(("slope", "holds"), [(5, False), (-0.001, True)])
def test_midpoint_claims_depend_on_measurements(slope, holds):
    records = [
        SimpleNamespace(
            left_share=0.2, midpoint=midpoint, error=1 + slope * abs(midpoint - 0.2) + noise
        )
        for midpoint, noise in product((0.2, 0.5, 0.8), (0, 0.05, 0.1))
    ]
    assert [claim.holds for claim in evaluate_midpoint_claims(records)] == [holds, holds]


def test_second_run_reuses_stored_fit(tmp_path):
    signal, runner = generate_fourier_signal(0, 3, 100), ExperimentRunner(tmp_path, seeds=[0])
    (first,) = runner.fit_models(signal, PaperModel(signal.domain), 5, step_count=5)
    (stored,) = tmp_path.glob("*/fits/*")
    modification_time = stored.stat().st_mtime_ns
    (other,) = runner.fit_models(signal, PaperModel(signal.domain), 5, step_count=6)
    (repeated,) = runner.fit_models(signal, PaperModel(signal.domain), 5, step_count=5)
    assert stored.stat().st_mtime_ns == modification_time
    assert first.error == repeated.error != other.error
