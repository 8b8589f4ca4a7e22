"""Compare the built-in MRI reconstruction with BART's `pics`, in error.

    python benchmarks/mri.py DATA [--part masks|trajectories|series] [--split tuning|test]

Both get the same virtual coils and maps. `pics` gets 100 iterations and the weights that are best
against the truth; ours are chosen from the measurements. Everything runs on one thread. `bart` must
be on the PATH. mri_speed.py compares the times, and mri_estimates.py evaluates the estimates.
"""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mri_cases
import numpy as np
import torch

from fieldbound.data.formats.array import read_cfl_array, write_cfl_array
from fieldbound.inverse.operators.cartesian import CartesianSense
from fieldbound.inverse.operators.noncartesian import NonCartesianSense
from fieldbound.inverse.selection import select_reconstructor
from fieldbound.report.formatting import format_markdown_table
from fieldbound.tasks.linear_inverse.images import ImageMapping
from fieldbound.tasks.mri.options import MRIOptions
from fieldbound.tasks.mri.readers.truth import ScanTruth
from fieldbound.tasks.mri.task import MRITask

WEIGHT_FACTOR, MAX_EXPONENT = 2.5, 6
#: The dimension of BART's arrays for each of our axes: sets, coils, time, the image's rows and
#: columns, readouts, samples, and a trajectory's components.
BART_DIMENSIONS = {"m": 4, "c": 3, "t": 10, "y": 0, "x": 1, "r": 2, "s": 1, "k": 0}
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def run_command(command: str | list[str], directory: Path, **variables: str) -> None:
    """Run a program on as many threads as torch uses, with further environment `variables`."""
    arguments = command.split() if isinstance(command, str) else command
    threads = dict.fromkeys(THREAD_VARIABLES, str(torch.get_num_threads()))
    environment = os.environ | threads | variables
    subprocess.run(arguments, cwd=directory, env=environment, check=True, capture_output=True)


def write_bart_array(path: Path, values: np.ndarray, axes: str) -> None:
    """Write an array whose axes are named by keys of `BART_DIMENSIONS`."""
    padded = values.reshape(values.shape + (1,) * (11 - values.ndim))
    dimensions = [BART_DIMENSIONS[axis] for axis in axes]
    write_cfl_array(path, np.moveaxis(padded, range(len(axes)), dimensions))


def write_bart_scan(directory: Path, kspace: np.ndarray, trajectory: np.ndarray | None) -> None:
    """Write (coils, [frames,] rows or readouts, columns or samples) and any trajectory."""
    time_axis, sample_axes = "t" * (kspace.ndim == 4), "yx" if trajectory is None else "rs"
    write_bart_array(directory / "kspace.cfl", kspace, f"c{time_axis}{sample_axes}")
    if trajectory is not None:
        coordinates = np.concatenate([trajectory, 0 * trajectory[..., :1]], -1)
        write_bart_array(directory / "trajectory.cfl", coordinates, f"{time_axis}rsk")


def find_best_weight(
    compute_error: Callable[[float], float], initial_weight: float
) -> tuple[float, float]:
    """Return the lowest error and its weight, by descent on a logarithmic grid."""

    @functools.cache
    def get_error(exponent: int) -> float:
        return compute_error(initial_weight * WEIGHT_FACTOR**exponent)

    best = 0
    while (lowest := min(best, best - 1, best + 1, key=get_error)) != best:
        best = lowest
        if abs(best) == MAX_EXPONENT:
            break
    return get_error(best), initial_weight * WEIGHT_FACTOR**best


class PreparedScan:
    """A scan after the coil processing of `task=mri`, with the keys of `MRIOptions`."""

    def __init__(self, **keys: Any) -> None:
        self.problem = MRITask.read_problem(options := MRIOptions(**keys))
        self.arrays = self.problem.compute_arrays()
        self.operator = MRITask.build_operator(self.problem.layout, self.arrays, options)
        self.measurements = torch.from_numpy(self.arrays["measurements"])

    def reconstruct_image(self) -> torch.Tensor:
        """Return the built-in method's image."""
        method = select_reconstructor(self.measurements, self.operator)
        return method(self.measurements, self.operator)

    def reconstruct_frames(self) -> torch.Tensor:
        """Return the built-in method's image of each frame by itself, with the series' maps."""
        frames, maps = [], self.arrays["maps"]
        for index, measurements in enumerate(self.measurements.unbind(1)):
            if "trajectory" in self.arrays:
                shape = self.operator.spatial_shape
                operator = NonCartesianSense(self.arrays["trajectory"][index], shape, maps)
            else:
                operator = CartesianSense(self.arrays["mask"][index], maps)
            frames.append(select_reconstructor(measurements, operator)(measurements, operator))
        return torch.stack(frames, -3)

    def compute_error(self, image: torch.Tensor, fits_scale: bool = False) -> float:
        """Return the l2 error against the truth, optionally at the best scale."""
        truth = self.problem.compute_truth(self.arrays, self.problem.metadata)
        values = ImageMapping(self.problem.layout).to_lattice(image)
        if fits_scale:
            values = values * np.vdot(values, truth) / np.vdot(values, values)
        return float(np.nan_to_num(np.linalg.norm(values - truth), nan=np.inf))

    def tune_pics(self, directory: Path) -> float:
        """Return the lowest error of `pics`: with wavelets, and with temporal TV for a series."""
        operator, trajectory = self.operator, self.arrays.get("trajectory")
        write_bart_scan(directory, self.arrays["measurements"], trajectory)
        maps = self.arrays["maps"]
        write_bart_array(directory / "maps.cfl", maps, "mcyx"[-maps.ndim :])
        options = "" if trajectory is None else "-t trajectory"

        def compute_error(regularizers: str) -> float:
            run_command(f"bart pics -S -i100 {options} {regularizers} kspace maps out", directory)
            image = read_cfl_array(directory / "out.cfl")
            image = image.reshape(*operator.spatial_shape, -1)
            image = np.moveaxis(image, (0, 1), (-2, -1)).reshape(operator.shape)
            # BART's NUFFT has a scale of its own.
            return self.compute_error(torch.tensor(image), fits_scale=trajectory is not None)

        weight = 3e-3 if trajectory is None else 5e-4
        if not operator.has_time_axis:
            return find_best_weight(lambda w: compute_error(f"-e -R W:3:0:{w}"), weight)[0]
        error, weight = find_best_weight(lambda w: compute_error(f"-R T:1024:0:{w}"), 0.01)
        temporal = f"-R T:1024:0:{weight}"
        joint = find_best_weight(lambda w: compute_error(f"{temporal} -R T:3:0:{w}"), weight / 6)
        return min(error, joint[0])


def compare_errors(cases: list[mri_cases.Case], data: Path, directory: Path) -> str:
    """Return the table of our gain over `pics`, for each kind of scan."""
    gains, frame_gains = defaultdict(list), defaultdict(list)
    for case in cases:
        scan = case.build_scan(data)
        keys = {"axes": "ctyx" if scan.kspace.ndim == 4 else "cyx"}
        if scan.trajectory is not None:
            keys |= {"trajectory": scan.trajectory, "shape": list(scan.reference.shape[-2:])}
        prepared = PreparedScan(data=scan.kspace, **keys)
        prepared.problem.scan_truth = ScanTruth(scan.reference)
        error = prepared.compute_error(prepared.reconstruct_image())
        gains[case.kind].append(20 * np.log10(prepared.tune_pics(directory) / error))
        if prepared.operator.has_time_axis:
            frame_error = prepared.compute_error(prepared.reconstruct_frames())
            frame_gains[case.kind].append(20 * np.log10(frame_error / error))
        latest = [*gains[case.kind][-1:], *frame_gains[case.kind][-1:]]
        print(case.name, *(f"{gain:+.2f}" for gain in latest), file=sys.stderr, flush=True)
    header = ["scans", "count", "median gain over pics, dB", "worst", "over frame by frame"]
    rows = [
        [
            kind,
            str(len(values)),
            f"{np.median(values):+.2f}",
            f"{min(values):+.2f}",
            ", ".join(f"{gain:+.1f}" for gain in frame_gains[kind]),
        ]
        for kind, values in gains.items()
    ]
    return format_markdown_table(header, rows)


def main() -> None:
    """Print the table of each part."""
    kinds = {
        "masks": mri_cases.MASKS,
        "trajectories": mri_cases.TRAJECTORIES,
        "series": mri_cases.SERIES_KINDS,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--part", choices=kinds)
    parser.add_argument("--split", choices=["tuning", "test"], default="test")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for part in [arguments.part] if arguments.part else kinds:
        with tempfile.TemporaryDirectory() as name:
            cases = mri_cases.list_cases(arguments.split, kinds[part])
            print(compare_errors(cases, arguments.data, Path(name)))


if __name__ == "__main__":
    main()
