"""The inpainting task: some samples are measured."""

from typing import Annotated

import numpy as np
from pydantic import Field
from typing_extensions import override

from fieldbound.config import PositiveNumber, Source
from fieldbound.data.formats.registry import read_source
from fieldbound.data.region import load_region
from fieldbound.data.signal import Signal
from fieldbound.errors import InputError
from fieldbound.tasks.linear_inverse.options import SimulationOptions
from fieldbound.tasks.linear_inverse.restoration import IdentityTask
from fieldbound.tasks.linear_inverse.simulation import is_simulated

DEFAULT_MEASURED_FRACTION = 0.5
MASK_SEED = 0


class InpaintOptions(SimulationOptions):
    """The inputs of inpainting. NaN samples are never measured."""

    #: Nonzero at the measured samples.
    mask: Source = None
    #: In a simulation without `mask`: the fraction of the pixels that is measured, at random.
    measured_fraction: Annotated[PositiveNumber, Field(lt=1)] | None = None


class InpaintTask(IdentityTask):
    """y = mask * (x + noise)."""

    name = "inpaint"
    options_type = InpaintOptions

    @classmethod
    @override
    def read_mask(cls, options: InpaintOptions, data: Signal) -> np.ndarray | None:
        if options.mask is None and is_simulated(options):
            samples = np.random.default_rng(MASK_SEED).random((*data.domain.shape, 1))
            return samples < (options.measured_fraction or DEFAULT_MEASURED_FRACTION)
        options.reject_keys(["measured_fraction"], "is for simulate=true without mask=")
        if options.mask is not None:
            return _read_mask_file(options, data)
        if data.measured is None:
            raise InputError(
                f"{data.name} has no NaN samples to fill: give the measured samples as mask=, "
                "or add simulate=true"
            )
        return None


def _read_mask_file(options: InpaintOptions, data: Signal) -> np.ndarray:
    source, layout = options.mask, data.layout
    loaded = read_source(source, default_variable="mask")
    if loaded.axes is None and loaded.affine is None:
        source = loaded.array
        # Unlike a region, a plain array may differ between channels, as a color mosaic does.
        if source.shape == layout.shape and source.dtype.kind in "biuf":
            return layout.to_lattice(np.nan_to_num(source) != 0)
    try:
        return load_region(source, layout, options.resolution).values
    except InputError as error:
        raise InputError(str(error).replace("the roi", "the mask", 1)) from error
