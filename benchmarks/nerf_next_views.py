"""The gain from adding the views that fieldbound ranks first to a sparse capture."""

import json
from pathlib import Path
from unittest.mock import patch

import numpy as np
from nerf_models import create_grid_renderer
from scipy.spatial.distance import cdist

import fieldbound
from fieldbound.tasks.nerf import coarse_grid
from fieldbound.tasks.nerf.coarse_grid import TrainingViews, compute_scene_box, fit_coarse_grids
from fieldbound.tasks.nerf.readers.capture import read_split
from fieldbound.tasks.nerf.readers.frames import Frame
from fieldbound.tasks.nerf.readers.scene import Scene, composite_alpha, load_scene

INITIAL_COUNT, ADDED_COUNT, DRAW_COUNT, RESOLUTION = 10, 5, 5, 64
#: The random baseline of a draw is the mean over this many disjoint sets of views.
RANDOM_SET_COUNT = 4
#: Every fit has this shortened schedule of the coarse grid.
STAGES = ((32, 100, 0.5), (64, 120, 0.3))


def write_transforms(path: Path, frames: list[Frame], with_images: bool) -> None:
    """Write frames whose poses have OpenGL's axes as a transforms file."""
    entries = []
    for frame in frames:
        entry = {k: v for k, v in frame.metadata.items() if k not in ("frames", "file_path")}
        entries.append(entry | {"file_path": str(frame.image_path)} if with_images else entry)
    path.write_text(json.dumps({"frames": entries}))


def train_study(initial: list[Frame], test: list[Frame], directory: Path) -> fieldbound.Study:
    """Train on the initial frames. The study gets the test frames' poses, and not their images."""
    directory.mkdir(parents=True, exist_ok=True)
    write_transforms(directory / "transforms_train.json", initial, with_images=True)
    write_transforms(directory / "transforms_test.json", test, with_images=False)
    keys = {"size": 48, "resolution": RESOLUTION, "recipe": {"steps": 100}, "progress": False}
    return fieldbound.train(directory, "grid", "nerf", out=directory / "study", **keys)


def rank_candidates(
    initial: list[Frame], candidates: list[Frame], test: list[Frame], directory: Path
) -> dict[str, list[int]]:
    """Rank the candidates as new poses of a study, and as the test frames of another."""
    source = train_study(initial, test, directory / "source")
    write_transforms(directory / "poses.json", candidates, with_images=False)
    studies = {
        "ranked": fieldbound.estimate_error(
            study=source, cameras=directory / "poses.json", out=directory / "new_poses"
        ),
        "ranked without test poses": train_study(initial, candidates, directory / "candidates"),
    }
    return {name: study.rung()["estimate"]["view_ranking"] for name, study in studies.items()}


def sample_farthest_points(initial: np.ndarray, candidates: np.ndarray) -> list[int]:
    """Return indices of (n, 3) candidate positions, each the farthest from all earlier cameras."""
    indices: list[int] = []
    for _ in range(ADDED_COUNT):
        distances = cdist(candidates, np.vstack([initial, candidates[indices]]))
        indices.append(int(distances.min(1).argmax()))
    return indices


def compute_test_psnr(scene: Scene, indices: np.ndarray) -> float:
    """Fit a voxel grid to all the views at `indices`, and return its mean test PSNR."""
    views = TrainingViews(scene.cameras, scene.images).select_views(np.sort(indices))
    box = compute_scene_box(views)
    *_, grid = fit_coarse_grids(box, views)
    renders = create_grid_renderer(grid, box, views)(scene.test_cameras)
    errors = np.square(renders - composite_alpha(scene.test_images)).mean((1, 2, 3))
    return float(-10 * np.log10(errors).mean())


def measure_draw(path: Path, draw: int, directory: Path) -> dict[str, float]:
    """Return, for each way to select the views that join random initial ones, the test PSNR."""
    if not (result_path := directory / "result.json").exists():
        scene, split = load_scene(path, RESOLUTION), read_split(path)
        order = np.random.default_rng(draw).permutation(len(split.train))
        initial, candidates = order[:INITIAL_COUNT], order[INITIAL_COUNT:]
        groups = ([split.train[index] for index in indices] for indices in (initial, candidates))

        def measure_views(added: np.ndarray) -> float:
            return compute_test_psnr(scene, np.r_[initial, added[:ADDED_COUNT]])

        with patch.object(coarse_grid, "STAGES", STAGES):
            orders = rank_candidates(*groups, split.test, directory)
            positions = scene.cameras.positions
            orders["farthest"] = sample_farthest_points(positions[initial], positions[candidates])
            result = {name: measure_views(candidates[order]) for name, order in orders.items()}
            random_sets = np.array_split(candidates, RANDOM_SET_COUNT)
            result["random"] = float(np.mean([measure_views(added) for added in random_sets]))
        result_path.write_text(json.dumps(result))
    return json.loads(result_path.read_bytes())


def print_next_view_gains(data: Path, output_directory: Path, scenes: list[str]) -> None:
    """Print each selection's gain over random views, in each draw and on average."""
    print("\n| scene | selection | PSNR | gain | each draw's |\n" + "|---" * 5 + "|")
    for scene in scenes:
        results = [
            measure_draw(data / "scenes" / scene, draw, output_directory / scene / f"draw_{draw}")
            for draw in range(DRAW_COUNT)
        ]
        for name in results[0]:
            psnr = np.mean([result[name] for result in results])
            gains = [result[name] - result["random"] for result in results]
            listed = ", ".join(f"{gain:+.1f}" for gain in gains)
            cells = f"{scene} | {name} | {psnr:.2f} | {np.mean(gains):+.2f} | {listed}"
            print(f"| {cells} |", flush=True)
