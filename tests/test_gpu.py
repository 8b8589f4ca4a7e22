"""Every task and family on CUDA, with and without its libraries, against the CPU."""

import logging
from pathlib import Path

import numpy as np
import pytest
import torch
from interruptions import run_interrupted_and_resumed
from scenes import SCENE, create_random_scene, write_frames

import fieldbound
from fieldbound.cli.main import main
from fieldbound.models.backends import NERFACC, TINY_CUDA_NN, is_backend_used, use_backend

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("skip_figures", "cache_scene_inputs")]
CUDA = torch.device("cuda")
EXAMPLES = ("--config-dir", str(Path(__file__).parents[1] / "examples"))


@pytest.fixture
def backend(request):
    if request.param != "torch" and not is_backend_used(request.param, CUDA):
        pytest.skip(f"{request.param} is not installed")
    return request.param


@pytest.mark.parametrize("signal", [("resolution=64",), ("data=spheres3d", "resolution=26")])
@pytest.mark.parametrize(
    ("arch", "backend"),
    [*((arch, "torch") for arch in ("grid", "gaplanes", "ngp", "ffn")), ("ngp", TINY_CUDA_NN)],
    indirect=["backend"],
)
def test_gpu_fit_matches_cpu_fit_and_decodes_on_cpu(run_command, caplog, signal, arch, backend):
    ladder = (*signal, f"arch={arch}", "ratio=0.3", "restarts=3")
    (on_cpu,) = run_command("train", *ladder, "device=cpu", out="cpu")["rungs"]
    summary = run_command("train", *ladder, "device=cuda", f"backend={backend}")
    (rung,), backend_name = summary["rungs"], summary["families"][arch]["backend"]
    assert backend_name.startswith("cuda") and (TINY_CUDA_NN in backend_name) == (
        backend == TINY_CUDA_NN
    )
    assert rung["actual"] == pytest.approx(on_cpu["actual"], rel=0.1)
    assert arch in ("grid", "gaplanes") or rung["optimization_gap"] > 0
    decoded = fieldbound.decode(f"study/{rung['model']}")
    np.testing.assert_allclose(decoded, np.load(f"study/{rung['prediction']}"), atol=2e-4)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize(
    ("arch", "size", "backend"),
    [("ngp", 14, TINY_CUDA_NN), ("ffn", 256, "torch")],
    indirect=["backend"],
)
def test_error_falls_below_float16_rounding(run_command, arch, size, backend):
    ladder = ("resolution=16", f"arch={arch}", f"size={size}", "restarts=1", f"backend={backend}")
    (rung,) = run_command("train", *ladder, "device=cuda")["rungs"]
    values = np.load(f"study/{rung['prediction']}")
    assert rung["actual"] < 0.5 * np.linalg.norm(values - values.astype(np.float16))


@pytest.mark.parametrize(
    "arguments",
    [
        ("arch=grid,gaplanes,ngp,ffn", "recipe=paper", "resolution=24"),
        ("arch=grid,ngp", "task=mri", "resolution=48"),
        ("arch=grid", "task=mri", "resolution=32", "coils=4"),
        ("arch=grid", "task=mri", "resolution=32", "recipe=paper"),
        ("arch=grid", "task=ct", "resolution=16", "task.operator.size=16", *EXAMPLES),
        ("arch=grid,ngp", "task=ct", "resolution=32", "views=16"),
        ("arch=grid", "task=ct", "resolution=32", "views=16", "recipe=paper"),
        ("arch=siren", "resolution=24", *EXAMPLES),
    ],
)
def test_other_tasks_and_recipes_match_cpu(run_command, arguments):
    ladder = (*arguments, "size=8", "restarts=1", "recipe.steps=200")
    on_cpu, on_gpu = (
        run_command("train", *ladder, f"device={d}", out=d)["rungs"] for d in ("cpu", "cuda")
    )
    assert [r["actual"] for r in on_gpu] == pytest.approx([r["actual"] for r in on_cpu], rel=0.1)


@pytest.mark.parametrize("arch", ["ngp", "ffn"])
def test_resumed_fit_matches_uninterrupted_fit(run_command, monkeypatch, arch):
    expected, resumed = run_interrupted_and_resumed(
        run_command, monkeypatch, (f"arch={arch}", "device=cuda")
    )
    assert [r["actual"] for r in resumed["rungs"]] == pytest.approx(
        [r["actual"] for r in expected["rungs"]], rel=0.05
    )


@pytest.mark.parametrize("backend", ["torch", NERFACC], indirect=True)
def test_rendering_matches_cpu_values_and_gradients(backend):
    grid, renderer, rays, _ = create_random_scene()
    rays = rays._replace(jitters=np.random.default_rng(0).random(len(rays.jitters), np.float32))

    def render_with_gradient(device):
        colors = renderer.to(device)(grid.to(device), rays)
        (gradient,) = torch.autograd.grad(colors.square().sum(), grid.field.values)
        return colors.cpu(), gradient.cpu()

    with use_backend(backend, CUDA):
        torch.testing.assert_close(
            render_with_gradient("cpu"), render_with_gradient(CUDA), atol=1e-4, rtol=0
        )


@pytest.mark.parametrize("backend", ["torch", NERFACC], indirect=True)
@pytest.mark.parametrize(
    ("arch", "size"), [("grid", 24), ("gaplanes", 4), ("ngp", 10), ("ffn", 16)]
)
def test_radiance_field_matches_cpu_fit_and_decodes_on_cpu(run_command, arch, size, backend):
    write_frames("_train", SCENE.cameras, SCENE.images)
    write_frames("_test", SCENE.test_cameras, SCENE.test_images)
    ladder = ("task=nerf", "data=scene", f"arch={arch}", f"size={size}", "recipe.steps=200")
    (on_cpu,) = run_command("train", *ladder, "device=cpu")["rungs"]
    summary = run_command("train", *ladder, "device=cuda", f"backend={backend}")
    (rung,) = summary["rungs"]
    assert (NERFACC in summary["families"][arch]["backend"]) == (backend == NERFACC)
    assert rung["actual"] < 1.2 * on_cpu["actual"]
    model, cameras = f"model=study/{rung['model']}", "cameras=scene/transforms_test.json"
    assert main(["decode", model, cameras, "out=decoded.npy"]) == 0
    difference = np.load("decoded.npy") - np.load(f"study/{rung['prediction']}")
    assert np.linalg.norm(difference) < 0.05 * rung["actual"]
