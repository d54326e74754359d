"""Raw memory, atomics and calls by address, for numba. An address is a plain int64."""

import platform
from collections.abc import Callable
from typing import Any

import numba
import numba.extending
from llvmlite import ir
from numba.core import types

Address = int
Record = Any
"""A numpy record of the type `job.JOB`, which numba passes by reference."""

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
_jit: Callable[..., Any] = numba.njit
entry_point = _jit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)
kernel = _jit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)

intrinsic: Callable[..., Any] = numba.extending.intrinsic
_I64 = ir.IntType(64)


@intrinsic
def longs(_context: Any, _address: Any) -> Any:
    """The address as a pointer to int64s."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.int64)(types.int64), build


@intrinsic
def call(_context: Any, _function: Any, arguments: Any) -> Any:
    """`function(*arguments)`, for generated code that takes integers."""

    def build(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        values = [builder.extract_value(args[1], i) for i in range(len(arguments))]
        kind = ir.FunctionType(ir.VoidType(), [_I64] * len(values))
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)
        return context.get_dummy_value()

    return types.void(types.int64, types.UniTuple(types.int64, len(arguments))), build


def _atomic(operation: str) -> Any:
    @intrinsic
    def modify(_context: Any, _address: Any, _value: Any) -> Any:
        def build(_target: Any, builder: Any, _signature: Any, args: Any) -> Any:
            pointer = builder.inttoptr(args[0], _I64.as_pointer())
            return builder.atomic_rmw(operation, pointer, args[1], "acq_rel")

        return types.int64(types.int64, types.int64), build

    return modify


atomic_add, atomic_max, atomic_swap = map(_atomic, ("add", "max", "xchg"))


@intrinsic
def atomic_load(_context: Any, _address: Any) -> Any:
    """Read an int64, and see everything that its writer did before."""

    def build(_target: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load_atomic(builder.inttoptr(args[0], _I64.as_pointer()), "acquire", 8)

    return types.int64(types.int64), build


@intrinsic
def pause(_context: Any) -> Any:
    """Tell the core that this is a spin loop, so that its sibling thread gets its units."""

    def build(context: Any, builder: Any, _signature: Any, _args: Any) -> Any:
        if platform.machine().lower() in ("x86_64", "amd64"):
            kind = ir.FunctionType(ir.VoidType(), [])
            builder.call(builder.module.declare_intrinsic("llvm.x86.sse2.pause", (), kind), [])
        return context.get_dummy_value()

    return types.void(), build
