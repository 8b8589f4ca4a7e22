"""Typed results of the experiments. The field names are the keys of `expressivity.json`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from fieldbound.expressivity.collisions import LevelCollisions
from fieldbound.expressivity.domain_map import DomainMap

Record = TypeVar("Record")
Key = TypeVar("Key")


@dataclass(frozen=True)
class BandwidthRecord(DomainMap):
    """One fit of Figures 4 and 8, with its domain map. Every `error` here is relative L2."""

    #: A key of `experiments.MODELS`.
    model: str
    #: The index of the Fourier signal.
    signal: int
    bandwidth: int
    seed: int
    error: float
    #: The number of local extrema of the signal.
    signal_turns: int
    table_rows: int
    #: The flip count over all table rows, including the untrained ones.
    table_flips: int
    #: The number of segments that contain fewer than two samples.
    unseen: int


@dataclass(frozen=True)
class IndependentRecord:
    """One fit that shares neither its signal nor its seed with another."""

    signal: int
    bandwidth: int
    error: float
    flips: int


@dataclass(frozen=True)
class MidpointRecord:
    """One fit of Figure 6, whose grid is frozen at (0, `midpoint`, 1)."""

    #: The fraction of the signal's linear pieces that lie in its left half.
    left_share: float
    midpoint: float
    seed: int
    error: float
    segments: int


@dataclass(frozen=True)
class PlaneRecord:
    """One fit of Figure 2a: a 2-D grid with two features."""

    seed: int
    error: float
    #: The fraction of cells with each orientation, as trained and with permuted vertex values.
    shares: dict[str, float]
    shuffled: dict[str, float]
    #: (rows, columns, 2) vertex values.
    values: list[list[list[float]]]


@dataclass(frozen=True)
class VariantRecord:
    """One fit of a 1-D signal with a given number of levels, features and table rows."""

    variant: str
    levels: int
    features: int
    #: None if no level is hashed.
    table_rows: int | None
    seed: int
    error: float
    segments: int
    collisions: list[LevelCollisions]
    #: Fractions in [0, 1]; see the modules `collisions` and `overlap`.
    colliding: float
    retraced: float
    nearly_retraced: float
    #: (count, 2) vertices and self-intersections of the feature path; None unless it is 2-D.
    path: list[list[float]] | None
    crossings: list[list[float]] | None


@dataclass(frozen=True)
class ExperimentResults:
    """The records of every experiment."""

    bandwidth: list[BandwidthRecord]
    midpoint: list[MidpointRecord]
    plane: list[PlaneRecord]
    variants: list[VariantRecord]
    independent: list[IndependentRecord]

    def select_variants(self, level_count: int, feature_count: int) -> list[VariantRecord]:
        """Return the variant records with the given numbers of levels and features."""
        return [r for r in self.variants if (r.levels, r.features) == (level_count, feature_count)]


def group_by(records: Iterable[Record], key: Callable[[Record], Key]) -> dict[Key, list[Record]]:
    """Group `records` by `key`, in order of first occurrence."""
    groups: dict[Key, list[Record]] = {}
    for record in records:
        groups.setdefault(key(record), []).append(record)
    return groups
