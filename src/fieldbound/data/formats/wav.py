"""The WAV reader and writer."""

from pathlib import Path

import numpy as np

from fieldbound.data.formats.loaded_array import LoadedArray, check_size
from fieldbound.data.signal import Layout
from fieldbound.errors import InputError

#: The encodings that an export keeps. Compressed ones are written as 16-bit PCM.
UNCOMPRESSED_SUBTYPES = ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")


def read_wav(path: Path) -> LoadedArray:
    """Read (samples,) or (samples, channels). Integers are scaled to the range from -1 to 1."""
    from soundfile import SoundFile

    with SoundFile(bytes(path)) as file:
        check_size((file.frames, file.channels))
        samples = file.read(dtype="float64" if file.subtype in ("PCM_32", "DOUBLE") else "float32")
        metadata = {"seconds": len(samples) / file.samplerate, "subtype": file.subtype}
        return LoadedArray(
            samples,
            "tc"[: samples.ndim],
            declared_peak=2.0 if file.subtype == "PCM_U8" else None,
            format_metadata={"wav": metadata},
        )


def write_wav(path: Path, values: np.ndarray, layout: Layout) -> None:
    """Write a recording with its source's duration and encoding. Integer encodings clip."""
    import soundfile

    if (metadata := (layout.format_metadata or {}).get("wav")) is None:
        raise InputError("the model is not of a WAV file, so it has no sample rate: use .npy")
    samples = layout.to_lattice(values)
    sample_rate = max(round(len(samples) / metadata["seconds"]), 1)
    subtype = metadata["subtype"] if metadata["subtype"] in UNCOMPRESSED_SUBTYPES else "PCM_16"
    soundfile.write(path, samples, sample_rate, subtype)
