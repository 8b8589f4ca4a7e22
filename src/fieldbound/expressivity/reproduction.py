"""Run every experiment, and write the page that compares the results with the paper's claims."""

from dataclasses import dataclass, replace
from pathlib import Path

from fieldbound.expressivity import paper_figures
from fieldbound.expressivity.claims import SIGNIFICANCE_LEVEL, Claim, evaluate_claims
from fieldbound.expressivity.config import ExperimentConfig
from fieldbound.expressivity.domain_map import domain_map
from fieldbound.expressivity.experiments import CELL_COUNT, Experiments
from fieldbound.expressivity.model_page import write_model_page
from fieldbound.expressivity.overlap import NEAR_TOLERANCE
from fieldbound.expressivity.page import PAGE_PATTERNS, Page, Section, format_mean_and_std
from fieldbound.expressivity.profile import LadderProfile, RungProfile
from fieldbound.expressivity.records import (
    BandwidthRecord,
    ExperimentResults,
    MidpointRecord,
    group_by,
)
from fieldbound.expressivity.runner import ExperimentRunner, TrainedModel
from fieldbound.models.ngp.family import NGP
from fieldbound.storage.directory import StudyDirectory
from fieldbound.storage.ownership import claim_directory
from fieldbound.study.output_guard import OutputGuard
from fieldbound.study.summary import summarize_study
from fieldbound.tasks.registry import open_task

#: The relative error above which a fit is constant, because its ReLU units are all inactive.
CONSTANT_FIT_ERROR = 0.99
#: The directories of the studies, which are named after their signals.
STUDY_PATTERNS = ("studies/signal*-bandwidth*", "studies/pieces*-*", "studies/picture")


@dataclass(frozen=True)
class ReproductionResults(ExperimentResults):
    """The content of a reproduction's `expressivity.json`."""

    sizes: ExperimentConfig
    claims: list[Claim]
    #: The NGP ladder on the built-in image.
    hashing: list[RungProfile]


def reproduce_paper(
    config: ExperimentConfig,
    output_directory: Path,
    line_count: int,
    command: str = "",
    overwrite: bool = False,
) -> Page[ReproductionResults]:
    """Run the experiments, reusing stored fits, and write the page.

    Args:
        config: The sizes of the experiments.
        output_directory: Receives the page and, under `studies/`, one study per signal.
        line_count: The number of lines per axis on which the NGP ladder's segments are counted.
        command: The command line to record in the studies.
        overwrite: Whether files that fieldbound did not write may be replaced.
    """
    claim_directory(output_directory, [*PAGE_PATTERNS, *STUDY_PATTERNS], overwrite)
    runner = ExperimentRunner(output_directory / "studies", range(config.seeds), command)
    experiments = Experiments(runner, config)
    hashing = _run_hashing_experiment(experiments, line_count, overwrite)
    records = experiments.run_all()
    claims = evaluate_claims(records)
    text = (
        f"{sum(claim.holds for claim in claims)} of {len(claims)} hold. Values are means with "
        f"their standard deviations over fits, with {config.seeds} seeds for each signal and "
        f"setting. Segments are counted exactly. A difference counts at p < {SIGNIFICANCE_LEVEL}."
    )
    sections = [
        Section("claims", "The paper's claims", text, [claim.format_row() for claim in claims]),
        *_build_bandwidth_sections(records.bandwidth, config),
        _build_domain_section(experiments.fit_example()),
        _build_midpoint_section(records.midpoint, config),
        *_build_dimension_sections(records, config),
        replace(hashing.sections[0], title="Beyond the paper: real hashing, on a picture"),
    ]
    results = ReproductionResults(
        **vars(records), sizes=config, claims=claims, hashing=hashing.results.rungs
    )
    page = Page(output_directory, "Why the hash grid works", sections, results)
    page.write_html()
    return page


def _run_hashing_experiment(
    experiments: Experiments, line_count: int, overwrite: bool
) -> Page[LadderProfile]:
    """Fit a ladder of NGP table sizes to the built-in image, and analyze it as a saved model."""
    image, runner = experiments.image, experiments.runner
    family = NGP(image.domain)
    sizes = sorted({family.normalize_size(size) for size in experiments.config.tables})
    study = StudyDirectory(runner.directory / image.name)
    OutputGuard(study, [family.name], overwrite).claim_files()
    runner.fit_study(image, family, sizes, step_count=None)
    rungs = summarize_study(open_task(study)).get_ladder(family.name)
    model_path = study.path / str(rungs[len(rungs) // 2].model)
    return write_model_page(model_path, study, line_count, overwrite)


def _build_bandwidth_sections(
    records: list[BandwidthRecord], config: ExperimentConfig
) -> list[Section]:
    table = [
        {
            "model": model,
            "flips": format_mean_and_std([r.flips for r in group], ".1f"),
            "MLP segments": format_mean_and_std([r.mlp_segments for r in group]),
            "prediction segments": format_mean_and_std([r.segments for r in group]),
            "too narrow for the samples": format_mean_and_std([r.unseen for r in group]),
            "domain reused": format_mean_and_std([r.reused for r in group], ".0%"),
            "passes": format_mean_and_std([r.passes for r in group], ".1f"),
            "relative error": format_mean_and_std([r.error for r in group], ".2f"),
        }
        for model, group in group_by(records, lambda r: r.model).items()
    ]
    grid_text = (
        f"One level of {CELL_COUNT} cells and one feature, then four hidden layers of 64, fitted "
        f"to {config.samples:,} samples by {config.steps:,} steps of full-batch Adam. "
        "A dot is one fit. "
        "The grey band is the flips of independent random values, within one standard deviation. "
        "The MLP's domain is reused where two cells or more cover it; passes is the mean number."
    )
    mlp_text = "The same MLP with x itself as its input, on the same signals."
    grid_figure = paper_figures.plot_bandwidth_experiment(records)
    mlp_figure = paper_figures.plot_baseline_mlp_comparison(records)
    return [
        Section("fig4", "Figure 4: flips and segments", grid_text, table, grid_figure),
        Section("fig8", "Figure 8: the plain MLP", mlp_text, figure=mlp_figure),
    ]


def _build_domain_section(fit: TrainedModel) -> Section:
    result = domain_map(fit.grid, fit.field.mlp)
    text = (
        f"A colour is one cell, a dot one breakpoint, and the grey curve the signal. Flips: "
        f"{result.flips}. Scalings: {', '.join(f'{scaling:.2f}' for scaling in result.scalings)}. "
        f"The cells reuse {result.reused:.0%} of the MLP's domain. The upper bound is "
        f"{result.upper_bound:,} segments."
    )
    figure = paper_figures.plot_domain_map(fit)
    return Section("fig5_7", "Figures 5 and 7: the domain map", text, figure=figure)


def _build_midpoint_section(records: list[MidpointRecord], config: ExperimentConfig) -> Section:
    text = (
        f"A grid held at 0, the midpoint and 1, on signals of {config.pieces:,} linear pieces, "
        f"after {config.midpoint_steps:,} full-batch steps. If a busier half needed more of the "
        "MLP's domain, the error would be lowest at the blue line."
    )
    figure = paper_figures.plot_midpoint_experiment(records)
    return Section("fig6", "Figure 6: the frozen midpoint", text, figure=figure)


def _build_dimension_sections(
    results: ExperimentResults, config: ExperimentConfig
) -> list[Section]:
    plane_text = (
        f"One level of {CELL_COUNT} cells and two features, from the first seed. The corners "
        "A, B, C, D go round a square of the picture. The last panel is the path of a 1-D input."
    )
    figure = paper_figures.plot_cell_orientations(
        results.plane[0], results.select_variants(1, 2)[0]
    )
    table = [
        {
            "levels": str(group[0].levels),
            "features": str(group[0].features),
            "table rows": str(group[0].table_rows or "dense"),
            "collisions on each level": ", ".join(
                f"{level.fraction:.0%}" for level in group[0].collisions
            ),
            "segments": format_mean_and_std([r.segments for r in group]),
            "retraced": format_mean_and_std([r.retraced for r in group], ".0%"),
            "nearly retraced": format_mean_and_std([r.nearly_retraced for r in group], ".0%"),
            "relative error": format_mean_and_std([r.error for r in group], ".3f"),
            "seeds that learnt nothing": str(sum(r.error > CONSTANT_FIT_ERROR for r in group)),
        }
        for group in group_by(results.variants, lambda r: r.variant).values()
    ]
    variant_text = (
        f"The first signal at bandwidth {max(config.bandwidths)}, after {config.variant_steps:,} "
        f"batches of {config.variant_batch:,}. Each level doubles the cells. In 1-D the hash is "
        "the vertex's index modulo the rows. An input is nearly retraced if another, a cell or "
        f"more away, has features within {NEAR_TOLERANCE:.0%} of the path's extent."
    )
    variant_title = "Beyond the paper: levels, features and collisions"
    return [
        Section("fig2", "Figure 2: higher dimensions", plane_text, figure=figure),
        Section("variants", variant_title, variant_text, table),
    ]
