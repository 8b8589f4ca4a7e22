"""The cached analysis of a ladder. Every interface obtains its results here."""

import json
from contextlib import suppress
from dataclasses import asdict, replace

from fieldbound.config import load_calibration
from fieldbound.estimation.results import RungResult
from fieldbound.storage.atomic import write_json
from fieldbound.storage.fits import compute_cache_key
from fieldbound.storage.rungs import StoredRung, read_rungs
from fieldbound.study.ladder_analysis import LadderAnalysis
from fieldbound.tasks.base import Task

#: Increment it with any change to what the analysis returns, which invalidates cached results.
ANALYSIS_VERSION = 7


def _count_bytes(task: Task, results: list[RungResult]) -> int:
    paths = (task.directory.path / name for result in results for name in result.files)
    return sum(path.stat().st_size for path in paths)


def _compute_analysis_key(task: Task, arch: str, rungs: list[StoredRung]) -> str:
    manifest = task.manifest
    return compute_cache_key(
        ANALYSIS_VERSION,
        [[(fit.path.name, asdict(record)) for fit, record in rung.finished] for rung in rungs],
        [rung.missing_count for rung in rungs],
        replace(manifest, command="", ladders={arch: manifest.ladders[arch]}).to_json(),
        load_calibration(manifest.analysis.calibration).to_json(),
    )


def analyze_ladder(task: Task, arch: str, use_cache: bool = True) -> list[RungResult]:
    """Return the results of one family's rungs, and write their files.

    Args:
        task: The study's task. Its manifest is read again, since jobs add rungs to it.
        arch: The family's name.
        use_cache: Whether an earlier analysis of the same fits and options is returned.
    """
    directory = task.directory
    cache_path = directory.path / arch / "analysis.json"
    with directory.get_lock():
        task = replace(task, manifest=directory.read_manifest())
        rungs = read_rungs(directory, task.manifest.ladders[arch])
        key = _compute_analysis_key(task, arch, rungs)
        if use_cache:
            with suppress(FileNotFoundError, ValueError, KeyError):  # it is then recomputed
                cached = json.loads(cache_path.read_bytes())
                if cached["key"] == key:
                    results = [RungResult.from_json(r, task.estimate_type) for r in cached["rungs"]]
                    if cached["bytes"] == _count_bytes(task, results):
                        return results
        cache_path.unlink(missing_ok=True)
        results = LadderAnalysis(task, arch).analyze_rungs(rungs)
        stored = [result.to_json() for result in results]
        write_json(cache_path, {"key": key, "rungs": stored, "bytes": _count_bytes(task, results)})
        return results
