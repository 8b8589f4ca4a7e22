"""The stored fits of a ladder, grouped by rung."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from fieldbound.storage.directory import StudyDirectory
from fieldbound.storage.fits import PREDICTION, FitRecord, StoredFit
from fieldbound.storage.manifest import LadderEntry, RungEntry


@dataclass(frozen=True)
class StoredRung:
    """The restarts of one size that the store holds."""

    entry: RungEntry
    #: The restarts that have a prediction, in the order of their seeds.
    finished: list[tuple[StoredFit, FitRecord]]
    failures: list[FitRecord]

    @property
    def status(self) -> Literal["done", "stopped", "failed", "missing"]:
        """The rung's status, as `summary.json` reports it."""
        if any(record.stopped_early for _, record in self.finished):
            return "stopped"
        if self.finished:
            return "done"
        return "failed" if self.failures else "missing"

    @property
    def missing_count(self) -> int:
        """The number of requested restarts that the store lacks."""
        return len(self.entry.seeds) - len(self.finished) - len(self.failures)

    @property
    def best_index(self) -> int:
        """The index of the restart with the lowest training loss, or 0 if none is known."""
        return int(np.argmin([record.residual or 0 for _, record in self.finished]))

    @property
    def best_record(self) -> FitRecord:
        """The record of the restart with the lowest training loss."""
        return self.finished[self.best_index][1]

    @property
    def residual(self) -> float | None:
        """The best restart's l2 distance to its training target."""
        return self.best_record.residual if self.finished else None

    def load_array(self, name: str = PREDICTION) -> np.ndarray:
        """Return one of the best restart's arrays."""
        return self.finished[self.best_index][0].load_array(name)


def read_rungs(directory: StudyDirectory, ladder: LadderEntry) -> list[StoredRung]:
    """Return every requested rung, smallest first, without reading any array."""
    rungs = []
    for entry in ladder.rungs:
        fits = [directory.get_fit(ladder.key, entry.size, seed) for seed in entry.seeds]
        stored = [(fit, record) for fit in fits if (record := fit.read_record()) is not None]
        finished = [(fit, record) for fit, record in stored if record.failure is None]
        rungs.append(StoredRung(entry, finished, [r for _, r in stored if r.failure]))
    return rungs


@dataclass(frozen=True)
class RungOutputs:
    """The (*lattice, channels) predictions of a finished rung, loaded on first use."""

    stored: StoredRung
    #: Whether it is the largest finished rung of its ladder.
    is_largest: bool = False

    @cached_property
    def restarts(self) -> list[np.ndarray]:
        """Every restart's prediction."""
        return [fit.load_array() for fit, _ in self.stored.finished]

    @property
    def prediction(self) -> np.ndarray:
        """The best restart's prediction."""
        return self.restarts[self.stored.best_index]
