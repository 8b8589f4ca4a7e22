"""The number of jobs that a Hydra launcher runs at once, and the resources of each job."""

import itertools
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from filelock import FileLock, Timeout
from hydra.core.utils import env_override
from omegaconf import DictConfig, OmegaConf

from fieldbound.config import DeviceOptions
from fieldbound.errors import InputError

#: The default of `workers` on a cluster: the number of jobs per family.
CLUSTER_WORKER_COUNT = 4
#: Ray reads these when it is imported. They bind it to loopback and disable its usage reports.
_LOCAL_RAY_ENVIRONMENT = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@dataclass(frozen=True)
class Workers:
    """The workers of a launcher."""

    count: int = 1
    #: Whether they run on this host, with no scheduler to divide its cores and GPUs.
    share_host: bool = False
    are_processes: bool = True
    #: Whether the launcher queues jobs. Otherwise it starts every job that it receives at once.
    has_queue: bool = True

    @classmethod
    def from_config(cls, config: DictConfig) -> "Workers":
        """Derive the workers from `hydra.launcher`, `workers` and `device`."""
        launcher, count = config.hydra.launcher, config.workers
        if count is not None and (type(count) is not int or count < 1):
            raise InputError(f"workers must be a positive integer; got {count!r}")
        class_name = _get_class_name(launcher)
        local_count = _count_gpus(DeviceOptions(device=config.device).device) or _count_cores()
        if class_name == "BasicLauncher":
            if (count or 1) > 1:
                raise InputError("workers= needs a parallel launcher: add hydra/launcher=local")
            return cls(are_processes=False)
        if class_name == "JoblibLauncher":
            default_count = launcher.n_jobs if launcher.n_jobs > 0 else local_count
            return cls(count or default_count, share_host=True)
        if class_name == "LocalLauncher":
            return cls(count or local_count, share_host=True, has_queue=False)
        if class_name == "RayLauncher" and _is_local_ray(launcher):
            return cls(count or local_count)
        return cls(count or CLUSTER_WORKER_COUNT)


def _get_class_name(launcher: DictConfig) -> str:
    return launcher._target_.rpartition(".")[2]


def _count_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _count_gpus(device: str) -> int:
    return 0 if device == "cpu" else torch.cuda.device_count()


def _is_local_ray(launcher: DictConfig) -> bool:
    return (launcher.ray.init.get("address") or os.environ.get("RAY_ADDRESS") or "local") == "local"


@contextmanager
def configure_launcher(config: DictConfig, workers: Workers) -> Iterator[None]:
    """Adapt `config.hydra.launcher` to `workers`, and hold any connection to Ray."""
    launcher, device = config.hydra.launcher, DeviceOptions(device=config.device).device
    if _get_class_name(launcher) == "JoblibLauncher":
        launcher.n_jobs = workers.count
    if _get_class_name(launcher) != "RayLauncher":
        yield
    elif _is_local_ray(launcher):
        with _configure_local_ray(launcher.ray, device, workers.count):
            yield
    else:
        with _connect_to_ray_cluster(launcher.ray, device):
            yield


@contextmanager
def _configure_local_ray(options: DictConfig, device: str, worker_count: int) -> Iterator[None]:
    resources: dict[str, float] = {"num_cpus": max(_count_cores() // worker_count, 1)}
    if gpu_count := _count_gpus(device):
        resources["num_gpus"] = min(gpu_count / worker_count, 1)
    options.remote = resources | dict(options.remote)
    options.init.address = "local"  # with None, Ray joins any cluster that runs on this host
    # Ray's API server queries three clouds' metadata addresses even with usage reports off, and
    # `include_dashboard=False` still starts it. Ray has no option that disables it.
    with env_override(_LOCAL_RAY_ENVIRONMENT), patch("ray._private.node.Node.start_api_server"):
        import ray

        try:
            yield
        finally:
            ray.shutdown()


@contextmanager
def _connect_to_ray_cluster(options: DictConfig, device: str) -> Iterator[None]:
    import ray

    # The launcher reuses this connection. Its own call of `ray.init` adds `object_store_memory`,
    # which Ray rejects when it joins a running cluster.
    init_options: Any = OmegaConf.to_container(options.init, resolve=True)
    with ray.init(**init_options):
        # Ray queues a job forever if no node has the resources. With device=cuda the request is
        # kept, because an autoscaler may add a node for it.
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        max_cpu_count = max(node.get("CPU", 0) for node in nodes)
        if device in ("auto", "cpu") and max_cpu_count > 0:
            if (options.remote.get("num_cpus") or 0) > max_cpu_count:
                options.remote.num_cpus = int(max_cpu_count)
            if options.remote.get("num_gpus") and not any(node.get("GPU") for node in nodes):
                options.remote.num_gpus = 0
        yield


@contextmanager
def lease_gpu(gpu_ids: list[str]) -> Iterator[int]:
    """Yield the index of the GPU with the fewest jobs. A killed job's lease is released."""
    for slot in itertools.count():
        for index, gpu_id in enumerate(gpu_ids):
            name = f"fieldbound-{Path.home().name}-gpu-{gpu_id}-{slot}.lock"
            lock = FileLock(Path(tempfile.gettempdir()) / name)
            try:
                lock.acquire(timeout=0)
            except Timeout:
                continue
            try:
                yield index
            finally:
                lock.release()
            return


@contextmanager
def acquire_device(device: str, jobs_per_host: int) -> Iterator[str]:
    """Yield the device of one job, and limit torch to that job's fraction of the host's cores."""
    if jobs_per_host > 1:
        torch.set_num_threads(max(_count_cores() // jobs_per_host, 1))
    gpu_count = torch.cuda.device_count()
    if jobs_per_host == 1 or device not in ("auto", "cuda") or gpu_count < 2:
        yield device
        return
    gpu_ids = [str(torch.cuda.get_device_properties(index).uuid) for index in range(gpu_count)]
    with lease_gpu(gpu_ids) as index, torch.cuda.device(index):
        yield device if device == "auto" else f"cuda:{index}"  # auto selects the current GPU
