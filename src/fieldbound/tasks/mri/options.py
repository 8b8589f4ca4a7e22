"""The keys of `task=mri`."""

from typing import Annotated, Literal

from pydantic import Field

from fieldbound.config import AcceptsNumpy, Flag, Index, PositiveInteger, PositiveNumber, Source
from fieldbound.tasks.linear_inverse.options import InverseOptions


class MRIOptions(InverseOptions):
    """The inputs of a scan. `data` is k-space, or an image if `simulate` is given."""

    mask: Source = None
    trajectory: Source = None
    #: The rows and columns of a non-Cartesian scan's image.
    shape: Annotated[list[PositiveInteger], AcceptsNumpy] | None = None
    #: Whether a radial trajectory is corrected for gradient delays. By default it is.
    correct_delays: Flag | None = None
    maps: Source = None
    map_sets: Annotated[PositiveInteger, Field(le=2)] | None = None
    calibration_scan: Source = None
    noise_scan: Source = None
    virtual_coils: PositiveInteger | None = None
    slice: Index | None = None
    repetition: Index | None = None
    echo: Index | None = None
    image_origin: Literal["center", "corner"] | None = None
    #: The name of a sampling pattern.
    simulate: str | None = None
    acceleration: PositiveNumber | None = None
    coils: PositiveInteger | None = None
