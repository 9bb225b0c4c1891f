"""Eight float64 numbers handled as one, for compiled loops over short rows.

The compiler vectorizes a plain loop for long rows. On rows of about a hundred numbers, its
overlap checks, remainders and final sums cost more than the arithmetic. `load` gives a value
that takes ``+``, ``-`` and ``*`` with its like. Processors with narrower registers split it up.
Nothing here checks bounds, and arrays must be contiguous.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

LANES = 8

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_FLAGS = ("reassoc", "contract", "nsz")
_INDEX = ir.IntType(32)

_intrinsic: Callable[[Any], Any] = extending.intrinsic
_overload: Any = extending.overload


class _Lanes(types.Type):
    """The type of eight numbers in a register."""


_LANES = _Lanes("Lanes")


@extending.register_model(_Lanes)
class _Model(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Of ``array[start]``, where these are the first two arguments."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(cgutils.gep(builder, array.data, arguments[1]), _VECTOR.as_pointer())


def _is_contiguous(array: Any) -> bool:
    return bool(array.dtype == types.float64 and array.layout == "C")


@_intrinsic
def load(_typing: Any, array: Any, start: Any) -> Any:
    """``array.flat[start : start + LANES]``."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return (_LANES(array, types.intp), build) if _is_contiguous(array) else None


@_intrinsic
def store(_typing: Any, array: Any, start: Any, values: Any) -> Any:
    """``array.flat[start : start + LANES] = values``."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)

    return (types.void(array, types.intp, _LANES), build) if _is_contiguous(array) else None


@_intrinsic
def spread(_typing: Any, value: Any) -> Any:
    """`value` in every lane."""

    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[0], _INDEX(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, LANES)(None))

    return _LANES(types.float64), build


@_intrinsic
def total(_typing: Any, values: Any) -> Any:
    """The sum of the lanes."""

    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_VECTOR.element, [_VECTOR.element, _VECTOR])
        name = f"llvm.vector.reduce.fadd.v{LANES}f64"
        add_up = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(add_up, [_VECTOR.element(-0.0), arguments[0]], fastmath=_FLAGS)

    return types.float64(_LANES), build


@_intrinsic
def store_totals(_typing: Any, array: Any, start: Any, four: Any) -> Any:
    """``array.flat[start + k] = sum(four[k])``, in half the steps of four separate sums."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def pairs_added(left: Any, right: Any, count: int) -> Any:
            picks = (ir.VectorType(_INDEX, count)(list(range(k, 2 * count, 2))) for k in (0, 1))
            return builder.fadd(*(builder.shuffle_vector(left, right, pick) for pick in picks))

        a, b, c, d = cgutils.unpack_tuple(builder, arguments[2])
        halves = pairs_added(pairs_added(a, b, LANES), pairs_added(c, d, LANES), LANES)
        totals = pairs_added(halves, halves, 4)
        address = _address(context, builder, signature, arguments)
        builder.store(totals, builder.bitcast(address, totals.type.as_pointer()), align=8)

    signature = types.void(array, types.intp, types.UniTuple(_LANES, 4))
    return (signature, build) if _is_contiguous(array) else None


def _define(operations: tuple[Any, ...], instruction: str) -> None:
    @_intrinsic
    def apply(_typing: Any, left: Any, right: Any) -> Any:
        def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=_FLAGS)

        return _LANES(_LANES, _LANES), build

    def choose(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if left == right == _LANES else None

    for operation in operations:
        _overload(operation, strict=False)(choose)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub,), "fsub")
_define((operator.mul,), "fmul")
