"""Evaluate the radiance field task on a scene in the Blender layout.

    python benchmarks/nerf.py SCENE OUT ladders [ARCH ...]   # finished fits are reused
    python benchmarks/nerf.py SCENE OUT one-sided
    python benchmarks/nerf.py SCENE OUT speed

Only the evaluation reads the test images.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from lightning.pytorch import Callback
from scipy.stats import spearmanr

import fieldbound
from fieldbound.config import Recipe
from fieldbound.models.grid.family import Grid
from fieldbound.models.grid.radiance import GridRadianceField
from fieldbound.models.registry import FAMILIES
from fieldbound.tasks.nerf.coarse_grid import fit_coarse_grids
from fieldbound.tasks.nerf.inputs import create_scene_inputs
from fieldbound.tasks.nerf.module import RadianceModule, SceneData
from fieldbound.tasks.nerf.readers.scene import composite_alpha, load_scene
from fieldbound.tasks.nerf.renderer import STEP_COUNT, Renderer
from fieldbound.tasks.nerf.task import NeRFTask
from fieldbound.training.config import RunSpec, resolve_training_config
from fieldbound.training.trainer import fit_module

TARGET_PSNR, RESOLUTION = 26.0, 128
#: The speed benchmark evaluates test views at this stride: the paper's sampling renders slowly.
EVALUATION_STRIDE = 8


def evaluate_ladders(scene: Path, output_directory: Path, archs: list[str]) -> None:
    """Print the true and predicted PSNR of each family's automatic ladder."""
    study = fieldbound.train(scene, archs, "nerf", out=output_directory)
    images = load_scene(scene).test_images
    on_object, truth = images[..., 3] > 0, composite_alpha(images)
    print("| family | size | fit, s | test PSNR | predicted | single views | a constant | map |")
    print("|---" * 8 + "|")
    for rung in study.rungs:
        actual, predicted = np.array([rung["actual_view_psnr"], rung["estimate"]["view_psnr"]])
        rendered, expected = (
            np.load(output_directory / rung[name]) for name in ("prediction", "error_map")
        )
        pixels = [a[on_object].mean(-1) for a in (expected, np.abs(rendered - truth))]
        errors_db = [
            np.abs(actual - prediction).mean() for prediction in (predicted, actual.mean())
        ]
        metrics = (actual.mean(), predicted.mean(), *errors_db, spearmanr(*pixels).statistic)
        cells = " | ".join(f"{metric:.2f}" for metric in metrics)
        print(f"| {rung['arch']} | {rung['size']} | {rung['fit_seconds']:.0f} | {cells} |")


def evaluate_one_sided(scene: Path, output_directory: Path) -> None:
    """Train on the cameras with x > 0, and print the predicted and true PSNR of each side."""
    (output_directory / "scene").mkdir(parents=True, exist_ok=True)
    for part in ("train", "test"):
        stored = json.loads((scene / f"transforms_{part}.json").read_bytes())
        frames = [
            f | {"file_path": str(scene.resolve() / f["file_path"])} for f in stored["frames"]
        ]
        near = np.array([frame["transform_matrix"][0][3] > 0 for frame in frames])
        selected = [f for f, is_near in zip(frames, near, strict=True) if is_near or part == "test"]
        (output_directory / f"scene/transforms_{part}.json").write_text(
            json.dumps(stored | {"frames": selected})
        )
    for rung in fieldbound.train(
        output_directory / "scene", "grid", "nerf", size=[80, 128], out=output_directory
    ).rungs:
        actual, predicted = np.array([rung["actual_view_psnr"], rung["estimate"]["view_psnr"]])
        flagged = np.array(rung["estimate"]["view_unseen"])
        for name, side in (("near", near), ("far", ~near), ("far, not flagged", ~near & ~flagged)):
            if side.any():
                print(
                    f"size {rung['size']}, {name}: {side.sum()} views, "
                    f"{flagged[side].sum()} flagged, "
                    f"{predicted[side].mean():.1f} dB predicted, {actual[side].mean():.1f} actual"
                )


def measure_speed(path: Path) -> None:
    """Print each recipe's CPU time to reach `TARGET_PSNR`, excluding the evaluation."""
    scene = load_scene(path)
    inputs = create_scene_inputs(NeRFTask.name, scene)
    truth = composite_alpha(scene.test_images[::EVALUATION_STRIDE])
    box, views = inputs.metadata.box, inputs.training_views
    test = box.normalize_cameras(scene.test_cameras)

    def compute_test_psnr(renderer: Renderer, field) -> float:
        errors = np.square(renderer.render_views(field, test[::EVALUATION_STRIDE]) - truth).mean(
            (1, 2, 3)
        )
        return float(-10 * np.log10(errors).mean())

    fast_seconds, start = 0.0, time.process_time()
    for coarse_grid in fit_coarse_grids(box, views):
        grid = GridRadianceField(box.compute_grid_shape(RESOLUTION))
        grid.initialize_from_grid(torch.from_numpy(coarse_grid.values))
        fast_seconds += time.process_time() - start
        test_psnr = compute_test_psnr(Renderer(coarse_grid.occupied, box.extent, STEP_COUNT), grid)
        print(f"fast: {test_psnr:.1f} dB after {fast_seconds:.1f} s", flush=True)
        if test_psnr >= TARGET_PSNR:
            break
        start = time.process_time()

    class TrainingTimer(Callback):
        seconds = 0.0

        def on_train_batch_start(self, *_) -> None:
            self.start = time.process_time()

        def on_train_batch_end(self, trainer, module, *_) -> None:
            self.seconds += time.process_time() - self.start
            test_psnr = compute_test_psnr(module.objective.renderer, module.fields[0])
            print(f"paper: {test_psnr:.1f} dB after {self.seconds:.0f} s", flush=True)
            trainer.should_stop = test_psnr >= TARGET_PSNR

    timer = TrainingTimer()
    scene_data = SceneData(box, views.normalize_cameras(box), coarse_grid, test, test)
    manifest = inputs.manifest
    family = NeRFTask.create_family(Grid, manifest.layout.domain, manifest.task_metadata)
    config = resolve_training_config(Recipe("paper"), family)
    module = RadianceModule(family, [RunSpec(RESOLUTION, seed=0)], config, scene_data)
    fit_module(module, torch.device("cpu"), [timer])
    print(f"speed-up: {timer.seconds / fast_seconds:.0f}")


if __name__ == "__main__":
    scene, output_directory, part = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
    if part == "ladders":
        evaluate_ladders(scene, output_directory, sys.argv[4:] or list(FAMILIES))
    elif part == "one-sided":
        evaluate_one_sided(scene, output_directory)
    else:
        measure_speed(scene)
