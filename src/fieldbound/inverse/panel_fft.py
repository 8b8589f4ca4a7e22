"""Compiled FFTs of planes, in panels: `LANE_COUNT` adjacent columns with one vector for each row.

A panel stays in the CPU's cache from the coil map through the FFT, the filter and the inverse FFT.
That is several times as fast as a library's FFTs with array operations between them.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from fieldbound.inverse.butterflies import (
    FROM_REVERSED,
    MAX_RADIX,
    TO_REVERSED,
    Plan,
    transform_panel,
)
from fieldbound.inverse.complex_simd import (
    LANE_COUNT,
    VECTOR_WIDTH,
    conjugate_lanes,
    create_zeros,
    load_elements,
    load_lanes,
    multiply_complex,
    scale_lanes,
    store_elements,
    store_lanes,
    transpose_tile,
)
from fieldbound.models.compiled import compile_kernel, inline_kernel
from fieldbound.models.simd import FLOAT_BYTES, Lowering, prefetch_element


@inline_kernel
def _allocate_vectors(panel_count: int, length: int) -> np.ndarray:
    """Return uninitialized (panels, length) split vectors that start on a cache line."""
    size = panel_count * length * VECTOR_WIDTH
    floats = np.empty(size + VECTOR_WIDTH, np.float32)
    start = -np.intp(floats.ctypes.data // FLOAT_BYTES) % VECTOR_WIDTH
    return floats[start : start + size].reshape(panel_count, length, VECTOR_WIDTH)


@intrinsic
def _borrow_arrays(_: Any, arrays: Any) -> Lowering:
    """Return an array, or nested tuples of arrays, without reference counts.

    Counting costs a tenth of a panel's time. The kernel's Python caller keeps the arrays alive.
    """

    def drop_owners(context: Any, builder: Any, value_type: Any, value: Any) -> Any:
        if isinstance(value_type, types.Array):
            array = context.make_array(value_type)(context, builder, value)
            array.meminfo = array.meminfo.type(None)
            return array._getvalue()
        for index, item_type in enumerate(value_type):
            item = drop_owners(context, builder, item_type, builder.extract_value(value, index))
            value = builder.insert_value(value, item, index)
        return value

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return drop_owners(context, builder, arrays, values[0])

    return arrays(arrays), generate_code


@compile_kernel
def _transform_columns(
    source: np.ndarray, target: np.ndarray, work: np.ndarray, plan: Plan, is_inverse: bool
) -> None:
    """Set `target` to the transpose of the centered, orthonormal FFTs of `source`'s columns."""
    (height, width), panel, temporary, order = source.shape, work[0], work[1], plan.order
    center, scale = height // 2, np.float32(height**-0.5)
    # The last panel and the last tile overlap their neighbors, so that nothing is padded.
    for first_column in range(0, width, LANE_COUNT):
        column = min(first_column, width - LANE_COUNT)
        for row in range(height):
            index = row - center + height * (row < center)
            store_lanes(temporary, index, load_elements(source, row * width + column))
            # The CPU's own prefetcher follows neither the next panel nor the target's rows.
            prefetch_element(source, row * width + column + 2 * LANE_COUNT - 1)
            prefetch_element(target, column * height + row * LANE_COUNT)
        transform_panel(temporary, panel, plan, np.intp(TO_REVERSED))
        for position in range(height):
            # The inverse FFT is the FFT at the negative frequencies.
            row = center - order[position] if is_inverse else center + order[position]
            row += height * (row < 0) - height * (row >= height)
            store_lanes(panel, row, load_lanes(temporary, position) * scale)
        for first_row in range(0, height, LANE_COUNT):
            row = min(first_row, height - LANE_COUNT)
            transpose_tile(panel, row, temporary, 0)
            for lane in range(LANE_COUNT):
                store_elements(target, (column + lane) * height + row, load_lanes(temporary, lane))


@compile_kernel
def transform_planes(
    planes: np.ndarray,
    output: np.ndarray,
    column_plan: Plan,
    row_plan: Plan,
    is_inverse: bool,
) -> None:
    """Set `output` to the centered, orthonormal FFT of each (rows, columns) plane.

    Both lengths must be at least `LANE_COUNT`.
    """
    work = _allocate_vectors(2, max(planes.shape[1], planes.shape[2]))
    column_plan, row_plan = _borrow_arrays((column_plan, row_plan))
    transposed = np.empty((planes.shape[2], planes.shape[1]), np.complex64)
    for index in range(len(planes)):
        _transform_columns(planes[index], transposed, work, column_plan, is_inverse)
        _transform_columns(transposed, output[index], work, row_plan, is_inverse)


@inline_kernel
def _copy_panels(planes: np.ndarray, panels: np.ndarray, is_splitting: bool) -> None:
    """Copy between (sets, rows, columns) values and (sets * panels, rows) vectors padded with 0."""
    set_count, height, width = planes.shape
    panel_count, whole_count = len(panels) // set_count, width // LANE_COUNT
    for set_index in range(set_count):
        for row in range(height):
            for panel in range(whole_count):
                element = (set_index * height + row) * width + panel * LANE_COUNT
                vector = (set_index * panel_count + panel) * height + row
                if is_splitting:
                    store_lanes(panels, vector, load_elements(planes, element))
                else:
                    store_elements(planes, element, load_lanes(panels, vector))
            if is_splitting and whole_count < panel_count:
                store_lanes(
                    panels, (set_index * panel_count + whole_count) * height + row, create_zeros()
                )
            for lane in range(width % LANE_COUNT):
                index = set_index, row, whole_count * LANE_COUNT + lane
                real = set_index * panel_count + whole_count, row, lane
                imag = real[0], row, lane + LANE_COUNT
                if is_splitting:
                    panels[real], panels[imag] = planes[index].real, planes[index].imag
                else:
                    planes[index] = complex(panels[real], panels[imag])


@inline_kernel
def _filter_panel(
    panel: np.ndarray, temporary: np.ndarray, transfer: np.ndarray, start: int, plan: Plan
) -> None:
    """Replace `panel` with the conjugate of its filtered values, for `transfer` from `start` on."""
    transform_panel(panel, temporary, plan, np.intp(TO_REVERSED))
    for row in range(len(plan.order)):
        # The inverse FFT is the conjugate of the conjugate's FFT.
        product = scale_lanes(load_lanes(panel, row), transfer, start + row)
        store_lanes(panel, row, conjugate_lanes(product))
    transform_panel(panel, temporary, plan, np.intp(FROM_REVERSED))


@inline_kernel
def _weight_panel(
    panel: np.ndarray, image: np.ndarray, maps: np.ndarray, index: int, length: int
) -> None:
    """Set `panel` to panel `index` of the sum of `maps * image`, padded to `length`."""
    set_count, panel_count, height, _ = maps.shape
    for set_index in range(set_count):
        start = (set_index * panel_count + index) * height
        for row in range(height):
            term = multiply_complex(load_lanes(image, start + row), load_lanes(maps, start + row))
            store_lanes(panel, row, load_lanes(panel, row) + term if set_index else term)
    for row in range(height, length):
        store_lanes(panel, row, create_zeros())


@inline_kernel
def _accumulate_panel(
    output: np.ndarray, panel: np.ndarray, maps: np.ndarray, index: int, is_first: bool
) -> None:
    """Add the conjugate of `maps * panel` to panel `index` of each set, or to 0 if `is_first`."""
    set_count, panel_count, height, _ = maps.shape
    for set_index in range(set_count):
        start = (set_index * panel_count + index) * height
        for row in range(height):
            product = multiply_complex(load_lanes(panel, row), load_lanes(maps, start + row))
            term = conjugate_lanes(product)
            total = term if is_first else load_lanes(output, start + row) + term
            store_lanes(output, start + row, total)


@compile_kernel
def filter_plane(
    image: np.ndarray,
    maps: np.ndarray,
    transfer: np.ndarray,
    output: np.ndarray,
    column_plan: Plan,
    row_plan: Plan,
) -> None:
    """Set `output` to the sum over the coils of conj(maps) * filter(maps * image).

    The filter pads with zeros to the plans' lengths, and its inverse FFT is not normalized.

    Args:
        image: Complex (sets, rows, columns).
        maps: (coils, sets, panels, rows) split vectors.
        transfer: Real (1 or coils, panels, frequencies, lanes), in the plans' `order`. With a
            `row_plan` of length 1, which filters only along the columns, it has one panel.
            Otherwise it is transposed.
        output: Of the shape of `image`.
        column_plan: The FFT along each column.
        row_plan: The FFT along each row.
    """
    maps, transfer, column_plan, row_plan = _borrow_arrays((maps, transfer, column_plan, row_plan))
    (_, set_count, panel_count, height, _), tile_count = maps.shape, transfer.shape[1]
    column_length, row_length = len(column_plan.order), len(row_plan.order)
    # The odd pitch keeps the tiles in different sets of the cache.
    pitch = max(panel_count * LANE_COUNT, row_length) | 1
    spectrum = _allocate_vectors(tile_count, pitch)
    source = _allocate_vectors(set_count * panel_count, height)
    total = _allocate_vectors(set_count * panel_count, height)
    work = _allocate_vectors(2, max(column_length + LANE_COUNT, MAX_RADIX))
    panel, temporary = work[0], work[1]
    for row in range(column_length, column_length + LANE_COUNT):
        store_lanes(panel, row, create_zeros())
    _copy_panels(image, source, True)
    if row_length == 1:
        for index in range(panel_count):
            for coil in range(len(maps)):
                _weight_panel(panel, source, maps[coil], index, column_length)
                start = coil % len(transfer) * column_length
                _filter_panel(panel, temporary, transfer, start, column_plan)
                _accumulate_panel(total, panel, maps[coil], index, coil == 0)
    for coil in range(len(maps) if row_length > 1 else 0):
        coil_maps = maps[coil]
        for index in range(panel_count):
            _weight_panel(panel, source, coil_maps, index, column_length)
            transform_panel(panel, temporary, column_plan, np.intp(TO_REVERSED))
            for tile in range(tile_count):
                transpose_tile(
                    panel, tile * LANE_COUNT, spectrum, tile * pitch + index * LANE_COUNT
                )
        for tile in range(tile_count):
            for column in range(panel_count * LANE_COUNT, row_length):
                store_lanes(spectrum, tile * pitch + column, create_zeros())
            start = (coil % len(transfer) * tile_count + tile) * row_length
            _filter_panel(spectrum[tile], temporary, transfer, start, row_plan)
        for index in range(panel_count):
            for tile in range(tile_count):
                transpose_tile(
                    spectrum, tile * pitch + index * LANE_COUNT, panel, tile * LANE_COUNT
                )
            transform_panel(panel, temporary, column_plan, np.intp(FROM_REVERSED))
            _accumulate_panel(total, panel, coil_maps, index, coil == 0)
    _copy_panels(output, total, False)
