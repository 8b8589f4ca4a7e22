"""The memory that coil maps and a reconstruction need."""

import tracemalloc

import numpy as np
import pytest

from fieldbound.errors import InputError
from fieldbound.tasks.mri.coils import estimate_coil_maps, estimate_espirit_memory
from fieldbound.tasks.mri.fourier import compute_kspace_radius
from fieldbound.tasks.mri.kspace_data import KSpaceData
from fieldbound.tasks.mri.problem import ScanProblem
from fieldbound.tasks.mri.simulation import simulate_scan


def test_volume_maps_are_accurate_within_the_memory_estimate():
    image = (compute_kspace_radius((20, 24, 16)) < 0.8).astype(np.complex64)
    scan = simulate_scan("ball", image, "full", noise=0.001, coils=8)
    tracemalloc.start()
    maps = estimate_coil_maps(scan)[0]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.abs((maps.conj() * scan.maps).sum(0))[image != 0].min() > 0.98
    assert peak_bytes < estimate_espirit_memory(8, image.shape)


def test_oversized_reconstruction_is_rejected_before_any_work():
    kspace = np.broadcast_to(np.complex64(1), (64, 2048, 2048, 2048))
    with pytest.raises(InputError, match=r"needs about [\d.]+ GiB"):
        ScanProblem(KSpaceData("huge", kspace, np.broadcast_to(True, kspace.shape[1:])), None, None)
