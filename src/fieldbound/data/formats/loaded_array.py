"""The result type of the file readers, and the checks that they share."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fieldbound.errors import InputError

MAX_SAMPLES = 2**29


@dataclass(frozen=True)
class LoadedArray:
    """An array read from a file, with the metadata that gives its values their meaning."""

    #: In the stored type, unless the file declares a rescaling or has no-data samples (NaN here).
    array: np.ndarray
    #: One letter per axis, `c` for channels or coils. None if the file does not declare them.
    axes: str | None = None
    #: The stored value that maps to 1. It differs from 1 only for PNG, JPEG and TIFF images.
    full_scale: int = 1
    #: From the first three indices to RAS coordinates, in `nifti_header`'s unit or else in mm.
    affine: np.ndarray | None = None
    #: The declared bits per sample: `array` lies in 0 to 2**bit_depth - 1. None if undeclared.
    bit_depth: int | None = None
    #: JSON-serializable NIfTI header fields that an export restores; see `create_nifti_header`.
    nifti_header: dict[str, Any] | None = None
    #: For a paletted image, whose `array` holds colors: the palette index of each pixel.
    palette_indices: np.ndarray | None = None
    #: PSNR's peak, where the file declares a full scale that `bit_depth` does not describe.
    declared_peak: float | None = None
    #: See `Layout.format_metadata`.
    format_metadata: dict[str, Any] | None = None


@dataclass(frozen=True)
class VariableSelector:
    """The choice of one array from a file that may hold several."""

    name: str | None = None
    #: Whether a file without `name` is an error, even if it holds only one array.
    is_required: bool = False

    def select_name(self, shapes: Mapping[str, tuple[int, ...]]) -> str:
        """Return the name of the array to read, after checking its size. Scalars are skipped."""
        candidates = {name: shape for name, shape in shapes.items() if math.prod(shape) > 1}
        listing = ", ".join(f"{name} {shape}" for name, shape in candidates.items())
        if not candidates:
            raise InputError("it holds no numeric array of more than one sample")
        if self.name is not None and self.name in candidates:
            selected = self.name
        elif self.is_required:
            raise InputError(f"variable={self.name} matches none of its arrays: {listing}")
        elif len(candidates) == 1:
            (selected,) = candidates
        elif self.name is not None:
            raise InputError(f"expected a single array, or one named {self.name}; got {listing}")
        else:
            raise InputError(f"choose one of its arrays with variable=NAME: {listing}")
        check_size(candidates[selected])
        return selected


def check_size(shape: tuple[int, ...]) -> None:
    """Raise `InputError` if an array of this shape has more than `MAX_SAMPLES` samples."""
    if math.prod(shape) > MAX_SAMPLES:
        raise InputError(
            f"shape {shape} has {math.prod(shape):,} samples; the limit is {MAX_SAMPLES:,}"
        )


def mark_missing(array: np.ndarray, is_missing: np.ndarray) -> np.ndarray:
    """Return `array` with NaN where `is_missing`, converted to floats only if any sample is."""
    if not is_missing.any():
        return array
    values = array.astype(np.result_type(array.dtype, np.float32))
    np.copyto(values, np.nan, where=is_missing)
    return values


def create_nifti_header(
    spatial_unit: str, qform_code: int = 0, sform_code: int = 0
) -> dict[str, Any]:
    """Return the required fields of `LoadedArray.nifti_header`.

    Args:
        spatial_unit: The affine's unit: "meter", "mm", "micron" or "unknown".
        qform_code: NIfTI's code for the coordinate system of the qform.
        sform_code: The same for the sform. If both are 0, the affine gives only voxel sizes.
    """
    return {"spatial_unit": spatial_unit, "qform_code": qform_code, "sform_code": sform_code}


def get_millimeters_per_unit(nifti_header: Mapping[str, Any] | None) -> float:
    """Return the length of the affine's unit in mm. An unknown unit is taken to be mm."""
    unit = (nifti_header or {}).get("spatial_unit", "mm")
    return {"meter": 1e3, "micron": 1e-3}.get(unit, 1.0)
