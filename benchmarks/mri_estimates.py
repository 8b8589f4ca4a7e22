"""Evaluate the error estimate, the forward-model check and the contrast recovery on MRI scans.

    python benchmarks/mri_estimates.py DATA RESULTS [--split tuning] [--parts masks faults]

Every scan goes through `fieldbound.estimate_error` with default settings. Each result is kept in
the directory RESULTS, and a later run skips it. A miss is 20 log10(estimated l2 / true l2).
"""

import argparse
import json
import math
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import mri_cases
import mri_faults
import numpy as np
import torch
from mri_cases import Case, Scan
from scipy import ndimage

import fieldbound
from fieldbound.data.signal import Layout
from fieldbound.errors import InputError
from fieldbound.inverse.operator import LinearOperator
from fieldbound.inverse.reconstructors import Reconstructor, TikhonovReconstructor
from fieldbound.inverse.selection import select_reconstructor
from fieldbound.report.formatting import format_markdown_table
from fieldbound.storage.directory import StudyDirectory
from fieldbound.tasks.linear_inverse.images import ImageMapping
from fieldbound.tasks.linear_inverse.recovery import FEATURE_CONTRAST
from fieldbound.tasks.mri.fourier import transform_to_images, transform_to_kspace
from fieldbound.tasks.mri.kspace_data import TIME, KSpaceData
from fieldbound.tasks.mri.virtual_coils import mix_coils
from fieldbound.tasks.registry import open_task

#: The amplitude of the probe for Stein's formula, relative to the noise.
PROBE_SCALE = 0.3
FAULTS = [*mri_faults.MOTION_PATTERNS, "flipped_maps", "folding", "spikes"]
LESION_COUNT = 8
REPORT_WRITER = "fieldbound.report.outputs.write_report"
Job = tuple[str, Callable[[], dict]]


def get_scan_keys(scan: Scan) -> dict:
    """Return the keys that describe a scan's layout."""
    keys: dict = {"axes": "ctyx" if scan.kspace.ndim == 4 else "cyx"}
    if scan.trajectory is None:
        return keys | {"image_origin": "center"}
    return keys | {"trajectory": scan.trajectory, "shape": list(scan.reference.shape[-2:])}


def run_study(scan: Scan, output_directory: str, **keys) -> fieldbound.Study:
    """Return the study of a scan, which never sees the reference. It has no figures or report."""
    with patch("fieldbound.report.figures.write_figures"), patch(REPORT_WRITER):
        keys |= get_scan_keys(scan)
        return fieldbound.estimate_error(scan.kspace, out=output_directory, **keys)


def measure_true_errors(
    scan: Scan, layout: Layout, arrays: dict, operator: LinearOperator, method: Reconstructor
) -> tuple[float, float]:
    """Return the l2 error without the reference's own noise, and the distance to the reference.

    The reference is the fully sampled scan, combined with the study's maps. For an image x, the
    reference's noise n adds |n|^2 - 2 <x, n> to the squared error. The image shares some of that
    noise, and Stein's formula gives the product from the image's response to a noise probe.
    """
    mapping, transform = ImageMapping(layout), arrays.get("coil_transform")
    kspace, frame_axis = mix_coils(transform, scan.reference), layout.axis_names and TIME
    full_scan = KSpaceData("", kspace, np.ones(layout.shape), arrays["maps"], frame_axis=frame_axis)

    def combine_coils(values: np.ndarray) -> np.ndarray:
        image = full_scan.combine_coil_images(transform_to_images(values, 2))
        return mapping.to_lattice(torch.from_numpy(image))

    measurements = torch.from_numpy(arrays["measurements"])
    image, reference = mapping.to_lattice(method(measurements, operator)), combine_coils(kspace)
    squared_error = squared_distance = np.sum((image - reference) ** 2, dtype=float)
    if scan.reference_covariance is not None:
        rng = np.random.default_rng(0)
        noise = mri_cases.sample_noise(scan.reference_covariance, scan.mask.shape, rng)
        probe = PROBE_SCALE * mix_coils(transform, noise)
        perturbed = method(measurements + torch.from_numpy(probe * scan.mask), operator)
        response, change = mapping.to_lattice(perturbed) - image, combine_coils(kspace + probe)
        change -= reference
        squared_error -= np.sum(change * (change - 2 * response), dtype=float) / PROBE_SCALE**2
    return math.sqrt(squared_error), math.sqrt(squared_distance)


def measure_study_errors(study: fieldbound.Study, scan: Scan) -> tuple[float, float]:
    """Return `measure_true_errors` of the built-in method, with a study's coils and weight."""
    task = open_task(StudyDirectory(study.path))
    arrays, layout = task.directory.map_inputs(task.manifest), task.manifest.layout
    operator = task.build_operator(layout, arrays, task.options)
    measurements = torch.from_numpy(arrays["measurements"])
    method = select_reconstructor(measurements, operator, task.metadata.weight)
    return measure_true_errors(scan, layout, arrays, operator, method)


def score_scan(scan: Scan, **keys) -> dict:
    """Return a scan's estimate, its true error, and any fault that the check names."""
    with tempfile.TemporaryDirectory() as directory:
        try:
            study = run_study(scan, directory, **keys)
        except InputError as error:  # A refused scan counts as one without an estimate.
            return {"estimate": None, "fault": None, "refusal": str(error)}
        estimate, fault = study.rungs[0]["estimate"], study.summary["scan"].get("model_fault")
        true_l2, distance = measure_study_errors(study, scan) if estimate else (None, None)
    return {"estimate": estimate, "true": true_l2, "distance": distance, "fault": fault}


def score_case(case: Case, data_directory: Path) -> dict:
    """Score a scan without any fault."""
    return score_scan(case.build_scan(data_directory))


def score_fault(case: Case, fault: str, data_directory: Path) -> dict:
    """Score a scan with one of `FAULTS`."""
    scan, rng = case.build_scan(data_directory), case.create_generator()
    if fault == "folding":
        return score_scan(mri_faults.fold_scan(scan, case.kind, rng), map_sets=1)
    if fault == "spikes":
        return score_scan(mri_faults.add_spikes(scan, rng))
    if fault == "flipped_maps":
        maps = np.flip(mri_cases.estimate_smooth_maps(scan.reference), rng.integers(1, 3))
        return score_scan(scan, maps=maps.copy())
    return score_scan(mri_faults.add_motion(scan, fault, rng))


def score_lesions(case: Case, is_single_coil: bool, method: Callable | None, data_directory: Path):
    """Insert lesions before sampling, and return their recovered and their predicted contrast."""
    scan, rng = case.build_scan(data_directory), case.create_generator()
    maps = mri_cases.estimate_smooth_maps(scan.reference)
    image = scan.combine_reference(maps)
    if is_single_coil:
        maps = np.ones_like(maps[:1])
        scan = replace(scan, reference=transform_to_kspace(maps * image, 2))
    intensity = np.quantile(np.abs(image), 0.99)
    is_tissue = ndimage.binary_erosion(np.abs(image) > 0.2 * intensity, iterations=2)
    labels = np.zeros(image.shape, int)
    for label, (row, column) in enumerate(rng.choice(np.argwhere(is_tissue), LESION_COUNT), 1):
        labels[row : row + 2, column : column + 2] = label
    amplitude = FEATURE_CONTRAST * intensity
    lesions = transform_to_kspace(maps * (labels > 0) * amplitude * np.sign(image), 2)
    magnitudes = []
    for reference in (scan.reference, scan.reference + lesions.astype(np.complex64)):
        with tempfile.TemporaryDirectory() as directory:
            modified = replace(scan, kspace=reference * scan.mask, reference=reference)
            study = run_study(modified, directory, method=method)
            magnitudes.append(np.abs(study.array("prediction")))
            recovery = study.array("contrast_recovery")
    indices = np.unique(labels)[1:]
    recovered = ndimage.mean(magnitudes[1] - magnitudes[0], labels, indices) / amplitude
    predicted = ndimage.mean(recovery, labels, indices)
    return {"recovered": recovered.tolist(), "predicted": predicted.tolist()}


def list_scan_jobs(kinds: list[str], variant_count: int, split: str, data: Path) -> Iterator[Job]:
    """Yield the jobs of the scans without a fault."""
    for case in mri_cases.list_cases(split, kinds, variant_count):
        yield f"{case.kind}/{case.name}", partial(score_case, case, data)


def list_fault_jobs(split: str, data: Path) -> Iterator[Job]:
    """Yield each fault on each source, with the masks in turn."""
    for source_index, source in enumerate(mri_cases.SCANS[split]):
        for fault_index, fault in enumerate(FAULTS):
            mask = mri_cases.MASKS[(source_index + fault_index) % len(mri_cases.MASKS)]
            case = Case(source, mask, 2)
            yield f"{fault}/{case.name}", partial(score_fault, case, fault, data)


def list_lesion_jobs(split: str, data: Path) -> Iterator[Job]:
    """Yield, for each source: many coils, one coil, and one coil with a user's method."""
    settings = {
        "lesions, many coils": (False, None),
        "lesions, one coil": (True, None),
        "lesions, one coil, Tikhonov": (True, TikhonovReconstructor()),
    }
    for index, source in enumerate(mri_cases.SCANS[split]):
        case = Case(source, ("equispaced_4", "random_lines")[index % 2], 4)
        for name, setting in settings.items():
            yield f"{name}/{case.name}", partial(score_lesions, case, *setting, data)


PARTS = {
    "masks": partial(list_scan_jobs, mri_cases.MASKS, 1),
    "trajectories": partial(list_scan_jobs, mri_cases.TRAJECTORIES, 1),
    "series": partial(list_scan_jobs, mri_cases.SERIES_KINDS, 2),
    "faults": list_fault_jobs,
    "lesions": list_lesion_jobs,
}


def is_covered(result: dict) -> bool:
    """Return whether the interval exists and holds the true error."""
    estimate = result["estimate"]
    return estimate is not None and estimate["low"] <= result["true"] <= estimate["high"]


def format_count(results: list[dict], predicate: Callable[[dict], object]) -> str:
    """Return how many of `results` satisfy `predicate`."""
    return f"{sum(bool(predicate(result)) for result in results)} of {len(results)}"


def format_accuracy_row(name: str, results: list[dict]) -> list[str]:
    """Summarize scans without a fault. A withheld estimate has an infinite miss."""
    estimated = [(r["estimate"], r["true"]) for r in results if r["estimate"]]
    misses = [20 * math.log10(estimate["l2"] / true_l2) for estimate, true_l2 in estimated]
    widths = [10 * math.log10(estimate["high"] / estimate["low"]) for estimate, _ in estimated]
    absolute = [*np.abs(misses), *[math.inf] * (len(results) - len(misses))]
    return [
        name,
        f"{np.median(absolute):.2f}",
        f"{np.median(misses):+.2f}",
        f"{np.median(widths):.2f}",
        format_count(results, is_covered),
        format_count(results, lambda result: result["fault"]),
    ]


def format_fault_row(name: str, results: list[dict]) -> list[str]:
    """Summarize scans with one fault."""
    cause = {"flipped_maps": "maps are", "folding": "folded", "spikes": "spikes"}.get(name, "moved")
    return [
        name,
        format_count(results, lambda result: result["fault"] or is_covered(result)),
        format_count(results, lambda result: result["fault"]),
        format_count(results, lambda result: cause in (result["fault"] or "")),
    ]


def format_lesion_row(name: str, results: list[dict]) -> list[str]:
    """Summarize the lesions of one setting."""
    recovered, predicted = (
        np.concatenate([result[key] for result in results]) for key in ("recovered", "predicted")
    )
    contrasts = " / ".join(f"{value:.2f}" for value in np.quantile(recovered, [0.1, 0.5, 0.9]))
    return [name, str(len(recovered)), contrasts, f"{np.median(abs(predicted - recovered)):.2f}"]


def print_tables(directory: Path) -> None:
    """Print the tables of all results in `directory`."""
    groups: dict[str, list[dict]] = {}
    for path in sorted(directory.glob("*/*.json")):
        groups.setdefault(path.parent.name, []).append(json.loads(path.read_text()))
    simulated = mri_cases.TRAJECTORIES + mri_cases.SERIES_KINDS
    rows = []
    for label, kinds in (("measured", mri_cases.MASKS), ("simulated", simulated)):
        kinds = [kind for kind in kinds if kind in groups]
        rows += [format_accuracy_row(f"{kind} ({label})", groups[kind]) for kind in kinds]
        if kinds:
            rows.append(format_accuracy_row(f"all {label}", [r for k in kinds for r in groups[k]]))
    header = ["scans", "median miss, dB", "bias, dB", "half-width, dB", "covered", "flagged"]
    print(format_markdown_table(header, rows), end="\n\n")
    rows = [format_fault_row(fault, groups[fault]) for fault in FAULTS if fault in groups]
    header = ["fault", "flagged or covered", "flagged", "right cause"]
    print(format_markdown_table(header, rows), end="\n\n")
    rows = [format_lesion_row(name, groups[name]) for name in groups if name.startswith("lesions")]
    header = ["setting", "count", "recovered: 10% / 50% / 90%", "median error of the prediction"]
    print(format_markdown_table(header, rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--split", choices=mri_cases.SCANS, default="test")
    parser.add_argument("--parts", choices=PARTS, nargs="*", default=list(PARTS))
    arguments = parser.parse_args()
    for part in arguments.parts:
        for name, run_job in PARTS[part](arguments.split, arguments.data):
            if not (path := arguments.results / arguments.split / f"{name}.json").exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(json.dumps(run_job()))
    print_tables(arguments.results / arguments.split)
