"""The ranking of several reconstruction methods, with an interval for each difference."""

from dataclasses import dataclass

from fieldbound.inverse.calibration import Calibration
from fieldbound.inverse.intervals import compute_difference_interval
from fieldbound.tasks.linear_inverse.metadata import InverseMetadata


@dataclass(frozen=True)
class RankedPair:
    """An entry of `ranking` in `summary.json`: by how many dB of PSNR `better` exceeds `worse`."""

    better: str
    worse: str
    gain_db: float
    #: The limits of the gain's interval, or None if the gain cannot be trusted.
    low: float | None
    high: float | None


def rank_method_pairs(
    metadata: InverseMetadata, calibration: Calibration, level: float
) -> list[RankedPair]:
    """Return each pair of methods, ordered by the rank of the better and then of the worse one."""
    pairs, win_counts = [], dict.fromkeys(metadata.methods, 0)
    for difference in metadata.differences:
        better, worse = (metadata.methods[i] for i in (difference.first, difference.second))
        if difference.ratio_db > 0:
            better, worse = worse, better
        gain = abs(difference.ratio_db)
        interval = compute_difference_interval(gain, difference.spread_db, calibration, level)
        limits = (interval.low, interval.high) if interval else (None, None)
        pairs.append(RankedPair(better, worse, gain, *limits))
        win_counts[better] += 1
    return sorted(pairs, key=lambda pair: (-win_counts[pair.better], -win_counts[pair.worse]))


def describe_ranking(pairs: list[RankedPair], level: float) -> list[str]:
    """Return one sentence for each method that follows the best one."""
    sentences = []
    for pair in (pair for pair in pairs if pair.better == pairs[0].better):
        if pair.low is None:
            sentences.append(f"The order of {pair.better} and {pair.worse} is undetermined.")
            continue
        qualifier = f"{100 * level:g}% interval: {pair.low:.1f} to {pair.high:.1f}"
        if pair.low <= 0:
            qualifier += ", so their order is uncertain"
        sentences.append(
            f"{pair.better} is estimated to be {pair.gain_db:.1f} dB better than {pair.worse} "
            f"({qualifier})."
        )
    return sentences
