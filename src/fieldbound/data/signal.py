"""A sampled signal, and the lattice that it is sampled on."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

#: The diameter of complex values is measured along this many directions, to within 0.5%.
DIAMETER_DIRECTION_COUNT = 16


@dataclass(frozen=True)
class Domain:
    """A lattice of one to three axes, with `channel_count` values at each point."""

    shape: tuple[int, ...]
    channel_count: int = 1

    @property
    def axis_count(self) -> int:
        """The number of the lattice's axes."""
        return len(self.shape)

    @property
    def point_count(self) -> int:
        """The number of lattice points."""
        return math.prod(self.shape)

    @property
    def sample_count(self) -> int:
        """The number of real values: the paper's n."""
        return self.point_count * self.channel_count


@dataclass(frozen=True)
class Layout:
    """The mapping between an array in the user's shape and (*lattice, channels).

    A complex array has no channel axis: its real and imaginary parts are the two channels. The
    field names are part of the file format.
    """

    shape: tuple[int, ...]
    channel_axis: int | None = None
    is_complex: bool = False
    #: From indices to positions, as in NIfTI. In millimeters, unless `nifti_header` has a unit.
    affine: list[list[float]] | None = None
    #: The source file's suffix, and the stored value that corresponds to 1.
    suffix: str = ".npy"
    full_scale: int = 1
    #: NIfTI header fields that an export restores, such as the spatial unit.
    nifti_header: dict[str, Any] | None = None
    #: Per channel, the offset that was subtracted so that float32 resolves the signal's variation.
    offset: list[float] | None = None
    #: One letter for each axis of `shape`: `t` for time, `z`, `y` and `x` for space, `c` for
    #: channels, and `1` for an unnamed axis of length 1. None if every lattice axis is spatial.
    axis_names: str | None = None
    #: By the source's format, the JSON values that its writer restores, such as a WAV's duration.
    format_metadata: dict[str, Any] | None = None

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Layout":
        """Parse the stored form."""
        return replace(cls(**stored), shape=tuple(stored["shape"]))

    @property
    def sample_count(self) -> int:
        """The number of the array's elements, complex or real."""
        return math.prod(self.shape)

    @property
    def domain(self) -> Domain:
        """The lattice, which omits the channel axis and axes of length 1."""
        lattice = [n for axis, n in enumerate(self.shape) if n > 1 and axis != self.channel_axis]
        channel_count = 1 if self.channel_axis is None else self.shape[self.channel_axis]
        return Domain(tuple(lattice), 2 if self.is_complex else channel_count)

    @property
    def lattice_axis_names(self) -> str:
        """One letter for each axis of `domain`."""
        if self.axis_names is None:
            return "zyx"[-self.domain.axis_count :]
        pairs = zip(self.axis_names, self.shape, strict=True)
        return "".join(name for name, length in pairs if length > 1 and name != "c")

    @property
    def time_axis(self) -> int | None:
        """The index of the time axis among the axes of `domain`, or None if there is none."""
        names = self.lattice_axis_names
        return names.index("t") if "t" in names else None

    def resize_lattice(self, lattice_shape: Sequence[int]) -> "Layout":
        """Return the layout with new lengths of the lattice's axes and the same field of view."""
        lengths = iter(lattice_shape)
        shape = tuple(
            next(lengths) if n > 1 and axis != self.channel_axis else n
            for axis, n in enumerate(self.shape)
        )
        if self.affine is None:
            return replace(self, shape=shape)
        steps = np.ones(3)
        steps[: len(shape)] = np.divide(self.shape, shape)[:3]
        new_to_old = np.vstack([np.column_stack([np.diag(steps), (steps - 1) / 2]), [0, 0, 0, 1]])
        return replace(self, shape=shape, affine=(self.affine @ new_to_old).tolist())

    def to_lattice(self, array: np.ndarray, dtype: Any = np.float32) -> np.ndarray:
        """Return `array` as (*lattice, channels). The parts of a complex array get `dtype`."""
        if np.iscomplexobj(array):
            array = np.stack([array.real, array.imag], axis=-1, dtype=dtype)
        elif self.channel_axis is not None:
            array = np.moveaxis(array, self.channel_axis, -1)
        return array.reshape(*self.domain.shape, -1)

    def from_lattice(self, values: np.ndarray) -> np.ndarray:
        """Return (*lattice, channels) values in the user's shape."""
        if self.is_complex and values.shape[-1] == 2:
            values = values[..., 0] + 1j * values[..., 1]
        if self.channel_axis is None:
            return values.reshape(self.shape)
        other_lengths = [n for axis, n in enumerate(self.shape) if axis != self.channel_axis]
        return np.moveaxis(values.reshape(*other_lengths, -1), -1, self.channel_axis)

    def restore_array(self, values: np.ndarray) -> np.ndarray:
        """Return (*lattice, channels) signal values in the user's shape, with the offset added."""
        if self.offset is not None:
            values = values + np.array(self.offset, np.float64)
        return self.from_lattice(values)

    def compute_magnitude(self, values: np.ndarray) -> np.ndarray:
        """Return the magnitudes of (*lattice, channels). Two complex parts become one channel."""
        is_pair = self.is_complex and values.shape[-1] == 2
        return np.hypot(values[..., :1], values[..., 1:]) if is_pair else np.abs(values)

    def get_display_values(self, values: np.ndarray) -> np.ndarray:
        """Return real (*lattice, channels) values unchanged, and complex ones as magnitudes."""
        return self.compute_magnitude(values) if self.is_complex else values


def hash_array(array: np.ndarray) -> str:
    """Return the hexadecimal SHA-256 of an array's shape and contents."""
    checksum = hashlib.sha256(repr(array.shape).encode())
    checksum.update(np.ascontiguousarray(array).data)
    return checksum.hexdigest()


@dataclass(frozen=True)
class SourceFormat:
    """The shape and type of an array as its source stores it, before any conversion."""

    shape: tuple[int, ...]
    channel_axis: int | None = None
    dtype: np.dtype | None = None
    #: The stored value by which the reader divides.
    full_scale: int = 1

    @property
    def implied_full_scale(self) -> int:
        """The value that may stand for 1 in undivided 8- or 16-bit unsigned integers, or else 1."""
        dtype = self.dtype
        if dtype is None or self.full_scale > 1 or dtype.kind != "u" or dtype.itemsize > 2:
            return 1
        return 2 ** (8 * dtype.itemsize) - 1

    def name_axes(self) -> str | None:
        """Return a value of `axes=` for this shape, or None if it has too many axes."""
        long_axes = [axis for axis, length in enumerate(self.shape) if length > 1]
        if len(set(long_axes) - {self.channel_axis}) > 3:
            return None
        letters = iter("zyx")
        return "".join("c" if axis == self.channel_axis else next(letters) for axis in long_axes)


@dataclass(frozen=True)
class Signal:
    """Float32 values of shape (*lattice, channels), in the signal's units."""

    name: str
    values: np.ndarray
    layout: Layout
    #: False where the source held NaN and `values` is interpolated. None if it held no NaN.
    measured: np.ndarray | None = None
    #: The full scale of the source's declared bit depth, in the units of `values`.
    declared_peak: float | None = None
    #: None if the signal was computed rather than read.
    source_format: SourceFormat | None = None

    @property
    def domain(self) -> Domain:
        """The signal's lattice."""
        return self.layout.domain

    @property
    def values_with_nan(self) -> np.ndarray:
        """The values, with NaN at the unmeasured samples."""
        if self.measured is None:
            return self.values
        return np.where(self.measured, self.values, np.nan)

    @cached_property
    def peak(self) -> float:
        """PSNR's default peak: the declared full scale, or else the range of the values.

        The range of complex values is their diameter in the complex plane. For a constant, the
        peak is its magnitude or 1.
        """
        if self.declared_peak is not None:
            return self.declared_peak
        if self.layout.is_complex:
            angles = np.linspace(0, np.pi, DIAMETER_DIRECTION_COUNT, endpoint=False)
            directions = np.stack([np.cos(angles), np.sin(angles)], -1, dtype=np.float32)
            diameter = max(float(np.ptp(self.values @ direction)) for direction in directions)
            return diameter or self.magnitude_peak
        axes = tuple(range(self.domain.axis_count))
        offset = np.array(self.layout.offset or 0, float)
        minimum = (self.values.min(axes) + (offset - offset.min())).min()
        maximum = (self.values.max(axes) + (offset - offset.min())).max()
        return float(maximum - minimum) or float(abs(maximum + offset.min())) or 1.0

    @cached_property
    def magnitude_peak(self) -> float:
        """The largest magnitude, or 1 if all values are zero."""
        return float(np.abs(self.layout.restore_array(self.values)).max()) or 1.0

    @cached_property
    def digest(self) -> str:
        """The hash of the values and of which samples are measured."""
        return hash_array(self.values_with_nan)

    def align_offset(self, layout: Layout) -> "Signal":
        """Return the signal with its values relative to `layout.offset`."""
        if layout.offset == self.layout.offset:
            return self
        zeros = [0] * self.domain.channel_count
        pairs = zip(self.layout.offset or zeros, layout.offset or zeros, strict=True)
        shift = np.array([offset - other for offset, other in pairs], float)
        values = (self.values + shift).astype(np.float32)
        return replace(self, values=values, layout=replace(self.layout, offset=layout.offset))
