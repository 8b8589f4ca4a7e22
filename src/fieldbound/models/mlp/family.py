"""SIREN and WIRE, whose size is the width of every hidden layer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar

import torch
from torch import Tensor
from typing_extensions import override

from fieldbound.errors import InputError
from fieldbound.models.backends import is_accelerator
from fieldbound.models.base import ModelFamily, Solver
from fieldbound.models.ffn.family import MAX_AUTOMATIC_LADDER_FLOPS
from fieldbound.models.mlp.field import MLPField, SirenField, WireField
from fieldbound.models.mlp.kernels import TILE_SIZE
from fieldbound.models.mlp.solver import CompiledMLPSolver, PaddedMLPSolver
from fieldbound.models.radiance.field import RadianceConfig, RadianceField, SphericalHarmonicsField
from fieldbound.models.schedule import Schedule
from fieldbound.models.stacking import FieldStack, PaddedStack

#: By number of axes, the first layer's frequency is this factor times (longest axis)^0.7.
FREQUENCY_FACTORS, FREQUENCY_EXPONENT = {1: 0.65, 2: 1.3, 3: 1.6}, 0.7
#: The learning rate falls with this power of the width, from `MIN_RATE_WIDTH` on.
RATE_EXPONENT, MIN_RATE_WIDTH = -0.75, 12
#: The schedule's own learning rate is that of the width at this d/n.
TYPICAL_RATIO = 0.4
#: A scene has no sampling grid to set the first layer's frequency, so it gets SIREN's usual one.
RADIANCE_FREQUENCY = 30.0


@dataclass(frozen=True)
class MLPFamily(ModelFamily):
    """What SIREN and WIRE share.

    Attributes:
        omega: The first layer's frequency. By default it grows with the longest axis.
    """

    omega: float | None = None

    knob = "width"
    paper_constant = None
    whitening_exponent = 0.3
    #: The peak learning rate at `MIN_RATE_WIDTH`.
    base_learning_rate: ClassVar[float]
    #: The first layer's learning rate is the others' times this, divided by its frequency.
    first_rate_frequency: ClassVar[float]

    def __post_init__(self) -> None:
        for name, value in self.settings.items():
            is_number = isinstance(value, Real) and not isinstance(value, bool)
            if value != getattr(type(self), name) and not (is_number and 0 < value < math.inf):
                raise InputError(f"arch.{name} must be a positive number; got {value!r}")

    @property
    def default_frequency(self) -> float:
        """The first layer's frequency that suits a SIREN on the domain."""
        factor = FREQUENCY_FACTORS[self.domain.axis_count]
        return factor * max(self.domain.shape) ** FREQUENCY_EXPONENT

    @property
    def exact_size(self) -> int:
        """The assumed size of d*: the first width with two parameters for each sample."""
        return self._find_first_size(2 * self.domain.sample_count)

    @property
    @override
    def unverified_assumptions(self) -> tuple[str, ...]:
        return ("assumed d*",)

    def compute_learning_rate(self, width: int) -> float:
        """Return the peak learning rate of the layers after the first."""
        return self.base_learning_rate * max(width / MIN_RATE_WIDTH, 1) ** RATE_EXPONENT

    @property
    def typical_learning_rate(self) -> float:
        """The schedule's learning rate, which the solvers adapt to each width."""
        return self.compute_learning_rate(
            self._find_first_size(TYPICAL_RATIO * self.domain.sample_count)
        )

    @override
    def get_fast_schedule(self) -> Schedule:
        growth = max(self.domain.point_count / 64**2, 1)
        step_count = round(5000 * growth**0.25)
        batch_size = TILE_SIZE * round(growth**0.5 / 1.5)
        return Schedule(
            step_count, self.typical_learning_rate, batch_size, 0.05, (0.95, 0.99), eps=1e-15
        )

    @override
    def build_radiance_field(self, size: int) -> RadianceField:
        family = replace(self, omega=self.omega or RADIANCE_FREQUENCY)
        return SphericalHarmonicsField(family.build_field(size))

    @property
    @override
    def radiance_config(self) -> RadianceConfig:
        learning_rate = self.compute_learning_rate(128)
        paper_rate = self.get_paper_schedule().learning_rate
        return RadianceConfig((32, 64, 128), 2048, None, 50_000, 4000, learning_rate, paper_rate)

    def _compute_rate_factors(self, field: MLPField) -> Tensor:
        """Return each weight's learning rate as a multiple of the schedule's, as a flat vector."""
        factor = self.compute_learning_rate(field.width) / self.typical_learning_rate
        first_factor = factor * self.first_rate_frequency / field.omegas[0]
        return torch.cat(
            [
                weight.new_full([weight.numel()], first_factor if "first" in name else factor)
                for name, weight in field.named_parameters()
            ]
        )

    @override
    def create_solver(
        self, models: Sequence[MLPField], target: Tensor, schedule: Schedule
    ) -> Solver:
        solver_type = PaddedMLPSolver if is_accelerator(target.device) else CompiledMLPSolver
        return solver_type(models, target, schedule, [*map(self._compute_rate_factors, models)])

    @override
    def stack_fields(self, fields: Sequence[Any]) -> FieldStack:
        return PaddedStack(fields)  # A padded unit has no outgoing weights.

    @override
    def estimate_point_seconds(self) -> float:
        return 3e-7 + 3 * super().estimate_point_seconds()

    @override
    def estimate_scalar_count(self, size: int) -> int:
        return 3 * self.count_parameters(size)  # with the rate factors and the kernel's layout

    @override
    def estimate_workspace_bytes(self, sizes: Sequence[int]) -> int:
        layout_bytes = 32 * sum(map(self.count_parameters, sizes))
        return super().estimate_workspace_bytes(sizes) + layout_bytes

    @override
    def is_within_compute_budget(self, sizes: Sequence[int]) -> bool:
        schedule = self.get_fast_schedule()
        point_count = schedule.step_count * (schedule.batch_size or 0)
        flop_count = 6 * point_count * sum(map(self.count_parameters, sizes))
        return flop_count <= MAX_AUTOMATIC_LADDER_FLOPS


@dataclass(frozen=True)
class Siren(MLPFamily):
    """Four sine layers, as in the authors' image experiments."""

    name = "siren"
    base_learning_rate = 2e-3
    first_rate_frequency = 25.0

    @override
    def count_parameters(self, size: int) -> int:
        axis_count, channel_count = self.domain.axis_count, self.domain.channel_count
        return size * (axis_count + 1) + (3 * size + channel_count) * (size + 1)

    @override
    def build_field(self, size: int) -> SirenField:
        return SirenField(self.domain, size, [self.omega or self.default_frequency, 30, 30, 30])

    @override
    def get_paper_schedule(self) -> Schedule:
        return Schedule(step_count=10_000, learning_rate=1e-4)


@dataclass(frozen=True)
class Wire(MLPFamily):
    """Three complex Gabor layers, as in the authors' image experiments.

    Attributes:
        sigma: The inverse width of the first layer's envelope; by default, an eighth of `omega`.
        hidden_omega: The frequency of the other layers.
        hidden_sigma: The inverse width of their envelope.
    """

    sigma: float | None = None
    hidden_omega: float = 4.0
    hidden_sigma: float = 4.0

    name = "wire"
    base_learning_rate = 9e-3
    first_rate_frequency = 6.0

    @override
    def count_parameters(self, size: int) -> int:
        axis_count, channel_count = self.domain.axis_count, self.domain.channel_count
        return size * (axis_count + 1) + 4 * size * (size + 1) + channel_count * (2 * size + 1)

    @override
    def build_field(self, size: int) -> WireField:
        omega = self.omega or 0.8 * self.default_frequency
        omegas = [omega, self.hidden_omega, self.hidden_omega]
        sigmas = [self.sigma or omega / 8, self.hidden_sigma, self.hidden_sigma]
        return WireField(self.domain, size, omegas, sigmas)

    @override
    def get_paper_schedule(self) -> Schedule:
        return Schedule(step_count=2000, learning_rate=5e-3)
