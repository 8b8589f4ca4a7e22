"""Noise prewhitening and coil compression: one matrix from the measured coils to virtual ones."""

import itertools
import math
from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from fieldbound.tasks.mri.kspace_data import KSpaceData

#: Eigenvalues of a noise covariance are raised to this fraction of their mean.
MIN_EIGENVALUE = 1e-3
#: The quantiles of the samples' radii that bound the inner and the outer shell of k-space.
SHELL_QUANTILES = (0.25, 0.55, 1.0)
#: A block of the image has at least this many independent samples for each coil.
MIN_SAMPLES_PER_COIL = 4
MAX_BLOCK_COUNT, MAX_FRAME_COUNT, ITERATION_COUNT = 64, 4, 12
#: A mask consists of lines if its runs of samples are this long on average.
MIN_READOUT_LENGTH = 16
#: No pixel lies this many fields of view from the image's center.
MIN_OUTSIDE_DISTANCE = 0.75
#: Two shells hold mostly noise if their variances differ by less than this factor.
MAX_SHELL_RATIO = 1.6
#: An estimated covariance is used if it differs from white noise by this multiple of its error.
MIN_SIGNIFICANCE = 2.0
#: Default compression keeps this many coils, or more if it would lose this fraction of the energy.
MIN_VIRTUAL_COIL_COUNT, MAX_LOST_ENERGY = 8, 1e-3
#: The signal's covariance is taken within this radius of k-space, where every axis ends at 1.
SIGNAL_RADIUS = 0.25


def mix_coils(matrix: np.ndarray | None, values: np.ndarray, axis: int = 0) -> np.ndarray:
    """Apply a (new coils, coils) matrix along `axis`. None stands for the identity."""
    if matrix is None:
        return values
    mixed = np.tensordot(matrix.astype(np.complex64), values, (1, axis))
    return np.ascontiguousarray(np.moveaxis(mixed, 0, axis))


def compute_covariance(samples: np.ndarray) -> np.ndarray:
    """Return the (coils, coils) second moment of (coils, ...) samples, in double precision."""
    samples = samples.reshape(len(samples), -1).astype(np.complex128)
    return samples @ samples.conj().T / samples.shape[1]


def compute_noise_std(covariance: np.ndarray) -> float:
    """Return the root mean square of the coils' standard deviations."""
    return math.sqrt(covariance.diagonal().real.mean())


def compute_whitening_matrix(covariance: np.ndarray) -> np.ndarray:
    """Return the Hermitian matrix that makes the noise white and keeps its mean variance."""
    eigenvalues, vectors = np.linalg.eigh(covariance)
    gains = np.maximum(eigenvalues / eigenvalues.mean(), MIN_EIGENVALUE) ** -0.5
    return (vectors * gains) @ vectors.conj().T


def estimate_noise_covariance(scan: KSpaceData) -> tuple[np.ndarray, float] | None:
    """Estimate the coils' noise covariance from the outer part of k-space.

    Noise is the same in every shell of k-space, whereas signal decays, so the estimates from two
    shells show how much signal remains in them.

    Returns:
        The covariance, and the root mean square error of the logarithms of its eigenvalues. None
        if the signal hides the noise.
    """
    scan = _select_frames(scan)
    limits = np.quantile(scan.radius[scan.mask], SHELL_QUANTILES)
    estimate = _estimate_from_blocks if scan.trajectory is None else _estimate_from_oversampling
    inner, outer = (
        estimate(scan, _create_shell_weights(scan, *pair)) for pair in itertools.pairwise(limits)
    )
    if inner is None or outer is None:
        return None
    log_ratios = np.log(eigh(inner, outer, eigvals_only=True))
    if abs(log_ratios.mean()) > math.log(MAX_SHELL_RATIO):
        return None
    return outer, math.sqrt(np.square(log_ratios).mean())


def is_significantly_colored(covariance: np.ndarray, error: float) -> bool:
    """Return whether a result of `estimate_noise_covariance` is better than white noise."""
    return bool(np.log(np.linalg.eigvalsh(covariance)).std() > MIN_SIGNIFICANCE * error)


def _select_frames(scan: KSpaceData) -> KSpaceData:
    """Return at most `MAX_FRAME_COUNT` evenly spaced frames."""
    if scan.frame_axis is None:
        return scan
    frames = slice(None, None, math.ceil(len(scan.mask) / MAX_FRAME_COUNT))
    trajectory = None if scan.trajectory is None else scan.trajectory[frames]
    return replace(
        scan, kspace=scan.kspace[:, frames], mask=scan.mask[frames], trajectory=trajectory
    )


def _create_shell_weights(scan: KSpaceData, low: float, high: float) -> np.ndarray:
    """Return weights between two radii. A step would spread the anatomy over the background."""
    position = np.clip((scan.radius - low) / (high - low or 1), 0, 1)
    return (np.sin(np.pi * np.sqrt(position)).clip(0) * scan.mask).astype(np.float32)


def _estimate_from_oversampling(scan: KSpaceData, weights: np.ndarray) -> np.ndarray | None:
    """Return the covariance of a trajectory's weighted readouts outside the field of view."""
    assert scan.trajectory is not None
    steps = np.linalg.norm(np.gradient(scan.trajectory, axis=-2), axis=-1)
    step = float(steps[weights > 0].max(initial=0))
    is_outside = np.abs(np.fft.fftfreq(weights.shape[-1])) > MIN_OUTSIDE_DISTANCE * step
    if np.count_nonzero(weights) * is_outside.mean() < 4 * MIN_SAMPLES_PER_COIL * len(scan.kspace):
        return None
    projections = np.fft.fft(scan.kspace * weights**2, norm="ortho")[..., is_outside]
    covariance = compute_covariance(projections) / np.mean(weights**4)
    return covariance if _has_full_rank(covariance) else None


def _has_full_rank(covariance: np.ndarray) -> bool:
    eigenvalues = np.linalg.eigvalsh(covariance)
    return bool(eigenvalues[0] > MIN_EIGENVALUE * eigenvalues.mean())


def _estimate_from_blocks(scan: KSpaceData, weights: np.ndarray) -> np.ndarray | None:
    """Return the covariance of weighted Cartesian samples, without as much signal as possible.

    Their coil images are divided into squares, and into strips along each axis, since aliasing
    spares only the margins of the readout. The division with the least signal is taken.
    """
    axes = range(len(scan.frame_shape), scan.mask.ndim)
    run_count = min(np.count_nonzero(np.diff(scan.mask, axis=axis)) for axis in axes) / 2
    if run_count * MIN_READOUT_LENGTH > scan.mask.sum():
        return None  # Without whole lines, aliasing spreads the signal as evenly as noise.
    if not (energy := float(np.square(weights).sum())):
        return None
    pixel_count, axis_count = math.prod(scan.image_shape), len(scan.spatial_shape)
    sample_count = min(energy**2 / float((weights**4).sum()), pixel_count / 4)
    block_count = min(sample_count / (MIN_SAMPLES_PER_COIL * len(scan.kspace)), MAX_BLOCK_COUNT)
    if block_count < 2**axis_count:
        return None
    images = scan.backproject_kspace(scan.kspace * weights) * math.sqrt(pixel_count / energy)
    estimates = []
    for exponents in (*np.eye(axis_count), np.full(axis_count, 1 / axis_count)):
        blocks = [images]
        for axis, count in enumerate((block_count**exponents).astype(int), -axis_count):
            count = min(count, images.shape[axis])
            blocks = [part for block in blocks for part in np.array_split(block, count, axis)]
        covariances = np.array([compute_covariance(block) for block in blocks])
        estimates.append(_find_shared_covariance(covariances, sample_count / len(blocks)))
    valid = [estimate for estimate in estimates if estimate is not None]
    return min(valid, key=lambda estimate: np.linalg.slogdet(estimate)[1], default=None)


def _find_shared_covariance(covariances: np.ndarray, sample_count: float) -> np.ndarray | None:
    """Return the part that all blocks' covariances share, if it has full rank.

    A block's signal lies in the few directions of the coils' sensitivities there. Each iteration
    replaces the directions that exceed the current estimate's sampling range with that estimate.
    """
    limit = (1 + math.sqrt(covariances.shape[-1] / sample_count)) ** 2
    # The start is the mean of the blocks with the least signal.
    order = np.argsort(np.trace(covariances, axis1=1, axis2=2).real)
    covariance = covariances[order[: max(len(order) // 4, 1)]].mean(0)
    for _ in range(ITERATION_COUNT):
        if not _has_full_rank(covariance):
            return None
        factor = np.linalg.cholesky(covariance)
        inverse = np.linalg.inv(factor)
        values, vectors = np.linalg.eigh(inverse @ covariances @ inverse.conj().T)
        values = np.where(values > limit, 1, values)
        covariance = factor @ ((vectors * values[:, None]) @ vectors.conj().mT).mean(0)
        covariance = covariance @ factor.conj().T
    return covariance


def compute_coil_transform(
    scan: KSpaceData, noise_covariance: np.ndarray | None, virtual_coil_count: int | None
) -> np.ndarray | None:
    """Return the (virtual coils, coils) matrix, or None if the coils stay as they are.

    Args:
        scan: The measured scan.
        noise_covariance: None if the noise is white.
        virtual_coil_count: The number of principal components to keep. By default, as many as
            hold all but `MAX_LOST_ENERGY` of the signal.
    """
    whitening = None if noise_covariance is None else compute_whitening_matrix(noise_covariance)
    coil_count = len(scan.kspace)
    if coil_count <= (virtual_coil_count or MIN_VIRTUAL_COIL_COUNT):
        return whitening
    matrix = np.eye(coil_count) if whitening is None else whitening
    signal = compute_covariance(scan.kspace[:, scan.mask & (scan.radius < SIGNAL_RADIUS)])
    energies, vectors = np.linalg.eigh(matrix @ signal @ matrix.conj().T)
    if virtual_coil_count is None:
        required_count = np.count_nonzero(np.cumsum(energies) > MAX_LOST_ENERGY * energies.sum())
        virtual_coil_count = max(int(required_count), MIN_VIRTUAL_COIL_COUNT)
    if virtual_coil_count == coil_count:
        return whitening
    return vectors[:, ::-1][:, :virtual_coil_count].conj().T @ matrix
