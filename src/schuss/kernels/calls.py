"""Calls from compiled code to code that is compiled on its own.

Numba copies a function into each of its callers and optimises it again there, which triples the time to compile.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from schuss.kernels.compiling import c_function, intrinsic, once
from schuss.kernels.lanes import I64


def by_address(signature: Any) -> Any:
    """Return `call(address, *arguments)`, with which compiled code calls any C function of that signature."""
    return _caller(signature, [types.int64], lambda builder, args: args.pop(0))


def routine(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Mark a function that only compiled code calls. Its `link()` compiles it, and must come before the first call."""

    def decorate(function: Callable[..., Any]) -> Any:
        symbol, cell = f"{function.__module__}.{function.__name__}", ctypes.c_int64()
        binding.add_symbol(symbol, ctypes.addressof(cell))

        def target(builder: ir.IRBuilder, _: list[ir.Value]) -> ir.Value:
            return builder.load(builder.module.globals.get(symbol) or ir.GlobalVariable(builder.module, I64, symbol))

        def link() -> Any:
            code = c_function(function, signature)
            cell.value = code.address
            return code

        call = _caller(signature, [], target)
        call.link = once(link)
        return call

    return decorate


def _caller(signature: Any, leading: list[Any], target: Callable[[ir.IRBuilder, list[ir.Value]], ir.Value]) -> Any:
    wanted = [*leading, *signature.args]

    def generate(context: Any, builder: ir.IRBuilder, given: Any, packed: Sequence[ir.Value]) -> Any:
        found = zip(cgutils.unpack_tuple(builder, packed[0]), given.args[0], wanted, strict=True)
        args = [context.cast(builder, *each) for each in found]
        address, returns = target(builder, args), signature.return_type != types.void
        result = context.get_value_type(signature.return_type) if returns else ir.VoidType()
        kind = ir.FunctionType(result, [arg.type for arg in args])
        value = builder.call(builder.inttoptr(address, kind.as_pointer()), args)
        return value if returns else None

    @intrinsic
    def call(_: Any, *args: Any) -> Any:
        return signature.return_type(types.StarArgTuple.from_types(args)), generate

    return call
