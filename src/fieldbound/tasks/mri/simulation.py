"""Simulation of a scan of a known image."""

import math
from dataclasses import replace

import numpy as np
from scipy.ndimage import affine_transform

from fieldbound.data.formats.loaded_array import check_size
from fieldbound.errors import InputError
from fieldbound.memory import check_memory
from fieldbound.tasks.mri.coils import simulate_birdcage_maps
from fieldbound.tasks.mri.fourier import (
    get_center_box,
    transform_to_images,
    transform_to_kspace,
    transform_to_samples,
)
from fieldbound.tasks.mri.kspace_data import TIME, KSpaceData
from fieldbound.tasks.mri.readers.arrays import MIN_LENGTH
from fieldbound.tasks.mri.sampling import PATTERNS, create_sampling_mask
from fieldbound.tasks.mri.trajectories import TRAJECTORIES, create_trajectory

MAX_COIL_COUNT = 128
#: Peak memory of `simulate_scan`, in complex64 copies of the coil images.
SIMULATION_COPY_COUNT = 12
#: A trajectory's samples come from a grid that is this many times finer than the image's.
GRID_REFINEMENT = 2


def simulate_scan(
    name: str,
    image: np.ndarray,
    pattern: str,
    acceleration: float | None = None,
    noise: float = 0.0,
    coils: int = 1,
    seed: int = 0,
    has_time_axis: bool = False,
) -> KSpaceData:
    """Simulate an undersampled scan of `image`.

    Args:
        name: The scan's name, for messages.
        image: The true image, with two or three axes.
        pattern: A key of `PATTERNS` or `TRAJECTORIES`.
        acceleration: See `KSpaceData.acceleration`. By default the pattern's own.
        noise: The standard deviation of each complex sample's noise, in the image's units.
        coils: The number of birdcage coils.
        seed: The seed of the mask and the noise.
        has_time_axis: Whether the first of three axes is time. Each frame has its own samples.
    """
    if pattern not in PATTERNS | TRAJECTORIES:
        choices = ", ".join([*PATTERNS, *TRAJECTORIES])
        raise InputError(f"unknown pattern {pattern!r}; choose from {choices}")
    shape = image.shape[has_time_axis:]
    if len(shape) < 2 or image.ndim > 3 or min(shape) < MIN_LENGTH:
        raise InputError(
            f"{name} has shape {image.shape}; a scan needs two or three spatial axes of at least "
            f"{MIN_LENGTH} samples"
        )
    if type(coils) is not int or not 1 <= coils <= MAX_COIL_COUNT:
        raise InputError(f"coils must be an integer from 1 to {MAX_COIL_COUNT}; got {coils!r}")
    check_size((coils, *image.shape))
    check_memory(SIMULATION_COPY_COUNT * 8 * coils * image.size, f"simulating {coils} coils")
    rng, frames = np.random.default_rng(seed), image.reshape(-1, *shape)
    if pattern in TRAJECTORIES:
        scan = _sample_trajectory(name, frames, pattern, acceleration, coils)
    else:
        masks = [
            create_sampling_mask(pattern, shape, acceleration, rng, t) for t in range(len(frames))
        ]
        maps = None if coils == 1 else simulate_birdcage_maps(coils, shape)
        images = frames[None] if maps is None else maps[:, None] * frames
        scan = KSpaceData(name, transform_to_kspace(images, len(shape)), np.stack(masks), maps)
    kspace = (scan.kspace + noise * draw_white_noise(scan.kspace.shape, rng)) * scan.mask
    scan = replace(scan, kspace=kspace.astype(np.complex64), noise=noise)
    if has_time_axis:
        return replace(scan, frame_axis=TIME)
    trajectory = None if scan.trajectory is None else scan.trajectory[0]
    return replace(scan, kspace=scan.kspace[:, 0], mask=scan.mask[0], trajectory=trajectory)


def _sample_trajectory(
    name: str, frames: np.ndarray, pattern: str, acceleration: float | None, coil_count: int
) -> KSpaceData:
    """Return the noise-free samples of (frames, rows, columns) images."""
    shape = frames.shape[1:]
    trajectory, mask = create_trajectory(pattern, shape, acceleration, len(frames))
    fine_shape, maps = tuple(GRID_REFINEMENT * n for n in shape), None
    fine_maps = np.ones((1, *fine_shape), np.complex64)
    if coil_count > 1:
        fine_maps = simulate_birdcage_maps(coil_count, fine_shape)
        first_indices = (GRID_REFINEMENT * n // 2 - GRID_REFINEMENT * (n // 2) for n in shape)
        maps = fine_maps[:, *(slice(i, None, GRID_REFINEMENT) for i in first_indices)].copy()
    samples = [
        transform_to_samples(fine_maps * _refine_image(frame, fine_shape), points)
        for frame, points in zip(frames, trajectory, strict=True)
    ]
    kspace = np.stack(samples, 1)
    return KSpaceData(name, kspace, mask, maps, trajectory=trajectory, matrix_shape=shape)


def _refine_image(image: np.ndarray, fine_shape: tuple[int, ...]) -> np.ndarray:
    """Return an image on a finer grid, whose k-space extends that of `image` at the same scale.

    The extension is that of linear interpolation, so no image on the coarse grid fits it exactly.
    """
    offsets = np.array(image.shape) // 2 - np.array(fine_shape) // 2 / GRID_REFINEMENT
    matrix = np.eye(image.ndim) / GRID_REFINEMENT
    fine = affine_transform(image, matrix, offsets, fine_shape, order=1, mode="nearest")
    kspace = transform_to_kspace(fine, image.ndim) * math.sqrt(image.size / fine.size)
    kspace[get_center_box(fine_shape, image.shape)] = transform_to_kspace(image, image.ndim)
    return transform_to_images(kspace, image.ndim)


def draw_white_noise(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Draw complex64 Gaussian noise with a mean squared magnitude of 1."""
    return rng.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0] / 2**0.5
