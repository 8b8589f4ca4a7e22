"""PSNR, RMSE, SSIM, the largest error and the model's size, in a study's files."""

import csv
from pathlib import Path

import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import fieldbound
from fieldbound.estimation.results import METRIC_FIELDS
from fieldbound.evaluation import similarity

pytestmark = pytest.mark.usefixtures("skip_figures")
TRUTH, NOISE = np.random.default_rng(0).random((2, 40, 12, 9, 2))
NOISY = TRUTH + 0.3 * NOISE


def test_metrics_match_scikit_image(run_command):
    summary = run_command("train", "arch=grid", "resolution=32", "size=8,12,16")
    truth = np.load(next(Path("study/inputs").glob("*.npy")))[..., 0].astype(float)
    with Path("study/curves.csv").open() as file:
        row, rung = next(csv.DictReader(file)), summary["rungs"][0]
    prediction = np.load(Path("study", rung["prediction"])).astype(float)
    byte_count = Path("study", rung["model"]).stat().st_size
    estimate, peak = rung["estimate"], summary["peak"]
    expected = {
        "estimate_psnr": 20 * np.log10(32 * peak / estimate["l2"]),
        "estimate_psnr_low": 20 * np.log10(32 * peak / estimate["high"]),
        "estimate_psnr_high": 20 * np.log10(32 * peak / estimate["low"]),
        "estimate_rmse": estimate["l2"] / 32,
        "actual_psnr": peak_signal_noise_ratio(truth, prediction, data_range=peak),
        "actual_rmse": np.sqrt(np.mean((prediction - truth) ** 2)),
        "ssim": structural_similarity(truth, prediction, data_range=peak),
        "max_error": np.abs(prediction - truth).max(),
        "model_bytes": byte_count,
        "bits_per_sample": 8 * byte_count / 32**2,
    }
    assert {name: rung[name] for name in METRIC_FIELDS} == pytest.approx(expected, rel=1e-5)
    assert {name: float(row[name]) for name in METRIC_FIELDS} == pytest.approx(expected, rel=1e-5)


def test_region_rmse_counts_a_complex_sample_once():
    truth, roi = TRUTH[:, :, 0, 0] + 1j * TRUTH[:, :, 0, 1], np.zeros((40, 12), bool)
    roi[:10] = True
    study = fieldbound.compare([truth + 0.3 + 0.4j, truth], [5, 9], truth=truth, roi=roi, out="a")
    shifted, exact = study.rungs
    assert (shifted["actual_rmse"], shifted["roi"]["actual_rmse"]) == pytest.approx((0.5, 0.5))
    assert (exact["actual_psnr"], exact["actual_rmse"], exact["model_bytes"]) == (None, 0, None)


def test_ssim_does_not_depend_on_chunks_or_units(monkeypatch):
    expected = structural_similarity(NOISY + 20, TRUTH + 20, data_range=1, channel_axis=-1)
    monkeypatch.setattr(similarity, "CHUNK_SAMPLE_COUNT", 1)
    ssim = similarity.compute_ssim(1e13 * NOISY, 1e13 * TRUTH, 1e13, offsets=[2e14, 2e14])
    assert ssim == pytest.approx(expected)


def test_ssim_averages_frames_and_omits_unknown_samples():
    truth = TRUTH.copy()
    truth[30:] = np.nan
    frames = [
        structural_similarity(NOISY[:30, t], TRUTH[:30, t], data_range=1, channel_axis=-1)
        for t in range(12)
    ]
    assert similarity.compute_ssim(NOISY, truth, 1, 1) == pytest.approx(np.mean(frames))
    assert similarity.compute_ssim(NOISY[:6, :6, 0], TRUTH[:6, :6, 0], 1) is None
