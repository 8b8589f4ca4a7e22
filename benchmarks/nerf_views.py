"""Evaluate the predicted PSNR and the error maps of single views, and the ranking of new poses.

    python benchmarks/nerf_views.py DATA OUT [SCENE ...]

Fits and renders in OUT are reused. Only the evaluation reads the test photographs.
"""

import json
import shutil
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from nerf_models import MODELS
from nerf_next_views import print_next_view_gains
from PIL import Image

import fieldbound
from fieldbound.evaluation.maps import compute_edge_map
from fieldbound.tasks.nerf.readers.capture import read_split
from fieldbound.tasks.nerf.readers.frames import list_frame_names
from fieldbound.tasks.nerf.readers.scene import composite_alpha, load_scene, load_views

#: The estimator was tuned on none of these, but the proposal grid's losses were tuned on Can.
SCENES = ("chair", "mic", "milk", "can")
#: The ranking is measured on these, whose alpha masks make a fit quick.
NEXT_VIEW_SCENES = ("chair", "mic", "milk")
#: Our own models, with shortened schedules. A hash grid is too slow on a scene with a background.
GRID_SIZES, GRID_STEP_COUNT, NGP_SIZE, NGP_STEP_COUNT = [48, 96], 300, 14, 150
#: A capture without a split holds out every fourth frame, alternately for validation and test.
HELD_OUT_INTERVAL = 4
PUBLISHED_RESOLUTION = 100


def copy_scene(source: Path, destination: Path) -> None:
    """Copy a scene, and declare a validation split if it is a COLMAP or LLFF capture."""
    shutil.copytree(source, destination, dirs_exist_ok=True)
    if not (source / "transforms_val.json").exists():
        split = read_split(source)
        names = sorted(frame.metadata["file_path"] for frame in split.train + split.test)
        held_out = names[::HELD_OUT_INTERVAL]
        (destination / "test_list.txt").write_text("\n".join(held_out[::2]))
        (destination / "val_list.txt").write_text("\n".join(held_out[1::2]))


def write_renders(path: Path, study: fieldbound.Study, kind: str, directory: Path) -> None:
    """Fit a model of one kind, and write its validation and test renders as PNG files."""
    scene, split = load_scene(path), read_split(path, with_validation=True)
    render_views, shape = MODELS[kind](scene, study), scene.cameras.shape
    for name, frames in (("val", split.validation), ("test", split.test)):
        (directory / name).mkdir(parents=True, exist_ok=True)
        renders = render_views(load_views(path, frames, name, shape, shape, "opengl").cameras)
        for frame_name, render in zip(list_frame_names(frames), renders, strict=True):
            image = Image.fromarray((255 * render).round().astype(np.uint8))
            image.save(directory / name / f"{frame_name}.png")


def compute_ause(error: np.ndarray, uncertainty: np.ndarray) -> float:
    """Return the area under the sparsification error curve of one view's mean absolute error.

    The most uncertain pixels are removed 1% at a time. The remaining error, relative to the whole
    view's, is compared with an oracle's that removes the pixels with the largest error.
    """
    counts = np.ceil(np.linspace(1, 0, 100, endpoint=False) * error.size).astype(int)
    shuffled = np.random.default_rng(0).permutation(error.size)  # Ties are broken at random.
    curves = [
        error[shuffled][np.argsort(key[shuffled], kind="stable")].cumsum()[counts - 1] / counts
        for key in (uncertainty, error)
    ]
    return float((curves[0] - curves[1]).mean() / error.mean())


def score_rung(study: fieldbound.Study, rung: dict, truth: np.ndarray) -> dict[str, list[float]]:
    """Return, for each test view, the scores of its predicted PSNR and of its maps."""
    estimate, scores = rung["estimate"], defaultdict(list)
    prediction, error_map = (
        study.array(name, rung["arch"], rung["size"]).astype(float)
        for name in ("prediction", "error_map")
    )
    maps = {"map": error_map, "edges": compute_edge_map(prediction, 1)}
    for view, error in enumerate(np.abs(prediction - truth).mean(-1).reshape(len(truth), -1)):
        for name, values in maps.items():
            uncertainty = values[view].mean(-1).ravel()
            scores[f"{name} AUSE"].append(compute_ause(error, uncertainty))
            scores[f"{name} Pearson"].append(np.corrcoef(error, uncertainty)[0, 1])
    psnr = {key: estimate[f"view_{key}"] for key in ("psnr", "psnr_low", "psnr_high")}
    return {"actual": rung["actual_view_psnr"], **psnr, **scores}


def evaluate_scene(source: Path, directory: Path) -> dict[str, dict[str, list[float]]]:
    """Return the scores of our own models, and of each kind of model given as renders."""
    path, results = directory / "scene", {}
    copy_scene(source, path)
    truth = composite_alpha(images := load_scene(path).test_images)
    keys = {"task": "nerf", "out": directory / "own", "progress": False}
    study = fieldbound.train(
        path, "grid", size=GRID_SIZES, recipe={"steps": GRID_STEP_COUNT}, **keys
    )
    has_hash_grid = not images[..., 3].all()
    if has_hash_grid:
        study = fieldbound.train(
            path, "ngp", size=NGP_SIZE, recipe={"steps": NGP_STEP_COUNT}, **keys
        )
    for rung in study.rungs:
        results[f"our {rung['arch']} {rung['size']}"] = score_rung(study, rung, truth)
    for kind in (kind for kind in MODELS if has_hash_grid or kind != "hash grid"):
        if not (directory / kind / "test").exists():
            write_renders(path, study, kind, directory / kind)
        scored = fieldbound.estimate_error(
            path, task="nerf", renders=directory / kind, out=directory / "external"
        )
        results[kind] = score_rung(scored, scored.rungs[0], truth)
    return results


def evaluate_published_renders(scenes: Path, directory: Path) -> dict[str, dict[str, list[float]]]:
    """Return the scores of other programs' renders of Lego's test views.

    These have no validation split, so every fourth test frame becomes a validation frame.
    """
    path, results = directory / "scene", {}
    shutil.copytree(scenes / "lego", path, dirs_exist_ok=True)
    (path / "transforms_val.json").unlink()
    scene = load_scene(path, PUBLISHED_RESOLUTION)
    is_test = np.arange(len(scene.test_frames)) % HELD_OUT_INTERVAL > 0
    for source in sorted((scenes / "lego_renders").iterdir()):
        for name, is_test_frame in zip(list_frame_names(scene.test_frames), is_test, strict=True):
            destination = directory / source.name / ("test" if is_test_frame else "val")
            destination.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / f"{name}.png", destination)
        study = fieldbound.estimate_error(
            path,
            task="nerf",
            renders=directory / source.name,
            resolution=PUBLISHED_RESOLUTION,
            out=directory / "external",
        )
        truth = composite_alpha(scene.test_images[is_test])
        results[source.name] = score_rung(study, study.rungs[0], truth)
    return results


def format_row(label: str, cases: list[dict[str, list[float]]]) -> str:
    """Return the table row of some cases, with their views pooled."""
    views = {key: np.concatenate([case[key] for case in cases]) for key in cases[0]}
    actual, low, high = views["actual"], views["psnr_low"], views["psnr_high"]
    mean_misses = [np.mean(case["psnr"]) - np.mean(case["actual"]) for case in cases]
    cells = [
        str(len(actual)),
        f"{actual.mean():.1f}",
        f"{mean_misses[0]:+.2f}" if len(cases) == 1 else f"{np.abs(mean_misses).mean():.2f}",
        f"{np.abs(views['psnr'] - actual).mean():.2f}",
        f"{np.mean((low <= actual) & (actual <= high)):.0%}",
        f"{np.median(high - low) / 2:.2f}",
        *(
            f"{views[f'map {metric}'].mean():.3f} ({views[f'edges {metric}'].mean():.3f})"
            for metric in ("AUSE", "Pearson")
        ),
    ]
    return f"| {label} | {' | '.join(cells)} |"


def print_view_scores(data: Path, output_directory: Path, scenes: list[str]) -> None:
    """Print one row for each scene and model, then for each kind of model, and then for all."""
    print(
        "| case | views | PSNR | mean PSNR's miss | single views' mean miss | inside "
        "| median half-width | AUSE (edges') | Pearson (edges') |\n" + "|---" * 9 + "|"
    )
    groups = defaultdict(list)
    for scene in scenes:
        results = evaluate_scene(data / "scenes" / scene, output_directory / scene)
        (output_directory / scene / "scores.json").write_text(json.dumps(results))
        for kind, scores in results.items():
            print(format_row(f"{scene}, {kind}", [scores]), flush=True)
            groups["our models" if kind.startswith("our") else kind].append(scores)
    groups["cases"] = [case for cases in groups.values() for case in cases]
    for label, cases in groups.items():
        print(format_row(f"all {label}", cases))
    published = evaluate_published_renders(data / "scenes", output_directory / "lego")
    for program, scores in published.items():
        print(format_row(f"lego (tuning data), {program}", [scores]), flush=True)


if __name__ == "__main__":
    data, output_directory = Path(sys.argv[1]), Path(sys.argv[2])
    scenes = sys.argv[3:] or list(SCENES)
    print_view_scores(data, output_directory, scenes)
    print_next_view_gains(data, output_directory, [s for s in scenes if s in NEXT_VIEW_SCENES])
