"""Parallel-beam CT, with Joseph's linear interpolation."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from fieldbound.errors import InputError
from fieldbound.inverse.operator import LinearOperator, TensorMap, apply_cpu_function
from fieldbound.inverse.operators.line_sampling import LINE_MARGIN, accumulate_line
from fieldbound.models.compiled import compile_kernel
from fieldbound.models.threads import map_in_threads

#: A slice is divided among threads in chunks of about this many pixels times views, or more.
MIN_JOB_SIZE = 2**20


@compile_kernel
def _project_views(
    rows: np.ndarray, columns: np.ndarray, center: float, sinogram: np.ndarray, angles: np.ndarray
) -> None:
    """Add to `sinogram` the image with these `rows` and `columns`. All come from `_pad_lines`."""
    for view in range(len(angles)):
        # A step along a line moves `along` detectors, and one to the next line `across` detectors.
        lines, along, across = rows, math.cos(angles[view]), -math.sin(angles[view])
        if abs(along) < abs(across):
            lines, along, across = columns, across, along
        (line_count, pitch), projection = lines.shape, sinogram[view]
        reach, step = (pitch - 2 * LINE_MARGIN + 1) / 2 * abs(along), 1 / along
        for line in range(line_count):
            middle = LINE_MARGIN + center + (line - (line_count - 1) / 2) * across
            start = max(int(middle - reach), LINE_MARGIN)
            stop = min(int(middle + reach) + 1, len(projection) - LINE_MARGIN)
            position = line * pitch + (pitch - 1) / 2 + (start - middle) * step
            accumulate_line(projection, start, stop, lines, position, step, abs(step), 1.0)


@compile_kernel
def _backproject_rows(
    sinogram: np.ndarray, angles: np.ndarray, center: float, rows: np.ndarray, heights: np.ndarray
) -> None:
    """Add every view to `rows`, at `heights` from the axis. Both arrays come from `_pad_lines`."""
    pitch, view_pitch = rows.shape[1], sinogram.shape[1]
    width, cosines, sines = pitch - 2 * LINE_MARGIN, np.cos(angles), np.sin(angles)
    for row, view in np.ndindex(len(rows), len(angles)):
        cosine, sine = cosines[view], sines[view]
        slope = 1 / max(abs(cosine), abs(sine))
        origin = center - (width - 1) / 2 * cosine - heights[row] * sine
        # Only the columns between these two reach a detector.
        ends = (-1 - origin) / cosine, (view_pitch - 2 * LINE_MARGIN - origin) / cosine
        first, last = min(max(min(ends), 0), width), min(max(max(ends) + 1, 0), width)
        position = view * view_pitch + LINE_MARGIN + origin + int(first) * cosine
        start, stop = row * pitch + LINE_MARGIN + int(first), row * pitch + LINE_MARGIN + int(last)
        accumulate_line(rows, start, stop, sinogram, position, cosine, slope, slope)


def _pad_lines(lines: Tensor) -> np.ndarray:
    """Return a contiguous copy with `LINE_MARGIN` zeros at both ends of the last axis."""
    return torch.nn.functional.pad(lines, (LINE_MARGIN, LINE_MARGIN)).contiguous().numpy()


class ParallelBeam(LinearOperator):
    """Line integrals in pixel units, as a (views, detectors) sinogram.

    A pixel at (row, column) from the image's center projects to the detector coordinate
    `center + column * cos(angle) - row * sin(angle)`, as in scikit-image's `radon`. An image of
    (slices, rows, columns) gives (views, slices, detectors), as in Data Exchange files.

    Args:
        shape: The image's shape. Its center, (N - 1) / 2, lies on the rotation axis.
        angles: (views,) in radians.
        detector_count: By default, enough for the image's diagonal. Detectors are one pixel wide.
        center: The detector coordinate of the rotation axis; by default (detector_count - 1) / 2.
    """

    def __init__(
        self,
        shape: Sequence[int],
        angles: Any,
        detector_count: int | None = None,
        center: float | None = None,
    ) -> None:
        self.angles = np.asarray(angles, dtype=np.float64).copy()
        if len(shape) not in (2, 3):
            raise InputError(f"shape must have 2 or 3 axes for a parallel beam; got {tuple(shape)}")
        if self.angles.ndim != 1 or not np.isfinite(self.angles).all():
            raise InputError(f"angles must be finite with shape (views,); got {self.angles.shape}")
        diagonal = math.ceil(math.hypot(*shape[-2:]))
        self.detector_count = detector_count or diagonal
        self.center = (self.detector_count - 1) / 2 if center is None else float(center)
        if not 0 <= self.center <= self.detector_count - 1:
            raise InputError(f"center must be from 0 to {self.detector_count - 1}; got {center}")
        super().__init__(shape, (len(self.angles), *shape[:-2], self.detector_count))

    def _run_kernel(self, kernel: Callable[..., None], *arrays: np.ndarray) -> None:
        """Call `kernel` on corresponding chunks of `arrays`, in threads if a slice is large."""
        size = len(self.angles) * math.prod(self.shape[-2:])
        count = min(torch.get_num_threads(), math.ceil(size / MIN_JOB_SIZE))
        map_in_threads(kernel, *(np.array_split(array, count) for array in arrays))

    def _project_image(self, image: Tensor) -> Tensor:
        slices = image.reshape(-1, *self.shape[-2:])
        padded_count = self.detector_count + 2 * LINE_MARGIN
        sinograms = np.zeros((len(slices), len(self.angles), padded_count), np.float32)
        for pixels, sinogram in zip(slices, sinograms, strict=True):
            kernel = partial(_project_views, _pad_lines(pixels), _pad_lines(pixels.T), self.center)
            self._run_kernel(kernel, sinogram, self.angles)
        cropped = torch.from_numpy(sinograms)[..., LINE_MARGIN:-LINE_MARGIN]
        return cropped.movedim(0, 1).reshape(self.measurement_shape).contiguous()

    def _backproject_views(self, measurements: Tensor) -> Tensor:
        sinograms = measurements.reshape(len(self.angles), -1, self.detector_count).movedim(1, 0)
        row_count, column_count = self.shape[-2:]
        slices = np.zeros((len(sinograms), row_count, column_count + 2 * LINE_MARGIN), np.float32)
        heights = np.arange(row_count) - (row_count - 1) / 2
        for rows, sinogram in zip(slices, _pad_lines(sinograms), strict=True):
            kernel = partial(_backproject_rows, sinogram, self.angles, self.center)
            self._run_kernel(kernel, rows, heights)
        cropped = torch.from_numpy(slices)[..., LINE_MARGIN:-LINE_MARGIN]
        return cropped.reshape(self.shape).contiguous()

    @override
    def _apply_forward(self, image: Tensor) -> Tensor:
        return apply_cpu_function(image, self._project_image, self._backproject_views)

    @override
    def _apply_adjoint(self, measurements: Tensor) -> Tensor:
        return apply_cpu_function(measurements, self._backproject_views, self._project_image)

    @override
    def build_normal_operator(self) -> TensorMap:
        views = self.mask.flatten(1).any(1)
        measured = ParallelBeam(
            self.shape, self.angles[views.numpy()], self.detector_count, self.center
        )
        return LinearOperator.build_normal_operator(measured.restrict(self.mask[views]))
