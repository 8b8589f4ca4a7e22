"""Next-best-view selection: the order in which to photograph candidate poses.

A candidate's score has two terms. The first is its own expected error, which is taken to grow
linearly with the angle, at each point that it shows, to the nearest camera. The second is how much
its photograph would reduce the error of the target views, which are the views to be rendered.
Selection is greedy, given the photographs that exist and the candidates already selected, and an
exchange algorithm then improves the first few as a batch. Repeated poses come last.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.spatial import KDTree

from fieldbound.tasks.nerf.cameras import Cameras, compute_angles
from fieldbound.tasks.nerf.rendered_views import MAX_ANGLE

#: The points are subsampled so that the number of candidate-point pairs stays below this.
MAX_PAIR_COUNT = 2**24
#: The error at an angle of zero equals its growth over this many degrees.
ANGLE_OFFSET = 1.0
#: A camera adds (1 + angle / scale) ** -4 to the information about a target point that it sees, and
#: the point's squared error is the inverse square root of the sum. This is the scale in degrees.
INFORMATION_ANGLE = 20.0
#: The weight of a candidate's own error, relative to that of the target views, both in dB.
OWN_ERROR_WEIGHT = 0.03
#: The first this many candidates are selected as a batch, in this many passes of exchanges.
NEXT_VIEW_COUNT, EXCHANGE_PASS_COUNT = 5, 2
#: The target views affect only this many selections, so their cost is linear in the candidates.
MAX_TARGETED_COUNT = 32
#: Cameras are equal if no entry of their poses and intrinsics differs by more than this fraction
#: of the largest entry of its kind.
DUPLICATE_TOLERANCE = 1e-5


def find_duplicate_views(cameras: Cameras) -> np.ndarray:
    """Return the (views,) mask of the cameras that equal an earlier one."""
    parts = (cameras.poses[:, :, :3].reshape(-1, 9), cameras.positions, cameras.intrinsics)
    rows = np.hstack([part / (np.abs(part).max() or 1) for part in parts])
    neighbors = KDTree(rows).query_ball_point(rows, DUPLICATE_TOLERANCE, p=np.inf)
    return np.array([min(indices) < view for view, indices in enumerate(neighbors)])


def _reduce_image(image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    resized = Image.fromarray(image.astype(np.float32)).resize(shape[::-1], Image.Resampling.BOX)
    return np.asarray(resized)


class _Coverage(NamedTuple):
    """What a set of photographs sees."""

    #: The angle in degrees to the nearest camera, at each of the candidates' sampled points.
    angles: np.ndarray
    #: The information about each target point.
    information: np.ndarray


@dataclass(frozen=True)
class ViewRanker:
    """The geometry of candidate views, which is the same for every model of a scene."""

    candidates: Cameras
    #: (views, rows, columns, 3) world points on a coarse grid of each candidate's pixels.
    points: np.ndarray
    #: The cameras that the model was trained on, and those of its other photographs.
    training: Cameras
    held_out: Cameras
    #: (photographs + candidates, points) degrees, from `Reprojector.compute_target_angles`. None if
    #: the candidates are the only views of interest.
    target_angles: np.ndarray | None = None

    def _sample_points(self, error_maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each view's squared error, and (views, n, 3) points with equal parts of it."""
        view_count, shape = len(self.candidates), (self.points.shape[1], self.points.shape[2])
        camera_count = view_count + len(self.training) + len(self.held_out)
        sample_count = int(np.clip(MAX_PAIR_COUNT // (view_count * camera_count), 8, 128))
        errors, samples = np.empty(view_count), []
        for view, error_map in enumerate(error_maps):
            totals = _reduce_image(np.square(error_map).sum(-1), shape).cumsum(dtype=float)
            errors[view] = totals[-1]
            quantiles = (np.arange(sample_count) + 0.5) / sample_count * totals[-1]
            samples.append(self.points[view].reshape(-1, 3)[np.searchsorted(totals, quantiles)])
        return errors, np.array(samples)

    def rank_views(self, error_maps: np.ndarray) -> list[int]:
        """Return the candidates' indices, given their (views, height, width, 3) expected errors."""
        errors, samples = self._sample_points(error_maps)
        view_count, sample_count, _ = samples.shape
        points, origins = samples.reshape(-1, 3), self.candidates.positions.repeat(sample_count, 0)
        target_angles = self.target_angles
        if target_angles is None:  # The target term is then equal for all candidates.
            target_angles = np.zeros((1 + view_count, 1))
        information = (1 + target_angles.astype(np.float32) / INFORMATION_ANGLE) ** -4
        existing_information, added_information = np.split(information, [-view_count])
        is_duplicate = find_duplicate_views(self.candidates)

        def add_cameras(angles: np.ndarray, cameras: Cameras) -> np.ndarray:
            for view, position in enumerate(cameras.positions):
                in_view = cameras.project_points(view, points)[1]
                degrees = np.where(in_view, compute_angles(points, origins, position), MAX_ANGLE)
                angles = np.minimum(angles, degrees)
            return angles

        def add_candidates(coverage: _Coverage, views: list[int]) -> _Coverage:
            return _Coverage(
                add_cameras(coverage.angles, self.candidates[views]),
                coverage.information + added_information[views].sum(0),
            )

        def select_view(coverage: _Coverage, selected: list[int], options: list[int]) -> int:
            factors = (coverage.angles + ANGLE_OFFSET) / (initial + ANGLE_OFFSET)
            own_errors = errors * factors.reshape(view_count, -1).mean(1)
            scores = OWN_ERROR_WEIGHT * np.log(own_errors + 1e-30)
            if len(selected) < MAX_TARGETED_COUNT:
                scores -= np.log(((coverage.information + added_information) ** -0.5).mean(1))
            remaining = np.setdiff1d(options, selected)
            return int(remaining[scores[remaining].argmax()])

        def extend_ranking(ranking: list[int], options: list[int], count: int) -> list[int]:
            coverage = add_candidates(existing, ranking)
            while len(ranking) < count:
                ranking = [*ranking, select_view(coverage, ranking, options)]
                coverage = add_candidates(coverage, ranking[-1:])
            return ranking

        initial = add_cameras(np.full(len(points), MAX_ANGLE), self.training)
        existing = _Coverage(add_cameras(initial, self.held_out), existing_information.sum(0))
        distinct = np.flatnonzero(~is_duplicate).tolist()
        batch = extend_ranking([], distinct, min(NEXT_VIEW_COUNT, len(distinct)))
        for _ in range(EXCHANGE_PASS_COUNT * len(batch)):
            batch = extend_ranking(batch[1:], distinct, len(batch))
        ranking = extend_ranking(extend_ranking([], batch, len(batch)), distinct, len(distinct))
        return ranking + np.flatnonzero(is_duplicate).tolist()
