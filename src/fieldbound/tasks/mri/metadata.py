"""What a study records of a scan."""

from typing import Literal

from fieldbound.tasks.linear_inverse.metadata import InverseMetadata

#: The roles of the stored maps of the user's coils, and of the matrix to the operator's coils.
COIL_MAPS, COIL_TRANSFORM = "coil_maps", "coil_transform"
#: The role of the built-in image's magnitude, which is NaN outside the anatomy.
ANATOMY = "anatomy"


class MRIMetadata(InverseMetadata):
    """The `scan` object of `summary.json`."""

    acceleration: float
    coils: int
    #: The number of coils after compression, if that is fewer than `coils`.
    virtual_coils: int | None = None
    #: The source of the noise covariance, if the coils were prewhitened.
    prewhitening: Literal["noise scan", "data"] | None = None
    #: The noise scan's level over the data's, if they disagree and the level is estimated instead.
    noise_scan_ratio: float | None = None
    map_sets: int | None = None
    #: The noise level of a ground truth that is a fully sampled scan, and otherwise 0.
    truth_noise: float = 0.0
    #: The factor by which the truth was multiplied, if it is in other units than the samples.
    truth_scale: float | None = None
