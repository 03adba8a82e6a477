"""Short vectors as values inside kernels.

A `Vector` is an LLVM vector, by default 64 bytes long. LLVM maps it onto whatever registers the
CPU has, so a kernel written with it is vectorised everywhere and sums in the same order
everywhere. Arithmetic, comparison and bitwise operators work lane by lane; a scalar operand takes
the vector's type. The functions here exist only in compiled code, and one that has no meaning for
its operands' types does not compile.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import intrinsic

from fastcf.kernels.runtime.vector_type import (
    INT32,
    VECTOR_BYTES,
    Emitter,
    Vector,
    codegen,
    lane_kind,
    lane_width,
    require,
    shared_vector,
)

Lanes = Any  # a Vector, as the kernels' annotations name it

DOUBLES = VECTOR_BYTES // 8
SINGLES = VECTOR_BYTES // 4
BLOCK_WORDS = 4


def _load(array: Any, lanes: int | None) -> tuple[Vector, Callable[..., Any]]:
    assert array.layout == "C"
    vector = Vector(array.dtype, lanes)
    return vector, codegen(
        lambda e, array, index, *_: e.builder.load(e.address(array, index, vector), align=1)
    )


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The vector that starts at `array[index]`, along the last axis."""
    vector, emit = _load(array, None)
    return vector(array, index), emit


@intrinsic
def load_beside(_: Any, array: Any, index: Any, model: Any) -> Any:
    """Like `load`, with as many lanes as the vector `model`."""
    vector, emit = _load(array, model.lanes)
    return vector(array, index, model), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    assert array.layout == "C" and array.mutable and array.dtype == vector.dtype

    def emit(e: Emitter, array: Any, index: Any, value: Any) -> None:
        e.builder.store(value, e.address(array, index, vector), align=1)

    return types.void(array, index, vector), codegen(emit)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring `array[index]` into the cache."""

    def emit(e: Emitter, array_value: Any, index_value: Any) -> None:
        pointer = e.address(array_value, index_value, Vector(array.dtype, 1))
        for_reading, second_level, is_data = INT32(0), INT32(2), INT32(1)
        values = e.builder.bitcast(pointer, cgutils.voidptr_t), for_reading, second_level, is_data
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        e.builder.call(
            e.builder.module.declare_intrinsic("llvm.prefetch", [values[0].type], kind), values
        )

    return types.void(array, index), codegen(emit)


@intrinsic
def gather(_: Any, table: Any, indices: Any, first: Any) -> Any:
    """The vector `table[indices[first]], table[indices[first + 1]], ...`."""
    vector = Vector(table.dtype)

    def emit(e: Emitter, table_value: Any, indices_value: Any, start: Any) -> Any:
        # Plain loads beat the gather instruction on most CPUs that have one.
        def item(array_type: Any, array: Any, position: Any) -> Any:
            struct = e.context.make_array(array_type)(e.context, e.builder, array)
            check = bool(e.context.enable_boundscheck)
            return e.builder.load(
                cgutils.get_item_pointer(
                    e.context, e.builder, array_type, struct, [position], boundscheck=check
                )
            )

        result = ir.Constant(e.llvm(vector), ir.Undefined)
        for k in range(vector.lanes):
            index = item(indices, indices_value, e.builder.add(start, start.type(k)))
            value = item(
                table, table_value, e.context.cast(e.builder, index, indices.dtype, types.intp)
            )
            result = e.builder.insert_element(result, value, INT32(k))
        return result

    return vector(table, indices, types.intp), codegen(emit)


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """`value` in every lane."""
    vector = Vector(value)
    return vector(value), codegen(lambda e, x: e.broadcast(x, value, vector))


@intrinsic
def lane_numbers(_: Any, dtype: Any) -> Any:
    """The vector 0, 1, 2, ..."""
    vector = Vector(dtype.instance_type)
    return vector(dtype), codegen(lambda e, _: e.llvm(vector)(list(range(vector.lanes))))


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    vector = shared_vector(chosen, otherwise)
    assert vector is not None and mask == Vector(types.boolean, vector.lanes)
    require("fiub", vector, chosen, otherwise)

    def emit(e: Emitter, condition: Any, x: Any, y: Any) -> Any:
        return e.builder.select(
            condition, e.broadcast(x, chosen, vector), e.broadcast(y, otherwise, vector)
        )

    return vector(mask, chosen, otherwise), codegen(emit)


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """The same numbers in another type. A narrower integer keeps the low bits."""
    source, target = vector.dtype, dtype.instance_type
    result = Vector(target, vector.lanes)
    if source == target:
        return result(vector, dtype), codegen(_bitcast)
    wider = lane_width(target) > lane_width(source)
    match lane_kind(source) + lane_kind(target):
        case "ff":
            instruction = "fpext" if wider else "fptrunc"
        case "if":
            instruction = "sitofp"
        case "uf" | "bf":
            instruction = "uitofp"
        case "ii":
            instruction = "sext" if wider else "trunc"
        case "uu":
            instruction = "zext" if wider else "trunc"
        case "ui" | "bi" | "bu" if wider:
            instruction = "zext"
        case _:
            raise TypingError(
                f"{target} cannot hold the values of {source}; `view` keeps the bits."
            )
    return result(vector, dtype), codegen(
        lambda e, x, _: getattr(e.builder, instruction)(x, e.llvm(result))
    )


def _bitcast(e: Emitter, value: Any, *_: Any) -> Any:
    return e.builder.bitcast(value, e.llvm(e.result))


@intrinsic
def view(_: Any, vector: Any, dtype: Any) -> Any:
    """The same bits as another type of the same width."""
    if lane_width(vector.dtype) != lane_width(dtype.instance_type):
        raise TypingError(f"{vector.dtype} and {dtype.instance_type} differ in width.")
    return Vector(dtype.instance_type, vector.lanes)(vector, dtype), codegen(_bitcast)


@intrinsic
def load_words(_: Any, array: Any, index: Any) -> Any:
    """Like `load`, with `BLOCK_WORDS` lanes."""
    vector, emit = _load(array, BLOCK_WORDS)
    return vector(array, index), emit


@intrinsic
def any_lane(_: Any, mask: Any) -> Any:
    bits = ir.IntType(mask.lanes)
    return types.boolean(mask), codegen(
        lambda e, x: e.builder.icmp_unsigned("!=", e.builder.bitcast(x, bits), bits(0))
    )


@intrinsic
def to_bits(_: Any, mask: Any) -> Any:
    """A word with a bit set for each true lane."""
    return types.uint64(mask), codegen(
        lambda e, x: e.builder.zext(e.builder.bitcast(x, ir.IntType(mask.lanes)), ir.IntType(64))
    )


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The position of the lowest set bit of a word."""
    return types.int64(types.uint64), codegen(lambda e, x: e.builder.cttz(x, cgutils.false_bit))


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, added pairwise."""
    require("f", vector)

    def emit(e: Emitter, value: Any) -> Any:
        while (half := value.type.count // 2) > 0:
            low, high = (
                e.builder.shuffle_vector(
                    value, value, ir.VectorType(INT32, half)(list(range(first, first + half)))
                )
                for first in (0, half)
            )
            value = e.builder.fadd(low, high)
        return e.builder.extract_element(value, INT32(0))

    return vector.dtype(vector), codegen(emit)


def _reduction(name: str) -> Any:
    def typer(_: Any, vector: Any) -> Any:
        require("f", vector)
        return vector.dtype(vector), codegen(
            lambda e, x: e.call(f"vector.reduce.{name}", vector, vector.dtype, x)
        )

    typer.__name__ = name
    return intrinsic(typer)


smallest = _reduction("fmin")
largest = _reduction("fmax")


def _lanewise(name: str, kinds: str) -> Any:
    def typer(_: Any, vector: Any) -> Any:
        require(kinds, vector)
        return vector(vector), codegen(lambda e, x: e.call(name, vector, vector, x))

    typer.__name__ = name
    return intrinsic(typer)


sqrt = _lanewise("sqrt", "f")
absolute = _lanewise("fabs", "f")
popcount = _lanewise("ctpop", "iu")
