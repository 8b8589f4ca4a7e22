"""The Python source of a call, which the report shows in place of a command line."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fieldbound.config import Options

#: A longer list is taken to be data, and is described instead of written out.
MAX_LITERAL_LENGTH = 100


class _CallFormatter:
    """Writes values as source. An object with no literal becomes a variable with a comment."""

    def __init__(self) -> None:
        self.comments: dict[str, str] = {}

    def format_value(self, value: Any, name: str) -> str:
        if isinstance(value, Options):
            value = value.model_dump(exclude_unset=True)
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, Path):
            value = str(value)
        if value is None or isinstance(value, str | int | float | range):
            return repr(value)
        if isinstance(value, Mapping):
            items = (
                f"{key!r}: {self.format_value(item, f'{name}_{index}')}"
                for index, (key, item) in enumerate(value.items())
            )
            return f"{{{', '.join(items)}}}"
        if isinstance(value, list | tuple) and len(value) <= MAX_LITERAL_LENGTH:
            items = (self.format_value(item, f"{name}_{i}") for i, item in enumerate(value))
            return f"[{', '.join(items)}]"
        self.comments[name] = _describe_object(value)
        return name


def _describe_object(value: Any) -> str:
    if inspect.isroutine(value) or inspect.isclass(value):
        return f"{value.__module__}.{value.__qualname__}"
    description = f"your {type(value).__qualname__}"
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        description += f" of shape {tuple(value.shape)} and type {value.dtype}"
    return description


def format_python_call(function_name: str, arguments: Mapping[str, Any]) -> str:
    """Return a program that calls `fieldbound.FUNCTION_NAME` with the arguments that are set."""
    formatter = _CallFormatter()
    lines = [
        f"    {key}={formatter.format_value(value, key)},"
        for key, value in arguments.items()
        if value is not None
    ]
    comments = [f"# {name}: {text}" for name, text in formatter.comments.items()]
    return "\n".join(
        ["import fieldbound", "", *comments, f"study = fieldbound.{function_name}(", *lines, ")"]
    )
