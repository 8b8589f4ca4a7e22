"""Fixed-width float32 vectors for compiled kernels.

numba vectorizes loops, but it cannot keep a row of accumulators in registers across an outer loop.
These intrinsics expose LLVM's portable vector type, which LLVM splits into the host's registers.
Offsets count the elements of a C-contiguous float32 array, and are not bounds-checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

#: Products fuse into sums. Only `sum_vector` reorders, and always in the same way.
FLAGS = ("contract",)
FLOAT, INT32 = ir.FloatType(), ir.IntType(32)
FLOAT_BYTES = 4

#: An intrinsic's signature and code generator, or None for unsupported argument types.
Lowering = tuple[Any, Callable[..., Any]] | None


class Vector(types.Type):
    """The numba type of `width` float32 values."""

    def __init__(self, width: int) -> None:
        self.width, self.llvm_type = width, ir.VectorType(FLOAT, width)
        super().__init__(f"Vector({width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm_type)


def broadcast_scalar(builder: Any, value: Any, width: int) -> Any:
    """Return the LLVM vector of `width` copies of the LLVM scalar `value`."""
    first = builder.insert_element(ir.VectorType(value.type, width)(None), value, INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT32, width)(None))


def _is_float_array(array: Any) -> bool:
    return isinstance(array, types.Array) and (array.dtype, array.layout) == (types.float32, "C")


def get_data(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """Return the LLVM pointer to the first element of an array."""
    return context.make_array(array_type)(context, builder, array).data


def load_floats(builder: Any, pointer: Any, vector_type: Any) -> Any:
    """Emit the load of an LLVM vector from a `pointer` that is aligned only for floats."""
    address = builder.bitcast(pointer, vector_type.as_pointer())
    return builder.load(address, align=FLOAT_BYTES, typ=vector_type)


def store_floats(builder: Any, pointer: Any, vector: Any) -> None:
    """Emit the store that `load_floats` reads."""
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=FLOAT_BYTES)


def _compute_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return a pointer to the element at the array and offset that are the first two arguments."""
    return builder.gep(get_data(context, builder, signature.args[0], values[0]), [values[1]])


@intrinsic(prefer_literal=True)
def load_vector(_: Any, array: Any, offset: Any, width: Any) -> Lowering:
    """Return the `width` elements of `array` from `offset` on. `width` must be a constant."""
    if not (_is_float_array(array) and isinstance(width, types.IntegerLiteral)):
        return None
    vector = Vector(width.literal_value)

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _compute_address(context, builder, signature, values)
        return load_floats(builder, address, vector.llvm_type)

    return vector(array, types.intp, width), generate_code


@intrinsic
def store_vector(_: Any, array: Any, offset: Any, vector: Any) -> Lowering:
    """Write `vector` to `array` from `offset` on."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        store_floats(builder, _compute_address(context, builder, signature, values), values[2])

    signature = types.void(array, types.intp, vector)
    return (signature, generate_code) if _is_float_array(array) else None


@intrinsic
def prefetch_element(_: Any, array: Any, offset: Any) -> Lowering:
    """Start loading the cache line of one element of `array`, without waiting for it."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        element = _compute_address(context, builder, signature, values)
        address = builder.bitcast(element, ir.IntType(8).as_pointer())
        function_type = ir.FunctionType(ir.VoidType(), [address.type, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, INT32(0), INT32(2), INT32(1)])  # read, L2, data cache

    return types.void(array, types.intp), generate_code


@intrinsic
def sum_vector(_: Any, vector: Any) -> Lowering:
    """Return the sum of the elements of `vector`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = ir.FunctionType(FLOAT, [FLOAT, vector.llvm_type])
        name = f"llvm.vector.reduce.fadd.v{vector.width}f32"
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(function, [FLOAT(-0.0), values[0]], fastmath=("reassoc", *FLAGS))

    return types.float32(vector), generate_code


@intrinsic
def get_element(_: Any, vector: Any, index: Any) -> Lowering:
    """Return one element of `vector`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return types.float32(vector, types.intp), generate_code


@intrinsic
def clip_vector(_: Any, vector: Any) -> Lowering:
    """Return `vector` clipped to [-1, 1]."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (result,) = values
        for comparison, limit in (("<", 1.0), (">", -1.0)):
            limits = vector.llvm_type([limit] * vector.width)
            is_within = builder.fcmp_ordered(comparison, result, limits)
            result = builder.select(is_within, result, limits)
        return result

    return vector(vector), generate_code


@intrinsic
def mask_nonpositive(_: Any, vector: Any, condition: Any) -> Lowering:
    """Return `vector` with zeros where `condition` is at most 0. A NaN is not masked."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zeros = vector.llvm_type(None)
        return builder.select(builder.fcmp_ordered("<=", values[1], zeros), zeros, values[0])

    return vector(vector, vector), generate_code


def _register_operator(function: Callable[[Any, Any], Any], instruction: str) -> None:
    """Define `function` for a vector and either a vector of its width or a float32 scalar."""

    @intrinsic
    def apply_instruction(_: Any, vector: Any, operand: Any) -> Lowering:
        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            left, right = values
            if operand == types.float32:
                right = broadcast_scalar(builder, right, vector.width)
            return getattr(builder, instruction)(left, right, flags=FLAGS)

        return vector(vector, operand), generate_code

    def apply_operator(vector: Any, operand: Any) -> Any:
        return apply_instruction(vector, operand)

    @overload(function)
    def select_implementation(vector: Any, operand: Any) -> Any:
        is_supported = isinstance(vector, Vector) and operand in (vector, types.float32)
        return apply_operator if is_supported else None


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
