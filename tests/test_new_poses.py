"""`estimate study= cameras=`: new poses from a finished study, and their ranking."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import fieldbound
from fieldbound.errors import InputError
from fieldbound.tasks.nerf.next_views import ViewRanker
from fieldbound.tasks.nerf.reprojection import UNSEEN_ANGLE
from fieldbound.tasks.nerf.synthetic import create_builtin_scene, create_orbit_cameras
from fieldbound.tasks.nerf.view_estimate import SceneEstimate

FORMAT_1 = Path(__file__).parent / "format_1"


def write_poses(poses):
    frames = [{"transform_matrix": pose.tolist()} for pose in poses]
    Path("poses.json").write_text(json.dumps({"frames": frames}))


@pytest.mark.usefixtures("skip_figures")
def test_released_study_scores_poses_without_intrinsics(run_command):
    shutil.copytree(FORMAT_1 / "nerf", "source")
    source = fieldbound.Study("source")
    write_poses(create_builtin_scene(8).test_cameras.poses[[5, 2, 7]])
    summary = run_command("estimate", "study=source", "cameras=poses.json", "arch=grid")
    assert [rung["size"] for rung in summary["rungs"]] == [4, 6]
    assert summary["scene"]["view_names"] == ["0", "1", "2"]
    for rung in summary["rungs"]:
        expected = source.array("prediction", "grid", rung["size"])[[5, 2, 7]]
        np.testing.assert_allclose(np.load(f"study/{rung['prediction']}"), expected, atol=1e-3)
        expected_psnr = np.array(source.rung("grid", rung["size"])["actual_view_psnr"])[[5, 2, 7]]
        assert rung["estimate"]["view_psnr"] == pytest.approx(expected_psnr, abs=1)
        assert sorted(rung["estimate"]["view_ranking"]) == [0, 1, 2]
    with pytest.raises(InputError, match="holds no model"):
        fieldbound.estimate_error(study="study", cameras="poses.json")


@pytest.mark.usefixtures("skip_figures")
def test_close_ups_are_flagged_and_empty_views_have_no_estimate():
    shutil.copytree(FORMAT_1 / "nerf", "source")
    poses = create_builtin_scene(8).test_cameras.poses[:2]
    frames = [
        {"transform_matrix": pose.tolist(), "fl_x": focal_length}
        for pose, focal_length in zip(poses, (11.2, 40), strict=True)
    ]
    Path("poses.json").write_text(json.dumps({"frames": frames}))
    keys = {"study": "source", "cameras": "poses.json", "arch": "grid"}
    assert fieldbound.estimate_error(**keys).rung()["estimate"]["view_unseen"] == [False, True]
    write_poses(poses * [1, 1, 1, 1000])
    assert "no test view shows" in fieldbound.estimate_error(**keys).rungs[0]["estimate_reason"]


@pytest.mark.usefixtures("skip_figures")
def test_repeated_pose_is_ranked_last_and_not_recommended():
    shutil.copytree(FORMAT_1 / "nerf", "source")
    write_poses(create_builtin_scene(8).test_cameras.poses[[5, 5, 2]])
    study = fieldbound.estimate_error(study="source", cameras="poses.json", arch="grid")
    estimate = study.rung()["estimate"]
    assert estimate["view_ranking"][-1] == 1
    sentences = study.load_summary().task.describe_estimate(SceneEstimate(**estimate)).sentences
    (advice,) = (sentence for sentence in sentences if "photograph next" in sentence)
    assert advice.count("dB") == 2


def test_invalid_requests_are_rejected():
    shutil.copytree(FORMAT_1 / "nerf", "source")
    poses = create_builtin_scene(8).test_cameras.poses
    write_poses(poses)
    with pytest.raises(InputError, match="must differ from study="):
        fieldbound.estimate_error(study="source", cameras="poses.json", out="./source")
    with pytest.raises(InputError, match="study of task=nerf; got task=fit"):
        fieldbound.estimate_error(study=FORMAT_1 / "fit", cameras="poses.json")
    write_poses(poses * [1, -1, -1, 1])
    with pytest.raises(InputError, match="face away"):
        fieldbound.estimate_error(study=fieldbound.Study("source"), cameras="poses.json")


def create_cameras(azimuths):
    return create_orbit_cameras(np.array(azimuths), np.zeros(len(azimuths)), (8, 8))


def test_ranking_skips_neighbors_of_picked_and_held_out_views():
    candidates = create_cameras([0, 0.02, 0.04, 2, 4])
    training, held_out = create_cameras([1, 3, 5]), create_cameras([4.01])
    ranker = ViewRanker(candidates, np.zeros((5, 4, 4, 3)), training, held_out)
    errors = np.ones((5, 8, 8, 3)) * np.reshape([3, 3.2, 3, 1, 4], (5, 1, 1, 1))
    assert ranker.rank_views(errors)[:2] == [1, 3]


def rank_with_targets(existing, candidates, targets, errors):
    """Rank cameras on a circle, given by their azimuths in degrees."""
    angles = np.abs((np.subtract.outer([*existing, *candidates], targets) + 180) % 360 - 180)
    cameras, points = create_cameras(np.radians(existing)), np.zeros((len(candidates), 4, 4, 3))
    ranker = ViewRanker(
        create_cameras(np.radians(candidates)), points, cameras[1:], cameras[:1], angles
    )
    return ranker.rank_views(np.ones((len(candidates), 8, 8, 3)) * np.c_[errors][..., None, None])


def test_ranking_prefers_the_pose_that_improves_the_target_views():
    assert rank_with_targets([0, 10], [180, 90], [80, 100], errors=[2, 1]) == [1, 0]
    assert rank_with_targets([0, 10], [180, 90], [170, 190], errors=[1, 2]) == [0, 1]


def test_ranking_prefers_an_unseen_side_if_the_target_views_are_covered():
    existing, targets = list(range(0, 90, 3)), list(range(1, 90, 21))
    assert rank_with_targets(existing, [43, 220], targets, errors=[1, 4]) == [1, 0]


def test_exchanges_replace_a_greedy_compromise():
    targets = [20, 60, 140, 220, 300]
    ranking = rank_with_targets([0, 1], [*targets, 180], targets, errors=[1] * 6)
    assert sorted(ranking[:5]) == [0, 1, 2, 3, 4]


@pytest.mark.usefixtures("skip_figures")
def test_source_study_test_poses_are_the_target_views():
    shutil.copytree(FORMAT_1 / "nerf", "source")
    pose = create_builtin_scene(8).test_cameras.poses[0]
    write_poses([pose, pose * [1, 1, 1, 1.01], np.diag([-1, -1, 1]) @ pose])
    study = fieldbound.estimate_error(study="source", cameras="poses.json", arch="grid")
    same, farther, opposite = study.load_summary().task.load_input("target_angles")[-3:]
    in_view = same < 1
    assert in_view.any()
    assert np.median(farther[in_view]) < 1
    assert opposite[in_view].min() > 60
    assert (opposite[in_view] == UNSEEN_ANGLE).mean() > 0.3  # They are occluded.
