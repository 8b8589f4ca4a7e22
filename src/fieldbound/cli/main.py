"""`fieldbound COMMAND key=value ...`. Each command's module is imported only when it runs."""

import os
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version

from fieldbound.errors import InputError
from fieldbound.startup import configure_command_process, import_large_module

COMMANDS = {
    "estimate": "say how wrong a reconstruction method is on your measurements",
    "train": "fit ladders of models to a signal, and say how wrong each one is",
    "compare": "say how wrong reconstructions made elsewhere are",
    "calibrate": "calibrate the estimates on a directory of your own signals",
    "decode": "write out a saved model, or render a camera path",
    "report": "analyze and draw a study again, without fitting",
    "dashboard": "create the W&B workspace",
    "reproduce": "draw a figure of the paper",
    "expressivity": "count a hash grid's linear segments, collisions and folded cells",
}
USAGE = (
    "usage: fieldbound COMMAND [key=value ...]\n\n"
    + "".join(f"  {name:<14}{purpose}\n" for name, purpose in COMMANDS.items())
    + "\n`fieldbound COMMAND --help` lists a command's keys, and --hydra-help the flags."
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default `sys.argv[1:]`, and return its exit status."""
    try:
        return _run_command(sys.argv[1:] if arguments is None else arguments)
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except MemoryError as error:
        detail = " ".join(str(error).split()) or "an allocation failed"
        print(f"error: out of memory: {detail}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except SystemExit as exit_request:
        if isinstance(exit_request.code, int | None):
            return exit_request.code or 0
        print(f"error: {exit_request.code}", file=sys.stderr)
        return 1


def _run_command(arguments: Sequence[str]) -> int:
    if "--version" in arguments:
        print(f"fieldbound {version('fieldbound')}")
        return 0
    command, *command_arguments = arguments or ["--help"]
    if command in ("-h", "--help"):
        print(USAGE)
        return 0
    if command not in COMMANDS:
        raise InputError(f"unknown command {command!r}; the commands are {', '.join(COMMANDS)}")
    # With OpenMP's long default spin, threads on a busy machine mostly wait for one another.
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")
    configure_command_process()
    from fieldbound.cli.config import extend_import_path, read_help_text, wrap_config_errors
    from fieldbound.cli.flags import format_flag_help, parse_flags

    if {"-h", "--help"} & set(command_arguments):
        print(f"fieldbound {command}: {COMMANDS[command]}\n\n{read_help_text(command)}")
        return 0
    flags = parse_flags(command_arguments)
    if flags.hydra_help:
        print(format_flag_help())
        return 0
    with wrap_config_errors(), extend_import_path(flags.config_directory):
        if flags.cfg or flags.info:
            from fieldbound.cli.inspection import print_config

            print_config(command, flags)
            return 0
        return import_large_module(f"fieldbound.cli.{command}").run_command(command_arguments)
