"""Fourier feature network: fixed random sinusoids, then one hidden ReLU layer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from typing_extensions import override

from fieldbound.estimation.ffn_frequencies import (
    PAPER_SETTINGS,
    Lattice,
    compute_sigmas,
    count_frequencies,
    create_lattice,
    draw_harmonics,
)
from fieldbound.estimation.tails import PERIODOGRAM_TAIL
from fieldbound.models.backends import has_fast_bfloat16
from fieldbound.models.base import ModelFamily, Solver
from fieldbound.models.ffn.field import FFNField
from fieldbound.models.ffn.radiance import CompiledFourierFeatures
from fieldbound.models.ffn.solver import BatchedFFNSolver
from fieldbound.models.ffn.sublattice_solver import SublatticeSolver
from fieldbound.models.radiance.field import MLPRadianceField, RadianceConfig
from fieldbound.models.schedule import Schedule
from fieldbound.models.stacking import FieldStack, PaddedStack

#: The compute budget of one restart. At a fixed d/n, cost is superlinear in the sample count.
MAX_AUTOMATIC_LADDER_FLOPS = 7.5e12
#: The same on sublattices, as the number of hidden units times the points of all steps.
MAX_AUTOMATIC_LADDER_ACTIVATIONS = 5e9
#: A CPU core's time to train on one of those activations.
ACTIVATION_SECONDS = 1e-8


@dataclass(frozen=True)
class FFN(ModelFamily):
    """The family whose size is the hidden width. All sizes and restarts share the frequencies."""

    name = "ffn"
    knob = "width"
    paper_constant = 1.4
    whitening_exponent = 0.5

    @cached_property
    def frequency_count(self) -> int:
        """The number of frequencies, each with a sine and a cosine."""
        return count_frequencies(self.domain.shape)

    @cached_property
    def lattice(self) -> Lattice | None:
        """The lattice on which a large signal is fitted with FFTs; None for a small signal."""
        return create_lattice(self.domain.shape)

    @cached_property
    def frequencies(self) -> Tensor:
        """The (axes, count) frequencies in cycles per unit, with each axis spanning [-1, 1]."""
        if self.lattice is not None:
            harmonics = draw_harmonics(self.lattice)
            return torch.from_numpy(harmonics * self.lattice.fundamentals).float()
        sigmas = torch.from_numpy(compute_sigmas(self.domain.shape, self.frequency_count)).float()
        return sigmas * torch.randn(sigmas.shape, generator=torch.Generator().manual_seed(0))

    @override
    def count_parameters(self, size: int) -> int:
        feature_count = 2 * self.frequency_count
        return size * (feature_count + 1 + self.domain.channel_count) + self.domain.channel_count

    @property
    def exact_size(self) -> int:
        """The assumed size of d*: the first width with two parameters for each sample.

        Lemma F.4 proves a finite d* only by adding frequencies, and a ladder adds none.
        """
        return self._find_first_size(2 * self.domain.sample_count)

    @property
    @override
    def unverified_assumptions(self) -> tuple[str, ...]:
        return ("assumed d*",)

    @property
    @override
    def reference_error_method(self) -> str | None:
        return None if self.lattice is None else PERIODOGRAM_TAIL

    @override
    def build_field(self, size: int) -> FFNField:
        return FFNField(self.domain, self.frequencies, size, self.lattice)

    @override
    def get_paper_schedule(self) -> Schedule:
        if self.domain.axis_count == 3:
            return Schedule(step_count=2000, learning_rate=8e-4)
        return Schedule(step_count=8000, learning_rate=1e-3)

    @override
    def get_fast_schedule(self) -> Schedule:
        if self.lattice is None:
            step_count = max(4000, round(5000 * (self.domain.point_count / 128**2) ** 0.125))
            return Schedule.create_minibatch(step_count, 2e-2, 512, warm_up=0.1, weight_decay=0.03)
        # Adam's noise in a unit's input grows with the square root of the feature count.
        _, reference_count, _ = PAPER_SETTINGS[self.domain.axis_count]
        learning_rate = 4e-2 * math.sqrt(min(reference_count / self.frequency_count, 1))
        # Steps are cheap on a small signal, which may also be fitted almost exactly.
        step_count = round(600 * min(max(2**19 / self.domain.point_count, 1), 8) ** (1 / 3))
        schedule = Schedule.create_minibatch(
            step_count, learning_rate, self.lattice.batch_size, warm_up=0.1, weight_decay=0.01
        )
        return replace(schedule, betas=(0.8, 0.99))

    def build_radiance_field(self, size: int) -> MLPRadianceField:
        """Build Table 3's model: 512 features at sigma 8 on the unit cube, and 4 hidden layers."""
        frequencies = 8 / 2 * torch.randn(3, 256, generator=torch.Generator().manual_seed(0))
        return MLPRadianceField(CompiledFourierFeatures(frequencies), 512, size, layer_count=4)

    @property
    @override
    def radiance_config(self) -> RadianceConfig:
        return RadianceConfig(
            (32, 64, 128), 2048, 3.9, 50_000, 2800, 4e-3, background_step_count=4000
        )

    @override
    def stack_fields(self, fields: Sequence[Any]) -> FieldStack:
        return PaddedStack(fields)

    @override
    def create_solver(
        self, models: Sequence[FFNField], target: Tensor, schedule: Schedule
    ) -> Solver:
        if (transform := models[0].transform) is not None:
            return SublatticeSolver(models, target, schedule, transform)
        return BatchedFFNSolver(models, target, schedule)

    @override
    def estimate_point_seconds(self) -> float:
        if self.lattice is None:
            return super().estimate_point_seconds()
        return ACTIVATION_SECONDS * self.find_size_for_ratio(0.25)

    @override
    def estimate_workspace_bytes(self, sizes: Sequence[int]) -> int:
        feature_count = 2 * self.frequency_count
        if self.lattice is None:
            # The features of all points in two precisions, and a minibatch's activations.
            feature_bytes = 6 * self.domain.point_count * feature_count
            batch_size = self.get_fast_schedule().batch_size or 0
            activation_bytes = batch_size * (8 * feature_count + 16 * sum(sizes))
            return super().estimate_workspace_bytes(sizes) + feature_bytes + activation_bytes
        # Two padded copies of the target and of its mask, and one model's activations.
        target_bytes = math.prod(self.lattice.periods) * (8 * self.domain.channel_count + 2)
        return target_bytes + 4 * self.lattice.batch_size * max(sizes, default=0)

    @override
    def is_within_compute_budget(self, sizes: Sequence[int]) -> bool:
        schedule = self.get_fast_schedule()
        point_count = schedule.step_count * (schedule.batch_size or 0)
        if self.lattice is not None:
            return point_count * sum(sizes) <= MAX_AUTOMATIC_LADDER_ACTIVATIONS
        parameter_count = sum(map(self.count_parameters, sizes))
        return 4 * point_count * parameter_count <= MAX_AUTOMATIC_LADDER_FLOPS

    @override
    def get_backend_name(self, device: torch.device) -> str:
        uses_bfloat16 = self.lattice is None and has_fast_bfloat16(device)
        return device.type + ("+bfloat16" if uses_bfloat16 else "")
