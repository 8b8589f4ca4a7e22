"""A sum of two-dimensional Gaussians, in torch."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from typing_extensions import override

from fieldbound.data.signal import Domain
from fieldbound.models.base import Field
from fieldbound.models.splats.kernels import GEOMETRY_COLUMN_COUNT
from fieldbound.models.splats.rasterization import (
    compute_weights,
    rasterize_images,
    rasterize_pairs,
)

#: The lower limit of the Cholesky factor's diagonal, in pixels, as in GaussianImage.
MIN_DEVIATION = 0.5
#: The initial standard deviation above that limit, as a fraction of the mean spacing.
INITIAL_DEVIATION = 0.3
#: The (Gaussian, point) pairs that are evaluated at once.
CHUNK_PAIR_COUNT = 2**22
#: The rows of another sampling grid that are rasterized at once hold about this many points.
CHUNK_POINT_COUNT = 2**16


def build_gaussians(weights: Tensor, spacing: Tensor | float) -> Tensor:
    """Return the rasterizer's Gaussians for rows of parameters.

    A row is the center, the covariance's Cholesky factor and the colors. Lengths are in units of
    `spacing`, the mean distance between centers, so that one learning rate suits every size.
    """
    row, column, first, shear, second = weights[:, :GEOMETRY_COLUMN_COUNT].unbind(1)
    scale = INITIAL_DEVIATION * spacing
    l00, l11 = (MIN_DEVIATION + scale * value.exp() for value in (first, second))
    slope, precision = scale * shear / l00, l11**-2
    inverse_covariance = [l00**-2 + slope**2 * precision, -slope * precision, precision]
    geometry = torch.stack([spacing * row, spacing * column, *inverse_covariance], dim=1)
    return torch.cat([geometry, weights[:, GEOMETRY_COLUMN_COUNT:]], dim=1)


class SplatField(Field):
    """GaussianImage (Zhang et al., 2024): colored Gaussians are summed, with no depth order."""

    spans: Tensor

    def __init__(self, domain: Domain, count: int) -> None:
        super().__init__(domain)
        self.spacing = math.sqrt(domain.point_count / count)
        self.register_buffer("spans", torch.tensor(domain.shape) - 1.0, persistent=False)
        # Uniformly random centers, as in the paper.
        centers = (torch.rand(count, 2) * (self.spans + 1) - 0.5) / self.spacing
        others = 0.01 * torch.randn(count, 3 + domain.channel_count)
        self.weights = nn.Parameter(torch.cat([centers, others], dim=1))

    @override
    def forward(self, points: Tensor) -> Tensor:
        gaussians = build_gaussians(self.weights, self.spacing)
        colors = gaussians[:, GEOMETRY_COLUMN_COUNT:]
        chunks = (points * self.spans).split(max(CHUNK_PAIR_COUNT // len(gaussians), 1))
        return torch.cat([compute_weights(gaussians, *c.split(1, dim=1)) @ colors for c in chunks])

    @override
    def iterate_chunks(self) -> Iterator[tuple[slice, Tensor]]:
        gaussians = build_gaussians(self.weights, self.spacing)
        (image,) = rasterize_images(gaussians, [len(gaussians)], self.domain.shape)
        yield slice(0, self.domain.point_count), image.flatten(1).T

    @override
    def evaluate_on_grid(self, axes: Sequence[Tensor]) -> Tensor:
        gaussians = build_gaussians(self.weights, self.spacing)
        rows, columns = (axis * span for axis, span in zip(axes, self.spans, strict=True))
        chunks = rows.split(max(CHUNK_POINT_COUNT // len(columns), 1))
        parts = [rasterize_pairs(gaussians, [len(gaussians)], c, columns)[0] for c in chunks]
        return torch.cat(parts, dim=1).movedim(0, -1)
