"""Read-only installations and forked workers. Each scenario runs in its own interpreter."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fieldbound
from fieldbound.models.compiled import create_private_directory

READ_ONLY_SCRIPT = """
import numpy as np
from fieldbound.models.interpolation_kernels import accumulate_interpolation
import third_party

values = np.zeros((1, 1), np.float32)
accumulate_interpolation(np.float32([[1], [3]]), np.array([2]), np.float32([[0.5]]), values, False)
assert values[0, 0] == 2
"""

FORK_SCRIPT = """
import multiprocessing
import numpy as np
import torch
from fieldbound import Recipe, train

image = np.random.default_rng(0).random((192, 192), dtype=np.float32)

def fit(arch, out):
    study = train(image, arch, size=[4], restarts=1, recipe=Recipe(steps=2), out=out)
    return study.rungs[0]["residual"]

torch.set_num_threads(2)
expected = fit("gaplanes", "parent")  # Starts OpenMP's threads, and compiles no NGP kernel.
with multiprocessing.get_context("fork").Pool(1) as pool:
    jobs = [(arch, arch) for arch in ("gaplanes", "ngp", "ffn", "grid")]
    residuals = pool.starmap_async(fit, jobs).get(timeout=300)
np.testing.assert_allclose(residuals[0], expected, rtol=1e-5)
assert np.isfinite(residuals).all()
"""


def test_kernels_run_from_read_only_installation_and_home(tmp_path):
    site, home, temporary = (tmp_path / name for name in ("site", "home", "tmp"))
    package = Path(fieldbound.__file__).parent
    shutil.copytree(package, site / "fieldbound", ignore=shutil.ignore_patterns("__pycache__"))
    # sigpy declares cached functions in this way.
    (site / "third_party.py").write_text("import numba\n@numba.njit(cache=True)\ndef f(): pass\n")
    home.mkdir()
    temporary.mkdir()
    for directory in (home, site, *filter(Path.is_dir, site.rglob("*"))):
        directory.chmod(0o555)
    command = [sys.executable, "-c", READ_ONLY_SCRIPT]
    if os.geteuid() == 0:  # Without this capability, permission bits apply to root too.
        command = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all", *command]
    environment = {"HOME": home, "PYTHONPATH": site, "TMPDIR": temporary, "PATH": os.defpath}
    subprocess.run(command, env=environment, check=True)
    assert list(create_private_directory(temporary).rglob("*.nbi"))


@pytest.mark.parametrize("kind", ["world_writable", "symbolic_link", "other_owner"])
def test_cache_directory_controlled_by_others_is_not_used(tmp_path, kind):
    default_directory = create_private_directory(tmp_path)
    assert create_private_directory(tmp_path) == default_directory
    if kind == "world_writable":
        default_directory.chmod(0o777)
    elif kind == "symbolic_link":
        default_directory.symlink_to(default_directory.rename(tmp_path / "target"))
    elif os.geteuid() == 0:
        os.chown(default_directory, 65534, 65534)
    else:
        pytest.skip("changing a directory's owner requires root")
    directory = create_private_directory(tmp_path)
    assert directory != default_directory
    assert directory.stat().st_mode & 0o777 == 0o700


def test_every_family_trains_in_forked_pool_after_parent_trained():
    subprocess.run([sys.executable, "-c", FORK_SCRIPT], check=True)
