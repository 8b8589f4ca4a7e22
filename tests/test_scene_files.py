"""The fields and sidecar files of transforms.json, as nerfstudio and instant-ngp define them."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from fieldbound.errors import InputError
from fieldbound.tasks.nerf.cameras import Cameras
from fieldbound.tasks.nerf.readers.scene import load_scene
from fieldbound.tasks.nerf.synthetic import create_orbit_cameras

SHAPE = (12, 16)
POSES = create_orbit_cameras(np.arange(16) * 0.39, np.full(16, 0.4), SHAPE).poses
IMAGES = np.random.default_rng(0).integers(1, 255, (16, *SHAPE, 3), np.uint8)


def get_path(index):
    return f"images/{index:02}.png"


def write_scene(frame_keys=None, **file_keys):
    Path("images").mkdir(exist_ok=True)
    frames = []
    for index, (pose, image) in enumerate(zip(POSES, IMAGES, strict=True)):
        Image.fromarray(image).save(get_path(index))
        frame = {"file_path": get_path(index), "transform_matrix": pose.tolist()}
        frames.append(frame | (frame_keys or {}))
    metadata = {"camera_angle_x": 0.7, "w": 16, "h": 12, "frames": frames} | file_keys
    Path("transforms.json").write_text(json.dumps(metadata))


def get_frame_indices(cameras):
    return [int(np.abs(POSES - pose).sum((1, 2)).argmin()) for pose in cameras.poses]


@pytest.mark.parametrize("orientation", [3, 6])
def test_exif_orientation_is_not_applied(orientation):
    write_scene()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    for index, image in enumerate(IMAGES):
        Image.fromarray(image).save(get_path(index), exif=exif)
    np.testing.assert_array_equal(load_scene(".").test_images[..., :3], IMAGES[::8])


def test_16_bit_gray_image_is_scaled():
    write_scene()
    Image.fromarray(IMAGES[0, ..., 0].astype(np.uint16) * 257).save(get_path(0))
    np.testing.assert_array_equal(load_scene(".").test_images[0, ..., 1], IMAGES[0, ..., 0])


@pytest.mark.parametrize(
    ("splits", "expected_train", "expected_test"),
    [
        ({"train": range(10), "val": [12, 13], "test": [14, 15]}, range(10), [14, 15]),
        ({"val": [12, 13], "test": [14, 15]}, range(12), [14, 15]),
        ({"train": range(10), "val": [12, 13]}, range(10), [12, 13]),
        ({"train": range(13)}, range(13), [13, 14, 15]),
        ({"train": range(16), "test": [15]}, range(15), [15]),
    ],
)
@pytest.mark.parametrize("template", ["./images/{:02}.png", "images\\{:02}"])
def test_split_lists_are_compared_as_paths(splits, expected_train, expected_test, template):
    write_scene(
        **{f"{name}_filenames": list(map(template.format, split)) for name, split in splits.items()}
    )
    scene = load_scene(".")
    assert get_frame_indices(scene.cameras) == list(expected_train)
    assert get_frame_indices(scene.test_cameras) == expected_test


def test_absent_images_with_sharpness_are_skipped():
    write_scene({"sharpness": 30.0})
    for index in (0, 5):
        Path(get_path(index)).unlink()
    scene = load_scene(".")
    assert get_frame_indices(scene.test_cameras) == [1, 10]
    assert len(scene.cameras) == 12
    assert "absent: 2" in scene.notes[0]


def test_absent_test_images_remain_test_poses():
    write_scene({"sharpness": 30.0})
    for index in (0, 8):
        Path(get_path(index)).unlink()
    scene = load_scene(".")
    assert get_frame_indices(scene.test_cameras) == [0, 8]
    assert scene.test_images is None


@pytest.mark.parametrize(
    ("file_keys", "frame_keys", "expected"),
    [
        ({"x_fov": 90, "fl_x": 5}, {}, [8, 8]),
        ({"x_fov": 90, "y_fov": 90}, {}, [8, 6]),
        ({"fl_x": 5, "fl_y": 5}, {"camera_angle_x": math.pi / 2}, [8, 8]),
        ({"fl_y": 5}, {}, [8 / math.tan(0.35), 5]),
    ],
)
def test_focal_length_precedence(file_keys, frame_keys, expected):
    write_scene(frame_keys, **file_keys)
    assert load_scene(".").cameras.intrinsics[0, :2].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    "keys",
    [
        {"distortion_params": [0.3, 0.2, 0.4, 0.9, 0.01, -0.02]},
        {"k1": 0.3, "k2": 0.2, "k3": 0.4, "k4": 0.9, "p1": 0.01, "p2": -0.02},
    ],
)
def test_rays_satisfy_distortion_model(keys):
    write_scene(fl_x=10, **keys)
    cameras = Cameras.from_table(load_scene(".").cameras.to_table())
    right, up, back = (cameras.generate_view_rays(0)[1] @ cameras.poses[0, :, :3]).T
    x, y = right / -back, up / back
    r2 = x**2 + y**2
    radial = 1 + 0.3 * r2 + 0.2 * r2**2 + 0.4 * r2**3 + 0.9 * r2**4
    columns = 10 * (x * radial + 0.02 * x * y - 0.02 * (r2 + 2 * x**2)) + 7.5
    rows = 10 * (y * radial - 0.04 * x * y + 0.01 * (r2 + 2 * y**2)) + 5.5
    np.testing.assert_allclose([rows, columns], np.indices(SHAPE).reshape(2, -1), atol=1e-3)


@pytest.mark.parametrize(
    ("focal_length", "k1", "k2"),
    [(900, 0.2, 0.05), (400, 0.2, 0.05), (900, -0.3, 0.08), (1300, -0.2, 0), (800, 0.6, -0.25)],
)
def test_undistortion_is_accurate_for_wide_lenses(focal_length, k1, k2):
    intrinsics = np.array([[focal_length, focal_length, 960, 540, k1, k2, 0, 0.001, -0.002]])
    cameras = Cameras(np.eye(4)[None, :3], intrinsics, (1080, 1920))
    indices = np.linspace(0, cameras.pixel_count - 1, 5000).astype(int)
    coordinates, in_view = cameras.project_points(0, cameras.generate_rays(indices)[1])
    assert in_view.all()
    np.testing.assert_allclose(coordinates, np.divmod(indices, 1920), atol=0.01)


def test_points_beyond_monotonic_radius_are_out_of_view():
    intrinsics = np.array([[10, 10, 8, 6, -0.5, 0, 0, 0, 0]])
    cameras = Cameras(np.eye(4)[None, :3], intrinsics, SHAPE)
    assert not cameras.project_points(0, np.array([[1.4, 0, -1]]))[1].any()


@pytest.mark.parametrize(
    "keys",
    [
        {"camera_model": "OPENCV_FISHEYE"},
        {"camera_model": "ORTHOPHOTO"},
        {"is_fisheye": True},
        {"ftheta_p1": 0.1},
        {"latlong": True},
        {"equirectangular": True},
        {"orthographic": True},
        {"rolling_shutter": [0, 0, 1]},
        {"transform_matrix_end": np.eye(4).tolist()},
        {"from_mitsuba": True},
        {"k5": 0.1},
        {"k1": -3.0},
        {"k2": math.nan},
        {"distortion_params": [0.1, 0, 0, 0]},
        {"fl_x": math.nan},
        {"fl_x": 0},
        {"fl_y": -20},
        {"fl_x": None},
        {"x_fov": 200},
        {"camera_angle_x": 0},
        {"cx": math.inf},
        {"w": 0},
        {"w": 12, "h": 16},
        {"transform_matrix": np.full((4, 4), np.nan).tolist()},
        {"transform_matrix": np.zeros((4, 4)).tolist()},
        {"transform_matrix": np.diag([-1, 1, 1, 1]).tolist()},
        {"transform_matrix": [[1, 0], [0]]},
        {"mask_path": "absent.png"},
        {"test_filenames": ["absent.png"]},
        {"n_frames": 10},
        {"sharpness_discard_threshold": 0.9},
    ],
    ids=lambda keys: next(iter(keys)),
)
@pytest.mark.filterwarnings("error")
def test_invalid_or_unsupported_key_is_named_in_one_line(keys):
    write_scene(keys)
    with pytest.raises(InputError, match=rf"\b{next(iter(keys))}\b") as error:
        load_scene(".")
    assert "\n" not in str(error.value)


def test_disabled_features_are_accepted():
    write_scene(is_fisheye=False, rolling_shutter=[0, 0, 0, 0], k4=0, k5=0, n_frames=16)
    assert load_scene(".").cameras.intrinsics.shape == (14, 9)


@pytest.mark.parametrize("name", ["rays_03.dat", "03.png.alpha.png"])
def test_unsupported_sidecar_file_is_named(name):
    write_scene()
    Path("images", name).touch()
    with pytest.raises(InputError, match=name):
        load_scene(".")


def test_white_transparent_sets_alpha():
    write_scene(white_transparent=True)
    image = IMAGES[0].copy()
    image[:3] = 255
    Image.fromarray(image).save(get_path(0))
    assert load_scene(".").test_images[0, :, 0, 3].tolist() == [0] * 3 + [255] * 9


@pytest.mark.parametrize("mode", ["1", "L", "RGB", "RGBA"])
def test_mask_polarities_and_downsampling(mode):
    write_scene({"mask_path": "mask.png"})
    valid, dynamic = np.ones(SHAPE, bool), np.zeros(SHAPE, bool)
    valid[0, 1], dynamic[5, 6] = False, True
    Image.fromarray(valid).convert(mode).save("mask.png")
    Image.fromarray(dynamic).convert(mode).save("images/dynamic_mask_08.png")
    np.testing.assert_array_equal(load_scene(".").test_masks, [valid, valid & ~dynamic])
    excluded = np.argwhere(~load_scene(".", resolution=8).test_masks[1])
    assert excluded.tolist() == [[0, 0], [2, 3]]


def test_fully_masked_frame_is_skipped():
    write_scene()
    Image.fromarray(np.ones(SHAPE, bool)).save("images/dynamic_mask_03.png")
    scene = load_scene(".")
    assert get_frame_indices(scene.cameras)[:3] == [1, 2, 4]
    assert "Fully masked training" in scene.notes[0]


def test_mask_with_wrong_shape_is_rejected():
    write_scene({"mask_path": "mask.png"})
    Image.fromarray(np.ones(SHAPE[::-1], bool)).save("mask.png")
    with pytest.raises(InputError, match=r"mask\.png must have its image's shape"):
        load_scene(".")
