"""The data of an MRI scan."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fieldbound.data.signal import Layout
from fieldbound.inverse.nufft import compute_density_weights
from fieldbound.tasks.mri.fourier import (
    backproject_samples,
    compute_kspace_radius,
    slice_last_axes,
    transform_to_images,
)

#: The letters of `axes=` for a series of 2-D frames: in time, and across separately excited slices.
TIME, SLICES = "t", "s"


@dataclass(frozen=True)
class SourceOrder:
    """How a plain array or a BART file stores k-space.

    Attributes:
        shape: The shape of the stored complex array.
        indices: Flat indices into it, of the shape of `KSpaceData.kspace`, before centering.
        frame_axis: The index in `shape` of the axis of time or slices, if there is one.
        uncentered_axes: The axes on which the file has the center of k-space at index 0.
        has_corner_origin: Whether the file's FFT took index 0 as the image's origin.
        is_bart: Whether the file is BART's.
    """

    shape: tuple[int, ...]
    indices: np.ndarray
    frame_axis: int | None = None
    uncentered_axes: tuple[int, ...] = ()
    has_corner_origin: bool = False
    is_bart: bool = False


@dataclass(frozen=True)
class KSpaceData:
    """K-space, with its sampling and its coil sensitivities.

    Attributes:
        name: The source's name, for messages.
        kspace: (coils, *mask.shape), centered, and zero where `mask` is false.
        mask: ([frames,] *spatial_shape), or ([frames,] readouts, samples) with a `trajectory`.
            True at the measured samples.
        maps: ([sets,] *map_shape). Each set has a root-sum-of-squares of 1 or 0. None for one
            uniform coil, or if they have yet to be estimated.
        noise: The standard deviation of a complex sample's noise, as the root mean square over
            the coils, if it is known.
        affine: From the indices (*spatial axes, [slice]) of the output to RAS millimeters.
        calibration: Of `map_shape`: the centered k-space of a separate calibration scan.
        crop: For each spatial axis, the part of the image that is output. None for all of it.
        source_order: The layout of `kspace` in the user's file, unless that is a raw format.
        notes: Sentences on what was inferred from the data.
        frame_axis: `TIME` or `SLICES` if the first axis of `mask` lists frames.
        trajectory: (*mask.shape, 2) in cycles per field of view. None for a Cartesian scan.
        matrix_shape: The rows and columns of the image of a scan with a `trajectory`.
        noise_covariance: (coils, coils) from a noise scan. Only its proportions are used.
        is_noise_from_scan: Whether `noise` is that noise scan's level rather than the user's.
        map_gain: The root-sum-of-squares of the user's maps on the output's grid, unless it is 1.
    """

    name: str
    kspace: np.ndarray
    mask: np.ndarray
    maps: np.ndarray | None = None
    noise: float | None = None
    affine: np.ndarray | None = None
    calibration: np.ndarray | None = None
    crop: tuple[slice, ...] | None = None
    source_order: SourceOrder | None = None
    notes: tuple[str, ...] = ()
    frame_axis: str | None = None
    trajectory: np.ndarray | None = None
    matrix_shape: tuple[int, ...] | None = None
    noise_covariance: np.ndarray | None = None
    is_noise_from_scan: bool = False
    map_gain: np.ndarray | None = None

    @property
    def frame_shape(self) -> tuple[int, ...]:
        """The number of frames or slices, or () for a single image."""
        return () if self.frame_axis is None else self.mask.shape[:1]

    @property
    def spatial_shape(self) -> tuple[int, ...]:
        """The shape of one frame's uncropped image."""
        return self.matrix_shape or self.mask.shape[len(self.frame_shape) :]

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The shape of the uncropped image of all frames."""
        return self.frame_shape + self.spatial_shape

    @property
    def map_shape(self) -> tuple[int, ...]:
        """The shape of one set of maps: (coils, [slices,] *spatial_shape)."""
        shape = self.image_shape if self.frame_axis == SLICES else self.spatial_shape
        return (len(self.kspace), *shape)

    @property
    def map_sets(self) -> np.ndarray:
        """The maps as (sets, *map_shape). They are 1 if there are none."""
        maps = np.ones(self.map_shape, np.complex64) if self.maps is None else self.maps
        return maps.reshape(-1, *self.map_shape)

    @property
    def layout(self) -> Layout:
        """The layout of the output image, whose first axis lists any frames."""
        shape, affine = self.crop_image(np.broadcast_to(0, self.image_shape)).shape, self.affine
        if affine is not None and self.frame_axis is not None:
            affine = affine[:, [2, 0, 1, 3]]
        return Layout(
            shape,
            is_complex=True,
            affine=None if affine is None else affine.tolist(),
            suffix=".nii.gz",
            axis_names={None: None, TIME: "tyx", SLICES: "zyx"}[self.frame_axis],
        )

    @property
    def acceleration(self) -> float:
        """The number of pixels per measured sample, or per unit length of the trajectory."""
        if self.trajectory is None:
            return self.mask.size / int(self.mask.sum())
        steps = np.linalg.norm(np.gradient(self.trajectory, axis=-2), axis=-1)
        return float(np.prod(self.image_shape) / steps[self.mask].sum(dtype=float))

    @property
    def radius(self) -> np.ndarray:
        """Each sample's distance from the center of k-space, where every axis ends at 1."""
        if self.trajectory is None:
            return np.broadcast_to(compute_kspace_radius(self.spatial_shape), self.mask.shape)
        return np.linalg.norm(2 * self.trajectory / self.spatial_shape, axis=-1)

    @cached_property
    def zero_filled(self) -> np.ndarray:
        """The uncropped adjoint reconstruction, with density compensation."""
        return self.combine_coil_images(self.compute_coil_images(self.kspace))

    def backproject_kspace(self, kspace: np.ndarray) -> np.ndarray:
        """Return the (coils, *image_shape) adjoint Fourier transform of an array like `kspace`."""
        if self.trajectory is None:
            return transform_to_images(kspace, len(self.spatial_shape))
        return backproject_samples(kspace, self.trajectory, self.spatial_shape)

    def compute_coil_images(self, kspace: np.ndarray) -> np.ndarray:
        """Return `backproject_kspace(kspace)` with density compensation."""
        if self.trajectory is None:
            return self.backproject_kspace(kspace)
        weights = np.zeros(self.mask.shape, np.float32)
        for frame in np.ndindex(self.frame_shape):
            if (mask := self.mask[frame]).any():
                points = self.trajectory[frame][mask][None]
                weights[frame][mask] = compute_density_weights(points, self.spatial_shape)[0]
        return self.backproject_kspace(kspace * weights)

    def combine_coil_images(self, images: np.ndarray) -> np.ndarray:
        """Return the ([sets,] *image_shape) least-squares fit of the maps to the coils' images."""
        if self.maps is None:
            return images[0]
        sets = self.map_sets[:, :, None] if self.frame_axis == TIME else self.map_sets
        if len(sets) == 1:
            return _project_images(images, sets[0])
        first, second = sets
        overlap = _project_images(second, first)
        second_image = _project_images(images, second - overlap * first)
        return np.stack([_project_images(images, first) - overlap * second_image, second_image])

    def crop_image(self, image: np.ndarray) -> np.ndarray:
        """Return the output region of an array whose last axes are `spatial_shape`."""
        return image if self.crop is None else slice_last_axes(image, self.crop)


def _project_images(images: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """Return each pixel's coefficient of `maps` in `images`, or 0 where the maps are zero."""
    energy = np.square(np.abs(maps)).sum(0)
    return (maps.conj() * images).sum(0) / np.where(energy > 1e-8, energy, np.inf)
