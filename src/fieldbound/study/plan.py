"""Which models a study fits: the rungs of a ladder, and the restarts of each rung."""

import inspect
import re
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch

from fieldbound.config import LadderOptions, Recipe
from fieldbound.errors import InputError, reject_unknown_keys
from fieldbound.estimation.gap import PLATEAU_RESTARTS
from fieldbound.estimation.ladder import BoundAssumptions
from fieldbound.models.backends import use_backend
from fieldbound.models.base import ModelFamily
from fieldbound.storage.fits import compute_cache_key
from fieldbound.storage.ledger import UNRECORDED_DIRECTORIES
from fieldbound.storage.manifest import LadderEntry, RungEntry
from fieldbound.tasks.base import MIN_AUTOMATIC_RUNGS, FamilyFactory, Task
from fieldbound.training.config import RunSpec, TrainingConfig, resolve_training_config
from fieldbound.training.devices import select_device
from fieldbound.training.options import check_trainer_options, describe_trainer_options

#: Increment it with any change to what a fit returns, which invalidates stored fits.
ALGORITHM_VERSION = 4
#: From this many samples on, the errors of restarts differ by only 2% or 3%. An automatic ladder
#: then restarts only its largest rung, whose restarts the estimate needs.
MIN_SINGLE_FIT_SAMPLE_COUNT = 2**19

T = TypeVar("T")


@dataclass(frozen=True)
class LadderPlan:
    """The fits of one family in one study."""

    task: Task
    family: ModelFamily
    sizes: tuple[int, ...]
    seeds: tuple[int, ...]
    recipe: Recipe
    device: torch.device
    backend: str = "auto"
    #: Whether the CPU trains the remaining models after a failure on the GPU.
    falls_back_to_cpu: bool = False
    #: Whether restarts are added until the optimization gap stops growing.
    adds_restarts: bool = False
    #: Whether each rung below the largest is fitted with the first seed only.
    restarts_largest_only: bool = False
    is_automatic: bool = False
    #: What an automatic ladder omitted.
    note: str | None = None
    #: The description of the user's Trainer arguments that can change a fit.
    trainer_description: dict[str, Any] = field(default_factory=dict)
    #: This job's index among the parallel jobs of the ladder, and their number.
    shard: tuple[int, int] = (0, 1)

    @property
    def config(self) -> TrainingConfig:
        """The recipe, resolved for the family."""
        return resolve_training_config(self.recipe, self.family)

    @property
    def max_shard_count(self) -> int:
        """The most jobs that the ladder can use. One job decides all restarts of a rung."""
        if self.config.is_solved_exactly:
            return 1
        return len(self.sizes if self.adds_restarts else self.list_runs())

    def get_seeds(self, size: int) -> tuple[int, ...]:
        """Return the seeds of the rung `size`."""
        is_single_fit = self.restarts_largest_only and size < self.sizes[-1]
        return self.seeds[:1] if is_single_fit else self.seeds

    def list_runs(self) -> list[RunSpec]:
        """Return every fit of the ladder, by ascending size."""
        return [RunSpec(size, seed) for size in self.sizes for seed in self.get_seeds(size)]

    def describe_setup(self) -> dict[str, Any]:
        """Return, as JSON, all that determines a fit besides the data, the size and the seed."""
        with use_backend(self.backend, self.device):
            backend = self.family.get_backend_name(self.device)
        setup = {
            "arch": self.family.name,
            "fingerprint": self.family.fingerprint,
            "settings": self.family.settings,
            "recipe": self.recipe.to_json(),
            "backend": backend,
            "precision": "float32",
            "algorithm": ALGORITHM_VERSION,
        }
        return setup | {"trainer": self.trainer_description} if self.trainer_description else setup

    def compute_key(self) -> str:
        """Return the store's key of the ladder."""
        manifest = self.task.manifest
        return compute_cache_key(manifest.task, manifest.digest, self.describe_setup())

    def create_entry(self) -> LadderEntry:
        """Return the ladder as the manifest lists it."""
        family = self.family
        assumptions = BoundAssumptions(
            knob=family.knob,
            exact_size=family.exact_size,
            exact_params=family.count_parameters(family.exact_size),
            paper_constant=family.paper_constant,
            solved_exactly=self.config.is_solved_exactly,
            convex_when_squared=family.is_squared_error_convex,
            unproved=family.unverified_assumptions,
            tail=family.reference_error_method,
            family=family.name,
        )
        rungs = [
            RungEntry(size, family.count_parameters(size), list(self.get_seeds(size)))
            for size in self.sizes
        ]
        return LadderEntry(self.compute_key(), self.describe_setup(), assumptions, rungs, self.note)

    def adapt_to_stored_signal(self) -> "LadderPlan":
        """Return the plan with the family's automatic settings resolved for the stored signal."""
        directory, manifest = self.task.directory, self.task.manifest
        if "signal" not in manifest.inputs:
            return self
        values = np.load(directory.get_input_path(manifest, "signal"), mmap_mode="r")
        return replace(self, family=self.family.adapt_to_signal(values))


def _check_family_keys(factory: FamilyFactory) -> None:
    """Raise `InputError` unless the family's constructor takes the keys bound to `factory`."""
    if not isinstance(factory, partial):
        return
    _, *parameters = inspect.signature(factory.func).parameters.values()  # the first is the domain
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        reject_unknown_keys(factory.keywords, (parameter.name for parameter in parameters), "arch.")


def plan_ladder(task: Task, factory: FamilyFactory, options: LadderOptions) -> LadderPlan:
    """Return the validated plan. With neither `size` nor `ratio`, the ladder is automatic."""
    manifest = task.manifest
    _check_family_keys(factory)
    family = task.create_family(factory, manifest.layout.domain, manifest.task_metadata)
    if not re.fullmatch(r"[A-Za-z][\w-]*", str(name := getattr(family, "name", ""))):
        raise InputError(
            f"{type(family).__name__}.name must consist of letters, digits, - and _; got {name!r}"
        )
    if name in UNRECORDED_DIRECTORIES:
        raise InputError(f"{type(family).__name__}.name must not be {name!r}, a study's directory")
    check_trainer_options(options.trainer)
    config = resolve_training_config(options.recipe, family)
    is_exact = config.is_solved_exactly
    seeds = _select_seeds(task, options)
    sizes, note = _select_sizes(task, family, options), None
    if is_automatic := options.size is None and options.ratio is None:
        sizes, note = _limit_to_compute_budget(family, sizes)
    has_default_seeds = options.restarts is None and not isinstance(options.seed, list)
    is_large = family.domain.sample_count >= MIN_SINGLE_FIT_SAMPLE_COUNT
    plan = LadderPlan(
        task,
        family,
        sizes,
        (0,) if is_exact else seeds,
        options.recipe,
        select_device(options.device, options.backend, family, config),
        options.backend,
        falls_back_to_cpu=options.device == "auto",
        adds_restarts=options.restarts == "plateau" and not is_exact,
        restarts_largest_only=is_automatic and has_default_seeds and is_large,
        is_automatic=is_automatic,
        note=note,
        trainer_description=describe_trainer_options(options.trainer),
    )
    plan.describe_setup()  # rejects a missing backend or a faulty module before any file is written
    return plan


def _limit_to_compute_budget(
    family: ModelFamily, requested: tuple[int, ...]
) -> tuple[tuple[int, ...], str | None]:
    """Return the ladder scaled down until it takes minutes, and a note if that was necessary."""
    sizes = requested
    while not family.is_within_compute_budget(sizes) and sizes[-1] > MIN_AUTOMATIC_RUNGS:
        sizes = tuple(sorted({max(size * 4 // 5, 1) for size in sizes}))
    if sizes == requested:
        return sizes, None
    ratio, requested_ratio = (
        family.count_parameters(ladder[-1]) / family.domain.sample_count
        for ladder in (sizes, requested)
    )
    return sizes, (
        f"To limit its run time, {family.name}'s automatic ladder stops at d/n {ratio:.2g}. It "
        f"leaves out sizes {sizes[-1] + 1} to {requested[-1]} (d/n {requested_ratio:.2g}), which "
        "size= can request."
    )


def _convert_to_list(value: T | list[T]) -> list[T]:
    return value if isinstance(value, list) else [value]


def _select_sizes(task: Task, family: ModelFamily, options: LadderOptions) -> tuple[int, ...]:
    adds_reference = options.headroom
    if options.size is not None and options.ratio is not None:
        raise InputError(f"give size or ratio, not both; got {options.size} and {options.ratio}")
    if options.size is not None:
        sizes = {family.normalize_size(size) for size in _convert_to_list(options.size)}
    elif options.ratio is not None:
        sizes = {task.find_size_for_ratio(family, r) for r in _convert_to_list(options.ratio)}
    else:
        sizes = task.select_automatic_sizes(family)
        if adds_reference is None:
            adds_reference = task.needs_reference_rung
    if not sizes:
        raise InputError("the ladder is empty: size or ratio must list at least one value")
    if adds_reference:
        sizes.add(family.find_reference_size(max(sizes)))
    return tuple(sorted(sizes))


def _select_seeds(task: Task, options: LadderOptions) -> tuple[int, ...]:
    seeds, restart_count = set(_convert_to_list(options.seed)), options.restarts
    if not seeds:
        raise InputError("seed must list at least one value")
    if restart_count == "plateau":
        while len(seeds) < PLATEAU_RESTARTS:
            seeds.add(max(seeds) + 1)
        return tuple(sorted(seeds))
    if restart_count is None:
        # One fit shows whether a size meets a target, and swept seeds are the restarts.
        is_search = task.manifest.analysis.target_psnr is not None
        needs_one = is_search or isinstance(options.seed, list)
        restart_count = 1 if needs_one else task.default_restart_count
    return tuple(sorted({seed + offset for seed in seeds for offset in range(restart_count)}))
