"""The theorems, on ladders built to have a given error curve."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from fieldbound.estimation import envelopes, theorems
from fieldbound.estimation.bound import compute_bound
from fieldbound.estimation.gap import compute_optimization_gap, has_plateaued
from fieldbound.estimation.ladder import BoundAssumptions, Rung, Unavailable
from fieldbound.estimation.predictor import compute_heatmap, compute_paper_estimate

EXACT_COUNT = 200
SEEDS = range(60)
norm = np.linalg.norm


def generate_convex_curve(rng):
    """Return e(d) for d = 0..d*: falling, convex, and zero at d*."""
    gains = np.sort(rng.random(EXACT_COUNT) ** rng.uniform(0.01, 8))
    return np.append(np.cumsum(gains)[::-1], 0)


def generate_outputs(errors, rng):
    """Return outputs with these norms. For a zero signal, aligned outputs are the worst case."""
    directions = rng.normal(size=6) + rng.choice([0, 0.01, 1]) * rng.normal(size=(len(errors), 6))
    return errors[:, None] * directions / norm(directions, axis=1, keepdims=True)


def sample_parameter_counts(rng, rung_count=4):
    return np.sort(rng.choice(EXACT_COUNT, rung_count, replace=False))


def compute_distances(outputs):
    return list(norm(np.diff(outputs, axis=0), axis=1))


@pytest.mark.parametrize("seed", SEEDS)
def test_theorems_1_and_5_hold_on_convex_curves(seed):
    rng = np.random.default_rng(seed)
    d = sample_parameter_counts(rng)
    errors = generate_convex_curve(rng)[d]
    distances = compute_distances(generate_outputs(errors, rng))
    assert (
        theorems.compute_theorem_1_bound(distances[0], d[1] - d[0], EXACT_COUNT - d[0])
        >= errors[0] - 1e-9
    )
    assert (
        theorems.compute_theorem_5_bound(distances, d[-1] - d[0], EXACT_COUNT - d[0])
        >= errors[0] - 1e-9
    )


def test_theorem_1_is_tight_on_a_straight_curve():
    assert theorems.compute_theorem_1_bound(
        0.5 * 30, added_count=30, remaining_count=170
    ) == pytest.approx(0.5 * 170)


@pytest.mark.parametrize("seed", SEEDS)
def test_theorem_2_holds_for_suboptimal_models(seed):
    rng = np.random.default_rng(seed)
    d = sample_parameter_counts(rng)
    optimal = generate_outputs(generate_convex_curve(rng)[d], rng)
    # The worst case: training moves every size to the same output, so that all distances vanish.
    eta = (1.5 * optimal[0] - optimal) if seed % 2 else rng.normal(size=optimal.shape)
    trained = optimal + eta
    limit = theorems.compute_theorem_2_bound(
        compute_distances(trained),
        compute_distances(eta),
        norm(eta[0]),
        d[-1] - d[0],
        EXACT_COUNT - d[0],
    )
    assert limit >= norm(trained[0]) - 1e-9


@pytest.mark.parametrize("seed", SEEDS)
def test_remark_1_holds_where_only_the_squared_error_is_convex(seed):
    rng = np.random.default_rng(seed)
    d = sample_parameter_counts(rng)
    errors = np.sqrt(generate_convex_curve(rng))[d]
    distances = compute_distances(generate_outputs(errors, rng))
    assert (
        theorems.compute_remark_1_bound(distances, [], 0, d[-1] - d[0], EXACT_COUNT - d[0])
        >= errors[0] - 1e-9
    )


def test_remark_1_needs_its_factor_of_two():
    error, gap = np.sqrt(EXACT_COUNT), np.sqrt(EXACT_COUNT) - np.sqrt(EXACT_COUNT - 1)
    assert theorems.compute_theorem_1_bound(gap, 1, EXACT_COUNT) < 0.51 * error
    assert error <= theorems.compute_remark_1_bound([gap], [], 0, 1, EXACT_COUNT) < 1.01 * error


@pytest.mark.parametrize("seed", SEEDS)
def test_theorem_3_holds_on_a_staircase_between_envelopes(seed):
    rng = np.random.default_rng(seed)
    upper = generate_convex_curve(rng)
    lower = rng.uniform(0.2, 1) * upper
    curve = np.minimum.accumulate(rng.uniform(lower, upper))
    small, large = sample_parameter_counts(rng, 2)
    gap = curve[small] - curve[large]
    limit = theorems.compute_theorem_3_bound(
        gap, upper[small], lower[small], large - small, EXACT_COUNT - small
    )
    assert limit >= curve[small] - 1e-9


def test_envelopes_decay_at_their_stated_rates():
    assert envelopes.compute_ffn_upper_envelope(400, 3) / envelopes.compute_ffn_upper_envelope(
        100, 3
    ) == pytest.approx(0.5)
    assert envelopes.compute_ffn_lower_envelope(
        100**2, 1, 1
    ) / envelopes.compute_ffn_lower_envelope(100, 1, 1) == pytest.approx(1 / 800)
    assert (
        envelopes.compute_ngp_upper_envelope(64, 4, 2, 100)
        / envelopes.compute_ngp_upper_envelope(32, 4, 2, 100)
        == 0.25
    )
    assert envelopes.compute_ngp_lower_envelope(2, 1, 2, delta=9, exact_table_size=64) == 0.75
    assert envelopes.compute_ngp_lower_envelope(64, 1, 2, delta=9, exact_table_size=64) == 0


def test_optimization_gap_is_the_largest_pairwise_difference():
    restarts = [np.array([x, 0.0]) for x in (1, -2, 5, 0, 3)]
    assert norm(compute_optimization_gap(restarts)) == 7
    assert has_plateaued(restarts)
    assert not has_plateaued(restarts[:4])
    assert not has_plateaued([*restarts, np.array([9.0, 0])])


def build_ladder(errors, params=(10, 20, 30, 40), **fields):
    distances = [abs(a - b) for a, b in itertools.pairwise(errors)] + [0]
    return [
        Rung(d // 10, d, 1, gap, abs(e - errors[-1]), residuals=(e,), **fields)
        for d, e, gap in zip(params, errors, distances, strict=True)
    ]


ASSUMPTIONS = BoundAssumptions(exact_size=10, exact_params=100, paper_constant=2.0)


@pytest.mark.parametrize(
    ("errors", "contradicted"),
    [
        ([8, 4, 2, 1], []),
        ([8, 4, 3.9, 1], ["convexity"]),
        ([8, 4, 5, 1], ["monotonicity", "convexity"]),
    ],
)
def test_bound_lists_assumptions_that_residuals_violate(errors, contradicted):
    assert compute_bound(build_ladder(errors), ASSUMPTIONS).contradicted == contradicted


def test_nonzero_error_at_d_star_contradicts_a3():
    result = compute_bound(build_ladder([8, 4, 2, 1], params=(10, 20, 30, 100)), ASSUMPTIONS)
    assert "zero error at d*" in result.contradicted


def test_residual_can_invalidate_bound_but_never_sets_it():
    rungs = build_ladder([8, 4, 2, 1])
    without_residuals = [replace(rung, residuals=()) for rung in rungs]
    assert (
        compute_bound(rungs, ASSUMPTIONS).l2
        == compute_bound(without_residuals, ASSUMPTIONS).l2
        == 36
    )
    assert isinstance(
        compute_bound([replace(rungs[0], residuals=(37,)), *rungs[1:]], ASSUMPTIONS), Unavailable
    )


def test_paper_predictor_averages_undivided_distances():
    rungs = build_ladder([8, 4, 2, 1], optimization_gap=0.9, optimization_gap_distance=0.5)
    assert compute_paper_estimate(rungs, ASSUMPTIONS, window_size=2) == pytest.approx(
        2 * (3 + 0.5 + 0.9 / 9)
    )
    assert compute_heatmap(np.array([1.0, 0]), np.array([0.5, 2]), 2).tolist() == [1, 4]
