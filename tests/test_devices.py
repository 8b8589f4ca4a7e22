"""The choice of a device, and the recovery from its failures, with a simulated GPU."""

import pytest
import torch

import fieldbound
from fieldbound.config import Recipe
from fieldbound.data.signal import Domain
from fieldbound.models import backends
from fieldbound.models.radiance.family import RadianceFamily
from fieldbound.models.registry import get_family_type
from fieldbound.study import batches, plan
from fieldbound.training.config import resolve_training_config
from fieldbound.training.devices import CPU, select_device

pytestmark = pytest.mark.usefixtures("skip_figures")
PHOTOGRAPH, THUMBNAIL = Domain((1500, 2000), 3), Domain((128, 128), 1)


@pytest.fixture
def select_automatic_device(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)

    def select_for_family(family, recipe="fast", backend="auto"):
        config = resolve_training_config(Recipe(recipe), family)
        return str(select_device("auto", backend, family, config))

    return select_for_family


@pytest.mark.parametrize(
    ("arch", "domain", "keys", "expected"),
    [
        ("ngp", THUMBNAIL, {}, "cpu"),
        ("ffn", THUMBNAIL, {}, "cpu"),
        ("grid", PHOTOGRAPH, {}, "cpu"),
        ("ngp", PHOTOGRAPH, {}, "cuda:1"),
        ("ffn", PHOTOGRAPH, {}, "cuda:1"),
        ("ngp", THUMBNAIL, {"recipe": "paper"}, "cuda:1"),
        ("ngp", THUMBNAIL, {"backend": "tiny-cuda-nn"}, "cuda:1"),
    ],
)
def test_auto_selects_gpu_for_long_fits(select_automatic_device, arch, domain, keys, expected):
    assert select_automatic_device(get_family_type(arch)(domain), **keys) == expected


def test_auto_selects_cpu_if_cuda_does_not_start(select_automatic_device, monkeypatch, caplog):
    def raise_driver_error():
        raise RuntimeError("the driver is too old")

    domain = Domain((400, 400, 400), 16)
    family = RadianceFamily(domain, get_family_type("grid")(domain))
    assert select_automatic_device(family) == "cuda:1"
    monkeypatch.setattr(torch.cuda, "current_device", raise_driver_error)
    assert select_automatic_device(family) == "cpu"
    assert "the driver is too old" in caplog.text


@pytest.fixture
def train_on_faulty_gpu(monkeypatch):
    """Return a function that trains on a GPU with room for two models, which fails at size 6."""
    fit_module, attempts = batches.fit_module, []

    def fit_or_fail(module, device, *arguments):
        sizes = [run.size for run in module.runs]
        attempts.append((device.type, sizes))
        if device != CPU and len(sizes) > 2:
            raise MemoryError("CUDA out of memory")
        if device != CPU and 6 in sizes:
            raise RuntimeError("CUDA error: unspecified launch failure")
        fit_module(module, CPU, *arguments)

    monkeypatch.setattr(batches, "fit_module", fit_or_fail)
    monkeypatch.setattr(plan, "select_device", lambda *_: torch.device("cuda"))
    monkeypatch.setattr(backends, "import_tiny_cuda_nn", lambda: None)
    keys = {"resolution": 16, "size": [4, 5, 6, 7], "restarts": 1, "recipe": Recipe(steps=5)}
    return lambda device: fieldbound.train(device=device, out="study", **keys), attempts


def test_failure_on_gpu_keeps_finished_fits_and_auto_continues_on_cpu(train_on_faulty_gpu, caplog):
    train, attempts = train_on_faulty_gpu
    with pytest.raises(RuntimeError, match="launch failure"):
        train("cuda")
    assert attempts == [("cuda", [4, 5, 6, 7]), ("cuda", [4, 5]), ("cuda", [6, 7])]
    assert [rung["status"] for rung in train("auto").rungs] == ["done"] * 4
    assert attempts[3:] == [("cuda", [6, 7]), ("cpu", [6, 7])]
    assert "continues on the CPU" in caplog.text
