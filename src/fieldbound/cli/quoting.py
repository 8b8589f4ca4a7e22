"""Quoting of paths, whose characters Hydra's override grammar would otherwise interpret."""

import re
from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

INPUT_KEYS = (
    "data",
    "truth",
    "roi",
    "calibration",
    "study",
    "judge",
    "flats",
    "darks",
    "mask",
    "maps",
    "model",
    "cameras",
    "ladders",
    "renders",
    "images",
    "angles",
    "kernel",
)


def quote_value(text: str | Path) -> str:
    """Return `text` as an override value that Hydra and OmegaConf both read literally."""
    literal = re.sub(r"(\\*)\$\{", lambda match: 2 * match[1] + r"\${", str(text))
    return QuotedString(literal, Quote.single).with_quotes()


def quote_paths(overrides: Sequence[str]) -> list[str]:
    """Quote the value of each path key. A comma in `data` makes a sweep, unless the path exists."""
    commands = [o.partition("=")[2] for o in overrides if o.startswith("method_command=")]
    quoted = [_quote_path(o) for o in overrides if not o.startswith("method_command=")]
    if commands:  # the key may be repeated, and its values are never parsed
        quoted.append(f"method_command=[{','.join(map(_quote_command, commands))}]")
    return quoted


def _quote_command(command: str) -> str:
    """Quote a command line, unless the user already enclosed all of it in Hydra's quotes."""
    is_enclosed = (
        len(command) > 1 and command[0] in "'\"" and command.find(command[0], 1) == len(command) - 1
    )
    return quote_value(command[1:-1] if is_enclosed else command)


def _quote_path(override: str) -> str:
    key, _, value = override.partition("=")
    if key == "arch":  # as a config group, a list would merge its families into one
        return f"arch={value.strip('[]')}"
    if key == "method" and "," in value and value[0] not in "[{'\"":
        return f"method=[{value}]"
    if key == "files" and not set("'\"") & set(value):
        return "files=" + re.sub(
            r"[^\[\],\s][^\[\],]*", lambda name: quote_value(name[0].strip()), value
        )
    if key not in (*INPUT_KEYS, "out") or value in ("", "null"):
        return override
    is_quoted = value[0] in "'\"" and value[-1] == value[0]
    if not Path(value).expanduser().exists():
        if is_quoted:
            return override
        if key == "data" and "," in value:
            paths = [path if path[:1] in "'\"" else quote_value(path) for path in value.split(",")]
            return "data=" + ",".join(paths)
    return f"{key}={quote_value(value)}"
