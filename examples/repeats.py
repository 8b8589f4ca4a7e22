"""A task of your own: fit one noisy acquisition, and estimate the error from a second one.

`task/repeats.yaml` makes it available on the command line:

    fieldbound train --config-dir examples task=repeats data=first.npy repeat=second.npy
    fieldbound report --config-dir examples study=STUDY task_class=repeats.RepeatsTask

In Python, it is `fieldbound.train(first, task=RepeatsTask, repeat=second)`.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import norm
from torch.nn.functional import huber_loss
from typing_extensions import override

import fieldbound
from fieldbound.config import Options, PositiveNumber, Source
from fieldbound.data.load import check_same_shape, load_signal
from fieldbound.data.matching import load_matching_signal
from fieldbound.data.signal import Signal
from fieldbound.estimation.estimate import Estimate
from fieldbound.estimation.ladder import Unavailable
from fieldbound.models.base import compute_coordinates
from fieldbound.storage.manifest import Manifest
from fieldbound.tasks.base import TaskInputs
from fieldbound.tasks.description import ReportDescription
from fieldbound.tasks.estimator import ErrorMaps
from fieldbound.training.module import FitResult, ModelBatchModule
from fieldbound.training.objective import Objective


class RepeatsOptions(Options):
    """The task's keys."""

    data: Source
    repeat: Source
    truth: Source = None
    threshold: PositiveNumber = 1.0


@dataclass
class RepeatsInputs(TaskInputs):
    """Both acquisitions, and the ground truth if there is one."""

    signal: Signal
    repeat: Signal
    truth: Signal | None

    @override
    def prepare_inputs(self, directory):
        directory.store_inputs(self.manifest, signal=self.signal.values, repeat=self.repeat.values)
        directory.store_analysis_inputs(self.manifest, self.truth)


class HuberObjective(Objective):
    """The Huber loss at a batch of row-major point indices."""

    def __init__(self, signal: Signal, threshold: float) -> None:
        super().__init__()
        # The families' learning rates and the divergence check assume a target within [-1, 1].
        self.scale = float(np.abs(signal.values).max()) or 1.0
        self.shape, self.threshold = signal.domain.shape, threshold / self.scale
        self.register_buffer("target", torch.from_numpy(signal.values / self.scale).flatten(0, -2))

    @override
    def compute_loss(self, field, batch):
        values = field(compute_coordinates(batch, self.shape))
        return huber_loss(values, self.target[batch], delta=self.threshold)


class RepeatsModule(ModelBatchModule):
    """Trains each model on the first acquisition."""

    def __init__(self, family, runs, config, objective: HuberObjective) -> None:
        super().__init__(family, runs, config)
        self.objective = objective

    @override
    def run_adam_steps(self, group_index, optimizer):
        batches = self.schedule.sample_batches(group_index, len(self.objective.target))
        steps = self.schedule.get_group_steps(group_index)
        for step, batch in zip(steps, batches.to(self.device), strict=True):
            losses = torch.stack([self.objective.compute_loss(f, batch) for f in self.fields])
            self.manual_backward(losses.sum())
            self.apply_adam_step(optimizer, step)
        return losses.tolist()

    @override
    def compute_result(self, index):
        output, scale = self.fields[index].render(), self.objective.scale
        residual = scale * float((output.flatten(0, -2) - self.objective.target).norm())
        # `fieldbound decode` multiplies a field's output by `scale`, and adds `offset`.
        return FitResult(scale * output.cpu().numpy(), residual, {"offset": 0.0, "scale": scale})


@dataclass
class RepeatEstimator:
    """The squared distance to the second acquisition, less that acquisition's noise energy."""

    first: np.ndarray
    second: np.ndarray

    def estimate_error(self, rung, level, region=None) -> Estimate | Unavailable:
        """Return the l2 error, with an interval from the central limit theorem."""
        terms = (rung.prediction - self.second) ** 2 - (self.first - self.second) ** 2 / 2
        terms = terms if region is None else terms[region]
        total, margin = terms.sum(), norm.ppf((1 + level) / 2) * terms.std() * terms.size**0.5
        if total <= margin:
            return Unavailable("the error is too small to be distinguished from the noise")
        l2, low, high = np.sqrt([total, total - margin, total + margin]).tolist()
        return Estimate(l2, low, high, level, tail_share=0.0)

    def compute_error_maps(self, rung, estimate) -> ErrorMaps:
        """Return the uniform maps of a normal error with the estimate's energy."""
        std = np.full_like(rung.prediction, estimate.l2 / rung.prediction.size**0.5)
        return ErrorMaps(std * (2 / np.pi) ** 0.5, std * norm.ppf(0.95))


class RepeatsTask(fieldbound.Task):
    """Denoising, given two acquisitions of one signal with independent noise."""

    name = "repeats"
    options_type = RepeatsOptions
    summary_key = "repeats"
    default_restart_count = 1

    @classmethod
    @override
    def from_config(cls, options):
        signal = load_signal(options.data)
        repeat = load_matching_signal(options.repeat, signal)
        truth = None if options.truth is None else load_matching_signal(options.truth, signal)
        check_same_shape(signal, repeat)
        check_same_shape(signal, truth or signal)
        if np.array_equal(signal.values, repeat.values):
            raise fieldbound.InputError("repeat equals data; it must be a second acquisition")
        manifest = Manifest(cls.name, signal.name, signal.digest, signal.layout, signal.peak)
        manifest.task_metadata = {"threshold": options.threshold}
        return RepeatsInputs(manifest, signal, repeat, truth)

    @property
    @override
    def bound_exclusion(self):
        return "the theorems do not cover noise"

    @override
    def create_module(self, family, runs, config):
        objective = HuberObjective(self.load_target(), self.manifest.task_metadata["threshold"])
        return RepeatsModule(family, runs, config, objective)

    @override
    def create_estimator(self, largest, smaller, assumptions):
        return RepeatEstimator(*self.load_inputs("signal", "repeat"))

    @override
    def describe_report(self):
        return ReportDescription("both acquisitions have independent noise of the same variance")
