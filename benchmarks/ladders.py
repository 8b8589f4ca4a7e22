"""Time the standard ladder beside the paper's recipe, and compare their errors.

    python benchmarks/ladders.py DATA [ARCH ...]

The ladder is d/n 0.1, 0.2 and 0.4, with five restarts. Both sides run in this process, with the
same threads. The baseline would take days, so its time is scaled from a few steps of each size,
and its errors are those of the full runs in `baseline_errors.json`. It is timed with one thread
and with all threads, and the shorter time is used.
"""

import json
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import paper_recipe
import torch

from fieldbound.api.training import TrainingSession
from fieldbound.data.load import load_signal
from fieldbound.data.signal import Signal
from fieldbound.models.base import ModelFamily
from fieldbound.models.grid.family import Grid
from fieldbound.models.ngp.family import NGP
from fieldbound.models.registry import FAMILIES, get_family_type
from fieldbound.study.runner import fit_ladder
from fieldbound.tasks.direct import DirectFitTask

RATIOS, RESTART_COUNT = (0.1, 0.2, 0.4), 5
BASELINE_ERRORS = json.loads((Path(__file__).parent / "baseline_errors.json").read_bytes())


def create_family(arch: str, signal: Signal) -> ModelFamily:
    """Return the family that corresponds to the baseline's, whose Grid has the periodic basis."""
    return Grid(signal.domain, "sinc") if arch == "grid" else get_family_type(arch)(signal.domain)


def time_ladder(
    signal: Signal,
    family: ModelFamily,
    sizes: list[int],
    restart_count: int = RESTART_COUNT,
    device: str = "cpu",
    backend: str = "auto",
) -> tuple[float, dict[int, list[float]]]:
    """Fit a ladder; return the wall time, with setup and storage, and the errors by size."""
    keys = {"data": signal.values[..., 0], "size": sizes, "restarts": restart_count}
    with tempfile.TemporaryDirectory() as temporary_directory:
        keys |= {"device": device, "backend": backend, "out": temporary_directory}
        session = TrainingSession(DirectFitTask, [lambda _: family], keys)
        (plan,) = session.plans
        with session.open_study() as task:
            start = time.perf_counter()
            fit_ladder(plan, progress=False, trainer_options={})
            seconds = time.perf_counter() - start
        get_fit = partial(task.directory.get_fit, plan.compute_key())
        errors = {
            size: [get_fit(size, seed).read_record().residual for seed in plan.seeds]
            for size in sizes
        }
    return seconds, errors


def time_baseline(values: np.ndarray, arch: str, sizes: list[int]) -> float:
    """Return the baseline's extrapolated seconds for a ladder, at its fastest thread count."""
    max_thread_count, totals = torch.get_num_threads(), []
    step_count = 60 if values.ndim == 2 else 5
    for thread_count in sorted({1, max_thread_count}):
        torch.set_num_threads(thread_count)
        fits = [paper_recipe.fit_model(values, arch, size, step_count) for size in sizes]
        totals.append(RESTART_COUNT * sum(fit.recipe_seconds for fit in fits))
    return min(totals)


def compare_with_baseline(path: Path, arch: str, baseline_errors: dict[str, float]) -> str:
    """Return one Markdown table row of times and error ratios."""
    values = paper_recipe.load_signal(str(path))
    signal = load_signal(path, len(values), grey=True)
    np.testing.assert_allclose(signal.values[..., 0], values, atol=1e-6)
    family = create_family(arch, signal)
    sizes = [family.find_size_for_ratio(ratio) for ratio in RATIOS]
    seconds, errors = time_ladder(signal, family, sizes)
    if additional_sizes := [int(size) for size in baseline_errors if int(size) not in sizes]:
        errors |= time_ladder(signal, family, additional_sizes)[1]
    baseline_seconds = time_baseline(values, arch, sizes)

    def format_ratios(statistic) -> str:
        return " / ".join(
            f"{statistic(errors[int(size)]) / error:.2f}" for size, error in baseline_errors.items()
        )

    cells = [
        path.name,
        arch,
        f"{baseline_seconds:,.0f}",
        f"{seconds:.2f}",
        f"{baseline_seconds / seconds:,.0f}",
    ]
    cells += [" / ".join(baseline_errors), format_ratios(min), format_ratios(statistics.median)]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    data_directory, archs = Path(sys.argv[1]), sys.argv[2:] or list(FAMILIES)
    if missing := [name for name in BASELINE_ERRORS if not (data_directory / name).is_file()]:
        sys.exit(f"{data_directory} is missing {', '.join(missing)}. Run `make data`, or set DATA.")
    warmup_signal = load_signal("picture", 16)
    time_ladder(warmup_signal, NGP(warmup_signal.domain), [4])  # loads the compiled kernels
    print(f"{torch.get_num_threads()} threads. Errors are ours over the baseline's.\n")
    print("| signal | family | baseline, s | ours, s | speed-up | sizes | kept | median restart |")
    print("|---" * 8 + "|")
    for name, families in BASELINE_ERRORS.items():
        for arch in archs:
            if arch in families:
                print(
                    compare_with_baseline(data_directory / name, arch, families[arch]), flush=True
                )
