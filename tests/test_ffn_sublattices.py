"""FFN on large signals: periodic frequencies, and training and rendering by FFTs."""

import numpy as np
import pytest
import torch

import fieldbound
from fieldbound.data.load import load_signal
from fieldbound.data.signal import Domain
from fieldbound.estimation import ffn_frequencies
from fieldbound.estimation.periodogram import estimate_missing_norm
from fieldbound.models.base import make_grid_coordinates
from fieldbound.models.ffn import sublattice_solver, transform
from fieldbound.models.ffn.family import FFN

DOMAINS = [Domain((700,), 2), Domain((33, 47)), Domain((300, 2), 3), Domain((9, 14, 11), 2)]


@pytest.fixture
def use_small_sublattices(monkeypatch):
    monkeypatch.setattr(ffn_frequencies, "MAX_APERIODIC_POINT_COUNT", 0)
    monkeypatch.setattr(ffn_frequencies, "MIN_SUBLATTICE_POINT_COUNT", 0)
    monkeypatch.setattr(ffn_frequencies, "POINTS_PER_FREQUENCY", 2)
    monkeypatch.setattr(transform, "CHUNK_VALUE_COUNT", 1)


def generate_target(domain):
    generator = torch.Generator().manual_seed(1)
    return torch.randn(*domain.shape, domain.channel_count, generator=generator)


def evaluate_all_points(field):
    points = make_grid_coordinates(field.domain.shape, torch.device("cpu"))
    return field(points).view(*field.domain.shape, -1)


def compute_gradients(field, values):
    loss = (values - generate_target(field.domain)).square().sum() / 2
    return torch.autograd.grad(loss, [*field.parameters()])


def assert_gradients_close(actual, expected):
    for actual_part, expected_part in zip(actual, expected, strict=True):
        assert (actual_part - expected_part).norm() < 2e-3 * expected_part.norm()


@pytest.mark.usefixtures("use_small_sublattices")
@pytest.mark.parametrize("domain", DOMAINS)
def test_rendering_matches_definition_in_values_and_gradients(domain):
    field = FFN(domain).build_seeded_field(5, seed=0)
    assert field.transform.lattice.offset_count > 1
    actual, expected = field.render(), evaluate_all_points(field)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    assert_gradients_close(compute_gradients(field, actual), compute_gradients(field, expected))


@pytest.mark.usefixtures("use_small_sublattices")
@pytest.mark.parametrize("is_accelerator", [False, True])
@pytest.mark.parametrize("domain", DOMAINS)
def test_sublattice_gradients_sum_to_autograd_gradient(domain, is_accelerator, monkeypatch):
    for module in (transform, sublattice_solver):
        monkeypatch.setattr(module, "is_accelerator", lambda _: is_accelerator)
    family = FFN(domain)
    fields = [family.build_seeded_field(width, seed=0) for width in (1, 4, 6)]
    with torch.no_grad():
        solver = family.create_solver(fields, generate_target(domain), family.get_fast_schedule())
        totals = [torch.zeros_like(weight) for weight in solver.weights]
        for offset_indices in solver.orders:
            solver.compute_gradients(offset_indices)
            totals = [total + part for total, part in zip(totals, solver.gradients, strict=True)]
    weights, biases, output_weights, output_biases = zip(
        *(compute_gradients(field, evaluate_all_points(field)) for field in fields), strict=True
    )
    expected = [*map(torch.cat, (weights, biases)), torch.block_diag(*output_weights)]
    assert_gradients_close(totals, [*expected, torch.cat(output_biases)])


@pytest.mark.parametrize("shape", [(512, 384), (130, 40, 20), (40_000,), (2, 9000)])
def test_frequencies_are_distinct_and_include_the_lowest(shape):
    family = FFN(Domain(shape))
    harmonics = torch.from_numpy(ffn_frequencies.draw_harmonics(family.lattice)).T
    periods = torch.tensor(family.lattice.periods)
    pairs = {frozenset(tuple((s * h % periods).tolist()) for s in (1, -1)) for h in harmonics}
    assert len(pairs) == family.frequency_count
    longest_axis = torch.eye(len(shape), dtype=torch.int64)[np.argmax(shape)]
    for multiple in (1, 2, 3):
        assert any(tuple((multiple * longest_axis).tolist()) in pair for pair in pairs)


def test_volume_of_the_papers_size_keeps_its_sigma():
    assert FFN(Domain((64, 64, 64))).frequencies.std(1).tolist() == pytest.approx([5] * 3, rel=0.1)


def test_saved_model_with_other_frequencies_renders_with_its_own(monkeypatch):
    domain = Domain((130, 130))
    field, reloaded = (FFN(domain).build_seeded_field(3, seed) for seed in (0, 1))
    reloaded.load_state_dict(field.state_dict())
    assert reloaded.transform is not None
    monkeypatch.setattr(ffn_frequencies, "MAX_APERIODIC_POINT_COUNT", domain.point_count)
    aperiodic = FFN(domain).build_seeded_field(3, seed=2)
    field.load_state_dict(aperiodic.state_dict())
    torch.testing.assert_close(field.render(), evaluate_all_points(aperiodic), atol=1e-4, rtol=0)


@pytest.mark.usefixtures("skip_figures")
def test_fit_is_as_accurate_as_on_random_minibatches(monkeypatch, tmp_path):
    values = load_signal("picture", 132).values[..., 0]

    def fit_error(name, step_count):
        keys = {"size": 6, "restarts": 1, "recipe": fieldbound.Recipe(steps=step_count)}
        (rung,) = fieldbound.train(values, "ffn", out=tmp_path / name, **keys).rungs
        decoded = fieldbound.decode(tmp_path / name / rung["model"])
        assert np.linalg.norm(decoded - values) == pytest.approx(rung["actual"], rel=1e-3)
        return rung["actual"]

    sublattice_error = fit_error("sublattices", 200)
    monkeypatch.setattr(ffn_frequencies, "MAX_APERIODIC_POINT_COUNT", values.size)
    assert sublattice_error < 1.02 * fit_error("dense", 600)


@pytest.mark.usefixtures("skip_figures")
def test_interval_includes_noise_that_no_rung_fits(tmp_path):
    values = load_signal("picture", 132).values[..., 0]
    values = values + values.std() * np.random.default_rng(0).standard_normal(values.shape)
    keys = {"size": [2, 6], "restarts": 2, "recipe": fieldbound.Recipe(steps=500)}
    smaller, _ = fieldbound.train(values, "ffn", out=tmp_path / "study", **keys).rungs
    assert smaller["estimate"]["tail_share"] > 0.6
    assert smaller["estimate"]["low"] < smaller["actual"] < smaller["estimate"]["high"]


def test_each_seed_has_its_own_order_of_sublattices_in_any_batch():
    family = FFN(Domain((300, 300)))

    def compute_orders(seeds):
        fields = [family.build_seeded_field(2, seed) for seed in seeds]
        target = generate_target(family.domain)
        with torch.no_grad():
            return family.create_solver(fields, target, family.get_fast_schedule()).orders.T

    (first, second), (alone,) = compute_orders([0, 1]), compute_orders([1])
    assert not torch.equal(first, second)
    assert torch.equal(second, alone)


def test_missing_norm_ignores_a_pattern_that_all_restarts_fit():
    domain, rng = Domain((160, 160)), np.random.default_rng(0)
    restarts = rng.standard_normal((3, *domain.shape, 1)) + rng.standard_normal((*domain.shape, 1))
    stripes = 3 * rng.standard_normal((160, 1, 1))
    plain, striped = (
        estimate_missing_norm(outputs, outputs.mean(0), domain.point_count / 3)
        for outputs in (restarts, restarts + stripes)
    )
    assert striped == pytest.approx(plain, rel=0.05)
