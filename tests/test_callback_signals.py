"""`LadderCallback` keeps the outputs of different signals in separate ladders."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

import fieldbound
from fieldbound.data.load import load_signal

pytestmark = pytest.mark.usefixtures("skip_figures")

IMAGE = load_signal("picture", 32).values[..., 0]


def run_ladder(image, out):
    for width, sigma in ((10, 2), (20, 1), (40, 0.5)):
        output = gaussian_filter(image, sigma)
        callback = fieldbound.LadderCallback(lambda _, output=output: output, out=out)
        trainer = SimpleNamespace(is_global_zero=True, loggers=[])
        callback.on_fit_end(trainer, torch.nn.Linear(width, 1))
    return callback.study.rungs


def test_second_signal_starts_its_own_ladder(caplog):
    expected = run_ladder(IMAGE.T, "alone")
    run_ladder(IMAGE, "shared")
    assert not caplog.records
    rungs = run_ladder(IMAGE.T, "shared")
    assert "not of the same signal" in caplog.text
    assert [rung["ladder_error"] for rung in rungs] == [rung["ladder_error"] for rung in expected]


def test_restarts_of_one_signal_share_a_ladder():
    run_ladder(IMAGE, "study")
    noise = np.random.default_rng(0).normal(0, 0.03, IMAGE.shape)
    assert [rung["restarts"] for rung in run_ladder(IMAGE + noise, "study")] == [2, 2, 2]
