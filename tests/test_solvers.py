"""Exact solvers against known optima, hand-written gradients against autograd, and batching."""

import numpy as np
import pytest
import torch

from fieldbound.config import Recipe
from fieldbound.data.load import load_signal
from fieldbound.data.signal import Domain
from fieldbound.models.base import make_grid_coordinates
from fieldbound.models.batched_solvers import MinibatchSolver
from fieldbound.models.ffn.family import FFN
from fieldbound.models.gaplanes.family import GAPlanes
from fieldbound.models.grid.family import Grid
from fieldbound.models.ngp.family import NGP
from fieldbound.models.ngp.kernels import apply_adam_step
from fieldbound.models.ngp.solver import CompiledNGPState, find_update_segments
from fieldbound.models.schedule import Schedule
from fieldbound.training.config import RunSpec, resolve_training_config
from fieldbound.training.direct import DirectFitModule
from fieldbound.training.trainer import fit_module

CPU = torch.device("cpu")
DOMAINS = [Domain((23,), 2), Domain((12, 9)), Domain((10, 13), 3), Domain((6, 7, 5), 2)]


def generate_noise(domain):
    return torch.randn(
        *domain.shape, domain.channel_count, generator=torch.Generator().manual_seed(1)
    )


@torch.no_grad()
def run_solver(family, size, target):
    field = family.build_seeded_field(size, seed=0)
    solver = family.create_solver([field], target, family.get_fast_schedule())
    for group_index in range(solver.step_group_count):
        solver.run_steps(group_index)
    return field


@pytest.mark.parametrize("interpolation", ["sinc", "linear"])
@pytest.mark.parametrize("domain", DOMAINS)
@pytest.mark.parametrize("size", [1, 4, 5])
def test_grid_is_least_squares_optimum(domain, interpolation, size):
    target = generate_noise(domain)
    grid = run_solver(Grid(domain, interpolation), size, target)
    (gradient,) = torch.autograd.grad((grid.render() - target).square().sum(), grid.values)
    assert gradient.abs().max() < 1e-3  # the problem is convex


@pytest.mark.parametrize("family_factory", [Grid, GAPlanes])
@pytest.mark.parametrize("domain", DOMAINS)
def test_d_star_matches_any_signal(family_factory, domain):
    family, target = family_factory(domain), generate_noise(domain)
    assert (
        run_solver(family, family.exact_size, target).render() - target
    ).norm() < 1e-3 * target.norm()


def test_svd_solver_error_lies_between_eckart_young_errors():
    target = generate_noise(Domain((20, 30)))
    error = (run_solver(GAPlanes(Domain((20, 30))), 5, target).render() - target).norm()
    values = torch.linalg.svdvals(target[..., 0])
    # The coarse plane has rank two.
    assert values[7:].norm() <= error <= values[5:].norm()


@pytest.mark.parametrize("domain", [Domain((20, 30), 3), Domain((12, 14, 10))])
def test_alternating_least_squares_recovers_model_of_same_size(domain):
    family = GAPlanes(domain)
    true_model = family.build_seeded_field(2, seed=5)
    if domain.axis_count == 3:  # The solver leaves the product of all three lines at zero.
        true_model.decoder.weight.data[:, :2] = 0
    target = true_model.render().detach()
    error = (run_solver(family, 2, target).render() - target).norm()
    assert error < 0.02 * (target - target.mean(tuple(range(domain.axis_count)))).norm()


@pytest.mark.parametrize("domain", [Domain((20, 30), 3), Domain((12, 14, 10), 2)])
def test_large_signal_path_of_least_squares_is_as_accurate(monkeypatch, domain):
    family, target = GAPlanes(domain), generate_noise(domain)
    expected = (run_solver(family, 3, target).render() - target).norm()
    monkeypatch.setattr(
        "fieldbound.models.gaplanes.als_solver.LARGE_SAMPLE_COUNT", target.numel() - 1
    )
    assert (run_solver(family, 3, target).render() - target).norm() < 1.02 * expected
    # An exact fit switches from float32 to float64.
    exact = run_solver(family, family.exact_size, target)
    assert (exact.render() - target).norm() < 1e-4 * target.norm()


def compute_autograd_gradients(field, target):
    return torch.autograd.grad((field.render() - target).square().sum() / 2, [*field.parameters()])


@pytest.mark.parametrize("domain", DOMAINS)
def test_compiled_ngp_gradient_matches_autograd(domain):
    field, target = NGP(domain).build_seeded_field(5, seed=0), generate_noise(domain)
    torch.nn.init.normal_(field.encoding.table)
    model = CompiledNGPState(field)
    points = make_grid_coordinates(domain.shape, CPU) * field.extent
    # Without momentum or a learning rate, a step only copies the gradient to the first moment.
    schedule = Schedule(1, 0.0, betas=(0.0, 0.5))
    model.run_steps(schedule, range(1), points[None].numpy(), target.flatten(0, -2)[None].numpy())
    expected = torch.cat([part.flatten() for part in compute_autograd_gradients(field, target)])
    np.testing.assert_allclose(model.state[2], expected, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("domain", DOMAINS)
def test_batched_ffn_gradient_matches_autograd(domain):
    family, target = FFN(domain), generate_noise(domain)
    fields = [family.build_seeded_field(width, seed=0) for width in (3, 5)]
    with torch.no_grad():
        solver = family.create_solver(fields, target, family.get_fast_schedule())
        _, actual = solver.compute_gradients(solver.features, solver.target)
    layers = zip(*(compute_autograd_gradients(field, target) for field in fields), strict=True)
    for gradient, parts, is_block_diagonal in zip(
        actual, layers, [False, False, True, False], strict=True
    ):
        expected = torch.block_diag(*parts) if is_block_diagonal else torch.cat(parts)
        torch.testing.assert_close(gradient, expected, atol=1e-4, rtol=1e-4)


def test_compiled_adam_matches_torch():
    schedule = Schedule.create_minibatch(20, 0.1, 1, warm_up=0.1, weight_decay=0.05)
    gradients = generate_noise(Domain((20,), 7))
    weights, state = torch.ones(7), np.zeros((4, 7), np.float32)
    state[0], adam = 1, schedule.create_optimizer([weights])
    for step, gradient in enumerate(gradients):
        weights.grad = state[1] = gradient
        adam.step()
        apply_adam_step(state, step, 0.1, schedule.betas, schedule.eps, schedule.weight_decay)
    np.testing.assert_allclose(state[0], weights, atol=1e-5)


@pytest.mark.parametrize(("size", "step_count", "tolerance"), [(1, 5, 1e-3), (16, 203, 0.05)])
def test_compiled_ngp_training_matches_torch(monkeypatch, size, step_count, tolerance):
    # Size 1 ends inside a block, and size 16 has levels that are not updated in every step.
    signal = load_signal("picture", 150)
    family, target = NGP(signal.domain), torch.from_numpy(signal.values)
    schedule = Schedule.create_minibatch(step_count, 0.01, 512, warm_up=0.1, weight_decay=0.005)
    periods = find_update_segments(family.build_hash_grid(size).levels, 512)[:, 2]
    assert (periods.max() > 1) == (size == 16)
    fields = [family.build_seeded_field(size, seed=0) for _ in range(2)]
    monkeypatch.setattr("fieldbound.models.ngp.hash_encoding.is_accelerator", lambda _: True)
    with torch.no_grad():
        for solver in (
            family.create_solver(fields[:1], target, schedule),
            MinibatchSolver(family.stack_fields(fields[1:]), schedule, target.flatten(0, -2)),
        ):
            for group_index in range(schedule.step_group_count):
                solver.run_steps(group_index)
        actual, expected = (float((field.render() - target).norm()) for field in fields)
    assert actual == pytest.approx(expected, rel=tolerance)


def fit_residuals(family_factory, runs, signal, recipe="fast", step_count=None):
    family = family_factory(signal.domain)
    config = resolve_training_config(Recipe(recipe, step_count), family)
    module = DirectFitModule(family, [RunSpec(*run) for run in runs], config, signal)
    fit_module(module, CPU, [])
    return [model.result.residual for model in module.iterate_trained_models()]


@pytest.mark.parametrize(
    ("family_factory", "data", "resolution"),
    [(FFN, "picture", 128), (NGP, "picture", 48), (GAPlanes, "spheres3d", 32)],
)
def test_batched_fit_matches_single_fit(family_factory, data, resolution):
    signal = load_signal(data, resolution)
    batched = fit_residuals(family_factory, [(4, 0), (7, 0), (7, 1)], signal)
    assert fit_residuals(family_factory, [(7, 1)], signal)[0] == pytest.approx(batched[2], rel=0.02)
    assert batched[1] != batched[2]


@pytest.mark.parametrize(
    ("family_factory", "size"), [(Grid, 12), (GAPlanes, 4), (NGP, 6), (FFN, 6)]
)
def test_fast_recipe_residual_at_most_paper_recipe_residual(family_factory, size):
    signal = load_signal("picture", 24)
    (fast,) = fit_residuals(family_factory, [(size, 0)], signal)
    (paper,) = fit_residuals(family_factory, [(size, 0)], signal, "paper", 1000)
    assert fast <= 1.02 * paper < np.linalg.norm(signal.values - signal.values.mean())
