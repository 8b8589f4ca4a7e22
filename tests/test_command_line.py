"""Flags, unknown keys, users' YAML files and exit statuses."""

from importlib.metadata import version
from pathlib import Path

import pytest
import torch
import yaml

from fieldbound.cli.config import load_keys
from fieldbound.cli.main import COMMANDS, main
from fieldbound.training.module import ModelBatchModule

pytestmark = pytest.mark.usefixtures("skip_figures")


def write_config(name, content):
    path = Path("configs", f"{name}.yaml")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


@pytest.mark.parametrize("arguments", [(), ("train",), ("report", "study=x")])
def test_version_is_fieldbounds(capsys, arguments):
    assert main([*arguments, "--version"]) == 0
    assert capsys.readouterr().out == f"fieldbound {version('fieldbound')}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_cfg_prints_the_config_and_writes_nothing(capsys, command):
    assert main([command, "--cfg", "job", "--resolve"]) == 0
    assert yaml.safe_load(capsys.readouterr().out) == load_keys(command, [])
    assert not list(Path().iterdir())


def test_cfg_prints_each_job_of_a_sweep(capsys):
    assert main(["train", "-m", "arch=grid,ffn", "size=range(4,6)", "out=é 1", "-c", "job"]) == 0
    configs = list(yaml.safe_load_all(capsys.readouterr().out))
    assert [config["arch"]["_target_"].split(".")[-1] for config in configs] == ["Grid", "FFN"]
    assert [(config["size"], config["out"]) for config in configs] == [([4, 5], "é 1")] * 2


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("compare", "--hydra-help"), "--config-dir"),
        (("train", "arch=grid,ffn", "--info", "defaults"), "arch/grid"),
    ],
)
def test_informational_flags_print_and_succeed(capsys, arguments, expected):
    assert main(arguments) == 0
    assert expected in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("train", "+target_pnsr=30"), "did you mean 'target_psnr'"),
        (("train", "target_pnsr=30"), "did you mean 'target_psnr'"),
        (("report", "++levle=0.8"), "did you mean 'level'"),
        (("train", "+recipe.stpes=3"), "did you mean 'recipe.steps'"),
        (("train", "+recipe={stpes:3}"), "did you mean 'recipe.steps'"),
        (("train", "+logger.tgas=[a]"), "did you mean 'logger.tags'"),
        (("train", "+share=[0,2,1]"), "unknown key 'share'"),
        (("compare", "+trainer.max_steps=1"), "unknown key 'trainer'"),
        (("train", "~trainer"), "required key 'trainer'"),
        (("train", "trainer=3"), "trainer must be a mapping"),
        (("train", "size=[4"), "input"),
        (("train", "--cfg", "jbo"), "invalid choice"),
        (("decode", "--resolve"), "require --cfg"),
        (("compare", "--shell-completion"), "unsupported flag"),
        (("report", "--config-dir", "missing"), "not a directory"),
    ],
)
def test_invalid_argument_is_rejected(run_invalid_command, arguments, expected):
    assert expected in run_invalid_command(*arguments)


def test_added_keys_that_code_reads_are_accepted():
    additions = ["+trainer.max_time=1", "+arch.x=2", "+task.y=3", "+logger.group=g", "++level=0.8"]
    keys = load_keys("train", [*additions, "+hydra.job.env_set.A=b"])
    assert (keys["arch"]["x"], keys["task"]["y"], keys["level"]) == (2, 3, 0.8)
    assert (keys["trainer"]["max_time"], keys["logger"]["group"]) == (1, "g")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"_target_: [a\nb: 1", "mine.yaml"),
        (b"a: 1\na: 2", "duplicate key"),
        (b"a: \xff", "utf-8"),
        (b"defaults: 3", "defaults"),
        (b"- 1", "arch"),
        (b"", "_target_"),
        (b"_target_: ${", "${"),
    ],
)
def test_malformed_yaml_is_rejected(run_invalid_command, content, expected):
    write_config("arch/mine", content)
    assert expected in run_invalid_command("train", "--config-dir", "configs", "arch=grid,mine")


def test_malformed_yaml_is_rejected_by_other_commands(run_invalid_command):
    write_config("analysis", b"level: [")
    assert "analysis.yaml" in run_invalid_command("compare", "--config-dir", "configs")


def test_users_yaml_takes_precedence_over_builtin_yaml(run_command):
    write_config("recipe/fast", b"{name: fast, steps: 7, rate: null}")
    run_command("train", "--config-dir", "configs", "arch=grid", "size=4", "resolution=16")
    job_config = yaml.safe_load(Path("study/.hydra/grid_0/config.yaml").read_bytes())
    assert job_config["recipe"]["steps"] == 7
    assert load_keys("calibrate", ["-cd", "configs"])["recipe"]["steps"] == 7


@pytest.mark.parametrize("allocate", [bytearray, torch.empty])
def test_failed_allocation_gives_one_line_and_status_2(run_command, monkeypatch, capsys, allocate):
    monkeypatch.setattr(ModelBatchModule, "training_step", lambda *_: allocate(2**60))
    run_command("train", "size=4", "resolution=16", "progress=false", status=2)
    lines = capsys.readouterr().err.splitlines()
    assert [line[:20] for line in lines] == ["error: out of memory"], lines
