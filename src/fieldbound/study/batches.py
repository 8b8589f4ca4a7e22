"""Training a ladder's models in batches that fit in memory."""

import gc
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from lightning.pytorch import Callback

from fieldbound.errors import InputError
from fieldbound.models.backends import use_backend
from fieldbound.models.base import ModelFamily
from fieldbound.study.callbacks import BoundsCallback, LossLogCallback, StoreFitsCallback
from fieldbound.study.plan import LadderPlan
from fieldbound.training.checkpoint import CheckpointCallback
from fieldbound.training.config import RunSpec
from fieldbound.training.devices import CPU
from fieldbound.training.memory import MAX_GPU_BATCH_SCALAR_COUNT, compute_batch_scalar_limit
from fieldbound.training.progress import LadderProgressCallback
from fieldbound.training.trainer import fit_module

log = logging.getLogger(__name__)


def train_batches(
    plan: LadderPlan,
    runs: Sequence[RunSpec],
    computes_bounds: bool,
    title: str | None,
    trainer_options: Mapping[str, Any],
) -> None:
    """Train and store `runs`.

    A batch that exhausts a GPU's memory is halved. After any other failure on a GPU that
    `device=auto` selected, the CPU trains the remaining models.

    Args:
        plan: The ladder that they belong to.
        runs: The models to train.
        computes_bounds: Whether the last batch also analyzes and logs the ladder.
        title: The label of the progress bar, or None for no bar.
        trainer_options: Arguments of Lightning's Trainer.
    """
    task, family, key = plan.task, plan.family, plan.compute_key()
    options = dict(trainer_options)
    user_callbacks = options.pop("callbacks", None) or []
    if isinstance(user_callbacks, Callback):
        user_callbacks = [user_callbacks]
    progress = LadderProgressCallback(title, sum(family.estimate_cost(run.size) for run in runs))
    shared = [StoreFitsCallback(task, key), LossLogCallback(task.directory), progress]
    device, backend = plan.device, plan.backend
    batches = list(_split_into_batches(family, runs, device))
    with progress.display:
        while batches:
            batch = batches.pop(0)
            checkpoint = CheckpointCallback(task.directory.get_checkpoint_path(key, batch))
            analysis = [BoundsCallback(task)] if computes_bounds and not batches else []
            callbacks = [*shared, checkpoint, *analysis, *user_callbacks]
            try:
                with use_backend(backend, device):
                    fit_module(
                        task.create_module(family, batch, plan.config), device, callbacks, **options
                    )
                continue
            except (InputError, OSError):
                raise
            except Exception as error:
                is_divisible = isinstance(error, MemoryError) and len(batch) > 1
                if device == CPU or not (is_divisible or plan.falls_back_to_cpu):
                    raise
                if is_divisible:
                    batches[:0] = batch[: len(batch) // 2], batch[len(batch) // 2 :]
                else:
                    log.warning(
                        "%s failed on %s, and continues on the CPU: %r", family.name, device, error
                    )
                    # The key stays the same, so the ladder keeps the fits that the GPU finished.
                    device, backend = CPU, "torch"
                    batches = list(_split_into_batches(family, sum(batches, batch), device))
            checkpoint.path.unlink(missing_ok=True)
            gc.collect()  # The failed module is in a reference cycle with its trainer.


def _split_into_batches(
    family: ModelFamily, runs: Sequence[RunSpec], device: torch.device
) -> Iterator[list[RunSpec]]:
    batch: list[RunSpec] = []
    scalar_count, max_scalar_count, min_run_count = 0, MAX_GPU_BATCH_SCALAR_COUNT, 1
    if device == CPU:
        max_scalar_count = compute_batch_scalar_limit(family)
        min_run_count = torch.get_num_threads()
    for run in runs:
        run_scalar_count = family.estimate_scalar_count(run.size)
        if scalar_count + run_scalar_count > max_scalar_count and len(batch) >= min_run_count:
            yield batch
            batch, scalar_count = [], 0
        batch.append(run)
        scalar_count += run_scalar_count
    if batch:
        yield batch
