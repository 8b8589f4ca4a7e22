"""SIREN and WIRE: their definitions, and both solvers against autograd."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from test_batched_steps import OperationRecorder
from torch.nn.utils import parameters_to_vector

import fieldbound
from fieldbound.data.load import load_signal
from fieldbound.data.signal import Domain
from fieldbound.models.base import compute_coordinates
from fieldbound.models.mlp.family import Siren, Wire
from fieldbound.models.mlp.solver import CompiledMLPSolver, PaddedMLPSolver

pytestmark = pytest.mark.usefixtures("skip_figures")

DOMAIN = Domain((15, 15), 2)
POINTS = torch.rand(20, 2, generator=torch.Generator().manual_seed(0))
TARGET = 0.15 * torch.randn(15, 15, 2, generator=torch.Generator().manual_seed(1))


def test_siren_follows_the_paper():
    field = Siren(DOMAIN, omega=30).build_seeded_field(64, seed=0)
    values = 2 * POINTS - 1
    for layer in (field.first, *field.hidden):
        values = torch.sin(30 * layer(values))
    torch.testing.assert_close(field(POINTS), field.output(values))
    limits = [layer.weight.abs().max().item() for layer in (field.first, *field.hidden)]
    assert limits == pytest.approx([1 / 2, *[np.sqrt(6 / 64) / 30] * 3], rel=0.05)


def test_wire_equals_the_complex_gabor_network():
    field = Wire(DOMAIN, 5, 2, 3, 1.5).build_seeded_field(6, seed=0)
    z = field.first(2 * POINTS - 1)
    values = torch.exp(5j * z - (2 * z).abs() ** 2)
    for weight, bias in zip(field.hidden_weight, field.hidden_bias, strict=True):
        z = values @ torch.complex(*weight).T + torch.complex(*bias)
        values = torch.exp(3j * z - (1.5 * z).abs() ** 2)
    expected = (values @ torch.complex(*field.output["weight"].unbind(1)).T).real
    torch.testing.assert_close(field(POINTS), expected + field.output["bias"])


def create_solver(solver_type, family, sizes):
    schedule = replace(family.get_fast_schedule(), step_count=4, batch_size=150)
    fields = [family.build_seeded_field(size, seed=0) for size in sizes]
    counts = map(family.count_parameters, sizes)
    factors = [torch.linspace(0.5, 2, count) for count in counts]
    return fields, factors, solver_type(fields, TARGET, schedule, factors)


@pytest.mark.parametrize("solver_type", [CompiledMLPSolver, PaddedMLPSolver])
@pytest.mark.parametrize("family", [Siren(DOMAIN), Wire(DOMAIN)], ids=["siren", "wire"])
def test_solver_matches_adam_on_each_model_alone(family, solver_type):
    sizes = (3, 7)
    fields, all_factors, solver = create_solver(solver_type, family, sizes)
    with torch.no_grad():
        solver.run_steps(0)
    schedule = solver.schedule
    for size, field, factors in zip(sizes, fields, all_factors, strict=True):
        expected = family.build_seeded_field(size, seed=0)
        adam = schedule.create_optimizer(expected.parameters())
        for step, batch in enumerate(schedule.sample_batches(0, DOMAIN.point_count)):
            before = parameters_to_vector(expected.parameters()).detach()
            values = expected(compute_coordinates(batch, DOMAIN.shape))
            adam.zero_grad()
            (values - TARGET.flatten(0, 1)[batch]).square().sum().backward()
            adam.param_groups[0]["lr"] = schedule.get_learning_rate(step)
            adam.step()
            after = parameters_to_vector(expected.parameters()).detach()
            torch.nn.utils.vector_to_parameters(before.lerp(after, factors), expected.parameters())
        torch.testing.assert_close(field.render(), expected.render(), atol=2e-4, rtol=0)
        assert not torch.allclose(field.render(), family.build_seeded_field(size, 0).render())


def test_padded_solver_has_a_constant_operation_count():
    counts = []
    for sizes in ([2, 3], [2, 3, 4, 5, 6, 7]):
        *_, solver = create_solver(PaddedMLPSolver, Wire(DOMAIN), sizes)
        with OperationRecorder() as recorder:
            solver.run_steps(0)
        counts.append(len(recorder.operations))
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize("arch", ["siren", "wire", "splats"])
def test_family_fits_and_decodes_a_color_image(arch):
    image = load_signal("picture", 16).values * [1, 0.9, 0.5]
    keys = {"axes": "yxc", "recipe": fieldbound.Recipe(steps=300), "out": "study"}
    study = fieldbound.train(image, arch, ratio=0.5, restarts=1, **keys)
    (rung,) = study.rungs
    assert rung["actual"] < 0.5 * np.linalg.norm(image - image.mean((0, 1)))
    decoded = fieldbound.decode(f"study/{rung['model']}")
    np.testing.assert_allclose(decoded, study.array("prediction", arch, rung["size"]), atol=1e-5)
    # Every third sample of a three times finer grid is an original one.
    enlarged = fieldbound.decode(f"study/{rung['model']}", resolution=48)
    np.testing.assert_allclose(enlarged[1::3, 1::3], decoded, atol=1e-3)


@pytest.mark.parametrize("value", [0, -1.0, "high", float("inf"), None])
def test_invalid_frequency_is_rejected(value):
    with pytest.raises(fieldbound.InputError, match=r"arch\.hidden_omega must be a positive"):
        Wire(DOMAIN, hidden_omega=value)
