"""A study's single W&B run, which only the launching process holds.

W&B's history is append-only. So a run that no server has received is replaced by a complete new
recording with the same ID. An uploaded run is resumed, and receives only the points that it lacks.
"""

import inspect
import json
import logging
import os
import secrets
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path, user_data_path

from fieldbound.errors import InputError
from fieldbound.report import figures
from fieldbound.storage.atomic import write_json
from fieldbound.storage.metrics import BOUNDS, LOSSES, MetricReader, merge_loss_records
from fieldbound.study.summary import StudySummary

MODES = ("offline", "online", "disabled")
POLL_INTERVAL_SECONDS = 2.0
STATE_PATH = Path("wandb", "fieldbound-run.json")

log = logging.getLogger(__name__)


def check_wandb_mode(mode: str) -> None:
    """Raise `InputError` unless `mode` is a supported W&B mode."""
    if mode not in MODES:
        raise InputError(f"logger.mode is one of {', '.join(MODES)}, not {mode!r}")


def list_init_options() -> tuple[str, ...]:
    """Return the arguments of `wandb.init` that the `logger` config may set."""
    import wandb

    reserved = ("config", "dir", "reinit", "settings")
    return tuple(name for name in inspect.signature(wandb.init).parameters if name not in reserved)


@dataclass
class _RunState:
    id: str
    project: str | None
    #: Whether a server has received any part of the run.
    is_uploaded: bool = False
    #: The logged points of each family's error curves.
    points: dict[str, list[dict[str, float]]] = field(default_factory=dict)


def _find_recordings(directory: Path, run_id: str) -> list[Path]:
    """Return the run's offline `.wandb` files, one for each call of `wandb.init`."""
    return list(directory.glob(f"wandb/offline-run-*/run-{run_id}.wandb"))


def _load_state(directory: Path, run_id: str | None, project: str | None) -> _RunState:
    """Return the stored state, or a new one if there is none or the user names another run."""
    new_state = _RunState(run_id or secrets.token_hex(4), project)
    try:
        state = _RunState(**json.loads((directory / STATE_PATH).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return new_state
    if project != state.project or run_id not in (None, state.id):
        return new_state
    # `wandb sync` marks each file that it uploads, and `wandb clean` deletes marked recordings.
    recordings = _find_recordings(directory, state.id)
    if not recordings or any(path.with_suffix(".wandb.synced").exists() for path in recordings):
        state.is_uploaded = True
    return state if state.is_uploaded else _RunState(state.id, project)


def _redirect_unwritable_directories(directory: Path) -> None:
    """Keep W&B's cache and staging files in the study if the user's directories are read-only."""
    defaults = {"WANDB_CACHE_DIR": user_cache_path(), "WANDB_DATA_DIR": user_data_path()}
    for variable, path in defaults.items():
        existing_path = next(parent for parent in (path, *path.parents) if parent.exists())
        if not (existing_path.is_dir() and os.access(existing_path, os.W_OK)):
            os.environ.setdefault(variable, str(directory / "wandb" / "cache"))


@contextmanager
def _warn_on_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("W&B failed, and the study continues without it: %s", error)


class WandbReporter:
    """Logger of a study to W&B. A W&B failure is a warning and never discards a result.

    Args:
        directory: The study's directory.
        **options: Arguments of `wandb.init`, including `mode`.
    """

    def __init__(self, directory: Path, **options: Any) -> None:
        self.directory = directory.resolve()
        self.run: Any = None
        if options["mode"] != "disabled":
            with _warn_on_failure():
                self._start_run(options)

    def _start_run(self, options: dict[str, Any]) -> None:
        _redirect_unwritable_directories(self.directory)
        import wandb

        is_offline = options["mode"] == "offline"
        run_id = options.get("id") or os.environ.get("WANDB_RUN_ID")
        state = self.state = _load_state(self.directory, run_id, options.get("project"))
        stale_recordings = [] if state.is_uploaded else _find_recordings(self.directory, state.id)
        self.losses = MetricReader(self.directory, LOSSES, skip_existing=state.is_uploaded)
        self.bounds = MetricReader(self.directory, BOUNDS, skip_existing=True)
        self.run = wandb.init(
            dir=self.directory,
            settings=wandb.Settings(silent=is_offline, console="off", x_disable_stats=True),
            reinit="create_new",
            **{"resume": "allow" if state.is_uploaded else None, **options, "id": state.id},
        )
        self.run.define_metric("training/*", step_metric="training/step", summary="none")
        self.stop_requested = threading.Event()
        # Offline, the losses are read once at the end, when each model's latest curve is known.
        interval = None if is_offline else POLL_INTERVAL_SECONDS
        self.forwarding_thread = threading.Thread(
            target=self._forward_metrics, args=[interval], daemon=True
        )
        self.forwarding_thread.start()
        state.is_uploaded |= not is_offline
        self._save_state()
        for path in stale_recordings:
            shutil.rmtree(path.parent)

    def _save_state(self) -> None:
        write_json(self.directory / STATE_PATH, asdict(self.state))

    def _forward_metrics(self, interval_seconds: float | None) -> None:
        """Log what the jobs append to the metric logs, until a stop is requested."""
        is_last = False
        while not is_last:
            is_last = self.stop_requested.wait(interval_seconds)
            with _warn_on_failure():
                for record in merge_loss_records(self.losses.read_new_records()):
                    self.run.log({f"training/{name}": value for name, value in record.items()})
                for record in self.bounds.read_new_records():
                    self._log_curve_point(record.pop("arch"), record)

    def _stop_forwarding(self) -> None:
        self.stop_requested.set()
        self.forwarding_thread.join()

    def _log_curve_point(self, arch: str, point: dict[str, float]) -> None:
        logged_points = self.state.points.setdefault(arch, [])
        if point not in logged_points:
            # By default, the run's summary would mix each metric's last value, of different rungs.
            self.run.define_metric(f"{arch}/*", step_metric=f"{arch}/ratio", summary="none")
            self.run.log({f"{arch}/{name}": value for name, value in point.items()})
            logged_points.append(point)
            self._save_state()

    def log_summary(self, summary: StudySummary) -> None:
        """Log the tables, the figures and any remaining points, and one rung as the summary."""
        if self.run is None:
            return
        with _warn_on_failure():
            import wandb

            self._stop_forwarding()
            for arch in summary.manifest.ladders:
                if not (results := summary.get_ladder(arch)):
                    continue
                for result in results:
                    self._log_curve_point(arch, result.to_curve_point())
                rows = [result.to_table_row() for result in results]
                table = wandb.Table(list(rows[0]), [list(row.values()) for row in rows])
                self.run.log({f"rungs/{arch}": table})
            paths = figures.write_figures(summary)
            self.run.log({f"figures/{path.stem}": wandb.Image(str(path)) for path in paths})
            if (rung := summary.featured) is not None:
                # Null values are included, so that they replace those of a resumed run.
                self.run.summary.update(rung.to_table_row() | {"peak": summary.manifest.peak})

    def finish_run(self, succeeded: bool) -> None:
        """Log the remaining metrics, and end the run with exit code 0 or 1."""
        if self.run is not None:
            with _warn_on_failure():
                self._stop_forwarding()
                self.run.finish(exit_code=0 if succeeded else 1)
