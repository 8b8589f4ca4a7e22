"""`fieldbound reproduce`: run an experiment's studies, and draw its figure."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from fieldbound.cli import train
from fieldbound.cli.config import load_keys
from fieldbound.cli.flags import parse_flags
from fieldbound.cli.quoting import quote_value
from fieldbound.errors import InputError
from fieldbound.papers.reproduction import Reproduction
from fieldbound.storage.directory import resolve_output_directory


def run_command(arguments: Sequence[str]) -> int:
    """Fit the experiment's studies, and write its figure and its table."""
    config = load_keys("reproduce", arguments)
    for key in ("full", "overwrite"):
        if not isinstance(config[key], bool):
            raise InputError(f"{key} must be true or false; got {config[key]!r}")
    flags = parse_flags(arguments).directory_arguments

    def train_ladder(keys: dict[str, Any], overrides: Sequence[str]) -> int:
        assignments = [
            f"{key}={quote_value(value) if isinstance(value, Path) else value}"
            for key, value in keys.items()
        ]
        if config["overwrite"]:
            assignments.append("overwrite=true")
        with redirect_stdout(io.StringIO()):
            return train.run_command([*flags, *assignments, *overrides, *config["train"]])

    reproduction = Reproduction(
        experiment=config["experiment"],
        signals=config["signals"],
        data_directory=Path(str(config["data"])).expanduser(),
        output_directory=resolve_output_directory(config["out"]),
        is_full=config["full"],
        overwrite=config["overwrite"],
    )
    return reproduction.write_figure(train_ladder)
