"""The frequencies of FFN, which depend only on the signal's shape.

They are defined here, in NumPy, because `periodogram` needs them too. A change to them must also
rename `tails.PERIODOGRAM_TAIL`, which stored studies refer to.
"""

import math
from dataclasses import dataclass

import numpy as np

#: Tables 1 and 2, by number of axes: (reference axis length, frequency count, sigma).
#: The paper has no 1-D setting; ours is the 2-D one on a line of as many samples.
PAPER_SETTINGS = {1: (128**2, 256, 20.0 * 128), 2: (128, 256, 20.0), 3: (64, 1520, 5.0)}
#: With more points, the frequencies are periodic on a `Lattice`.
MAX_APERIODIC_POINT_COUNT = 128**2
#: A sublattice has about this many points for each frequency, and at least about this many in all.
POINTS_PER_FREQUENCY, MIN_SUBLATTICE_POINT_COUNT = 8, 8192
#: The minimum padding, as a fraction of an axis. In it, a periodic field joins opposite edges.
PADDING_FRACTION = 0.03
#: The cost of excess padding, relative to that of missing the preferred stride.
PADDING_COST = 4
#: Lengths that have fast FFTs.
FFT_LENGTHS = [3, *(odd * 2**power for odd in (1, 3, 5, 7, 9, 15) for power in range(1, 24))]
#: The fraction of the frequencies that are the lowest possible, from twice the paper's size on.
LOWEST_FRACTION = 0.25
#: The fraction that is uniform up to the Nyquist frequency, so that every band has some.
UNIFORM_FRACTION = 0.08
#: The factor by which a duplicate frequency's standard deviation grows before it is drawn again.
REDRAW_GROWTH = 1.15


@dataclass(frozen=True)
class Lattice:
    """A sampling grid that is padded to `strides * fft_shape` points, and so into sublattices.

    Attributes:
        shape: The sampling grid's shape.
        strides: The distance between a sublattice's points along each axis, in samples.
        fft_shape: The shape of a sublattice.
    """

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    fft_shape: tuple[int, ...]

    @property
    def periods(self) -> tuple[int, ...]:
        """The padded grid's shape."""
        return tuple(s * n for s, n in zip(self.strides, self.fft_shape, strict=True))

    @property
    def offset_count(self) -> int:
        """The number of sublattices."""
        return math.prod(self.strides)

    @property
    def batch_size(self) -> int:
        """The number of points in a sublattice, including those in the padding."""
        return math.prod(self.fft_shape)

    @property
    def fundamentals(self) -> np.ndarray:
        """The (axes, 1) frequencies of `periods` in cycles per unit, with axes spanning [-1, 1]."""
        return ((np.array(self.shape) - 1) / (2 * np.array(self.periods)))[:, None]


def count_frequencies(shape: tuple[int, ...]) -> int:
    """Return a count that grows with the square root of the point count, as the width does."""
    reference_length, count, _ = PAPER_SETTINGS[len(shape)]
    return max(8, round(count * math.sqrt(math.prod(shape) / reference_length ** len(shape))))


def _count_extra_octaves(shape: tuple[int, ...]) -> float:
    return max(math.log2(max(shape) / PAPER_SETTINGS[len(shape)][0]), 0)


def compute_sigmas(shape: tuple[int, ...], count: int) -> np.ndarray:
    """Return the (axes, count) standard deviations of normal frequencies, in cycles per unit.

    Sigma is proportional to the axis length, so the band is a fixed fraction of Nyquist. A wider
    band would have few low frequencies, where most of the energy is, so above the paper's size the
    sigmas span octaves, down to a quarter of the paper's.
    """
    reference_length, _, sigma = PAPER_SETTINGS[len(shape)]
    octaves = _count_extra_octaves(shape)
    scales = np.logspace(-octaves - 2 * min(octaves, 1), 0, count, base=2)
    return sigma * np.array(shape)[:, None] / reference_length * scales


def _select_stride(length: int, preferred_stride: float) -> tuple[int, int]:
    """Return a stride and an FFT length whose product covers `length` with its padding."""
    period = length * (1 + PADDING_FRACTION)

    def compute_cost(pair: tuple[int, int]) -> float:
        excess_padding = math.log(math.prod(pair) / period)
        return PADDING_COST * excess_padding + abs(math.log(pair[0] / preferred_stride))

    return min(((math.ceil(period / n), n) for n in FFT_LENGTHS), key=compute_cost)


def create_lattice(shape: tuple[int, ...]) -> Lattice | None:
    """Create the lattice of a sampling grid, or return None if the grid is too small for one."""
    if math.prod(shape) <= MAX_APERIODIC_POINT_COUNT:
        return None
    batch_size = max(POINTS_PER_FREQUENCY * count_frequencies(shape), MIN_SUBLATTICE_POINT_COUNT)
    strides, fft_shape, offset_count = [1] * len(shape), list(shape), math.prod(shape) / batch_size
    # The shortest axes have the fewest choices, so they are first.
    for rank, axis in enumerate(sorted(range(len(shape)), key=shape.__getitem__)):
        preferred_stride = max(offset_count, 1) ** (1 / (len(shape) - rank))
        strides[axis], fft_shape[axis] = _select_stride(shape[axis], preferred_stride)
        offset_count /= strides[axis]
    return Lattice(tuple(shape), tuple(strides), tuple(fft_shape))


def draw_harmonics(lattice: Lattice) -> np.ndarray:
    """Return the (axes, count) frequencies as integer multiples of `lattice.fundamentals`.

    A frequency is drawn again while it is an alias of an earlier one, or of its negative.
    """
    count, periods = count_frequencies(lattice.shape), np.array(lattice.periods)[:, None]
    lowest_count = round(LOWEST_FRACTION * min(_count_extra_octaves(lattice.shape), 1) * count)
    uniform_count = round(UNIFORM_FRACTION * count)
    normal_sigmas = compute_sigmas(lattice.shape, count - lowest_count - uniform_count)
    sigmas = np.hstack(
        [
            # These are all duplicates at first, and so spread outward from zero without gaps.
            np.repeat(periods / periods.max() / 4, lowest_count, axis=1),
            normal_sigmas / lattice.fundamentals,
            # A normal this wide has uniform aliases.
            np.repeat(periods, uniform_count, axis=1),
        ]
    )
    random_state = np.random.RandomState(0)  # Unlike a Generator's, its stream never changes.
    harmonics, is_duplicate = np.zeros(sigmas.shape, int), np.ones(count, bool)
    while is_duplicate.any():
        draws = np.rint(random_state.normal(0, sigmas[:, is_duplicate])).astype(int)
        harmonics[:, is_duplicate] = (draws + periods // 2) % periods - periods // 2
        keys, negated_keys = (
            np.ravel_multi_index(tuple(sign * harmonics), lattice.periods, mode="wrap")
            for sign in (1, -1)
        )
        is_duplicate[:] = True
        is_duplicate[np.unique(np.minimum(keys, negated_keys), return_index=True)[1]] = False
        sigmas = np.where(is_duplicate, np.minimum(REDRAW_GROWTH * sigmas, periods), sigmas)
    return harmonics
