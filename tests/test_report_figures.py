"""The figures of a study."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib import colormaps, rc_context
from PIL import Image
from report_studies import STUDY, ViewsTask, add_ladder, create_study

from fieldbound.report.figures import write_figures
from fieldbound.report.figures.image_grid import Panel, PanelRow, draw_image_grid
from fieldbound.report.figures.psnr import draw_study_psnr


@pytest.mark.parametrize(("shape", "axes"), [((200,), "x"), ((2, 300), "yx"), ((9, 9, 2), "yxc")])
def test_ladder_has_curves_and_maps(shape, axes):
    paths = write_figures(create_study(*shape, axes=axes))
    assert [path.stem for path in paths] == ["psnr", "external_curves", "external_maps"]
    for path in paths:
        assert len(Image.open(path).getcolors(2**24)) > 100
        assert b"/FontFile2" in path.with_suffix(".pdf").read_bytes()  # an embedded TrueType font


def test_scene_has_views_and_overview():
    summary = create_study(5, 16, 16, 3, axes="zyxc")
    paths = write_figures(replace(summary, task=ViewsTask(STUDY, summary.manifest)))
    assert [path.stem for path in paths[-2:]] == ["external_views", "overview"]


def test_figure_is_redrawn_only_for_new_results_or_a_missing_file():
    summary = create_study(12, 12)

    def write_and_get_inode(rungs):
        return write_figures(replace(summary, rungs=rungs))[0].stat().st_ino

    inode = write_and_get_inode(summary.rungs)
    assert write_and_get_inode([rung.model_copy() for rung in summary.rungs]) == inode
    assert write_and_get_inode(summary.rungs[1:]) != inode
    Path("study/figures/psnr.pdf").unlink()
    write_and_get_inode(summary.rungs[1:])
    assert Path("study/figures/psnr.pdf").is_file()


def test_title_is_parsed_neither_as_mathtext_nor_as_tex():
    summary = create_study(12, 12)
    with rc_context({"text.usetex": True}):
        paths = write_figures(add_ladder(summary, "a$^$b", summary.rungs[:1]))
    assert paths[-1].name == "a$^$b_maps.png"


def test_psnr_plot_has_every_family_with_its_intervals():
    summary = create_study(12, 12)
    both = add_ladder(summary, "other", summary.rungs)
    (axes,) = draw_study_psnr(both, both.rungs).axes
    assert [line.get_xydata().tolist() for line in axes.lines] == [
        [[rung.ratio, getattr(rung, name)] for rung in both.get_ladder(arch)]
        for arch in ("external", "other")
        for name in ("estimate_psnr", "actual_psnr")
    ]
    assert [bar[:, 1].tolist() for bar in axes.collections[1].get_segments()] == [
        [rung.estimate_psnr_low, rung.estimate_psnr_high] for rung in summary.rungs
    ]


def test_unbounded_interval_leaves_the_axes():
    summary = create_study(12, 12)
    summary.rungs[-1].estimate_psnr_high = None
    (axes,) = draw_study_psnr(summary, summary.rungs).axes
    low, high = axes.lines[0].get_ydata()
    assert (
        axes.get_ylim()[0] < low == summary.rungs[-1].estimate_psnr_low < axes.get_ylim()[1] < high
    )


def test_ladder_error_is_not_plotted_as_a_psnr():
    summary = create_study(12, 12, arch=None, truth=False)
    (axes,) = draw_study_psnr(summary, summary.rungs).axes
    assert "RMSE" in axes.get_ylabel()
    assert list(axes.lines[0].get_ydata()) == [rung.ladder_error.l2 / 12 for rung in summary.rungs]


def test_error_panel_is_upright_and_uses_row_vmax():
    errors = np.array([1.0, 3.0]).reshape(2, 1, 1).repeat(20, axis=0)
    figure = draw_image_grid("", [PanelRow([Panel("", errors)], vmax=4)], aspect=1)
    figure.canvas.draw()
    pixels = np.asarray(figure.canvas.buffer_rgba())
    mean_rows = [
        np.nonzero((pixels == colormaps["magma"](fraction, bytes=True)).all(axis=-1))[0].mean()
        for fraction in (0.25, 0.75)
    ]
    assert mean_rows[0] < mean_rows[1]
