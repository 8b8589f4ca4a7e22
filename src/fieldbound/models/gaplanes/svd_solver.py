"""GA-Planes on one 2-D channel: a truncated SVD, alternating with the coarse plane."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.linalg import pinv

from fieldbound.models.gaplanes.field import GAPlanesField, build_linear_basis

MAX_ITERATION_COUNT = 6
#: The joint optimum is not always attained: the error can decrease while the plane and the lines
#: grow without limit and cancel. The plane stays within this multiple of the signal's magnitude.
MAX_PLANE_MAGNITUDE = 100


class SVDSolver:
    """The solver for a (rows, columns, 1) target."""

    step_group_count = 1

    def __init__(self, models: Sequence[GAPlanesField], target: Tensor) -> None:
        self.models, self.matrix = models, target[..., 0].double()
        self.row_basis, self.column_basis = (
            build_linear_basis(length, self.matrix) for length in self.matrix.shape
        )

    def _compute_truncated_svd(
        self, plane: Tensor, rank: int
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return U, S, V and the residual of the best rank-`rank` fit given `plane`."""
        remainder = self.matrix - self.row_basis @ plane @ self.column_basis.T
        left, singular_values, right = torch.linalg.svd(remainder, full_matrices=False)
        left, singular_values, right = left[:, :rank], singular_values[:rank], right[:rank].T
        return left, singular_values, right, remainder - (left * singular_values) @ right.T

    def _fit_model(self, field: GAPlanesField) -> float:
        plane = pinv(self.row_basis) @ self.matrix @ pinv(self.column_basis).T
        left, singular_values, right, residual = self._compute_truncated_svd(
            plane, field.feature_count
        )
        for _ in range(MAX_ITERATION_COUNT):
            # A Gauss-Newton step: the factors absorb whatever part of the plane lies in their span.
            row_basis = self.row_basis - left @ (left.T @ self.row_basis)
            column_basis = self.column_basis - right @ (right.T @ self.column_basis)
            updated_plane = plane + pinv(row_basis) @ residual @ pinv(column_basis).T
            if updated_plane.abs().max() > MAX_PLANE_MAGNITUDE * self.matrix.abs().max():
                break
            candidate = self._compute_truncated_svd(updated_plane, field.feature_count)
            if candidate[-1].norm() >= (1 - 1e-4) * residual.norm():
                break
            plane, (left, singular_values, right, residual) = updated_plane, candidate

        rank = len(singular_values)
        field.lines[0][:, :rank], field.lines[1][:, :rank] = left, right
        field.coarse[..., 0] = plane
        field.decoder.weight.zero_()
        field.decoder.weight[0, :rank], field.decoder.weight[0, -1] = singular_values, 1
        field.decoder.bias.zero_()
        return float(residual.square().mean())

    def get_state(self) -> dict[str, Tensor]:
        """Return no tensors, since the fit is a single step group."""
        return {}

    def run_steps(self, group_index: int) -> list[float]:
        """Fit every model, and return their mean squared errors."""
        return [self._fit_model(field) for field in self.models]
