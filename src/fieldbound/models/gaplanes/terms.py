"""The terms of a GA-Planes model with a linear decoder, and the least-squares update of each.

The model is a sum of terms left[i, k] right[j, k] mixing[c, k], and a coarse multilinear term.
Each factor in turn has a closed-form optimum, so the error never rises.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fieldbound.models.backends import is_accelerator
from fieldbound.models.gaplanes.field import build_linear_basis

#: Keeps the normal equations solvable when the signal needs fewer features than the model has.
RIDGE = 1e-10
#: Directions whose curvature is within this many rounding errors of zero keep their values.
DAMPING_ULPS = 100
SQUARING_COUNT = 12


def _solve_factor(factor: Tensor, moments: Tensor, gram: Tensor, relaxation: float) -> Tensor:
    """Return `factor` after `relaxation` times the step to its optimum. It overwrites `gram`."""
    diagonal, precision = gram.diagonal(), torch.finfo(gram.dtype)
    damping = DAMPING_ULPS * precision.eps * diagonal + RIDGE * diagonal.max()
    diagonal.add_(damping + math.sqrt(precision.tiny))
    optimum = torch.linalg.solve_ex(gram, moments.addcmul(factor, damping), left=False).result
    return torch.lerp(factor, optimum, relaxation)


def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    """Add the matrix `left` times the batch of matrices `right` to `total`, in place."""
    left = left.expand(len(right), -1, -1)
    if is_accelerator(total.device):  # `torch.vmap` has no rule for the in-place product
        total += left @ right
    else:
        total.baddbmm_(left, right)


def _sum_channels(parts: Sequence[Tensor], mixing: Tensor) -> Tensor:
    """Return the sum of each channel's (rows, features) part times its row of `mixing`."""
    first, *others = (part * weights for part, weights in zip(parts, mixing, strict=True))
    return sum(others, start=first)


def _normalize_columns(factor: Tensor) -> tuple[Tensor, Tensor]:
    """Return `factor` with unit columns, and its columns' norms."""
    norms = factor.square().sum(0).sqrt().clamp(min=torch.finfo(factor.dtype).tiny)
    return factor / norms, norms


def _find_leading_direction(matrix: Tensor) -> Tensor:
    """Return the first left singular vector, as a column."""
    if not is_accelerator(matrix.device):
        return torch.linalg.svd(matrix).U[:, :1]
    # Power iteration by repeated squaring, because torch's SVD waits for the device.
    gram = matrix.T @ matrix
    for _ in range(SQUARING_COUNT):
        gram = gram / (gram.diagonal().sum() + 1e-300)
        gram = gram @ gram
    return _normalize_columns(matrix @ gram.index_select(1, gram.diagonal().argmax()[None]))[0]


def _contract_axes(values: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Apply one matrix along each axis of (channels, *shape) values."""
    for matrix in matrices:
        values = torch.tensordot(values, matrix, dims=([1], [1]))
    return values


@dataclass
class Term:
    """A line along `axis` times a factor over the other axes."""

    axis: int
    left: Tensor
    right: Tensor
    mixing: Tensor

    def _view_as_matrices(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return views of (channels, *shape) `values` and of `right` as batches of matrices.

        They are (channels, batch, line, columns) and (batch, columns, features).
        """
        channel_count, line_length = len(values), len(self.left)
        if 0 < self.axis == values.ndim - 2:
            matrices = values.view(channel_count, 1, -1, line_length).mT
        else:
            batch_size = math.prod(values.shape[1 : 1 + self.axis])
            matrices = values.view(channel_count, batch_size, line_length, -1)
        return matrices, self.right.unflatten(0, (matrices.shape[1], -1))

    def add_values(self, values: Tensor, sign: int) -> None:
        """Add `sign` times the term to the (channels, *shape) `values`, in place."""
        matrices, right = self._view_as_matrices(values)
        for channel, mixing in zip(matrices, self.mixing, strict=True):
            _add_product(channel, sign * mixing * self.left, right.mT)

    def update_factors(self, target: Tensor, relaxation: float) -> Tensor:
        """Fit each factor once to a (channels, *shape) `target`; return the explained energy."""
        matrices, right = self._view_as_matrices(target)
        # In the first sweep the mixing is zero, and each feature gets an initial channel.
        channels, features = (torch.arange(n, device=target.device) for n in self.mixing.shape)
        is_initial_channel = channels[:, None] == features % len(channels)
        mixing = torch.where(self.mixing.any(), self.mixing, is_initial_channel)
        moments = _sum_channels([(channel @ right).sum(0) for channel in matrices], mixing)
        gram = (self.right.T @ self.right) * (mixing.T @ mixing)
        self.left, norms = _normalize_columns(_solve_factor(self.left, moments, gram, relaxation))
        mixing, left_gram = mixing * norms, self.left.T @ self.left
        left = self.left.expand(len(right), -1, -1)
        contracted = [(channel.mT @ left).flatten(0, 1) for channel in matrices]
        moments = _sum_channels(contracted, mixing)
        gram = left_gram * (mixing.T @ mixing)
        self.right, norms = _normalize_columns(_solve_factor(self.right, moments, gram, relaxation))
        moments = torch.stack([(part * self.right).sum(0) for part in contracted])
        gram = left_gram * (self.right.T @ self.right)
        self.mixing = _solve_factor(mixing * norms, moments, gram.clone(), relaxation)
        return ((2 * moments - self.mixing @ gram).double() * self.mixing).sum()

    def project_values(self, matrices: Sequence[Tensor]) -> Tensor:
        """Return the term's (channels, ...) values after one matrix is applied along each axis."""
        others = [matrix for axis, matrix in enumerate(matrices) if axis != self.axis]
        right = self.right.T.reshape(-1, *(matrix.shape[1] for matrix in others))
        left = matrices[self.axis] @ self.left * self.mixing[:, None]
        return torch.tensordot(left, _contract_axes(right, others), 1).movedim(1, 1 + self.axis)


class CoarseTerm:
    """The coarse feature, its column of the decoder, and the decoder's bias, in float64."""

    def __init__(self, target: Tensor) -> None:
        self.bases = [build_linear_basis(length, target) for length in target.shape[1:]]
        self.pseudoinverses = [torch.linalg.pinv(basis) for basis in self.bases]
        self.target_corners = _contract_axes(target, self.pseudoinverses)
        self.corners = torch.zeros_like(self.target_corners)

    def update_factors(self, terms: Sequence[Term], remainder: Tensor) -> None:
        """Fit what `terms` leave of the target, and subtract the change from `remainder`."""
        matrices = [matrix.to(remainder.dtype) for matrix in self.pseudoinverses]
        corners = self.target_corners - sum(term.project_values(matrices) for term in terms)
        corners = corners.flatten(1)
        self.bias = corners.mean(1)
        # All channels share one feature, so they keep the leading singular vector of the corners.
        self.mixing = _find_leading_direction(corners - self.bias[:, None])
        self.feature = self.mixing.T @ (corners - self.bias[:, None])
        corners = (self.bias[:, None] + self.mixing @ self.feature).view_as(self.corners)
        change, self.corners = corners - self.corners, corners
        ends = _contract_axes(change.flatten(0, 1), self.bases[1:]).reshape(len(change), 2, -1)
        _add_product(
            remainder.view(len(change), remainder.shape[1], -1),
            -self.bases[0].to(remainder.dtype),
            ends.to(remainder.dtype),
        )


def run_sweep(
    terms: Sequence[Term], coarse: CoarseTerm, remainder: Tensor, relaxation: float
) -> Tensor:
    """Update every term once, and return the squared error before the coarse term's update.

    Args:
        terms: The model's terms.
        coarse: Its coarse term.
        remainder: The (channels, *shape) target minus the coarse term and all terms but the last.
            It is updated in place. With one term, no product of the factors is ever formed.
        relaxation: The multiple of each optimal step that is taken. Below 2, the error falls.
    """
    for index, term in enumerate(terms):
        if len(terms) > 1:
            terms[index - 1].add_values(remainder, -1)
            term.add_values(remainder, 1)
        explained_energy = term.update_factors(remainder, relaxation)
    energy = torch.linalg.vector_norm(remainder, dim=-1).double().square().sum()
    coarse.update_factors(terms, remainder)
    return (energy - explained_energy).clamp(min=0)
