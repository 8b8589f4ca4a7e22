"""Named arrays with JSON metadata in one safetensors file, optionally compressed without loss."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from fieldbound.storage.atomic import write_atomically

#: The metadata key that lists the dtype and shape of each compressed array.
COMPRESSED_KEY = "zstd"


def _compress_array(array: np.ndarray) -> np.ndarray:
    """Return the Zstandard frame of the elements' first bytes, then second bytes, and so on."""
    from imagecodecs import zstd_encode

    byte_planes = array.reshape(-1, 1).view(np.uint8).T
    return np.frombuffer(zstd_encode(byte_planes.tobytes(), level=1), np.uint8)


def _decompress_array(frame: np.ndarray, dtype: str, shape: list[int]) -> np.ndarray:
    from imagecodecs import zstd_decode

    byte_planes = np.frombuffer(zstd_decode(frame.tobytes()), np.uint8).reshape(
        np.dtype(dtype).itemsize, -1
    )
    return np.stack(list(byte_planes), axis=-1).view(dtype).reshape(shape)


def write_arrays(
    path: Path, arrays: Mapping[str, np.ndarray], metadata: Any, compresses: bool = False
) -> None:
    """Write `arrays` and the JSON value `metadata` atomically."""
    stored = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    header = {"fieldbound": json.dumps(metadata)}
    if compresses:
        header[COMPRESSED_KEY] = json.dumps({n: (a.dtype.name, a.shape) for n, a in stored.items()})
        stored = {name: _compress_array(array) for name, array in stored.items()}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(stored, header))


def read_metadata(path: Path) -> Any:
    """Return the file's JSON metadata, which is empty if fieldbound did not write the file."""
    with safe_open(path, "numpy") as file:
        return json.loads((file.metadata() or {}).get("fieldbound", "{}"))


def read_arrays(path: Path, names: Iterable[str] | None = None) -> dict[str, np.ndarray]:
    """Return the arrays in `names`, by default all of them."""
    with safe_open(path, "numpy") as file:
        layouts = json.loads(file.metadata().get(COMPRESSED_KEY, "{}"))
        arrays = {name: file.get_tensor(name) for name in (names or file.keys())}
    return {n: _decompress_array(a, *layouts[n]) if layouts else a for n, a in arrays.items()}


def copy_arrays(source: Path, path: Path, excluded_names: set[str], metadata: Any) -> None:
    """Write the arrays of `source`, as they are stored, with other metadata."""
    with safe_open(source, "numpy") as file:
        stored = {name: file.get_tensor(name) for name in set(file.keys()) - excluded_names}
        header = file.metadata() | {"fieldbound": json.dumps(metadata)}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(stored, header))


def is_compressed(path: Path) -> bool:
    """Return whether the file's arrays are compressed."""
    with safe_open(path, "numpy") as file:
        return COMPRESSED_KEY in file.metadata()
