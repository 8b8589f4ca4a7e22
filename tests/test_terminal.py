"""The answer, the table and the progress bar that a command prints."""

import pytest
from report_studies import add_ladder, create_study

from fieldbound.report.terminal import print_summary

pytestmark = pytest.mark.usefixtures("skip_figures")


def test_answer_precedes_one_table_of_all_families(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    summary = create_study(12, 12)
    print_summary(add_ladder(summary, "[red]other", summary.rungs))
    output = capsys.readouterr().out
    assert output.startswith("Against the given truth")
    assert output.count("interval ") == output.count("for a peak") == 1
    for rung in summary.rungs:
        assert output.count(f"{rung.estimate_psnr_low:.1f} to {rung.estimate_psnr_high:.1f}") >= 2
    assert "[red]other" in output


def test_empty_columns_and_repeated_reasons_are_omitted(capsys):
    summary = create_study(12, 12, arch=None, truth=False)
    print_summary(summary)
    output = capsys.readouterr().out
    assert output.count(summary.rungs[0].estimate_reason) == 1
    assert "(RMSE)" in output
    assert not {"true", "SSIM", "estimated", "bits", "bound"} & set(output.split("\n\n")[1].split())


def test_search_of_several_families_shows_one_progress_bar(run_command, capsys):
    summary = run_command("train", "arch=grid,gaplanes", "resolution=24", "target_psnr=25")
    assert len(summary["rungs"]) > 2
    (bar,) = capsys.readouterr().err.splitlines()
    assert bar.startswith("Search for 25 dB")


def test_table_without_numbers_is_omitted(capsys, monkeypatch):
    summary = create_study(12, 12, arch=None, truth=False)
    monkeypatch.setattr(type(summary.task), "has_size_ladders", False)
    summary.rungs[:] = [rung.model_copy(update={"ladder_error": None}) for rung in summary.rungs]
    print_summary(summary)
    output = capsys.readouterr().out
    assert summary.rungs[0].estimate_reason in output
    assert "─" not in output
