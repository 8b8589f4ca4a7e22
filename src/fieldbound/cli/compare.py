"""`fieldbound compare`: the analysis of reconstructions made elsewhere."""

from collections.abc import Sequence

from fieldbound.api.comparing import compare
from fieldbound.cli.config import format_command_line, load_keys


def run_command(arguments: Sequence[str]) -> int:
    """Analyze the reconstructions, and print the results."""
    keys = load_keys("compare", arguments)
    compare(**keys, command=format_command_line("compare", arguments), quiet=False)
    return 0
