"""Checkpoints, from which an interrupted fit resumes."""

import time
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from safetensors import SafetensorError
from safetensors.torch import load, save
from typing_extensions import override

from fieldbound.storage.atomic import write_atomically
from fieldbound.training.module import ModelBatchModule
from fieldbound.training.preemption import has_pending_signal

INTERVAL_SECONDS = 60.0


class CheckpointCallback(Callback):
    """Saves the training state periodically and on signals, and restores its tensors by name.

    Args:
        path: The checkpoint file. Its name must be a hash of all that determines the models.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    @override
    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, ModelBatchModule)
        self.saved_at = time.monotonic()
        try:
            stored = load(self.path.read_bytes())
        except (FileNotFoundError, SafetensorError):
            return
        progress, state = stored.pop("progress"), module.get_training_state()
        if stored.keys() != state.keys():  # another version wrote it, so training starts again
            return
        group_count, elapsed_seconds, *module.losses = progress.tolist()
        module.completed_group_count = int(group_count)
        module.start_time -= elapsed_seconds
        for name, tensor in state.items():
            tensor.detach().copy_(stored[name])

    @override
    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        assert isinstance(module, ModelBatchModule)
        is_due = time.monotonic() - self.saved_at >= INTERVAL_SECONDS
        if (is_due or has_pending_signal(trainer)) and (state := module.get_training_state()):
            tensors = {name: t.detach().contiguous().clone().cpu() for name, t in state.items()}
            elapsed_seconds = time.perf_counter() - module.start_time
            progress = [module.completed_group_count, elapsed_seconds, *module.losses]
            tensors["progress"] = torch.tensor(progress, dtype=torch.float64)
            with write_atomically(self.path) as temporary_path:
                temporary_path.write_bytes(save(tensors))
            self.saved_at = time.monotonic()

    @override
    def on_fit_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.path.unlink(missing_ok=True)
