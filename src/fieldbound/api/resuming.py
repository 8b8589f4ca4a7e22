"""Reuse of the finished signals of a data set in `estimate`, which has no store of fits."""

import inspect
import pkgutil
import shlex
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from fieldbound.data.signal import hash_array
from fieldbound.storage.fits import compute_cache_key
from fieldbound.storage.ledger import compute_checksum
from fieldbound.study.analysis import ANALYSIS_VERSION
from fieldbound.tasks.base import Task
from fieldbound.tasks.fingerprint import hash_module_source

#: The file in a finished study that holds the key of its inputs and results.
BUILTIN_MARKER = ".finished"
#: The same for a user's method. It may depend on files that no key covers, such as weights, so
#: this marker is deleted at the end of a run, and only an interrupted run is resumed.
USER_METHOD_MARKER = ".finished_in_run"
#: The keys that do not affect a result.
IGNORED_KEYS = ("out", "overwrite", "method_timeout")


def _hash_files(text: str) -> list[str]:
    """Return the checksums of the files that a path, or the words of a command line, name."""
    names, checksums = [text], []
    with suppress(ValueError):
        names += [shutil.which(word) or word for word in shlex.split(text)]
    for name in dict.fromkeys(names):
        with suppress(OSError, RuntimeError):
            path = Path(name).expanduser()
            children = sorted(path.iterdir()) if path.is_dir() and name == text else [path]
            checksums += [compute_checksum(child) for child in children if child.is_file()]
    return checksums


def _describe_value(value: Any) -> Any:
    """Return JSON values that change with `value`. Raise `TypeError` if there are none."""
    if isinstance(value, Mapping):
        return [[str(key), _describe_value(item)] for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [_describe_value(item) for item in value]
    if isinstance(value, str | Path):
        return [str(value), *_hash_files(str(value))]
    if isinstance(value, np.ndarray):
        return hash_array(value)
    is_named = inspect.isfunction(value) and "<" not in value.__qualname__
    if is_named and (source_hash := hash_module_source(value.__module__)):
        return [value.__qualname__, source_hash]
    if value is None or isinstance(value, int | float):
        return value
    raise TypeError(f"cannot tell whether {value!r} has changed")


def _resolve_methods(method: Any) -> Any:
    """Replace import paths by their objects, so that the key covers their source."""
    if isinstance(method, Mapping):
        return {name: _resolve_methods(item) for name, item in method.items()}
    if isinstance(method, list | tuple):
        return [_resolve_methods(item) for item in method]
    is_import_path = isinstance(method, str) and method != "builtin"
    return pkgutil.resolve_name(method) if is_import_path else method


def _compute_input_key(task_type: type[Task], values: Mapping[str, Any]) -> str | None:
    """Return the hash of a study's keys and files, or None if some value cannot be hashed."""
    keys = {key: value for key, value in values.items() if key not in IGNORED_KEYS}
    try:
        description = _describe_value(keys | {"method": _resolve_methods(keys.get("method"))})
    except (TypeError, ValueError, ImportError, AttributeError):
        return None
    code = version("fieldbound"), ANALYSIS_VERSION, task_type.name, task_type.source_hashes
    return compute_cache_key(code, description)


def run_unless_finished(
    run_study: Callable[[Mapping[str, Any]], object],
    task_type: type[Task],
    values: Mapping[str, Any],
) -> None:
    """Call `run_study(values)`, unless `out` holds the unchanged results of the same inputs."""
    directory, key = Path(values["out"]), _compute_input_key(task_type, values)
    is_builtin = values.get("method") in (None, "builtin") and not values.get("method_command")
    marker_path = directory / (BUILTIN_MARKER if is_builtin else USER_METHOD_MARKER)

    def format_marker() -> str:
        return f"{key} {compute_checksum(directory / 'summary.json')}"

    with suppress(OSError):
        if marker_path.read_text() == format_marker():
            return
    run_study(values)
    if key is not None:
        marker_path.write_text(format_marker())
