"""A study's directory: the manifest, the input arrays and the fits."""

import json
import logging
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
from filelock import FileLock
from safetensors import SafetensorError

from fieldbound.data.signal import Signal, hash_array
from fieldbound.errors import InputError
from fieldbound.storage.array_files import read_arrays, write_arrays
from fieldbound.storage.atomic import write_array, write_json
from fieldbound.storage.fits import StoredFit, compute_cache_key
from fieldbound.storage.manifest import STUDY_FORMAT, Manifest

#: Roles of inputs that serve only the analysis, and are given anew by each command.
ANALYSIS_ROLES = ("truth", "roi", "measured")
COMPRESSED_SUFFIX = ".safetensors"

log = logging.getLogger(__name__)


def resolve_output_directory(out: str | Path | None) -> Path:
    """Return the directory that `out` names, or a new one below `multirun`."""
    if out is None:
        # The random suffix separates runs that start in the same second.
        return Path("multirun") / f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(2)}"
    if not str(out).strip():
        raise InputError("out is empty: name a directory, or omit it to get a new one")
    return Path(str(out)).expanduser()


@dataclass(frozen=True)
class StudyDirectory:
    """Access to the files of one study."""

    path: Path

    @property
    def manifest_path(self) -> Path:
        """The path of `study.json`."""
        return self.path / "study.json"

    def read_manifest(self) -> Manifest:
        """Return the manifest, or raise `InputError` if the directory holds no readable one."""
        if not self.manifest_path.is_file():
            raise InputError(f"{self.path} is not a study: it has no study.json")
        try:
            stored = json.loads(self.manifest_path.read_bytes())
            if (version := stored["format"]) == STUDY_FORMAT:
                return Manifest.from_json(stored)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.manifest_path} is corrupt: {error!r}") from error
        raise InputError(
            f"{self.path} has study format {version}; this fieldbound reads {STUDY_FORMAT}"
        )

    def get_lock(self) -> FileLock:
        """Return the reentrant lock of the manifest and the analysis."""
        return FileLock(self.path / ".lock", is_singleton=True)

    @contextmanager
    def edit_manifest(self) -> Iterator[Manifest]:
        """Yield the manifest under the lock, and save it after the block."""
        with self.get_lock():
            manifest = self.read_manifest()
            yield manifest
            write_json(self.manifest_path, manifest.to_json())

    def replace_manifest(self, manifest: Manifest, source_names: Sequence[str] = ()) -> None:
        """Save `manifest`, adding the stored ladders if they belong to the same data.

        Args:
            manifest: The new manifest.
            source_names: The names of data that the new study includes, and so does not replace.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        with self.get_lock():
            if self.manifest_path.exists():
                previous = self.read_manifest()
                if (previous.task, previous.digest) == (manifest.task, manifest.digest):
                    manifest.ladders = previous.ladders | manifest.ladders
                elif previous.name not in source_names:
                    log.warning(
                        "%s held a study of other data or methods (%s), which this one replaces. "
                        "Its fits are kept, and its own command restores it.",
                        self.path,
                        previous.name,
                    )
            write_json(self.manifest_path, manifest.to_json())

    def reuse_cached_inputs(self, manifest: Manifest) -> bool:
        """Copy into `manifest` what an earlier run computed from the same data, if one did."""
        if not self.manifest_path.exists():
            return False
        previous = self.read_manifest()
        if previous.digest != manifest.digest:
            return False
        manifest.task_metadata = previous.task_metadata
        manifest.inputs = {
            role: stem for role, stem in previous.inputs.items() if role not in ANALYSIS_ROLES
        }
        return True

    def get_fit(self, ladder_key: str, size: int, seed: int) -> StoredFit:
        """Return the file of one restart."""
        name = compute_cache_key(ladder_key, size, seed)
        return StoredFit(self.path / "fits" / f"{name}.safetensors")

    def get_checkpoint_path(self, ladder_key: str, runs: Sequence[tuple[int, int]]) -> Path:
        """Return the checkpoint path of a batch of (size, seed) pairs."""
        return self.path / "checkpoints" / f"{compute_cache_key(ladder_key, runs)}.safetensors"

    def get_input_path(self, manifest: Manifest, role: str) -> Path:
        """Return the path of the input array in `role`."""
        name = manifest.inputs[role]
        return self.path / "inputs" / (name if name.endswith(COMPRESSED_SUFFIX) else f"{name}.npy")

    def store_inputs(self, manifest: Manifest, **arrays: np.ndarray | None) -> None:
        """Write each array that is not None, and list it in `manifest` under its role."""
        for role, array in arrays.items():
            if array is not None:
                manifest.inputs[role] = hash_array(array)[:32]
                write_array(self.get_input_path(manifest, role), array)

    def store_named_input(self, manifest: Manifest, role: str, array: np.ndarray) -> None:
        """Store an input that no fit depends on, in a file that is named after `role`."""
        manifest.inputs[role] = role
        write_array(self.get_input_path(manifest, role), array)

    def store_compressed_inputs(self, manifest: Manifest, **arrays: np.ndarray) -> None:
        """Store inputs that are only read whole."""
        for role, array in arrays.items():
            manifest.inputs[role] = hash_array(array)[:32] + COMPRESSED_SUFFIX
            write_arrays(self.get_input_path(manifest, role), {"data": array}, {}, compresses=True)

    def store_measured_mask(self, manifest: Manifest, measured: np.ndarray | None) -> None:
        """Store the (*lattice, channels) mask of the samples that errors are summed over."""
        if measured is not None:
            self.store_inputs(manifest, measured=measured)
            manifest.unmeasured_count = round((~measured).mean() * manifest.layout.sample_count)

    def store_analysis_inputs(
        self, manifest: Manifest, truth: Signal | None = None, roi: Signal | None = None
    ) -> None:
        """Store the ground truth, with NaN where it is unknown, and the region of interest."""
        self.store_inputs(
            manifest,
            truth=None if truth is None else truth.values_with_nan,
            roi=None if roi is None else roi.values,
        )

    def load_inputs(self, manifest: Manifest, *roles: str) -> list[np.ndarray]:
        """Return the input arrays in `roles`, which the study must have."""
        try:
            paths = [self.get_input_path(manifest, role) for role in roles]
            return [np.load(p) if p.suffix == ".npy" else read_arrays(p)["data"] for p in paths]
        except (ValueError, EOFError, SafetensorError) as error:
            raise InputError(f"a file in {self.path / 'inputs'} is corrupt: {error}") from error

    def map_input(self, manifest: Manifest, role: str) -> np.ndarray:
        """Return the input array in `role`, memory-mapped copy-on-write unless it is compressed."""
        path = self.get_input_path(manifest, role)
        if path.suffix == COMPRESSED_SUFFIX:
            return self.load_inputs(manifest, role)[0]
        return np.asarray(np.load(path, mmap_mode="c"))

    def map_inputs(self, manifest: Manifest) -> dict[str, np.ndarray]:
        """Return every input array except the ground truth by role, as `map_input` does."""
        roles = (role for role in manifest.inputs if role not in ANALYSIS_ROLES)
        return {role: self.map_input(manifest, role) for role in roles}

    def load_optional_input(self, manifest: Manifest, role: str) -> np.ndarray | None:
        """Return the input array in `role`, or None if the study has none."""
        return self.load_inputs(manifest, role)[0] if role in manifest.inputs else None
