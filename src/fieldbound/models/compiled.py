"""Compilation of the CPU kernels with numba, and the location of their disk cache."""

import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from filelock import FileLock
from numba.misc.appdirs import user_cache_dir

# All fast-math flags except those that assume finite values, which would hide a diverged fit.
FAST_MATH = {"contract", "reassoc", "arcp", "nsz"}


def create_private_directory(parent: Path) -> Path:
    """Return a directory in `parent` that only the current user can access.

    numba unpickles and executes what it finds in its cache. The directory's name is stable, so
    that later runs reuse it, unless that path exists with another owner, type or mode.
    """
    directory = parent / f"fieldbound-numba-{os.geteuid()}"
    try:
        directory.mkdir(mode=0o700)
    except FileExistsError:
        status = directory.lstat()
        is_private = status.st_uid == os.geteuid() and status.st_mode & 0o077 == 0
        if not (stat.S_ISDIR(status.st_mode) and is_private):
            return Path(tempfile.mkdtemp(prefix=f"{directory.name}-", dir=parent))
    return directory


def _is_writable(directory: Path) -> bool:
    """Return whether `directory` is writable or can be created."""
    existing = next(path for path in (directory, *directory.parents) if os.access(path, os.F_OK))
    return existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)


def _configure_cache_directory() -> None:
    """Give numba a temporary cache directory if NUMBA_CACHE_DIR and the user's are read-only.

    Without one, `cache=True` raises on import from a read-only installation, also in sigpy.
    """
    config: Any = numba.config
    candidates = (config.CACHE_DIR, user_cache_dir("numba"))
    if not any(path and _is_writable(Path(path).absolute()) for path in candidates):
        # Not the environment variable: jobs on other hosts would inherit an unchecked path.
        config.CACHE_DIR = str(create_private_directory(Path(tempfile.gettempdir())))


_configure_cache_directory()


def compile_kernel(function: Callable[..., Any], flags: set[str] = FAST_MATH) -> Any:
    """Decorate `function` so that numba compiles it on first use and caches it on disk.

    A file lock serializes compilation, so parallel jobs wait for the first and load its result.
    """
    dispatcher: Any = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=flags)(
        function
    )
    lock_path = Path(dispatcher.stats.cache_path) / "compile.lock"
    compile_or_load = dispatcher.compile

    def compile_with_lock(signature: Any) -> Any:
        # Created per call, because a forked child cannot use its parent's lock object. The
        # singleton is reentrant, which a kernel that calls another kernel requires.
        with FileLock(lock_path, is_singleton=True):
            return compile_or_load(signature)

    dispatcher.compile = compile_with_lock
    return dispatcher


def compile_ordered_kernel(function: Callable[..., Any]) -> Any:
    """Decorate `function` like `compile_kernel`, but keep the order of its arithmetic.

    A kernel that another calls is optimized twice, and the process that compiles it runs a
    different copy than one that loads the cache. Reordered, the two would round differently.
    """
    return compile_kernel(function, set())


def inline_kernel(function: Callable[..., Any]) -> Any:
    """Decorate `function` so that numba copies its body into each kernel that calls it."""
    return numba.njit(inline="always")(function)
