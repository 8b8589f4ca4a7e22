"""`compare` with a few true samples as `validation`."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage.data import astronaut, camera

import fieldbound
from fieldbound.estimation.validation import SampledError

pytestmark = pytest.mark.usefixtures("skip_figures")

TRUTH = np.float32(camera()[::4, ::4] / 255)
BLURRED = [gaussian_filter(TRUTH, sigma) for sigma in (2.0, 1.4, 1.0)]


def draw_samples(truth, fraction=0.03, seed=0):
    is_sampled = np.random.default_rng(seed).random(truth.shape[:2]) < fraction
    return np.where(is_sampled.reshape(truth.shape[:2] + (1,) * (truth.ndim - 2)), truth, np.nan)


def assert_covers(result):
    assert result["estimate"]["low"] < result["actual"] < result["estimate"]["high"]
    assert result["estimate"]["high"] < 1.5 * result["estimate"]["low"]


def test_samples_reveal_tone_that_every_rung_lacks(run_command):
    truth = TRUTH + 0.1 * np.cos(2.5 * np.arange(128))
    for name, array in zip("abctv", [*BLURRED, truth, draw_samples(truth)], strict=True):
        np.save(f"{name}.npy", array)
    keys = ("files=[a.npy,b.npy,c.npy]", "params=[1000,2000,4000]", "validation=v.npy")
    rungs = run_command("compare", *keys, "truth=t.npy", "arch=grid")["rungs"]
    for rung in rungs:
        assert_covers(rung)
    assert (
        rungs[-1]["ladder_error"] is None or rungs[-1]["ladder_error"]["l2"] < rungs[-1]["actual"]
    )
    without_truth = run_command("compare", *keys, out="other")["rungs"]
    assert [r["estimate"] for r in without_truth] == [r["estimate"] for r in rungs]


def test_one_color_file_needs_no_params(capsys):
    truth = astronaut()[::4, ::4]
    Image.fromarray(truth).save("a.jpg", quality=80)
    keys = {"validation": draw_samples(truth), "truth": truth, "quiet": False}
    (rung,) = fieldbound.compare(["a.jpg"], **keys).rungs
    assert_covers(rung)
    assert rung["method"] == "a.jpg"
    assert 0.85 < rung["band"]["covered"] < 0.95
    assert "A spike that no validation sample" in " ".join(capsys.readouterr().out.split())


def test_complex_signal_in_tiny_units_has_region_estimate():
    phase = 1e-20 * np.exp(1j * np.arange(128) / 40)
    region = np.arange(128)[:, None] > np.full(128, 60)
    keys = {"validation": draw_samples(TRUTH * phase, 0.1), "truth": TRUTH * phase, "roi": region}
    for rung in fieldbound.compare([image * phase for image in BLURRED], **keys).rungs:
        assert_covers(rung)
        assert_covers(rung["roi"])


@pytest.mark.parametrize(
    "draw_errors",
    [
        lambda rng, shape: rng.standard_t(4, shape),
        lambda rng, shape: rng.normal(size=shape) * rng.lognormal(0, 0.6, shape),
        lambda rng, shape: rng.random(shape) < 0.02,
    ],
)
def test_interval_covers_heavy_tailed_errors(draw_errors):
    rng, truth, covered = np.random.default_rng(0), TRUTH[::2, ::2, None], []
    for seed in range(150):
        output = np.float32(truth + 0.001 * draw_errors(rng, truth.shape))
        model = SampledError(output, [], draw_samples(truth, 0.1, seed))
        estimate = model.estimate_error(0.9, np.ones_like(truth, bool))
        covered.append(estimate.low <= np.linalg.norm(output - truth) <= estimate.high)
    assert np.mean(covered) >= 0.8  # two standard errors of 150 draws below 85%


@pytest.mark.parametrize("other_count", [0, 1, 2])
def test_spike_in_one_reconstruction_enters_its_interval(other_count):
    rng, truth = np.random.default_rng(0), TRUTH[..., None]
    validation = draw_samples(truth)
    outputs = [np.float32(truth + 0.01 * rng.normal(size=truth.shape)) for _ in range(3)]
    outputs[0].flat[np.flatnonzero(np.isnan(validation))[5000]] += 5
    for output, others in ((outputs[0], outputs[1:]), (outputs[1], outputs[::2])):
        model = SampledError(output, others[:other_count], validation)
        estimate = model.estimate_error(0.99, np.ones_like(truth, bool))
        actual = np.linalg.norm(output - truth)
        assert estimate.low < actual < 1.05 * estimate.high
        assert other_count == 0 or estimate.l2 == pytest.approx(actual, rel=0.15)


def test_larger_model_narrows_interval():
    truth, output, better = (a[..., None] for a in (TRUTH, BLURRED[0], gaussian_filter(TRUTH, 0.4)))
    widths = []
    for others in ([], [better]):
        model = SampledError(output, others, draw_samples(truth))
        estimate = model.estimate_error(0.9, np.ones_like(truth, bool))
        widths.append(np.log(estimate.high / estimate.low))
    assert widths[1] < widths[0] / 4


def test_map_shows_area_that_only_samples_reveal():
    truth = TRUTH.copy()
    truth[10:40, 90:120] += 0.3 * np.random.default_rng(1).normal(size=(30, 30))
    study = fieldbound.compare([BLURRED[-1]], validation=draw_samples(truth, 0.05))
    error_map = study.array("error_map", "external", 1)
    assert error_map[10:40, 90:120].mean() > 3 * error_map[10:40, :30].mean()


def test_exactly_matched_samples_give_no_estimate():
    validation = draw_samples(TRUTH)
    output = np.where(np.isnan(validation), BLURRED[0], TRUTH)
    (rung,) = fieldbound.compare([output], validation=validation).rungs
    assert rung["estimate"] is None
    assert "matched exactly" in rung["estimate_reason"]


def test_strong_noise_is_not_taken_for_other_units():
    noisy = TRUTH + np.random.default_rng(1).normal(size=TRUTH.shape)
    assert_covers(fieldbound.compare([noisy], validation=draw_samples(TRUTH), truth=TRUTH).rung())


def test_method_that_copies_samples_gets_no_estimate():
    validation = draw_samples(TRUTH)
    output = np.where(np.isnan(validation), BLURRED[0], TRUTH).astype(np.float16)
    (rung,) = fieldbound.compare([output], validation=validation).rungs
    assert "seems to have used them" in rung["estimate_reason"]


def test_real_spike_that_one_method_resolves_is_in_every_interval():
    rng, truth = np.random.default_rng(0), TRUTH.copy()
    truth.flat[np.flatnonzero(np.isnan(draw_samples(truth)))[5000]] += 5
    outputs = [image + 0.01 * rng.normal(size=truth.shape) for image in (truth, TRUTH, TRUTH)]
    study = fieldbound.compare(outputs, validation=draw_samples(truth), truth=truth, level=0.99)
    for rung in study.rungs:
        assert rung["estimate"]["low"] < rung["actual"] < 1.05 * rung["estimate"]["high"]


def test_interval_allows_for_wrong_labels_that_no_sample_shows():
    truth = np.float32(TRUTH > 0.5)
    validation, output = draw_samples(truth), 0.01 + 0.98 * truth
    wrong = np.flatnonzero(np.isnan(validation))[::400]
    output.flat[wrong] = 1 - output.flat[wrong]
    estimate = fieldbound.compare([output], validation=validation).rung()["estimate"]
    assert estimate["high"] > np.linalg.norm(output - truth)


def test_callback_scores_latest_model_of_each_signal(caplog):
    trainer = SimpleNamespace(is_global_zero=True, loggers=[])
    for truth, sigma in ((TRUTH, 2), (TRUTH, 1), (TRUTH, 1.4), (TRUTH.T, 1), (TRUTH, np.nan)):
        output = gaussian_filter(truth, sigma) if sigma > 0 else np.nan * truth
        keys = {"out": "study", "validation": draw_samples(truth), "truth": truth}
        callback = fieldbound.LadderCallback(lambda _, output=output: output, **keys)
        callback.on_fit_end(trainer, torch.nn.Linear(10, 1))
        if sigma > 0:
            expected = np.linalg.norm(output - truth)
            assert callback.study.rung()["actual"] == pytest.approx(expected, rel=1e-4)
    assert callback.study is None
    assert "only NaNs" in caplog.text


@pytest.mark.parametrize("keys", [{"levle": 0.8}, {"level": 3}, {"validation": "missing.npy"}])
def test_callback_rejects_keys_before_training(keys):
    with pytest.raises(fieldbound.InputError):
        fieldbound.LadderCallback(lambda module: module, **keys)


ROWS, COLUMNS = np.indices(TRUTH.shape)


@pytest.mark.parametrize(
    ("validation", "message"),
    [
        (np.nan_to_num(draw_samples(TRUTH)), "has no NaN"),
        (draw_samples(TRUTH, 0.001), "at least 30"),
        (draw_samples(TRUTH)[:64], "has shape"),
        (np.where((ROWS % 8 == 0) & (COLUMNS % 8 == 0), TRUTH, np.nan), "uniformly at random"),
        (np.where(ROWS < 64, draw_samples(TRUTH), np.nan), "uniformly at random"),
        (np.where(ROWS == 40, TRUTH, np.nan), "uniformly at random"),
        (np.where(TRUTH > 0.6, draw_samples(TRUTH, 0.01), np.nan), "uniformly at random"),
        (255 * draw_samples(TRUTH), "same units"),
        (2 * draw_samples(TRUTH) - 1, "same units"),
        (draw_samples(TRUTH.T), "only transposed"),
        (draw_samples(TRUTH) + 0j, "both complex or both real"),
    ],
)
def test_unusable_samples_are_rejected(validation, message):
    with pytest.raises(fieldbound.InputError, match=message):
        fieldbound.compare(BLURRED, validation=validation)
