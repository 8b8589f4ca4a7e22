"""Two-dimensional Gaussian splats."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from typing_extensions import override

from fieldbound.errors import InputError
from fieldbound.models.base import ModelFamily, Solver
from fieldbound.models.schedule import Schedule
from fieldbound.models.splats.field import SplatField
from fieldbound.models.splats.kernels import GEOMETRY_COLUMN_COUNT
from fieldbound.models.splats.solver import SplatSolver, SplatStack
from fieldbound.models.stacking import FieldStack

#: The scalars that training holds for each sample of a model's image, besides its parameters.
SCALARS_PER_SAMPLE = 1.5
#: A CPU core's time for one step of one model.
SECONDS_PER_PIXEL = 7e-8
#: For a task that samples points itself.
BATCH_SIZE = 1024


@dataclass(frozen=True)
class Splats(ModelFamily):
    """The family whose size is the number of Gaussians."""

    name = "splats"
    knob = "Gaussian count"
    paper_constant = None

    def __post_init__(self) -> None:
        if self.domain.axis_count != 2:
            raise InputError(
                f"arch=splats needs a signal with 2 spatial axes; got {self.domain.axis_count}, "
                f"of shape {self.domain.shape}"
            )

    @override
    def count_parameters(self, size: int) -> int:
        return size * (GEOMETRY_COLUMN_COUNT + self.domain.channel_count)

    @property
    def exact_size(self) -> int:
        """The size of d*: a narrow Gaussian on each pixel, whose matrix is diagonally dominant."""
        return self.domain.point_count

    @override
    def build_field(self, size: int) -> SplatField:
        return SplatField(self.domain, size)

    @override
    def get_paper_schedule(self) -> Schedule:
        return Schedule(step_count=50_000, learning_rate=1e-3)

    @override
    def get_fast_schedule(self) -> Schedule:
        # Each Gaussian fits its own neighborhood, so the step count is the same for every shape.
        return Schedule(
            1000, 0.07, BATCH_SIZE, warm_up_fraction=0.05, betas=(0.95, 0.95), eps=1e-15
        )

    @override
    def create_solver(
        self, models: Sequence[SplatField], target: Tensor, schedule: Schedule
    ) -> Solver:
        return SplatSolver(models, target, schedule)

    @override
    def stack_fields(self, fields: Sequence[Any]) -> FieldStack:
        return SplatStack(fields)

    @override
    def estimate_point_seconds(self) -> float:
        # A step covers the whole image, however large the schedule's batch is.
        return SECONDS_PER_PIXEL * max(self.domain.point_count / BATCH_SIZE, 1)

    @override
    def estimate_cost(self, size: int) -> float:
        return 1.0  # More Gaussians are smaller, so their boxes cover about as many pixels.

    @override
    def estimate_scalar_count(self, size: int) -> int:
        return self.count_parameters(size) + round(SCALARS_PER_SAMPLE * self.domain.sample_count)

    @override
    def estimate_workspace_bytes(self, sizes: Sequence[int]) -> int:
        return 16 * sum(map(self.estimate_scalar_count, sizes))
