"""The CT task: a parallel-beam scan, measured or simulated."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from typing_extensions import override

from fieldbound.data.formats.loaded_array import check_size
from fieldbound.data.formats.registry import get_source_name
from fieldbound.data.signal import Layout
from fieldbound.errors import InputError
from fieldbound.tasks.ct.center import find_center
from fieldbound.tasks.ct.options import CTOptions
from fieldbound.tasks.ct.reader import create_even_angles, read_angles, read_sinogram
from fieldbound.tasks.linear_inverse.metadata import InverseMetadata
from fieldbound.tasks.linear_inverse.problem import InverseProblem
from fieldbound.tasks.linear_inverse.simulation import (
    is_simulated,
    load_image,
    load_references,
    simulate_measurements,
)
from fieldbound.tasks.linear_inverse.task import InverseTask

if TYPE_CHECKING:
    from fieldbound.inverse.operator import LinearOperator

DEFAULT_VIEW_COUNT = 30
#: The default simulated noise, as a fraction of the largest line integral.
DEFAULT_NOISE_FRACTION = 0.005
#: Cross-validation holds out whole views, in 4 folds.
MIN_VIEW_COUNT = 4
#: The estimate extrapolates if a gap between views exceeds this angle and 4 mean gaps.
MIN_MISSING_WEDGE = math.radians(20)


class CTMetadata(InverseMetadata):
    """The geometry of a scan."""

    views: int
    detectors: int
    center: float


class CTTask(InverseTask):
    """The image is attenuation per pixel, and the measurements are its line integrals."""

    name = "ct"
    options_type = CTOptions
    metadata_type = CTMetadata

    @classmethod
    @override
    def build_operator(
        cls, layout: Layout, arrays: Mapping[str, np.ndarray], options: CTOptions
    ) -> "LinearOperator":
        import torch

        from fieldbound.tasks.ct.operator import build_beam

        mask, center = torch.tensor(arrays["mask"]), arrays["center"].item()
        beam = build_beam(layout.domain.shape, arrays["angles"], mask.shape[-1], center)
        return beam.restrict(mask)

    @classmethod
    @override
    def read_problem(cls, options: CTOptions) -> InverseProblem:
        return cls._simulate_scan(options) if is_simulated(options) else _read_scan(options)

    @classmethod
    def _simulate_scan(cls, options: CTOptions) -> InverseProblem:
        options.reject_keys(
            ("center", "shape", "slice", "view_step", "flats", "darks", "minus_log"),
            "is for a measured sinogram, not for simulate=true",
        )
        image = load_image("phantom" if options.data is None else options.data, options)
        image = image.align_offset(replace(image.layout, offset=None))
        shape = image.domain.shape
        if image.domain.channel_count > 1 or len(shape) == 1:
            raise InputError(
                f"task=ct simulates a real image or volume with one channel; {image.name} has "
                f"shape {shape} and {image.domain.channel_count} channels. For color, add grey=true"
            )
        if options.angles is None:
            angles = create_even_angles(options.views or DEFAULT_VIEW_COUNT)
        else:
            options.reject_keys(["views"], "does not apply with angles=, which lists the views")
            angles = read_angles(options.angles)
        detector_count = math.ceil(math.hypot(*shape[-2:]))
        check_size(sinogram_shape := (len(angles), *shape[:-2], detector_count))
        sinogram = np.zeros(sinogram_shape, np.float32)
        problem = _create_problem(image.name, image.layout, sinogram, angles, detector_count // 2)
        operator = cls.build_operator(image.layout, problem.operator_arrays, options)
        noise = options.noise
        if noise is None:
            largest = float(np.abs(simulate_measurements(operator, image, 0)).max())
            noise = DEFAULT_NOISE_FRACTION * largest
        problem.measurements, problem.noise = simulate_measurements(operator, image, noise), noise
        problem.truth, problem.roi = load_references(options, image.layout, image)
        problem.declared_peak = image.declared_peak
        return problem

    @override
    def describe_measurements(self) -> list[str]:
        metadata = self.metadata
        assert isinstance(metadata, CTMetadata)
        geometry = (
            f"The scan has {metadata.views} views of {metadata.detectors} detectors, and its "
            f"center of rotation is at {metadata.center:g}."
        )
        return [geometry, *super().describe_measurements()]


def _read_scan(options: CTOptions) -> InverseProblem:
    options.reject_keys(("views", "resolution"), "is for simulate=true; see view_step= and shape=")
    if options.truth is None:
        options.reject_keys(["axes"], "is for an image; a sinogram is (views, [slices,] detectors)")
    if options.shape is not None and len(options.shape) != 2:
        raise InputError(f"shape must be [rows,columns] of one slice; got {options.shape}")
    sinogram, angles = read_sinogram(options)
    _, slice_count, detector_count = sinogram.shape
    center, is_determined = options.center, True
    if center is None:
        center, is_determined = find_center(sinogram, angles)
    if not 0 <= center <= detector_count - 1:
        raise InputError(f"center must be from 0 to {detector_count - 1}; got {center:g}")
    shape = tuple(options.shape or (detector_count, detector_count))
    if slice_count == 1:
        sinogram = sinogram[:, 0]
    else:
        shape = (slice_count, *shape)
    name, views = get_source_name(options.data), slice(None, None, options.view_step)
    problem = _create_problem(name, Layout(shape), sinogram[views], angles[views], center)
    problem.noise = options.noise
    problem.truth, problem.roi = load_references(options, problem.layout)
    if not is_determined:
        problem.notes.append(
            "The sinogram does not determine its center of rotation, so the middle of the "
            "detector is assumed. If the axis is elsewhere, give center=."
        )
    return problem


def _create_problem(
    name: str, layout: Layout, sinogram: np.ndarray, angles: np.ndarray, center: float
) -> InverseProblem:
    """Return the problem of a sinogram that is NaN where it is unmeasured."""
    mask = ~np.isnan(sinogram)
    measured_angles = angles[mask.reshape(len(mask), -1).any(1)]
    if len(measured_angles) < MIN_VIEW_COUNT:
        raise InputError(
            f"a scan needs at least {MIN_VIEW_COUNT} views; got {len(measured_angles)} of {name}"
        )
    directions = np.sort(measured_angles % math.pi)
    gaps = np.diff(directions, append=directions[0] + math.pi)
    metadata = CTMetadata(
        views=len(measured_angles),
        detectors=mask.shape[-1],
        center=center,
        extrapolates=bool(gaps.max() > max(MIN_MISSING_WEDGE, 4 * gaps.mean())),
    )
    arrays = {"mask": mask, "angles": angles.copy(), "center": np.array(center, np.float64)}
    return InverseProblem(name, layout, np.nan_to_num(sinogram), arrays, metadata=metadata)
