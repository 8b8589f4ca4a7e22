"""The base class of the tasks whose measurements are themselves an image."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from typing_extensions import override

from fieldbound.data.formats.registry import read_source
from fieldbound.data.signal import Layout, Signal
from fieldbound.errors import InputError
from fieldbound.tasks.description import InputPanel, ReportDescription
from fieldbound.tasks.linear_inverse.metadata import InverseMetadata
from fieldbound.tasks.linear_inverse.offset import remove_offset
from fieldbound.tasks.linear_inverse.problem import InverseProblem
from fieldbound.tasks.linear_inverse.simulation import (
    is_simulated,
    load_image,
    load_references,
    simulate_measurements,
)
from fieldbound.tasks.linear_inverse.task import InverseTask

if TYPE_CHECKING:
    from fieldbound.inverse.operator import LinearOperator

#: A hole has a sample that is this many mean spacings from the nearest measured sample.
MIN_HOLE_RADIUS = 3
INPUT_PANELS = (InputPanel("observed", "measured"), InputPanel("signal", "regularized"))


class RestorationTask(InverseTask):
    """The operator acts on each channel, and maps a constant image to the same constant."""

    #: The default simulated noise, as a fraction of the image's peak.
    default_noise_fraction: ClassVar[float] = 0.01
    supports_complex: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def build_unmasked_operator(
        cls,
        shape: tuple[int, ...],
        channel_axis: int | None,
        layout: Layout,
        arrays: Mapping[str, np.ndarray],
    ) -> "LinearOperator":
        """Return the operator with every entry measured, for an image of `shape`."""

    @classmethod
    def read_operator_arrays(cls, options: Any, data: Signal) -> dict[str, np.ndarray]:
        """Validate the task's keys, and return the arrays of `build_unmasked_operator`."""
        return {}

    @classmethod
    def read_mask(cls, options: Any, data: Signal) -> np.ndarray | None:
        """Return the (*lattice, channels) samples of `data` that the task's keys select."""
        return None

    @classmethod
    def get_factor(cls, options: Any) -> int:
        """Return the image's samples for each measurement, along each axis."""
        return 1

    @classmethod
    @override
    def build_operator(
        cls, layout: Layout, arrays: Mapping[str, np.ndarray], options: Any
    ) -> "LinearOperator":
        import torch

        operator = cls.build_unmasked_operator(*_get_operator_axes(layout), layout, arrays)
        return operator.restrict(torch.tensor(arrays["mask"]))

    @classmethod
    @override
    def read_problem(cls, options: Any) -> InverseProblem:
        factor, is_simulation = cls.get_factor(options), is_simulated(options)
        if not is_simulation:
            options.reject_keys(["resolution"], "is for simulate=true: it would blur measurements")
        data = load_image("picture" if options.data is None else options.data, options)
        if data.layout.is_complex and not cls.supports_complex:
            raise InputError(f"task={cls.name} takes real values; {data.name} is complex")
        _get_operator_axes(data.layout)
        arrays, mask = cls.read_operator_arrays(options, data), cls.read_mask(options, data)
        layout, noise = data.layout, options.noise
        if is_simulation:
            noise = cls.default_noise_fraction * data.peak if noise is None else noise
            values = cls._simulate_values(data, arrays, factor, noise)
        else:
            values = data.values_with_nan
            if mask is not None:
                # The samples outside the mask may have hidden an offset from `load_image`.
                values, layout = _read_double_precision(options, data)
            if factor > 1:
                layout = layout.resize_lattice([factor * n for n in data.domain.shape])
        if mask is not None:
            values = np.where(mask, values, np.nan)
        if (is_unmeasured := np.isnan(values)).all():
            raise InputError(f"{data.name} has no measured sample: each is NaN or masked")
        values, layout = remove_offset(values, layout)
        observed = np.nan_to_num(values)
        measurements = _arrange_measurements(observed, layout)
        is_measured = _arrange_measurements((~is_unmeasured).astype(np.float32), layout) != 0
        for axis in range(observed.ndim - 1):
            observed = observed.repeat(factor, axis)
        image = replace(data.align_offset(layout), layout=layout)
        truth, roi = load_references(options, layout, image if is_simulation else None, image)
        return InverseProblem(
            data.name,
            layout,
            measurements,
            {**arrays, "mask": is_measured},
            noise,
            truth,
            roi,
            InverseMetadata(extrapolates=_has_hole(is_unmeasured)),
            data.declared_peak,
            key_parts=[layout.offset, layout.channel_axis],
            display_arrays={"observed": observed},
        )

    @classmethod
    def _simulate_values(
        cls, image: Signal, arrays: Mapping[str, np.ndarray], factor: int, noise: float
    ) -> np.ndarray:
        """Return (*lattice, channels) measurements, with NaN where the image is unknown."""
        layout = image.layout
        operator = cls.build_unmasked_operator(*_get_operator_axes(layout), layout, arrays)
        reduced = layout.resize_lattice([n // factor for n in image.domain.shape])
        measurements = simulate_measurements(operator, image, noise)
        values = reduced.to_lattice(measurements.reshape(reduced.shape))
        if image.measured is None:
            return values
        blocks = [length for n in reduced.domain.shape for length in (n, factor)]
        is_known = image.measured.reshape(*blocks, -1).all(tuple(range(1, len(blocks), 2)))
        return np.where(is_known, values, np.nan)

    @override
    def describe_report(self) -> ReportDescription:
        panels = [panel for panel in INPUT_PANELS if panel.role in self.manifest.inputs]
        return replace(super().describe_report(), input_panels=panels)


def _get_operator_axes(layout: Layout) -> tuple[tuple[int, ...], int | None]:
    """Return the operator's shape and channel axis: the user's, less other axes of length 1."""
    lattice, channel_count = layout.domain.shape, layout.domain.channel_count
    if layout.is_complex or channel_count == 1:
        if layout.shape == (1, *lattice):
            return layout.shape, 0
        return (layout.shape, -1) if layout.shape == (*lattice, 1) else (lattice, None)
    assert layout.channel_axis is not None
    if max(layout.shape[layout.channel_axis + 1 :], default=1) == 1:
        return (*lattice, channel_count), -1
    if max(layout.shape[: layout.channel_axis], default=1) == 1:
        return (channel_count, *lattice), 0
    raise InputError(
        f"the channel axis must be the first or the last; got axis {layout.channel_axis} "
        f"of shape {layout.shape}"
    )


def _arrange_measurements(values: np.ndarray, layout: Layout) -> np.ndarray:
    """Return (*lattice, channels) measurements with the axes of the operator of `layout`."""
    reduced = layout.resize_lattice(values.shape[:-1])
    return np.ascontiguousarray(reduced.from_lattice(values)).reshape(
        _get_operator_axes(reduced)[0]
    )


def _read_double_precision(options: Any, data: Signal) -> tuple[np.ndarray, Layout]:
    """Return the (*lattice, channels) values of `data` before rounding, and their layout."""
    array = read_source(options.data, options.variable).array
    if array.shape != data.layout.shape:  # a TIFF whose channels were read as slices
        return data.values_with_nan, data.layout
    values = data.layout.to_lattice(array, np.float64).astype(np.float64) / data.layout.full_scale
    if data.measured is not None:
        values[~data.measured] = np.nan
    return values, replace(data.layout, offset=None)


def _has_hole(is_unmeasured: np.ndarray) -> bool:
    """Return whether some channel has a gap that is wide for its density of measured samples."""
    from scipy.ndimage import distance_transform_edt

    for channel in np.moveaxis(is_unmeasured, -1, 0):
        if channel.all():
            return True
        spacing = (1 - channel.mean()) ** (-1 / channel.ndim)
        if channel.any() and distance_transform_edt(channel).max() > MIN_HOLE_RADIUS * spacing:
            return True
    return False


class IdentityTask(RestorationTask):
    """The measurements are the image's own samples."""

    supports_complex = True

    @classmethod
    @override
    def build_unmasked_operator(
        cls,
        shape: tuple[int, ...],
        channel_axis: int | None,
        layout: Layout,
        arrays: Mapping[str, np.ndarray],
    ) -> "LinearOperator":
        import torch

        from fieldbound.inverse.operators.identity import MaskedIdentity

        dtype = torch.complex64 if layout.is_complex else torch.float32
        return MaskedIdentity(shape, channel_axis=channel_axis, dtype=dtype)
