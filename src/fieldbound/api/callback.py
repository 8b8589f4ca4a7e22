"""`fieldbound.LadderCallback`: the analysis of `compare`, in a user's own trainer."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from typing_extensions import override

from fieldbound.api.comparing import compare
from fieldbound.api.output_groups import list_outputs, select_output_directory
from fieldbound.api.results import Study
from fieldbound.api.session import check_keys
from fieldbound.config import AnalysisOptions
from fieldbound.data.load import load_signal
from fieldbound.errors import InputError
from fieldbound.estimation.estimate import Estimate
from fieldbound.estimation.results import RungResult
from fieldbound.models.custom import count_trainable_parameters
from fieldbound.storage.atomic import write_array
from fieldbound.storage.directory import StudyDirectory, resolve_output_directory
from fieldbound.study.output_guard import OutputGuard
from fieldbound.tasks.external.options import CompareOptions
from fieldbound.tasks.external.task import EXTERNAL, ExternalTask
from fieldbound.tasks.external.validation import check_sample_count

log = logging.getLogger(__name__)


class LadderCallback(Callback):
    """A callback for the trainer of each size and seed of one model.

    It stores each trained model's output in `out`, so the runs may be separate processes. From
    the second size on, or with `validation` from the first, it analyzes all outputs and logs each
    rung to the trainer's loggers. An output that is evidently of another signal
    than the stored ones starts a separate ladder.

    Args:
        predict: From the trained module to its whole reconstruction.
        out: The study's directory.
        **keys: The keys of `fieldbound.compare`.
    """

    def __init__(
        self, predict: Callable[[Any], Any], out: str | Path | None = None, **keys: Any
    ) -> None:
        self.predict, self.out, self.keys = predict, resolve_output_directory(out), keys
        self.study: Study | None = None
        overwrite = keys.get("overwrite") is True
        OutputGuard(StudyDirectory(self.out), [EXTERNAL], overwrite).check_files()
        # Invalid keys are rejected now, because `compare` first reads them after the training.
        check_keys(ExternalTask, keys, ("quiet", "command"))
        if reserved_keys := {"files", "params"} & set(keys):
            raise InputError(f"LadderCallback sets {min(reserved_keys)}= itself; remove that key")
        AnalysisOptions.select_from(keys)
        options = CompareOptions.select_from({**keys, "files": []})
        self._output_root = self.out / "outputs"
        if options.validation is not None:
            samples = load_signal(
                options.validation,
                axes=options.axes,
                default_variable=options.variable,
                is_axes_shared=True,
            )
            check_sample_count(samples)
            # The samples identify the signal.
            self._output_root /= f"validation_{samples.digest[:16]}"

    @override
    def on_fit_end(self, trainer: Trainer, module: LightningModule) -> None:
        if not trainer.is_global_zero:
            return
        was_training = module.training
        with torch.no_grad():
            output = self.predict(module.eval())
        module.train(was_training)
        try:
            self._analyze_output(output, count_trainable_parameters(module))
        except InputError as error:  # raising it would lose the trained model
            self.study = None
            log.error("fieldbound did not analyze this model: %s", error)
        for rung in [] if self.study is None else self.study.rungs:
            row = RungResult.from_json(rung, Estimate).to_table_row()
            prefix = f"fieldbound/{rung['params']}"
            metrics = {f"{prefix}/{k}": v for k, v in row.items() if isinstance(v, float)}
            for logger in trainer.loggers:
                logger.log_metrics(metrics, trainer.global_step)
                logger.save()

    def _analyze_output(self, output: Any, parameter_count: int) -> None:
        signal = load_signal(output, axes=self.keys.get("axes"), remove_offset=True)
        array = signal.layout.restore_array(signal.values)
        directory = select_output_directory(self._output_root, array, parameter_count)
        # The name includes the content's hash, so that a repeated run is not a further restart.
        path = directory / f"{parameter_count}_{signal.digest[:16]}.npy"
        write_array(path, array)
        # A rung shows its first restart, which has to be the model that was just trained.
        outputs = {path: parameter_count} | list_outputs(directory)
        paths, parameter_counts = list(outputs), list(outputs.values())
        self.study = None
        if len(set(parameter_counts)) > 1 or self.keys.get("validation") is not None:
            self.study = compare(paths, parameter_counts, out=self.out, **self.keys)
