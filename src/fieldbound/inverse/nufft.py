"""The non-uniform FFT, through finufft, and density compensation. All tensors are on the CPU.

A trajectory is (readouts, samples, axes) in cycles per field of view. The transforms have the
origin and the scale of `fourier.compute_centered_fft`.
"""

import math
from collections.abc import Sequence
from typing import Any

import finufft
import numpy as np
import torch
from torch import Tensor

from fieldbound.errors import InputError

NUFFT_TOLERANCE = 1e-5
#: The accepted range of the largest coordinate, as a fraction of the Nyquist limit N / 2.
MIN_EXTENT, MAX_EXTENT = 0.25, 1.1
DENSITY_ITERATION_COUNT, DENSITY_TOLERANCE = 8, 1e-4


def check_trajectory(trajectory: Any, shape: Sequence[int]) -> None:
    """Raise `InputError` unless `trajectory`, with or without a time axis, suits `shape`."""
    trajectory = torch.as_tensor(trajectory)
    actual = tuple(trajectory.shape)
    has_valid_shape = len(actual) in (3, 4) and actual[-1] == len(shape) and min(actual) > 0
    if not has_valid_shape or trajectory.is_complex():
        raise InputError(
            f"trajectory must be real with shape (readouts, samples, {len(shape)}) or (frames, "
            f"readouts, samples, {len(shape)}); got {trajectory.dtype} with shape {actual}"
        )
    if not MIN_EXTENT <= (2 * trajectory / torch.tensor(shape)).abs().max() <= MAX_EXTENT:
        raise InputError(
            f"trajectory must be in cycles per field of view, which reach about "
            f"{max(shape) / 2:g} for shape {tuple(shape)}; "
            f"got a largest coordinate of {float(trajectory.abs().max()):.4g}"
        )


def _create_plan(
    trajectory: Tensor,
    shape: Sequence[int],
    batch_size: int,
    oversampling: int = 1,
    tolerance: float = NUFFT_TOLERANCE,
) -> finufft.Plan:
    """Return the forward transform from a field of view of `oversampling` times `shape`.

    It has double precision: in single precision, finufft rejects `tolerance` for large images.
    """
    plan = finufft.Plan(
        2,
        tuple(oversampling * length for length in shape),
        batch_size,
        tolerance,
        nthreads=torch.get_num_threads(),
    )
    angles = 2 * np.pi * trajectory.double().numpy().reshape(-1, len(shape)) / np.array(shape)
    plan.setpts(*np.ascontiguousarray(angles.T))
    return plan


def _convert_to_array(values: Tensor) -> np.ndarray:
    return values.to(torch.complex128).resolve_conj().contiguous().numpy()


def compute_nufft(images: Tensor, trajectory: Tensor) -> Tensor:
    """Return the (batch, readouts, samples) transform of (batch, *shape) `images`."""
    shape = images.shape[1:]
    array = _create_plan(trajectory, shape, len(images)).execute(_convert_to_array(images))
    samples = torch.from_numpy(array).reshape(-1, *trajectory.shape[:-1])
    return samples.to(torch.complex64).mul_(math.prod(shape) ** -0.5)


def compute_adjoint_nufft(
    samples: Tensor, trajectory: Tensor, shape: Sequence[int], oversampling: int = 1
) -> Tensor:
    """Return the adjoint of `compute_nufft`, on a field of view of `oversampling` times `shape`."""
    plan = _create_plan(trajectory, shape, len(samples), oversampling)
    images = torch.from_numpy(plan.execute_adjoint(_convert_to_array(samples.flatten(1))))
    images = images.reshape(-1, *(oversampling * length for length in shape))
    return images.to(torch.complex64).mul_(math.prod(shape) ** -0.5)


def compute_density_weights(trajectory: Any, shape: Sequence[int]) -> Tensor:
    """Return each sample's area of k-space, in Cartesian cells, by Pipe and Menon's iteration.

    `adjoint(weights * measurements)` is then the gridding reconstruction. The kernel is the squared
    sinc, so a sample without neighbors has weight 1, as in a zero-filled Cartesian scan.

    Args:
        trajectory: (readouts, samples, axes), or (frames, readouts, samples, axes) to compensate
            each frame by itself.
        shape: The image's spatial shape.
    """
    trajectory = torch.as_tensor(trajectory)
    if trajectory.ndim == 4:
        return torch.stack([compute_density_weights(frame, shape) for frame in trajectory])
    plan = _create_plan(trajectory, shape, 1, 2, DENSITY_TOLERANCE)
    triangles = np.ix_(*((1 - abs(np.arange(-n, n)) / n) / n for n in shape))
    window, weights = math.prod(triangles), np.ones(trajectory[..., 0].numel(), np.complex128)
    for _ in range(DENSITY_ITERATION_COUNT):
        weights /= abs(plan.execute(window * plan.execute_adjoint(weights)))
    return torch.from_numpy(weights.real.astype(np.float32)).reshape(trajectory.shape[:-1])
