"""Rejection of config keys that no code reads, and of configs that lack required keys."""

from collections.abc import Mapping
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, ListConfig, OmegaConf

from fieldbound.errors import InputError, reject_unknown_keys

#: Nodes that hold the arguments of a class or function, so that `+NODE.key` may extend them.
_EXTENSIBLE_NODES = ("arch", "logger", "recipe", "task", "trainer")


def check_override(override: Override, config: DictConfig) -> None:
    """Raise `InputError` unless the YAML files that compose `config` declare the override's key."""
    names = override.key_or_group.split(".")
    if len(names) > 1 and names[0] in _EXTENSIBLE_NODES:
        # A sweep over `arch` or `task` composes other files than those of `config`.
        is_deferred = override.is_add() or override.is_force_add() or names[0] in ("arch", "task")
        if is_deferred and isinstance(config.get(names[0]), DictConfig):
            return
    node: Any = OmegaConf.to_container(config)
    for depth, name in enumerate(names):
        if isinstance(node, list):
            return
        known_keys = node if isinstance(node, dict) else {}
        if name not in known_keys:
            prefix = "".join(f"{parent}." for parent in names[:depth])
            reject_unknown_keys([name], map(str, known_keys), prefix)
        node = known_keys[name]


def check_structure(config: DictConfig, builtin_config: Mapping[str, Any]) -> None:
    """Raise `InputError` if a user's YAML file or a deletion left `config` unusable.

    Args:
        config: The composed config.
        builtin_config: The content of the command's built-in YAML file.
    """
    defaults = builtin_config.get("defaults", ())
    groups = [key for entry in defaults if isinstance(entry, dict) for key in entry]
    groups = [group for group in groups if not group.startswith("override ")]
    for key in (*builtin_config, *groups):
        if key != "defaults" and key not in config.keys():  # noqa: SIM118 (`in` skips ??? values)
            raise InputError(f"the config lacks the required key {key!r}; --help lists the keys")
    for key in (*groups, *builtin_config.keys() & {"trainer"}):
        if not isinstance(config[key], DictConfig):
            value = list(config[key]) if isinstance(config[key], ListConfig) else config[key]
            raise InputError(f"{key} must be a mapping of keys to values; got {value!r}")
    if "arch" in groups and "_target_" not in config.arch:
        raise InputError("the YAML file of arch lacks _target_, the import path of its class")
    if "logger" in groups and set(config.logger) - {"mode", "project", "entity", "name"}:
        from fieldbound.report.wandb_reporter import (
            list_init_options,  # imports wandb, which is slow
        )

        reject_unknown_keys(map(str, config.logger), list_init_options(), "logger.")
