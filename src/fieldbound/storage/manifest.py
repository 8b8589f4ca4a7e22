"""The contents of `study.json`: what was requested, and where its inputs are stored."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from fieldbound.config import AnalysisOptions
from fieldbound.data.signal import Layout
from fieldbound.estimation.ladder import BoundAssumptions

STUDY_FORMAT = 1


@dataclass
class RungEntry:
    """One requested size, with the seeds of its restarts."""

    size: int
    parameter_count: int
    seeds: list[int]


@dataclass
class LadderEntry:
    """One family's requested rungs."""

    #: The hash of everything that determines the fits, except their sizes and seeds.
    key: str
    #: The JSON description of the family and its training, which `key` includes.
    setup: dict[str, Any]
    assumptions: BoundAssumptions
    rungs: list[RungEntry]
    #: What an automatic ladder omitted.
    note: str | None = None

    def add_rungs(self, rungs: list[RungEntry]) -> None:
        """Merge `rungs` into the ladder, keeping it sorted by size."""
        merged = {rung.size: rung for rung in self.rungs}
        for rung in rungs:
            previous_seeds = merged[rung.size].seeds if rung.size in merged else []
            seeds = sorted({*previous_seeds, *rung.seeds})
            merged[rung.size] = RungEntry(rung.size, rung.parameter_count, seeds)
        self.rungs = [merged[size] for size in sorted(merged)]

    def to_json(self) -> dict[str, Any]:
        """Return the stored form."""
        return {
            "key": self.key,
            "setup": self.setup,
            "theory": asdict(self.assumptions),
            "rungs": [
                {"size": rung.size, "params": rung.parameter_count, "seeds": rung.seeds}
                for rung in self.rungs
            ],
            "note": self.note,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Parse the stored form."""
        rungs = [RungEntry(rung["size"], rung["params"], rung["seeds"]) for rung in stored["rungs"]]
        assumptions = BoundAssumptions(**stored["theory"])
        return cls(stored["key"], stored["setup"], assumptions, rungs, stored.get("note"))


@dataclass
class Manifest:
    """The description of a study."""

    #: The task's registered name.
    task: str
    #: The data's name, for display.
    name: str
    #: The hash of everything in the data that affects a fit.
    digest: str
    layout: Layout
    #: PSNR's default peak, in the signal's units.
    default_peak: float = 1.0
    command: str = ""
    analysis: AnalysisOptions = field(default_factory=AnalysisOptions)
    #: The file stem of each stored input array, by its role, such as `signal` or `truth`.
    inputs: dict[str, str] = field(default_factory=dict)
    ladders: dict[str, LadderEntry] = field(default_factory=dict)
    #: The stored form of the task's own metadata, which only the task interprets.
    task_metadata: dict[str, Any] = field(default_factory=dict)
    #: How many samples no error counts, because the signal is unknown there.
    unmeasured_count: int = 0
    #: Sentences on the inputs, for the answer.
    notes: list[str] = field(default_factory=list)

    @property
    def sample_count(self) -> int:
        """The number of samples that errors are summed over."""
        return self.layout.sample_count - self.unmeasured_count

    @property
    def peak(self) -> float:
        """The user's `peak`, or else the default, in the signal's units.

        An image file's values are divided by its full scale. The user's value may be in either
        unit, and is read in the one that lies nearer to the default.
        """
        if (requested := self.analysis.peak) is None:
            return self.default_peak
        candidates = (requested, requested / self.layout.full_scale)
        return min(candidates, key=lambda peak: abs(math.log(peak / self.default_peak)))

    @property
    def stored_metadata(self) -> dict[str, Any]:
        """The task's metadata with the fields that all tasks share, as `study.json` holds it."""
        shared = {"unmeasured": self.unmeasured_count, "notes": self.notes}
        return self.task_metadata | {key: value for key, value in shared.items() if value}

    def to_json(self) -> dict[str, Any]:
        """Return the stored form."""
        return {
            "format": STUDY_FORMAT,
            "task": self.task,
            "name": self.name,
            "digest": self.digest,
            "layout": asdict(self.layout),
            "peak": self.default_peak,
            "command": self.command,
            "analysis": self.analysis.model_dump(),
            "inputs": self.inputs,
            "ladders": {arch: ladder.to_json() for arch, ladder in self.ladders.items()},
            "facts": self.stored_metadata,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Parse the stored form."""
        metadata = dict(stored.get("facts", {}))
        unmeasured_count, notes = metadata.pop("unmeasured", 0), metadata.pop("notes", [])
        return cls(
            task=stored["task"],
            name=stored["name"],
            digest=stored["digest"],
            layout=Layout.from_json(stored["layout"]),
            default_peak=stored["peak"],
            command=stored["command"],
            analysis=AnalysisOptions(**stored["analysis"]),
            inputs=stored["inputs"],
            ladders={arch: LadderEntry.from_json(item) for arch, item in stored["ladders"].items()},
            task_metadata=metadata,
            unmeasured_count=unmeasured_count,
            notes=notes,
        )
