"""The field of view and the position of an ISMRMRD (MRD) file's image."""

from typing import Any

import ismrmrd
import numpy as np

#: ISMRMRD's patient coordinates are DICOM's, and NIfTI's differ in the sign of two axes.
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
POSITION_TOLERANCE_MM = 0.5


def get_zyx(vector: Any) -> tuple[Any, ...]:
    """Return a header's vector in the order of the array's axes."""
    return vector.z, vector.y, vector.x


def compute_crop(encoding: Any) -> tuple[slice, ...]:
    """Return reconSpace's field of view in encoded voxels. Nothing is interpolated."""
    spaces = (encoding.encodedSpace, encoding.reconSpace)
    matrices = (get_zyx(space.matrixSize) for space in spaces)
    fovs = (get_zyx(space.fieldOfView_mm) for space in spaces)
    crop = []
    for length, recon_length, fov, recon_fov in zip(*matrices, *fovs, strict=True):
        cropped_length = recon_length or length
        if fov > 0 and recon_fov > 0 and abs(length * recon_fov / fov - recon_length) > 1:
            cropped_length = round(length * recon_fov / fov)
        cropped_length = min(cropped_length, length)
        if length > 1:
            start = length // 2 - cropped_length // 2
            crop.append(slice(start, start + cropped_length))
    return tuple(crop)


def compute_affine(line: ismrmrd.Acquisition, space: Any) -> np.ndarray | None:
    """Return the affine from the indices of an encoding space to RAS millimeters.

    Without direction cosines it holds only the voxel size, and without a field of view it is None.
    """
    shape = np.array(get_zyx(space.matrixSize))
    voxel_size = np.array(get_zyx(space.fieldOfView_mm)) / shape
    if not (voxel_size[shape > 1] > 0).all():
        return None
    voxel_size[voxel_size <= 0] = 1
    order = np.argsort(shape == 1, kind="stable")  # A slice's axis of length 1 goes last.
    directions = np.array([line.slice_dir[:], line.phase_dir[:], line.read_dir[:]]).T
    if not directions[:, 0].any():
        directions[:, 0] = np.cross(directions[:, 2], directions[:, 1])
    if not directions.any(0).all():
        return np.diag([*voxel_size[order], 1])
    affine = np.eye(4)
    affine[:3, :3] = (directions * voxel_size)[:, order]
    affine[:3, 3] = line.position[:] - affine[:3, :3] @ (shape[order] // 2)
    return LPS_TO_RAS @ affine


def sort_slices(lines: list[ismrmrd.Acquisition]) -> list[int]:
    """Return the order of slices along their normal, given a line of each. Ties keep theirs."""
    normal = np.cross(lines[0].read_dir[:], lines[0].phase_dir[:])
    heights = np.array([line.position[:] for line in lines]) @ normal
    is_descending = (np.diff(heights) < 0).all()
    return np.argsort(-heights if is_descending else heights, kind="stable").tolist()


def compute_stack_affine(lines: list[ismrmrd.Acquisition], space: Any) -> np.ndarray | None:
    """Return `compute_affine` with the step between slices as its third column.

    It holds only the voxel size unless the slices are parallel and evenly spaced.
    """
    first, *others = (compute_affine(line, space) for line in lines)
    if first is None:
        return None
    differences = np.diff(np.array([first, *others]), axis=0)
    steps = differences[..., 3]
    is_even = np.ptp(steps, axis=0).max() < POSITION_TOLERANCE_MM < np.linalg.norm(steps[0])
    if not is_even or np.abs(differences[..., :3]).max() > 1e-3:
        return np.diag([*np.linalg.norm(first[:3, :3], axis=0), 1])
    first[:, 2] = steps.mean(0)
    return first
