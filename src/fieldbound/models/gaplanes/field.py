"""GA-Planes with a linear decoder, in torch."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from typing_extensions import override

from fieldbound.data.signal import Domain
from fieldbound.models.base import Field
from fieldbound.models.interpolation import Linear, interpolate_multilinear

#: For each axis of a volume, the other two. A list index would be copied from the host.
OTHER_AXES = (slice(1, 3), slice(0, 3, 2), slice(0, 2))


def expand_factors(left: Tensor, right: Tensor, mixing: Tensor) -> Tensor:
    """Return sum_k mixing[c, k] left[i, k] right[j, k], as (channels, i, j)."""
    return (left * mixing[:, None]) @ right.T


def build_linear_basis(length: int, template: Tensor) -> Tensor:
    """Return the (length, 2) linear interpolation weights, with `template`'s dtype and device."""
    return Linear.upsample_values(torch.eye(2).to(template), length).T


def _interpolate_features(
    lines: nn.ParameterList, planes: nn.ParameterList, coarse: Tensor, points: Tensor
) -> Tensor:
    line_features = [
        interpolate_multilinear(line, points[:, axis : axis + 1]) for axis, line in enumerate(lines)
    ]
    plane_features = [
        line_features[axis] * interpolate_multilinear(plane, points[:, OTHER_AXES[axis]])
        for axis, plane in enumerate(planes)
    ]
    product = math.prod(line_features[1:], start=line_features[0])
    return torch.cat([product, *plane_features, interpolate_multilinear(coarse, points)], dim=1)


class GAPlanesFeatures(nn.Module):
    """The GA-Planes features at Table 3's resolutions, for an MLP decoder."""

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.feature_count = feature_count
        self.lines = nn.ParameterList(0.3 * torch.randn(200, feature_count) for _ in range(3))
        self.planes = nn.ParameterList(0.3 * torch.randn(16, 16, feature_count) for _ in range(3))
        self.volume = nn.Parameter(0.1 * torch.randn(8, 8, 8, 4))

    @override
    def forward(self, points: Tensor) -> Tensor:
        return _interpolate_features(self.lines, self.planes, self.volume, points)


class GAPlanesField(Field):
    """A linear decoder on line, plane and coarse features.

    Its inputs are the product of all lines; in 3-D, each line times its orthogonal plane; and one
    feature on a coarse grid with two vertices per axis.
    """

    def __init__(self, domain: Domain, feature_count: int) -> None:
        super().__init__(domain)
        shape, self.feature_count = domain.shape, feature_count
        self.lines = nn.ParameterList(0.1 * torch.randn(n, feature_count) for n in shape)
        plane_axes = OTHER_AXES if domain.axis_count == 3 else ()
        self.planes = nn.ParameterList(
            0.01 * torch.randn(*shape[axes], feature_count) for axes in plane_axes
        )
        self.coarse = nn.Parameter(0.01 * torch.randn(*(2,) * domain.axis_count, 1))
        self.decoder = nn.Linear(feature_count * (1 + len(plane_axes)) + 1, domain.channel_count)

    @override
    def forward(self, points: Tensor) -> Tensor:
        return self.decoder(_interpolate_features(self.lines, self.planes, self.coarse, points))

    def iterate_chunks(self) -> Iterator[tuple[slice, Tensor]]:
        """Yield all values as one chunk, by matrix products that form no feature volume."""
        shape, channels = self.domain.shape, self.domain.channel_count
        product_mixing, *plane_mixings, coarse_mixing = self.get_decoder_weights()
        trailing_product = self.coarse.new_ones(1, self.feature_count)
        for line in list(self.lines)[1:]:
            trailing_product = (trailing_product[:, None] * line).flatten(0, 1)
        values = expand_factors(self.lines[0], trailing_product, product_mixing).view(
            channels, *shape
        )
        for axis, (plane, mixing) in enumerate(zip(self.planes, plane_mixings, strict=True)):
            term = expand_factors(self.lines[axis], plane.flatten(0, 1), mixing)
            values = values + term.view(channels, -1, *plane.shape[:2]).movedim(1, 1 + axis)
        coarse = self.coarse[..., 0]
        for length in shape:
            coarse = Linear.upsample_values(coarse.movedim(0, -1), length)
        yield (
            slice(None),
            (values.flatten(1) + coarse_mixing * coarse.flatten()).T + self.decoder.bias,
        )

    def get_decoder_weights(self) -> tuple[Tensor, ...]:
        """Return views of the decoder's columns for each term, in the order of `forward`."""
        return self.decoder.weight.split(self.feature_count, dim=1)
