"""A user's coil sensitivity maps, matched to k-space."""

from dataclasses import replace
from typing import Any

import numpy as np

from fieldbound.data.formats.registry import get_source_name, read_source
from fieldbound.errors import InputError
from fieldbound.tasks.mri.espirit import normalize_vectors
from fieldbound.tasks.mri.kspace_data import TIME, KSpaceData
from fieldbound.tasks.mri.readers.arrays import convert_to_complex
from fieldbound.tasks.mri.readers.bart import find_cfl_path, read_bart_maps
from fieldbound.tasks.mri.readers.raw import ImageSelection

#: By default, a second set is used if it explains this fraction of a coarse image's energy.
MIN_SECOND_SET_ENERGY = 1e-3
#: Maps count as normalized if their root-sum-of-squares is typically this close to 1.
MAX_GAIN_DEVIATION = 0.01


def read_map_sets(
    source: Any, scan: KSpaceData, are_coils_last: bool, selection: ImageSelection
) -> np.ndarray:
    """Read maps as (sets, coils, [slices,] ...), on the scan's encoded or cropped grid.

    Args:
        source: A path or an array, whose first axis may list sets.
        scan: The scan that they belong to.
        are_coils_last: Whether to try the coil axis last before trying it first.
        selection: The slice, repetition and echo to take from a BART file.
    """
    name, axis_count = get_source_name(source), len(scan.spatial_shape)
    leading = scan.map_shape[:-axis_count]
    if (path := find_cfl_path(source)) is not None:
        stored, are_coils_last = read_bart_maps(path, selection), True
    else:
        stored = read_source(source, default_variable="maps").array
    sets, long_count = stored.squeeze(), sum(n > 1 for n in scan.map_shape)
    if sets.ndim > long_count:  # Real and imaginary parts may lie on an axis.
        sets = convert_to_complex(name, sets)
    sets = convert_to_complex(name, sets + 0j)
    sets = sets[None] if sets.ndim == long_count else sets
    if leading[0] == 1:
        candidates = [sets[:, None]]
    else:
        coil_axes = [-1, len(leading), 1] if are_coils_last else [len(leading), 1, -1]
        candidates = [np.moveaxis(sets, axis, 1) for axis in coil_axes if sets.ndim > 2]
    shapes = [scan.map_shape, leading + scan.layout.shape[-axis_count:]]
    for candidate in candidates:
        if candidate.shape[1:] in shapes and len(candidate) <= 2:
            return candidate
    raise InputError(
        f"the maps {name} have shape {stored.squeeze().shape}, but {scan.name} needs one or two "
        f"sets of {scan.map_shape}"
    )


def attach_maps(name: str, sets: np.ndarray, scan: KSpaceData, set_count: int | None) -> KSpaceData:
    """Return the scan with `set_count` of `sets`: by default, those that explain its signal."""
    if not sets[0].any():
        raise InputError(f"the first set of the maps {name} is all zeros")
    if (set_count or 1) > len(sets):
        raise InputError(f"map_sets={set_count} needs two sets of maps; {name} has one")
    gain = np.linalg.norm(sets[0].astype(np.complex128), axis=0)
    # ESPIRiT's maps are 1 in the anatomy, and may fall off smoothly around it.
    if np.quantile(np.abs(gain[gain > 0] - 1), 0.5) > MAX_GAIN_DEVIATION:
        note = (
            f"The maps {name} were divided by their root-sum-of-squares, so the image is that of "
            "your model times that factor."
        )
        scan = replace(scan, map_gain=scan.crop_image(gain), notes=(*scan.notes, note))
    sets = normalize_vectors(sets, 1)
    if set_count is None:
        is_folded = len(sets) > 1 and _compute_second_set_energy(sets, scan) > MIN_SECOND_SET_ENERGY
        set_count = 2 if is_folded else 1
    return replace(scan, maps=np.ascontiguousarray(sets[0] if set_count == 1 else sets))


def _compute_second_set_energy(sets: np.ndarray, scan: KSpaceData) -> float:
    """Return the fraction of the energy that the second set explains and the first does not."""
    # The center of k-space is sampled densely, so its image has little aliasing or noise.
    window = np.exp(-np.square(scan.radius * min(scan.spatial_shape) / 12)).astype(np.float32)
    images = scan.compute_coil_images(scan.kspace / np.abs(scan.kspace).max() * window)
    images, (first, second) = images.mean(1) if scan.frame_axis == TIME else images, sets
    residual = images - first * (first.conj() * images).sum(0)
    return float(np.linalg.norm((second.conj() * residual).sum(0)) / np.linalg.norm(images)) ** 2
