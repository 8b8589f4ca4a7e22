"""The HTML report's selection, probe, region, playback, glossary and printing."""

import numpy as np
import pytest
from matplotlib import colormaps
from playwright.sync_api import expect
from report_browser import assert_map_matches, load_actual_error, read_pixels
from report_studies import STUDY, add_ladder, create_study, summarize

import fieldbound
from fieldbound.report import budget

pytest_plugins = ["report_browser"]
pytestmark = pytest.mark.usefixtures("skip_figures")


def create_two_families():
    summary = create_study(24, 32)
    return add_ladder(summary, "other", summary.rungs)


def test_picker_keeps_maps_in_place(visit):
    page = visit(create_two_families())
    expect(page.locator("canvas")).not_to_have_count(0)
    page.evaluate("document.querySelector('#maps').scrollIntoView()")
    top = page.locator("#maps").bounding_box()["y"]
    box = page.locator("#smaller").bounding_box()
    page.mouse.click(box["x"] + 10, box["y"] + 10)
    for key in ("Tab", "Shift+Tab", "Shift+Tab", "Shift+Tab"):
        page.keyboard.press(key)
    assert page.inner_text("#details h3") == "other, size 100"
    assert page.locator("#maps").bounding_box()["y"] == pytest.approx(top, abs=2)


def test_selection_survives_reload_and_glossary_link(visit):
    page = visit(create_study(14, 10, 18, axes="zyx"))
    page.select_option("#rung", index=0)
    page.get_by_label("Large", exact=True).check()
    page.check("#maps-axis [value='2']")
    page.press("[type=range]", "End")
    page.get_by_role("link", name="d/n").click()
    expect(page.locator("#term-d-n")).to_be_in_viewport()
    page.reload()
    assert page.inner_text("#details h3") == "external, size 50"
    assert page.inner_text(".slider output") == "Slice 17 of 0–17"  # noqa: RUF001
    assert page.get_by_label("Large", exact=True).is_checked()


def test_printed_page_has_every_family(visit):
    page = visit(create_two_families())
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator(".ladder:visible").count() == 2
    assert page.locator("[data-curve=estimate]").count() == 2


def test_keyboard_reads_values_at_array_indices(visit):
    summary = create_study(14, 10, 18, axes="zyx")
    page = visit(summary)
    expect(page.locator("canvas")).not_to_have_count(0)
    for key in ("ArrowDown", "ArrowDown", "Shift+ArrowLeft"):
        page.press("#maps .panels", key)
    page.select_option("#rung", index=0)
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    expect(page.locator(".reading b")).to_have_text("At [9, 5, 0]:")
    value = float(page.inner_text("canvas[data-image=prediction] ~ output"))
    assert value == pytest.approx(np.load("0.npy")[9, 5, 0], abs=0.01)


@pytest.mark.parametrize(("max_values", "stride"), [(40_000, 4), (150_000, 2)])
def test_rungs_of_large_volume_show_same_plane(visit, monkeypatch, max_values, stride):
    monkeypatch.setattr(budget, "MAX_VALUES", max_values)
    monkeypatch.setattr(budget, "MIN_SIDE", 12)
    summary = create_study(16, 24, 28, axes="zyx")
    page = visit(summary)
    if max_values > 100_000:
        page.check("#maps-axis [value='2']")
    page.press("[type=range]", "ArrowRight")
    label = page.inner_text(".slider output")
    page.select_option("#rung", index=0)
    expect(page.locator(".notice")).to_contain_text(f"one row and column in {stride}")
    assert page.inner_text(".slider output") == label
    errors, index = load_actual_error(summary.rungs[0]), int(label.split()[1])
    plane = errors[:, ::2, index] if max_values > 100_000 else errors[index, ::4, ::4]
    assert_map_matches(page, "actual", plane)


def test_series_plays_along_time(visit):
    summary = create_study(12, 9, 10, axes="tyx")
    page = visit(summary)
    page.get_by_role("button", name="Play").click()
    expect(page.locator(".slider output")).not_to_contain_text("Frame 6 ")
    page.get_by_role("button", name="Pause").click()
    frame = int(page.inner_text(".slider output").split()[1])
    assert_map_matches(page, "actual", load_actual_error(summary.rungs[-1])[frame])


def test_region_is_outlined_and_has_rmse(visit):
    create_study(24, 32)
    region = np.zeros((24, 32), bool)
    region[4:10, 20:28] = True
    keys = {"truth": "truth.npy", "roi": region, "out": STUDY.path}
    fieldbound.compare(["0.npy", "1.npy", "2.npy"], [50, 100, 200], "grid", **keys)
    page, rung = visit(), summarize().rungs[-1]
    box = page.locator(".region path").first.evaluate(
        "path => ['x', 'y', 'width', 'height'].map((key) => path.getBBox()[key])"
    )
    assert box == [20, 4, 8, 6]
    table = page.get_by_label("In the region")
    headings, cells = table.locator("th"), table.locator("tr:last-child td")
    row = dict(zip(headings.all_inner_texts(), cells.all_inner_texts(), strict=True))
    rmse = np.sqrt(np.mean(load_actual_error(rung)[region] ** 2))
    assert float(row["actual RMSE"]) == pytest.approx(rmse, rel=0.01)


def test_page_explains_assumptions_and_every_heading(visit):
    summary = create_study(24, 32)
    page, rung = visit(summary), summary.rungs[-1]
    assert "Detail that every model lacks" in page.inner_text("header #assumptions")
    links = page.locator("th a").evaluate_all("links => links.map((link) => link.hash)")
    assert len(links) == page.locator("th").count()
    assert all(page.locator(link).count() == 1 for link in links)
    assert page.locator("#term-contrast-recovery").count() == 0
    miss = page.get_by_label("Against the truth").locator("tr:last-child td").all_inner_texts()[3]
    assert float(miss) == pytest.approx(rung.estimate_psnr - rung.actual_psnr, abs=0.01)


def test_python_study_shows_program_that_repeats_it():
    create_study(24, 32)
    arrays = [np.load(f"{index}.npy") for index in (0, 1)]
    study = fieldbound.compare([*arrays, "2.npy"], (50, 100, 200), "grid", level=np.float64(0.8))
    assert "# files_1: your ndarray of shape (24, 32)" in study.summary["command"]
    variables = {"files_0": arrays[0], "files_1": arrays[1]}
    exec(study.summary["command"], variables)
    assert variables["study"].rungs == study.rungs


def test_contrast_recovery_has_its_own_scale(visit):
    summary = create_study(24, 32, offset=1e6)
    np.save(STUDY.path / "recovery.npy", np.tile(np.linspace(0, 1, 32, dtype="f"), (24, 1)))
    summary.rungs[-1].contrast_recovery = "recovery.npy"
    page = visit(summary)
    colors = read_pixels(page, "contrast_recovery")[0, [0, -1], :3]
    assert np.array_equal(colors, colormaps["viridis"]([0.0, 1.0], bytes=True)[:, :3])
    assert "0 to 1" in page.inner_text("#recovery-colorbar")
    assert page.locator("#term-contrast-recovery").count() == 1
