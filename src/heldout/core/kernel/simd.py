"""Vectors of eight doubles, and raw pointers, for Numba.

LLVM maps a vector onto whatever the processor has, from one AVX-512 register to eight scalars.
Saying what is a vector, in place of asking for fast-math, keeps NaN and inf honest. The operators
+ - * / and the comparisons work on vectors, and on a vector with a number.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

# Eight doubles fill a cache line, and an AVX-512 register.
LANES = 8

# Names for annotations. Numba infers the real types.
Vector = Any
Pointer = Any

_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_INTEGERS = ir.VectorType(_INT64, LANES)

_OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
routine: Callable[[Callable[..., Any]], Any] = njit(**_OPTIONS)
"""This decorates a function that only other compiled code calls. A call from Python crashes."""
inlined: Callable[[Callable[..., Any]], Any] = njit(forceinline=True, **_OPTIONS)


def _numba_type(name: str, llvm_type: Any) -> Any:
    kind = type(name, (types.Type,), {"__module__": __name__})
    globals()[name] = kind  # Numba's disk cache pickles types by name.
    register_model(kind)(lambda manager, made: models.PrimitiveModel(manager, made, llvm_type))
    return kind(name=f"heldout.{name}")


_vector = _numba_type("_VectorType", _DOUBLES)
_mask = _numba_type("_MaskType", ir.VectorType(ir.IntType(1), LANES))


def _broadcast(builder: Any, value: Any) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INT32(0))
    return _shuffle(builder, single, single, [0] * LANES)


def _shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_INT32, LANES)(lanes))


def _lowering(emit: Callable[..., Any], spread: bool) -> Any:
    """Generate code by `emit(builder, *arguments)`. With `spread`, numbers become vectors."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        ready = [
            _broadcast(builder, context.cast(builder, value, kind, types.float64))
            if spread and isinstance(kind, types.Number)
            else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        result = emit(builder, *ready)
        return context.get_dummy_value() if signature.return_type == types.none else result

    return lower


def _primitive(returns: Any, *, spread: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, ...)` callable from compiled code, without its first argument."""

    def define(emit: Callable[..., Any]) -> Any:
        def handle() -> None: ...

        @type_callable(handle)  # type: ignore[untyped-decorator]
        def _(context: Any) -> Any:
            def result(a: Any = None, b: Any = None, c: Any = None) -> Any:
                return a if returns is None else returns

            return result

        lower_builtin(handle, types.VarArg(types.Any))(_lowering(emit, spread))
        return handle

    return define


def _operator(symbols: tuple[Any, ...], returns: Any, emit: Callable[..., Any]) -> None:
    def typer(context: Any) -> Any:
        return lambda a, b: returns if _vector in (a, b) else None

    for symbol in symbols:
        type_callable(symbol)(typer)
        for operands in ((_vector, _vector), (_vector, types.Number), (types.Number, _vector)):
            lower_builtin(symbol, *operands)(_lowering(emit, spread=True))


# "contract" lets a multiply and an add fuse, and allows nothing else.
_FUSE = ("contract",)
_operator((operator.add, operator.iadd), _vector, lambda b, x, y: b.fadd(x, y, flags=_FUSE))
_operator((operator.sub, operator.isub), _vector, lambda b, x, y: b.fsub(x, y, flags=_FUSE))
_operator((operator.mul, operator.imul), _vector, lambda b, x, y: b.fmul(x, y, flags=_FUSE))
_operator((operator.truediv,), _vector, lambda b, x, y: b.fdiv(x, y))
_operator((operator.lt,), _mask, lambda b, x, y: b.fcmp_ordered("<", x, y))
_operator((operator.le,), _mask, lambda b, x, y: b.fcmp_ordered("<=", x, y))


def _call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _lanes_at(builder: Any, pointer: Any, at: Any, element: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [at]), ir.VectorType(element, LANES).as_pointer())


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _across(combine: Callable[..., Any]) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        for distance in (4, 2, 1):
            partner = _shuffle(builder, vector, vector, [i ^ distance for i in range(LANES)])
            vector = combine(builder, vector, partner)
        return builder.extract_element(vector, _INT32(0))

    return _primitive(types.float64)(emit)


splat = _primitive(_vector, spread=True)(lambda builder, number: number)
lane_numbers = _primitive(_vector)(lambda builder: _DOUBLES([float(i) for i in range(LANES)]))
minimum = _primitive(_vector, spread=True)(_smaller)
maximum = _primitive(_vector, spread=True)(_larger)
where = _primitive(_vector, spread=True)(lambda builder, mask, a, b: builder.select(mask, a, b))
sqrt = _primitive(_vector)(lambda builder, x: _call(builder, "llvm.sqrt.v8f64", _DOUBLES, x))
fused = _primitive(_vector, spread=True)(
    lambda builder, a, b, c: _call(builder, "llvm.fmuladd.v8f64", _DOUBLES, a, b, c)
)
"""This is a * b + c. LLVM fuses that by itself only where the product has no other use."""
sum_of = _across(lambda builder, a, b: builder.fadd(a, b))
min_of = _across(_smaller)
max_of = _across(_larger)
offset = _primitive(None)(lambda builder, pointer, steps: builder.gep(pointer, [steps]))
"""This gives a pointer some elements further on."""


@_primitive(_vector)
def load(builder: Any, pointer: Any, at: Any) -> Any:
    """Load eight consecutive elements, widened to doubles."""
    element = ir.FloatType() if pointer.type.pointee == ir.FloatType() else ir.DoubleType()
    lanes = builder.load(_lanes_at(builder, pointer, at, element), align=4)
    return lanes if lanes.type == _DOUBLES else builder.fpext(lanes, _DOUBLES)


@_primitive(types.none)
def store(builder: Any, pointer: Any, at: Any, vector: Any) -> None:
    builder.store(vector, _lanes_at(builder, pointer, at, ir.DoubleType()), align=8)


@_primitive(types.none)
def store_truncated(builder: Any, pointer: Any, at: Any, vector: Any) -> None:
    """Store as int32, rounded toward zero."""
    whole = builder.fptosi(vector, ir.VectorType(_INT32, LANES))
    builder.store(whole, _lanes_at(builder, pointer, at, _INT32), align=4)


@_primitive(types.none)
def prefetch(builder: Any, pointer: Any, at: Any) -> None:
    """Ask for an element to be brought near. An address outside the array is harmless."""
    address = builder.bitcast(builder.gep(pointer, [at]), ir.IntType(8).as_pointer())
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(2), _INT32(1))


def _bits(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(LANES)), _INT64)


@_primitive(types.int64)
def count(builder: Any, mask: Any) -> Any:
    return builder.ctpop(_bits(builder, mask))


@_primitive(types.none)
def store_positions(builder: Any, pointer: Any, mask: Any, first: Any) -> None:
    """Store `first` plus the number of each true lane, as int32; junk fills the eight places."""
    row = ir.VectorType(ir.IntType(8), LANES)
    rows = [
        row(sorted(range(LANES), key=lambda lane: not bits >> lane & 1)) for bits in range(2**LANES)
    ]
    table = cgutils.global_constant(
        builder, builder.module.get_unique_name("true_lanes"), ir.ArrayType(row, len(rows))(rows)
    )
    lanes = builder.load(builder.gep(table, [_INT64(0), _bits(builder, mask)]))
    start = _broadcast(builder, builder.trunc(first, _INT32))
    positions = builder.add(builder.zext(lanes, start.type), start)
    builder.store(positions, _lanes_at(builder, pointer, _INT64(0), _INT32), align=4)


@_primitive(_vector)
def raise_exponent(builder: Any, vector: Any, carrier: Any) -> Any:
    """Return vector * 2**n, where the integer n sits in the low bits of `carrier`."""
    shift = builder.shl(builder.bitcast(carrier, _INTEGERS), _INTEGERS([52] * LANES))
    return builder.bitcast(builder.add(builder.bitcast(vector, _INTEGERS), shift), _DOUBLES)


@_primitive(_vector)
def lower_exponent(builder: Any, vector: Any, carrier: Any) -> Any:
    """Return vector / 2**n, with n as in `raise_exponent`."""
    shift = builder.shl(builder.bitcast(carrier, _INTEGERS), _INTEGERS([52] * LANES))
    return builder.bitcast(builder.sub(builder.bitcast(vector, _INTEGERS), shift), _DOUBLES)


@_primitive(_vector)
def mantissa(builder: Any, vector: Any) -> Any:
    """Return the m in [1, 2) of a positive, normal number m * 2**e."""
    fraction = builder.and_(builder.bitcast(vector, _INTEGERS), _INTEGERS([2**52 - 1] * LANES))
    return builder.bitcast(builder.or_(fraction, _INTEGERS([1023 << 52] * LANES)), _DOUBLES)


@_primitive(_vector)
def exponent(builder: Any, vector: Any) -> Any:
    """Return the e of a positive, normal number m * 2**e, where m is in [1, 2)."""
    biased = builder.lshr(builder.bitcast(vector, _INTEGERS), _INTEGERS([52] * LANES))
    above = builder.bitcast(builder.or_(biased, _INTEGERS([(1023 + 52) << 52] * LANES)), _DOUBLES)
    return builder.fsub(above, _DOUBLES([2.0**52 + 1023] * LANES))


@intrinsic  # type: ignore[untyped-decorator]
def transposed(context: Any, rows: Any) -> Any:
    """Return the columns of a square given as a tuple of eight rows."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        square = cgutils.unpack_tuple(builder, arguments[0])
        for size in (1, 2, 4):  # Swap the off-diagonal squares of each size.
            upper = [LANES + i - size if i & size else i for i in range(LANES)]
            lower = [LANES + i if i & size else i + size for i in range(LANES)]
            square = [
                _shuffle(builder, square[i & ~size], square[i | size], lower if i & size else upper)
                for i in range(LANES)
            ]
        return context.make_tuple(builder, signature.return_type, square)

    return rows(rows), lower


@intrinsic  # type: ignore[untyped-decorator]
def pointer_to(context: Any, address: Any, element: Any) -> Any:
    """Return a pointer to elements of a NumPy scalar type, from an integer address."""
    kind = types.CPointer(element.instance_type)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(kind))

    return kind(address, element), lower


@inlined
def start_of(doubles: Any) -> Pointer:
    """Return a pointer to a contiguous array, which the caller must keep alive."""
    return pointer_to(doubles.ctypes.data, np.float64)
