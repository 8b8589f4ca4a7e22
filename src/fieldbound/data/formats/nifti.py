"""The reader and writer of NIfTI-1 and NIfTI-2, with their geometry."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import recfunctions

from fieldbound.data.formats.loaded_array import LoadedArray, check_size, create_nifti_header
from fieldbound.data.signal import Layout
from fieldbound.errors import InputError

#: Intents under which a voxel holds several values: matrices, vectors, quaternions and colors.
VECTOR_INTENT_CODES = (1004, 1005, 1006, 1007, 1010, 2003, 2004, 2006)
MAX_NIFTI1_LENGTH = 2**15 - 1
TIME_AXIS, VECTOR_AXIS = 3, 4


def _label_axes(shape: tuple[int, ...], has_channels: bool) -> str | None:
    """Return the axis letters, or None for a time series, whose role the user must choose."""
    if has_channels:
        sample_axis_count = sum(length > 1 for length in shape[:-1])
        if sample_axis_count > 3:
            raise InputError(f"it is a time series of vector or color volumes, of shape {shape}")
        return "xyzc" if len(shape) == 4 else "xyz"[:sample_axis_count] + "c"
    if any(length > 1 for length in shape[TIME_AXIS:]):
        return None
    if len(shape) <= 4:
        return "xyzc"[: len(shape)]
    return "xyz"[: sum(length > 1 for length in shape)]


def _extract_header_fields(image: Any) -> dict[str, Any]:
    """Return the fields that `write_nifti` restores, in a form that is invariant to resizing."""
    header = image.header
    spatial_unit, time_unit = header.get_xyzt_units()
    fields = create_nifti_header(spatial_unit, int(header["qform_code"]), int(header["sform_code"]))
    fields["time_unit"] = time_unit
    if fields["qform_code"] and fields["sform_code"]:
        fields["sform_to_qform"] = (header.get_qform() @ np.linalg.pinv(image.affine)).tolist()
    if len(image.shape) > TIME_AXIS:
        time_step = float(np.nan_to_num(header.get_zooms()[TIME_AXIS]))
        fields["duration"] = abs(time_step) * int(image.shape[TIME_AXIS])
    if int(header["intent_code"]) in VECTOR_INTENT_CODES:
        fields["intent_code"] = int(header["intent_code"])
    return fields


def read_nifti(path: Path) -> LoadedArray:
    """Read a NIfTI file or pair, with its slope and intercept applied."""
    from nibabel.loadsave import load
    from nibabel.nifti1 import Nifti1Pair

    image: Any = load(path)
    if not isinstance(image, Nifti1Pair):  # the base class of every NIfTI image
        raise InputError(f"its format is {type(image).__name__}: convert it to a NIfTI volume")
    color_fields = image.get_data_dtype().names
    check_size((*image.shape, len(color_fields)) if color_fields else image.shape)
    fields = _extract_header_fields(image)
    if color_fields:
        # NIfTI applies no scaling to RGB.
        stored = image.dataobj.get_unscaled()  # type: ignore[attr-defined]
        array = recfunctions.structured_to_unstructured(np.asarray(stored))
        fields["is_rgb"] = has_channels = True
    else:
        # Unlike `get_fdata`, this keeps an imaginary part.
        array = np.asarray(image.dataobj)
        is_vector = array.ndim == VECTOR_AXIS + 1 or (array.ndim == 4 and "intent_code" in fields)
        has_channels = is_vector and array.shape[-1] > 1
    axes = _label_axes(array.shape, has_channels)
    return LoadedArray(array, axes, affine=image.affine, nifti_header=fields)


def write_nifti(path: Path, values: np.ndarray, layout: Layout) -> None:
    """Write `values` without scaling, with the geometry, units and codes of `layout`."""
    from nibabel.nifti1 import Nifti1Image
    from nibabel.nifti2 import Nifti2Image

    fields = layout.nifti_header or {}
    if fields.get("is_rgb") and layout.channel_axis is not None:
        colors = values.round().clip(0, 255).astype(np.uint8)
        values = recfunctions.unstructured_to_structured(
            colors, names=list("RGBA"[: colors.shape[-1]])
        )
    affine = np.array(layout.affine or np.eye(4))
    if layout.axis_names == "tyx" and not layout.suffix.startswith((".nii", ".img")):
        # Viewers play NIfTI's fourth axis. The affine's column for `t` is the slice's normal.
        values = np.moveaxis(values, 0, -1)[:, :, None]
        affine = affine if layout.affine is None else affine[:, [1, 2, 0, 3]]
    image_class = Nifti1Image if max(values.shape) <= MAX_NIFTI1_LENGTH else Nifti2Image
    image: Any = image_class(values, affine)
    if "sform_code" in fields:
        sform_to_qform = np.array(fields.get("sform_to_qform", np.eye(4)))
        image.set_qform(sform_to_qform @ affine, fields["qform_code"])
        image.set_sform(affine, fields["sform_code"])
    image.header.set_xyzt_units(fields.get("spatial_unit"), fields.get("time_unit"))
    if "duration" in fields and values.ndim > TIME_AXIS:
        image.header["pixdim"][TIME_AXIS + 1] = fields["duration"] / values.shape[TIME_AXIS]
    if "intent_code" in fields and layout.channel_axis is not None:
        image.header["intent_code"] = fields["intent_code"]
    image.to_filename(path)
