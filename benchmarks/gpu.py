"""Run every GPU test and benchmark within ten minutes, and write one table.

    python benchmarks/gpu.py DATA OUTPUT_DIRECTORY

Each row runs in a process of its own with a timeout, so a failure costs only that row. A built-in
signal replaces a file that DATA lacks, and a row whose library is missing says so. The table is
`gpu.md`, beside each row's log. The exit status is 1 if a row failed or did not run in time.
"""

import json
import os
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

TOTAL_SECONDS, TEST_SECONDS, CASE_SECONDS = 570, 240, 90
REPOSITORY = Path(__file__).parents[1]
#: The exit status of a case whose library is missing.
SKIPPED_STATUS = 77
FUSED_LOOP = "a loop over tiny-cuda-nn's fully fused networks"
NGP_LADDER = {"arch": "ngp", "ratio": [0.1, 0.2, 0.4], "restarts": 5}


def list_cases(data_directory: Path) -> dict[str, dict[str, Any]]:
    """Return the keys of `fieldbound.train` for each row, in order of importance."""
    image, scene = data_directory / "images/0131x4.png", data_directory / "scenes/lego"
    photo = {"data": str(image)} if image.exists() else {"data": "picture", "resolution": 512}
    views = {"data": str(scene)} if scene.exists() else {"data": "balls", "resolution": 128}
    photo_name, scene_name = (Path(keys["data"]).name for keys in (photo, views))
    ngp, ffn = photo | NGP_LADDER, photo | {"arch": "ffn", "ratio": [0.05, 0.1], "restarts": 3}
    nerf, mri = views | {"task": "nerf"}, {"task": "mri", "resolution": 192, "arch": "ngp"}
    return {
        f"NGP ladder on {photo_name}, torch": ngp | {"backend": "torch"},
        f"NGP ladder on {photo_name}, tiny-cuda-nn": ngp | {"backend": "tiny-cuda-nn"},
        f"NGP ladder on {photo_name}, {FUSED_LOOP}": ngp | {"backend": FUSED_LOOP},
        f"NGP ladder on {photo_name}, CPU": ngp | {"device": "cpu"},
        f"Grid 128 on {scene_name}": nerf | {"arch": "grid", "size": 128},
        f"NGP 16 on {scene_name}": nerf | {"arch": "ngp", "size": 16},
        f"FFN ladder on {photo_name}": ffn,
        "NGP ladder on a simulated MRI scan": mri,
        f"GA-Planes ladder on {scene_name}": nerf | {"arch": "gaplanes"},
        f"FFN ladder on {scene_name}": nerf | {"arch": "ffn"},
    }


def time_fused_loop(keys: dict[str, Any]) -> tuple[float, float]:
    """Train the ladder's models in turn, on our schedule; return the seconds and the best PSNR."""
    import tinycudann
    import torch
    from peers import iterate_steps

    from fieldbound.data.load import load_signal
    from fieldbound.estimation.psnr import compute_psnr
    from fieldbound.models.ngp.family import NGP
    from fieldbound.models.ngp.field import DECODER_WIDTH
    from fieldbound.training.image_objective import ImageObjective

    signal = load_signal(keys["data"], keys.get("resolution"))
    family, objective = NGP(signal.domain), ImageObjective(signal, standardize=True).cuda()
    points, target = objective.points * family.build_field(4).extent.cuda(), objective.target
    schedule = family.get_fast_schedule()
    steps = list(iterate_steps(schedule, len(points), "cuda"))
    decoder = {"otype": "FullyFusedMLP", "activation": "ReLU", "output_activation": "None"}
    decoder |= {"n_neurons": DECODER_WIDTH, "n_hidden_layers": 1}
    start, errors = time.perf_counter(), []
    for ratio in keys["ratio"]:
        encoding = family.build_hash_grid(family.find_size_for_ratio(ratio)).build_tcnn_config()
        for seed in range(keys["restarts"]):
            model = tinycudann.NetworkWithInputEncoding(2, target.shape[1], encoding, decoder, seed)
            adam = schedule.create_optimizer(model.parameters())
            for learning_rate, batch in steps:
                adam.param_groups[0]["lr"] = learning_rate
                (model(points[batch]).float() - target[batch]).square().mean().backward()
                adam.step()
                adam.zero_grad()
            with torch.no_grad():
                errors.append(objective.scale * float((model(points).float() - target).norm()))
    return time.perf_counter() - start, compute_psnr(min(errors), target.numel(), 1)


def run_case(keys: dict[str, Any], study_directory: Path) -> None:
    """Print one case's training time and its best PSNR."""
    import fieldbound
    from fieldbound.estimation.psnr import compute_psnr
    from fieldbound.models.backends import import_tiny_cuda_nn

    if "tiny-cuda-nn" in keys.get("backend", "") and import_tiny_cuda_nn() is None:
        print("skipped: tiny-cuda-nn is not installed")
        sys.exit(SKIPPED_STATUS)
    if keys.get("backend") == FUSED_LOOP:
        print("{:.1f} s of training, {:.2f} dB".format(*time_fused_loop(keys)))
        return
    keys = {"device": "cuda"} | keys
    warmup_recipe = fieldbound.Recipe(steps=5)  # It loads the libraries and the compiled kernels.
    with tempfile.TemporaryDirectory() as temporary_directory:
        fieldbound.train(
            resolution=16,
            size=4,
            recipe=warmup_recipe,
            device=keys["device"],
            out=temporary_directory,
        )
    fieldbound.train(**keys, progress=False, out=study_directory)
    summary = json.loads((study_directory / "summary.json").read_bytes())
    rungs = [rung for rung in summary["rungs"] if rung["arch"] == keys["arch"]]
    seconds, error = sum(r["fit_seconds"] for r in rungs), min(r["actual"] for r in rungs)
    psnr = compute_psnr(error, summary["samples"], summary["peak"])
    backend = summary["families"][keys["arch"]]["backend"]
    print(f"{seconds:.1f} s of training, {psnr:.2f} dB, {backend}")


def run_row(arguments: list[str], log_path: Path, timeout: float) -> tuple[bool, str]:
    """Run Python with `arguments`; return whether it succeeded, and its last line of output."""
    if timeout <= 0:
        return False, "not run: the ten minutes were used up"
    paths = [str(REPOSITORY / "src"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"}
    with log_path.open("w") as log:
        process = psutil.Popen(
            [sys.executable, *arguments], stdout=log, stderr=log, env=environment
        )
        try:
            status = process.wait(timeout)
        except psutil.TimeoutExpired:
            for member in [*process.children(recursive=True), process]:
                member.kill()
            return False, f"FAILED: timed out after {timeout:.0f} s; see {log_path.name}"
    last_line = log_path.read_text().strip().rpartition("\n")[2].replace("|", "/")
    if status in (0, SKIPPED_STATUS):
        return True, last_line
    return False, f"FAILED: {last_line[:200]}; see {log_path.name}"


def write_table(data_directory: Path, output_directory: Path) -> bool:
    """Run every row, and return whether all succeeded. The table is updated after each."""
    deadline = time.monotonic() + TOTAL_SECONDS
    output_directory.mkdir(parents=True, exist_ok=True)
    query = "import torch; print(torch.cuda.get_device_name(), 'with torch', torch.__version__)"
    tests = ["-m", "pytest", str(REPOSITORY / "tests"), "-m", "gpu", "-q", "--tb=short"]
    worker_count = min(max((os.cpu_count() or 1) // 2, 1), 8)
    rows = {
        "GPU": (["-c", query], CASE_SECONDS),
        "tests": ([*tests, f"--numprocesses={worker_count}"], TEST_SECONDS),
    }
    lines, succeeded = ["| check | result | wall time, s |", "|---|---|---|"], True
    print(*lines, sep="\n")
    with tempfile.TemporaryDirectory() as studies:
        for name, keys in list_cases(data_directory).items():
            # The studies of one scene share a directory, and so their coarse grid.
            study = Path(studies) / str(keys.get("task", len(rows)))
            rows[name] = ([__file__, "--case", json.dumps(keys), str(study)], CASE_SECONDS)
        for name, (arguments, timeout) in rows.items():
            start, log_path = (
                time.monotonic(),
                output_directory / (re.sub(r"\W+", "_", name) + ".log"),
            )
            is_success, result = run_row(arguments, log_path, min(timeout, deadline - start))
            succeeded &= is_success
            lines.append(f"| {name} | {result} | {time.monotonic() - start:.0f} |")
            print(lines[-1], flush=True)
            (output_directory / "gpu.md").write_text("\n".join(lines) + "\n")
            if name == "GPU" and not is_success:
                break
    return succeeded


if __name__ == "__main__":
    if len(sys.argv) == 4 and sys.argv[1] == "--case":
        run_case(json.loads(sys.argv[2]), Path(sys.argv[3]))
    elif len(sys.argv) == 3:
        sys.exit(0 if write_table(Path(sys.argv[1]), Path(sys.argv[2])) else 1)
    else:
        sys.exit(__doc__)
