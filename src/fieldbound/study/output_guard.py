"""The files that a study writes, and their protection against replacing a user's files."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fieldbound.errors import InputError
from fieldbound.storage.directory import StudyDirectory
from fieldbound.storage.ledger import LEDGER_NAME, has_record, record_file
from fieldbound.storage.manifest import Manifest
from fieldbound.storage.ownership import check_directory, create_ledger

FIGURE_SUFFIXES = (".png", ".pdf")
STUDY_FILES = (
    *("study.json", "summary.json", "curves.csv", "report.html"),
    *(f"figures/{stem}{suffix}" for stem in ("overview", "psnr") for suffix in FIGURE_SUFFIXES),
)
RUNG_ARRAYS = ("prediction", "heatmap", "error_map", "error_band", "magnitude", "contrast_recovery")
#: Hydra writes each job's config itself, so these have no record, and belong to any study.
JOB_CONFIG_PATTERN = ".hydra/*_[0-9]*/*.yaml"


def _list_ladder_files(arch: str, sizes: Sequence[int | str]) -> list[str]:
    """Return the relative paths of a ladder's files. A size may be a glob pattern."""
    arrays = [f"{name}{suffix}" for name in RUNG_ARRAYS for suffix in (".npy", ".nii.gz")]
    kinds = ("curves", "maps", "views")
    return [
        f"{arch}/analysis.json",
        *(f"figures/{arch}_{kind}{suffix}" for kind in kinds for suffix in FIGURE_SUFFIXES),
        *(f"{arch}/{size}/{name}" for size in sizes for name in ("model.safetensors", *arrays)),
    ]


def _list_paths(source: Any) -> list[Path]:
    if isinstance(source, list | tuple):
        return [path for item in source for path in _list_paths(item)]
    return [Path(source).expanduser()] if isinstance(source, str | Path) else []


@dataclass(frozen=True)
class OutputGuard:
    """The check that a command replaces only files that fieldbound wrote in a study's directory."""

    directory: StudyDirectory
    #: The families whose ladders the command adds to the study.
    archs: Sequence[str]
    overwrite: bool = False
    #: The command's inputs: paths, arrays or nested lists of them.
    sources: Sequence[Any] = ()

    def _read_manifest(self) -> Manifest | None:
        with suppress(InputError):
            return self.directory.read_manifest()
        return None

    def _list_unrecorded_files(self, manifest: Manifest | None) -> list[Path]:
        """Return the files of a study that has no ledger, as release 0.1 wrote, manifest last."""
        root = self.directory.path
        has_ledger = (root / LEDGER_NAME).is_dir() and has_record(self.directory.manifest_path)
        if manifest is None or has_ledger:
            return []
        names = list(STUDY_FILES)
        for arch, ladder in manifest.ladders.items():
            names += _list_ladder_files(arch, [rung.size for rung in ladder.rungs])
        paths = (root / name for name in reversed(names))
        # Release 0.1 wrote no PDF file and no `psnr.png`, so such a file is the user's.
        return [p for p in paths if p.is_file() and p.suffix != ".pdf" and p.stem != "psnr"]

    def check_files(self) -> None:
        """Raise `InputError` if the command may replace a user's file. Write nothing."""
        manifest, patterns = self._read_manifest(), list(STUDY_FILES)
        for arch in [*self.archs, *(() if manifest is None else manifest.ladders)]:
            patterns += _list_ladder_files(arch, ["[0-9]*"])
        if not self.directory.manifest_path.exists():
            patterns.append(JOB_CONFIG_PATTERN)
        inputs, owned = _list_paths(list(self.sources)), set(self._list_unrecorded_files(manifest))
        check_directory(self.directory.path, patterns, self.overwrite, inputs, owned)

    def claim_files(self) -> None:
        """Run `check_files`, and start recording the files that are written in the study."""
        self.check_files()
        manifest = self._read_manifest()
        unrecorded_paths = self._list_unrecorded_files(manifest)
        create_ledger(self.directory.path)
        for path in unrecorded_paths:
            record_file(path)
        if self.overwrite and manifest is None:
            for name in ("study.json", "summary.json"):  # both are read before they are written
                (self.directory.path / name).unlink(missing_ok=True)
