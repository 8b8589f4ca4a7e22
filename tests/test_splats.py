"""Gaussian splats: both rasterizers against the definition."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from test_batched_steps import OperationRecorder

import fieldbound
from fieldbound.data.signal import Domain
from fieldbound.models.base import make_grid_coordinates
from fieldbound.models.splats.family import Splats
from fieldbound.models.splats.field import build_gaussians
from fieldbound.models.splats.rasterization import rasterize_images, rasterize_pairs

SHAPE = (13, 22)
FAMILY = Splats(Domain(SHAPE, 2))


def create_field(size):
    """Return Gaussians of many shapes, some of them outside the image."""
    field = FAMILY.build_seeded_field(size, seed=0)
    field.weights.data += torch.randn(size, 7, generator=torch.Generator().manual_seed(size))
    return field


def test_gaussian_has_the_covariance_of_its_cholesky_factor():
    field = FAMILY.build_seeded_field(1, seed=0)
    field.spacing, field.weights.data = 5.0, torch.tensor([[1, 2, 0, 1, 0, 1, -2.0]])
    factor, offsets = np.array([[2, 0], [1.5, 2]]), np.indices(SHAPE).T - [5, 10]
    squared_distances = np.square(offsets @ np.linalg.inv(factor).T).sum(-1).T
    weights = np.maximum(np.exp(-squared_distances / 2) - np.exp(-4.5), 0)
    np.testing.assert_allclose(field.render().detach(), weights[..., None] * [1, -2], atol=1e-5)


@pytest.mark.parametrize("is_compiled", [True, False])
def test_rasterizer_and_its_gradient_match_the_definition(is_compiled):
    fields, counts = [create_field(5), create_field(40)], [5, 40]
    gaussians = torch.cat([build_gaussians(field.weights, field.spacing) for field in fields])
    if is_compiled:
        images = rasterize_images(gaussians, counts, SHAPE)
    else:
        images = rasterize_pairs(gaussians, counts, *(torch.arange(float(n)) for n in SHAPE))
    points = make_grid_coordinates(SHAPE, torch.device("cpu"))
    expected = torch.stack([field(points).T.view(2, *SHAPE) for field in fields])
    torch.testing.assert_close(images, expected, atol=1e-4, rtol=0)
    weights = [field.weights for field in fields]
    gradients = (torch.autograd.grad(x.sin().sum(), weights) for x in (images, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_stack_evaluates_points_as_each_field_does():
    fields, points = [create_field(5), create_field(40)], torch.rand(9, 2)
    stack = FAMILY.stack_fields(fields)
    expected = torch.stack([field(points) for field in fields])
    torch.testing.assert_close(stack.evaluate_points(stack.weights, points), expected)


def test_diverged_gaussian_gives_nan():
    field = create_field(3)
    field.weights.data[1, 0] = torch.nan
    assert field.render().isnan().any()


def test_solver_keeps_models_independent_at_a_constant_operation_count():
    target = create_field(9).render().detach()
    schedule, outputs, counts = replace(FAMILY.get_fast_schedule(), step_count=3), [], []
    for sizes in ([6], [6, 3, 20]):
        fields = [FAMILY.build_seeded_field(size, seed=0) for size in sizes]
        solver = FAMILY.create_solver(fields, target, schedule)
        with OperationRecorder() as recorder:
            solver.run_steps(0)
        outputs.append(fields[0].render())
        counts.append(len(recorder.operations))
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=0)
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize("shape", [(30,), (6, 7, 8)])
def test_other_axis_counts_are_rejected(shape):
    with pytest.raises(fieldbound.InputError, match=f"2 spatial axes; got {len(shape)}"):
        fieldbound.train(np.random.default_rng(0).random(shape), "splats")
