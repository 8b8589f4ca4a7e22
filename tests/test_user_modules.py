"""A user's module with complex weights."""

import copy
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

import fieldbound
from fieldbound.config import Recipe
from fieldbound.data.load import load_signal
from fieldbound.data.signal import Domain
from fieldbound.models.custom import ModuleField, count_trainable_parameters
from fieldbound.training import checkpoint
from fieldbound.training.config import RunSpec, resolve_training_config
from fieldbound.training.direct import DirectFitModule
from fieldbound.training.trainer import fit_module

pytestmark = pytest.mark.usefixtures("skip_figures")

IMAGE = np.outer(np.sin(np.linspace(0, 3, 12)), np.linspace(0, 1, 10)).astype(np.float32)


class ComplexNetwork(nn.Module):
    def __init__(self, axes, width, channels):
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(1))  # Gives the complex weights odd offsets.
        self.first = nn.Linear(axes, width, dtype=torch.complex64)
        self.last = nn.Linear(width, channels, dtype=torch.complex64)
        self.tied_weight = self.first.weight
        self.register_buffer("phase", torch.tensor(0.6 + 0.8j))

    def forward(self, points):
        hidden = self.first(points * self.phase) - self.tied_weight.sum(1) / 2
        return self.bias + self.last(hidden.square()).real


@dataclass(frozen=True)
class ComplexFamily(fieldbound.ModuleFamily):
    steps: int = 200
    rate: float = 5e-2

    name = "complex"

    def module(self, size, axes, channels):
        return ComplexNetwork(axes, size, channels)


def test_complex_weight_counts_as_two_parameters():
    expected = 1 + 2 * (3 * 4 + 4 + 1)
    assert count_trainable_parameters(ComplexNetwork(2, 4, 1)) == expected
    assert ComplexFamily(Domain((12, 10))).count_parameters(4) == expected


def test_complex_gradients_match_unwrapped_module():
    module, points = ComplexNetwork(2, 4, 1), torch.linspace(0, 1, 12).view(6, 2)
    field = ModuleField(Domain((12, 10)), copy.deepcopy(module))
    for model in (module, field):
        model(points).square().sum().backward()
    for expected, actual in zip(module.parameters(), field.parameters(), strict=True):
        gradient = torch.view_as_complex(actual.grad) if expected.is_complex() else actual.grad
        torch.testing.assert_close(gradient, expected.grad)


@pytest.mark.parametrize("recipe", [Recipe(), Recipe("paper")])
def test_complex_module_trains_and_decodes(recipe):
    study = fieldbound.train(IMAGE, ComplexFamily, size=[4], restarts=1, recipe=recipe, out="study")
    rung = study.rungs[0]
    assert rung["residual"] < 0.5 * np.linalg.norm(IMAGE - IMAGE.mean())
    decoded = fieldbound.decode(study.path / rung["model"], family=ComplexFamily)
    np.testing.assert_allclose(decoded, np.load(study.path / rung["prediction"]), atol=1e-6)


def test_complex_module_resumes_from_checkpoint(tmp_path, monkeypatch):
    signal, path = load_signal(IMAGE), tmp_path / "checkpoint"

    def fit_prediction(callbacks, **options):
        family = ComplexFamily(signal.domain)
        config = resolve_training_config(Recipe(), family)
        module = DirectFitModule(family, [RunSpec(4, 0)], config, signal)
        fit_module(module, torch.device("cpu"), callbacks, **options)
        return next(module.iterate_trained_models()).result.prediction

    monkeypatch.setattr(checkpoint, "INTERVAL_SECONDS", 0)
    monkeypatch.setattr(checkpoint.CheckpointCallback, "on_fit_end", lambda *_: None)
    fit_prediction([checkpoint.CheckpointCallback(path)], max_steps=1)
    assert path.exists()
    np.testing.assert_array_equal(
        fit_prediction([checkpoint.CheckpointCallback(path)]), fit_prediction([])
    )


@dataclass(frozen=True)
class GroupedFamily(ComplexFamily):
    """Plain gradient descent on the bias, and a rate of zero for the other parameters."""

    steps: int = 20

    def create_optimizer(self, module, rate):
        others = [weight for name, weight in module.named_parameters() if name != "bias"]
        return [torch.optim.SGD([module.bias], lr=2 * rate), torch.optim.RMSprop(others, lr=0)]


def test_user_optimizers_follow_the_schedule_with_their_own_rates():
    signal, family = load_signal(IMAGE), GroupedFamily(Domain(IMAGE.shape))
    config = resolve_training_config(Recipe(), family)
    module = DirectFitModule(family, [RunSpec(3, 0), RunSpec(4, 1)], config, signal)
    initial = [field.render().detach() for field in module.fields]
    fit_module(module, torch.device("cpu"), [])
    # The target's mean is zero, and a step of gradient descent scales the output's mean.
    factor = np.prod([1 - 4 * config.schedule.get_learning_rate(step) for step in range(20)])
    for field, values in zip(module.fields, initial, strict=True):
        torch.testing.assert_close(field.render(), values - (1 - factor) * values.mean())


def test_fingerprint_covers_the_optimizer(monkeypatch):
    def compute_fingerprint(create_optimizer):
        monkeypatch.setattr(GroupedFamily, "create_optimizer", create_optimizer)
        return GroupedFamily(Domain((6, 6))).fingerprint

    hooks = [
        lambda _, module, rate: None,
        lambda _, module, rate: torch.optim.SGD(module.parameters(), rate),
        lambda _, module, rate: torch.optim.SGD(module.parameters(), rate, momentum=0.9),
    ]
    fingerprints = [compute_fingerprint(hook) for hook in hooks * 2]
    assert len(set(fingerprints)) == 3


def test_sparse_adam_trains_on_dense_gradients(monkeypatch):
    def create_optimizer(_, module, rate):
        return torch.optim.SparseAdam(module.parameters(), rate)

    monkeypatch.setattr(GroupedFamily, "create_optimizer", create_optimizer)
    family = GroupedFamily(Domain(IMAGE.shape))
    config = resolve_training_config(Recipe(), family)
    module = DirectFitModule(family, [RunSpec(3, 0)], config, load_signal(IMAGE))
    initial = module.fields[0].render().detach()
    fit_module(module, torch.device("cpu"), [])
    assert not torch.allclose(module.fields[0].render(), initial)


@pytest.mark.parametrize(
    ("create_optimizer", "message"),
    [
        (lambda module: torch.optim.SGD([module.bias]), "tied_weight in 0 groups"),
        (lambda module: torch.optim.LBFGS(module.parameters()), "LBFGS, whose step needs"),
        (lambda module: [{"params": module.parameters()}], "got an item of type dict"),
    ],
)
def test_invalid_optimizer_is_rejected(monkeypatch, create_optimizer, message):
    monkeypatch.setattr(GroupedFamily, "create_optimizer", lambda _, m, r: create_optimizer(m))
    with pytest.raises(fieldbound.InputError, match=message):
        fieldbound.train(IMAGE, GroupedFamily, size=2)
