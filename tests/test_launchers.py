"""Parallel sweeps with joblib, Ray and submitit."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import torch
import yaml
from wandb_records import read_run

from fieldbound.cli.main import main
from fieldbound.cli.workers import lease_gpu
from fieldbound.training import preemption
from fieldbound.training.module import ModelBatchModule

SWEEP = ("size=4,6,8", "resolution=32", "recipe.steps=300", "device=cpu")
SMALL = ("size=4,6", "resolution=16", "recipe.steps=400", "restarts=1")
TRAIN = (Path(sys.executable).with_name("fieldbound"), "train")

# Ray's API server queries cloud metadata addresses, so the head runs without it. Closing the
# script's stdin stops exactly the processes that it started.
RAY_HEAD_SCRIPT = """
import sys
from unittest.mock import patch

import ray

with patch("ray._private.node.Node.start_api_server"):
    context = ray.init(
        "local", num_cpus=1, num_gpus=0, object_store_memory=80_000_000, _temp_dir=sys.argv[1]
    )
with context:
    print(context.address_info["gcs_address"], flush=True)
    sys.stdin.read()
"""

# It runs in the submitit job, and sends the signals of a SLURM pre-emption during a step.
PREEMPTION_MODULE = """
import os
import signal

from lightning.pytorch import Callback


class Preempt(Callback):
    def on_train_batch_start(self, trainer, module, group_index, index):
        if group_index != module.completed_group_count:
            return
        with open("trained_steps.txt", "a") as file:
            print(group_index, os.getpid(), file=file)
        if group_index == 0:
            os.kill(os.getpid(), signal.SIGTERM)
        if group_index == 1:
            os.kill(os.getpid(), signal.SIGUSR2)
"""


def read_rungs():
    return json.loads(Path("study/summary.json").read_bytes())["rungs"]


def assert_rungs_match(rungs, expected_rungs):
    for rung, expected in zip(rungs, expected_rungs, strict=True):
        # FFN's restarts share matrix products, whose rounding depends on the model batch. With
        # so few steps, the difference exceeds the 2% that test_solvers.py allows by default.
        tolerance = 0.08 if rung["arch"] == "ffn" else 1e-6
        assert rung["actual"] == pytest.approx(expected["actual"], rel=tolerance)
        assert rung["restarts"] == expected["restarts"]


@pytest.fixture
def ray_head(monkeypatch):
    """Start a Ray head on loopback with one CPU and no GPU, and name it in RAY_ADDRESS."""
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    # pytest's tmp_path is too long for the paths of Ray's Unix sockets.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        command = [sys.executable, "-c", RAY_HEAD_SCRIPT, directory]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, text=True, **pipes) as head:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            monkeypatch.setenv("RAY_ADDRESS", address)
            yield


def test_parallel_sweep_matches_serial_sweep(run_command):
    sweep = ("arch=grid,ngp,ffn", *SWEEP)
    expected = run_command("train", *sweep, out="serial")["rungs"]
    subprocess.run([*TRAIN, *sweep, "workers=2", "hydra/launcher=local", "out=study"], check=True)
    rungs = read_rungs()
    assert_rungs_match(rungs, expected)
    assert {"ngp_0", "ngp_1"} <= {path.name for path in Path("study/.hydra").iterdir()}
    history = read_run()[1]
    assert len([key for key in history if key.startswith("training/ngp")]) == 9
    assert history["ngp/actual"] == [rung["actual"] for rung in rungs if rung["arch"] == "ngp"]


def check_ray_launcher(run_command, launcher):
    expected = run_command("train", *SMALL, out="serial")["rungs"]
    options = (f"hydra/launcher={launcher}", "workers=1", "logger=none", "out=study")
    subprocess.run([*TRAIN, *SMALL, *options], check=True, timeout=300)
    assert_rungs_match(read_rungs(), expected)


def test_ray_launcher_starts_a_local_instance(run_command, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    check_ray_launcher(run_command, "ray")


def test_ray_cluster_launcher_joins_a_head_with_fewer_resources_than_requested(
    run_command, ray_head
):
    check_ray_launcher(run_command, "ray_cluster")


def test_preempted_submitit_job_is_requeued_and_resumes(run_command):
    Path("preempt.py").write_text(PREEMPTION_MODULE)
    expected = run_command("train", *SMALL, "device=cpu", out="serial")["rungs"]
    options = ("hydra/launcher=submitit_local", "workers=1", "device=cpu", "--config-dir=.")
    callback = "+trainer.callbacks=[{_target_:preempt.Preempt}]"
    assert_rungs_match(run_command("train", *SMALL, *options, callback)["rungs"], expected)
    lines = Path("trained_steps.txt").read_text().splitlines()
    steps, process_ids = zip(*map(str.split, lines), strict=True)
    assert steps == ("0", "1", "2", "3")
    assert process_ids[0] == process_ids[1] != process_ids[2] == process_ids[3]


def test_signal_handler_runs_within_a_step_that_exceeds_the_deferral(run_command, monkeypatch):
    def signal_and_block(*_):
        os.kill(os.getpid(), signal.SIGUSR2)
        for _ in range(1000):
            time.sleep(0.01)
        pytest.fail("the handler did not run")

    monkeypatch.setattr(preemption, "MAX_DEFERRAL_SECONDS", 0.05)
    monkeypatch.setattr(ModelBatchModule, "training_step", signal_and_block)
    previous_handler = signal.signal(signal.SIGUSR2, lambda *_: sys.exit(144))
    try:
        run_command("train", *SMALL, status=144)
    finally:
        signal.signal(signal.SIGUSR2, previous_handler)


@pytest.mark.parametrize(
    ("launcher", "key", "cpu_value"),
    [("slurm", "gpus_per_node", None), ("ray_cluster", "ray.remote.num_gpus", 0)],
)
def test_cluster_job_requests_a_gpu_unless_device_is_cpu(capsys, launcher, key, cpu_value):
    flags = ("--cfg", "hydra", "--resolve", "--package", f"hydra.launcher.{key}")
    for device, expected in (("auto", 1), ("cpu", cpu_value)):
        assert main(["train", f"hydra/launcher={launcher}", f"device={device}", *flags]) == 0
        assert yaml.safe_load(capsys.readouterr().out) == expected


def test_jobs_lease_the_gpu_with_the_fewest_jobs(tmp_path):
    gpu_ids = [f"{tmp_path.name}-{letter}" for letter in "ab"]
    with lease_gpu(gpu_ids) as first:
        with lease_gpu(gpu_ids) as second, lease_gpu(gpu_ids) as third:
            assert (first, second, third) == (0, 1, 0)
        with lease_gpu(gpu_ids) as fourth:
            assert fourth == 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="the backends may be installed")
@pytest.mark.parametrize("backend", ["tiny-cuda-nn", "nerfacc"])
def test_missing_backend_error_names_the_install_command(run_invalid_command, backend):
    assert "make install-gpu" in run_invalid_command("train", f"backend={backend}")


def test_workers_require_a_parallel_launcher(run_invalid_command):
    assert "hydra/launcher=local" in run_invalid_command("train", "workers=2")
