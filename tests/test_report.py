"""The HTML report in headless Chromium, and the limits on its size."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect
from report_browser import assert_map_matches, load_actual_error, read_error_map, read_pixels
from report_studies import STUDY, ViewsTask, add_ladder, create_study, summarize

from fieldbound.report import budget
from fieldbound.report.answer import format_answer
from fieldbound.report.page import write_report

pytest_plugins = ["report_browser"]

MARKUP = "</script><!--<script>window.ran=1</script><img src=x onerror=window.ran=1>{{7*7}}&amp;'\""


def read_image_sets():
    """Return the image set that the page embeds for each rung."""
    text = re.search(r'id="study">(.*?)</script>', Path("study/report.html").read_text())[1]
    return [rung["images"] for f in json.loads(text)["families"] for rung in f["rungs"]]


def test_page_shows_answer_and_fits_narrow_viewport(visit):
    summary = create_study(24, 32)
    Path("study/expressivity.html").touch()
    page = visit(summary)
    assert page.locator(".answer p").all_inner_texts() == format_answer(summary)
    assert page.inner_text("#command") == summary.manifest.command
    assert (
        page.get_by_role("link", name="expressivity").get_attribute("href") == "expressivity.html"
    )
    page.set_viewport_size({"width": 390, "height": 800})
    expect(page.locator("#chart > svg")).to_have_attribute("height", "300")
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_chart_responds_to_pointer(visit):
    summary = create_study(24, 32)
    page = visit(add_ladder(summary, "other", summary.rungs))
    assert page.get_by_role("link", name="expressivity").count() == 0
    page.get_by_label("PSNR").check()
    page.locator("[data-curve=estimate] circle").first.hover(force=True)
    decibels = summary.compute_psnr(summary.rungs[0].estimate.l2)
    expect(page.locator(".tooltip")).to_contain_text(f"size 50estimate{decibels:.1f} dB")
    page.get_by_role("button", name="bound").click()
    assert page.locator("[data-curve=bound]").count() == 0
    page.get_by_label("All families").check()
    page.locator("[data-curve=estimate]").nth(1).locator("circle").first.click(force=True)
    assert page.inner_text("#details h3") == "other, size 50"
    assert page.locator(".ladder:visible h2").all_inner_texts() == ["other: every rung"]


def test_keyboard_selects_family_and_rung(visit):
    summary = create_study(24, 32)
    page = visit(add_ladder(summary, "other", summary.rungs))
    page.focus("#family")
    for key in ("Tab", "Tab", "Enter", "Enter", "Enter"):
        page.keyboard.press(key)
    assert page.inner_text("#details h3") == "other, size 50"
    for key in ("ArrowRight", "ArrowRight", "ArrowUp"):
        page.press("#chart", key)
    # Size 200 of the other family has 100 parameters.
    assert page.inner_text("#details h3") == "external, size 100"


def test_maps_match_colorbar(visit):
    summary = create_study(24, 32, 3, axes="yxc")
    page, (first, _, last) = visit(summary), summary.rungs

    def compute_channel_rms(errors):
        return np.sqrt(np.square(errors).mean(-1))

    np.testing.assert_allclose(
        read_pixels(page, "truth")[..., :3], 255 * np.load("truth.npy"), atol=2
    )
    assert_map_matches(page, "error_map", compute_channel_rms(np.load(STUDY.path / last.error_map)))
    assert_map_matches(page, "actual", compute_channel_rms(load_actual_error(last)))
    rung_vmax = read_error_map(page, "actual")[1]
    page.get_by_label("All rungs").check()
    study_vmax = read_error_map(page, "actual")[1]
    page.select_option("#rung", index=0)
    assert_map_matches(page, "actual", compute_channel_rms(load_actual_error(first)))
    assert read_error_map(page, "actual")[1] == study_vmax > rung_vmax
    page.hover("canvas[data-image=truth]", position={"x": 5, "y": 5})
    readout = page.inner_text("canvas[data-image=actual] ~ output")
    assert float(readout) == pytest.approx(
        compute_channel_rms(load_actual_error(first))[0, 0], rel=0.1
    )


def test_slider_selects_slice_on_any_axis(visit):
    summary = create_study(14, 10, 18, axes="zyx")
    page, errors = visit(summary), load_actual_error(summary.rungs[-1])
    assert_map_matches(page, "actual", errors[:, 5])
    page.press("[type=range]", "ArrowRight")
    assert_map_matches(page, "actual", errors[:, 6])
    page.check("#maps-axis [value='2']")
    page.press("[type=range]", "End")
    assert_map_matches(page, "actual", errors[:, :, 17])


def test_downsampled_volume_shows_notice_and_labeled_slice(visit, monkeypatch):
    monkeypatch.setattr(budget, "MAX_VALUES", 40_000)
    monkeypatch.setattr(budget, "MIN_SIDE", 12)
    summary = create_study(20, 24, 28, axes="zyx")
    page = visit(summary)
    page.press("[type=range]", "Home")
    page.select_option("#rung", index=0)
    expect(page.locator(".notice")).to_contain_text("of 20 slices, and one row and column in 4")
    index = int(page.inner_text(".slider output").split()[1])
    assert_map_matches(page, "actual", load_actual_error(summary.rungs[0])[index, ::4, ::4])
    assert page.is_disabled("#maps-axis [value='2']")


def test_1d_signal_is_drawn_as_lines(visit):
    page = visit(create_study(200, axes="x"))
    path = page.get_attribute("[data-image=truth] path", "d")
    heights = np.array(re.findall(r" ([\d.]+)", path), dtype=float)
    assert np.corrcoef(-heights, np.load("truth.npy"))[0, 1] > 0.9999
    assert page.locator("canvas").count() == 0


def test_unmeasured_samples_are_transparent_and_excluded_from_scale(visit):
    summary = create_study(24, 32)
    path = STUDY.get_input_path(STUDY.read_manifest(), "truth")
    truth = np.load(path)
    truth[:8] = np.nan
    np.save(path, truth)
    page = visit(summary)
    for name in ("truth", "actual"):
        assert np.array_equal(read_pixels(page, name)[..., 3] == 0, np.isnan(truth[..., 0]))
    displayed, vmax = read_error_map(page, "actual")
    errors = load_actual_error(summary.rungs[-1])[8:]
    np.testing.assert_allclose(displayed[8:], errors.clip(0, vmax), atol=0.025 * vmax)
    assert vmax < 3 * errors.max()


def test_user_text_is_not_parsed(visit):
    family = "<img src=x onerror=window.ran=1> $x^$"
    summary = create_study(24, 32, truth=False)
    summary = add_ladder(summary, family, summary.rungs, bound=None, bound_reason=MARKUP)
    summary = add_ladder(summary, "__proto__", summary.rungs[:3])
    summary.manifest.name, summary.manifest.command = MARKUP + "\udcff", MARKUP
    page = visit(summary)
    page.select_option("#family", index=1)
    page.get_by_label("All families").check()
    page.hover("#chart")
    assert (page.inner_text("h1"), page.inner_text("#command")) == (MARKUP + "?", MARKUP)
    assert page.inner_text("#details h3").startswith(family)
    assert MARKUP in page.inner_text("#details")
    assert page.evaluate("[window.ran, document.images.length]") == [None, 0]


def test_missing_fits_are_listed(visit):
    create_study(24, 32)
    shutil.rmtree("study/fits")
    missing = summarize()
    page = visit(missing)
    assert "Sizes 50, 100, 200: missing" in page.inner_text("#unfinished")
    assert "has nothing to draw" in page.inner_text(".notice")

    summary = add_ladder(create_study(24, 32), "late", missing.rungs)
    visit(add_ladder(summary, "empty", [])).select_option("#family", "late")
    assert "empty. No size has been fitted" in page.inner_text("#unfinished")
    assert page.locator("#chart .unfinished").count() == 3
    assert page.locator("canvas").count() == 0


def test_stopped_rung_is_shown(visit):
    summary = create_study(24, 32)
    summary.rungs[-1].status = "stopped"
    page = visit(summary)
    assert "Size 200: training was stopped" in page.inner_text("#unfinished")
    assert page.locator("#chart .unfinished").count() == 0
    assert_map_matches(page, "actual", load_actual_error(summary.rungs[-1]))


@pytest.mark.parametrize("truth", [False, True])
def test_ladder_error_has_no_psnr(visit, truth):
    page = visit(create_study(24, 32, truth=truth, arch=None, target_psnr=20))
    assert page.locator("[data-curve=ladder_error] circle").count() == 3
    headings = page.locator("th").all_inner_texts()
    assert "ladder error" in headings
    assert "estimated PSNR" not in headings
    assert "dB" not in page.inner_text("#chart") + page.inner_text("#details")
    assert page.locator("#unit").count() == int(truth)
    if truth:
        page.get_by_label("PSNR").check()
        assert page.locator("[data-curve]").get_attribute("data-curve") == "actual"
        assert page.inner_text("#details").count("dB") == 1
        assert "for a peak of 1" in page.text_content("#chart")


@pytest.mark.parametrize(("shape", "axes"), [((24, 32), "yx"), ((200,), "x")])
def test_readouts_include_offset(visit, shape, axes):
    summary = create_study(*shape, axes=axes, offset=1e9)
    assert summary.manifest.layout.offset is not None
    page = visit(summary)
    if axes == "x":
        page.hover(".lines .chart >> nth=0", position={"x": 5, "y": 50})
        readout = page.inner_text(".lines .tooltip dd >> nth=1")
    else:
        page.hover("canvas[data-image=truth]", position={"x": 3, "y": 3})
        readout = page.inner_text("canvas[data-image=truth] ~ output")
    assert float(readout) == pytest.approx(np.load("truth.npy").flat[0], abs=0.02)


def test_mri_page_shows_mask_and_zero_filled_image(run_command, visit):
    summary = run_command("train", "task=mri", "resolution=32", "arch=grid", "size=16,32")
    page = visit()
    mask, zero_filled = STUDY.load_inputs(STUDY.read_manifest(), "mask", "zero_filled")
    assert np.array_equal(read_pixels(page, "mask")[..., 0], 255 * mask)
    displayed = read_pixels(page, "zero_filled")[..., 0]
    assert np.corrcoef(displayed.ravel(), np.hypot(*zero_filled.T).T.ravel())[0, 1] > 0.999
    assert_map_matches(page, "error_map", np.load(STUDY.path / summary["rungs"][-1]["error_map"]))
    assert Path("study/figures/overview.png").is_file()


def test_views_are_sorted_by_estimated_psnr(visit):
    summary = create_study(5, 16, 16, 3, axes="zyxc")
    summary = replace(summary, task=ViewsTask(STUDY, summary.manifest))
    page = visit(summary)
    expect(page.locator(".gallery span")).to_contain_text(
        ["View 2: 24.0 dB, unseen", "View 4", "View 0", "View 3", "View 1"]
    )
    page.click(".gallery [data-view='3']")
    assert page.inner_text(".slider output").startswith("View 3: estimated PSNR 31.0 dB")
    np.testing.assert_allclose(
        read_pixels(page, "truth")[..., :3], 255 * np.load("truth.npy")[3], atol=2
    )
    assert page.locator(".diagrams .current").first.get_attribute("data-view") == "3"


def test_large_study_stays_within_byte_budget(monkeypatch):
    summary = create_study(200, 300)
    summary.rungs.extend(summary.rungs[0].model_copy(update={"size": n}) for n in range(1, 21))
    monkeypatch.setattr(budget, "MAX_BYTES", 700_000)
    write_report(summary)
    image_sets = read_image_sets()
    assert (
        sum(len(stack["text"]) for images in image_sets for stack in images["stacks"].values())
        < 700_000
    )
    selected = image_sets.pop(summary.rungs.index(summary.selected))
    assert selected["stride"] == 1
    assert all(1 < images["stride"] < 8 and images["downsampling"] for images in image_sets)


@pytest.mark.parametrize("shape", [(137, 192, 192), (1, 1356, 2040), (1, 1, 10**7), (512, 2, 9)])
def test_selection_respects_pixel_limit_and_includes_middle_slice(shape):
    order = budget.order_slices_from_middle(shape[0])
    for max_pixel_count in (1, 500, 70_000, 2_000_000):
        selection = budget.select_slices(max_pixel_count, shape, order, target_slice_count=7)
        area = np.prod([len(range(0, side, selection.stride)) for side in shape[1:]])
        assert len(selection.slices) * area <= max_pixel_count
        assert shape[0] // 2 in selection.slices
