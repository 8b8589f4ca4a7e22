"""Inference of the conventions of stored k-space: its shifts, and which samples were measured.

Every `kspace` here is (coils, *shape).
"""

import numpy as np
from scipy.ndimage import maximum_filter

from fieldbound.errors import InputError
from fieldbound.tasks.mri.fourier import compute_kspace_radius, transform_to_images
from fieldbound.tasks.mri.readers.raw import NON_CARTESIAN

IMAGE_ORIGINS = ("center", "corner")
#: Energy below this fraction of that half a field of view away marks an empty border.
EMPTY_BORDER_RATIO = 0.1
#: Likewise for a border that is only darker than the middle.
DARK_BORDER_RATIO = 0.6
#: A step between adjacent rows that exceeds all others by this factor is the wrap-around seam.
SEAM_RATIO = 1.15
#: A seam that exceeds all other steps by this factor suffices for "center" on one axis alone.
STRONG_SEAM_RATIO = 2
#: An FFT's rounding error is below this many machine epsilons of the largest sample.
ROUNDING_EPSILONS = 2
#: Next to a hole, a measured sample exceeds the rounding level and the hole by these factors.
MIN_STEP_OVER_ROUNDING, MIN_STEP_OVER_HOLE = 10, 1000
#: Rounding noise marks holes only if this fraction of k-space lies at such a step.
MIN_STEP_FRACTION = 0.002


def compute_energy_profile(array: np.ndarray, axis: int) -> np.ndarray:
    """Return the fraction of the energy at each index along `axis`."""
    magnitude = np.abs(np.moveaxis(array, axis, 0)).reshape(array.shape[axis], -1)
    energy = np.square(magnitude / magnitude.max()).sum(1, dtype=float)
    return energy / energy.sum()


def find_uncentered_axes(name: str, kspace: np.ndarray) -> tuple[int, ...]:
    """Return the negative indices of the axes that have zero frequency at index 0."""
    axes = []
    for axis in range(1 - kspace.ndim, 0):
        profile = compute_energy_profile(kspace, axis)
        # A sharp image has a flat spectrum too, but only spokes all peak at the same sample.
        if profile.max() < 1.5 / len(profile):
            raise InputError(
                f"{name} has no k-space center along its axis of {len(profile)}: that axis may be "
                f"coils or slices (see axes=), or spokes, and {NON_CARTESIAN}"
            )
        peak = int(profile.argmax())
        if min(peak, len(profile) - peak) <= len(profile) // 16:
            axes.append(axis)
    return tuple(axes)


def move_origin_to_center(kspace: np.ndarray) -> np.ndarray:
    """Convert centered k-space from an image origin at index 0 to one at n // 2."""
    for axis in range(1 - kspace.ndim, 0):
        length = kspace.shape[axis]
        ramp = np.exp(2j * np.pi * (np.arange(length) - length // 2) * (length // 2) / length)
        kspace = kspace * ramp.astype(np.complex64).reshape(-1, *[1] * (-1 - axis))
    return kspace


def infer_image_origin(kspace: np.ndarray) -> str | None:
    """Return the image origin of centered k-space, or None if the data leave it open.

    The two origins give the same image up to a circular shift of n // 2, so the task is to locate
    the image's border. It is either empty or, if the object fills the field of view, a seam.
    Scanners put the origin at the center, so "corner" needs a border on every axis.
    """
    shape = kspace.shape[1:]
    kspace = kspace / np.abs(kspace).max()
    images = transform_to_images(kspace, len(shape))
    # The low-pass filter suppresses the noise and aliasing that would fill an empty border.
    window = np.exp(-np.square(compute_kspace_radius(shape) * min(shape) / 16)).astype(np.float32)
    blurred = transform_to_images(kspace * window, len(shape))
    # Each array is (axes, 2), with one column for each of IMAGE_ORIGINS.
    energies, seams = np.zeros((2, len(shape), 2))
    for axis, length in enumerate(shape):
        borders = [0, length // 2]
        profile = compute_energy_profile(blurred, axis + 1)
        energies[axis] = length * (profile[borders] + np.roll(profile, 1)[borders]) / 2
        seams[axis] = _compute_seam_scores(images, axis, borders)
    opposite_energies = energies[:, ::-1]
    is_occupied = opposite_energies > 0.2
    is_empty = is_occupied & (energies < EMPTY_BORDER_RATIO * opposite_energies)
    is_dark = is_occupied & (energies < DARK_BORDER_RATIO * opposite_energies)
    is_border = is_empty | (seams > SEAM_RATIO)
    if is_empty[:, 0].all():
        return "center"
    if is_empty[:, 1].all():
        # Separate objects in the four corners also leave the middle of every axis empty.
        return "corner" if _is_corner_occupied(images) else None
    if is_border[:, 1].any():
        return "corner" if is_border[:, 1].all() and not is_border[:, 0].any() else None
    # An empty margin on one axis may be the gap beside an off-center object.
    is_supported = (is_border | is_dark)[:, 0].all()
    return "center" if is_supported or (seams[:, 0] > STRONG_SEAM_RATIO).any() else None


def _is_corner_occupied(images: np.ndarray) -> bool:
    """Return whether the voxels that a corner origin would move to the center hold any signal."""
    energy = np.square(np.abs(images)).sum(0)
    corners = energy[np.ix_(*[[0, -1]] * energy.ndim)]
    return bool(corners.mean() > EMPTY_BORDER_RATIO * energy.mean())


def _compute_seam_scores(images: np.ndarray, axis: int, borders: list[int]) -> list[float]:
    """Return the step at each of `borders`, relative to the largest step between other rows."""
    differences = np.linalg.norm(images - np.roll(images, 1, axis + 1), axis=0)
    # The square root favors a seam along the whole row over a short edge of high contrast.
    rows = np.sqrt(np.moveaxis(differences, axis, 0)).reshape(differences.shape[axis], -1)
    steps = rows.mean(1, dtype=float) ** 2
    min_step = 1e-3 * float(np.abs(images).max())
    # Undersampling spreads a seam to the adjacent rows.
    return [
        steps[border] / max(np.roll(steps, -border)[2:-1].max(), min_step) for border in borders
    ]


def find_measured_samples(kspace: np.ndarray) -> np.ndarray:
    """Return the mask of centered k-space's samples that are neither zero nor rounding noise.

    A masked spectrum that went through an FFT and back has rounding noise in its holes. A smooth
    spectrum also reaches the rounding level, but gradually: only holes end in a step.
    """
    magnitude = np.abs(kspace).max(0).astype(float)
    measured = magnitude > 0
    if not measured.any():  # An empty frame of a series.
        return measured
    neighbors = maximum_filter(magnitude, size=3, mode="constant")
    for dtype in (np.float64, np.float32):
        level = ROUNDING_EPSILONS * float(np.finfo(dtype).eps) * magnitude.max()
        is_small = measured & (magnitude <= level)
        step = np.maximum(MIN_STEP_OVER_ROUNDING * level, MIN_STEP_OVER_HOLE * magnitude)
        step_count = np.count_nonzero(is_small & (neighbors > step))
        if step_count >= max(MIN_STEP_FRACTION * magnitude.size, 4):
            measured &= ~is_small
    if not measured.all() and _has_compact_support(kspace, measured):
        return np.ones_like(measured)
    return measured


def _has_compact_support(kspace: np.ndarray, measured: np.ndarray) -> bool:
    """Return whether the image is zero, up to rounding, on a hyperplane across every axis.

    Missing samples would alias into those margins, so the zeros are the spectrum's own, such as
    a rectangle's. Regular undersampling is the exception, and has holes next to the center.
    """
    if not measured[tuple(slice(n // 2 - 1, n // 2 + 2) for n in measured.shape)].all():
        return False
    images = transform_to_images(kspace / np.abs(kspace).max(), measured.ndim)
    profiles = (compute_energy_profile(images, axis) for axis in range(1, images.ndim))
    return all(np.quantile(profile, 0.1) < 1e-12 * profile.max() for profile in profiles)
