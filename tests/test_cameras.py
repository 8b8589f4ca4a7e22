"""Camera models, and the poses and images that a scene is read with."""

from pathlib import Path

import numpy as np
import pytest
from scenes import SCENE, write_frames

from fieldbound.tasks.nerf.cameras import Cameras
from fieldbound.tasks.nerf.readers.scene import composite_alpha, load_scene


def test_projection_inverts_ray_generation_with_distortion():
    intrinsics = np.array([[40, 42, 14, 21, 0.1, -0.08, 0.01, 0.002, -0.001]])
    cameras = Cameras(SCENE.cameras.poses[:1], intrinsics, (40, 30))
    origins, directions = cameras.generate_view_rays(0)
    coordinates, in_view = cameras.project_points(0, origins + 2 * directions)
    assert in_view.all()
    np.testing.assert_allclose(coordinates, np.indices((40, 30)).reshape(2, -1), atol=1e-3)


def test_camera_looks_down_minus_z_with_y_up():
    cameras = Cameras(np.eye(4)[None, :3], np.array([[1, 1, 1, 1, 0, 0, 0, 0, 0.0]]), (2, 2))
    top_left_direction = cameras.generate_view_rays(0)[1][0]
    assert np.sign(top_left_direction).tolist() == [-1, 1, -1]


def test_alpha_is_straight_and_applied_once():
    assert composite_alpha(np.array([255, 0, 102, 51], np.uint8)) == pytest.approx([1, 0.8, 0.88])


def test_default_split_tests_every_eighth_frame():
    write_frames("", SCENE.cameras, SCENE.images)
    scene = load_scene("scene")
    np.testing.assert_allclose(
        scene.test_cameras.to_table(), SCENE.cameras[::8].to_table(), atol=1e-12
    )
    np.testing.assert_array_equal(scene.test_images, SCENE.images[::8])
    assert len(scene.cameras) == 52
    assert load_scene("scene", 16).cameras.intrinsics[0, :4].tolist() == pytest.approx(
        [22.4, 22.4, 8, 8]
    )


def test_opencv_poses_are_rejected_unless_convention_is_set(run_invalid_command):
    write_frames("", SCENE.cameras, SCENE.images, flip=(1, -1, -1, 1))
    assert "convention=opencv" in run_invalid_command("train", "task=nerf", "data=scene")
    np.testing.assert_allclose(
        load_scene("scene", None, "opencv").test_cameras.poses, SCENE.cameras.poses[::8], atol=1e-12
    )


def test_error_names_missing_image(run_invalid_command):
    write_frames("", SCENE.cameras, SCENE.images)
    Path("scene/images/5.png").unlink()
    assert "images/5" in run_invalid_command("train", "task=nerf", "data=scene")


def test_real_scenes_load(real_data):
    lego, fox = (load_scene(real_data / "scenes" / name) for name in ("lego", "fox"))
    assert lego.cameras.intrinsics[0, 0] == pytest.approx(277.78, abs=0.01)
    assert (lego.images.shape, len(lego.test_cameras)) == ((100, 200, 200, 4), 25)
    assert fox.cameras.shape == (240, 135)
    assert fox.cameras.intrinsics[0, 4] == pytest.approx(0.0578421)
    assert np.linalg.norm(lego.cameras.compute_look_at_point()) < 0.01


def test_test_cameras_that_face_away_are_rejected(run_invalid_command):
    write_frames("_train", SCENE.cameras, SCENE.images)
    write_frames("_test", SCENE.test_cameras, flip=(1, -1, -1, 1))
    assert "test cameras face away" in run_invalid_command("train", "task=nerf", "data=scene")
