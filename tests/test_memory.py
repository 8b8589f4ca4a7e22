"""Memory limits, the ladder's memory estimate, and the chunked arithmetic of a direct fit."""

import re
import resource
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from fieldbound import InputError, train
from fieldbound.data.signal import Domain, Layout, Signal
from fieldbound.memory import GIB, check_memory, get_available_memory, read_cgroup_remaining_bytes
from fieldbound.models.base import compute_coordinates, make_grid_coordinates
from fieldbound.models.grid.family import Grid
from fieldbound.models.schedule import Schedule
from fieldbound.training.image_objective import ImageObjective
from fieldbound.training.memory import FIXED_BYTES, estimate_ladder_memory


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize(
    ("kind", "usage_key"), [(resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")]
)
def test_resource_limit_less_usage_is_available(kind, usage_key):
    used = 1024 * int(re.search(rf"{usage_key}:\s+(\d+)", Path("/proc/self/status").read_text())[1])
    limits = resource.getrlimit(kind)
    resource.setrlimit(kind, (used + GIB // 4, limits[1]))
    try:
        assert get_available_memory() == pytest.approx(GIB // 4, rel=0.05)
        check_memory(GIB // 8, "the fit")
        with pytest.raises(InputError, match=r"the fit needs about 3\.00 GiB .* 0\.2\d GiB"):
            check_memory(3 * GIB, "the fit")
    finally:
        resource.setrlimit(kind, limits)


@pytest.mark.parametrize(
    ("file_system", "controllers", "limit_name", "usage_name", "cache_key"),
    [
        ("cgroup2", "", "memory.max", "memory.current", "inactive_file"),
        (
            "cgroup",
            "memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file",
        ),
    ],
)
def test_ancestor_cgroup_limit_applies_and_page_cache_is_available(
    tmp_path, file_system, controllers, limit_name, usage_name, cache_key
):
    (tmp_path / "cgroup").write_text(f"0:{controllers}:/host/job/step\n")
    (tmp_path / "mountinfo").write_text(f"1 0 0:1 /host {tmp_path} rw - {file_system} none rw\n")
    for name, limit in (("job", 1000), ("job/step", "max")):
        (tmp_path / name).mkdir()
        (tmp_path / name / limit_name).write_text(f"{limit}\n")
        (tmp_path / name / usage_name).write_text("700\n")
        (tmp_path / name / "memory.stat").write_text(f"{cache_key} 50\n")
    assert list(read_cgroup_remaining_bytes(tmp_path)) == [350]


def test_estimate_covers_numpy_peak_of_a_ladder():
    volume = np.random.default_rng(0).random((128, 128, 128), dtype=np.float32)
    sizes = [48, 64, 80]
    train(volume[:8, :8, :8], "grid", size=[3, 4], out="imports")
    tracemalloc.start()
    try:
        train(volume, "grid", size=sizes, out="study")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    estimate = estimate_ladder_memory(Grid(Domain(volume.shape)), sizes, 1) - FIXED_BYTES
    assert peak_bytes <= estimate <= 2 * peak_bytes


def test_direct_fit_allocates_one_copy_and_matches_float64_arithmetic():
    values = np.random.default_rng(0).normal(300, 2, (1024, 1024, 3)).astype(np.float32)
    measured = values > 299
    signal = Signal("image", values, Layout(values.shape, channel_axis=2), measured)
    prediction = values + np.float32(0.5)
    tracemalloc.start()
    try:
        objective = ImageObjective(signal, True)
        residual = objective.compute_residual(prediction)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2 * values.nbytes
    centered = values - values.mean((0, 1), dtype=float)
    expected = 0.15 * centered / centered.std()
    np.testing.assert_allclose(objective.target.view(values.shape), expected, atol=1e-6)
    assert residual == pytest.approx(0.5 * np.sqrt(measured.sum()))


@pytest.mark.parametrize(
    ("values", "scale"), [([0.2, 0.4], 1), ([280, 300], 300), ([-0.5, 0], 0.5)]
)
def test_paper_recipe_scale(values, scale):
    assert (
        ImageObjective(Signal("line", np.float32(values)[:, None], Layout((2,))), False).scale
        == scale
    )


@pytest.mark.parametrize("shape", [(7,), (5, 9), (4, 3, 11)])
def test_coordinates_from_indices_equal_full_grid(shape):
    expected = make_grid_coordinates(shape, torch.device("cpu"))
    assert torch.equal(compute_coordinates(torch.arange(len(expected)), shape), expected)


@pytest.mark.parametrize("point_count", [50, 1000, 70_000])
def test_minibatches_follow_one_permutation_per_epoch(point_count):
    schedule = Schedule(250, 0.1, batch_size=7)
    actual = torch.cat(
        [schedule.sample_batches(index, point_count) for index in range(3)]
    ).flatten()
    epochs = [np.random.default_rng(epoch).permutation(point_count) for epoch in range(35)]
    np.testing.assert_array_equal(actual, np.concatenate(epochs)[: 250 * 7])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this limit")
def test_oversized_volume_is_rejected_with_its_memory_estimate(run_invalid_command):
    np.save("volume.npy", np.random.default_rng(0).integers(256, size=(224,) * 3, dtype=np.uint8))
    run_invalid_command(
        "train", "data=absent.npy"
    )  # performs the command's imports, which need address space
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(
        resource.RLIMIT_AS, (psutil.Process().memory_info().vms + GIB // 2, limits[1])
    )
    try:
        message = run_invalid_command("train", "data=volume.npy", "arch=grid", "size=64,128")
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    expected = estimate_ladder_memory(Grid(Domain((224,) * 3)), [64, 128], 1)
    assert f"11,239,424 samples needs about {expected / GIB:.2f} GiB of memory, but 0." in message
