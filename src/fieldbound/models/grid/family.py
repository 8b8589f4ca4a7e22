"""Grid: one value for each vertex of a coarse lattice, interpolated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from typing_extensions import override

from fieldbound.data.signal import Domain
from fieldbound.errors import InputError
from fieldbound.estimation.grid_bases import COSINE, SINC, compute_vertex_counts, select_basis
from fieldbound.models.base import Field, ModelFamily, Solver
from fieldbound.models.grid.radiance import GridRadianceField
from fieldbound.models.grid.stack import GridStack, VoxelStack
from fieldbound.models.interpolation import INTERPOLATIONS, LINEAR, interpolate_multilinear
from fieldbound.models.radiance.field import RadianceConfig
from fieldbound.models.schedule import Schedule
from fieldbound.models.stacking import FieldStack

AUTO = "auto"
#: Joins the names of the axes' bases, as in "cosine-sinc".
AXIS_SEPARATOR = "-"
#: The maximum number of elements in an intermediate tensor of off-lattice evaluation.
CHUNK_ELEMENTS = 2**22
#: A stack holds dense interpolation matrices, which are too large for longer axes.
MAX_STACKED_LENGTH = 2**12


class GridField(Field):
    """A separable interpolation of (*vertex_counts, channels) trainable values."""

    def __init__(
        self, domain: Domain, vertex_counts: tuple[int, ...], interpolation_names: Sequence[str]
    ) -> None:
        super().__init__(domain)
        self.is_linear = LINEAR in interpolation_names
        self.interpolations = [INTERPOLATIONS[name] for name in interpolation_names]
        self.values = nn.Parameter(torch.rand(*vertex_counts, domain.channel_count))

    @override
    def forward(self, points: Tensor) -> Tensor:
        if self.is_linear:
            return interpolate_multilinear(self.values, points)
        chunk_size = max(1, CHUNK_ELEMENTS // max(*self.domain.shape, self.values[0].numel()))
        return torch.cat([self._evaluate_points(chunk) for chunk in points.split(chunk_size)])

    @override
    def evaluate_on_grid(self, axes: Sequence[Tensor]) -> Tensor:
        values: Tensor = self.values
        for axis, coordinates in enumerate(axes):
            chunks = coordinates.split(max(1, CHUNK_ELEMENTS // self.domain.shape[axis]))
            slabs = [
                torch.tensordot(self._compute_weights(chunk, axis), values, ([1], [axis]))
                for chunk in chunks
            ]
            values = torch.cat(slabs).movedim(0, axis)
        return values

    @override
    def iterate_chunks(self) -> Iterator[tuple[slice, Tensor]]:
        values: Tensor = self.values
        for axis, length in enumerate(self.domain.shape):
            lines = values.movedim(axis, -1)
            values = self.interpolations[axis].upsample_values(lines, length).movedim(-1, axis)
        yield slice(None), values.reshape(-1, self.domain.channel_count)

    def _compute_weights(self, coordinates: Tensor, axis: int) -> Tensor:
        vertex_count, length = self.values.shape[axis], self.domain.shape[axis]
        return self.interpolations[axis].compute_weights(coordinates, vertex_count, length)

    def _evaluate_points(self, points: Tensor) -> Tensor:
        values = torch.tensordot(self._compute_weights(points[:, 0], 0), self.values, 1)
        for axis in range(1, self.domain.axis_count):
            weights = self._compute_weights(points[:, axis], axis)
            values = torch.einsum("mv,mv...->m...", weights, values)
        return values


class LeastSquaresSolver:
    """The exact solver. The interpolation is separable, so its least-squares fit is too."""

    step_group_count = 1

    def __init__(self, models: Sequence[GridField], target: Tensor) -> None:
        self.models, self.target = models, target

    def get_state(self) -> dict[str, Tensor]:
        """Return no tensors, because the solver has no state to checkpoint."""
        return {}

    def run_steps(self, group_index: int) -> list[float]:
        """Set each model to its optimum, and return the mean squared errors."""
        for model in self.models:
            values = self.target
            for axis, interpolation in enumerate(model.interpolations):
                lines, vertex_count = values.movedim(axis, -1), model.values.shape[axis]
                values = interpolation.solve_least_squares(lines, vertex_count).movedim(-1, axis)
            model.values.copy_(values)
        return [float((model.render() - self.target).square().mean()) for model in self.models]


@dataclass(frozen=True)
class Grid(ModelFamily):
    """Grids whose size is the resolution of the longest axis; other axes are in proportion.

    Attributes:
        interpolation: "sinc" (periodic), "cosine" (no wrap-around), "linear", one of the first two
            for each axis, as in "cosine-sinc", or "auto". `adapt_to_signal` resolves "auto", which
            otherwise means "sinc".
    """

    interpolation: str = AUTO

    name = "grid"
    knob = "resolution"
    paper_constant = 4.5

    def __post_init__(self) -> None:
        names = self._interpolation_names
        is_per_axis = len(names) == self.domain.axis_count and set(names) <= {SINC, COSINE}
        if self.interpolation != LINEAR and not is_per_axis:
            raise InputError(
                "arch.interpolation must be auto, sinc, cosine, linear, or sinc or cosine for each "
                f"of the {self.domain.axis_count} axes, as in cosine-sinc; "
                f"got {self.interpolation!r}"
            )

    @property
    def _interpolation_names(self) -> list[str]:
        """The name of each axis's interpolation."""
        setting = SINC if self.interpolation == AUTO else str(self.interpolation)
        names = setting.split(AXIS_SEPARATOR)
        return names * self.domain.axis_count if len(names) == 1 else names

    @override
    def adapt_to_signal(self, values: np.ndarray) -> Self:
        if self.interpolation != AUTO:
            return self
        names = [select_basis(values, axis) for axis in range(self.domain.axis_count)]
        setting = names[0] if len(set(names)) == 1 else AXIS_SEPARATOR.join(names)
        return replace(self, interpolation=setting)

    def get_vertex_counts(self, size: int) -> tuple[int, ...]:
        """Return the vertex count of each axis."""
        return compute_vertex_counts(self.domain.shape, size)

    @override
    def count_parameters(self, size: int) -> int:
        return Domain(self.get_vertex_counts(size), self.domain.channel_count).sample_count

    @property
    def exact_size(self) -> int:
        """The size with one vertex for every sample (Lemma G.3)."""
        return max(self.domain.shape)

    @override
    def normalize_size(self, size: int) -> int:
        if size > self.exact_size:
            raise InputError(
                f"grid size {size} is impossible: the longest axis has {self.exact_size} samples"
            )
        return super().normalize_size(size)

    @override
    def build_field(self, size: int) -> GridField:
        return GridField(self.domain, self.get_vertex_counts(size), self._interpolation_names)

    @override
    def get_paper_schedule(self) -> Schedule:
        return Schedule(step_count=1000, learning_rate=5e-2)

    @override
    def get_fast_schedule(self) -> Schedule:
        return Schedule(step_count=500, learning_rate=1e-1, warm_up_fraction=0.02)

    def build_radiance_field(self, size: int) -> GridRadianceField:
        """Build a radiance field. It is always trilinear, as ray samples lie off the lattice."""
        return GridRadianceField(tuple(max(count, 2) for count in self.get_vertex_counts(size)))

    @property
    @override
    def radiance_config(self) -> RadianceConfig:
        return RadianceConfig(
            (48, 80, 128, 192),
            400,
            3.1,
            15_000,
            2000,
            0.1,
            paper_learning_rate=5e-2,
            background_step_count=2500,
        )

    @property
    @override
    def is_stackable(self) -> bool:
        return self.exact_size <= MAX_STACKED_LENGTH

    @override
    def stack_fields(self, fields: Sequence[Any]) -> FieldStack:
        if isinstance(fields[0], GridRadianceField):
            return VoxelStack(fields)
        return GridStack(fields)

    @override
    def create_solver(
        self, fields: Sequence[GridField], target: Tensor, schedule: Schedule
    ) -> Solver:
        return LeastSquaresSolver(fields, target)

    @property
    @override
    def is_solved_exactly(self) -> bool:
        return True

    @property
    @override
    def is_squared_error_convex(self) -> bool:
        return True

    @property
    @override
    def unverified_assumptions(self) -> tuple[str, ...]:
        # Linear grids of different resolutions are not nested, so Lemma G.1 does not cover them.
        return ("monotonicity",) if self.interpolation == LINEAR else ()

    @property
    @override
    def reference_error_method(self) -> str:
        return "spectrum"
