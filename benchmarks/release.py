"""Time default ladders beside release 0.1's, and compare their errors and their estimates.

    python benchmarks/release.py DATA RELEASE OUT [CASE ...]

RELEASE is a checkout of commit 2e5283b. Each run is a new process on one thread, and its time is
CPU time, after a small run has compiled the kernels. A finished run in OUT is not repeated.
`--one-restart` fits one of the release's three restarts, and triples its fitting time.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
SIGNALS = {
    "0131": ["data={data}/images/0131.png"],
    "T1": ["data={data}/mri/subject_t1.nii.gz"],
    "photograph": ["data={data}/inverse/OST_009.png"],
}
CASES = [f"{signal}-{arch}" for signal in ("0131", "T1") for arch in ("ngp", "gaplanes", "ffn")]
CASES.append("photograph-ngp")
COLUMNS = (
    "case",
    "release, s",
    "ours, s",
    "speed-up",
    "largest error ratio",
    "release's miss, dB",
    "our miss, dB",
    "release covers",
    "we cover",
    "release, GiB",
    "ours, GiB",
)


def run_study(checkout: Path, overrides: list[str], output_directory: Path) -> dict:
    """Train with `checkout`'s code, and return the rungs, the times and the peak memory."""
    usage_path = output_directory.with_suffix(".json")
    if not usage_path.is_file():
        command = [Path(sys.executable).with_name("fieldbound"), "train", *overrides]
        environment = os.environ | {"PYTHONPATH": str(checkout / "src"), "OMP_NUM_THREADS": "1"}
        with output_directory.with_suffix(".log").open("w") as log:
            start = time.time()
            process = subprocess.Popen(
                [*command, f"out={output_directory}"], stdout=log, stderr=log, env=environment
            )
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"the run failed: see {log.name}")
        measured = {
            "seconds": usage.ru_utime + usage.ru_stime,
            "wall_seconds": time.time() - start,
            "gibibytes": usage.ru_maxrss / 2**20,
        }
        usage_path.write_text(json.dumps(measured))
    rungs = json.loads((output_directory / "summary.json").read_bytes())["rungs"]
    return json.loads(usage_path.read_bytes()) | {"rungs": rungs}


def score_estimates(rungs: list[dict]) -> tuple[str, str]:
    """Return the median absolute miss and the coverage. A withheld estimate counts as a miss."""
    misses, covered_count = [], 0
    for rung in rungs:
        estimate, actual = rung["estimate"], rung["actual"]
        misses.append(abs(20 * math.log10(estimate["l2"] / actual)) if estimate else math.inf)
        covered_count += bool(estimate) and estimate["low"] <= actual <= estimate["high"]
    return f"{statistics.median(misses):.2f}", f"{covered_count} of {len(rungs)}"


def compare_case(case: str, arguments: argparse.Namespace) -> list[str]:
    """Return the table's row of one case."""
    signal, arch = case.split("-")
    overrides = [key.format(data=arguments.data) for key in SIGNALS[signal]] + [f"arch={arch}"]
    for name, checkout in (("release", arguments.release), ("ours", CHECKOUT)):
        for data in ("picture", "spheres3d"):
            keys = [f"data={data}", "resolution=16", f"arch={arch}", "recipe.steps=2"]
            run_study(checkout, keys, arguments.out / f"compile-{name}-{data}-{arch}")
    restart_keys = ["restarts=1"] if arguments.one_restart else []
    release = run_study(
        arguments.release, overrides + restart_keys, arguments.out / f"release-{case}"
    )
    ours = run_study(CHECKOUT, overrides, arguments.out / f"ours-{case}")
    release_seconds = release["seconds"]
    if release["rungs"][0]["restarts"] == 1:
        fit_seconds = sum(rung["fit_seconds"] for rung in release["rungs"])
        release_seconds *= 1 + 2 * fit_seconds / release["wall_seconds"]
    errors = {rung["size"]: rung["actual"] for rung in release["rungs"]}
    rungs = ours["rungs"]
    if [rung["size"] for rung in rungs] != list(errors):
        keys = [*overrides, f"size={list(errors)}", "restarts=1"]
        rungs = run_study(CHECKOUT, keys, arguments.out / f"same-sizes-{case}")["rungs"]
    misses, coverages = zip(*(score_estimates(r["rungs"]) for r in (release, ours)), strict=True)
    return [
        case,
        f"{release_seconds:.0f}",
        f"{ours['seconds']:.0f}",
        f"{release_seconds / ours['seconds']:.1f}",
        f"{max(rung['actual'] / errors[rung['size']] for rung in rungs):.3f}",
        *misses,
        *coverages,
        *(f"{run['gibibytes']:.1f}" for run in (release, ours)),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("data", "release", "out"):
        parser.add_argument(argument, type=lambda path: Path(path).resolve())
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--one-restart", action="store_true")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
    for case in arguments.cases:
        print("|", " | ".join(compare_case(case, arguments)), "|", flush=True)
