"""CSV files in which a user's text stays text."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fieldbound.storage.atomic import write_text


def _escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if not isinstance(value, str):
        return value
    # Undecodable bytes in a file name are lone surrogates, which UTF-8 cannot encode.
    text = " ".join(value.encode(errors="replace").decode().splitlines())
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write `rows` atomically, with a column for each key that any of them has."""
    text, columns = io.StringIO(), dict.fromkeys(column for row in rows for column in row)
    writer = csv.DictWriter(text, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _escape_formula(value) for key, value in row.items()} for row in rows)
    write_text(path, text.getvalue())
