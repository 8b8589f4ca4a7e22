"""The images in the HTML report: the same slices of every rung, the selected one in most detail."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fieldbound.estimation.results import RungResult
from fieldbound.report import budget
from fieldbound.report.arrays import (
    ERROR_STACKS,
    SliceSelection,
    Stacks,
    StudyArrays,
    compute_error_vmax,
)
from fieldbound.report.encoding import encode_stack

#: Encoded stacks of one `SliceSelection`, as the page's scripts read them.
ImageSet = dict[str, Any]
UNITLESS_STACKS = ("roi", "contrast_recovery")


def _count_bytes(*image_sets: ImageSet) -> int:
    return sum(len(stack["text"]) for images in image_sets for stack in images["stacks"].values())


def _count_values(*image_sets: ImageSet) -> int:
    stacks = (stack for images in image_sets for stack in images["stacks"].values())
    return sum(math.prod(stack["shape"]) for stack in stacks)


def _encode_within_budget(
    byte_budget: float, pixel_count: float, encode_images: Callable[[float], list[ImageSet]]
) -> list[ImageSet]:
    """Return `encode_images(pixel_count)`, reducing `pixel_count` to fit `byte_budget`."""
    while True:
        image_sets = encode_images(pixel_count)
        byte_count = _count_bytes(*image_sets)
        if byte_count <= byte_budget or pixel_count <= 1:
            return image_sets
        pixel_count *= 0.8 * byte_budget / byte_count


class EmbeddedImages:
    """The encoded images of a study.

    Attributes:
        slice_order: Slice indices by priority: the worst view or the middle slice is first.
        inputs: The ground truth and the task's input panels.
        rungs: The images of each of `results`, which are fitted and include `selected`.
        signal_range: The displayed values that are drawn as black and as white.
    """

    def __init__(
        self, arrays: StudyArrays, results: list[RungResult], selected: RungResult | None
    ) -> None:
        self._arrays = arrays
        self.slice_order = budget.order_slices_from_middle(arrays.shape[0])
        estimate = None if selected is None else selected.estimate
        if estimate is not None and (views := arrays.task.describe_estimate(estimate).views):
            self.slice_order = np.argsort(views.psnr, kind="stable").tolist()

        channel_count = arrays.display_channel_count
        self._rung_channel_count = channel_count + (len(ERROR_STACKS) if arrays.has_truth else 2)
        input_count = len(arrays.description.input_panels) + (1 if arrays.has_truth else 0)
        total_channel_count = self._rung_channel_count + channel_count * input_count
        self._max_pixels = budget.SELECTED_VALUE_FRACTION * budget.MAX_VALUES / total_channel_count
        others = [result for result in results if result is not selected]
        self._slice_limit = budget.count_shared_slices(
            len(others) * self._rung_channel_count, arrays.shape
        )
        self.inputs, selected_images = _encode_within_budget(
            budget.SELECTED_BYTE_FRACTION * budget.MAX_BYTES,
            self._max_pixels,
            partial(self._encode_selected, selected),
        )
        other_images = iter(self._encode_others(others, selected_images) if others else ())
        self.rungs = [selected_images if r is selected else next(other_images) for r in results]

    def _encode_selected(self, result: RungResult | None, pixel_count: float) -> list[ImageSet]:
        arrays = self._arrays
        order = self.slice_order[: self._slice_limit]
        # A series with missing frames would play unevenly.
        slice_count = len(order) if arrays.is_series else budget.SELECTED_SLICE_COUNT
        selection = budget.select_slices(pixel_count, arrays.shape, order, slice_count)
        inputs = arrays.load_inputs(selection) | arrays.load_region(selection)
        outputs = {} if result is None else arrays.load_rung(result, selection)
        self.signal_range = arrays.compute_signal_range(inputs | outputs)
        return [self._encode_stacks(inputs, selection), self._encode_stacks(outputs, selection)]

    def _encode_others(self, results: list[RungResult], selected: ImageSet) -> list[ImageSet]:
        arrays, slices = self._arrays, selected["slices"]

        def encode_images(pixel_count: float) -> list[ImageSet]:
            stride = budget.select_stride(
                pixel_count / len(slices), arrays.shape, selected["stride"]
            )
            selection = SliceSelection(slices, stride)
            return [self._encode_stacks(arrays.load_rung(r, selection), selection) for r in results]

        used_bytes = _count_bytes(self.inputs, selected)
        used_values = _count_values(self.inputs, selected)
        byte_budget = budget.MAX_BYTES - used_bytes
        value_budget = min(
            # The compression ratio so far predicts that of the other rungs.
            0.9 * byte_budget * used_values / used_bytes,
            budget.MAX_VALUES
            - min(used_values, budget.SELECTED_VALUE_FRACTION * budget.MAX_VALUES),
        )
        pixel_count = value_budget / (len(results) * self._rung_channel_count)
        return _encode_within_budget(byte_budget, min(pixel_count, self._max_pixels), encode_images)

    def _encode_stacks(self, stacks: Stacks, selection: SliceSelection) -> ImageSet:
        arrays, encoded = self._arrays, {}
        masks = [panel.role for panel in arrays.description.input_panels if panel.is_mask]
        bit_depth = 16 if arrays.kind == "line" else 8
        for name, values in stacks.items():
            is_error = name in ERROR_STACKS
            offsets = (
                [0.0] if is_error or name in (*masks, *UNITLESS_STACKS) else arrays.display_offsets
            )
            stride = 1 if name in masks else selection.stride
            encoded[name] = encode_stack(values, offsets, is_error, bit_depth) | {"stride": stride}
        return {
            "slices": selection.slices,
            "stride": selection.stride,
            "downsampling": self._describe_downsampling(selection),
            "vmax": compute_error_vmax(stacks),
            "stacks": encoded,
        }

    def _describe_downsampling(self, selection: SliceSelection) -> str:
        """Return what `selection` includes, or an empty string if it includes everything."""
        kind, slice_count, phrases = self._arrays.kind, self._arrays.shape[0], []
        if len(selection.slices) < slice_count:
            phrases.append(f"{len(selection.slices)} of {slice_count} {self._arrays.slice_noun}s")
        if selection.stride > 1:
            unit = "sample" if kind == "line" else "row and column"
            phrases.append(f"one {unit} in {selection.stride}")
        return ", and ".join(phrases)
