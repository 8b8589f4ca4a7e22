"""The Lightning callbacks that log the bounds and write checkpoints."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.loggers import CSVLogger
from safetensors.torch import load_file, save_file

import fieldbound
from fieldbound.data.load import load_signal
from fieldbound.models.ffn.family import FFN
from fieldbound.training import checkpoint
from fieldbound.training.config import RunSpec, resolve_training_config
from fieldbound.training.direct import DirectFitModule
from fieldbound.training.trainer import fit_module

pytestmark = pytest.mark.usefixtures("skip_figures")

SIGNAL = load_signal("picture", 8)
CHECKPOINT_PATH = Path("checkpoint.safetensors")


def test_bounds_are_logged_to_the_users_logger():
    logger = CSVLogger("logs")
    study = fieldbound.train(
        "picture", "grid", resolution=32, size=[8, 16, 24], trainer={"logger": logger}
    )
    rows = list(csv.DictReader(Path(logger.log_dir, "metrics.csv").read_text().splitlines()))

    def read_column(name):
        return [float(row[f"grid/{name}"]) for row in rows if row[f"grid/{name}"]]

    assert read_column("ratio") == [rung["ratio"] for rung in study.rungs]
    assert read_column("bound") == [rung["bound"]["l2"] for rung in study.rungs[:-1]]
    assert read_column("estimate") == [rung["estimate"]["l2"] for rung in study.rungs]


class ReversedStateModule(DirectFitModule):
    def get_training_state(self):
        return dict(reversed(super().get_training_state().items()))


class StartRecorder(Callback):
    def on_train_start(self, trainer, module):
        self.group_count = module.completed_group_count


def fit_predictions(module_type=DirectFitModule, **options):
    """Return two restarts' predictions, and the number of step groups that were restored."""
    family, recorder = FFN(SIGNAL.domain), StartRecorder()
    config = resolve_training_config(fieldbound.Recipe("paper", steps=110), family)
    module = module_type(family, [RunSpec(4, 0), RunSpec(4, 1)], config, SIGNAL)
    callbacks = [checkpoint.CheckpointCallback(CHECKPOINT_PATH), recorder]
    fit_module(module, torch.device("cpu"), callbacks, **options)
    return [m.result.prediction for m in module.iterate_trained_models()], recorder.group_count


@pytest.fixture
def uninterrupted_predictions(monkeypatch):
    """Return a complete fit's predictions, and leave a checkpoint of its first step group."""
    predictions, _ = fit_predictions()
    monkeypatch.setattr(checkpoint, "INTERVAL_SECONDS", 0)
    monkeypatch.setattr(checkpoint.CheckpointCallback, "on_fit_end", lambda *_: None)
    fit_predictions(limit_train_batches=1)
    return predictions


def test_checkpoint_restores_tensors_by_name(uninterrupted_predictions):
    names = load_file(CHECKPOINT_PATH).keys()
    assert {"models.1.hidden.weight", "adam.models.1.hidden.weight.exp_avg"} <= names
    np.testing.assert_equal(fit_predictions(ReversedStateModule), (uninterrupted_predictions, 1))


def test_checkpoint_with_other_names_is_ignored(uninterrupted_predictions):
    tensors = load_file(CHECKPOINT_PATH)
    tensors["models.1.renamed"] = tensors.pop("models.1.hidden.weight")
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, CHECKPOINT_PATH)
    np.testing.assert_equal(fit_predictions(), (uninterrupted_predictions, 0))
