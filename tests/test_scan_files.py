"""Every storage layout of k-space gives the same scan, or an error message."""

from pathlib import Path

import h5py
import ismrmrd
import numpy as np
import pytest
from scipy.io import savemat

from fieldbound.data.load import load_signal
from fieldbound.errors import InputError
from fieldbound.tasks.mri.readers.raw import ImageSelection
from fieldbound.tasks.mri.readers.scan import load_scan
from fieldbound.tasks.mri.simulation import draw_white_noise, simulate_scan

IMAGE = load_signal("picture", 48).values[:45, :39, 0]
SCAN = simulate_scan("scan", IMAGE, "random", 3, noise=0.01, coils=4)
KSPACE = SCAN.kspace


def write_bart(name, array):
    Path(f"{name}.hdr").write_text(f"# Dimensions\n{' '.join(map(str, array.shape))} 1 1\n")
    array.astype(np.complex64).ravel(order="F").tofile(f"{name}.cfl")


def write_ismrmrd(path, trajectory="cartesian"):
    xsd = ismrmrd.xsd
    encoding_space = xsd.encodingSpaceType(
        matrixSize=xsd.matrixSizeType(x=39, y=45, z=1),
        fieldOfView_mm=xsd.fieldOfViewMm(x=78, y=135, z=5),
    )
    limits = xsd.encodingLimitsType(
        kspace_encoding_step_1=xsd.limitType(minimum=0, maximum=44, center=22)
    )
    encoding = xsd.encodingType(
        encodedSpace=encoding_space,
        reconSpace=encoding_space,
        encodingLimits=limits,
        trajectory=xsd.trajectoryType(trajectory),
    )
    conditions = xsd.experimentalConditionsType(H1resonanceFrequency_Hz=128_000_000)
    header = xsd.ismrmrdHeader(experimentalConditions=conditions, encoding=[encoding])
    with ismrmrd.Dataset(path) as dataset:
        dataset.write_xml_header(header.toXML())
        noise = ismrmrd.Acquisition.from_array(
            0.01 * draw_white_noise((4, 512), np.random.default_rng(0))
        )
        noise.set_flag(ismrmrd.ACQ_IS_NOISE_MEASUREMENT)
        dataset.append_acquisition(noise)
        for row in np.flatnonzero(SCAN.mask[:, 0]):
            line = ismrmrd.Acquisition.from_array(KSPACE[:, row], center_sample=19)
            line.idx.kspace_encode_step_1 = row
            dataset.append_acquisition(line)


@pytest.mark.parametrize(
    ("array", "axes"),
    [
        (KSPACE, None),
        (KSPACE.astype(np.complex128)[:, None], "czyx"),
        (np.moveaxis(KSPACE, 0, -1), "yxc"),
        (np.fft.ifftshift(KSPACE, (1, 2)), "cyx"),
        (np.stack([KSPACE.real, KSPACE.imag], -1), "cyx"),
        (np.stack([KSPACE.real, KSPACE.imag]), None),
    ],
)
def test_array_layouts_give_the_same_scan(array, axes):
    np.save("k.npy", array)
    scan = load_scan("k.npy", axes)[0]
    np.testing.assert_array_equal(scan.kspace, KSPACE)
    np.testing.assert_array_equal(scan.mask, SCAN.mask)


def test_matlab_bart_and_fastmri_give_the_same_scan():
    savemat("k.mat", {"data": KSPACE, "TR": 5})
    write_bart("k", np.moveaxis(KSPACE, 0, -1)[None])
    with h5py.File("k.h5", "w") as file:
        file["kspace"], file["reconstruction_rss"] = np.stack([2 * KSPACE, KSPACE]), IMAGE
    for source, index in [
        ("k.mat", None),
        ("k.cfl", None),
        ("k.hdr", None),
        ("k", None),
        ("k.h5", 1),
    ]:
        np.testing.assert_array_equal(
            load_scan(source, selection=ImageSelection(index))[0].kspace, KSPACE
        )


def test_ismrmrd_gives_noise_level_and_voxel_size():
    write_ismrmrd("k.h5")
    scan = load_scan("k.h5")[0]
    np.testing.assert_array_equal(scan.kspace, KSPACE)
    assert scan.noise == pytest.approx(0.01, rel=0.05)
    assert np.diag(scan.affine).tolist() == [3, 2, 5, 1]


def test_maps_are_normalized_and_line_mask_is_broadcast():
    np.save("k.npy", simulate_scan("scan", IMAGE, "full", coils=4).kspace)
    np.save("lines.npy", SCAN.mask[:, 0])
    write_bart("maps", 7 * np.moveaxis(SCAN.maps, 0, -1)[None])
    scan, full_kspace = load_scan("k.npy", mask="lines.npy", maps="maps.cfl")
    np.testing.assert_array_equal(scan.mask, SCAN.mask)
    np.testing.assert_allclose(
        scan.combine_coil_images(scan.backproject_kspace(full_kspace)), IMAGE, atol=1e-5
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("data=cube.npy", "name its axes"),
        ("data=k.npy axes=yx", "doesn't fit"),
        ("data=k.npy mask=empty.npy", "is empty"),
        ("data=k.npy mask=cube.npy", "has shape (16, 16, 16)"),
        ("data=k.npy maps=cube.npy", "have shape (16, 16, 16)"),
        ("data=k.npy", "maps=FILE"),
        ("data=nan.npy", "NaN"),
        ("data=image.npy", "simulate="),
        ("data=radial.h5", "store no trajectory"),
        ("data=spokes.cfl", "needs trajectory="),
        ("data=slices.h5 slice=2", "slice=0 to slice=1"),
        ("simulate=rosette", "unknown pattern"),
        ("acceleration=0.5", "acceleration must be from 1"),
        ("noise=-1", "noise must be greater than or equal to 0; got -1"),
    ],
)
def test_invalid_input_is_rejected_before_training(run_invalid_command, arguments, message):
    arrays = {
        "k": KSPACE,
        "nan": np.where(SCAN.mask, KSPACE, np.nan),
        "image": IMAGE,
        "empty": 0 * IMAGE,
    }
    for name, array in (
        arrays | {"cube": draw_white_noise((16,) * 3, np.random.default_rng(0))}
    ).items():
        np.save(f"{name}.npy", array)
    write_ismrmrd("radial.h5", "radial")
    write_bart("spokes", np.tile(KSPACE[0, 22][None, :, None], (1, 1, 30)))
    with h5py.File("slices.h5", "w") as file:
        file["kspace"] = np.stack([KSPACE, KSPACE])
    assert message in run_invalid_command("train", "task=mri", *arguments.split())


@pytest.mark.parametrize(
    ("name", "shape", "acceleration"),
    [
        ("brain_8coil_poisson_kspace.npy", (8, 230, 180), 8.04),
        ("brain_16coil_64_full_kspace.npy", (16, 64, 64), 1),
        ("head_1coil_full_kspace.mat", (1, 256, 256), 1),
    ],
)
def test_real_scans_have_expected_shape_and_acceleration(real_data, name, shape, acceleration):
    scan = load_scan(real_data / "mri" / name)[0]
    assert scan.kspace.shape == shape
    assert scan.acceleration == pytest.approx(acceleration, abs=0.01)


@pytest.mark.parametrize("axis", [0, 1])
def test_line_mask_orientation_follows_zeros_of_square_kspace(axis):
    lines = simulate_scan("lines", IMAGE[:39], "random", 3)
    kspace, mask = (array.T if axis else array for array in (lines.kspace[0], lines.mask))
    np.testing.assert_array_equal(load_scan(kspace, mask=mask.any(1 - axis))[0].mask, mask)
    with pytest.raises(InputError, match="zero at most samples"):
        load_scan(kspace, mask=np.ones_like(mask))


def test_unshifted_fft_gives_its_image():
    head = load_signal("phantom", 45).values.view(np.complex64)[:, 3:-2, 0]
    scan, _ = load_scan(np.fft.fft2(head, norm="ortho"))
    np.testing.assert_allclose(scan.zero_filled, head, atol=1e-5)


def test_complex_image_is_rejected_as_kspace():
    with pytest.raises(InputError, match="simulate="):
        load_scan(load_signal("phantom", 64).values.view(np.complex64)[..., 0])
