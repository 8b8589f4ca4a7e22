"""The hash-grid paper's experiments and their extensions. Each yields one record per fit."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import cycle, product
from typing import Any

from rich.console import Console
from rich.progress import track

from fieldbound.data.load import load_signal
from fieldbound.data.signal import Signal
from fieldbound.expressivity.cell_orientation import (
    classify_cells,
    compute_orientation_fractions,
    compute_shuffled_fractions,
    get_plane_values,
)
from fieldbound.expressivity.collisions import compute_collision_fraction, count_collisions
from fieldbound.expressivity.config import ExperimentConfig
from fieldbound.expressivity.domain_map import count_flips, count_undersampled_segments, domain_map
from fieldbound.expressivity.overlap import (
    compute_nearly_retraced_fraction,
    compute_retraced_fraction,
    find_crossings,
)
from fieldbound.expressivity.paper_model import PaperModel
from fieldbound.expressivity.records import (
    BandwidthRecord,
    ExperimentResults,
    IndependentRecord,
    MidpointRecord,
    PlaneRecord,
    Record,
    VariantRecord,
)
from fieldbound.expressivity.runner import ExperimentRunner, TrainedModel
from fieldbound.expressivity.targets import generate_fourier_signal, generate_two_part_signal

CELL_COUNT = 25
#: The cell count of Figures 5 and 7, small enough to plot each cell in its own color.
EXAMPLE_CELL_COUNT = 5
#: The cell count and the `PaperModel` settings of each model in Figures 4 and 8.
MODELS: dict[str, tuple[int, dict[str, Any]]] = {
    "random": (CELL_COUNT, {}),
    "ordered": (CELL_COUNT, {"ordered": True}),
    "plain": (1, {"frozen": (0.0, 1.0)}),
}
#: (levels, features) or, to force collisions, (levels, features, log2 of the table's row count).
VARIANTS = ((1, 1), (1, 2), (1, 4), (2, 1), (3, 1), (3, 2), (3, 2, 6), (3, 2, 5), (3, 2, 3))


@dataclass(frozen=True)
class Experiments:
    """The experiments of one configuration."""

    runner: ExperimentRunner
    config: ExperimentConfig

    @cached_property
    def image(self) -> Signal:
        """The built-in 2-D signal."""
        return load_signal("picture", self.config.resolution)

    def run_all(self) -> ExperimentResults:
        """Run every experiment, with progress bars on standard error."""
        config, seed_count = self.config, self.config.seeds
        bandwidth_count = config.signals * len(config.bandwidths) * len(MODELS) * seed_count
        midpoint_count = len(config.left_pieces) * config.midpoints * seed_count
        return ExperimentResults(
            bandwidth=_collect_records(self._run_bandwidth(), "bandwidth", bandwidth_count),
            midpoint=_collect_records(self._run_midpoint(), "midpoint", midpoint_count),
            plane=_collect_records(self._run_plane(), "plane", seed_count),
            variants=_collect_records(self._run_variants(), "variants", len(VARIANTS) * seed_count),
            independent=_collect_records(
                self._run_independent(), "independent", config.further_signals
            ),
        )

    def fit_example(self) -> TrainedModel:
        """Fit a small grid to a low-bandwidth signal, and return the best seed (Figures 5, 7)."""
        signal = generate_fourier_signal(0, EXAMPLE_CELL_COUNT, self.config.samples)
        family = PaperModel(signal.domain)
        fits = self.runner.fit_models(signal, family, EXAMPLE_CELL_COUNT, self.config.steps)
        return min(fits, key=lambda fit: fit.error)

    def _run_bandwidth(self) -> Iterator[BandwidthRecord]:
        """Vary the signal's bandwidth (Figures 4 and 8)."""
        config = self.config
        for index, bandwidth in product(range(config.signals), sorted(config.bandwidths)):
            signal = generate_fourier_signal(index, bandwidth, config.samples)
            for label, (cell_count, settings) in MODELS.items():
                family = PaperModel(signal.domain, label, **settings)
                for fit in self.runner.fit_models(signal, family, cell_count, config.steps):
                    network = fit.network
                    yield BandwidthRecord(
                        model=label,
                        signal=index,
                        bandwidth=bandwidth,
                        seed=fit.seed,
                        error=fit.error,
                        signal_turns=count_flips(signal.values[:, 0]),
                        table_rows=len(network.table),
                        table_flips=count_flips(network.table[:, 0]),
                        unseen=count_undersampled_segments(
                            network.compute_breakpoints(), config.samples
                        ),
                        **asdict(domain_map(fit.grid, fit.field.mlp)),
                    )

    def _run_independent(self) -> Iterator[IndependentRecord]:
        """Fit one seed per signal, because flip counts on one signal are correlated."""
        config = self.config
        indices = range(config.signals, config.signals + config.further_signals)
        for index, bandwidth in zip(indices, cycle(sorted(config.bandwidths)[1:])):
            signal = generate_fourier_signal(index, bandwidth, config.samples)
            runner = replace(self.runner, seeds=[index])
            (fit,) = runner.fit_models(signal, PaperModel(signal.domain), CELL_COUNT, config.steps)
            flip_count = count_flips(fit.grid[:, 0].numpy())
            yield IndependentRecord(index, bandwidth, fit.error, flip_count)

    def _run_midpoint(self) -> Iterator[MidpointRecord]:
        """Vary the middle value of a frozen grid of two cells (Figure 6)."""
        config = self.config
        for left_count, index in product(config.left_pieces, range(config.midpoints)):
            signal = generate_two_part_signal(
                left_count, config.pieces - left_count, config.samples
            )
            midpoint = (index + 1) / (config.midpoints + 1)
            family = PaperModel(signal.domain, f"midpoint{midpoint:g}", frozen=(0, midpoint, 1))
            for fit in self.runner.fit_models(signal, family, 2, config.midpoint_steps):
                yield MidpointRecord(
                    left_share=left_count / config.pieces,
                    midpoint=midpoint,
                    seed=fit.seed,
                    error=fit.error,
                    segments=domain_map(fit.grid, fit.field.mlp).segments,
                )

    def _run_plane(self) -> Iterator[PlaneRecord]:
        """Fit one level of two features to an image (Figure 2a)."""
        for fit in self._fit_variant(self.image, 1, 2):
            values = get_plane_values(fit.network, 0)
            yield PlaneRecord(
                seed=fit.seed,
                error=fit.error,
                shares=compute_orientation_fractions(classify_cells(values)),
                shuffled=compute_shuffled_fractions(values),
                values=values.tolist(),
            )

    def _run_variants(self) -> Iterator[VariantRecord]:
        """Vary the numbers of levels, features and table rows (extends Figure 2b)."""
        signal = generate_fourier_signal(0, max(self.config.bandwidths), self.config.samples)
        for variant in VARIANTS:
            for fit in self._fit_variant(signal, *variant):
                network, grid = fit.network, fit.network.grid
                knots, path = network.compute_feature_path()
                levels = [count_collisions(network, level) for level in range(grid.level_count)]
                is_planar = grid.output_width == 2
                yield VariantRecord(
                    variant=_format_label(*variant),
                    levels=grid.level_count,
                    features=grid.features_per_level,
                    table_rows=2**grid.log2_table_size if grid.levels.hashed.any() else None,
                    seed=fit.seed,
                    error=fit.error,
                    segments=len(network.compute_breakpoints()) + 1,
                    collisions=levels,
                    colliding=compute_collision_fraction(levels),
                    retraced=compute_retraced_fraction(path),
                    nearly_retraced=compute_nearly_retraced_fraction(knots, path, 1 / CELL_COUNT),
                    path=path.tolist() if is_planar else None,
                    crossings=find_crossings(path).tolist() if is_planar else None,
                )

    def _fit_variant(self, signal: Signal, *variant: Any) -> Iterator[TrainedModel]:
        settings = dict(zip(("levels", "features", "log2_table"), variant, strict=False))
        batch_size, step_count = self.config.variant_batch, self.config.variant_steps
        family = PaperModel(signal.domain, _format_label(*variant), batch=batch_size, **settings)
        return self.runner.fit_models(signal, family, CELL_COUNT, step_count)


def _collect_records(records: Iterable[Record], label: str, record_count: int) -> list[Record]:
    return list(track(records, label, record_count, console=Console(stderr=True)))


def _format_label(*variant: int) -> str:
    return "-".join(f"{letter}{value}" for letter, value in zip("LFT", variant, strict=False))
