"""Checks that the simulated scans resemble the real one closely enough for an estimate."""

import numpy as np
from scipy import ndimage

from fieldbound.inverse.operators.cartesian import CoilOperator
from fieldbound.inverse.operators.identity import MaskedIdentity
from fieldbound.inverse.simulation import Simulation

#: The largest result of `Correction.compute_novelty` that is accepted. Tuning scans reach 2.2.
MAX_NOVELTY = 2.5
#: A pixel is predicted from the measured ones within this distance along each axis.
NEIGHBOR_RADIUS = 3
#: An estimate is withheld if the errors of those predictions have a higher kurtosis, and lie mostly
#: in fewer pixels than this. Photographs and medical images have a kurtosis of up to 80.
MAX_KURTOSIS, MIN_EFFECTIVE_COUNT = 100.0, 100.0


def explain_mismatch(simulation: Simulation, novelty: float) -> str | None:
    """Return why the simulation cannot score the real scan, or None. MRI has its own checks."""
    if isinstance(simulation.operator, MaskedIdentity) and _has_isolated_pixels(simulation):
        return (
            "a few isolated pixels hold most of the image's detail, and the measurements do not "
            "show whether they are noise, or how many more the mask hides"
        )
    # Our method amplifies such noise, and the surrogates would inherit it as detail.
    if (model := simulation.pixel_noise) and model.task_name == "deblur" and model.is_correlated:
        return (
            "the noise is correlated between pixels, so it cannot be told from blurred detail. "
            "Deblur the data as they were before any interpolation or smoothing"
        )
    if novelty > MAX_NOVELTY and not isinstance(simulation.operator, CoilOperator):
        return (
            "the simulated measurements do not reproduce the real ones, as with a wrong forward "
            "model or too wide a kernel"
        )
    return None


def _has_isolated_pixels(simulation: Simulation) -> bool:
    """Return whether few pixels dominate the residual of leave-one-out interpolation."""
    operator, values = simulation.operator, simulation.scans[0].measurements.numpy()
    mask, axes = operator.mask.numpy(), operator.spatial_axes[-2:]
    shape = [1 + 2 * NEIGHBOR_RADIUS * (axis in axes) for axis in range(-values.ndim, 0)]
    squared_distances = sum((index - index.max() / 2) ** 2 for index in np.indices(shape))
    kernel = np.where(squared_distances > 0, squared_distances, np.inf) ** -2
    sums, weights = (ndimage.convolve(v, kernel) for v in (values, mask.astype(np.float32)))
    is_used = mask & (weights > 0)
    powers = abs(values[is_used] - sums[is_used] / weights[is_used]).astype(float) ** 2
    if not powers.any():
        return False
    effective_count = powers.sum() ** 2 / np.square(powers).sum()
    return bool(effective_count < min(len(powers) / MAX_KURTOSIS, MIN_EFFECTIVE_COUNT))
