"""The selection of an ISMRMRD (MRD) file's acquisitions, and the noise that they measure."""

from pathlib import Path
from typing import Any

import ismrmrd
import numpy as np

from fieldbound.errors import InputError
from fieldbound.memory import check_memory
from fieldbound.tasks.mri.readers.raw import ImageSelection
from fieldbound.tasks.mri.virtual_coils import compute_covariance

Lines = list[ismrmrd.Acquisition]

NON_IMAGE_FLAGS = (
    ismrmrd.ACQ_IS_NOISE_MEASUREMENT,
    ismrmrd.ACQ_IS_NAVIGATION_DATA,
    ismrmrd.ACQ_IS_PHASECORR_DATA,
    ismrmrd.ACQ_IS_HPFEEDBACK_DATA,
    ismrmrd.ACQ_IS_DUMMYSCAN_DATA,
    ismrmrd.ACQ_IS_RTFEEDBACK_DATA,
    ismrmrd.ACQ_IS_SURFACECOILCORRECTIONSCAN_DATA,
    ismrmrd.ACQ_IS_PHASE_STABILIZATION_REFERENCE,
    ismrmrd.ACQ_IS_PHASE_STABILIZATION,
)
REFERENCE_FLAGS = (
    ismrmrd.ACQ_IS_PARALLEL_CALIBRATION,
    ismrmrd.ACQ_IS_PARALLEL_CALIBRATION_AND_IMAGING,
)
#: Key of `ImageSelection` -> the encoding counter that it selects. No key selects a cardiac phase.
COUNTERS = {"echo": "contrast", "slice": "slice", "repetition": "repetition", "phase": "phase"}


def read_acquisitions(path: Path) -> tuple[Any, Lines]:
    """Return the file's header and all of its acquisitions."""
    check_memory(2 * path.stat().st_size, "reading its acquisitions")
    with ismrmrd.File(str(path), "r") as file:
        dataset = file["dataset"]
        return dataset.header, dataset.acquisitions[:] if dataset.has_acquisitions() else []


def get_samples(line: ismrmrd.Acquisition) -> np.ndarray:
    """Return the (coils, samples) data without the discarded samples."""
    return line.data[:, line.discard_pre : line.number_of_samples - line.discard_post]


def get_points(line: ismrmrd.Acquisition) -> np.ndarray:
    """Return the (samples, coordinates) trajectory without the discarded samples."""
    return line.traj[line.discard_pre : line.number_of_samples - line.discard_post]


def get_steps(line: ismrmrd.Acquisition) -> tuple[int, int]:
    """Return the indices of the line's partition and phase encoding."""
    return line.idx.kspace_encode_step_2, line.idx.kspace_encode_step_1


def is_reference_only(line: ismrmrd.Acquisition) -> bool:
    """Return whether the line is flagged for calibration, and not also for imaging."""
    is_imaging = line.is_flag_set(ismrmrd.ACQ_IS_PARALLEL_CALIBRATION_AND_IMAGING)
    return line.is_flag_set(ismrmrd.ACQ_IS_PARALLEL_CALIBRATION) and not is_imaging


def select_frames(lines: Lines, selection: ImageSelection) -> tuple[list[Lines], str | None]:
    """Return the lines of each selected image, and the key of `COUNTERS` in which those differ."""
    if not lines:
        raise InputError("it has no imaging acquisitions")

    def group_lines(lines: Lines, key: str) -> list[Lines]:
        groups: dict[int, Lines] = {}
        for line in lines:
            groups.setdefault(getattr(line.idx, COUNTERS[key]), []).append(line)
        return [groups[value] for value in sorted(groups)]

    def select_lines(lines: Lines, key: str) -> Lines:
        groups = group_lines(lines, key)
        return groups[selection.resolve_index(key, len(groups))]

    open_keys = [key for key in COUNTERS if getattr(selection, key, None) is None]
    for key in (key for key in COUNTERS if key not in open_keys):
        lines = select_lines(lines, key)
    frame_key = selection.find_frame_key({key: len(group_lines(lines, key)) for key in open_keys})
    for key in (key for key in open_keys if key != frame_key):
        lines = select_lines(lines, key)
    return [lines] if frame_key is None else group_lines(lines, frame_key), frame_key


def select_reference_lines(reference_lines: Lines, image_line: ismrmrd.Acquisition) -> Lines:
    """Return the calibration lines of the image's slice, from its own repetition if possible."""
    lines = [line for line in reference_lines if line.idx.slice == image_line.idx.slice]
    for counter in ("repetition", "contrast", "phase", "set"):
        values = {getattr(line.idx, counter) for line in lines}
        value = getattr(image_line.idx, counter)
        value = value if value in values else min(values, default=0)
        lines = [line for line in lines if getattr(line.idx, counter) == value]
    return lines


def is_embedded(reference_lines: Lines, lines: Lines, encoding: Any) -> bool:
    """Return whether the reference lines belong to the image's own acquisition.

    Converters write `embedded` by default, so only the other modes are taken from the header.
    """
    mode = encoding.parallelImaging.calibrationMode if encoding.parallelImaging else None
    is_declared_separate = mode is not None and mode.value in ("separate", "external")
    image_steps = set(map(get_steps, lines))

    def get_context(line: ismrmrd.Acquisition) -> tuple[int, ...]:
        counters = (line.idx.repetition, line.idx.contrast, line.idx.phase, line.idx.set)
        return line.encoding_space_ref, line.number_of_samples, *counters

    return all(
        not is_declared_separate
        and get_steps(line) not in image_steps
        and get_context(line) == get_context(lines[0])
        for line in reference_lines
        if is_reference_only(line)
    )


def compute_noise_covariance(
    acquisitions: Lines, header: Any, coil_count: int, sample_time_us: float = 0.0
) -> np.ndarray | None:
    """Return the noise scans' covariance, for samples of that dwell time if it is positive."""
    samples = []
    for line in acquisitions:
        is_noise = line.is_flag_set(ismrmrd.ACQ_IS_NOISE_MEASUREMENT)
        if is_noise and line.active_channels == coil_count:
            has_dwell_times = line.sample_time_us > 0 and sample_time_us > 0
            dwell_ratio = line.sample_time_us / sample_time_us if has_dwell_times else 1
            samples.append(get_samples(line) * dwell_ratio**0.5)
    if not any(values.any() for values in samples):
        return None
    # The receiver's filter attenuates the edges of the band, which lowers a noise scan's variance
    # by this factor relative to the noise density within the field of view.
    system = header.acquisitionSystemInformation
    bandwidth = getattr(system, "relativeReceiverNoiseBandwidth", None) or 1
    return compute_covariance(np.concatenate(samples, 1)) / bandwidth
