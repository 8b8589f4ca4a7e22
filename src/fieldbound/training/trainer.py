"""Lightning's trainer, configured for short fits: one device, one epoch and minimal logging."""

import logging
import signal
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import SIGTERMException

from fieldbound.training.preemption import DeferredSignals, SignalAwareTrainer


def fit_module(
    module: LightningModule, device: torch.device, callbacks: Sequence[Callback], **options: Any
) -> None:
    """Fit `module` on `device`. `options` are Trainer arguments that override the defaults.

    Raises:
        KeyboardInterrupt: On SIGINT.
        SystemExit: On SIGTERM, with status 143, unless the process has its own handler.
        MemoryError: If torch cannot allocate a tensor.
    """
    defaults: dict[str, Any] = {
        "accelerator": device.type,
        "devices": [device.index or 0] if device.type == "cuda" else 1,
        "max_epochs": 1,
        # Training is one process, also within a SLURM job, which submitit requeues.
        "plugins": [LightningEnvironment()],
        "logger": False,
        "log_every_n_steps": 1,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    # At the INFO level, every Trainer logs the hardware.
    logging.getLogger("lightning.pytorch.utilities.rank_zero").setLevel(logging.WARNING)
    logging.getLogger("lightning.pytorch.accelerators.cuda").setLevel(logging.WARNING)
    signals = DeferredSignals()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*LeafSpec.*")  # Lightning's use of torch's pytree
        trainer = SignalAwareTrainer(signals, callbacks, **(defaults | options))
        try:
            with signals.install_handlers():
                trainer.fit(module)
        except SIGTERMException:  # its own exit status is 0
            raise SystemExit(128 + signal.SIGTERM) from None
        except SystemExit as exit_request:
            if not isinstance(exit_request.__context__, KeyboardInterrupt):
                raise  # such as submitit's, whose status requeues the job
            # Lightning converts SIGINT into an exit, and leaves the signal ignored.
            signal.signal(signal.SIGINT, signal.default_int_handler)
            raise KeyboardInterrupt from None
        except RuntimeError as error:
            # torch's CPU allocator has no exception type of its own.
            if isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
                raise MemoryError(str(error)) from error
            raise
