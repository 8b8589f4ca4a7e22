"""Calibrate SIREN, WIRE, splats and large FFNs; score them and NGP on other sources.

    python benchmarks/calibrate_networks.py train DATA OUT [ARCH ...]   # about 60 core-minutes
    python benchmarks/calibrate_networks.py bands OUT                   # prints FFN's BAND_MODEL
    python benchmarks/calibrate_networks.py calibrate OUT [ARCH ...]    # rewrites calibration.json
    python benchmarks/calibrate_networks.py score OUT [ARCH ...]

`train` stores each ladder as OUT/SPLIT/ARCH/SOURCE/VARIANT/PARAMS_SEED.npy, and skips the stored
ones. The other commands train nothing, and use whichever ladders are stored. calibration.json
lists those that it was made from.
"""

import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from corpus import (
    FFN_CALIBRATION,
    FFN_TEST,
    SMALL_CALIBRATION,
    SMALL_TEST,
    load_variant,
    locate_source,
)
from scipy.optimize import least_squares

from fieldbound.data.signal import Domain, Layout, Signal
from fieldbound.estimation.calibration import (
    DEFAULT_PATH,
    FamilyCalibration,
    load_default_calibration,
)
from fieldbound.estimation.estimate import Estimate, Estimator, create_estimator
from fieldbound.estimation.ffn_frequencies import create_lattice
from fieldbound.estimation.gap import compute_l2_norm
from fieldbound.estimation.periodogram import (
    BandPowers,
    assign_bands,
    compute_periodogram,
    measure_bands,
)
from fieldbound.estimation.reference import average_restarts, build_reference
from fieldbound.estimation.tails import PERIODOGRAM_TAIL
from fieldbound.evaluation.calibrate import fit_models
from fieldbound.evaluation.examples import FittedRung, generate_examples
from fieldbound.models.base import ModelFamily
from fieldbound.models.registry import get_family_type
from fieldbound.storage.atomic import write_json
from fieldbound.tasks.base import MIN_AUTOMATIC_RUNGS, Task
from fieldbound.training.image_objective import ImageObjective

CALIBRATED_ARCHS = ("siren", "wire", "splats")
ARCHS = (*CALIBRATED_ARCHS, "ffn", "ngp")
#: The families that are trained on each split's small signals.
SMALL_ARCHS = {"calibration": CALIBRATED_ARCHS, "test": (*CALIBRATED_ARCHS, "ffn")}
#: The restarts of the automatic ladder's rungs, up to the largest. An estimate uses only the
#: largest rung's, and a calibration also takes lower rungs as the largest.
RESTART_COUNTS = {"calibration": (1, 2, 3, 1, 1, 3), "test": (1, 1, 1, 1, 1, 3)}
#: Each family's larger test signals, with the restarts of the top rungs that are fitted, and the
#: factor that scales the automatic ladder.
LARGE_TEST = {
    **{a: [("images/0063x4.png", "160", RESTART_COUNTS["test"], 1)] for a in CALIBRATED_ARCHS},
    "ffn": [
        (source, variant, RESTART_COUNTS["test"], scale) for source, variant, scale in FFN_TEST
    ],
    "ngp": [("awkward/exif_rotated.jpg", "592 colour crop", (1, 1, 1, 3), 1)],
}
#: FFN's automatic ladder ends at about this d/n on a photograph, so such ladders have full weight.
FFN_FULL_WEIGHT_RATIO = 0.07
#: This many of FFN's calibration ladders, the first, also have restarts of a middle rung.
FFN_TUNING_COUNT = 31


class Case(NamedTuple):
    """One ladder to train."""

    split: str
    source: str
    variant: str
    restart_counts: Sequence[int]
    ratio_scale: float = 1


@torch.no_grad()
def train_ladder(family: ModelFamily, signal: Signal, case: Case, directory: Path) -> None:
    """Fit the automatic ladder's top rungs with the fast recipe, and store their outputs."""
    sizes = sorted({family.find_size_for_ratio(case.ratio_scale * r) for r in Task.default_ratios})
    for _ in range(max(MIN_AUTOMATIC_RUNGS - len(sizes), 0) + 1):
        sizes.append(family.find_reference_size(sizes[-1]))
    rungs = zip(sizes[::-1], case.restart_counts[::-1], strict=False)
    runs = [(size, seed) for size, count in rungs for seed in range(count)]
    fields = [family.build_seeded_field(*run) for run in runs]
    objective = ImageObjective(signal, standardize=True)
    solver = objective.create_solver(family, fields, family.get_fast_schedule())
    for group_index in range(solver.step_group_count):
        solver.run_steps(group_index)
    directory.mkdir(parents=True, exist_ok=True)
    for (size, seed), field in zip(runs, fields, strict=True):
        name = f"{family.count_parameters(size)}_{seed}.npy"
        np.save(directory / name, objective.render_prediction(field))
    np.save(directory / "truth.npy", signal.values)


def list_cases(arch: str) -> Iterator[Case]:
    """Yield each of a family's ladders."""
    for split, sources in (("calibration", SMALL_CALIBRATION), ("test", SMALL_TEST)):
        for source, variants in sources.items():
            if arch in SMALL_ARCHS[split]:
                yield from (Case(split, source, v, RESTART_COUNTS[split]) for v in variants)
    if arch == "ffn":
        for index, (source, variant, scale) in enumerate(FFN_CALIBRATION):
            middle_count = 3 if index < FFN_TUNING_COUNT else 1
            yield Case("large_calibration", source, variant, (1, 1, middle_count, 1, 1, 3), scale)
    yield from (Case("large", *case) for case in LARGE_TEST.get(arch, ()))


def train_ladders(data_directory: Path, root: Path, arch: str) -> None:
    """Train the ladders of one family that `root` lacks."""
    for case in list_cases(arch):
        source, options = case.source, case.variant.split()
        name = Path(source).name.partition(".")[0]
        directory = root / case.split / arch / name / "_".join(options)
        path, rng = locate_source(source, data_directory), np.random.default_rng(0)
        values = load_variant(path, options, rng).astype(np.float32)
        values = values if "colour" in options else values[..., None]
        if (directory / "truth.npy").exists() or (arch == "splats" and values.ndim != 3):
            continue
        signal = Signal(source, values, Layout(values.shape, channel_axis=values.ndim - 1))
        train_ladder(get_family_type(arch)(signal.domain), signal, case, directory)
        print(directory, flush=True)


def read_ladders(directory: Path) -> Iterator[tuple[Path, np.ndarray, list[FittedRung]]]:
    """Yield each stored ladder's directory, truth and rungs, with the best restart first."""
    for truth_path in sorted(directory.glob("*/*/truth.npy")):
        truth, outputs = np.load(truth_path), defaultdict(list)
        for path in truth_path.parent.glob("*_*.npy"):
            outputs[int(path.name.partition("_")[0])].append(np.load(path))
        for restarts in outputs.values():
            restarts.sort(key=lambda output, truth=truth: compute_l2_norm(output - truth))
        yield truth_path.parent, truth, [FittedRung(n, outputs[n]) for n in sorted(outputs)]


def fit_band_model(root: Path) -> np.ndarray:
    """Fit `periodogram.BAND_MODEL` to the total error and to each band's share of it."""
    powers, errors, variances = [], [], []
    for _, truth, rungs in read_ladders(root / "large_calibration" / "ffn"):
        lattice = create_lattice(truth.shape[:-1])
        for restarts in (rung.restarts for rung in rungs if len(rung.restarts) > 1):
            mean, variance = average_restarts(restarts, 0)
            powers.append(measure_bands(lattice, restarts, mean, variance))
            error_power = compute_periodogram(mean - truth, lattice.periods)
            errors.append(np.bincount(assign_bands(lattice.periods), error_power))
            variances.append(powers[-1].spreads / len(restarts))
    stacked, errors = BandPowers(*np.swapaxes(powers, 0, 1)), np.array(errors)
    totals = errors.sum(1, keepdims=True)

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        fractions = (stacked.predict_errors(parameters) + variances) / totals
        band_residuals = 2 * (np.sqrt(fractions) - np.sqrt(errors / totals))
        return np.append(np.log(fractions.sum(1)), band_residuals)

    return least_squares(
        compute_residuals, np.ones(4), bounds=(0, 10), loss="soft_l1", f_scale=0.15
    ).x


def calibrate_families(root: Path, archs: Sequence[str]) -> None:
    """Fit the families' models, and store them in the default calibration."""
    calibration = load_default_calibration()
    families, record = dict(calibration.families), dict(calibration.metadata.get("networks", {}))
    for arch in archs:
        split, tail_name = (
            ("large_calibration", PERIODOGRAM_TAIL) if arch == "ffn" else ("calibration", None)
        )
        ladders = list(read_ladders(root / split / arch))
        examples = [
            example
            for directory, truth, rungs in ladders
            for example in generate_examples(directory.parent.name, rungs, truth, tail_name)
        ]
        if arch == "ffn":  # Its other models are from `fieldbound calibrate`.
            examples = [example for example in examples if example.features.kind == tail_name]
            models = dict(families[arch].models)
            # These sources lack the smooth signals that set the test for undertraining.
            min_roughness = models["restarts, top"].min_roughness
            for key, model in fit_models(examples, FFN_FULL_WEIGHT_RATIO).items():
                models[key] = replace(model, min_roughness=min_roughness)
            families[arch] = replace(families[arch], models=models)
        else:
            families[arch] = FamilyCalibration(fit_models(examples))
        record[arch] = [f"{path.parent.name}/{path.name}" for path, _, _ in ladders]
    metadata = calibration.metadata | {"networks": record}
    write_json(DEFAULT_PATH, replace(calibration, families=families, metadata=metadata).to_json())


def score_ladder(arch: str, truth: np.ndarray, rungs: Sequence[FittedRung]) -> np.ndarray:
    """Return each rung's miss in dB, coverage and half-width. A withheld estimate is a miss."""
    *smaller, top = rungs
    outputs = [(rung.parameter_count, rung.restarts[0]) for rung in smaller]
    family = get_family_type(arch)(Domain(truth.shape[:-1], truth.shape[-1]))
    reference = build_reference(
        top.restarts, top.parameter_count, outputs, family.reference_error_method
    )
    estimator, rows = create_estimator(reference, load_default_calibration(), arch), []
    for rung in rungs:
        error, estimate = compute_l2_norm(rung.restarts[0] - truth), None
        if isinstance(estimator, Estimator):
            estimate = estimator.estimate_if_valid(rung.restarts[0], rung is top, 0.9, error)
        if isinstance(estimate, Estimate):
            miss, half_width = 20 * np.log10([estimate.l2 / error, estimate.high / estimate.l2])
            rows.append((miss, estimate.low <= error <= estimate.high, half_width))
        else:
            rows.append((math.inf, False, math.inf))
    return np.array(rows)


def format_scores(rows: np.ndarray) -> str:
    """Return the summary of rows of `score_ladder`."""
    median, p90 = np.quantile(np.abs(rows[:, 0]), [0.5, 0.9], method="higher")
    return (
        f"{len(rows)} rungs, miss {median:.2f} / {p90:.2f} dB, covers {rows[:, 1].mean():.0%}, "
        f"half-width {np.median(rows[:, 2]):.2f} dB, withheld {np.isinf(rows[:, 0]).sum()}"
    )


def print_scores(root: Path, arch: str) -> None:
    """Print the accuracy on the small test signals, and each rung's miss on the large ones."""
    tests = [(truth, rungs) for _, truth, rungs in read_ladders(root / "test" / arch)]
    if scores := [score_ladder(arch, *test) for test in tests]:
        groups = {
            "below the top": slice(-1),
            "next to the top": slice(-2, -1),
            "top": slice(-1, None),
        }
        for name, rows in groups.items():
            summary = format_scores(np.concatenate([score[rows] for score in scores]))
            print(f"{arch}, {len(scores)} signals, {name}: {summary}")
    scores = []
    for directory, truth, rungs in read_ladders(root / "large" / arch):
        scores.append(score_ladder(arch, truth, rungs))
        misses, is_covered, _ = scores[-1].T
        print(arch, directory.parent.name, truth.shape, misses.round(2), is_covered.astype(bool))
    if scores:
        summary = format_scores(np.concatenate([score[:-1] for score in scores]))
        print(f"{arch}, {len(scores)} large signals, below the top: {summary}")


if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    data_directory = Path(arguments.pop(0)) if command == "train" else Path()
    root, archs = Path(arguments[0]), arguments[1:] or ARCHS
    if command == "bands":
        print(fit_band_model(root).round(2).tolist())
    elif command == "calibrate":
        calibrate_families(root, [arch for arch in archs if arch != "ngp"])
    elif command in ("train", "score"):
        for arch in archs:
            if command == "train":
                train_ladders(data_directory, root, arch)
            else:
                print_scores(root, arch)
    else:
        sys.exit(__doc__)
