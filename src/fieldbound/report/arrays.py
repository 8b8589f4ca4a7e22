"""A study's arrays as stacks of slices. Files are memory-mapped, and only selections are read."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fieldbound.estimation.results import RungResult
from fieldbound.evaluation.maps import compute_edge_map
from fieldbound.tasks.base import Task

#: Arrays of shape (slices, rows, columns, channels), by a key of `IMAGE_TITLES` or an input's role.
Stacks = dict[str, np.ndarray]

IMAGE_TITLES = {
    "prediction": "reconstruction",
    "truth": "truth",
    "error_map": "error map",
    "actual": "actual error",
    "heatmap": "paper's heatmap",
    "contrast_recovery": "contrast recovery",
    "edges": "edge map",
}
ERROR_STACKS = ("error_map", "actual", "heatmap", "edges")
MAX_LINE_CHANNELS = 4
#: The approximate number of samples from which a quantile is computed.
QUANTILE_SAMPLE_COUNT = 50_000


@dataclass(frozen=True)
class SliceSelection:
    """Slice indices, and the stride of the rows and columns within each slice."""

    slices: tuple[int, ...]
    stride: int


def compute_finite_range(values: np.ndarray) -> tuple[float, float]:
    """Return the minimum and maximum of the finite values, or zeros if there are none."""
    finite = values if np.isfinite(values).all() else values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def _compute_quantile(values: np.ndarray, fraction: float) -> float:
    """Return a quantile of the finite values, or their maximum if the quantile is zero."""
    # An odd stride does not alias with the common, even row lengths.
    subsample = values.ravel()[:: values.size // QUANTILE_SAMPLE_COUNT | 1]
    subsample = subsample[np.isfinite(subsample)]
    quantile = float(np.quantile(subsample, fraction)) if subsample.size else 0.0
    return quantile if quantile != 0 else compute_finite_range(values)[1]


def compute_error_vmax(stacks: Stacks) -> float:
    """Return the upper limit of the color scale of a rung's error maps."""
    # The paper's heatmap can be several times too large, so it sets the scale only if alone.
    errors = [stacks[name] for name in ("error_map", "actual") if name in stacks]
    if not errors:
        errors = [stacks[name] for name in ERROR_STACKS if name in stacks]
    return max((_compute_quantile(error, 0.995) for error in errors), default=0.0)


def compute_channel_rms(error: np.ndarray) -> np.ndarray:
    """Return the (..., 1) root mean square of a (..., channels) array."""
    if error.shape[-1] == 1:
        return np.abs(error)
    squares = np.einsum("...c,...c", error, error, dtype=float)
    return np.sqrt(squares / error.shape[-1]).astype(np.float32)[..., None]


def _compute_scaled_edges(images: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Return each slice's edge map, which has no unit, scaled to the mean of `actual`."""
    edges = compute_edge_map(np.einsum("...c->...", images)[..., None], first_axis=1)
    is_finite = np.isfinite(actual)
    total = float(edges.sum(where=is_finite, dtype=float))
    return edges * (float(actual.sum(where=is_finite, dtype=float)) / total if total else 0)


class StudyArrays:
    """Reads a study's inputs and outputs for display.

    A one-dimensional signal is one slice of one row, and an image is one slice. Signal values are
    relative to `display_offsets`, so that float32 resolves their variation.
    """

    def __init__(self, task: Task) -> None:
        self.task, self.layout = task, task.manifest.layout
        self.description = task.describe_report()
        self.has_truth = "truth" in task.manifest.inputs
        self.has_region = "roi" in task.manifest.inputs
        self._truth_cache: dict[SliceSelection, np.ndarray] = {}

        grid_shape = self.layout.shape[:3] if task.has_views else self.layout.domain.shape
        kinds: tuple[Literal["line", "image", "volume"], ...] = ("line", "image", "volume")
        self.kind = "views" if task.has_views else kinds[len(grid_shape) - 1]
        self._grid_shape = (1,) * (3 - len(grid_shape)) + grid_shape
        # A volume is sliced across its shortest axis, the last one if several are equal.
        slice_axis = 2 - int(np.argmin(grid_shape[::-1])) if self.kind == "volume" else 0
        #: Whether the slices are frames of a series.
        self.is_series = self.kind == "volume" and self.layout.time_axis is not None
        if self.kind == "volume" and self.layout.axis_names is not None:
            slice_axis = self.layout.time_axis or 0
        self.slice_noun = "view" if task.has_views else "frame" if self.is_series else "slice"
        #: The array's axes in the order of a stack's, and the stack's (slices, rows, columns).
        self.axes = (slice_axis, *(axis for axis in range(3) if axis != slice_axis))
        self.shape = tuple(self._grid_shape[axis] for axis in self.axes)

        self.channel_count = 1 if self.layout.is_complex else self.layout.domain.channel_count
        if self.kind == "line":
            self.display_channel_count = min(self.channel_count, MAX_LINE_CHANNELS)
        else:
            self.display_channel_count = 3 if self.channel_count in (3, 4) else 1

    @property
    def lengths(self) -> list[float]:
        """The extent of the stack's three axes, in millimeters if the file has a geometry."""
        layout, spacing = self.layout, np.ones(3)
        if layout.affine is not None:
            axes = [a for a, n in enumerate(layout.shape[:3]) if n > 1 and a != layout.channel_axis]
            spacing[3 - len(axes) :] = np.linalg.norm(np.array(layout.affine)[:3, axes], axis=0)
        return [n * float(spacing[a] or 1) for n, a in zip(self.shape, self.axes, strict=True)]

    @property
    def aspect(self) -> float:
        """The height of a slice over its width."""
        _, height, width = self.lengths
        return height / width

    @property
    def display_offsets(self) -> list[float]:
        """For each displayed channel, the difference between true and displayed signal values."""
        if (offset := self.layout.offset) is None:
            return [0.0] * self.display_channel_count
        if self.layout.is_complex:
            return [math.hypot(*offset)]
        return offset[: self.display_channel_count]

    def select_stack(self, values: np.ndarray, selection: SliceSelection) -> np.ndarray:
        """Return the stack of a (*lattice, channels) array, in the array's dtype."""
        stack = np.asarray(values).reshape(*self._grid_shape, -1).transpose(*self.axes, 3)
        downsampled = stack[:, :: selection.stride, :: selection.stride]
        return np.stack([downsampled[index] for index in selection.slices])

    def load_rung(
        self, result: RungResult, selection: SliceSelection, with_truth: bool = True
    ) -> Stacks:
        """Return a fitted rung's prediction, and the maps that it has."""
        prediction = self._load_output(str(result.prediction), selection, self.layout.offset)
        stacks = {"prediction": self._convert_for_display(prediction)}
        for name, path in (("error_map", result.error_map), ("heatmap", result.heatmap)):
            if path is not None:
                stacks[name] = compute_channel_rms(self._load_output(path, selection))
        if result.contrast_recovery is not None:
            recovery = self._load_output(result.contrast_recovery, selection)
            stacks["contrast_recovery"] = recovery.mean(-1, keepdims=True)
        if self.has_truth and with_truth:
            truth = self._load_truth(selection)
            difference = self.task.create_truth(truth).compute_difference(prediction)
            actual = compute_channel_rms(self.layout.compute_magnitude(difference))
            stacks["actual"] = np.where(np.isnan(compute_channel_rms(truth)), np.nan, actual)
            stacks["edges"] = _compute_scaled_edges(stacks["prediction"], stacks["actual"])
        return stacks

    def load_inputs(self, selection: SliceSelection) -> Stacks:
        """Return the ground truth, if there is one, and the task's input panels."""
        stacks = {}
        if self.has_truth:
            stacks["truth"] = self._convert_for_display(self._load_truth(selection))
        for panel in self.description.input_panels:
            if panel.is_mask:
                # A downsampled mask of equispaced lines could appear full or empty.
                mask = self._load_input(panel.role, SliceSelection(selection.slices, 1))
                stacks[panel.role] = mask[..., :1]
            else:
                values = self._load_input(panel.role, selection)
                stacks[panel.role] = self._convert_for_display(values)
        return stacks

    def load_region(self, selection: SliceSelection) -> Stacks:
        """Return the mask of the region of interest, if there is one."""
        if not self.has_region:
            return {}
        return {"roi": self._load_input("roi", selection).max(-1, keepdims=True)}

    def compute_signal_range(self, stacks: Stacks) -> tuple[float, float]:
        """Return the displayed values that are drawn as black and as white."""
        names = [name for name in ("signal", "truth", "prediction") if name in stacks]
        if not names:
            return 0.0, 1.0
        values = stacks[names[0]]
        low, high = compute_finite_range(values)
        is_color = self.display_channel_count == 3 and self.task.manifest.default_peak == 1
        if is_color and self.layout.offset is None and low > -0.5 and high < 1.5:
            return 0.0, 1.0
        # In medical images, a few bright samples would make all others dark.
        if self.kind == "volume" or (self.layout.is_complex and self.kind != "line"):
            quantile = _compute_quantile(values, 0.998)
            high = quantile if quantile > low else high
        margin = 0.0 if high > low else (abs(low) or 1.0)
        return low - margin, high + margin

    def _load_output(
        self, path: str, selection: SliceSelection, offset: list[float] | None = None
    ) -> np.ndarray:
        array = np.load(self.task.directory.path / path, mmap_mode="r")
        # Layout.to_lattice would copy the whole of a complex array into two channels.
        parts = (array.real, array.imag) if np.iscomplexobj(array) else (array,)
        stacks = [self.select_stack(self.layout.to_lattice(part), selection) for part in parts]
        stack = np.concatenate(stacks, axis=-1)
        return (stack if offset is None else stack - offset).astype(np.float32, copy=False)

    def _load_input(self, role: str, selection: SliceSelection) -> np.ndarray:
        stack = self.select_stack(
            self.task.directory.map_input(self.task.manifest, role), selection
        )
        return stack.astype(np.float32, copy=False)

    def _load_truth(self, selection: SliceSelection) -> np.ndarray:
        if selection not in self._truth_cache:
            self._truth_cache[selection] = self._load_input("truth", selection)
        return self._truth_cache[selection]

    def _convert_for_display(self, values: np.ndarray) -> np.ndarray:
        if self.layout.is_complex and self.layout.offset is not None:
            magnitude = self.layout.compute_magnitude(values + np.array(self.layout.offset))
            return (magnitude - self.display_offsets).astype(np.float32)
        return self.layout.get_display_values(values)[..., : self.display_channel_count]
