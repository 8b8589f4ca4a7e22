"""COLMAP models, LLFF's poses_bounds.npy, and the box of a forward-facing capture."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pycolmap
import pytest
from PIL import Image
from scenes import SCENE, write_frames
from scipy.spatial.transform import Rotation

from fieldbound.errors import InputError
from fieldbound.tasks.nerf.box import compute_frustum_box, parse_box
from fieldbound.tasks.nerf.readers.scene import load_scene

CAMERAS, IMAGES = SCENE.cameras[:18], SCENE.images[:18]
POINTS = np.random.default_rng(0).uniform(-0.5, 0.5, (40, 3))
OPENCV_CAMERA = "OPENCV 64 64 90 88 31 33 0.05 -0.02 0.003 0.004"


def write_images(directory, length=32, name="IMG_{:02}.png"):
    Path("scene", directory).mkdir(parents=True)
    for view, image in enumerate(IMAGES):
        resized = Image.fromarray(image).resize((length, length))
        resized.save(Path("scene", directory, name.format(view)))


def write_colmap_model(camera=OPENCV_CAMERA, is_binary=False):
    """Write the text format from its specification, with image ids in reverse order of names."""
    directory, lines = Path("scene/sparse/0"), []
    directory.mkdir(parents=True)
    for view, pose in enumerate(CAMERAS.poses):
        rotation = (pose[:, :3] * [1, -1, -1]).T
        x, y, z, w = Rotation.from_matrix(rotation).as_quat()
        values = " ".join(map(str, [w, x, y, z, *(-rotation @ pose[:, 3])]))
        lines.append(f"{100 - view} {values} 1 IMG_{view:02}.JPG\n\n")
    (directory / "cameras.txt").write_text(f"1 {camera}\n")
    (directory / "images.txt").write_text("".join(lines))
    rows = (f"{index + 1} {x} {y} {z} 0 0 0 0\n" for index, (x, y, z) in enumerate(POINTS))
    (directory / "points3D.txt").write_text("".join(rows))
    if is_binary:
        pycolmap.Reconstruction(directory).write_binary(directory)
        for path in directory.glob("*.txt"):
            path.unlink()


def write_llff_poses():
    right, up, back, position = np.moveaxis(CAMERAS.poses, 2, 0)
    sizes = np.tile([128, 128, 4 * CAMERAS.intrinsics[0, 0]], (len(CAMERAS), 1))
    matrices = np.stack([-up, right, back, position, sizes], axis=2).reshape(-1, 15)
    np.save("scene/poses_bounds.npy", np.hstack([matrices, np.tile([2, 5], (len(CAMERAS), 1))]))


@pytest.mark.parametrize("is_binary", [False, True])
def test_colmap_cameras_project_as_pycolmap_does(is_binary):
    write_colmap_model(is_binary=is_binary)
    write_images("images_2")
    scene = load_scene("scene", convention="opencv")
    np.testing.assert_array_equal(scene.test_images, IMAGES[::8])
    image = pycolmap.Reconstruction("scene/sparse/0").find_image_with_name("IMG_08.JPG")
    expected = np.array([image.project_point(point) for point in POINTS])
    coordinates, _ = scene.test_cameras.project_points(1, POINTS)
    np.testing.assert_allclose(2 * (coordinates[::-1].T + 0.5), expected, atol=1e-3)
    assert 2.5 < scene.depth_ranges.min() < scene.depth_ranges.max() < 4.5
    assert load_scene("scene/sparse/0").name == "scene"


@pytest.mark.parametrize(
    "camera",
    ["SIMPLE_RADIAL_FISHEYE 64 64 90 32 32 0", "FULL_OPENCV 64 64 90 90 32 32 0 0 0 0 0 1 0 0"],
)
def test_unsupported_colmap_camera_is_named(camera):
    write_colmap_model(camera)
    write_images("images")
    with pytest.raises(InputError, match=f"got {camera.split()[0]}.*image_undistorter"):
        load_scene("scene")


def test_renamed_reduced_images_are_matched_in_order():
    write_colmap_model()
    write_images("images", 64)
    write_images("images_2", name="image{:03}.png")
    assert load_scene("scene").cameras.shape == (64, 64)
    for scene in (load_scene("scene", images="images_2"), load_scene("scene", resolution=32)):
        np.testing.assert_array_equal(scene.test_images, IMAGES[::8])
    with pytest.raises(InputError, match="no directory images_8"):
        load_scene("scene", images="images_8")


def test_list_files_declare_the_split():
    write_colmap_model()
    write_images("images")
    Path("scene/val_list.txt").write_text("IMG_00.JPG\r\n")
    Path("scene/test_list.txt").write_text("IMG_03.JPG\nIMG_05.JPG\n")
    scene = load_scene("scene")
    np.testing.assert_array_equal(scene.test_images, IMAGES[[3, 5]])
    assert len(scene.cameras) == 15


def test_llff_poses_are_scaled_to_reduced_images():
    write_images("images_4")
    write_llff_poses()
    scene = load_scene("scene")
    np.testing.assert_allclose(scene.test_cameras.to_table(), CAMERAS[::8].to_table(), atol=1e-9)
    Path("scene/images_4/IMG_03.png").unlink()
    with pytest.raises(InputError, match=r"18 poses.* 17 images"):
        load_scene("scene")


def test_transforms_file_takes_reduced_images():
    write_frames("", CAMERAS, IMAGES)
    write_images("images_2", 16, "{}.png")
    cameras = load_scene("scene", images="images_2").test_cameras
    expected = CAMERAS[::8].resize_images((16, 16))
    np.testing.assert_allclose(cameras.to_table(), expected.to_table(), atol=1e-9)


def test_frustum_box_keeps_rays_on_their_pixels():
    rng = np.random.default_rng(0)
    rotations = Rotation.from_rotvec(rng.normal([0.5, 1, 0], 0.05, (18, 3))).as_matrix()
    cameras = replace(CAMERAS, poses=np.dstack([rotations, rng.normal(5, 0.2, (18, 3))]))
    depth_ranges = np.tile([2.0, 20.0], (18, 1))
    assert compute_frustum_box(CAMERAS, depth_ranges) is None
    box = parse_box(asdict(compute_frustum_box(cameras, depth_ranges)))
    origins, directions = box.normalize_cameras(cameras).generate_view_rays(3)
    np.testing.assert_allclose(np.linalg.norm(directions, axis=1), 1, rtol=1e-5)
    for depth in (0.1, 0.3):
        distances = (depth - origins[:, 2:]) / directions[:, 2:]
        points = origins + distances * directions
        assert (distances > 0).all() and (points > 0).all() and (points < box.extent).all()
        coordinates, _ = cameras.project_points(3, box.convert_to_world(points))
        np.testing.assert_allclose(coordinates, np.indices((32, 32)).reshape(2, -1), atol=0.01)


def test_cropped_images_are_rejected():
    write_colmap_model("PINHOLE 64 48 90 90 32 24")
    write_images("images")
    with pytest.raises(InputError, match="32 x 32 pixels, which is not its camera's 64 x 48"):
        load_scene("scene")


def test_unregistered_images_are_reported():
    write_colmap_model()
    write_images("images")
    Image.fromarray(IMAGES[0]).save("scene/images/unregistered.png")
    Path("scene/test_list.txt").write_text("IMG_03.JPG\nunregistered.png\n")
    scene = load_scene("scene")
    assert scene.notes == ("Images that have no pose, and are not used: 1 of 19.",)
    assert len(scene.test_cameras) == 1


def test_space_in_a_text_models_names_is_reported():
    write_colmap_model()
    write_images("images", name="IMG {:02}.png")
    path = Path("scene/sparse/0/images.txt")
    path.write_text(path.read_text().replace("IMG_", "IMG "))
    with pytest.raises(InputError, match=r"spaces; got 'IMG 00\.JPG'"):
        load_scene("scene")
