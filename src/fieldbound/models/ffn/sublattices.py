"""The points and the values of a lattice's sublattices, in the row-major order of their offsets."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from fieldbound.estimation.ffn_frequencies import Lattice


def compute_first_points(lattice: Lattice) -> Tensor:
    """Return the (offsets, axes) coordinates in [0, 1] of the sublattices' first points."""
    offsets = torch.tensor(list(itertools.product(*map(range, lattice.strides))))
    return offsets / (torch.tensor(lattice.shape) - 1)


def iterate_rows(lattice: Lattice, device: torch.device) -> Iterator[Tensor]:
    """Yield each sublattice's row-major point indices, in its shape without the padding."""
    for offset in itertools.product(*map(range, lattice.strides)):
        rows = torch.zeros((), dtype=torch.int64, device=device)
        for start, length, stride in zip(offset, lattice.shape, lattice.strides, strict=True):
            rows = length * rows[..., None] + torch.arange(start, length, stride, device=device)
        yield rows


def split_values(lattice: Lattice, values: Tensor) -> Tensor:
    """Return (*shape, channels) `values` as (offsets, channels, batch), padded with zeros."""
    padded = values.new_zeros(*lattice.periods, values.shape[-1])
    padded[tuple(map(slice, lattice.shape))] = values
    lengths = [n for pair in zip(lattice.fft_shape, lattice.strides, strict=True) for n in pair]
    last = len(lengths)
    split = padded.view(*lengths, -1).permute(*range(1, last, 2), last, *range(0, last, 2))
    return split.reshape(lattice.offset_count, -1, lattice.batch_size)
