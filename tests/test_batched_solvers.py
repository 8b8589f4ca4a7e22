"""The solvers of a GPU against those of a CPU. The former run on a CPU too, and on CUDA if any."""

import numpy as np
import pytest
import torch
from batched_modules import (
    ARCHS,
    OPERATORS,
    RADIANCE_ARCHS,
    RUNS,
    SHAPE,
    create_direct_module,
    create_measurement_module,
    create_problem,
    create_radiance_module,
)
from interruptions import run_interrupted_and_resumed
from torch.nn.utils import parameters_to_vector

from fieldbound.models import backends
from fieldbound.models.stacking import SequentialStack
from fieldbound.tasks.linear_inverse.batched import BatchedRefiner
from fieldbound.tasks.linear_inverse.refinement import RegularizedLoss, SequentialRefiner
from fieldbound.tasks.nerf.batched import RaySampler
from fieldbound.tasks.nerf.renderer import Rays


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def move_to_accelerator(request, monkeypatch):
    def move_module(module):
        monkeypatch.setattr(backends, "HOST_DEVICE_TYPES", {"cpu"} - {request.param})
        return module.to(request.param)

    return move_module


def flatten_weights(module):
    return parameters_to_vector(w.contiguous() for w in module.models.parameters()).detach().cpu()


def train_module(module):
    """Return the change of the weights in a whole fit."""
    initial_weights = flatten_weights(module)
    module.manual_backward = torch.Tensor.backward  # there is no Trainer
    module.on_fit_start()
    module.run_step_group(0, module.configure_optimizers())
    module.restore_best_weights()
    return flatten_weights(module) - initial_weights


def assert_vectors_match(actual, expected, tolerance):
    assert (actual.cpu() - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("shape", [(40,), SHAPE, (8, 5, 6)])
@pytest.mark.parametrize(
    ("arch", "recipe"), [("ngp", "fast"), *((arch, "paper") for arch in ARCHS)]
)
def test_direct_fit_matches_sequential_fit(move_to_accelerator, arch, recipe, shape):
    expected = train_module(create_direct_module(arch, shape=shape, recipe=recipe))
    module = move_to_accelerator(create_direct_module(arch, shape=shape, recipe=recipe))
    assert_vectors_match(train_module(module), expected, 0.01)
    assert hasattr(getattr(module.solver, "solver", module.solver), "stack")


@pytest.mark.parametrize("shape", [(40,), SHAPE, (8, 5, 6)])
def test_least_squares_matches_sequential_solver(monkeypatch, move_to_accelerator, shape):
    def render_fit(module):
        train_module(module)
        return torch.stack([field.render() for field in module.fields]).detach()

    monkeypatch.setattr("fieldbound.models.gaplanes.als_solver.TOLERANCE", -1)
    expected = render_fit(create_direct_module("gaplanes", shape=shape))
    module = move_to_accelerator(create_direct_module("gaplanes", shape=shape))
    assert_vectors_match(render_fit(module), expected, 1e-3)


def test_sequential_stack_matches_padded_stack(move_to_accelerator):
    module = move_to_accelerator(create_direct_module("ngp"))
    stacks = module.family.stack_fields(module.fields), SequentialStack(module.fields)
    torch.testing.assert_close(
        *(stack.compute_grid_gradient(module.objective.compute_stack_losses) for stack in stacks)
    )


@pytest.mark.parametrize("operator_name", OPERATORS)
def test_measurement_loss_matches_operator(move_to_accelerator, operator_name):
    reference, module = (create_measurement_module("grid", operator_name) for _ in range(2))
    losses = torch.stack([next(reference.objective.iterate_losses(f)) for f in reference.fields])
    gradient = parameters_to_vector(
        g.contiguous() for g in torch.autograd.grad(losses.sum(), [*reference.models.parameters()])
    )
    move_to_accelerator(module).on_fit_start()
    for actual, expected in zip(module.solver.compute_gradient(), (losses, gradient), strict=True):
        assert_vectors_match(actual, expected, 1e-4)


@pytest.mark.parametrize(("arch", "operator_name"), [("grid", "cartesian"), ("ngp", "ct")])
def test_refinement_matches_sequential_refinement(move_to_accelerator, arch, operator_name):
    def refine_fields(module, refiner):
        initial_weights = flatten_weights(module)
        losses = refiner.run_steps([0, 2, 3])
        refiner.revert_steps(2)
        losses += refiner.run_steps([3])
        assert [refiner.get_step_count(index) for index in range(4)] == [10, 0, 0, 20]
        return torch.tensor(losses), flatten_weights(module) - initial_weights

    data, reconstructor = create_problem(operator_name)
    reference, module = (create_measurement_module(arch, operator_name) for _ in range(2))
    loss = RegularizedLoss(data, reconstructor, reference.objective)
    expected = refine_fields(reference, SequentialRefiner(reference.fields, loss, 1.0))
    module = move_to_accelerator(module)
    refiner = BatchedRefiner(module.family, module.fields, data, reconstructor, module.objective, 1)
    losses, change = refine_fields(module, refiner)
    assert_vectors_match(losses, expected[0], 1e-3)
    assert_vectors_match(change, expected[1], 0.02)


def get_host_batches(solver):
    """Return each model's rays and colors in the solver's next step."""
    arrays = [
        t.cpu().contiguous().numpy() for t in solver.renderer.sampler.sample_rays(solver.step)
    ]
    return [(Rays(*model[:4]), model[4]) for model in zip(*arrays, strict=True)]


@pytest.mark.parametrize(
    ("arch", "recipe"), [("grid", "paper"), *((arch, "fast") for arch in RADIANCE_ARCHS[1:])]
)
def test_radiance_gradient_matches_ray_marching(monkeypatch, move_to_accelerator, arch, recipe):
    monkeypatch.setattr("fieldbound.tasks.nerf.batched.CAPACITY_FACTOR", 2)
    monkeypatch.setattr("fieldbound.models.grid.radiance.PAPER_TV_WEIGHT", 1e-2)
    monkeypatch.setattr("fieldbound.models.grid.stack.PAPER_TV_WEIGHT", 1e-2)
    reference, module = (create_radiance_module(arch, recipe=recipe) for _ in range(2))
    for models in (reference.models, module.models):
        generator = torch.Generator().manual_seed(0)
        for weight in models.parameters():
            weight.data += 0.1 * torch.randn(weight.shape, generator=generator)
    move_to_accelerator(module).on_fit_start()
    actual = module.solver.compute_gradient()
    pairs = zip(reference.fields, get_host_batches(module.solver), strict=True)
    losses = torch.stack([reference.objective.compute_loss(*pair) for pair in pairs])
    total = losses.sum() + sum(field.compute_penalty() for field in reference.fields)
    gradients = torch.autograd.grad(total, [*reference.models.parameters()])
    assert_vectors_match(actual[0], losses, 2e-3)
    assert_vectors_match(actual[1], parameters_to_vector(g.contiguous() for g in gradients), 0.01)


@pytest.mark.parametrize("arch", RADIANCE_ARCHS[1:])
def test_bfloat16_gradient_approximates_float32_gradient(monkeypatch, move_to_accelerator, arch):
    monkeypatch.setattr(backends, "has_fast_bfloat16", lambda _: True)
    module = move_to_accelerator(create_radiance_module(arch, RUNS[2:]))
    module.on_fit_start()
    expected = module.solver.compute_gradient()[1].cpu()
    module.solver.renderer.allows_bfloat16 = True
    gradient = module.solver.compute_gradient()[1].cpu()
    assert 1e-5 < (gradient - expected).norm() / expected.norm() < 0.1


def test_voxel_steps_match_fused_kernel(monkeypatch, move_to_accelerator):
    monkeypatch.setattr("fieldbound.tasks.nerf.batched.CAPACITY_FACTOR", 2)
    runs = [run._replace(size=3 * run.size) for run in RUNS]
    reference, module = (create_radiance_module("grid", runs) for _ in range(2))
    reference.on_fit_start()
    initial_weights = flatten_weights(reference)
    move_to_accelerator(module).on_fit_start()
    # The kernel's total variation reads neighbors that it has updated, so the steps must be small.
    module.solver.learning_rates /= 100
    for rate in module.solver.learning_rates.tolist():
        pairs = zip(reference.solver.solvers, get_host_batches(module.solver), strict=True)
        for solver, batch in pairs:
            solver.run_step(*batch, rate)
        module.solver.graphed_step()
    changes = (flatten_weights(trained) - initial_weights for trained in (module, reference))
    assert_vectors_match(*changes, 0.02)


def test_rays_beyond_capacity_are_left_out_of_loss(move_to_accelerator):
    module = move_to_accelerator(create_radiance_module("ngp", RUNS[:1]))
    module.on_fit_start()
    stack, renderer = module.solver.stack, module.solver.renderer
    rays = renderer.sampler.sample_rays(module.solver.step)
    renderer.slots = renderer.slots[:, : renderer.slots.shape[1] // 3].contiguous()
    squared_error, term_count = renderer.compute_squared_errors(stack, stack.weights, rays)
    ((host_rays, colors),), ray_count = get_host_batches(module.solver), int(term_count) // 3
    assert 0 < ray_count < len(colors)
    reference = create_radiance_module("ngp", RUNS[:1])
    batch = Rays(*(array[:ray_count] for array in host_rays)), colors[:ray_count]
    expected = reference.objective.compute_loss(reference.fields[0], batch).item()
    assert float(squared_error / term_count) == pytest.approx(expected, rel=2e-3)


@pytest.mark.usefixtures("skip_figures")
def test_resumed_fit_matches_uninterrupted_fit(run_command, monkeypatch):
    monkeypatch.setattr(backends, "HOST_DEVICE_TYPES", set())
    expected, resumed = run_interrupted_and_resumed(run_command, monkeypatch, ["arch=ngp"])
    assert [r["actual"] for r in resumed["rungs"]] == [r["actual"] for r in expected["rungs"]]


def test_sampled_rays_are_uniform_over_valid_pixels_and_depend_only_on_seed():
    masks = np.zeros((4, 32, 32), bool)
    masks[1:, 10:20:3, 12:18:2] = True
    views, step = create_radiance_module("grid", masks=masks).scene.views, torch.tensor([7])
    sampler = RaySampler(views, [0, 1], 3600, torch.device("cpu"))
    rays = sampler.sample_rays(step)
    origins, directions = map(torch.from_numpy, views.cameras.generate_rays(np.flatnonzero(masks)))
    distances, indices = (rays.directions[0, :, None] - directions).norm(dim=-1).min(1)
    assert distances.max() < 1e-5 and torch.equal(rays.origins[0], origins[indices])
    assert (indices.bincount() == 100).all()
    rgba = torch.from_numpy(views.images[masks])[indices] / 255
    expected = rgba[:, :3] * rgba[:, 3:] + rays.backgrounds[0] * (1 - rgba[:, 3:])
    torch.testing.assert_close(rays.colors[0], expected)
    jitters = torch.cat([rays.jitters, sampler.sample_rays(step + 1).jitters])
    assert (jitters.corrcoef() - torch.eye(4)).abs().max() < 0.06
    alone = RaySampler(views, [1], 3600, torch.device("cpu")).sample_rays(step)
    assert torch.equal(alone.directions[0], rays.directions[1])
