"""The Lightning callbacks that connect training to a study."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from typing_extensions import override

from fieldbound.storage.atomic import write_files_together
from fieldbound.storage.directory import StudyDirectory
from fieldbound.storage.fits import PREDICTION, FitRecord, StoredFit
from fieldbound.storage.metrics import BOUNDS, LOSSES, MetricWriter
from fieldbound.storage.rungs import read_rungs
from fieldbound.study.analysis import analyze_ladder
from fieldbound.tasks.base import Task
from fieldbound.training.module import ModelBatchModule


class StoreFitsCallback(Callback):
    """Writes a batch's models and predictions to the study when its training ends."""

    def __init__(self, task: Task, ladder_key: str) -> None:
        self.directory, self.ladder_key = task.directory, ladder_key
        self.compresses = task.stores_compactly

    @override
    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, ModelBatchModule)
        stopped_early = module.completed_group_count < module.group_count
        # Rounding depends on which models share a batch, so its fits are stored together.
        with write_files_together() as defer_path:
            for run, weights, result, seconds in module.iterate_trained_models():
                fit = StoredFit(defer_path(self.directory.get_fit(self.ladder_key, *run).path))
                if result is None:
                    fit.write_record(FitRecord(seconds, failure="training diverged"), {})
                else:
                    record = FitRecord(
                        seconds, result.residual, None, result.metadata, stopped_early, result.score
                    )
                    arrays = {PREDICTION: result.prediction, **weights, **result.arrays}
                    fit.write_record(record, arrays, self.compresses)


class BoundsCallback(Callback):
    """Computes and logs the adjacent-model bounds and the estimates once a ladder is complete.

    Each rung goes to the trainer's loggers, and to the study's metric log. The launching process
    forwards that log to W&B, so a job may run on any host.
    """

    def __init__(self, task: Task) -> None:
        self.task, self.writer = task, MetricWriter(task.directory.path, BOUNDS)

    @override
    def on_fit_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, ModelBatchModule)
        directory, arch = self.task.directory, module.family.name
        rungs = read_rungs(directory, directory.read_manifest().ladders[arch])
        if any(rung.missing_count for rung in rungs):  # a parallel job finishes later
            return
        for result in analyze_ladder(self.task, arch):
            point = result.to_curve_point()
            self.writer.append_row({"arch": arch, **point})
            for logger in trainer.loggers:
                logger.log_metrics({f"{arch}/{name}": value for name, value in point.items()})
        for logger in trainer.loggers:
            logger.save()


class LossLogCallback(Callback):
    """Appends each model's training loss to the study's metric log."""

    def __init__(self, directory: StudyDirectory) -> None:
        self.writer = MetricWriter(directory.path, LOSSES)

    @override
    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        assert isinstance(module, ModelBatchModule)
        step = module.completed_group_count
        if step == trainer.global_step and not module.config.is_solved_exactly:
            names = (f"{module.family.name}_{size}_seed{seed}" for size, seed in module.runs)
            self.writer.append_row({"step": step, **dict(zip(names, module.losses, strict=True))})
