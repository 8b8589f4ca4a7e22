"""An estimate of the peak host memory of a direct-fit ladder, from measured peak resident sizes."""

from collections.abc import Sequence

import torch

from fieldbound.memory import check_memory
from fieldbound.models.base import ModelFamily

#: Independent of the signal: Lightning's import, numba's compiler, and library workspaces.
FIXED_BYTES = 256 * 2**20
#: Bytes per sample of the signal and the normalized target, which are alive in both phases.
INPUT_BYTES = 12
#: Bytes per sample while a model's output is rendered and stored.
OUTPUT_BYTES = 20
#: Bytes per sample of the analysis: the truth, the reference, the maps and their temporaries.
ANALYSIS_BYTES = 60
#: The analysis holds every restart of the largest size and of two adjacent sizes, as float32.
ANALYZED_SIZE_COUNT = 3
#: Bytes per parameter: the float32 weight, its gradient and Adam's two moments.
PARAMETER_BYTES = 16
#: The models trained together hold at most this many scalars, or this many for each sample of a
#: large signal, unless there is only one model per thread.
MAX_BATCH_SCALAR_COUNT, MAX_BATCH_SCALARS_PER_SAMPLE = 2**23, 4
#: The same limit on a GPU, where a batch that runs out of memory is halved.
MAX_GPU_BATCH_SCALAR_COUNT = 2**27


def compute_batch_scalar_limit(family: ModelFamily) -> int:
    """Return the number of scalars that the models trained together on a CPU may hold."""
    return max(MAX_BATCH_SCALAR_COUNT, MAX_BATCH_SCALARS_PER_SAMPLE * family.domain.sample_count)


def estimate_ladder_memory(family: ModelFamily, sizes: Sequence[int], restart_count: int) -> int:
    """Estimate the peak bytes that fitting and analyzing a ladder adds to the process.

    The estimate is for the default recipe on a CPU. It excludes the signal that the caller has
    already loaded, and the activations of a user's module.

    Args:
        family: The model family, whose domain is the signal's.
        sizes: Every size of the ladder, including the reference size.
        restart_count: The number of models fitted at each size.
    """
    sample_count = family.domain.sample_count
    batch_sizes = _select_largest_batch(family, [*sizes] * restart_count)
    model_bytes = PARAMETER_BYTES * sum(map(family.count_parameters, batch_sizes))
    fit_bytes = family.estimate_workspace_bytes(batch_sizes) + OUTPUT_BYTES * sample_count
    analysis_bytes = _estimate_analysis_memory(sample_count, len(sizes), restart_count)
    # The last batch's models are still alive while the ladder is analyzed.
    return FIXED_BYTES + INPUT_BYTES * sample_count + model_bytes + max(fit_bytes, analysis_bytes)


def check_ladder_memory(family: ModelFamily, sizes: Sequence[int], restart_count: int) -> None:
    """Raise `InputError` if `estimate_ladder_memory` exceeds the available memory."""
    description = f"fitting {family.name} to {family.domain.sample_count:,} samples"
    check_memory(estimate_ladder_memory(family, sizes, restart_count), description)


def check_analysis_memory(sample_count: int, size_count: int, restart_count: int) -> None:
    """Raise `InputError` if the analysis of a ladder alone exceeds the available memory."""
    required_bytes = _estimate_analysis_memory(sample_count, size_count, restart_count)
    check_memory(required_bytes, f"analyzing predictions of {sample_count:,} samples")


def _estimate_analysis_memory(sample_count: int, size_count: int, restart_count: int) -> int:
    output_count = min(size_count, ANALYZED_SIZE_COUNT) * restart_count
    return (ANALYSIS_BYTES + 4 * output_count) * sample_count


def _select_largest_batch(family: ModelFamily, model_sizes: Sequence[int]) -> list[int]:
    """Return the sizes of the largest models that can be trained together."""
    batch_sizes: list[int] = []
    scalar_count, max_scalar_count = 0, compute_batch_scalar_limit(family)
    for size in sorted(model_sizes, reverse=True):
        scalar_count += family.estimate_scalar_count(size)
        if scalar_count > max_scalar_count and len(batch_sizes) >= torch.get_num_threads():
            break
        batch_sizes.append(size)
    return batch_sizes
