"""Small studies for the tests of the report, built without training."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

from fieldbound.config import AnalysisOptions
from fieldbound.storage.directory import StudyDirectory
from fieldbound.study.summary import StudySummary, summarize_study
from fieldbound.tasks.description import (
    ArrowGroup,
    Diagram,
    EstimateDescription,
    ReportDescription,
    ViewScores,
)
from fieldbound.tasks.external.options import CompareOptions
from fieldbound.tasks.external.task import ExternalTask

STUDY = StudyDirectory(Path("study"))


class TitledTask(ExternalTask):
    """Shows each ladder under its `arch`, so that a test can tell several apart."""

    def get_ladder_title(self, arch):
        return arch


class ViewsTask(TitledTask):
    """Describes the first axis as five views, with fixed scores and a diagram."""

    has_views = True

    def describe_report(self):
        arrows = ArrowGroup("test", np.random.default_rng(0).random((5, 4)), follows_views=True)
        diagram = Diagram("from above", [0.3, 0.3, 0.7, 0.7], [arrows])
        return ReportDescription("the views are typical", size_axis="params", diagrams=[diagram])

    def describe_estimate(self, estimate):
        psnr = [30.0, 33.0, 24.0, 31.0, 27.0]
        return EstimateDescription(views=ViewScores(psnr, psnr, psnr, [v < 25 for v in psnr]))


def summarize():
    return summarize_study(TitledTask(STUDY, STUDY.read_manifest()))


def create_study(*shape, axes="yx", truth=True, arch="grid", offset=0, **analysis):
    """Compare three Gaussian blurs of a random signal with a range of 1, the sharpest last."""
    signal = gaussian_filter(np.random.default_rng(0).random(shape), [a != "c" for a in axes])
    signal = (signal - signal.min()) / np.ptp(signal)
    np.save("truth.npy", signal + offset)
    for index, sigma in enumerate((2, 1, 0.5)):
        blurred = gaussian_filter(signal, [0 if axis == "c" else sigma for axis in axes])
        np.save(f"{index}.npy", blurred + offset)
    options = CompareOptions(
        files=["0.npy", "1.npy", "2.npy"],
        params=[50, 100, 200],
        axes=axes,
        arch=arch,
        truth="truth.npy" if truth else None,
    )
    inputs = ExternalTask.from_config(options)
    inputs.manifest.analysis = AnalysisOptions(peak=1.0, **analysis)
    inputs.manifest.command = "fieldbound compare"
    inputs.prepare_inputs(STUDY)
    STUDY.replace_manifest(inputs.manifest)
    return summarize()


def add_ladder(summary, arch, rungs, **changes):
    """Return `summary` with copies of `rungs` as another ladder, of models half as large."""
    ladders = summary.manifest.ladders | {arch: summary.manifest.ladders["external"]}
    task = replace(summary.task, manifest=replace(summary.manifest, ladders=ladders))
    copies = [
        rung.model_copy(
            update={"arch": arch, "params": rung.params // 2, "ratio": rung.ratio / 2} | changes
        )
        for rung in rungs
    ]
    return StudySummary(task, summary.rungs + copies)
