"""Tests of whether the lines in the fully sampled center of a 2-D scan agree with each other.

Estimated coil maps absorb a fault there, so no residual shows it. With several coils, the patches
of that region lie near a subspace, and a fault lowers their Gaussian likelihood.
"""

import itertools
from typing import NamedTuple

import numpy as np
import scipy  # `scipy.optimize` is slow to import, and loads on first use.
from numpy.lib.stride_tricks import sliding_window_view

#: The tested region is from this to that many samples wide along each axis.
MIN_WIDTH, MAX_WIDTH = 8, 40
#: The tests need this many coils, and use at most that many principal components.
MIN_COIL_COUNT, MAX_COIL_COUNT = 3, 6
#: A component below this fraction of the largest is rounding error, as from a duplicate coil.
MIN_SINGULAR_VALUE = 1e-4
KERNEL_WIDTH, MIN_PATCHES_PER_DIMENSION = 3, 3
#: This fraction of each variance is added to the patches' covariance, for noise-free data.
COVARIANCE_FLOOR = 1e-8
#: A line counts as predicted from its neighbors at this correlation.
MIN_CORRELATION = 0.9
#: The candidate translations along each axis, in pixels.
SHIFTS = (-4, -2, -1, 1, 2, 4)


class CalibrationGain(NamedTuple):
    """The complex gain of calibration samples, and the energy of the error that it adds."""

    gain: complex
    error_energy: float


def compute_strides(indices: np.ndarray) -> np.ndarray:
    """Return the stride that all of the (count, axes) `indices` share along each axis."""
    return np.gcd.reduce(indices - indices[:1]).clip(min=1)


def _find_center_box(mask: np.ndarray) -> tuple[slice, ...]:
    """Return a fully sampled box around the center of `mask` that no side can be added to."""
    limits = np.array([[length // 2, length // 2 + 1] for length in mask.shape])
    for _, axis, side in np.ndindex(max(mask.shape) // 2, mask.ndim, 2):
        grown = limits.copy()
        grown[axis, side] = np.clip(grown[axis, side] + 2 * side - 1, 0, mask.shape[axis])
        if mask[*(slice(*pair) for pair in grown)].all():
            limits = grown
    return tuple(slice(*pair) for pair in limits)


def _extract_patches(block: np.ndarray) -> np.ndarray:
    """Return one row of (coils, *kernel) for each patch of a (coils, rows, columns) block."""
    windows = sliding_window_view(block, (KERNEL_WIDTH,) * 2, (1, 2)).transpose(1, 2, 0, 3, 4)
    return windows.reshape(-1, len(block) * KERNEL_WIDTH**2)


def _compute_gram(block: np.ndarray) -> np.ndarray:
    """Return the second moment of a block's patches, with `COVARIANCE_FLOOR`."""
    patches = _extract_patches(block)
    gram = patches.conj().T @ patches
    return gram + COVARIANCE_FLOOR * np.diag(gram.diagonal())


class CalibrationRegion:
    """The fully sampled center of centered (coils, rows, columns) `kspace` with a 2-D `mask`."""

    def __init__(self, kspace: np.ndarray, mask: np.ndarray) -> None:
        box, self._mask, self._outer_mask = _find_center_box(mask), mask, mask.copy()
        self._outer_mask[box] = False
        self._box = tuple(
            slice(max(side.start, (n - MAX_WIDTH) // 2), min(side.stop, (n + MAX_WIDTH) // 2))
            for side, n in zip(box, mask.shape, strict=True)
        )
        self._block = block = kspace[:, *self._box].astype(complex)
        patch_count = np.prod(np.subtract(block.shape[1:], KERNEL_WIDTH - 1).clip(min=0))
        count = min(MAX_COIL_COUNT, patch_count // (MIN_PATCHES_PER_DIMENSION * KERNEL_WIDTH**2))
        vectors, values, _ = np.linalg.svd(block.reshape(len(block), -1), full_matrices=False)
        count = min(count, np.count_nonzero(values > MIN_SINGULAR_VALUE * values[0]))
        self._all_components = np.tensordot(
            (vectors[:, :count] / values[:count]).conj().T, kspace, 1
        )
        self._components = self._all_components[:, *self._box]

    @property
    def is_testable(self) -> bool:
        """Whether the region has enough coils and samples for the other methods."""
        coil_count, *shape = self._components.shape
        return coil_count >= MIN_COIL_COUNT and min(shape) >= MIN_WIDTH

    def estimate_extra_gain(self) -> CalibrationGain:
        """Return the most likely gain of the samples off the lattice, or 1 without a lattice."""
        if not len(indices := np.argwhere(self._outer_mask)):
            return CalibrationGain(1, 0)
        offsets = np.moveaxis(np.indices(self._outer_mask.shape), 0, -1)[self._box] - indices[0]
        if not (is_extra := (offsets % compute_strides(indices)).any(-1)).any():
            return CalibrationGain(1, 0)
        parts = [self._components * is_part for is_part in (~is_extra, is_extra)]
        lattice_gram, extra_gram = map(_compute_gram, parts)
        cross_gram = _extract_patches(parts[0]).conj().T @ _extract_patches(parts[1])
        extra_dimension = _extract_patches(is_extra[None]).mean() * len(cross_gram)

        def compute_loss(log_gain: np.ndarray) -> float:
            factor = np.exp(-complex(*log_gain))
            cross = factor * cross_gram
            gram = lattice_gram + cross + cross.conj().T + abs(factor) ** 2 * extra_gram
            return np.linalg.slogdet(gram)[1] + 2 * extra_dimension * log_gain[0]

        options = {"initial_simplex": [[0, 0], [0.3, 0], [0, 0.3]], "xatol": 1e-3, "fatol": 1e-3}
        result = scipy.optimize.minimize(
            compute_loss, [0, 0], method="Nelder-Mead", options=options
        )
        gain = np.exp(complex(*result.x))
        error = (1 - 1 / gain) * self._block[:, is_extra]
        return CalibrationGain(gain, float(np.linalg.norm(error) ** 2))

    def estimate_overall_gain(self) -> CalibrationGain:
        """Return the gain of the whole region, from the largest step at any of its sides.

        An imaging line may adjoin the region, or be its outermost line.
        """
        sides = itertools.product((0, 1), (1, -1), (0, 1))
        gain = max((self._measure_step(*side) for side in sides), key=lambda gain: abs(gain - 1))
        return CalibrationGain(gain, float(np.linalg.norm((1 - 1 / gain) * self._block) ** 2))

    def _measure_step(self, axis: int, direction: int, inset: int) -> complex:
        """Return a line's prediction from the region, as in GRAPPA, over its measurements.

        Both have noise, so the ratio lies between the slopes of the forward and of the reverse
        regression. The result is the one nearest to 1, or 1 if the line cannot be predicted.
        """
        lines, columns = self._box[axis], self._box[1 - axis]
        components = np.moveaxis(self._all_components, axis + 1, 1)[:, ::direction, columns]
        mask = np.moveaxis(self._mask, axis, 0)[::direction, columns]
        start, stop = lines.start, lines.stop
        start, stop = (start, stop) if direction == 1 else (len(mask) - stop, len(mask) - start)
        line, is_side = stop - inset, mask[stop:].any() and not mask[stop].all()
        if not is_side or (is_measured := mask[line, 1:-1]).sum() < MIN_WIDTH:
            return 1
        patches = _extract_patches(components[:, start:line])
        targets = (
            components[:, start + KERNEL_WIDTH : line + 1, 1:-1].reshape(len(components), -1).T
        )
        # Unweighted, the few patches around the zero frequency would decide the fit.
        norms = np.linalg.norm(patches, axis=1, keepdims=True)
        patches, targets, count = patches / norms, targets / norms, len(patches) - len(is_measured)
        weights = np.linalg.lstsq(patches[:count], targets[:count])[0]
        whitening = np.linalg.pinv(np.linalg.qr((targets - patches @ weights)[:count], "r"))
        predicted, measured = (
            (values * norms)[count:][is_measured] @ whitening
            for values in (patches @ weights, targets)
        )
        product = np.vdot(measured, predicted)
        predicted_norm, norm = np.linalg.norm(predicted), np.linalg.norm(measured)
        if not abs(product) > MIN_CORRELATION * predicted_norm * norm:
            return 1
        magnitude = np.clip(1, abs(product) / norm**2, predicted_norm**2 / abs(product))
        return magnitude * product / abs(product)

    def measure_translation_gain(self) -> float:
        """Return the largest factor by which a translation between two lines lowers their misfit.

        The misfit is the Mahalanobis energy of the patches that hold both lines, for the
        covariance of all other patches.
        """
        shape = self._outer_mask.shape
        frequencies = (np.fft.fftshift(np.fft.fftfreq(length)) for length in shape)
        grids = [grid[self._box] for grid in np.meshgrid(*frequencies, indexing="ij")]
        phases = [0 * grids[0], *(s * grid for s, grid in itertools.product(SHIFTS, grids))]
        ramps, largest = np.exp(2j * np.pi * np.array(phases)), 1.0
        gram = _compute_gram(self._components)
        for axis in (1, 2):
            order = np.arange(len(gram)).reshape(-1, KERNEL_WIDTH, KERNEL_WIDTH).swapaxes(1, axis)
            components, oriented = (x.swapaxes(1, axis) for x in (self._components, ramps))
            oriented_gram = gram[np.ix_(order.ravel(), order.ravel())]
            for edge in range(KERNEL_WIDTH - 1, components.shape[1] - KERNEL_WIDTH + 2):
                rows = slice(edge - KERNEL_WIDTH + 1, edge + KERNEL_WIDTH - 1)
                factors = oriented[:, rows].copy()
                factors[:, : KERNEL_WIDTH - 1] = 1
                patches = np.stack([_extract_patches(components[:, rows] * f) for f in factors])
                precision = np.linalg.inv(oriented_gram - patches[0].conj().T @ patches[0])
                misfits = ((patches @ precision) * patches.conj()).real.sum((1, 2))
                largest = max(largest, misfits[0] / misfits.min())
        return float(largest)
