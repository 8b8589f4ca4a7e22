"""The keys of `task=ct`."""

from typing import Annotated

from fieldbound.config import AcceptsNumpy, Flag, Index, Number, PositiveInteger, Resolution, Source
from fieldbound.tasks.linear_inverse.options import SimulationOptions


class CTOptions(SimulationOptions):
    """The inputs of a scan. `data` is a sinogram, or an image if `simulate` is true."""

    #: Radians, one for each view of `data`.
    angles: Source = None
    #: The detector coordinate of the rotation axis, where the first detector's center is 0.
    center: Number | None = None
    #: The rows and columns of a slice of the image.
    shape: Annotated[list[Resolution], AcceptsNumpy] | None = None
    slice: Index | None = None
    view_step: PositiveInteger | None = None
    flats: Source = None
    darks: Source = None
    #: Whether the data is transmission, whose negative logarithm is the line integral.
    minus_log: Flag | None = None
    #: The view count of a simulated scan.
    views: PositiveInteger | None = None
