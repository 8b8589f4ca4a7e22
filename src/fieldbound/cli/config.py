"""Composition of a command's config from the YAML files and the overrides."""

import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped]
from hydra import version

# Hydra's public entry points do not suffice: `hydra.main` reads `sys.argv` and exits on errors,
# `compose` cannot sweep, and neither can search a user's directory before the primary one.
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from fieldbound.cli.flags import Flags, parse_flags
from fieldbound.cli.keys import check_override, check_structure
from fieldbound.cli.quoting import quote_paths
from fieldbound.errors import InputError

_PACKAGE = Path(__file__).resolve().parents[1]
#: A wheel has the configs in the package; a checkout has them at its root.
CONFIG_DIRECTORY = (
    _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
)
#: The commands that take a task and its keys.
TASK_COMMANDS = ("train", "estimate", "calibrate")


@contextmanager
def extend_import_path(directory: Path | None) -> Iterator[None]:
    """Make the modules in a user's config directory importable, because its YAML names them."""
    if directory is None:
        yield
        return
    sys.path.append(str(directory))
    try:
        yield
    finally:
        sys.path.remove(str(directory))


@contextmanager
def open_hydra(config_directory: Path | None) -> Iterator[Hydra]:
    """Initialize Hydra to search `config_directory` first, and then the built-in configs."""
    version.setbase("1.3")
    search_path = create_config_search_path(str(CONFIG_DIRECTORY))
    if config_directory is not None:
        search_path.prepend("--config-dir", f"file://{config_directory}", SearchPathQuery("main"))
    hydra = Hydra.create_main_hydra2("fieldbound", search_path)
    try:
        yield hydra
    finally:
        GlobalHydra.instance().clear()


@contextmanager
def check_overrides(hydra: Hydra, config_name: str, overrides: Sequence[str]) -> Iterator[None]:
    """Raise `InputError` for an override, with or without `+`, of a key that no file declares.

    The check composes a config of its own. Hydra itself rejects an unknown top-level key without
    `+` when the block composes the overrides, so the check is then needed only for its message.
    """
    if any(re.match(r"\+|[^=]*\.", override) for override in overrides):
        _reject_undeclared_keys(hydra, config_name, overrides)
    try:
        yield
    except Exception:
        _reject_undeclared_keys(hydra, config_name, overrides)
        raise


def _reject_undeclared_keys(hydra: Hydra, config_name: str, overrides: Sequence[str]) -> None:
    selections, assignments = [], []
    with wrap_composition_errors():
        for override in OverridesParser.create(hydra.config_loader).parse_overrides(
            list(overrides)
        ):
            key = override.key_or_group
            if override.is_hydra_override() or hydra.config_loader.get_group_options(key):
                selections.append(str(override.input_line))
            else:
                assignments.append(override)
        config = hydra.compose_config(config_name, selections, RunMode.MULTIRUN)
    for override in assignments:
        if config_name in TASK_COMMANDS and override.key_or_group not in config:
            _reject_other_tasks_key(override.key_or_group)
        check_override(override, config)


def _list_task_files() -> list[Path]:
    return sorted((CONFIG_DIRECTORY / "task").glob("*.yaml"))


def _reject_other_tasks_key(key: str) -> None:
    owners = [path.stem for path in _list_task_files() if key in yaml.safe_load(path.read_bytes())]
    if owners:
        raise InputError(f"{key}= is for task={' or '.join(owners)}")


def check_config(command: str, config: DictConfig) -> None:
    """Raise `InputError` unless `config` has the structure of the command's built-in config."""
    check_structure(config, yaml.safe_load(_read_key_text(command)))


def compose_config(hydra: Hydra, command: str, flags: Flags) -> DictConfig:
    """Compose and check the config of one job, with its `hydra` node."""
    config_name, overrides = flags.config_name or command, quote_paths(flags.overrides)
    # Outside `train`, `arch` is a plain value, which Hydra would take for the config group.
    arch_overrides = [item for item in overrides if item.startswith("arch=") and command != "train"]
    overrides = [item for item in overrides if item not in arch_overrides]
    with check_overrides(hydra, config_name, overrides), wrap_composition_errors():
        config = hydra.compose_config(config_name, overrides, RunMode.RUN)
    for override in OverridesParser.create().parse_overrides(arch_overrides):
        check_override(override, config)
        is_list = override.is_sweep_override()
        config.arch = list(override.sweep_string_iterator()) if is_list else override.value()
    check_config(command, config)
    return config


def load_config(command: str, arguments: Sequence[str]) -> DictConfig:
    """Return the config that a command's flags and overrides compose."""
    flags = parse_flags(arguments)
    with open_hydra(flags.config_directory) as hydra:
        return compose_config(hydra, command, flags)


def load_keys(command: str, arguments: Sequence[str]) -> dict[str, Any]:
    """Return the result of `load_config` as a dictionary."""
    return config_to_dict(load_config(command, arguments))


def config_to_dict(config: DictConfig) -> dict[str, Any]:
    """Convert `config` to a dictionary, with resolved interpolations and no `hydra` node."""
    keys = [str(key) for key in config if key != "hydra"]
    values: Any = OmegaConf.to_container(OmegaConf.masked_copy(config, keys), resolve=True)
    return values


def read_help_text(command: str) -> str:
    """Return the text that describes a command's keys, with each task's own keys."""
    text = _read_key_text(command)
    for path in _list_task_files() if command in TASK_COMMANDS else ():
        lines = path.read_text(encoding="utf-8").splitlines(keepends=True)
        text += "\n" + "".join(line for line in lines if not line.startswith(("# @", "task:")))
    return text


def _read_key_text(command: str) -> str:
    """Return the command's config file, whose comments describe its keys."""
    text = (CONFIG_DIRECTORY / f"{command}.yaml").read_text(encoding="utf-8")
    keys = text.partition("\nhydra:")[0].removeprefix("defaults: [analysis, _self_]\n\n")
    included = [name for name in ("signal", "analysis") if re.search(rf"(\[|- ){name}", text)]
    return keys + "".join(map(_read_key_text, included))


def format_command_line(command: str, arguments: Sequence[str]) -> str:
    """Return the shell command that repeats this invocation."""
    return shlex.join(["fieldbound", command, *arguments])


@contextmanager
def wrap_composition_errors() -> Iterator[None]:
    """Convert the exceptions that a malformed YAML file causes into an `InputError`."""
    try:
        with wrap_config_errors():
            yield
    except yaml.YAMLError as error:
        raise InputError(f"malformed YAML: {' '.join(str(error).split())}") from error
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, AssertionError) as error:
        # Hydra raises these for a wrong encoding, `defaults` list or `@package` header.
        detail = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"malformed override or YAML file in --config-dir: {detail}") from error


@contextmanager
def wrap_config_errors() -> Iterator[None]:
    """Convert Hydra's and OmegaConf's multi-line exceptions into a one-line `InputError`."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        if isinstance(error.__cause__, InputError | MemoryError):
            raise error.__cause__ from None
        raise InputError(_format_config_error(error)) from error


def _format_config_error(error: Exception) -> str:
    message = str(error).strip() or str(error.__cause__)
    if isinstance(error, MissingConfigException):
        if extra := re.search(r"hydra/launcher/(joblib|submitit|ray)(_local|_slurm)?'", message):
            return f"that launcher needs an extra: pip install 'fieldbound[{extra[1]}]'"
        if error.options:
            group, _, name = str(error.missing_cfg_file).rpartition("/")
            return f"unknown {group} {name!r}; choose from {', '.join(error.options)}"
    if unknown := re.match(r"Could not override '(.*?)'", message):
        return f"unknown key {unknown[1]!r}; --help lists the keys"
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    return " ".join(lines[:2])
