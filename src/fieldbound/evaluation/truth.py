"""The distance to the ground truth."""

from dataclasses import dataclass

import numpy as np

from fieldbound.estimation.gap import compute_l2_norm


@dataclass(frozen=True)
class GroundTruth:
    """Ground truth, and how to measure a distance to it.

    Attributes:
        values: (*lattice, channels), NaN where unknown.
        magnitudes_only: Whether to compare complex magnitudes only.
    """

    values: np.ndarray
    magnitudes_only: bool = False

    def compute_difference(self, output: np.ndarray) -> np.ndarray:
        """Return `output` minus the truth, with 0 where the truth is unknown."""
        if not self.magnitudes_only:
            return np.nan_to_num(output - self.values, copy=False)
        first, second = (np.hypot(a[..., :1], a[..., 1:]) for a in (output, self.values))
        return first - second

    def compute_distance(self, output: np.ndarray, region: np.ndarray | None = None) -> float:
        """Return the l2 error of `output`, over the mask `region` if it is given."""
        difference = self.compute_difference(output)
        if region is not None:
            difference = difference[region[..., : difference.shape[-1]]]
        return compute_l2_norm(difference)
