"""The passes of an FFT of a panel: a sequence of split vectors, with one signal in each lane.

The passes work in place, so a spectrum is in digit-reversed order. A filter never needs to sort it,
because the second direction of a `Plan` takes its input in that order.
"""

import cmath
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fieldbound.inverse.complex_simd import (
    VECTOR_WIDTH,
    ComplexValue,
    broadcast_complex,
    create_zeros,
    load_lanes,
    load_value,
    multiply_by_i,
    multiply_complex,
    store_lanes,
    store_value,
)
from fieldbound.models.compiled import compile_kernel
from fieldbound.models.simd import Lowering, get_data

#: A pass takes time in proportion to its radix, so a library's FFT is faster above this prime.
MAX_RADIX = 256
#: The radices that have straight-line code. Any other radix is a prime, and runs in loops.
UNROLLED_RADICES = (2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 16)
#: The directions of a `Plan`. Both compute the forward DFT.
TO_REVERSED, FROM_REVERSED = 0, 1


class Plan(NamedTuple):
    """The passes of a mixed-radix FFT by decimation in time, for each of the two directions.

    Attributes:
        order: The index that digit reversal puts at each position.
        passes: (directions, passes, 2). The radix, and the stride between a butterfly's inputs.
        starts: (directions, passes, length). The position of each butterfly's first input.
        twiddles: (directions, passes, length). The factor of each input of each butterfly.
        matrices: For each pass of `TO_REVERSED`, its DFT matrix from index 1 to past the middle.
    """

    order: np.ndarray
    passes: np.ndarray
    starts: np.ndarray
    twiddles: np.ndarray
    matrices: np.ndarray


@functools.cache
def factor_length(length: int) -> tuple[int, ...]:
    """Return the fewest radices whose product is `length`, with the least sum, largest first."""
    candidates = [
        (radix, *factor_length(length // radix))
        for radix in range(2, length)
        if length % radix == 0 and (radix in UNROLLED_RADICES or _is_prime(radix))
    ]
    if length in UNROLLED_RADICES or not candidates:
        return (length,) if length > 1 else ()
    return tuple(sorted(min(candidates, key=lambda c: (len(c), sum(c))), reverse=True))


def _is_prime(number: int) -> bool:
    return all(number % divisor for divisor in range(2, math.isqrt(number) + 1))


@functools.lru_cache
def create_plan(length: int) -> Plan | None:
    """Return the plan for `length`, or None if it has a prime factor above `MAX_RADIX`."""
    radices = factor_length(length)
    if max(radices, default=1) > MAX_RADIX:
        return None
    passes = np.zeros((2, len(radices), 2), np.int64)
    starts, angles = (np.zeros((2, len(radices), length), dtype) for dtype in (np.int64, float))
    order = np.zeros(1, np.int64)
    for index, radix in enumerate(radices):
        stride, inputs = length // (len(order) * radix), np.arange(radix)
        blocks, offsets = np.divmod(np.arange(length // radix), stride)
        rows = (TO_REVERSED, FROM_REVERSED), (index, -1 - index)
        passes[rows] = radix, stride
        starts[*rows, : len(blocks)] = blocks * radix * stride + offsets
        fractions = order[blocks] / (len(order) * radix), offsets / (stride * radix)
        angles[rows] = np.multiply.outer(fractions, inputs).reshape(2, -1)
        order = np.add.outer(order, len(order) * inputs).flatten()
    indices = np.arange(1, max(radices, default=1) // 2 + 2)
    matrices = np.outer(indices, indices) / np.reshape(radices, (-1, 1, 1))
    roots = (np.exp(-2j * math.pi * values).astype(np.complex64) for values in (angles, matrices))
    return Plan(order, passes, starts, *roots)


def _multiply_by_root(value: ComplexValue, exponent: int, length: int) -> ComplexValue:
    """Emit the product with exp(-2 pi i exponent / length)."""
    if 4 * exponent % length == 0:
        for _ in range(-4 * exponent // length % 4):
            value = value.multiply_by_i()
        return value
    root = cmath.exp(-2j * math.pi * exponent / length)
    return value.scale_parts(root.real) + value.multiply_by_i().scale_parts(root.imag)


def _emit_prime_dft(values: list[ComplexValue]) -> list[ComplexValue]:
    """Emit the DFT of a prime length, by combining mirrored inputs."""
    length, outputs = len(values), list(values)
    if length == 2:
        return [values[0] + values[1], values[0] - values[1]]
    indices = range(1, length // 2 + 1)
    sums = [values[j] + values[-j] for j in indices]
    differences = [(values[j] - values[-j]).multiply_by_i() for j in indices]
    outputs[0] = sum(sums, values[0])
    for k in indices:
        roots = [cmath.exp(-2j * math.pi * j * k / length) for j in indices]
        even = sum((v.scale_parts(r.real) for v, r in zip(sums, roots, strict=True)), values[0])
        first, *others = (v.scale_parts(r.imag) for v, r in zip(differences, roots, strict=True))
        odd = sum(others, first)
        outputs[k], outputs[-k] = even + odd, even - odd
    return outputs


def _emit_dft(
    get_input: Callable[[int], ComplexValue], indices: Sequence[int]
) -> Iterator[tuple[int, ComplexValue]]:
    """Emit the DFT of the inputs `indices`, and yield each frequency with its value.

    Coprime factors use Good-Thomas, and others Cooley-Tukey. Inputs are requested late and outputs
    yielded early, since LLVM keeps that order and would otherwise run out of registers.
    """
    length = len(indices)
    if _is_prime(length):
        yield from enumerate(_emit_prime_dft([get_input(index) for index in indices]))
        return
    outer = next(f for f in (4, *range(2, length)) if f < length and length % f == 0)
    inner = length // outer
    is_coprime = math.gcd(inner, outer) == 1
    step = inner if is_coprime else 1
    spectra = [
        dict(_emit_dft(get_input, [indices[(outer * i + step * j) % length] for i in range(inner)]))
        for j in range(outer)
    ]
    for k in range(inner):
        terms = [
            spectrum[k] if is_coprime else _multiply_by_root(spectrum[k], j * k, length)
            for j, spectrum in enumerate(spectra)
        ]
        frequencies = {f % outer if is_coprime else f // inner: f for f in range(k, length, inner)}
        for index, value in _emit_dft(terms.__getitem__, range(outer)):
            yield frequencies[index], value


def _emit_pass(
    builder: Any, floats: Any, radix: int, stride: Any, starts: Any, twiddles: Any, length: Any
) -> None:
    """Emit the loop over a pass's butterflies. `twiddles` is a pointer, or None for ones."""
    to_index = stride.type
    with cgutils.for_range(builder, builder.udiv(length, to_index(radix))) as loop:
        start = builder.load(builder.gep(starts, [loop.index]))
        first = builder.gep(floats, [builder.mul(start, to_index(VECTOR_WIDTH))])
        offsets = [builder.mul(stride, to_index(j)) for j in range(radix)]

        def load_input(j: int) -> ComplexValue:
            value = load_value(builder, first, offsets[j])
            if twiddles is None or j == 0:
                return value
            index = builder.add(builder.mul(loop.index, to_index(radix)), to_index(j))
            factor = builder.gep(twiddles, [index])
            parts = (builder.load(cgutils.gep_inbounds(builder, factor, 0, p)) for p in (0, 1))
            return value * ComplexValue.from_scalars(builder, *parts)

        for frequency, value in _emit_dft(load_input, range(radix)):
            store_value(first, offsets[frequency], value)


@intrinsic
def _apply_unrolled_pass(
    _: Any, panel: Any, radix: Any, stride: Any, starts: Any, twiddles: Any, is_first: Any
) -> Lowering:
    """Apply a pass if `radix` is one of `UNROLLED_RADICES`. The first has no twiddle factors."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        floats, positions, factors = (
            get_data(context, builder, signature.args[index], values[index]) for index in (0, 3, 4)
        )
        length = context.make_array(starts)(context, builder, values[3]).nitems
        for candidate in UNROLLED_RADICES:
            is_selected = builder.icmp_signed("==", values[1], values[1].type(candidate))
            with builder.if_then(is_selected), builder.if_else(values[5]) as branches:
                for branch, pointer in zip(branches, (None, factors), strict=True):
                    with branch:
                        _emit_pass(
                            builder, floats, candidate, values[2], positions, pointer, length
                        )

    return types.void(panel, types.intp, types.intp, starts, twiddles, types.boolean), generate_code


@compile_kernel
def transform_panel(panel: np.ndarray, temporary: np.ndarray, plan: Plan, direction: int) -> None:
    """Replace the first vectors of `panel` with their FFT. `temporary` has `MAX_RADIX` vectors."""
    pass_count = plan.passes.shape[1]
    for index in range(pass_count):
        radix, stride = plan.passes[direction, index, 0], plan.passes[direction, index, 1]
        starts, twiddles = plan.starts[direction, index], plan.twiddles[direction, index]
        if radix in UNROLLED_RADICES:
            _apply_unrolled_pass(panel, radix, stride, starts, twiddles, index == 0)
            continue
        matrix = plan.matrices[index if direction == TO_REVERSED else pass_count - 1 - index]
        half = np.uint64(radix // 2)
        for butterfly in range(len(starts) // radix):
            start, offset = starts[butterfly], butterfly * radix
            total = first = load_lanes(panel, start)
            for j in range(1, radix // 2 + 1):
                a = load_lanes(panel, start + j * stride)
                b = load_lanes(panel, start + (radix - j) * stride)
                if index:
                    a = multiply_complex(a, broadcast_complex(twiddles[np.uint64(offset + j)]))
                    b = multiply_complex(
                        b, broadcast_complex(twiddles[np.uint64(offset + radix - j)])
                    )
                store_lanes(temporary, 2 * j - 2, a + b)
                store_lanes(temporary, 2 * j - 1, multiply_by_i(a - b))
                total = total + (a + b)
            store_lanes(panel, start, total)
            # Two frequencies share each load. If `half` is odd, the last pair is stored twice.
            for k in range(0, radix // 2, 2):
                even, odd, next_even, next_odd = first, create_zeros(), first, create_zeros()
                for u in range(half):
                    a, b = load_lanes(temporary, u + u), load_lanes(temporary, np.intp(u + u) + 1)
                    root, next_root = matrix[np.uint64(k), u], matrix[np.uint64(k + 1), u]
                    even, odd = even + a * root.real, odd + b * root.imag
                    next_even = next_even + a * next_root.real
                    next_odd = next_odd + b * next_root.imag
                for m, a, b in ((k + 1, even, odd), (k + 2, next_even, next_odd)):
                    store_lanes(panel, start + m * stride, a + b)
                    store_lanes(panel, start + (radix - m) * stride, a - b)
