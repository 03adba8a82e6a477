"""Short vectors as values inside kernels.

A `Vector` is an LLVM vector, by default 64 bytes long. LLVM maps it onto whatever registers the
CPU has, so a kernel written with it is vectorised everywhere and sums in the same order
everywhere. Arithmetic, comparison and bitwise operators work lane by lane; a scalar operand takes
the vector's type. The functions here exist only in compiled code.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Lanes = Any  # a Vector, as the kernels' annotations name it

VECTOR_BYTES = 64
DOUBLES = VECTOR_BYTES // 8
SINGLES = VECTOR_BYTES // 4
MASK_WORDS = 2

_INT32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int | None = None) -> None:
        self.dtype = dtype
        self.lanes = lanes or VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {self.lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


class _Emitter:
    """Writes the LLVM instructions of one operation."""

    def __init__(self, context: Any, builder: Any, signature: Any) -> None:
        self.context, self.builder = context, builder
        self.types, self.result = signature.args, signature.return_type

    def llvm(self, numba_type: Any) -> Any:
        return self.context.get_value_type(numba_type)

    def broadcast(self, value: Any, given: Any, vector: Vector) -> Any:
        if isinstance(given, Vector):
            return value
        value = self.context.cast(self.builder, value, given, vector.dtype)
        empty = ir.Constant(self.llvm(vector), ir.Undefined)
        first = self.builder.insert_element(empty, value, _INT32(0))
        return self.builder.shuffle_vector(first, empty, ir.VectorType(_INT32, vector.lanes)(None))

    def call(self, name: str, vector: Vector, result: Any, *values: Any) -> Any:
        kind = "f" if isinstance(vector.dtype, types.Float) else "i"
        function = cgutils.get_or_insert_function(
            self.builder.module,
            ir.FunctionType(self.llvm(result), [value.type for value in values]),
            f"llvm.{name}.v{vector.lanes}{kind}{vector.dtype.bitwidth}",
        )
        return self.builder.call(function, values)

    def address(self, array: Any, index: Any, vector: Vector) -> Any:
        """A pointer to the lanes that start at `array[index]`, the first two arguments."""
        context, builder, (array_type, index_type) = self.context, self.builder, self.types[:2]
        if isinstance(index_type, types.BaseTuple):
            given = zip(cgutils.unpack_tuple(builder, index), index_type, strict=True)
        else:
            given = zip([index], [index_type], strict=True)
        indices = [context.cast(builder, value, kind, types.intp) for value, kind in given]
        struct = context.make_array(array_type)(context, builder, array)
        check = bool(context.enable_boundscheck)
        if check:
            last = builder.add(indices[-1], indices[-1].type(vector.lanes - 1))
            cgutils.do_boundscheck(
                context, builder, last, cgutils.unpack_tuple(builder, struct.shape)[-1]
            )
        first = cgutils.get_item_pointer(
            context, builder, array_type, struct, indices, boundscheck=check
        )
        return builder.bitcast(first, self.llvm(vector).as_pointer())


def _codegen(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, values: emit(
        _Emitter(context, builder, signature), *values
    )


def _shared_vector(*operands: Any) -> Vector | None:
    vectors = {operand for operand in operands if isinstance(operand, Vector)}
    return vectors.pop() if len(vectors) == 1 else None


def _define(functions: list[Any], emit: Callable[..., Any], compares: bool = False) -> None:
    """Give vectors a binary operator, written by `emit(builder, is_float, left, right)`."""

    def result_type(left: Any, right: Any) -> Vector | None:
        vector = _shared_vector(left, right)
        return Vector(types.boolean, vector.lanes) if vector and compares else vector

    def lower(e: _Emitter, *values: Any) -> Any:
        vector = _shared_vector(*e.types)
        assert vector is not None
        operands = [e.broadcast(*pair, vector) for pair in zip(values, e.types, strict=True)]
        return emit(e.builder, isinstance(vector.dtype, types.Float), *operands)

    for function in functions:
        type_callable(function)(lambda context: result_type)
        for operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
            lower_builtin(function, *operands)(_codegen(lower))


def _arithmetic(name: str, on_floats: str, on_integers: str) -> None:
    _define(
        [getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")],
        lambda b, is_float, x, y: getattr(b, on_floats if is_float else on_integers)(x, y),
    )


def _comparison(name: str, symbol: str) -> None:
    _define(
        [getattr(operator, name)],
        lambda b, is_float, x, y: (b.fcmp_ordered if is_float else b.icmp_unsigned)(symbol, x, y),
        compares=True,
    )


_arithmetic("add", "fadd", "add")
_arithmetic("sub", "fsub", "sub")
_arithmetic("mul", "fmul", "mul")
_arithmetic("truediv", "fdiv", "")
_arithmetic("and", "", "and_")
_arithmetic("or", "", "or_")
_arithmetic("xor", "", "xor")
_arithmetic("lshift", "", "shl")
_arithmetic("rshift", "", "lshr")
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _comparison(_name, _symbol)


def _load(array: Any, lanes: int | None) -> tuple[Vector, Callable[..., Any]]:
    assert array.layout == "C"
    vector = Vector(array.dtype, lanes)
    return vector, _codegen(
        lambda e, array, index, *_: e.builder.load(e.address(array, index, vector), align=1)
    )


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The vector that starts at `array[index]`, along the last axis."""
    vector, codegen = _load(array, None)
    return vector(array, index), codegen


@intrinsic
def load_beside(_: Any, array: Any, index: Any, model: Any) -> Any:
    """Like `load`, with as many lanes as the vector `model`."""
    vector, codegen = _load(array, model.lanes)
    return vector(array, index, model), codegen


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    assert array.layout == "C" and array.mutable and array.dtype == vector.dtype

    def emit(e: _Emitter, array: Any, index: Any, value: Any) -> None:
        e.builder.store(value, e.address(array, index, vector), align=1)

    return types.void(array, index, vector), _codegen(emit)


@intrinsic
def gather(_: Any, table: Any, indices: Any, first: Any) -> Any:
    """The vector `table[indices[first]], table[indices[first + 1]], ...`."""
    vector = Vector(table.dtype)

    def emit(e: _Emitter, table_value: Any, indices_value: Any, start: Any) -> Any:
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
            value = item(table, table_value, e.builder.zext(index, start.type))
            result = e.builder.insert_element(result, value, _INT32(k))
        return result

    return vector(table, indices, types.intp), _codegen(emit)


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """`value` in every lane."""
    vector = Vector(value)
    return vector(value), _codegen(lambda e, x: e.broadcast(x, value, vector))


@intrinsic
def lane_numbers(_: Any, dtype: Any) -> Any:
    """The vector 0, 1, 2, ..."""
    vector = Vector(dtype.instance_type)
    return vector(dtype), _codegen(lambda e, _: e.llvm(vector)(list(range(vector.lanes))))


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    vector = _shared_vector(chosen, otherwise)
    assert vector is not None

    def emit(e: _Emitter, condition: Any, x: Any, y: Any) -> Any:
        return e.builder.select(
            condition, e.broadcast(x, chosen, vector), e.broadcast(y, otherwise, vector)
        )

    return vector(mask, chosen, otherwise), _codegen(emit)


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """The same numbers in another type. Integers are taken as unsigned unless typed as signed."""
    source, target = vector.dtype, dtype.instance_type
    result = Vector(target, vector.lanes)
    if source == target:
        return result(vector, dtype), _codegen(_bitcast)
    wider = target.bitwidth > getattr(source, "bitwidth", 1)
    if isinstance(source, types.Float):
        instruction = "fpext" if wider else "fptrunc"
    elif isinstance(target, types.Float):
        instruction = "sitofp" if getattr(source, "signed", False) else "uitofp"
    else:
        instruction = "zext" if wider else "trunc"
    return result(vector, dtype), _codegen(
        lambda e, x, _: getattr(e.builder, instruction)(x, e.llvm(result))
    )


def _bitcast(e: _Emitter, value: Any, *_: Any) -> Any:
    return e.builder.bitcast(value, e.llvm(e.result))


@intrinsic
def view(_: Any, vector: Any, dtype: Any) -> Any:
    """The same bits as another type of the same width."""
    return Vector(dtype.instance_type, vector.lanes)(vector, dtype), _codegen(_bitcast)


@intrinsic
def load_words(_: Any, array: Any, index: Any) -> Any:
    """Like `load`, with `MASK_WORDS` lanes."""
    vector, codegen = _load(array, MASK_WORDS)
    return vector(array, index), codegen


@intrinsic
def from_bits(_: Any, words: Any) -> Any:
    """A mask with a lane for each bit of a vector of words."""
    return Vector(types.boolean, 64 * words.lanes)(words), _codegen(_bitcast)


@intrinsic
def any_lane(_: Any, mask: Any) -> Any:
    bits = ir.IntType(mask.lanes)
    return types.boolean(mask), _codegen(
        lambda e, x: e.builder.icmp_unsigned("!=", e.builder.bitcast(x, bits), bits(0))
    )


@intrinsic
def to_bits(_: Any, mask: Any) -> Any:
    """A word with a bit set for each true lane."""
    return types.uint64(mask), _codegen(
        lambda e, x: e.builder.zext(e.builder.bitcast(x, ir.IntType(mask.lanes)), ir.IntType(64))
    )


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The position of the lowest set bit of a word."""
    return types.int64(types.uint64), _codegen(lambda e, x: e.builder.cttz(x, cgutils.false_bit))


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, added pairwise."""

    def emit(e: _Emitter, value: Any) -> Any:
        while (half := value.type.count // 2) > 0:
            low, high = (
                e.builder.shuffle_vector(
                    value, value, ir.VectorType(_INT32, half)(list(range(first, first + half)))
                )
                for first in (0, half)
            )
            value = e.builder.fadd(low, high)
        return e.builder.extract_element(value, _INT32(0))

    return vector.dtype(vector), _codegen(emit)


def _reduction(name: str) -> Any:
    def typer(_: Any, vector: Any) -> Any:
        return vector.dtype(vector), _codegen(
            lambda e, x: e.call(f"vector.reduce.{name}", vector, vector.dtype, x)
        )

    typer.__name__ = name
    return intrinsic(typer)


smallest = _reduction("fmin")
largest = _reduction("fmax")


def _lanewise(name: str) -> Any:
    def typer(_: Any, vector: Any) -> Any:
        return vector(vector), _codegen(lambda e, x: e.call(name, vector, vector, x))

    typer.__name__ = name
    return intrinsic(typer)


sqrt = _lanewise("sqrt")
absolute = _lanewise("fabs")
popcount = _lanewise("ctpop")


@intrinsic
def add_saturating(_: Any, left: Any, right: Any) -> Any:
    """An unsigned sum that stops at the type's largest value."""
    return left(left, right), _codegen(
        lambda e, x, y: e.call("uadd.sat", left, left, x, e.broadcast(y, right, left))
    )
