"""The paper's model as a family: a hash encoding, then four hidden layers of width 64."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from typing_extensions import override

from fieldbound.data.signal import Domain
from fieldbound.expressivity.full_batch import FullBatchAdam
from fieldbound.models.base import Field, ModelFamily, Solver
from fieldbound.models.ngp.family import MAX_LOG2_TABLE_SIZE
from fieldbound.models.ngp.hash_encoding import HashEncoding, HashGrid
from fieldbound.models.schedule import Schedule

HIDDEN_WIDTHS = (64, 64, 64, 64)


class CosineSchedule(Schedule):
    """Cosine annealing to 1% of the initial learning rate."""

    @override
    def get_learning_rate(self, step: int) -> float:
        return self.learning_rate * (
            0.01 + 0.99 * (1 + math.cos(math.pi * step / self.step_count)) / 2
        )


class PaperField(Field):
    """A hash encoding followed by a ReLU MLP with the given layer `widths`."""

    def __init__(self, domain: Domain, grid: HashGrid, widths: Sequence[int]) -> None:
        super().__init__(domain)
        self.encoding = HashEncoding(grid)
        # The encoding's cells are offset by half a cell. This margin makes the coarsest level's
        # vertices 1 to cells + 1 span the input exactly, as the paper's do.
        self.margin, self.vertex_rows = (
            0.5 / (grid.base_resolution - 1),
            slice(1, grid.base_resolution),
        )
        self.mlp = nn.Sequential()
        for input_width, output_width in pairwise(widths[:-1]):
            layer = nn.Linear(input_width, output_width)
            nn.init.xavier_normal_(layer.weight)
            self.mlp.extend([layer, nn.ReLU()])
        self.mlp.append(nn.Linear(widths[-2], widths[-1]))

    @override
    def forward(self, points: Tensor) -> Tensor:
        return self.mlp(self.encoding(self.margin + points * (1 - 2 * self.margin)))


@dataclass(frozen=True)
class PaperModel(ModelFamily):
    """The paper's family. Its fields are part of the cache key.

    The size is the coarsest level's cell count along an axis. Each further level doubles it.
    """

    #: The name of this variant in a study.
    label: str = "grid"
    levels: int = 1
    features: int = 1
    log2_table: int = MAX_LOG2_TABLE_SIZE
    #: Whether the table is initialized with increasing instead of random values.
    ordered: bool = False
    #: Fixed, untrained values of a 1-D grid's vertices. (0, 1) gives a plain MLP.
    frozen: tuple[float, ...] | None = None
    batch: int | None = None

    knob = "cells"
    paper_constant = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.label)

    def build_grid(self, size: int) -> HashGrid:
        """Return the encoding's geometry for `size`."""
        return HashGrid(
            self.domain.axis_count,
            self.levels,
            self.log2_table,
            size + 2,
            features_per_level=self.features,
        )

    @property
    def widths(self) -> tuple[int, ...]:
        """The MLP's layer widths, from input to output."""
        return (self.levels * self.features, *HIDDEN_WIDTHS, self.domain.channel_count)

    @override
    def count_parameters(self, size: int) -> int:
        mlp_parameter_count = sum(
            (input_width + 1) * output_width for input_width, output_width in pairwise(self.widths)
        )
        return mlp_parameter_count + (0 if self.frozen else self.build_grid(size).parameter_count)

    @property
    @override
    def exact_size(self) -> int:
        return max(self.domain.shape) - 1

    @property
    @override
    def unverified_assumptions(self) -> tuple[str, ...]:
        return ("assumed d*",)

    @override
    def build_field(self, size: int) -> PaperField:
        field = PaperField(self.domain, self.build_grid(size), self.widths)
        table = field.encoding.table
        if self.ordered:
            table.data = torch.linspace(-1e-4, 1e-4, len(table))
        if self.frozen:
            table.requires_grad_(False)[field.vertex_rows] = torch.tensor(self.frozen)
        return field

    @override
    def get_paper_schedule(self) -> Schedule:
        return CosineSchedule(10_000, 1e-2, self.batch)

    get_fast_schedule = get_paper_schedule

    @override
    def create_solver(
        self, fields: Sequence[PaperField], target: Tensor, schedule: Schedule
    ) -> Solver | None:
        is_scalar = (self.domain.axis_count, self.domain.channel_count, self.widths[0]) == (1, 1, 1)
        if (
            is_scalar
            and self.log2_table == MAX_LOG2_TABLE_SIZE
            and target.is_cpu
            and not self.batch
        ):
            return FullBatchAdam(fields, target, schedule)
        return None
