"""Partial whitening of a target's channels, for networks whose channels share hidden units.

In a color image the chroma has a small fraction of the variance. Adam then assigns nearly all
units to the luma, so every size and restart misses the same chroma detail, and the ladder cannot
show that error. Amplifying the weak principal components during training prevents this.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fieldbound.models.base import ModelFamily, Solver
from fieldbound.models.schedule import Schedule

#: With more channels, most principal components are noise, which would dominate the loss.
MAX_CHANNEL_COUNT = 4
#: A component's variance counts as at least this fraction of the largest.
MIN_VARIANCE_FRACTION = 1e-4


def compute_whitening_matrices(target: Tensor, exponents: Sequence[float]) -> Tensor:
    """Return the symmetric C^(-exponent / 2) for each exponent, stacked, in float64.

    C holds the channels' second moments. Each matrix is scaled so that it preserves the norm of the
    (*shape, channels) `target`.
    """
    chunks = (chunk.double() for chunk in target.flatten(0, -2).split(2**18))
    variances, axes = torch.linalg.eigh(sum(chunk.T @ chunk for chunk in chunks))
    variances = (variances / variances[-1]).nan_to_num(1.0).clamp(min=MIN_VARIANCE_FRACTION)
    gains = variances ** (-variances.new_tensor(exponents)[:, None] / 2)
    gains *= (variances.sum() / (variances * gains**2).sum(1, keepdim=True)).sqrt()
    return axes * gains[:, None] @ axes.T


def can_whiten_target(target: Tensor) -> bool:
    """Return whether whitening applies to the channel count of a (*shape, channels) `target`."""
    return 1 < target.shape[-1] <= MAX_CHANNEL_COUNT


class WhitenedSolver:
    """Runs a solver that fits field i to `target @ matrices[i]`.

    Between step groups, each field's last linear layer, `output`, includes the inverse matrix. So
    a field always approximates the original target, and a saved model needs nothing more.
    """

    def __init__(self, solver: Solver, fields: Sequence[Any], matrices: Tensor) -> None:
        self.solver, self.step_group_count, self.fields = solver, solver.step_group_count, fields
        self.matrices, self.inverses = matrices, torch.linalg.inv(matrices)
        self._transform_outputs(self.inverses)

    @torch.no_grad()
    def _transform_outputs(self, matrices: Tensor) -> None:
        for field, matrix in zip(self.fields, matrices, strict=True):
            for weight in field.output.parameters():
                weight.copy_(torch.tensordot(matrix, weight.double(), dims=1))

    def run_steps(self, group_index: int) -> list[float]:
        """Run one step group, and return each field's mean squared error on the whitened target."""
        self._transform_outputs(self.matrices)
        losses = self.solver.run_steps(group_index)
        self._transform_outputs(self.inverses)
        return losses

    def get_state(self) -> dict[str, Tensor]:
        """Return the inner solver's state, which holds the fields' weights."""
        return self.solver.get_state()


def create_whitened_solver(
    family: ModelFamily, fields: Sequence[Any], target: Tensor, schedule: Schedule
) -> Solver | None:
    """Create `family`'s solver for a (*shape, channels) target, with its `whitening_exponent`."""
    if not (family.whitening_exponent and can_whiten_target(target)):
        return family.create_solver(fields, target, schedule)
    (matrix,) = compute_whitening_matrices(target, [family.whitening_exponent])
    solver = family.create_solver(fields, target @ matrix.to(target.dtype), schedule)
    matrices = matrix.expand(len(fields), -1, -1)
    return None if solver is None else WhitenedSolver(solver, fields, matrices)
