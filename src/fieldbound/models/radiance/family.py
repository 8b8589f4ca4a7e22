"""The adapter from any model family to a family of radiance fields."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from typing_extensions import override

from fieldbound.errors import InputError
from fieldbound.models.backends import NERFACC, is_backend_used
from fieldbound.models.base import MAX_PARAMETER_COUNT, ModelFamily
from fieldbound.models.schedule import Schedule
from fieldbound.models.stacking import FieldStack

PAPER_RAYS_PER_BATCH, RAYS_PER_BATCH = 1024, 2048


@dataclass(frozen=True)
class RadianceFamily(ModelFamily):
    """The radiance fields of `base`, a family whose domain is the scene's bounding box."""

    base: ModelFamily
    has_background: bool = False

    def __post_init__(self) -> None:
        for name in ("name", "knob"):
            object.__setattr__(self, name, getattr(self.base, name))
        object.__setattr__(self, "paper_constant", self.base.radiance_config.paper_constant)

    @override
    def count_parameters(self, size: int) -> int:
        return _count_parameters(self.base, size)

    @property
    @override
    def exact_size(self) -> int:
        return self.base.radiance_config.exact_size

    @property
    @override
    def unverified_assumptions(self) -> tuple[str, ...]:
        return ("assumed d*",)

    @property
    @override
    def settings(self) -> dict[str, Any]:
        return self.base.settings

    @property
    @override
    def fingerprint(self) -> str | None:
        return self.base.fingerprint

    @override
    def normalize_size(self, size: int) -> int:
        if not 2 <= size <= self.exact_size or self.count_parameters(size) > MAX_PARAMETER_COUNT:
            raise InputError(
                f"{self.name} size {size} is impossible: in a radiance field the {self.knob} is "
                f"from 2 to {self.exact_size}, with at most {MAX_PARAMETER_COUNT:,} parameters"
            )
        return size

    @override
    def find_size_for_ratio(self, ratio: float) -> int:
        raise InputError("a radiance field has no ratio of parameters to samples: give size=")

    @override
    def build_field(self, size: int) -> Any:
        return self.base.build_radiance_field(size)

    @override
    def get_paper_schedule(self) -> Schedule:
        setting = self.base.radiance_config
        return Schedule(setting.paper_step_count, setting.paper_learning_rate, PAPER_RAYS_PER_BATCH)

    @override
    def get_fast_schedule(self) -> Schedule:
        setting = self.base.radiance_config
        step_count = (self.has_background and setting.background_step_count) or setting.step_count
        return Schedule.create_minibatch(
            step_count, setting.learning_rate, RAYS_PER_BATCH, warm_up=0.03, weight_decay=0
        )

    @property
    @override
    def is_stackable(self) -> bool:
        return self.base.is_stackable

    @override
    def stack_fields(self, fields: Sequence[Any]) -> FieldStack:
        return self.base.stack_fields(fields)

    @override
    def get_backend_name(self, device: torch.device) -> str:
        suffix = "+nerfacc" if is_backend_used(NERFACC, device) else ""
        return self.base.get_backend_name(device) + suffix

    @override
    def estimate_point_seconds(self) -> float:
        return 5e-6  # A point is a ray.

    @override
    def estimate_cost(self, size: int) -> float:
        return 1.0


@cache
def _count_parameters(base: ModelFamily, size: int) -> int:
    with torch.device("meta"):
        return sum(weights.numel() for weights in base.build_radiance_field(size).parameters())
