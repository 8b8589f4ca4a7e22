"""The search for the smallest model that reaches `target_psnr`."""

import numpy as np
import pytest

from fieldbound.estimation.psnr import compute_psnr
from fieldbound.study.search import TOLERANCE_FACTOR, bracket_target

pytestmark = pytest.mark.usefixtures("skip_figures")


@pytest.mark.parametrize("seed", range(30))
def test_search_brackets_smallest_model_within_nine_fits(seed):
    rng = np.random.default_rng(seed)
    counts = np.arange(1, 200) * 257
    curve = 15 + rng.uniform(2, 8) * np.log(counts / 257) + rng.uniform(0, 1e-3) * counts
    target, visited_indices = rng.uniform(16, 45), []

    def measure_psnr(index):
        visited_indices.append(index)
        return curve[index]

    bracket_target(counts.tolist(), 10, target, measure_psnr)
    assert len(visited_indices) <= 9
    passing = [index for index in visited_indices if curve[index] >= target]
    if curve[-1] < target:
        assert max(visited_indices) == len(counts) - 1
    else:
        assert counts[min(passing)] <= TOLERANCE_FACTOR * counts[np.argmax(curve >= target)]


def test_choice_is_independent_of_family_order(run_command):
    searches = [
        run_command("train", "resolution=64", f"arch={archs}", "target_psnr=30", out=archs[:2])
        for archs in ("grid,gaplanes", "gaplanes,grid")
    ]
    assert searches[0]["choice"] == searches[1]["choice"]
    arch, size = searches[0]["choice"].values()
    for summary in searches:
        psnr_by_rung = {
            (r["arch"], r["size"]): compute_psnr(r["actual"], 4096, summary["peak"])
            for r in summary["rungs"]
        }
        assert psnr_by_rung[arch, size] >= 30 > psnr_by_rung[arch, size - 1]
        passing = [r for r in summary["rungs"] if psnr_by_rung[r["arch"], r["size"]] >= 30]
        assert min(passing, key=lambda r: r["params"])["arch"] == arch
    # If the less efficient family is searched second, one fit excludes it.
    assert min(sum(r["arch"] != arch for r in summary["rungs"]) for summary in searches) == 1
    repeated = run_command(
        "train", "resolution=64", "arch=grid,gaplanes", "target_psnr=30", out="gr"
    )
    assert repeated["rungs"] == searches[0]["rungs"]


def test_unreachable_target_gives_null_choice_with_reason(run_command):
    summary = run_command("train", "task=mri", "resolution=32", "arch=grid", "target_psnr=60")
    assert summary["choice"] is None
    assert "the measurements limit it" in summary["choice_reason"]
