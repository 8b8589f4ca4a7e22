"""The sequence of a command that writes a study: validate, lock, store the inputs."""

import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from filelock import FileLock, Timeout

from fieldbound.config import AnalysisOptions, OutputOptions
from fieldbound.errors import InputError, reject_unknown_keys
from fieldbound.storage.directory import StudyDirectory, resolve_output_directory
from fieldbound.study.output_guard import OutputGuard
from fieldbound.tasks.base import Task
from fieldbound.tasks.fingerprint import compute_study_digest
from fieldbound.tasks.registry import TASKS, resolve_task_type


def check_keys(task_type: type[Task], keys: Iterable[str], extra_keys: Collection[str]) -> None:
    """Raise `InputError` for a key that is no task, analysis or output option, nor an extra key."""
    option_types = (task_type.options_type, AnalysisOptions, OutputOptions)
    accepted = {key for option_type in option_types for key in option_type.model_fields}
    accepted.update(extra_keys)
    for key in (key for key in keys if key not in accepted):
        owners = [
            name for name in TASKS if key in resolve_task_type(name).options_type.model_fields
        ]
        if owners:
            raise InputError(f"{key}= is for task={' or '.join(owners)}; got task={task_type.name}")
        reject_unknown_keys([key], accepted)


@contextmanager
def _lock_study(directory: StudyDirectory) -> Iterator[None]:
    """Serialize commands, so that none changes the data or the recipe while another runs."""
    directory.path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory.path / ".sweep.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        print(f"Waiting for the sweep that is running in {directory.path}", file=sys.stderr)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


class StudySession:
    """One command's access to a study. The constructor validates everything and writes nothing.

    Args:
        task_type: The study's task.
        values: The command's keys. A value of None selects the default.
        command: The command line that the report shows.
        extra_keys: Keys that the caller reads, besides those of the task, analysis and output.
    """

    def __init__(
        self,
        task_type: type[Task],
        values: Mapping[str, Any],
        command: str = "",
        extra_keys: Collection[str] = (),
    ) -> None:
        values = {key: value for key, value in values.items() if value is not None}
        check_keys(task_type, values, extra_keys)
        output, analysis = OutputOptions.select_from(values), AnalysisOptions.select_from(values)
        options = task_type.options_type.select_from(values)
        self.directory = StudyDirectory(resolve_output_directory(output.out))
        sources = [value for _, value in options]
        self.guard = OutputGuard(self.directory, [], output.overwrite, sources)
        self.guard.check_files()
        self.inputs = task_type.from_config(options)
        manifest = self.inputs.manifest
        manifest.command, manifest.analysis = command, analysis
        self.task = task_type(self.directory, manifest, options)
        self.reserve_ladders(manifest.ladders)

    def reserve_ladders(self, archs: Iterable[str]) -> None:
        """Raise `InputError` if the files of these ladders would replace a user's files."""
        self.guard = replace(self.guard, archs=[*self.guard.archs, *archs])
        self.guard.check_files()

    @contextmanager
    def open_study(self) -> Iterator[Task]:
        """Lock the study, store its inputs and its manifest, and yield its task."""
        with _lock_study(self.directory):
            self.guard.claim_files()
            self.inputs.prepare_inputs(self.directory)
            if source_hashes := self.task.source_hashes:
                manifest = self.task.manifest
                manifest.digest = compute_study_digest(manifest, self.task.options, source_hashes)
            self.directory.replace_manifest(self.task.manifest, self.inputs.list_source_names())
            yield self.task
