"""Complex arithmetic on `models.simd`'s vectors, whose real parts precede their imaginary parts.

In this split format, a complex product needs no shuffle. Arrays of split vectors are C-contiguous
float32, and indices are not checked.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fieldbound.models.simd import (
    FLAGS,
    INT32,
    Lowering,
    Vector,
    broadcast_scalar,
    get_data,
    load_floats,
    store_floats,
)

#: The numbers of complex and of real values in a vector.
LANE_COUNT, VECTOR_WIDTH = 8, 16
_VECTOR, _PART_TYPE = Vector(VECTOR_WIDTH), Vector(LANE_COUNT).llvm_type
#: The shuffle that interleaves the first two of each four floats of two vectors.
_INTERLEAVED = (0, 8, 1, 9, 4, 12, 5, 13)


def _shuffle_floats(builder: Any, first: Any, second: Any, indices: Iterable[int]) -> Any:
    sources = list(indices)
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(sources))(sources))


@dataclass(frozen=True)
class ComplexValue:
    """Two LLVM values of `LANE_COUNT` floats. Each operation emits instructions with `builder`."""

    builder: Any
    real: Any
    imag: Any

    @classmethod
    def from_vector(cls, builder: Any, vector: Any, step: int = 1) -> "ComplexValue":
        """Return the parts of a split vector, or with a `step` of 2 of an interleaved one."""
        starts = 0, LANE_COUNT if step == 1 else 1
        indices = (range(start, start + step * LANE_COUNT, step) for start in starts)
        return cls(builder, *(_shuffle_floats(builder, vector, vector, i) for i in indices))

    @classmethod
    def from_scalars(cls, builder: Any, real: Any, imag: Any) -> "ComplexValue":
        """Return the same LLVM floats in every lane."""
        return cls(builder, *(broadcast_scalar(builder, p, LANE_COUNT) for p in (real, imag)))

    def to_vector(self) -> Any:
        """Return the split vector."""
        return _shuffle_floats(self.builder, self.real, self.imag, range(VECTOR_WIDTH))

    def __add__(self, other: "ComplexValue") -> "ComplexValue":
        pairs = (self.real, other.real), (self.imag, other.imag)
        return ComplexValue(self.builder, *(self.builder.fadd(*p, flags=FLAGS) for p in pairs))

    def __sub__(self, other: "ComplexValue") -> "ComplexValue":
        pairs = (self.real, other.real), (self.imag, other.imag)
        return ComplexValue(self.builder, *(self.builder.fsub(*p, flags=FLAGS) for p in pairs))

    def __mul__(self, other: "ComplexValue") -> "ComplexValue":
        return self.scale_parts(other.real) + self.scale_parts(other.imag).multiply_by_i()

    def scale_parts(self, factors: Any) -> "ComplexValue":
        """Return the product with a Python float, or with an LLVM value of one float a lane."""
        factors = _PART_TYPE([factors] * LANE_COUNT) if isinstance(factors, float) else factors
        parts = (self.builder.fmul(p, factors, flags=FLAGS) for p in (self.real, self.imag))
        return ComplexValue(self.builder, *parts)

    def multiply_by_i(self) -> "ComplexValue":
        """Return the product with the imaginary unit."""
        return ComplexValue(self.builder, self.builder.fneg(self.imag), self.real)

    def conjugate(self) -> "ComplexValue":
        """Return the complex conjugate."""
        return ComplexValue(self.builder, self.real, self.builder.fneg(self.imag))


def load_value(builder: Any, floats: Any, index: Any) -> ComplexValue:
    """Return the split vector that lies `index` vectors after the pointer `floats`."""
    pointer = builder.gep(floats, [builder.mul(index, index.type(VECTOR_WIDTH))])
    return ComplexValue.from_vector(builder, load_floats(builder, pointer, _VECTOR.llvm_type))


def store_value(floats: Any, index: Any, value: ComplexValue) -> None:
    """Write `value` where `load_value` reads it."""
    builder = value.builder
    pointer = builder.gep(floats, [builder.mul(index, index.type(VECTOR_WIDTH))])
    store_floats(builder, pointer, value.to_vector())


def _define_operation(operation: Any, operand_count: int) -> Any:
    """Return the intrinsic for a method of `ComplexValue`, with 1 or 2 split vectors."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return operation(*(ComplexValue.from_vector(builder, v) for v in values)).to_vector()

    def apply_unary(_: Any, vector: Any) -> Lowering:
        return _VECTOR(_VECTOR), generate_code

    def apply_binary(_: Any, first: Any, second: Any) -> Lowering:
        return _VECTOR(_VECTOR, _VECTOR), generate_code

    return intrinsic(apply_unary if operand_count == 1 else apply_binary)


multiply_complex = _define_operation(ComplexValue.__mul__, 2)
multiply_by_i = _define_operation(ComplexValue.multiply_by_i, 1)
conjugate_lanes = _define_operation(ComplexValue.conjugate, 1)


@intrinsic
def create_zeros(_: Any) -> Lowering:
    """Return a vector of zeros."""
    return _VECTOR(), lambda *_: _VECTOR.llvm_type(None)


@intrinsic
def broadcast_complex(_: Any, scalar: Any) -> Lowering:
    """Return the split vector with the complex64 `scalar` in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        parts = (builder.extract_value(values[0], part) for part in (0, 1))
        return ComplexValue.from_scalars(builder, *parts).to_vector()

    return _VECTOR(types.complex64), generate_code


@intrinsic
def load_lanes(_: Any, array: Any, index: Any) -> Lowering:
    """Return the split vector of `array` at an `index` that counts vectors."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats = get_data(context, builder, array, values[0])
        return load_value(builder, floats, values[1]).to_vector()

    return _VECTOR(array, types.intp), generate_code


@intrinsic
def store_lanes(_: Any, array: Any, index: Any, vector: Any) -> Lowering:
    """Write the split `vector` to `array`, at an `index` that counts vectors."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        floats = get_data(context, builder, array, values[0])
        store_value(floats, values[1], ComplexValue.from_vector(builder, values[2]))

    return types.void(array, types.intp, _VECTOR), generate_code


@intrinsic
def scale_lanes(_: Any, vector: Any, gains: Any, index: Any) -> Lowering:
    """Return `vector` times row `index` of the real (..., `LANE_COUNT`) array `gains`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        offset = builder.mul(values[2], values[2].type(LANE_COUNT))
        pointer = builder.gep(get_data(context, builder, gains, values[1]), [offset])
        factors = load_floats(builder, pointer, _PART_TYPE)
        return ComplexValue.from_vector(builder, values[0]).scale_parts(factors).to_vector()

    return _VECTOR(_VECTOR, gains, types.intp), generate_code


@intrinsic
def load_elements(_: Any, array: Any, index: Any) -> Lowering:
    """Return the split vector of a complex64 `array`'s elements from `index` on."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.gep(get_data(context, builder, array, values[0]), [values[1]])
        return ComplexValue.from_vector(
            builder, load_floats(builder, pointer, _VECTOR.llvm_type), 2
        ).to_vector()

    return _VECTOR(array, types.intp), generate_code


@intrinsic
def store_elements(_: Any, array: Any, index: Any, vector: Any) -> Lowering:
    """Write the split `vector` to a complex64 `array`'s elements from `index` on."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = builder.gep(get_data(context, builder, array, values[0]), [values[1]])
        indices = (index // 2 + index % 2 * LANE_COUNT for index in range(VECTOR_WIDTH))
        store_floats(builder, pointer, _shuffle_floats(builder, values[2], values[2], indices))

    return types.void(array, types.intp, _VECTOR), generate_code


@intrinsic
def transpose_tile(_: Any, source: Any, source_index: Any, target: Any, index: Any) -> Lowering:
    """Write the transpose of `LANE_COUNT` split vectors of `source` to `target` at `index`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        quarter_type = Vector(4).llvm_type

        def get_address(argument: int, offset: int) -> Any:
            floats = get_data(context, builder, signature.args[argument], values[argument])
            start = builder.mul(values[argument + 1], values[1].type(VECTOR_WIDTH))
            return builder.gep(floats, [builder.add(start, start.type(offset))])

        # Loads exchange the four 4 x 4 blocks, so that no shuffle crosses 128 bits.
        for part, column in ((p, c) for p in (0, LANE_COUNT) for c in (0, 4)):
            quarters = [
                load_floats(
                    builder, get_address(0, row * VECTOR_WIDTH + part + column), quarter_type
                )
                for row in range(LANE_COUNT)
            ]
            rows = [
                _shuffle_floats(builder, quarters[row], quarters[row + 4], range(8))
                for row in range(4)
            ]
            for _ in range(2):
                rows = [
                    _shuffle_floats(
                        builder, rows[row], rows[row + 2], (i + half for i in _INTERLEAVED)
                    )
                    for row in range(2)
                    for half in (0, 2)
                ]
            for row, vector in enumerate(rows, column):
                store_floats(builder, get_address(2, row * VECTOR_WIDTH + part), vector)

    return types.void(source, types.intp, target, types.intp), generate_code
