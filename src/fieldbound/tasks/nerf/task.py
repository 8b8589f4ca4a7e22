"""The radiance field task: novel view synthesis from posed images."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from typing_extensions import override

from fieldbound.data.signal import Domain
from fieldbound.estimation.estimate import Estimate
from fieldbound.estimation.ladder import BoundAssumptions
from fieldbound.estimation.results import RungResult
from fieldbound.storage.rungs import RungOutputs, StoredRung
from fieldbound.tasks.base import FamilyFactory, Task, TaskInputs
from fieldbound.tasks.description import EstimateDescription, ReportDescription, ViewScores
from fieldbound.tasks.estimator import ErrorEstimator
from fieldbound.tasks.nerf.box import parse_box
from fieldbound.tasks.nerf.cameras import Cameras
from fieldbound.tasks.nerf.estimator import HeldOutViewEstimator
from fieldbound.tasks.nerf.figures import build_camera_diagrams
from fieldbound.tasks.nerf.metadata import SceneMetadata
from fieldbound.tasks.nerf.next_views import NEXT_VIEW_COUNT, find_duplicate_views
from fieldbound.tasks.nerf.options import NeRFOptions
from fieldbound.tasks.nerf.view_estimate import SceneEstimate

if TYPE_CHECKING:
    from fieldbound.models.base import ModelFamily
    from fieldbound.training.config import RunSpec, TrainingConfig
    from fieldbound.training.module import ModelBatchModule

#: Samples along the box's longest side: the paper's d* for Grid.
DOMAIN_LENGTH = 400
#: An automatic ladder stops at this many parameters for each pixel of one view.
MAX_PARAMETERS_PER_PIXEL = 2000
#: The `arch` of another program's renders.
EXTERNAL = "external"
#: Only a view of empty space is predicted above this PSNR, in dB.
EMPTY_VIEW_PSNR = 90
LIMITATIONS = (
    "A highlight or an object that no training camera saw leaves no trace in the features, so a "
    "view that has one is predicted too high.",
    "The estimate is fitted on a few views. Views that are much nearer, farther or more oblique "
    "than those are extrapolated.",
    "A test photograph's own exposure, motion blur or pose error cannot be predicted.",
)


class NeRFTask(Task):
    """The prediction is the test views, and held-out training views give its error."""

    name = "nerf"
    options_type = NeRFOptions
    summary_key = "scene"
    needs_reference_rung = False
    default_restart_count = 1
    has_views = True
    stores_compactly = True

    @classmethod
    @override
    def from_config(cls, options: NeRFOptions) -> TaskInputs:
        from fieldbound.tasks.nerf.inputs import read_scene_inputs

        return read_scene_inputs(cls.name, options)

    @cached_property
    def metadata(self) -> SceneMetadata:
        """The scene's box and split."""
        return SceneMetadata.from_json(self.manifest.task_metadata)

    @property
    @override
    def estimate_type(self) -> type[Estimate]:
        return SceneEstimate

    @property
    @override
    def has_size_ladders(self) -> bool:
        return EXTERNAL not in self.manifest.ladders

    @property
    @override
    def bound_exclusion(self) -> str | None:
        return None if self.has_size_ladders else "the theorems need a ladder of model sizes"

    @override
    def finalize_estimates(self, result: RungResult, assumptions: BoundAssumptions) -> None:
        if not self.has_size_ladders:
            result.method = self.manifest.ladders[EXTERNAL].setup["renders"]

    @override
    def get_ladder_title(self, arch: str) -> str:
        return super().get_ladder_title(arch) if self.has_size_ladders else "Your renders"

    @override
    def describe_model(self, result: RungResult) -> str:
        if self.has_size_ladders:
            return super().describe_model(result)
        return f"your model ({result.method})"

    def load_cameras(self) -> list[Cameras]:
        """Return the cameras of all training views and of the test views, in world coordinates."""
        return [Cameras.from_table(table) for table in self.load_inputs("cameras", "test_cameras")]

    @classmethod
    @override
    def create_family(
        cls, factory: FamilyFactory, domain: Domain, metadata: Mapping[str, Any]
    ) -> "ModelFamily":
        from fieldbound.models.radiance.family import RadianceFamily
        from fieldbound.models.radiance.kernels import CHANNEL_COUNT

        volume = Domain(parse_box(metadata["box"]).compute_grid_shape(DOMAIN_LENGTH), CHANNEL_COUNT)
        # A saved model is not trained, and its metadata has only the box.
        return RadianceFamily(volume, factory(volume), metadata.get("has_background", False))

    @override
    def select_automatic_sizes(self, family: Any) -> set[int]:
        sizes, (_, height, width, _) = family.base.radiance_config.sizes, self.manifest.layout.shape
        max_count = MAX_PARAMETERS_PER_PIXEL * height * width
        return {*sizes[:2], *(size for size in sizes if family.count_parameters(size) <= max_count)}

    @override
    def check_training(
        self,
        family: "ModelFamily",
        sizes: Sequence[int],
        restart_count: int,
        config: "TrainingConfig",
    ) -> None:
        from fieldbound.training.memory import check_analysis_memory

        check_analysis_memory(self.manifest.layout.sample_count, len(sizes), restart_count)

    @override
    def create_module(
        self, family: "ModelFamily", runs: Sequence["RunSpec"], config: "TrainingConfig"
    ) -> "ModelBatchModule":
        from fieldbound.tasks.nerf.coarse_grid import CoarseGrid, TrainingViews
        from fieldbound.tasks.nerf.module import RadianceModule, SceneData

        box, held_out_indices = self.metadata.box, self.metadata.held_out_indices
        images, values, occupied = self.load_inputs("photos", "scaffold", "occupied")
        cameras, test_cameras = map(box.normalize_cameras, self.load_cameras())
        all_views = TrainingViews(cameras, images, self.load_input("masks"))
        scene_data = SceneData(
            box,
            all_views.select_views(np.delete(np.arange(len(cameras)), held_out_indices)),
            CoarseGrid(values, occupied),
            cameras[held_out_indices],
            test_cameras,
        )
        return RadianceModule(family, runs, config, scene_data)

    @override
    def create_estimator(
        self, largest: RungOutputs, smaller: Sequence[StoredRung], assumptions: BoundAssumptions
    ) -> ErrorEstimator:
        return HeldOutViewEstimator(self, self.metadata, largest, smaller)

    @override
    def describe_report(self) -> ReportDescription:
        cameras, test_cameras = self.load_cameras()
        return ReportDescription(
            "the held-out views resemble the test views"
            if self.has_size_ladders
            else "the model never saw the validation views, and they resemble the test views",
            size_axis="params" if self.has_size_ladders else "ratio",
            diagrams=build_camera_diagrams(self.metadata, cameras, test_cameras),
            diagram_title="Cameras",
            diagram_caption=(
                "The rectangle is the scene's box. "
                "The large dot is the camera of the view shown above."
            ),
            limitations=list(LIMITATIONS),
            view_names=self.metadata.view_names,
        )

    @override
    def describe_estimate(self, estimate: Estimate) -> EstimateDescription:
        assert isinstance(estimate, SceneEstimate)
        names = self.metadata.view_names or [f"view {i}" for i in range(len(estimate.view_psnr))]
        finite = [psnr for psnr in estimate.view_psnr if psnr < EMPTY_VIEW_PSNR]
        sentences = []
        if finite:
            sentences.append(
                f"The mean of the views' PSNRs is estimated at {np.mean(finite):.1f} dB."
            )
        if count := len(estimate.view_psnr) - len(finite):
            sentences.append(f"Views that show nothing, and that the mean omits: {count}.")
        is_duplicate = find_duplicate_views(self.load_cameras()[1])
        if ranking := [i for i in estimate.view_ranking[:NEXT_VIEW_COUNT] if not is_duplicate[i]]:
            listed = ", ".join(f"{names[i]} ({estimate.view_psnr[i]:.1f} dB)" for i in ranking)
            sentences.append(f"The poses to photograph next are, in this order: {listed}.")
        if count := sum(estimate.view_unseen):
            sentences.append(
                f"Views whose figures extrapolate beyond what the training cameras saw: {count}."
            )
        views = ViewScores(
            estimate.view_psnr,
            estimate.view_psnr_low,
            estimate.view_psnr_high,
            estimate.view_unseen,
        )
        return EstimateDescription(sentences, views=views)
