"""Conversion of a composed config into a task's class and the values of its keys."""

from typing import Any

from hydra.utils import instantiate
from omegaconf import DictConfig

from fieldbound.cli.config import config_to_dict
from fieldbound.errors import reject_unknown_keys
from fieldbound.tasks.base import Task
from fieldbound.tasks.registry import OPERATOR_TASK, resolve_task_type

#: Keys that only the command line reads.
COMMAND_LINE_KEYS = ("task", "arch", "logger", "workers", "share", "member")


def resolve_configured_task(config: DictConfig) -> type[Task]:
    """Return the class that `task.name` names. A task with only an `operator` needs no name."""
    return resolve_task_type(str(config.task.get("name", OPERATOR_TASK)))


def collect_values(config: DictConfig) -> dict[str, Any]:
    """Return the config's keys, with the objects that its `task` node describes."""
    task_keys = resolve_configured_task(config).options_type.model_fields
    # Release 0.1 required a line `subject` in the YAML file of an operator.
    reject_unknown_keys(map(str, config.task), [*task_keys, "name", "subject"], "task.")
    task_node = instantiate(config.task, _convert_="all")
    values = {k: v for k, v in config_to_dict(config).items() if k not in COMMAND_LINE_KEYS}
    if values.get("method") is not None:
        values["method"] = instantiate({"method": values["method"]}, _convert_="all")["method"]
    return values | {key: value for key, value in task_node.items() if key in task_keys}
