"""Writes that leave either the old file or the complete new one."""

import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fieldbound.storage.ledger import record_file


def _get_temporary_path(path: Path, suffix: str | None = None) -> Path:
    return path.with_name(f".{uuid.uuid4().hex}{suffix or path.suffix}")


@contextmanager
def write_atomically(path: Path, suffix: str | None = None) -> Iterator[Path]:
    """Yield a temporary path with `suffix`, and move it to `path` after the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = _get_temporary_path(path, suffix)
    try:
        yield temporary_path
        record_file(path, temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def write_files_together() -> Iterator[Callable[[Path], Path]]:
    """Yield a function from a path to a temporary one, and move all written files at the end."""
    destinations: dict[Path, Path] = {}

    def defer_path(path: Path) -> Path:
        temporary_path = _get_temporary_path(path)
        destinations[temporary_path] = path
        return temporary_path

    try:
        yield defer_path
    finally:
        for temporary_path, path in destinations.items():
            if temporary_path.exists():
                temporary_path.replace(path)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    """Write strict JSON atomically."""
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n")


def write_array(path: Path, array: np.ndarray) -> None:
    """Write an NPY file atomically."""
    with write_atomically(path) as temporary_path:
        np.save(temporary_path, array)
