"""SIREN and WIRE, in torch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import override

from fieldbound.data.signal import Domain
from fieldbound.models.base import Field
from fieldbound.models.mlp.kernels import MIN_EXPONENT


class MLPField(Field, ABC):
    """Affine maps, each but the last followed by an activation.

    Attributes:
        first: The layer that takes the coordinates.
        omegas: The activation's frequency in each layer but the last.
        sigmas: The inverse width of its Gaussian envelope in each such layer; empty for a sine.
    """

    extent: Tensor

    def __init__(
        self, domain: Domain, width: int, omegas: Sequence[float], sigmas: Sequence[float] = ()
    ) -> None:
        super().__init__(domain)
        self.width, self.omegas, self.sigmas = width, tuple(omegas), tuple(sigmas)
        # Shorter axes use less of [-1, 1], so that a frequency is the same in samples on each.
        spans = torch.tensor([length - 1 for length in domain.shape])
        self.register_buffer("extent", spans / spans.max(), persistent=False)
        self.first = nn.Linear(domain.axis_count, width)

    @abstractmethod
    def build_matrices(self) -> list[Tensor]:
        """Return each layer's real (outputs, inputs + 1) matrix, whose last column is the bias.

        Every element is zero, or one parameter with either sign.
        """

    @abstractmethod
    def apply_activation(self, values: Tensor, layer_index: int) -> Tensor:
        """Return the activation of a layer's (m, outputs) values."""

    def normalize_points(self, points: Tensor) -> Tensor:
        """Return points in [0, 1] as the network's inputs. The longest axis spans [-1, 1]."""
        return (2 * points - 1) * self.extent

    @override
    def forward(self, points: Tensor) -> Tensor:
        # The frequencies amplify rounding errors, which rules out bfloat16.
        with torch.autocast(points.device.type, enabled=False):
            values = self.normalize_points(points)
            for index, matrix in enumerate(self.build_matrices()):
                values = nn.functional.linear(values, matrix[:, :-1], matrix[:, -1])
                if index < len(self.omegas):
                    values = self.apply_activation(values, index)
            return values


def _append_bias(weight: Tensor, bias: Tensor) -> Tensor:
    return torch.cat([weight, bias[:, None]], dim=1)


class SirenField(MLPField):
    """SIREN (Sitzmann et al., 2020): layers of sin(omega (W x + b)), then a linear one."""

    def __init__(self, domain: Domain, width: int, omegas: Sequence[float]) -> None:
        super().__init__(domain, width, omegas)
        hidden = [nn.Linear(width, width) for _ in omegas[1:]]
        self.hidden, self.output = nn.ModuleList(hidden), nn.Linear(width, domain.channel_count)
        nn.init.uniform_(self.first.weight, -1 / domain.axis_count, 1 / domain.axis_count)
        limit = math.sqrt(6 / width) / omegas[-1]
        for layer in (*hidden, self.output):
            nn.init.uniform_(layer.weight, -limit, limit)

    @override
    def build_matrices(self) -> list[Tensor]:
        layers: list[Any] = [self.first, *self.hidden, self.output]
        return [_append_bias(layer.weight, layer.bias) for layer in layers]

    @override
    def apply_activation(self, values: Tensor, layer_index: int) -> Tensor:
        return torch.sin(self.omegas[layer_index] * values)


class WireField(MLPField):
    """WIRE (Saragadam et al., 2023): layers of exp(i omega z - |sigma z|^2), with z = W x + b.

    The first layer's weights are real and the others complex. The output is the real part of a
    linear layer. A complex vector is held as its real parts followed by its imaginary parts.
    """

    def __init__(
        self, domain: Domain, width: int, omegas: Sequence[float], sigmas: Sequence[float]
    ) -> None:
        super().__init__(domain, width, omegas, sigmas)

        def create_parameter(*shape: int) -> nn.Parameter:
            """Return torch's initial values of a linear layer with `width` inputs."""
            return nn.Parameter(torch.empty(shape).uniform_(-1, 1) / math.sqrt(width))

        # The axis of length 2 is (real, imaginary).
        self.hidden_weight = create_parameter(len(omegas) - 1, 2, width, width)
        self.hidden_bias = create_parameter(len(omegas) - 1, 2, width)
        self.output = nn.ParameterDict()
        self.output["weight"] = create_parameter(domain.channel_count, 2, width)
        self.output["bias"] = create_parameter(domain.channel_count)

    @override
    def build_matrices(self) -> list[Tensor]:
        first = _append_bias(self.first.weight, self.first.bias)
        matrices = [torch.cat([first, torch.zeros_like(first)])]
        for (real, imaginary), bias in zip(self.hidden_weight, self.hidden_bias, strict=True):
            rows = [torch.cat([real, -imaginary], dim=1), torch.cat([imaginary, real], dim=1)]
            matrices.append(_append_bias(torch.cat(rows), bias.flatten()))
        real, imaginary = self.output["weight"].unbind(1)
        return [*matrices, _append_bias(torch.cat([real, -imaginary], dim=1), self.output["bias"])]

    @override
    def apply_activation(self, values: Tensor, layer_index: int) -> Tensor:
        omega, sigma = self.omegas[layer_index], self.sigmas[layer_index]
        real, imaginary = values.chunk(2, dim=-1)
        exponent = -omega * imaginary - sigma**2 * (real.square() + imaginary.square())
        magnitude, phase = exponent.clamp(min=MIN_EXPONENT).exp(), omega * real
        return torch.cat([magnitude * phase.cos(), magnitude * phase.sin()], dim=-1)
