"""The objective, the sampler and the precision are separate choices."""

from dataclasses import asdict
from pathlib import Path

import pytest

from fieldbound.config import LadderOptions, Recipe, SignalOptions
from fieldbound.models.ffn import solver
from fieldbound.models.ffn.family import FFN
from fieldbound.storage.directory import StudyDirectory
from fieldbound.study.plan import plan_ladder
from fieldbound.tasks.direct import DirectFitTask

pytestmark = pytest.mark.usefixtures("skip_figures")


def create_plan(recipe):
    inputs = DirectFitTask.from_config(SignalOptions(resolution=16))
    task = DirectFitTask(StudyDirectory(Path("study")), inputs.manifest)
    inputs.prepare_inputs(task.directory)
    return plan_ladder(task, FFN, LadderOptions(size=4, recipe=recipe))


def get_choices(plan):
    choices = asdict(plan.config)
    return choices.pop("schedule") | choices


@pytest.mark.parametrize(
    ("preset", "override", "expected_changes"),
    [
        ("fast", {"objective": "measurement"}, {"objective"}),
        ("paper", {"objective": "image"}, {"objective"}),
        # The families' solvers draw minibatches, and a sparse sampler needs a batch size.
        ("fast", {"sampler": "dense"}, {"sampler", "uses_family_solver"}),
        ("paper", {"sampler": "sparse"}, {"sampler", "batch_size"}),
        ("fast", {"precision": "float32"}, {"allows_bfloat16"}),
        ("paper", {"precision": "mixed"}, {"allows_bfloat16"}),
    ],
)
def test_override_changes_only_its_choice_and_the_store_key(preset, override, expected_changes):
    default, changed = create_plan(Recipe(preset)), create_plan(Recipe(preset, **override))
    differences = get_choices(changed).items() - get_choices(default).items()
    assert {name for name, _ in differences} == expected_changes
    assert changed.compute_key() != default.compute_key()
    default_setup = default.describe_setup()
    assert changed.describe_setup() == default_setup | {
        "recipe": default_setup["recipe"] | override
    }


@pytest.mark.parametrize(("sampler", "expected"), [("sparse", True), ("dense", False)])
def test_sampler_selects_minibatches(sampler, expected):
    for preset in ("fast", "paper"):
        plan = create_plan(Recipe(preset, sampler=sampler))
        assert plan.task.create_module(plan.family, [], plan.config).uses_minibatches is expected


def test_float32_precision_disables_bfloat16(run_command, monkeypatch):
    def fit_error(precision, has_bfloat16):
        monkeypatch.setattr(solver, "has_fast_bfloat16", lambda _: has_bfloat16)
        ladder = ("arch=ffn", "size=4", "resolution=16", "restarts=1", "recipe.steps=20")
        options = (f"recipe.precision={precision}", "device=cpu")
        return run_command("train", *ladder, *options, out=f"study_{has_bfloat16}")["rungs"][0][
            "actual"
        ]

    assert fit_error("float32", True) == fit_error("mixed", False) != fit_error("mixed", True)
