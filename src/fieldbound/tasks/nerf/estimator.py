"""The error estimator of a ladder of radiance fields."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fieldbound.estimation.estimate import Estimate
from fieldbound.estimation.ladder import Unavailable
from fieldbound.storage.fits import VALIDATION_PREDICTION
from fieldbound.storage.rungs import RungOutputs, StoredRung
from fieldbound.tasks.base import Task
from fieldbound.tasks.estimator import ErrorMaps
from fieldbound.tasks.nerf.cameras import Cameras, compute_magnifications
from fieldbound.tasks.nerf.metadata import SceneMetadata
from fieldbound.tasks.nerf.next_views import ViewRanker
from fieldbound.tasks.nerf.rendered_views import RenderedViews
from fieldbound.tasks.nerf.view_estimate import SceneEstimator

#: A view extrapolates if it shows the scene this much larger than any training view does.
MAX_MAGNIFICATION = 1.5


class HeldOutViewEstimator:
    """Fits a regression on each rung's held-out views, and applies it to its test views."""

    def __init__(
        self,
        task: Task,
        metadata: SceneMetadata,
        largest: RungOutputs,
        smaller: Sequence[StoredRung],
    ) -> None:
        self.manifest, self.metadata = task.manifest, metadata
        self.largest, self.is_trained = largest, task.has_size_ladders
        self.second_largest = RungOutputs(smaller[-1]) if smaller else largest
        self.held_out_images, self.held_out_reprojection, self.test_reprojection = task.load_inputs(
            "held_out", "held_out_witness", "test_witness"
        )
        masks, measured = task.load_input("masks"), task.load_input("measured")
        self.held_out_masks = None if masks is None else masks[metadata.held_out_indices]
        shape = task.manifest.layout.shape
        self.test_masks = None if measured is None else measured.reshape(shape)[..., 0]
        self.ranker, self.is_magnified = None, np.zeros(shape[0], bool)
        if (points := task.load_input("test_points")) is not None:  # Release 0.1 stored none.
            tables = task.load_inputs("cameras", "test_cameras")
            cameras, test_cameras = map(Cameras.from_table, tables)
            indices = metadata.held_out_indices
            training = cameras[np.delete(np.arange(len(cameras)), indices)]
            target_angles = task.load_input("target_angles")
            self.ranker = ViewRanker(
                test_cameras, points, training, cameras[indices], target_angles
            )
            sampled = points[:, 1::4, 1::4].reshape(len(points), -1, 3)
            self.is_magnified = (
                compute_magnifications(test_cameras, sampled, training) > MAX_MAGNIFICATION
            )
        #: The regression yields an estimate together with its maps, which are requested later.
        self.pending_maps: dict[int, ErrorMaps] = {}

    def estimate_error(
        self, rung: RungOutputs, level: float, region: np.ndarray | None = None
    ) -> Estimate | Unavailable:
        """Return the l2 error over the test views, with each view's PSNR."""
        if region is not None:
            return Unavailable("a radiance field has no estimate for a region")
        shape = self.manifest.layout.shape
        reference = self.second_largest if rung.is_largest else self.largest
        held_out = RenderedViews(
            rung.stored.load_array(VALIDATION_PREDICTION),
            reference.stored.load_array(VALIDATION_PREDICTION),
            self.held_out_reprojection,
            self.held_out_masks,
        )
        if not held_out.opaque.any():
            return Unavailable("the held-out views show nothing that was reconstructed")
        test = RenderedViews(
            rung.prediction.reshape(shape),
            reference.prediction.reshape(shape),
            self.test_reprojection,
            self.test_masks,
        )
        if not test.opaque.any():
            return Unavailable(
                "no test view shows the scene; their poses must be in the training poses' "
                "coordinates and units"
            )
        regression = SceneEstimator(
            held_out,
            self.held_out_images,
            self.metadata.has_background,
            self.manifest.peak,
            self.is_trained,
        )
        estimate, *maps = regression.estimate_error(test, level, self.is_magnified)
        lattice_maps = (values.reshape(rung.prediction.shape) for values in maps)
        self.pending_maps[rung.stored.entry.size] = ErrorMaps(*lattice_maps)
        if self.ranker is None:
            return estimate
        return replace(estimate, view_ranking=self.ranker.rank_views(maps[0]))

    def compute_error_maps(self, rung: RungOutputs, estimate: Estimate) -> ErrorMaps:
        """Return the maps that `estimate_error` computed for this rung."""
        return self.pending_maps.pop(rung.stored.entry.size)
