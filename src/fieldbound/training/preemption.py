"""Deferral of a scheduler's signals until the training state is checkpointed.

submitit requeues a job from its SIGUSR2 handler, and ignores the SIGTERM that SLURM may send
first. Tensors are consistent only between Lightning steps, so those handlers are run there.
"""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

from lightning.pytorch import Callback, Trainer
from typing_extensions import override

#: A handler runs after this time even within a step. By default SLURM kills 30 s after SIGTERM.
MAX_DEFERRAL_SECONDS = 20.0
_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGUSR1", "SIGUSR2")]


class DeferredSignals(Callback):
    """Callback that delays the process's handlers until every callback has seen a step end."""

    def __init__(self) -> None:
        #: The handlers that `install_handlers` replaced.
        self.handlers: dict[int, Callable[[int, FrameType | None], Any]] = {}
        #: For each signal that awaits its handler, the timer that raises it again.
        self.pending: dict[int, threading.Timer] = {}
        self._checkpointed: list[int] = []

    @contextmanager
    def install_handlers(self) -> Iterator[None]:
        """Defer the signals that have a Python handler. On exit, handle those still pending."""
        if threading.current_thread() is threading.main_thread():  # only it may set handlers
            for number in _SIGNALS:
                if callable(handler := signal.getsignal(number)):
                    self.handlers[number] = handler
                    signal.signal(number, self._defer_signal)
        try:
            yield
        finally:
            for signal_number, handler in self.handlers.items():
                signal.signal(signal_number, handler)
            self._dispatch_signals(list(self.pending))

    def _defer_signal(self, number: int, frame: FrameType | None) -> None:
        if number in self.pending:
            self._dispatch_signals([number])
            return
        timer = threading.Timer(MAX_DEFERRAL_SECONDS, signal.raise_signal, [number])
        timer.daemon = True
        self.pending[number] = timer
        timer.start()

    def _dispatch_signals(self, numbers: list[int]) -> None:
        for number in numbers:
            if (timer := self.pending.pop(number, None)) is not None:
                timer.cancel()
                self.handlers[number](number, None)

    @override
    def on_train_batch_end(self, *_: Any) -> None:
        # This callback is the first, so the checkpoint callback also sees these signals.
        self._checkpointed = list(self.pending)

    @override
    def on_train_batch_start(self, *_: Any) -> None:
        self._dispatch_signals(self._checkpointed)


class SignalAwareTrainer(Trainer):
    """Trainer that leaves the response to SIGTERM to the process's handler, if there is one."""

    def __init__(
        self, signals: DeferredSignals, callbacks: Sequence[Callback], **options: Any
    ) -> None:
        self.signals = signals
        super().__init__(callbacks=[signals, *callbacks], **options)

    @property
    @override
    def received_sigterm(self) -> bool:
        return signal.SIGTERM not in self.signals.handlers and super().received_sigterm


def has_pending_signal(trainer: Trainer) -> bool:
    """Return whether a signal may end the process after the current step."""
    is_deferred = isinstance(trainer, SignalAwareTrainer) and bool(trainer.signals.pending)
    return is_deferred or trainer.received_sigterm
