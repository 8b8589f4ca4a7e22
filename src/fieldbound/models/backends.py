"""Selection of the device and of the optional CUDA libraries. torch is the default backend."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.resources import files
from pathlib import Path
from types import ModuleType

import torch

from fieldbound.errors import InputError

TINY_CUDA_NN, NERFACC = "tiny-cuda-nn", "nerfacc"
INSTALL_COMMANDS = {
    TINY_CUDA_NN: "pip install --no-build-isolation "
    "git+https://github.com/NVlabs/tiny-cuda-nn#subdirectory=bindings/torch",
    NERFACC: "pip install ninja, with nvcc on the PATH",
}

#: On these devices, models train one at a time and in compiled kernels. On others they are stacked.
HOST_DEVICE_TYPES = {"cpu"}

_requested_backend = ContextVar("backend", default="auto")

# A forked child inherits OpenMP's thread pool without its threads, so its first parallel torch
# operation would deadlock. torch's DataLoader workers use one thread for the same reason.
os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def resolve_device(name: str) -> torch.device:
    """Return the device for `name`, which is cpu, cuda or cuda:N."""
    device_type, _, index = str(name).partition(":")
    if name != "cpu" and (device_type != "cuda" or not (index or "0").isdecimal()):
        raise InputError(f"device must be auto, cpu, cuda or cuda:N; got {name!r}")
    if device_type == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"device={name}, but torch detects {torch.cuda.device_count()} CUDA devices"
        )
    return torch.device(name)


def is_accelerator(device: torch.device) -> bool:
    """Return whether a ladder on `device` is one batched computation in torch."""
    return device.type not in HOST_DEVICE_TYPES


def use_mixed_precision(device: torch.device, is_allowed: bool) -> torch.autocast:
    """Return a context that computes in bfloat16, if that is allowed and fast on `device`."""
    is_enabled = is_allowed and has_fast_bfloat16(device)
    # A cached cast would be stale in a CUDA graph, and lack a gradient after nerfacc's sampler.
    return torch.autocast(device.type, torch.bfloat16, is_enabled, cache_enabled=False)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has native bfloat16 matrix products."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # torch has no public query for this instruction set.
    return torch.cpu._is_avx512_bf16_supported()


@cache
def import_tiny_cuda_nn() -> ModuleType | None:
    """Import tiny-cuda-nn, or return None if it is unavailable."""
    try:
        import tinycudann
    except (ImportError, OSError):  # OSError: it is installed, but not for this GPU
        return None
    return tinycudann


@cache
def import_nerfacc_kernels() -> ModuleType | None:
    """Import nerfacc's CUDA extension, or return None if it is unavailable.

    The first call on a host compiles it. MAX_JOBS is capped because each compiler needs gigabytes.
    """
    os.environ.setdefault("MAX_JOBS", "4")
    try:
        # nerfacc has no public function that builds its extension or reports a failed build.
        from nerfacc.cuda._backend import _C
    except (ImportError, OSError, RuntimeError):  # RuntimeError: no ninja, or the build failed
        return None
    return _C


@cache
def _has_built_nerfacc_kernels() -> bool:
    """Return whether nerfacc's CUDA extension loads without minutes of compilation."""
    from torch.utils.cpp_extension import _get_build_directory

    package_directory = Path(str(files("nerfacc")))
    build_directory = Path(_get_build_directory("nerfacc_cuda", verbose=False))
    return any(package_directory.glob("csrc.*")) or any(build_directory.glob("*.so"))


def is_backend_used(library: str, device: torch.device) -> bool:
    """Return whether `library` is available on `device` and allowed by the selected backend."""
    if device.type != "cuda" or _requested_backend.get() == "torch":
        return False
    if library == TINY_CUDA_NN:
        return import_tiny_cuda_nn() is not None
    may_load = _requested_backend.get() == NERFACC or _has_built_nerfacc_kernels()
    return may_load and import_nerfacc_kernels() is not None


@contextmanager
def use_backend(name: str, device: torch.device) -> Iterator[None]:
    """Select the backend within a context.

    Args:
        name: `auto` uses the available libraries and `torch` uses none. A library's name raises
            `InputError` if that library is unavailable.
        device: The device that will run the models.
    """
    if name not in ("auto", "torch", *INSTALL_COMMANDS):
        raise InputError(
            f"backend must be auto, torch, {' or '.join(INSTALL_COMMANDS)}; got {name!r}"
        )
    token = _requested_backend.set(name)
    try:
        if name in INSTALL_COMMANDS and not is_backend_used(name, device):
            raise InputError(
                f"backend={name} needs a CUDA device, and its kernels: run `make install-gpu` "
                f"in a checkout, or {INSTALL_COMMANDS[name]}"
            )
        yield
    finally:
        _requested_backend.reset(token)
