"""ESPIRiT (Uecker et al., 2014) for one slice.

The patches of a fully sampled block of k-space span a subspace. In the image, its projector is one
(coils, coils) matrix for each pixel, whose eigenvectors of eigenvalue 1 are the sensitivities.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fieldbound.tasks.mri.fourier import resize_kspace, transform_to_images

MAX_KERNEL_WIDTH = 6
#: The subspace has the singular values above this fraction of the largest, and above the noise.
SINGULAR_VALUE_THRESHOLD = 0.01
#: The noise level is read at this quantile of the singular values, which must lie beyond the
#: signal's: the calibration matrix needs this many of them for each entry of the kernel.
NOISE_QUANTILE, MIN_RANK_RATIO = 0.2, 3
#: The second set of maps is zero where its eigenvalue is below this.
MIN_SECOND_EIGENVALUE = 0.9
#: Eigenvectors are computed on a grid of this length, and refined at full size by this many steps
#: of orthogonal iteration.
COARSE_LENGTH, ITERATION_COUNT = 40, 6
#: The steepness of the block's window for the sets' energies, and for the maps' phase. The first
#: is lower, because blur across the border of the image looks like a fold.
ENERGY_WINDOW, PHASE_WINDOW = 2.0, 4.0
#: The number of matrix entries that are evaluated at once.
CHUNK_SIZE = 2**18


class EspiritCalibration:
    """The calibration of a (coils, rows, columns) block around the center of k-space.

    Attributes:
        energies: The energy of the low-resolution image in the first and second set of maps.
    """

    def __init__(self, block: np.ndarray) -> None:
        scale = float(np.abs(block).max())
        block = (block / (scale or 1)).astype(np.complex64)
        self._coefficients = _compute_projector_coefficients(block)
        self._block = block
        shape = (COARSE_LENGTH, COARSE_LENGTH)
        eigenvalues, vectors = np.linalg.eigh(self._evaluate_matrices(shape, slice(None)))
        self._coarse_vectors = vectors[..., :-3:-1].copy()
        images = self._compute_images(shape, ENERGY_WINDOW)
        parts = (self._coarse_vectors.conj() * images[..., None]).sum(-2)
        parts[..., 1] *= eigenvalues[..., -2] > MIN_SECOND_EIGENVALUE
        self.energies = scale**2 * np.square(np.abs(parts)).sum((0, 1), dtype=float)

    def _compute_images(self, shape: tuple[int, ...], steepness: float) -> np.ndarray:
        """Return the (*shape, coils) low-resolution coil images, under a Gaussian window."""
        rows, columns = (steepness * (np.arange(n) - n // 2) / n for n in self._block.shape[1:])
        windowed = self._block * np.exp(-(rows[:, None] ** 2) - columns**2).astype(np.float32)
        return np.moveaxis(transform_to_images(resize_kspace(windowed, shape), 2), 0, -1)

    def _evaluate_matrices(self, shape: tuple[int, ...], rows: slice) -> np.ndarray:
        """Return the (rows, columns, coils, coils) matrices in some rows of an image of `shape`."""
        row_waves, column_waves = (
            np.exp(2j * np.pi * np.outer(np.arange(n) - n // 2, np.arange(k) - k // 2) / n)
            for n, k in zip(shape, self._coefficients.shape, strict=False)
        )
        partial = np.tensordot(row_waves[rows].astype(np.complex64), self._coefficients, 1)
        matrices = column_waves.astype(np.complex64) @ partial.reshape(*partial.shape[:2], -1)
        return matrices.reshape(*matrices.shape[:2], *partial.shape[2:])

    def compute_maps(self, shape: tuple[int, ...], set_count: int) -> np.ndarray:
        """Return orthonormal (sets, coils, *shape) maps that make the low-resolution image real.

        The first set is not cropped to the anatomy, so that the image shows what was measured.
        """
        indices = (
            np.rint((np.arange(n) - n // 2) * COARSE_LENGTH / n).astype(int) + COARSE_LENGTH // 2
            for n in shape
        )
        maps = self._coarse_vectors[..., :set_count][np.ix_(*(i % COARSE_LENGTH for i in indices))]
        row_count = max(CHUNK_SIZE // (shape[1] * maps.shape[2] ** 2), 1)
        for start in range(0, shape[0], row_count):
            rows = slice(start, start + row_count)
            maps[rows] = _refine_eigenvectors(self._evaluate_matrices(shape, rows), maps[rows])
        coil_images = self._compute_images(shape, PHASE_WINDOW)
        images = (maps.conj() * coil_images[..., None]).sum(-2, keepdims=True)
        return (maps * np.exp(1j * np.angle(images))).transpose(3, 2, 0, 1)


def _extract_patches(block: np.ndarray, kernel_shape: tuple[int, ...]) -> np.ndarray:
    """Return the calibration matrix, with one column of (coils, *kernel_shape) for each patch."""
    windows = sliding_window_view(block, kernel_shape, (1, 2)).transpose(0, 3, 4, 1, 2)
    return windows.reshape(len(block) * math.prod(kernel_shape), -1)


def _compute_projector_coefficients(block: np.ndarray) -> np.ndarray:
    """Return the Fourier coefficients of the pixels' matrices, as (*offsets, coils, coils)."""
    height, width = (min((n + 1) // 2, MAX_KERNEL_WIDTH) for n in block.shape[1:])
    patches = _extract_patches(block, (height, width))
    is_wide = patches.shape[0] <= patches.shape[1]
    gram = patches @ patches.conj().T if is_wide else patches.conj().T @ patches
    energies, vectors = np.linalg.eigh(gram)
    threshold = SINGULAR_VALUE_THRESHOLD**2 * energies[-1]
    if len(energies) >= MIN_RANK_RATIO * height * width:
        noise_ratio = _compute_noise_ratio(min(patches.shape) / max(patches.shape))
        threshold = max(threshold, noise_ratio * np.quantile(energies, NOISE_QUANTILE))
    is_signal = energies > min(threshold, energies[-1] / 4)
    basis = vectors[:, is_signal]
    if not is_wide:
        basis = patches @ basis / np.sqrt(energies[is_signal])
    projector = (basis @ basis.conj().T).reshape(2 * (len(block), height, width))
    coefficients = np.zeros((2 * height - 1, 2 * width - 1, len(block), len(block)), np.complex64)
    for row, column in np.ndindex(height, width):
        offsets = np.s_[height - 1 - row :, width - 1 - column :]
        coefficients[offsets][:height, :width] += projector[..., row, column].transpose(1, 2, 0, 3)
    return coefficients / (height * width)


def _compute_noise_ratio(aspect_ratio: float) -> float:
    """Return the largest eigenvalue of noise over that at `NOISE_QUANTILE` (Marchenko-Pastur)."""
    low, high = (1 - math.sqrt(aspect_ratio)) ** 2, (1 + math.sqrt(aspect_ratio)) ** 2
    values = low + (high - low) * (np.arange(4000) + 0.5) / 4000
    cumulative = np.cumsum(np.sqrt((high - values) * (values - low)) / values)
    return high / float(np.interp(NOISE_QUANTILE * cumulative[-1], cumulative, values))


def _refine_eigenvectors(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return the leading (..., coils, sets) eigenvectors, from approximations of them."""
    if vectors.shape[-1] == 1:
        for _ in range(ITERATION_COUNT):
            vectors = matrices @ vectors
        return normalize_vectors(vectors, -2)
    for _ in range(ITERATION_COUNT // 2):
        first, second = np.moveaxis(matrices @ (matrices @ vectors), -1, 0)
        first = normalize_vectors(first, -1)
        second = second - first * (first.conj() * second).sum(-1, keepdims=True)
        vectors = np.stack([first, normalize_vectors(second, -1)], -1)
    # The iteration does not separate two eigenvalues that are both near 1.
    eigenvalues, rotations = np.linalg.eigh(vectors.conj().mT @ matrices @ vectors)
    vectors = vectors @ rotations[..., ::-1]
    vectors[..., 1] *= eigenvalues[..., :1] > MIN_SECOND_EIGENVALUE
    return vectors


def normalize_vectors(vectors: np.ndarray, axis: int) -> np.ndarray:
    """Return `vectors` with a norm of 1 along `axis`, or of 0 where they are zero."""
    norms = np.sqrt(np.square(np.abs(vectors), dtype=float).sum(axis, keepdims=True))
    return (vectors * (1 / np.where(norms > 0, norms, 1))).astype(np.complex64)
