"""Interruption of a running study by a signal, for the CPU and GPU tests."""

import os
import signal
from pathlib import Path

from fieldbound.training import checkpoint
from fieldbound.training.module import ModelBatchModule

SMALL = ("resolution=16", "recipe.steps=210", "size=4,6,8", "device=cpu")


def run_interrupted_and_resumed(run_command, monkeypatch, arguments, stop_signal=signal.SIGTERM):
    """Return the summaries of an uninterrupted run and of one interrupted in its second step."""
    arguments = (*SMALL, *arguments, "restarts=1")
    step, trained_groups = ModelBatchModule.training_step, []
    expected, is_first_signal = run_command("train", *arguments, out="expected"), iter([True])

    def step_then_signal(module, group_index):
        if group_index == module.completed_group_count:
            trained_groups.append(group_index)
        step(module, group_index)
        if group_index == 1 and next(is_first_signal, False):
            os.kill(os.getpid(), stop_signal)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores SIGINT
    monkeypatch.setattr(ModelBatchModule, "training_step", step_then_signal)
    monkeypatch.setattr(checkpoint, "INTERVAL_SECONDS", 0 if stop_signal == signal.SIGINT else 60)
    assert {
        r["status"] for r in run_command("train", *arguments, status=128 + stop_signal)["rungs"]
    } == {"missing"}
    resumed = run_command("train", *arguments)
    assert trained_groups == ([0, 1, 2] if stop_signal == signal.SIGTERM else [0, 1, 1, 2])
    assert not list(Path("study/checkpoints").iterdir())
    return expected, resumed
