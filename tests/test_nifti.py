"""NIfTI files, their export, and regions of interest."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
from numpy.lib import recfunctions
from PIL import Image

from fieldbound.data.formats.registry import read_source
from fieldbound.data.load import load_signal
from fieldbound.data.region import load_region
from fieldbound.errors import InputError
from fieldbound.storage.export import export_array

VOLUME = np.random.default_rng(0).random((6, 7, 8)).astype(np.float32)
MASK = (VOLUME > 0.5).astype(np.uint8)
AFFINE = np.array([[2.0, 0, 0, -5], [0, 3, 0, 6], [0, 0, 4, 7], [0, 0, 0, 1]])


@pytest.mark.parametrize(
    ("image_class", "name"),
    [
        (nibabel.Nifti1Pair, "a.hdr"),
        (nibabel.Nifti1Pair, "a.img"),
        (nibabel.Nifti2Pair, "a.hdr.gz"),
        (nibabel.Nifti2Image, "a.nii"),
    ],
)
def test_pairs_and_nifti_2_are_read(image_class, name):
    image_class(VOLUME, AFFINE).to_filename(name)
    signal = load_signal(name)
    np.testing.assert_array_equal(signal.values[..., 0], VOLUME)
    np.testing.assert_array_equal(signal.layout.affine, AFFINE)


@pytest.mark.parametrize("shape", [(6, 7, 8, 3), (6, 7, 3), (6, 7, 1, 4)])
def test_rgb_is_read_as_channels_and_exported_as_rgb(shape):
    colors = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    stored = recfunctions.unstructured_to_structured(colors, names=list("RGBA"[: shape[-1]]))
    nibabel.Nifti1Image(stored, AFFINE).to_filename("a.nii")
    signal = load_signal("a.nii")
    assert (signal.layout.shape, signal.domain.channel_count) == (shape, shape[-1])
    export_array(Path("b.nii"), signal.layout.from_lattice(signal.values), signal.layout)
    np.testing.assert_array_equal(np.asarray(nibabel.load("b.nii").dataobj), stored)


def test_fourth_axis_is_channels_only_with_vector_intent():
    image = nibabel.Nifti1Image(np.stack([VOLUME] * 3, -1), AFFINE)
    image.to_filename("series.nii")
    assert read_source("series.nii").axes is None
    image.header.set_intent("vector")
    image.to_filename("vectors.nii")
    image.slicer[:, :, :, None].to_filename("standard_vectors.nii")
    for name in ("vectors.nii", "standard_vectors.nii"):
        assert load_signal(name).values.shape == (6, 7, 8, 3)


def test_export_keeps_units_codes_and_both_transforms_after_resizing():
    image = nibabel.Nifti1Image(VOLUME[..., None], None)
    qform = np.diag([-2.0, 3, 4, 1])
    image.set_qform(qform, 1)
    image.set_sform(AFFINE, 4)
    image.header.set_xyzt_units("micron", "msec")
    image.header["pixdim"][4] = 800
    image.to_filename("a.nii")
    layout = load_signal("a.nii").layout.resize_lattice([12, 14, 16])
    export_array(Path("b.nii"), np.zeros(layout.shape), layout)
    header = nibabel.load("b.nii").header
    assert header.get_xyzt_units() == ("micron", "msec")
    assert (header["qform_code"], header["sform_code"]) == (1, 4)
    assert header.get_zooms() == (1, 1.5, 2, 800)
    corner = [-0.5, -0.5, -0.5, 1]
    np.testing.assert_allclose(header.get_qform() @ corner, qform @ corner, atol=1e-5)
    np.testing.assert_allclose(header.get_sform() @ corner, AFFINE @ corner, atol=1e-5)


@pytest.mark.parametrize("resolution", [None, 12])
@pytest.mark.parametrize("orientation", [[[0, -1], [1, 1], [2, 1]], [[2, 1], [0, -1], [1, -1]]])
def test_roi_is_reoriented_to_signal(orientation, resolution):
    nibabel.Nifti1Image(VOLUME, AFFINE).to_filename("a.nii")
    nibabel.Nifti1Image(MASK, AFFINE).as_reoriented(np.array(orientation)).to_filename("roi.nii")
    layout = load_signal("a.nii", resolution).layout
    np.testing.assert_array_equal(
        load_region("roi.nii", layout, resolution).values,
        load_region(MASK, layout, resolution).values,
    )


def test_roi_on_shifted_grid_is_rejected():
    nibabel.Nifti1Image(VOLUME, AFFINE).to_filename("a.nii")
    nibabel.Nifti1Image(MASK, AFFINE + 2 * np.eye(4, k=3)).to_filename("roi.nii")
    with pytest.raises(InputError, match=r"different grid.* 1 voxels"):
        load_region("roi.nii", load_signal("a.nii").layout)


@pytest.mark.parametrize("name", ["roi.png", "roi.tif", None])
def test_paletted_roi_marks_nonzero_indices(name):
    mask = Image.fromarray(MASK[0])
    mask.putpalette([68, 1, 84, 253, 231, 37])
    if name:
        mask.save(name)
    region = load_region(name or mask, load_signal(VOLUME[0]).layout)
    np.testing.assert_array_equal(region.values[..., 0], MASK[0])
