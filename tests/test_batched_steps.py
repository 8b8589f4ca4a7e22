"""A step on a GPU, recorded on torch's meta device, which has shapes but no values.

Reading a value from a meta tensor raises, so a step that runs there never waits for the device.
"""

import sys
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from batched_modules import (
    ARCHS,
    OPERATORS,
    RADIANCE_ARCHS,
    RUNS,
    create_direct_module,
    create_measurement_module,
    create_problem,
    create_radiance_module,
)
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fieldbound.tasks.linear_inverse.batched import BatchedRefiner
from fieldbound.training.config import RunSpec

LADDERS = (RUNS[1:3], RUNS)


class OperationRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations, self.host_operations = [], []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        outputs = operation(*args, **(kwargs or {}))
        if not operation.is_view:
            self.operations.append(operation)
            tensors = [t for t in tree_leaves((args, outputs)) if isinstance(t, torch.Tensor)]
            # A scalar on the host is passed as a kernel argument.
            if any(tensor.is_cpu and tensor.ndim for tensor in tensors):
                self.host_operations.append(operation)
        return outputs


class LiteralRecorder(TorchFunctionMode):
    """Records tensors that are made from Python lists, for which meta dispatches no copy."""

    def __init__(self, host_operations):
        super().__init__()
        self.host_operations = host_operations

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        if name in ("__getitem__", "__setitem__"):
            indices = args[1] if isinstance(args[1], tuple) else [args[1]]
            self.host_operations.extend(index for index in indices if isinstance(index, list))
        elif name in ("tensor", "new_tensor"):
            self.host_operations.append(function)
        return function(*args, **(kwargs or {}))


@pytest.fixture(autouse=True)
def _disable_autocast(monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # meta has none


def record_step(run_step):
    with OperationRecorder() as recorder, LiteralRecorder(recorder.host_operations):
        run_step()
    return recorder


def assert_steps_are_batched(steps):
    for run_step in steps:
        run_step()  # The first step may move constants.
    smaller, larger = map(record_step, steps)
    assert larger.host_operations == []
    assert 20 < len(smaller.operations) == len(larger.operations)


def create_solver(module):
    module.to("meta").on_fit_start()
    return getattr(module.solver, "solver", module.solver)  # a solver may wrap another


def test_recorder_detects_host_copies_and_reads():
    values = torch.ones(3, device="meta")
    assert record_step(lambda: torch.ones(3).to("meta")).host_operations
    assert record_step(lambda: values[[0, 1]]).host_operations
    with pytest.raises(RuntimeError, match="meta"):
        record_step(lambda: float(values.sum()))


@pytest.mark.parametrize(
    ("arch", "recipe"),
    [("ngp", "fast"), ("gaplanes", "fast"), *((arch, "paper") for arch in ARCHS)],
)
def test_direct_step_is_batched(arch, recipe):
    modules = [create_direct_module(arch, runs, recipe=recipe) for runs in LADDERS]
    assert_steps_are_batched([create_solver(module).run_step for module in modules])


@pytest.fixture
def allow_fused_adam(monkeypatch):
    monkeypatch.setattr(
        sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda *_: None
    )


@pytest.mark.usefixtures("allow_fused_adam")
def test_ffn_steps_are_batched(monkeypatch):
    def create_steps(runs):
        solver = create_solver(create_direct_module("ffn", runs))
        batches = solver.schedule.sample_batches(0, len(solver.target)).to("meta")
        monkeypatch.setattr(type(solver.schedule), "sample_batches", lambda *_: batches)
        return lambda: solver.run_steps(0)

    # A group uploads its minibatches and reads its losses once, which this test leaves out.
    monkeypatch.setattr(torch.Tensor, "tolist", lambda _: [])
    assert_steps_are_batched([create_steps(runs) for runs in LADDERS])


@pytest.mark.usefixtures("allow_fused_adam")
def test_ffn_sublattice_step_is_batched():
    ladders = ([RunSpec(width, 0) for width in widths] for widths in ((3, 5), (3, 5, 20, 40)))
    solvers = [create_solver(create_direct_module("ffn", runs, (140, 150))) for runs in ladders]
    steps = [partial(s.run_step, 0, s.orders[1].to(s.targets.device)) for s in solvers]
    assert_steps_are_batched(steps)


@pytest.mark.parametrize("operator_name", OPERATORS)
def test_measurement_step_is_batched(operator_name):
    modules = [create_measurement_module("grid", operator_name, runs) for runs in LADDERS]
    assert_steps_are_batched([create_solver(module).run_step for module in modules])


def test_refinement_step_is_batched():
    def create_step(runs):
        module = create_measurement_module("grid", "radial", runs).to("meta")
        refiner = BatchedRefiner(
            module.family, module.fields, *create_problem("radial"), module.objective, 1.0
        )
        is_active = torch.ones(len(runs), dtype=torch.bool, device="meta")
        return lambda: refiner.run_step(0, is_active)

    assert_steps_are_batched([create_step(runs) for runs in LADDERS])


@pytest.mark.parametrize(
    ("arch", "recipe"), [("grid", "paper"), *((arch, "fast") for arch in RADIANCE_ARCHS)]
)
def test_radiance_step_is_batched(arch, recipe):
    modules = [create_radiance_module(arch, runs, recipe) for runs in LADDERS]
    assert_steps_are_batched([create_solver(module).run_step for module in modules])
