"""Instant-NGP: a multiresolution hash encoding, then one hidden ReLU layer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from fieldbound.errors import InputError
from fieldbound.models.backends import is_accelerator
from fieldbound.models.base import ModelFamily, Solver
from fieldbound.models.batched_solvers import MinibatchSolver
from fieldbound.models.ngp.field import NGPField
from fieldbound.models.ngp.hash_encoding import HashEncoding, HashGrid, uses_tiny_cuda_nn
from fieldbound.models.ngp.kernels import DECODER_WIDTH
from fieldbound.models.ngp.solver import CompiledAdamSolver
from fieldbound.models.radiance.field import MLPRadianceField, RadianceConfig
from fieldbound.models.schedule import Schedule
from fieldbound.models.stacking import FieldStack, PaddedStack, SequentialStack
from fieldbound.models.whitening import (
    WhitenedSolver,
    can_whiten_target,
    compute_whitening_matrices,
)

MAX_LOG2_TABLE_SIZE = 31
#: Whitening lowers the error of a large model, and raises that of a small one by 2% to 3%. Its
#: exponent rises linearly between these values of d/n.
WHITENING_RATIOS, WHITENING_EXPONENTS = (0.2, 0.5), (0.0, 0.3)
#: Beyond this many points, more momentum and a shorter second moment lower the error.
LARGE_POINT_COUNT, LARGE_SIGNAL_BETAS = 2**16, (0.95, 0.98)


@dataclass(frozen=True)
class NGP(ModelFamily):
    """The family whose size is log2 of the number of entries in each level's table."""

    name = "ngp"
    knob = "log2 table size"
    paper_constant = 0.9

    def build_hash_grid(self, size: int) -> HashGrid:
        """Return the encoding: resolutions double from 16 to twice the longest axis (Table 1)."""
        finest_resolution = 2 * max(self.domain.shape)
        base = min(16, max(2, finest_resolution // 4))
        doubling_count = round(math.log2(finest_resolution / base))
        growth = (finest_resolution / base) ** (1 / doubling_count)
        return HashGrid(
            self.domain.axis_count, doubling_count + 1, min(size, MAX_LOG2_TABLE_SIZE), base, growth
        )

    @override
    def count_parameters(self, size: int) -> int:
        grid, channel_count = self.build_hash_grid(size), self.domain.channel_count
        return (
            grid.parameter_count
            + DECODER_WIDTH * (grid.output_width + 1 + channel_count)
            + channel_count
        )

    @property
    def exact_size(self) -> int:
        """The size of d* (Lemma I.4): the first table without collisions at the finest level."""
        finest_resolution = int(self.build_hash_grid(1).levels.resolutions[-1])
        return min(
            (finest_resolution**self.domain.axis_count - 1).bit_length(), MAX_LOG2_TABLE_SIZE
        )

    @property
    @override
    def unverified_assumptions(self) -> tuple[str, ...]:
        # The lemma stores each channel in one feature of a finest level without collisions.
        grid = self.build_hash_grid(self.exact_size)
        is_proved = (
            self.domain.channel_count <= grid.features_per_level and not grid.levels.hashed[-1]
        )
        return () if is_proved else ("assumed d*",)

    @override
    def normalize_size(self, size: int) -> int:
        if size > MAX_LOG2_TABLE_SIZE:
            raise InputError(
                f"ngp size {size} is impossible: it is log2 of the table size, "
                f"at most {MAX_LOG2_TABLE_SIZE}"
            )
        return super().normalize_size(size)

    @override
    def build_field(self, size: int) -> NGPField:
        return NGPField(self.domain, self.build_hash_grid(size))

    @override
    def get_paper_schedule(self) -> Schedule:
        return Schedule(
            step_count=4000 if self.domain.axis_count == 3 else 10000, learning_rate=5e-4
        )

    @override
    def get_fast_schedule(self) -> Schedule:
        growth = self.domain.point_count / 128**2
        steps = max(2000, round(3000 * growth**0.25))
        batch_size = 128 * max(2, round(8 * growth**0.5))
        schedule = Schedule.create_minibatch(steps, 3e-2, batch_size, 0.1, weight_decay=0.005)
        is_large = self.domain.point_count > LARGE_POINT_COUNT
        return replace(schedule, betas=LARGE_SIGNAL_BETAS) if is_large else schedule

    def build_radiance_field(self, size: int) -> MLPRadianceField:
        """Build Table 3's model: 13 levels, here from 16 to 512 cells, and two layers of 64."""
        grid = HashGrid(3, 13, size, base_resolution=16, growth_factor=32 ** (1 / 12))
        return MLPRadianceField(HashEncoding(grid), grid.output_width, DECODER_WIDTH, layer_count=2)

    @property
    @override
    def radiance_config(self) -> RadianceConfig:
        return RadianceConfig(
            (12, 14, 16), 20, 2.2, 50_000, 2100, 1.2e-2, background_step_count=3000
        )

    @override
    def stack_fields(self, fields: Sequence[Any]) -> FieldStack:
        is_fused = uses_tiny_cuda_nn(self.domain.axis_count, fields[0].encoding.table.device)
        return (SequentialStack if is_fused else PaddedStack)(fields)

    @override
    def create_solver(
        self, models: Sequence[NGPField], target: Tensor, schedule: Schedule
    ) -> Solver | None:
        if not can_whiten_target(target):
            return self._create_adam_solver(models, target, schedule, None)
        counts = np.array([sum(map(torch.numel, model.parameters())) for model in models])
        exponents = np.interp(counts / target.numel(), WHITENING_RATIOS, WHITENING_EXPONENTS)
        matrices = compute_whitening_matrices(target, exponents.tolist())
        solver = self._create_adam_solver(models, target, schedule, matrices.to(target.dtype))
        return WhitenedSolver(solver, models, matrices)

    def _create_adam_solver(
        self,
        models: Sequence[NGPField],
        target: Tensor,
        schedule: Schedule,
        matrices: Tensor | None,
    ) -> Solver:
        if is_accelerator(target.device):
            stack = self.stack_fields(models)
            return MinibatchSolver(stack, schedule, target.flatten(0, -2), matrices)
        return CompiledAdamSolver(models, target, schedule, matrices)

    @override
    def get_backend_name(self, device: torch.device) -> str:
        return device.type + (
            "+tiny-cuda-nn" if uses_tiny_cuda_nn(self.domain.axis_count, device) else ""
        )

    @override
    def estimate_point_seconds(self) -> float:
        return 4e-7

    @override
    def estimate_cost(self, size: int) -> float:
        return 1.0  # The number of entries that a step reads is independent of the size.
