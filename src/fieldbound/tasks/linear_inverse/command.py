"""Any program as a reconstruction method."""

import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from torch import Tensor

from fieldbound.data.formats.array import read_cfl_array, write_cfl_array
from fieldbound.errors import InputError
from fieldbound.inverse.operator import LinearOperator

PLACEHOLDER = re.compile(r"\{([a-z_]+)\}")
#: An error message quotes this many characters from the end of the program's output.
MAX_QUOTED_LENGTH = 300
#: BART's dimensions of map sets, time and slices.
BART_LEADING_DIMENSIONS = (4, 10, 13)


class CommandMethod:
    """Runs a program once for each call, without a shell, on files in a temporary directory.

    Args:
        command: The command line, split as a shell would split it. `{measurements}`, `{mask}`,
            `{output}` and the names of `arrays` are replaced by paths.
        arrays: The constant inputs, by placeholder.
        is_bart: Whether files are BART's, whose paths have no suffix. Otherwise they are NPY.
        timeout: The seconds after which the program and its children are killed.
    """

    def __init__(
        self, command: str, arrays: Mapping[str, np.ndarray], is_bart: bool, timeout: float
    ) -> None:
        try:
            self.arguments = shlex.split(command)
        except ValueError as error:
            raise InputError(f"method_command cannot be split: {error}; got {command!r}") from error
        self.command, self.arrays, self.is_bart, self.timeout = command, arrays, is_bart, timeout
        self.placeholders = set(PLACEHOLDER.findall(command))
        available = {"measurements", "mask", "output", *arrays}
        if not {"measurements", "output"} <= self.placeholders <= available:
            raise InputError(
                "method_command must contain {measurements} and {output}, and this task has "
                f"the placeholders {', '.join(sorted(available))}; got {command!r}"
            )
        if shutil.which(self.arguments[0]) is None:
            raise InputError(f"method_command names no executable program: {self.arguments[0]!r}")

    def __call__(self, measurements: Tensor, operator: LinearOperator) -> np.ndarray:
        """Return the image that the program writes to `{output}`."""
        arrays = {"measurements": measurements.cpu().numpy(), "mask": operator.mask.numpy()}
        with tempfile.TemporaryDirectory(prefix="fieldbound-") as directory:
            suffix = "" if self.is_bart else ".npy"
            paths = {name: Path(directory, name + suffix) for name in self.placeholders}
            for name, array in {**self.arrays, **arrays}.items():
                if name in paths:
                    (write_cfl_array if self.is_bart else np.save)(paths[name], array)
            arguments = [PLACEHOLDER.sub(lambda m: str(paths[m[1]]), a) for a in self.arguments]
            self._run_program(arguments, Path(directory, "log"))
            try:
                return (
                    _read_bart_image(paths["output"]) if self.is_bart else np.load(paths["output"])
                )
            except (OSError, ValueError, EOFError) as error:
                file_format = "BART" if self.is_bart else "NPY"
                raise InputError(
                    f"method_command wrote no {file_format} array to {{output}}: {self.command!r}"
                ) from error

    def _run_program(self, arguments: list[str], log_path: Path) -> None:
        # A pipe would stay open, and block, for as long as any child of the program lives.
        with log_path.open("wb") as log:
            process = subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            status = process.wait(self.timeout)
        except subprocess.TimeoutExpired:
            raise InputError(
                f"method_command did not end within method_timeout={self.timeout:g} seconds: "
                f"{self.command!r}"
            ) from None
        finally:
            if process.poll() is None:
                _kill_process_tree(process)
        if status:
            output = " ".join(log_path.read_text(errors="replace").split())[-MAX_QUOTED_LENGTH:]
            raise InputError(
                f"method_command exited with status {status}: {self.command!r}: {output}"
            )


def _read_bart_image(path: Path) -> np.ndarray:
    """Read an image with the operator's order of axes: sets of maps, frames, and then space."""
    return np.moveaxis(read_cfl_array(path), BART_LEADING_DIMENSIONS, (0, 1, 2))


def _kill_process_tree(process: subprocess.Popen[bytes]) -> None:
    children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    for child in children:
        with suppress(psutil.NoSuchProcess):
            child.kill()
    process.wait()
