"""Measure a saved NGP model: segments along lines, collisions and cell orientations."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import nn

from fieldbound.api.saved_model import SavedModel
from fieldbound.errors import InputError
from fieldbound.expressivity.cell_orientation import (
    classify_cells,
    compute_orientation_fractions,
    get_plane_values,
    has_cell_orientation,
)
from fieldbound.expressivity.collisions import LevelCollisions, count_collisions
from fieldbound.expressivity.network import HashGridNetwork
from fieldbound.expressivity.segments import find_path_breakpoints, to_float64_array
from fieldbound.models.ngp.family import NGP
from fieldbound.storage.fits import read_model

#: A radiance field has no samples, so its lines lie on a sampling grid of this shape.
SCENE_GRID_SHAPE = (128, 128, 128)


@dataclass(frozen=True)
class NetworkProfile:
    """The measurements of one model. The field names are keys of `expressivity.json`."""

    size: int
    #: For each line: the linear segments of the field, and those of its encoding alone.
    segments: list[int]
    encoding_segments: list[int]
    levels: list[LevelCollisions]
    #: For each level, the fraction of cells with each orientation. Empty if undefined.
    folds: list[dict[str, float]]


@dataclass(frozen=True)
class RungProfile(NetworkProfile):
    """A profile with the rung's parameter count and L2 errors, which are None outside a study."""

    params: int | None
    estimate: float | None
    actual: float | None
    #: The fraction of vertices that collide, averaged over levels.
    colliding: float


@dataclass(frozen=True)
class LadderProfile:
    """The content of a saved model's `expressivity.json`."""

    #: The size of the requested model.
    size: int
    rungs: list[RungProfile]


@dataclass(frozen=True)
class SavedNetwork:
    """A saved NGP model. For a radiance field, the log density, which is view-independent."""

    network: HashGridNetwork
    size: int
    shape: tuple[int, ...]
    is_scene: bool

    @classmethod
    def from_file(cls, path: Path) -> "SavedNetwork":
        """Load a model file, or raise `InputError` if it is not an NGP model."""
        if path.is_dir():
            raise InputError(
                f"model must be a file such as DIR/ngp/9/model.safetensors; {path} is a directory"
            )
        if (arch := read_model(path)[0].get("arch")) != NGP.name:
            raise InputError(f"model must be of the family ngp; {path} is of the family {arch}")
        model = SavedModel(path)
        field, shape = model.field, model.layout.domain.shape
        if model.is_radiance_field:
            mlp, high, shape = (
                nn.Sequential(*field.trunk, field.density),
                np.ones(3),
                SCENE_GRID_SHAPE,
            )
        else:
            mlp = nn.Sequential(field.hidden, nn.ReLU(), field.output)
            high = to_float64_array(field.extent)
        network = HashGridNetwork(field.encoding, mlp, np.zeros_like(high), high)
        return cls(network, model.metadata["size"], shape, model.is_radiance_field)

    def sample_lines(self, line_count: int) -> list[tuple[int, np.ndarray]]:
        """Draw up to `line_count` sample rows per axis, each as (axis, a point on the row)."""
        lines, rng = [], np.random.default_rng(0)
        for axis in range(len(self.shape)):
            face_shape = (*self.shape[:axis], 1, *self.shape[axis + 1 :])
            rows = rng.choice(
                math.prod(face_shape), min(line_count, math.prod(face_shape)), replace=False
            )
            points = np.column_stack(np.unravel_index(rows, face_shape)) / np.subtract(
                self.shape, 1
            )
            lines += [(axis, point) for point in points]
        return lines

    def compute_orientation_maps(self) -> list[np.ndarray]:
        """Return each level's 2-D map of cell orientations, or no maps if they are undefined."""
        levels = range(self.network.grid.level_count if has_cell_orientation(self.network) else 0)
        return [classify_cells(get_plane_values(self.network, level)) for level in levels]

    def compute_profile(self, line_count: int) -> NetworkProfile:
        """Measure the model, counting segments on up to `line_count` lines per axis."""
        network, segments, encoding_segments = self.network, [], []
        for line in self.sample_lines(line_count):
            knots, values = network.compute_feature_path(*line)
            segments.append(len(find_path_breakpoints(knots, values, network.mlp)) + 1)
            encoding_segments.append(len(find_path_breakpoints(knots, values, nn.Sequential())) + 1)
        return NetworkProfile(
            self.size,
            segments,
            encoding_segments,
            [count_collisions(network, level) for level in range(network.grid.level_count)],
            [
                compute_orientation_fractions(orientations)
                for orientations in self.compute_orientation_maps()
            ],
        )
