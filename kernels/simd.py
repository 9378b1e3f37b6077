"""Explicit vectors for numba, so that a kernel can keep a tile of sums in registers.

These are LLVM's portable vectors: one source compiles to AVX2, AVX-512 or NEON. Indices count
elements from the start of a C-contiguous array, whatever its shape, and are not checked.
"""

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import llvmlite.binding
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from codebooklearn.core.sparse import SparseRows

LANES = 32 if llvmlite.binding.get_host_cpu_features().get("avx512f") else 16
"""Floats in two registers. A tile of six such vectors keeps both multipliers busy."""

_INT32 = ir.IntType(32)


def compiled[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Compile on first use and keep the result on disk if possible. Sums may be reordered."""
    options = {"fastmath": {"contract", "reassoc", "nsz", "arcp"}, "error_model": "numpy"}
    kernel = numba.njit(function, nogil=True, **options)
    with suppress(RuntimeError):  # numba finds no writable folder, so each process compiles afresh
        kernel.enable_caching()
    return cast(Callable[..., Result], kernel)


def inlined[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """For small helpers of hot loops, where a call would cost as much as the work."""
    return cast(Callable[..., Result], numba.njit(function, inline="always"))


def arrays_of(rows: SparseRows) -> tuple[Any, Any, Any]:
    """Offsets, columns and values for numba. Unsigned columns spare its test for negative ones."""
    return rows.offsets.numpy(), rows.columns.numpy().view("uint32"), rows.values.numpy()


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"Vector({element}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _instruction(typer: Callable[..., Any]) -> Any:
    return intrinsic(prefer_literal=True)(typer)


def _address(context: Any, builder: Any, array: Any, values: Any, lanes: int) -> Any:
    data = context.make_array(array)(context, builder, values[0]).data
    vector = ir.VectorType(context.get_data_type(array.dtype), lanes)
    return builder.bitcast(builder.gep(data, [values[1]]), vector.as_pointer())


def _call(builder: Any, name: str, result: Any, arguments: list[Any], **options: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, arguments, **options)


def _in_every_lane(builder: Any, value: Any, vector: Any) -> Any:
    first = builder.insert_element(vector(None), value, _INT32(0))
    return builder.shuffle_vector(first, vector(None), ir.VectorType(_INT32, vector.count)(None))


def _sums_of_pairs(builder: Any, vector: Any) -> Any:
    lanes = ir.VectorType(_INT32, vector.type.count // 2)
    even, odd = (lanes(list(range(first, vector.type.count, 2))) for first in (0, 1))
    return builder.add(*(builder.shuffle_vector(vector, vector, half) for half in (even, odd)))


@_instruction
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`lanes` consecutive elements; bytes are widened to int16."""
    result = Vector(types.int16 if array.dtype == types.uint8 else array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        loaded = builder.load(_address(context, builder, array, values, result.lanes), align=1)
        return (
            builder.zext(loaded, context.get_value_type(result))
            if array.dtype == types.uint8
            else loaded
        )

    return result(array, types.intp, lanes), emit


@_instruction
def squares(_: Any, vector: Any) -> Any:
    """Each lane squared. Integer squares are added in pairs, as int32: one instruction on x86."""
    is_integer = vector.element == types.int16
    result = Vector(types.int32, vector.lanes // 2) if is_integer else vector

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if not is_integer:
            return builder.fmul(values[0], values[0], flags=["contract"])
        wide = builder.sext(values[0], ir.VectorType(_INT32, vector.lanes))
        return _sums_of_pairs(builder, builder.mul(wide, wide))

    return result(vector), emit


@_instruction
def pair_products(_: Any, pair: Any, pairs: Any) -> Any:
    """Each int32 holds two int16. The dot product of `pair` with each lane: one x86 instruction."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        halves, wide = (ir.VectorType(ir.IntType(bits), 2 * pairs.lanes) for bits in (16, 32))
        factors = (_in_every_lane(builder, values[0], values[1].type), values[1])
        products = builder.mul(
            *(builder.sext(builder.bitcast(each, halves), wide) for each in factors)
        )
        return _sums_of_pairs(builder, products)

    return pairs(types.int32, pairs), emit


@_instruction
def as_floats(_: Any, vector: Any) -> Any:
    result = Vector(types.float32, vector.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.sitofp(values[0], context.get_value_type(result))

    return result(vector), emit


@_instruction
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, values, vector.lanes), align=1)

    return types.void(array, types.intp, vector), emit


@_instruction
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for the two cache lines from this element on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, values, 1), cgutils.voidptr_t)
        for_reading_soon = [_INT32(0), _INT32(3), _INT32(1)]
        for line in (address, builder.gep(address, [_INT32(64)])):
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), [line, *for_reading_soon])

    return types.void(array, types.intp), emit


@_instruction
def splat(_: Any, value: Any, lanes: Any) -> Any:
    """A float32 vector with `value` in every lane."""
    result = Vector(types.float32, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _in_every_lane(builder, values[0], context.get_value_type(result))

    return result(types.float32, lanes), emit


@_instruction
def minimum(_: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *values), *values)

    return left(left, right), emit


@_instruction
def maximum(_: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values), *values)

    return left(left, right), emit


@_instruction
def at_most(_: Any, left: Any, right: Any) -> Any:
    """A bit for each of up to 64 lanes, set where `left <= right`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<=", *values), ir.IntType(left.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(left, right), emit


@_instruction
def lowest_bit(_: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@_instruction
def count_bits(_: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ctpop(values[0])

    return types.int64(types.int64), emit


@_instruction
def differing_bits(_: Any, left: Any, right: Any) -> Any:
    """The Hamming distance of two vectors of int64."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(builder.xor(*values), ir.IntType(64 * left.lanes))
        return builder.trunc(builder.ctpop(bits), ir.IntType(64))

    return types.int64(left, right), emit


@_instruction
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        element = context.get_value_type(vector.element)
        if vector.element == types.int32:
            return _call(builder, f"llvm.vector.reduce.add.v{vector.lanes}i32", element, [*values])
        name = f"llvm.vector.reduce.fadd.v{vector.lanes}f32"
        return _call(builder, name, element, [element(-0.0), *values], fastmath=["reassoc"])

    return vector.element(vector), emit


def _define(operation: Any, name: str) -> None:
    @_instruction
    def instruction(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            if isinstance(left.element, types.Integer):
                return getattr(builder, name)(*values)
            return getattr(builder, "f" + name)(*values, flags=["contract"])

        return left(left, right), emit

    def implementation(left: Any, right: Any) -> Any:
        if isinstance(left, Vector) and left == right:
            return lambda left, right: instruction(left, right)
        return None

    overload(operation, strict=False)(implementation)


_define(operator.add, "add")
_define(operator.iadd, "add")
_define(operator.sub, "sub")
_define(operator.mul, "mul")
