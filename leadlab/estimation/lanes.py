"""A numba type that holds WIDTH floats and takes + - * /, so that a kernel works on that many at once.

numba does not vectorise `exp`, and its loops keep sums in memory. Lanes stay in vector registers on any
processor. Arrays of lanes are C-contiguous float64, and slot i is elements i * WIDTH to (i + 1) * WIDTH.
`read` and `write` reach any stretch of a C-contiguous array of either precision, such as a row of a matrix.
Everything here can be called from kernels only.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from leadlab.arrays import Floats
from leadlab.compiled import inlined

Lanes = Any
WIDTH = 32

_FLOATS = ir.VectorType(ir.DoubleType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(64), WIDTH)
_FUSE = ("contract",)  # a product and a sum may become one instruction
_BIAS = 2.0**52 + 1023  # added to a whole number, it leaves that number's exponent field in the low bits


class LanesType(types.Type):  # type: ignore[misc]
    pass


_LANES = LanesType("lanes")
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def padded(count: int) -> int:
    """`count`, rounded up to whole lanes."""
    return -(-count // WIDTH) * WIDTH


def _splat(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _LANES:
        return value
    scalar = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(_FLOATS(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _define(operation: Any, instruction: str) -> None:
    def typer(left: Any, right: Any) -> Any:
        return _LANES if _LANES in (left, right) else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = (_splat(context, builder, *pair) for pair in zip(args, signature.args, strict=True))
        return getattr(builder, instruction)(left, right, flags=_FUSE)

    type_callable(operation)(lambda context: typer)
    for kinds in ((LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)):
        lower_builtin(operation, *kinds)(lower)


for _name, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _define(getattr(operator, _name), _instruction)
    _define(getattr(operator, f"i{_name}"), _instruction)


def _unary(result: Any, build: Callable[[Any, Any], Any]) -> Any:
    """A function of lanes, or of a number repeated in every lane."""

    def typer(typing: Any, value: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return build(builder, _splat(context, builder, args[0], value))

        return result(value), lower

    return intrinsic(typer)


def _slot(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [builder.mul(index, index.type(WIDTH))]), _FLOATS.as_pointer())


def _holds_lanes(array: Any) -> bool:
    return bool(array.layout == "C" and array.dtype == types.float64)


def _load(typing: Any, array: Any, slot: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_slot(context, builder, signature, args), align=8)

    return (_LANES(array, slot), lower) if _holds_lanes(array) else None


def _store(typing: Any, array: Any, slot: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(_splat(context, builder, args[2], value), _slot(context, builder, signature, args), 8)
        return context.get_dummy_value()

    return (types.none(array, slot, value), lower) if _holds_lanes(array) else None


def _element(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any]:
    """A pointer to the array's element at a flat position, and how many elements are left from there."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    at = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.gep(array.data, [at]), builder.sub(array.nitems, at)


def _leading(builder: Any, count: Any) -> Any:
    """A mask of the first `count` lanes."""
    first = builder.insert_element(_BITS(None), count, ir.IntType(32)(0))
    counts = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))
    return builder.icmp_signed("<", _BITS(list(range(WIDTH))), counts)


def _copy_stretch(context: Any, builder: Any, signature: Any, args: Any, value: Any = None) -> Any:
    """Load lanes from the array, or store `value` there.

    Masks guard the array's end alone, because some processors are slow with them.
    """
    element, left = _element(context, builder, signature, args)
    bits = signature.args[0].dtype.bitwidth
    kind = ir.VectorType(context.get_data_type(signature.args[0].dtype), WIDTH)
    pointer, align = builder.bitcast(element, kind.as_pointer()), cgutils.int32_t(bits // 8)
    loaded = cgutils.alloca_once(builder, kind)
    if value is not None and bits == 32:
        value = builder.fptrunc(value, kind)

    def masked(name: str, result: Any, *operands: Any) -> Any:
        shape = ir.FunctionType(result, [each.type for each in operands])
        function = cgutils.get_or_insert_function(
            builder.module, shape, f"llvm.masked.{name}.v{WIDTH}f{bits}.p0"
        )
        return builder.call(function, operands)

    with builder.if_else(builder.icmp_signed(">=", left, left.type(WIDTH)), likely=True) as (fits, overhangs):
        with fits:
            if value is None:
                builder.store(builder.load(pointer, align=bits // 8), loaded)
            else:
                builder.store(value, pointer, bits // 8)
        with overhangs:
            if value is None:
                builder.store(
                    masked("load", kind, pointer, align, _leading(builder, left), kind(None)), loaded
                )
            else:
                masked("store", ir.VoidType(), value, pointer, align, _leading(builder, left))
    if value is not None:
        return context.get_dummy_value()
    return builder.load(loaded) if bits == 64 else builder.fpext(builder.load(loaded), _FLOATS)


def _read(typing: Any, array: Any, at: Any, count: Any) -> Any:
    """`count` elements from flat position `at`, and zeros in the other lanes."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wanted = _leading(builder, context.cast(builder, args[2], count, types.int64))
        return builder.select(wanted, _copy_stretch(context, builder, signature, args), _all(0.0))

    return (_LANES(array, at, count), lower) if array.layout == "C" else None


def _write(typing: Any, array: Any, at: Any, value: Any) -> Any:
    """Every lane that the array has room for, from flat position `at`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _copy_stretch(context, builder, signature, args, args[2])

    return (types.none(array, at, _LANES), lower) if array.layout == "C" else None


def _prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Start fetching the lanes at flat position `at` from memory."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.bitcast(_element(context, builder, signature, args)[0], cgutils.voidptr_t)
        options = [cgutils.int32_t(each) for each in (0, 3, 1)]  # to read, into every cache, as data
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for byte in range(0, WIDTH * array.dtype.bitwidth // 8 + 1, 64):
            builder.call(function, [builder.gep(pointer, [cgutils.intp_t(byte)]), *options])
        return context.get_dummy_value()

    return types.none(array, at), lower


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _maximum(typing: Any, left: Any, right: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _larger(
            builder, _splat(context, builder, args[0], left), _splat(context, builder, args[1], right)
        )

    return _LANES(left, right), lower


def _reduction(name: str, flag: str, *start: Any) -> Any:
    def build(builder: Any, x: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [*(value.type for value in start), _FLOATS])
        function = cgutils.get_or_insert_function(
            builder.module, kind, f"llvm.vector.reduce.{name}.v{WIDTH}f64"
        )
        return builder.call(function, [*start, x], fastmath=(flag,))

    return _unary(types.float64, build)


def _all(value: float) -> Any:
    return _FLOATS([value] * WIDTH)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    value = _all(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        value = builder.fadd(builder.fmul(value, x, flags=_FUSE), _all(coefficient), flags=_FUSE)
    return value


def _exp(builder: Any, x: Any) -> Any:
    """2^n exp(r) with |r| <= log(2) / 2. Exactly zero below -709; not for x above 709."""
    x = _larger(builder, _all(-709.0), x)
    rint = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(_FLOATS, [_FLOATS]), f"llvm.rint.v{WIDTH}f64"
    )
    n = builder.call(rint, [builder.fmul(x, _all(1 / math.log(2)))])
    x = builder.fsub(x, builder.fmul(n, _all(math.log(2)), flags=_FUSE), flags=_FUSE)
    biased = builder.bitcast(builder.fadd(n, _all(_BIAS)), _BITS)
    power = builder.bitcast(builder.shl(biased, _BITS([52] * WIDTH)), _FLOATS)
    return builder.fmul(_polynomial(builder, x, [1 / math.factorial(k) for k in range(12)]), power)


def _log(builder: Any, x: Any) -> Any:
    """n log(2) + 2 atanh((m - 1) / (m + 1)), with m within a factor sqrt(2) of 1. For positive, finite x."""
    bits, shift = builder.bitcast(x, _BITS), _BITS([52] * WIDTH)
    n = builder.ashr(builder.sub(bits, builder.bitcast(_all(0.5**0.5), _BITS)), shift)
    m = builder.bitcast(builder.sub(bits, builder.shl(n, shift)), _FLOATS)
    ratio = builder.fdiv(builder.fsub(m, _all(1.0)), builder.fadd(m, _all(1.0)))
    series = _polynomial(builder, builder.fmul(ratio, ratio), [2 / k for k in range(1, 21, 2)])
    whole = builder.fmul(builder.sitofp(n, _FLOATS), _all(math.log(2)))
    return builder.fadd(whole, builder.fmul(ratio, series))


load = intrinsic(_load)
store = intrinsic(_store)
read = intrinsic(_read)
write = intrinsic(_write)
prefetch = intrinsic(_prefetch)
maximum = intrinsic(_maximum)
fill = _unary(_LANES, lambda builder, x: x)
exp = _unary(_LANES, _exp)
log = _unary(_LANES, _log)
total = _reduction("fadd", "reassoc", ir.DoubleType()(0.0))
largest = _reduction("fmax", "nnan")


@inlined
def scratch(slots: int) -> Floats:
    """Zeroed lanes that start on a cache line."""
    memory = np.zeros(slots * WIDTH + 8)
    return memory[(8 - np.int64(memory.ctypes.data) // 8 % 8) % 8 :]
