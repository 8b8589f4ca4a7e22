"""A saved model, rebuilt from its file alone."""

import pkgutil
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fieldbound.data.formats.loaded_array import check_size
from fieldbound.data.signal import Layout
from fieldbound.errors import InputError
from fieldbound.models.base import ModelFamily
from fieldbound.models.registry import FAMILIES, get_family_type
from fieldbound.storage.fits import read_model
from fieldbound.tasks.registry import resolve_task_type


def resolve_family_type(family: type | str | None) -> type[ModelFamily] | None:
    """Return the class that the key `family` holds, or whose import path it holds."""
    try:
        return pkgutil.resolve_name(family) if isinstance(family, str) else family
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"family={family} is not on PYTHONPATH: {error}") from error


class SavedModel:
    """The field in a `model.safetensors`.

    Args:
        path: The file.
        family_type: The class of a user's family, because a file never names code to import.
    """

    def __init__(self, path: Path, family_type: type[ModelFamily] | None = None) -> None:
        self.metadata, self.arrays = read_model(path)
        arch = self.metadata["arch"]
        # A user's module has a fingerprint, and may have the name of a built-in family.
        if family_type is None and (arch not in FAMILIES or self.metadata.get("fingerprint")):
            raise InputError(f"{path} is of the family {arch}: name its class, family=module.Class")
        factory: Any = partial(family_type or get_family_type(arch), **self.metadata["settings"])
        self.layout = Layout.from_json(self.metadata["layout"])
        task_type = resolve_task_type("nerf" if self.is_radiance_field else "fit")
        family = task_type.create_family(factory, self.layout.domain, self.metadata)
        field = family.build_seeded_field(self.metadata["size"], seed=0)
        self.field: Any = field.requires_grad_(False).eval()
        names = self.field.state_dict().keys() & self.arrays.keys()
        self.field.load_state_dict({name: torch.from_numpy(self.arrays[name]) for name in names})

    @property
    def is_radiance_field(self) -> bool:
        """Whether the model renders views. Format 1 marks that only by the scene's box."""
        return "box" in self.metadata

    def decode_signal(self, resolution: int | list[int] | None = None) -> tuple[np.ndarray, Layout]:
        """Return the values over the fitted field of view, and their layout.

        Args:
            resolution: The length of the longest axis, or of every axis. None keeps the lengths.
        """
        if self.is_radiance_field:
            raise InputError("a radiance field needs poses: use `fieldbound decode` with cameras=")
        fitted_shape = self.layout.domain.shape
        if isinstance(resolution, int):
            resolution = [max(2, round(resolution * n / max(fitted_shape))) for n in fitted_shape]
        shape = fitted_shape if resolution is None else tuple(resolution)
        if len(shape) != len(fitted_shape):
            raise InputError(
                f"resolution must be one length or a list of {len(fitted_shape)}; got {resolution}"
            )
        layout = self.layout.resize_lattice(shape)
        check_size(layout.shape)
        if shape == fitted_shape:
            values = self.field.render()
        else:
            coordinates = [
                (((torch.arange(new) + 0.5) * old / new - 0.5) / (old - 1)).clamp(0, 1)
                for new, old in zip(shape, fitted_shape, strict=True)
            ]
            values = self.field.evaluate_on_grid(coordinates)
        values = values.numpy() * self.metadata["scale"] + self.metadata["offset"]
        return layout.restore_array(values.astype(np.float32)), layout
