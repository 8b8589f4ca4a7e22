"""The memory that this process may still allocate, under every limit that applies to it."""

import resource
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from fieldbound.errors import InputError

GIB = 2**30

# File system type -> (limit file, usage file, key of the reclaimable page cache in memory.stat).
CGROUP_FILES = {
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    "cgroup2": ("memory.max", "memory.current", "inactive_file"),
}


def get_available_memory() -> int:
    """Return the number of bytes that this process may still allocate.

    This is the minimum of the available RAM and of what remains under RLIMIT_AS, RLIMIT_DATA and
    the memory limits of the process's control group and its ancestors (containers, SLURM jobs).
    """
    remaining = [psutil.virtual_memory().available]
    if psutil.LINUX:  # macOS enforces neither resource limit, and has no control groups.
        usage = psutil.Process().memory_info()
        for kind, used in ((resource.RLIMIT_AS, usage.vms), (resource.RLIMIT_DATA, usage.data)):
            soft_limit, _ = resource.getrlimit(kind)
            if soft_limit != resource.RLIM_INFINITY:
                remaining.append(soft_limit - used)
        remaining.extend(read_cgroup_remaining_bytes(Path("/proc/self")))
    return max(0, int(min(remaining)))


def check_memory(required_bytes: int, description: str) -> None:
    """Raise `InputError` if `required_bytes` exceeds the available memory.

    Args:
        required_bytes: Estimated peak allocation, in addition to the process's current usage.
        description: The subject of the message, such as "fitting a 512x512x512 signal".
    """
    available_bytes = get_available_memory()
    if required_bytes > available_bytes:
        raise InputError(
            f"{description} needs about {required_bytes / GIB:.2f} GiB of memory, but "
            f"{available_bytes / GIB:.2f} GiB is available to this process; "
            "use a smaller input or raise the memory limit"
        )


def read_cgroup_remaining_bytes(process_directory: Path) -> Iterator[int]:
    """Yield the bytes that remain under each control group limit (v1 or v2) of a process.

    Args:
        process_directory: The process's directory in /proc, with `cgroup` and `mountinfo`.
    """
    for file_system, directory in _find_cgroup_directories(process_directory):
        limit_name, usage_name, cache_key = CGROUP_FILES[file_system]
        try:
            limit = (directory / limit_name).read_text().strip()
            used = int((directory / usage_name).read_text())
            statistics = (directory / "memory.stat").read_text().splitlines()
        except OSError:  # The memory controller is disabled or not readable at this level.
            continue
        if limit != "max":
            reclaimable = int(dict(line.split() for line in statistics).get(cache_key, 0))
            yield int(limit) - used + reclaimable


def _find_cgroup_directories(process_directory: Path) -> Iterator[tuple[str, Path]]:
    """Yield (file system type, directory) of the process's memory cgroup and its ancestors."""
    try:
        memberships = (process_directory / "cgroup").read_text().splitlines()
        mounts = (process_directory / "mountinfo").read_text().splitlines()
    except OSError:  # A kernel without control groups.
        return
    groups = {}
    for line in memberships:
        _, controllers, path = line.split(":", 2)
        if not controllers:
            groups["cgroup2"] = PurePosixPath(path)
        elif "memory" in controllers.split(","):
            groups["cgroup"] = PurePosixPath(path)
    for line in mounts:
        mount_fields, _, file_system_fields = line.partition(" - ")
        root, mount_point = mount_fields.split()[3:5]
        file_system = file_system_fields.split()[0]
        # A container mounts only a subtree of the hierarchy, which starts at `root`.
        if file_system in groups and groups[file_system].is_relative_to(root):
            relative_path = groups[file_system].relative_to(root)
            for ancestor in (relative_path, *relative_path.parents):
                yield file_system, Path(mount_point, ancestor)
