"""The interfaces of a model family, its fields and its solver."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn

from fieldbound.data.signal import Domain
from fieldbound.errors import InputError
from fieldbound.models.radiance.field import RadianceConfig, RadianceField, SphericalHarmonicsField
from fieldbound.models.schedule import Schedule

if TYPE_CHECKING:
    from fieldbound.models.stacking import FieldStack

#: The approximate floating-point operations per second of one CPU core in a matrix product.
CORE_FLOPS = 1e11
MAX_PARAMETER_COUNT = 2**29
CHUNK_POINT_COUNT = 2**12
#: The reference model's parameter count, as a multiple of the largest requested model's.
REFERENCE_SIZE_FACTOR = 1.45


def make_grid_coordinates(shape: Sequence[int], device: torch.device) -> Tensor:
    """Return the (points, axes) coordinates of a sampling grid, in row-major order.

    Each axis spans [0, 1], including both ends.
    """
    axes = [torch.arange(n, device=device) / (n - 1) for n in shape]
    return torch.cartesian_prod(*axes).view(-1, len(shape))


def compute_coordinates(indices: Tensor, shape: Sequence[int]) -> Tensor:
    """Return the rows `indices` of the grid coordinates of `shape`, without allocating the others.

    Args:
        indices: Row-major point indices, of any shape.
        shape: The sampling grid's shape.

    Returns:
        (*indices.shape, axes) coordinates in [0, 1].
    """
    coordinates = []
    for length in reversed(shape):
        quotient = indices // length
        coordinates.append((indices - quotient * length) / (length - 1))
        indices = quotient
    return torch.stack(coordinates[::-1], dim=-1)


class Field(nn.Module):
    """A model that maps (m, axes) points in [0, 1] to (m, channels) values."""

    def __init__(self, domain: Domain) -> None:
        super().__init__()
        self.domain = domain

    def iterate_chunks(self) -> Iterator[tuple[slice | Tensor, Tensor]]:
        """Yield (row index, (rows, channels) values) for chunks of the flattened sampling grid."""
        device = next(self.parameters()).device
        for start in range(0, self.domain.point_count, CHUNK_POINT_COUNT):
            stop = min(start + CHUNK_POINT_COUNT, self.domain.point_count)
            indices = torch.arange(start, stop, device=device)
            yield slice(start, stop), self(compute_coordinates(indices, self.domain.shape))

    def render(self) -> Tensor:
        """Return the (*shape, channels) values on the whole sampling grid."""
        # Retained chunks would fragment the heap, to many times the size of the output.
        device = next(self.parameters()).device
        values = torch.empty(self.domain.point_count, self.domain.channel_count, device=device)
        for rows, chunk in self.iterate_chunks():
            values[rows] = chunk
        return values.reshape(*self.domain.shape, self.domain.channel_count)

    def evaluate_on_grid(self, axes: Sequence[Tensor]) -> Tensor:
        """Evaluate the field on another sampling grid.

        Args:
            axes: For each axis, a vector of coordinates in [0, 1].

        Returns:
            (*lengths of `axes`, channels) values.
        """
        points = torch.cartesian_prod(*axes).view(-1, len(axes))
        return torch.cat([self(chunk) for chunk in points.split(CHUNK_POINT_COUNT)]).view(
            *map(len, axes), -1
        )


class Solver(Protocol):
    """A family-specific optimizer for direct fits, which updates the fields' parameters in place.

    Attributes:
        step_group_count: The number of step groups in a complete fit.
    """

    step_group_count: int

    def run_steps(self, group_index: int) -> list[float]:
        """Run one step group, and return each field's mean squared error in it."""

    def get_state(self) -> dict[str, Tensor]:
        """Return the tensors that a checkpoint saves and restores in place; none if not needed."""


@dataclass(frozen=True)
class ModelFamily(ABC):
    """The models of one architecture on one domain, indexed by an integer size.

    Attributes:
        name: The value of `arch` that selects the family.
        knob: The name of the size parameter, for messages and reports.
    """

    domain: Domain

    name: ClassVar[str]
    knob: ClassVar[str]
    #: Table 4's c, for tasks other than radiance fields.
    paper_constant: ClassVar[float | None]
    #: How far a solver's target is whitened across channels, from 0 to 1: see `whitening`.
    whitening_exponent: ClassVar[float] = 0.0

    @abstractmethod
    def count_parameters(self, size: int) -> int:
        """Return the paper's d: the number of trainable real scalars at `size`."""

    @property
    @abstractmethod
    def exact_size(self) -> int:
        """The size of d*, at which any signal on the domain is represented exactly."""

    @abstractmethod
    def build_field(self, size: int) -> Field:
        """Build a model, initialized from torch's global generator."""

    @abstractmethod
    def get_paper_schedule(self) -> Schedule:
        """Return the paper's training schedule."""

    @abstractmethod
    def get_fast_schedule(self) -> Schedule:
        """Return the default training schedule."""

    def adapt_to_signal(self, values: np.ndarray) -> Self:
        """Return the family with its automatic settings resolved for a training target.

        Args:
            values: (*shape, channels) samples that the models will be fitted to.
        """
        return self

    def build_radiance_field(self, size: int) -> RadianceField:
        """Build a radiance field, on a domain with log density and spherical harmonic channels."""
        return SphericalHarmonicsField(self.build_field(size))

    @property
    def radiance_config(self) -> RadianceConfig:
        """The sizes, constants and schedules for radiance fields."""
        sizes = tuple(sorted({self._find_first_size(count) for count in (1e4, 4e4, 16e4)}))
        schedule = self.get_fast_schedule()
        return RadianceConfig(
            sizes, 4 * sizes[-1], None, 50_000, schedule.step_count, schedule.learning_rate
        )

    def create_solver(
        self, models: Sequence[Any], target: Tensor, schedule: Schedule
    ) -> Solver | None:
        """Create a solver that fits `models` to a (*shape, channels) target; None for autograd."""
        return None

    @property
    def is_stackable(self) -> bool:
        """Whether `stack_fields` is available, so that a GPU trains a ladder in one computation."""
        return type(self).stack_fields is not ModelFamily.stack_fields

    def stack_fields(self, fields: Sequence[Any]) -> "FieldStack":
        """Return fields of any sizes as one computation."""
        raise NotImplementedError

    def estimate_point_seconds(self) -> float:
        """Estimate a CPU core's time to train a mid-ladder model on one point, for `device=auto`.

        The default is for a dense network with a quarter of a weight for each sample.
        """
        return self.domain.sample_count / CORE_FLOPS

    def get_backend_name(self, device: torch.device) -> str:
        """Return the name of the backend on `device`, which is part of a fit's cache key."""
        return device.type

    def estimate_cost(self, size: int) -> float:
        """Estimate the computational cost of one fit, relative to the other sizes."""
        return self.count_parameters(size)

    def estimate_scalar_count(self, size: int) -> int:
        """Estimate the number of scalars that one fit holds during training."""
        return self.count_parameters(size)

    def estimate_workspace_bytes(self, sizes: Sequence[int]) -> int:
        """Estimate the bytes that training `sizes` together needs besides weights and moments."""
        return self.get_fast_schedule().estimate_batch_bytes(self.domain.point_count)

    def is_within_compute_budget(self, sizes: Sequence[int]) -> bool:
        """Return whether an automatic ladder of `sizes` is within the CPU compute budget."""
        return True

    @property
    def fingerprint(self) -> str | None:
        """A hash of user-defined model code for the cache key; None for a built-in family."""
        return None

    @property
    def is_solved_exactly(self) -> bool:
        """Whether the solver finds the optimum for every seed, so that one restart suffices."""
        return False

    @property
    def is_squared_error_convex(self) -> bool:
        """Whether Theorem 4 makes the squared error curve convex, so that Remark 1 applies."""
        return False

    @property
    def unverified_assumptions(self) -> tuple[str, ...]:
        """The bound's unverified assumptions for this family, besides convexity."""
        return ()

    @property
    def reference_error_method(self) -> str | None:
        """The member of `tails.FAMILY_KINDS` that predicts the reference error, if any."""
        return None

    @property
    def settings(self) -> dict[str, Any]:
        """The dataclass fields other than `domain`, as stored in model files and cache keys."""
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "domain"}

    def build_seeded_field(self, size: int, seed: int) -> Field:
        """Build the model of one restart. Its initial values depend only on `size` and `seed`."""
        with torch.random.fork_rng(devices=[]):
            # The seed includes the size, so that different sizes have independent initial values.
            torch.default_generator.manual_seed((seed * 1_000_003 + size) % 2**32)
            return self.build_field(size)

    def normalize_size(self, size: int) -> int:
        """Return the smallest size with the same model as `size`; raise `InputError` if invalid."""
        if size < 1:
            raise InputError(
                f"{self.name} size {size} is impossible: the {self.knob} must be at least 1"
            )
        if (count := self.count_parameters(size)) > MAX_PARAMETER_COUNT:
            raise InputError(
                f"{self.name} size {size} has {count:,} parameters; "
                f"the limit is {MAX_PARAMETER_COUNT:,}"
            )
        return self._find_first_size(count)

    def find_size_for_ratio(self, ratio: float) -> int:
        """Return the size, at most that of d*, whose d/n is nearest to `ratio`."""
        target_count = ratio * self.domain.sample_count
        larger_size = self._find_first_size(
            min(target_count, self.count_parameters(self.exact_size))
        )
        candidates = (max(larger_size - 1, 1), larger_size)
        return self.normalize_size(
            min(candidates, key=lambda s: abs(self.count_parameters(s) - target_count))
        )

    def find_reference_size(self, size: int) -> int:
        """Return a larger size as the reference for `size`, or `size` itself from d* on."""
        if size >= self.exact_size:
            return size
        larger_size = self._find_first_size(
            min(
                REFERENCE_SIZE_FACTOR * self.count_parameters(size),
                self.count_parameters(self.exact_size),
            )
        )
        return self.normalize_size(max(larger_size - 1, size + 1))

    def _find_first_size(self, count: float) -> int:
        """Return the smallest size with at least `count` parameters."""
        upper_size = 2
        while upper_size < MAX_PARAMETER_COUNT and self.count_parameters(upper_size) < count:
            upper_size *= 2
        return bisect_left(range(upper_size), count, lo=upper_size // 2, key=self.count_parameters)
