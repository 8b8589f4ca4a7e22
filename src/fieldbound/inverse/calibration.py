"""Split conformal calibration: quantiles of scores from simulations whose truth is known."""

import functools
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from importlib.resources import files
from typing import Self

import numpy as np

from fieldbound.errors import InputError

#: The stored quantiles number about this many, or one for each source if that is more.
STORED_SCORE_COUNT = 200
ROUNDING_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Scores:
    """Nonconformity scores, in which each source has the same total weight.

    Attributes:
        count: The number of scores.
        source_count: The number of independent sources that they come from.
        values: Evenly spaced quantiles, of which the last is the largest score.
    """

    count: int
    source_count: int
    values: tuple[float, ...]

    @classmethod
    def from_sources(cls, sources: Iterable[Sequence[float]]) -> Self:
        """Summarize the scores of each source. A source without scores does not count."""
        groups = [group for group in sources if len(group)]
        if not groups:
            return cls(0, 0, ())
        scores = np.concatenate(groups)
        weights = np.concatenate([np.full(len(group), 1 / len(group)) for group in groups])
        stored_count = len(groups) * math.ceil(min(len(scores), STORED_SCORE_COUNT) / len(groups))
        levels = np.arange(1, stored_count + 1) / stored_count - ROUNDING_TOLERANCE
        values = np.quantile(scores, levels, weights=weights, method="inverted_cdf")
        return cls(len(scores), len(groups), tuple(float(f"{value:.4g}") for value in values))

    def compute_quantile(self, level: float) -> float:
        """Return the quantile at `level` * (S + 1) / S for S sources; infinity with too few scores.

        Above the level S / (S + 1), the largest score is extrapolated with an exponential tail.
        """
        if level * (self.count + 1) - ROUNDING_TOLERANCE > self.count:
            return math.inf
        certified_level = min(level, self.source_count / (self.source_count + 1))
        fraction = certified_level * (self.source_count + 1) / self.source_count
        score = self.values[math.ceil(fraction * len(self.values) - ROUNDING_TOLERANCE) - 1]
        return score * (math.log(1 - level) / math.log(1 - certified_level))


@dataclass(frozen=True)
class Calibration:
    """The scores that turn an estimate's standard error into an interval.

    Attributes:
        error: |estimated - true l2| in dB, over the estimate's `spread_db`.
        difference: The same for the difference between two methods.
        region: The same for a region's error.
        pixel: |error| / `error_map` of single entries.
        sources: The names of the images that were simulated.
    """

    error: Scores
    difference: Scores
    region: Scores
    pixel: Scores
    sources: tuple[str, ...]

    def to_json(self) -> str:
        """Return the text of a calibration file."""
        return json.dumps(asdict(self)) + "\n"

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Read the text of a calibration file."""
        try:
            stored = json.loads(text)
            scores = {
                key: Scores(
                    int(stored[key]["count"]),
                    int(stored[key]["source_count"]),
                    tuple(map(float, stored[key]["values"])),
                )
                for key in ("error", "difference", "region", "pixel")
            }
            return cls(**scores, sources=tuple(stored["sources"]))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"calibration must be a calibration of an inverse problem; got {error!r}"
            ) from error


@functools.cache
def load_default_calibration() -> Calibration:
    """Return the calibration that `benchmarks/inverse.py --split calibration` made."""
    return Calibration.from_json((files(__package__) / "calibration.json").read_text())
