"""Limits on the image data that the HTML report embeds."""

import math
from bisect import bisect_left
from collections.abc import Sequence

from fieldbound.report.arrays import SliceSelection

#: Limits on all stacks together: the number of values, which costs time, and the encoded size.
MAX_VALUES, MAX_BYTES = 24_000_000, 14_000_000
#: The fractions of these limits that the selected rung and the input arrays may use.
SELECTED_VALUE_FRACTION, SELECTED_BYTE_FRACTION = 0.45, 0.65
#: The resolution is reduced, down to `MIN_SIDE`, to keep this many slices.
SELECTED_SLICE_COUNT, MIN_SIDE = 24, 96
#: All rungs show the same slices, and at least this many even if the other rungs are then coarse.
MIN_SHARED_SLICE_COUNT = 7
#: The largest displayed side of an image, and length of a one-dimensional signal.
MAX_SIDE, MAX_LINE_LENGTH = 1200, 8192


def order_slices_from_middle(slice_count: int) -> list[int]:
    """Order slice indices, middle first, so that every prefix is spread over the volume."""

    def get_sort_key(index: int) -> tuple[float, int]:
        distance = abs(index - slice_count // 2)
        largest_power_of_two = distance & -distance if distance else math.inf
        return -largest_power_of_two, distance

    return sorted(range(slice_count), key=get_sort_key)


def select_slices(
    max_pixel_count: float, shape: Sequence[int], order: Sequence[int], target_slice_count: int
) -> SliceSelection:
    """Return the finest selection within `max_pixel_count`, with at least one pixel.

    Args:
        max_pixel_count: The limit on the pixels of all selected slices.
        shape: (slices, rows, columns).
        order: Slice indices by priority. The selection is a prefix, so selections are nested.
        target_slice_count: The number of slices for which resolution is reduced.
    """
    _, row_count, column_count = shape
    longest_side = max(row_count, column_count)

    def count_slices(stride: int) -> int:
        slice_area = math.ceil(row_count / stride) * math.ceil(column_count / stride)
        return int(max(max_pixel_count, 1) // slice_area)

    def has_enough_slices(stride: int) -> bool:
        is_coarsest = longest_side / (stride + 1) < MIN_SIDE
        return count_slices(stride) >= (1 if is_coarsest else min(target_slice_count, len(order)))

    min_stride = math.ceil(longest_side / (MAX_LINE_LENGTH if row_count == 1 else MAX_SIDE))
    stride = bisect_left(range(longest_side), True, lo=min_stride, key=has_enough_slices)
    return SliceSelection(tuple(sorted(order[: count_slices(stride)])), stride)


def count_shared_slices(stack_count: int, shape: Sequence[int]) -> int:
    """Return how many slices `stack_count` stacks of the other rungs can hold at a useful size."""
    _, row_count, column_count = shape
    stride = max(2 * max(row_count, column_count) // MIN_SIDE, 1)
    slice_area = math.ceil(row_count / stride) * math.ceil(column_count / stride)
    # A value takes about one byte after compression and base64.
    value_count = min(
        (1 - SELECTED_VALUE_FRACTION) * MAX_VALUES, (1 - SELECTED_BYTE_FRACTION) * MAX_BYTES
    )
    return max(int(value_count // max(stack_count * slice_area, 1)), MIN_SHARED_SLICE_COUNT)


def select_stride(max_slice_area: float, shape: Sequence[int], base_stride: int) -> int:
    """Return the smallest multiple of `base_stride` that fits a slice, or leaves one pixel."""
    _, row_count, column_count = shape
    stride = base_stride
    while math.ceil(row_count / stride) * math.ceil(column_count / stride) > max(max_slice_area, 1):
        stride += base_stride
    return stride
