"""SIREN (Sitzmann et al., 2020) as a family.

`arch/siren.yaml` makes it available on the command line:

    fieldbound train --config-dir examples arch=siren
"""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn

import fieldbound


class SineNetwork(nn.Module):
    """An MLP with sine activations, which does not depend on fieldbound."""

    def __init__(self, input_width: int, width: int, output_width: int, frequency: float) -> None:
        super().__init__()
        self.frequency = frequency
        self.layers = nn.ModuleList(
            nn.Linear(layer_width, width) for layer_width in (input_width, width, width)
        )
        self.last = nn.Linear(width, output_width)
        nn.init.uniform_(self.layers[0].weight, -1 / input_width, 1 / input_width)
        limit = math.sqrt(6 / width) / frequency
        for layer in (*self.layers[1:], self.last):
            nn.init.uniform_(layer.weight, -limit, limit)

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        """Map (m, input_width) points in [0, 1] to (m, output_width) values."""
        values = 2 * points - 1
        for layer in self.layers:
            values = torch.sin(self.frequency * layer(values))
        return self.last(values)


@dataclass(frozen=True)
class Siren(fieldbound.ModuleFamily):
    """The family of sine networks, indexed by their width."""

    frequency: float = 30.0

    name = "siren"
    knob = "width"

    def module(self, size: int, axes: int, channels: int) -> nn.Module:
        """Build a network of width `size`."""
        return SineNetwork(axes, size, channels, self.frequency)


if __name__ == "__main__":
    family_factory = partial(Siren, steps=1000, rate=3e-3)
    study = fieldbound.train("picture", family_factory, resolution=48, ratio=[0.2, 0.6], restarts=2)
    print(study)
