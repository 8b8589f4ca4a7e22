"""The keys that all inverse tasks share, and those that select a reconstruction method."""

from typing import Any

from fieldbound.config import Flag, NonNegativeNumber, Options, PositiveNumber, SignalOptions
from fieldbound.tasks.linear_inverse.recovery import FEATURE_CONTRAST


class InverseOptions(SignalOptions):
    """The inputs of an inverse task. `data` is measurements, or an image to simulate them from."""

    #: The standard deviation of one measurement's noise, in the measurements' units.
    noise: NonNegativeNumber | None = None


class SimulationOptions(InverseOptions):
    """The inputs of an inverse task whose simulation has no variants."""

    simulate: Flag = False


class MethodOptions(Options):
    """The reconstruction methods of `fieldbound estimate`. With neither key, it is ours."""

    #: A callable, an import path or `builtin`; a list of those; or a mapping from names to them.
    method: Any = None
    #: A program's command line with placeholders; or a list or mapping of those.
    method_command: str | list[str] | dict[str, str] | None = None
    #: The seconds that one call of a method may take.
    method_timeout: PositiveNumber = 600.0
    #: The amplitude of the features of `contrast_recovery`, over the image's 99th percentile.
    feature_contrast: PositiveNumber = FEATURE_CONTRAST
