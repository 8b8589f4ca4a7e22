"""The ladders that an experiment of the paper fits."""

from collections.abc import Sequence
from dataclasses import dataclass

from fieldbound.errors import InputError
from fieldbound.estimation.results import RungResult
from fieldbound.tasks.base import Task


@dataclass(frozen=True)
class FittedLadder:
    """One family's analyzed ladder on one signal."""

    task: Task
    arch: str
    results: list[RungResult]
    #: The two sizes that a heatmap compares.
    size_pair: Sequence[int]
    #: Whether the ladder omits some of the paper's sizes.
    is_thinned: bool

    @property
    def title(self) -> str:
        """The family's display name."""
        return self.task.get_ladder_title(self.arch)

    @property
    def size_axis(self) -> str:
        """The field of a rung that measures its size."""
        return self.task.describe_report().size_axis

    @property
    def paper_constant(self) -> float:
        """The constant c of the paper's estimate."""
        constant = self.task.manifest.ladders[self.arch].assumptions.paper_constant
        if constant is None:
            raise InputError(f"the paper gives no constant c for arch={self.arch}")
        return constant


@dataclass(frozen=True)
class FittedSignal:
    """The ladders of one signal."""

    title: str
    ladders: list[FittedLadder]
