"""Faults that are added to the scans of `mri_cases.py`."""

from dataclasses import replace

import numpy as np
from mri_cases import Scan, build_mask

from fieldbound.tasks.mri.fourier import transform_to_images, transform_to_kspace

MOTION_PIXELS = 2
#: When the object is displaced: in the scan's second half, in random readouts, or periodically.
MOTION_PATTERNS = ["step", "random", "periodic"]
#: A folded field of view has this fraction of the rows.
FOLDED_FRACTION = 0.7
#: A spike has this fraction of the largest sample's magnitude.
SPIKE_FRACTION, SPIKE_COUNT = 0.3, 2


def add_motion(scan: Scan, pattern: str, rng: np.random.Generator) -> Scan:
    """Translate the object during some readouts, along one image axis. Rows are read in order."""
    shape, axis = scan.reference.shape[1:], rng.integers(2)
    if scan.trajectory is None:
        frequencies = np.indices(shape)[axis] - shape[axis] // 2
        is_read = scan.mask.any(1)
    else:
        frequencies, is_read = scan.trajectory[..., axis], np.ones(len(scan.trajectory), bool)
    times = is_read.cumsum() / is_read.sum()
    fractions = {
        "step": times > rng.uniform(0.35, 0.65),
        "random": rng.random(len(times)) < 0.5,
        "periodic": np.sin(2 * np.pi * (rng.uniform(3, 6) * times + rng.random())),
    }[pattern]
    phase = 2 * np.pi * MOTION_PIXELS * fractions[:, None] * frequencies / shape[axis]
    return replace(scan, kspace=(scan.kspace * np.exp(-1j * phase)).astype(np.complex64))


def add_spikes(scan: Scan, rng: np.random.Generator) -> Scan:
    """Add an impulse to all coils at `SPIKE_COUNT` measured samples."""
    kspace = scan.kspace.reshape(len(scan.kspace), -1).copy()
    peaks = np.abs(kspace).max(1)
    for index in rng.choice(np.flatnonzero(kspace[0]), SPIKE_COUNT):
        kspace[:, index] += SPIKE_FRACTION * peaks * np.exp(2j * np.pi * rng.random(len(peaks)))
    return replace(scan, kspace=kspace.reshape(scan.kspace.shape))


def fold_scan(scan: Scan, mask_name: str, rng: np.random.Generator) -> Scan:
    """Reduce a Cartesian scan's field of view along the rows, so that the object wraps around."""
    images = transform_to_images(scan.reference, 2)
    length = 2 * round(FOLDED_FRACTION * images.shape[1] / 2)
    rows = (np.arange(images.shape[1]) - images.shape[1] // 2 + length // 2) % length
    folded = np.zeros_like(images[:, :length])
    np.add.at(folded, (slice(None), rows), images)
    reference, mask = transform_to_kspace(folded, 2), build_mask(mask_name, folded.shape[1:], rng)
    covariance = scan.reference_covariance * images.shape[1] / length
    return Scan(reference * mask, reference, mask, None, covariance)
