"""Weighted sums of Fourier features on a sublattice, computed by FFTs.

On a sublattice, each of a lattice's periodic sinusoids is an FFT bin with a phase shift. A sum then
costs about log(points) operations at each point, where a matrix product costs one per feature.
Two hidden units share each complex FFT, as its real and imaginary parts.
"""

import numpy as np
import torch
from torch import Tensor, nn

from fieldbound.estimation.ffn_frequencies import Lattice
from fieldbound.models.backends import is_accelerator
from fieldbound.models.ffn.sublattices import compute_first_points

#: A CPU transforms this many complex values at a time, which fit in its cache.
CHUNK_VALUE_COUNT = 2**16


def _pack_units(values: Tensor) -> Tensor:
    """Return the first half of the rows plus i times the second, which is padded if needed."""
    if len(values) % 2:
        values = torch.cat([values, torch.zeros_like(values[:1])])
    first, second = values.chunk(2)
    return first.add(second, alpha=1j) if values.is_complex() else torch.complex(first, second)


def _unpack_units(values: Tensor, unit_count: int) -> Tensor:
    """Invert `_pack_units`."""
    return torch.cat([values.real, values.imag[: unit_count // 2]])


class SublatticeTransform(nn.Module):
    """The linear map from a hidden layer's weights to its values on a sublattice, and its adjoint.

    Args:
        lattice: The sublattices.
        frequencies: (axes, count) multiples of `lattice.fundamentals`.
    """

    first_points: Tensor
    #: The positions of the frequencies, then of their negatives, in a flat spectrum.
    positions: Tensor

    def __init__(self, lattice: Lattice, frequencies: Tensor) -> None:
        super().__init__()
        self.lattice, self.frequencies = lattice, frequencies
        self.axes = tuple(range(1, len(lattice.shape) + 1))
        harmonics = np.rint(frequencies.numpy() / lattice.fundamentals).astype(int)
        bins = tuple(np.hstack([harmonics, -harmonics]))
        positions = torch.from_numpy(np.ravel_multi_index(bins, lattice.fft_shape, mode="wrap"))
        self.register_buffer("first_points", compute_first_points(lattice), persistent=False)
        self.register_buffer("positions", positions, persistent=False)

    def split_units(self, units: slice) -> list[slice]:
        """Return the chunks of `units` to transform at a time; one on a GPU."""
        if is_accelerator(self.positions.device):
            return [units]
        count = 2 * max(CHUNK_VALUE_COUNT // self.lattice.batch_size, 1)
        starts = range(units.start, units.stop, count)
        return [slice(start, min(start + count, units.stop)) for start in starts]

    def compute_phasors(self, features: nn.Module, offset_indices: Tensor | slice) -> Tensor:
        """Return half of each complex exponential at the sublattices' first points.

        Args:
            features: The `FourierFeatures` of the frequencies.
            offset_indices: The indices of the sublattices, each of which gives a row.
        """
        sines, cosines = features(self.first_points[offset_indices]).chunk(2, dim=1)
        return torch.complex(cosines, sines) / 2

    def compute_sums(self, weight: Tensor, phasors: Tensor) -> Tensor:
        """Return the (units, batch) sums of the features, for a (units, features) `weight`.

        `phasors` has one row for all units, or one for each.
        """
        sine_weight, cosine_weight = weight.chunk(2, dim=1)
        positive = torch.complex(cosine_weight, -sine_weight) * phasors
        amplitudes = _pack_units(torch.cat([positive, positive.conj()], dim=1))
        spectrum = amplitudes.new_zeros(len(amplitudes), self.lattice.batch_size)
        spectrum.scatter_add_(1, self.positions.expand_as(amplitudes), amplitudes)
        spectrum = spectrum.view(-1, *self.lattice.fft_shape)
        sums = torch.fft.ifftn(spectrum, dim=self.axes, norm="forward")
        return _unpack_units(sums.flatten(1), len(weight))

    def compute_weight_gradient(self, gradient: Tensor, phasors: Tensor) -> Tensor:
        """Apply the adjoint of `compute_sums` to a (units, batch) `gradient`."""
        packed = _pack_units(gradient).view(-1, *self.lattice.fft_shape)
        spectrum = torch.fft.fftn(packed, dim=self.axes).flatten(1)
        positive, negative = spectrum.gather(1, self.positions.expand(len(spectrum), -1)).chunk(
            2, 1
        )
        # These are twice the conjugate Fourier coefficients of each pair's two real rows.
        first, second = positive.conj() + negative, (positive.conj() - negative) * 1j
        amplitudes = torch.cat([first, second[: len(gradient) // 2]]) * phasors
        return torch.cat([amplitudes.imag, amplitudes.real], dim=1)
