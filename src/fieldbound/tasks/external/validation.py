"""The `validation` key: reading true samples, and the estimator that they anchor."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
from scipy.fft import rfftn

from fieldbound.data.signal import Signal
from fieldbound.errors import InputError
from fieldbound.estimation.estimate import Estimate
from fieldbound.estimation.ladder import Unavailable
from fieldbound.estimation.validation import (
    MAX_BALANCE_SCORE,
    MIN_SAMPLE_COUNT,
    SampledError,
    is_balanced,
)
from fieldbound.storage.rungs import RungOutputs, StoredRung
from fieldbound.tasks.estimator import ErrorEstimator, ErrorMaps

#: A uniform sample's periodogram exceeds the logarithm of its size by this with probability 1e-6.
PERIODOGRAM_MARGIN = 14
#: Samples are in other units or another orientation if that explains all but this of their error.
MAX_REMAINING_ERROR_FRACTION = 0.4
#: A gain between the samples and the reconstruction beyond this factor is one of units.
MAX_GAIN = 1.5
#: Below this correlation, noise in the reconstruction can explain such a gain.
MIN_CORRELATION = 0.9


def _is_uniform(is_sampled: np.ndarray, is_eligible: np.ndarray, values: np.ndarray) -> bool:
    """Test lattice masks for clusters, lines, regular patterns, and a selection by value."""
    count, fraction = int(is_sampled.sum()), float(is_sampled.sum() / is_eligible.sum())
    variance = count * (1 - fraction)
    power = np.abs(rfftn(is_sampled - np.float32(fraction) * is_eligible)).max() ** 2
    is_spread = power <= variance * (math.log(is_sampled.size) + PERIODOGRAM_MARGIN)
    return bool(is_spread) and is_balanced(values[is_eligible], is_sampled[is_eligible])


def _check_alignment(samples: np.ndarray, reference: Signal, name: str) -> None:
    """Raise `InputError` if other units or another orientation explain most of the error."""
    is_sampled, values = ~np.isnan(samples), reference.values
    truth, output = samples[is_sampled].astype(float), values[is_sampled].astype(float)
    tolerance = MAX_REMAINING_ERROR_FRACTION * np.linalg.norm(output - truth)
    is_constant = np.ptp(truth) == 0 or np.ptp(output) == 0
    if not is_constant and np.corrcoef(output, truth)[0, 1] > MIN_CORRELATION:
        gain = np.cov(output, truth)[0, 1] / output.var(ddof=1)
        is_rescaled = not 1 / MAX_GAIN < gain < MAX_GAIN
        if is_rescaled and np.std(truth - gain * output) * math.sqrt(len(truth)) < tolerance:
            raise InputError(
                f"the samples of {name} are about {gain:.3g} times {reference.name} plus a "
                "constant: give both in the same units"
            )
    axis_count = values.ndim - 1
    candidates = {"with its channels reversed": values[..., ::-1]}
    candidates |= {f"flipped along axis {a}": np.flip(values, a) for a in range(axis_count)}
    candidates["transposed"] = values.transpose(*reversed(range(axis_count)), axis_count)
    for description, candidate in candidates.items():
        has_same_shape = candidate.shape == values.shape
        if has_same_shape and np.linalg.norm(candidate[is_sampled] - truth) < tolerance:
            raise InputError(
                f"the samples of {name} match {reference.name} only {description}: give both in "
                "the same orientation"
            )


def check_sample_count(validation: Signal, is_eligible: np.ndarray | bool = True) -> np.ndarray:
    """Return the mask of the eligible samples, or raise `InputError` if there are too few."""
    name = f"validation={validation.name}"
    if validation.measured is None:
        raise InputError(
            f"{name} has no NaN: set the samples that are not known to NaN, or pass complete "
            "ground truth as truth="
        )
    is_sampled = validation.measured & is_eligible
    if (count := int(is_sampled.any(-1).sum())) < MIN_SAMPLE_COUNT:
        raise InputError(
            f"{name} covers {count} of the reconstructions' positions; it needs at least "
            f"{MIN_SAMPLE_COUNT}, and a few hundred for a narrow interval"
        )
    return is_sampled


def select_validation_samples(validation: Signal, reference: Signal) -> np.ndarray:
    """Return the (*lattice, channels) true values, with NaN where either signal has none.

    Raises:
        InputError: If the samples are too few, not drawn uniformly at random, or misaligned.
    """
    name = f"validation={validation.name}"
    is_eligible = np.ones_like(validation.values, bool)
    if reference.measured is not None:
        is_eligible &= reference.measured
    is_sampled = check_sample_count(validation, is_eligible)
    brightness = reference.layout.get_display_values(reference.values).mean(-1)
    masks = np.asarray(is_sampled.any(-1)), np.asarray(is_eligible.any(-1))
    channel_fractions = is_sampled.sum(tuple(range(is_sampled.ndim - 1))) / is_sampled.sum()
    channel_imbalance = np.abs(channel_fractions - channel_fractions.mean()).max()
    has_all_channels = channel_imbalance <= MAX_BALANCE_SCORE / 2 / math.sqrt(is_sampled.sum())
    if not (has_all_channels and (np.array_equal(*masks) or _is_uniform(*masks, brightness))):
        raise InputError(
            f"the samples of {name} are clustered, regular or selected by value or "
            "channel, so their error need not be the signal's: draw them uniformly at random"
        )
    samples = np.where(is_sampled, validation.values, np.nan)
    _check_alignment(samples, reference, name)
    return samples


@dataclass(frozen=True)
class ValidatedEstimate(Estimate):
    """An estimate from validation samples, and the one that the ladder alone gives, if any."""

    from_samples: Estimate
    from_ladder: Estimate | None


class ValidationEstimator:
    """Estimates each rung's error from true samples, with its neighbors' outputs as covariates.

    Args:
        validation: The result of `select_validation_samples`.
        measured: The mask of the samples that errors are summed over, or None for all.
        largest: The largest finished rung.
        smaller: The other finished rungs, in ascending order.
        ladder_estimator: The estimator that reads only the outputs.
    """

    def __init__(
        self,
        validation: np.ndarray,
        measured: np.ndarray | None,
        largest: RungOutputs,
        smaller: Sequence[StoredRung],
        ladder_estimator: ErrorEstimator,
    ) -> None:
        self.validation, self.smaller = validation, list(smaller)
        self.measured = np.broadcast_to(True if measured is None else measured, validation.shape)
        self.reference = np.mean(largest.restarts, 0)
        self.ladder_estimator = ladder_estimator
        self._last_model: tuple[RungOutputs, SampledError] | None = None

    def _fit_model(self, rung: RungOutputs) -> SampledError:
        if self._last_model is None or self._last_model[0] is not rung:
            others = [self.reference] if len(rung.restarts) > 1 or not rung.is_largest else []
            neighbors = [stored for stored in self.smaller if stored is not rung.stored]
            others += [stored.load_array() for stored in neighbors[len(others) - 2 :]]
            self._last_model = rung, SampledError(rung.prediction, others, self.validation)
        return self._last_model[1]

    def estimate_error(
        self, rung: RungOutputs, level: float, region: np.ndarray | None = None
    ) -> Estimate | Unavailable:
        """Return the l2 error with its interval, in a (*lattice, channels) mask or everywhere."""
        mask = self.measured if region is None else self.measured & region
        estimate = self._fit_model(rung).estimate_error(level, mask)
        if isinstance(estimate, Unavailable):
            return estimate
        from_ladder = self.ladder_estimator.estimate_error(rung, level, region)
        return ValidatedEstimate(
            **asdict(estimate),
            from_samples=estimate,
            from_ladder=None if isinstance(from_ladder, Unavailable) else from_ladder,
        )

    def compute_error_maps(self, rung: RungOutputs, estimate: Estimate) -> ErrorMaps:
        """Return the maps of a rung."""
        return ErrorMaps(*self._fit_model(rung).compute_error_maps())
