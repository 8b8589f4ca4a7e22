"""`fieldbound.decode`, which needs no Lightning."""

from pathlib import Path
from typing import Annotated

import numpy as np

from fieldbound.api.saved_model import SavedModel
from fieldbound.config import AcceptsNumpy, Name, Options, Resolution
from fieldbound.models.base import ModelFamily


class DecodeOptions(Options):
    """Which model to decode, and at what size."""

    model: Name | Path
    resolution: Annotated[Resolution | list[Resolution], AcceptsNumpy] | None = None


def decode(
    model: str | Path,
    resolution: int | list[int] | None = None,
    family: type[ModelFamily] | None = None,
) -> np.ndarray:
    """Return a saved model's signal, in the fitted input's axis order and units.

    Args:
        model: The path of a rung's `model.safetensors`.
        resolution: The length of the longest axis, or of every axis. None keeps the lengths.
        family: The class of a user's family.
    """
    options = DecodeOptions(model=model, resolution=resolution)
    return SavedModel(Path(options.model).expanduser(), family).decode_signal(options.resolution)[0]
