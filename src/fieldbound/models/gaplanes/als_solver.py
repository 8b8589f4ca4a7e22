"""Direct fits of GA-Planes by alternating least squares.

In 3-D the product of all three lines is left at zero: a line times its plane can already form it.
The work is in float64, because the normal equations square the condition number. A large signal
uses float32 for as long as its error is far above that type's rounding.
"""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor

from fieldbound.models.backends import is_accelerator
from fieldbound.models.gaplanes.field import GAPlanesField
from fieldbound.models.gaplanes.terms import CoarseTerm, Term, run_sweep

STEP_GROUP_COUNT = 10
#: At a fixed d/n a sweep's cost is superlinear in the sample count, so signals with more than
#: LARGE_SAMPLE_COUNT samples get fewer sweeps.
MAX_SWEEPS_PER_GROUP, LARGE_SAMPLE_COUNT = 10, 2**19
#: Their steps are longer by this factor (successive over-relaxation), except at the start and end.
RELAXATION = 1.75
#: Below this fraction of the target's mean square, a model's error needs float64.
MIN_FLOAT32_ERROR = 1e-5
#: In float64, a model has converged when a sweep lowers its error by less than this fraction.
TOLERANCE = 2e-5


class Factorization:
    """The factors of one model, and the remainder that `run_sweep` defines."""

    def __init__(self, field: GAPlanesField, target: Tensor, coarse: CoarseTerm) -> None:
        self.field, self.target = field, target
        self.coarse, self.remainder = copy.copy(coarse), target.clone()
        self.coarse.update_factors([], self.remainder)
        self.error, self.has_converged = torch.inf, False
        zero_mixing = target.new_zeros(len(target), field.feature_count)
        lines = [line.to(target.dtype) for line in field.lines]
        if field.planes:
            right_factors = [plane.flatten(0, 1).to(target.dtype) for plane in field.planes]
        else:
            right_factors = lines[1:] or [target.new_ones(1, field.feature_count)]
        self.terms = [
            Term(axis, lines[axis], right, zero_mixing) for axis, right in enumerate(right_factors)
        ]

    def run_sweep(self, relaxation: float, min_float32_error: float) -> None:
        """Update every term once, and then test the convergence and the precision."""
        previous_error = self.error
        squared_error = run_sweep(self.terms, self.coarse, self.remainder, relaxation)
        self.error = float(squared_error) / self.remainder.numel()
        if self.remainder.dtype == torch.float64:
            self.has_converged = self.error >= (1 - TOLERANCE) * previous_error
        elif self.error < min_float32_error:
            self._convert_to_float64()
            # An error this small is not resolved in float32, so the next is not compared to it.
            self.error = 2 * min_float32_error

    def _convert_to_float64(self) -> None:
        """Convert the factors, and compute the remainder again without its accumulated rounding."""
        self.terms = [
            Term(term.axis, term.left.double(), term.right.double(), term.mixing.double())
            for term in self.terms
        ]
        self.remainder, self.coarse.corners = self.target.double(), 0 * self.coarse.corners
        self.coarse.update_factors(self.terms, self.remainder)
        for term in self.terms[:-1]:
            term.add_values(self.remainder, -1)

    def write_to_field(self) -> None:
        """Copy the factors into the field's parameters."""
        field = self.field
        field.decoder.weight.zero_()
        product_mixing, *plane_mixings, coarse_mixing = field.get_decoder_weights()
        right_factors = list(field.planes) or list(field.lines)[1:]
        for term, mixing in zip(self.terms, plane_mixings or [product_mixing], strict=True):
            field.lines[term.axis].copy_(term.left)
            if right_factors:
                right_factors[term.axis].copy_(term.right.view_as(right_factors[term.axis]))
            mixing.copy_(term.mixing if right_factors else term.mixing * term.right)
        field.coarse.copy_(self.coarse.feature.view_as(field.coarse))
        coarse_mixing.copy_(self.coarse.mixing)
        field.decoder.bias.copy_(self.coarse.bias)


class AlternatingLeastSquaresSolver:
    """The solver for every (*shape, channels) target other than a single 2-D channel."""

    step_group_count = STEP_GROUP_COUNT

    def __init__(self, models: Sequence[GAPlanesField], target: Tensor) -> None:
        sweep_fraction = min(1, (LARGE_SAMPLE_COUNT / target.numel()) ** 0.5)
        self.sweep_count = max(2, round(MAX_SWEEPS_PER_GROUP * sweep_fraction))
        self.is_large = target.numel() > LARGE_SAMPLE_COUNT
        channels_first = target.movedim(-1, 0).contiguous().double()
        coarse = CoarseTerm(channels_first)
        self.min_float32_error = 0.0
        if self.is_large and not is_accelerator(target.device):
            channels_first = channels_first.float()
            self.min_float32_error = MIN_FLOAT32_ERROR * float(target.square().mean())
        self.factorizations = [Factorization(field, channels_first, coarse) for field in models]

    def list_relaxations(self, group_index: int) -> list[float]:
        """Return the relaxation of each sweep of one step group."""
        sweeps = range(group_index * self.sweep_count, (group_index + 1) * self.sweep_count)
        last_relaxed = self.step_group_count * self.sweep_count - 3
        return [RELAXATION if self.is_large and 1 < i <= last_relaxed else 1.0 for i in sweeps]

    def get_state(self) -> dict[str, Tensor]:
        """Return no tensors: an interrupted fit starts again."""
        return {}

    def run_steps(self, group_index: int) -> list[float]:
        """Run one group of sweeps, and return each model's mean squared error."""
        for factorization in self.factorizations:
            for relaxation in self.list_relaxations(group_index):
                if not factorization.has_converged:
                    factorization.run_sweep(relaxation, self.min_float32_error)
            factorization.write_to_field()
            if group_index == self.step_group_count - 1:
                # The solver stays alive while the fits are analyzed.
                del factorization.target, factorization.remainder, factorization.terms
        return [factorization.error for factorization in self.factorizations]
