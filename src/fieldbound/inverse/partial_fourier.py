"""Conjugate symmetry for the surrogate truths of a partial Fourier scan.

A reconstruction has little energy in the side of k-space that was never measured, and no held-out
line can show how much is missing. The opposite side has about the same energy, and the same edges.
"""

import torch
from torch import Tensor

from fieldbound.inverse.bands import compute_local_mean
from fieldbound.inverse.fourier import apply_circulant
from fieldbound.inverse.operator import LinearOperator
from fieldbound.inverse.operators.cartesian import CartesianSense

#: An axis is asymmetric if the extents of its two sides differ by this many cycles per pixel.
MIN_ASYMMETRY = 0.1
#: The standard deviation, in pixels, of the Gaussian that gives the image's smooth phase.
PHASE_STD = 5.0


def find_unmeasured_side(operator: LinearOperator) -> Tensor | None:
    """Return the unshifted frequencies beyond an asymmetric mask's shorter side, if it has one.

    It is None for one coil, where the `Correction` was fitted on surrogates without that side.
    """
    if not isinstance(operator, CartesianSense) or len(operator.mask) == 1:
        return None
    shape = operator.spatial_shape
    indices = torch.nonzero(operator.mask.reshape(-1, *shape).any(0))
    measured = (indices - torch.tensor(shape) // 2) / torch.tensor(shape)
    grids = torch.meshgrid([torch.fft.fftfreq(length) for length in shape], indexing="ij")
    is_unmeasured = torch.zeros(shape, dtype=torch.bool)
    for grid, lowest, highest in zip(grids, measured.amin(0), measured.amax(0), strict=True):
        if abs(highest + lowest) > MIN_ASYMMETRY:
            edge = torch.minimum(highest, -lowest) + 0.5 / max(shape)
            is_unmeasured |= -(highest + lowest).sign() * grid > edge
    return is_unmeasured if is_unmeasured.any() else None


def complete_spectrum(image: Tensor, operator: LinearOperator, side: Tensor) -> Tensor:
    """Return `image` with the frequencies `side` replaced by the mirror of the opposite ones."""
    mirrored = compute_local_mean(image, operator, PHASE_STD).sgn().square() * image.conj()
    return image + apply_circulant(side.float(), mirrored - image, operator.spatial_axes)
