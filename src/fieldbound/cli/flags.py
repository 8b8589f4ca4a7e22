"""Hydra's command-line flags, parsed from a list because `hydra.main` reads only `sys.argv`."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from typing_extensions import override

from fieldbound.errors import InputError

_INFO_TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


@dataclass(frozen=True)
class Flags:
    """A command's flags, and its remaining arguments as `overrides`."""

    overrides: list[str]
    config_directory: Path | None
    config_name: str | None
    cfg: str | None
    package: str | None
    resolve: bool
    info: str | None
    hydra_help: bool

    @property
    def directory_arguments(self) -> list[str]:
        """The arguments that give `config_directory` to another command."""
        return [f"--config-dir={self.config_directory}"] if self.config_directory else []


class _FlagParser(argparse.ArgumentParser):
    @override
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def _resolve_directory(value: str) -> Path:
    directory = Path(value).expanduser().resolve()
    if not directory.is_dir():
        raise argparse.ArgumentTypeError(f"{directory} is not a directory")
    return directory


def _create_parser() -> argparse.ArgumentParser:
    parser = _FlagParser(
        usage="fieldbound COMMAND [flags] [key=value ...]", add_help=False, allow_abbrev=False
    )
    parser.add_argument(
        *("--config-dir", "-cd", "--config-path", "-cp"),
        dest="config_directory",
        metavar="DIR",
        type=_resolve_directory,
        help="search DIR for YAML files before the built-in ones, and for Python modules",
    )
    parser.add_argument(
        "--config-name", "-cn", metavar="NAME", help="use NAME.yaml instead of COMMAND.yaml"
    )
    output = parser.add_mutually_exclusive_group()
    output.add_argument(
        "--cfg", "-c", choices=("job", "hydra", "all"), help="print the config instead of running"
    )
    output.add_argument(
        *("--info", "-i"),
        nargs="?",
        const="all",
        choices=_INFO_TOPICS,
        help="print how Hydra composes the config instead of running",
    )
    parser.add_argument("--package", "-p", metavar="KEY", help="with --cfg: print only KEY")
    parser.add_argument("--resolve", action="store_true", help="with --cfg: resolve interpolations")
    parser.add_argument(
        *("--multirun", "-m", "--run", "-r"),
        action="store_true",
        help="no effect: `train` always runs a sweep",
    )
    parser.add_argument("--hydra-help", action="store_true", help="print this text")
    return parser


def parse_flags(arguments: Sequence[str]) -> Flags:
    """Split a command's arguments into flags and overrides."""
    namespace, overrides = _create_parser().parse_known_args(arguments)
    del namespace.multirun
    flags = Flags(overrides, **vars(namespace))
    for argument in overrides:
        if argument.startswith("-"):
            raise InputError(
                f"unsupported flag {argument!r}; keys are written key=value, "
                "and --hydra-help lists the flags"
            )
    if flags.cfg is None and (flags.resolve or flags.package):
        raise InputError("--resolve and --package require --cfg job, --cfg hydra or --cfg all")
    return flags


def format_flag_help() -> str:
    """Return the description of every flag."""
    return _create_parser().format_help()
