"""Self-calibration of a radial scan's gradient delays.

Delays move each spoke by S n, for its direction n and a symmetric 2 x 2 matrix S (Peters et al.,
2003). The spokes overlap near the center of k-space, so S is the matrix under which one smooth
k-space for each coil fits them best.
"""

from dataclasses import replace

import numpy as np
import scipy  # `scipy.optimize` is slow to import, and loads on first use.
from scipy.linalg import solve

from fieldbound.tasks.mri.kspace_data import SLICES, KSpaceData

#: The fit takes the samples within this radius from at most this many spokes.
FIT_RADIUS, MAX_SPOKE_COUNT, MIN_SPOKE_COUNT = 3.0, 48, 12
#: K-space is that of an image of this length and field of view, with this Tikhonov weight.
GRID_LENGTH, FIELD_OF_VIEW, WEIGHT = 12, 1.4, 1e-3
#: The largest entry of S, in cycles per field of view.
MAX_SHIFT = 2.0
#: S from its three distinct entries.
MATRIX_INDICES = np.array([[0, 2], [2, 1]])
#: A correction is applied if it leaves at most this fraction of the residual's energy, and moves
#: some spoke by this distance.
MAX_RESIDUAL_FRACTION, MIN_SHIFT = 0.5, 0.03


def correct_gradient_delays(scan: KSpaceData) -> KSpaceData:
    """Return the scan with corrected spokes, or unchanged if it shows no delay or is not radial."""
    if scan.trajectory is None:
        return scan
    chords = scan.trajectory[..., -1:, :] - scan.trajectory[..., :1, :]
    directions = chords / np.maximum(np.linalg.norm(chords, axis=-1, keepdims=True), 1e-6)
    offsets = (scan.trajectory * directions[..., ::-1] * [1, -1]).sum(-1)
    if np.abs(offsets).max() > MIN_SHIFT / 10:  # The readouts do not run through the center.
        return scan
    is_used = scan.mask & (np.linalg.norm(scan.trajectory, axis=-1) <= FIT_RADIUS)
    if scan.frame_axis == SLICES:
        is_used &= (np.arange(len(is_used)) == len(is_used) // 2)[:, None, None]
    is_spoke_used = is_used.any(-1)
    spoke_indices = np.flatnonzero(is_spoke_used)
    if len(spoke_indices) < MIN_SPOKE_COUNT:
        return scan
    is_spoke_used.flat[np.random.default_rng(0).permutation(spoke_indices)[MAX_SPOKE_COUNT:]] = (
        False
    )
    is_used &= is_spoke_used[..., None]
    used_directions = np.broadcast_to(directions, scan.trajectory.shape)[is_used]
    matrix = _fit_delays(scan.kspace[:, is_used], scan.trajectory[is_used], used_directions)
    shift = float(np.linalg.norm(matrix, 2))
    if shift < MIN_SHIFT:
        return scan
    note = (
        f"The spokes were moved by up to {shift:.2f} cycles per field of view, to correct the "
        "gradient delays that the data show; correct_delays=false keeps them as given."
    )
    trajectory = (scan.trajectory + directions @ matrix).astype(np.float32)
    return replace(scan, trajectory=trajectory, notes=(*scan.notes, note))


def _fit_delays(samples: np.ndarray, points: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return S for (coils, count) samples, or zeros if it does not improve the fit enough."""
    samples = samples.T.astype(np.complex128)
    samples /= np.linalg.norm(samples)
    positions = (np.arange(GRID_LENGTH) - (GRID_LENGTH - 1) / 2) * FIELD_OF_VIEW / GRID_LENGTH

    def compute_log_residual(entries: np.ndarray) -> float:
        moved = points + directions @ entries[MATRIX_INDICES]
        rows, columns = np.exp(-2j * np.pi * moved.T[..., None] * positions)
        model = (rows[:, :, None] * columns[:, None]).reshape(len(points), -1) / GRID_LENGTH
        normal = model.conj().T @ model + WEIGHT * np.eye(GRID_LENGTH**2)
        images = solve(normal, model.conj().T @ samples, assume_a="pos")
        return 2 * float(np.log(np.linalg.norm(model @ images - samples)))

    bounds, start = [(-MAX_SHIFT, MAX_SHIFT)] * 3, np.zeros(3)
    result = scipy.optimize.minimize(
        compute_log_residual, start, bounds=bounds, options={"ftol": 1e-4}
    )
    is_better = result.fun < compute_log_residual(start) + np.log(MAX_RESIDUAL_FRACTION)
    return result.x[MATRIX_INDICES] * is_better
