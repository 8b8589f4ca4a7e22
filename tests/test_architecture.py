"""Rules of the architecture that the import contracts cannot express."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fieldbound
from fieldbound.models.registry import FAMILIES
from fieldbound.tasks.registry import TASKS

PACKAGE = Path(fieldbound.__file__).parent
FORMAT_1 = Path(__file__).parent / "format_1"
BUILTIN_NAMES = {*TASKS, *FAMILIES, *(entry.title for entry in FAMILIES.values()), "external"}

IMPORT_CHECK_SCRIPT = """
import sys
from fieldbound.cli.main import main

for command in sys.argv[1:]:
    assert main(command.split()) == 0, command
    assert "torch" not in sys.modules, command
"""


@pytest.mark.parametrize("directory", ["study", "storage", "report"])
def test_generic_code_names_no_task_or_family(directory):
    paths = list((PACKAGE / directory).rglob("*.py"))
    matches = [
        f"{path.relative_to(PACKAGE)}:{node.lineno}: {node.value}"
        for path in paths
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and node.value in BUILTIN_NAMES
    ]
    assert paths
    assert matches == []


def test_report_scripts_name_no_task_or_family():
    scripts = [path.read_text(encoding="utf-8") for path in PACKAGE.glob("report/web/*.js")]
    assert scripts
    names = BUILTIN_NAMES - {"grid"}  # also the CSS class of a chart's grid lines
    assert [name for name in names for script in scripts if f'"{name}"' in script] == []


def test_compare_and_report_do_not_import_torch():
    for name, values in zip("ab", np.random.default_rng(0).random((2, 16, 16)), strict=True):
        np.save(f"{name}.npy", values)
    commands = ["compare files=[a.npy,b.npy] params=[40,80] arch=gaplanes"]
    for name in ("family", "mri", "nerf", "operator"):
        shutil.copytree(FORMAT_1 / name, name)
        commands.append(f"report study={name}")
    subprocess.run([sys.executable, "-c", IMPORT_CHECK_SCRIPT, *commands], check=True)
