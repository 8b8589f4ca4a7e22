"""The one progress bar of a size search, which all its families and fits share."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

#: A context variable, because Hydra calls a job with nothing but its config.
_display: ContextVar[Progress | None] = ContextVar("search_display", default=None)


@contextmanager
def show_search_progress(target_psnr: float | None) -> Iterator[None]:
    """Display a bar, unless `target_psnr` is None. It has no total, which is unknown in advance."""
    if target_psnr is None:
        yield
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as display:
        description = f"Search for {target_psnr:g} dB"
        bar_id, token = display.add_task(description, total=None), _display.set(display)
        try:
            yield
        finally:
            _display.reset(token)
        display.update(bar_id, description=description, total=1, completed=1)


def update_search_progress(arch: str, size: int) -> None:
    """Name the model that is being fitted, if this process displays the bar."""
    if (display := _display.get()) is not None:
        display.update(display.task_ids[0], description=f"Search: fitting {arch} at size {size}")
