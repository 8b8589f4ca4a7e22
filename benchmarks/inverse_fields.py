"""The part of `inverse.py` that compares the true errors of fields with release 0.1's.

A gain is 20 log10(release's l2 / our l2) at the same size. The truth and the noise level are
withheld from both.
"""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from inverse_cases import NOISE_STDS, TEST, TEST_SIZE, load_image, simulate_case
from inverse_fields_worker import ARCHS, RadonTransform

from fieldbound.report.formatting import format_markdown_table

OPERATORS = ["variable_density", "six_coils", "user_ct", "random_lines"]
#: Each of the first test images is measured with one of `OPERATORS`, and fitted by Grid and this.
SECOND_ARCHS = ["ngp", "gaplanes", "ngp", "ffn"]
RELEASE, CURRENT = "release", "current"
DIRECTORY = Path(__file__).parent


def write_case(path: Path, image: torch.Tensor, operator_name: str, seed: int) -> None:
    """Write the truth, and the arrays of `fieldbound.train` under the names of their keys."""
    if operator_name == "user_ct":
        sinogram = RadonTransform(len(image))(image)
        noise_std = NOISE_STDS[seed // len(OPERATORS) % 2] * math.sqrt(
            image.shape[0] * len(sinogram)
        )
        noise = torch.randn(sinogram.shape, generator=torch.Generator().manual_seed(seed))
        np.savez(path, truth=image, data=sinogram + noise_std / 3 * noise)
        return
    truth, operator, kspace, _ = simulate_case(image, operator_name, seed + seed // len(OPERATORS))
    maps = {} if operator.maps is None else {"maps": operator.maps}
    np.savez(path, truth=truth, data=kspace.squeeze(0), mask=operator.mask[0], **maps)


def is_release_checkout(checkout: Path | None) -> bool:
    """Return whether `checkout` holds a version of fieldbound from before the matched bootstrap."""
    package = (checkout or DIRECTORY.parent) / "src/fieldbound"
    return package.is_dir() and not (package / "inverse").exists()


def run_worker(label: str, checkout: Path, path: Path, archs: list[str]) -> None:
    """Train one case in a subprocess that imports fieldbound from `checkout`."""
    output_path = path.with_suffix(f".{label}.json")
    if output_path.exists():
        return
    command = [sys.executable, DIRECTORY / "inverse_fields_worker.py", path, output_path, *archs]
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve() / "src")}
    subprocess.run(command, env=environment, check=True)


def read_rungs(path: Path, label: str) -> list[dict]:
    """Return the worker's rungs for one case."""
    return json.loads(path.with_suffix(f".{label}.json").read_text())


def describe_estimates(rungs: list[dict]) -> list[str]:
    """Return the median and the 90th percentile of the absolute miss, and the coverage."""
    misses, covered_count = [], 0
    for rung in rungs:
        estimate, true = rung["estimate"], rung["true"]
        misses.append(abs(20 * math.log10(estimate["l2"] / true)) if estimate else math.inf)
        covered_count += bool(estimate and estimate["low"] <= true <= estimate["high"])
    median, upper = np.quantile(misses, [0.5, 0.9], method="higher")
    return [f"{median:.2f} / {upper:.2f}", f"{covered_count / len(rungs):.0%}"]


def format_field_table(directory: Path) -> str:
    """Return the table of the errors and estimates of the stored cases."""
    groups = {name: [] for name in ("all", *ARCHS, *OPERATORS)}
    for output_path in sorted(directory.glob(f"*.{CURRENT}.json")):
        path = output_path.with_suffix("")
        released = {(r["arch"], r["params"]): r for r in read_rungs(path, RELEASE)}
        for rung in read_rungs(path, CURRENT):
            for name in ("all", rung["arch"], path.stem.split("-")[1]):
                groups[name].append((rung, released[rung["arch"], rung["params"]]))
    header = ["rungs", "count", "median gain", "lowest gain", "0.3 dB worse"]
    header += ["miss, median / 90%", "coverage", "0.1's miss", "0.1's coverage"]
    rows = []
    for name, pairs in groups.items():
        if pairs:
            gains = np.array([20 * math.log10(old["true"] / new["true"]) for new, old in pairs])
            row = [name, len(pairs), f"{np.median(gains):+.2f}", f"{gains.min():+.2f}"]
            row.append(int((gains < -0.3).sum()))
            for rungs in zip(*pairs, strict=True):
                row += describe_estimates(rungs)
            rows.append([str(cell) for cell in row])
    return format_markdown_table(header, rows)


def run_field_cases(data_directory: Path, release_checkout: Path, directory: Path) -> None:
    """Train the cases that are not stored in `directory` yet, with both versions."""
    directory.mkdir(parents=True, exist_ok=True)
    for seed, arch in enumerate(SECOND_ARCHS):
        operator_name = OPERATORS[seed % len(OPERATORS)]
        path = directory / f"{seed:02}-{operator_name}-{TEST_SIZE}.npz"
        write_case(path, load_image(TEST[seed], data_directory, TEST_SIZE), operator_name, seed)
        for label, checkout in (RELEASE, release_checkout), (CURRENT, DIRECTORY.parent):
            run_worker(label, checkout, path, ["grid", arch])
