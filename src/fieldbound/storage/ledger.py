"""The record of each file that fieldbound wrote in a directory of results.

Such a directory has a ledger: a hidden subdirectory with one small record for each file. A record
is written before its file is moved into place, so it is valid after a kill, and parallel jobs need
no lock. It is keyed by the relative path and holds a checksum, so it is valid in a copy.
"""

import hashlib
import json
import uuid
from pathlib import Path
from typing import NamedTuple

LEDGER_NAME = ".fieldbound"
#: The most directory levels between a ledger and a file, as in `grid/8/prediction.npy`.
MAX_DEPTH = 3
#: Files in these directories are named by a hash or by W&B, and need no record.
UNRECORDED_DIRECTORIES = ("fits", "inputs", "checkpoints", "outputs", "wandb")


class _Version(NamedTuple):
    size: int
    mtime_ns: int
    checksum: str


def compute_checksum(path: Path) -> str:
    """Return the hexadecimal SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _find_record_path(path: Path) -> Path | None:
    """Return the path of the record in the nearest ledger, or None if `path` gets no record."""
    for directory in path.parents[:MAX_DEPTH]:
        if (directory / LEDGER_NAME).is_dir():
            relative_path = path.relative_to(directory)
            if relative_path.parts[0] in UNRECORDED_DIRECTORIES:
                return None
            name = hashlib.sha256(bytes(relative_path)).hexdigest()[:32]
            return directory / LEDGER_NAME / name
    return None


def _read_versions(path: Path) -> list[_Version]:
    if (record_path := _find_record_path(path)) is None:
        return []
    try:
        return [_Version(*fields) for fields in json.loads(record_path.read_bytes())]
    except (FileNotFoundError, ValueError, TypeError):
        return []


def record_file(path: Path, content_path: Path | None = None) -> None:
    """Record a file as fieldbound's, if its directory has a ledger.

    Args:
        path: The file's final path.
        content_path: The temporary file that is about to replace `path`. By default `path` itself.
    """
    if (record_path := _find_record_path(path)) is None:
        return
    content_path = content_path or path
    status = content_path.stat()
    version = _Version(status.st_size, status.st_mtime_ns, compute_checksum(content_path))
    # The previous version stays valid, because a kill may precede the replacement.
    temporary_path = record_path.with_name(f".{uuid.uuid4().hex}")
    temporary_path.write_text(json.dumps([*_read_versions(path)[-1:], version]))
    temporary_path.replace(record_path)


def has_record(path: Path) -> bool:
    """Return whether fieldbound ever wrote a file at `path`."""
    return bool(_read_versions(path))


def matches_record(path: Path) -> bool:
    """Return whether `path` is a file with the content that fieldbound wrote there."""
    if not path.is_file():
        return False
    status = path.stat()
    versions = [version for version in _read_versions(path) if version.size == status.st_size]
    if not versions:
        return False
    if any(version.mtime_ns == status.st_mtime_ns for version in versions):
        return True
    return compute_checksum(path) in {version.checksum for version in versions}
