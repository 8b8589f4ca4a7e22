"""Noise levels, prewhitening and the choice of two sets of maps, on measured scans.

Usage: python benchmarks/mri_coils.py DATA
"""

import sys
import time
from pathlib import Path

import numpy as np
import scipy.io
import torch
from mri_cases import FOLDED_SCAN, Case, list_cases
from scipy.linalg import eigh

from fieldbound.inverse.bootstrap import estimate_errors
from fieldbound.inverse.operators.cartesian import CartesianSense
from fieldbound.tasks.mri.kspace_data import KSpaceData
from fieldbound.tasks.mri.problem import ScanProblem
from fieldbound.tasks.mri.sampling import create_sampling_mask

#: The noise of knee_1coil_full_kspace.mat, in the empty background of its image.
KNEE_NOISE = 9.3e-6


def print_coil_table(data_directory: Path) -> None:
    """Print what the default settings do to each test scan, and to the folded scan."""
    print("| scan | coils | virtual | sets | whitened | noise spread before, after (dB) | CPU s |")
    print("|---|---|---|---|---|---|---|")
    cases = list_cases("test", ["equispaced_3", "random_lines"])
    for case in [*cases, Case(FOLDED_SCAN, "equispaced_2")]:
        scan, start = case.build_scan(data_directory), time.process_time()
        problem = ScanProblem(KSpaceData(case.name, scan.kspace, scan.mask), None, None)
        arrays, metadata = problem.compute_arrays(), problem.metadata
        seconds, covariance = time.process_time() - start, scan.reference_covariance
        transform = arrays.get("coil_transform", np.eye(metadata.coils))
        after = transform @ covariance @ transform.conj().T
        # The first is the covariance in the same subspace of the coils, without whitening.
        variances = eigh(after, transform @ transform.conj().T)[0], eigh(after)[0]
        spreads = ", ".join(f"{10 * np.log10(values).std():.1f}" for values in variances)
        print(
            f"| {case.name} | {metadata.coils} | {len(transform)} | {metadata.map_sets} | "
            f"{'yes' if metadata.prewhitening else 'no'} | {spreads} | {seconds:.2f} |"
        )


def print_knee_noise(data_directory: Path) -> None:
    """Print the estimated noise of the low-SNR knee, whole and at 4x random lines."""
    kspace = scipy.io.loadmat(data_directory / "mri/knee_1coil_full_kspace.mat")["kdata"]
    for acceleration in (1, 4):
        mask = create_sampling_mask("random", kspace.shape, acceleration, np.random.default_rng(0))
        measurements = torch.from_numpy((kspace * mask).astype(np.complex64))[None]
        noise = estimate_errors(measurements, CartesianSense(mask), {}).noise.std
        print(f"knee at {acceleration}x: {noise:.3g} ({noise / KNEE_NOISE - 1:+.0%})", flush=True)


if __name__ == "__main__":
    print_coil_table(Path(sys.argv[1]))
    print_knee_noise(Path(sys.argv[1]))
