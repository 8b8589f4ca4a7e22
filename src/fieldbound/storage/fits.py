"""Stored fits: one safetensors file each, named by everything that determines it."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from fieldbound.data.formats.registry import wrap_read_errors
from fieldbound.errors import InputError
from fieldbound.storage.array_files import (
    copy_arrays,
    is_compressed,
    read_arrays,
    read_metadata,
    write_arrays,
)

MODEL_FORMAT, COMPRESSED_MODEL_FORMAT = 1, 2
PREDICTION = "prediction"
#: The model's output for the measurements that it was not trained on.
VALIDATION_PREDICTION = "held_out"
#: Each sample's estimated root mean squared error, where a task estimates it while fitting.
ERROR_RMS = "error_rms"


def compute_cache_key(*parts: Any) -> str:
    """Return a 32-digit hash of JSON-serializable values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class FitRecord:
    """The metadata of a fit. The field names are the file format."""

    seconds: float = 0.0
    #: The l2 distance to the training target. Reconstructions made elsewhere have none.
    residual: float | None = None
    failure: str | None = None
    #: JSON values that the task needs to decode the weights.
    model: dict[str, Any] | None = None
    #: Whether training ended before its schedule did. Such a fit is never reused.
    stopped_early: bool = False
    #: JSON values of an error estimate that the task computed while fitting.
    score: dict[str, Any] | None = None

    @property
    def is_converged(self) -> bool:
        """Whether the whole schedule ran without diverging."""
        return self.failure is None and not self.stopped_early


def read_model(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the metadata and the arrays of a `model.safetensors`."""
    if path.is_dir():
        raise InputError(f"model must be a rung's model.safetensors; {path} is a directory")
    with wrap_read_errors(path):
        metadata = read_metadata(path)
        if "format" not in metadata:
            raise InputError("it is not a model that fieldbound saved")
        if metadata["format"] not in (MODEL_FORMAT, COMPRESSED_MODEL_FORMAT):
            raise InputError(
                f"it has format {metadata['format']}; this fieldbound reads {MODEL_FORMAT} and "
                f"{COMPRESSED_MODEL_FORMAT}"
            )
        return metadata, read_arrays(path)


@dataclass(frozen=True)
class StoredFit:
    """The file of one restart of one rung. It need not exist."""

    path: Path

    def write_record(
        self, record: FitRecord, arrays: dict[str, np.ndarray], compresses: bool = False
    ) -> None:
        """Write the record with the prediction, the weights and any further arrays."""
        write_arrays(self.path, arrays, asdict(record), compresses)

    def read_record(self) -> FitRecord | None:
        """Return the record, or None if the file is absent or corrupt and must be refitted."""
        try:
            return FitRecord(**read_metadata(self.path))
        except (FileNotFoundError, SafetensorError):
            return None

    def load_array(self, name: str = PREDICTION) -> np.ndarray:
        """Return one array, by default the (*lattice, channels) prediction."""
        return read_arrays(self.path, [name])[name]

    def export_model(self, path: Path, metadata: dict[str, Any]) -> None:
        """Write the weights without the predictions, as a `model.safetensors`."""
        version = COMPRESSED_MODEL_FORMAT if is_compressed(self.path) else MODEL_FORMAT
        outputs = {PREDICTION, VALIDATION_PREDICTION, ERROR_RMS}
        copy_arrays(self.path, path, outputs, {"format": version, **metadata})
