"""`fieldbound dashboard`: save the workspace on a W&B server. It needs a login."""

from collections.abc import Sequence
from importlib.util import find_spec

from fieldbound.cli.config import load_keys
from fieldbound.errors import InputError


def run_command(arguments: Sequence[str]) -> int:
    """Save the workspace and print its URL."""
    keys = load_keys("dashboard", arguments)
    if keys["entity"] is None:
        raise InputError("name your W&B user or team: fieldbound dashboard entity=NAME")
    if find_spec("wandb_workspaces") is None:
        raise InputError("the dashboard needs an extra: pip install 'fieldbound[dashboard]'")
    import wandb

    from fieldbound.report.dashboard import build_workspace

    archs = keys["arch"] if isinstance(keys["arch"], list) else [keys["arch"]]
    try:
        print(build_workspace(str(keys["entity"]), str(keys["project"]), archs).save().url)
    except wandb.Error as error:
        raise InputError(f"W&B did not save the workspace: {error}") from error
    return 0
