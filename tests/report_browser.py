"""Fixtures and functions that read the HTML report in headless Chromium. PYTEST_DONT_REWRITE."""

import base64
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from report_studies import STUDY

from fieldbound.report.page import write_report

COLORMAP = colormaps["magma"](np.arange(256), bytes=True)[:, :3].astype(int)


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    if (path := next(filter(None, map(shutil.which, names)), None)) is None:
        pytest.skip(f"the page is tested in Chromium, and PATH has none of {', '.join(names)}")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Return a function that opens the report. Fail on any script error or network request."""
    page, errors = browser.new_page(viewport={"width": 1400, "height": 900}), []
    url = Path("study/report.html").resolve().as_uri()
    page.set_default_timeout(10_000)
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on("request", lambda request: request.url == url or errors.append(request.url))

    def open_report(summary=None):
        if summary is not None:
            write_report(summary)
        page.goto(url)
        return page

    yield open_report
    page.close()
    assert errors == []


def read_pixels(page, name):
    """Return the (rows, columns, RGBA) contents of an image's canvas."""
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    canvas = page.locator(f".panels canvas[data-image={name}]")
    png = base64.b64decode(canvas.evaluate("canvas => canvas.toDataURL()").partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGBA"), dtype=int)


def read_error_map(page, name):
    """Return a map's values, decoded from its colors and the colorbar, and the colorbar's limit."""
    colors = read_pixels(page, name)[..., None, :3]
    vmax = float(re.search(r"0 to (\S+)", page.inner_text("#colorbar"))[1])
    return np.abs(colors - COLORMAP).sum(-1).argmin(-1) / 255 * vmax, vmax


def assert_map_matches(page, name, errors):
    displayed, vmax = read_error_map(page, name)
    np.testing.assert_allclose(displayed, errors.clip(0, vmax), atol=0.025 * vmax)


def load_actual_error(rung):
    return np.abs(np.load(STUDY.path / rung.prediction) - np.load("truth.npy"))
