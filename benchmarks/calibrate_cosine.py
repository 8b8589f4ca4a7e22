"""Refit the default calibration's models for Grid's cosine basis, and leave its others unchanged.

    python benchmarks/calibrate_cosine.py CORPUS/calibration

CORPUS is the output directory of corpus.py. The fields of smooth_fields.py are added to it.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from smooth_fields import generate_smooth_fields

from fieldbound.data.load import load_signal
from fieldbound.data.signal import Domain
from fieldbound.estimation.calibration import DEFAULT_PATH, load_default_calibration
from fieldbound.estimation.tails import COSINE_TAIL
from fieldbound.evaluation.calibrate import fit_models
from fieldbound.evaluation.examples import CalibrationExample, FittedRung, generate_examples
from fieldbound.models.grid.family import Grid
from fieldbound.storage.atomic import write_json

#: They start below those of `fieldbound calibrate`, because smooth fields need few parameters.
RATIOS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.6, 0.9)
SEED = 0


@torch.no_grad()
def fit_grid_ladder(values: np.ndarray, ratios: Sequence[float]) -> list[FittedRung]:
    """Fit grids with the automatic basis to (*shape, channels) `values`."""
    family = Grid(Domain(values.shape[:-1], values.shape[-1])).adapt_to_signal(values)
    mean, ladder = values.mean(), []
    for size in sorted({family.find_size_for_ratio(ratio) for ratio in ratios}):
        model = family.build_seeded_field(size, seed=0)
        family.create_solver(
            [model], torch.from_numpy(values - mean), family.get_fast_schedule()
        ).run_steps(0)
        ladder.append(FittedRung(family.count_parameters(size), [model.render().numpy() + mean]))
    return ladder


def collect_examples(directory: Path) -> list[CalibrationExample]:
    """Return the examples whose largest model has the cosine basis."""
    sources = generate_smooth_fields(SEED)
    for path in sorted(directory.glob("*/*")):
        sources.setdefault(path.parent.name, []).append(load_signal(path).values)
    return [
        example
        for source, signals in sources.items()
        for values in signals
        for example in generate_examples(
            source, fit_grid_ladder(values, RATIOS), values, COSINE_TAIL
        )
        if example.features.kind == COSINE_TAIL
    ]


def write_models(examples: Sequence[CalibrationExample]) -> None:
    """Fit the models, and store them in the default calibration."""
    calibration = load_default_calibration()
    grid = calibration.families["grid"]
    grid = replace(grid, models=grid.models | fit_models(examples))
    record = {"ratios": RATIOS, "sources": sorted({example.source for example in examples})}
    families = calibration.families | {"grid": grid}
    metadata = calibration.metadata | {"cosine": record}
    write_json(DEFAULT_PATH, replace(calibration, families=families, metadata=metadata).to_json())


if __name__ == "__main__":
    write_models(collect_examples(Path(sys.argv[1])))
