"""The fingerprint of a user's module, which is part of the store's key."""

import os
import shutil
import subprocess
import sys
from dataclasses import make_dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import fieldbound
from fieldbound.data.signal import Domain
from fieldbound.models import custom


def compute_fingerprint(
    frequency=30.0, activation=torch.sin, dropout=0.0, shift=0.0, wide_gain=1, detach=False
):
    class Network(nn.Module):
        def __init__(self, axes, width, channels):
            super().__init__()
            self.first, self.last = nn.Linear(axes, width), nn.Linear(width, channels)
            self.dropout, self.gain = nn.Dropout(dropout), wide_gain if width > 500 else 1
            self.shift = torch.from_numpy(np.full(width, shift, np.float32))
            nn.init.zeros_(self.last.weight)  # No edit changes the initial output.

        def forward(self, points):
            hidden = activation(frequency * self.first(points) + self.shift)
            return self.last(self.gain * self.dropout(hidden.detach() if detach else hidden))

    class Family(fieldbound.ModuleFamily):
        name = "edited"

        def module(self, size, axes, channels):
            return Network(axes, size, channels)

    return Family(Domain((64, 64))).fingerprint


@pytest.mark.parametrize(
    "edit",
    [
        {"frequency": 30.0001},
        {"activation": torch.cos},
        {"dropout": 0.1},
        {"shift": 1e-4},
        {"wide_gain": 2},
        {"detach": True},
    ],
)
def test_fingerprint_changes_with_edit(edit):
    assert compute_fingerprint(**edit) != compute_fingerprint()


def test_fingerprint_is_independent_of_global_state():
    expected = compute_fingerprint()
    state = torch.manual_seed(123).get_state()
    with torch.no_grad():
        assert compute_fingerprint() == expected
    assert torch.equal(torch.get_rng_state(), state)


def test_fingerprint_is_independent_of_fieldbound_internals(monkeypatch):
    expected = compute_fingerprint()
    extended_schedule = make_dataclass(
        "ExtendedSchedule", [("new_setting", int, 1)], bases=(custom.Schedule,), frozen=True
    )
    monkeypatch.setattr(custom, "Schedule", extended_schedule)
    monkeypatch.setattr(custom.ModuleField, "forward", lambda self, x: self.module(x).clone())
    assert compute_fingerprint() == expected


def test_fingerprint_is_independent_of_process_and_path(run_example):
    expected = run_example("siren")["Siren"](Domain((16, 16))).fingerprint
    shutil.copy(Path(__file__).parents[1] / "examples/siren.py", "renamed.py")
    program = (
        "from fieldbound.data.signal import Domain; from renamed import Siren; "
        "print(Siren(Domain((16, 16))).fingerprint)"
    )
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.strip() == expected
