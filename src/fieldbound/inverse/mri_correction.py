"""The gain and the standard error of the simulated error of an MRI scan.

The general `Correction` was fitted on ideal operators. It underestimates measured Cartesian scans
with several coils, and has no series, so these have a small regression of their own.
"""

import functools
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files

import numpy as np

from fieldbound.inverse.correction import MIN_SPREAD_DB, Features
from fieldbound.inverse.matching import TINY, Statistics
from fieldbound.inverse.operator import LinearOperator
from fieldbound.inverse.operators.cartesian import CoilOperator
from fieldbound.inverse.operators.noncartesian import NonCartesianSense
from fieldbound.inverse.partial_fourier import find_unmeasured_side


@dataclass(frozen=True)
class MRICorrection:
    """Coefficients of `compute_scan_features`, by name.

    Attributes:
        gains_db: Their weighted sum is the ratio of the true to the simulated error.
        spreads_db: The weighted features add in quadrature to the least standard error.
    """

    gains_db: dict[str, float]
    spreads_db: dict[str, float]

    def compute_gain_db(self, features: Mapping[str, float]) -> float:
        """Return the correction of the error of `average_simulated_errors`."""
        return sum(gain * features[name] for name, gain in self.gains_db.items())

    def compute_spread_db(self, features: Mapping[str, float]) -> float:
        """Return the uncalibrated standard error of the corrected error."""
        terms = (spread * features[name] for name, spread in self.spreads_db.items())
        return math.hypot(MIN_SPREAD_DB, *terms)


@functools.cache
def load_mri_correction() -> MRICorrection:
    """Return the model that `benchmarks/mri_correction.py` fitted."""
    return MRICorrection(**json.loads((files(__package__) / "mri_correction.json").read_text()))


def average_simulated_errors(statistics: list[Statistics]) -> np.ndarray:
    """Return each band's mean squared error over the simulated scans."""
    return np.mean([item.error for item in statistics[1:]], 0) + TINY


def _is_series(operator: LinearOperator) -> bool:
    return operator.has_time_axis and not operator.has_independent_frames


def compute_scan_features(
    operator: LinearOperator, errors: np.ndarray, features: Features
) -> dict[str, float]:
    """Return the regression's inputs. Those of each band are averaged over its `errors`."""
    return {
        "one": 1.0,
        "fold_mismatch": float(np.average(features["fold_mismatch"], weights=errors)),
        "error_scatter": float(np.average(features["error_scatter"], weights=errors)),
        "partial_fourier": float(find_unmeasured_side(operator) is not None),
        "series": float(_is_series(operator)),
        "trajectory": float(isinstance(operator, NonCartesianSense)),
    }


def correct_scan_errors(
    operator: LinearOperator,
    statistics: list[Statistics],
    features: Features,
    general: tuple[np.ndarray, float],
) -> tuple[np.ndarray, float]:
    """Return each band's squared error of our image, and their sum's standard error in dB.

    Args:
        operator: The forward model. Any but one of MRI keeps `general`.
        statistics: Our method's statistics on the real scan, and then on the simulated ones.
        features: The result of `compute_features`.
        general: The result of the general `Correction`, which a single image keeps if it has
            one coil or a trajectory. A trajectory's interval widens, since few interleaves alias
            coherently.
    """
    if not isinstance(operator, CoilOperator):
        return general
    errors, correction = average_simulated_errors(statistics), load_mri_correction()
    scan_features = compute_scan_features(operator, errors, features)
    spread_db = correction.compute_spread_db(scan_features)
    if (len(operator.mask) == 1 or scan_features["trajectory"]) and not _is_series(operator):
        return general[0], math.hypot(general[1], spread_db * scan_features["trajectory"])
    return errors * 10 ** (correction.compute_gain_db(scan_features) / 10), spread_db
