"""What Numba code needs of the processor and cannot say in Python."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from schuss.kernels.compiling import intrinsic
from schuss.kernels.lanes import I32, I64, IS_X86, call, pointer

FLOAT = 4
"""The bytes of a float32."""

_FLUSH_SUBNORMALS = 0x8040  # the bits "flush to zero" and "denormals are zero" of x86's control register


def _code(write: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> Any:
        return write(builder, *args)

    return generate


def _array_of(element: Any) -> Any:
    @intrinsic
    def array_at(_: Any, address: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
            return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

        return types.CPointer(element)(types.int64), generate

    return array_at


floats, doubles, integers, int32s, octets = map(
    _array_of, (types.float32, types.float64, types.int64, types.int32, types.uint8)
)
"""The array at an address. Indexing it checks nothing."""


@intrinsic
def take_next(_: Any, address: Any) -> Any:
    """Return the int64 at an address and add 1 to it, in one step that no other thread can interrupt."""
    code = _code(
        lambda builder, address: builder.atomic_rmw("add", pointer(builder, address, I64), I64(1), "monotonic")
    )
    return types.int64(types.int64), code


@intrinsic
def flush_subnormals(_: Any) -> Any:
    """Count subnormal numbers as 0, since x86 is very slow on them. Returns the mode for `restore_mode`."""

    def write(builder: ir.IRBuilder) -> ir.Value:
        slot = cgutils.alloca_once_value(builder, I32(0))
        _control(builder, "stmxcsr", slot)
        mode = builder.load(slot)
        _set_mode(builder, builder.or_(mode, I32(_FLUSH_SUBNORMALS)))
        return mode

    return types.int32(), _code(write)


@intrinsic
def restore_mode(_: Any, mode: Any) -> Any:
    return types.void(types.int32), _code(_set_mode)


def _set_mode(builder: ir.IRBuilder, mode: ir.Value) -> None:
    _control(builder, "ldmxcsr", cgutils.alloca_once_value(builder, mode))


def _control(builder: ir.IRBuilder, instruction: str, slot: ir.Value) -> None:
    if IS_X86:
        call(builder, f"llvm.x86.sse.{instruction}", ir.VoidType(), [builder.bitcast(slot, cgutils.voidptr_t)])
