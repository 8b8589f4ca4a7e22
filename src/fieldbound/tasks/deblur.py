"""The deblurring task: the image is convolved with a known kernel."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from typing_extensions import override

from fieldbound.config import PositiveNumber, Source
from fieldbound.data.formats.registry import read_source
from fieldbound.data.signal import Layout, Signal
from fieldbound.errors import InputError
from fieldbound.tasks.linear_inverse.options import SimulationOptions
from fieldbound.tasks.linear_inverse.restoration import RestorationTask
from fieldbound.tasks.linear_inverse.simulation import is_simulated

if TYPE_CHECKING:
    from fieldbound.inverse.operator import LinearOperator

DEFAULT_BLUR_STD = 1.5
#: A kernel whose sum is below this fraction of the sum of its magnitudes is not a blur.
MIN_KERNEL_SUM = 0.1


class DeblurOptions(SimulationOptions):
    """The inputs of deblurring. Measurements need one of the two keys."""

    #: The point spread function, with its origin at index K // 2. It is scaled to a sum of 1.
    kernel: Source = None
    #: The standard deviation of a Gaussian kernel, in pixels.
    blur_std: PositiveNumber | None = None


class DeblurTask(RestorationTask):
    """y = kernel * x + noise, with the image reflected at its borders."""

    name = "deblur"
    options_type = DeblurOptions

    @classmethod
    @override
    def read_operator_arrays(cls, options: DeblurOptions, data: Signal) -> dict[str, np.ndarray]:
        shape = data.domain.shape
        if options.kernel is not None:
            options.reject_keys(["blur_std"], "does not apply with kernel=")
            return {"kernel": _read_kernel(options.kernel, len(shape))}
        if options.blur_std is None and not is_simulated(options):
            raise InputError("task=deblur needs the blur: give kernel=FILE or blur_std=PIXELS")
        from fieldbound.inverse.operators.blur import build_gaussian_kernel

        std = options.blur_std or DEFAULT_BLUR_STD
        if std > max(shape) / 4:
            raise InputError(
                f"blur_std must be at most {max(shape) / 4:g} pixels for shape {shape}; got {std:g}"
            )
        return {"kernel": build_gaussian_kernel(std, len(shape)).numpy()}

    @classmethod
    @override
    def build_unmasked_operator(
        cls,
        shape: tuple[int, ...],
        channel_axis: int | None,
        layout: Layout,
        arrays: Mapping[str, np.ndarray],
    ) -> "LinearOperator":
        from fieldbound.inverse.operators.blur import Blur

        return Blur(shape, np.array(arrays["kernel"]), channel_axis=channel_axis)


def _read_kernel(source: Source, axis_count: int) -> np.ndarray:
    loaded = read_source(source, default_variable="kernel")
    kernel = loaded.array if loaded.array.ndim == axis_count else loaded.array.squeeze()
    if kernel.ndim != axis_count or kernel.dtype.kind not in "biuf" or loaded.axes == "yxc":
        raise InputError(
            f"kernel must be real, without color, and have the image's {axis_count} axes; "
            f"got {kernel.dtype} of shape {loaded.array.shape}"
        )
    kernel = kernel.astype(np.float64)
    if not kernel.sum() > MIN_KERNEL_SUM * np.abs(kernel).sum():
        raise InputError(f"kernel must be finite with a positive sum; got {kernel.sum():.3g}")
    return (kernel / kernel.sum()).astype(np.float32)
