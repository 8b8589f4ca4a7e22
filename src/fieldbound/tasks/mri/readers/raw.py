"""The result type and the shared checks of the k-space readers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fieldbound.data.formats.loaded_array import LoadedArray
from fieldbound.errors import InputError
from fieldbound.tasks.mri.kspace_data import SLICES, TIME

NON_CARTESIAN = "a non-Cartesian scan needs trajectory=FILE"
#: The counters of a file that can become the frames of one study, and the kind of those frames.
FRAME_AXES = {"slice": SLICES, "repetition": TIME, "phase": TIME}


@dataclass(frozen=True)
class ImageSelection:
    """The config keys that select from a file's images; each is a zero-based index or None."""

    slice: int | None = None
    repetition: int | None = None
    echo: int | None = None

    def resolve_index(self, key: str, count: int) -> int:
        """Return the index that `key` selects among `count` values. One value needs no key."""
        index: Any = getattr(self, key, None)
        if index is None and count == 1:
            return 0
        if type(index) is not int or not 0 <= index < count:
            received = "" if index is None else f"; got {key}={index!r}"
            raise InputError(
                f"its {key} count is {count}: "
                f"choose one with {key}=0 to {key}={count - 1}{received}"
            )
        return index

    def find_frame_key(self, counts: Mapping[str, int]) -> str | None:
        """Return the counter whose values are all read, or None if one image is selected.

        It is the last of `counts` that has several values, no selection and a kind of frame.
        """
        keys = [key for key in counts if key in FRAME_AXES and getattr(self, key, None) is None]
        return next((key for key in reversed(keys) if counts[key] > 1), None)

    def reject_keys(self, name: str, *keys: str) -> None:
        """Raise `InputError` if any of `keys`, which the format of `name` lacks, is set."""
        for key in keys:
            if (index := getattr(self, key)) is not None:
                formats = "ISMRMRD, fastMRI and BART" if key == "slice" else "ISMRMRD and BART"
                hint = f" and arrays whose axes= has {FRAME_AXES[key]}" if key in FRAME_AXES else ""
                raise InputError(f"{key}={index!r} is for {formats} files{hint}, not for {name}")


NO_SELECTION = ImageSelection()


@dataclass(frozen=True)
class RawKSpace:
    """The selected k-space as a file stores it.

    Attributes:
        reading: The samples. Its affine is that of the encoded (uncropped) image.
        noise_covariance: (coils, coils) of a sample's noise, from the file's noise scans.
        calibration: (coils, [slices,] *shape) separate reference lines, as centered k-space.
        crop: For each axis of length above 1, the part of the encoded image to reconstruct.
        has_centered_image: Whether the format fixes the image origin at index n // 2.
        trajectory: The stored ([frames,] readouts, samples, 2), in cycles per field of view.
        matrix_shape: The rows and columns of the image that `trajectory` encodes.
        notes: Sentences on how the file was read.
    """

    reading: LoadedArray
    noise_covariance: np.ndarray | None = None
    calibration: np.ndarray | None = None
    crop: tuple[slice, ...] | None = None
    has_centered_image: bool = False
    trajectory: np.ndarray | None = None
    matrix_shape: tuple[int, ...] | None = None
    notes: tuple[str, ...] = ()
