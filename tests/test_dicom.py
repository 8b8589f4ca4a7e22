"""DICOM files: rescaling, geometry, multi-frame layouts and compression."""

import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from fieldbound.data.formats.registry import read_source
from fieldbound.errors import InputError

STORED = np.random.default_rng(0).integers(10, 4096, (4, 6, 8), dtype=np.uint16)
AXIAL = [1, 0, 0, 0, 1, 0]


def create_item(**attributes):
    item = Dataset()
    item.update(attributes)
    return item


def create_image(pixels, **attributes):
    dataset = create_item(SOPClassUID=uid.MRImageStorage, SeriesInstanceUID="1.2.3")
    dataset.set_pixel_data(pixels, "MONOCHROME2", 12)
    dataset.update(attributes)
    return dataset


def create_slice(pixels, z, **attributes):
    geometry = {"ImagePositionPatient": [0, 0, z], "ImageOrientationPatient": AXIAL}
    return create_image(pixels, PixelSpacing=[0.5, 0.25], **geometry, **attributes)


def create_enhanced_image(pixels, positions, slopes):
    shared = create_item(
        PlaneOrientationSequence=[create_item(ImageOrientationPatient=AXIAL)],
        PixelMeasuresSequence=[create_item(PixelSpacing=[0.5, 0.25])],
    )
    per_frame = [
        create_item(
            PlanePositionSequence=[create_item(ImagePositionPatient=[0, 0, z])],
            PixelValueTransformationSequence=[create_item(RescaleSlope=s, RescaleIntercept=-1024)],
        )
        for z, s in zip(positions, slopes, strict=True)
    ]
    return create_image(
        pixels, SharedFunctionalGroupsSequence=[shared], PerFrameFunctionalGroupsSequence=per_frame
    )


def write_series(*datasets):
    Path("series").mkdir(exist_ok=True)
    for index, dataset in enumerate(datasets):
        dataset.save_as(f"series/{index}.dcm", enforce_file_format=True)
    return "series"


def get_voxel_sizes(volume):
    return np.linalg.norm(volume.affine[:3, :3], axis=0).tolist()


def test_enhanced_frames_are_rescaled_and_ordered_across_files():
    first = create_enhanced_image(STORED[[3, 2]], [9, 6], [4, 3])
    second = create_enhanced_image(STORED[:2], [0, 3], [1, 2])
    volume = read_source(write_series(first, second))
    np.testing.assert_array_equal(volume.array, STORED * np.arange(1, 5)[:, None, None] - 1024)
    assert (volume.axes, volume.bit_depth) == ("zyx", None)
    assert get_voxel_sizes(volume) == [3, 0.5, 0.25]


def test_multi_frame_files_without_positions_are_separate_volumes():
    series = write_series(create_image(STORED), create_image(STORED // 2))
    with pytest.raises(InputError, match=r"variable=NAME: 1.2.3/1 \(4, 6, 8\), 1.2.3/2"):
        read_source(series)
    np.testing.assert_array_equal(read_source(series, "1.2.3/2").array, STORED // 2)


@pytest.mark.parametrize("keyword", ["EchoTime", "TemporalPositionIdentifier"])
def test_echoes_and_repetitions_are_separate_volumes(keyword):
    series = write_series(
        *(create_slice(STORED[z] // n, z, **{keyword: n}) for z in range(4) for n in (1, 2))
    )
    with pytest.raises(InputError, match="variable=NAME"):
        read_source(series)
    np.testing.assert_array_equal(read_source(series, "1.2.3/2").array, STORED // 2)


def test_missing_slice_is_rejected():
    with pytest.raises(InputError, match=r"not evenly spaced \(1 to 2 mm"):
        read_source(write_series(*(create_slice(STORED[z], z) for z in (0, 1, 3))))


def test_padding_becomes_nan_and_bit_depth_is_kept():
    pixels = STORED[0].copy()
    pixels[0] = np.arange(8)
    dataset = create_image(pixels, RescaleSlope=1, RescaleIntercept=0)
    dataset.add_new("PixelPaddingValue", "US", 0)
    dataset.add_new("PixelPaddingRangeLimit", "US", 7)
    image = read_source(write_series(dataset))
    assert (image.bit_depth, image.full_scale) == (12, 1)
    np.testing.assert_array_equal(image.array, np.where(pixels <= 7, np.nan, pixels))


def test_dose_is_scaled_and_positioned():
    dose = create_slice(STORED, 5, DoseGridScaling=0.25, GridFrameOffsetVector=[0, 2, 4, 6])
    volume = read_source(write_series(dose))
    np.testing.assert_array_equal(volume.array, STORED / 4)
    assert (volume.affine @ [3, 2, 4, 1]).tolist() == [-1, -1, 11, 1]


def encode_csa_header(**tags):
    content = b"SV10\4\3\2\1" + struct.pack("<2I", len(tags), 77)
    for name, (representation, values) in tags.items():
        count = len(values)
        content += struct.pack("<64si4s3i", name.encode(), count, representation, 0, count, 77)
        for value in values:
            content += struct.pack("<4i4s", 4, 4, 77, 4, str(value).encode())
    return content


def test_siemens_mosaic_is_split_into_positioned_slices():
    pixels = np.block([[STORED[0], STORED[1]], [STORED[2], 0 * STORED[3]]])
    mosaic = create_slice(pixels, 0, ImageType=["ORIGINAL", "MOSAIC"], SpacingBetweenSlices=3)
    with pytest.raises(InputError, match="mosaic without"):
        read_source(write_series(mosaic))
    mosaic.private_block(0x0019, "SIEMENS MR HEADER", create=True).add_new(0x0A, "US", 3)
    np.testing.assert_array_equal(read_source(write_series(mosaic)).array, STORED[:3])
    header = encode_csa_header(SliceNormalVector=(b"FD", [0, 0, -1]))
    mosaic.private_block(0x0029, "SIEMENS CSA HEADER", create=True).add_new(0x10, "OB", header)
    volume = read_source(write_series(mosaic))
    np.testing.assert_array_equal(volume.array, STORED[2::-1])
    assert (volume.affine @ [2, 0, 0, 1]).tolist() == [-1, -1.5, 0, 1]


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (
            uid.JPEGLosslessSV1,
            lambda a: imagecodecs.jpeg8_encode(a, lossless=True, bitspersample=12),
        ),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEG2000Lossless, lambda a: imagecodecs.jpeg2k_encode(a, codecformat="j2k")),
    ],
    ids=["jpeg_lossless", "jpeg_ls", "jpeg_2000"],
)
def test_compressed_pixels_are_decoded(syntax, encode):
    dataset = create_image(STORED[0])
    dataset.PixelData = encapsulate([encode(STORED[0])])
    dataset.file_meta.TransferSyntaxUID = syntax
    np.testing.assert_array_equal(read_source(write_series(dataset)).array, STORED[0])
