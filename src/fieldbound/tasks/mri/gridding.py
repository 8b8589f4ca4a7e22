"""The Cartesian center of k-space from scattered samples, for the calibration of coil maps.

Images are flat vectors on a square grid of `GRID_LENGTH`, which is small enough for dense solves.
"""

import numpy as np
import scipy  # `scipy.spatial` is slow to import, and loads on first use.
from scipy.linalg import lu_factor, lu_solve, solve

from fieldbound.tasks.mri.espirit import normalize_vectors
from fieldbound.tasks.mri.fourier import backproject_samples, transform_to_kspace

#: The samples up to this coordinate are interpolated onto a grid of this length.
GRIDDING_EXTENT, GRID_LENGTH = 14, 32
#: The calibration region spans at most this fraction of the samples' extent.
MAX_EXTENT_FRACTION = 0.85
#: A point of the grid counts as measured if a sample lies within this distance.
MAX_DISTANCE = 0.7
#: Gaps are filled by parallel imaging if all points that are nearer than this are measured.
MIN_DENSE_RADIUS = 2
#: It is unnecessary if all that are nearer than this are.
SUFFICIENT_RADIUS = 12
#: The Tikhonov weights of images and of maps, where a Cartesian scan has eigenvalues of 1.
WEIGHT, MAP_WEIGHT = 0.01, 1e-4
#: The maps of the joint estimate are polynomials of this degree along each axis.
DEGREE, ITERATION_COUNT = 6, 4


def _find_dense_radius(points: np.ndarray) -> float:
    """Return the radius of the grid's innermost point that is not measured."""
    grid = np.indices((GRID_LENGTH,) * 2).T - GRID_LENGTH // 2
    is_gap = scipy.spatial.KDTree(points).query(grid)[0] > MAX_DISTANCE
    return float(np.linalg.norm(grid[is_gap], axis=-1).min())


def find_usable_center(points: np.ndarray) -> np.ndarray:
    """Return the mask of the part of `interpolate_center`'s result that can be trusted."""
    extent = min(GRIDDING_EXTENT, MAX_EXTENT_FRACTION * np.abs(points).max())
    is_inside = np.abs(np.arange(GRID_LENGTH) - GRID_LENGTH // 2) <= extent
    return np.outer(is_inside, is_inside) & (_find_dense_radius(points) >= MIN_DENSE_RADIUS)


def interpolate_center(samples: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the Cartesian k-space of the least-squares images of (coils, count) samples."""
    length, samples = GRID_LENGTH, samples / (np.abs(samples).max() or 1)
    adjoints = backproject_samples(samples[:, None], points[None], (length, length))
    adjoints = adjoints.reshape(len(samples), -1).T
    # The normal matrix is Toeplitz: its entries are the point spread function at each offset.
    ones = np.ones((1, 1, len(points)), np.complex64)
    point_spread = backproject_samples(ones, 2 * points[None], (2 * length,) * 2)[0] * 2 / length
    offsets = np.subtract.outer(np.arange(length), np.arange(length)) + length
    normal = point_spread[offsets[:, None, :, None], offsets[:, None]].reshape(length**2, -1)
    factors = lu_factor(_add_weight(normal, WEIGHT))
    images = lu_solve(factors, adjoints)
    if _find_dense_radius(points) < SUFFICIENT_RADIUS:
        prior = _estimate_jointly(normal, adjoints, images)
        images = prior + lu_solve(factors, adjoints - normal @ prior)
    return transform_to_kspace(images.T.reshape(-1, length, length), 2)


def _add_weight(normal: np.ndarray, weight: float) -> np.ndarray:
    return normal + weight * np.eye(len(normal), dtype=np.float32)


def _estimate_jointly(normal: np.ndarray, adjoints: np.ndarray, images: np.ndarray) -> np.ndarray:
    """Return (pixels, coils) products of one image and smooth maps, by JSENSE's alternation.

    Args:
        normal: The normal matrix of one coil.
        adjoints: (pixels, coils) back-projected samples.
        images: An initial estimate of the result.
    """
    polynomials = np.polynomial.legendre.legvander(np.linspace(-1, 1, GRID_LENGTH), DEGREE)
    basis = np.linalg.qr(np.kron(polynomials, polynomials))[0].astype(np.float32)
    image = np.linalg.norm(images, axis=1)
    for _ in range(ITERATION_COUNT):
        weighted = image[:, None] * basis / np.abs(image).max()
        system = _add_weight(weighted.conj().T @ normal @ weighted, MAP_WEIGHT)
        maps = normalize_vectors(basis @ solve(system, weighted.conj().T @ adjoints), 1)
        system = _add_weight(normal * (maps.conj() @ maps.T), WEIGHT)
        image = lu_solve(lu_factor(system), (maps.conj() * adjoints).sum(1))
    return maps * image[:, None]
