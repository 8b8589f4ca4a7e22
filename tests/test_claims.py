"""What the answer may claim, and which fits a later run may reuse."""

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping
from scipy.ndimage import gaussian_filter

import fieldbound
from fieldbound.data.load import load_signal
from fieldbound.training.options import describe_trainer_options

IMAGE = load_signal("picture", 32).values[..., 0]
BLURRED = [gaussian_filter(IMAGE, sigma) for sigma in (2.4, 2.0, 1.8, 1.7)]
PARAMS = [100, 200, 400, 800]


def test_compare_without_evidence_claims_nothing_about_signal():
    study = fieldbound.compare(BLURRED, PARAMS, target_psnr=20)
    assert study.summary["choice"] is None
    assert study.summary["best"] is None
    assert all(rung["estimate"] is None and rung["error_map"] is None for rung in study.rungs)
    assert study.rungs[0]["ladder_error"]["l2"] >= np.linalg.norm(BLURRED[0] - BLURRED[-1])
    assert study.rungs[0]["bound"] is not None
    assert "assume_converged=true" in repr(study)
    assert "dB" not in repr(study)


def test_estimated_choice_states_interval_and_assumption():
    study = fieldbound.compare(BLURRED, PARAMS, target_psnr=20, assume_converged=True)
    assert study.summary["choice"] is not None
    assert all(word in repr(study) for word in ("estimated", "90% interval", "assuming", "peak"))
    assert "reaches" not in repr(study)


def test_answer_leads_with_true_error():
    study = fieldbound.compare(BLURRED, PARAMS, truth=IMAGE, peak=1, assume_converged=True)
    expected = -10 * np.log10(np.mean((BLURRED[-1] - IMAGE) ** 2))
    assert repr(study).index(f"{expected:.1f} dB") < repr(study).index("estimated")


class ScaleWeights(Callback):
    @torch.no_grad()
    def on_train_batch_end(self, trainer, module, *_):
        for weight in module.parameters():
            weight.mul_(0.5)


def train_ngp(out, **trainer):
    recipe = fieldbound.Recipe(steps=400)
    options = {"size": 5, "restarts": 1, "recipe": recipe, "progress": False}
    return fieldbound.train(IMAGE, "ngp", out=out, trainer=trainer, **options).rungs[0]


@pytest.mark.parametrize(
    ("trainer", "status"),
    [
        ({"max_steps": 1}, "stopped"),
        ({"limit_train_batches": 2}, "stopped"),
        ({"max_time": {"microseconds": 1}}, "stopped"),
        ({"callbacks": [ScaleWeights()]}, "done"),
    ],
)
def test_fit_with_trainer_options_is_not_reused(trainer, status):
    altered = train_ngp("study", **trainer)
    assert altered["status"] == status
    expected = train_ngp("reference")
    assert altered["actual"] != expected["actual"]
    assert train_ngp("study")["actual"] == expected["actual"]


def test_reporting_options_reuse_stored_fit():
    first = train_ngp("study")
    assert train_ngp("study", log_every_n_steps=2)["fit_seconds"] == first["fit_seconds"]


def test_callback_settings_are_part_of_key():
    first, second = ({"callbacks": [EarlyStopping("loss", patience=n)]} for n in (1, 2))
    assert describe_trainer_options(first) != describe_trainer_options(second)
