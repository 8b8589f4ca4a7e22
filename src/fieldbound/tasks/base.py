"""The interface of a task.

`TaskInputs` holds a user's data until it is stored. `Task` works from the stored study alone, so
a job on another machine and a later `fieldbound report` need nothing else. A task's module must
import torch only inside the methods that train, because reports do not load it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fieldbound.config import Options, load_calibration
from fieldbound.data.signal import Domain, Signal
from fieldbound.estimation.estimate import Estimate
from fieldbound.estimation.ladder import BoundAssumptions, Unavailable
from fieldbound.estimation.results import RungResult
from fieldbound.evaluation.truth import GroundTruth
from fieldbound.models.registry import get_family_title
from fieldbound.storage.directory import StudyDirectory
from fieldbound.storage.manifest import Manifest
from fieldbound.storage.rungs import RungOutputs, StoredRung
from fieldbound.tasks.description import EstimateDescription, ReportDescription
from fieldbound.tasks.estimator import ErrorEstimator, LadderEstimator, UnavailableEstimator
from fieldbound.tasks.fingerprint import hash_module_source

if TYPE_CHECKING:
    from fieldbound.models.base import ModelFamily
    from fieldbound.training.config import RunSpec, TrainingConfig
    from fieldbound.training.module import ModelBatchModule

FamilyFactory = Callable[[Domain], "ModelFamily"]

#: The minimum number of rungs in an automatic ladder.
MIN_AUTOMATIC_RUNGS = 3


def format_parameter_count(count: int) -> str:
    """Return the count with its noun, such as "1 parameter" or "4,096 parameters"."""
    return "1 parameter" if count == 1 else f"{count:,} parameters"


@dataclass
class TaskInputs(ABC):
    """A user's data, read and validated but not yet stored."""

    #: The study's description, as far as it is known without any expensive computation.
    manifest: Manifest

    @abstractmethod
    def prepare_inputs(self, directory: StudyDirectory) -> None:
        """Store the arrays that training and analysis read, and complete `manifest`."""

    def list_source_names(self) -> list[str]:
        """Return the names of stored data that these inputs extend rather than replace."""
        return []


@dataclass(frozen=True)
class Task(ABC):
    """What a study's models are fitted to, and how their error is estimated and reported."""

    directory: StudyDirectory
    manifest: Manifest
    #: The task's keys while models are trained, and None in a later report.
    options: Any = None

    #: The name in `study.json`.
    name: ClassVar[str]
    #: The task's own keys.
    options_type: ClassVar[type[Options]]
    #: The key under which `summary.json` holds the task's metadata, if it does.
    summary_key: ClassVar[str | None] = None
    #: The automatic ladder in parameters per sample, and whether a larger rung is added to it.
    default_ratios: ClassVar[tuple[float, ...]] = (0.05, 0.1, 0.2, 0.3, 0.4)
    needs_reference_rung: ClassVar[bool] = True
    default_restart_count: ClassVar[int] = 3
    #: Whether a search for `target_psnr` may try every size, or only the automatic ladder's.
    searches_all_sizes: ClassVar[bool] = False
    #: Whether the prediction's first axis lists separate images.
    has_views: ClassVar[bool] = False
    #: Whether PSNR's default peak is the reconstruction's largest magnitude instead of its range.
    uses_magnitude_peak: ClassVar[bool] = False
    #: Whether each rung's arrays are also written as NIfTI.
    exports_nifti: ClassVar[bool] = False
    #: Whether fits are stored compressed and maps as float16, which suits values in [0, 1].
    stores_compactly: ClassVar[bool] = False
    #: The hash of each module outside fieldbound that defines the class or one of its bases.
    source_hashes: ClassVar[tuple[str | None, ...]] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # The source is read now, because a later edit of the file does not change the class.
        if not cls.__module__.startswith("fieldbound."):
            cls.source_hashes = (*cls.source_hashes, hash_module_source(cls.__module__))

    @classmethod
    @abstractmethod
    def from_config(cls, options: Any) -> TaskInputs:
        """Read and validate the inputs that an `options_type` names. Write nothing."""

    @abstractmethod
    def create_module(
        self, family: "ModelFamily", runs: Sequence["RunSpec"], config: "TrainingConfig"
    ) -> "ModelBatchModule":
        """Return the LightningModule that trains one model of `family` for each of `runs`."""

    @abstractmethod
    def describe_report(self) -> ReportDescription:
        """Return what the report shows of this task."""

    def create_estimator(
        self, largest: RungOutputs, smaller: Sequence[StoredRung], assumptions: BoundAssumptions
    ) -> ErrorEstimator:
        """Return the estimator for a ladder of finished rungs, `smaller` in ascending order."""
        if not self.has_exact_residual:
            # The ladder converges to the training target, whose own error it cannot detect.
            return UnavailableEstimator(
                Unavailable(f"the task {self.name} does not define create_estimator")
            )
        contents, name = self.manifest.analysis.calibration, assumptions.family
        ladder = self.manifest.ladders.get(name or "")
        is_user_module = ladder is not None and ladder.setup.get("fingerprint") is not None
        if is_user_module and (contents is None or name not in contents["families"]):
            # It may have the name of a built-in family, whose calibration does not apply to it.
            assumptions = replace(assumptions, family=None)
        calibration = load_calibration(contents)
        return LadderEstimator(
            largest, smaller, assumptions, calibration, self.load_input("measured")
        )

    @property
    def estimate_type(self) -> type[Estimate]:
        """The class of the estimates that `create_estimator`'s result returns."""
        return Estimate

    @property
    def has_exact_residual(self) -> bool:
        """Whether a fit's training residual is its true error."""
        return False

    @property
    def has_size_ladders(self) -> bool:
        """Whether a ladder's rungs are sizes of one model, rather than unrelated methods."""
        return True

    @property
    def scores_views(self) -> bool:
        """Whether each index of the prediction's first axis gets a true error of its own."""
        return self.has_views

    @property
    def bound_exclusion(self) -> str | None:
        """The reason why the theorems do not apply to this study, or None if they do."""
        if self.has_exact_residual:
            return None
        return "the theorems need models that are fitted to the signal itself"

    @classmethod
    def create_family(
        cls, factory: FamilyFactory, domain: Domain, metadata: Mapping[str, Any]
    ) -> "ModelFamily":
        """Return the family for a prediction on `domain`, given the task's stored metadata."""
        return factory(domain)

    def select_automatic_sizes(self, family: "ModelFamily") -> set[int]:
        """Return the sizes of the automatic ladder, without its reference rung."""
        sizes = {self.find_size_for_ratio(family, ratio) for ratio in self.default_ratios}
        # On a tiny signal, the smallest model already exceeds every ratio.
        for _ in range(MIN_AUTOMATIC_RUNGS - len(sizes)):
            sizes.add(family.find_reference_size(max(sizes)))
        return sizes

    def find_size_for_ratio(self, family: "ModelFamily", ratio: float) -> int:
        """Return the size nearest to `ratio` parameters per sample, complex or real."""
        return family.find_size_for_ratio(ratio / 2 if self.manifest.layout.is_complex else ratio)

    def check_training(
        self,
        family: "ModelFamily",
        sizes: Sequence[int],
        restart_count: int,
        config: "TrainingConfig",
    ) -> None:
        """Raise `InputError` if the ladder cannot be trained, for example for lack of memory."""
        from fieldbound.training.memory import check_ladder_memory

        check_ladder_memory(family, sizes, restart_count)

    def create_truth(self, values: np.ndarray) -> GroundTruth:
        """Return the comparison with (..., channels) values of the stored ground truth."""
        return GroundTruth(values)

    def finalize_estimates(self, result: RungResult, assumptions: BoundAssumptions) -> None:  # noqa: B027
        """Change a rung's estimates before its maps are computed. The default changes nothing."""

    def get_summary_fields(self) -> dict[str, Any]:
        """Return the task's own top-level fields of `summary.json`."""
        return {} if self.summary_key is None else {self.summary_key: self.manifest.stored_metadata}

    def describe_estimate(self, estimate: Estimate) -> EstimateDescription:
        """Return what the report shows of one estimate of `estimate_type`."""
        return EstimateDescription()

    def describe_true_errors(self, result: RungResult) -> list[str]:
        """Return the answer's sentences on a rung's true errors, besides its PSNR."""
        return []

    def get_ladder_title(self, arch: str) -> str:
        """Return the display name of a ladder."""
        return get_family_title(arch)

    def describe_model(self, result: RungResult) -> str:
        """Return the noun phrase for a rung's model."""
        title = self.get_ladder_title(result.arch)
        return f"{title} at size {result.size} ({format_parameter_count(result.params)})"

    def load_input(self, role: str) -> np.ndarray | None:
        """Return the stored input array in `role`, or None if the study has none."""
        return self.directory.load_optional_input(self.manifest, role)

    def load_inputs(self, *roles: str) -> list[np.ndarray]:
        """Return stored input arrays that the study must have."""
        return self.directory.load_inputs(self.manifest, *roles)

    def load_anatomy(self) -> np.ndarray | None:
        """Return the (*lattice, channels) mask over which NRMSE is taken, if the task has one."""
        return None

    def load_target(self) -> Signal:
        """Return the stored signal that fields are fitted to."""
        (values,) = self.load_inputs("signal")
        return Signal(self.manifest.name, values, self.manifest.layout, self.load_input("measured"))
