import json
import os
import runpy
from pathlib import Path

import pytest

from fieldbound.cli.main import main
from fieldbound.report import figures

EXAMPLES = Path(__file__).parents[1] / "examples"
REAL_DATA = Path(os.environ.get("FIELDBOUND_DATA", Path(__file__).parents[2] / "shared" / "data"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")


@pytest.fixture
def real_data():
    if not REAL_DATA.is_dir():
        pytest.skip("the third-party data is absent; set FIELDBOUND_DATA to its directory")
    return REAL_DATA


@pytest.fixture(autouse=True)
def _use_temporary_directories(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def skip_figures(monkeypatch):
    """Omit the figures, which take most of a small study's time."""
    monkeypatch.setattr(figures, "write_figures", lambda _: [])


@pytest.fixture(scope="session")
def _scene_arrays_by_digest():
    return {}


@pytest.fixture
def cache_scene_inputs(monkeypatch, _scene_arrays_by_digest):
    """Fit each scene's coarse grid once in a test session, since it takes several seconds."""
    from fieldbound.tasks.nerf.inputs import SceneInputs

    compute_arrays = SceneInputs._compute_arrays

    def get_arrays(inputs):
        if inputs.manifest.digest not in _scene_arrays_by_digest:
            _scene_arrays_by_digest[inputs.manifest.digest] = compute_arrays(inputs)
        return _scene_arrays_by_digest[inputs.manifest.digest]

    monkeypatch.setattr(SceneInputs, "_compute_arrays", get_arrays)


@pytest.fixture
def run_example(monkeypatch):
    """Return a function that runs a script of examples/ and returns its globals."""
    monkeypatch.syspath_prepend(EXAMPLES)
    return lambda name, run_name=None: runpy.run_path(
        str(EXAMPLES / f"{name}.py"), run_name=run_name
    )


@pytest.fixture
def run_command():
    """Return a function that runs a command, checks its exit status and returns the summary."""

    def run_and_read_summary(name, *arguments, out="study", status=0):
        logger_overrides = []
        if name == "train" and "logger=wandb" not in arguments:
            logger_overrides = ["logger=none"]
        directory_key = "study" if name == "report" else "out"
        assert main([name, *arguments, *logger_overrides, f"{directory_key}={out}"]) == status
        return json.loads((Path(out) / "summary.json").read_bytes())

    return run_and_read_summary


@pytest.fixture
def run_invalid_command(capsys):
    """Return a function that runs an invalid command and returns its one-line error message.

    The command must exit with status 2 and create no file.
    """

    def run_and_read_error(*arguments):
        capsys.readouterr()
        paths_before = set(Path().rglob("*"))
        assert main(list(arguments)) == 2
        assert set(Path().rglob("*")) == paths_before
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run_and_read_error
