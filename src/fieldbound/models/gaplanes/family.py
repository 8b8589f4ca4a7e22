"""GA-Planes: products of line and plane features, with a linear decoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from typing_extensions import override

from fieldbound.models.backends import is_accelerator
from fieldbound.models.base import ModelFamily, Solver
from fieldbound.models.gaplanes.als_solver import AlternatingLeastSquaresSolver
from fieldbound.models.gaplanes.batched_solver import BatchedLeastSquaresSolver
from fieldbound.models.gaplanes.field import GAPlanesFeatures, GAPlanesField
from fieldbound.models.gaplanes.stack import GAPlanesStack
from fieldbound.models.gaplanes.svd_solver import SVDSolver
from fieldbound.models.radiance.field import MLPRadianceField, RadianceConfig
from fieldbound.models.schedule import Schedule
from fieldbound.models.stacking import FieldStack


@dataclass(frozen=True)
class GAPlanes(ModelFamily):
    """The family whose size is the number of features on each line and plane."""

    name = "gaplanes"
    knob = "feature count"
    paper_constant = 4.2

    @override
    def count_parameters(self, size: int) -> int:
        shape, channel_count = self.domain.shape, self.domain.channel_count
        plane_sizes = (
            [self.domain.point_count // n for n in shape] if self.domain.axis_count == 3 else []
        )
        decoder_count = channel_count * (size * (1 + len(plane_sizes)) + 2)
        return size * (sum(shape) + sum(plane_sizes)) + 2**self.domain.axis_count + decoder_count

    @property
    def exact_size(self) -> int:
        """The size of d* (Lemma GAP.3): a feature per channel and index of the shortest axis."""
        slice_count = min(self.domain.shape) if self.domain.axis_count > 1 else 1
        return slice_count * self.domain.channel_count

    @override
    def build_field(self, size: int) -> GAPlanesField:
        return GAPlanesField(self.domain, size)

    @override
    def get_paper_schedule(self) -> Schedule:
        return Schedule(
            step_count=4000, learning_rate=8e-3 if self.domain.axis_count == 3 else 5e-3
        )

    @override
    def get_fast_schedule(self) -> Schedule:
        return Schedule(step_count=1000, learning_rate=3e-2, warm_up_fraction=0.02)

    def build_radiance_field(self, size: int) -> MLPRadianceField:
        """Build Table 3's model: lines of 200, planes of 16, a volume of 8, two layers of 128."""
        return MLPRadianceField(GAPlanesFeatures(size), 4 * size + 4, 128, layer_count=2)

    @property
    @override
    def radiance_config(self) -> RadianceConfig:
        return RadianceConfig(
            (8, 16, 32), 64, 4.4, 25_000, 3200, 1.2e-2, background_step_count=5000
        )

    @override
    def stack_fields(self, fields: Sequence[Any]) -> FieldStack:
        return GAPlanesStack(fields)

    @override
    def create_solver(
        self, models: Sequence[GAPlanesField], target: Tensor, schedule: Schedule
    ) -> Solver:
        if self._is_matrix:
            return SVDSolver(models, target)
        if is_accelerator(target.device):
            return BatchedLeastSquaresSolver(models, target)
        return AlternatingLeastSquaresSolver(models, target)

    @override
    def estimate_scalar_count(self, size: int) -> int:
        return (
            self.count_parameters(size) + self.domain.sample_count
        )  # The solver holds a remainder.

    @override
    def estimate_workspace_bytes(self, sizes: Sequence[int]) -> int:
        # Float64 arrays of the signal's size: the SVD's, or the remainders and their temporaries.
        array_count = 14 if self._is_matrix else len(sizes) + 3
        # Alternating least squares forms several (channels, plane points, features) arrays.
        factor_bytes = 8 * (2 * self.domain.channel_count + 2) * self.count_parameters(max(sizes))
        return 8 * array_count * self.domain.sample_count + factor_bytes // self.domain.axis_count

    @property
    def _is_matrix(self) -> bool:
        return self.domain.axis_count == 2 and self.domain.channel_count == 1

    @property
    @override
    def is_solved_exactly(self) -> bool:
        return self._is_matrix or self.domain.axis_count == 1

    @property
    @override
    def is_squared_error_convex(self) -> bool:
        return self._is_matrix or self.domain.axis_count == 1

    @property
    @override
    def reference_error_method(self) -> str:
        return "ranks"
