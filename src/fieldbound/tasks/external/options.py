"""The keys of `fieldbound compare`, and the reading of the arrays that they name."""

from collections import defaultdict
from typing import Annotated

from pydantic import Field

from fieldbound.config import (
    AcceptsNumpy,
    ArrayOptions,
    CalibrationOption,
    PositiveInteger,
    Source,
)
from fieldbound.data.formats.registry import get_source_name, is_in_memory
from fieldbound.data.load import check_same_shape, load_signal
from fieldbound.data.matching import load_matching_signal
from fieldbound.data.signal import Signal
from fieldbound.errors import InputError


class CompareOptions(ArrayOptions):
    """The inputs of `fieldbound compare`."""

    #: One source for each size, or a list of restarts.
    files: Annotated[list[Source], Field(strict=False)]
    #: Each entry's parameter count. With `validation` it may be omitted, for unrelated methods.
    params: Annotated[list[PositiveInteger], AcceptsNumpy] | None = None
    #: True values at random positions, and NaN elsewhere.
    validation: Source = None
    #: The family whose calibration applies.
    arch: str | None = None
    #: The parameter count at which the error is assumed to be zero.
    d_star: PositiveInteger | None = None
    truth: Source = None
    roi: Source = None
    calibration: CalibrationOption = None

    def load_reference(self) -> Signal:
        """Read the largest reconstruction, whose orientation and units the study takes."""
        groups = self.group_restarts()
        source = groups[max(groups)][0]
        return load_signal(
            source, None, self.grey, self.axes, self.variable, True, is_axes_shared=True
        )

    def load_source(self, source: Source, reference: Signal, is_truth: bool = False) -> Signal:
        """Read one reconstruction, or true values, whose file need not hold `variable`."""
        variable, default = (None, self.variable) if is_truth else (self.variable, None)
        signal = load_matching_signal(
            source, reference, None, self.grey, self.axes, variable, True, default
        )
        if signal.layout.is_complex != reference.layout.is_complex:
            raise InputError(
                f"{signal.name} and {reference.name} must be both complex or both real; to compare "
                "magnitudes, give the magnitudes of both"
            )
        check_same_shape(reference, signal)
        return signal

    def group_restarts(self) -> dict[int, list[Source]]:
        """Return the restarts of each parameter count, in ascending order of the counts.

        Without `params`, the keys are the entries' positions, from 1.
        """
        if self.params is None and self.validation is None:
            raise InputError("params is required unless validation is given; --help describes both")
        counts = list(range(1, len(self.files) + 1)) if self.params is None else self.params
        if len(self.files) != len(counts):
            raise InputError(
                f"files and params must have equal lengths; got {len(self.files)} entries in "
                f"files, but {len(counts)} in params"
            )
        groups: dict[int, list[Source]] = defaultdict(list)
        for source, count in zip(self.files, counts, strict=True):
            groups[count] += source if isinstance(source, list | tuple) else [source]
        if len(groups) < (2 if self.validation is None else 1) or not all(groups.values()):
            raise InputError(
                "compare needs reconstructions of at least two sizes, or one with validation=, "
                f"and a file for each; got params={self.params}"
            )
        return dict(sorted(groups.items()))

    def list_method_names(self) -> list[str]:
        """Return a name for each entry of `files` if they have no `params`, or else no names."""
        if self.params is not None:
            return []
        self.reject_keys(("arch", "d_star"), "describes a ladder of sizes, and needs params=")
        sources = [restarts[0] for restarts in self.group_restarts().values()]
        names = [get_source_name(source) for source in sources]
        if any(map(is_in_memory, sources)) or len(set(names)) < len(names):
            return [f"{name} {index}" for index, name in enumerate(names, 1)]
        return names
