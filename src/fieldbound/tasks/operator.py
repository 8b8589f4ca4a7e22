"""The task of a user's own linear operator."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from typing_extensions import override

from fieldbound.config import AcceptsNumpy, PositiveInteger
from fieldbound.data.formats.registry import get_source_name, read_source
from fieldbound.data.matching import convert_units
from fieldbound.data.signal import Layout, Signal, SourceFormat, hash_array
from fieldbound.errors import InputError
from fieldbound.tasks.linear_inverse.options import SimulationOptions
from fieldbound.tasks.linear_inverse.problem import InverseProblem
from fieldbound.tasks.linear_inverse.simulation import (
    load_image,
    load_references,
    simulate_measurements,
)
from fieldbound.tasks.linear_inverse.task import InverseTask

if TYPE_CHECKING:
    from fieldbound.inverse.operator import LinearOperator


class OperatorOptions(SimulationOptions):
    """A torch callable with the image's `shape`, or a deepinv physics, and its measurements."""

    operator: Any
    #: The image's shape, for an operator that has no `shape` attribute.
    shape: Annotated[list[PositiveInteger], AcceptsNumpy] | None = None


class OperatorTask(InverseTask):
    """The operator is the user's object, so each job creates it from the options again."""

    name = "operator"
    options_type = OperatorOptions

    @classmethod
    @override
    def build_operator(
        cls, layout: Layout | None, arrays: Mapping[str, np.ndarray], options: OperatorOptions
    ) -> "LinearOperator":
        from fieldbound.inverse.operators.external import wrap_operator

        return wrap_operator(options.operator, options.shape)

    @classmethod
    @override
    def read_problem(cls, options: OperatorOptions) -> InverseProblem:
        operator = cls.build_operator(None, {}, options)
        layout, image, noise = _create_layout(operator), None, options.noise
        if options.data is None or options.simulate:
            image = load_image("phantom" if options.data is None else options.data, options, layout)
            noise = noise or 0.0
            name, measurements = image.name, simulate_measurements(operator, image, noise)
        else:
            name = get_source_name(options.data)
            measurements, source_format = _read_measurements(options, operator)
        truth, roi = load_references(options, layout, image)
        if truth is not None and image is None:
            rms = _compute_rms(simulate_measurements(operator, truth, 0.0))
            truth = convert_units(truth, rms, name, source_format, _compute_rms(measurements))
        # The operator has no stored form, so its response to a fixed image identifies it.
        shape = (*layout.domain.shape, layout.domain.channel_count)
        probe = Signal("", np.random.default_rng(0).standard_normal(shape, np.float32), layout)
        response = hash_array(simulate_measurements(operator, probe, 0.0))
        return InverseProblem(
            name, layout, measurements, {}, noise, truth, roi, key_parts=[response]
        )


def _create_layout(operator: "LinearOperator") -> Layout:
    shape, is_complex = operator.shape, operator.dtype.is_complex
    # The channels of a complex image are stored as an axis of the lattice.
    has_channels = operator.channel_axis is not None and not is_complex
    channel_axis = (operator.channel_axis or 0) % len(shape) if has_channels else None
    layout = Layout(shape, channel_axis, is_complex)
    if not 1 <= layout.domain.axis_count <= 3:
        raise InputError(f"the operator's shape must have 1 to 3 axes longer than 1; got {shape}")
    return layout


def _compute_rms(measurements: np.ndarray) -> float:
    return float(np.sqrt(np.square(np.abs(measurements), dtype=float).mean()))


def _read_measurements(
    options: OperatorOptions, operator: "LinearOperator"
) -> tuple[np.ndarray, SourceFormat]:
    from fieldbound.inverse.methods import convert_measurements

    loaded = read_source(options.data, options.variable)
    source_format = SourceFormat(loaded.array.shape, None, loaded.array.dtype, loaded.full_scale)
    try:
        return convert_measurements(
            loaded.array / loaded.full_scale, operator
        ).numpy(), source_format
    except InputError as error:
        name = get_source_name(options.data)
        raise InputError(f"{name}: {error}. If it is an image, add simulate=true") from error
