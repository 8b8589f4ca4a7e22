"""The transforms of `fieldbound.inverse` for NumPy arrays, and coordinates in k-space."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from fieldbound.inverse.fourier import compute_centered_fft, compute_centered_ifft
from fieldbound.inverse.nufft import compute_adjoint_nufft, compute_nufft


def convert_to_tensor(array: np.ndarray) -> torch.Tensor:
    """Return a tensor of `array`, which shares its memory if torch can."""
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def transform_to_kspace(images: np.ndarray, axis_count: int) -> np.ndarray:
    """Return the centered, orthonormal FFT over the last `axis_count` axes."""
    return compute_centered_fft(convert_to_tensor(images), tuple(range(-axis_count, 0))).numpy()


def transform_to_images(kspace: np.ndarray, axis_count: int) -> np.ndarray:
    """Return the inverse of `transform_to_kspace`."""
    return compute_centered_ifft(convert_to_tensor(kspace), tuple(range(-axis_count, 0))).numpy()


def transform_to_samples(images: np.ndarray, trajectory: np.ndarray) -> np.ndarray:
    """Return the NUFFT of (coils, rows, columns) images at (readouts, samples, 2) positions."""
    return compute_nufft(convert_to_tensor(images), convert_to_tensor(trajectory)).numpy()


def backproject_samples(
    samples: np.ndarray, trajectory: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """Return the adjoint of `transform_to_samples`. Both arrays may have a frame axis."""
    if trajectory.ndim == 4:
        pairs = zip(samples.swapaxes(0, 1), trajectory, strict=True)
        return np.stack([backproject_samples(*pair, shape) for pair in pairs], 1)
    return compute_adjoint_nufft(
        convert_to_tensor(samples), convert_to_tensor(trajectory), shape
    ).numpy()


def compute_kspace_radius(shape: tuple[int, ...]) -> np.ndarray:
    """Return each sample's distance from the center of k-space, where every axis ends at 1."""
    coordinates = np.ix_(*((np.arange(n) - n // 2) / (n / 2) for n in shape))
    return np.sqrt(sum(np.square(axis) for axis in coordinates))


def get_center_box(shape: tuple[int, ...], lengths: tuple[int, ...]) -> tuple[slice, ...]:
    """Return the box of `lengths` whose own center is the center of `shape`."""
    pairs = zip(shape, lengths, strict=True)
    return tuple(slice(n // 2 - k // 2, n // 2 - k // 2 + k) for n, k in pairs)


def slice_last_axes(array: np.ndarray, sides: Iterable[slice]) -> np.ndarray:
    """Return the view of `array` with `sides` applied to its last axes."""
    index: Any = (..., *sides)
    return array[index]


def resize_kspace(kspace: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Crop or zero-pad the last axes of centered k-space to `shape`."""
    old_shape = kspace.shape[-len(shape) :]
    common = tuple(map(min, old_shape, shape))
    resized = np.zeros(kspace.shape[: -len(shape)] + shape, kspace.dtype)
    center = slice_last_axes(resized, get_center_box(shape, common))
    center[...] = slice_last_axes(kspace, get_center_box(old_shape, common))
    return resized
