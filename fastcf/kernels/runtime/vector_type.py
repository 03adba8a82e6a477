"""Teaches Numba the `Vector` type and its operators. Kernels use them through `simd`."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import lower_builtin, models, register_model, type_callable
from numba.np.numpy_support import as_dtype

VECTOR_BYTES = 64

INT32 = ir.IntType(32)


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


class Emitter:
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
        first = self.builder.insert_element(empty, value, INT32(0))
        return self.builder.shuffle_vector(first, empty, ir.VectorType(INT32, vector.lanes)(None))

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


def codegen(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, values: emit(
        Emitter(context, builder, signature), *values
    )


def shared_vector(*operands: Any) -> Vector | None:
    vectors = {operand for operand in operands if isinstance(operand, Vector)}
    return vectors.pop() if len(vectors) == 1 else None


def lane_kind(dtype: Any) -> str:
    """NumPy's letter for the type: f, i, u or b."""
    return as_dtype(dtype).kind


def lane_width(dtype: Any) -> int:
    return getattr(dtype, "bitwidth", 1)


def require(kinds: str, vector: Vector, *operands: Any) -> None:
    """Stop compilation unless the lanes are of one of `kinds`, and can hold the operands."""
    if lane_kind(vector.dtype) not in kinds:
        raise TypingError(f"This operation is not defined for lanes of {vector.dtype}.")
    if lane_kind(vector.dtype) != "f" and any(isinstance(each, types.Float) for each in operands):
        raise TypingError(f"A float would be cut to {vector.dtype}: convert the vector first.")


def _operator(name: str, symbol: str | None = None, **instructions: str) -> None:
    """Give vectors a binary operator, by its instruction for each kind of lane.

    With a `symbol` it is a comparison, which gives a mask.
    """

    def result_type(left: Any, right: Any) -> Vector | None:
        if vector := shared_vector(left, right):
            require("".join(instructions), vector, left, right)
        return Vector(types.boolean, vector.lanes) if vector and symbol else vector

    def lower(e: Emitter, *values: Any) -> Any:
        vector = shared_vector(*e.types)
        assert vector is not None
        operands = [e.broadcast(*pair, vector) for pair in zip(values, e.types, strict=True)]
        instruction = getattr(e.builder, instructions[lane_kind(vector.dtype)])
        return instruction(symbol, *operands) if symbol else instruction(*operands)

    for method in [name] if symbol else [name, f"i{name}"]:
        function = getattr(operator, f"__{method}__")
        type_callable(function)(lambda context: result_type)
        for operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
            lower_builtin(function, *operands)(codegen(lower))


_operator("add", f="fadd", i="add", u="add")
_operator("sub", f="fsub", i="sub", u="sub")
_operator("mul", f="fmul", i="mul", u="mul")
_operator("truediv", f="fdiv")
_operator("and", i="and_", u="and_", b="and_")
_operator("or", i="or_", u="or_", b="or_")
_operator("xor", i="xor", u="xor", b="xor")
_operator("lshift", i="shl", u="shl")
_operator("rshift", i="ashr", u="lshr")
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _operator(_name, _symbol, f="fcmp_ordered", i="icmp_signed", u="icmp_unsigned")
