"""The MRI task, from a scan's arrays to its image and estimate."""

from pathlib import Path

import nibabel
import numpy as np
import pytest

from fieldbound.data.load import load_signal
from fieldbound.tasks.mri.coils import estimate_coil_maps, simulate_birdcage_maps
from fieldbound.tasks.mri.fourier import (
    transform_to_images,
    transform_to_kspace,
)
from fieldbound.tasks.mri.sampling import PATTERNS, create_sampling_mask
from fieldbound.tasks.mri.simulation import draw_white_noise, simulate_scan

pytestmark = pytest.mark.usefixtures("skip_figures")

norm = np.linalg.norm
QUICK_ARGUMENTS = ("task=mri", "restarts=1")


def load_phantom(length=64):
    signal = load_signal("phantom", length)
    return signal.layout.from_lattice(signal.values)


def compute_error_db(rung):
    return abs(20 * np.log10(rung["estimate"]["l2"] / rung["actual"]))


def test_fft_of_gaussian_matches_analytic_transform():
    x = np.arange(33) - 16
    expected = 2 * np.sqrt(2 * np.pi / 33) * np.exp(-2 * (2 * np.pi * x / 33) ** 2)
    np.testing.assert_allclose(transform_to_kspace(np.exp(-(x**2) / 8), 1), expected, atol=1e-7)


@pytest.mark.parametrize("pattern", sorted(set(PATTERNS) - {"full"}))
@pytest.mark.parametrize("shape", [(100, 81), (40, 36, 20)])
def test_mask_has_requested_acceleration(pattern, shape):
    for acceleration in (1.3, 1.7) if pattern == "partial_fourier" else (2.5, 4, 8):
        mask = create_sampling_mask(pattern, shape, acceleration, np.random.default_rng(0))
        assert mask.size / mask.sum() == pytest.approx(acceleration, rel=0.02)
        assert mask[tuple(n // 2 for n in shape)]


def test_espirit_recovers_the_maps_up_to_a_phase():
    image, true_maps = load_phantom(), simulate_birdcage_maps(4, (64, 64))
    scan = simulate_scan("scan", image, "variable_density", 2, coils=4)
    estimated_maps = estimate_coil_maps(scan)[0]
    np.testing.assert_allclose(norm(estimated_maps, axis=0), 1, atol=1e-4)
    assert np.abs((estimated_maps.conj() * true_maps).sum(0))[np.abs(image) > 0.1].min() > 0.99


def test_mri_error_below_zero_filled_and_estimate_within_1_db(run_command):
    summary = run_command("train", *QUICK_ARGUMENTS, "resolution=64", "arch=grid,gaplanes,ngp,ffn")
    image = load_phantom()
    zero_filled = simulate_scan("scan", image, "variable_density", noise=0.01).zero_filled
    complete_grid = [rung for rung in summary["rungs"] if rung["arch"] == "grid"][-1]
    reconstruction = np.load(f"study/{complete_grid['prediction']}")
    assert summary["peak"] == pytest.approx(np.abs(reconstruction).max(), rel=0.05)
    assert summary["samples"] == 64 * 64
    for arch in summary["families"]:
        errors = [rung["actual"] for rung in summary["rungs"] if rung["arch"] == arch]
        assert min(errors) < 0.8 * norm(zero_filled - image)
    for rung in summary["rungs"]:
        assert norm(np.load(f"study/{rung['prediction']}") - image) == pytest.approx(rung["actual"])
        assert rung["bound"] is None
        assert "what was not measured" in rung["bound_reason"]
    assert np.median([compute_error_db(rung) for rung in summary["rungs"]]) < 1
    best = next(r for r in summary["rungs"] if summary["best"].items() <= r.items())
    assert best["actual"] < 1.1 * min(rung["actual"] for rung in summary["rungs"])


@pytest.mark.parametrize("coils", [1, 6])
def test_noise_is_estimated_and_truth_does_not_change_estimates(run_command, coils):
    image = load_phantom(96)
    scan = simulate_scan("scan", image, "random", 2, noise=0.03, coils=coils)
    np.save("k.npy", scan.kspace)
    np.save("truth.npy", image)
    without_truth = run_command("train", *QUICK_ARGUMENTS, "arch=grid", "data=k.npy")
    assert without_truth["scan"]["noise"] == pytest.approx(0.03, rel=0.1)
    assert without_truth["rungs"][-1]["actual"] is None
    with_truth = run_command(
        "train", *QUICK_ARGUMENTS, "arch=grid", "data=k.npy", "truth=truth.npy", out="with_truth"
    )
    assert [r["estimate"] for r in with_truth["rungs"]] == [
        r["estimate"] for r in without_truth["rungs"]
    ]
    assert with_truth["scan"]["magnitudes_only"] == (coils > 1)
    assert with_truth["rungs"][-1]["actual"] < norm(scan.zero_filled - image) / 2


def test_actual_is_plain_distance_to_a_noisy_full_scan(run_command):
    scan = simulate_scan("scan", load_phantom(96), "full", noise=0.04)
    np.save("k.npy", scan.kspace)
    np.save(
        "mask.npy", create_sampling_mask("random", (96, 96), 2, np.random.default_rng(0))[:, :1]
    )
    summary = run_command("train", *QUICK_ARGUMENTS, "arch=grid", "data=k.npy", "mask=mask.npy")
    rung = summary["rungs"][-1]
    assert summary["scan"]["truth_noise"] == pytest.approx(0.04, rel=0.15)
    distance = norm(np.load(f"study/{rung['prediction']}") - scan.zero_filled)
    assert rung["actual"] == pytest.approx(distance, rel=1e-4)


@pytest.mark.parametrize("scale", [1e-6, 1e13])
def test_results_scale_with_kspace(run_command, scale):
    kspace = simulate_scan("scan", load_phantom(), "variable_density", noise=0.01).kspace[0]
    np.save("a.npy", kspace)
    np.save("b.npy", scale * kspace)
    a, b = (
        run_command("train", *QUICK_ARGUMENTS, "arch=grid", f"data={n}.npy", out=n)["rungs"][-1]
        for n in "ab"
    )
    assert b["estimate"]["l2"] / scale == pytest.approx(a["estimate"]["l2"], rel=0.02)
    np.testing.assert_allclose(
        np.load(f"b/{b['prediction']}") / scale, np.load(f"a/{a['prediction']}"), atol=0.01
    )


def test_full_noise_free_scan_is_a_direct_fit_with_bounds(run_command):
    arguments = ("arch=grid", "data=picture", "resolution=64", "simulate=full", "size=16,32,48")
    rung = run_command("train", *QUICK_ARGUMENTS, *arguments)["rungs"][0]
    assert rung["bound"]["l2"] > rung["actual"]
    assert compute_error_db(rung) < 0.5


def test_paper_recipe_minimizes_kspace_loss(run_command):
    arguments = ("arch=grid", "resolution=32", "size=32", "recipe=paper", "coils=2")
    rung = run_command("train", *QUICK_ARGUMENTS, *arguments)["rungs"][0]
    scan = simulate_scan("scan", load_phantom(32), "variable_density", noise=0.01, coils=2)
    residual = (
        scan.mask * transform_to_kspace(scan.maps * np.load(f"study/{rung['prediction']}"), 2)
        - scan.kspace
    )
    assert norm(residual) < 0.03 * norm(scan.kspace)


def test_partial_fourier_estimate_is_flagged_as_extrapolated(run_command):
    arguments = ("arch=grid", "data=picture", "resolution=64", "simulate=partial_fourier")
    rung = run_command("train", *QUICK_ARGUMENTS, *arguments)["rungs"][-1]
    assert rung["estimate"]["extrapolates"]
    assert rung["estimate"]["low"] < rung["actual"] < rung["estimate"]["high"]
    assert "never measured" in Path("study/report.html").read_text()


def test_volume_slice_keeps_its_position(run_command, run_invalid_command):
    volume = np.random.default_rng(0).random((16, 12, 5)).astype(np.float32)
    nibabel.Nifti1Image(volume, np.diag([1.0, 2, 3, 1])).to_filename("head.nii")
    arguments = ("task=mri", "data=head.nii", "simulate=full", "arch=grid", "size=16")
    assert "from 0 to 4" in run_invalid_command("train", *arguments, "slice=5")
    (rung,) = run_command("train", *arguments, "slice=3")["rungs"]
    exported = nibabel.load(f"study/{rung['magnitude_nifti']}")
    np.testing.assert_allclose(exported.get_fdata(), volume[..., 3], atol=1e-4)
    np.testing.assert_allclose(exported.affine[:3, 3], [0, 0, 9])


def test_volume_keeps_its_affine(run_command):
    volume = np.abs(
        transform_to_images(
            transform_to_kspace(load_signal("spheres3d", 48).values[..., 0], 3)[
                12:36, 14:34, 16:32
            ],
            3,
        )
    )
    affine = np.array([[0, 2, 0, 5], [-1.5, 0, 0, 6], [0, 0, 3, 7], [0, 0, 0, 1.0]])
    nibabel.Nifti1Image(volume, affine).to_filename("head.nii")
    rung = run_command(
        "train", *QUICK_ARGUMENTS, "arch=grid", "data=head.nii", "simulate=random", "acceleration=2"
    )["rungs"][-1]
    for name in ("prediction", "error_map", "error_band"):
        exported = nibabel.load(f"study/{rung[f'{name}_nifti']}")
        np.testing.assert_array_equal(exported.affine, affine)
        np.testing.assert_array_equal(exported.dataobj, np.load(f"study/{rung[name]}"))
        assert exported.shape == volume.shape


def test_unmeasured_center_gives_no_estimate(run_command, run_invalid_command):
    np.save("scan.npy", transform_to_kspace(load_signal("picture", 32).values[..., 0], 2))
    for name, gap in (("center", (16, 16)), ("beside", (16, 17))):
        mask = np.ones((32, 32), bool)
        mask[gap] = mask[::3, 3] = False
        np.save(name, mask)
    arguments = (*QUICK_ARGUMENTS, "data=scan.npy", "arch=grid", "size=32")
    assert "not measured" in run_invalid_command("train", *arguments, "mask=center.npy")
    (rung,) = run_command("train", *arguments, "mask=beside.npy")["rungs"]
    assert rung["estimate"] is None or rung["estimate"]["high"] > rung["actual"]


def test_truth_accepts_repeated_scan_and_rejects_undersampled_scan(
    run_command, run_invalid_command
):
    image, rng = load_signal("picture", 32).values[..., 0], np.random.default_rng(0)
    np.save("scan.npy", simulate_scan("scan", image, "random", 2).kspace[0])
    np.save("repeat.npy", transform_to_kspace(image, 2) + 1e-3 * draw_white_noise(image.shape, rng))
    arguments = (*QUICK_ARGUMENTS, "data=scan.npy", "arch=grid", "size=32", "noise=0")
    assert "no more of k-space" in run_invalid_command("train", *arguments, "truth=scan.npy")
    (rung,) = run_command("train", *arguments, "truth=repeat.npy")["rungs"]
    error = norm(np.load(f"study/{rung['prediction']}") - image)
    assert rung["actual"] == pytest.approx(error, rel=0.02)
