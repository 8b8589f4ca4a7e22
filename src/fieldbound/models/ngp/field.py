"""Instant-NGP, in torch."""

import torch
from torch import Tensor, nn
from typing_extensions import override

from fieldbound.data.signal import Domain
from fieldbound.models.base import Field
from fieldbound.models.ngp.hash_encoding import HashEncoding, HashGrid
from fieldbound.models.ngp.kernels import DECODER_WIDTH


class NGPField(Field):
    """A hash encoding, followed by one hidden ReLU layer."""

    extent: Tensor

    def __init__(self, domain: Domain, grid: HashGrid) -> None:
        super().__init__(domain)
        # Shorter axes use less of the unit cube, so that cells are square in samples.
        spans = torch.tensor(domain.shape) - 1
        self.register_buffer("extent", spans / spans.max(), persistent=False)
        self.encoding = HashEncoding(grid)
        self.hidden = nn.Linear(grid.output_width, DECODER_WIDTH)
        self.output = nn.Linear(DECODER_WIDTH, domain.channel_count)

    @override
    def forward(self, points: Tensor) -> Tensor:
        return self.output(self.hidden(self.encoding(points * self.extent)).relu())
