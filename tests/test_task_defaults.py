"""A user's task that defines only the abstract members gets no stale fit and no false estimate."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import fieldbound
from fieldbound.tasks.registry import TASKS

pytestmark = pytest.mark.usefixtures("skip_figures")

IMAGE = np.random.default_rng(0).random((8, 8), np.float32)
SOURCE = """
from dataclasses import replace

import fieldbound
from fieldbound.config import SignalOptions
from fieldbound.tasks.description import ReportDescription
from fieldbound.tasks.direct import DirectFitTask
from fieldbound.training.direct import DirectFitModule


class GainOptions(SignalOptions):
    gain: float = 1.0


class GainTask(fieldbound.Task):
    name = "gain"
    options_type = GainOptions

    @classmethod
    def from_config(cls, options):
        inputs = DirectFitTask.from_config(options)
        inputs.manifest.task = cls.name
        return inputs

    def create_module(self, family, runs, config):
        target = self.load_target()
        values = self.options.gain * target.values
        return DirectFitModule(family, runs, config, replace(target, values=values))

    def describe_report(self):
        return ReportDescription("the gain is known")
"""


@pytest.fixture(autouse=True)
def _isolate_task(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    TASKS.pop("gain", None)
    sys.modules.pop("gain", None)


def import_task(source=SOURCE):
    Path("gain.py").write_text(source)
    sys.modules.pop("gain", None)
    importlib.invalidate_caches()
    return importlib.import_module("gain").GainTask


def train_task(task_type, data=IMAGE, **keys):
    return fieldbound.train(data, "grid", task_type, size=[2, 4], out="study", **keys)


def compute_gain(study):
    return study.array("prediction", size=4).mean() / IMAGE.mean()


def test_changed_option_or_source_is_refitted():
    task_type = import_task()
    assert compute_gain(train_task(task_type)) == pytest.approx(1, rel=0.01)
    assert compute_gain(train_task(task_type, gain=2.0)) == pytest.approx(2, rel=0.01)
    edited_type = import_task(SOURCE.replace("values = self", "values = 3 * self"))
    assert compute_gain(train_task(edited_type, gain=2.0)) == pytest.approx(6, rel=0.01)


def test_unchanged_task_reuses_its_fits():
    for truth in (None, IMAGE + 0.1):
        train_task(import_task(), torch.tensor(IMAGE), truth=truth)
    assert len(list(Path("study/fits").glob("*.safetensors"))) == 2


def test_task_without_source_is_always_refitted():
    namespace = {"__name__": "notebook"}
    exec(SOURCE, namespace)
    for _ in range(2):
        train_task(namespace["GainTask"])
    assert len(list(Path("study/fits").glob("*.safetensors"))) == 4


def test_task_without_estimator_has_no_estimate_and_no_bound():
    rung = train_task(import_task()).rungs[0]
    assert (rung["estimate"], rung["bound"]) == (None, None)
    assert "create_estimator" in rung["estimate_reason"]
    assert "the signal itself" in rung["bound_reason"]


def test_incomplete_task_is_rejected():
    with pytest.raises(fieldbound.InputError, match="must define options_type, create_module"):
        train_task(type("Incomplete", (fieldbound.Task,), {"name": "gain"}))
