"""Ridge regressions for what the simulation misses, and for its standard error. NumPy only.

Their inputs are those of `diagnostics.compute_features`, none of which identifies an operator.
"""

import functools
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.resources import files

import numpy as np

#: By name, one value for each frequency band.
Features = Mapping[str, np.ndarray]
#: A band's log gain is linear in the products of each feature with each of these.
INTERACTION_FEATURES = ("one", "fully_lost_fraction", "invisibility", "held_out_noise_fraction")
#: The range of a band's log gain. Larger increases are extrapolations: without them, the tuning
#: scans' held-out misses are no worse.
LOG_GAIN_RANGE = (-3.0, 0.4)
#: The standard error of every estimate is at least this.
MIN_SPREAD_DB = 0.25
#: A feature's deviation from its typical value is at least this many standard deviations.
MIN_DEVIATION = 0.3


def evaluate_gain_terms(names: Iterable[str], features: Features) -> np.ndarray:
    """Return the (bands, names * interactions) inputs of the regression of the log gains."""
    return np.stack([features[a] * features[b] for a in names for b in INTERACTION_FEATURES], 1)


def evaluate_spread_terms(
    statistics: Mapping[str, list[float]], features: Features, errors: np.ndarray
) -> np.ndarray:
    """Return the inputs of the regression of the log standard error.

    For each feature, they are its mean over the error, and the log of its mean deviation from the
    tuning scans' median, so that an unusual scan gets a wider interval.
    """
    fractions, terms = errors / errors.sum(), []
    for name, (median, std) in statistics.items():
        deviation = fractions @ abs(features[name] - median) / std
        terms += [fractions @ features[name], math.log(MIN_DEVIATION + deviation)]
    return np.array(terms)


@dataclass(frozen=True)
class Correction:
    """The regressions' coefficients. Each mapping has the same features in the same order.

    Attributes:
        statistics: Each feature's median and standard deviation in the tuning scans.
        log_gains: The coefficients of `evaluate_gain_terms`, in the log of a band's true over its
            estimated squared error.
        log_spreads: Those of `evaluate_spread_terms`, in the log of the standard error in dB.
    """

    statistics: dict[str, list[float]]
    log_gains: dict[str, list[float]]
    log_spreads: dict[str, list[float]]

    def correct_errors(self, errors: np.ndarray, features: Features) -> np.ndarray:
        """Return each band's corrected squared error."""
        coefficients = np.ravel(list(self.log_gains.values()))
        log_gains = evaluate_gain_terms(self.log_gains, features) @ coefficients
        return errors * np.exp(log_gains.clip(*LOG_GAIN_RANGE))

    def compute_spread_db(self, errors: np.ndarray, features: Features) -> float:
        """Return the uncalibrated standard error of the sum of the corrected `errors`."""
        terms = evaluate_spread_terms(self.statistics, features, errors)
        return max(math.exp(terms @ np.ravel(list(self.log_spreads.values()))), MIN_SPREAD_DB)

    def compute_novelty(self, errors: np.ndarray, features: Features) -> float:
        """Return the features' root mean square deviation from the tuning scans', in their stds."""
        deviations = [
            np.average(abs(features[name] - median), weights=errors) / std
            for name, (median, std) in self.statistics.items()
        ]
        return math.sqrt(np.mean(np.square(deviations)))


@functools.cache
def load_correction() -> Correction:
    """Return the model that `benchmarks/inverse.py --split tuning` fitted."""
    return Correction(**json.loads((files(__package__) / "correction.json").read_text()))
