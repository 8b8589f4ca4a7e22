"""GA-Planes fields of several feature counts as one computation."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from typing_extensions import override

from fieldbound.models.gaplanes.field import GAPlanesField
from fieldbound.models.stacking import PaddedStack


def _get_feature_count(field: Any) -> int:
    return (field if isinstance(field, GAPlanesField) else field.encoding).feature_count


class GAPlanesStack(PaddedStack):
    """The decoder's input is one block of features for each term, and each block is padded."""

    @override
    def _crop_padding(self, padded: Tensor, shape: Sequence[int], field: Any) -> Tensor:
        if padded.shape == shape:
            return padded
        count, padded_count = _get_feature_count(field), _get_feature_count(self.largest)
        block_count = (padded.shape[-1] - shape[-1]) // (padded_count - count)
        blocks = padded[..., : block_count * padded_count].unflatten(-1, (block_count, -1))
        coarse_columns = padded[..., block_count * padded_count :]
        return torch.cat([blocks[..., :count].flatten(-2), coarse_columns], dim=-1)

    @override
    def iterate_chunks(self, weights: Tensor) -> Iterator[tuple[slice, Tensor]]:
        yield slice(None), self.map_fields(lambda field: next(field.iterate_chunks())[1], weights)
