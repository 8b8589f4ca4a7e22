"""The accuracy of the error estimates in inverse problems, with the truth and the noise withheld.

    python benchmarks/inverse.py DATA --release CHECKOUT     # the table, on the test sources
    python benchmarks/inverse.py DATA --split tuning         # rewrite correction.json
    python benchmarks/inverse.py DATA --split calibration    # then rewrite calibration.json

CHECKOUT holds release 0.1, whose fields are compared with ours. Each case is stored under
`--output`, so an interrupted run resumes. A miss is 20 log10(estimated l2 / true l2); an estimate
that is withheld counts as an infinite miss.
"""

import argparse
import itertools
import json
import math
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from inverse_cases import (
    SPLITS,
    TUNING,
    Case,
    list_cases,
    load_image,
    simulate_case,
)
from inverse_correction import describe_simulation, fit_correction, format_validation
from inverse_fields import format_field_table, is_release_checkout, run_field_cases
from inverse_methods import (
    ArtifactNetwork,
    reconstruct_with_bart,
    reconstruct_with_field,
    supports_bart,
    train_network,
)
from inverse_table import format_calibration_coverage, format_tables
from scipy.stats import spearmanr

import fieldbound.inverse
from fieldbound.inverse.bootstrap import estimate_errors
from fieldbound.inverse.calibrate import build_calibration, compute_scores
from fieldbound.inverse.normal_equations import compute_energy
from fieldbound.inverse.reconstructors import TikhonovReconstructor
from fieldbound.inverse.results import compute_error_ratio_db
from fieldbound.inverse.selection import select_reconstructor
from fieldbound.inverse.simulation import Simulation
from fieldbound.inverse.surrogates import Warp

#: Costly parts run on a prefix of the test scans, which is balanced over images and operators.
FIELD_SCAN_COUNT, BASELINE_SCAN_COUNT, BART_SCAN_COUNT = 10, 12, 100
PACKAGE_DIRECTORY = Path(fieldbound.inverse.__file__).parent
BLOCK_SIZE = 6
#: The equivariant bootstrap's tuning grid: largest angle in degrees, largest shift in pixels, and
#: whether images are mirrored.
EQUIVARIANT_GRID = list(itertools.product((0, 5, 20, 180), (2, 10), (False, True)))
TUNING_SIZE, TUNING_IMAGE_COUNT, TUNING_DRAW_COUNT = 64, 3, 2
NETWORK_SIZE, NETWORK_IMAGE_COUNT = 96, 10


def estimate_equivariantly(method, image, operator, noise_std, setting, draw_count) -> float:
    """Return the l2 error by the equivariant bootstrap of Tachella and Pereyra (2024)."""
    max_degrees, max_shift, is_mirrored = setting
    rng, generator, energies = np.random.default_rng(0), torch.Generator().manual_seed(0), []
    center = (np.array(image.shape) - 1) / 2
    for _ in range(draw_count):
        angle, matrix = np.radians(rng.uniform(-max_degrees, max_degrees)), np.eye(image.ndim)
        matrix[-2:, -2:] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
        if is_mirrored:
            matrix = matrix * rng.choice([-1, 1], image.ndim)
        shift = rng.integers(-max_shift, max_shift + 1, image.ndim)
        truth = Warp(matrix, center - matrix @ center + shift, None).apply(image, 3)
        measurements = operator(truth) + noise_std * operator.sample_noise(generator)
        energies.append(compute_energy(torch.as_tensor(method(measurements, operator)) - truth))
    return math.sqrt(np.mean(energies))


def tune_equivariant_bootstrap(operator_name: str, arguments) -> dict:
    """Return the median miss of each grid setting for one operator, on tuning images."""
    path = arguments.output / f"equivariant-{operator_name}.json"
    if not path.exists():
        misses = []
        for seed, source in enumerate(TUNING[:TUNING_IMAGE_COUNT]):
            image = load_image(source, arguments.data, TUNING_SIZE)
            truth, operator, measurements, noise_std = simulate_case(image, operator_name, seed)
            for method in select_reconstructor(measurements, operator), TikhonovReconstructor():
                output = method(measurements, operator)
                estimates = [
                    estimate_equivariantly(
                        method, output, operator, noise_std, s, TUNING_DRAW_COUNT
                    )
                    for s in EQUIVARIANT_GRID
                ]
                misses.append(20 * np.log10(np.divide(estimates, float((output - truth).norm()))))
        medians = np.median(np.abs(misses), 0)
        best = EQUIVARIANT_GRID[medians.argmin()]
        path.write_text(
            json.dumps({"grid": EQUIVARIANT_GRID, "misses": medians.tolist(), "best": best})
        )
    return json.loads(path.read_text())


def load_network(arguments) -> ArtifactNetwork:
    """Return the network, which is trained on the tuning images on first use."""
    path = arguments.output / "network.pt"
    if not path.exists():
        sources = TUNING[:NETWORK_IMAGE_COUNT]
        images = [load_image(source, arguments.data, NETWORK_SIZE) for source in sources]
        torch.save(train_network(images).state_dict(), path)
    network = ArtifactNetwork()
    network.load_state_dict(torch.load(path))
    return network


def compute_block_means(values) -> np.ndarray:
    """Return the means over 6 x 6 blocks of the last two axes."""
    planes = torch.as_tensor(values).reshape(-1, *values.shape[-2:])
    return torch.nn.functional.avg_pool2d(planes, BLOCK_SIZE).flatten().numpy()


def describe_estimate(estimate, truth, operator) -> dict:
    """Compare one method's estimate and error map with the truth."""
    error = (estimate.image - truth).abs()
    blocks = compute_block_means(error.square())
    edges = sum(part.abs().square() for part in torch.gradient(estimate.image))
    map_blocks = compute_block_means(estimate.error_map.square())
    is_peak_unmeasured = None
    if operator.mask.shape == truth.shape:
        is_unmeasured = compute_block_means(operator.mask.float()) <= 0.5
        is_peak_unmeasured = is_unmeasured[[map_blocks.argmax(), blocks.argmax()]].tolist()
    return {
        "true": math.sqrt(compute_energy(error)),
        "score": asdict(estimate.score),
        "call_count": estimate.call_count,
        "error_ratios": np.quantile(error / estimate.error_map, np.linspace(0, 1, 201)).tolist(),
        "map_correlation": spearmanr(map_blocks, blocks)[0],
        "edge_correlation": spearmanr(compute_block_means(edges), blocks)[0],
        "is_peak_unmeasured": is_peak_unmeasured,
    }


def describe_case(case: Case, result, truth, operator, noise_std: float) -> dict:
    """Compare all results of one scan with the truth."""
    noise, estimates = result.noise, result.estimates
    differences = [
        [first, second, compute_error_ratio_db(estimates[first], estimates[second]), spread_db]
        for (first, second), spread_db in result.difference_spreads_db.items()
    ]
    return {
        "source": case.source,
        "operator": case.operator_name,
        "shape": truth.shape,
        "noise_ratios": noise_std and [v / noise_std for v in (noise.std, noise.low, noise.high)],
        "methods": {n: describe_estimate(e, truth, operator) for n, e in result.estimates.items()},
        "differences": differences,
        "scores": compute_scores(result, truth, case.seed),
    }


def run_case(case: Case, index: int, arguments) -> dict:
    """Estimate the errors of the methods on the scan with this `index` in its split."""
    truth, operator, measurements, noise_std = case.simulate_scan(arguments.data)
    known_noise_std = noise_std if case.is_noise_known else None
    if arguments.split == "tuning":
        record = describe_simulation(Simulation(measurements, operator, known_noise_std), truth)
        return record | {"source": case.source, "operator": case.operator_name}
    is_test, network = arguments.split == "test", load_network(arguments)
    methods = {
        "ours": None,
        "tikhonov": TikhonovReconstructor(),
        "network": network.reconstruct_image,
    }
    if is_test and index < BART_SCAN_COUNT and supports_bart(operator):
        methods["bart"] = reconstruct_with_bart
    if is_test and index < FIELD_SCAN_COUNT:
        methods["field"] = reconstruct_with_field
    result = estimate_errors(measurements, operator, methods, known_noise_std)
    baselines = {
        name: estimate_equivariantly(
            method or result.reconstructor,
            result.estimates[name].image,
            operator,
            noise_std,
            tune_equivariant_bootstrap(case.operator_name, arguments)["best"],
            max(estimate.call_count for estimate in result.estimates.values()),
        )
        for name, method in methods.items()
        if is_test and index < BASELINE_SCAN_COUNT and name != "field"
    }
    return describe_case(case, result, truth, operator, noise_std) | {"equivariant": baselines}


def parse_arguments():
    """Return the command line's options."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the directory with inverse/, images/ and mri/")
    parser.add_argument("--output", type=Path, default=Path("multirun/inverse"))
    parser.add_argument("--split", choices=SPLITS, default="test")
    parser.add_argument(
        "--cases", type=int, nargs="+", default=[None], help="[START] STOP [STEP] of the scans"
    )
    parser.add_argument("--release", type=Path, help="a checkout of release 0.1")
    parser.add_argument("--report", action="store_true", help="only use the stored scans")
    arguments = parser.parse_args()
    if (
        arguments.split == "test"
        and not arguments.report
        and not is_release_checkout(arguments.release)
    ):
        parser.error(f"--release must be a checkout of release 0.1; got {arguments.release}")
    return arguments


def main() -> None:
    """Run the scans that are not stored yet, and print the tables of all stored ones."""
    arguments = parse_arguments()
    split = arguments.split
    directory = arguments.output / split
    directory.mkdir(parents=True, exist_ok=True)
    indexed_cases = list(enumerate(list_cases(split)))[slice(*arguments.cases)]
    for index, case in [] if arguments.report else indexed_cases:
        if not (path := directory / f"{case.name}.json").exists():
            path.write_text(json.dumps(run_case(case, index, arguments)))
    cases = [json.loads(path.read_text()) for path in sorted(directory.glob("*.json"))]
    if split == "tuning":
        correction, held_out_misses = fit_correction(cases)
        (PACKAGE_DIRECTORY / "correction.json").write_text(json.dumps(asdict(correction)) + "\n")
        print(format_validation(cases, held_out_misses))
    elif split == "calibration":
        calibration = build_calibration(
            [case["scores"] for case in cases], [case["source"] for case in cases]
        )
        (PACKAGE_DIRECTORY / "calibration.json").write_text(calibration.to_json())
        print(format_calibration_coverage(cases))
    else:
        paths = sorted(arguments.output.glob("equivariant-*.json"))
        grids = {path.stem.partition("-")[2]: json.loads(path.read_text()) for path in paths}
        if not arguments.report:
            run_field_cases(arguments.data, arguments.release, arguments.output / "fields")
        print(format_tables(cases, grids), end="\n\n")
        print(format_field_table(arguments.output / "fields"))


if __name__ == "__main__":
    main()
