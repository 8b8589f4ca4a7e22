"""Fields in inverse problems: the two stages, the stored simulation, and the error's parts."""

import os
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from safetensors.numpy import load_file
from skimage import data as sample_images
from skimage.transform import resize

import fieldbound
from fieldbound import ModuleFamily, Recipe
from fieldbound.data.signal import Layout, Signal
from fieldbound.inverse.bootstrap import BootstrapResult, estimate_errors
from fieldbound.inverse.fourier import compute_centered_fft, compute_frequency_radius
from fieldbound.inverse.operators.cartesian import CartesianSense
from fieldbound.inverse.operators.identity import MaskedIdentity
from fieldbound.inverse.reconstructors import SparseReconstructor
from fieldbound.inverse.simulation import Simulation
from fieldbound.models.registry import get_family_type
from fieldbound.storage.directory import StudyDirectory
from fieldbound.storage.fits import read_model
from fieldbound.tasks.linear_inverse import module, refinement
from fieldbound.tasks.linear_inverse.images import ImageMapping
from fieldbound.tasks.linear_inverse.objective import TrainingData
from fieldbound.training import checkpoint
from fieldbound.training.image_objective import ImageObjective

pytestmark = pytest.mark.usefixtures("skip_figures")

SIZE, NOISE_STD = 48, 0.02


@dataclass(frozen=True)
class Scan:
    truth: torch.Tensor
    operator: CartesianSense
    kspace: torch.Tensor
    directory: Path

    def train(self, out, **keys):
        """Train in a copy of the study that already holds the simulation."""
        if self.directory.exists() and not Path(out).exists():
            shutil.copytree(self.directory, out, ignore=shutil.ignore_patterns("fits"))
        keys = {"arch": "grid", "size": SIZE, "restarts": 1, "device": "cpu"} | keys
        mask, truth = self.operator.mask[0].numpy(), self.truth.numpy()
        return fieldbound.train(
            self.kspace[0].numpy(), task="mri", mask=mask, truth=truth, noise=NOISE_STD,
            progress=False, out=out, **keys,
        )  # fmt: skip


@pytest.fixture(scope="module")
def _scan(tmp_path_factory):
    generator = torch.Generator().manual_seed(0)
    truth = torch.tensor(resize(sample_images.shepp_logan_phantom(), (SIZE, SIZE))).cfloat()
    radius = torch.fft.fftshift(compute_frequency_radius(truth.shape))
    density = 0.02 / (radius**2 + 0.002) ** 0.8
    operator = CartesianSense(torch.rand(truth.shape, generator=generator) < density)
    kspace = operator(truth) + NOISE_STD * operator.sample_noise(generator)
    return Scan(truth, operator, kspace, tmp_path_factory.mktemp("scan") / "study")


@pytest.fixture
def scan(_scan, skip_figures):
    if not _scan.directory.exists():
        _scan.train(_scan.directory, size=2)
    return _scan


def get_step_count(study, size=SIZE, arch="grid"):
    return read_model(study.path / study.rung(arch, size)["model"])[0]["refinement_steps"]


def test_refinement_lowers_the_true_and_the_estimated_error_of_a_large_field(scan):
    image_only = scan.train("image", size=[12, SIZE], recipe=Recipe(objective="image"))
    refined = scan.train("refined", size=[12, SIZE])
    before, after = image_only.rung(size=SIZE), refined.rung(size=SIZE)
    assert get_step_count(image_only) == 0 < get_step_count(refined)
    assert after["actual"] < 0.99 * before["actual"]
    assert after["estimate"]["l2"] < refined.summary["scan"]["reconstruction_error"]
    assert after["estimate"]["low"] < after["actual"] < after["estimate"]["high"]
    decoded = fieldbound.decode(refined.path / after["model"])
    np.testing.assert_allclose(decoded, refined.array("prediction", size=SIZE), atol=1e-5)
    assert get_step_count(refined, size=12) == 0
    assert refined.rung(size=12)["estimate"] == image_only.rung(size=12)["estimate"]


def test_steps_that_raise_the_held_out_residual_are_not_taken(scan, monkeypatch):
    expected = scan.train("image", recipe=Recipe(objective="image")).array("prediction", size=SIZE)
    monkeypatch.setattr(refinement, "STEP_FRACTION", 10.0)
    study = scan.train("refined")
    assert get_step_count(study) == 0
    np.testing.assert_array_equal(study.array("prediction", size=SIZE), expected)


def test_validation_field_is_independent_of_the_held_out_measurements(scan):
    class Inspector(Callback):
        def on_train_start(self, trainer, model):
            self.data = model.validation.data
            self.reconstructor = model.bootstrap.reconstructor

    scan.train("study", size=4, trainer={"callbacks": [inspector := Inspector()]})
    data = inspector.data
    held_out = scan.operator.mask & ~data.operator.mask
    assert held_out.any()
    assert not data.measurements[held_out].any()
    expected = inspector.reconstructor(data.measurements, data.operator)
    torch.testing.assert_close(data.reconstruction, expected, atol=1e-3, rtol=0)


def test_parts_match_the_known_split(scan):
    study = scan.train("study", size=[24, 32, SIZE])
    directory = StudyDirectory(study.path)
    (values,) = directory.load_inputs(directory.read_manifest(), "signal")
    image = torch.view_as_complex(torch.from_numpy(values))
    spectrum, mask = compute_centered_fft(image - scan.truth, (-2, -1)), scan.operator.mask[0]
    unmeasured, noise = float(spectrum[~mask].norm()), float(spectrum[mask].norm())
    small, medium, large = (study.rung(size=size)["estimate"] for size in (24, 32, SIZE))
    for size, estimate in (24, small), (32, medium):
        model = np.sqrt(study.rung(size=size)["actual"] ** 2 - unmeasured**2 - noise**2)
        assert estimate["model"] == pytest.approx(model, rel=0.15)
        assert estimate["unmeasured"] == pytest.approx(unmeasured, rel=0.2)
        assert estimate["noise"] == pytest.approx(noise, rel=0.2)
    assert (small["unmeasured"], small["noise"]) == pytest.approx(
        (medium["unmeasured"], medium["noise"])
    )
    assert large["model"] == 0
    assert large["noise"] / small["noise"] == pytest.approx(
        large["unmeasured"] / small["unmeasured"]
    )
    assert large["noise"] < small["noise"]


def test_restored_simulation_gives_the_same_estimate(scan):
    result = estimate_errors(1e3 * scan.kspace, scan.operator, {})
    restored = BootstrapResult.from_arrays(result.to_arrays(), 1e3 * scan.kspace, scan.operator)
    expected, actual = (
        item.estimate_image_error(0.9 * item.image, {0: 0.9 * item.fold_images[0]})
        for item in (result, restored)
    )
    assert (actual.l2, actual.unmeasured_fraction) == (expected.l2, expected.unmeasured_fraction)
    assert torch.equal(actual.error_map, expected.error_map)
    assert (restored.noise, restored.reconstructor) == (result.noise, result.reconstructor)


def test_training_does_not_simulate_again(scan, monkeypatch):
    monkeypatch.delattr(Simulation, "_simulate_scans")
    assert scan.train("study", size=8).rung(size=8)["estimate"] is not None


def test_result_is_the_same_alone_and_in_a_batch(scan, monkeypatch):
    monkeypatch.setattr(module, "GROUP_COUNT", 2)
    keys = {"arch": "ngp", "recipe": Recipe(steps=600)}
    alone = scan.train("alone", size=11, seed=1, **keys)
    scan.train("batch", size=[3, 11], restarts=2, **keys)
    assert get_step_count(alone, 11, "ngp") > 0
    paths = list(Path("alone/fits").iterdir())
    for path in paths:
        expected, actual = (load_file(p) for p in (path, Path("batch/fits", path.name)))
        for name in ("prediction", "error_rms"):
            np.testing.assert_array_equal(actual[name], expected[name])
    assert paths


class Interrupter(Callback):
    """Sends SIGINT after `group_count` step groups, and appends those that ran to `groups`."""

    def __init__(self, group_count, groups):
        self._group_count, self._groups = group_count, groups

    def on_train_batch_start(self, trainer, model, group_index, _):
        if group_index == self._group_count:
            os.kill(os.getpid(), signal.SIGINT)
        elif group_index == model.completed_group_count:
            self._groups.append(group_index)


@dataclass(frozen=True)
class Table(ModuleFamily):
    """One value for each pixel, and a weight that the output does not use."""

    steps: int = 150
    rate: float = 0.03
    batch: int = SIZE**2
    name = "table"

    def module(self, size, axes, channels):
        return TableModule(size, channels)


class TableModule(torch.nn.Module):
    def __init__(self, size, channels):
        super().__init__()
        self.values = torch.nn.Parameter(torch.zeros(SIZE, SIZE, channels))
        self.unused = torch.nn.Parameter(torch.zeros(size))

    def forward(self, points):
        return self.values[(points * (SIZE - 1)).round().long().unbind(1)]


@pytest.mark.parametrize(
    ("keys", "group_count", "repeated_count"),
    [
        ({"arch": "gaplanes", "size": 40}, 3, 3),  # its solver has no checkpoint
        ({"arch": "gaplanes", "size": 40}, 11, 0),
        ({"arch": Table, "size": 1}, 1, 0),
        ({"arch": Table, "size": 1, "recipe": Recipe(sampler="dense")}, 3, 0),
        ({"arch": "ngp", "size": 11, "recipe": Recipe(steps=600)}, 7, 0),
        ({"arch": "ffn", "size": 8, "recipe": Recipe(steps=20)}, 2, 0),
    ],
)
def test_resumed_fit_matches_uninterrupted_fit(
    scan, monkeypatch, keys, group_count, repeated_count
):
    monkeypatch.setattr(checkpoint, "INTERVAL_SECONDS", 0)
    monkeypatch.setattr(module, "GROUP_COUNT", 2)
    monkeypatch.setattr(module, "MIN_IMPROVEMENT", -1.0)
    monkeypatch.setattr(module, "MAX_RELATIVE_DISTANCE", np.inf)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores SIGINT
    expected, groups = scan.train("expected", **keys), []
    with pytest.raises(KeyboardInterrupt):
        scan.train("resumed", trainer={"callbacks": [Interrupter(group_count, groups)]}, **keys)
    resumed = scan.train("resumed", trainer={"callbacks": [Interrupter(None, groups)]}, **keys)
    rung = {"arch": getattr(keys["arch"], "name", keys["arch"]), "size": keys["size"]}
    assert get_step_count(resumed, **rung) == 2 * refinement.STEPS_PER_GROUP
    assert len(groups) - len(set(groups)) == repeated_count
    np.testing.assert_array_equal(*(s.array("prediction", **rung) for s in (resumed, expected)))
    assert resumed.rung(**rung)["estimate"] == expected.rung(**rung)["estimate"]


def test_fit_that_ends_during_refinement_is_stopped(scan):
    assert scan.train("study", trainer={"max_steps": 2}).rung(size=SIZE)["status"] == "stopped"


def test_paper_recipe_minimizes_the_plain_measurement_loss(scan):
    study = scan.train("study", recipe=Recipe("paper", steps=100))
    rung, image = study.rung(size=SIZE), torch.from_numpy(study.array("prediction", size=SIZE))
    assert get_step_count(study) == 0
    misfit = float((scan.operator(image) - scan.kspace).norm())
    assert rung["residual"] == pytest.approx(misfit, rel=1e-2)
    assert misfit < 0.5 * float((scan.operator(scan.truth) - scan.kspace).norm())
    assert rung["estimate"]["l2"] == pytest.approx(rung["actual"], rel=0.15)


@pytest.mark.parametrize(
    ("shape", "channel_axis", "crop"),
    [((3, 10, 12), 0, None), ((6, 8, 10), None, None), ((10, 12), None, [(2, 8), (0, 12)])],
)
@pytest.mark.parametrize("arch", ["grid", "ffn"])
def test_gradient_matches_autograd_for_channels_volumes_and_crops(arch, shape, channel_axis, crop):
    generator = torch.Generator().manual_seed(0)
    image = 5 + 100 * torch.rand(shape, generator=generator)
    mask = torch.rand(shape, generator=generator) < 0.5
    operator = MaskedIdentity(shape, mask, channel_axis=channel_axis)
    layout = Layout(tuple(b - a for a, b in crop) if crop else shape, channel_axis)
    data = TrainingData(operator, operator(image), image, ImageMapping(layout, crop))
    objective = ImageObjective(Signal("", data.mapping.to_lattice(image), layout), True)
    reconstructor = SparseReconstructor(0.01, 100.0, 1.0, operator.spatial_shape, channel_axis)
    field = get_family_type(arch)(layout.domain).build_seeded_field(4, 0)
    values = field.render() * objective.scale + torch.tensor(objective.offset).float()
    composed = data.compose_image(values)
    misfit = (operator(composed) - data.measurements).square().sum()
    expected_loss = reconstructor.compute_loss(composed, misfit)
    expected = torch.autograd.grad(expected_loss, list(field.parameters()))
    loss = refinement.RegularizedLoss(data, reconstructor, objective)
    torch.testing.assert_close(loss.accumulate_gradients(field), expected_loss)
    torch.testing.assert_close([w.grad for w in field.parameters()], list(expected))
    torch.testing.assert_close(data.compose_image(torch.from_numpy(objective.signal.values)), image)
