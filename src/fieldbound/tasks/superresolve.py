"""The super-resolution task: each measurement is the mean of a block of samples."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field
from typing_extensions import override

from fieldbound.config import Integer
from fieldbound.data.formats.loaded_array import check_size
from fieldbound.data.signal import Layout, Signal
from fieldbound.errors import InputError
from fieldbound.tasks.linear_inverse.options import SimulationOptions
from fieldbound.tasks.linear_inverse.restoration import RestorationTask
from fieldbound.tasks.linear_inverse.simulation import is_simulated

if TYPE_CHECKING:
    from fieldbound.inverse.operator import LinearOperator


class SuperresolveOptions(SimulationOptions):
    """The inputs of super-resolution."""

    #: The image's samples for each measurement, along each axis.
    factor: Annotated[Integer, Field(ge=2)] = 2


class SuperresolveTask(RestorationTask):
    """y = the block means of x + noise."""

    name = "superresolve"
    options_type = SuperresolveOptions

    @classmethod
    @override
    def get_factor(cls, options: SuperresolveOptions) -> int:
        return options.factor

    @classmethod
    @override
    def read_operator_arrays(
        cls, options: SuperresolveOptions, data: Signal
    ) -> dict[str, np.ndarray]:
        factor, shape = options.factor, data.domain.shape
        if not is_simulated(options):
            check_size((*(factor * length for length in shape), data.domain.channel_count))
        elif any(length % factor or length == factor for length in shape):
            raise InputError(
                f"factor must be a proper divisor of each axis of {data.name}, of shape {shape}; "
                f"got {factor}. Crop the image, or see resolution="
            )
        return {"factor": np.array(factor)}

    @classmethod
    @override
    def build_unmasked_operator(
        cls,
        shape: tuple[int, ...],
        channel_axis: int | None,
        layout: Layout,
        arrays: Mapping[str, np.ndarray],
    ) -> "LinearOperator":
        from fieldbound.inverse.operators.downsampling import Downsampling

        return Downsampling(shape, arrays["factor"].item(), channel_axis=channel_axis)
