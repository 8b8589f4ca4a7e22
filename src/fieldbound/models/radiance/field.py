"""Radiance fields, which map a point and a view direction to a log density and RGB logits."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fieldbound.models.radiance.kernels import HARMONIC_COUNT

#: A decoder starts at this log density, which is half opaque over a few steps.
INITIAL_LOG_DENSITY = 3.0


@dataclass(frozen=True)
class RadianceConfig:
    """A family's configuration for radiance fields.

    Attributes:
        sizes: The automatic ladder.
        exact_size: The assumed size of d*.
        paper_constant: Table 4's c.
        paper_step_count: Table 3's step count.
        step_count: The default step count.
        learning_rate: The default peak learning rate.
        paper_learning_rate: Table 3's learning rate.
        background_step_count: The step count for a scene with a background, in which every ray
            has content to fit; or None for `step_count`.
    """

    sizes: tuple[int, ...]
    exact_size: int
    paper_constant: float | None
    paper_step_count: int
    step_count: int
    learning_rate: float
    paper_learning_rate: float = 5e-4
    background_step_count: int | None = None


def compute_harmonics(directions: Tensor) -> Tensor:
    """Return (..., 5) spherical harmonics of (..., 3) unit vectors: degrees 0, 1 and zonal 2."""
    z = directions[..., 2:]
    return torch.cat([torch.ones_like(z), directions, 1.5 * z * z - 0.5], dim=-1)


def apply_harmonics(values: Tensor, directions: Tensor) -> Tensor:
    """Reduce a log density and RGB coefficients for each harmonic to (..., 4) values."""
    coefficients = values[..., 1:].unflatten(-1, (HARMONIC_COUNT, 3))
    colors = (coefficients * compute_harmonics(directions)[..., None]).sum(-2)
    return torch.cat([values[..., :1], colors], dim=-1)


class RadianceField(nn.Module):
    """A map from (m, 3) points in the unit cube and (m, 3) directions to (m, 4) values."""

    def compute_penalty(self) -> Tensor | float:
        """Return the regularization term that is added to the photometric loss."""
        return 0.0


class SphericalHarmonicsField(RadianceField):
    """A field whose channels are a log density and RGB coefficients for each harmonic."""

    def __init__(self, field: nn.Module) -> None:
        super().__init__()
        self.field = field

    def forward(self, points: Tensor, directions: Tensor) -> Tensor:
        """Return the (m, 4) log density and RGB logits."""
        return apply_harmonics(self.field(points), directions)


class MLPRadianceField(RadianceField):
    """An encoding, then a ReLU network in which only the last hidden layer takes the direction."""

    def __init__(
        self, encoding: nn.Module, feature_count: int, width: int, layer_count: int
    ) -> None:
        super().__init__()
        self.encoding = encoding
        input_widths = [feature_count, *[width] * (layer_count - 2)]
        self.trunk = nn.Sequential(
            *(m for n in input_widths for m in (nn.Linear(n, width), nn.ReLU(True)))
        )
        self.density = nn.Linear(width, 1)
        self.last, self.view = nn.Linear(width, width), nn.Linear(3, width, bias=False)
        self.colour = nn.Linear(width, 3)

    def forward(self, points: Tensor, directions: Tensor) -> Tensor:
        """Return the (m, 4) log density and RGB logits."""
        with torch.autocast(points.device.type, enabled=False):  # Positions need float32.
            encoded = self.encoding(points)
        hidden = self.trunk(encoded)
        color = self.colour((self.last(hidden) + self.view(directions)).relu_())
        return torch.cat([self.density(hidden).float() + INITIAL_LOG_DENSITY, color.float()], dim=1)
