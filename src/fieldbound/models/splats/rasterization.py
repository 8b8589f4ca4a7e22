"""The sum of Gaussians at points, and on a sampling grid, where each covers only its bounding box.

`gaussians` is (count, 5 + channels), with the columns that `kernels` describes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from fieldbound.models.splats import kernels
from fieldbound.models.splats.kernels import CUTOFF_DEVIATIONS, CUTOFF_VALUE, GEOMETRY_COLUMN_COUNT
from fieldbound.models.threads import map_in_threads


def compute_weights(gaussians: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Return the weights of `gaussians` at positions in pixels, with broadcasting: the definition.

    A weight is max(exp(-d^2 / 2) - exp(-9 / 2), 0), for the Mahalanobis distance d.
    """
    center_row, center_column, a, b, c = gaussians[..., :GEOMETRY_COLUMN_COUNT].unbind(-1)
    y, x = rows - center_row, columns - center_column
    squared_distance = (a * y * y + 2 * b * y * x + c * x * x).clamp(max=2 * CUTOFF_DEVIATIONS**2)
    return (torch.exp(-squared_distance / 2) - CUTOFF_VALUE).relu()


def rasterize_pairs(
    gaussians: Tensor, counts: Sequence[int], rows: Tensor, columns: Tensor
) -> Tensor:
    """Rasterize on any device, from the list of all (Gaussian, pixel of its box) pairs.

    Args:
        gaussians: Those of all images, in order.
        counts: The number of Gaussians of each image.
        rows: The ascending positions of the grid's rows, in pixels.
        columns: Those of its columns.

    Returns:
        (images, channels, rows, columns) values.
    """
    center_row, center_column, a, b, c = gaussians.detach().T[:GEOMETRY_COLUMN_COUNT]
    ranges = []
    for axis, center, variance in ((rows, center_row, c), (columns, center_column, a)):
        radius = CUTOFF_DEVIATIONS * (variance / (a * c - b * b).abs()).sqrt()
        first = torch.searchsorted(axis, center - radius)
        ranges += [first, torch.searchsorted(axis, center + radius, right=True) - first]
    top, height, left, width = ranges
    areas = height * width
    owner = torch.repeat_interleave(areas)
    offset = torch.arange(len(owner), device=owner.device) - (areas.cumsum(0) - areas)[owner]
    row, column = top[owner] + offset // width[owner], left[owner] + offset % width[owner]
    image = torch.repeat_interleave(owner.new_tensor(counts), output_size=len(gaussians))[owner]
    paired = gaussians.index_select(0, owner)
    weights = compute_weights(paired, rows[row], columns[column])
    terms = weights[:, None] * paired[:, GEOMETRY_COLUMN_COUNT:]
    values = terms.new_zeros(len(counts) * len(rows) * len(columns), terms.shape[1])
    values = values.index_add(0, (image * len(rows) + row) * len(columns) + column, terms)
    return values.view(len(counts), len(rows), len(columns), -1).movedim(-1, 1)


class _CompiledRasterize(torch.autograd.Function):
    """`rasterize_pairs` at the pixels' centers, on a CPU."""

    @staticmethod
    @override
    def forward(ctx: Any, gaussians: Tensor, counts: Sequence[int], shape: Sequence[int]) -> Tensor:
        ctx.boundaries = np.cumsum(counts[:-1], dtype=int)
        ctx.gaussians = gaussians.detach().contiguous().numpy()
        channel_count = gaussians.shape[1] - GEOMETRY_COLUMN_COUNT
        images = np.zeros((len(counts), channel_count, *shape), np.float32)
        map_in_threads(
            kernels.rasterize_gaussians, np.split(ctx.gaussians, ctx.boundaries), [*images]
        )
        return torch.from_numpy(images)

    @staticmethod
    @override
    def backward(ctx: Any, image_gradients: Tensor) -> tuple[Tensor, None, None]:
        gradients = np.empty_like(ctx.gaussians)
        map_in_threads(
            kernels.compute_gaussian_gradients,
            np.split(ctx.gaussians, ctx.boundaries),
            [*image_gradients.contiguous().numpy()],
            np.split(gradients, ctx.boundaries),
        )
        return torch.from_numpy(gradients), None, None


def rasterize_images(gaussians: Tensor, counts: Sequence[int], shape: Sequence[int]) -> Tensor:
    """Return (images, channels, *shape) values, by the fastest backend for the device."""
    if gaussians.is_cpu and gaussians.dtype == torch.float32:
        return _CompiledRasterize.apply(gaussians, counts, shape)
    return rasterize_pairs(gaussians, counts, *(torch.arange(n).to(gaussians) for n in shape))
