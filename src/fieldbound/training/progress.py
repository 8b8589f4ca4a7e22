"""The progress bar of a ladder."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn
from typing_extensions import override

from fieldbound.training.module import ModelBatchModule


class LadderProgressCallback(Callback):
    """One bar with the remaining time, shared by all batches of a ladder.

    Args:
        title: The bar's label, or None to display nothing.
        total_cost: The sum of `ModelFamily.estimate_cost` over all models.
    """

    def __init__(self, title: str | None, total_cost: float) -> None:
        self.display = Progress(
            *Progress.get_default_columns(),
            TimeElapsedColumn(),
            console=Console(stderr=True),
            disable=title is None,
            refresh_per_second=4,
            speed_estimate_period=3600,
        )
        self.bar_id = self.display.add_task(title or "", total=total_cost)

    @override
    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        assert isinstance(module, ModelBatchModule)
        cost = sum(module.family.estimate_cost(run.size) for run in module.runs)
        self.display.advance(self.bar_id, cost / module.group_count)
