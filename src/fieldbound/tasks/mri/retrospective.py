"""A scan with a known image: fully sampled k-space or an image, which is then undersampled."""

from dataclasses import replace

import numpy as np

from fieldbound.data.formats.registry import read_source
from fieldbound.errors import InputError
from fieldbound.tasks.mri.inputs import read_scan_problem
from fieldbound.tasks.mri.kspace_data import TIME
from fieldbound.tasks.mri.options import MRIOptions
from fieldbound.tasks.mri.problem import ScanProblem
from fieldbound.tasks.mri.readers.masks import is_fully_sampled
from fieldbound.tasks.mri.readers.truth import ScanTruth
from fieldbound.tasks.mri.sampling import PATTERNS, create_sampling_mask

MASK_SEED = 0


def read_retrospective_problem(options: MRIOptions) -> ScanProblem:
    """Undersample `data` with `mask`, or with the pattern `simulate`, and keep it as the truth."""
    if options.simulate is None:
        if options.mask is None:
            raise InputError("task=mri needs the sampling to apply: mask=FILE or simulate=PATTERN")
        return read_scan_problem(options)
    options.reject_keys(["mask"], "does not apply with simulate=, which names the sampling")
    unset = dict.fromkeys(["simulate", "acceleration", "coils", "resolution"])
    try:
        scan = read_scan_problem(options.model_copy(update=unset)).scan
    except InputError as error:
        # The k-space reader recommends that key for a complex array that is an image.
        if "add simulate=" in str(error) or _is_real_array(options):
            return read_scan_problem(options)
        raise
    options.reject_keys(("coils", "resolution"), "is for an image, not for k-space")
    if scan.trajectory is not None or options.simulate not in PATTERNS:
        raise InputError(
            f"measured k-space must be Cartesian, and simulate= one of {', '.join(PATTERNS)}; "
            f"got {scan.name} and simulate={options.simulate}"
        )
    if not is_fully_sampled(scan.mask):
        raise InputError(f"{scan.name} must be fully sampled; got {scan.mask.mean():.0%} of it")
    rng = np.random.default_rng(MASK_SEED)
    masks = [
        create_sampling_mask(options.simulate, scan.spatial_shape, options.acceleration, rng, index)
        for index in range(len(scan.mask) if scan.frame_axis == TIME else 1)
    ]
    mask = scan.mask & np.squeeze(masks)
    undersampled = replace(scan, kspace=scan.kspace * mask, mask=mask)
    return ScanProblem(
        undersampled, ScanTruth(scan.kspace), None, options.map_sets, options.virtual_coils
    )


def _is_real_array(options: MRIOptions) -> bool:
    try:
        return read_source(options.data, options.variable).array.dtype.kind in "biuf"
    except InputError:
        return False
