"""Compile with Numba, keeping the machine code between processes wherever a folder can be written."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache, wraps
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock

# Without the reference counts on arrays, small networks train markedly faster. Such code cannot allocate.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}

# Numba's own annotations describe calls from Python, not from compiled code.
intrinsic: Any = extending.intrinsic
_njit: Any = numba.njit

Built = TypeVar("Built")
Writer = Callable[[ir.IRBuilder, Sequence[ir.Value]], None]


def once(build: Callable[..., Built]) -> Callable[..., Built]:
    """Like `functools.cache`, but threads that ask at the same time wait for one compilation."""
    built: dict[tuple[Any, ...], Built] = {}

    @wraps(build)
    def get(*args: Any) -> Built:
        if args not in built:
            with global_compiler_lock:
                if args not in built:
                    built[args] = build(*args)
        return built[args]

    return get


def compiled(function: Callable[..., Any], signature: Any) -> Any:
    """Compile a function that Python calls, and that runs without the interpreter's lock."""
    return _cached(_njit, function, function.__name__, signature, nogil=True, no_cfunc_wrapper=True)


def c_function(function: Callable[..., Any], signature: Any) -> Any:
    """Compile a function that C can call. It has an `address`, and `ctypes` calls it from Python."""
    return _cached(numba.cfunc, function, function.__name__, signature)


def inner(function: Callable[..., Any]) -> Any:
    """Mark a function that only compiled code calls."""
    return _njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)(function)


def machine_function(name: str, arity: int, write: Writer) -> Any:
    """Compile a C function of integers and addresses, whose body `write(builder, arguments)` gives in LLVM.

    `name` must tell it from every other such function.
    """

    @intrinsic
    def body(_: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> None:
            write(builder, cgutils.unpack_tuple(builder, args[0]))

        return types.void(arguments), generate

    # A C function cannot take *args. The body is a global, because Numba keys its cache by the closure and
    # an intrinsic differs in each process.
    names = "".join(f"a{i}, " for i in range(arity))
    code = compile(f"lambda {names}: body(({names}))", __file__, "eval")
    function = eval(code, {"body": body, "__name__": __name__})
    return _cached(numba.cfunc, function, name, types.void(*[types.int64] * arity))


def _cached(decorator: Any, function: Any, name: str, signature: Any, **options: Any) -> Any:
    # Numba watches only the function's own file, and processes race when they share an index file.
    # A name that holds the digest of all the sources gives each version a file of its own.
    folders = (Path(__file__).parent, Path(inspect.getfile(function)).parent)
    function.__qualname__ = f"{name}_{_digest(*folders)}"
    try:
        return decorator(signature, cache=True, **OPTIONS, **options)(function)
    except (RuntimeError, OSError):  # nowhere to write, or the disk is full
        return decorator(signature, **OPTIONS, **options)(function)


@cache
def _digest(*folders: Path) -> str:
    sources = [path.read_bytes() for folder in folders for path in sorted(folder.glob("*.py"))]
    return sha256(b"".join(sources)).hexdigest()[:12]
