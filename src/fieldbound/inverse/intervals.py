"""Conformal intervals of stored scores. NumPy only, so that a study is analyzed without torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fieldbound.estimation.estimate import MAX_HALF_WIDTH_DB
from fieldbound.estimation.gap import compute_l2_norm
from fieldbound.estimation.ladder import Unavailable
from fieldbound.inverse.calibration import Calibration

#: The standard error of the fraction of the error that lies in a region of `REGION_SIZE` entries.
REGION_SPREAD_DB, REGION_SIZE = 1.5, 100
#: The fraction of the entries whose absolute error lies below the error band.
BAND_LEVEL = 0.9


class Interval(NamedTuple):
    """An estimate with its limits at the requested level."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class ErrorScore:
    """An image's uncalibrated error. The field names are part of the file format."""

    l2: float
    #: The standard error of `l2` in dB, which the calibration scales to an interval.
    spread_db: float
    #: The fraction of the squared error that lies in the operator's null space.
    unmeasured_fraction: float
    #: Why `l2` cannot be trusted, if it cannot.
    reason: str | None = None
    #: The error if the measurements have no noise, where the interval must include that case.
    noise_free_l2: float | None = None
    #: The error under other hypotheses that the data allow, each of which the interval includes.
    alternative_l2s: Sequence[float] = ()


def compute_region_spread(spread_db: float, region_size: int, image_size: int) -> float:
    """Return the standard error in dB of a region's error, given that of the whole image's."""
    own_spread_db = REGION_SPREAD_DB * (REGION_SIZE / region_size) ** 0.15
    return math.hypot(spread_db, own_spread_db * math.sqrt(1 - region_size / image_size))


def compute_error_interval(
    score: ErrorScore,
    calibration: Calibration,
    level: float,
    region: tuple[np.ndarray, np.ndarray] | None = None,
) -> Interval | Unavailable:
    """Return the interval of an l2 error, or why it is withheld.

    Args:
        score: That of the whole image.
        calibration: The scores that scale its standard error.
        level: The interval's coverage.
        region: For the error of a region: the image's error map, and the region's boolean mask.
    """
    l2, spread_db, scores = score.l2, score.spread_db, calibration.error
    if region is not None:
        error_map, mask = region
        l2, scores = compute_l2_norm(error_map[mask]), calibration.region
        spread_db = compute_region_spread(spread_db, error_map[mask].size, error_map.size)
    quantile = scores.compute_quantile(level)
    half_width_db = spread_db * quantile
    if score.reason:
        return Unavailable(score.reason)
    if math.isinf(quantile):
        return Unavailable(
            f"the calibration has {scores.count} cases, which is too few for level={level}"
        )
    if not half_width_db <= MAX_HALF_WIDTH_DB:
        return Unavailable(
            "the measurements do not determine the error: its interval would be "
            f"+-{half_width_db:.0f} dB, and at most {MAX_HALF_WIDTH_DB:.0f} dB is reported"
        )
    factor = 10 ** (half_width_db / 20)
    included = [
        value * l2 / score.l2
        for value in (score.noise_free_l2, *score.alternative_l2s)
        if value is not None
    ]
    return Interval(l2, min([l2 / factor, *included]), max([l2 * factor, *included]))


def compute_difference_interval(
    ratio_db: float, spread_db: float, calibration: Calibration, level: float
) -> Interval | None:
    """Return the interval of the ratio of two methods' errors, or None if it is too wide."""
    half_width_db = spread_db * calibration.difference.compute_quantile(level)
    if not half_width_db <= MAX_HALF_WIDTH_DB:
        return None
    return Interval(ratio_db, ratio_db - half_width_db, ratio_db + half_width_db)


def compute_error_band(error_map: np.ndarray, calibration: Calibration) -> np.ndarray:
    """Return the `BAND_LEVEL` quantile of each entry's absolute error."""
    return calibration.pixel.compute_quantile(BAND_LEVEL) * error_map
