"""The 2-D frames of a DICOM file: their attributes, positions and values."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fieldbound.data.formats.loaded_array import check_size, mark_missing
from fieldbound.errors import InputError

#: The functional groups of an enhanced file (PS3.3 C.7.6.16) whose attributes are read.
FUNCTIONAL_GROUPS = (
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "PlaneOrientationSequence",
    "PlanePositionSequence",
    "FrameContentSequence",
    "MREchoSequence",
    "MRImageFrameTypeSequence",
    "SegmentIdentificationSequence",
)
#: Siemens' private element NumberOfImagesInMosaic.
MOSAIC_COUNT_TAG = (0x0019, 0x100A)


@dataclass(frozen=True)
class Frame:
    """One slice of a DICOM file, or one tile of a mosaic."""

    dataset: Any
    #: The index in a multi-frame file.
    index: int
    #: The datasets in which attributes are looked up: per-frame, shared, then top-level.
    scopes: list[Any]
    #: The rows and columns of the stored frame that this slice covers.
    window: tuple[slice, slice]
    #: The center of the first pixel, in patient (LPS) coordinates in mm. None if undeclared.
    position: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of rows and columns."""
        return tuple(span.stop - span.start for span in self.window)

    @property
    def directions(self) -> np.ndarray | None:
        """Unit vectors of increasing row index, column index and slice normal, as (3, 3)."""
        cosines = self.get_attribute("ImageOrientationPatient")
        if cosines is None:
            return None
        along_row, along_column = np.array(cosines, float).reshape(2, 3)
        return np.array([along_column, along_row, np.cross(along_row, along_column)])

    @property
    def pixel_spacing(self) -> np.ndarray:
        """The distances between rows and between columns in mm, or 1 if undeclared."""
        return np.array(self.get_attribute("PixelSpacing", (1, 1)), float)

    @property
    def slice_spacing(self) -> float:
        """The nominal distance between slices in mm, or 1 if undeclared."""
        spacing = self.get_attribute("SpacingBetweenSlices") or self.get_attribute("SliceThickness")
        return abs(float(spacing or 1))

    def get_attribute(self, keyword: str, default: Any = None) -> Any:
        """Return the value of an attribute from the innermost scope in which it is not empty."""
        for scope in self.scopes:
            if keyword in scope and not scope[keyword].is_empty:
                return scope[keyword].value
        return default

    def _find_padding(self, stored: np.ndarray) -> np.ndarray:
        """Return where the stored values are padding (PS3.3 C.7.5.1.1.2)."""
        for prefix in ("", "Float", "DoubleFloat"):
            value = self.get_attribute(f"{prefix}PixelPaddingValue")
            if value is not None:
                limit = self.get_attribute(f"{prefix}PixelPaddingRangeLimit", value)
                # The cast corrects a negative value that was written as unsigned.
                low, high = np.sort(np.array([value, limit]).astype(stored.dtype))
                return (low <= stored) & (stored <= high)
        return np.zeros(stored.shape, bool)

    def read_values(self) -> tuple[np.ndarray, int | None]:
        """Return the values in the modality's units, and their bit depth if not rescaled."""
        from pydicom.pixels import apply_color_lut, apply_modality_lut

        dataset = self.dataset
        stored = dataset.pixel_array
        stored = (stored[self.index] if _count_frames(dataset) > 1 else stored)[self.window]
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            colors = apply_color_lut(stored, dataset)
            return colors, 8 * colors.itemsize
        slope = float(self.get_attribute("RescaleSlope", 1))
        slope *= float(self.get_attribute("DoseGridScaling", 1))
        intercept = float(self.get_attribute("RescaleIntercept", 0))
        values, bit_depth = stored, None
        if dataset.get("ModalityLUTSequence"):
            values = apply_modality_lut(stored, dataset)
        elif (slope, intercept) != (1, 0):
            values = stored * np.float64(slope) + intercept
        elif stored.dtype.kind == "u":
            bit_depth = int(dataset.BitsStored)
        return mark_missing(values, self._find_padding(stored)), bit_depth


def _count_frames(dataset: Any) -> int:
    return int(dataset.get("NumberOfFrames") or 1)


def _list_scopes(dataset: Any, index: int) -> list[Any]:
    groups = list(dataset.get("SharedFunctionalGroupsSequence") or [])
    if per_frame_groups := dataset.get("PerFrameFunctionalGroupsSequence"):
        groups.insert(0, per_frame_groups[index])
    items = [
        group.get(name)[0] for group in groups for name in FUNCTIONAL_GROUPS if group.get(name)
    ]
    return [*items, dataset]


def _compute_position(frame: Frame) -> np.ndarray | None:
    dataset, directions = frame.dataset, frame.directions
    declared_position = frame.get_attribute("ImagePositionPatient")
    if declared_position is None or directions is None:
        return None
    position = np.array(declared_position, float)
    has_own_position = any("ImagePositionPatient" in scope for scope in frame.scopes[:-1])
    if has_own_position or _count_frames(dataset) == 1:
        return position
    if offsets := dataset.get("GridFrameOffsetVector"):
        return position + (float(offsets[frame.index]) - float(offsets[0])) * directions[2]
    is_cine = "FrameTime" in dataset or "FrameTimeVector" in dataset
    if dataset.get("SpacingBetweenSlices") and not is_cine:
        return position + frame.index * float(dataset.SpacingBetweenSlices) * directions[2]
    return None


def _split_mosaic(mosaic: Frame) -> list[Frame]:
    """Return the slices that a Siemens mosaic holds as the tiles of one image."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # "experimental"
        from nibabel.nicom import csareader

    header = csareader.get_csa_header(mosaic.dataset)
    slice_count = csareader.get_n_mosaic(header) if header else None
    normal = csareader.get_slice_normal(header) if header else None
    if not slice_count and MOSAIC_COUNT_TAG in mosaic.dataset:
        value = mosaic.dataset[MOSAIC_COUNT_TAG].value
        slice_count = int.from_bytes(value, "little") if isinstance(value, bytes) else value
    if not slice_count:
        raise InputError("it is a Siemens mosaic without NumberOfImagesInMosaic")
    tiles_per_side = math.ceil(math.sqrt(slice_count))
    rows, columns = (length // tiles_per_side for length in mosaic.shape)
    tiles, directions = [], mosaic.directions
    for index in range(slice_count):
        row, column = divmod(index, tiles_per_side)
        window = np.s_[row * rows : (row + 1) * rows, column * columns : (column + 1) * columns]
        position = None
        # Only the CSA header gives the direction in which the tiles are ordered.
        if mosaic.position is not None and directions is not None and normal is not None:
            # The declared position is that of a mosaic-sized image centered on the first slice.
            margin = np.subtract(mosaic.shape, (rows, columns)) / 2 * mosaic.pixel_spacing
            position = mosaic.position + margin @ directions[:2]
            position = position + index * mosaic.slice_spacing * normal
        tiles.append(replace(mosaic, window=window, position=position))
    return tiles


def list_frames(dataset: Any) -> list[Frame]:
    """Return the slices of a pydicom dataset in stored order, without decoding its pixels."""
    frame_count = _count_frames(dataset)
    check_size((frame_count, dataset.Rows, dataset.Columns, dataset.SamplesPerPixel))
    if frame_count > 1 and "TotalPixelMatrixRows" in dataset:
        raise InputError("it is a tiled whole-slide image, which is not supported")
    window = np.s_[0 : dataset.Rows, 0 : dataset.Columns]
    frames = [Frame(dataset, i, _list_scopes(dataset, i), window) for i in range(frame_count)]
    frames = [replace(frame, position=_compute_position(frame)) for frame in frames]
    if "MOSAIC" in (dataset.get("ImageType") or ()):
        return [tile for frame in frames for tile in _split_mosaic(frame)]
    return frames
