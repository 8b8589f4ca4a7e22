"""Fit the studies of one of the paper's experiments, and write its figure and table."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fieldbound.papers.curves import draw_curve_grid
from fieldbound.papers.experiment import FittedLadder, FittedSignal
from fieldbound.papers.heatmaps import draw_heatmap_grid
from fieldbound.report.figures.style import save_figure, use_figure_style
from fieldbound.storage.atomic import write_text
from fieldbound.storage.directory import StudyDirectory
from fieldbound.storage.ownership import check_directory, claim_directory
from fieldbound.study.analysis import analyze_ladder
from fieldbound.tasks.registry import open_task

FIGURE_KINDS = {"curves": draw_curve_grid, "heatmaps": draw_heatmap_grid}
RESTART_COUNTS = {"thin": 3, "full": 5}

#: Runs `fieldbound train` with keys and further overrides, and returns its exit status.
TrainFunction = Callable[[dict[str, Any], Sequence[str]], int]


@dataclass(frozen=True)
class Reproduction:
    """The reproduction of one figure."""

    #: A file of `conf/experiment`, and the `signals` of `conf/paper.yaml`.
    experiment: Mapping[str, Any]
    signals: Mapping[str, Any]
    data_directory: Path
    output_directory: Path
    #: Whether the paper's whole ladders are fitted.
    is_full: bool
    overwrite: bool

    def write_figure(self, train: TrainFunction) -> int:
        """Fit the studies, write the figure and its table, and return an exit status."""
        experiment, directory = self.experiment, self.output_directory
        stem = f"{experiment['name']}_full" if self.is_full else experiment["name"]
        file_names = figure_name, table_name = f"{stem}.png", f"{stem}.md"
        check_directory(directory, file_names, self.overwrite)
        fits = [self._fit_signal(name, train) for name in experiment["signals"]]
        with use_figure_style():
            draw_figure = FIGURE_KINDS[experiment["kind"]]
            figure, table = draw_figure(experiment["title"], [signal for signal, _ in fits])
            claim_directory(directory, file_names, self.overwrite)
            save_figure(figure, directory / figure_name)
        write_text(directory / table_name, table)
        print(f"\n{table}\nFigure: {(directory / figure_name).resolve()}")
        return max(status for _, status in fits)

    def _select_source(self, signal: Mapping[str, Any]) -> tuple[str | Path, list[str], str]:
        """Return the signal's `data` value, the overrides that this needs, and its title."""
        substitute, title = signal["stand_in"], signal["title"]
        if "file" not in signal:
            return substitute, [], title
        expected_path = self.data_directory / signal["file"]
        for path in (expected_path, self.data_directory / expected_path.name):
            if path.exists():
                return path, signal.get("file_overrides", []), title
        print(
            f"{expected_path} is absent (docs/paper.md says where to get it), "
            f"so the built-in {substitute} stands in for {title}.",
            file=sys.stderr,
        )
        return substitute, [], f"STAND-IN: {substitute}, not {title}"

    def _fit_signal(self, name: str, train: TrainFunction) -> tuple[FittedSignal, int]:
        """Fit one signal's ladders, and return them with an exit status."""
        signal, preset = self.signals[name], "full" if self.is_full else "thin"
        data, overrides, title = self._select_source(signal)
        directory = StudyDirectory(self.output_directory / preset / name)
        status, ladders = 0, []
        # A run has one value of `block`, and the paper's differs between families.
        for arch, ladder in signal["ladders"].items():
            thin_sizes = signal.get("thin", {}).get(arch, ladder.get("thin"))
            is_thinned = bool(thin_sizes) and not self.is_full
            sizes = thin_sizes if is_thinned else ladder["full"]
            size_pair = signal.get("pairs", {}).get(arch, ladder["pair"])
            keys = {
                "data": data,
                "arch": arch,
                "size": size_pair if self.experiment["kind"] == "heatmaps" else sizes,
                "block": ladder.get("block", 1),
                "restarts": RESTART_COUNTS[preset],
                "out": directory.path,
            }
            ladder_overrides = [*signal.get("overrides", ()), *ladder.get("overrides", ())]
            # A status covers the whole study, whose later ladders may still be unfinished.
            status = train(keys, [*overrides, *ladder_overrides])
            task = open_task(directory)
            results = analyze_ladder(task, arch)
            ladders.append(FittedLadder(task, arch, results, size_pair, is_thinned))
        print(f"{title}: {(directory.path / 'report.html').resolve()}")
        return FittedSignal(title, ladders), status
