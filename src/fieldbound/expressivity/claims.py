"""The hash-grid paper's claims, each with the test that decides it from the measurements."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import stats

from fieldbound.expressivity.cell_orientation import ORIENTATIONS
from fieldbound.expressivity.domain_map import compute_random_flip_statistics
from fieldbound.expressivity.experiments import CELL_COUNT
from fieldbound.expressivity.page import format_mean_and_std
from fieldbound.expressivity.records import (
    BandwidthRecord,
    ExperimentResults,
    IndependentRecord,
    MidpointRecord,
    group_by,
)

SIGNIFICANCE_LEVEL = 0.01
#: The thresholds for the paper's "almost always" or "generally", and for its "rarely".
MIN_MAJORITY_FRACTION, MAX_RARE_FRACTION = 0.9, 0.1
#: The ranges that the paper's text gives for Figure 4.
PAPER_FLIP_RANGE, PAPER_SEGMENT_RANGE = (19, 21), (2000, 2500)

Metric = Callable[[BandwidthRecord], float]


@dataclass(frozen=True)
class Claim:
    """A claim, its test and the outcome. The field names are keys of `expressivity.json`."""

    claim: str
    test: str
    measured: str
    holds: bool
    #: The verdict if `holds` is false. A nonsignificant result is not a contradiction.
    otherwise: str = "does not hold"

    def format_row(self) -> dict[str, str]:
        """Return the cells of the claim's table row, by column heading."""
        verdict = "holds" if self.holds else self.otherwise
        return {"claim": self.claim, "test": self.test, "ours": self.measured, "verdict": verdict}


def _format_p_value(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def _format_random_baseline(vertex_count: int) -> str:
    return "{:.1f} ± {:.1f}".format(*compute_random_flip_statistics(vertex_count))


def _average_by_signal(records: list[BandwidthRecord], metric: Metric) -> np.ndarray:
    groups = group_by(records, lambda r: r.signal).values()
    return np.array([np.mean([metric(r) for r in group]) for group in groups])


def _format_list(values: Iterable[float], format_spec: str = ".1f") -> str:
    return ", ".join(f"{value:{format_spec}}" for value in values)


def _format_with_seed_std(records: list[BandwidthRecord], metric: Metric, format_spec: str) -> str:
    """Format the mean and standard deviation, then the pooled standard deviation over seeds."""
    groups = group_by(records, lambda r: (r.model, r.signal, r.bandwidth)).values()
    seed_std = np.mean([np.var([metric(r) for r in group], ddof=1) for group in groups]) ** 0.5
    overall = format_mean_and_std([metric(r) for r in records], format_spec)
    return f"{overall} (seeds alone: ±{seed_std:{format_spec}})"


def evaluate_flip_claims(
    records: list[BandwidthRecord], independent: list[IndependentRecord]
) -> Iterator[Claim]:
    """Test the claims about the number of flips."""
    min_bandwidth = min(r.bandwidth for r in records)
    wideband = [r for r in records if r.model == "random" and r.bandwidth > min_bandwidth]
    narrowband = [r for r in records if r.model == "random" and r.bandwidth == min_bandwidth]
    flips = [r.flips for r in wideband]
    min_flips, max_flips = PAPER_FLIP_RANGE
    interior_count, table_row_count = CELL_COUNT - 1, wideband[0].table_rows
    fraction = np.mean(np.greater(flips, interior_count / 2))
    random_mean, random_std = compute_random_flip_statistics(CELL_COUNT + 1)
    random_fraction = stats.norm.sf(interior_count // 2 + 0.5, random_mean, random_std)
    yield Claim(
        "The grid almost always has more flips than scalings",
        f"over half of the {interior_count} interior vertices turn "
        f"in {MIN_MAJORITY_FRACTION:.0%} of fits",
        f"in {fraction:.0%} of {len(flips)} fits above bandwidth {min_bandwidth}, "
        f"where chance gives about {random_fraction:.0%}",
        bool(fraction >= MIN_MAJORITY_FRACTION),
    )
    yield Claim(
        f"{min_flips} to {max_flips} vertices are turning points",
        "the mean over the interior vertices is in that range",
        f"{_format_with_seed_std(wideband, lambda r: r.flips, '.1f')}, "
        f"where chance gives {_format_random_baseline(CELL_COUNT + 1)}. "
        f"Over all {table_row_count} table rows, as the authors count: "
        f"{format_mean_and_std([r.table_flips for r in wideband], '.1f')}, "
        f"where chance gives {_format_random_baseline(table_row_count)}",
        bool(min_flips <= np.mean(flips) <= max_flips),
    )
    independent_flips = [r.flips for r in independent]
    standard_error = random_std / np.sqrt(len(independent))
    p_value = stats.norm.sf(np.mean(independent_flips), random_mean, standard_error)
    yield Claim(
        "Training seeks flips (implied)",
        "more flips than independent random values have, in fits that share no signal or seed",
        f"{format_mean_and_std(independent_flips, '.1f')} on {len(independent)} further signals, "
        f"where chance gives {_format_random_baseline(CELL_COUNT + 1)}; {_format_p_value(p_value)}",
        bool(p_value < SIGNIFICANCE_LEVEL),
        otherwise="not shown",
    )
    ordered_flips = [
        r.flips for r in records if r.model == "ordered" and r.bandwidth > min_bandwidth
    ]
    yield Claim(
        "An ordered start flips as much",
        f"the means differ by at most {max_flips - min_flips}, the width of the paper's range",
        f"{format_mean_and_std(ordered_flips, '.1f')} ordered, "
        f"{format_mean_and_std(flips, '.1f')} random",
        bool(abs(np.mean(ordered_flips) - np.mean(flips)) <= max_flips - min_flips),
    )
    narrowband_means = _average_by_signal(narrowband, lambda r: r.flips)
    wideband_means = _average_by_signal(wideband, lambda r: r.flips)
    signal_turns = _average_by_signal(narrowband, lambda r: r.signal_turns)
    yield Claim(
        f"Bandwidth {min_bandwidth} is the exception",
        "it has fewer flips for every signal",
        f"by signal {_format_list(narrowband_means)} against {_format_list(wideband_means)}; "
        f"the signals themselves turn {_format_list(signal_turns, '.0f')} times",
        bool((narrowband_means < wideband_means).all()),
    )


def evaluate_segment_claims(records: list[BandwidthRecord]) -> Iterator[Claim]:
    """Test the claims about the number of linear segments."""
    grid_records = [r for r in records if r.model != "plain"]
    segments = [r.segments for r in grid_records]
    mlp_segments = [r.mlp_segments for r in grid_records]
    factors = np.divide(segments, mlp_segments)
    yield Claim(
        "The grid multiplies the MLP's segments",
        f"at least doubled in {MIN_MAJORITY_FRACTION:.0%} of fits",
        f"{format_mean_and_std(mlp_segments)} become {format_mean_and_std(segments)}, a factor of "
        f"{format_mean_and_std(factors.tolist(), '.1f')}; doubled in {np.mean(factors >= 2):.0%}",
        bool(np.mean(factors >= 2) >= MIN_MAJORITY_FRACTION),
    )
    bound_ratios = [r.segments / r.upper_bound for r in grid_records]
    yield Claim(
        "Segments are at most the cells times the MLP's segments",
        "no fit exceeds that bound",
        f"fits reach {format_mean_and_std(bound_ratios, '.0%')} of it, "
        f"and at most {max(bound_ratios):.0%}",
        max(bound_ratios) <= 1,
    )
    min_segments, max_segments = PAPER_SEGMENT_RANGE
    in_range_fraction = np.mean([min_segments <= count <= max_segments for count in segments])
    yield Claim(
        f"The prediction has {min_segments:,} to {max_segments:,} segments",
        "the mean is in that range",
        f"{_format_with_seed_std(grid_records, lambda r: r.segments, ',.0f')}; "
        f"{in_range_fraction:.0%} of fits are in the range",
        bool(min_segments <= np.mean(segments) <= max_segments),
    )
    correlations = [
        stats.spearmanr([r.bandwidth for r in group], [r.segments for r in group]).statistic
        for group in group_by(grid_records, lambda r: r.signal).values()
    ]
    yield Claim(
        "Segments grow with the bandwidth",
        "a positive rank correlation for every signal",
        f"by signal {_format_list(correlations, '.2f')}",
        all(correlation > 0 for correlation in correlations),
    )
    grid_segments = [r.segments for r in records if r.model == "random"]
    baseline_segments = [r.segments for r in records if r.model == "plain"]
    fraction = np.mean(np.greater(grid_segments, baseline_segments))
    yield Claim(
        "A plain MLP generally has fewer segments",
        f"in {MIN_MAJORITY_FRACTION:.0%} of pairs with one signal and seed",
        f"{format_mean_and_std(baseline_segments)} against {format_mean_and_std(grid_segments)}; "
        f"fewer in {fraction:.0%}",
        bool(fraction >= MIN_MAJORITY_FRACTION),
    )


def evaluate_midpoint_claims(records: list[MidpointRecord]) -> Iterator[Claim]:
    """Test the claims about scaling without flips."""
    optima, effects, is_near, is_significant = [], [], [], []
    for left_fraction, signal_records in group_by(records, lambda r: r.left_share).items():
        groups = group_by(signal_records, lambda r: r.midpoint)
        errors = np.array([[r.error for r in group] for group in groups.values()])
        means = errors.mean(axis=1)
        best_midpoint = list(groups)[means.argmin()]
        p_value = stats.f_oneway(*np.log(errors)).pvalue
        optima.append(f"{best_midpoint:.2g} for a share of {left_fraction:.2g}")
        effects.append(f"{means.max() / means.min():.2f} ({_format_p_value(p_value)})")
        is_near.append(round(abs(best_midpoint - left_fraction), 9) <= 0.1)
        is_significant.append(p_value < SIGNIFICANCE_LEVEL)
    yield Claim(
        "The best frozen midpoint is not at the left half's share of the pieces",
        "it is more than 0.1 away for most signals",
        "best at " + ", ".join(optima),
        bool(np.mean(is_near) < 0.5),
    )
    yield Claim(
        "Scaling alone hardly affects the error",
        "for no signal do midpoints differ by more than seeds do (ANOVA of the log error)",
        "the worst midpoint's error over the best's: " + ", ".join(effects),
        not any(is_significant),
    )


def evaluate_dimension_claims(results: ExperimentResults) -> Iterator[Claim]:
    """Test the claims about two axes, two features and two levels."""
    fractions = {name: [r.shares[name] for r in results.plane] for name in ORIENTATIONS[:3]}
    shuffled_fraction = np.mean([r.shuffled["twist"] for r in results.plane])
    yield Claim(
        "2-D cells shear, flip and twist",
        "each kind occurs in every fit",
        ", ".join(f"{name} {format_mean_and_std(f, '.0%')}" for name, f in fractions.items())
        + f"; the same values shuffled twist {shuffled_fraction:.0%}",
        bool(np.min(list(fractions.values())) > 0),
    )
    baseline = format_mean_and_std([r.retraced for r in results.select_variants(1, 1)], ".0%")
    for claim, records in [
        ("With two features, segments rarely overlap", results.select_variants(1, 2)),
        ("A second level does the same", results.select_variants(2, 1)),
    ]:
        retraced = [r.retraced for r in records]
        nearly_retraced = [r.nearly_retraced for r in records]
        yield Claim(
            claim,
            f"under {MAX_RARE_FRACTION:.0%} of the path is retraced in every fit",
            f"{format_mean_and_std(retraced, '.0%')}, against {baseline} with one feature; "
            f"but {format_mean_and_std(nearly_retraced, '.0%')} is nearly retraced",
            max(retraced) < MAX_RARE_FRACTION,
        )


def evaluate_claims(results: ExperimentResults) -> list[Claim]:
    """Test every claim of the paper."""
    return [
        *evaluate_flip_claims(results.bandwidth, results.independent),
        *evaluate_segment_claims(results.bandwidth),
        *evaluate_midpoint_claims(results.midpoint),
        *evaluate_dimension_claims(results),
    ]
