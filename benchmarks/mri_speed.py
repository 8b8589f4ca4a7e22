"""Time the MRI reconstruction and commands beside BART, and beside an earlier release.

    OMP_NUM_THREADS=1 python benchmarks/mri_speed.py DATA [--release CHECKOUT] [--scan NAME]

Every program gets as many threads as torch has in this process. BART runs `ecalib` and its default
30 iterations of `pics`, and `bart` must be on the PATH. Each time is the least of several runs,
which alternate between the two programs. The first also compiles the kernels. `train` is timed only
with a checkout of the release. The default scans have no truth. Each `--scan` is a full scan that
is undersampled here, so the errors are compared too.
"""

import argparse
import resource
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import mri_cases
import numpy as np
import torch
from mri import PreparedScan, run_command, write_bart_scan

from fieldbound.data.formats.array import read_cfl_array
from fieldbound.report.formatting import format_markdown_table
from fieldbound.tasks.mri.fourier import transform_to_images

PICS = "bart pics -S -l1 -r0.005"
CARTESIAN_COMMANDS = ["bart ecalib -m1 kspace maps", f"{PICS} kspace maps out"]
RADIAL_COMMANDS = [
    "bart nufft -i -t -d24:24:1 trajectory kspace coarse",
    "bart fft -u 3 coarse center",
    "bart resize -c 0 300 1 300 center calibration",
    "bart ecalib -m1 calibration maps",
    f"{PICS} -e -t trajectory kspace maps out",
]
SHORT_RUN_COUNT, LONG_RUN_COUNT = 5, 2
POISSON_SCAN, RADIAL_SCAN = "brain_8coil_poisson_kspace.npy", "brain_12coil_radial.npz"
#: The full scan of each `--scan`. `poisson` gets the mask of `POISSON_SCAN`.
FULL_SCANS = {"poisson": "full.cfl", "equispaced_4": "data1_GE_brain.mat"}
#: BART crops its maps, so errors count only above this fraction of the truth's 99th percentile.
ANATOMY_FRACTION = 0.15


def read_clocks() -> np.ndarray:
    """Return the wall time, and the CPU time of this process and its finished children."""
    children_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    return np.array([time.perf_counter(), time.process_time() + children_seconds])


def compare_times(
    name: str, baseline: Callable[[], Any], ours: Callable[[], Any], run_count: int
) -> list[str]:
    """Return a row of the least wall times and their ratio, and then the same for CPU times."""
    durations = np.empty((run_count, 2, 2))
    for run, program in np.ndindex(run_count, 2):
        start = read_clocks()
        (baseline, ours)[program]()
        durations[run, :, program] = read_clocks() - start
    return [name, *(f"{value:.2f}" for a, b in durations.min(0) for value in (a, b, b / a))]


def run_bart(commands: list[str], directory: Path) -> None:
    """Reconstruct the scan that `write_bart_scan` wrote to `directory`."""
    for command in commands:
        run_command(command, directory)


def reconstruct_scan(**keys: Any) -> np.ndarray:
    """Return our image, starting from the measured coils."""
    return PreparedScan(**keys).reconstruct_image().numpy()


def run_fieldbound(arguments: list[str], output_directory: Path, **variables: str) -> None:
    """Run a command on `scan.npy` beside `output_directory`, in a new process and a new study."""
    shutil.rmtree(output_directory, ignore_errors=True)
    program = str(Path(sys.executable).with_name("fieldbound"))
    keys = ["task=mri", "data=scan.npy", f"out={output_directory.name}"]
    run_command([program, *arguments, *keys], output_directory.parent, **variables)


def time_cartesian_scan(kspace: np.ndarray, directory: Path, release: Path | None) -> list:
    """Return the rows of a Cartesian scan. The programs' outputs stay in `directory`."""
    write_bart_scan(directory, kspace, None)
    np.save(directory / "scan.npy", kspace)
    bart = partial(run_bart, CARTESIAN_COMMANDS, directory)
    reconstruct = partial(reconstruct_scan, data=kspace)
    estimate = partial(run_fieldbound, ["estimate"], directory / "estimate")
    rows = [
        compare_times("maps and image, against BART", bart, reconstruct, SHORT_RUN_COUNT),
        compare_times("`estimate`, against BART", bart, estimate, SHORT_RUN_COUNT),
    ]
    if release:
        train = partial(run_fieldbound, ["train", "arch=grid"])
        baseline = partial(train, directory / "release", PYTHONPATH=str(release.resolve() / "src"))
        name = "`train arch=grid`, against the release"
        rows.append(
            compare_times(name, baseline, partial(train, directory / "train"), LONG_RUN_COUNT)
        )
    return rows


def time_radial_scan(path: Path, directory: Path) -> list[str]:
    """Return the row of the radial scan's maps and image."""
    kspace, trajectory = (np.load(path)[key] for key in ("kspace", "trajectory"))
    write_bart_scan(directory, kspace, trajectory)
    bart = partial(run_bart, RADIAL_COMMANDS, directory)
    ours = partial(reconstruct_scan, data=kspace, trajectory=trajectory, shape=[300, 300])
    return compare_times("maps and image, radial, against BART", bart, ours, LONG_RUN_COUNT)


def compare_errors(full_scan: np.ndarray, directory: Path) -> str:
    """Return the table of the errors of the images that `time_cartesian_scan` left in `directory`.

    The programs' maps differ in phase, so magnitudes are compared with the root-sum-of-squares.
    """
    truth = np.linalg.norm(transform_to_images(full_scan, 2), axis=0)
    is_anatomy = truth > ANATOMY_FRACTION * np.quantile(truth, 0.99)
    pairs = {
        "the built-in method, against BART": (
            read_cfl_array(directory / "out.cfl").reshape(truth.shape),
            np.load(directory / "estimate/builtin/1/prediction.npy"),
        )
    }
    for path in sorted(directory.glob("release/grid/*/"), key=lambda path: (len(path.name), path)):
        if path.is_dir():
            paths = path, directory / "train/grid" / path.name
            name = f"Grid of size {path.name}, against the release"
            pairs[name] = tuple(np.load(rung / "prediction.npy") for rung in paths)
    rows = []
    for name, images in pairs.items():
        errors = [np.linalg.norm((abs(image) - truth)[is_anatomy]) for image in images]
        baseline, ours = errors / np.linalg.norm(truth[is_anatomy])
        rows.append([name, f"{baseline:.2%}", f"{ours:.2%}", f"{ours / baseline:.3f}"])
    return format_markdown_table(["image", "baseline's NRMSE", "ours", "ratio"], rows)


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--release", type=Path)
    parser.add_argument("--scan", choices=FULL_SCANS)
    arguments = parser.parse_args()
    data_directory, scan_name = arguments.data / "mri", arguments.scan
    kspace = np.load(data_directory / POISSON_SCAN)
    if scan_name:
        full_scan, mask = mri_cases.read_kspace(data_directory / FULL_SCANS[scan_name]), kspace != 0
        if scan_name != "poisson":
            mask = mri_cases.build_mask(scan_name, full_scan.shape[1:], np.random.default_rng(0))
        kspace = np.ascontiguousarray(full_scan * mask)
    print(f"Threads: {torch.get_num_threads()}\n")
    with tempfile.TemporaryDirectory() as name:
        rows = time_cartesian_scan(kspace, Path(name), arguments.release)
        if scan_name:
            print(compare_errors(full_scan, Path(name)), end="\n\n")
        else:
            rows.append(time_radial_scan(data_directory / RADIAL_SCAN, Path(name)))
    columns = [
        f"{clock}, {part}"
        for clock in ("wall", "CPU")
        for part in ("baseline (s)", "ours (s)", "ratio")
    ]
    print(format_markdown_table(["work", *columns], rows))


if __name__ == "__main__":
    main()
