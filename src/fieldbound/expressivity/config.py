"""The sizes of the experiments. `conf/expressivity.yaml` holds and describes the defaults."""

from dataclasses import dataclass, fields
from typing import Any

from fieldbound.errors import InputError

#: The minimum of each integer key, or of each element of a list. The default is 1.
MIN_VALUES = {"samples": 64, "seeds": 2, "resolution": 8, "midpoints": 2}


@dataclass(frozen=True)
class ExperimentConfig:
    """The validated keys under `paper`."""

    samples: int
    seeds: int
    signals: int
    bandwidths: list[int]
    steps: int
    further_signals: int
    left_pieces: list[int]
    pieces: int
    midpoints: int
    midpoint_steps: int
    variant_steps: int
    variant_batch: int
    resolution: int
    tables: list[int]

    def __post_init__(self) -> None:
        for field in fields(self):
            value, minimum = getattr(self, field.name), MIN_VALUES.get(field.name, 1)
            if field.type is int:
                expected, is_valid = "an integer", _is_integer_list([value], minimum)
            else:
                expected, is_valid = "a list of distinct integers", _is_integer_list(value, minimum)
            if not is_valid:
                raise InputError(
                    f"paper.{field.name} must be {expected} of at least {minimum}; got {value!r}"
                )
        if len(self.bandwidths) < 3:
            raise InputError(f"paper.bandwidths must have at least 3 values; got {self.bandwidths}")
        if max(self.left_pieces) >= self.pieces:
            raise InputError(
                f"each of paper.left_pieces must be less than paper.pieces={self.pieces}; "
                f"got {self.left_pieces}"
            )


def _is_integer_list(values: Any, minimum: int) -> bool:
    """Return whether `values` is a nonempty list of distinct integers of at least `minimum`."""
    return (
        isinstance(values, list)
        and all(type(value) is int and value >= minimum for value in values)
        and 0 < len(set(values)) == len(values)
    )
