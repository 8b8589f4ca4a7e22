"""The Fourier feature network, in torch."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from typing_extensions import override

from fieldbound.data.signal import Domain
from fieldbound.estimation.ffn_frequencies import Lattice
from fieldbound.models.base import Field, make_grid_coordinates
from fieldbound.models.ffn.sublattices import iterate_rows
from fieldbound.models.ffn.transform import SublatticeTransform

CHUNK_ELEMENT_COUNT, MAX_LINE_ELEMENT_COUNT = 2**21, 2**27


class FourierFeatures(nn.Module):
    """The sines, then the cosines, of (axes, count) frequencies at points mapped to [-1, 1]."""

    angular: Tensor
    phase: Tensor

    def __init__(self, frequencies: Tensor) -> None:
        super().__init__()
        frequency_count = frequencies.shape[1]
        # cos(x) = sin(x + pi / 2), so one call of sin computes both.
        self.register_buffer("angular", 2 * math.pi * frequencies.repeat(1, 2))
        self.register_buffer(
            "phase", torch.tensor([0, math.pi / 2]).repeat_interleave(frequency_count)
        )

    def forward(self, points: Tensor) -> Tensor:
        """Map (m, axes) points in [0, 1] to (m, 2 * count) features."""
        return torch.addmm(self.phase, 2 * points - 1, self.angular).sin_()


class FFNField(Field):
    """Fourier features, followed by one hidden ReLU layer of `width` units.

    With a `lattice`, the frequencies must be multiples of its fundamentals.
    """

    def __init__(
        self, domain: Domain, frequencies: Tensor, width: int, lattice: Lattice | None = None
    ) -> None:
        super().__init__(domain)
        self.features = FourierFeatures(frequencies)
        self.hidden = nn.Linear(2 * frequencies.shape[1], width)
        self.output = nn.Linear(width, domain.channel_count)
        self.transform = None if lattice is None else SublatticeTransform(lattice, frequencies)
        #: The seed of this model's own order of the sublattices in training.
        self.order_seed = int(torch.randint(2**31, (), device="cpu"))
        self.register_load_state_dict_post_hook(FFNField._remove_stale_transform)

    def _remove_stale_transform(self, _: object) -> None:
        """Remove `transform` if a saved model has replaced the frequencies."""
        if self.transform is not None:
            expected = FourierFeatures(self.transform.frequencies).angular
            if not torch.equal(self.features.angular.cpu(), expected):
                self.transform = None

    @override
    def forward(self, points: Tensor) -> Tensor:
        return self.output(self.hidden(self.features(points)).relu())

    @override
    def iterate_chunks(self) -> Iterator[tuple[slice | Tensor, Tensor]]:
        if self.transform is None:
            return self._iterate_lines()
        return self._iterate_sublattices(self.transform)

    def _iterate_sublattices(
        self, transform: SublatticeTransform
    ) -> Iterator[tuple[Tensor, Tensor]]:
        lattice, weight = transform.lattice, self.hidden.weight
        for index, rows in enumerate(iterate_rows(lattice, weight.device)):
            phasors = transform.compute_phasors(self.features, slice(index, index + 1))
            values: Tensor = self.output.bias
            for units in transform.split_units(slice(0, len(weight))):
                sums = transform.compute_sums(weight[units], phasors)
                hidden = (sums + self.hidden.bias[units, None]).relu_()
                values = torch.addmm(values, hidden.T, self.output.weight[:, units].T)
            unpadded = values.view(*lattice.fft_shape, -1)[tuple(map(slice, rows.shape))]
            yield rows.flatten(), unpadded.flatten(0, -2)

    def _iterate_lines(self) -> Iterator[tuple[slice | Tensor, Tensor]]:
        """Yield chunks of the sampling grid's values, using the separability of the sinusoids.

        Each complex exponential is a factor along the last axis times a factor over the others.
        The second is multiplied into each line's weights, so no sine is evaluated per sample.
        """
        *leading_shape, length = self.domain.shape
        (width, feature_count), angular = self.hidden.weight.shape, self.features.angular
        if not leading_shape or length * feature_count > MAX_LINE_ELEMENT_COUNT:
            yield from super().iterate_chunks()
            return
        angular, device = angular[:, : feature_count // 2], angular.device
        last_coordinates, line_coordinates = (
            2 * make_grid_coordinates(shape, device) - 1 for shape in ([length], leading_shape)
        )
        line_features = torch.view_as_real(
            torch.exp(1j * (last_coordinates @ angular[-1:]))
        ).flatten(1)
        lines_per_chunk = max(CHUNK_ELEMENT_COUNT // (width * max(feature_count, length)), 1)
        for start in range(0, len(line_coordinates), lines_per_chunk):
            sine_weights, cosine_weights = self.hidden.weight.chunk(2, dim=1)
            phasors = torch.exp(
                -1j * (line_coordinates[start : start + lines_per_chunk] @ angular[:-1])
            )
            line_weights = torch.view_as_real(
                phasors[:, None] * torch.complex(cosine_weights, sine_weights)
            ).flatten(2)
            hidden = (line_weights @ line_features.T).mT + self.hidden.bias
            values = self.output(hidden.relu()).flatten(0, 1)
            yield slice(start * length, start * length + len(values)), values
