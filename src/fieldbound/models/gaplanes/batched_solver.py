"""Alternating least squares for a whole ladder as one computation, for a GPU."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad
from typing_extensions import override

from fieldbound.models.gaplanes.als_solver import AlternatingLeastSquaresSolver
from fieldbound.models.gaplanes.field import GAPlanesField
from fieldbound.models.gaplanes.terms import Term, run_sweep

TERM_NAMES, COARSE_NAMES = ("left", "right", "mixing"), ("corners", "bias", "mixing", "feature")


class BatchedLeastSquaresSolver(AlternatingLeastSquaresSolver):
    """The sweep under `torch.vmap`. Smaller models have zero features, which a sweep keeps zero.

    Every model runs every sweep, because a test for convergence would wait for the device.
    """

    def __init__(self, models: Sequence[GAPlanesField], target: Tensor) -> None:
        super().__init__(models, target)
        feature_count = max(field.feature_count for field in models)

        def stack_factors(terms: Sequence[Term], name: str) -> Tensor:
            factors = [getattr(term, name) for term in terms]
            return torch.stack([pad(f, (0, feature_count - f.shape[1])) for f in factors])

        #: For each term, the (models, rows, features) factors in the order of TERM_NAMES.
        self.factors = [
            [stack_factors(terms, name) for name in TERM_NAMES]
            for terms in zip(*(model.terms for model in self.factorizations), strict=True)
        ]
        self.coarse_factors = [torch.stack([model.coarse.corners for model in self.factorizations])]
        self.remainders = torch.stack([model.remainder for model in self.factorizations])
        for model in self.factorizations:
            del model.remainder

    def _sweep_model(
        self, factors: list[list[Tensor]], corners: Tensor, remainder: Tensor, relaxation: float
    ) -> tuple[list[list[Tensor]], list[Tensor], Tensor]:
        terms = [Term(axis, *term_factors) for axis, term_factors in enumerate(factors)]
        coarse = copy.copy(self.factorizations[0].coarse)
        coarse.corners = corners
        squared_error = run_sweep(terms, coarse, remainder, relaxation)
        factors = [[getattr(term, name) for name in TERM_NAMES] for term in terms]
        return factors, [getattr(coarse, name) for name in COARSE_NAMES], squared_error

    def run_step(self, relaxation: float = 1.0) -> None:
        """Update every term of every model once."""
        self.factors, self.coarse_factors, self.squared_errors = torch.vmap(self._sweep_model)(
            self.factors, self.coarse_factors[0], self.remainders, relaxation=relaxation
        )

    @override
    def run_steps(self, group_index: int) -> list[float]:
        for relaxation in self.list_relaxations(group_index):
            self.run_step(relaxation)
        for index, model in enumerate(self.factorizations):
            for term, factors in zip(model.terms, self.factors, strict=True):
                for name, factor in zip(TERM_NAMES, factors, strict=True):
                    setattr(term, name, factor[index, :, : model.field.feature_count].contiguous())
            for name, factor in zip(COARSE_NAMES, self.coarse_factors, strict=True):
                setattr(model.coarse, name, factor[index])
            model.write_to_field()
        return (self.squared_errors / self.remainders[0].numel()).tolist()
