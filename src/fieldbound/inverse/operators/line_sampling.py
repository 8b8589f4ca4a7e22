"""Vectorized resampling of a line with a triangular kernel, for compiled kernels.

Adjacent samples read from a short window of the source. Two loads and two permutations therefore
replace a gather, which most CPUs execute one element at a time.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fieldbound.models.compiled import compile_kernel
from fieldbound.models.simd import FLAGS, FLOAT, FLOAT_BYTES, INT32, Lowering, broadcast_scalar

SAMPLE_COUNT = 8
#: `accumulate_line` accesses at most this many elements beyond either end of its samples.
LINE_MARGIN = 4 * SAMPLE_COUNT
#: Positions are fixed-point numbers, of which two windows fit in 32 bits.
FRACTION_BITS = 26
_UNIT = 2**FRACTION_BITS
_FLOATS, _INDICES = (ir.VectorType(t, SAMPLE_COUNT) for t in (FLOAT, INT32))


def _permute_window(builder: Any, pointer: Any, indices: Any) -> Any:
    """Return `pointer[indices % SAMPLE_COUNT]`, in the form that LLVM turns into a permutation."""
    window = builder.load(builder.bitcast(pointer, _FLOATS.as_pointer()), align=FLOAT_BYTES)
    wrapped = builder.and_(indices, _INDICES(SAMPLE_COUNT - 1))
    permuted = _FLOATS(None)
    for lane in map(INT32, range(SAMPLE_COUNT)):
        value = builder.extract_element(window, builder.extract_element(wrapped, lane))
        permuted = builder.insert_element(permuted, value, lane)
    return permuted


@intrinsic(prefer_literal=True)
def _accumulate_samples(
    _: Any, target: Any, source: Any, offsets: Any, scalars: Any, window_count: Any
) -> Lowering:
    """Add `SAMPLE_COUNT` samples to `target`, from `window_count` vectors of `source`.

    `offsets` holds the first index in either array. `scalars` holds the first position relative to
    that index and the step, in fixed point; then the kernel's height and its fall per element.
    """
    if not isinstance(window_count, types.IntegerLiteral):
        return None

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        output, window = (
            builder.gep(
                context.make_array(signature.args[k])(context, builder, values[k]).data,
                [builder.extract_value(values[2], k)],
            )
            for k in range(2)
        )
        start, step, height, fall = (
            broadcast_scalar(builder, builder.extract_value(values[3], k), SAMPLE_COUNT)
            for k in range(4)
        )
        positions = builder.add(start, builder.mul(step, _INDICES([*range(SAMPLE_COUNT)])))
        indices = builder.ashr(positions, _INDICES(FRACTION_BITS))
        fractions = builder.sitofp(builder.and_(positions, _INDICES(_UNIT - 1)), _FLOATS)
        drop = builder.fmul(fractions, builder.fmul(fall, _FLOATS(1 / _UNIT)))
        weights = builder.fsub(height, drop), builder.fadd(builder.fsub(height, fall), drop)
        output = builder.bitcast(output, _FLOATS.as_pointer())
        total, zeros = builder.load(output, align=FLOAT_BYTES), _FLOATS(None)
        for tap, weight in enumerate(weights):
            taps = None
            for first in range(0, window_count.literal_value * SAMPLE_COUNT, SAMPLE_COUNT):
                pointer = builder.gep(window, [INT32(first + tap)])
                permuted = _permute_window(builder, pointer, indices)
                is_reached = builder.icmp_signed(">=", indices, _INDICES(first))
                taps = permuted if taps is None else builder.select(is_reached, permuted, taps)
            weight = builder.select(builder.fcmp_ordered(">", weight, zeros), weight, zeros)
            total = builder.fadd(total, builder.fmul(weight, taps, flags=FLAGS), flags=FLAGS)
        builder.store(total, output, align=FLOAT_BYTES)

    return types.void(target, source, offsets, scalars, window_count), generate_code


@compile_kernel
def accumulate_line(
    target: np.ndarray,
    start: int,
    stop: int,
    source: np.ndarray,
    position: float,
    step: float,
    height: float,
    slope: float,
) -> None:
    """Add samples of `source` at `position + k * step` to `target[start + k]`, up to `stop`.

    Both arrays are C-contiguous float32, and are indexed as if flattened. The kernel is
    `height * max(1 - slope * |distance|, 0)`, with `slope` at least 1 and `|step|` at most 2.
    """
    fixed_step, fixed_position = round(step * _UNIT), round(position * _UNIT)
    reach = min(fixed_step * (SAMPLE_COUNT - 1), 0)
    kernel = np.int32(fixed_step), np.float32(height), np.float32(height * slope)
    for index in range(start, stop, SAMPLE_COUNT):
        offset = (fixed_position + reach) >> FRACTION_BITS
        scalars = (np.int32(fixed_position - offset * _UNIT), *kernel)
        if abs(fixed_step) <= _UNIT:
            _accumulate_samples(target, source, (index, offset), scalars, 1)
        else:
            _accumulate_samples(target, source, (index, offset), scalars, 2)
        fixed_position += SAMPLE_COUNT * fixed_step
