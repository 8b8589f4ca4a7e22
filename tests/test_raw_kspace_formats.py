"""ISMRMRD, fastMRI and BART files give the image that their metadata describes, or a message."""

from pathlib import Path

import h5py
import ismrmrd
import numpy as np
import pytest
from ismrmrd import xsd

from fieldbound.data.load import load_signal
from fieldbound.errors import InputError
from fieldbound.storage.directory import StudyDirectory
from fieldbound.tasks.mri.coils import simulate_birdcage_maps
from fieldbound.tasks.mri.fourier import transform_to_kspace
from fieldbound.tasks.mri.options import MRIOptions
from fieldbound.tasks.mri.readers.raw import ImageSelection
from fieldbound.tasks.mri.readers.scan import load_scan, remove_oversampling
from fieldbound.tasks.mri.simulation import draw_white_noise, simulate_scan
from fieldbound.tasks.mri.task import MRITask

IMAGE = load_signal("phantom", 32).values.view(np.complex64)[..., 0]
MAPS = simulate_birdcage_maps(4, IMAGE.shape)
KSPACE = transform_to_kspace(MAPS * IMAGE, 2)
LINE_MASK = (np.arange(32) % 2 == 0) | (abs(np.arange(32) - 16) < 6)


def create_encoding(shape=(32, 32), recon_shape=None, center=None, trajectory="cartesian"):
    def create_space(rows, columns):
        return xsd.encodingSpaceType(
            matrixSize=xsd.matrixSizeType(x=columns, y=rows, z=1),
            fieldOfView_mm=xsd.fieldOfViewMm(x=2 * columns, y=3 * rows, z=5),
        )

    center = shape[0] // 2 if center is None else center
    limit = xsd.limitType(minimum=0, maximum=shape[0] - 1, center=center)
    return xsd.encodingType(
        encodedSpace=create_space(*shape),
        reconSpace=create_space(*(recon_shape or shape)),
        encodingLimits=xsd.encodingLimitsType(kspace_encoding_step_1=limit),
        trajectory=xsd.trajectoryType(trajectory),
    )


def create_lines(kspace=KSPACE, rows=None, flag=None, counters=(), **fields):
    lines = []
    for row in range(kspace.shape[1]) if rows is None else rows:
        fields = {"center_sample": kspace.shape[2] // 2} | fields
        line = ismrmrd.Acquisition.from_array(kspace[:, row].astype(np.complex64), **fields)
        line.idx.kspace_encode_step_1 = row
        for counter, value in dict(counters).items():
            setattr(line.idx, counter, value)
        if flag is not None:
            line.set_flag(flag)
        lines.append(line)
    return lines


def write_ismrmrd(lines, *encodings, **header_fields):
    conditions = xsd.experimentalConditionsType(H1resonanceFrequency_Hz=128_000_000)
    with ismrmrd.File("scan.h5", "w") as file:
        file["dataset"].header = xsd.ismrmrdHeader(
            experimentalConditions=conditions,
            encoding=list(encodings) or [create_encoding()],
            **header_fields,
        )
        file["dataset"].acquisitions = lines
    return "scan.h5"


def write_bart(name, array):
    Path(f"{name}.hdr").write_text(f"# Dimensions\n{' '.join(map(str, array.shape))}\n")
    array.astype(np.complex64).ravel(order="F").tofile(f"{name}.cfl")
    return f"{name}.cfl"


def convert_to_bart(coil_arrays, dimension):
    """Stack (coils, rows, columns) arrays along a BART dimension."""
    arrays = [np.moveaxis(array, 0, -1)[None] for array in coil_arrays]
    return np.stack([a.reshape(a.shape + (1,) * (dimension - 4)) for a in arrays], -1)


def read_inputs(**keys):
    return MRITask.from_config(MRIOptions(**keys))


def reconstruct_image(inputs):
    """Return the manifest, the regularized image and its true error."""
    task = MRITask(StudyDirectory(Path("study")), inputs.manifest)
    inputs.prepare_inputs(task.directory)
    values, truth = task.load_inputs("signal", "truth")
    error = task.create_truth(truth).compute_distance(values)
    return task.manifest, task.manifest.layout.from_lattice(values), error


def test_ismrmrd_non_image_acquisitions_are_excluded():
    lines = create_lines()
    for flag in (19, 23, 24, 26, 27, 28, 29, 30, 31):
        lines += create_lines(5 * KSPACE, [16], flag)
    np.testing.assert_array_equal(load_scan(write_ismrmrd(lines))[0].kspace, KSPACE)


def test_ismrmrd_discarded_samples_are_excluded():
    padded = np.pad(KSPACE, [(0, 0), (0, 0), (5, 2)], constant_values=9)
    lines = create_lines(padded, discard_pre=5, discard_post=2, center_sample=21)
    np.testing.assert_array_equal(load_scan(write_ismrmrd(lines))[0].kspace, KSPACE)


def test_ismrmrd_center_sample_applies_to_full_length_lines():
    scan, _ = load_scan(write_ismrmrd(create_lines(np.roll(KSPACE, -4, 2), center_sample=12)))
    np.testing.assert_array_equal(scan.kspace[..., 4:], KSPACE[..., 4:])
    assert not scan.mask[:, :4].any()


def test_ismrmrd_embedded_reference_lines_are_image_data():
    lines = create_lines(rows=range(0, 32, 2)) + create_lines(rows=range(11, 22, 2), flag=20)
    scan, _ = load_scan(write_ismrmrd(lines))
    np.testing.assert_array_equal(scan.mask[:, 0], LINE_MASK)
    assert scan.calibration is None


@pytest.mark.parametrize("encoding_index", [0, 1])
def test_ismrmrd_separate_reference_lines_only_calibrate(encoding_index):
    imaging = create_lines(rows=range(0, 32, 2))
    reference = 0.3j * KSPACE[:, 8:24]  # Numbered from 0, with a contrast of its own.
    encodings = (create_encoding(), create_encoding(center=8))
    lines = create_lines(reference, flag=20, encoding_space_ref=encoding_index) + imaging
    inputs = read_inputs(data=write_ismrmrd(lines, *encodings), truth=IMAGE)
    np.testing.assert_array_equal(inputs.problem.scan.kspace[:, ::2], KSPACE[:, ::2])
    assert inputs.problem.scan.acceleration == 2
    np.testing.assert_allclose(inputs.problem.scan.calibration[:, 8:24], reference, atol=1e-6)
    if encoding_index == 0:
        assert reconstruct_image(inputs)[2] < 0.1 * np.linalg.norm(IMAGE)
    other_lines = create_lines(reference[::-1], flag=20) + imaging
    other_inputs = read_inputs(data=write_ismrmrd(other_lines))
    assert other_inputs.manifest.digest != inputs.manifest.digest


def test_ismrmrd_readout_oversampling_is_removed_exactly():
    kspace = transform_to_kspace(np.pad(MAPS * IMAGE, [(0, 0), (0, 0), (16, 16)]), 2)
    lines = create_lines(kspace, np.flatnonzero(LINE_MASK))
    path = write_ismrmrd(lines, create_encoding((32, 64), (32, 32)))
    scan = remove_oversampling(load_scan(path, maps=MAPS)[0])
    assert scan.crop is None
    np.testing.assert_allclose(scan.kspace, KSPACE * LINE_MASK[:, None], atol=1e-5)
    np.testing.assert_allclose(scan.maps, MAPS, atol=1e-5)


@pytest.mark.usefixtures("skip_figures")
def test_ismrmrd_phase_oversampling_is_cropped_after_reconstruction(run_command):
    kspace = transform_to_kspace(np.pad(IMAGE, [(8, 8), (0, 0)]), 2)[None]
    rows = [row for row in range(48) if row % 3 or abs(row - 24) < 8]
    write_ismrmrd(create_lines(kspace, rows), create_encoding((48, 32), (32, 32)))
    np.save("truth.npy", IMAGE)
    arguments = ("task=mri", "data=scan.h5", "truth=truth.npy", "arch=grid", "size=32")
    (rung,) = run_command("train", *arguments, "restarts=1")["rungs"]
    prediction = np.load(f"study/{rung['prediction']}")
    assert np.linalg.norm(prediction - IMAGE) == pytest.approx(rung["actual"], rel=1e-3)
    assert rung["actual"] < 0.3 * np.linalg.norm(IMAGE)
    (rung,) = run_command("train", *arguments, "restarts=1", "recipe=paper", "recipe.steps=200")[
        "rungs"
    ]
    assert rung["actual"] < 0.3 * np.linalg.norm(IMAGE)


def test_ismrmrd_affine_maps_the_center_voxel_to_its_ras_position():
    geometry = {"read_dir": (0, 0, 1), "phase_dir": (0, 1, 0), "slice_dir": (-1, 0, 0)}
    lines = create_lines(position=(30, -10, 55), **geometry)
    scan, _ = load_scan(write_ismrmrd(lines, create_encoding(recon_shape=(32, 16))))
    np.testing.assert_allclose(scan.affine @ [16, 8, 0, 1], [-30, 10, 55, 1])
    np.testing.assert_allclose(scan.affine[:3, :3].T, [[0, -3, 0], [0, 0, 2], [5, 0, 0]])


@pytest.mark.parametrize(("key", "counter"), [("repetition", "repetition"), ("echo", "contrast")])
def test_ismrmrd_key_selects_the_image(key, counter):
    path = write_ismrmrd(create_lines(2 * KSPACE) + create_lines(counters={counter: 1}))
    scan, _ = load_scan(path, selection=ImageSelection(**{key: 1}))
    np.testing.assert_array_equal(scan.kspace, KSPACE)
    with pytest.raises(InputError, match=f"{key}=0 to {key}=1"):
        load_scan(path, selection=ImageSelection(**{key: 2}))


@pytest.mark.parametrize(("image_dwell", "expected_variance"), [(2.5, 2 / 0.8), (0, 1 / 0.8)])
def test_ismrmrd_noise_is_scaled_to_the_image_bandwidth(image_dwell, expected_variance):
    noise = create_lines(np.ones((4, 1, 64)), flag=19, sample_time_us=5)
    system = xsd.acquisitionSystemInformationType(relativeReceiverNoiseBandwidth=0.8)
    lines = noise + create_lines(sample_time_us=image_dwell)
    scan, _ = load_scan(write_ismrmrd(lines, acquisitionSystemInformation=system))
    assert scan.noise**2 == pytest.approx(expected_variance)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"flag": 22}, "EPI"),
        ({"flag": 53}, "ACQ_COMPRESSION"),
        ({"counters": {"set": 1}}, "idx.set"),
        ({"counters": {"kspace_encode_step_1": 40}}, "kspace_encoding_step_1"),
        ({"encoding_space_ref": 1}, "encoding_space_ref"),
        ({"position": (0, 0, 10)}, "position"),
        ({"center_sample": 50}, "center_sample"),
        ({"trajectory": np.linspace(0, 1, 32, dtype=np.float32)[:, None] ** 2}, "trajectory"),
    ],
)
def test_ismrmrd_unsupported_features_are_rejected_by_name(options, message):
    lines = create_lines(rows=range(0, 32, 2)) + create_lines(rows=[15], **options)
    with pytest.raises(InputError, match=message):
        load_scan(write_ismrmrd(lines))


FASTMRI_HEADER = """<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><encoding>
<encodedSpace><matrixSize><x>64</x><y>40</y><z>1</z></matrixSize></encodedSpace>
<reconSpace><matrixSize><x>32</x><y>32</y><z>1</z></matrixSize>
<fieldOfView_mm><x>16</x><y>16</y><z>3</z></fieldOfView_mm></reconSpace>
</encoding></ismrmrdHeader>"""
COLUMN_MASK = (np.arange(40) % 3 > 0) | (abs(np.arange(40) - 20) < 6)


def write_fastmri(header):
    kspace = transform_to_kspace(np.pad(IMAGE, [(16, 16), (4, 4)]), 2)
    kspace[:, :3] = kspace[:, -3:] = 0
    with h5py.File("knee.h5", "w") as file:
        file["kspace"], file["ismrmrd_header"] = np.stack([2 * kspace, kspace]), header
        file["reconstruction_rss"] = np.abs([2 * IMAGE, IMAGE])
    return "knee.h5"


def test_fastmri_padding_is_unmeasured_and_the_file_is_its_own_truth():
    inputs = read_inputs(data=write_fastmri(FASTMRI_HEADER), slice=1, mask=COLUMN_MASK)
    assert inputs.problem.scan.mask.shape == (32, 40)
    assert inputs.problem.scan.mask[0].sum() == COLUMN_MASK[3:-3].sum()
    assert np.diag(inputs.problem.scan.affine).tolist() == [0.5, 0.5, 3, 1]
    manifest, image, error = reconstruct_image(inputs)
    assert image.shape == (32, 32)
    assert 0 < error < 0.3 * np.linalg.norm(IMAGE)
    assert manifest.peak == pytest.approx(np.abs(image).max())


@pytest.mark.parametrize("header", [FASTMRI_HEADER, "<h/>"])
def test_fastmri_reference_image_is_a_magnitude_truth(header):
    path, stack = write_fastmri(header), np.abs([2 * IMAGE, IMAGE])
    for keys in (
        {"truth": path, "variable": "reconstruction_rss"},
        {"truth": stack},
        {"truth": stack[1]},
    ):
        inputs = read_inputs(data=path, slice=1, mask=COLUMN_MASK, **keys)
        np.testing.assert_allclose(inputs.problem.scan_truth.values, np.abs(IMAGE), atol=1e-6)
        assert inputs.problem.scan_truth.is_magnitude
        assert inputs.manifest.layout.shape == (32, 32)


def test_bare_kspace_dataset_needs_slice_or_axes():
    with h5py.File("bare.h5", "w") as file:
        file["kspace"] = KSPACE
    with pytest.raises(InputError, match=r"slice=0 to slice=3.*axes=cyx"):
        load_scan("bare.h5")
    assert load_scan("bare.h5", axes="cyx")[0].kspace.shape == (4, 32, 32)
    assert load_scan("bare.h5", selection=ImageSelection(2))[0].kspace.shape == (1, 32, 32)


def test_truth_file_need_not_share_the_variable_of_the_data():
    np.savez("scan.npz", raw=KSPACE * LINE_MASK, other=MAPS)
    np.savez("truth.npz", full=KSPACE)
    inputs = read_inputs(data="scan.npz", variable="raw", truth="truth.npz")
    np.testing.assert_array_equal(inputs.problem.scan_truth.values, KSPACE)


def test_bart_slice_selects_dimension_13():
    path = write_bart("kspace", convert_to_bart([2 * KSPACE, KSPACE], 13))
    maps = write_bart("maps", convert_to_bart([MAPS[::-1], MAPS], 13))
    scan, _ = load_scan(path, maps=maps, selection=ImageSelection(1))
    np.testing.assert_allclose(scan.zero_filled, IMAGE, atol=1e-5)
    np.testing.assert_allclose(load_scan(path, maps=maps)[0].zero_filled[1], IMAGE, atol=1e-5)
    with pytest.raises(InputError, match="dimension 6"):
        load_scan(write_bart("kspace", convert_to_bart([KSPACE, KSPACE], 6)))


def test_bart_second_set_of_maps_is_used_only_if_it_carries_signal():
    second = np.roll(MAPS, 16, 1)
    maps = write_bart("maps", convert_to_bart([MAPS, second], 4))
    noisy = KSPACE + 0.01 * draw_white_noise(KSPACE.shape, np.random.default_rng(0))
    np.testing.assert_allclose(load_scan(noisy, maps=maps)[0].maps, MAPS, atol=1e-5)
    folded = noisy + transform_to_kspace(0.5 * second * np.roll(IMAGE, 16, 0), 2)
    sets = load_scan(folded, maps=maps, image_origin="center")[0].maps
    np.testing.assert_allclose(sets, [MAPS, second], atol=1e-5)


@pytest.mark.parametrize("counter", ["phase", "repetition"])
def test_ismrmrd_phases_and_repetitions_are_time(counter):
    lines = create_lines(rows=range(0, 32, 2))
    lines += create_lines(2 * KSPACE, range(1, 32, 2), counters={counter: 1})
    scan, _ = load_scan(write_ismrmrd(lines))
    assert (scan.layout.shape, scan.layout.axis_names) == ((2, 32, 32), "tyx")
    np.testing.assert_array_equal(scan.kspace[:, 1, 1::2], 2 * KSPACE[:, 1::2])
    assert not scan.mask[1, ::2].any()
    with pytest.raises(InputError, match="slice=0 to slice=1"):
        load_scan(write_ismrmrd(lines + create_lines(counters={"slice": 1})))


def test_ismrmrd_interleaved_slices_are_sorted_by_position():
    geometry, lines = {"read_dir": (1, 0, 0), "phase_dir": (0, 1, 0), "slice_dir": (0, 0, 1)}, []
    for index, height in enumerate([7, 21, 14]):
        position = (0, 0, height)
        lines += create_lines(
            height * KSPACE, counters={"slice": index}, position=position, **geometry
        )
    scan, _ = load_scan(write_ismrmrd(lines), maps=np.stack([MAPS] * 3))
    np.testing.assert_allclose(scan.zero_filled, np.multiply.outer([7, 14, 21], IMAGE), atol=1e-4)
    np.testing.assert_allclose(np.array(scan.layout.affine) @ [2, 16, 16, 1], [0, 0, 21, 1])


def test_fastmri_slices_are_one_study():
    path = write_fastmri(FASTMRI_HEADER)
    problem = read_inputs(
        data=path, mask=COLUMN_MASK, truth=path, variable="reconstruction_rss"
    ).problem
    assert (problem.layout.shape, problem.layout.axis_names) == ((2, 32, 32), "zyx")
    np.testing.assert_allclose(problem.scan_truth.values, np.abs([2 * IMAGE, IMAGE]), atol=1e-6)
    assert problem.compute_arrays()["zero_filled"].shape == (2, 32, 32, 2)


@pytest.mark.parametrize("unit", [1, 32])
def test_ismrmrd_radial_frames_keep_their_own_spokes(unit):
    expected = simulate_scan("", np.stack([IMAGE, IMAGE]), "radial", 4, coils=4, has_time_axis=True)
    lines = []
    for frame, row in list(np.ndindex(2, 8))[:-1]:
        points = np.ascontiguousarray(expected.trajectory[frame, row, :, ::-1]) / unit
        counters = {"phase": frame}
        lines += create_lines(expected.kspace[:, frame], [row], None, counters, trajectory=points)
    scan, _ = load_scan(write_ismrmrd(lines, create_encoding((32, 64), (32, 32), None, "radial")))
    assert scan.layout.shape == (2, 32, 32)
    assert scan.mask.any(-1).sum(1).tolist() == [8, 7]
    np.testing.assert_allclose(scan.trajectory[scan.mask], expected.trajectory[scan.mask])
    np.testing.assert_array_equal(scan.kspace, expected.kspace * scan.mask)


def test_bart_radial_series_reaches_a_command_as_it_was_stored():
    scan = simulate_scan("", np.stack([IMAGE, IMAGE]), "radial", 4, coils=4, has_time_axis=True)
    samples = convert_to_bart(list(scan.kspace.mT.swapaxes(0, 1)), 10)
    points = np.pad(scan.trajectory, [(0, 0)] * 3 + [(0, 1)]).T.reshape(3, 64, 8, *[1] * 7, 2)
    keys = {"data": write_bart("samples", samples), "trajectory": write_bart("points", points)}
    problem = read_inputs(**keys, maps=MAPS).problem
    arrays = problem.compute_arrays()
    np.testing.assert_array_equal(arrays["trajectory"], scan.trajectory)
    np.testing.assert_array_equal(arrays["measurements"], scan.kspace)
    order, files = problem.get_measurement_order(arrays), problem.get_command_arrays(arrays)
    np.testing.assert_array_equal(order.arrange_entries(arrays["measurements"]), samples)
    np.testing.assert_array_equal(files["trajectory"][..., 0, 0, 0, 0, 0], points)
    assert files["maps"].shape[:5] == (32, 32, 1, 4, 1)
