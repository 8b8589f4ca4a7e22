"""Protection of files that fieldbound did not write.

Files in a directory of results are recorded in its ledger. A file exported to any other path is
recorded in the user's cache directory, so that no ledger appears beside it.
"""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from fieldbound.errors import InputError
from fieldbound.storage.ledger import LEDGER_NAME, compute_checksum, has_record, matches_record


def _create_overwrite_error(path: Path, reason: str) -> InputError:
    return InputError(
        f"{path} {reason}, and this command may replace it: move it, or add overwrite=true"
    )


def check_directory(
    directory: Path,
    patterns: Sequence[str],
    overwrite: bool,
    input_paths: Iterable[Path] = (),
    owned_paths: Collection[Path] = (),
) -> None:
    """Raise `InputError` if writing `patterns` may replace a user's file or an input.

    Args:
        directory: The output directory, which need not exist.
        patterns: Glob patterns, relative to `directory`, of the files or studies to be written.
        overwrite: Whether the user allows such files to be replaced.
        input_paths: Files that the command reads.
        owned_paths: Files known to be fieldbound's although the ledger lacks them.
    """
    for path in (directory, directory / LEDGER_NAME):
        if path.exists() and not path.is_dir():
            raise InputError(f"out must be a directory; {path} is a file")
    if overwrite:
        return
    inputs = {path.resolve() for path in input_paths}
    for pattern in dict.fromkeys(patterns):
        for path in directory.glob(pattern):
            if path.resolve() in inputs:
                raise _create_overwrite_error(path, "is an input")
            if path in owned_paths or matches_record(path) or (path / "study.json").is_file():
                continue
            if has_record(path):
                raise _create_overwrite_error(path, "was edited after fieldbound wrote it")
            raise _create_overwrite_error(path, "was not written by fieldbound")


def create_ledger(directory: Path) -> None:
    """Start recording each file that fieldbound writes in `directory`."""
    (directory / LEDGER_NAME).mkdir(parents=True, exist_ok=True)


def claim_directory(directory: Path, patterns: Sequence[str], overwrite: bool) -> None:
    """Run `check_directory`, and then `create_ledger`."""
    check_directory(directory, patterns, overwrite)
    create_ledger(directory)


def _get_export_record(path: Path) -> Path:
    name = hashlib.sha256(bytes(path.resolve())).hexdigest()
    return user_cache_path("fieldbound") / "exports" / name


def check_export(path: Path, overwrite: bool) -> None:
    """Raise `InputError` if `path` exists and is not an unchanged export of fieldbound's."""
    if overwrite or not path.exists():
        return
    record = _get_export_record(path)
    if not record.is_file() or record.read_text() != compute_checksum(path):
        raise _create_overwrite_error(path, "was not written by fieldbound")


def record_export(path: Path) -> None:
    """Record that fieldbound wrote `path`, so that a later export may replace it."""
    record = _get_export_record(path)
    # With a read-only home there is no record, and the next export requires overwrite=true.
    with suppress(OSError):
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(compute_checksum(path))
