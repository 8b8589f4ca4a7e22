"""A recipe resolved for one family: the schedule, objective, sampler and precision."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from fieldbound.config import Recipe
from fieldbound.models.base import ModelFamily
from fieldbound.models.schedule import Schedule

#: The choices that each preset implies, unless the recipe overrides them.
PRESETS = {
    "fast": Recipe("fast", objective="two_stage", sampler="sparse", precision="mixed"),
    "paper": Recipe("paper", objective="measurement", sampler="dense", precision="float32"),
}


class RunSpec(NamedTuple):
    """One restart of one rung."""

    size: int
    seed: int


@dataclass(frozen=True)
class TrainingConfig:
    """How the models of one family are trained. `Recipe` describes the choices."""

    schedule: Schedule
    objective: Literal["two_stage", "image", "measurement"]
    sampler: Literal["sparse", "dense"]
    #: Whether the family's own solver, if it has one, replaces autograd and Adam.
    uses_family_solver: bool
    #: Whether the target is shifted and scaled to a fixed mean and standard deviation.
    standardizes_target: bool
    #: Whether the image fit is the optimum for every seed, so that one restart suffices.
    is_solved_exactly: bool


def resolve_training_config(recipe: Recipe, family: ModelFamily) -> TrainingConfig:
    """Return the preset's choices and `family`'s schedule, with the recipe's overrides."""
    choices = PRESETS[recipe.name].model_copy(update=recipe.model_dump(exclude_none=True))
    assert choices.objective is not None and choices.sampler is not None
    is_fast = recipe.name == "fast"
    schedule = family.get_fast_schedule() if is_fast else family.get_paper_schedule()
    schedule = replace(
        schedule,
        step_count=recipe.steps or schedule.step_count,
        learning_rate=recipe.rate or schedule.learning_rate,
        allows_bfloat16=choices.precision == "mixed",
    )
    if choices.sampler == "sparse" and schedule.batch_size is None:
        schedule = replace(schedule, batch_size=family.get_fast_schedule().batch_size)
    # The families' solvers are written for the fast schedules and their minibatches.
    uses_family_solver = is_fast and choices.sampler == "sparse"
    return TrainingConfig(
        schedule,
        choices.objective,
        choices.sampler,
        uses_family_solver,
        standardizes_target=is_fast,
        is_solved_exactly=(
            uses_family_solver and choices.objective != "measurement" and family.is_solved_exactly
        ),
    )
