"""Sixteen floats as one Numba value, which LLVM maps to whatever registers the processor has.

Numba vectorises a plain loop only in long strides, and does the rest one by one. Its cache does
not notice a change to this file: touch the kernel's too.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, float32, types
from numba.extending import models, overload, register_model

WIDTH = 16
intrinsic: Any = extending.intrinsic  # whose types count the first argument, which Numba supplies
_INTEGER = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTEGERS = ir.VectorType(_INTEGER, WIDTH)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(name="mmseg_moe_vector")


_VECTOR = _Vector()
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _picked(builder: Any, vector: Any, lanes: Any) -> Any:
    indices = ir.Constant(ir.VectorType(_INTEGER, len(lanes)), list(lanes))
    return builder.shuffle_vector(vector, vector, indices)


def _spread(builder: Any, value: Any) -> Any:
    if value.type == _FLOATS:
        return value
    return _picked(builder, builder.insert_element(_FLOATS(None), value, _INTEGER(0)), [0] * WIDTH)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _FLOATS.as_pointer())


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """From a flat fp32 array, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _VECTOR(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, _VECTOR), generate


@intrinsic
def filled(_: Any, value: Any) -> Any:
    return _VECTOR(float32), lambda context, builder, signature, x: _spread(builder, x[0])


@intrinsic
def to_exponent(_: Any, vector: Any) -> Any:
    """Move the low bits of each float's mantissa into its exponent."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.shl(builder.bitcast(arguments[0], _INTEGERS), _INTEGERS([23] * WIDTH))
        return builder.bitcast(bits, _FLOATS)

    return _VECTOR(_VECTOR), generate


def _lane_by_lane(emit: Callable) -> Any:
    """Either operand may be a number, which is taken as fp32."""

    @intrinsic
    def operation(_: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return emit(builder, *(_spread(builder, value) for value in arguments))

        return _VECTOR(*(kind if kind == _VECTOR else float32 for kind in (a, b))), generate

    return operation


def _across_lanes(emit: Callable) -> Any:
    @intrinsic
    def reduction(_: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            (rest,) = arguments
            while half := rest.type.count // 2:
                halves = (_picked(builder, rest, range(at, at + half)) for at in (0, half))
                rest = emit(builder, *halves)
            return builder.extract_element(rest, _INTEGER(0))

        return float32(_VECTOR), generate

    return reduction


def _larger(builder: Any, a: Any, b: Any) -> Any:
    """``b`` where either is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _arithmetic(symbol: Callable, instruction: str) -> None:
    # Only fused multiply-add: full fast-math would hide NaN from gradient scalers.
    operation = _lane_by_lane(
        lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",))
    )
    overload(symbol)(lambda a, b: (lambda a, b: operation(a, b)) if _VECTOR in (a, b) else None)


_arithmetic(operator.add, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")
maximum = _lane_by_lane(_larger)
largest = _across_lanes(_larger)
total = _across_lanes(lambda builder, a, b: builder.fadd(a, b))
