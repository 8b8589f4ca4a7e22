"""The YAML files against the option classes, and the messages for invalid values."""

import re
from pathlib import Path

import pytest
import yaml

import fieldbound
from fieldbound.api.calibrating import CalibrateOptions
from fieldbound.api.calibrating_external import ExternalCalibrateOptions
from fieldbound.api.calibrating_inverse import InverseCalibrateOptions
from fieldbound.api.estimating import SCENE_KEYS
from fieldbound.cli import decode, report
from fieldbound.cli.config import CONFIG_DIRECTORY, load_config, load_keys
from fieldbound.cli.task_config import COMMAND_LINE_KEYS, collect_values, resolve_configured_task
from fieldbound.config import AnalysisOptions, LadderOptions, OutputOptions, Recipe
from fieldbound.tasks.external.options import CompareOptions
from fieldbound.tasks.linear_inverse.options import MethodOptions
from fieldbound.tasks.mri.options import MRIOptions
from fieldbound.tasks.registry import OPERATOR_TASK, resolve_task_type

EXAMPLES = Path(__file__).parents[1] / "examples"
TASK_NAMES = sorted(path.stem for path in CONFIG_DIRECTORY.glob("task/*.yaml"))
#: Only reconstructions made elsewhere can be declared converged.
COMPARE_ONLY_KEYS = {"assume_converged"}


def get_field_names(*option_types):
    return {name for option_type in option_types for name in option_type.model_fields}


@pytest.mark.parametrize(
    ("command", "option_types", "other_keys"),
    [
        ("compare", (CompareOptions, AnalysisOptions, OutputOptions), ()),
        ("report", (report._CommandOptions, AnalysisOptions), ()),
        (
            "estimate",
            (MRIOptions, MethodOptions, AnalysisOptions, OutputOptions),
            ("task", "device", "workers", *SCENE_KEYS, "study"),
        ),
        ("decode", (decode._CommandOptions,), ()),
        (
            "calibrate",
            (CalibrateOptions, ExternalCalibrateOptions, InverseCalibrateOptions, MethodOptions),
            ("arch", "task", "variable", "simulate", "noise"),
        ),
    ],
)
def test_command_keys_are_the_option_fields(command, option_types, other_keys):
    expected = {*get_field_names(*option_types), *other_keys}
    if command == "estimate":
        expected -= COMPARE_ONLY_KEYS
    if command == "calibrate":
        expected.remove("feature_contrast")  # a calibration measures no contrast recovery
    assert set(load_keys(command, [])) == expected


def test_train_keys_are_the_option_fields():
    common_fields = get_field_names(LadderOptions, AnalysisOptions, OutputOptions)
    shared_keys, all_task_fields = set(load_keys("train", [])), set()
    for name in TASK_NAMES:
        config = load_config("train", [f"task={name}"])
        task_fields = get_field_names(resolve_configured_task(config).options_type)
        # A task's file declares exactly those of its fields that train.yaml lacks.
        assert set(collect_values(config)) - shared_keys == task_fields - shared_keys, name
        all_task_fields |= task_fields
    assert shared_keys - all_task_fields - set(COMMAND_LINE_KEYS) == (
        common_fields - all_task_fields - COMPARE_ONLY_KEYS
    )


@pytest.mark.parametrize("name", ["fast", "paper"])
def test_recipe_keys_are_the_option_fields(name):
    keys = yaml.safe_load((CONFIG_DIRECTORY / f"recipe/{name}.yaml").read_bytes())
    assert keys == Recipe(name).model_dump()


@pytest.mark.parametrize("name", TASK_NAMES)
def test_command_line_defaults_are_the_python_defaults(name):
    config = load_config("train", [f"task={name}"])
    values = collect_values(config)
    task_options_type = resolve_configured_task(config).options_type
    for option_type in (task_options_type, LadderOptions, AnalysisOptions, OutputOptions):
        assert option_type.select_from(values).model_dump() == option_type().model_dump()


@pytest.mark.parametrize(
    ("key", "value", "requirement"),
    [
        ("headroom", "maybe", "boolean"),
        ("grey", 1, "boolean"),
        ("restarts", "many", "integer or 'plateau'"),
        ("restarts", 101, "less than or equal to 100"),
        ("seed", "first", "integer"),
        ("ratio", -0.5, "greater than 0"),
        ("resolution", 1, "greater than or equal to 2"),
        ("resolution", 16.5, "integer"),
        ("level", 90, "less than 1"),
        ("block", True, "integer"),
        ("target_psnr", "high", "number"),
        ("backend", "jax", "'auto', 'torch', 'tiny-cuda-nn' or 'nerfacc'"),
    ],
)
def test_invalid_value_error_names_key_value_and_requirement(
    run_invalid_command, key, value, requirement
):
    message = run_invalid_command("train", f"{key}={value}")
    assert re.fullmatch(rf"error: {key} must be .*{requirement}.*; got {value!r}", message)
    with pytest.raises(fieldbound.InputError) as raised:
        fieldbound.train(**{key: value})
    assert message == f"error: {raised.value}"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("train recipe.steps=0", "recipe.steps must be greater than 0; got 0"),
        ("train recipe.sampler=all", "recipe.sampler must be 'sparse' or 'dense'; got 'all'"),
        ("train task=nerf convention=gl", "convention must be 'opengl' or 'opencv'; got 'gl'"),
        ("train task=mri coils=1.5", "coils must be a valid integer; got 1.5"),
        ("report study=a paper_rule=2", "paper_rule must be a valid boolean; got 2"),
        ("calibrate data=a restarts=x", "restarts must be a valid integer; got 'x'"),
    ],
)
def test_invalid_recipe_task_or_command_value_is_named(run_invalid_command, arguments, expected):
    assert run_invalid_command(*arguments.split()) == f"error: {expected}"


def test_operator_yaml_of_release_0_1_composes(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    Path("configs/task").mkdir(parents=True)
    Path("configs/task/scanner.yaml").write_text(
        "subject: fieldbound.study.inverse.Inverse\n"
        "operator: {_target_: ct.ParallelBeam, size: 16, views: 8}\n"
    )
    config = load_config("train", ["--config-dir", "configs", "task=scanner"])
    assert resolve_configured_task(config) is resolve_task_type(OPERATOR_TASK)
    values = collect_values(config)
    assert tuple(values["operator"].shape) == (16, 16)
    assert "subject" not in values
