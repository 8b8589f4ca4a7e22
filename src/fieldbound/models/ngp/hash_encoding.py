"""The multiresolution hash encoding, with tiny-cuda-nn's indexing and parameter layout."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from typing_extensions import override

from fieldbound.models.backends import (
    TINY_CUDA_NN,
    import_tiny_cuda_nn,
    is_accelerator,
    is_backend_used,
)
from fieldbound.models.ngp import kernels as hash_kernels
from fieldbound.models.ngp.kernels import PRIMES, Levels


@dataclass(frozen=True)
class HashGrid:
    """The configuration of an encoding, whose parameter layout is [level][entry][feature].

    Attributes:
        axis_count: Number of input coordinates.
        level_count: Number of resolution levels.
        log2_table_size: Base-2 logarithm of the maximum number of entries in a level.
        base_resolution: Resolution of the coarsest level.
        growth_factor: Ratio of the resolutions of consecutive levels.
        features_per_level: Number of features in an entry.
    """

    axis_count: int
    level_count: int
    log2_table_size: int
    base_resolution: int = 16
    growth_factor: float = 2.0
    features_per_level: int = 2

    @cached_property
    def levels(self) -> Levels:
        """Each level's scale, resolution, table offset and indexing mode."""
        # tiny-cuda-nn works in float32 here, and float64 gives other resolutions at some growths.
        exponents = np.arange(self.level_count, dtype=np.float32) * np.log2(
            np.float32(self.growth_factor)
        )
        scales = np.exp2(exponents) * np.float32(self.base_resolution) - np.float32(1)
        resolutions = [math.ceil(scale) + 1 for scale in scales]
        vertex_counts = [resolution**self.axis_count for resolution in resolutions]
        entry_counts = [min(-(-count // 8) * 8, 2**self.log2_table_size) for count in vertex_counts]
        return Levels(
            scales=scales,
            resolutions=np.array(resolutions),
            offsets=np.cumsum([0, *entry_counts]),
            hashed=np.array(vertex_counts) > entry_counts,
            primes=PRIMES[: self.axis_count],
        )

    @property
    def parameter_count(self) -> int:
        """The number of scalars in the table."""
        return int(self.levels.offsets[-1]) * self.features_per_level

    @property
    def output_width(self) -> int:
        """The number of output features."""
        return self.level_count * self.features_per_level

    def build_tcnn_config(self) -> dict[str, Any]:
        """Return the equivalent tiny-cuda-nn encoding configuration."""
        return {
            "otype": "HashGrid",
            "n_levels": self.level_count,
            "n_features_per_level": self.features_per_level,
            "log2_hashmap_size": self.log2_table_size,
            "base_resolution": self.base_resolution,
            "per_level_scale": self.growth_factor,
            "interpolation": "Linear",
        }


class LevelIndexer(nn.Module):
    """An encoding in torch. Its level constants are buffers, so `torch.vmap` can vary them."""

    scales: Tensor
    multipliers: Tensor
    offsets: Tensor
    hashed: Tensor

    def __init__(self, grid: HashGrid) -> None:
        super().__init__()
        self.feature_count = grid.features_per_level
        scales, resolutions, offsets, hashed, primes = grid.levels
        strides = resolutions[:, None] ** np.arange(grid.axis_count)
        multipliers = np.where(hashed[:, None], primes, strides)
        arrays = {
            "scales": scales,
            "multipliers": multipliers,
            "offsets": offsets,
            "hashed": hashed,
        }
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array), persistent=False)

    def forward(self, table: Tensor, points: Tensor) -> Tensor:
        """Encode (m, axes) points in [0, 1] as (m, levels * features)."""
        position = points[:, None] * self.scales[:, None] + 0.5
        lower, fraction = position.long() * self.multipliers, position.frac()
        # (m, levels, axes, 2): the terms of the vertices on both sides along each axis.
        terms = torch.stack([lower, lower + self.multipliers], dim=-1)
        factors = torch.stack([1 - fraction, fraction], dim=-1)
        index, weight = terms[:, :, 0], factors[:, :, 0]
        for axis in range(1, points.shape[1]):
            index, term = index[:, :, None], terms[:, :, axis, :, None]
            index = torch.where(self.hashed[:, None, None], index ^ term, index + term).flatten(2)
            weight = (weight[:, :, None] * factors[:, :, axis, :, None]).flatten(2)
        first_rows, end_rows = self.offsets[:-1, None], self.offsets[1:, None]
        index = first_rows + index % (end_rows - first_rows)
        rows = table.view(-1, self.feature_count).index_select(0, index.flatten())
        return (rows.unflatten(0, index.shape) * weight[..., None]).sum(2).flatten(1)


def encode_points(grid: HashGrid, table: Tensor, points: Tensor) -> Tensor:
    """Encode (m, axes) points in [0, 1] as (m, levels * features): the reference definition."""
    return LevelIndexer(grid).to(points.device)(table, points)


class _CompiledEncode(torch.autograd.Function):
    """`encode_points` for two features a level on a CPU. It has no gradient for the points."""

    @staticmethod
    @override
    def forward(ctx: Any, grid: HashGrid, table: Tensor, points: Tensor) -> Tensor:
        ctx.grid, ctx.points = grid, points.contiguous().numpy()
        return torch.from_numpy(
            hash_kernels.encode_points(grid.levels, table.detach().numpy(), ctx.points)
        )

    @staticmethod
    @override
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[None, Tensor, None]:
        gradient = hash_kernels.compute_table_gradient(
            ctx.grid.levels, ctx.points, output_gradient.contiguous().numpy()
        )
        return None, torch.from_numpy(gradient), None


def uses_tiny_cuda_nn(axes: int, device: torch.device) -> bool:
    """Return whether tiny-cuda-nn computes the encoding. It does not support one axis."""
    return axes > 1 and is_backend_used(TINY_CUDA_NN, device)


@cache
def _create_fused_encoding(grid: HashGrid, device: torch.device) -> nn.Module:
    """Create a tiny-cuda-nn encoding for its kernels; each call passes our own table to it."""
    tcnn = import_tiny_cuda_nn()
    assert tcnn is not None
    with torch.cuda.device(device):
        # Its default, float16, would limit the lowest attainable error.
        return tcnn.Encoding(grid.axis_count, grid.build_tcnn_config(), dtype=torch.float32)


class HashEncoding(nn.Module):
    """A trainable table, evaluated by the fastest backend for the table's device."""

    def __init__(self, grid: HashGrid) -> None:
        super().__init__()
        self.grid = grid
        self.indexer = LevelIndexer(grid)
        self.table = nn.Parameter(torch.empty(grid.parameter_count).uniform_(-1e-4, 1e-4))

    def forward(self, points: Tensor) -> Tensor:
        """Encode (m, axes) points in [0, 1] as (m, levels * features)."""
        if uses_tiny_cuda_nn(self.grid.axis_count, points.device):
            fused_encoding = _create_fused_encoding(self.grid, points.device)
            # Its kernels need an aligned table, which a view of a stack's weights need not be.
            return functional_call(fused_encoding, {"params": self.table.clone()}, (points,))
        is_supported = points.dtype == torch.float32 and not points.requires_grad
        if is_supported and self.grid.features_per_level == 2 and not is_accelerator(points.device):
            return _CompiledEncode.apply(self.grid, self.table, points)
        return self.indexer(self.table, points)
