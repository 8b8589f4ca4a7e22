"""Settings of the memory allocator and the garbage collector that make a command faster."""

import atexit
import gc
import importlib
import sys
from types import ModuleType

#: glibc's dynamic mmap threshold rises to the size of any freed block of up to 32 MiB.
MMAP_THRESHOLD_BYTES = 30 * 2**20

_is_command_process = False


def raise_mmap_threshold() -> None:
    """Make glibc reuse the memory of temporary arrays, whose pages would otherwise fault anew.

    Freeing any large array has the same effect, so a library call may do this.
    """
    bytes(MMAP_THRESHOLD_BYTES)


def configure_command_process() -> None:
    """Change the whole process's garbage collection, which a library call must not do."""
    global _is_command_process
    _is_command_process = True
    raise_mmap_threshold()
    atexit.register(gc.freeze)


def import_large_module(name: str) -> ModuleType:
    """Import a module. In a command, exclude the imported objects from garbage collection.

    They last until the process exits, and traversing them takes a seventh of a short command.
    """
    if name in sys.modules or not _is_command_process:
        return importlib.import_module(name)
    gc.collect()
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()
