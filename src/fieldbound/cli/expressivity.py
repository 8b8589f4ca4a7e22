"""`fieldbound expressivity`: analyze a saved hash grid, or reproduce the hash-grid paper."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from rich.console import Console

from fieldbound.cli.config import format_command_line, load_keys
from fieldbound.errors import InputError
from fieldbound.expressivity.config import ExperimentConfig
from fieldbound.expressivity.model_page import find_study, write_model_page
from fieldbound.expressivity.page import Page
from fieldbound.expressivity.reproduction import reproduce_paper
from fieldbound.storage.directory import resolve_output_directory


@dataclass(frozen=True)
class _Options:
    """The keys of `conf/expressivity.yaml`."""

    model: str | None
    lines: int
    reproduce: bool
    full: bool
    out: str | None
    overwrite: bool
    paper: dict[str, Any]
    larger: dict[str, Any]

    def __post_init__(self) -> None:
        for name in ("reproduce", "full", "overwrite"):
            if type(value := getattr(self, name)) is not bool:
                raise InputError(f"{name} must be true or false; got {value!r}")
        if type(self.lines) is not int or self.lines < 1:
            raise InputError(f"lines must be an integer of at least 1; got {self.lines!r}")
        if self.reproduce == (self.model is not None):
            raise InputError(
                "set either model=DIR/ngp/9/model.safetensors or reproduce=true; "
                f"got model={self.model!r} and reproduce={self.reproduce}"
            )


def _run_reproduction(options: _Options, command: str) -> Page:
    config = ExperimentConfig(**options.paper | (options.larger if options.full else {}))
    # The default directory is fixed, so that running the command again resumes.
    default = "multirun/expressivity-full" if options.full else "multirun/expressivity"
    output_directory = resolve_output_directory(default if options.out is None else options.out)
    return reproduce_paper(config, output_directory, options.lines, command, options.overwrite)


def _analyze_model(options: _Options) -> Page:
    model_path = Path(str(options.model)).expanduser()
    study = find_study(model_path)
    if study is not None and options.out is not None:
        raise InputError(
            f"out must be omitted, because the page of {model_path} is written to its study; "
            f"got out={options.out}"
        )
    destination = study or resolve_output_directory(options.out)
    return write_model_page(model_path, destination, options.lines, options.overwrite)


def run_command(arguments: Sequence[str]) -> int:
    """Run the command with Hydra overrides, and return the exit status."""
    config = load_keys("expressivity", arguments)
    options = _Options(**{field.name: config[field.name] for field in fields(_Options)})
    command = format_command_line("expressivity", arguments)
    page = _run_reproduction(options, command) if options.reproduce else _analyze_model(options)
    page.print_summary(Console(markup=False, highlight=False, emoji=False))
    return 0
